"""The samples of each component, without weights or noise, placed on steps and clock cycles."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from leaksim.base.arrays import Words
from leaksim.simulate.execute.recording import ABSENT, PathSamples
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.inputs import Batch
from leaksim.simulate.leak.model import CONTROL_FLOW, Model
from leaksim.target.lift.ir import Flow
from leaksim.traces.layout import PADDING

Indices = NDArray[np.intp]

_DECISION = -1
"""In place of a component. Whether an instruction runs draws no power of its own."""


@dataclass(frozen=True, slots=True)
class Steps:
    """Traces with the same path and timing. How a batch falls into these depends on the engine."""

    rows: NDArray[np.int64]
    """The traces, as indices into their batch."""
    addresses: NDArray[np.uint32]
    """[step]"""
    keys: NDArray[np.uint64]
    """[step], as `Probe.step`."""
    cycles: Indices
    """[step]: how long it takes, at least 1."""
    components: tuple[str, ...]
    samples: NDArray[np.uint16]
    """[event, trace], with 0 where a trace had none."""
    event_steps: Indices
    event_beats: Indices
    """[event]: the cycle of its step in which it happens, before its component's delay."""
    event_components: Indices
    """[event]: an index into `components`, or -1 for an event that draws no power."""
    delays: Indices
    """[component], in cycles, as the model has them."""
    overlaps: Indices
    """[step]: the cycles by which it starts before the previous one ends."""

    def event_cycles(self, delay: int | None = None) -> Indices:
        """[event]: when it shows, under the model's delays or this one. None is lost off a trace's ends."""
        delays = np.append(self.delays, 0)[self.event_components] if delay is None else delay
        delays = delays - np.clip(delays, 0, self.overlaps[self.event_steps])
        cycles = (np.cumsum(self.cycles) - self.cycles)[self.event_steps] + self.event_beats + delays
        shown: Indices = cycles.clip(0, self.cycles.sum() - 1)
        return shown

    def shown_steps(self, delay: int) -> Indices:
        """[event]: the step that runs when it shows."""
        if not delay:
            return self.event_steps
        return np.searchsorted(np.cumsum(self.cycles), self.event_cycles(delay), "right")

    def by_step(self, component: str, delay: int = 0) -> NDArray[np.float32]:
        """[step, trace]: all that one component leaks in each step, if it shows so many cycles late."""
        return self._summed(self.shown_steps(delay), len(self.addresses), {component: 1.0})

    def events_of(self, component: str) -> Indices:
        number = _DECISION if component == CONTROL_FLOW else self.components.index(component)
        return np.flatnonzero(self.event_components == number)

    def decisions(self) -> NDArray[np.float32]:
        """[step, trace]: a number for whether it ran, and where it went."""
        events = self.events_of(CONTROL_FLOW)
        jumps = np.diff(self.addresses.astype(np.int64), append=self.addresses[-1:])
        decisions = np.repeat(np.arcsinh(jumps, dtype=np.float32)[:, None], len(self.rows), axis=1)
        decisions[self.event_steps[events]] += self.samples[events] / np.pi
        return decisions

    def by_cycle(self, weights: dict[str, float], delay: int | None = None) -> NDArray[np.float32]:
        """[cycle, trace]: the weighted sum of these components."""
        return self._summed(self.event_cycles(delay), int(self.cycles.sum()), weights)

    def _summed(self, places: Indices, length: int, weights: dict[str, float]) -> NDArray[np.float32]:
        """Adds the events of a place in their own order, so that rounding is the same for any batch."""
        factors = np.array([*(weights.get(name, 0) for name in self.components), 0], np.float32)
        factors = factors[self.event_components]
        events = np.flatnonzero(factors)
        events = events[np.argsort(places[events], kind="stable")]
        counts = np.bincount(places[events], minlength=length)
        # With the busiest places first, the nth events of all places add to one block of rows.
        busiest = np.argsort(-counts, kind="stable")
        firsts = (np.cumsum(counts) - counts)[busiest]
        sums = np.zeros((length, len(self.rows)), np.float32)
        for nth in range(counts.max(initial=0)):
            layer = events[firsts[: np.count_nonzero(counts > nth)] + nth]
            sums[: len(layer)] += self.samples.take(layer, 0) * factors[layer, None]
        return sums.take(np.argsort(busiest), 0)


@dataclass(frozen=True, slots=True)
class Cycles:
    """Traces of any paths, padded to one width."""

    longest: int
    addresses: NDArray[np.uint32]
    power: NDArray[np.float32]
    """[trace, cycle]"""
    visited: Sequence[int]


class Stepper:
    """Records batches under one simulator. Threads may share it.

    simulator.once(lambda worker: Stepper(simulator).record(worker, batch))
    """

    def __init__(self, simulator: Simulator, timing: Model | None = None) -> None:
        """`timing` gives the cycles, in place of the simulator's model."""
        self._model, self._bound = timing or simulator.model, simulator.program.bound
        self._components = tuple(component.name for component in simulator.model.enabled)
        self._delays = np.array([component.cycle for component in simulator.model.enabled], np.intp)
        self._events: dict[int, NDArray[np.intp]] = {}
        self._timings: dict[int, tuple[int, int, int]] = {}

    def record(
        self, worker: Worker, batch: Batch, only: Sequence[int] | None = None, first: int | None = None
    ) -> tuple[Words, list[Steps]]:
        """The output rows, and the samples, of all steps or the `first` ones: 2 bytes an event."""
        recording = worker.record(batch, only=only)
        runs = recording.runs if first is None else _beginnings(recording.runs, first)
        return recording.outputs, [steps for run in runs for steps in self._steps(run)]

    def cycles(
        self, worker: Worker, batch: Batch, weights: dict[str, float], width: int | None
    ) -> tuple[Words, Cycles]:
        """As `record` and `Steps.by_cycle`, at a cost that does not grow with the number of paths.

        Without a width it only measures the traces.
        """

        def beats(address: int) -> list[tuple[float, int, int]]:
            return [
                (weights.get(self._components[number], 0), beat, int(self._delays[number]))
                for number, beat in self._events_of(address)[:-1].tolist()
            ]

        with worker.simulator.explaining_faults():
            outputs, fields = worker.engine.power(batch.rows, beats, self._timing_of, width, PADDING)
        return outputs, Cycles(**fields)

    def _steps(self, run: PathSamples) -> Iterator[Steps]:
        event_steps, numbers = run.events.reshape(-1, 3)[:, :2].T.astype(np.intp)
        addresses, address_of = np.unique(run.addresses, return_inverse=True)
        tables = [self._events_of(address) for address in addresses.tolist()]
        sizes = np.fromiter(map(len, tables), np.intp, len(tables))
        table = np.concatenate([*tables, np.empty((0, 2), np.intp)])
        components, beats = table[(np.cumsum(sizes) - sizes)[address_of[event_steps]] + numbers].T
        samples = run.samples
        if samples.max(initial=0) == ABSENT:
            samples = samples * (samples != ABSENT)

        skipped, taken, overlaps = self._timing(run.addresses)
        deciding = np.flatnonzero((components == _DECISION) & (skipped != taken)[event_steps])
        for traces, ran in _alike(samples[deciding]):
            cycles = taken.copy()
            idle = event_steps[deciding[ran == 0]]
            cycles[idle] = skipped[idle]
            yield Steps(
                run.rows[traces],
                run.addresses,
                run.keys,
                cycles,
                self._components,
                samples[:, traces],
                event_steps,
                np.minimum(beats, cycles[event_steps] - 1),
                components,
                self._delays,
                overlaps,
            )

    def _events_of(self, address: int) -> NDArray[np.intp]:
        """[event, (component, beat)], and then the decision. A component takes one value a cycle."""
        if address not in self._events:
            seen: Counter[str] = Counter()
            rows = []
            for event in self._bound[address].events:
                name = event.component.name
                rows.append((self._components.index(name), seen[name]))
                seen[name] += not event.silent
            self._events[address] = np.array([*rows, (_DECISION, 0)], np.intp)
        return self._events[address]

    def _timing(self, addresses: NDArray[np.uint32]) -> Indices:
        """[3, step]: its cycles if its condition fails, and if it holds, and those that overlap."""
        pairs = addresses.astype(np.uint64)
        pairs[1:] |= (pairs[:-1] | np.uint64(1)) << np.uint64(32)
        distinct, pair_of = np.unique(pairs, return_inverse=True)
        timings = np.array([self._timing_of(pair) for pair in distinct.tolist()], np.intp).reshape(-1, 3)
        return timings[pair_of].T

    def _timing_of(self, pair: int) -> tuple[int, int, int]:
        """The high word is the previous address with bit 0 set, or 0 for the first step."""
        if pair not in self._timings:
            instruction = self._bound[pair & 0xFFFFFFFF].instruction
            previous = self._bound[pair >> 32 & ~1].instruction if pair >> 32 else None
            self._timings[pair] = (
                max(self._model.cycles(instruction, False, previous), 1),
                max(self._model.cycles(instruction, instruction.flow is not Flow.NEXT, previous), 1),
                self._model.cycles(instruction, False) - self._model.cycles(instruction, False, previous),
            )
        return self._timings[pair]


def _beginnings(runs: Sequence[PathSamples], steps: int) -> Iterator[PathSamples]:
    """Joins paths that begin alike, since shuffled code has a path for each trace."""
    alike: defaultdict[tuple[bytes, bytes], list[PathSamples]] = defaultdict(list)
    for run in runs:
        events = run.events.reshape(-1, 3)
        kept = np.flatnonzero(events[:, 0] < steps)
        start = replace(
            run,
            addresses=run.addresses[:steps],
            keys=run.keys[:steps],
            events=events[kept],
            samples=run.samples[kept],
        )
        alike[start.keys.tobytes(), start.events.tobytes()].append(start)
    for group in alike.values():
        rows, samples = np.concatenate([run.rows for run in group]), np.hstack([run.samples for run in group])
        yield replace(group[0], rows=rows, samples=samples)


def _alike(decisions: NDArray[np.uint16]) -> Iterator[tuple[slice | Indices, NDArray[np.uint16]]]:
    """Splits [decision, trace] into traces that decided alike, and gives their decisions."""
    if (decisions == decisions[:, :1]).all():
        yield slice(None), decisions[:, 0]
        return
    patterns, pattern_of = np.unique(decisions, axis=1, return_inverse=True)
    for number, pattern in enumerate(patterns.T):
        yield np.flatnonzero(pattern_of == number), pattern
