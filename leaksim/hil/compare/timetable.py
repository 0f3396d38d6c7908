"""When each step runs, in samples: from anchors and nominal cycles, or as a capture knows it."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leaksim.hil.compare.align import Anchors
from leaksim.hil.compare.arrays import Floats, Indices, Mask
from leaksim.hil.compare.cells import Pair, grown
from leaksim.hil.compare.clockwork import give_back, punctual, snap

_LOST_AFTER = 4
"""So many audible steps missing at either end mean that the capture no longer shows the code."""
_PROMPT_SHARE = 0.15
_WHOLE_SHARE = 0.75
_LONGEST_WAIT = 4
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


def timetable_of(
    anchors: Anchors,
    timings: Floats,
    audible: Mask,
    pair: Pair,
    rate: float | None = None,
    *,
    is_rigid: bool = False,
) -> Timetable:
    """Spreads the steps between anchors by nominal cycles, under the timing [model, step] that fits best.

    Anchors that are `rigid` have their cycles already, and take no further samples.
    """
    cycles, rate = _pace(anchors, timings, rate)
    anchors = punctual(anchors, cycles, rate)
    steps, samples = anchors.steps, len(pair.measured)
    width = min(anchors.width, int(rate + 0.02))
    count, clock = len(cycles), np.r_[0, np.cumsum(cycles)]
    gaps = anchors.start[1:] - anchors.stop[:-1] - rate * (clock[steps[1:]] - clock[steps[:-1] + 1])
    lacking = rate * cycles[steps] - (anchors.stop - anchors.start)
    spares = np.concatenate([lacking[:1], gaps, lacking[-1:]]).round().astype(np.int64)
    may_grow = (timings.max(axis=0)[steps] > 1) & (not is_rigid)
    anchor_start, anchor_stop = grown(pair, steps, anchors.start, anchors.stop, spares, may_grow)
    snap(anchor_start, anchor_stop, rate)
    give_back(steps, anchor_start, anchor_stop, rate * cycles[steps], rate)
    edges = np.zeros((4, count))
    edges[:, steps] = anchor_start, anchor_stop, anchor_start, anchor_stop
    start, stop, earliest, latest = edges
    # An anchor may cover less than its instruction takes, and the rest lies on either side.
    unseen = np.maximum(rate * cycles[steps] - (anchor_stop - anchor_start), 0)

    for n, (left, right) in enumerate(pairwise(steps)):
        between, low, high = np.arange(left + 1, right), stop[left], start[right]
        nominal = rate * (clock[right] - clock[left + 1])
        lead = np.clip(high - low - nominal, 0, unseen[n])
        trail = np.clip(high - low - nominal - lead, 0, unseen[n + 1])
        unseen[n + 1] -= trail
        scale = (high - low - lead - trail) / max(nominal / rate, 1)
        start[between] = low + lead + scale * (clock[between] - clock[left + 1])
        stop[between] = start[between] + scale * cycles[between]
        if abs(high - low - lead - trail - nominal) <= rate / 2:
            earliest[between], latest[between] = start[between], stop[between]
            latest[left], earliest[right] = low + lead, high - trail
        elif len(between):
            earliest[between] = low + (between - left - 1) * width
            latest[between] = high - (right - between - 1) * width
        else:
            latest[left], earliest[right] = high, low

    before, after = np.arange(steps[0]), np.arange(steps[-1] + 1, count)
    start[before] = start[steps[0]] - rate * (clock[steps[0]] - clock[before])
    start[after] = stop[steps[-1]] + unseen[-1] + rate * (clock[after] - clock[steps[-1] + 1])
    outer = np.r_[before, after]
    stop[outer] = start[outer] + rate * cycles[outer]
    latest[steps[-1]] += unseen[-1]
    earliest[before] = start[before] - np.floor(_DRIFT * (start[steps[0]] - start[before]))
    latest[before] = start[steps[0]] - (steps[0] - before - 1) * width
    earliest[after] = stop[steps[-1]] + (after - steps[-1] - 1) * width
    latest[after] = stop[after] + np.floor(_DRIFT * (stop[after] - stop[steps[-1]]))
    # Nothing says which timing holds beyond the anchors.
    longer = rate * (timings.max(axis=0) - cycles)
    # A board that waits between its anchors may do so there too.
    waiting = np.clip((gaps - lacking[:-1]).max(initial=0), 0, _LONGEST_WAIT * rate)
    earliest[0] -= longer[: steps[0] + 1].sum() + waiting
    latest[-1] += longer[steps[-1] :].sum() + waiting

    whole = np.floor(edges + 0.5).astype(np.int64)
    whole[2], whole[3] = np.minimum(whole[0], whole[2]), np.maximum(whole[1], whole[3])
    whole[1] = np.where(whole[1] > whole[0], whole[1], whole[0] + 1)
    whole = whole.clip(0, samples)
    for side in (before, after):
        if audible[side].sum() >= _LOST_AFTER:
            whole[:, side] = 0
    anchored = np.isin(np.arange(count), steps)
    return Timetable(whole[0], whole[1], whole[2], whole[3], anchored, width, rate)


def _pace(anchors: Anchors, timings: Floats, known: float | None) -> tuple[Floats, float]:
    """The timing that the fewest wait states turn into the anchors' spacing, and its samples per cycle."""
    spacing = np.diff(anchors.start)
    if not len(spacing):
        return timings[0], known or float(anchors.stop[0] - anchors.start[0])
    fits, shortest = [], (anchors.stop - anchors.start).min()
    for cycles in timings:
        nominal = np.diff((np.cumsum(cycles) - cycles)[anchors.steps])
        rate = known or _rate(spacing, nominal, anchors.width)
        excess = spacing - rate * nominal
        # A core may wait, but hardly runs faster than its manual says.
        misfit = np.maximum(excess, -3 * excess).sum() + max(shortest - rate, 0) / 2
        fits.append((float(misfit / rate), cycles, rate))
    return min(fits, key=lambda fit: fit[0])[1:]


def _rate(spacing: Indices, nominal: Floats, width: int) -> float:
    """Samples per cycle, from the stretches without a wait state."""
    ratios = spacing / nominal
    rough = float(np.median(ratios))
    if rough > width + 1 and (prompt := (ratios >= width) & (ratios < width + 1)).mean() > _PROMPT_SHARE:
        rough = float(np.median(ratios[prompt]))
    # Each edge is rounded to a sample, but a whole rate needs no rounding.
    is_whole = rough == round(rough) and np.mean(ratios == rough) > _WHOLE_SHARE
    regular = np.abs(spacing - rough * nominal) < (0.5 if is_whole else max(rough / 4, 1.01))
    return max(float(spacing[regular].sum() / nominal[regular].sum()) if regular.any() else rough, 1.0)
