"""Shows the shares that a sum or comparison takes. Its result bares few of their bits, and their XOR all."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from leaksim.results.records import Finding
from leaksim.simulate.execute.observers import observing
from leaksim.simulate.execute.replay import WindowPath
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.leak.model import CONTROL_FLOW
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import MicroOp, Op, Value
from leaksim.target.lift.registers import FLAGS

_MIXING = frozenset(
    op
    for op in Op
    if op.name.startswith(("ADD", "SUB", "MUL", "AND", "OR", "EQ", "LT", "MIN", "MAX", "POLY", "FLAGS_ADD"))
)
_STEPS_SINCE_A_COMPARISON = 16


def operand_observer(
    findings: Sequence[Finding], simulator: Simulator, path: WindowPath
) -> tuple[Simulator, dict[int, list[int]]]:
    """It records the XOR of each pair of operands. With it comes each such finding's address."""
    bound, places = simulator.program.bound, {}
    for index, finding in enumerate(findings):
        if len(finding.witness.probes) == 1:
            address = finding.witness.probes[0].address
            if finding.component == CONTROL_FLOW:
                address = _comparison(simulator, path, address)
            if any(map(_mixes, bound[address].instruction.ops)):
                places[index] = [address]
    wanted = {address for (address,) in places.values()}

    def observe(lifted: Builder) -> Iterator[tuple[Value, Value | None]]:
        for op in [*filter(_mixes, lifted.ops)] if lifted.address in wanted else ():
            yield lifted.op(Op.XOR, op.a, op.b), None

    return observing(simulator, observe), places


def _mixes(op: MicroOp) -> bool:
    return op.op in _MIXING and not isinstance(op.a, int) and not isinstance(op.b, int)


def _comparison(simulator: Simulator, path: WindowPath, decision: int) -> int:
    """The instruction that set the flags for a decision, if it goes by those."""
    bound, first = simulator.program.bound, int(np.argmax(path.addresses == decision))
    earlier = path.addresses[max(first - _STEPS_SINCE_A_COMPARISON, 0) : first][::-1].tolist()
    setters = (at for at in earlier if any(FLAGS in w.registers for w in bound[at].instruction.writes))
    return next(setters, decision) if FLAGS in bound[decision].instruction.reads else decision
