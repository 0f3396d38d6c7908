"""Finds by running where traces fall out of step, whatever layout a compiler gave a rejection loop.

Code is steady if it runs equally often in every trace. A loop that is not counts its visits afresh after the
steady code that leads to it, and so do its ways back to steady code.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.base.arrays import Words
from leaksim.simulate.execute.loops import reached, successors
from leaksim.simulate.execute.program import Code
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.alignment import Span, holds, spans_of
from leaksim.simulate.harness.inputs import Batch
from leaksim.target.lift.ir import Flow, Instruction

_COUNTED_TRACES = 8
_STEPS_AT_ONCE = 24_000_000
_FEWEST_COPIES = 3
_LARGEST_DETOUR = 512
"""In instructions."""


class Steadiness(NamedTuple):
    steady: set[int]
    unsteady: set[int]


def steadiness(simulator: Simulator, input_class: InputClass) -> Steadiness:
    """Of the instructions that some traces run."""
    rows = simulator.harness.draw(input_class.random("iterations"), 0, _COUNTED_TRACES).rows
    each: list[set[tuple[int, int]]] = []

    def count(worker: Worker, some: Words) -> int:
        paths = [run.addresses for run in worker.record(Batch(some, {}, {}, {}), only=()).runs]
        for addresses, counts in (np.unique(path, return_counts=True) for path in paths):
            each.append(set(zip(addresses.tolist(), counts.tolist(), strict=True)))
        return len(paths[0])

    steps = simulator.once(partial(count, some=rows[:1]))
    pieces = min(steps * len(rows) // _STEPS_AT_ONCE + 1, len(rows) - 1)
    simulator.map(count, np.array_split(rows[1:], pieces), 1)
    steady = {address for address, _ in set.intersection(*each)}
    return Steadiness(steady, {address for address, _ in set.union(*each)} - steady)


def corrected_loops(simulator: Simulator, input_class: InputClass) -> dict[int, tuple[Span, ...]]:
    """For `StepAlignment.loops`: where reading the code gave too little, or too much."""
    (steady, unsteady), code = steadiness(simulator, input_class), simulator.program.code
    ran = {address: simulator.program.bound[address].instruction for address in steady | unsteady}
    edges = {address: successors(instruction) for address, instruction in ran.items()}
    read = {address: code.restarted_by(address) for address in ran}
    wide = {address for address in ran if any(at in steady for span in read[address] for at in range(*span))}
    corrected: dict[int, tuple[Span, ...]] = dict.fromkeys(sorted(wide & unsteady), ())
    sound = [read[address] for address in steady - wide if read[address]]
    for anchor in sorted(steady):
        if unsteady.isdisjoint(edges[anchor]) or not (detour := _detour(edges[anchor], steady, ran, code)):
            continue
        varying = unsteady & detour.keys()
        is_loop = any(at in reached(at, edges, varying) for at in varying if ran[at].flow is Flow.JUMP)
        is_loop |= _is_unrolled(ran[anchor], [ran[at] for at in varying])
        is_known = any(all(holds(spans, at) for at in varying) for spans in sound)
        if is_loop and not is_known and anchor in reached(anchor, edges, edges):
            corrected[anchor] = (*read[anchor], *spans_of(detour.values()))
    return corrected


def _is_unrolled(anchor: Instruction, varying: Iterable[Instruction]) -> bool:
    """A loop with a limit on its tries may become a row of branches to one place."""
    exits = [
        each.target for each in (anchor, *varying) if each.flow is Flow.JUMP and each.condition is not None
    ]
    return anchor.target is not None and exits.count(anchor.target) >= _FEWEST_COPIES


def _detour(
    starts: Iterable[int], steady: Collection[int], ran: Mapping[int, Instruction], code: Code
) -> dict[int, Instruction]:
    """The code up to the next that is steady. Nothing if it is long, or may shuffle by computed jumps."""
    found: dict[int, Instruction] = {}
    waiting = [*starts]
    for address in waiting:
        if address in steady or address in found or not (each := ran.get(address) or code.decode(address)):
            continue
        if address not in ran and len(found) >= _LARGEST_DETOUR:
            continue
        found[address] = each
        waiting += successors(each)
    seen = [each for address, each in found.items() if address in ran]
    is_computed = any(i.flow in (Flow.JUMP, Flow.CALL) and not isinstance(i.target, int) for i in seen)
    return {} if is_computed or len(seen) > _LARGEST_DETOUR else found
