"""The calling conventions: AAPCS on Arm, and ILP32 and ILP32E on RV32."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from leaksim.base.cores import Core, Family
from leaksim.target.lift import registers
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import Reg, Value

RISCV_GP, RISCV_TP = 3, 4


class StackSlot(NamedTuple):
    offset: int


class Abi(NamedTuple):
    sp: int
    link: int
    arguments: range
    """The first two also hold the result."""
    even_pairs: bool
    thumb: int
    """Bit 0 of a branch to a harness instruction."""
    nop: bytes
    """Four bytes that do nothing."""
    data_registers: tuple[int, ...]
    pair_alignment: int = 8
    """Of an argument of two words on the stack."""

    def locate(self, sizes: Sequence[int]) -> list[list[Reg | StackSlot]]:
        """Where each word of each argument goes, given their sizes in words."""
        places: list[list[Reg | StackSlot]] = []
        used = offset = 0
        for size in sizes:
            if size == 2 and self.even_pairs:
                used += used % 2
            if size == 2 and used >= len(self.arguments):
                offset += offset % self.pair_alignment
            places.append([])
            for _ in range(size):
                if used < len(self.arguments):
                    places[-1].append(Reg(self.arguments[used]))
                    used += 1
                else:
                    places[-1].append(StackSlot(offset))
                    offset += 4
        return places

    def argument(self, builder: Builder, index: int) -> Value:
        """An argument as the called function sees it, if none before it is wider than a word."""
        (place,) = self.locate([1] * (index + 1))[index]
        return place if isinstance(place, Reg) else builder.load(builder.offset(Reg(self.sp), place.offset))


def abi_of(core: Core) -> Abi:
    general = tuple(sorted({word for words in registers.by_name(core).values() for word in words}))
    if core.family is Family.RISCV:
        nop = bytes.fromhex("13000000")
        arguments, alignment = (range(10, 16), 4) if "ilp32e" in core.features else (range(10, 18), 8)
        return Abi(registers.RISCV_SP, registers.RISCV_RA, arguments, False, 0, nop, general, alignment)
    thumb = core.family is Family.ARM_M
    # The Cortex-M0 has no wide nop, so there the driver lies over pairs of narrow ones.
    nop = bytes.fromhex("00f020e3" if not thumb else "aff30080" if "thumb2" in core.features else "00bf00bf")
    return Abi(registers.ARM_SP, registers.ARM_LR, range(4), True, thumb, nop, general)
