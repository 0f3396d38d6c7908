"""Source lines and inlined calls in one compilation unit."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from leaksim.target.load.image import Location, Making
from leaksim.target.load.spans import Spans
from leaksim.target.load.symbols import SymbolTable

_ORIGIN_HOPS = 8
_DEEPEST_INLINING = 256
_ASSEMBLY = 0x8001  # DW_LANG_Mips_Assembler, which every assembler uses
_NO_FILE = (None, None)
_ESCAPED = re.compile(rb"\\3[0-7]{2}(?:\\2[0-7]{2})+")


class Damage:
    """Suppresses errors, and remembers that there was one. pyelftools raises errors of all types."""

    seen = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        self.seen |= isinstance(error, Exception)
        return isinstance(error, Exception)


class _Frame(NamedTuple):
    function: str | None
    callers: tuple[Location, ...]


def _value(entry: Any, name: str) -> Any:
    attribute = entry.attributes.get(f"DW_AT_{name}")
    return None if attribute is None else attribute.value


def _text(value: object) -> str:
    return os.fsdecode(value).encode(errors="replace").decode() if isinstance(value, bytes) else ""


def _unescaped(path: object) -> object:
    """Clang's assembler keeps the octal escapes that the preprocessor writes for a name beyond ASCII."""
    if not isinstance(path, bytes):
        return path
    return _ESCAPED.sub(lambda run: run[0].decode("unicode_escape").encode("latin-1"), path)


def _join(*parts: object) -> str:
    """Joins the paths of the machine that compiled, which may run another system than this one."""
    joined = ""
    for part in parts:
        text = _text(_unescaped(part)).replace("\\", "/")
        joined = text if re.match(r"[A-Za-z]:/", text) else posixpath.join(joined, text)
    return posixpath.normpath(joined)


def _function_name(entry: Any) -> str | None:
    for _ in range(_ORIGIN_HOPS):
        if name := _text(_value(entry, "name")):
            return name
        links = [
            link for link in ("DW_AT_abstract_origin", "DW_AT_specification") if link in entry.attributes
        ]
        if not links:
            break
        entry = entry.get_DIE_from_attribute(links[0])
    return None


class CompilationUnit:
    """`folder` stands in for a compilation folder that the unit gives as a relative path."""

    def __init__(self, unit: Any, table: SymbolTable, folder: Path, damage: Damage) -> None:
        self._damage = damage
        self._unit = unit
        self._top = unit.get_top_DIE()
        self._table = table
        self._folder = folder
        self._subprograms: dict[int, Any] = {}

    def extents(self) -> list[tuple[int, int]]:
        with self._damage:
            if ranges := self._ranges(self._top):
                return ranges
        if self._top.has_children and not any(
            f"DW_AT_{n}" in self._top.attributes for n in ("low_pc", "ranges")
        ):
            # Some assemblers give no range for a unit with several sections.
            return [(rows[0].address, rows[-1].address) for rows in self._sequences()]
        return []

    def locate(self, address: int) -> Location:
        function, callers = self._frames.at(address) or (None, ())
        file, line = self._lines.at(address) or (None, None)
        # Keil and IAR have units without lines, but none with code.
        self._damage.seen |= function is not None and file is None and not any(self._sequences())
        # The rest of such a unit is in a .dwo file.
        self._damage.seen |= function is None and any("dwo_name" in str(n) for n in self._top.attributes)
        return self._location(function, file, line, callers)

    def subprogram(self, address: int) -> Any:
        is_compiled = _value(self._top, "language") != _ASSEMBLY
        return self._subprograms.get(address) if is_compiled and self._frames.at(address) else None

    def making(self, address: int) -> Making:
        if _value(self._top, "language") == _ASSEMBLY:
            return Making.WRITTEN
        return Making.DESCRIBED if self._frames.at(address) else Making.COMPILED

    def _location(
        self, function: str | None, file: object, line: object, callers: tuple[Location, ...] = ()
    ) -> Location:
        name, path = self._files.get(file, _NO_FILE) if isinstance(file, int) else _NO_FILE
        known = line if name and isinstance(line, int) and line > 0 else None
        assembled = self._files.get(0) if _value(self._top, "language") == _ASSEMBLY else None
        return Location(function, name, known, path, callers, assembled)

    @cached_property
    def _program(self) -> Any:
        with self._damage:
            return self._unit.dwarfinfo.line_program_for_CU(self._unit)
        return None

    @cached_property
    def _files(self) -> dict[int, tuple[str, Path]]:
        files = {}
        with self._damage:
            home = _value(self._top, "comp_dir")
            # The table's own version counts: GCC puts old tables in new units.
            first = 0 if self._program["version"] >= 5 else 1
            folders = dict(enumerate(self._program["include_directory"], first))
            folders[0] = b"" if home else folders.get(0)
            for index, entry in enumerate(self._program["file_entry"], first):
                full = _join(home, folders.get(entry.dir_index), entry.name)
                short = full.removeprefix(_join(home or folders[0]).rstrip("/") + "/")
                if entry.name:
                    files[index] = (short, self._folder / full)
        return files

    def _sequences(self) -> Iterator[list[Any]]:
        rows = []
        if _value(self._top, "stmt_list") is None:
            return
        with self._damage:
            rows = [entry.state for entry in self._program.get_entries() if entry.state is not None]
        start = 0
        for index, row in enumerate(rows):
            if row.end_sequence:
                if self._table.could_be_code(rows[start].address, row.address):
                    yield rows[start : index + 1]
                start = index + 1

    @cached_property
    def _lines(self) -> Spans[tuple[int, int]]:
        sequences = sorted(self._sequences(), key=lambda rows: rows[-1].address)
        # At most one sequence is really at 0. Those of discarded code that look real reach further.
        at_zero = [rows for rows in sequences if not rows[0].address][:1]
        if at_zero and _value(self._top, "language") != _ASSEMBLY and not self._frames.at(0):
            at_zero = []
        sequences = at_zero + [rows for rows in sequences if rows[0].address]
        return Spans(
            (row.address, following.address, (row.file, row.line))
            for rows in sequences
            for row, following in pairwise(rows)
        )

    @cached_property
    def _frames(self) -> Spans[_Frame]:
        spans: list[tuple[int, int, _Frame]] = []
        with self._damage:
            for span in self._walk():
                spans.append(span)
        return Spans(spans)

    def _walk(self) -> Iterator[tuple[int, int, _Frame]]:
        """Goes by offset, since pyelftools would follow a damaged sibling link for ever."""
        enclosing: list[_Frame | None] = [None] if self._top.has_children else []
        offset = self._top.offset + self._top.size
        while enclosing and offset < self._unit.cu_offset + self._unit.size:
            entry = self._unit.get_DIE_from_refaddr(offset)
            offset += max(1, entry.size)
            if entry.is_null():
                enclosing.pop()
                continue
            frame = enclosing[-1]
            if entry.tag == "DW_TAG_subprogram" or (entry.tag == "DW_TAG_inlined_subroutine" and frame):
                ranges = [extent for extent in self._ranges(entry) if self._is_live(entry, *extent)]
                frame = self._frame(entry, frame) if ranges else None
                if entry.tag == "DW_TAG_subprogram":
                    self._subprograms |= {start: entry for start, _ in ranges}
                if frame:
                    yield from ((start, end, frame) for start, end in ranges)
            if entry.has_children:
                enclosing.append(frame)

    def _is_live(self, entry: Any, start: int, end: int) -> bool:
        if entry.tag != "DW_TAG_subprogram":
            return True
        if start == 0 and (owner := self._table.owner(0)):
            return owner.name.partition(".")[0] == _function_name(entry) and self._table.could_be_code(0, end)
        return self._table.could_be_code(start, end)

    def _frame(self, entry: Any, caller: _Frame | None) -> _Frame:
        if entry.tag == "DW_TAG_subprogram" or caller is None:
            return _Frame(_function_name(entry), ())
        call = self._location(caller.function, _value(entry, "call_file"), _value(entry, "call_line"))
        return _Frame(_function_name(entry), (call, *caller.callers[:_DEEPEST_INLINING]))

    def _ranges(self, entry: Any) -> list[tuple[int, int]]:
        low, high, listed = (_value(entry, name) for name in ("low_pc", "high_pc", "ranges"))
        if listed is not None:
            return list(self._range_list(listed))
        if low is None or high is None:
            return []
        is_address = entry.attributes["DW_AT_high_pc"].form.startswith("DW_FORM_addr")
        # GNU as gives a Thumb function's address with its state bit.
        return [(low & ~1, (high if is_address else low + high) & ~1)]

    def _range_list(self, offset: int) -> Iterator[tuple[int, int]]:
        base = _value(self._top, "low_pc") or 0
        for item in self._unit.dwarfinfo.range_lists().get_range_list_at_offset(offset, cu=self._unit):
            if hasattr(item, "base_address"):
                base = item.base_address
            else:
                origin = 0 if item.is_absolute else base
                yield origin + item.begin_offset, origin + item.end_offset
