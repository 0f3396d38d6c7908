"""Firmware as the rest of leaksim sees it, whatever file it came from."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

from leaksim.base.cores import Core


@dataclass(frozen=True, slots=True)
class Segment:
    """Memory that the file defines. Bytes beyond `data`, up to `size`, are zero."""

    address: int
    size: int
    data: bytes
    writable: bool
    executable: bool


class Symbol(NamedTuple):
    name: str
    address: int
    """Without the Thumb bit."""
    size: int
    """0 when the file does not say."""
    kind: Literal["function", "object", "label"]


@dataclass(frozen=True, slots=True)
class Location:
    """Where an instruction comes from. What the file does not say is None."""

    function: str | None
    file: str | None
    """As short as the debug information allows: relative to the compilation's folder when inside it."""
    line: int | None
    path: Path | None = None
    """Where the source was when it was compiled."""
    inlined_in: tuple[Location, ...] = ()
    """The calls that it was inlined through, innermost first."""
    assembled: tuple[str, Path] | None = field(default=None, compare=False, repr=False)
    """The name and path of the source that the assembler was given. Clang tells it, and GNU as does not."""


class Routine(NamedTuple):
    """A function that start-up code calls."""

    name: str
    address: int
    arguments: tuple[int, ...] = ()


class ThreadBlock(NamedTuple):
    """The thread-local variables."""

    data: bytes
    alignment: int
    address: int | None
    """None if the file has no room for them."""


class Startup(NamedTuple):
    """What the firmware expects to have happened before `main`."""

    unpackers: tuple[Routine, ...] = ()
    constructors: tuple[Routine, ...] = ()
    thread_block: ThreadBlock | None = None
    ram: tuple[Segment, ...] = ()
    """What the unpackers fill."""
    gaps: tuple[str, ...] = ()
    """What leaksim cannot provide."""


class Making(Enum):
    """How some code was made, as far as the file tells. Only a compiler inlines."""

    WRITTEN = auto()
    """In assembly."""
    DESCRIBED = auto()
    """Compiled, and `locate` tells what was inlined there."""
    COMPILED = auto()
    """Without debug information."""
    REASSEMBLED = auto()
    """Compiled, but the debug information is of the compiler's output."""
    UNKNOWN = auto()


class Image(Protocol):
    @property
    def path(self) -> Path: ...

    @property
    def sha256(self) -> str: ...

    @property
    def core(self) -> Core: ...

    @property
    def segments(self) -> tuple[Segment, ...]: ...

    @property
    def symbols(self) -> Mapping[str, Symbol]: ...

    @property
    def startup(self) -> Startup: ...

    @property
    def warnings(self) -> Mapping[str, str]:
        """By kind. Damaged debug information shows once `locate` has met it."""

    def symbol(self, name: str) -> Symbol:
        """Raises `LeaksimError` for a name that is unknown (offering the nearest) or ambiguous."""

    def is_thumb(self, address: int) -> bool: ...

    def read(self, address: int, size: int) -> bytes:
        """Initial memory; shorter than `size` where it ends."""

    def locate(self, address: int) -> Location: ...

    def making(self, address: int) -> Making: ...

    def describe(self, address: int) -> str:
        """Any address as `symbol+0x10`, or in hex when no symbol covers it."""
