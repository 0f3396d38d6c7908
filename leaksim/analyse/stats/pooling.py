"""Pools the samples of an instruction that runs in most traces, but from so many call sites, or over the
values of so many other instructions, that each probe has too few.

The pooled test is a second one, on a simulator that tells no sources and, if need be, no calls apart. A trace
still gives each probe one sample at most, so the samples stay independent.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.findings import MOST_SOURCES, sources_of
from leaksim.analyse.stats.scattered import Scattered
from leaksim.base.arrays import Keys, Words, hashed
from leaksim.results.records import Finding, Probe
from leaksim.simulate.execute.recording import ABSENT, NOBODY
from leaksim.simulate.execute.replay import event_of, path_of
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.harness.inputs import Batch
from leaksim.simulate.leak.bind import Bound
from leaksim.target.lift.ir import Flow, Instruction

_PILOT_STEPS = 4096
"""Of a trace. Beyond that, the pilot looks at every so many visits of an instruction."""
_LONG_TRACE = 100_000
_STEPS_AT_ONCE = 16_000_000
_EFFECT, _VISIT, _POOLED, _STEP, _ADDRESS, _EVENT, _SOURCE = range(7)
"""The fields of a sample. A visit counts from the start of the window, whatever the call.
An effect counts only the visits that gave a sample. The pooled step is the visit, except in a loop whose
visits count afresh: pooling makes its late iterations no more frequent."""


class _Pilot(NamedTuple):
    traces: int
    most: int
    """How many of the traces count as most, with room for chance."""


_USUAL_PILOT, _SHORT_PILOT = _Pilot(64, 26), _Pilot(16, 12)


class SamplePool(NamedTuple):
    simulator: Simulator
    members: dict[tuple[int, int], list[Probe]]
    """By address and event: some of the probes that are too rare, the most frequent first."""

    def translated(self, findings: Iterable[Finding]) -> Iterator[Finding]:
        """Those that needed the pooling, with sources and a witness that the first simulator knows."""
        program = self.simulator.program
        for finding in findings:
            members = [self.members.get((p.address, p.event), [p]) for p in finding.witness.probes]
            if not any((p.address, p.event) in self.members for p in finding.witness.probes):
                continue
            if finding.order == 1:
                sources = dict.fromkeys(at for probe in members[0] for at in sources_of(program, [probe]))
                finding = replace(
                    finding, sources=tuple(site_of(program, at) for at in [*sources][:MOST_SOURCES])
                )
            yield replace(
                finding, witness=replace(finding.witness, probes=tuple(each[0] for each in members))
            )


def pool(
    simulator: Simulator, classes: Sequence[InputClass], untested: Collection[int], rare: float, steps: float
) -> tuple[SamplePool | None, Scattered | None]:
    """A probe in under the share `rare` of the traces is untested. A trace has so many `steps`."""
    pilot = _USUAL_PILOT if steps < _LONG_TRACE else _SHORT_PILOT
    often = min(max(1.0, 1.5 * rare * pilot.traces), pilot.traces - 1)
    members: defaultdict[tuple[int, int], Counter[Probe]] = defaultdict(Counter)
    scattered: dict[tuple[int, int], Probe] = {}
    over_calls = False
    # Public inputs of zero can steer the code another way.
    zeros = [c for c in classes if c.has_zero_publics]
    for input_class in (classes[-1], *zeros[-1:]) if untested else ():
        rows = simulator.harness.draw(input_class.random("pooling"), 0, pilot.traces).rows
        visits = int(np.isin(path_of(simulator, rows[0]).addresses, [*untested]).sum())
        pieces = np.array_split(rows, min(visits * pilot.traces // _STEPS_AT_ONCE + 1, pilot.traces))
        sample = partial(_samples, _restarts(simulator, untested), visits // _PILOT_STEPS + 1)
        samples = np.concatenate(simulator.map(sample, pieces, 1))
        split = samples[_frequencies(samples[:, _STEP:]) <= often]
        split = split[_frequencies(split[:, [_ADDRESS, _POOLED, _EVENT]]) >= pilot.most]
        rare_steps = samples[_frequencies(samples[:, [_STEP, _EVENT]]) <= often]
        over_calls |= bool((_frequencies(rare_steps[:, [_ADDRESS, _POOLED, _EVENT]]) >= pilot.most).any())
        strays = samples[_frequencies(samples[:, [_ADDRESS, _VISIT, _EVENT]]) <= often]
        strays = strays[_frequencies(strays[:, [_ADDRESS, _EFFECT, _EVENT]]) >= pilot.most]
        for probe in (Probe(*fields) for fields in strays[:, _STEP:].tolist()):
            # Without a condition every visit has an effect, whatever a pilot that skips visits makes of it.
            if (event := event_of(simulator.program, probe)) and event.when is not None:
                scattered[probe.address, probe.event] = probe
        for probe in (Probe(*fields) for fields in split[:, _STEP:].tolist()):
            members[probe.address, probe.event][probe] += 1
    ranked = {code: [probe for probe, _ in probes.most_common()] for code, probes in members.items()}
    return (
        SamplePool(_pooling(simulator, over_calls), ranked) if members else None,
        Scattered([*scattered.values()]) if scattered else None,
    )


def _frequencies(rows: Keys) -> NDArray[np.intp]:
    _, inverse, counts = np.unique(hashed(rows), return_inverse=True, return_counts=True)
    frequencies: NDArray[np.intp] = counts[inverse]
    return frequencies


def _restarts(simulator: Simulator, addresses: Collection[int]) -> dict[int, int]:
    """For each address, the one at which its visits start to count afresh, or else `NOBODY`."""
    loops = sorted(simulator.program.code.loops.items(), key=lambda item: (item[1][1] - item[1][0], item[0]))
    return {
        address: next((at for at, (start, end) in loops if start <= address < end), NOBODY)
        for address in sorted(addresses)
    }


def _samples(restarts: Mapping[int, int], stride: int, worker: Worker, rows: Words) -> Keys:
    """[sample, field], of every so many visits to the addresses."""
    batch, addresses, parts = Batch(rows, {}, {}, {}), [*restarts], []
    paths = worker.record(batch, only=(), listed=addresses).runs
    steps = np.unique(np.concatenate([path.keys[_counted(path.addresses) % stride == 0] for path in paths]))
    for run in worker.record(batch, only=steps.tolist(), listed=[*addresses, *restarts.values()]).runs:
        taken, traces = np.nonzero(run.samples != ABSENT)
        at, events, sources = run.events[taken].T
        effects = _counted(hashed(np.column_stack((traces, run.addresses[at], events)).astype(np.uint64)))
        marks = np.array([*restarts.values()])[np.searchsorted(addresses, run.addresses[at])]
        fields = (
            effects,
            *_visits(run.addresses, at, marks),
            run.keys[at],
            run.addresses[at],
            events,
            sources,
        )
        parts.append(np.column_stack([field.astype(np.uint64) for field in fields]))
    return np.concatenate(parts)


def _visits(path: Words, at: Words, restarts: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Of these steps of a path: the visit, and the pooled step."""
    index = np.sort(path.astype(np.uint64) << 32 | np.arange(len(path), dtype=np.uint64))

    def rank(addresses: NDArray[np.integer], steps: NDArray[np.integer] | int) -> NDArray[np.intp]:
        keys: Keys = addresses.astype(np.uint64) << 32 | np.asarray(steps, np.uint64)
        return np.searchsorted(index, keys)

    addresses, restarted = path[at], rank(restarts, at)
    rounds = restarted - rank(restarts, 0)
    since = np.where(rounds > 0, index[restarted - 1] & 0xFFFFFFFF, 0)
    here = rank(addresses, at)
    return here - rank(addresses, 0), rounds << 32 | here - rank(addresses, since)


def _counted(values: Keys | Words) -> NDArray[np.intp]:
    """How often each has come before."""
    order = np.argsort(values, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return counts


def _pooling(simulator: Simulator, over_calls: bool) -> Simulator:
    def bind(instruction: Instruction) -> Bound:
        bound = simulator.program.bind(instruction)
        return Bound(bound.instruction, tuple(event._replace(pooled=True) for event in bound.events))

    if not over_calls:
        return Simulator(simulator.harness, simulator.model, simulator.engine, simulator, bind)
    setup = simulator.harness.setup
    flat = replace(
        setup,
        iterations={},
        harness={address: _as_jump(instruction) for address, instruction in setup.harness.items()},
        instrument=lambda instruction: _as_jump(setup.instrument(instruction)),
    )
    return Simulator(replace(simulator.harness, setup=flat), simulator.model, simulator.engine, bind=bind)


def _as_jump(instruction: Instruction) -> Instruction:
    return (
        replace(instruction, flow=Flow.JUMP) if instruction.flow in (Flow.CALL, Flow.RETURN) else instruction
    )
