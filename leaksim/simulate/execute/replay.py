"""Runs traces again, and lines up the values of chosen steps whatever path each trace took."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.base import _native
from leaksim.base.arrays import Keys, Words
from leaksim.base.gf2 import Flags
from leaksim.results.records import Probe
from leaksim.simulate.execute.program import Program
from leaksim.simulate.execute.recording import NOBODY
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.inputs import Batch, Group
from leaksim.simulate.leak.bind import Event

ANYTHING = Group(0)
"""Every input is random, the public ones too."""


class Column(NamedTuple):
    """One probe in every trace. Values are [word, trace], and 0 where a trace had no such sample."""

    present: Flags
    new: Words
    old: Words

    @property
    def change(self) -> Words:
        """What the sample measures: the XOR of both values."""
        return self.new ^ self.old


class WindowPath(NamedTuple):
    """The steps of one trace inside the window."""

    keys: Keys
    addresses: NDArray[np.uint32]

    def positions(self, steps: Collection[int]) -> NDArray[np.intp]:
        return np.flatnonzero(np.isin(self.keys, np.fromiter(steps, np.uint64, len(steps))))

    def around(self, steps: Collection[int], before: int, after: int) -> list[int]:
        """Those of the steps that it has, and their neighbours, in the order of time."""
        positions, edges = self.positions(steps), np.zeros(len(self.keys) + 1, np.int32)
        np.add.at(edges, np.maximum(positions - before, 0), 1)
        np.add.at(edges, np.minimum(positions + after + 1, len(self.keys)), -1)
        return list(self.keys[np.cumsum(edges[:-1]) > 0].tolist())


@dataclass(frozen=True)
class Replay:
    points: Keys
    """[probe, (step, address, event, source)]"""
    widths: Sequence[int]
    present: Flags
    """[probe, trace]"""
    values: Words
    """[probe, (new, old), word, trace]"""
    outputs: Words
    detours: Mapping[int, set[int]]
    """For the step of each decision: the steps that came soon after it, in any trace."""

    @cached_property
    def probes(self) -> Sequence[Probe]:
        """In the order of time. A decision's probe has no source, and its value is where it went."""
        return [Probe(*fields) for fields in self.points.tolist()]

    @cached_property
    def columns(self) -> Mapping[Probe, Column]:
        each = zip(self.probes, self.widths, self.present, self.values, strict=True)
        return {probe: Column(present, *values[:, :width]) for probe, width, present, values in each}


def event_of(program: Program, probe: Probe) -> Event | None:
    """None for the instruction's decision."""
    events = program.bound[probe.address].events
    return events[probe.event] if probe.event < len(events) else None


def recorded_as(program: Program, probe: Probe) -> Probe:
    """The test has a probe for each outcome of a decision, and a replay has one for them all."""
    return probe if event_of(program, probe) else Probe(probe.step, probe.address, probe.event, NOBODY)


def path_of(simulator: Simulator, row: Words) -> WindowPath:
    batch = Batch(row.reshape(1, -1), {}, {}, {})
    (run,) = simulator.once(lambda worker: worker.record(batch, only=())).runs
    return WindowPath(run.keys, run.addresses)


def usual_path(simulator: Simulator) -> WindowPath:
    return path_of(simulator, simulator.harness.draw(ANYTHING, 0, 1).rows[0])


def replay(
    simulator: Simulator, rows: Words, steps: Collection[int], probes: Collection[Probe] | None = None
) -> Replay:
    """Keeps all probes of the steps, or only the given ones."""
    return Replay(**_recorded(simulator, rows, steps, probes, with_outputs=True))


def columns_of(simulator: Simulator, rows: Words, probes: Collection[Probe]) -> Mapping[Probe, Column]:
    """Of those probes that any trace has."""
    return Replay(**_recorded(simulator, rows, {probe.step for probe in probes}, probes)).columns


def common_changes(
    simulator: Simulator, rows: Words, steps: Collection[int], events: Collection[tuple[int, int]] | None
) -> tuple[Keys, Words]:
    """The points of the probes that every trace has, and their changed bits as [probe, word, trace].

    `events` are the addresses and numbers of those to keep, if not all.
    """
    found = _recorded(simulator, rows, steps, events=events, only_changes=True)
    is_common = found["present"].all(axis=1)
    common = slice(None) if is_common.all() else is_common
    return found["points"][common], found["values"][common, 0]


def _recorded(
    simulator: Simulator,
    rows: Words,
    steps: Collection[int],
    probes: Collection[Probe] | None = None,
    *,
    events: Collection[tuple[int, int]] | None = None,
    with_outputs: bool = False,
    only_changes: bool = False,
) -> dict[str, Any]:
    """Without outputs, a trace may end after the last of the steps."""
    wanted = None if probes is None else [_native.probe_key(p.step, p.event, p.source) for p in probes]
    chosen = np.ascontiguousarray(rows), list(steps), wanted, None if events is None else list(events)
    with simulator.explaining_faults():
        return simulator.once(lambda worker: worker.engine.columns(*chosen, with_outputs, only_changes))
