"""Corrects anchors by the clock. Each was fitted alone, and may have taken a neighbour's samples."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leaksim.hil.compare.align import Anchors
from leaksim.hil.compare.arrays import Floats, Indices

_PUNCTUAL_SHARE = 0.7
_LONGEST_STRAY = 4
"""Anchors in a row."""
_NEIGHBOURS = 12
_REGULAR = 0.7
_LEAST_RATE = 2.4
_NEARLY_ALL = 0.85
_COMMON = 0.25
_RATE_ERROR = 0.04
_BETTER_RATE = 0.02


def rigid(
    anchors: Anchors, timings: Floats, rate: float, *, is_stated: bool
) -> Iterator[tuple[Anchors, Floats, float]]:
    """The anchors as a board without wait states would have them, with its cycles and rate.

    There are none unless nearly all lie within a cycle of that. A component that shows late draws its
    steps away by one, and the others stay.
    """
    rates = np.r_[rate, round(rate), rate * np.linspace(1 - _RATE_ERROR, 1 + _RATE_ERROR, 257)]
    rates = rates[:1] if is_stated else rates[np.abs(rates / rate - 1) <= _RATE_ERROR]
    phasors = np.exp(2j * np.pi * anchors.start / rates[:, None]).mean(axis=1)
    best = int(np.argmax(np.abs(phasors) + _BETTER_RATE * np.isin(rates, (rate, round(rate)))))
    rate, phase = float(rates[best]), float(np.angle(phasors[best])) / (2 * np.pi)
    clocks = (np.cumsum(timings, axis=1) - timings)[:, anchors.steps]
    lateness = np.rint(anchors.start / rate - phase - clocks)
    strays = np.abs(lateness - np.quantile(lateness, 0.5, axis=1, keepdims=True, method="lower"))
    # Steps that are drawn away can make another timing seem closer than the model's own.
    candidates = {timings[n].tobytes(): n for n in (int(np.argmin(strays.sum(axis=1))), 0)}
    for timing in candidates.values():
        lengths = timings[timing, anchors.steps]
        if rate < 1 or np.mean(strays[timing] <= 1) < _NEARLY_ALL or not (lengths == 1).any():
            continue
        lit = min(float(np.median((anchors.stop - anchors.start)[lengths == 1])), rate)
        for late, count in zip(*np.unique(lateness[timing], return_counts=True), strict=True):
            if count >= _COMMON * len(lengths):
                begin = rate * (clocks[timing] + late + phase)
                start, stop = np.floor([begin + 0.5, begin + rate * (lengths - 1) + lit + 0.5]).astype(
                    np.int64
                )
                yield replace(anchors, start=start, stop=stop), timings[timing], rate


def punctual(anchors: Anchors, cycles: Floats, rate: float) -> Anchors:
    """On a board that keeps nominal time, drops the anchors that miss it between two that keep it.

    No wait state explains them, as the time is made up again. They found another step's copy of a value.
    """
    lateness = anchors.start / rate - (np.cumsum(cycles) - cycles)[anchors.steps]
    if np.mean(np.abs(lateness - np.median(lateness)) < 0.5) < _PUNCTUAL_SHARE:
        return anchors
    kept, lengths = np.ones(len(lateness), np.bool_), cycles[anchors.steps]
    for left in range(len(lateness) - 2):
        late = lateness[left + 1 : left + 2 + _LONGEST_STRAY] - lateness[left]
        # A long step's anchor may start in any of its cycles, and so tells no time.
        is_firm = (np.abs(late) < 0.5) & (lengths[left + 1 :][: len(late)] == 1)
        if kept[left] and lengths[left] == 1 and is_firm.any():
            between = slice(left + 1, left + 1 + int(is_firm.argmax()))
            late = lateness[between] - lateness[left]
            kept[between] = (late > -0.5) & (late < lengths[between] - 0.5)
    return replace(anchors, steps=anchors.steps[kept], start=anchors.start[kept], stop=anchors.stop[kept])


def snap(start: Indices, stop: Indices, rate: float) -> None:
    """Where anchors start at one phase of the clock, none may begin or end a little across that edge."""
    if rate < _LEAST_RATE or len(start) < _NEIGHBOURS // 2:
        return
    window = np.ones(2 * _NEIGHBOURS + 1)
    total, count = (
        np.convolve(each, window)[_NEIGHBOURS:-_NEIGHBOURS]
        for each in (np.exp(2j * np.pi * start / rate), np.ones(len(start)))
    )
    phase = np.angle(total) / (2 * np.pi) * rate
    first, last = (
        np.rint(phase + rate * np.rint((edge - phase) / rate)).astype(np.int64) for edge in (start, stop)
    )
    is_regular = np.abs(total) > _REGULAR * count
    # A pulse may end early in its cycle.
    last = np.where(last > first, np.minimum(last, stop), stop)
    first = np.where(is_regular & (first < last) & (first >= 0), first, start)
    last = np.where(is_regular & (first < last), last, stop)
    first[1:] = np.where(first[1:] >= last[:-1], first[1:], np.maximum(start[1:], last[:-1]))
    start[:], stop[:] = first, np.where(last > first, last, stop)


def give_back(steps: Indices, start: Indices, stop: Indices, nominal: Floats, rate: float) -> None:
    """A long step's first cycle may follow the values of the long one before, which takes it."""
    excess = stop - start - nominal
    is_taken = (np.diff(steps) == 1) & (start[1:] == stop[:-1]) & (excess[1:] <= -rate)
    for n in np.flatnonzero(is_taken & (nominal[:-1] > 2 * rate) & (np.abs(excess[:-1] - rate) < rate / 2)):
        stop[n] = start[n + 1] = start[n] + round(nominal[n])
