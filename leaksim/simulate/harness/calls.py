"""The call plan: what one trace does around the firmware. Simulator and board both follow it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias


class Loaded(NamedTuple):
    address: Argument
    size: int


class Sum(NamedTuple):
    base: Argument
    offset: int


Argument: TypeAlias = int | Loaded | Sum


class RowCell(NamedTuple):
    """A word of the input or output row that lies in memory."""

    column: int
    address: int
    mask: int
    """A bit for each byte that is used."""


class PlannedCall(NamedTuple):
    name: str
    target: int
    recorded: bool
    arguments: Mapping[int, Argument]
    """By register, sp included."""
    stacked: tuple[tuple[int, Argument], ...]
    """By address."""
    inputs: Mapping[int, int]
    """For each register that holds an input, its column."""
    results: tuple[tuple[int, int], ...]
    """An address and a register, to store there after the call."""
    outputs: Mapping[int, int]
    """For each column that is read after the call, its register."""


class CallPlan(NamedTuple):
    inputs: tuple[RowCell, ...]
    """Stored before the first call."""
    calls: tuple[PlannedCall, ...]
    """Registers are zero before the first, and after each that is not recorded."""
    outputs: tuple[RowCell, ...]
    """Read after the last call."""
