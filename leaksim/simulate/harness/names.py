"""Gives each name in a scenario its address."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from leaksim.base.cores import Family
from leaksim.base.errors import LeaksimError, suggestion
from leaksim.simulate.harness.memory import AddressSpace, aligned
from leaksim.target.lift.ir import WORD_MASK
from leaksim.target.load.image import Image, Segment
from leaksim.target.scenario.records import Field, Pointer, Scalar

# Masked tables are often indexed by XOR on an aligned base. The gap keeps small overruns apart.
BUFFER_ALIGNMENT = 256
STACK_SYMBOL, BUFFERS_SYMBOL = "leaksim_stack", "leaksim_buffers"
"""Firmware for a board defines these, so that the simulation uses the board's addresses."""


class Extent(NamedTuple):
    label: str
    address: int
    size: int
    """0 when it is not known."""
    is_function: bool = False
    shares: tuple[int, ...] = ()
    """Where each share starts."""
    share_size: int = 0
    """0 when shares are not stored in one piece."""


def buffer_strides(sizes: Sequence[int], *, tight: bool = False) -> list[int]:
    """From each buffer to the next. In a small chip's RAM, a buffer is aligned only to its own size."""
    if not tight:
        return [aligned(size, BUFFER_ALIGNMENT) + BUFFER_ALIGNMENT for size in sizes]
    starts = [0]
    for size, following in pairwise([*sizes, 1]):
        alignment = min(max(1 << (following - 1).bit_length(), 8), BUFFER_ALIGNMENT)
        starts.append(aligned(starts[-1] + size, alignment))
    return [stop - start for start, stop in pairwise(starts)]


class Names:
    def __init__(self, image: Image, space: AddressSpace) -> None:
        self.image = image
        self.space = space
        self.allocated: dict[str, Extent] = {}
        self.variables: dict[str, Extent] = {}
        self.in_registers: set[str] = set()

    def allocate(self, wanted: Mapping[str, tuple[str, int]]) -> None:
        """Takes a kind of thing and a size for each name."""
        needed, room = [size for _, size in wanted.values()], self.image.symbols.get(BUFFERS_SYMBOL)
        sizes = buffer_strides(needed)
        if room and room.size < sum(sizes):
            sizes = buffer_strides(needed, tight=True)
        if room and room.size < sum(sizes):
            raise LeaksimError(
                f"{self.image.path} has no room for this scenario's buffers. "
                "Run 'leaksim hil firmware' again."
            )
        address = room.address if room else self.space.allocate(sum(sizes)) if sizes else 0
        for (name, (kind, size)), taken in zip(wanted.items(), sizes, strict=True):
            self.allocated[name] = Extent(f"{kind} {name}", address, size)
            address += taken

    def extent(self, pointer: Pointer) -> Extent:
        """What a pointer's name stands for. The scenario's own names hide the firmware's."""
        name = pointer.name
        if name is None:
            return Extent(f"{pointer.offset:#010x}", 0, 0)
        if name in self.in_registers:
            raise LeaksimError(
                f"{pointer.where}: '{name}' is in registers, so nothing can point to it. "
                "Write \"_\" for each argument that it stands for, or remove its 'at'."
            )
        return self.variables.get(name) or self.allocated.get(name) or self._symbol(name, pointer.where)

    def address(self, pointer: Pointer) -> int:
        """As C would pass it, so with the Thumb bit for a function."""
        extent = self.extent(pointer)
        address = self._offset(extent, pointer)
        if pointer.name is not None and extent.size and not 0 <= address - extent.address <= extent.size:
            raise LeaksimError(
                f"{pointer.where}: the offset is outside the {extent.size} bytes of {extent.label}."
            )
        return address | self._thumb_bit(address) if extent.is_function else address

    def code(self, pointer: Pointer) -> int:
        """The address of an instruction, with bit 0 set for Thumb state."""
        extent = self._symbol(pointer.name, pointer.where) if pointer.name else self.extent(pointer)
        address = self._offset(extent, pointer)
        symbol = self.image.symbols.get(pointer.name or "")
        if not self.space.holds(address & ~1, 2, code=True) or (symbol and symbol.kind == "object"):
            raise LeaksimError(f"{pointer.where}: {extent.label} is not in the firmware's code.")
        return address | self._thumb_bit(address) if self.image.core.is_arm else address & ~1

    def data(self, pointer: Pointer, size: int, *, written: bool) -> int:
        """The address of bytes that must lie inside what the pointer names."""
        name = pointer.name or ""
        is_symbol = name in self.image.symbols and name not in self.allocated and pointer.share is None
        extent = self._symbol(name, pointer.where) if is_symbol else self.extent(pointer)
        address = self._offset(extent, pointer)
        if extent.is_function and written:
            raise LeaksimError(f"{pointer.where}: {extent.label} is a function. Name a variable.")
        if extent.size and not 0 <= address - extent.address <= extent.size - size:
            start = f" from offset {address - extent.address}" if address != extent.address else ""
            raise LeaksimError(
                f"{pointer.where}: {size} bytes{start} overflow {extent.label}, which has {extent.size}. "
                "Check the size and the number of shares."
            )
        if not self.space.holds(address, size):
            raise LeaksimError(
                f"{pointer.where}: the {size} bytes at {address:#010x} are not all in the firmware's memory. "
                "Check the address and size, or add a [[memory]] table with 'address' and 'size'."
            )
        return address

    def make_writable(self, address: int, size: int) -> None:
        """For inputs that the firmware keeps as constants."""
        self.space.map(Segment(address, size, b"", writable=True, executable=False))

    def packed(self, fields: Sequence[Field], default_size: int = 4) -> bytes:
        data = bytearray()
        for member in fields:
            if isinstance(member, bytes):
                data += member
                continue
            size = member.size or default_size
            value = self.address(member.value) if isinstance(member.value, Pointer) else member.value
            assert isinstance(value, int)
            data += bytes(-len(data) % size) + fitted(value, size, member).to_bytes(size, "little")
        return bytes(data)

    def _offset(self, extent: Extent, pointer: Pointer) -> int:
        if pointer.share is not None and pointer.share >= len(extent.shares):
            raise LeaksimError(
                f"{pointer.where}: {extent.label} has no share {pointer.share}; they count from 0."
            )
        base = extent.address if pointer.share is None else extent.shares[pointer.share]
        return base + (pointer.offset or 0) & WORD_MASK

    def _thumb_bit(self, address: int) -> int:
        family = self.image.core.family
        return int(family is Family.ARM_M or (family is Family.ARM_A and self.image.is_thumb(address & ~1)))

    def _symbol(self, name: str, where: str) -> Extent:
        try:
            symbol = self.image.symbol(name)
        except LeaksimError as error:
            if re.fullmatch(r"[0-9a-fA-F]{4}[ _]?[0-9a-fA-F]{4}", name):
                return Extent(name, int(name.replace(" ", ""), 16), 0)
            if hint := suggestion(name, [*self.variables, *self.allocated]):
                raise LeaksimError(f"{where}: nothing is named '{name}'.{hint}") from None
            raise LeaksimError(f"{where}: {error}") from None
        return Extent(f"'{name}'", symbol.address, symbol.size, symbol.kind == "function")


def packed_size(fields: Sequence[Field]) -> int:
    size = 0
    for member in fields:
        width = len(member) if isinstance(member, bytes) else member.size or 4
        size = (size if isinstance(member, bytes) else aligned(size, width)) + width
    return size


def fitted(value: int, size: int, scalar: Scalar) -> int:
    if not -(1 << 8 * size - 1) <= value < 1 << 8 * size:
        hint = f" Write {{ u64 = {value} }} for a 64-bit value." if size == 4 else ""
        raise LeaksimError(f"{scalar.where}: {value:#x} does not fit in {8 * size} bits.{hint}")
    return value % (1 << 8 * size)
