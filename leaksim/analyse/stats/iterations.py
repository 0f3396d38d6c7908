"""Aligns steps by the iterations of the loops around them, for a second opinion.

Visits are counted through a whole call. So where an inner loop runs once for each share, for as long as that
share says, its later visits tell the sum of the counts, though no decision does. A function of its own would
start counting afresh. Here each iteration of the loops around it does so.

And where chance skips some code in a loop, one iteration's leak is spread thinly over many of its visits.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.leaks import ADDRESS
from leaksim.analyse.stats.steadiness import steadiness
from leaksim.results.records import Finding
from leaksim.simulate.execute.loops import Edges, reached, successors
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.alignment import Span, holds, spans_of
from leaksim.simulate.leak.model import CONTROL_FLOW
from leaksim.target.lift.ir import Flow

_STILL_THERE = 5.0
_LONGEST_LOOP = 1 << 16
"""In bytes."""


def by_iteration(
    simulator: Simulator, findings: Sequence[Finding], classes: Sequence[InputClass], traces: int
) -> Simulator | None:
    """A simulator that aligns so, if that may clear a decision. `traces` are those of a group."""
    setup, bound = simulator.harness.setup, simulator.program.bound
    findings = [finding for finding in findings if finding.component == CONTROL_FLOW]
    if setup.alignment.is_second_opinion or not findings:
        return None
    edges = {address: successors(each.instruction) for address, each in bound.items()}
    nests = {finding.address: [*_loops_around(finding.address, edges)][:-1] for finding in findings}
    if not (realigned := _realigned(simulator, (loop for nest in nests.values() for loop in nest))):
        return None
    suspects: defaultdict[int, set[int]] = defaultdict(set)
    for finding in findings:
        if nests[finding.address]:
            suspects[finding.witness.input_class].add(finding.address)

    def clears(worker: Worker) -> bool:
        for index, addresses in suspects.items():
            worker.tally.reset()
            worker.feed(0, classes[index].fixed(), traces)
            worker.feed(1, classes[index].random(), traces)
            hits = worker.tally.points(worker.tally.hits(_STILL_THERE))[:, 0, ADDRESS]
            if not np.isin([*addresses], hits).all():
                return True
        return False

    return realigned if realigned.once(clears) else None


def without_drift(
    simulator: Simulator, input_class: InputClass, untested: Collection[int]
) -> Simulator | None:
    """A simulator that aligns so, if the iteration of a visit to some of this code varies."""
    bound, restarted = simulator.program.bound, simulator.program.restarts().values()
    if not untested:
        return None
    edges = {address: successors(each.instruction) for address, each in bound.items()}
    jumps = {address for address, each in bound.items() if each.instruction.flow is Flow.JUMP}

    def first_untested(address: int) -> int:
        """It stands for the rest of its block."""
        while address not in untested and address not in jumps and edges.get(address):
            address = edges[address][0]
        return address

    loops: list[tuple[int, set[int]]] = []
    blocks = {first_untested(at) for jump in jumps for at in edges[jump]} & {*untested}
    conditional = (each.instruction for each in bound.values() if each.instruction.condition is not None)
    calls = {instruction.address for instruction in conditional if instruction.flow is Flow.CALL}
    for address in sorted(blocks | calls):
        if not (nest := [*_loops_around(address, edges)]):
            continue
        header, body = nest[-1]
        around = [spans for spans in restarted if holds(spans, address)]
        if any(_is_outside(body, spans) for spans in around):
            continue
        is_skipped = address in calls or header in reached(header, edges, body - {address})
        counts_on = len(nest) > 1 and not any(_is_outside(nest[-2][1], spans) for spans in around)
        loops += nest if is_skipped or counts_on else ()
    steady = steadiness(simulator, input_class).steady if loops else set()

    def mark(header: int, body: set[int]) -> int:
        """An inner loop may start where the outer one does. Then other code counts the outer iterations."""
        closing = (at for at in sorted(body) if header in edges[at])
        return next((at for at in (header, *closing, *sorted(body)) if at in steady), header)

    return _realigned(simulator, ((mark(header, body), body) for header, body in loops))


def _is_outside(loop: set[int], restarted: Sequence[Span]) -> bool:
    """Whether the loop goes round outside the code, which then counts afresh in each of its iterations."""
    return not all(holds(restarted, at) for at in loop)


def by_visit(simulator: Simulator, rare: Collection[int]) -> Simulator | None:
    """The opposite, for code that few traces run in any one iteration: it counts through the call."""
    restarted = simulator.program.restarts().values()
    within = (at for at in rare if any(holds(spans, at) for spans in restarted))
    chosen = spans_of(simulator.program.bound[at].instruction for at in within)
    return simulator.aligned(replace(simulator.harness.setup.alignment, rare=chosen)) if chosen else None


def _realigned(simulator: Simulator, loops: Iterable[tuple[int, set[int]]]) -> Simulator | None:
    iterations = {
        header: (min(body), max(body) + simulator.program.bound[max(body)].instruction.size)
        for header, body in loops
        if max(body) - min(body) < _LONGEST_LOOP
    }
    alignment = replace(simulator.harness.setup.alignment, iterations=iterations)
    return simulator.aligned(alignment) if iterations else None


def _loops_around(address: int, edges: Edges) -> Iterator[tuple[int, set[int]]]:
    """The header and the instructions of each, the outermost first."""
    sources: defaultdict[int, set[int]] = defaultdict(set)
    for source, targets in edges.items():
        for target in targets:
            sources[target].add(source)

    def cycle(allowed: Collection[int]) -> set[int]:
        return reached(address, edges, allowed) & reached(address, sources, allowed)

    body = cycle(edges)
    while body:
        entries = sorted(at for at in body if not sources[at] <= body) or [min(body)]
        # A compiler may jump into the middle of the first iteration. The header leaves the inner loop whole.
        inner = {entry: cycle(body - {entry}) for entry in entries}
        header = max(inner, key=lambda entry: len(inner[entry]))
        yield header, body
        body = inner[header]
