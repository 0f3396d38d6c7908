"""Lays jumps over a few of the user's instructions, to detours in the harness. The rest stays in place."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from leaksim.hil.board.dialects import Dialect
from leaksim.simulate.execute.simulator import Simulator
from leaksim.target.lift.ir import Flow, Instruction, Kind
from leaksim.target.load.image import Image


class Patch(NamedTuple):
    """In assembly."""

    address: int
    jump: str
    detour: str


class PatchPlaces:
    """Finds room for a jump among the instructions that a simulator has run."""

    def __init__(self, simulator: Simulator) -> None:
        image = simulator.harness.setup.image
        self._ran = {at: bound.instruction for at, bound in simulator.program.bound.items()}
        self._entries = {symbol.address for symbol in image.symbols.values()}
        self._entries |= {i.target & ~1 for i in self._ran.values() if isinstance(i.target, int)}
        self._taken: set[int] = set()

    def at(self, address: int, size: int, *, may_return: bool = False) -> list[Instruction]:
        """One call, or instructions of at least this size that can run anywhere. Else nothing."""
        first = self._ran.get(address)
        if first is not None and _is_plain_call(first):
            return [first]
        moved: list[Instruction] = []
        while size > 0:
            instruction = self._ran.get(address)
            if instruction is None or address in self._taken:
                return []
            if not _can_move(instruction) and not (
                may_return and instruction.size >= size and _returns(instruction)
            ):
                return []
            if moved and address in self._entries:
                return []
            moved.append(instruction)
            address, size = address + instruction.size, size - instruction.size
        return moved

    def around(self, address: int, size: int) -> list[Instruction]:
        """Room that includes this instruction, for a detour that adds nothing at its end."""
        rooms = (self.at(start, size, may_return=True) for start in range(address, address - 6, -2))
        return next((room for room in rooms if any(each.address == address for each in room)), [])

    def take(self, instructions: Sequence[Instruction]) -> None:
        self._taken.update(instruction.address for instruction in instructions)


def patch(
    image: Image,
    cpu: Dialect,
    name: str,
    covered: Sequence[Instruction],
    before: Sequence[str] = (),
    after: Sequence[str] = (),
    replaced: Mapping[int, Sequence[str]] | None = None,
) -> Patch:
    """The detour runs `before`, the covered instructions or what has `replaced` them, and `after`."""
    first, last, site = covered[0], covered[-1], f"{name}_site"
    if isinstance(first.target, int):
        jump, body = [f"{first.mnemonic} {name}"], [*before, *after]
        goal = first.target & ~1
    else:
        copies = [
            line for each in covered for line in (replaced or {}).get(each.address) or _copy(image, each)
        ]
        jump, body = cpu.detour(name), [*cpu.arrive(), *before, *copies, *after]
        goal = last.address + last.size
    head = [*cpu.preamble, ".text", ".balign 4", f".type {name}, %function", f"{name}:"]
    detour = [*head, *body, *cpu.resume(site, first.address, goal), f".size {name}, . - {name}"]
    return Patch(first.address, "\n".join([*cpu.preamble, f"{site}:", *jump]), "\n".join(detour))


def _is_plain_call(instruction: Instruction) -> bool:
    is_direct = instruction.flow is Flow.CALL and isinstance(instruction.target, int)
    is_usual = instruction.mnemonic in ("bl", "jal") and "," not in instruction.text.replace(" ra,", "")
    return is_direct and is_usual and instruction.size == 4 and instruction.condition is None


def _returns(instruction: Instruction) -> bool:
    return instruction.flow is Flow.RETURN and instruction.condition is None


def _can_move(instruction: Instruction) -> bool:
    reads_pc = "pc" in instruction.text or instruction.mnemonic.startswith("adr")
    is_conditional = instruction.condition is not None or instruction.block
    return (
        instruction.flow is Flow.NEXT
        and instruction.kind is not Kind.HARNESS
        and not (reads_pc or is_conditional)
    )


def _copy(image: Image, instruction: Instruction) -> list[str]:
    code = image.read(instruction.address, instruction.size)
    if not image.core.is_arm:
        return [f".{len(code)}byte {int.from_bytes(code, 'little'):#x}"]
    if not image.is_thumb(instruction.address):
        return [f".inst {int.from_bytes(code, 'little'):#x}"]
    word = int.from_bytes(code[2:] + code[:2], "little")
    return [f".inst.{'w' if len(code) == 4 else 'n'} {word:#x}"]
