"""Runs a harness under one model, on as many threads as asked for."""

from __future__ import annotations

import queue
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TypeVar

import numpy as np

from leaksim.base import _native
from leaksim.base.arrays import Bytes, Words
from leaksim.base.errors import LeaksimError
from leaksim.base.options import EngineName, Options
from leaksim.results.engine_log import EngineLog
from leaksim.simulate.execute import cpu
from leaksim.simulate.execute.faults import explain_fault
from leaksim.simulate.execute.host import simd_level
from leaksim.simulate.execute.program import Bind, Code, Program
from leaksim.simulate.execute.recording import ExecutedPath, PathSamples, Recording
from leaksim.simulate.harness.alignment import StepAlignment
from leaksim.simulate.harness.harness import Harness
from leaksim.simulate.harness.inputs import Batch, Group
from leaksim.simulate.harness.prepare import prepare
from leaksim.simulate.harness.setup import Region
from leaksim.simulate.leak.files import load_model
from leaksim.simulate.leak.model import Model
from leaksim.target.load.image import Image
from leaksim.target.scenario.records import Scenario

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

LANES = 256
_CHUNK_TRACES = 4096
_CHUNK_WORDS = 1 << 21
_CACHED_WORDS = 1 << 18


class Worker:
    """One thread's engine and tally."""

    def __init__(self, simulator: Simulator, engine: _native.Engine) -> None:
        # Without a cycle, engines are freed with their simulator. The collector does not know their size.
        self._simulator = weakref.ref(simulator)
        self.engine = engine
        self.tally = _native.Tally()
        self._unverified: list[tuple[Mapping[str, Bytes], Words]] = []

    @property
    def simulator(self) -> Simulator:
        simulator = self._simulator()
        assert simulator is not None
        return simulator

    def feed(self, side: int, group: Group, traces: int, *, verify: bool = False) -> None:
        """Replaces one side of the tally with the first traces of a group."""
        self.tally.clear(side)
        for numbers in self.chunks(range(traces)):
            self.add(side, group, numbers, verify=verify)
        self.verify()

    def chunks(self, numbers: range) -> Iterator[range]:
        """Pieces whose rows stay in the cache, or else take little memory."""
        size = max(self._fitting(_CACHED_WORDS), min(self._fitting(_CHUNK_WORDS), LANES), LANES // 8)
        return (numbers[first : first + size] for first in range(0, len(numbers), size))

    def _fitting(self, words: int) -> int:
        setup = self.simulator.harness.setup
        return min(words // (setup.input_words + setup.output_words + 1) // LANES * LANES, _CHUNK_TRACES)

    def add(self, side: int, group: Group, numbers: range, *, verify: bool = False) -> None:
        """Adds one chunk of a group's traces to one side of the tally. With `verify`, call `verify` later."""
        harness = self.simulator.harness
        batch = harness.draw(group, numbers.start, len(numbers))
        with self.simulator.explaining_faults():
            compare = -numbers.start % _CHUNK_TRACES < len(numbers)
            outputs = self.engine.tally(batch.rows, self.tally, side, compare)
        if verify and harness.checks_outputs:
            self._unverified.append((batch.values, outputs))
            if sum(len(words) for _, words in self._unverified) >= self._fitting(_CHUNK_WORDS):
                self.verify()

    def verify(self) -> None:
        """Checks the outputs that are waiting. A reference takes about as long for few traces as for many."""
        waiting, self._unverified = self._unverified, []
        if waiting:
            values = {name: np.concatenate([each[name] for each, _ in waiting]) for name in waiting[0][0]}
            outputs = np.concatenate([words for _, words in waiting])
            self.simulator.harness.verify(Batch(outputs[:, :0], values, {}, {}), outputs)

    def log(self) -> EngineLog:
        log = self.engine.log()
        log.update((key, tuple(sorted(log[key]))) for key in ("opaque", "mismatches"))
        return EngineLog(**log)

    def path(self, row: Words) -> ExecutedPath:
        with self.simulator.explaining_faults():
            return ExecutedPath(*self.engine.path(row.tolist()))

    def record(
        self,
        batch: Batch,
        *,
        values: bool = False,
        only: Sequence[int] | None = None,
        listed: Sequence[int] | None = None,
        sparse: bool = False,
    ) -> Recording:
        """Keeps all samples, or those of the steps with these keys. Memory grows with the batch.

        With `listed`, the paths have only the steps at those addresses. With `sparse` they may lack
        those without a sample, and decisions give none.
        """
        with self.simulator.explaining_faults():
            outputs, runs = self.engine.record(batch.rows, values, only, listed, sparse)
        return Recording(outputs, tuple(PathSamples(**run) for run in runs))


class Simulator:
    """After an error or an interruption it is spent."""

    def __init__(
        self,
        harness: Harness,
        model: Model,
        engine: EngineName = "auto",
        like: Simulator | None = None,
        bind: Bind | None = None,
    ) -> None:
        """`like` is a simulator of the same harness, whose lifted code and memory are reused."""
        self.harness = harness
        self.model = model
        self.engine: EngineName = engine
        self.program: Program = Program(like.program.code if like else Code(harness.setup), model, bind)
        self._cancel = _native.Cancel()
        self._workers: list[Worker] = []
        self.adopted = EngineLog()
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        self._regions: tuple[Region, ...] = like._regions if like else harness.setup.regions
        self.startup_faults: dict[str, str] = like.startup_faults if like else self._start_up()
        """By routine."""
        self._target = self._new_target()
        if harness.setup.prologue and not like:
            self._run_prologue(*harness.setup.prologue)

    @property
    def regions(self) -> tuple[Region, ...]:
        """The memory that every trace starts from, after the calls that run once."""
        return self._regions

    @property
    def target(self) -> _native.Target:
        return self._target

    def under(self, model: Model) -> Simulator:
        return Simulator(self.harness, model, self.engine, like=self)

    def aligned(self, alignment: StepAlignment) -> Simulator:
        other = self.under(self.model)
        other.align(alignment)
        return other

    def align(self, alignment: StepAlignment) -> None:
        """Gives steps other keys. It changes in place, so that its owner can replay later findings."""
        self.program = Program(self.program.code.aligned(alignment), self.model, self.program.bind)
        self.harness = replace(self.harness, setup=replace(self.harness.setup, alignment=alignment))
        self.recover()

    def map(
        self, work: Callable[[Worker, _Item], _Result], items: Iterable[_Item], jobs: int
    ) -> list[_Result]:
        """Works on other threads, so that this one can take Ctrl-C."""

        def on_a_worker(item: _Item) -> _Result:
            with self.borrowed() as worker:
                return work(worker, item)

        pool = ThreadPoolExecutor(jobs)
        try:
            futures = [pool.submit(on_a_worker, item) for item in items]
            # A wait without a time-out cannot be interrupted on every system.
            while True:
                done, pending = wait(futures, 0.2, FIRST_EXCEPTION)
                for future in filter(done.__contains__, futures):
                    # A cancelled item is only the echo of another's error.
                    with suppress(_native.Cancelled):
                        future.result()
                if not pending:
                    break
            return [future.result() for future in futures]
        except BaseException:
            self._cancel.set()
            raise
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def once(self, work: Callable[[Worker], _Result]) -> _Result:
        return self.map(lambda worker, _: work(worker), [None], 1)[0]

    @contextmanager
    def borrowed(self) -> Iterator[Worker]:
        """A worker for the calling thread alone."""
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = self._new_worker()
        try:
            yield worker
        finally:
            self._idle.put(worker)

    def recover(self) -> None:
        """Makes it usable again after an error in `once`."""
        self.adopted, self._cancel = self.log(), _native.Cancel()
        self._target, self._workers, self._idle = self._new_target(), [], queue.SimpleQueue()

    def free_tallies(self) -> None:
        """On a long trace they hold most of the memory, which later stages need."""
        for worker in self._workers:
            worker.tally = _native.Tally()

    def log(self) -> EngineLog:
        """Waits for the engines that are running."""
        return sum((worker.log() for worker in self._workers), self.adopted)

    def adopt(self, requests: Mapping[int, tuple[bytes, bool]], log: EngineLog) -> None:
        """Takes note of what another process, or an earlier run, lifted and did."""
        for address, (code, thumb) in requests.items():
            self.program.lift(address, code, thumb)
        with self.program.code.lock:
            self.adopted += log

    @contextmanager
    def explaining_faults(self) -> Iterator[None]:
        try:
            yield
        except _native.Fault as fault:
            raise explain_fault(fault, self.harness, self.program) from None

    def _new_target(self) -> _native.Target:
        setup = self.harness.setup
        core = setup.image.core
        return _native.Target(
            cpu.LIBRARY,
            cpu.cpu_of(core, sum(len(region.data) for region in self._regions if region.executable)),
            [(r.address, r.size, r.data, r.writable, r.executable) for r in self._regions],
            [
                (d.address, d.value, (d.stream.column, d.stream.counter) if d.stream else None)
                for d in setup.devices
            ],
            cpu.bus_of(core),
            setup.start,
            setup.stop,
            setup.input_words,
            setup.output_words,
            setup.instruction_limit,
            self._cancel,
        )

    def _new_worker(self) -> Worker:
        worker = Worker(
            self, _native.Engine(self._target, self.program.lift, self.engine != "unicorn", simd_level())
        )
        self._workers.append(worker)
        return worker

    def _start_up(self) -> dict[str, str]:
        """Each routine has a simulator of its own, so that one that faults spoils no other."""
        setup, faults = self.harness.setup, {}
        for name, start in setup.startup:
            alone = replace(
                setup, regions=self._regions, startup=(), prologue=(start, (0,) * setup.input_words)
            )
            try:
                left = Simulator(replace(self.harness, setup=alone), self.model).regions
            except LeaksimError as error:
                faults[name] = str(error)
            else:
                regions = [region.overwritten(setup.settings) for region in left]
                self._regions = tuple(
                    replace(r, data=r.data.rstrip(b"\0")) if r.writable else r for r in regions
                )
        return faults

    def _run_prologue(self, start: int, row: Sequence[int]) -> None:
        with self.explaining_faults():
            memory = self.once(lambda worker: worker.engine.memory_after(start, row))
        self._regions = tuple(
            replace(region, data=data) for region, data in zip(self._regions, memory, strict=True)
        )
        self._target = self._new_target()
        self._workers, self._idle = [], queue.SimpleQueue()


def simulator_for(scenario: Scenario, options: Options, image: Image | None = None) -> Simulator:
    """Builds or loads the firmware, unless `image` is given."""
    harness = prepare(scenario, image)
    model = load_model(options.model or scenario.model or harness.setup.image.core.model)
    # The scenario's switches are for its own model, and another one need not have those components.
    switches = {n: on for n, on in scenario.components.items() if n in model.components or not options.model}
    return Simulator(harness, model.switched({**switches, **options.components}), options.engine)
