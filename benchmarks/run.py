"""Measures speed and memory, as ratios within one run. Run it as: python -m benchmarks.run"""

from __future__ import annotations

import argparse
import resource
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks import commands
from benchmarks.baseline import empty_hook
from benchmarks.commands import Row
from benchmarks.measure import Speed, Work, command, speed
from benchmarks.workloads import BODY, straight_line
from leaksim.base.options import EngineName
from leaksim.simulate.execute.host import simd_level
from leaksim.simulate.harness.prepare import prepare
from leaksim.target.scenario.resolve import resolve

WORKLOADS = {
    "chacha20-jungk-fast": "cortex-m4",
    "aes-table-masked": "cortex-m4",
    "aes-neon-composite-2": "cortex-a8",
    "ascon-masked-2": "rv32",
    "ascon-shuffle-tuples-2": "rv32",
    "ascon-shuffle-shares-2": "rv32",
    "ascon-shuffle-light-2": "rv32",
}
ENGINES: tuple[EngineName, ...] = ("lanes", "unicorn")
_TRIES = 3
_RAM = 0x2000_0000

_SPECK = "sec_speck_v07"
_SPECK_INSTRUCTIONS = 3949
_MAPS_PAIRS = 10_000
_SPECK_SCENARIO = f"""entry = "{_SPECK}"
args = ["block", "keys"]
inputs.block = {{ role = "secret", bytes = 8, shares = 2, layout = "interleave u32" }}
inputs.keys = {{ role = "public", bytes = 108, shares = 2, layout = "interleave u32" }}
"""


def table(header: Row, rows: Iterable[Row]) -> None:
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def _rate(measured: Speed) -> str:
    return f"{measured.own / 1e6:,.0f} M ({measured.ratio:,.{int(measured.ratio < 10)}f}x)"


def _quickest(*words: object) -> float:
    return min(command(*words).seconds for _ in range(_TRIES))


def whole_commands(folder: Path, hook: Work) -> None:
    header = ("Workload", "Traces x instructions", "Verdict", "CPU time", "Peak memory", "x MAPS", "Target")
    table(header, commands.against_the_yardstick(folder, hook))


def ratios(folder: Path, _: Work) -> None:
    table(("Whole commands", "CPU time"), commands.ratios(folder))


def engines(folder: Path, hook: Work) -> None:
    def rows() -> Iterator[Row]:
        targets: list[tuple[str | Path, str]] = [(straight_line(folder), "maps"), *WORKLOADS.items()]
        for target, model in targets:
            rates = [_rate(speed(target, model, engine, hook)) for engine in ENGINES]
            yield target if isinstance(target, str) else "straight-line code", model, *rates

    table(("Workload", "Model", "Lanes", "Unicorn engine"), rows())


def scaling(folder: Path, hook: Work) -> None:
    def rows() -> Iterator[Row]:
        gadget = _quickest("run", "add-jungk")
        yield "`leaksim run add-jungk`, command to verdict", f"{gadget:.2f} s"
        long_run = ("run", "chacha20-hardened", "--traces", 1_200_000)
        one, two = (_quickest(*long_run, "--jobs", jobs) for jobs in (1, 2))
        yield "Two jobs against one (`chacha20-hardened`, 1,200,000 traces)", f"{one / two:.2f}x"
        with ThreadPoolExecutor(2) as pool:
            pair = max(pool.map(lambda _: _quickest(*long_run, "--jobs", 1), range(2)))
        yield "What this machine allows: two such runs side by side, against one", f"{2 * one / pair:.2f}x"
        few, many = (command("run", straight_line(folder), "--traces", n).megabytes for n in (65536, 6553600))
        yield "Peak memory at 65,536 traces, and at 100 times as many", f"{few:.0f} MB, {many:.0f} MB"
        long = straight_line(folder, 10_000 // BODY)
        first, second = (speed(long, "hd", "lanes", hook, order).ratio for order in (1, 2))
        memory = command("run", long, "--model", "hd", "--order", 2, "--traces", 16384).megabytes
        yield (
            "Order 2 against order 1, per trace (10,000 instructions, `hd`)",
            f"{first / second:.0f}x, {memory:.0f} MB",
        )

    table(("Measure", "Result"), rows())


def length(folder: Path, _: Work) -> None:
    def rows() -> Iterator[Row]:
        for model in ("hd", "cortex-m4"):
            for instructions in (500_000, 2_000_000):
                cost = command(
                    "run", straight_line(folder, instructions // BODY), "--model", model, "--traces", 8192
                )
                yield f"{instructions:,}", model, f"{cost.cpu_seconds:.0f} s", f"{cost.megabytes:,.0f} MB"

    table(("Instructions a trace", "Model", "CPU time for 8,192 traces", "Peak memory"), rows())


def against_maps(folder: Path, hook: Work, copy: Path) -> None:
    firmware, simulator = copy / _SPECK / "fw/build", copy / _SPECK / f"sim/build/sim_{_SPECK}.exe"
    elf = firmware / f"{_SPECK}.elf"
    elf = elf if elf.is_file() else elf.with_suffix(".o")
    if not (simulator.is_file() and elf.is_file()):
        raise SystemExit(f"{copy} is no built copy of MAPS: {simulator} and {elf} must exist.")

    def maps_speed() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        words = [str(simulator), "-n", str(_MAPS_PAIRS), "-p", "-o", str(folder / "t.npy")]
        subprocess.run(words, cwd=firmware, check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return 2 * _MAPS_PAIRS * _SPECK_INSTRUCTIONS / seconds

    (folder / elf.name).write_bytes(elf.read_bytes())
    scenario = folder / "speck.toml"
    scenario.write_text(f'elf = "{elf.name}"\n{_SPECK_SCENARIO}')

    def rows() -> Iterator[Row]:
        for engine in ENGINES:
            before, ours, after = maps_speed(), speed(scenario, "maps", engine, hook), maps_speed()
            maps = max(before, after)
            yield engine, _rate(ours), f"{maps / 1e6:.0f} M", f"{ours.own / maps:.1f}x"

    table(("Engine, on MAPS's masked Speck", "leaksim", "MAPS with its pipeline", "Ratio"), rows())


PARTS: dict[str, Callable[[Path, Work], None]] = {
    "commands": whole_commands,
    "ratios": ratios,
    "engines": engines,
    "scaling": scaling,
    "length": length,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=[*PARTS, "maps"], action="append", help="(default: all)")
    parser.add_argument("--maps", type=Path, metavar="FOLDER", help="a copy of MAPS with sec_speck_v07 built")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        elf = prepare(resolve(straight_line(folder))).setup.image.path
        hook = empty_hook(elf, "f", BODY, _RAM)
        print(f"SIMD: {simd_level()}. Speeds are instructions per CPU second on one core.")
        print("In brackets: against Unicorn with an empty Python hook, run in turns with each.")
        for part in arguments.only or PARTS:
            if part in PARTS:
                PARTS[part](folder, hook)
        if arguments.maps:
            against_maps(folder, hook, arguments.maps.resolve())


if __name__ == "__main__":
    main()
