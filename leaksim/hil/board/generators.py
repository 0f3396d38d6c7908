"""Makes code that reads a random device take its words from a pool, which the host fills."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from leaksim.base.errors import LeaksimError
from leaksim.hil.board.dialects import dialect_of
from leaksim.hil.board.patches import Patch, PatchPlaces, patch
from leaksim.hil.board.plan import PASSING_SP_SYMBOL
from leaksim.hil.board.stubs import STUB_PREFIX, Pool
from leaksim.hil.board.thumb1 import set_literal
from leaksim.simulate.execute.observers import observing
from leaksim.simulate.execute.recording import ABSENT
from leaksim.simulate.execute.simulator import Simulator
from leaksim.target.lift import registers
from leaksim.target.lift.ir import Instruction
from leaksim.target.load.image import Image
from leaksim.target.scenario.records import Peripheral, Scenario
from leaksim.traces.schedule import Schedule

_TRACES = 4
_BLOCK_BYTES = 1024
"""A constant device so near is the generator's status, which would never get ready on the board."""


def random_devices(scenario: Scenario) -> list[Peripheral]:
    return [device for device in scenario.devices if device.value is None]


def pooled_devices(
    simulator: Simulator, words: Mapping[str, int], places: PatchPlaces
) -> tuple[list[Pool], list[Patch]]:
    """`words` says how much randomness to keep for each device."""
    image, devices = simulator.harness.setup.image, random_devices(simulator.harness.scenario)
    pools = {
        device.address: Pool(
            f"device-{device.name}", f"leaksim_device{n}", max(words[device.name], 1), 1 << 32
        )
        for n, device in enumerate(devices)
    }
    blocks = {device.address // _BLOCK_BYTES for device in devices}
    supplied = {
        d.address: d for d in simulator.harness.scenario.devices if d.address // _BLOCK_BYTES in blocks
    }
    reads, replaced = {}, {}
    for address, sources in sorted(_loads(simulator).items()) if devices else ():
        if read := [supplied[at & ~3] for at in sorted(sources) if at & ~3 in supplied]:
            reads[address] = device = read[0]
            load = simulator.program.bound[address].instruction
            if sources != {device.address} or not _loads_one_word(load, image):
                raise _refusal(
                    device, image, address, "also reads other addresses, or is no plain load of a word"
                )
            replaced[address] = [*_instead(load.writes[0].registers[0], device, pools, image)]
    patches = []
    while reads:
        address = min(reads)
        cpu = dialect_of(image.core, image.is_thumb(address))
        if not (covered := places.around(address, cpu.detour_bytes)):
            raise _refusal(reads[address], image, address, "leaves no room for a jump")
        places.take(covered)
        patches.append(patch(image, cpu, f"{STUB_PREFIX}_at_{address:x}", covered, replaced=replaced))
        reads = {at: device for at, device in reads.items() if at > covered[-1].address}
    return [*pools.values()], patches


def _refusal(device: Peripheral, image: Image, address: int, fault: str) -> LeaksimError:
    return LeaksimError(
        f"{device.where}: a board gets this generator's numbers from the host, but the load at "
        f"{image.describe(address)} {fault}. Read it in a function, give that a stub, and drop the device."
    )


def _loads_one_word(instruction: Instruction, image: Image) -> bool:
    written = [register for write in instruction.writes for register in write.registers]
    plain = {*range(13), registers.ARM_LR} if image.core.is_arm else {*range(32)} - {registers.RISCV_SP}
    return instruction.accesses[0].size == 4 and len(written) == 1 and written[0] in plain


def _instead(register: int, device: Peripheral, pools: Mapping[int, Pool], image: Image) -> Iterable[str]:
    is_arm = image.core.is_arm
    if device.value is not None:
        return (
            set_literal(f"{device.value:#x}", f"r{register}")
            if is_arm
            else [f"li x{register}, {device.value:#x}"]
        )
    return (_draw_on_arm if is_arm else _draw_on_riscv)(pools[device.address], register)


def _loads(simulator: Simulator) -> dict[int, set[int]]:
    """What each load reads in a few traces, in any call and whatever the window."""
    setup = simulator.harness.setup
    opened = {at: replace(instruction, gate=1) for at, instruction in setup.harness.items()}
    harness = replace(simulator.harness, setup=replace(setup, harness=opened, instrument=lambda same: same))
    observer = observing(
        Simulator(harness, simulator.model),
        lambda lifted: [(access.address, None) for access in lifted.accesses if not access.store],
    )
    batch, found = Schedule(harness, 0).draw(0, _TRACES).batch, defaultdict(set)
    for run in observer.once(lambda worker: worker.record(batch, values=True)).runs:
        steps = run.addresses[run.events[:, 0]]
        for event, trace in np.argwhere(run.samples != ABSENT).tolist():
            if observer.program.bound[int(steps[event])].events:
                found[int(steps[event])].add(int(run.values[event, 0, 0, trace]))
    return found


def _draw_on_arm(pool: Pool, register: int) -> Iterator[str]:
    """In the M0's instructions, which every core has. It borrows a register, and keeps the flags.

    Constants come before and after that register wherever it goes, so that it meets no other share.
    """
    r, s = f"r{register}", f"r{int(register == 0)}"
    yield from (*set_literal(f"{pool.symbol}_used", r), "sub sp, #8", f"str {r}, [sp]", f"str {s}, [sp]")
    yield from (f"str {r}, [sp, #4]", f"mov {s}, {r}", f"mrs {s}, apsr", f"str {s}, [sp, #4]")
    yield from (f"ldr {s}, [{r}]", f"adds {s}, #1", f"str {s}, [{r}]", *set_literal(str(pool.count), r))
    yield from (f"cmp {s}, {r}", "bls 3f", "udf #0", "3:", f"lsls {s}, {s}, #2")
    yield from (*set_literal(f"{pool.symbol} - 4", r), f"add {r}, {s}", f"ldr {s}, [sp, #4]")
    yield from (f"msr apsr_nzcvq, {s}", f"str {r}, [sp, #4]", f"ldr {s}, [sp, #4]", f"ldr {s}, [sp]")
    yield from (f"str {r}, [sp]", "add sp, #8", f"ldr {r}, [{r}]")


def _draw_on_riscv(pool: Pool, register: int) -> Iterator[str]:
    """It borrows only sp, so no share moves."""
    saved, used, r = PASSING_SP_SYMBOL, f"{pool.symbol}_used", f"x{register}"
    yield from (f"sw sp, {saved}, {r}", f"lw sp, {used}", f"li {r}, {pool.count}")
    yield from (f"bltu sp, {r}, 1f", "ebreak", "1:", "addi sp, sp, 1", f"sw sp, {used}, {r}")
    yield from ("slli sp, sp, 2", f"la {r}, {pool.symbol} - 4", f"add {r}, {r}, sp")
    yield from (f"lw sp, {saved}", f"lw {r}, 0({r})")
