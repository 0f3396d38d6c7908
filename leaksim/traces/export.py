"""Makes the traces of a scenario chunk by chunk, for a file or for memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats.audits import EMPTY_WINDOW, check_known_answers
from leaksim.analyse.stats.classes import GROUPS
from leaksim.analyse.stats.scale.cluster import connected
from leaksim.analyse.stats.thresholds import default_group_size
from leaksim.base.errors import LeaksimError
from leaksim.base.options import OnProgress, Options, Progress
from leaksim.simulate.execute.host import available_cores
from leaksim.simulate.execute.program import Program
from leaksim.simulate.execute.simulator import LANES, Simulator, Worker
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.harness.harness import Harness
from leaksim.traces import layout
from leaksim.traces.layout import Arrays, Contents, Description, Listed
from leaksim.traces.records import TraceSet, Written, gathered
from leaksim.traces.schedule import Schedule, replay_arrays
from leaksim.traces.steps import Cycles, Stepper, Steps
from leaksim.traces.synthesis import Signal, Synthesiser
from leaksim.traces.write import check_room, write_traces

_Part = TypeVar("_Part")
_Result = TypeVar("_Result")
Consumer: TypeAlias = Callable[[Contents, Iterable[Arrays]], _Result]

DEFAULT_BYTES = 128 << 20
"""The default number of traces is that of `run`, or as many as fit in this."""
_PILOT_TRACES = 32
_CHUNK_BYTES = 48 << 20
_LARGEST_CHUNK = 8192
_LANE_COUNTS = (LANES, 32, 1)
_INPUT_COPIES = 4
_RUN_BYTES = 1 << 30


@dataclass(frozen=True, slots=True)
class Columns:
    """What all traces of a file have in common."""

    width: int
    address: NDArray[np.uint32] | None
    """None where it differs between traces."""
    visited: frozenset[int]

    def merged(self, other: Columns) -> Columns:
        same = (
            self.address is not None
            and other.address is not None
            and np.array_equal(self.address, other.address)
        )
        return Columns(
            max(self.width, other.width), self.address if same else None, self.visited | other.visited
        )


@dataclass(frozen=True, slots=True)
class _Pilot:
    """What the first traces suggest of all."""

    columns: Columns
    has_many_paths: bool
    scale: float | None
    replay_bytes: int
    trace_bytes: int
    """The memory that it takes to make one."""


class _Chunking(NamedTuple):
    traces: int
    in_memory: int
    """So many chunks may be there at once."""

    @classmethod
    def of(cls, trace_bytes: int, most: int = _LARGEST_CHUNK) -> _Chunking:
        fitting = min(max(_CHUNK_BYTES // trace_bytes, 1), most)
        traces = next(fitting // lanes * lanes for lanes in _LANE_COUNTS if fitting >= lanes)
        return cls(traces, max(1, _RUN_BYTES // (traces * trace_bytes)))


def usual_traces(harness: Harness) -> int:
    """As many as `run` takes at the first order, for probes of one word."""
    return harness.scenario.traces or GROUPS * default_group_size(1, 1)


def listing_of(program: Program, addresses: Iterable[int]) -> dict[int, Listed]:
    sites = (site_of(program, address) for address in sorted(addresses))
    return {
        s.address: Listed(s.instruction, s.location.function, s.location.file, s.location.line) for s in sites
    }


class _PathsVary(Exception):
    """A chunk does not fit the columns that the first traces suggested."""


class _EnginesDiffer(Exception):
    """The lanes got something wrong, so the reference engine has to do it all."""


class Exporter:
    """`measure` and `chunk` depend on their and the constructor's arguments alone, so they run anywhere."""

    def __init__(self, simulator: Simulator, schedule: Schedule, signal: Signal, seed: int) -> None:
        self._simulator, self._schedule, self._seed = simulator, schedule, seed
        self._stepper = Stepper(simulator)
        self._synthesiser = Synthesiser(simulator.model, signal, seed)
        check_known_answers(simulator)
        self._pilot = simulator.once(self._fly_pilot)

    def measure(self, worker: Worker, numbers: range, by_cycle: bool) -> Columns:
        if not by_cycle:
            return self._columns(self._record(worker, numbers)[1])
        batch = self._schedule.draw(numbers.start, len(numbers)).batch
        return self._padded(self._stepper.cycles(worker, batch, self._synthesiser.weights, None)[1])

    def chunk(self, worker: Worker, numbers: range, columns: Columns) -> Arrays | None:
        """None if these traces do not fit the columns, which cannot happen once all have been measured."""
        synthesiser, width, scale = self._synthesiser, columns.width, self._pilot.scale
        if self._pilot.has_many_paths and columns.address is None:
            longest = (width - synthesiser.signal.jitter) // synthesiser.signal.samples_per_cycle
            arrays, cycles = self._cycles(worker, numbers, longest)
            traces, arrays[layout.ADDRESS] = synthesiser.of_cycles(cycles, numbers.start, width, scale)
            return {layout.TRACES: traces, **arrays}
        arrays, paths = self._record(worker, numbers)
        if columns.address is None:
            arrays[layout.ADDRESS] = synthesiser.addresses(paths, numbers.start, width)
        elif not all(np.array_equal(synthesiser.address(steps), columns.address) for steps in paths):
            return None
        return {layout.TRACES: synthesiser.traces(paths, numbers.start, width, scale), **arrays}

    def to_file(self, path: Path, options: Options, progress: OnProgress | None) -> Written:
        def write(contents: Contents, chunks: Iterable[Arrays]) -> Written:
            samples = write_traces(path, contents, chunks)
            return Written(path, contents.count, samples, contents.address is not None, contents.description)

        return self._export(options, progress, write, lambda count, size: check_room(path, count, size))

    def to_memory(self, options: Options, progress: OnProgress | None) -> TraceSet:
        return self._export(options, progress, gathered, lambda count, size: None)

    def _export(
        self,
        options: Options,
        progress: OnProgress | None,
        consume: Consumer[_Result],
        check: Callable[[int, int], None],
    ) -> _Result:
        pilot, columns = self._pilot, self._pilot.columns
        row_bytes = self._row_bytes(columns)
        usual = usual_traces(self._simulator.harness)
        count = options.traces or min(usual, max(DEFAULT_BYTES // row_bytes // GROUPS, 1) * GROUPS)
        check(count, row_bytes)

        def in_chunks(stage: str, work: _Work[_Part], chunking: _Chunking) -> Iterator[_Part]:
            return self._map(work, count, chunking, options, stage, progress or (lambda _: None))

        def attempt(known: Columns) -> _Result:
            if not known.visited:
                raise LeaksimError(EMPTY_WINDOW)
            chunks = in_chunks(
                "traces", functools.partial(Exporter.chunk, columns=known), _Chunking.of(pilot.trace_bytes)
            )
            return consume(Contents(count, self._describe(known), known.address), map(_fitting, chunks))

        try:
            try:
                if columns.address is not None and columns.visited:
                    return attempt(columns)
            except _PathsVary:
                pass
            # The longest trace sets the width, so every trace runs twice.
            # A file that lacks some of the pilot's traces may have only one path after all.
            by_cycle, chunking = (
                pilot.has_many_paths and count >= _PILOT_TRACES,
                _Chunking.of(pilot.trace_bytes),
            )
            if by_cycle:
                # Counting cycles keeps no sample, so even long traces can fill the lanes.
                chunking = _Chunking.of(_INPUT_COPIES * pilot.replay_bytes + 1, max(chunking.traces, LANES))
            measure = functools.partial(Exporter.measure, by_cycle=by_cycle)
            return attempt(functools.reduce(Columns.merged, in_chunks("paths", measure, chunking)))
        except _EnginesDiffer:
            simulator = Simulator(self._simulator.harness, self._simulator.model, "unicorn", self._simulator)
            again = Exporter(simulator, self._schedule, self._synthesiser.signal, self._seed)
            return again._export(options, progress, consume, check)

    def _fly_pilot(self, worker: Worker) -> _Pilot:
        numbers, synthesiser = range(_PILOT_TRACES), self._synthesiser
        runs = worker.record(self._schedule.draw(0, _PILOT_TRACES).batch, only=()).runs
        has_many_paths = any(not np.array_equal(run.addresses, runs[0].addresses) for run in runs[1:])
        powers: Iterable[NDArray[np.float32]]
        if has_many_paths:
            arrays, cycles = self._cycles(worker, numbers, None)
            columns, sample_bytes = self._padded(cycles), 0
            powers = (
                [self._cycles(worker, numbers, cycles.longest)[1].power] if synthesiser.signal.int16 else []
            )
        else:
            arrays, paths = self._record(worker, numbers)
            columns, sample_bytes = self._columns(paths), max(2 * len(steps.samples) for steps in paths)
            powers = (steps.by_cycle(synthesiser.weights) for steps in paths)
        replay_bytes = sum(array[0].nbytes for array in arrays.values())
        trace_bytes = _INPUT_COPIES * replay_bytes + sample_bytes + 8 * columns.width + 1
        scale = synthesiser.scale(powers) if synthesiser.signal.int16 else None
        return _Pilot(columns, has_many_paths, scale, replay_bytes, trace_bytes)

    def _record(self, worker: Worker, numbers: range) -> tuple[dict[str, NDArray[Any]], list[Steps]]:
        harness, drawn = self._simulator.harness, self._schedule.draw(numbers.start, len(numbers))
        outputs, paths = self._stepper.record(worker, drawn.batch)
        harness.verify(drawn.batch, outputs)
        return replay_arrays(harness, drawn, outputs), paths

    def _cycles(
        self, worker: Worker, numbers: range, width: int | None
    ) -> tuple[dict[str, NDArray[Any]], Cycles]:
        harness, drawn = self._simulator.harness, self._schedule.draw(numbers.start, len(numbers))
        outputs, cycles = self._stepper.cycles(worker, drawn.batch, self._synthesiser.weights, width)
        harness.verify(drawn.batch, outputs)
        return replay_arrays(harness, drawn, outputs), cycles

    def _columns(self, paths: Sequence[Steps]) -> Columns:
        synthesiser = self._synthesiser
        each = (
            Columns(
                synthesiser.columns(steps),
                None if synthesiser.signal.jitter else synthesiser.address(steps),
                frozenset(np.unique(steps.addresses).tolist()),
            )
            for steps in paths
        )
        return functools.reduce(Columns.merged, each)

    def _padded(self, cycles: Cycles) -> Columns:
        signal = self._synthesiser.signal
        return Columns(
            cycles.longest * signal.samples_per_cycle + signal.jitter, None, frozenset(cycles.visited)
        )

    def _row_bytes(self, columns: Columns) -> int:
        per_column = (4 if self._pilot.scale is None else 2) + 4 * (columns.address is None)
        return columns.width * per_column + self._pilot.replay_bytes + 1

    def _map(
        self,
        work: _Work[_Result],
        count: int,
        chunking: _Chunking,
        options: Options,
        stage: str,
        progress: OnProgress,
    ) -> Iterator[_Result]:
        """Only one chunk for each job is in memory."""
        simulator, (size, in_memory) = self._simulator, chunking
        chunks = (range(first, min(first + size, count)) for first in range(0, count, size))
        with connected(options.cluster) as cluster:
            if cluster:
                recipe = _ExporterRecipe(self._schedule.on, self._synthesiser.signal, self._seed)
                jobs = (functools.partial(_elsewhere, recipe, work, numbers) for numbers in chunks)
                results = cluster.runner(simulator).map(jobs, min(2 * cluster.threads, in_memory))
            else:
                results = self._here(work, chunks, options.jobs or min(available_cores(), in_memory))
            for first, result in zip(range(0, count, size), results, strict=True):
                if (
                    simulator.engine != "unicorn"
                    and (simulator.adopted if cluster else simulator.log()).mismatches
                ):
                    raise _EnginesDiffer
                progress(Progress(stage, first / count))
                yield result

    def _here(self, work: _Work[_Result], chunks: Iterator[range], jobs: int) -> Iterator[_Result]:
        while some := list(itertools.islice(chunks, jobs)):
            yield from self._simulator.map(functools.partial(work, self), some, jobs)

    def _describe(self, columns: Columns) -> Description:
        signal = self._synthesiser.signal
        synthesis = {
            "model": self._simulator.model.name,
            "weights": self._synthesiser.weights,
            "noise": float(signal.noise),
            "samples_per_cycle": signal.samples_per_cycle,
            "jitter": signal.jitter,
            "scale": self._pilot.scale or 1.0,
        }
        listing = listing_of(self._simulator.program, columns.visited)
        return replace(self._schedule.describe({"synthesis": synthesis}), instructions=listing)


_Work: TypeAlias = Callable[[Exporter, Worker, range], _Result]


@dataclass(frozen=True, slots=True)
class _ExporterRecipe:
    """What a cluster's worker needs for an exporter of its own."""

    schedule_on: Callable[[Harness], Schedule] = field(compare=False)
    signal: Signal = field(compare=False)
    seed: int


@functools.lru_cache(maxsize=1)
def _exporter_for(simulator: Simulator, recipe: _ExporterRecipe) -> Exporter:
    """A worker has a new simulator for each export, so that alone tells them apart."""
    return Exporter(simulator, recipe.schedule_on(simulator.harness), recipe.signal, recipe.seed)


def _elsewhere(recipe: _ExporterRecipe, work: _Work[_Result], numbers: range, worker: Worker) -> _Result:
    return work(_exporter_for(worker.simulator, recipe), worker, numbers)


def _fitting(chunk: Arrays | None) -> Arrays:
    """Raised on a worker, the error would spend the simulator."""
    if chunk is None:
        raise _PathsVary
    return chunk
