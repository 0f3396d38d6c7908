"""The unit of parallel work in a test, and what comes of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.leaks import Leaks
from leaksim.analyse.stats.timeline import StepPeaks
from leaksim.base._native import KeySet
from leaksim.base.arrays import Keys
from leaksim.results.records import Probe


@dataclass(frozen=True, slots=True)
class Task:
    """Its result depends on nothing else."""

    input_class: InputClass
    sizes: tuple[int, int]
    part: int
    doubtful: Leaks | None = None
    """Hits of an earlier task, which are to be confirmed with all traces. Nothing is screened then."""


class Settled(NamedTuple):
    """First-order probes whose verdict is known. They get only enough traces to check that."""

    keys: KeySet
    leaking: KeySet
    """Those of them that leak."""
    is_complete: bool
    """Whether no trace can have another probe."""


class Released(NamedTuple):
    """Of each hit: whether it depends on released values alone, and whether those are all that it holds."""

    declassified: NDArray[np.bool_]
    whole: NDArray[np.bool_]


class RareCode(NamedTuple):
    """A probe of each such code, at the first order."""

    scarce: Sequence[Probe] = ()
    """Every visit that only some traces make goes untested."""
    starved: Sequence[Probe] = ()
    """Even together, those have too few samples to show any leak. Or this one stands out."""
    hinting: Sequence[Probe] = ()
    """The untested ones seem to leak."""


@dataclass(frozen=True, slots=True)
class Outcome:
    leaks: Leaks
    declassified: Leaks
    doubtful: Leaks
    """Hits that few traces could not confirm, or whose secrets they could not all tell."""
    certain: Keys
    """The code that surely leaks some known secret, as `Leaks.code`."""
    keys: Keys
    """Of every leak, before folding, when a higher order follows."""
    traces: int = 0
    """Those that were screened."""
    instructions: int = 0
    """Of all the task's traces, whether or not they were needed."""
    tested: int = 0
    untested: int = 0
    tested_samples: int = 0
    untested_samples: int = 0
    untested_addresses: frozenset[int] = frozenset()
    suspects: frozenset[int] = frozenset()
    """The addresses that seem to leak once the visits are added up which only some traces make."""
    rare: RareCode = field(default_factory=RareCode)
    threshold: float = 0.0
    detectable: float = 0.0
    peaks: StepPeaks | None = None
