"""Values as affine functions over GF(2) of named bits."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from operator import xor
from typing import NamedTuple

from leaksim.target.scenario.records import Role, Sharing

UNSHARED = -1
WORDS = Sharing(additive=False, word=4, modulus=1 << 32, signed=False)


@dataclass(frozen=True, slots=True, eq=False)
class Quantity:
    """What has named bits: an input, a stream of draws, a snapshot at one visit, or an intermediate value."""

    name: str
    role: Role
    sharing: Sharing = WORDS
    shares: int = 1
    bytes: int = 4
    legend: str | None = None
    is_input: bool = False
    is_opaque: bool = False
    """Whether nothing is known of its masks."""


class Bit(NamedTuple):
    source: Quantity
    share: int
    """`UNSHARED` for a source without shares."""
    position: int


@dataclass(frozen=True)
class Formula:
    """A word: each of its bits is the XOR of some named bits, and of that bit of the constant."""

    bits: tuple[frozenset[Bit], ...]
    constant: int = 0

    def __xor__(self, other: Formula) -> Formula:
        return Formula(tuple(map(xor, self.bits, other.bits)), self.constant ^ other.constant)

    def unshared(self) -> Formula:
        """With the value itself wherever all of its Boolean shares are there."""
        return self._unshared or self

    @cached_property
    def _unshared(self) -> Formula | None:
        shares = [source for source, share in {bit[:2] for bit in self.named} if share != UNSHARED]
        if all(shares.count(source) < source.shares for source in shares):
            return None
        return Formula(tuple(map(_recombined, self.bits)), self.constant)

    @cached_property
    def sources(self) -> frozenset[Quantity]:
        return frozenset(bit.source for bit in self.named)

    @cached_property
    def moves(self) -> Mapping[tuple[Quantity, int, int, int], int]:
        """By source, share, byte of that and rotation to the left: the byte's bits that move so."""
        moves: dict[tuple[Quantity, int, int, int], int] = {}
        for target, bits in enumerate(self.bits):
            for source, share, position in bits:
                key = source, share, position >> 3, (target - position) & 31
                moves[key] = moves.get(key, 0) | 1 << (position & 7)
        return moves

    @cached_property
    def named(self) -> frozenset[Bit]:
        return frozenset().union(*self.bits)


def is_mask(bit: Bit) -> bool:
    """In a formula that is `unshared`: a random bit, or a share that lacks the others."""
    return bit.share != UNSHARED or bit.source.role is Role.RANDOM or bit.source.is_opaque


def is_secret(bit: Bit) -> bool:
    return bit.source.role is Role.SECRET and not is_mask(bit)


def shares_in(bits: Iterable[Bit]) -> dict[tuple[Quantity, int], set[int]]:
    """For each bit of an unshared value: those of its shares that are among these."""
    shares: dict[tuple[Quantity, int], set[int]] = {}
    for source, share, position in bits:
        shares.setdefault((source, position), set()).add(share)
    return shares


@lru_cache(maxsize=1 << 13)
def _recombined(bits: frozenset[Bit]) -> frozenset[Bit]:
    """Moved and rotated words have the same bits."""
    recombined = set(bits)
    for (source, position), shares in shares_in(bits).items():
        if len(shares) == source.shares and not (source.sharing.additive and source.shares > 1):
            recombined.difference_update((source, share, position) for share in shares)
            recombined.add(Bit(source, UNSHARED, position))
    return frozenset(recombined)
