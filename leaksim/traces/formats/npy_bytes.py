"""The bytes of one NumPy array, read a few rows at a time and never through pickle."""

from __future__ import annotations

import math
import shutil
import tempfile
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
from numpy.lib import format as header
from numpy.typing import NDArray

from leaksim.base.errors import LeaksimError
from leaksim.traces.arrays import Stored, in_memory, rows_in

PICKLED = "it holds Python objects, and leaksim never loads a pickle. Save it as an array of numbers"


def write_header(file: IO[bytes], count: int, rows: NDArray[Any]) -> None:
    shape = (count, *rows.shape[1:])
    header.write_array_header_1_0(
        file, {"descr": header.dtype_to_descr(rows.dtype), "fortran_order": False, "shape": shape}
    )


def write_rows(file: IO[bytes], rows: NDArray[Any]) -> None:
    file.write(np.ascontiguousarray(rows).reshape(-1).view(np.uint8).data)


def open_array(file: IO[bytes], size: int, stack: ExitStack) -> Stored | None:
    """None for a pickle. `size` is that of the whole file."""
    version = header.read_magic(file)
    read_header = header.read_array_header_1_0 if version == (1, 0) else header.read_array_header_2_0
    shape, by_column, dtype = read_header(file)
    if dtype.hasobject:
        return None
    shape, start = shape or (1,), file.tell()
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    if min(shape) < 0 or start + shape[0] * row_bytes > size:
        raise LeaksimError(f"it is cut short: an array of shape {shape} has only {size - start:,} bytes.")
    if by_column and len(shape) > 1 and shape[0] * row_bytes:
        # A row is spread over the whole file, and a member of an archive cannot be read that way.
        copy = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(file, copy)
        copy.flush()
        return in_memory(np.memmap(copy, dtype, "r", shape=shape, order="F"))
    return rows_in(file, start, shape, dtype)
