"""How much of a step's signal shows before and after it: the smear and the analogue tail of the board.

The masks tell. They vary within each group, so no leak is needed, and none is mistaken for a tail.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from leaksim.hil.compare.align import Observations
from leaksim.hil.compare.arrays import Floats, basis_of
from leaksim.hil.compare.timetable import Timetable

_CYCLES_BEFORE, _CYCLES_AFTER = 3, 32
_STEPS = 192
_LARGEST_ERROR = 0.2
_QUANTILE = 0.85
_BEYOND_NOISE = 3.0
_GRADUAL = 0.15
_ABRUPT = 0.8
_MARGIN = 1.25


@dataclass(frozen=True, slots=True)
class Response:
    """Each is [(least, most), distance - 1], as a multiple of the step's nearest sample."""

    before: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    after: Floats = field(default_factory=lambda: np.zeros((2, 0)))
    is_gradual: bool = False
    """Whether a step's signal rises over several samples, so that no edge between steps is sharp."""


def measure_response(table: Timetable, seen: Observations, predicted: Floats, weights: Floats) -> Response:
    """Regresses each sample on the steps around it, after taking out all that its own step can explain."""
    before, after = (int(np.ceil(n * table.samples_per_cycle)) for n in (_CYCLES_BEFORE, _CYCLES_AFTER))
    first = int(np.flatnonzero(table.anchored)[0])
    features = seen.predict(slice(first, first + _STEPS), np.eye(len(weights))[weights != 0])
    steps = first + np.flatnonzero(table.captured[first : first + _STEPS])
    sources = steps[table.anchored[steps]]
    start, stop, rows = table.start[sources], table.stop[sources], predicted[sources].astype(np.float64)
    own = [seen.measured[a:b] @ row / (row @ row) for a, b, row in zip(start, stop, rows, strict=True)]
    edges = [(slopes[0], slopes[-1]) for slopes in own]
    earlier = np.einsum("st,st->s", rows, seen.measured[(start - 1).clip(0)])
    rises = earlier / np.einsum("st,st->s", rows, rows) / [max(slopes.max(), 1e-30) for slopes in own]
    onsets = [slopes[0] / max(slopes.max(), 1e-30) for slopes in own]
    estimates: defaultdict[int, list[tuple[float, float]]] = defaultdict(list)
    ends = np.r_[table.start[steps[1:]], table.stop[steps[-1]] + after * (steps[-1] + 1 == seen.steps)]
    for step, end in zip(steps, ends, strict=True):
        samples = np.arange(table.start[step], min(end, table.stop[step] + after, len(seen.measured)))
        near = np.flatnonzero((stop + after > table.start[step]) & (start - before < end))
        is_own = samples < table.stop[step]
        for part, basis in ((samples[is_own], basis_of(features[:, step - first])), (samples[~is_own], None)):
            if not len(part) or not len(near):
                continue
            slopes, errors = _regress(rows[near], seen.measured[part], basis, seen.freedom)
            for n, source in enumerate(near):
                is_later = part[0] >= stop[source]
                edge = edges[source][int(is_later)]
                distances = part - (stop[source] - 1 if is_later else start[source])
                for k in np.flatnonzero((errors[n] < _LARGEST_ERROR * edge) & (is_later | (distances < 0))):
                    estimates[int(distances[k])].append((slopes[n, k] / edge, errors[n, k] / edge))
    return Response(
        np.array([_bounds(estimates[-distance]) for distance in range(1, before + 1)]).T,
        np.array([_bounds(estimates[distance]) for distance in range(1, after + 1)]).T,
        table.width > 2 and bool(np.quantile(rises, 0.25) > _GRADUAL and np.median(onsets) < _ABRUPT),
    )


def _regress(rows: Floats, targets: Floats, basis: Floats | None, freedom: int) -> tuple[Floats, Floats]:
    """Slopes [row, target] and their errors, which are large for a row that others can stand in for."""
    power = np.einsum("st,st->s", rows, rows)
    scatter = np.einsum("st,st->s", targets, targets, dtype=np.float64)
    left = targets.astype(np.float64)
    if basis is not None:
        rows, left = rows - rows @ basis.T @ basis, left - left @ basis.T @ basis
    inverse = np.linalg.inv(rows @ rows.T + np.diag(1e-6 * power))
    slopes = inverse @ (rows @ left.T)
    # Without noise, rounding alone would make any slope look exact.
    residual = ((left - slopes.T @ rows) ** 2).sum(axis=1) + 1e-3 * scatter
    return slopes, np.sqrt(np.outer(inverse.diagonal(), residual) / max(freedom - len(rows), 1))


def _bounds(estimates: list[tuple[float, float]]) -> tuple[float, float]:
    """From slopes and their errors: what is usual, and what is beyond noise in several.

    The extremes are left out: one of them may be a real leak that copies its neighbour.
    """
    if not estimates:
        return 0.0, 0.0
    slopes, errors = np.array(estimates).T
    usual = float(np.median(slopes))
    if len(slopes) < 3 or abs(usual) < _BEYOND_NOISE * 1.25 * np.sqrt(np.mean(errors**2) / len(errors)):
        usual = 0.0
    sure = np.sort(np.sign(slopes) * np.maximum(np.abs(slopes) - _BEYOND_NOISE * errors, 0))
    rank = max(min(round(_QUANTILE * (len(sure) - 1)), len(sure) - 2), 0)
    return _MARGIN * min(sure[-1 - rank], usual, 0), _MARGIN * max(sure[rank], usual, 0)
