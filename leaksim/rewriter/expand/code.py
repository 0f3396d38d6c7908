"""What the readers of both instruction sets share."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import NamedTuple

from leaksim.base.cores import Core
from leaksim.rewriter.effects import ANYWHERE, EVERYTHING
from leaksim.rewriter.expand.names import SymbolNames
from leaksim.rewriter.expand.objects import NotExpandable, Relocation, Section
from leaksim.rewriter.listing import Align, Data, Form, Function, Statement
from leaksim.target.lift.lifter import lifter_for

BASE = 0x1000_0000
"""Where a section is taken to lie while it is read."""
COMPUTED_JUMP = (
    "it computes addresses in its own code, so no instruction may move. "
    "In C, build with -fno-jump-tables and without -fPIC"
)


class Piece(NamedTuple):
    offset: int
    size: int
    content: Statement | Data | Align


def raw_directive(code: bytes, core: Core, thumb: bool) -> str:
    if not core.is_arm:
        return f".insn {len(code)}, {int.from_bytes(code, 'little'):#x}"
    directive = ".inst" if not thumb else ".inst.n" if len(code) == 2 else ".inst.w"
    return f"{directive} {int.from_bytes(code[2:] + code[:2] if thumb else code, 'little'):#x}"


class CodeReader(ABC):
    def __init__(self, core: Core, section: Section, names: SymbolNames) -> None:
        self.core, self.section, self.names = core, section, names
        self.lifter = lifter_for(core)
        self.code_starts: set[int] = set()
        """Where the object says that code begins after data."""
        self.data_starts: set[int] = set()

    def is_code(self, offset: int) -> bool:
        starts = (start for start in self.code_starts | self.data_starts if start <= offset)
        return max(starts, default=0) in self.code_starts

    @abstractmethod
    def read(self, offset: int, function: Function) -> list[Piece]:
        """The instruction at an offset, with any that cannot be read without it."""

    @abstractmethod
    def word(self, offset: int) -> Data:
        """The word of data that a relocation fills in."""

    def unknown(self, offset: int, size: int, function: Function) -> Piece:
        """An instruction that leaksim cannot lift, and so knows nothing about."""
        if found := self.section.relocations.get(offset):
            raise self.unsupported(found[0])
        code = self.section.data[offset : offset + size]
        text = raw_directive(code, self.core, function.thumb)
        form = Form(text, "", size, (), EVERYTHING, 0, (ANYWHERE,), pinned=True)
        return Piece(offset, size, Statement(form, code, function))

    def unsupported(self, relocation: Relocation) -> NotExpandable:
        return NotExpandable(f"its section {self.section.name} has a relocation {relocation.kind}")
