"""Marks the accesses that must stay as they are, though another form would compute the same."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

from leaksim.base.cores import Family
from leaksim.rewriter.check.timing import with_the_same_publics
from leaksim.rewriter.flow import FlowGraph
from leaksim.rewriter.listing import AccessGuard, Block, Form, Statement
from leaksim.simulate.execute.observers import Observe, observing
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.inputs import Batch, Group
from leaksim.target.lift.ir import Flow

_PERIPHERALS = (range(0x4000_0000, 0x6000_0000), range(0xA000_0000, 1 << 32))
"""In the memory map of every Cortex-M."""
_TRACES_FOR_ADDRESSES = 4


def guard_accesses(simulator: Simulator, graph: FlowGraph, seed: int) -> None:
    accessing = {
        address: statement
        for block in graph.blocks
        for statement in block.statements
        if statement.form.spans
        for address in statement.addresses
    }
    _guard_conditions(simulator, accessing, seed)
    _guard_peripherals(simulator, accessing, seed)
    for block in graph.blocks:
        for position, statement in enumerate(block.statements, 1):
            if statement.form.text.startswith(("ldrex", "ldaex", "lr.w")):
                for reserved in _until_exclusive_store(graph, block, position, set()):
                    reserved.guard = AccessGuard.EXCLUSIVE


def treat_as_device(form: Form) -> None:
    form.volatile, form.plain = True, ""
    form.pinned |= any(span.store for span in form.spans)


def _until_exclusive_store(graph: FlowGraph, block: Block, start: int, seen: set[Block]) -> list[Statement]:
    """The statements on the ways to one. Compilers put neither a call nor another access on them."""
    statements = block.statements[start:]
    for end, statement in enumerate(statements, 1):
        if any(access.when is not None for i in statement.form.lifted for access in i.accesses):
            return statements[:end]
        if statement.form.spans or statement.form.flow is Flow.CALL:
            return []
    onward = [other for other in graph.onward(block) if other not in seen]
    seen.update(onward)
    rest = [s for other in onward for s in _until_exclusive_store(graph, other, 0, seen)]
    return statements + rest if rest else []


def _guard_conditions(simulator: Simulator, accessing: Mapping[int, Statement], seed: int) -> None:
    conditional = {address: s for address, s in accessing.items() if s.form.may_skip}
    if not conditional:
        return
    outcomes: dict[Hashable, set[int]] = defaultdict(set)
    for address, visit, values in _recorded(
        simulator,
        with_the_same_publics(simulator.harness, seed),
        conditional,
        lambda lifted: [] if lifted.condition is None else [(lifted.condition, None)],
    ):
        outcomes[visit] |= values
        if len(outcomes[visit]) > 1:
            conditional[address].guard = AccessGuard.CONDITIONAL


def _guard_peripherals(simulator: Simulator, accessing: Mapping[int, Statement], seed: int) -> None:
    """A scenario may give them as plain memory, only to keep the firmware from faulting."""
    harness = simulator.harness
    given = [
        range(memory.address, memory.address + memory.size)
        for memory in harness.scenario.memory
        if any(memory.address in part for part in _PERIPHERALS)
    ]
    if not given or harness.setup.image.core.family is not Family.ARM_M:
        return
    for address, _, values in _recorded(
        simulator,
        harness.draw(Group(seed), 0, _TRACES_FOR_ADDRESSES),
        accessing,
        lambda lifted: [(access.address, None) for access in lifted.accesses],
    ):
        if any(value in part for value in values for part in given):
            treat_as_device(accessing[address].form)


def _recorded(
    simulator: Simulator, batch: Batch, statements: Mapping[int, Statement], observe: Observe
) -> Iterator[tuple[int, Hashable, set[int]]]:
    """For each word observed at these statements: the address, a key for the visit, and its values."""
    observer = observing(simulator, lambda lifted: observe(lifted) if lifted.address in statements else ())
    for run in observer.once(lambda worker: worker.record(batch, values=True)).runs:
        for (step, event, _), values in zip(run.events.tolist(), run.values, strict=True):
            # Every decision is recorded too.
            if (address := int(run.addresses[step])) in statements:
                yield address, (int(run.keys[step]), event), set(values[0, 0].tolist())
