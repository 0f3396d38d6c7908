"""Branches, calls, low-overhead loops and IT blocks."""

from __future__ import annotations

from leaksim.target.lift.arm.context import Context, defines
from leaksim.target.lift.arm.memory import SIZE_TAGS, effective_address, size_in
from leaksim.target.lift.conditions import ALWAYS
from leaksim.target.lift.features import A_PROFILE
from leaksim.target.lift.ir import Flow, Kind, Op, OperandRole, Tag, WriteRole
from leaksim.target.lift.registers import ARM_LR, ARM_SP


@defines("b")
def _branch(c: Context) -> None:
    has_own_condition = c.bits(12, 4) == 0b1101 if c.size == 2 else not c.bits(12)
    c.unpredictable_if(c.in_it_block and has_own_condition, "it has a condition of its own in an IT block")
    if c.wide_thumb and has_own_condition:
        c.require("thumb2")
    _branch_to_constant(c, Flow.JUMP)


@defines("bl", "blx")
def _call(c: Context) -> None:
    if c.registers:
        _branch_to_register(c, Flow.CALL)
    else:
        if c.name == "blx":
            c.require(A_PROFILE)
        _branch_to_constant(c, Flow.CALL)
    c.depends_on_address = True
    c.write(ARM_LR, c.address + c.size | c.thumb, WriteRole.LINK)


@defines("bx")
@defines("bxj", needs=A_PROFILE)
def _exchange(c: Context) -> None:
    _branch_to_register(c, Flow.RETURN if c.registers == (ARM_LR,) else Flow.JUMP)


@defines("cbz", "cbnz", needs="baseline")
def _compare_and_branch(c: Context) -> None:
    c.outside_it_block()
    c.only_if(c.op(Op.EQ if c.name == "cbz" else Op.LT_U, 0, c.source(OperandRole.FIRST, c.registers[0])))
    _branch_to_constant(c, Flow.JUMP)


@defines("tbb", "tbh")
def _table_branch(c: Context) -> None:
    size = size_in(c.name)
    c.classify(Kind.BRANCH, SIZE_TAGS[size])
    address, _ = effective_address(c, allow_pc=True)
    c.branch(c.op(Op.ADD, c.pc(), c.op(Op.SHL, c.load(address, size), 1)))


@defines("dls", "wls", needs="armv8.1-m")
def _start_loop(c: Context) -> None:
    c.outside_it_block()
    c.unpredictable_if(c.registers[1] == ARM_SP, "it reads sp")
    c.classify(Kind.MOVE, Tag.REGISTER)
    c.emulated = True
    count = c.source(OperandRole.SECOND, c.registers[1])
    if c.name == "wls":
        c.kind, c.depends_on_address = Kind.BRANCH, True
        c.branch(c.op(Op.SELECT, count, c.pc() | 1, c.immediates[0] | 1))
        c.result_when = c.op(Op.LT_U, 0, count)
        count = c.op(Op.SELECT, count, count, c.read(ARM_LR))
    c.result(ARM_LR, count)


@defines("le", needs="armv8.1-m")
def _end_loop(c: Context) -> None:
    """Its count has no role: the core skips the instruction once it knows the loop, so it clears no latch."""
    c.outside_it_block()
    c.classify(Kind.BRANCH, Tag.IMMEDIATE)
    c.emulated = c.depends_on_address = True
    if c.registers:
        c.only_if(c.op(Op.LT_U, 1, c.read(ARM_LR)))
        c.status(ARM_LR, c.op(Op.SUB, c.read(ARM_LR), 1))
    c.branch(c.immediates[0] | 1)


@defines("it", needs="thumb2")
def _if_then(c: Context) -> None:
    conditions = block_conditions(c.bits(0, 8))
    c.outside_it_block()
    c.unpredictable_if(max(conditions) > ALWAYS, "one of its conditions is 'never'")
    c.kind, c.block = Kind.IT, len(conditions)


def block_conditions(state: int) -> list[int]:
    """The condition of each instruction in an IT block, from the low byte of the `it`."""
    conditions = []
    while state & 0xF:
        conditions.append(state >> 4)
        state = state & 0xE0 | state << 1 & 0x1F
    return conditions


def _branch_to_constant(c: Context, flow: Flow) -> None:
    c.classify(Kind.BRANCH, Tag.IMMEDIATE)
    c.depends_on_address = True
    c.branch(c.immediates[0], flow)


def _branch_to_register(c: Context, flow: Flow) -> None:
    c.classify(Kind.BRANCH, Tag.REGISTER)
    c.branch(c.source(OperandRole.SECOND, c.registers[0], allow_pc=c.name == "bx"), flow)
