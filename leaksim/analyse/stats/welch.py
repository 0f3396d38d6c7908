"""Welch's test on arrays, from sums that grow chunk by chunk. It agrees with native/src/stats/sums.rs.

Orders above 1 follow Schneider and Moradi, "Leakage Assessment Methodology" (CHES 2015): order 2 compares
centred squares, and order 3 standardised cubes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.base.arrays import Floats

_ROUNDING = 1e-9


class Moments:
    """Of each column, in one group. Powers go around its first trace, so an offset costs no precision."""

    def __init__(self, columns: int, order: int = 1) -> None:
        self.count = 0
        self.counts = np.zeros(columns)
        """The traces that have each column."""
        self.origin = np.zeros(columns)
        self._sums = np.zeros((2 * order, columns))

    @property
    def mean(self) -> Floats:
        mean: Floats = self.origin + self._sums[0] / self.counts.clip(1)
        return mean

    def add(self, traces: NDArray[Any], absent: NDArray[np.bool_] | None = None) -> None:
        """`traces` is [trace, column], and so is `absent`, which marks the samples to leave out."""
        if len(traces) and not self.counts.all():
            new = np.flatnonzero(self.counts == 0)
            rows = 0 if absent is None else absent[:, new].argmin(axis=0)
            self.origin[new] = np.nan_to_num(traces[rows, new])
        self.count += len(traces)
        self.counts += len(traces) - (0 if absent is None else absent.sum(axis=0))
        power = shifted = traces - self.origin
        if absent is not None:
            shifted[absent] = 0
        self._sums[0] += shifted.sum(axis=0)
        for sums in self._sums[1:-1]:
            power = power * shifted
            sums += power.sum(axis=0)
        self._sums[-1] += np.einsum("tc,tc->c", power, shifted)

    def add_alike(self, columns: NDArray[np.intp], samples: Floats) -> None:
        """The same samples to each of some columns, at order 1."""
        if len(samples):
            self.origin[columns[self.counts[columns] == 0]] = samples[0]
            shifted = samples - self.origin[columns, None]
            self.counts[columns] += len(samples)
            self._sums[:, columns] += shifted.sum(axis=1), np.einsum("ct,ct->c", shifted, shifted)

    def statistic(self, order: int, origin: Floats) -> tuple[Floats, Floats]:
        """What the test of an order compares, and its variance. At order 1 it counts from `origin`."""
        central = self.central
        if order == 1:
            mean, variance = self.origin - origin + self._sums[0] / self.counts.clip(1), central(2).clip(0)
        else:
            mean, variance = central(order), central(2 * order) - central(order) ** 2
            variance[variance <= _ROUNDING * central(2 * order)] = 0
        if order > 2:
            spread = np.where(central(2) > 0, central(2), 1)
            mean, variance = mean / spread ** (order / 2), variance / spread**order
        return mean, variance / (self.counts - 1).clip(1)

    def central(self, power: int) -> Floats:
        raw = self._sums[:power] / self.counts.clip(1)
        mean = raw[0]
        total: Floats = (-mean) ** power
        for n in range(1, power + 1):
            total += math.comb(power, n) * raw[n - 1] * (-mean) ** (power - n)
        return total


@dataclass(frozen=True, slots=True)
class Contrast:
    """The first group less the second. Arrays are [pair of groups, column]."""

    difference: Floats
    error: Floats
    """Of the difference. It is 0 only where both groups are one and the same constant."""
    freedom: Floats

    def t(self, difference: Floats | None = None, columns: slice | int = slice(None)) -> Floats:
        """Of the difference itself, or of what is left of it in some columns."""
        difference = self.difference[:, columns] if difference is None else difference
        error = self.error[:, columns]
        t: Floats = np.divide(difference, error, out=np.zeros(error.shape), where=error > 0)
        return t

    def z(self, difference: Floats | None = None, columns: slice | int = slice(None)) -> Floats:
        """The |z| that is as rare as t (Wallace, 1959), so that few samples raise no false alarm."""
        freedom = self.freedom[:, columns]
        z: Floats = _shrink(freedom) * np.sqrt(freedom * np.log1p(self.t(difference, columns) ** 2 / freedom))
        return z


def welch(pairs: Sequence[Sequence[Moments]], order: int = 1) -> Contrast:
    """There must be a pair, and each group needs two traces."""
    statistics = np.array([[group.statistic(order, pair[0].origin) for group in pair] for pair in pairs])
    means, parts = statistics.transpose(2, 1, 0, 3)
    counts = np.array([[group.counts for group in pair] for pair in pairs]).swapaxes(0, 1).clip(2)
    difference = means[0] - means[1]
    if order > 1:
        difference[np.abs(difference) <= _ROUNDING * np.abs(means).sum(axis=0)] = 0
    # Two different constants are a leak. Judge them as if one sample of each group were off by one, or by
    # the difference where that is less: samples in volts must not pass for being small.
    constant = ~parts.any(axis=0)
    parts = np.where(constant, 1 / counts**2, parts)
    total = parts.sum(axis=0)
    error = np.sqrt(total) * np.where(constant, np.minimum(np.abs(difference), 1), 1)
    return Contrast(difference, error, 1 / ((parts / total) ** 2 / (counts - 1)).sum(axis=0))


def t_as_rare_as(z: float, freedom: float) -> float:
    """The inverse of `Contrast.z`."""
    return math.sqrt(freedom * math.expm1((z / _shrink(freedom)) ** 2 / freedom))


def _shrink(freedom: Any) -> Any:
    return (8 * freedom + 1) / (8 * freedom + 3)
