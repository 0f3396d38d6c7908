"""Makes the firmware's own instructions open and close the gate."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from leaksim.base.errors import LeaksimError
from leaksim.simulate.harness.abi import Abi
from leaksim.simulate.harness.assembler import ENTRY_SP, RECORDING, RETURN_ADDRESS, STARTED, set_state
from leaksim.simulate.harness.copies import Copies, symbol_at
from leaksim.simulate.harness.names import Names
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import WORD_MASK, Flow, Instruction, Op, Reg, Value
from leaksim.target.scenario.records import Pointer, Trigger, Window

# (bytes back, size, mask, value) of each encoding that leaves a return address. A false match is harmless.
_ARM_CALLS = (
    (4, 4, 0xC000F800, 0xC000F000),  # Thumb bl, blx
    (2, 2, 0xFF87, 0x4780),  # Thumb blx register
    (4, 2, 0xFFFF, 0x46FE),  # Thumb mov lr, pc
    (4, 4, 0x0E000000, 0x0A000000),  # bl, blx
    (4, 4, 0x0FFFFFF0, 0x012FFF30),  # blx register
    (8, 4, 0x0FFFFFFF, 0x01A0E00F),  # mov lr, pc
)
_RISCV_CALLS = (
    (4, 4, 0xFF7, 0x0E7),  # jal, jalr
    (2, 2, 0xE003, 0x2001),  # c.jal
    (2, 2, 0xF07F, 0x9002),  # c.jalr
)


class Gate:
    """Open while the call is recorded, the run is between a start and a stop, and a named function runs."""

    def __init__(self, window: Window, names: Names, abi: Abi) -> None:
        self._image = names.image
        self._abi = abi
        self._functions = Copies(window.functions, names)
        self._starts, self._start_writes = _edges(window.starts, names)
        self._stops, self._stop_writes = _edges(window.stops, names)
        for stop in window.stops:
            if isinstance(stop, Pointer) and self._starts.starts_at(names.code(stop) & ~1):
                raise LeaksimError(
                    f"{stop.where}: the window starts at the same instruction, so it is empty."
                )

    @property
    def triggers(self) -> set[int]:
        return {address for address, _ in (*self._start_writes, *self._stop_writes)}

    def is_edge(self, address: int) -> bool:
        return self._starts.starts_at(address) or self._stops.starts_at(address)

    def __call__(self, instruction: Instruction) -> Instruction:
        address = instruction.address
        enters, host = self._functions.starts_at(address), self._functions.host_of(address)
        resumes = bool(self._functions) and self._follows_call(address)
        stores = bool(self._start_writes or self._stop_writes) and any(a.store for a in instruction.accesses)
        # An inlined stop does not count: the compiler may have moved a part of it far ahead.
        stops = self._stops.starts_at(address)
        starts = not stops and (self._starts.starts_at(address) or self._starts.is_inlined_at(address))
        if not (enters or host or resumes or stores or starts or stops):
            return instruction
        builder = Builder.extending(instruction)
        started: Value = int(starts) if starts or stops else Reg(STARTED)
        if stores:
            stays = builder.op(Op.EQ, _hits(builder, self._stop_writes), 0)
            started = builder.op(Op.SELECT, started, stays, _hits(builder, self._start_writes))
        if started != Reg(STARTED):
            set_state(builder, STARTED, started)
        builder.gate = builder.op(Op.AND, Reg(RECORDING), started)
        if self._functions:
            inside = self._inside(builder, enters, resumes, host)
            builder.gate = builder.op(Op.SELECT, builder.gate, inside, 0)
        return builder.finish()

    def _inside(self, builder: Builder, enters: bool, resumes: bool, host: range | None) -> Value:
        """Not 0 while a named function runs. It ends where its caller resumes, so its return is inside."""
        pending: Value = Reg(RETURN_ADDRESS)
        sp = Reg(self._abi.sp)
        if resumes or host:
            # A helper for switches comes back to its caller, but not behind the call.
            back = (
                _within(builder, pending, host) if host else builder.op(Op.EQ, pending, builder.address | 1)
            )
            # A recursive call comes back to the same address, but on a deeper stack.
            deeper = builder.op(Op.LT_U, sp, Reg(ENTRY_SP))
            pending = builder.op(Op.SELECT, builder.op(Op.AND_NOT, back, deeper), 0, pending)
        is_inlined = host is not None and self._functions.is_inlined_at(builder.address)
        resume: Value | None = builder.op(Op.OR, Reg(self._abi.link), 1) if enters else None
        if host and is_inlined and not enters:
            resume = self._resume_after(builder, host)
        if resume is not None:
            set_state(builder, ENTRY_SP, builder.op(Op.SELECT, pending, Reg(ENTRY_SP), sp))
            pending = builder.op(Op.SELECT, pending, pending, resume)
        if pending != Reg(RETURN_ADDRESS):
            set_state(builder, RETURN_ADDRESS, pending)
        return 1 if is_inlined else pending

    def _resume_after(self, builder: Builder, host: range) -> Value | None:
        """What an inlined copy calls is inside too. Gives where that returns to, or 0 if it does not run."""
        target = builder.target
        if target is None or builder.flow not in (Flow.CALL, Flow.JUMP):
            return None
        resume: Value = builder.address + builder.size | 1
        if builder.flow is Flow.JUMP:
            if isinstance(target, int) and self._is_cold_part(target & ~1, host):
                return None
            link = builder.op(Op.OR, Reg(self._abi.link), 1)
            resume = builder.op(Op.SELECT, _within(builder, target, host), 0, link)
        return resume if builder.condition is None else builder.op(Op.SELECT, builder.condition, resume, 0)

    def _is_cold_part(self, address: int, host: range) -> bool:
        names = [symbol_at(self._image, at)[0] for at in (address, host.start)]
        return len({name.partition(".cold")[0] for name in names}) == 1

    def _follows_call(self, address: int) -> bool:
        return any(
            back <= address
            and int.from_bytes(self._image.read(address - back, size), "little") & mask == value
            for back, size, mask, value in (_ARM_CALLS if self._image.core.is_arm else _RISCV_CALLS)
        )


def _within(builder: Builder, address: Value, code: range) -> Value:
    return builder.op(Op.LT_U, builder.op(Op.SUB, address, code.start), len(code))


def _edges(edges: Sequence[Pointer | Trigger], names: Names) -> tuple[Copies, list[tuple[int, Trigger]]]:
    instructions = Copies((edge for edge in edges if isinstance(edge, Pointer)), names)
    return instructions, [(names.address(edge.at), edge) for edge in edges if isinstance(edge, Trigger)]


def _hits(builder: Builder, triggers: Sequence[tuple[int, Trigger]]) -> Value:
    """1 if the instruction makes a store that one of the triggers describes, and otherwise 0."""
    hits: list[Value] = []
    for access in filter(lambda access: access.store, builder.accesses):
        for address, trigger in triggers:
            hit = builder.op(Op.EQ, access.address, address)
            if trigger.value is not None or trigger.mask is not None:
                bits = builder.op(Op.AND, access.data[0], trigger.mask or WORD_MASK)
                if trigger.value is None:
                    hit = builder.op(Op.AND, hit, builder.op(Op.LT_U, 0, bits))
                else:
                    hit = builder.op(Op.AND, hit, builder.op(Op.EQ, bits, trigger.value))
            hits.append(hit)
    if not hits:
        return 0
    either = reduce(lambda a, b: builder.op(Op.OR, a, b), hits)
    return either if builder.condition is None else builder.op(Op.AND, either, builder.condition)
