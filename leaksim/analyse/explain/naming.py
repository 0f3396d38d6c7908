"""Names the words of a flow: by inputs where that is short, and else by intermediate values nearby."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from leaksim.analyse.explain.expressions import ZERO, Expression, leaves, linear_sum, operation
from leaksim.analyse.explain.flow import Dataflow, Term, is_node
from leaksim.analyse.explain.formulas import UNSHARED, Bit, Formula, Quantity
from leaksim.analyse.explain.spelling import SPELLED, Speller, is_mix
from leaksim.analyse.explain.variables import Bits
from leaksim.base import _native
from leaksim.results.folding import grouped
from leaksim.results.phrases import short_place
from leaksim.results.records import Site
from leaksim.target.lift.ir import Op
from leaksim.target.scenario.records import Role

_MOST_DEPTH = 4
_MOST_OPERANDS = 6
_LOCAL_DEPTHS = (3, 2, 1)
"""In instructions."""
_SHIFTS = (Op.SHL, Op.SHR, Op.ROR)
_WIRING = (Op.EXTRACT_U, Op.EXTRACT_S, Op.SAR, Op.SHUFFLE, Op.REVERSE_BITS)


class Namer:
    """In terms of inputs, draws and snapshots, and of the words that `local` stands for."""

    def __init__(self, flow: Dataflow, local: Mapping[Term, Formula] | None = None) -> None:
        self.flow = flow
        self.local = local or {}
        self._formulas: dict[Term, Formula | None] = {}
        self._expressions: dict[tuple[Term, int], Expression | None] = {}
        self._short: dict[Term, Expression | None] = {}
        self._variables: dict[int, Bits | None] = {}

    def formula(self, term: Term) -> Formula | None:
        if not is_node(term):
            return Formula(ZERO.bits, term) if term else ZERO
        if term not in self._formulas:
            linear = self.flow.native.linear(term, [*self.local])
            self._formulas[term] = linear and self._converted(*linear)
        return self._formulas[term]

    def plain(self, term: Term) -> Formula | None:
        """Its formula, unless that is a tangle of values and masks, of which a list would say nothing."""
        formula = self.formula(term)
        is_masked = formula is not None and any(source.role is Role.RANDOM for source in formula.sources)
        return None if formula and is_masked and is_mix(formula) else formula

    def expression(self, term: Term) -> Expression | None:
        """A formula, or a few operations on formulas."""
        if term not in self._short:
            found = self._expression(term, _MOST_DEPTH)
            is_short = isinstance(found, Formula | None) or Speller(leaves(found)).is_short(found)
            self._short[term] = found if is_short else None
        return self._short[term]

    def change(self, new: Term, old: Term) -> Formula | None:
        """The XOR of two words, where that is linear."""
        first, second = (self.formula(term) or self.expression(term) for term in (new, old))
        return linear_sum((first, second)) if first and second else None

    def words(self, terms: Iterable[Term]) -> tuple[Expression, ...] | None:
        """None unless each has a name that says something."""
        found = [*map(self.expression, terms)]
        named = tuple(word for word in found if word and not _is_opaque(word))
        # The words of a vector would each bring letters of their own.
        letters = (s.is_opaque for word in named for leaf in leaves(word) for s in leaf.sources)
        return named if len(named) == len(found) and not (found[1:] and any(letters)) else None

    def _expression(self, term: Term, depth: int) -> Expression | None:
        if (formula := self.plain(term)) or not depth:
            return formula
        if (term, depth) not in self._expressions:
            node, found = self.flow[self.flow.original(term)], None
            first, second, _ = node.operands
            if node.op in SPELLED and (node.op not in _SHIFTS or 0 < second < 32):
                a = self._expression(first, depth - 1)
                b = a and self._expression(second, depth - 1)
                if a and b and len([*leaves(a), *leaves(b)]) <= _MOST_OPERANDS:
                    found = operation(node.op, a, b)
            self._expressions[term, depth] = found
        return self._expressions[term, depth]

    def _converted(self, bits: Sequence[Sequence[int]], constant: int) -> Formula | None:
        words = {number: self._variable(number) for number in {term >> 5 for terms in bits for term in terms}}
        named = {number: word for number, word in words.items() if word}
        if len(named) < len(words):
            return None
        sums = []
        for terms in bits:
            if len(terms) == 1:
                sums.append(named[terms[0] >> 5][terms[0] & 31])
                continue
            total: set[Bit] = set()
            for term in terms:
                total ^= named[term >> 5][term & 31]
            sums.append(frozenset(total))
        return Formula(tuple(sums), constant)

    def _variable(self, number: int) -> Bits | None:
        if number not in self._variables:
            variables, native = self.flow.variables, self.flow.native
            match native.variable(number):
                case "input", column, _:
                    self._variables[number] = variables.of_input(column)
                case "draw", column, position:
                    self._variables[number] = variables.of_draw(column, position)
                case "snapshot", visit, word:
                    self._variables[number] = variables.of_snapshot(native.visits(), visit, word)
                case _, node, _:
                    self._variables[number] = self.local[_native.SLOT + node].bits
        return self._variables[number]


def names_for(
    names: Namer, terms: Sequence[Term], site: Callable[[int], Site], *, opened: bool = False
) -> Namer:
    """With names for the intermediate values that these words come from, if they need any.

    If they are `opened`, each is named by what it is made of.
    """
    if all(map(names.expression, terms)):
        return names
    for depth in _LOCAL_DEPTHS:
        starts = (
            [p for term in terms for p in names.flow[names.flow.original(term)].parents] if opened else terms
        )
        frontier = [
            end for term in starts for end in _frontier(names, term, depth - opened, is_top=not opened)
        ]
        local = Namer(names.flow, dict(_Locals(names, site).named(frontier)))
        if all(map(local.expression, terms)):
            break
    return local


def _frontier(names: Namer, term: Term, depth: int, *, is_top: bool = False) -> Iterator[Term]:
    """The nearest words that are shares or unmasked, or else those that lie too deep."""
    if names.plain(term):
        return
    flow = names.flow
    node = flow[original := flow.original(term)]
    is_result = original != term or node.register is not None or is_top
    is_share = node.signature.mask and (flow.peers(term) or flow.peers(original))
    is_end = is_result and (is_share or not depth or not (is_top or node.signature.mask))
    if is_end or (node.op not in SPELLED and (len(node.parents) != 1 or node.op not in _WIRING)):
        yield term
        return
    for parent in node.parents:
        yield from _frontier(names, parent, depth - is_result)


class _Locals:
    """Each name is a definition, and so exact. Masks that look alike only choose among the names."""

    def __init__(self, names: Namer, site: Callable[[int], Site]) -> None:
        self._names, self._flow, self._site = names, names.flow, site
        self._counts = Counter[str]()

    def named(self, terms: Iterable[Term]) -> Iterator[tuple[Term, Formula]]:
        flow = self._flow
        distinct = {flow[term].signature: term for term in sorted(terms, key=flow.original)}.values()
        for alike in grouped(distinct, lambda term: flow[term].signature.mask):
            yield from zip(alike, self._under_one_mask(alike), strict=True)

    def _under_one_mask(self, terms: Sequence[Term]) -> list[Formula]:
        flow, first = self._flow, terms[0]
        if not flow[first].signature.mask:
            return [self._value(term, "{} is the unmasked result of {}") for term in terms]
        peers = flow.peers(first) or flow.peers(flow.original(first))
        if not peers and len(terms) == 1:
            return [self._value(first, "{} is the result of {}", "t")]
        masks = [term for term in (*terms, *peers) if not flow[term].signature.secret]
        mask = next(filter(None, map(self._names.plain, masks)), None)
        if mask is None and len(terms) <= 2 and not flow.is_mask_reused(first):
            places = dict.fromkeys(map(self._place, [*terms, *peers][:2]))
            name = self._next("v")
            legend = f"{name} is the value whose shares come from {' and '.join(places)}"
            source = Quantity(name, Role.SECRET, shares=2, legend=legend)
            return [_word(source, share) for share in range(len(terms))]
        itself = masks[0] if masks and mask is None else None
        if mask is None:
            name = self._next("m")
            mask = _word(Quantity(name, Role.RANDOM, legend=f"{name} is a mask that several values have"))
        legend = "{} is the value behind the result of {}"
        return [mask if term == itself else self._value(term, legend) ^ mask for term in terms]

    def _value(self, term: Term, legend: str, letter: str = "v") -> Formula:
        name, signature = self._next(letter), self._flow[term].signature
        role = Role.SECRET if signature.secret or signature.mask or self._flow[term].root else Role.PUBLIC
        return _word(
            Quantity(name, role, legend=legend.format(name, self._place(term)), is_opaque=letter == "t")
        )

    def _next(self, letter: str) -> str:
        self._counts[letter] += 1
        name = f"{letter}{self._counts[letter]}"
        return self._next(letter) if name in self._flow.variables.taken else name

    def _place(self, term: Term) -> str:
        return short_place(self._site(self._flow[self._flow.original(term)].address))


def _word(source: Quantity, share: int = UNSHARED) -> Formula:
    return Formula(tuple(frozenset({Bit(source, share, bit)}) for bit in range(32)))


def _is_opaque(expression: Expression) -> bool:
    """Whether it is a letter for a word, with nothing to say about its masks."""
    if not isinstance(expression, Formula):
        return False
    sources = [*expression.sources]
    is_local = len(sources) == 1 and not sources[0].is_input and "@" not in sources[0].name
    return is_local and sources[0].shares == 1 and sources[0].role is not Role.RANDOM
