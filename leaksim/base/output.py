"""Writes files whole or not at all."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from leaksim.base.errors import LeaksimError
from leaksim.base.file_kinds import PREBUILT_SUFFIXES, SOURCE_SUFFIXES, is_elf

_FIRMWARE_SUFFIXES = (*SOURCE_SUFFIXES, *PREBUILT_SUFFIXES, ".h", ".hex", ".inc", ".ld", ".py")
"""What a scenario may read without the command naming it."""


def check_destinations(outputs: Iterable[Path], inputs: Iterable[str | Path] = ()) -> None:
    """Each output can be written, and replaces no input, no other output and no firmware."""
    # Unlike Path's, this test takes any text, and an input may be no path at all.
    taken = {os.path.realpath(name) for name in inputs if os.path.isfile(name)}  # noqa: PTH113
    for path in outputs:
        check_writable(path)
        if _is_firmware(path):
            raise LeaksimError(
                f"cannot write {path}: that would overwrite firmware or its source. Name another file."
            )
        if os.path.realpath(path) in taken and not path.is_char_device():
            raise LeaksimError(f"cannot write {path}: this command already uses it. Name another file.")
        taken.add(os.path.realpath(path))


def check_writable(path: Path) -> None:
    """Fails before a long run, not after it."""
    try:
        if path.is_dir():
            raise LeaksimError(f"cannot write {path}: it is a folder. Name a file.")
        if _is_stream(path):
            return
        folder = path.resolve().parent
        if not folder.is_dir():
            raise LeaksimError(f"cannot write {path}: the folder {path.parent} does not exist.")
    except OSError as error:
        raise _unwritable(path, error) from None
    if not os.access(folder, os.W_OK):
        raise LeaksimError(f"cannot write {path}: no permission for {path.parent}.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the final name only when the block ends without an error."""
    check_writable(path)
    final = path.resolve()
    partial = final.with_name(f".{final.name[:64]}.{secrets.token_hex(4)}.partial")
    try:
        if _is_stream(path):
            yield path
            return
        try:
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            if final.exists():
                shutil.copymode(final, partial)
            partial.replace(final)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from None


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def json_text(data: object) -> str:
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def _is_firmware(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and (path.resolve().suffix in _FIRMWARE_SUFFIXES or is_elf(path))
    return False


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, must be written to and never replaced."""
    special = path.parts[:2] in (("/", "dev"), ("/", "proc")) and path.parts[2:3] != ("shm",)
    return special or path.is_fifo() or path.is_char_device() or path.is_block_device()


def _unwritable(path: Path, error: OSError) -> LeaksimError:
    return LeaksimError(f"cannot write {path}: {error.strerror or error}.")
