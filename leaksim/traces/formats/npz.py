"""NumPy's .npz: a zip of .npy files."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO
from zipfile import ZipFile, ZipInfo

from leaksim.base.output import replacing
from leaksim.traces.arrays import Found, Stored, found_with_meta, with_fields
from leaksim.traces.formats.npy_bytes import PICKLED, open_array, write_header, write_rows
from leaksim.traces.layout import TRACES, Arrays, Contents


def write(path: Path, contents: Contents, chunks: Iterable[Arrays]) -> None:
    with replacing(path) as partial:
        write_archive(partial, contents, chunks)


def write_archive(path: Path, contents: Contents, chunks: Iterable[Arrays]) -> None:
    """A zip takes one member at a time, so all but the traces wait in nameless files beside it."""
    with ZipFile(path, "w") as archive, ExitStack() as stack:

        def member(name: str) -> IO[bytes]:
            # Without a date, equal traces give equal files.
            return archive.open(ZipInfo(f"{name}.npy"), "w", force_zip64=True)

        files: dict[str, IO[bytes]] = {}
        for chunk in chunks:
            for name, rows in chunk.items():
                if name not in files:
                    file = member(name) if name == TRACES else tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
                    files[name] = stack.enter_context(file)
                    write_header(file, contents.count, rows)
                write_rows(files[name], rows)
        if TRACES in files:
            files.pop(TRACES).close()
        for name, waiting in files.items():
            with waiting, member(name) as file:
                waiting.seek(0)
                shutil.copyfileobj(waiting, file)
        for name, array in contents.shared_arrays().items():
            with member(name) as file:
                write_header(file, len(array), array)
                write_rows(file, array)


def read(path: Path, stack: ExitStack) -> Found:
    archive = stack.enter_context(ZipFile(path))
    arrays: dict[str, Stored] = {}
    refused = {}
    for info in archive.infolist():
        if info.filename.endswith(".npy") and not info.filename.startswith("__MACOSX/"):
            name = info.filename.removesuffix(".npy")
            if stored := open_array(stack.enter_context(archive.open(info)), info.file_size, stack):
                arrays |= with_fields(name, stored)
            else:
                refused[name] = PICKLED
    return found_with_meta(arrays, refused)
