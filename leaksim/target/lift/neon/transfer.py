"""Moves between core and vector registers."""

from __future__ import annotations

from leaksim.base.cores import Family
from leaksim.target.lift import registers
from leaksim.target.lift.ir import Op, OperandRole, Reg, Tag, Value, Wide, WriteRole
from leaksim.target.lift.neon.encoding import DOUBLE, PC, QUAD, SINGLE, NeonEncoding
from leaksim.target.lift.neon.groups import PAIR, TRANSFER
from leaksim.target.lift.neon.permute import broadcast
from leaksim.target.lift.neon.words import elements, gather

_FPSCR = 0b0001
_CONTROL_REGISTERS = {0b0000, _FPSCR, 0b1000}  # FPSID, FPSCR, FPEXC
_FEATURE_REGISTERS = {0b0110, 0b0111}  # MVFR1 and MVFR0, which cannot be written


def write_lane(v: NeonEncoding, number: int, size: int, lane: int, value: Value) -> None:
    """Puts the low bits of a value in one lane of a D register."""
    if size == 32:
        v.builder.write(v.words(number)[lane], value)
        return
    parts = elements(v.read(number), size)
    parts[lane] = elements([value], size)[0]
    v.write(number, gather(v.builder, parts))


def _from_core(v: NeonEncoding, *fields: int) -> Wide:
    return v.operand(OperandRole.SECOND, tuple(Reg(v.core_register(low)) for low in fields))


def _size_and_lane(v: NeonEncoding) -> tuple[int, int]:
    field = v.bit(21) << 2 | v.bits(6, 5)
    if v.bit(22) or v.bit(5):
        v.require("neon")
        return (8, field) if v.bit(22) else (16, field >> 1)
    return 32, field >> 2


@TRANSFER("000 0 0 . 00")
def vmov_to_single(v: NeonEncoding) -> None:
    v.write(v.n(SINGLE), _from_core(v, 12))


@TRANSFER("000 1 0 . 00")
def vmov_from_single(v: NeonEncoding) -> None:
    v.builder.write(v.core_register(12), v.builder.operand(OperandRole.SECOND, *v.read(v.n(SINGLE), SINGLE)))


@PAIR("0 001")
def vmov_to_pair(v: NeonEncoding) -> None:
    """To a D register, or to two S registers."""
    v.builder.tags.add(Tag.PAIR)
    values = _from_core(v, 12, 16)
    for n in range(DOUBLE // v.width):
        v.write(v.m(v.width) + n, values[n : n + v.width])


@PAIR("1 001")
def vmov_from_pair(v: NeonEncoding) -> None:
    v.builder.tags.add(Tag.PAIR)
    first = v.m(v.width)
    source = v.read(first) if v.width == DOUBLE else v.read(first, SINGLE) + v.read(first + 1, SINGLE)
    targets = v.core_register(12), v.core_register(16)
    v.unpredictable_if(targets[0] == targets[1], "it writes one register twice")
    for target, value in zip(targets, v.operand(OperandRole.SECOND, source), strict=True):
        v.builder.write(target, value)


@TRANSFER("0.. 0 1 . ..")
def vmov_to_lane(v: NeonEncoding) -> None:
    size, lane = _size_and_lane(v)
    if size < 32:
        v.operand(OperandRole.THIRD, v.read(v.n()))
    write_lane(v, v.n(), size, lane, *_from_core(v, 12))


@TRANSFER("... 1 1 . ..")
def vmov_from_lane(v: NeonEncoding) -> None:
    size, lane = _size_and_lane(v)
    source = v.read(v.n())
    if size == 32:
        value = v.builder.operand(OperandRole.SECOND, source[lane])
    else:
        word, position = elements(v.operand(OperandRole.SECOND, source), size)[lane][0]
        value = v.builder.op(Op.EXTRACT_U if v.bit(23) else Op.EXTRACT_S, word, 8 * position, size)
    v.builder.write(v.core_register(12), value)


@TRANSFER("10. 0 1 . 00", size=32)
@TRANSFER("10. 0 1 . 01", size=16)
@TRANSFER("11. 0 1 . 00", size=8)
def vdup_core(v: NeonEncoding, size: int) -> None:
    v.require("neon")
    v.write(v.n(), broadcast(v, elements(_from_core(v, 12), size)[0], QUAD if v.bit(21) else DOUBLE))


@TRANSFER("111 0 0 0 00")
def vmsr(v: NeonEncoding) -> None:
    _check_special_register(v, _CONTROL_REGISTERS)
    _from_core(v, 12)


@TRANSFER("111 1 0 0 00")
def vmrs(v: NeonEncoding) -> None:
    _check_special_register(v, _CONTROL_REGISTERS | _FEATURE_REGISTERS)
    if v.bits(15, 12) == PC and v.bits(19, 16) == _FPSCR:
        v.builder.write(registers.FLAGS, v.builder.op(Op.OPAQUE), WriteRole.STATUS)
    else:
        v.builder.write(v.core_register(12), v.builder.op(Op.OPAQUE))


def _check_special_register(v: NeonEncoding, on_cortex_a: set[int]) -> None:
    if v.bits(19, 16) not in (on_cortex_a if v.core.family is Family.ARM_A else {_FPSCR}):
        raise v.refusal(f"{v.core.name} has no such special register")
