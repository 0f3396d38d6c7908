"""Runs a few traces of a scenario, and says what they did."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from leaksim.analyse.prover.budget import budget_of
from leaksim.analyse.prover.decisions import Decisions
from leaksim.analyse.stats.audits import Audit, check_known_answers, without_window
from leaksim.analyse.stats.classes import input_classes
from leaksim.analyse.stats.firmware_audit import audit_firmware
from leaksim.analyse.stats.plan import survey
from leaksim.base.options import Options
from leaksim.pipeline.proved_audit import audit_as_proved
from leaksim.results.records import Site
from leaksim.simulate.execute.observers import observing
from leaksim.simulate.execute.recording import ABSENT, PathSamples
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.harness.inputs import Batch
from leaksim.target.lift import registers
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import Value

TRACES = 32
_LONG_TRACE = 500_000
"""Beyond this many instructions, fewer traces are kept in memory."""
_LONG_TRACES = 4

Range = tuple[int, int]


@dataclass(frozen=True, slots=True)
class DryRun:
    traces: int
    inputs: Mapping[str, bytes]
    outputs: Mapping[str, bytes]
    """Of the first trace, like the inputs."""
    draws: Mapping[str, Range]
    """The fewest and most words that a trace drew from each stub and device."""
    instructions: Range
    """Inside the window."""
    all_instructions: Range
    functions: Sequence[tuple[str, int]]
    """The instructions that each function ran inside the window of one trace, most first."""
    stack_bytes: int
    paths: int
    first_fork: Site | None
    """The first instruction after which two traces went different ways."""
    opaque: Sequence[Site]
    audit: Audit


def dry_run(simulator: Simulator, seed: int) -> DryRun:
    harness, image = simulator.harness, simulator.harness.setup.image
    input_class = input_classes(harness.scenario, seed)[-1]
    check_known_answers(simulator)
    unlimited = without_window(harness)
    windowless = (
        simulator if unlimited is harness else Simulator(unlimited, simulator.model, simulator.engine)
    )
    sp = registers.ARM_SP if image.core.is_arm else registers.RISCV_SP
    whole = observing(windowless, partial(_writes_to, sp))
    # Public inputs vary here too, since they may steer the path.
    group = replace(input_class.random("check"), fixed={})
    everything = _paths(whole, batch := harness.draw(group, 0, _LONG_TRACES))
    if len(everything[0].keys) < _LONG_TRACE:
        everything = _paths(whole, batch := harness.draw(group, 0, TRACES))
    recording = simulator.once(lambda worker: worker.record(batch, only=()))
    harness.verify(batch, recording.outputs)
    functions: Counter[str] = Counter()
    for address, count in zip(*np.unique(recording.runs[0].addresses, return_counts=True), strict=True):
        functions[image.locate(int(address)).function or "(no symbol)"] += int(count)
    instructions = _lengths(recording.runs)
    fork = _first_fork(everything)

    def is_proved() -> bool:
        seen, options = survey(simulator, input_class), Options(seed=seed)
        return Decisions(simulator, options, budget_of(options, 0), None, seen).proof().is_complete

    of_set_up, of_file = (
        audit_as_proved(simulator, input_class, is_empty=not instructions[1], is_proved=is_proved),
        audit_firmware(simulator),
    )
    return DryRun(
        traces=len(batch.rows),
        inputs={name: values[0].tobytes() for name, values in batch.values.items()},
        outputs={name: values[0].tobytes() for name, values in harness.decode(recording.outputs).items()},
        draws={name: (int(n.min()), int(n.max())) for name, n in harness.draws(recording.outputs).items()},
        instructions=instructions,
        all_instructions=_lengths(everything),
        functions=functions.most_common(),
        stack_bytes=_stack_bytes(whole, everything),
        paths=len({run.addresses.tobytes() for run in everything}),
        first_fork=None if fork is None else site_of(whole.program, fork),
        opaque=[site_of(simulator.program, address) for address in simulator.log().opaque],
        audit=Audit(of_set_up.doubts + of_file.doubts, of_set_up.warnings + of_file.warnings),
    )


def _paths(simulator: Simulator, batch: Batch) -> Sequence[PathSamples]:
    return simulator.once(lambda worker: worker.record(batch, values=True)).runs


def _lengths(runs: Sequence[PathSamples]) -> Range:
    return min(len(run.keys) for run in runs), max(len(run.keys) for run in runs)


def _first_fork(runs: Sequence[PathSamples]) -> int | None:
    first, forks = runs[0].addresses, []
    for run in runs[1:]:
        if not np.array_equal(run.addresses, first):
            common = min(len(first), len(run.addresses))
            forks.append(int(np.argmax(np.r_[first[:common] != run.addresses[:common], True])))
    return int(first[min(forks) - 1]) if forks else None


def _writes_to(register: int, lifted: Builder) -> Iterator[tuple[Value, Value | None]]:
    for write in lifted.writes:
        for written, value in zip(write.registers, write.values, strict=True):
            if written == register:
                yield value, lifted.condition


def _stack_bytes(simulator: Simulator, runs: Sequence[PathSamples]) -> int:
    """From the values that were written to the stack pointer. The other samples are decisions."""
    bound = simulator.program.bound
    writes = np.array([at << 32 | n for at in bound for n in range(len(bound[at].events))], np.uint64)
    top = lowest = simulator.harness.stack_top
    for run in runs:
        steps, indices = run.events[:, :2].T
        chosen = np.isin(run.addresses[steps].astype(np.uint64) << 32 | indices, writes)
        lowest = int(run.values[chosen, 0, 0][run.samples[chosen] != ABSENT].min(initial=lowest))
    return top - lowest
