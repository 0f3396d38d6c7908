"""Keeps track of which stored bytes of a secret the code has read, and of what they hold."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from leaksim.analyse.stats.effects import Backdrop
from leaksim.base.arrays import Words
from leaksim.base.gf2 import Flags
from leaksim.simulate.harness.layout import UNUSED
from leaksim.simulate.harness.names import BUFFER_ALIGNMENT
from leaksim.simulate.harness.placement import Placement
from leaksim.target.scenario.records import CallMode, Input

_WIDEST_LOAD = 8
"""A load that takes the last bytes may take so many with them."""


class StoredSecret:
    """With a Python encoder, which does not tell the shares apart, all that is stored counts as one."""

    def __init__(
        self, variable: Input, placement: Placement, backdrop: Backdrop, cleared: Sequence[int]
    ) -> None:
        self.variable, self.placement, self._harness = variable, placement, backdrop.harness
        stored = int(placement.bits.max()) // 8 + 1
        self.shares, self.size = (1, stored) if variable.encode else (variable.shares, variable.bytes)
        self.is_a_word_a_share = not variable.encode and placement.end - placement.first <= self.shares
        self.is_a_word_a_share &= self.size <= 4
        self.read = np.zeros(len(placement.bits) // 8, np.bool_)
        """For each byte of its words in a row."""
        cells = np.add.outer([address for address, _ in placement.cells], range(4)).ravel()
        self.addresses = np.concatenate([np.full(4 * len(placement.registers), -1), cells]).astype(np.int64)
        self._excused = np.zeros((self.shares, 8 * self.size), np.bool_)
        self._excused[[] if variable.encode else cleared] = True
        varying = backdrop.varying[placement.first : placement.end].view(np.uint8)
        self._holds = (placement.bits != UNUSED) & np.unpackbits(varying, bitorder="little").view(np.bool_)
        """Which stored bits carry something: not padding, and not the top of a narrow word."""

    @property
    def advice(self) -> str:
        variable = self.variable
        if variable.shares == 1 or variable.encode:
            return "Check its size, and any length that the call is given."
        return f"Check that it takes {variable.shares} shares of {variable.bytes} bytes, and their layout."

    def row_of(self, chosen: Flags) -> Words:
        """A mask for a row, from one for the stored bits."""
        row = np.zeros(self._harness.setup.input_words, np.uint32)
        words = np.packbits(chosen & self._holds, bitorder="little").view(np.uint32)
        row[self.placement.first : self.placement.end] = words
        return row

    def open_words(self) -> list[int]:
        return list(np.unique(np.flatnonzero(self._holds & ~self.read.repeat(8)) // 32).tolist())

    def _bits(self, *, are_read: bool) -> Flags:
        """[share, bit]"""
        found = np.zeros(self._excused.size, np.bool_)
        found[self.placement.bits[self._holds & (self.read.repeat(8) == are_read)]] = True
        shaped = found.reshape(self.shares, -1)
        return shaped | self._excused if are_read else shaped & ~self._excused

    def unread(self) -> Flags:
        """The bytes of the value that lack a share."""
        return _by_byte(self._bits(are_read=False).any(axis=0))

    def uneven(self) -> Flags:
        """Those of which another share is read."""
        seen = self._bits(are_read=True)
        return _by_byte(seen.any(axis=0) & ~seen.all(axis=0))

    def missing(self) -> Flags:
        """The unread bytes that the scenario does not list as unused."""
        missing = self.unread()
        for span in self.variable.unused:
            missing[span.start : span.stop] = False
        return missing

    @property
    def has_a_whole_bit(self) -> bool:
        return bool(self._bits(are_read=True).all(axis=0).any())

    @property
    def is_covered(self) -> bool:
        return self.has_a_whole_bit and not self.missing().any()

    def room_behind(self) -> range:
        """What lies behind its shares in their buffer or variable, if that is zero and has no other use."""
        harness, variable = self._harness, self.variable
        address, mask = max(self.placement.cells, default=(0, 0))
        end, image = address + mask.bit_length(), harness.setup.image
        if self.shares == 1 or self.placement.registers:
            return range(end, end)
        if not variable.at:
            start = end + -end % _WIDEST_LOAD
            return range(start, start + BUFFER_ALIGNMENT // 2)
        symbol = image.symbols.get(variable.at[-1][0].name or "")
        room = range(end, symbol.address + symbol.size if symbol else end)
        if len(room) < variable.bytes * variable.shares:
            return range(end, end)
        is_taken = any(at in room for other in harness.placements for at, _ in other.cells)
        is_set = any(at < room.stop and room.start < at + len(data) for at, data in harness.setup.settings)
        is_prepared = any(call.run is CallMode.ONCE for call in harness.scenario.calls)
        return (
            range(end, end) if is_taken or is_set or is_prepared or any(image.read(end, len(room))) else room
        )


def _by_byte(bits: Flags | np.bool_) -> Flags:
    return np.packbits(bits).astype(np.bool_)
