"""Finds where a board leaks, and tells each leak from what it spills into its neighbours."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from leaksim.analyse.stats.welch import Contrast
from leaksim.hil.compare.arrays import Floats, Indices, Mask, cell_sums
from leaksim.hil.compare.response import Response
from leaksim.hil.compare.timetable import Timetable

NO_STEP = -1
_NEGLIGIBLE = 0.2
_LONGEST_SLOPE = 3
"""In cycles."""
_MEASURED_TAIL = 0.3
_FLOOR = 0.02
"""Of a leak: a tail too faint to measure, which enough traces would still show."""
_FEWEST_FOR_AN_OFFSET = 8
_LIFTED, _STRAY = 2.0, 3.5
"""In standard errors."""
_UNLIFTED = 0.1
"""The share of slots that may lack an offset."""


@dataclass(frozen=True, slots=True)
class Slots:
    """All samples, cut into the steps' own and into cycles between them."""

    start: Indices
    stop: Indices
    step: Indices

    def columns(self, signal: Floats) -> Floats:
        """What is tested of [sample, trace]: each sample, and then the mean of each slot."""
        means = cell_sums(signal, self.start, self.stop) / (self.stop - self.start)[:, None].astype(
            np.float32
        )
        return np.concatenate([signal, means])


@dataclass(frozen=True, slots=True)
class PointOfInterest:
    """A slot in which some class differs."""

    start: int
    stop: int
    step: int
    t: float
    classes: tuple[int, ...]
    """As rows of the contrast, strongest first."""
    is_spill: bool
    """Whether stronger leaks nearby account for it."""
    is_clipped: bool
    """Whether it leaks only where the capture clips."""
    strengths: Floats
    """[row]: the largest |t|."""
    difference: Floats
    error: Floats
    """[row]: both are of the slot's mean."""
    is_offset: Mask
    """[row]: whether the groups differ about as much all along the trace."""


def slots_of(table: Timetable, samples: int) -> Slots:
    owner = np.full(samples, NO_STEP)
    for step in sorted(np.flatnonzero(table.captured), key=lambda step: bool(table.anchored[step])):
        owner[table.start[step] : table.stop[step]] = step
    edges = np.r_[0, np.flatnonzero(np.diff(owner)) + 1, samples]
    cycle = max(round(table.samples_per_cycle), 1)
    start = np.concatenate(
        [np.arange(a, b, cycle if owner[a] == NO_STEP else b - a) for a, b in pairwise(edges)]
    )
    return Slots(start, np.r_[start[1:], samples], owner[start])


def find_points(
    contrast: Contrast, slots: Slots, table: Timetable, response: Response, threshold: float, clipped: Mask
) -> list[PointOfInterest]:
    """Takes the strongest first, and keeps for each sample what leaks so far could have spilt there."""
    samples = int(slots.stop[-1])
    z, t = (_by_slot(values, slots) for values in (contrast.z(), np.abs(contrast.t())))
    is_hit = z > threshold
    is_clear = ~np.r_[clipped, np.logical_or.reduceat(clipped, slots.start)]
    is_clipped = _by_slot(contrast.z() * is_clear, slots).max(axis=0) <= threshold
    height = (np.abs(contrast.difference[:, samples:]) * is_hit).max(axis=0)
    is_anchored = (slots.step != NO_STEP) & table.anchored[slots.step]
    spill = _Spill(contrast.difference[:, :samples], response)
    is_firm = np.repeat(is_anchored, slots.stop - slots.start)
    # What is left of a step's last cycle has the edges of two pulses, and nothing of its own.
    is_rest = np.r_[False, is_anchored[:-1]] & (slots.step == NO_STEP)
    is_rest &= slots.stop - slots.start < table.samples_per_cycle - 0.6
    is_rest[-1] = False
    points, is_offset = [], _offsets(contrast, samples, threshold)
    for slot in sorted(np.flatnonzero(is_hit.any(axis=0)).tolist(), key=lambda slot: -height[slot]):
        span = slice(int(slots.start[slot]), int(slots.stop[slot]))
        least, most = spill.bounds(span)
        each = _beyond(contrast.difference[:, span], least, most)
        mean = _beyond(contrast.difference[:, samples + slot], least.mean(axis=1), most.mean(axis=1))
        left = np.maximum(contrast.z(each, span).max(axis=1), contrast.z(mean, samples + slot))
        is_own = left > threshold
        if is_own.any() and is_anchored[slot]:
            spill.add(span, 1)
        elif is_own.any():
            spill.add(spill.settle(span, is_firm, table.samples_per_cycle), table.width)
        if is_own.any() and response.is_gradual:
            spill.add_slopes(span, table.width)
        if is_rest[slot]:
            is_own &= ~(is_hit[:, slot - 1] | is_hit[:, slot + 1])
        rows = np.flatnonzero(is_own if is_own.any() else is_hit[:, slot])
        rows = rows[np.argsort(-t[rows, slot], kind="stable")]
        points.append(
            PointOfInterest(
                span.start,
                span.stop,
                int(slots.step[slot]),
                float(t[rows[0], slot]),
                tuple(rows.tolist()),
                not is_own.any(),
                bool(is_clipped[slot]),
                t[:, slot],
                contrast.difference[:, samples + slot],
                contrast.error[:, samples + slot],
                is_offset[:, slot],
            )
        )
    return sorted(points, key=lambda point: point.start)


def _offsets(contrast: Contrast, samples: int, threshold: float) -> Mask:
    """[row, slot]. Drift lifts whole traces of a group that was recorded at another time."""
    difference, error = contrast.difference[:, samples:], contrast.error[:, samples:]
    if difference.shape[1] < _FEWEST_FOR_AN_OFFSET:
        return np.zeros(difference.shape, np.bool_)
    quieter = np.argsort(error, axis=1)[:, : error.shape[1] // 2]
    offset, doubt = (
        np.median(np.take_along_axis(each, quieter, axis=1), axis=1, keepdims=True)
        for each in (difference, error)
    )
    is_level = (np.abs(difference) < _STRAY * error) & (np.abs(difference - offset) > _STRAY * error)
    is_lifted = (np.abs(offset) > _LIFTED * doubt) & (is_level.mean(axis=1, keepdims=True) < _UNLIFTED)
    return np.asarray(is_lifted & (np.abs(difference - offset) < threshold * np.hypot(error, doubt)))


def _beyond(difference: Floats, least: Floats, most: Floats) -> Floats:
    """What spill cannot account for. A small one is let pass, or it would cloud a leak near the threshold."""
    spilt = difference.clip(least, most)
    return np.where(np.abs(spilt) < _NEGLIGIBLE * np.abs(difference), difference, difference - spilt)


def _by_slot(values: Floats, slots: Slots) -> Floats:
    """The largest of each slot's samples and its mean."""
    samples = slots.stop[-1]
    largest: Floats = np.maximum(
        np.maximum.reduceat(values[:, :samples], slots.start, axis=1), values[:, samples:]
    )
    return largest


class _Spill:
    def __init__(self, difference: Floats, response: Response) -> None:
        self._difference, self._response = difference, response
        self._range = np.zeros((2, *difference.shape))
        self._floor = np.zeros(difference.shape)

    def bounds(self, span: slice) -> tuple[Floats, Floats]:
        floor = self._floor[:, span]
        return self._range[0, :, span] - floor, self._range[1, :, span] + floor

    def settle(self, span: slice, is_firm: Mask, cycle: float) -> slice:
        """The edges of a slot without an anchor are a guess, so its leak may lie partly in the next."""
        power = (self._difference[:, span] ** 2).sum(axis=0)
        start, stop, longest = span.start, span.stop, int(np.ceil(cycle - 0.02))
        lit = start + np.flatnonzero(power >= power.max() / 4)
        first, last = int(lit[0]), int(lit[-1]) + 1

        def power_at(sample: int) -> float:
            is_free = 0 <= sample < len(is_firm) and not is_firm[sample]
            return float((self._difference[:, sample] ** 2).sum()) if is_free else -1.0

        while last - first < longest and max(sides := (power_at(first - 1), power_at(last))) >= 0:
            first, last = (first - 1, last) if sides[0] > sides[1] else (first, last + 1)
        self._put(first, self._difference[None, :, first:last], np.zeros(len(self._floor)))
        return slice(min(first, start), max(last, stop))

    def add(self, span: slice, width: int) -> None:
        """Goes by the peak of `width` samples at each edge."""
        own = self._difference[:, span]
        for edge, factors, first in (
            (
                own[:, :width],
                self._response.before[:, ::-1],
                span.start - self._response.before.shape[1],
            ),
            (own[:, -width:], self._response.after, span.stop),
        ):
            peak = np.take_along_axis(edge, np.abs(edge).argmax(axis=1)[:, None], axis=1)
            self._put(first, factors[:, None, :] * peak, _FLOOR * np.abs(own).max(axis=1))

    def add_slopes(self, span: slice, width: int) -> None:
        """Without sharp edges, all that falls away from a leak is part of it. Another would make a bump."""
        # A measured response covers all but the blur of the edges.
        reach = width // 2 if self._response.after[1, 0] > _MEASURED_TAIL else _LONGEST_SLOPE * width
        first = max(span.start - reach, 0)
        nearby, own = self._difference[:, first : span.stop + reach], self._difference[:, span].mean(axis=1)
        height = np.convolve(own @ nearby, np.ones(width // 4 * 2 + 1), "same")
        start, stop, stride = span.start - first, span.stop - first, width // 2
        while start > 0 and 0 < height[start - 1] < height[start : start + stride].max():
            start -= 1
        while stop < len(height) and 0 < height[stop] < height[max(stop - stride, 0) : stop].max():
            stop += 1
        self._put(first + start, nearby[None, :, start:stop], np.zeros(len(own)))

    def _put(self, first: int, extremes: Floats, floor: Floats) -> None:
        """`extremes` is [extreme, class, sample] from `first` on, and may reach beyond the capture."""
        kept = slice(max(-first, 0), max(len(self._floor[0]) - first, 0))
        inside = extremes[:, :, kept]
        span = slice(max(first, 0), max(first, 0) + len(inside[0, 0]))
        self._range[0, :, span] += inside.min(axis=0).clip(max=0)
        self._range[1, :, span] += inside.max(axis=0).clip(min=0)
        self._floor[:, span] = np.maximum(self._floor[:, span], floor[:, None])
