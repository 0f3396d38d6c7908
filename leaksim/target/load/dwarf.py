"""Finds the compilation unit that describes an address, and reads no other."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from elftools.elf.constants import SH_FLAGS

from leaksim.target.load.dwarf_unit import CompilationUnit, Damage
from leaksim.target.load.elf import ElfFile
from leaksim.target.load.image import Location, Making
from leaksim.target.load.limits import FILE_LIMIT
from leaksim.target.load.spans import Spans
from leaksim.target.load.symbols import SymbolTable

_NOWHERE = Location(None, None, None)
_FIRST_BATCH = 8
_COMPILED = re.compile(
    r"(?i)\.(c|cc|cpp|cxx|c\+\+|ii?|rs|zig|ll)$|-cgu\.\d+$|^(|<artificial>|<stdin>|ld-temp\.o)$"
)
"""The last names are those of link-time optimisation."""
_SIGNATURE = re.compile(rb"GCC: |clang version ")


class DebugInfo:
    """Broken debug information only costs source lines, and a warning."""

    def __init__(self, elf: ElfFile, table: SymbolTable) -> None:
        self._elf = elf
        self._table = table
        self._damage = Damage()
        self._units: dict[int, CompilationUnit | None] = {}
        self._extents: list[tuple[int, int, tuple[int, int]]] = []
        self._index: Spans[tuple[int, int]] = Spans(())
        self._unread = self._batches()

    @property
    def is_damaged(self) -> bool:
        """Of what has been read so far."""
        return self._damage.seen

    def locate(self, address: int) -> Location:
        unit = self._unit_at(address)
        return unit.locate(address) if unit else _NOWHERE

    def subprogram(self, address: int) -> Any:
        """The entry of the compiled function that starts there, or None."""
        unit = self._unit_at(address)
        return unit.subprogram(address) if unit else None

    def making(self, address: int) -> Making:
        unit = self._unit_at(address)
        making = unit.making(address) if unit else Making.UNKNOWN
        if making in (Making.WRITTEN, Making.UNKNOWN) and self._is_from_a_compiler(address, unit):
            return Making.REASSEMBLED if unit else Making.COMPILED
        return making

    def _is_from_a_compiler(self, address: int, unit: CompilationUnit | None) -> bool:
        """A compiler names its source in the symbol table. Without local symbols, any assembly may be its."""
        if not self._table.has_locals:
            return unit is not None
        if unit is not None and self._has_nameless_output:
            return True
        # lld lists an object that names no source under the name of the one before it.
        source, first = self._table.source_at(address) or (None, 0)
        return source is not None and bool(_COMPILED.search(source)) and self._unit_at(first) is unit

    @cached_property
    def _has_nameless_output(self) -> bool:
        """A compiler signed the file, and yet no source, unit or piece of code in it can be its work."""
        comments = (s for s in self._elf.sections if self._elf.section_name(s) == ".comment")
        if not any(_SIGNATURE.search(self._elf.contents(section)) for section in comments):
            return False
        if any(map(_COMPILED.search, filter(None, self._elf.sources))):
            return False
        code = [entry.symbol.address for entry in self._elf.symbols if entry.symbol.kind == "function"]
        return all((unit := self._unit_at(at)) and unit.making(at) is Making.WRITTEN for at in code)

    def _unit_at(self, address: int) -> CompilationUnit | None:
        found = self._index.at(address)
        # A range that starts at 0 may be of discarded code, so any other unit has the better claim.
        while (found is None or found[0] == 0) and (batch := next(self._unread, None)) is not None:
            live = [extent for extent in batch if self._is_live(*extent)]
            self._extents += [(start, end, (start, offset)) for start, end, offset in live]
            self._index = Spans(self._extents)
            found = self._index.at(address)
        return self._unit(found[1]) if found else None

    def _is_live(self, start: int, end: int, offset: int) -> bool:
        if not self._table.could_be_code(start, end):
            return False
        return start != 0 or bool((unit := self._unit(offset)) and unit.locate(0).file)

    def _batches(self) -> Iterator[list[tuple[int, int, int]]]:
        """(start, end, offset of the unit), in batches that double so that indexing them stays cheap."""
        if self._dwarf is None:
            return
        listed = []
        with self._damage:
            ranges = self._dwarf.get_aranges()
            entries = ranges.entries if ranges else ()
            listed = [(e.begin_addr, e.begin_addr + e.length, e.info_offset) for e in entries]
        yield listed
        known = {offset for _, _, offset in listed}
        batch: list[tuple[int, int, int]] = []
        with self._damage:
            for header in self._dwarf.iter_CUs():
                if header.cu_offset not in known and (unit := self._unit(header.cu_offset)):
                    batch += [(start, end, header.cu_offset) for start, end in unit.extents()]
                if len(batch) >= max(_FIRST_BATCH, len(self._extents)):
                    yield batch
                    batch = []
        yield batch

    def _unit(self, offset: int) -> CompilationUnit | None:
        if offset not in self._units:
            self._units[offset] = None
            with self._damage:
                self._units[offset] = CompilationUnit(
                    self._dwarf.get_CU_at(offset), self._table, self._elf.path.parent, self._damage
                )
        return self._units[offset]

    @cached_property
    def _dwarf(self) -> Any:
        if not any(
            self._elf.section_name(s).endswith("debug_info") and s["sh_size"] for s in self._elf.sections
        ):
            return None
        with self._damage:
            if all(self._unpacked_size(section) <= FILE_LIMIT for section in self._elf.sections):
                return self._elf.parsed.get_dwarf_info(relocate_dwarf_sections=False, follow_links=False)
        self._damage.seen = True
        return None

    def _unpacked_size(self, section: Any) -> int:
        if section["sh_flags"] & SH_FLAGS.SHF_COMPRESSED:
            return int.from_bytes(self._elf.contents(section)[4:8], "little")
        return int(section["sh_size"])
