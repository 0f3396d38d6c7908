"""Recognises functions of a small released field, such as the index of the table entry that it is."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from leaksim.base.arrays import Bytes, Words
from leaksim.base.gf2 import Flags, column_of, varying_bits
from leaksim.target.lift.ir import MicroOp, Op
from leaksim.target.load.image import Image

_FIRST_PAIRS = 24
_RAREST = 1 / 8
"""A bit that is set or clear more rarely than this could agree in all pairs by chance."""
_MOST_BYTES_TO_JOIN = 64
_LARGEST_TABLE = 1 << 20


class FieldFunctions:
    def __init__(self, released: Bytes, rows: NDArray[np.intp], random: Flags, margin: int) -> None:
        """Of the traces `rows`. A field counts if it repeats in `margin` of those with random secrets."""
        self._random = rows[random[rows]]
        # Each trace is paired with the first random one that has the same value.
        rows = np.concatenate((self._random, rows[~random[rows]]))
        self._pairs = []
        for field in _fields(released[rows]):
            values, first, inverse = np.unique(field, return_index=True, return_inverse=True)
            later = np.flatnonzero(first[inverse] != np.arange(len(rows)))
            if len(values) > 1 and np.count_nonzero(later < len(self._random)) >= margin:
                self._pairs.append(np.array([rows[later], rows[first[inverse][later]]]))
        self._first = np.array([pairs[:, : min(_FIRST_PAIRS, margin)] for pairs in self._pairs], np.intp)

    def matched(self, word: Words, bits: int) -> int:
        """Those of the bits that are equal wherever one and the same field is."""
        if not self._pairs:
            return 0
        differing = np.bitwise_or.reduce(word[self._first[:, 0]] ^ word[self._first[:, 1]], axis=1)
        # Constant bits agree everywhere, and need no closer look.
        random = word[self._random]
        bits &= varying_bits(random)
        found = 0
        for index in np.flatnonzero(~differing & np.uint32(bits)).tolist():
            later, earlier = self._pairs[index]
            found |= bits & ~int(np.bitwise_or.reduce(word[later] ^ word[earlier]))
        if not found:
            return 0
        flags = np.unpackbits(random.view(np.uint8), bitorder="little").reshape(-1, 32)
        shares = flags.sum(axis=0, dtype=np.uint32) / len(random)
        return found & column_of((shares >= _RAREST) & (shares <= 1 - _RAREST))


def constant_table(image: Image, load: MicroOp, addresses: Words, data: Words) -> Words | None:
    """The entries between the lowest and the highest address, if each load gave what the file has there."""
    size = load.b if load.op is Op.LOAD and isinstance(load.b, int) else 4
    addresses = addresses if load.op is Op.LOAD else addresses & ~np.uint32(3)
    offsets = addresses - (lowest := int(addresses.min()))
    length = int(offsets.max()) + size
    content = image.read(lowest, length) if size < length <= _LARGEST_TABLE else b""
    if len(content) < length:
        return None
    stride = int(np.gcd.reduce(offsets))
    table = np.ndarray((length - size) // stride + 1, f"<u{size}", content, strides=stride).astype(np.uint32)
    return table if np.array_equal(table[offsets // stride], data) else None


def _fields(released: Bytes) -> Iterator[Bytes | Words]:
    """Each byte, each two neighbours and each word. A wide field repeats only if it has few values."""
    yield from released.T
    if released.shape[1] <= _MOST_BYTES_TO_JOIN:
        pairs = released.T[:-1] | released.T[1:].astype(np.uint32) << 8
        yield from pairs
        yield from pairs[:-2:4] | pairs[2::4] << 16
