"""Puts a scenario and its firmware together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from leaksim.base.cores import Family
from leaksim.base.errors import LeaksimError
from leaksim.simulate.harness.abi import abi_of
from leaksim.simulate.harness.assembler import MAX_BYTES, Assembler, Stream
from leaksim.simulate.harness.driver import Driver
from leaksim.simulate.harness.entropy import may_read_seed, with_entropy
from leaksim.simulate.harness.firmware import load_firmware
from leaksim.simulate.harness.harness import Harness
from leaksim.simulate.harness.inputs import Group
from leaksim.simulate.harness.layout import BitMap
from leaksim.simulate.harness.memory import AddressSpace, aligned
from leaksim.simulate.harness.names import STACK_SYMBOL, Extent, Names, packed_size
from leaksim.simulate.harness.placement import Placement, check_disjoint, place
from leaksim.simulate.harness.planner import Planner
from leaksim.simulate.harness.rows import Rows, storage
from leaksim.simulate.harness.script import Script
from leaksim.simulate.harness.setup import PAGE, Device, Setup
from leaksim.simulate.harness.snapshots import watch
from leaksim.simulate.harness.startup import ThreadPointer, startup_calls
from leaksim.simulate.harness.stubs import emit_stub
from leaksim.simulate.harness.window import Gate
from leaksim.target.lift.ir import Instruction
from leaksim.target.load.image import Image, Segment
from leaksim.target.scenario.records import SEED_CSR, CallMode, Scalar, Scenario, Stub, Variable

# Code may read a little past its last argument, and find its caller's frame there.
_ROOM_ABOVE_SP = 0x400
_RESULT_BYTES = 8


def prepare(scenario: Scenario, image: Image | None = None) -> Harness:
    """Builds or loads the firmware, unless `image` is given."""
    script = Script(scenario.python)
    reference = _reference(scenario, script)
    image = image or load_firmware(scenario)
    scenario = replace(scenario, reads_seed=may_read_seed(image))
    space = AddressSpace(image, scenario)
    names = Names(image, space)
    program = Assembler(space.reserve(MAX_BYTES), abi_of(image.core))
    stack_bytes = aligned(scenario.stack + _ROOM_ABOVE_SP, PAGE)
    own = image.symbols.get(STACK_SYMBOL)
    stack = Extent(
        "stack", own.address if own else space.allocate(stack_bytes), own.size if own else stack_bytes
    )
    stack_top = stack.address + stack.size - _ROOM_ABOVE_SP

    inputs, outputs = _place_variables(scenario, script, names)
    settings = tuple(_contents(scenario, names))
    for address, data in settings:
        space.write(address, data)
    thread = ThreadPointer(names)
    rows = Rows(inputs, outputs, scenario.hooked, script)
    gate = Gate(scenario.window, names, program.abi) if scenario.window else None

    planner, driver = (
        Planner(scenario, names, inputs, stack_top, thread.value),
        Driver(program, scenario.window),
    )
    calls, start = planner.trace(outputs), program.label
    driver.emit_trace(calls, list(rows.streams.values()))
    stop = program.address
    program.skip()
    prologue = None
    if scenario.calls[0].run is CallMode.ONCE:
        prologue = (program.label, tuple(rows.draw(Group(0), 0, 1).rows[0].tolist()))
        driver.emit_prologue(planner.prologue(), stop)
    startup = []
    for call, name in startup_calls(scenario, names, thread).items():
        startup.append((name, program.label))
        driver.emit_prologue(planner.startup(call), stop)
    _emit_stubs((*scenario.stubs, *thread.stubs(scenario)), program, names, rows.streams)
    # A board's trigger functions are often stubbed, and still mark the window.
    if gate:
        program.instructions |= {
            at: gate(program.instructions[at]) for at in program.owners if gate.is_edge(at)
        }

    size = aligned(program.address - program.base + 64, PAGE)
    space.map(Segment(program.base, size, program.abi.nop * (size // 4), writable=False, executable=True))
    setup = Setup(
        image=image,
        regions=space.regions(),
        devices=_devices(scenario, space, rows.streams, gate.triggers if gate else set()),
        harness=program.instructions,
        instrument=with_entropy(rows.streams.get(SEED_CSR), thread.before(gate or _unchanged)),
        start=start,
        stop=stop,
        input_words=rows.input_words,
        output_words=rows.output_words,
        instruction_limit=scenario.instruction_limit,
        prologue=prologue,
        startup=tuple(startup),
        settings=(*settings, (stack.address, bytes(stack.size))) if startup else (),
    )
    stubs = [Extent(owner, at, program.instructions[at].size) for at, owner in program.owners.items()]
    extents = (*stubs, *names.allocated.values(), stack, Extent("harness", program.base, size))
    watches = tuple(watch(snapshot, names) for snapshot in scenario.snapshots)
    return Harness(scenario, setup, calls, stack_top, rows, script, reference, extents, watches)


def _unchanged(instruction: Instruction) -> Instruction:
    return instruction


def _reference(scenario: Scenario, script: Script) -> Callable[[object], object] | None:
    if scenario.reference is None and not script.defines("reference"):
        return None
    where = f"{scenario.path}: reference"
    function = script.function(scenario.reference or "reference", where)
    if not scenario.outputs:
        raise LeaksimError(f"{where}: there is nothing to compare it with. Declare [outputs.NAME].")
    return function


def _place_variables(scenario: Scenario, script: Script, names: Names) -> tuple[list[Placement], ...]:
    inputs = [(variable, storage(variable, script)) for variable in scenario.inputs]
    outputs = [(variable, storage(variable, script)) for variable in scenario.outputs]
    wanted = {
        variable.name: (kind, stored.size // 8)
        for kind, variables in (("input", inputs), ("output", outputs))
        for variable, stored in variables
        if not variable.at
    }
    for buffer in scenario.buffers:
        needed = packed_size(buffer.fields)
        if needed > (buffer.size or needed) or not (buffer.size or needed):
            raise LeaksimError(f"{buffer.where}: its contents take {needed} bytes. Give it a size to match.")
        wanted[buffer.name] = ("buffer", buffer.size or needed)
    wanted |= {call.returns: ("result", _RESULT_BYTES) for call in scenario.calls if call.returns is not None}
    names.allocate(wanted)
    placed = _in_a_row(inputs, names)
    check_disjoint(placed, names)
    return placed, _in_a_row(outputs, names)


def _in_a_row(variables: Sequence[tuple[Variable, BitMap]], names: Names) -> list[Placement]:
    placements: list[Placement] = []
    for variable, stored in variables:
        placements.append(place(variable, stored, placements[-1].end if placements else 0, names))
    return placements


def _contents(scenario: Scenario, names: Names) -> Iterator[tuple[int, bytes]]:
    for buffer in scenario.buffers:
        yield names.allocated[buffer.name].address, names.packed(buffer.fields)
    for entry in scenario.globals:
        # A lone number takes the size of the variable that it is written to.
        is_lone = len(entry.fields) == 1 and isinstance(entry.fields[0], Scalar) and entry.at.offset is None
        size = names.extent(entry.at).size if is_lone else 4
        data = names.packed(entry.fields, size if size in (1, 2, 8) else 4)
        yield names.data(entry.at, len(data), written=True), data


def _emit_stubs(
    stubs: Sequence[Stub], program: Assembler, names: Names, streams: Mapping[str, Stream]
) -> None:
    for stub in stubs:
        entry = names.code(stub.at)
        if other := program.owners.get(entry & ~1):
            raise LeaksimError(f"{stub.at.where}: this is the same function as the {other}. Remove one.")
        is_arm_state = names.image.core.family is Family.ARM_A and not entry & 1
        emit_stub(program, stub, entry, 4 if is_arm_state else 2, streams.get(stub.name))


def _devices(
    scenario: Scenario, space: AddressSpace, streams: Mapping[str, Stream], triggers: set[int]
) -> tuple[Device, ...]:
    devices = {address & ~3: Device(address & ~3) for address in triggers if not space.maps_page_of(address)}
    for device in scenario.devices:
        if space.maps_page_of(device.address):
            raise LeaksimError(
                f"{device.where}: it lies in a 4 KiB page of memory. Declare the registers of that page as "
                "devices instead of [[memory]], or set a variable under [globals]."
            )
        stream = streams.get(device.name) if device.value is None else None
        devices[device.address] = Device(device.address, device.value or 0, stream)
    return tuple(devices.values())
