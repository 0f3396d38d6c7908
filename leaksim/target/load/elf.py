"""Reads an ELF file's headers, segments and symbol table, and trusts none of their sizes."""

from __future__ import annotations

import io
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from elftools.elf.constants import P_FLAGS, SH_FLAGS
from elftools.elf.elffile import ELFFile

from leaksim.base.cores import Core
from leaksim.base.errors import LeaksimError
from leaksim.target.load.image import Segment, Symbol
from leaksim.target.load.limits import check_memory, inside, overlap

_HEADER_SIZE = 52
_MACHINES = {3: "x86", 8: "MIPS", 20: "PowerPC", 40: "Arm", 62: "x86-64", 83: "AVR", 94: "Xtensa"}
_MACHINES |= {105: "MSP430", 183: "AArch64", 243: "RISC-V"}
_SUPPORTED = (
    "leaksim runs 32-bit little-endian Arm and RISC-V firmware: build it with a cross-compiler for one."
)

# Symbols and relocations are unpacked directly, as pyelftools needs a second for each 30,000.
_SYMBOL = struct.Struct("<IIIBBH")
_FUNCTION, _FILE = 2, 4
_UNDEFINED = 0
_SPECIAL_SECTIONS = 0xFF00  # constants and common blocks
_LONGEST_NAME = 4096
_ARM_CALLS = {1, 10, 28, 29, 30, 51, 102}  # PC24, THM_CALL, CALL, JUMP24 and THM_JUMP24, 19 and 11
_RISCV_CALLS = {17, 18, 19, 45}  # JAL, CALL, CALL_PLT and RVC_JUMP


class ElfSymbol(NamedTuple):
    symbol: Symbol
    is_global: bool
    thumb: bool
    section_end: int | None
    """None for a constant, which lies in no section."""
    source: tuple[int, str] | None = None
    """For a local symbol: the number and name of the file symbol that it follows."""

    @property
    def name(self) -> str:
        return self.symbol.name

    @property
    def is_internal(self) -> bool:
        """Whether it is a mapping symbol or a temporary label."""
        return self.name.startswith(("$", ".L"))


class ElfFile:
    MAGIC = b"\x7fELF"

    def __init__(self, path: Path, data: bytes) -> None:
        self.path = path
        self.data = data
        self._need(0, _HEADER_SIZE)
        self.is_arm = self._check_machine() == "Arm"
        with self._parsing():
            self.parsed = ELFFile(io.BytesIO(data))
        self.is_object = self.parsed["e_type"] == "ET_REL"
        self.sections = self._table("sh", self.parsed.structs.Elf_Shdr)

    def damaged(self, reason: str) -> LeaksimError:
        return LeaksimError(f"{self.path} is a damaged ELF file: {reason}. Build or copy it again.")

    def check_core(self, core: Core) -> None:
        if core.is_arm != self.is_arm:
            raise LeaksimError(
                f"{self.path} is {'Arm' if self.is_arm else 'RISC-V'} code, which the core {core.name} "
                "cannot run. Choose another core, or another file."
            )

    def contents(self, section: Any) -> bytes:
        return self._bytes(section["sh_offset"], section["sh_size"])

    def section_name(self, section: Any) -> str:
        start = section["sh_name"]
        return self._section_names[start : start + _LONGEST_NAME].partition(b"\0")[0].decode(errors="replace")

    def segments(self) -> tuple[Segment, ...]:
        headers = self._program_headers
        if self.parsed["e_type"] != "ET_EXEC" or any(h["p_type"] == "PT_INTERP" for h in headers):
            raise LeaksimError(
                f"{self.path} is not a statically linked program. Link it with -static -no-pie, not -shared."
            )
        loaded = [h for h in headers if h["p_type"] == "PT_LOAD" and h["p_memsz"]]
        check_memory(self.path, [(h["p_vaddr"], h["p_memsz"]) for h in loaded])
        segments = [self._segment(header) for header in loaded]
        segments += self._sections_outside(segments)
        filled = sorted((s.address, s.address + len(s.data)) for s in segments if s.data)
        for (_, end), (start, _) in pairwise(filled):
            if start < end:
                raise LeaksimError(
                    f"{self.path} has two segments at {start:#010x}. Link it without overlays, "
                    "or build it again if it is damaged."
                )
        # Start-up code copies initial data from its load address.
        for header, segment in zip(loaded, segments[: len(loaded)], strict=True):
            copy = Segment(header["p_paddr"], len(segment.data), segment.data, False, False)
            if copy.size and not any(overlap(copy, other) for other in segments):
                segments.append(copy)
        check_memory(self.path, [(segment.address, segment.size) for segment in segments])
        return tuple(sorted(segments, key=lambda segment: segment.address))

    @cached_property
    def symbols(self) -> tuple[ElfSymbol, ...]:
        """Every defined symbol that has a name, mapping symbols included."""
        ends = {
            index: section["sh_addr"] + section["sh_size"]
            for index, section in enumerate(self.sections)
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
        }
        # An absolute symbol without a type is a constant, unless the file gives all places that way.
        all_absolute = not any(index in ends for *_, index in self._symbol_table)
        found, source = [], None
        for number, (name, value, size, info, index) in enumerate(self._symbol_table):
            kind, is_global = info & 15, info >> 4 != 0
            source = (number, name) if kind == _FILE else source
            if (
                not name
                or kind > _FUNCTION
                or index == _UNDEFINED
                or (index not in ends and index < _SPECIAL_SECTIONS)
            ):
                continue
            thumb = self.is_arm and kind == _FUNCTION and bool(value & 1)
            symbol = Symbol(name, value - thumb, size, ("label", "object", "function")[kind])
            # GNU ld's own script defines `_stack` in a section that starts far above it.
            is_inside = index in ends and symbol.address >= self.sections[index]["sh_addr"]
            end = ends[index] if is_inside else None
            if end is None and (kind == _FUNCTION or all_absolute):
                end = self._end_of_segment(symbol.address)
            found.append(ElfSymbol(symbol, is_global, thumb, end, None if is_global else source))
        return tuple(found)

    @property
    def sources(self) -> list[str]:
        """The names in its file symbols."""
        return [name for name, _, _, info, _ in self._symbol_table if info & 15 == _FILE]

    def called(self) -> set[str]:
        """The functions that an object file calls and does not define."""
        calls = _ARM_CALLS if self.is_arm else _RISCV_CALLS
        indices = set()
        for section in self.sections:
            if layout := {"SHT_REL": "<4xI", "SHT_RELA": "<4xI4x"}.get(section["sh_type"]):
                entries = self._records(section, struct.Struct(layout))
                indices |= {info >> 8 for (info,) in entries if info & 0xFF in calls}
        return {row[0] for n, row in enumerate(self._symbol_table) if n in indices and row[4] == _UNDEFINED}

    @cached_property
    def _symbol_table(self) -> list[tuple[str, int, int, int, int]]:
        table = next((section for section in self.sections if section["sh_type"] == "SHT_SYMTAB"), None)
        if table is None:
            return []
        if table["sh_link"] >= len(self.sections):
            raise self.damaged("its symbols have no names")
        names = self.contents(self.sections[table["sh_link"]])

        def name_at(start: int) -> str:
            end = names.find(0, start, start + _LONGEST_NAME)
            return names[start : max(start, end)].decode(errors="replace")

        rows = self._records(table, _SYMBOL)
        return [(name_at(start), value, size, info, index) for start, value, size, info, _, index in rows]

    def _sections_outside(self, segments: Sequence[Segment]) -> list[Segment]:
        """Keil's and IAR's segments hold only what is flashed, and leave RAM to the section headers."""
        sections = [s for s in self.sections if s["sh_flags"] & SH_FLAGS.SHF_ALLOC and s["sh_size"]]
        filled = [replace(segment, size=len(segment.data)) for segment in segments]
        found: list[Segment] = []
        for section in sections:
            flags, has_data = section["sh_flags"], section["sh_type"] != "SHT_NOBITS"
            rights = bool(flags & SH_FLAGS.SHF_WRITE), bool(flags & SH_FLAGS.SHF_EXECINSTR)
            place = Segment(section["sh_addr"], section["sh_size"], b"", *rights)
            if has_data and not any(overlap(place, other) for other in filled):
                check_memory(self.path, [(s.address, s.size) for s in (*found, place)])
                found.append(replace(place, data=self.contents(section)))
            elif not (has_data or flags & SH_FLAGS.SHF_TLS or any(inside(place, s) for s in segments)):
                found.append(place)
        return found

    @cached_property
    def _section_names(self) -> bytes:
        index = self.parsed["e_shstrndx"]
        if index >= len(self.sections):
            return b""
        start = self.sections[index]["sh_offset"]
        return self.data[start : start + self.sections[index]["sh_size"]]

    def _end_of_segment(self, address: int) -> int | None:
        spans = ((h["p_vaddr"], h["p_memsz"]) for h in self._program_headers if h["p_type"] == "PT_LOAD")
        return next((start + size for start, size in spans if start <= address < start + size), None)

    @cached_property
    def _program_headers(self) -> list[Any]:
        return self._table("ph", self.parsed.structs.Elf_Phdr)

    def _records(self, section: Any, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
        data = self.contents(section)
        if len(data) % layout.size:
            raise self.damaged("a table ends in the middle of an entry")
        return layout.iter_unpack(data)

    def _check_machine(self) -> str:
        width, order = self.data[4:6]
        if width not in (1, 2) or order not in (1, 2):
            raise self.damaged("its header is not valid")
        number = int.from_bytes(self.data[18:20], "little" if order == 1 else "big")
        machine = _MACHINES.get(number, f"machine type {number}")
        if width == 2 or order == 2 or machine not in ("Arm", "RISC-V"):
            form = f"{32 * width}-bit{' big-endian' if order == 2 else ''}"
            raise LeaksimError(f"{self.path} is a {form} ELF file for {machine}. {_SUPPORTED}")
        return machine

    def _table(self, prefix: str, layout: Any) -> list[Any]:
        start, count, size = (self.parsed[f"e_{prefix}{field}"] for field in ("off", "num", "entsize"))
        if count and size != layout.sizeof():
            raise self.damaged("its headers have the wrong size")
        table = self._bytes(start, count * size)
        with self._parsing():
            return [layout.parse(table[n * size : (n + 1) * size]) for n in range(count)]

    def _segment(self, header: Any) -> Segment:
        if header["p_filesz"] > header["p_memsz"]:
            raise self.damaged("a segment holds more than its size")
        data, flags = self._bytes(header["p_offset"], header["p_filesz"]), header["p_flags"]
        writable, executable = bool(flags & P_FLAGS.PF_W), bool(flags & P_FLAGS.PF_X)
        return Segment(header["p_vaddr"], header["p_memsz"], data, writable, executable)

    def _bytes(self, start: int, size: int) -> bytes:
        if size:
            self._need(start, size)
        return self.data[start : start + size]

    def _need(self, start: int, size: int) -> None:
        if start + size > len(self.data):
            raise self._truncated()

    def _truncated(self) -> LeaksimError:
        return LeaksimError(
            f"{self.path} is truncated or damaged: it ends after {len(self.data):,} bytes, "
            "before all that its headers describe. Build or copy it again."
        )

    @contextmanager
    def _parsing(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # pyelftools lets errors of every type escape
            (sections_start,) = struct.unpack_from("<I", self.data, 32)
            (count,) = struct.unpack_from("<H", self.data, 48)
            self._need(sections_start, count * 40)
            raise self.damaged("its headers cannot be read") from None
