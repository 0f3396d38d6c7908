"""Writes files whole or not at all."""

from __future__ import annotations

import json
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from leaksim.errors import LeaksimError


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


def _is_stream(path: Path) -> bool:
    """A pipe or a device, such as /dev/stdout, must be written to and never replaced."""
    special = path.parts[:2] in (("/", "dev"), ("/", "proc")) and path.parts[2:3] != ("shm",)
    return special or path.is_fifo() or path.is_char_device() or path.is_block_device()


def _unwritable(path: Path, error: OSError) -> LeaksimError:
    return LeaksimError(f"cannot write {path}: {error.strerror or error}.")
