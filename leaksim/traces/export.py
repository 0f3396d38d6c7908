"""Makes the traces of a scenario chunk by chunk, for a file or for memory."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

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
from leaksim.simulate.execute.simulator import Simulator, Worker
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
_LANE_COUNTS = (256, 32, 1)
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
        arrays, self._pilot = simulator.once(lambda worker: self._record(worker, range(_PILOT_TRACES)))
        self._scale = self._synthesiser.scale(self._pilot) if signal.int16 else None
        self._replay_bytes = sum(array[0].nbytes for array in arrays.values())
        self._has_many_paths = len({steps.addresses.tobytes() for steps in self._pilot}) > 1

    def measure(self, worker: Worker, numbers: range) -> Columns:
        # A file that lacks some of the pilot's traces may have only one path after all.
        if not self._has_many_paths or numbers.stop < _PILOT_TRACES:
            return self._columns(self._record(worker, numbers)[1])
        cycles, signal = self._cycles(worker, numbers, None)[1], self._synthesiser.signal
        width = cycles.longest * signal.samples_per_cycle + signal.jitter
        return Columns(width, None, frozenset(cycles.visited))

    def chunk(self, worker: Worker, numbers: range, columns: Columns) -> Arrays | None:
        """None if these traces do not fit the columns, which cannot happen once all have been measured."""
        synthesiser, width = self._synthesiser, columns.width
        if self._has_many_paths and columns.address is None:
            longest = (width - synthesiser.signal.jitter) // synthesiser.signal.samples_per_cycle
            arrays, cycles = self._cycles(worker, numbers, longest)
            traces, arrays[layout.ADDRESS] = synthesiser.of_cycles(cycles, numbers.start, width, self._scale)
            return {layout.TRACES: traces, **arrays}
        arrays, paths = self._record(worker, numbers)
        if columns.address is None:
            arrays[layout.ADDRESS] = synthesiser.addresses(paths, numbers.start, width)
        elif not all(np.array_equal(synthesiser.address(steps), columns.address) for steps in paths):
            return None
        return {layout.TRACES: synthesiser.traces(paths, numbers.start, width, self._scale), **arrays}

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
        columns = self._columns(self._pilot)
        row_bytes = self._row_bytes(columns)
        usual = usual_traces(self._simulator.harness)
        count = options.traces or min(usual, max(DEFAULT_BYTES // row_bytes // GROUPS, 1) * GROUPS)
        check(count, row_bytes)

        def in_chunks(stage: str, work: _Work[_Part]) -> Iterator[_Part]:
            return self._map(work, count, options, stage, progress or (lambda _: None))

        def attempt(known: Columns) -> _Result:
            if not known.visited:
                raise LeaksimError(EMPTY_WINDOW)
            chunks = in_chunks("traces", functools.partial(Exporter.chunk, columns=known))
            return consume(Contents(count, self._describe(known), known.address), map(_fitting, chunks))

        try:
            try:
                if columns.address is not None and columns.visited:
                    return attempt(columns)
            except _PathsVary:
                pass
            # The longest trace sets the width, so every trace runs twice.
            return attempt(functools.reduce(Columns.merged, in_chunks("paths", Exporter.measure)))
        except _EnginesDiffer:
            simulator = Simulator(self._simulator.harness, self._simulator.model, "unicorn", self._simulator)
            again = Exporter(simulator, self._schedule, self._synthesiser.signal, self._seed)
            return again._export(options, progress, consume, check)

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

    def _row_bytes(self, columns: Columns) -> int:
        per_column = (4 if self._scale is None else 2) + 4 * (columns.address is None)
        return columns.width * per_column + self._replay_bytes + 1

    def _map(
        self,
        work: _Work[_Result],
        count: int,
        options: Options,
        stage: str,
        progress: OnProgress,
    ) -> Iterator[_Result]:
        """Only one chunk for each job is in memory."""
        simulator = self._simulator
        trace_bytes = self._replay_bytes * 4 + max(
            2 * len(steps.samples) + 8 * self._synthesiser.columns(steps) + 1 for steps in self._pilot
        )
        fitting = min(max(_CHUNK_BYTES // trace_bytes, 1), _LARGEST_CHUNK)
        size = next(fitting // lanes * lanes for lanes in _LANE_COUNTS if fitting >= lanes)
        in_memory = max(1, _RUN_BYTES // (size * trace_bytes))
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
            "scale": self._scale or 1.0,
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
