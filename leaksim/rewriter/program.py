"""A scenario's firmware as assembly, tied to the addresses of the original."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from leaksim.base.errors import LeaksimError
from leaksim.base.file_kinds import SOURCE_SUFFIXES
from leaksim.rewriter.effects import reads_and_writes
from leaksim.rewriter.expand.objects import NotExpandable
from leaksim.rewriter.expand.units import expand
from leaksim.rewriter.listing import Block, Line, Statement, Unit
from leaksim.rewriter.writer import MARK, Row, Spelling, Writer, text_of
from leaksim.simulate.harness.firmware import load_image
from leaksim.target.lift.ir import Instruction, Kind
from leaksim.target.lift.lifter import LOOKAHEAD, lifter_for
from leaksim.target.load.image import Image
from leaksim.target.toolchain.build import build_in
from leaksim.target.toolchain.programs import ToolError
from leaksim.target.toolchain.spec import Build

_MOST_ATTEMPTS = 24


class Assembly:
    def __init__(self, spec: Build, work: Path) -> None:
        """Raises `LeaksimError` unless the assembly gives the code that the sources give."""
        self.spec, self._work, self._spelling = spec, work, Spelling()
        self.units: list[Unit] = []
        self.sources: list[Unit | Path] = []
        """In the order of linking. What could not be expanded stays a path."""
        self.left_alone: dict[Path, str] = {}
        elf, objects = build_in(spec, self._folder())
        if objects.keys() - {source.resolve() for source in spec.sources}:
            # Shares pass through memcpy too, so the one that leaksim supplies becomes part of the program.
            elf, _ = build_in(replace(spec, sources=tuple(objects.values())), self._folder())
        self.original = load_image(elf, core=spec.core, keep=spec.keep)
        for source, compiled in objects.items():
            self._add(source, compiled)
        if not any(True for unit in self.units for _ in unit.blocks):
            reasons = "".join(f" {source.name}: {why}." for source, why in self.left_alone.items())
            raise LeaksimError(f"none of the sources gives code that can be edited.{reasons}")
        self.statements = [s for unit in self.units for block in unit.blocks for s in block.statements]
        for number, statement in enumerate(self.statements):
            statement.number = number
        self._tie(self._reassembled())

    def _add(self, source: Path, compiled: Path) -> None:
        stem = re.sub(r"[^\w.-]", "_", source.stem, flags=re.ASCII)
        taken = {unit.name.lower() for unit in self.units}
        name = next(
            n for k in range(1, len(taken) + 2) if (n := f"{stem}{f'-{k}' * (k > 1)}.s").lower() not in taken
        )
        try:
            if source.suffix not in SOURCE_SUFFIXES:
                raise NotExpandable("it is prebuilt. Give its source")
            self.units.append(expand(compiled, source, name, self.spec.core, self.spec.keep))
            self.sources.append(self.units[-1])
        except NotExpandable as error:
            self.left_alone[source] = str(error)
            self.sources.append(source)

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._work))

    def rows(self, *, marked: bool = False) -> dict[str, list[Row]]:
        return {
            unit.name: Writer(self.spec.core, self._spelling, marked=marked).rows(unit) for unit in self.units
        }

    def paths_in(self, folder: Path) -> tuple[Path, ...]:
        return tuple(folder / source.name if isinstance(source, Unit) else source for source in self.sources)

    def build(self, folder: Path | None = None, flags: Sequence[str] = (), *, marked: bool = False) -> Image:
        """Writes the assembly as it is now, and builds it."""
        folder = folder or self._folder()
        spec = replace(self.spec, sources=self.paths_in(folder), flags=(*self.spec.flags, "-g", *flags))
        for attempt in range(_MOST_ATTEMPTS, 0, -1):
            rows = self.rows(marked=marked)
            for name, listed in rows.items():
                (folder / name).write_text(text_of(listed), encoding="utf-8")
            try:
                return load_image(build_in(spec, self._folder())[0], core=spec.core, keep=spec.keep)
            except ToolError as error:
                refused = list(_refused(error.output, rows))
                if not refused or attempt == 1:
                    raise LeaksimError(
                        f"the expanded assembly does not build, so nothing was written.\n{error}"
                    ) from None
                self._respell(refused)
        raise AssertionError

    def _respell(self, refused: Sequence[Line]) -> None:
        for origin in {line.origin for line in refused}:
            if origin.form.target or origin.form.text.startswith("tbb"):
                self._spelling.far[origin] = self._spelling.far.get(origin, 0) + 1
            else:
                self._spelling.raw.add(origin)
                origin.form.plain = ""

    def _reassembled(self) -> Image:
        """With a symbol for each statement."""
        while True:
            image = self.build(marked=True)
            if _contents(image) == _contents(self.original):
                return image
            others = {
                s for s in self.statements if not s.form.target and _is_misspelt(s, image)
            } - self._spelling.raw
            if not others:
                raise LeaksimError(
                    "the expanded assembly does not reassemble to the same code, so it cannot be repaired. "
                    f"It first differs at {self.original.describe(_first_difference(self.original, image))}."
                )
            self._spelling.raw |= others

    def _tie(self, marked: Image) -> None:
        """The linker has dropped what is unused, and may have shortened calls."""
        lifter = lifter_for(self.spec.core)
        for block in (block for unit in self.units for block in unit.blocks):
            names = [
                *(f"{MARK}{s.number}" for s in block.statements),
                f"{MARK}{block.statements[-1].number}_end",
            ]
            if not all(name in marked.symbols for name in names):
                continue
            lifted: dict[int, Instruction] = {}
            for statement, (start, end) in zip(
                block.statements, pairwise(marked.symbols[n].address for n in names), strict=True
            ):
                addresses = []
                while start < end and statement.form.lifted:
                    if start not in lifted:
                        found = lifter.lift(start, self.original.read(start, LOOKAHEAD), block.function.thumb)
                        lifted |= {instruction.address: instruction for instruction in found}
                    addresses.append(start)
                    start += lifted[start].size
                statement.addresses = tuple(addresses) if statement.form.lifted else (start,)
                statement.location = (
                    self.original.locate(statement.addresses[0]) if statement.addresses else None
                )
                _relink(statement, [lifted[a] for a in addresses if lifted[a].kind is not Kind.IT])

    def lines_by_address(self, image: Image, addresses: Sequence[int]) -> dict[int, tuple[Block, Line]]:
        """For an image that `build` has just made."""
        rows, found = self.rows(), {}
        blocks = {line: block for unit in self.units for block in unit.blocks for line in block.lines}
        for address in addresses:
            location = image.locate(address)
            listed = rows.get(Path(location.file or "").name, [])
            if location.line and location.line <= len(listed) and (line := listed[location.line - 1][1]):
                found[address] = blocks[line], line
        return found


def _relink(statement: Statement, lifted: Sequence[Instruction]) -> None:
    form = statement.form
    form.lifted = tuple(lifted)
    if form.target:
        reads, writes = reads_and_writes(lifted)
        form.reads, form.writes = form.reads | reads, form.writes | writes


def _refused(output: str, rows: dict[str, list[Row]]) -> Iterator[Line]:
    for name, number in re.findall(r"([\w.-]+\.s):(\d+):(?:\d+:)? [Ee]rror", output):
        listed = rows.get(name, [])
        if int(number) <= len(listed) and (line := listed[int(number) - 1][1]):
            yield line


def _contents(image: Image) -> list[tuple[int, int, bytes]]:
    """Without the file's own header, which some linkers load too."""
    return [(s.address, s.size, s.data[_header_size(s.data) :]) for s in image.segments]


def _header_size(data: bytes) -> int:
    return 52 if data.startswith(b"\x7fELF") else 0


def _is_misspelt(statement: Statement, image: Image) -> bool:
    mark = image.symbols.get(f"{MARK}{statement.number}")
    return (
        mark is not None
        and image.read(mark.address + 2 * statement.opens_it, len(statement.code)) != statement.code
    )


def _first_difference(original: Image, other: Image) -> int:
    for segment in original.segments:
        theirs = other.read(segment.address, len(segment.data))
        for offset in range(_header_size(segment.data), len(segment.data)):
            if segment.data[offset : offset + 1] != theirs[offset : offset + 1]:
                return segment.address + offset
    return original.segments[-1].address
