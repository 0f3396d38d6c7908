"""The address space of a trace: the firmware's memory, and room beside it for what the harness needs."""

from __future__ import annotations

from itertools import pairwise
from typing import NamedTuple

from leaksim.base.errors import LeaksimError
from leaksim.simulate.harness import bit_band
from leaksim.simulate.harness.setup import PAGE, Region
from leaksim.target.load.image import Image, Segment
from leaksim.target.scenario.records import MAX_MEMORY_BYTES, Scenario, Trigger

_GUARD = 0x10000
# Cortex-M cannot execute from 0x40000000 on, and few chips have memory just below it.
_FREE_RANGES = ((0x3000_0000, 0x4000_0000), (0x0010_0000, 0x3000_0000))
_SPARE_SRAM = 0x2009_0000  # few chips that have bit-banding have RAM from here on


def aligned(value: int, alignment: int) -> int:
    return value + -value % alignment


class _Span(NamedTuple):
    start: int
    end: int
    writable: bool
    executable: bool


class AddressSpace:
    def __init__(self, image: Image, scenario: Scenario) -> None:
        self._spans: list[_Span] = []
        self._contents: list[tuple[int, bytes]] = []
        edges = (*scenario.window.starts, *scenario.window.stops) if scenario.window else ()
        mapped = [edge.at.offset or 0 for edge in edges if isinstance(edge, Trigger) and not edge.at.name]
        mapped += [device.address for device in scenario.devices]
        self._taken = [(address, address + 4) for address in mapped]
        self._added = 0
        self._aliases_pointers = bit_band.may_alias_pointers(image)
        for memory in scenario.memory:
            self._count(memory.size)
            for part in bit_band.outside_the_alias(image, memory.address, memory.size):
                data = bytes([memory.fill]) * len(part) if memory.fill else b""
                self.map(Segment(part.start, len(part), data, writable=True, executable=False))
        if any(memory.fill for memory in scenario.memory):
            self._contents += [(segment.address, bytes(segment.size)) for segment in image.segments]
        for segment in (*image.segments, *image.startup.ram):
            self.map(segment)

    def map(self, segment: Segment) -> None:
        """Adds memory, or permissions to memory that is there."""
        end = segment.address + segment.size
        if segment.size:
            self._spans.append(_Span(segment.address, end, segment.writable, segment.executable))
            self._taken.append((segment.address, end))
            self.write(segment.address, segment.data)

    def write(self, address: int, data: bytes) -> None:
        if data:
            self._contents.append((address, data))

    def reserve(self, size: int, *, in_bit_band: bool = False) -> int:
        """Free addresses, with an unmapped gap on both sides."""
        choices = [(_SPARE_SRAM, bit_band.SRAM.stop, PAGE)] * in_bit_band
        for address, limit, guard in (*choices, *((*free, _GUARD) for free in _FREE_RANGES)):
            for start, end in sorted(self._taken):
                if start < address + size + guard and address < end + guard:
                    address = aligned(end + guard, guard)
            if address + size <= limit:
                self._taken.append((address, address + size))
                return address
        raise LeaksimError(f"there is no room for {size:,} bytes below 0x40000000. Declare less memory.")

    def allocate(self, size: int) -> int:
        self._count(size)
        address = self.reserve(size, in_bit_band=self._aliases_pointers)
        self.map(Segment(address, size, b"", writable=True, executable=False))
        return address

    def holds(self, address: int, size: int, *, code: bool = False) -> bool:
        end = address + size
        for span in sorted(self._spans, key=lambda span: span.start):
            if span.start <= address < span.end and (span.executable or not code):
                address = span.end
        return address >= end

    def maps_page_of(self, address: int) -> bool:
        return any(span.start // PAGE <= address // PAGE <= (span.end - 1) // PAGE for span in self._spans)

    def regions(self) -> tuple[Region, ...]:
        pages = {
            (s.start // PAGE * PAGE, aligned(s.end, PAGE), s.writable, s.executable) for s in self._spans
        }
        pieces: list[_Span] = []
        for start, end in pairwise(sorted({edge for page in pages for edge in page[:2]})):
            if rights := [page[2:] for page in pages if page[0] <= start < page[1]]:
                writable, executable = map(any, zip(*rights, strict=True))
                if pieces and pieces[-1] == _Span(pieces[-1].start, start, writable, executable):
                    start = pieces.pop().start
                pieces.append(_Span(start, end, writable, executable))
        empty = (Region(p.start, p.end - p.start, b"", p.writable, p.executable) for p in pieces)
        return tuple(region.overwritten(self._contents) for region in empty)

    def _count(self, size: int) -> None:
        self._added += size
        if self._added > MAX_MEMORY_BYTES:
            raise LeaksimError(
                f"the stack, buffers and [[memory]] take more than the limit of {MAX_MEMORY_BYTES >> 20} MiB."
            )
