"""Welch's t at each sample, from sums that grow chunk by chunk.

Orders above 1 follow Schneider and Moradi, "Leakage Assessment Methodology" (CHES 2015): order 2 compares
centred squares, and order 3 standardised cubes. Variances are divided by n, as there.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

LARGEST_T = 1e9
"""In place of infinity, for groups that are constant and differ."""
_ROUNDING = 1e-9


class Moments:
    """Of one group. Powers are taken around its first trace, so that an offset costs no precision."""

    def __init__(self, samples: int, order: int) -> None:
        self.count = 0
        self.origin = np.zeros(samples)
        self._sums = np.zeros((2 * order, samples))

    def add(self, traces: NDArray[Any]) -> None:
        if not self.count:
            self.origin = traces[0].astype(np.float64)
        self.count += len(traces)
        power = shifted = traces - self.origin
        self._sums[0] += shifted.sum(axis=0)
        for sums in self._sums[1:]:
            power = power * shifted
            sums += power.sum(axis=0)

    def statistic(self, order: int, origin: Floats) -> tuple[Floats, Floats]:
        """What the test of an order compares, and its variance. A mean counts from `origin`."""
        central = self._central
        if order == 1:
            return self.origin - origin + self._sums[0] / self.count, central(2).clip(0) / self.count
        mean, variance = central(order), (central(2 * order) - central(order) ** 2).clip(0)
        if order > 2:
            spread = np.where(central(2) > 0, central(2), 1)
            mean, variance = mean / spread ** (order / 2), variance / spread**order
        return mean, variance / self.count

    def _central(self, power: int) -> Floats:
        mean = self._sums[0] / self.count
        total: Floats = (-mean) ** power
        for n in range(1, power + 1):
            total += math.comb(power, n) * self._sums[n - 1] / self.count * (-mean) ** (power - n)
        return total


def welch(first: Moments, second: Moments, order: int) -> Floats:
    (mean, variance), (other_mean, other_variance) = (
        group.statistic(order, first.origin) for group in (first, second)
    )
    difference, error = mean - other_mean, np.sqrt(variance + other_variance)
    differs = np.abs(difference) > (_ROUNDING * (np.abs(mean) + np.abs(other_mean)) if order > 1 else 0)
    certain = np.sign(difference) * differs * LARGEST_T
    t: Floats = np.divide(difference, error, out=certain, where=error > 0)
    return t.clip(-LARGEST_T, LARGEST_T)
