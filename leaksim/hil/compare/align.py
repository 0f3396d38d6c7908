"""Finds each step's samples by correlating what the simulator predicts with what was measured."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from leaksim.hil.compare.arrays import Floats, Indices, basis_of, cell_sums, unit
from leaksim.hil.compare.warp import Warp, best_width, evidence, warp
from leaksim.hil.compare.weights import fit_weights

_TILE_STEPS = 256
_TILE_SAMPLES = 6144
"""A longer problem is solved tile by tile, so that its cost grows with its length and not with the square."""
_ROUNDS = 4
_LEAST_SHARE = 0.004
_FAINT = 0.02
"""A step whose prediction has less than this share of the usual variance says nothing."""
_STILL_ITS_OWN = 0.3
"""A step keeps neighbouring samples that have this share of its best correlation."""
_BEYOND_CHANCE = 4.0
_LONGEST_STEP = 16
"""In cycles."""


@dataclass(frozen=True, slots=True)
class Observations:
    """Some traces, measured and predicted. Every array is centred, with traces on its last axis."""

    measured: Floats
    """[sample, trace]"""
    predict: Callable[[slice, Floats], Floats]
    """Takes steps and mixes [mix, component], and gives [mix, step, trace]."""
    components: int
    steps: int
    freedom: int
    """The traces, less the means that were taken off."""

    def weighted(self, weights: Floats) -> Floats:
        """[step, trace]"""
        mixed: Floats = self.predict(slice(0, self.steps), weights[None])[0]
        return mixed

    def features(self, steps: slice) -> Floats:
        return self.predict(steps, np.eye(self.components))


@dataclass(frozen=True, slots=True)
class Anchors:
    """The steps whose place the data gives, in order."""

    steps: Indices
    start: Indices
    stop: Indices
    width: int
    """The fewest samples that a step takes."""
    weights: Floats
    """[component], for one sample, in the capture's units and with its sign."""
    evidence: float


def find_anchors(seen: Observations) -> Anchors | None:
    """None if nothing correlates."""
    measured = unit(seen.measured)
    steps, samples = _seed_tile(seen, measured)
    found = _learn(seen.features(steps), seen.measured[samples], seen.freedom)
    if found is None:
        return None
    weights, seed = found
    predicted = unit(audible(seen.weighted(weights)))
    places = np.full(seen.steps, -1)
    places[steps] = np.where(seed.pinned, seed.start + samples.start, -1)
    if steps.stop - steps.start < seen.steps or samples.stop - samples.start < len(measured):
        _follow(places, predicted, measured, seed.width, seen.freedom)
        mirrored = _mirrored(places, len(measured) - seed.width)
        _follow(mirrored, predicted[::-1], measured[::-1], seed.width, seen.freedom)
        places = _mirrored(mirrored, len(measured) - seed.width)
    pinned = np.flatnonzero(places >= 0)
    start, stop = _grown(pinned, places[pinned], predicted, measured, seed.width, seen.freedom)
    return Anchors(pinned, start, stop, seed.width, weights, seed.total)


def audible(predicted: Floats) -> Floats:
    """Zeroes the steps whose prediction is too faint to be looked for."""
    power = np.einsum("st,st->s", predicted, predicted)
    usual = float(power @ power) / max(float(power.sum()), 1e-30)
    kept: Floats = predicted * (power > _FAINT * usual)[:, None]
    return kept


def _gains(predicted: Floats, measured: Floats, freedom: int) -> Floats:
    correlation = np.ascontiguousarray(predicted) @ np.ascontiguousarray(measured).T
    return evidence(np.maximum(correlation, 0) ** 2, freedom)


def _free_gains(features: Floats, measured: Floats, freedom: int) -> Floats:
    """Lets each step weigh its components as suits each sample."""
    gains = np.zeros((features.shape[1], len(measured)), np.float32)
    for step, rows in enumerate(features.swapaxes(0, 1)):
        basis = basis_of(rows)
        gains[step] = evidence(((basis @ measured.T) ** 2).sum(axis=0), freedom, len(basis))
    return gains


def _learn(features: Floats, raw: Floats, freedom: int) -> tuple[Floats, Warp] | None:
    """Improves places and weights in turn, from two starts, and keeps the better end."""
    measured = unit(raw)

    def mixed(weights: Floats) -> Floats:
        return unit(audible(np.tensordot(weights.astype(np.float32), features, 1)))

    even = mixed(np.ones(len(features)))
    either_sign = (_gains(sign * even, measured, freedom) for sign in (1, -1))
    starts = (_free_gains(features, measured, freedom), max(either_sign, key=np.sum))
    results = []
    for gains in starts:
        path = warp(gains, best_width(gains))
        predicted = None
        for _ in range(_ROUNDS):
            # Where twins leave nothing pinned, the best path still tells the weights.
            steps = np.flatnonzero(path.pinned) if path.pinned.any() else np.arange(len(gains))
            start, stop = path.start[steps], path.start[steps] + path.width
            before = path.start[path.pinned]
            if predicted is not None and path.pinned.any():
                start, stop = _grown(steps, start, predicted, measured, path.width, freedom)
            weights = fit_weights(features, steps, cell_sums(raw, start, stop) / path.width, _LEAST_SHARE)
            is_first, predicted = predicted is None, mixed(weights)
            gains = _gains(predicted, measured, freedom)
            path = warp(gains, best_width(gains))
            if path.pinned.any() and not is_first:
                results.append((weights, path))
            if not is_first and np.array_equal(path.start[path.pinned], before):
                break
    return max(results, key=lambda result: result[1].total, default=None)


def _tiles(length: int, size: int) -> Iterator[slice]:
    for first in range(0, max(length - size // 4, 1), size - size // 4):
        yield slice(first, min(first + size, length))


def _seed_tile(seen: Observations, measured: Floats) -> tuple[slice, slice]:
    """Where steps and samples correlate most. The code starts in the capture, or the capture in the code."""
    steps = list(_tiles(seen.steps, _TILE_STEPS))
    samples = list(_tiles(len(measured), _TILE_SAMPLES))
    if len(steps) == len(samples) == 1:
        return steps[0], samples[0]
    predicted = unit(seen.weighted(np.ones(seen.components)))
    lively = [tile for tile in steps if predicted[tile].any(axis=1).mean() > 0.1] or steps
    chance = float(np.log(_TILE_STEPS * _TILE_SAMPLES))

    def strength(tile: tuple[slice, slice]) -> float:
        peaks = np.abs(predicted[tile[0]] @ measured[tile[1]].T).max(axis=1)
        return float(evidence(peaks**2, seen.freedom, chance).sum())

    tiles = [(lively[0], tile) for tile in samples] + [(tile, samples[0]) for tile in lively[1:]]
    return max(tiles, key=strength)


def _mirrored(places: Indices, last: int) -> Indices:
    return np.where(places >= 0, last - places, -1)[::-1].copy()


def _follow(places: Indices, predicted: Floats, measured: Floats, width: int, freedom: int) -> None:
    """Extends `places` to later steps. Each tile starts well inside the last, whose far end is unsure."""
    pinned = np.flatnonzero(places >= 0)
    rate = max((places[pinned[-1]] - places[pinned[0]]) / max(pinned[-1] - pinned[0], 1), width)
    last = int(pinned[len(pinned) // 2])
    first = last + 1
    while first < len(places):
        steps = slice(first, first + _TILE_STEPS)
        unheard = (first - last - 1) * rate
        begin = int(places[last] + width + max(unheard / 2, unheard - _TILE_SAMPLES))
        end = int(places[last] + min(2 * unheard, unheard + _TILE_SAMPLES) + 3 * _TILE_STEPS * rate)
        places[first:] = -1
        if begin + width > len(measured):
            return
        path = warp(_gains(predicted[steps], measured[begin:end], freedom), width)
        is_last = steps.stop >= len(places)
        advance = len(path.pinned) if is_last else _TILE_STEPS * 3 // 4
        kept = np.flatnonzero(path.pinned[:advance])
        places[first + kept] = begin + path.start[kept]
        last = first + int(kept[-1]) if len(kept) else last
        first += advance


def _grown(
    steps: Indices, start: Indices, predicted: Floats, measured: Floats, width: int, freedom: int
) -> tuple[Indices, Indices]:
    """Gives each anchor the samples beside it that still follow it, but leaves room for the steps between."""
    start, stop = start.copy(), start + width
    reach = _LONGEST_STEP * width
    least = [
        max(_STILL_ITS_OWN * float((measured[a:b] @ predicted[step]).max()), _BEYOND_CHANCE / freedom**0.5)
        for step, a, b in zip(steps, start, stop, strict=True)
    ]

    def worth(n: int, samples: Floats) -> Floats:
        """Of taking none, the first, the first two and so on."""
        if not 0 <= n < len(steps):
            return np.zeros(1)
        r = samples[:reach] @ predicted[steps[n]]
        return np.append(0, np.cumsum(np.where(r > least[n], r**2, -(least[n] ** 2) / 4)))

    ends, begins = np.r_[0, stop], np.r_[start, len(measured)]
    rooms = np.r_[0, (np.diff(steps) - 1) * width, 0]
    for n, (end, begin, room) in enumerate(zip(ends, begins, rooms, strict=True)):
        if (spare := begin - end - room) <= 0:
            continue
        totals = worth(n - 1, measured[end : end + spare])[:, None] + worth(
            n, measured[begin - spare : begin][::-1]
        )
        totals[np.add(*np.indices(totals.shape)) > spare] = -np.inf
        later, earlier = np.unravel_index(np.argmax(totals), totals.shape)
        stop[max(n - 1, 0) : n] += later
        start[n : n + 1] -= earlier
    return start, stop
