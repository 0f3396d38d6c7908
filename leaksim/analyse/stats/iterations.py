"""Aligns steps by the iterations of the loops around them, for a second opinion.

Visits are counted through a whole call. So where an inner loop runs once for each share, for as long as that
share says, its later visits tell the sum of the counts, though no decision does. A function of its own would
start counting afresh. Here each iteration of the loops around it does so.

And where chance skips some code in a loop, one iteration's leak is spread thinly over many of its visits.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.leaks import ADDRESS
from leaksim.results.records import Finding
from leaksim.simulate.execute.loops import successors
from leaksim.simulate.execute.replay import path_of
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.leak.model import CONTROL_FLOW
from leaksim.target.lift.ir import Flow

_STILL_THERE = 5.0
_COUNTED_TRACES = 8
_LONGEST_LOOP = 1 << 16
"""In bytes."""

_Edges = Mapping[int, Collection[int]]


def by_iteration(
    simulator: Simulator, findings: Sequence[Finding], classes: Sequence[InputClass], traces: int
) -> Simulator | None:
    """A simulator that aligns so, if that may clear a decision. `traces` are those of a group."""
    setup, bound = simulator.harness.setup, simulator.program.bound
    findings = [finding for finding in findings if finding.component == CONTROL_FLOW]
    if setup.iterations or not findings:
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
    bound, restarted = simulator.program.bound, simulator.program.code.loops.values()
    if simulator.harness.setup.iterations or not untested:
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
        is_skipped = address in calls or header in _reached(header, edges, body - {address})
        counts_on = len(nest) > 1 and not any(
            start <= address < end and not all(start <= at < end for at in nest[-2][1])
            for start, end in restarted
        )
        loops += nest if is_skipped or counts_on else ()
    steady = _steady(simulator, input_class) if loops else set()

    def mark(header: int, body: set[int]) -> int:
        """An inner loop may start where the outer one does. Then other code counts the outer iterations."""
        closing = (at for at in sorted(body) if header in edges[at])
        return next((at for at in (header, *closing, *sorted(body)) if at in steady), header)

    return _realigned(simulator, ((mark(header, body), body) for header, body in loops))


def _steady(simulator: Simulator, input_class: InputClass) -> set[int]:
    """The instructions that run equally often in each of some traces."""
    rows = simulator.harness.draw(input_class.random("iterations"), 0, _COUNTED_TRACES).rows
    first, *others = (Counter(path_of(simulator, row).addresses.tolist()) for row in rows)
    return {at for at, count in first.items() if all(each[at] == count for each in others)}


def _realigned(simulator: Simulator, loops: Iterable[tuple[int, set[int]]]) -> Simulator | None:
    iterations = {
        header: range(min(body), max(body) + simulator.program.bound[max(body)].instruction.size)
        for header, body in loops
        if max(body) - min(body) < _LONGEST_LOOP
    }
    harness = replace(simulator.harness, setup=replace(simulator.harness.setup, iterations=iterations))
    return Simulator(harness, simulator.model, simulator.engine) if iterations else None


def _loops_around(address: int, edges: _Edges) -> Iterator[tuple[int, set[int]]]:
    """The header and the instructions of each, the outermost first."""
    sources: defaultdict[int, set[int]] = defaultdict(set)
    for source, targets in edges.items():
        for target in targets:
            sources[target].add(source)

    def cycle(allowed: Collection[int]) -> set[int]:
        return _reached(address, edges, allowed) & _reached(address, sources, allowed)

    body = cycle(edges)
    while body:
        entries = sorted(at for at in body if not sources[at] <= body) or [min(body)]
        # A compiler may jump into the middle of the first iteration. The header leaves the inner loop whole.
        inner = {entry: cycle(body - {entry}) for entry in entries}
        header = max(inner, key=lambda entry: len(inner[entry]))
        yield header, body
        body = inner[header]


def _reached(start: int, edges: _Edges, allowed: Collection[int]) -> set[int]:
    """In one step or more."""
    reached: set[int] = set()
    waiting = [start] if start in allowed else []
    while waiting:
        new = [at for at in edges.get(waiting.pop(), ()) if at in allowed and at not in reached]
        reached.update(new)
        waiting += new
    return reached
