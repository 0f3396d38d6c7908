"""Collects the lifted form of one instruction."""

from __future__ import annotations

from collections.abc import Sequence

from leaksim.target.lift.ir import (
    WORD_MASK,
    Access,
    Flow,
    Guard,
    Instruction,
    Kind,
    MicroOp,
    Op,
    OperandRole,
    Reg,
    Tag,
    Temp,
    Value,
    Wide,
    Write,
    WriteRole,
)


def _word(value: Value) -> Value:
    return value & WORD_MASK if isinstance(value, int) else value


class Builder:
    """Constants may be negative: they are cut to 32 bits."""

    def __init__(self, address: int, size: int, text: str, kind: Kind = Kind.ALU) -> None:
        self.address = address
        self.size = size
        self.text = text
        self.kind = kind
        self.tags = {Tag.NARROW if size == 2 else Tag.WIDE}
        self.ops: list[MicroOp] = []
        self.operands: dict[OperandRole, Wide] = {}
        self.writes: list[Write] = []
        self.accesses: list[Access] = []
        self.condition: Value | None = None
        self.flow = Flow.NEXT
        self.target: Value | None = None
        self.emulated = False
        self.block = 0
        self.gate: Value | None = None
        self.guard: Guard | None = None
        self.result_when: Value | None = None

    @classmethod
    def extending(cls, instruction: Instruction) -> Builder:
        """A builder that adds to an instruction that is already lifted."""
        builder = cls(instruction.address, instruction.size, instruction.text, instruction.kind)
        builder.tags = set(instruction.tags)
        builder.ops = list(instruction.ops)
        builder.operands = dict(instruction.operands)
        builder.writes = list(instruction.writes)
        builder.accesses = list(instruction.accesses)
        builder.condition, builder.gate = instruction.condition, instruction.gate
        builder.flow, builder.target = instruction.flow, instruction.target
        builder.emulated, builder.block = instruction.emulated, instruction.block
        builder.guard, builder.result_when = instruction.guard, instruction.result_when
        return builder

    def classify(self, kind: Kind, *tags: Tag) -> None:
        self.kind = kind
        self.tags.update(tags)

    def op(self, op: Op, a: Value = 0, b: Value = 0, c: Value = 0) -> Temp:
        self.ops.append(MicroOp(op, _word(a), _word(b), _word(c)))
        return Temp(len(self.ops) - 1)

    def operand(self, role: OperandRole, *words: Value) -> Value:
        """Gives a value its role, and returns its first word."""
        self.operands[role] = tuple(map(_word, words))
        return self.operands[role][0]

    def write(self, register: int, value: Value, role: WriteRole = WriteRole.RESULT) -> None:
        self.writes.append(Write(role, (register,), (_word(value),)))

    def write_wide(self, registers: Sequence[int], values: Sequence[Value]) -> None:
        self.writes.append(Write(WriteRole.RESULT, tuple(registers), tuple(map(_word, values))))

    def load(self, address: Value, size: int = 4) -> Temp:
        """Loads 1, 2 or 4 bytes, zero-extended."""
        data = self.op(Op.LOAD, address, size)
        self.accesses.append(Access(False, _word(address), size, (data,)))
        return data

    def store(self, address: Value, value: Value, size: int = 4) -> None:
        """Stores the low 1, 2 or 4 bytes of a register's value."""
        data = _word(value) if size == 4 else self.op(Op.AND, value, (1 << 8 * size) - 1)
        previous = self.op(Op.STORE, address, size, data)
        self.accesses.append(Access(True, _word(address), size, (data,), (previous,), (_word(value),)))

    def load_wide(self, address: Value, words: int) -> Wide:
        """Loads two or four words in one transfer."""
        data = tuple(self.op(Op.LOAD, self.offset(address, 4 * n), 4) for n in range(words))
        self.accesses.append(Access(False, _word(address), 4 * words, data))
        return data

    def store_wide(self, address: Value, values: Sequence[Value]) -> None:
        """Stores two or four words in one transfer."""
        data = tuple(map(_word, values))
        previous = tuple(
            self.op(Op.STORE, self.offset(address, 4 * n), 4, word) for n, word in enumerate(data)
        )
        self.accesses.append(Access(True, _word(address), 4 * len(data), data, previous, data))

    def reserve(self, address: Value, monitor: int) -> None:
        """The register `monitor` holds the address plus one, so that it starts closed."""
        self.write(monitor, self.op(Op.ADD, address, 1), WriteRole.STATUS)

    def store_exclusive(self, address: Value, values: Sequence[Value], size: int, monitor: int) -> Value:
        """Stores if the address is reserved, and gives 0 if it was. Each value has `size` bytes."""
        succeeds = self.op(Op.EQ, Reg(monitor), self.op(Op.ADD, address, 1))
        when = succeeds if self.condition is None else self.op(Op.AND, succeeds, self.condition)
        for n, value in enumerate(values):
            at = self.offset(address, 4 * n)
            content = self.op(Op.ROR, self.op(Op.PEEK, at), self.op(Op.SHL, at, 3))
            self.store(at, self.op(Op.SELECT, succeeds, value, content), size)
            self.accesses[-1] = self.accesses[-1]._replace(register=(value,), when=when)
        self.write(monitor, 0, WriteRole.STATUS)
        return self.op(Op.XOR, succeeds, 1)

    def require_alignment(self, address: Value, size: int) -> None:
        if size > 1 and not (isinstance(address, int) and address % size == 0):
            reason = f"the address {{}} is misaligned: this instruction needs a multiple of {size}"
            self.guard = Guard(_word(address), size - 1, reason)

    def offset(self, address: Value, distance: int) -> Value:
        if isinstance(address, int):
            return (address + distance) & WORD_MASK
        return self.op(Op.ADD, address, distance) if distance else address

    def only_if(self, condition: Value) -> None:
        """Makes the instruction conditional on a value that is 0 or 1. Call it before any access."""
        self.condition = condition
        self.tags.add(Tag.CONDITIONAL)

    def branch(self, target: Value, flow: Flow = Flow.JUMP) -> None:
        self.flow, self.target = flow, _word(target)
        if not isinstance(target, int):
            self.tags.add(Tag.INDIRECT)

    def finish(self) -> Instruction:
        return Instruction(
            self.address,
            self.size,
            self.text,
            self.kind,
            frozenset(self.tags),
            tuple(self.ops),
            self.operands,
            tuple(self.writes),
            tuple(self.accesses),
            self.condition,
            self.flow,
            self.target,
            self.emulated,
            self.block,
            self.gate,
            self.guard,
            self.result_when,
        )
