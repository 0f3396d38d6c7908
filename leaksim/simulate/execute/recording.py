"""Every sample of some traces."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.base import _native

ABSENT = 0xFFFF
"""In place of a sample, where a trace had none."""
NOBODY = _native.NOBODY
"""In place of a source, where no instruction left the old value."""


@dataclass(frozen=True, slots=True)
class PathSamples:
    """Traces that took the same path. A step is one instruction of the firmware inside the window."""

    rows: NDArray[np.int64]
    """The traces, as indices into their batch."""
    addresses: NDArray[np.uint32]
    """[step]"""
    keys: NDArray[np.uint64]
    """[step]: equal in all traces for the same call context, address and visit count."""
    events: NDArray[np.uint32]
    """[event, (step, index into the instruction's `Bound.events`, source)]. An event whose source differs
    between traces stands once per source."""
    samples: NDArray[np.uint16]
    """[event, trace]. A decision's sample says whether the instruction ran."""
    values: NDArray[np.uint32]
    """[event, (new, old), word, trace], or empty. A decision's new value is where it went."""


class ExecutedPath(NamedTuple):
    """Every step of one trace: the harness's too, and those outside the window."""

    addresses: list[int]
    keys: list[int]


class Recording(NamedTuple):
    outputs: NDArray[np.uint32]
    runs: tuple[PathSamples, ...]
