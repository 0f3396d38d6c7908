"""NumPy's .npz: a zip of .npy files."""

from __future__ import annotations

import io
import zlib
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

from leaksim.base.output import replacing
from leaksim.traces.arrays import Found, Stored, found_with_meta, with_fields
from leaksim.traces.formats.npy_bytes import PICKLED, bytes_of, open_array, write_header
from leaksim.traces.layout import TRACES, Arrays, Contents

_PERMISSIONS = 0o600 << 16


def write(path: Path, contents: Contents, chunks: Iterable[Arrays]) -> None:
    with replacing(path) as partial:
        write_archive(partial, contents, chunks)


class _Member:
    """An array's first rows tell its size, so it has its place while those before it still grow."""

    def __init__(self, file: IO[bytes], start: int, info: ZipInfo, count: int, rows: NDArray[Any]) -> None:
        self._file, self.info = file, info
        header = io.BytesIO()
        write_header(header, count, rows)
        info.header_offset, info.CRC, info.external_attr = start, 0, _PERMISSIONS
        info.file_size = info.compress_size = header.tell() + count * rows[:1].nbytes
        self._position = start + len(info.FileHeader(zip64=True))
        self.end = self._position + info.file_size
        self.append(np.frombuffer(header.getvalue(), np.uint8))

    def append(self, rows: NDArray[Any]) -> None:
        data = bytes_of(rows)
        self._file.seek(self._position)
        self._position += self._file.write(data)
        self.info.CRC = zlib.crc32(data, self.info.CRC)

    def finish(self) -> None:
        self._file.seek(self.info.header_offset)
        self._file.write(self.info.FileHeader(zip64=True))


def write_archive(path: Path, contents: Contents, chunks: Iterable[Arrays]) -> None:
    """`ZipFile` writes only the index: it takes one member at a time, and the rest would need copying."""
    with path.open("wb") as file:
        members: dict[str, _Member] = {}

        def end() -> int:
            return max((member.end for member in members.values()), default=0)

        def add(name: str, count: int, rows: NDArray[Any]) -> None:
            if name not in members:
                # Without a date, equal traces give equal files.
                members[name] = _Member(file, end(), ZipInfo(f"{name}.npy"), count, rows)
            members[name].append(rows)

        for chunk in chunks:
            for name in sorted(chunk, key=lambda name: name != TRACES):
                add(name, contents.count, chunk[name])
        for name, array in contents.shared_arrays().items():
            add(name, len(array), array)
        for member in members.values():
            member.finish()
        file.seek(end())
        with ZipFile(file, "w") as archive:
            archive.filelist += (member.info for member in members.values())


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
