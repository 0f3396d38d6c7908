"""Fits the edges of each anchor's samples. The dynamic programme gives them all one width, which is rough."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leaksim.hil.compare.arrays import Floats, Indices, Mask, unit

_LONGEST_STEP = 16
"""In cycles."""
_STILL_ITS_OWN = 0.3
"""Of a step's best correlation."""
_BEYOND_CHANCE = 4.0


@dataclass(frozen=True, slots=True)
class Pair:
    """Centred, with traces on the last axis."""

    predicted: Floats
    """[step, trace]"""
    measured: Floats
    """[sample, trace]"""
    freedom: int


def cores(pair: Pair, steps: Indices, places: Indices, width: int) -> tuple[Indices, Indices]:
    """The start and stop of the samples around each place that have half of its signal or more."""
    start, stop, levels = places.copy(), places + width, []
    for n, step in enumerate(steps):
        window = pair.measured[start[n] : stop[n]]
        slopes = window @ unit(pair.predicted[step])
        # The largest of several noisy slopes is too large.
        error = float(np.linalg.norm(window, axis=1).max()) / pair.freedom**0.5
        levels.append(max(float(slopes.max()) - 1.5 * error, float(slopes.mean())) / 2)
        first, last = _best_run(slopes - levels[n])
        start[n], stop[n] = start[n] + first, start[n] + last

    # The width may be one too many where a cycle is no whole number of samples.
    rooms, reach = (np.diff(steps) - 1) * max(width - 1, 1), _LONGEST_STEP * width
    for n, step in enumerate(steps):
        low = max(stop[n - 1] + rooms[n - 1] if n else 0, start[n] - reach)
        high = min(start[n + 1] - rooms[n] if n < len(rooms) else len(pair.measured), stop[n] + reach)
        row = unit(pair.predicted[step])
        start[n] -= np.argmax(_running(pair.measured[low : start[n]][::-1] @ row - levels[n]))
        stop[n] += np.argmax(_running(pair.measured[stop[n] : high] @ row - levels[n]))
    return start, stop


def grown(
    pair: Pair, steps: Indices, start: Indices, stop: Indices, spares: Indices, is_long: Mask
) -> tuple[Indices, Indices]:
    """Adds the samples nearby that follow a step more faintly, such as its other cycles.

    `spares` is how many may be given away before each anchor, and after the last. Only a long step grows.
    """
    rows = unit(pair.predicted[steps])
    least = [
        max(
            _STILL_ITS_OWN * float((unit(pair.measured[a:b]) @ row).max()), _BEYOND_CHANCE / pair.freedom**0.5
        )
        for row, a, b in zip(rows, start, stop, strict=True)
    ]
    reach = _LONGEST_STEP * int(np.median(stop - start) + 1)

    def worth(n: int, samples: Floats) -> Floats:
        if not 0 <= n < len(steps) or not is_long[n]:
            return np.zeros(1)
        r = unit(samples[:reach]) @ rows[n]
        return _running(np.where(r > least[n], r**2, -(least[n] ** 2) / 4))

    ends, begins = np.r_[0, stop], np.r_[start, len(pair.measured)]
    start, stop = start.copy(), stop.copy()
    for n, (end, begin, spare) in enumerate(
        zip(ends, begins, np.minimum(spares, begins - ends), strict=True)
    ):
        if spare > 0:
            later = worth(n - 1, pair.measured[end : end + spare])
            totals = later[:, None] + worth(n, pair.measured[begin - spare : begin][::-1])
            totals[np.add(*np.indices(totals.shape)) > spare] = -np.inf
            after, before = np.unravel_index(np.argmax(totals), totals.shape)
            stop[max(n - 1, 0) : n] += after
            start[n : n + 1] -= before
    return start, stop


def _running(values: Floats) -> Floats:
    """The sums of none, the first, the first two and so on."""
    return np.append(0, np.cumsum(values))


def _best_run(values: Floats) -> tuple[int, int]:
    """The stretch with the largest sum, of one value at least."""
    running = _running(values)
    last = 1 + int(np.argmax(running[1:] - np.minimum.accumulate(running[:-1])))
    return int(np.argmin(running[:last])), last
