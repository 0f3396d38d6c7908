"""Lifts instructions as the engines meet them, binds them to a model, and hands them to the native code."""

from __future__ import annotations

import copy
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from leaksim.base import _native
from leaksim.base.cores import Family
from leaksim.simulate.execute.cpu import ports_of
from leaksim.simulate.execute.loops import Block, loop_entered, loop_left
from leaksim.simulate.harness.alignment import Span, StepAlignment
from leaksim.simulate.harness.setup import Setup
from leaksim.simulate.leak.bind import Binder, Bound
from leaksim.simulate.leak.model import Model
from leaksim.target.lift.ir import Instruction, Kind, LiftError, Reg, Temp, Value
from leaksim.target.lift.lifter import LOOKAHEAD, lifter_for
from leaksim.target.load.image import Image

Bind = Callable[[Instruction], Bound]


class Code:
    """The lifted instructions of a setup, whatever the model."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.lock = threading.RLock()
        # Looking for loops decodes a little ahead of what runs.
        self._lift = cache(lifter_for(setup.image.core).lift)
        self._decoded = cache(partial(_decoded, setup.image, self._lift, self.lock))
        self._blocks: dict[int, tuple[Instruction, ...]] = {}
        self._ending_at: dict[int, Instruction] = {}
        self._loops: dict[int, Span] = {}
        """By the address at which their visits start to count afresh."""

    def aligned(self, alignment: StepAlignment) -> Code:
        """The two share all that either lifts."""
        other = copy.copy(self)
        other.setup = replace(self.setup, alignment=alignment)
        return other

    def lift(self, address: int, code: bytes, thumb: bool) -> tuple[Instruction, ...]:
        if address in self.setup.harness:
            return (self.setup.harness[address],)
        if address not in self._blocks:
            # Asked in the words of `_decoded`, so that neither lifts what the other has.
            lifted = self._lift(address, code[:LOOKAHEAD], thumb and self.setup.image.core.is_arm)
            self._blocks[address] = tuple(map(self.setup.instrument, lifted))
            last = self._blocks[address][-1]
            self._ending_at[last.address + last.size] = last
            left = (loop_left(address, each, self._block_at) for each in self._before(address))
            if loop := next(filter(None, left), None) or loop_entered(last, self._decoded):
                self._loops[address] = loop
        return self._blocks[address]

    def restarted_by(self, address: int) -> tuple[Span, ...]:
        return self.setup.alignment.restarted_by(address, self._loops.get(address))

    def decode(self, address: int) -> Instruction | None:
        """The instruction that the file has at an address, whether or not it ever runs."""
        return next(iter(self._decoded(address)), None)

    def _block_at(self, address: int) -> tuple[Instruction, ...]:
        return self._blocks.get(address) or self._decoded(address)

    def _before(self, address: int) -> list[Instruction]:
        """What may end at an address."""
        if address in self._ending_at:
            return [self._ending_at[address]]
        decoded = (self.decode(address - size) for size in (2, 4) if size <= address)
        return [each for each in decoded if each and each.address + each.size == address]


def _decoded(
    image: Image, lift: Callable[[int, bytes, bool], Block], lock: threading.RLock, address: int
) -> Block:
    with lock:
        try:
            return lift(address, image.read(address, LOOKAHEAD), image.is_thumb(address))
        except LiftError:
            return ()


class Program:
    """The same instructions with one model's events. All threads of a run share it."""

    def __init__(self, code: Code, model: Model, bind: Bind | None = None) -> None:
        """`bind` takes the place of the model."""
        self.code = code
        self.bound: dict[int, Bound] = {}
        """Every instruction that has run so far."""
        self.requests: dict[int, tuple[bytes, bool]] = {}
        """What `lift` was given for each address, so that another process can lift the same."""
        self.bind = bind or Binder(model, lambda branch: code.decode(branch.address + branch.size)).bind
        self._ports = ports_of(code.setup.image.core)
        self._blocks: dict[int, list[_native.Instruction]] = {}
        # Without wide instructions, it takes two no-ops to fill the place of one of the driver's.
        core = code.setup.image.core
        self._driver = () if core.is_arm and "thumb2" not in core.features else code.setup.driver

    def lift(self, address: int, code: bytes, thumb: bool) -> list[_native.Instruction]:
        with self.code.lock:
            if address not in self._blocks:
                block = [self.bind(lifted) for lifted in self.code.lift(address, code, thumb)]
                self.bound.update((bound.instruction.address, bound) for bound in block)
                self.requests[address] = (code, thumb)
                self._blocks[address] = [self._native(bound, thumb, len(block) > 1) for bound in block]
            return self._blocks[address]

    def restarts(self) -> dict[int, tuple[Span, ...]]:
        """For the instructions that have run: the code whose visits count afresh after each."""
        return {address: spans for address in self.bound if (spans := self.code.restarted_by(address))}

    def instruction(self, address: int) -> Instruction | None:
        bound = self.bound.get(address)
        return bound.instruction if bound else self.code.decode(address)

    def native(self, bound: Bound) -> _native.Instruction:
        """For code that is in no image, and that Unicorn will never see."""
        return self._native(bound, False, True)

    def _native(self, bound: Bound, thumb: bool, in_block: bool) -> _native.Instruction:
        lifted, ports = bound.instruction, self._ports
        events = [
            (
                origin,
                _optional(when),
                "silent" if silent else component.measure,
                [*map(_operand, new)],
                [*map(_operand, old)],
                None if pooled or holder is None else _operand(holder) - _native.SLOT,
                _operand(holder) - _native.SLOT if enters and holder is not None else None,
            )
            for component, _, origin, when, new, old, holder, silent, enters, pooled in bound.events
        ]
        # Unicorn is moved past an emulated instruction, except that it runs a no-op in the driver, and in an
        # IT block, where it ignores writes to the pc.
        state = int(thumb and self.code.setup.image.core.family is not Family.RISCV)
        is_over_nop = in_block or (lifted.address in self._driver and lifted.target is None)
        resume = None if is_over_nop else lifted.address + lifted.size | state
        return _native.Instruction(
            lifted.address,
            lifted.size,
            [(op, _operand(a), _operand(b), _operand(c)) for op, a, b, c in lifted.ops],
            [
                (register, _operand(value), ports.get(register))
                for write in lifted.writes
                for register, value in zip(write.registers, write.values, strict=True)
            ],
            events,
            _optional(lifted.condition),
            lifted.flow,
            _optional(lifted.target),
            _optional(lifted.gate),
            (_operand(lifted.guard.value), lifted.guard.mask) if lifted.guard else None,
            lifted.block,
            lifted.emulated,
            resume,
            lifted.kind is not Kind.HARNESS,
            self.code.restarted_by(lifted.address),
        )


def _operand(value: Value) -> int:
    if isinstance(value, int):
        return value
    if isinstance(value, Temp):
        return _native.SLOT + _native.FIRST_TEMP + value.index
    if isinstance(value, Reg):
        return _native.SLOT + value.number
    return _native.SLOT + _native.FIRST_LATCH + _native.WIDEST * value.index + value.word


def _optional(value: Value | None) -> int | None:
    return None if value is None else _operand(value)
