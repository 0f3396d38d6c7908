"""Finds symbols by name and by address."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from leaksim.base.errors import LeaksimError, suggestion
from leaksim.target.load.endings import LOOK_BACK, falls_through
from leaksim.target.load.image import Segment, Symbol
from leaksim.target.load.limits import ADDRESS_SPACE
from leaksim.target.load.memory import read_memory
from leaksim.target.load.spans import Spans

if TYPE_CHECKING:
    from leaksim.target.load.elf import ElfSymbol


class SymbolTable:
    """`state` is the letter of the mapping symbol for code that has none: t, a, or x for RISC-V."""

    def __init__(
        self, path: Path, entries: Sequence[ElfSymbol], segments: Sequence[Segment], state: str
    ) -> None:
        self._path = path
        self._segments = segments
        self._default_state = state
        self._entries = entries
        self._visible = [entry for entry in entries if not entry.is_internal]
        self._candidates: dict[str, list[ElfSymbol]] = defaultdict(list)
        for entry in self._visible:
            self._candidates[entry.name].append(entry)
        self.by_name = {
            name: max(group, key=lambda entry: entry.is_global).symbol
            for name, group in self._candidates.items()
            if any(entry.is_global for entry in group) or len({e.symbol.address for e in group}) == 1
        }

    def named(self, name: str) -> Symbol:
        if symbol := self.by_name.get(name):
            return symbol
        if name in self._candidates:
            places = ", ".join(f"{entry.symbol.address:#010x}" for entry in self._candidates[name][:8])
            raise LeaksimError(
                f"'{name}' is ambiguous: {self._path.name} has local symbols of that name at {places}. "
                "Give the address of the one that you mean."
            )
        if not self._visible:
            raise LeaksimError(
                f"cannot find '{name}': {self._path.name} has no symbols, as it is stripped or is not an ELF "
                "file. Use the ELF file from before stripping, or give an address such as 0x08000100."
            )
        copies = sorted(known for known in self._candidates if known.startswith(f"{name}."))
        fix = f" The compiler made '{copies[0]}' of it." if copies else suggestion(name, self._candidates)
        fix = fix or " If it is static or unused, the compiler or linker may have removed it."
        raise LeaksimError(f"{self._path.name} has no symbol '{name}'.{fix}")

    def is_local(self, name: str) -> bool:
        return not any(entry.is_global for entry in self._candidates.get(name, ()))

    def state(self, address: int) -> str:
        return self._states.at(address) or self._default_state

    def owner(self, address: int) -> Symbol | None:
        """The function, object or labelled piece of code or data that covers an address."""
        return self._sized.at(address) or self._unsized.at(address)

    @cached_property
    def has_locals(self) -> bool:
        return not all(entry.is_global for entry in self._entries)

    def source_at(self, address: int) -> tuple[str, int] | None:
        """The name of the file that some code comes from, and where the first code of that file is."""
        return self._sources.at(address)

    def could_be_code(self, start: int, end: int) -> bool:
        """False for the debug information of code that the linker discarded, which it moves to address 0."""
        if not any(s.executable and s.address <= start < s.address + s.size for s in self._segments):
            return False
        if start or not self._visible:
            return True
        first = self.owner(0)
        # Code before the first label has a mapping symbol alone.
        is_code = first.kind != "object" if first else any(mark[0] == 0 for mark in self._mapping_symbols)
        if not is_code or self._data.at(0):
            return False
        last = self.owner(end - 1)
        return last is not None and (not last.size or last.address + last.size == end)

    @cached_property
    def _placed(self) -> list[ElfSymbol]:
        """By address, and at one address with the best name last."""
        placed = [entry for entry in self._visible if entry.symbol.address < (entry.section_end or 0)]
        return sorted(
            placed, key=lambda e: (e.symbol.address, e.symbol.kind != "label", e.is_global, e.name[0] != "_")
        )

    @cached_property
    def _sized(self) -> Spans[Symbol]:
        symbols = [entry.symbol for entry in self._placed]
        return Spans((symbol.address, symbol.address + symbol.size, symbol) for symbol in symbols)

    @cached_property
    def _unsized(self) -> Spans[Symbol]:
        return Spans(self._unsized_spans())

    def _unsized_spans(self) -> Iterator[tuple[int, int, Symbol]]:
        """A symbol without a size reaches to the next one, unless that only labels a place in its code."""
        best = [[*group][-1] for _, group in groupby(self._placed, lambda entry: entry.symbol.address)]
        limits = [entry.symbol.address for entry in best[1:]] + [ADDRESS_SPACE]
        current, reached = None, None
        for entry, limit in zip(best, limits, strict=False):
            start = entry.symbol.address
            if self._sized.at(start):
                continue
            if current is None or reached != start or not self._is_inner_label(entry, current.address):
                current = entry.symbol
            end = entry.section_end or 0
            reached = limit if limit < end else None
            yield start, min(limit, end), current

    def _is_inner_label(self, entry: ElfSymbol, reach: int) -> bool:
        """Whether the code that starts at `reach` runs on into this local label."""
        address = entry.symbol.address
        if (
            entry.is_global
            or entry.symbol.kind != "label"
            or self._data.at(address - 1)
            or self._data.at(address)
        ):
            return False
        if not self.could_be_code(address, address + 2):
            return False
        start = max(reach, address - LOOK_BACK)
        return falls_through(read_memory(self._segments, start, address - start), self.state(address))

    @cached_property
    def _mapping_symbols(self) -> list[tuple[int, int, str]]:
        return [
            (entry.symbol.address, entry.section_end, entry.name[1])
            for entry in self._entries
            if entry.name[:2] in ("$a", "$t", "$x", "$d") and entry.section_end is not None
        ]

    @cached_property
    def _sources(self) -> Spans[tuple[str, int] | None]:
        marks = [e for e in self._entries if e.name[:2] in ("$a", "$t", "$x") and e.section_end is not None]
        firsts = {entry.source: entry.symbol.address for entry in reversed(marks)}
        return Spans(
            (e.symbol.address, e.section_end or 0, e.source and (e.source[1], firsts[e.source]))
            for e in marks
        )

    @cached_property
    def _data(self) -> Spans[bool]:
        # Code goes last, so that it wins where an empty piece of data has the same address.
        marks = sorted(self._mapping_symbols, key=lambda mark: mark[2] != "d")
        return Spans((start, end, letter == "d") for start, end, letter in marks)

    @cached_property
    def _states(self) -> Spans[str]:
        if self._default_state == "x":
            return Spans(())
        functions = [
            (entry.symbol.address, entry.section_end or 0, "t" if entry.thumb else "a")
            for entry in self._entries
            if entry.symbol.kind == "function"
        ]
        return Spans(functions + [mark for mark in self._mapping_symbols if mark[2] in "at"])
