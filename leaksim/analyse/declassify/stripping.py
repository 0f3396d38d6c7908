"""Takes what an attacker knows out of the points of a hit."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from leaksim.analyse.declassify.knowledge import Knowledge
from leaksim.base.arrays import Words
from leaksim.base.gf2 import Flags, varying_bits
from leaksim.simulate.execute.replay import Column
from leaksim.target.lift.ir import WORD_MASK

_MOST_SHARES = 3


@dataclass(frozen=True, slots=True)
class KnownBits:
    """Masks are [word, 1]."""

    kept: Sequence[Words]
    """Of each point."""
    shared: Words | None = None
    """Where the points are shares of a known value. Taking it off the last leaves them as shares of 0."""
    is_whole: bool = False
    """Whether all that varied was known."""

    def __call__(self, points: Sequence[Column]) -> list[Words]:
        rest = [point.change & mask for point, mask in zip(points, self.kept, strict=True)]
        if self.shared is not None:
            rest[-1] = rest[-1] ^ reduce(np.bitwise_xor, rest) & self.shared
        return rest


@dataclass(frozen=True, slots=True)
class KnownSum:
    """Turns arithmetic shares of a known value into shares of 0."""

    shares: Sequence[int]
    """Among the new and the old word of each point."""
    signs: Sequence[int]
    modulus: int
    is_whole: bool = False

    def total(self, words: Words) -> Words:
        signed = words.view(np.int32)
        total = sum(
            sign * signed[n].astype(np.int64) for n, sign in zip(self.shares, self.signs, strict=True)
        )
        return np.asarray(total % self.modulus, np.uint32)

    def __call__(self, points: Sequence[Column]) -> list[Words]:
        words = _words(points)
        last = words[self.shares[-1]].view(np.int32).astype(np.int64)
        # The multiple of the modulus stays, since another secret may hide there.
        words[self.shares[-1]] = last - last % self.modulus + (last - self.total(words)) % self.modulus
        return list(words[0::2, None] ^ words[1::2, None])


Stripping: TypeAlias = KnownBits | KnownSum


def stripping_of(
    knowledge: Knowledge,
    points: Sequence[Column],
    unknown: Sequence[Words | None],
    present: Flags,
    fixed: Flags,
    moduli: Collection[int],
) -> Stripping | None:
    """`unknown` has a mask for each point. None if nothing is known, so that the hit stands."""
    kept = [mask for mask in unknown if mask is not None]
    if len(kept) < len(points):
        return None
    varying = [_varying(point.change, present) for point in points]
    is_whole = not present.any() or not any(words.any() for words in KnownBits(kept)(points))
    if len(points) > 1:
        # A bit that never varied may do so in later traces, and a product is centred anyway.
        kept = [mask | ~bits for mask, bits in zip(kept, varying, strict=True)]
    if is_whole:
        return KnownBits(kept, is_whole=True)
    if len(points) > 1:
        # A released bit that varies while the secrets stand still may be the mask of another point.
        kept = [mask | _varying(point.change, fixed) for mask, point in zip(kept, points, strict=True)]
    if known_sum := _known_sum(knowledge, points, present, moduli):
        return known_sum
    if len(points) > 1 and len({len(mask) for mask in kept}) == 1:
        total = reduce(np.bitwise_xor, KnownBits(kept)(points))
        known = np.array([[knowledge.known(word, present)] for word in total], np.uint32)
        if (shared := known & _varying(total, present)).any():
            return KnownBits(kept, shared)
    return (
        KnownBits(kept)
        if any((bits & ~mask).any() for bits, mask in zip(varying, kept, strict=True))
        else None
    )


def _varying(words: Words, traces: Flags) -> Words:
    return np.array([[varying_bits(word[traces])] for word in words], np.uint32)


def _words(points: Sequence[Column]) -> Words:
    return np.array([word for point in points for word in (point.new[0], point.old[0])])


def _known_sum(
    knowledge: Knowledge, points: Sequence[Column], present: Flags, moduli: Collection[int]
) -> KnownSum | None:
    if any(len(point.new) > 1 for point in points):
        return None
    words = _words(points)
    shares = [n for n, word in enumerate(words) if varying_bits(word[present])]
    if not 1 < len(shares) <= _MOST_SHARES:
        return None
    twins = words[:, knowledge.twins(present)]
    for modulus, signs in itertools.product(moduli, itertools.product((1, -1), repeat=len(shares) - 1)):
        candidate = KnownSum(shares, (*signs, 1), modulus)
        if not varying_bits(candidate.total(twins)):
            total = candidate.total(words)
            if varying_bits(total[present]) and knowledge.known(total, present) == WORD_MASK:
                return candidate
    return None
