"""Expanded assembly, as records that can be edited."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import NamedTuple, TypeAlias

from leaksim.rewriter.effects import EVERYTHING, NZCV, Reach, mask_of, reads_and_writes, spans_of
from leaksim.target.lift import registers
from leaksim.target.lift.ir import Flow, Instruction, Kind
from leaksim.target.load.image import Location


@dataclass(eq=False, slots=True)
class Form:
    """One instruction, or a few that stay together, with what it does."""

    text: str
    plain: str
    """With every operand spelt out, for making other forms of it. Empty if it cannot be rewritten."""
    size: int
    lifted: tuple[Instruction, ...]
    reads: int
    writes: int
    spans: tuple[Reach, ...]
    pinned: bool = False
    """Nothing moves past it."""
    idle: bool = False
    """It only clears something. No result depends on it, so it reads nothing but an address."""
    volatile: bool = False
    condition: int | None = None
    """Inside an IT block. The `it` is made anew when the block is written."""
    target: str | None = None
    """The label or symbol that it goes to, or takes the address of."""
    flow: Flow = Flow.NEXT
    may_skip: bool = False

    @property
    def overwrites(self) -> int:
        """The registers whose old content does not matter if it runs."""
        read = mask_of(number for instruction in self.lifted for number in instruction.reads)
        return self.writes & ~read & ~NZCV


def form_of(text: str, plain: str, lifted: Sequence[Instruction], condition: int | None = None) -> Form:
    reads, writes = reads_and_writes(lifted)
    last = lifted[-1]
    is_system = last.kind is Kind.SYSTEM or any((reads | writes) >> n & 1 for n in registers.SYSTEM)
    return Form(
        text,
        "" if is_system or last.opaque else plain,
        sum(instruction.size for instruction in lifted),
        tuple(lifted),
        EVERYTHING if last.flow is Flow.TRAP else reads,
        writes,
        tuple(span for instruction in lifted for span in spans_of(instruction)),
        pinned=is_system or last.opaque or last.flow is not Flow.NEXT,
        condition=condition,
        flow=last.flow,
        may_skip=last.condition is not None,
    )


@dataclass(eq=False, slots=True)
class Function:
    """The code from one function's symbol to the next."""

    name: str
    thumb: bool
    is_compiled: bool
    frozen: str | None = None
    """Why its code must stay as it is."""
    mentioned: int = 0
    """The registers that its original code reads or writes."""


class AccessGuard(Enum):
    """Why a statement may gain no access to memory."""

    EXCLUSIVE = "an access between an exclusive load and its store could make that store fail for ever"
    CONDITIONAL = (
        "another conditional access would make the time depend on data. Compute without that condition"
    )


@dataclass(eq=False, slots=True)
class Statement:
    """An instruction of the original program."""

    form: Form
    code: bytes
    function: Function
    number: int = 0
    """Counted through the whole program."""
    opens_it: bool = False
    addresses: tuple[int, ...] = ()
    """Of its instructions in the linked program, any `it` included."""
    location: Location | None = None
    leaks: list[str] = field(default_factory=list)
    """The components that leaked here before the repair."""
    guard: AccessGuard | None = None


class Line(NamedTuple):
    form: Form
    origin: Statement
    """What it was made from, or was added for."""
    added: bool = False
    clears: str = ""
    """The components that would leak without it."""

    @property
    def is_forbidden(self) -> bool:
        """Whether it is an access that the guard of its origin rules out."""
        form, origin = self.form, self.origin
        if origin.guard is None or (origin.guard is AccessGuard.CONDITIONAL and not form.may_skip):
            return False
        own, original = (sum(len(i.accesses) for i in each.lifted) for each in (form, origin.form))
        return own > 0 and (self.added or own != original)


@dataclass(eq=False, slots=True)
class Block:
    """Instructions that run together: no label lies between them, and only the last can branch."""

    statements: list[Statement]
    lines: list[Line]
    function: Function
    live_out: int = EVERYTHING
    is_timed: bool = False
    """It is one side of a branch on data, and must take as long as it did."""

    @property
    def is_edited(self) -> bool:
        return self.lines != [Line(statement.form, statement) for statement in self.statements]


class Label(NamedTuple):
    name: str


class Data(NamedTuple):
    text: str
    names: str | None = None
    """The label or symbol whose address it holds."""


class Align(NamedTuple):
    bytes: int


Item: TypeAlias = str | Label | Data | Align | Block
"""A string is a directive that takes no room."""


@dataclass(eq=False, slots=True)
class Unit:
    """One source file."""

    source: Path
    name: str
    """Of the assembly file."""
    header: list[str]
    sections: list[list[Item]]
    exported: set[str]
    weak: set[str]

    @property
    def blocks(self) -> Iterator[Block]:
        return (item for section in self.sections for item in section if isinstance(item, Block))


def liveness(lines: Sequence[Line], live_out: int) -> list[int]:
    """What is live before each line, and after the last."""
    live = [live_out]
    for line in reversed(lines):
        live.append(live[-1] & ~line.form.writes | line.form.reads)
    return live[::-1]
