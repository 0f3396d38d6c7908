"""Whole commands on one core with AVX2, as a user waits for them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import workloads
from benchmarks.measure import Work, command, rate
from leaksim import load_report
from leaksim.results.records import Report

MAPS = 15
"""Its speed, as a multiple of Unicorn with an empty Python hook."""
_TURNS = 3
_SHORT_SECONDS = 12
_AVX2 = {"LEAKSIM_SIMD": "avx2"}
_BUNDLED = {
    "chacha20-hardened": (65536, 25),
    "chacha20-jungk-fast": (65536, 25),
    "aes-table-masked": (65536, 20),
    "ascon-masked-2": (65536, 20),
    "aes-neon-composite-2": (262144, 10),
}
"""The traces that count, and the multiple of MAPS to reach."""

Row = Sequence[str]


def against_the_yardstick(folder: Path, hook: Work) -> Iterator[Row]:
    adder = (workloads.adder_loop(folder), "--model", "maps")
    runs: list[tuple[str, Sequence[object], int, int | None]] = [
        ("A leaking adder in a loop, `maps`", adder, 4_000_000, 40),
        ("The same on the Unicorn engine", (*adder, "--engine", "unicorn"), 4_000_000, 2),
        ("The adder with `--budget 0`", (*adder, "--budget", 0), 4_000_000, None),
        ("That on the Unicorn engine", (*adder, "--budget", 0, "--engine", "unicorn"), 1_000_000, None),
        *((f"`{name}`", (name,), *figures) for name, figures in _BUNDLED.items()),
        ("Shares modulo 3329, `hw`", (workloads.lattice(folder), "--model", "hw"), 4096, None),
    ]
    for label, words, traces, target in runs:
        # A shared machine has slow spells, so the command and the yardstick each count with their best turn.
        whole = ("run", *words, "--traces", traces, "--jobs", 1, "--json", folder / "r.json")
        turns = [(command(*whole, **_AVX2), rate(hook, 1)) for _ in range(_TURNS if target else 1)]
        cost = min((cost for cost, _ in turns), key=lambda cost: cost.cpu_seconds)
        maps, report = MAPS * max(speed for _, speed in turns), load_report(folder / "r.json")
        assert isinstance(report, Report)
        yield (
            label,
            f"{traces:,} x {report.instructions_per_trace:,}",
            report.verdict,
            f"{cost.cpu_seconds:.1f} s",
            f"{cost.megabytes:,.0f} MB",
            f"{traces * report.instructions_per_trace / cost.cpu_seconds / maps:.1f}",
            f"{target or ''}",
        )


def ratios(folder: Path) -> Iterator[Row]:
    def seconds(*words: object) -> float:
        """A short command counts with its best turn."""
        turns: list[float] = []
        while len(turns) < _TURNS and sum(turns) < _SHORT_SECONDS:
            turns.append(command(*words, "--jobs", 1, **_AVX2).cpu_seconds)
        return min(turns)

    def twins(rounds: int, released: bool = False) -> list[Path]:
        return [workloads.lattice(folder, rounds, rejects=each, released=released) for each in (True, False)]

    hw, second = ("--model", "hw"), ("--order", 2, "--traces", 16384)
    for label, name, scenarios, words in [
        ("`run`, with explanations", "run", twins(2), hw),
        ("`run`, ten times as long", "run", twins(20), hw),
        ("`run`, with a released output", "run", twins(2, released=True), hw),
        ("`run`, under `cortex-m4`", "run", twins(2), ()),
        ("`run`, under `cortex-m4` and ten times as long", "run", twins(20), ()),
        ("`run --order 2`", "run", twins(2), (*hw, *second)),
        ("`run --order 2`, ten times as long", "run", twins(20), (*hw, *second)),
        ("`trace`", "trace", twins(2), (*hw, "-o", folder / "t.npz", "--traces", 4096)),
    ]:
        rejecting, straight = (seconds(name, scenario, *words) for scenario in scenarios)
        yield f"Rejecting one word in five, against none: {label}", f"{rejecting / straight:.1f}x"
    few, many = (seconds("run", workloads.many_secrets(folder, count)) for count in (10, 100))
    yield "100 leaking secrets against 10", f"{many / few:.1f}x"
