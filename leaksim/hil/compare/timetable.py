"""When each step runs, in samples: from anchors and nominal cycles, or as a capture knows it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leaksim.hil.compare.align import Anchors
from leaksim.hil.compare.arrays import Floats, Indices, Mask

_LOST_AFTER = 4
"""So many audible steps missing at either end mean that the capture no longer shows the code."""
_DRIFT = 0.25
"""How far timing may stray from nominal beyond the outermost anchors."""


@dataclass(frozen=True, slots=True)
class Timetable:
    """Every array is by step. A step outside the capture has no samples."""

    start: Indices
    stop: Indices
    """Its likeliest samples, which no other step has."""
    earliest: Indices
    latest: Indices
    """It may run in any sample from the one, and before the other."""
    anchored: Mask
    width: int = 1
    """The fewest samples that a step takes."""
    samples_per_cycle: float = 1.0

    @property
    def captured(self) -> Mask:
        return self.stop > self.start


def known_timetable(step_of_sample: Indices, steps: int) -> Timetable:
    samples = np.flatnonzero((step_of_sample >= 0) & (step_of_sample < steps))
    start, stop = np.full(steps, len(step_of_sample)), np.zeros(steps, np.int64)
    np.minimum.at(start, step_of_sample[samples], samples)
    np.maximum.at(stop, step_of_sample[samples], samples + 1)
    start = np.minimum(start, stop)
    return Timetable(start, stop, start, stop, stop > start)


def timetable_of(anchors: Anchors, timings: Floats, audible: Mask, samples: int) -> Timetable:
    """Spreads the steps between anchors by nominal cycles, under the timing [model, step] that fits best."""
    width, steps = anchors.width, anchors.steps
    cycles, rate = _pace(anchors, timings)
    count, clock = len(cycles), np.r_[0, np.cumsum(cycles)]
    edges = np.zeros((4, count))
    edges[:, steps] = anchors.start, anchors.stop, anchors.start, anchors.stop
    start, stop, earliest, latest = edges
    # An anchor may cover fewer cycles than its instruction takes, and the rest lie on either side.
    unseen = np.maximum(np.round(cycles[steps] - (anchors.stop - anchors.start) / rate - 0.25), 0)

    for n, (left, right) in enumerate(pairwise(steps)):
        between, low, high = np.arange(left + 1, right), stop[left], start[right]
        if not len(between):
            latest[left], earliest[right] = high, low
            continue
        nominal = clock[right] - clock[left + 1]
        lead = min(unseen[n], max(round((high - low) / rate - nominal), 0))
        trail = min(unseen[n + 1], max(round((high - low) / rate - nominal - lead), 0))
        unseen[n + 1] -= trail
        scale = (high - low) / (lead + nominal + trail)
        start[between] = low + scale * (lead + clock[between] - clock[left + 1])
        stop[between] = start[between] + scale * cycles[between]
        if abs(scale - rate) * (lead + nominal + trail) <= rate / 2:
            earliest[between], latest[between] = start[between], stop[between]
            latest[left], earliest[right] = start[left + 1], stop[right - 1]
        else:
            earliest[between] = low + (between - left - 1) * width
            latest[between] = high - (right - between - 1) * width

    before, after = np.arange(steps[0]), np.arange(steps[-1] + 1, count)
    start[before] = start[steps[0]] - rate * (clock[steps[0]] - clock[before])
    start[after] = stop[steps[-1]] + rate * (unseen[-1] + clock[after] - clock[steps[-1] + 1])
    outer = np.r_[before, after]
    stop[outer] = start[outer] + rate * cycles[outer]
    latest[steps[-1]] += rate * unseen[-1]
    earliest[before] = start[before] - np.floor(_DRIFT * (start[steps[0]] - start[before]))
    latest[before] = start[steps[0]] - (steps[0] - before - 1) * width
    earliest[after] = stop[steps[-1]] + (after - steps[-1] - 1) * width
    latest[after] = stop[after] + np.floor(_DRIFT * (stop[after] - stop[steps[-1]]))

    whole = np.floor(edges + 0.5).astype(np.int64)
    whole[2], whole[3] = np.minimum(whole[0], whole[2]), np.maximum(whole[1], whole[3])
    whole[1] = np.where(whole[1] > whole[0], whole[1], whole[0] + 1)
    whole = whole.clip(0, samples)
    for side in (before, after):
        if audible[side].sum() >= _LOST_AFTER:
            whole[:, side] = 0
    anchored = np.isin(np.arange(count), steps)
    return Timetable(whole[0], whole[1], whole[2], whole[3], anchored, width, rate)


def _pace(anchors: Anchors, timings: Floats) -> tuple[Floats, float]:
    """The timing that the fewest wait states turn into the anchors' spacing, and its samples per cycle."""
    spacing = np.diff(anchors.start)
    if not len(spacing):
        return timings[0], float(anchors.width)
    fits = []
    for cycles in timings:
        nominal = np.diff((np.cumsum(cycles) - cycles)[anchors.steps])
        rough = max(float(np.median(spacing / nominal)), anchors.width)
        regular = np.abs(spacing - rough * nominal) < max(rough / 2, 1.01 * (rough > 1))
        rate = max(spacing[regular].sum() / nominal[regular].sum(), anchors.width) if regular.any() else rough
        excess = spacing - rate * nominal
        # A core may wait, but hardly runs faster than its manual says.
        fits.append((float(np.maximum(excess, -3 * excess).sum() / rate), cycles, float(rate)))
    return min(fits, key=lambda fit: fit[0])[1:]
