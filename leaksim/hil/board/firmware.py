"""Wraps a scenario's code in a harness for a board, and writes the folder that the other commands take."""

from __future__ import annotations

import hashlib
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from leaksim.analyse.stats.audits import check_known_answers
from leaksim.base.errors import LeaksimError
from leaksim.base.output import replacing
from leaksim.base.toml_writing import toml_text
from leaksim.base.tomlfile import Table
from leaksim.base.wording import counted
from leaksim.hil.board import survey
from leaksim.hil.board.boards import Board, board_named
from leaksim.hil.board.generators import pooled_devices
from leaksim.hil.board.images import intel_hex, raw_image
from leaksim.hil.board.link import ABOUT_SYMBOL, IDENTITY_BYTES, IDENTITY_SYMBOL, Parts, link_harness
from leaksim.hil.board.merge import loaded_pieces, merged
from leaksim.hil.board.patches import PatchPlaces
from leaksim.hil.board.placement import room_beside, user_image
from leaksim.hil.board.plan import Plan, plan_of
from leaksim.hil.board.stubs import stubs_of
from leaksim.hil.board.trigger import edges_of
from leaksim.hil.board.variant import variant_data
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.harness import Harness
from leaksim.simulate.harness.memory import aligned
from leaksim.simulate.harness.names import buffer_strides
from leaksim.target.load.image import Image
from leaksim.target.load.limits import read_file
from leaksim.target.scenario.parse import parse_scenario
from leaksim.target.scenario.records import DEFAULT_STACK_BYTES, Recipe, Scenario
from leaksim.target.toolchain.programs import find_zig

FORMAT = 1
ELF, HEX, RAW, SCENARIO = "firmware.elf", "firmware.hex", "firmware.bin", "scenario.toml"

_HEADING = "# Written by 'leaksim hil firmware'. Change the original scenario, and run that again.\n"
_SPARE_STACK, _SMALL_SPARE_STACK = 2048, 1024 + 192
"""Of either, 1 KiB lies above the first frame."""
_ALLOCATED = ("input ", "output ", "buffer ", "result ")


@dataclass(frozen=True, slots=True)
class Built:
    board: Board
    files: tuple[Path, ...]
    flash_bytes: int | None
    stack_bytes: int
    input_bytes: int
    output_bytes: int
    notes: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Wrapped:
    """What a capture must know of firmware with a harness."""

    board: Board
    plan: Plan
    identity: bytes


def build_firmware(
    scenario: Scenario, table: Table, board: Board, folder: Path, random_words: int = 0
) -> Built:
    """`table` is the scenario as it was read. Each stub and device gets at least `random_words` a trace."""
    _check_folder(folder)
    image = user_image(scenario, board)
    original = survey.plain_simulator(scenario, image)
    parts = _parts(original, board, random_words)
    data, user = variant_data(scenario, table, parts, folder), read_file(image.path)
    anchored = variant_data(scenario, table, parts, Path.cwd())

    with tempfile.TemporaryDirectory() as scratch:
        # The plan holds addresses that only the linker knows, so a first harness is linked without one.
        draft, elf = merged(user, read_file(link_harness(parts))), Path(scratch, ELF)
        variant = parse_scenario(Table(anchored, table.origin), scenario.name, None, elf)
        elf.write_bytes(draft)
        wrapped = survey.plain_simulator(variant)
        survey.check_same_results(original, wrapped)
        survey.check_instructions(wrapped, board)
        plan = plan_of(wrapped, board)
    about = json.dumps({"format": FORMAT, "board": board.name, "plan": plan.digest})
    identity = hashlib.sha256(draft + about.encode()).digest()[:IDENTITY_BYTES]
    final = merged(user, read_file(link_harness(parts, plan, about, identity)))

    files = {ELF: final}
    if board.flash is not None:
        files[RAW] = raw_image(loaded_pieces(final), board.flash)
        files[HEX] = intel_hex(files[RAW], board.flash.start).encode()
    files[SCENARIO] = (_HEADING + toml_text({"elf": ELF, **data})).encode()
    _write(folder, files)
    flash_bytes = len(files[RAW]) if RAW in files else None
    paths = tuple(folder / name for name in files)
    return Built(
        board, paths, flash_bytes, parts.stack, len(plan.inputs), len(plan.outputs), _notes(scenario, parts)
    )


def wrapped_of(simulator: Simulator) -> Wrapped | None:
    """None for firmware without a harness."""
    image = simulator.harness.setup.image
    if ABOUT_SYMBOL not in image.symbols:
        return None
    again = "Run 'leaksim hil firmware' again, and name the scenario that it writes."
    try:
        about = json.loads(_contents(image, ABOUT_SYMBOL))
        version, name, digest = about["format"], str(about["board"]), about["plan"]
    except (ValueError, KeyError, TypeError):
        raise LeaksimError(f"the harness in {image.path} is damaged. {again}") from None
    if version != FORMAT:
        raise LeaksimError(f"the harness in {image.path} is from another version of leaksim. {again}")
    board = board_named(name)
    if simulator.harness.scenario.stubs or (plan := plan_of(simulator, board)).digest != digest:
        raise LeaksimError(f"the harness in {image.path} was built for other calls, inputs or data. {again}")
    return Wrapped(board, plan, _contents(image, IDENTITY_SYMBOL))


def _contents(image: Image, name: str) -> bytes:
    return image.read(image.symbol(name).address, image.symbol(name).size)


def _check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise LeaksimError(f"{folder} is not a folder. Name a folder for the firmware.")
    own = folder / SCENARIO
    is_ours = own.is_file() and read_file(own).startswith(_HEADING.encode()[:40])
    for name in (SCENARIO, ELF, HEX, RAW):
        if (folder / name).exists() and not is_ours:
            raise LeaksimError(f"{folder / name} exists, and leaksim did not write it. Name another folder.")


def _parts(original: Simulator, board: Board, random_words: int) -> Parts:
    harness = original.harness
    scenario, image = harness.scenario, harness.setup.image
    room, whole = room_beside(image, scenario, board), survey.with_every_call(original)
    check_known_answers(original)
    needs = survey.needs_of(whole)
    survey.check_instructions(whole, board)
    words, places = {name: max(n, random_words) for name, n in needs.random_words.items()}, PatchPlaces(whole)
    pools, device_reads = pooled_devices(whole, words, places)
    stack = 2 * needs.stack if scenario.stack == DEFAULT_STACK_BYTES else scenario.stack
    # A margin must not be what makes it too large.
    stack = min(stack, max(needs.stack, len(room.data) // (8 if board.is_small else 2)))
    compiler = scenario.firmware.compiler if isinstance(scenario.firmware, Recipe) else None
    return Parts(
        board,
        room,
        stubs_of(harness, words, board.core, pools),
        aligned(stack + (_SMALL_SPARE_STACK if board.is_small else _SPARE_STACK), 16),
        _buffer_bytes(harness, board),
        () if board.ram else scenario.memory,
        None if find_zig() else compiler,
        edges_of(original, board, places),
        tuple(device_reads),
    )


def _buffer_bytes(harness: Harness, board: Board) -> int:
    sizes = [extent.size for extent in harness.extents if extent.label.startswith(_ALLOCATED)]
    return sum(buffer_strides(sizes, tight=board.is_small))


def _write(folder: Path, files: dict[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in {HEX, RAW} - files.keys():  # of another board
            (folder / name).unlink(missing_ok=True)
    except OSError as error:
        raise LeaksimError(f"cannot write to {folder}: {error.strerror}.") from None
    # The scenario marks the folder as ours, so it goes first.
    for name, data in reversed(files.items()):
        with replacing(folder / name) as partial:
            partial.write_bytes(data)
            if name == ELF:
                partial.chmod(0o755)


def _notes(scenario: Scenario, parts: Parts) -> tuple[str, ...]:
    edges, reads = parts.edges, counted(len(parts.device_reads), "place")
    notes = {
        "Without [outputs], a capture can check only that the inputs arrived.": not scenario.outputs,
        "In place of constant [devices] other than a generator's status, the board has its own peripherals, "
        "which nothing sets up.": any(device.value is not None for device in scenario.devices),
        f"The host supplies the random [devices], through detours at {reads}. Findings next to those can "
        "differ from the original's.": parts.device_reads,
        f"The trigger spans the [window], with {counted(edges.early, 'instruction')} of yours before it and "
        f"{edges.late:,} after it.": scenario.window,
        "It rises on a detour, which hides leaks on a bus across the window's start.": edges.rising,
    }
    return tuple(note for note, applies in notes.items() if applies)
