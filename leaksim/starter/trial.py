"""Runs some calls once, on buffers of random bytes, and says what they touched."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from leaksim.base.errors import LeaksimError
from leaksim.base.tomlfile import Table
from leaksim.simulate.execute.observers import observing
from leaksim.simulate.execute.recording import PathSamples
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.abi import abi_of
from leaksim.simulate.harness.inputs import Group
from leaksim.simulate.harness.prepare import prepare
from leaksim.simulate.leak.model import Model
from leaksim.starter.accesses import Accesses, Marks, each_access
from leaksim.starter.signatures import Shape
from leaksim.target.lift import registers
from leaksim.target.lift.ir import Kind, Reg, Tag
from leaksim.target.load.image import Image, Symbol
from leaksim.target.scenario.parse import parse_scenario

AREA_BYTES = 1 << 15
_FEWEST_TABLE_VALUES = 8
_STEPS_FOR_REGISTERS = 20_000


@dataclass(eq=False, slots=True)
class Area:
    """What an argument points to, or a variable of the firmware."""

    name: str
    shape: Shape = field(default_factory=Shape)
    symbol: Symbol | None = None
    is_table: bool = False
    """A variable whose initial bytes are of many values."""
    is_zero: bool = False
    """Random bytes make the code fail."""
    fields: dict[int, Area | int] = field(default_factory=dict)
    """Words that are pointers or counts, by offset."""


@dataclass(eq=False, slots=True)
class TrialArgument:
    name: str
    is_named: bool
    size: int = 4
    value: Area | int | None = 1
    """None for data, which may be anything."""
    function: str | None = None
    """The one whose address the value is."""


@dataclass(eq=False, slots=True)
class TrialCall:
    entry: str
    address: int
    arguments: list[TrialArgument]

    @property
    def areas(self) -> list[Area]:
        own = [argument.value for argument in self.arguments if isinstance(argument.value, Area)]
        return [*own, *(inner for area in own for inner in area.fields.values() if isinstance(inner, Area))]


@dataclass(slots=True)
class Surroundings:
    """As a scenario spells them."""

    stubs: dict[str, Any] = field(default_factory=dict)
    devices: dict[int, int | str] = field(default_factory=dict)
    memory: list[dict[str, int]] = field(default_factory=list)
    instruction_limit: int = 200_000

    def table(self) -> dict[str, Any]:
        devices = {f"{address:#010x}": value for address, value in sorted(self.devices.items())}
        return {"stubs": dict(self.stubs), "devices": devices, "memory": self.memory}


@dataclass(frozen=True, slots=True)
class Footprint:
    reads: dict[Area, Marks]
    """The bytes that were read before anything wrote them."""
    writes: dict[Area, Marks]
    readers: dict[Area | int, set[int]]
    """The instructions that read each variable and device."""
    touched: set[int]
    """The devices and stubs, by address."""
    executed: set[int]
    instructions: int
    used: list[bool]
    """Whether each argument of the first call was read."""
    registers: set[int]
    """Those that may hold a result."""
    result: bytes
    """Changes when what the code computes does."""


def buffer_of(content: bytes, words: Mapping[int, object]) -> dict[str, object]:
    """As a scenario's buffer, with these words over the content."""
    parts: list[object] = []
    done = 0
    for offset in sorted(words):
        parts += [{"hex": content[done:offset].hex()}] * (done < offset) + [words[offset]]
        done = offset + 4
    rest = content[done:].rstrip(b"\0")
    return {"fields": parts + [{"hex": rest.hex()}] * bool(rest), "bytes": len(content)}


def content_of(area: Area, salt: int = 0) -> bytes:
    return bytes(AREA_BYTES) if area.is_zero else _noise(area.name, salt, AREA_BYTES)


def simulator_of(image: Image, table: dict[str, Any]) -> Simulator:
    """It takes no samples."""
    scenario = parse_scenario(Table(table, "the trial"), "trial", None, image.path)
    return Simulator(prepare(scenario, image), Model("none", "", {}))


def run_trial(image: Image, calls: Sequence[TrialCall], around: Surroundings, salt: int = 0) -> Footprint:
    """Raises `LeaksimError`, and `FirmwareFault` where the firmware stops."""
    areas = {area: f"area{n}" for n, area in enumerate(dict.fromkeys(a for c in calls for a in c.areas))}
    contents = {area: content_of(area, salt) for area in areas}

    def spelled(argument: TrialArgument) -> object:
        if isinstance(argument.value, Area):
            return areas[argument.value]
        if argument.function:
            return argument.function
        # Data is positive, so that a signed count which was taken for data shows.
        data = int.from_bytes(_noise(argument.name, salt, argument.size)) >> 1
        number = data if argument.value is None else argument.value
        return {"u64": number} if argument.size == 8 else number

    def buffer(area: Area) -> object:
        words = {at: areas[word] if isinstance(word, Area) else word for at, word in area.fields.items()}
        return buffer_of(contents[area], words) if words else {"hex": contents[area].hex()}

    table = {
        "calls": [{"entry": call.entry, "args": [*map(spelled, call.arguments)]} for call in calls],
        "buffers": {name: buffer(area) for area, name in areas.items()},
        "outputs": {"result": {"bytes": 4, "at": ["r0" if image.core.is_arm else "a0"]}},
        "instruction_limit": around.instruction_limit,
    }
    simulator = observing(simulator_of(image, table | around.table()), each_access)
    harness = simulator.harness
    batch = harness.draw(Group(salt), 0, 1)
    recording = simulator.once(lambda worker: worker.record(batch, values=True))
    run = recording.runs[0]
    accesses = Accesses(simulator, run)

    starts = {extent.label: extent.address for extent in harness.extents}
    addresses = {area: starts[f"buffer {name}"] for area, name in areas.items()}
    places = {area: (at, _initial(simulator, at, AREA_BYTES)) for area, at in addresses.items()}
    for symbol in accesses.variables(image):
        initial = _initial(simulator, symbol.address, symbol.size)
        area = Area(symbol.name, symbol=symbol, is_table=len(set(initial)) > _FEWEST_TABLE_VALUES)
        places[area] = symbol.address, initial
    marks = {area: accesses.marks(*place) for area, place in places.items()}
    if any(marks[area][0][-1] or marks[area][1][-1] for area in areas):
        raise LeaksimError(f"it runs through a buffer of {AREA_BYTES:,} bytes without finding its end.")
    readers: dict[Area | int, set[int]] = {at: accesses.readers(at, 4) for at in around.devices}
    readers |= {area: accesses.readers(at, len(data)) for area, (at, data) in places.items() if area.symbol}
    stack = next(extent for extent in harness.extents if extent.label == "stack")
    kept = accesses.is_store & ~accesses.within(stack.address, stack.size)
    stored = accesses.address[kept] << 32 | accesses.data[kept]
    return Footprint(
        reads={area: read for area, (read, _) in marks.items()},
        writes={area: written for area, (_, written) in marks.items()},
        readers=readers,
        touched={at for at in around.devices if accesses.within(at, 4).any()}
        | simulator.program.bound.keys(),
        executed=set(np.unique(run.addresses).tolist()),
        instructions=len(run.addresses),
        used=_used(simulator, calls[0], run, accesses),
        registers=_result_registers(simulator),
        result=(stored if len(stored) else recording.outputs[:, 0]).tobytes(),
    )


def _noise(name: str, salt: int, size: int) -> bytes:
    return hashlib.shake_128(f"{salt} {name}".encode()).digest(size)


def _initial(simulator: Simulator, address: int, size: int) -> bytes:
    region = next(r for r in simulator.regions if 0 <= address - r.address < r.size)
    return region.data[address - region.address :][:size].ljust(size, b"\0")


def _result_registers(simulator: Simulator) -> set[int]:
    """Assembly may leave its result in any register that it writes, or in one that it passes on."""
    abi = abi_of(simulator.harness.setup.image.core)
    firmware = (
        b.instruction for b in simulator.program.bound.values() if b.instruction.kind is not Kind.HARNESS
    )
    written = {number for lifted in firmware for write in lifted.writes for number in write.registers}
    return {n for n in written if n < registers.FLAGS} - {abi.sp, abi.link} | set(abi.arguments[:4])


def _used(simulator: Simulator, call: TrialCall, run: PathSamples, accesses: Accesses) -> list[bool]:
    abi = abi_of(simulator.harness.setup.image.core)
    is_declared = any(argument.is_named for argument in call.arguments)
    live: set[int] = set()
    open_ = set(abi.arguments)
    for address in run.addresses[:_STEPS_FOR_REGISTERS].tolist():
        lifted = simulator.program.bound[address].instruction
        # Assembly saves registers that hold no argument.
        if is_declared or not (Tag.MULTIPLE in lifted.tags and abi.sp in lifted.reads):
            live |= lifted.reads & open_
        if lifted.condition is None:
            open_ -= {number for write in lifted.writes for number in write.registers}
    sp = simulator.harness.call_plan.calls[0].arguments[abi.sp]
    assert isinstance(sp, int)
    return [
        any(p.number in live if isinstance(p, Reg) else accesses.readers(sp + p.offset, 4) for p in places)
        for places in abi.locate([-(-argument.size // 4) for argument in call.arguments])
    ]
