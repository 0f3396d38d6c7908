"""The `Image` that the loaders return."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING

from leaksim.base.cores import Core, Family
from leaksim.target.load.image import Location, Making, Segment, Startup, Symbol
from leaksim.target.load.memory import read_memory
from leaksim.target.load.symbols import SymbolTable

if TYPE_CHECKING:
    from leaksim.target.load.dwarf import DebugInfo


@dataclass(frozen=True, eq=False)
class Firmware:
    path: Path
    sha256: str
    core: Core
    segments: tuple[Segment, ...] = field(repr=False)
    table: SymbolTable = field(repr=False)
    debug: DebugInfo | None = field(default=None, repr=False)
    startup: Startup = field(default_factory=Startup, repr=False)
    is_core_assumed: bool = False
    _locations: dict[int, Location] = field(default_factory=dict, init=False, repr=False)

    @property
    def warnings(self) -> Mapping[str, str]:
        found = {}
        if self.is_core_assumed:
            found["assumed-core"] = (
                f"{self.path.name} has no attributes that name its architecture, so {self.core.name} "
                "was assumed. If it is for another core, give that as 'core' or with --core."
            )
        if self.debug and self.debug.is_damaged:
            found["debug-information"] = (
                f"the debug information in {self.path.name} cannot all be read, so source lines may be "
                "missing. Build it again with -g, and without -gz or -gsplit-dwarf."
            )
        return found

    @property
    def symbols(self) -> Mapping[str, Symbol]:
        return MappingProxyType(self.table.by_name)

    def symbol(self, name: str) -> Symbol:
        return self.table.named(name)

    def is_thumb(self, address: int) -> bool:
        if self.core.family is Family.ARM_A:
            return address % 4 != 0 or self.table.state(address) == "t"
        return self.core.is_arm

    def read(self, address: int, size: int) -> bytes:
        return read_memory(self.segments, address, size)

    def locate(self, address: int) -> Location:
        if address not in self._locations:
            self._locations[address] = self._locate(address)
        return self._locations[address]

    def _locate(self, address: int) -> Location:
        location = self.debug.locate(address) if self.debug else Location(None, None, None)
        if location.function is None and (owner := self.table.owner(address)):
            return replace(location, function=owner.name)
        return location

    def making(self, address: int) -> Making:
        return self.debug.making(address) if self.debug else Making.UNKNOWN

    def describe(self, address: int) -> str:
        owner = self.table.owner(address)
        if owner is None:
            return f"{address:#010x}"
        return owner.name if address == owner.address else f"{owner.name}+{address - owner.address:#x}"
