"""A second opinion on a run, such as a board's, in the words that the page shows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.results.records import Site, Verdict

BOARD_ONLY = "board-only"


@dataclass(frozen=True, slots=True)
class Opinion:
    """What became of one finding."""

    status: str
    grounds: str
    rivals: tuple[Site, ...] = ()


@dataclass(frozen=True, slots=True)
class UnforeseenLeak:
    """A leak that the run did not find."""

    site: Site | None
    order: int
    t: float
    headline: str
    grounds: str
    rivals: tuple[Site, ...] = ()
    sources: tuple[Site, ...] = ()


@dataclass(frozen=True, slots=True)
class Overlay:
    label: str
    verdict: Verdict
    headline: str
    tally: Mapping[str, int]
    facts: Mapping[str, Sequence[str]]
    notices: Sequence[tuple[str, str]]
    """Each is a label and a message."""
    opinions: Sequence[Opinion]
    """One for each of the report's findings."""
    unforeseen: Sequence[UnforeseenLeak]
    t: NDArray[np.floating[Any]]
    """[step] at order 1, for the first steps of the report's timeline. NaN where it has no value."""
    threshold: float
