"""What the linker's input files define and call."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from leaksim.base.cores import Core
from leaksim.base.errors import LeaksimError
from leaksim.target.load.attributes import uses_soft_float
from leaksim.target.load.elf import ElfFile
from leaksim.target.load.limits import read_file

_ARCHIVE_MAGIC = b"!<arch>\n"
_BITCODE_MAGIC = b"BC\xc0\xde"


class LinkerNames(NamedTuple):
    local: frozenset[str]
    exported: frozenset[str]
    called: frozenset[str]

    @property
    def defined(self) -> frozenset[str]:
        return self.local | self.exported


def _open(path: Path) -> ElfFile | None:
    """None for a file of another kind."""
    data = read_file(path)
    return ElfFile(path, data) if data.startswith(ElfFile.MAGIC) else None


def check_prebuilt(path: Path, core: Core) -> None:
    if path.suffix == ".a":
        # The linker would take any other file for a script.
        if not read_file(path).startswith(_ARCHIVE_MAGIC):
            raise LeaksimError(f"{path} is not an archive that holds its object files. Make it with 'ar rc'.")
    elif (elf := _open(path)) is None or not elf.is_object:
        raise LeaksimError(
            f"{path} is not an unlinked ELF object file. Compile it with -c and without -flto."
        )
    else:
        elf.check_core(core)


def is_soft_float(path: Path) -> bool:
    elf = _open(path)
    return elf is not None and uses_soft_float(elf)


def check_compiled(path: Path, source: Path) -> None:
    if not path.is_file() or not path.read_bytes().startswith((ElfFile.MAGIC, _BITCODE_MAGIC)):
        raise LeaksimError(
            f"the compiler made no object file of {source.name}. Remove flags such as -E and -S."
        )


def survey(paths: Sequence[Path]) -> LinkerNames:
    """Archives and the bitcode of link-time optimisation are passed over."""
    files = [elf for path in paths if path.suffix != ".a" and (elf := _open(path))]
    symbols = [symbol for elf in files for symbol in elf.symbols if not symbol.is_internal]
    return LinkerNames(
        frozenset(symbol.name for symbol in symbols if not symbol.is_global),
        frozenset(symbol.name for symbol in symbols if symbol.is_global),
        frozenset(name for elf in files for name in elf.called()),
    )
