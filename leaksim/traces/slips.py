"""Notices groups that take turns and fall out of step, as after a missed trigger.

From there on the groups are swapped, so a leak changes its sign and cancels out over the whole file.
"""

from __future__ import annotations

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from leaksim.base.arrays import Floats
from leaksim.traces import layout
from leaksim.traces.read import TraceFile

_TAKING_TURNS = 0.75
"""The share of neighbours whose groups differ. In a random order it is a half."""
_PARTS = 8
_BY_CHANCE = 1e-4


def slipped_sample(file: TraceFile, fixed: NDArray[np.bool_], variances: Floats) -> int | None:
    """One whose groups differ within parts of the file. `variances` is [group, sample], fixed first."""
    if np.mean(fixed[1:] != fixed[:-1]) < _TAKING_TURNS:
        return None
    cells = 2 * (np.arange(file.count) * _PARTS // file.count) + ~fixed
    counts = np.bincount(cells, minlength=2 * _PARTS).reshape(_PARTS, 2, 1)
    if not counts.all():
        return None
    sums, origin = np.zeros((2 * _PARTS, file.samples)), file.read(layout.TRACES, 0, 1).astype(np.float64)
    for start, stop in file.chunks():
        traces = file.read(layout.TRACES, start, stop) - origin
        for cell in np.unique(cells[start:stop]):
            sums[cell] += traces[cells[start:stop] == cell].sum(axis=0)
    means, errors = sums.reshape(_PARTS, 2, -1) / counts, (variances / counts).sum(axis=1)
    squares = np.divide((means[:, 0] - means[:, 1]) ** 2, errors, out=np.zeros_like(errors), where=errors > 0)
    # Wilson and Hilferty's quantile of the chi-squared distribution.
    z, spread = -NormalDist().inv_cdf(_BY_CHANCE / file.samples), 2 / (9 * _PARTS)
    average = squares.mean(axis=0)
    return int(average.argmax()) if average.max() > (1 - spread + z * math.sqrt(spread)) ** 3 else None
