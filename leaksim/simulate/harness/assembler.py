"""Collects harness instructions, and says what the harness keeps in its registers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from leaksim.base.errors import LeaksimError
from leaksim.simulate.harness.abi import Abi
from leaksim.target.lift import registers
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import Instruction, Kind, Op, Reg, Value, WriteRole

INSTRUCTION_BYTES = 4
MAX_BYTES = 1 << 20

# Whether the running call is recorded.
RECORDING = registers.HARNESS[0]
# Whether the run is between a window's start and stop.
STARTED = registers.HARNESS[1]
# While a window's function runs: its return address with bit 0 set, and sp on entry.
RETURN_ADDRESS, ENTRY_SP = registers.HARNESS[2:4]
# While a stub fills a buffer: where, how many bytes remain, and how many were written singly.
FILL_POINTER, FILL_REMAINING, FILL_SINGLES = registers.HARNESS[4:7]
# For each hooked source: the words drawn.
COUNTERS = registers.HARNESS[8:]


class Stream(NamedTuple):
    """The randomness of one stub or device."""

    column: int
    """Where its key of two words stands in the input row."""
    counter: int

    def words(self, builder: Builder, offsets: list[Value]) -> list[Value]:
        """The words this far past the last one drawn."""
        low, high = builder.op(Op.INPUT, self.column), builder.op(Op.INPUT, self.column + 1)
        return [builder.op(Op.RANDOM, low, high, builder.op(Op.ADD, Reg(self.counter), n)) for n in offsets]

    def advance(self, builder: Builder, words: Value) -> None:
        set_state(builder, self.counter, builder.op(Op.ADD, Reg(self.counter), words))


def set_state(builder: Builder, register: int, value: Value) -> None:
    builder.write(register, value, WriteRole.STATUS)


class Assembler:
    def __init__(self, base: int, abi: Abi) -> None:
        self.base = base
        self.abi = abi
        self.instructions: dict[int, Instruction] = {}
        self.owners: dict[int, str] = {}
        """For addresses that belong to a stub."""
        self.address = base

    @property
    def label(self) -> int:
        """The next instruction, as the target of a branch."""
        return self.address | self.abi.thumb

    @contextmanager
    def instruction(self, text: str, owner: str | None = None) -> Iterator[Builder]:
        address = self.address
        self.skip()
        with self.overlay(address, INSTRUCTION_BYTES, text, owner) as builder:
            yield builder

    @contextmanager
    def overlay(self, address: int, size: int, text: str, owner: str | None) -> Iterator[Builder]:
        builder = Builder(address, size, text, Kind.HARNESS)
        builder.emulated = True
        yield builder
        self.instructions[address] = builder.finish()
        if owner is not None:
            self.owners[address] = owner

    def skip(self) -> None:
        self.address += INSTRUCTION_BYTES
        if self.address - self.base >= MAX_BYTES:
            raise LeaksimError("the scenario has too many calls, inputs and outputs. Split it.")
