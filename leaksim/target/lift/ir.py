"""The lifted form: what an instruction computes, and the role of each value in it.

Every value is a 32-bit word. Micro-operations only compute and access memory. Registers change after the last
of them, so a `Reg` always stands for the content before the instruction. Nothing here is ever optimised,
because a dead write still draws power.

An instruction runs in four stages: its micro-operations, its gate, a model's events, and its writes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple, TypeAlias

from leaksim.base import _native
from leaksim.base.errors import LeaksimError

WORD_MASK = 0xFFFFFFFF
_CODES = {name.upper(): code for code, name in enumerate(_native.operations())}


@dataclass(frozen=True, slots=True)
class Reg:
    """A register's content before the instruction, numbered as in `registers`."""

    number: int

    def __repr__(self) -> str:
        return f"r{self.number}"


@dataclass(frozen=True, slots=True)
class Temp:
    """The result of the instruction's micro-operation with this index."""

    index: int

    def __repr__(self) -> str:
        return f"t{self.index}"


@dataclass(frozen=True, slots=True)
class Latch:
    """A word of a model's latch.

    Unlike a register, it changes while the instruction runs: each event takes its sample, and then fills its
    latch, before the next event. Micro-operations see what the previous instruction left.
    """

    index: int
    word: int = 0

    def __repr__(self) -> str:
        return f"latch{self.index}[{self.word}]"


Value: TypeAlias = Reg | Temp | Latch | int
Wide: TypeAlias = tuple[Value, ...]
"""One value of one, two or four words, lowest first."""


class Op(IntEnum):
    """Micro-operations on the operands a, b and c. native/src/ops.rs defines them, and gives their codes."""

    @staticmethod
    def _generate_next_value_(name: str, start: int, count: int, last_values: list[int]) -> int:
        return _CODES[name.replace("_", "")]

    MOVE = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    MUL_HIGH_U = auto()
    MUL_HIGH_S = auto()
    DIV_U = auto()  # 0 when b is 0
    DIV_S = auto()  # 0 when b is 0; wraps on overflow
    AND = auto()
    OR = auto()
    XOR = auto()
    AND_NOT = auto()  # a & ~b
    SHL = auto()  # the three shifts take all of b, so 32 or more shifts everything out
    SHR = auto()
    SAR = auto()
    ROR = auto()
    EQ = auto()  # the three comparisons give 0 or 1
    LT_U = auto()
    LT_S = auto()
    MIN_U = auto()
    MIN_S = auto()
    MAX_U = auto()
    MAX_S = auto()
    SELECT = auto()  # b if a is not 0, else c
    BLEND = auto()  # bits of b where a has ones, bits of c elsewhere
    EXTRACT_U = auto()  # c bits of a from bit b, for c of at least 1 and b + c of at most 32
    EXTRACT_S = auto()
    CLZ = auto()
    POPCOUNT = auto()
    REVERSE_BITS = auto()
    SHUFFLE = auto()  # each byte of c picks byte 0-3 of a or byte 4-7 of b; 8 or more gives 0
    FLAGS_ADD = auto()  # N, Z, C and V of a + b + c (c is 0 or 1) in bits 31 to 28, zero below
    FLAGS_NZ = auto()  # b, with bits 31 and 30 replaced by N and Z of a
    ADD_8 = auto()  # from here on, the suffix is the size of the elements packed in the word
    ADD_16 = auto()
    SUB_8 = auto()
    SUB_16 = auto()
    MUL_8 = auto()
    MUL_16 = auto()
    EQ_8 = auto()  # packed comparisons give all ones or all zeros per element
    EQ_16 = auto()
    LT_U_8 = auto()
    LT_U_16 = auto()
    POLY_LOW_8 = auto()  # low byte of the carry-less product
    POLY_HIGH_8 = auto()
    POPCOUNT_8 = auto()
    RANDOM = auto()  # word c of the random stream whose key is (a, b)

    LOAD = auto()  # b bytes (1, 2 or 4) at address a, zero-extended; at a device, it runs `Device.reading`
    STORE = auto()  # the low b bytes of c to address a; gives the bytes that it replaced
    PEEK = auto()  # the aligned word around address a, with no fault and no effect on a device
    OPAQUE = auto()  # a result that only Unicorn can compute; must be the value of a register write
    INPUT = auto()  # word a of the trace's input row
    OUTPUT = auto()  # b to word a of the trace's output row
    CLOCK = auto()  # how many instructions the trace ran before this one, the harness's included


class MicroOp(NamedTuple):
    op: Op
    a: Value = 0
    b: Value = 0
    c: Value = 0


class Kind(StrEnum):
    """The class of an instruction. With its tags, this is what a model selects on."""

    ALU = "alu"  # add, subtract, logic with two operands, DSP arithmetic, saturation, lui, auipc, adr
    COMPARE = "compare"  # cmp, cmn, tst, teq
    MOVE = "move"  # mov, mvn, movw, movt, mv, li
    SHIFT = "shift"  # an instruction that only shifts or rotates
    BITFIELD = "bitfield"  # bfi, bfc, ubfx, sbfx
    EXTEND = "extend"  # sign and zero extension, with or without an addition
    UNARY = "unary"  # rev, rbit, clz, cpop and kin
    MULTIPLY = "multiply"
    DIVIDE = "divide"
    LOAD = "load"
    STORE = "store"
    BRANCH = "branch"
    NOP = "nop"
    IT = "it"
    SYSTEM = "system"  # barriers, hints, status and control registers, traps
    VECTOR = "vector"  # NEON and FPU data processing
    VECTOR_TRANSFER = "vector-transfer"  # between core and vector registers
    VECTOR_LOAD = "vector-load"
    VECTOR_STORE = "vector-store"
    HARNESS = "harness"  # not firmware: placing inputs, making calls, stubs. Never leaks


class Tag(StrEnum):
    """The form of an instruction."""

    NARROW = "narrow"  # a 16-bit encoding
    WIDE = "wide"  # a 32-bit encoding
    IMMEDIATE = "immediate"  # the last operand, the shift amount or the offset is a constant
    REGISTER = "register"  # ... or a register
    LITERAL = "literal"  # addressed from the pc
    HALF_MOVE = "half-move"  # movw, movt
    BYTE = "byte"  # the size of a single access
    HALF = "half"
    WORD = "word"
    PAIR = "pair"  # ldrd, strd, vmov of two core registers
    MULTIPLE = "multiple"  # ldm, stm, push, pop and their vector kin
    DESCENDING = "descending"  # ... that decrement the address
    CONDITIONAL = "conditional"
    INDIRECT = "indirect"  # the target of the branch is not a constant


class OperandRole(StrEnum):
    """What an operand is to the data path."""

    FIRST = "first"  # Rn or rs1; the base of an address; the value that a shift by register shifts
    SECOND = "second"  # Rm or rs2, before any shift; the only source of a move or a one-operand instruction
    THIRD = "third"  # an accumulator, or the amount of a register-shifted operand
    FOURTH = "fourth"  # the high word of a long accumulator
    IMMEDIATE = "immediate"
    SHIFTED = "shifted"  # the shifter's output, where the shifter is used
    COMPARED = "compared"  # the result of a comparison, which no register receives


class WriteRole(StrEnum):
    RESULT = "result"
    WRITEBACK = "writeback"  # an updated base address
    LINK = "link"
    STATUS = "status"  # flags, system and harness state


class Flow(IntEnum):
    NEXT = 0
    JUMP = auto()
    CALL = auto()
    RETURN = auto()
    TRAP = auto()  # svc, bkpt, udf, ecall, wfi: the run stops with an error


class Write(NamedTuple):
    """One architectural register, of one, two or four words, and its new content."""

    role: WriteRole
    registers: tuple[int, ...]
    values: Wide


class Access(NamedTuple):
    """One transfer on the data bus."""

    store: bool
    address: Value
    size: int
    data: Wide
    """What is on the bus: for a store, cut to the size; for a load, not yet sign-extended."""
    previous: Wide = ()
    """What a store replaced."""
    register: Wide = ()
    """The whole register that a store takes its data from."""
    when: Value | None = None
    """0 or 1, for an exclusive store. When it is 0 nothing reaches the bus, and memory keeps its content."""


class Guard(NamedTuple):
    """The core faults, before the instruction has any effect, if the value has a bit of the mask."""

    value: Value
    mask: int
    reason: str
    """What went wrong, with {} for the value."""


@dataclass(frozen=True, slots=True)
class Instruction:
    address: int
    size: int
    text: str
    kind: Kind
    tags: frozenset[Tag]
    ops: tuple[MicroOp, ...]
    operands: Mapping[OperandRole, Wide]
    writes: tuple[Write, ...]
    accesses: tuple[Access, ...]
    condition: Value | None = None
    """0 or 1. When it is 0 there is no access, write or branch. It is computed before the first access.
    Only the firmware's writes to harness registers, which track a window, happen regardless."""
    flow: Flow = Flow.NEXT
    target: Value | None = None
    """Where a branch goes. Bit 0 is ignored, except that it picks the state when an emulated one branches."""
    emulated: bool = False
    """Unicorn does not run it, or runs it unrepeatably, so the lifted form stands in."""
    block: int = 0
    """For `it`: how many instructions it governs."""
    gate: Value | None = None
    """From this instruction on, samples are taken only where this value is not 0."""
    guard: Guard | None = None
    result_when: Value | None = None
    """0 or 1, for `wls`. When it is 0 the result is the register's old content, and nothing is written."""

    @property
    def mnemonic(self) -> str:
        return self.text.split(maxsplit=1)[0]

    @property
    def reads(self) -> frozenset[int]:
        """The registers whose content it uses, a destination included if part of that is kept.

        A conditional write reads nothing by being skipped, but the old content then lives on.
        """
        used = [self.condition, self.target, self.gate]
        used += (value for _, *operands in self.ops for value in operands)
        used += (value for words in self.operands.values() for value in words)
        used += (value for write in self.writes for value in write.values)
        return frozenset(value.number for value in used if isinstance(value, Reg))

    @property
    def opaque(self) -> bool:
        """Whether the lane engine cannot replay it."""
        return any(op.op is Op.OPAQUE for op in self.ops)

    def listing(self) -> str:
        """The lifted form as text."""
        lines = [f"{self.address:#010x}  {self.text}  [{' '.join([self.kind, *sorted(self.tags)])}]"]
        lines += [
            f"  t{i} = {op.name.lower()} {_show((a, b, c))}" for i, (op, a, b, c) in enumerate(self.ops)
        ]
        if self.condition is not None:
            lines.append(f"  if {_show((self.condition,))}")
        lines += [f"  {role}: {_show(values)}" for role, values in self.operands.items()]
        lines += [
            f"  {w.role}: {_show(tuple(map(Reg, w.registers)))} <- {_show(w.values)}" for w in self.writes
        ]
        if self.target is not None:
            lines.append(f"  {self.flow.name.lower()} {_show((self.target,))}")
        return "\n".join(lines)


def _show(values: Wide) -> str:
    return ", ".join(f"{value:#x}" if isinstance(value, int) else repr(value) for value in values)


class LiftError(LeaksimError):
    """An instruction that is illegal on the core, or that leaksim does not know."""

    def __init__(self, address: int, text: str, reason: str) -> None:
        super().__init__(f"cannot run '{text}' at {address:#010x}: {reason}")
        self.address = address
