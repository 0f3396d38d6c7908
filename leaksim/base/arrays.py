"""The array types that all layers share."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Bytes: TypeAlias = NDArray[np.uint8]
Words: TypeAlias = NDArray[np.uint32]
Keys: TypeAlias = NDArray[np.uint64]
Floats: TypeAlias = NDArray[np.floating]

_ODD = np.uint64(0x9E3779B97F4A7C15)


def distinct(*parts: NDArray[Any]) -> NDArray[Any]:
    """The values that any of them has, in order."""
    # Asked for counts, NumPy sorts. Otherwise it hashes, which is slower, and imports its masked arrays.
    return np.unique(np.concatenate(parts), return_counts=True)[0]


def hashed(rows: Keys) -> Keys:
    """One key for each row."""
    state = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        state = (state ^ column) * _ODD
        state ^= state >> np.uint64(29)
    return state
