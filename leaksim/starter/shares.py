"""Guesses which inputs are shared, and how. Wrong shares can pass unmasked code, so they need evidence."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np

from leaksim.starter.bench import SharingBench
from leaksim.starter.functions import MASKED, words_of
from leaksim.starter.parameters import SHARE_COUNT
from leaksim.starter.sketch import KEY, GuessedInput, InputPiece, Sketch
from leaksim.starter.trial import Area
from leaksim.target.scenario.records import Role

Keys: TypeAlias = dict[str, Any]

_CONFIRMED = "shared anew, it gave the same unshared output"
_UNCONFIRMED = "no trial can confirm shares here, and wrong ones would pass unmasked code"
_MOST_PAIRED = 12
_SHARE_COUNTS = (2, 3, 4, 5, 6, 8)
_ARITHMETIC: tuple[tuple[int, Keys], ...] = (
    (4, {"combine": "add", "word": "u32"}),
    (2, {"combine": "add", "word": "u16"}),
    (2, {"modulus": 3329, "word": "i16"}),
)
_REFRESH = re.compile(r"refresh|remask|rerand")
_NUMBERED = re.compile(r"(.*?)_?(?:s|sh|share)?_?\d")


def find_shares(sketch: Sketch, bench: SharingBench) -> None:
    for guess in sketch.inputs if bench.is_too_long else ():
        guess.sharing_reason = "the code is too long to try each sharing, so check it"
    _Search(sketch, bench).run()


class _Search:
    def __init__(self, sketch: Sketch, bench: SharingBench) -> None:
        self._sketch, self._bench = sketch, bench
        self._found: list[Keys] = []
        self._masks: Sequence[InputPiece] = ()

    def run(self) -> None:
        """Linear code fits any sharing, and unmasked code may be linear too. The user has to say."""
        inputs = self._sketch.inputs
        plain = {guess.pieces[0]: replace(guess) for guess in inputs}
        self._search()
        confirmed = [
            piece for guess in inputs if guess.sharing_reason == _CONFIRMED for piece in guess.pieces
        ]
        is_linear = bool(confirmed) and not self._is_a_refresh and self._bench.is_linear_in(confirmed)
        for guess in [g for g in inputs if g.sharing and (is_linear or g.sharing_reason == _UNCONFIRMED)]:
            parts, at = [plain[piece] for piece in guess.pieces], inputs.index(guess)
            inputs[at : at + 1] = parts
            if len(parts) == 1:
                parts[0].sharing_reason, parts[0].suggestion = (
                    _UNCONFIRMED,
                    {"bytes": guess.size, **guess.sharing},
                )
            else:
                _offer_as_one(parts)
        if not is_linear:
            self._find_masks()

    @property
    def _is_a_refresh(self) -> bool:
        return bool(_REFRESH.search(words_of(self._sketch.calls[-1].entry))) and self._bench.is_random(
            self._masks
        )

    def _search(self) -> None:
        families = defaultdict(list)
        for guess in self._open():
            if guess.pieces[0].is_named and (found := _NUMBERED.fullmatch(guess.name)):
                families[found[1], _kind(guess)].append(guess)
        # Sums of shared inputs would pass for the shares of one, so each is first tried alone.
        for guess in self._open():
            self._within(guess)
        for guess in self._sketch.inputs:
            if guess.sharing_reason == _UNCONFIRMED:
                self._adopt(guess, self._found)
        for (stem, _), family in families.items():
            if len(family) > 1 and not any(guess.sharing for guess in family):
                self._across(sorted(family, key=lambda guess: guess.name), stem or "x", is_named=True)
        self._pair_up()
        # A refresh treats each share alone, so it shows only once its mask varies.
        if "refresh" in words_of(self._sketch.calls[-1].entry) and not any(
            g.sharing for g in self._sketch.inputs
        ):
            for mask in reversed(self._open()):
                if not any(guess.sharing for guess in self._sketch.inputs):
                    self._masks = mask.pieces
                    self._pair_up()

    def _open(self) -> list[GuessedInput]:
        return [g for g in self._sketch.inputs if not g.sharing and g.role is not Role.RANDOM]

    def _within(self, guess: GuessedInput) -> None:
        (piece,) = guess.pieces
        if not isinstance(piece.home, Area):
            return
        declared = [keys for keys in _declared(piece) if _fits(piece, keys)]
        is_masked = bool(declared or re.search(MASKED, words_of(piece.call.entry)))
        plain = [
            {"shares": n, **_layout(piece.size // n, unit)} for n in _SHARE_COUNTS for unit in (0, 4, 8, 2, 1)
        ]
        simple = [keys for keys in (*declared, *plain) if keys["shares"] <= 4 or keys in declared]
        arithmetic = [*_arithmetic(declared or simple)] * is_masked
        stages = self._found, [*declared, *plain], arithmetic, [*_bitsliced(piece, declared)]
        if any(self._adopt(guess, stage) for stage in stages):
            return
        if declared and not self._bench.refutes([piece], declared[0]):
            guess.sharing, guess.sharing_reason = declared[0], _UNCONFIRMED
        elif declared and not self._adopt(guess, [*_rotated(declared[0])]):
            guess.sharing_reason = "its type suggests shares, but the trial refuted each layout that it knows"

    def _adopt(self, guess: GuessedInput, candidates: Sequence[Keys]) -> bool:
        if best := self._best(guess.pieces, [keys for keys in candidates if _fits(guess.pieces[0], keys)]):
            guess.sharing, guess.sharing_reason = best, _CONFIRMED
            self._found += [best] * (best not in self._found)
        return best is not None

    def _best(self, pieces: Sequence[InputPiece], candidates: Sequence[Keys]) -> Keys | None:
        """Halves of four shares pass for two shares, so among equals the most shares win."""
        distinct = [*{repr(keys): keys for keys in candidates}.values()]
        tested = [(keys, self._bench.support(pieces, keys, self._masks)) for keys in distinct]
        most = max((support for _, support in tested), default=0)
        good = [each for each in tested if each[1] >= 0.9 * most > 0]
        return max(good, key=lambda each: (each[0]["shares"], each[1]))[0] if good else None

    def _across(self, family: list[GuessedInput], name: str, is_named: bool) -> None:
        pieces, keys = [guess.pieces[0] for guess in family], {"shares": len(family)}
        best = self._best(pieces, [keys, *_arithmetic([keys], pieces[0].size)])
        says_so = re.search(MASKED, words_of(pieces[0].call.entry)) or "share" in words_of(family[0].name)
        if not best:
            if is_named and says_so and not self._bench.refutes(pieces, keys):
                _offer_as_one(family)
            return
        first, inputs = family[0], self._sketch.inputs
        first.name, first.pieces, first.sharing = self._sketch.unique(name), pieces, best
        first.sharing_reason = _CONFIRMED
        first.role = Role.SECRET if any(guess.role is Role.SECRET for guess in family) else first.role
        inputs[:] = [guess for guess in inputs if guess not in family[1:]]

    def _pair_up(self) -> None:
        """Any two shares of one value pass the test. So may two of a sum, but with less support."""
        inputs = [g for g in self._sketch.inputs if not g.sharing and g.pieces != self._masks][:_MOST_PAIRED]
        pairs = {pair: self._support(pair) for pair in combinations(inputs, 2) if _may_pair(*pair)}
        groups = {guess: [guess] for guess in inputs}
        for one, other in sorted(filter(pairs.__getitem__, pairs), key=lambda pair: -pairs[pair]):
            joined = [guess for guess in inputs if guess in groups[one] + groups[other]]
            best = max(pairs.get(pair, 0) for pair in combinations(joined, 2))
            if self._support(joined) >= 0.9 * best:
                groups |= dict.fromkeys(joined, joined)
        for guess, group in groups.items():
            if len(group) > 1 and guess is group[0]:
                self._across(group, f"{guess.name}_shared", is_named=False)

    def _support(self, group: Sequence[GuessedInput]) -> int:
        pieces, keys = [guess.pieces[0] for guess in group], {"shares": len(group)}
        candidates = [keys, *_arithmetic([keys], pieces[0].size)]
        return max(self._bench.support(pieces, each, self._masks) for each in candidates)

    def _find_masks(self) -> None:
        """A mask changes only the outputs that the shares change, and not what those combine to."""
        shared = [guess for guess in self._sketch.inputs if guess.sharing_reason == _CONFIRMED]
        if not shared:
            return
        bench, first = self._bench, shared[0]
        followers = bench.changed_bytes([piece for guess in shared for piece in guess.pieces])
        alone = bench.support(first.pieces, first.sharing, self._masks)
        for guess in self._open():
            if guess.pieces[0].is_named or not set() < bench.changed_bytes(guess.pieces) <= followers:
                continue
            if bench.support(first.pieces, first.sharing, guess.pieces) >= max(1, alone - 2):
                guess.role, guess.role_reason = Role.RANDOM, "it changes the output's shares, not their sum"


def _offer_as_one(family: Sequence[GuessedInput]) -> None:
    names = " and ".join(guess.name for guess in family)
    for guess in family:
        guess.sharing_reason = f"{_UNCONFIRMED}. If {names} are shares, make them one input"


def _kind(guess: GuessedInput) -> object:
    piece = guess.pieces[0]
    return type(piece.home), piece.size, piece.call


def _may_pair(one: GuessedInput, other: GuessedInput) -> bool:
    first, second = one.pieces[0], other.pieces[0]
    are_alike = one.role is other.role is not Role.RANDOM and bool(
        re.search(MASKED, words_of(first.call.entry))
    )
    # A key that is added to a text combines with it just as a share would.
    are_alike = are_alike and len({bool(KEY.search(words_of(guess.name))) for guess in (one, other)}) == 1
    return _kind(one) == _kind(other) and bool(
        not (first.is_named or second.is_named)
        or first.home is second.home
        or "mask" in words_of(f"{one.name} {other.name}")
        or are_alike
    )


def _layout(size: int, unit: int) -> Keys:
    return {"layout": [f"interleave u{8 * unit}"]} if 0 < unit < size else {}


def _fits(piece: InputPiece, keys: Keys) -> bool:
    """The size must divide, and the code must read the same bytes of every share."""
    shares, widths = (
        keys["shares"],
        re.findall(r"[ui](\d+)", " ".join([*keys.get("layout", ()), keys.get("word", "")])),
    )
    if piece.size > shares * keys.get("bytes", piece.size):
        return False
    if piece.size % shares or any(8 * piece.size // shares % int(width) for width in widths):
        return False
    interleaved = re.search(r"interleave u(\d+)", " ".join(keys.get("layout", ())))
    read = piece.read.reshape(-1, shares, int(interleaved[1]) // 8 if interleaved else piece.size // shares)
    return bool(np.all(read == read[:, :1]))


def _declared(piece: InputPiece) -> Iterator[Keys]:
    """What the names and types say."""

    def keys(shares: int, stride: int) -> Keys:
        return {"shares": shares, **_layout(piece.size // shares, stride)}

    shape = piece.shape
    for length, stride, name in shape.dimensions:
        if length > 1 and re.search(r"share|^sh?$", words_of(name)):
            yield keys(length, stride)
    for argument in piece.call.arguments:
        if (
            SHARE_COUNT.search(words_of(argument.name))
            and isinstance(argument.value, int)
            and argument.value > 1
        ):
            has_strides = any("stride" in each.name for each in piece.call.arguments)
            yield keys(argument.value, shape.size * has_strides)
    if re.search(f"{MASKED}|share", words_of(f"{piece.name} {shape.names} {piece.call.entry}")):
        dimensions = [
            (piece.size // (shape.size or piece.size), shape.size),
            *(d[:2] for d in shape.dimensions),
        ]
        small = [(length, stride) for length, stride in dimensions if length in (2, 3) and stride > 1]
        if len(small) == 1:
            yield keys(*small[0])


def _arithmetic(candidates: Sequence[Keys], size: int = 0) -> Iterator[Keys]:
    return ({**keys, **more} for word, more in _ARITHMETIC if not size % word for keys in candidates)


def _bitsliced(piece: InputPiece, declared: Sequence[Keys]) -> Iterator[Keys]:
    """Arithmetic shares of 32 numbers, with one word of each share for each bit."""
    for shares in (keys["shares"] for keys in declared if keys.get("layout") == ["interleave u32"]):
        planes = piece.size // (4 * shares)
        if 1 < planes <= 32:
            width = next(n for n in (8, 16, 32) if planes <= n)
            layout = [f"bitslice u{width}", "interleave u32"]
            keys = {"bytes": 4 * width, "shares": shares, "layout": layout, "word": f"u{width}"}
            yield {**keys, "combine": "add", "bits": planes}
            numbers = (argument.value for argument in piece.call.arguments if isinstance(argument.value, int))
            yield from ({**keys, "modulus": q} for q in numbers if q.bit_length() == planes and q > 2)


def _rotated(keys: Keys) -> Iterator[Keys]:
    for width in (32, 64):
        for amount in range(1, width):
            yield {**keys, "layout": [f"rotate-left u{width} {amount}", *keys.get("layout", ())]}
