"""Tells two shares of one value from two values whose masks cancel."""

from __future__ import annotations

from collections.abc import Sequence

from leaksim.analyse.explain.expressions import Expression
from leaksim.analyse.explain.formulas import Bit, Formula, is_mask, is_secret
from leaksim.analyse.explain.spelling import Speller


def common_mask(
    old: Sequence[Expression] | None, new: Sequence[Expression] | None, speller: Speller
) -> str | None:
    """As `the same mask (m)`, where each value holds a whole secret of its own, and their masks cancel."""
    same: set[Bit] = set()
    related: set[Bit] = set()
    for one, other in zip(old or (), new or (), strict=False):
        if not isinstance(one, Formula) or not isinstance(other, Formula):
            return None
        if not (_has_secret(one.unshared().named) and _has_secret(other.unshared().named)):
            continue
        for a, b, both in zip(*(word.unshared().bits for word in (one, other, one ^ other)), strict=True):
            # With a whole secret on one side only, as in x ^ y.share0 and y.share1, they may be two shares.
            if all(map(_has_secret, (a, b, both))) and not _masks(both):
                (same if _masks(a) == _masks(b) else related).update(_masks(a | b))
    if related:
        return f"related masks ({speller.elements(related | same)})"
    return f"the same mask ({speller.elements(same)})" if same else None


def _masks(bits: frozenset[Bit]) -> set[Bit]:
    return set(filter(is_mask, bits))


def _has_secret(bits: frozenset[Bit]) -> bool:
    return any(map(is_secret, bits))
