"""Writes a unit as assembly."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import TypeAlias

from leaksim.base.cores import Core
from leaksim.rewriter.expand.code import raw_directive
from leaksim.rewriter.expand.names import spelt
from leaksim.rewriter.isa.riscv import may_be_compressed
from leaksim.rewriter.listing import Align, Block, Data, Form, Item, Label, Line, Statement, Unit
from leaksim.rewriter.notes import notes_of
from leaksim.target.lift import registers
from leaksim.target.lift.arm.lifter import split_mnemonic
from leaksim.target.lift.conditions import ALWAYS, CONDITIONS
from leaksim.target.lift.ir import Flow

MARK = "leaksim_mark_"
_COMMENT_COLUMN = 40
_LONGEST_IT = 4

Row: TypeAlias = tuple[str, Line | None]
"""A line of text, and the instruction that is to blame if the assembler refuses it."""


@dataclass(slots=True)
class Spelling:
    """What assemblers have refused so far."""

    raw: set[Statement] = field(default_factory=set)
    """Their text would give another encoding."""
    far: dict[Statement, int] = field(default_factory=dict)
    """How often their label has been out of reach."""


class Writer:
    def __init__(self, core: Core, spelling: Spelling, *, marked: bool = False) -> None:
        """With `marked`, a symbol gives the address of each statement, and of the end of each block."""
        self._core, self._spelling, self._marked = core, spelling, marked
        self._comment = "@" if core.is_arm else "#"
        self._compresses = False

    def rows(self, unit: Unit) -> list[Row]:
        title = f"{self._comment} {_one_line(unit.source.name)}, as leaksim expanded and edited it."
        rows: list[Row] = [(title, None), *((f"\t{text}", None) for text in unit.header)]
        for section in unit.sections:
            rows += self._section(section)
        return rows

    def _section(self, items: Sequence[Item]) -> Iterator[Row]:
        blocks = [item for item in items if isinstance(item, Block)]
        compresses = any(line.form.size == 2 for block in blocks for line in block.lines)
        loads_code = any(line.added and "[pc" in line.form.text for block in blocks for line in block.lines)
        branch = None
        for n, item in enumerate(items):
            if isinstance(item, Block):
                yield from self._block(item, items)
                branch = item.lines[-1] if item.lines else branch
            elif isinstance(item, Label):
                yield f"{spelt(item.name)}:", None
            elif isinstance(item, Data):
                is_entry = item.text.endswith("/ 2")
                is_wide = is_entry and branch is not None and branch.origin in self._spelling.far
                yield (
                    "\t" + (item.text.replace(".byte", ".short") if is_wide else item.text),
                    branch if is_entry else None,
                )
            elif isinstance(item, Align):
                is_first = not any(isinstance(other, Align) for other in items[:n])
                if is_first and blocks and not self._core.is_arm:
                    yield self._set_compression(compresses)
                # GNU as warns of a load from the pc in a section that is not aligned to words.
                size = max(item.bytes, 4) if is_first and loads_code else item.bytes
                yield from [(f"\t.balign {size}", None)] * (size > 1)
            else:
                yield f"\t{item}" * bool(item), None

    def _set_compression(self, compresses: bool) -> Row:
        self._compresses = compresses
        return f"\t.option {'rvc' if compresses else 'norvc'}", None

    def _block(self, block: Block, items: Sequence[Item]) -> Iterator[Row]:
        notes, governed = notes_of(block), 0
        keeps_its = not block.is_edited
        for n, (line, note) in enumerate(zip(block.lines, notes, strict=True)):
            form = line.form
            if not self._core.is_arm and form.size == 2 and not self._compresses:
                yield self._set_compression(True)
            elif not self._core.is_arm and form.size > 2 and self._compresses and _any_compressible(form):
                yield self._set_compression(False)
            if self._marked:
                yield f"{MARK}{line.origin.number}:", None
            if form.condition is not None and not governed:
                pattern = _it_pattern(block.lines[n:], keeps_its)
                governed = len(pattern)
                yield f"\ti{pattern} {(*CONDITIONS, 'al')[form.condition]}", None
            governed -= form.condition is not None
            for text in self._texts(line, block, items):
                yield (
                    f"\t{text:{_COMMENT_COLUMN}} {self._comment} {_one_line(note)}" if note else f"\t{text}",
                    line,
                )
        if self._marked:
            yield f"{MARK}{block.lines[-1].origin.number}_end:", None

    def _texts(self, line: Line, block: Block, items: Sequence[Item]) -> list[str]:
        form, origin = line.form, line.origin
        if form is origin.form and origin in self._spelling.raw:
            return [
                f"{raw_directive(origin.code, self._core, block.function.thumb)} {self._comment} {form.text}"
            ]
        if not line.added and origin in self._spelling.far and form.condition is None:
            return _far(form, self._spelling.far[origin], f".Lfar{origin.number}", block, items)
        return form.text.split("\n")


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)


def _any_compressible(form: Form) -> bool:
    return "\n" in form.text or may_be_compressed(form)


def _it_pattern(lines: Sequence[Line], keeps_its: bool) -> str:
    """A t or an e for each of the next lines that one `it` can govern."""
    first, pattern = lines[0].form.condition or 0, "t"
    for line in lines[1:_LONGEST_IT]:
        condition = line.form.condition
        if condition is None or condition >> 1 != first >> 1 or (keeps_its and line.origin.opens_it):
            break
        pattern += "t" if condition == first else "e"
    return pattern


def _far(form: Form, failures: int, label: str, block: Block, items: Sequence[Item]) -> list[str]:
    """A longer way to reach a label."""
    mnemonic, _, rest = form.text.partition(" ")
    stem, _, condition = split_mnemonic(mnemonic)
    first = rest.partition(",")[0]
    if stem == "tbb":
        return [form.text.replace("tbb", "tbh").replace("]", ", lsl #1]")]
    if form.flow is Flow.JUMP and form.target:
        link_is_dead = not block.live_out >> registers.ARM_LR & 1
        jump = f"{'bl' if failures > form.may_skip and link_is_dead else 'b'} {form.target}"
        if stem in ("cbz", "cbnz"):
            return [f"{'cbnz' if stem == 'cbz' else 'cbz'} {first}, {label}", jump, f"{label}:"]
        return [jump] if condition == ALWAYS else [f"b{CONDITIONS[condition ^ 1]} {label}", jump, f"{label}:"]
    if form.target is None or Label(form.target) not in items:
        return [form.text]
    if stem == "adr":
        load, words = f"ldr {first}, {label}", [f".word {rest.partition(', ')[2]}"]
    else:
        pool = (item.text for item in items[items.index(Label(form.target)) :] if isinstance(item, Data))
        load = re.sub(rf"{re.escape(form.target)}$", label, form.text)
        words = list(islice(pool, -(-sum(access.size for access in form.lifted[0].accesses) // 4)))
    return [load, f"b {label}_end", ".balign 4", f"{label}:", *words, ".balign 2", f"{label}_end:"]


def text_of(rows: Collection[Row]) -> str:
    return "".join(f"{text}\n" for text, _ in rows)
