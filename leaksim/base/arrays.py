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
    # `np.unique` hashes, which is many times slower, and imports masked arrays.
    ordered = np.sort(np.concatenate(parts))
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])


def hashed(rows: Keys) -> Keys:
    """One key for each row."""
    state = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        state = (state ^ column) * _ODD
        state ^= state >> np.uint64(29)
    return state
