"""The values of an instruction that a model can name."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from leaksim.target.lift import registers
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import Access, Op, OperandRole, Reg, Temp, Wide, Write, WriteRole


class Taken(NamedTuple):
    new: Wide
    old: Wide = ()
    """What it replaces in a register or in memory."""
    holder: Reg | Temp | None = None
    """Where the engine knows who wrote `old`."""


Reader = Callable[[Builder], list[Taken]]


def _operand(role: OperandRole) -> Reader:
    return lambda lifted: [Taken(lifted.operands[role])] if role in lifted.operands else []


def _neighbour(role: OperandRole) -> Reader:
    """The other register of the even and odd pair that an operand comes from."""

    def read(lifted: Builder) -> list[Taken]:
        word, *more = lifted.operands.get(role, (0,))
        is_core = isinstance(word, Reg) and word.number < registers.FLAGS and not more
        return [Taken((Reg(word.number ^ 1),))] if isinstance(word, Reg) and is_core else []

    return read


def _ungated(op: Op) -> Reader:
    """What a unit that is never switched off makes of the two operands, whatever the instruction."""

    def read(lifted: Builder) -> list[Taken]:
        first = lifted.operands.get(OperandRole.FIRST, ())
        second = lifted.operands.get(OperandRole.SECOND) or lifted.operands.get(OperandRole.IMMEDIATE, ())
        words = tuple(lifted.op(op, a, b) for a, b in zip(first, second, strict=False))
        return [Taken(words)] if words else []

    return read


def _old(write: Write) -> tuple[Reg, ...]:
    return tuple(map(Reg, write.registers))


def _overwrite(write: Write) -> Taken:
    old = _old(write)
    return Taken(write.values, old, old[0])


def _writes(*roles: WriteRole) -> Reader:
    return lambda lifted: [_overwrite(write) for write in lifted.writes if write.role in roles]


def _transfer(access: Access) -> Taken:
    holder = access.previous[0] if access.previous else None
    return Taken(access.data, access.previous, holder if isinstance(holder, Temp) else None)


def _bus_words(lifted: Builder) -> list[Taken]:
    """A narrow access moves the whole aligned word; after a store, that is the word with the new bytes."""
    return [
        Taken(access.data if access.size >= 4 else (lifted.op(Op.PEEK, access.address),))
        for access in lifted.accesses
    ]


OPERANDS: dict[str, Reader] = {
    **{role.value: _operand(role) for role in OperandRole},
    "old-result": lambda lifted: [Taken(_old(w)) for w in lifted.writes if w.role is WriteRole.RESULT],
    "first-neighbour": _neighbour(OperandRole.FIRST),
    "second-neighbour": _neighbour(OperandRole.SECOND),
    "sum": _ungated(Op.ADD),
    "xor": _ungated(Op.XOR),
    "stored-register": lambda lifted: [Taken(a.register) for a in lifted.accesses if a.store],
}
"""What is read or computed before the condition takes effect."""

OVERWRITING: dict[str, Reader] = {
    "written": _writes(WriteRole.RESULT, WriteRole.WRITEBACK, WriteRole.LINK),
    "result": _writes(WriteRole.RESULT),
    "writeback": _writes(WriteRole.WRITEBACK),
    "link": _writes(WriteRole.LINK),
    "flags": lambda lifted: [_overwrite(w) for w in lifted.writes if w.registers == (registers.FLAGS,)],
    "stored": lambda lifted: [_transfer(a) for a in lifted.accesses if a.store],
}
"""What replaces the content of a register or of memory."""

ON_THE_BUS = frozenset({"stored", "loaded", "data", "word", "address"})
"""What only a transfer brings."""

OF_THE_RESULT = frozenset({"written", "result"})

VALUES: dict[str, Reader] = {
    **OPERANDS,
    **OVERWRITING,
    "loaded": lambda lifted: [Taken(a.data) for a in lifted.accesses if not a.store],
    "data": lambda lifted: [Taken(a.data) for a in lifted.accesses],
    "word": _bus_words,
    "address": lambda lifted: [Taken((a.address,)) for a in lifted.accesses],
    "pc": lambda lifted: [Taken(((lifted.address + 4) & 0xFFFFFFFF,))],
    "zero": lambda _: [Taken((0,))],
}


def in_beats(values: list[Taken], width: int) -> list[Taken]:
    """The values as they cross a bus of this many words."""
    beats: list[Taken] = []
    for value in values:
        new, old, holder = value
        if width == 4 and len(new) == 2 and beats and len(beats[-1].new) == 2:
            beats[-1] = Taken(beats[-1].new + new, beats[-1].old + old, beats[-1].holder)
        elif len(new) <= width:
            beats.append(value)
        else:
            beats += (
                Taken(new[n : n + width], old[n : n + width], holder) for n in range(0, len(new), width)
            )
    return beats
