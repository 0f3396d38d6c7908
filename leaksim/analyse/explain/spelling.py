"""Writes formulas as a programmer would: `ror(key[3].share0, 8) ^ r`."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from leaksim.analyse.explain.expressions import Expression, is_complement, leaves
from leaksim.analyse.explain.formulas import UNSHARED, Bit, Formula, Quantity
from leaksim.target.lift.ir import WORD_MASK, Op
from leaksim.target.scenario.records import Role

_MOST_TERMS = 6
_MOST_LISTED = 4
_FORMULAS_KEPT = 256
"""The findings of neighbouring instructions are about the same words."""
_LONGEST_EXPRESSION = 120
_MIX = "a linear mix of "
_SIGNS = {Op.AND: "&", Op.OR: "|", Op.XOR: "^", Op.ADD: "+", Op.SUB: "-", Op.MUL: "*"}
_SHIFTS = {Op.SHL: "<<", Op.SHR: ">>"}
SPELLED = frozenset({*_SIGNS, *_SHIFTS, Op.ROR, Op.AND_NOT})
"""The operations of an expression."""
_UNITS = {8: "bytes", 16: "16-bit words", 32: "32-bit words"}


class _Element(NamedTuple):
    source: Quantity
    number: int
    share: int


class Speller:
    """An index means the same in all of the formulas, and counts the widest piece that they move as one."""

    def __init__(self, formulas: Iterable[Formula]) -> None:
        self._units = defaultdict[Quantity, int](lambda: 32)
        self._texts: dict[Formula, str] = {}
        for formula in dict.fromkeys(formulas):
            for source, unit in _units_in(formula).items():
                self._units[source] = max(self._units.get(source, 0), unit)

    @property
    def legend(self) -> tuple[str, ...]:
        sources = sorted(self._units, key=lambda source: source.name)
        indexed: dict[int, list[str]] = {}
        for source in sources:
            if 8 * source.bytes > self._units[source] and source.bytes > 4:
                indexed.setdefault(self._units[source], []).append(f"{source.name}[n]")
        return (
            *(source.legend for source in sources if source.legend),
            *(
                f"{' and '.join(names)} count{'s' * (len(names) == 1)} {_UNITS[unit]}"
                for unit, names in indexed.items()
            ),
        )

    def value(self, words: Sequence[Expression]) -> str:
        texts = [self._expression(word) for word in words]
        if len(set(texts)) == 1:
            return texts[0] if len(texts) == 1 or texts[0] == "0" else f"{texts[0]} in each word"

        def indices(template: str, last: int, form: str) -> str:
            return re.sub(r"\[(\d+)\]", lambda m: form.format(int(m[1]), int(m[1]) + last), template)

        if all(text == indices(texts[0], n, "[{1}]") for n, text in enumerate(texts)):
            return indices(texts[0], len(texts) - 1, "[{0}..{1}]")
        return f"{{{', '.join(texts)}}}"

    def elements(self, bits: Iterable[Bit]) -> str:
        """What the bits belong to, in words."""
        names = self.listed(bits)
        return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))

    def listed(self, bits: Iterable[Bit]) -> list[str]:
        units = self._units
        elements = map(_Element._make, {(source, at // units[source], share) for source, share, at in bits})
        runs: list[list[_Element]] = []
        for element in sorted(elements, key=lambda e: (*_rank(e)[:2], e.share, e.number)):
            if runs and runs[-1][-1] == (element.source, element.number - 1, element.share):
                runs[-1].append(element)
            else:
                runs.append([element])
        names = [self._element(run[0], run[-1].number) for run in runs]
        if len(names) > _MOST_LISTED:
            names[_MOST_LISTED - 1 :] = [f"{len(names) - _MOST_LISTED + 1} more"]
        return names

    def is_short(self, expression: Expression) -> bool:
        text = self._expression(expression)
        return len(text) <= _LONGEST_EXPRESSION and _MIX not in text

    def _expression(self, expression: Expression) -> str:
        if isinstance(expression, Formula):
            return self._word(expression)
        op, a = expression.op, self._expression(expression.a)
        if is_complement(expression):
            return f"~{_grouped(a)}"
        if op not in _SIGNS:
            amount = next(leaves(expression.b)).constant
            return f"ror({a}, {amount})" if op is Op.ROR else f"{_grouped(a)} {_SHIFTS[op]} {amount}"
        texts = (a, self._expression(expression.b))
        return f" {_SIGNS[op]} ".join(
            t if op is Op.XOR and " ^ " in _outermost(t) else _grouped(t) for t in texts
        )

    def _word(self, formula: Formula) -> str:
        if formula not in self._texts:
            self._texts[formula] = (
                _MIX + self.elements(formula.named) if is_mix(formula) else self._sum(formula)
            )
        return self._texts[formula]

    def _sum(self, formula: Formula) -> str:
        terms = []
        moves = _moves(formula, self._units)
        for element in sorted(moves, key=_rank):
            name, width = self._element(element), self._width(element)
            if _is_reversed(moves[element]):
                terms.append(f"rev({name})")
            else:
                terms += [_term(name, width, left, bits) for left, bits in sorted(moves[element].items())]
        if len(terms) > _MOST_TERMS:
            return _MIX + self.elements(formula.named)
        if formula.constant == WORD_MASK and terms:
            return f"~{_grouped(_joined(terms))}"
        if formula.constant or not terms:
            terms.append(f"{formula.constant:#x}" if formula.constant else "0")
        return _joined(terms)

    def _element(self, element: _Element, last: int = 0) -> str:
        source, number, share = element
        numbers = f"{number}..{last}" if last > number else number
        index = f"[{numbers}]" if 8 * source.bytes > self._units[source] else ""
        return f"{source.name}{index}" + (f".share{share}" if source.shares > 1 and share != UNSHARED else "")

    def _width(self, element: _Element) -> int:
        source, unit = element.source, self._units[element.source]
        if unit == 8 * source.sharing.word:
            return (source.sharing.modulus - 1).bit_length()
        return min(unit, 8 * source.bytes - unit * element.number)


@lru_cache(maxsize=_FORMULAS_KEPT)
def is_mix(formula: Formula) -> bool:
    """Whether it has too many terms to write out, even where whole words move."""
    terms = {(source, share, byte // 4, left) for source, share, byte, left in formula.moves}
    return len(terms) > 2 * _MOST_TERMS


@lru_cache(maxsize=_FORMULAS_KEPT)
def _units_in(formula: Formula) -> Mapping[Quantity, int]:
    """The widest piece of each source that it moves as one."""
    words: dict[tuple[Quantity, int, int], dict[int, int]] = {}
    for (source, share, byte, left), bits in formula.moves.items():
        rotations = words.setdefault((source, share, byte >> 2), {})
        rotations[left] = rotations.get(left, 0) | bits << 8 * (byte & 3)
    units: dict[Quantity, int] = {}
    for (source, _, _), moves in words.items():
        if (known := units.get(source, 0)) < 32:
            units[source] = max(known, _declared_unit(source) or _unit_of(moves))
    return units


def _moves(formula: Formula, units: dict[Quantity, int]) -> dict[_Element, dict[int, int]]:
    """For each element and each rotation to the left: the element's bits that are moved so."""
    moves: dict[_Element, dict[int, int]] = {}
    for (source, share, byte, left), bits in formula.moves.items():
        number, lowest = divmod(8 * byte, units[source])
        rotations = moves.setdefault(_Element(source, number, share), {})
        left = (left + 8 * byte - lowest) % 32
        rotations[left] = rotations.get(left, 0) | bits << lowest
    return moves


def _declared_unit(source: Quantity) -> int | None:
    if source.sharing.word > 1 or source.sharing.modulus < 256 or source.sharing.additive:
        return min(8 * source.sharing.word, 32)
    return 32 if source.bytes <= 4 else None


def _unit_of(moves: dict[int, int]) -> int:
    def fits(unit: int) -> bool:
        return all(
            ((b & -b).bit_length() - 1) // unit == (b.bit_length() - 1) // unit for b in moves.values()
        )

    return 32 if _is_reversed(moves) else next(filter(fits, _UNITS))


def _is_reversed(moves: dict[int, int]) -> bool:
    return moves == {24: 0x00FF00FF, 8: 0xFF00FF00}


def _term(name: str, width: int, left: int, bits: int) -> str:
    whole, right = (1 << width) - 1, -left % 32
    moved = (bits << left | bits >> right) & WORD_MASK
    if bits << left <= WORD_MASK:
        text, natural = f"{name} << {left}" if left else name, whole & WORD_MASK >> left
    elif not bits & (1 << right) - 1:
        text, natural = f"{name} >> {right}", whole >> right << right
    else:
        text, natural = f"ror({name}, {right})", whole
    if bits == natural:
        return text
    start, shift = (bits & -bits).bit_length() - 1, (moved & -moved).bit_length() - 1
    if start % 8 == 0 and bits == 0xFF << start and moved == 0xFF << shift:
        return f"byte{start // 8}({name})" + (f" << {shift}" if shift else "")
    return f"{_grouped(text)} & {moved:#x}"


def _joined(terms: Sequence[str]) -> str:
    return terms[0] if len(terms) == 1 else " ^ ".join(map(_grouped, terms))


def _grouped(text: str) -> str:
    return f"({text})" if re.search(" (<<|>>|[-&^|+*]) ", _outermost(text)) else text


def _outermost(text: str) -> str:
    """Without what stands in brackets."""
    shorter = re.sub(r"\([^()]*\)", "", text)
    return text if shorter == text else _outermost(shorter)


def _rank(element: _Element) -> tuple[bool, str, int, int]:
    """Secrets come first, and masks last."""
    source = element.source
    return source.role is not Role.SECRET, source.name, element.number, element.share
