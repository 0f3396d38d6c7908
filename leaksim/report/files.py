"""Writes a review in several formats at once."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from leaksim.errors import LeaksimError
from leaksim.output import check_writable, replacing
from leaksim.report.records import Review
from leaksim.toolchain.inputs import is_elf

_RENDERERS = {
    "json": "json_report",
    "sarif": "sarif",
    "junit": "junit",
    "markdown": "markdown",
    "html": "html.page",
}
"""The module with each format's `to_FORMAT(review) -> str`, imported only when it is wanted."""


def check_destinations(paths: Mapping[str, Path]) -> None:
    seen: dict[str, str] = {}
    for kind, path in paths.items():
        check_writable(path)
        if _is_firmware(path):
            raise LeaksimError(f"the {kind} report would overwrite the ELF file {path}. Name another file.")
        other = seen.setdefault(os.path.realpath(path), kind)
        if other != kind and not path.is_char_device():
            raise LeaksimError(f"the {other} and {kind} reports would both go to {path}. Name two files.")


def _is_firmware(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file() and is_elf(path)
    return False


def write_reports(review: Review, paths: Mapping[str, Path]) -> None:
    """No file takes its name until all are written."""
    check_destinations(paths)
    texts = {
        path: getattr(import_module(f"leaksim.report.{_RENDERERS[kind]}"), f"to_{kind}")(review)
        for kind, path in paths.items()
    }
    with ExitStack() as stack:
        for path, text in texts.items():
            partial = stack.enter_context(replacing(path))
            with partial.open("wb") as file:
                file.write(text.encode(errors="backslashreplace"))
                file.flush()
                # Some file systems report a full disk only now, and by then no file must have been replaced.
                if partial.is_file():
                    os.fsync(file.fileno())
