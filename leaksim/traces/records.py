"""What `leaksim.trace` returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.traces import layout
from leaksim.traces.layout import Arrays, Contents, Description


@dataclass(frozen=True, slots=True)
class TraceSet:
    """Synthetic traces. Every array but a one-dimensional `address` has one row per trace."""

    traces: NDArray[Any]
    address: NDArray[np.uint32]
    """The instruction behind each column, or 0 for padding. It has rows where the timing varies."""
    scale: float
    """Multiply int16 traces by this. It is 1 for float32."""
    classes: NDArray[np.uint8] | None
    fixed: NDArray[np.bool_] | None
    """Whether a trace is in the fixed group of its class. Both are None for random inputs."""
    inputs: Mapping[str, NDArray[np.uint8]]
    """[trace, byte]"""
    shares: Mapping[str, NDArray[np.uint8]]
    """[trace, share, byte]"""
    streams: Mapping[str, NDArray[np.uint32]]
    """[trace, 2]: the key of each random stub and device."""
    outputs: Mapping[str, NDArray[np.uint8]]


@dataclass(frozen=True, slots=True)
class Written:
    """A file of synthetic traces."""

    path: Path
    traces: int
    samples: int
    aligned: bool
    """Whether a column is the same instruction in every trace."""
    description: Description


def gathered(contents: Contents, chunks: Iterable[Arrays]) -> TraceSet:
    arrays: dict[str, NDArray[Any]] = {}
    first = 0
    for chunk in chunks:
        for name, rows in chunk.items():
            if name not in arrays:
                arrays[name] = np.empty((contents.count, *rows.shape[1:]), rows.dtype)
            arrays[name][first : first + len(rows)] = rows
        first += len(chunk[layout.TRACES])

    def named(prefix: str) -> dict[str, NDArray[Any]]:
        return {name.removeprefix(prefix): a for name, a in arrays.items() if name.startswith(prefix)}

    return TraceSet(
        arrays[layout.TRACES],
        arrays[layout.ADDRESS] if contents.address is None else contents.address,
        contents.description.scale,
        arrays.get(layout.CLASS),
        arrays.get(layout.FIXED),
        *map(named, (layout.INPUT, layout.SHARES, layout.STREAM, layout.OUTPUT)),
    )
