"""The array types of this package, and the statistics that its modules share."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


def centred(values: Floats, groups: Indices) -> Floats:
    """Takes each group's mean off the last axis, so that no difference between groups steers a fit.

    The traces must be sorted by group.
    """
    result = np.array(values, np.float32, order="C")
    for part in np.split(result, np.flatnonzero(np.diff(groups)) + 1, axis=-1):
        # Going by the first member leaves a constant at exactly zero.
        part -= part[..., :1].copy()
        part -= part.mean(axis=-1, keepdims=True)
    return result


def unit(rows: Floats) -> Floats:
    """Centred rows at length 1, whose products are correlations. A constant row stays zero."""
    length = np.linalg.norm(rows, axis=-1, keepdims=True)
    scaled: Floats = rows / np.where(length > 0, length, 1)
    return scaled


def varying(rows: Floats) -> Mask:
    """Which centred rows are not constant."""
    return np.asarray(rows.any(axis=1))


def basis_of(rows: Floats) -> Floats:
    """Orthonormal rows with the same span."""
    rows = unit(rows[varying(rows)])
    power, axes = np.linalg.eigh(rows @ rows.T)
    basis: Floats = (axes[:, power > 1e-3] / np.sqrt(power[power > 1e-3])).T @ rows
    return basis


def cell_sums(rows: Floats, start: Indices, stop: Indices) -> Floats:
    """The sum of rows[start:stop] for each pair. No cell may be empty."""
    lengths = stop - start
    total = rows[start]
    for offset in range(1, int(lengths.max(initial=0))):
        longer = np.flatnonzero(lengths > offset)
        total[longer] += rows[start[longer] + offset]
    return total
