"""What the engines need in order to run one trace. They know nothing of calls, ABIs, shares or stubs.

A trace starts at `start` with every register zero and the gate closed, and ends on reaching `stop`. It reads
one row of input words and writes one row of output words, through harness instructions in the lifted form.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from leaksim.simulate.harness.alignment import StepAlignment
from leaksim.simulate.harness.assembler import Stream
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import Instruction, Kind, OperandRole
from leaksim.target.load.image import Image

PAGE = 0x1000


@dataclass(frozen=True, slots=True)
class Region:
    """Whole pages of memory, which overlap no other region. Bytes beyond `data` are zero."""

    address: int
    size: int
    data: bytes
    writable: bool
    executable: bool

    def overwritten(self, contents: Iterable[tuple[int, bytes]]) -> Region:
        data = bytearray(self.data)
        for address, content in contents:
            start, end = max(address, self.address), min(address + len(content), self.address + self.size)
            if start < end:
                data.extend(bytes(max(0, end - self.address - len(data))))
                data[start - self.address : end - self.address] = content[start - address : end - address]
        return replace(self, data=bytes(data))


class Device(NamedTuple):
    """An aligned 32-bit register in a page that no region covers. Writes to it are dropped."""

    address: int
    value: int = 0
    stream: Stream | None = None
    """Where its words come from, in place of `value`."""

    @property
    def reading(self) -> Instruction:
        """What one load from it does. Its first operand is the word that is read."""
        builder = Builder(self.address, 0, "read a device", Kind.HARNESS)
        builder.operand(OperandRole.FIRST, self.stream.words(builder, [0])[0] if self.stream else self.value)
        if self.stream:
            self.stream.advance(builder, 1)
        return builder.finish()


@dataclass(frozen=True, slots=True)
class Setup:
    image: Image
    regions: tuple[Region, ...]
    devices: tuple[Device, ...]
    harness: Mapping[int, Instruction]
    """Emulated instructions by address: the driver, in an executable region of its own, and stubs, which lie
    over the firmware's functions. Those that fall through need no-ops of the same size beneath them."""
    instrument: Callable[[Instruction], Instruction]
    """Applied to each lifted firmware instruction, to open and close the gate."""
    start: int
    """With bit 0 set for Thumb state."""
    stop: int
    input_words: int
    output_words: int
    instruction_limit: int
    prologue: tuple[int, tuple[int, ...]] | None = None
    """A start address and an input row. They run once, and every trace starts from the memory left."""
    startup: tuple[tuple[str, int], ...] = ()
    """The name and start address of each start-up routine. They run before the prologue."""
    settings: tuple[tuple[int, bytes], ...] = ()
    """Bytes by address, which are written again after each of them."""
    alignment: StepAlignment = field(default_factory=StepAlignment)

    @property
    def driver(self) -> range:
        """The addresses of the region in which a trace starts."""
        regions = (range(region.address, region.address + region.size) for region in self.regions)
        return next(region for region in regions if self.start in region)
