"""Notices clipping that leaves no pile at one level: an amplifier's soft limit, or a filter after the limit.

Either bends the samples near one end of the range, so that they are skewed away from it. Data and jitter
skew samples too, so only a strong bend counts: one that ends more sharply than the noise allows, or is usual
where the chip is busiest. A slight one matters only where it could make a leak.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats.welch import Moments
from leaksim.base.arrays import Floats

Mask = NDArray[np.bool_]

_SMALLEST_GROUP = 32
_BEYOND_CHANCE = 4.5
_NEAR_THE_END, _AT_THE_END = 0.4, 0.1
"""Of the range."""
_STRONG_SKEW, _NO_SKEW = 0.7, 0.25
_ONE_HUMP = 2.0
_SHARP = 0.4
"""Of the noise."""
_QUIET = 0.6
"""Of the largest spread."""
_FEWEST_PEAKS, _USUAL = 3, 0.25
_JITTERED_SHARE = 0.15
_EXPLAINED = 0.2
"""Of a difference of means, by a bend that is taken for a parabola."""
_TAIL, _TAIL_WIDTH = (0.75, 0.99), 1.652
"""Two quantiles, and how far apart a normal distribution has them."""


@dataclass(frozen=True, slots=True)
class Saturation:
    """Both are by sample."""

    pressed: Mask
    """Whether it is pressed against a limit."""
    doubtful: Mask
    """Whether it leaks little more than its skew would cause, if that came from a limit."""

    @staticmethod
    def none(samples: int) -> Saturation:
        return Saturation(*np.zeros((2, samples), np.bool_))


@dataclass(frozen=True, slots=True)
class _Shapes:
    """Arrays are [group, sample]."""

    numbers: NDArray[np.intp]
    count: Floats
    mean: Floats
    variance: Floats
    third: Floats
    fourth: Floats
    """Central moments."""

    def pooled(self, among: Mask | bool = True) -> tuple[Floats, Floats, Floats]:
        """[sample]: the spread within these groups, their skewness, and its z."""
        weights = self.count * among
        total = weights.sum(axis=0).clip(1)
        variance, cubed, third = (
            (weights * each).sum(axis=0) / total for each in (self.variance, self.variance**1.5, self.third)
        )
        skew = np.divide(third, cubed, out=np.zeros_like(third), where=cubed > 0)
        return np.sqrt(variance), skew, skew * np.sqrt(total / 6)

    def has_one_hump(self) -> Mask:
        """[sample]. Kurtosis less squared skewness is 3 for a normal distribution, and 1 for two levels."""
        squared, fourth = ((self.count * each).sum(axis=0) for each in (self.variance**2, self.fourth))
        return np.asarray(fourth > (_ONE_HUMP + self.pooled()[1] ** 2) * squared)

    def mirrored(self) -> _Shapes:
        return _Shapes(self.numbers, self.count, -self.mean, self.variance, -self.third, self.fourth)


def saturation(chunks: Iterable[tuple[int, Floats]], groups: NDArray[np.intp], pilot: Floats) -> Saturation:
    """Groups 2n and 2n + 1 are those of a class, and `pilot` has some of the traces."""
    sizes, samples = np.bincount(groups), pilot.shape[1]
    moments = {int(number): Moments(samples, 2) for number in np.flatnonzero(sizes >= _SMALLEST_GROUP)}
    if not moments:
        return Saturation.none(samples)
    for start, traces in chunks:
        for number, sums in moments.items():
            sums.add(traces[groups[start : start + len(traces)] == number])
    rows = [
        (each.counts, each.mean, each.central(2).clip(0), *map(each.central, (3, 4)))
        for each in moments.values()
    ]
    shapes = _Shapes(np.array([*moments]), *np.array(rows).swapaxes(0, 1))
    top, bottom = _at_the_top(shapes, pilot), _at_the_top(shapes.mirrored(), -pilot)
    return Saturation(top.pressed | bottom.pressed, top.doubtful | bottom.doubtful)


def _at_the_top(shapes: _Shapes, pilot: Floats) -> Saturation:
    spread, skew, z = shapes.pooled()
    low, shoulder, high = np.quantile(pilot, [1 - _TAIL[1], *_TAIL], axis=0)
    # Padding is no part of the range.
    is_live = spread > 0
    if not is_live.any() or (top := high[is_live].max()) == (bottom := low[is_live].min()):
        return Saturation.none(len(spread))
    depth = np.where(is_live, (top - high) / (top - bottom), 1)
    is_extreme = depth < _AT_THE_END
    is_bent = (z < -_BEYOND_CHANCE) & (depth < _NEAR_THE_END) & shapes.has_one_hump()
    peaks = np.flatnonzero(is_bent & is_extreme & (skew < -_STRONG_SKEW))

    noises = np.where(is_live & (np.abs(skew) < _NO_SKEW), spread, np.inf)
    quietest = int(np.where(is_extreme, np.inf, noises).argmin())
    step = np.diff(np.unique(pilot[:_SMALLEST_GROUP])).min(initial=top - bottom)
    edge = ((high - shoulder + step) / _TAIL_WIDTH)[peaks].min(initial=np.inf)
    if depth[quietest] > 1 - _NEAR_THE_END and noises[quietest] < _QUIET * spread.max():
        # The chip idles at the other end, so nothing at this one is sparse.
        is_usual = len(peaks) >= max(_FEWEST_PEAKS, _USUAL * is_extreme.sum())
        is_pressed = is_usual or edge < _SHARP * noises[quietest]
    else:
        # An end that most samples reach may be that of values which are often 0.
        is_pressed = edge < _SHARP * noises.min() < np.inf and np.median(depth[is_live]) > _NEAR_THE_END
    is_pressed = is_pressed and not _is_jittered(pilot)
    return Saturation((is_bent | is_extreme) & is_pressed, _doubtful_leaks(shapes, is_bent))


def _is_jittered(pilot: Floats) -> bool:
    """A trace that comes late differs from the mean by a multiple of the mean's slope."""
    mean = pilot.mean(axis=0)
    slope, centred = np.gradient(mean), pilot - mean
    along = np.square(centred @ slope).sum() / max(slope @ slope, np.finfo(float).tiny)
    return bool(along > max(_JITTERED_SHARE, _BEYOND_CHANCE / len(mean)) * np.square(centred).sum())


def _doubtful_leaks(shapes: _Shapes, is_bent: Mask) -> Mask:
    """A bend lowers the mean of the group that varies more, as masked values do, by a known amount."""
    first = np.flatnonzero((shapes.numbers[:-1] % 2 == 0) & (np.diff(shapes.numbers) == 1))
    second, (spread, skew, _) = first + 1, shapes.pooled()
    difference, wider = (each[first] - each[second] for each in (shapes.mean, shapes.variance))
    errors = shapes.variance / shapes.count
    leaks = is_bent & (difference**2 > _BEYOND_CHANCE**2 * (errors[first] + errors[second]))
    # A rare event skews only the group that has it.
    is_quieter = np.zeros(shapes.mean.shape, np.bool_)
    is_quieter[first], is_quieter[second] = wider < 0, wider > 0
    is_shared = shapes.pooled(is_quieter)[2] < -_BEYOND_CHANCE
    share = np.divide(skew * wider, 6 * spread * difference, out=np.zeros(leaks.shape), where=leaks)
    return np.asarray(is_shared & (share > _EXPLAINED).any(axis=0))
