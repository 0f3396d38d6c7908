"""Simulators that record other values than a leakage model's."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.leak.bind import Bound, Event
from leaksim.simulate.leak.model import Component, Leakage, Model
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import Instruction, Kind, Op, Reg, Temp, Value

_OBSERVER = Component("observer", Leakage.WEIGHT, ())
_NO_MODEL = Model("observer", "", {})

Observe = Callable[[Builder], Iterable[tuple[Value, Value | None]]]
"""Gives the words to record of an instruction, each with its condition. It may add micro-operations."""


def observing(simulator: Simulator, observe: Observe) -> Simulator:
    def bind(instruction: Instruction) -> Bound:
        if instruction.kind is Kind.HARNESS:
            return Bound(instruction, ())
        lifted = Builder.extending(instruction)
        events = tuple(
            Event(_OBSERVER, "", instruction.address, when, (word,), (), None, silent=False)
            for word, when in observe(lifted)
        )
        return Bound(lifted.finish() if len(lifted.ops) > len(instruction.ops) else instruction, events)

    return Simulator(simulator.harness, _NO_MODEL, simulator.engine, simulator, bind)


def every_value(lifted: Builder) -> Iterable[tuple[Value, Value | None]]:
    """Each register that is read or replaced, then the result of each micro-operation."""
    for access in lifted.accesses:
        if access.size < 4:
            # Some buses move the whole word.
            lifted.op(Op.PEEK, access.address)
    used: list[Value | None] = [operand for _, *operands in lifted.ops for operand in operands]
    used += [word for words in lifted.operands.values() for word in words]
    used += [word for write in lifted.writes for word in (*write.values, *map(Reg, write.registers))]
    for register in dict.fromkeys([*used, lifted.target, lifted.condition]):
        if isinstance(register, Reg):
            yield register, None
    when = None
    for index, (op, *_) in enumerate(lifted.ops):
        # Where the instruction is skipped, an access gives nothing that could be compared.
        when = lifted.condition if op >= Op.LOAD else when
        yield Temp(index), when
