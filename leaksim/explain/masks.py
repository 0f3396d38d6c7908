"""Tells two shares of one value from two values whose masks cancel."""

from __future__ import annotations

from collections.abc import Sequence

from leaksim.explain.formulas import UNSHARED, Bit, Formula
from leaksim.explain.spelling import Speller
from leaksim.scenario.records import Role


def common_mask(old: Sequence[Formula], new: Sequence[Formula], speller: Speller) -> str | None:
    """As `the same mask (m)`, where a value holds a whole secret and the other one cancels its mask."""
    same: set[Bit] = set()
    related: set[Bit] = set()
    for one, other in zip(old, new, strict=False):
        for a, b, both in zip(*(word.unshared().bits for word in (one, other, one ^ other)), strict=True):
            if not _masks(a) or _masks(both) or not _secrets(both):
                continue
            if _masks(a) != _masks(b) and (_secrets(a) or _secrets(b)):
                related |= _masks(a | b)
            # A masked value and its bare mask are just two shares.
            elif _secrets(a) and _secrets(b):
                same |= _masks(a)
    if related:
        return f"related masks ({speller.elements(related | same)})"
    return f"the same mask ({speller.elements(same)})" if same else None


def _masks(bits: frozenset[Bit]) -> set[Bit]:
    return {bit for bit in bits if bit.share != UNSHARED or bit.source.role is Role.RANDOM}


def _secrets(bits: frozenset[Bit]) -> bool:
    return any(bit.share == UNSHARED and bit.source.role is Role.SECRET for bit in bits)
