"""Scores `leaksim hil compare` on seeded simulated boards, whose leaks are known.

    python benchmarks/simulated_boards.py [--boards 200] [--first 10000]

Each board runs a random gadget. It lacks some of the model's components, has some opt-ins, and has its own
stages, pulse, rate, polarity and noise. On a third of them, one secret is held. Seeds below 10000
were used in development.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import leaksim
from leaksim.cli.main import main as command
from leaksim.simulate.leak.files import load_model

MODEL = "cortex-m3"
BOARDS_PER_GADGET = 5
INSTRUCTIONS = 28
TRACES = 3072
OPT_INS = ("read-port", "write-buffer")
OTHER_STAGES = {"register-overwrite": 1, "result-bus": 1, "memory-overwrite": 2, "store-bus": 0}
PULSES = {
    "flat": [1, 1, 1, 1],
    "falling": [1, 0.75, 0.5, 0.25],
    "two cycles": [1, 0.85, 0.55, 0.35, 0.75, 0.3, 0.2, 0.1],
    "tail": [0.8**n for n in range(16)],
}
"""In quarters of a cycle."""
SCENARIO = """
entry = "f"
build = {{ sources = ["{source}"], core = "cortex-m3" }}
inputs.x = {{ role = "secret", bytes = 4, shares = 2, at = ["r0", "r1"] }}
inputs.y = {{ role = "secret", bytes = 4, shares = 2, at = ["r2", "r3"] }}
inputs.m = {{ role = "random", bytes = 16, at = "r4:r5:r6:r7" }}
"""


class Outcome(NamedTuple):
    """Addresses, by what went wrong there."""

    falsely_confirmed: set[int]
    missed: set[int]
    false_board_only: set[int | None]


def gadget(folder: Path, seed: int) -> Path:
    """Moves, sums, loads and stores. No value is unmasked, so whatever leaks is a transition."""
    random = np.random.default_rng([0, seed])
    content = {f"r{n}": 1 << n if n < 8 else 0 for n in range(13)} | {
        f"[sp, #-{4 * n}]": 0 for n in (1, 2, 3)
    }
    lines = [f"mov r{8 + n}, r{share}" for n, share in enumerate((0, 2, 1, 3))]
    content |= {f"r{8 + n}": 1 << share for n, share in enumerate((0, 2, 1, 3))}
    written = ["r10", "r11"]
    while len(lines) < INSTRUCTIONS:
        to, a, b = f"r{random.integers(8, 13)}", f"r{random.integers(13)}", f"r{random.integers(13)}"
        # The other share of a recent value, often enough that leaks lie close together.
        last = content[written[-1 - random.integers(2)]]
        partners = [name for name in content if name[0] == "r" and content[name] ^ last in (0b0011, 0b1100)]
        a = str(random.choice(partners)) if partners and random.random() < 0.7 else a
        cell = f"[sp, #-{4 * random.integers(1, 4)}]"
        line, target, value = [
            *[(f"mov {to}, {a}", to, content[a]), (f"str {a}, {cell}", cell, content[a])] * 2,
            *[(f"eor {to}, {a}, {b}", to, content[a] ^ content[b])] * 2,
            (f"ldr {to}, {cell}", to, content[cell]),
            ("nop", to, content[to]),
        ][random.integers(8)]
        if value not in (0, 0b0011, 0b1100, 0b1111):
            lines.append(line)
            content[target] = value
            written.append(target)
    source, scenario = folder / f"gadget{seed}.S", folder / f"gadget{seed}.toml"
    source.write_text(
        "\n".join([".syntax unified; .thumb; .global f; .type f, %function; f:", *lines, "bx lr\n"])
    )
    scenario.write_text(SCENARIO.format(source=source.name))
    return scenario


def capture(scenario: Path, seed: int) -> tuple[Path, set[str], set[str], str]:
    """The file, the board's components, the secrets that vary, and a description."""
    random = np.random.default_rng([1, seed])
    names = [component.name for component in load_model(MODEL).enabled]
    present = {name for name in names if random.random() < 0.6} | {
        n for n in OPT_INS if random.random() < 0.3
    }
    present.add(str(random.choice(["operand-a", "register-overwrite", "result-bus"])))
    stages = {name: cycle for name, cycle in OTHER_STAGES.items() if random.random() < 0.25}
    tables = [
        f"components.{name} = {{ enabled = {json.dumps(name in present)}, weight = {random.uniform(0.7, 1.3)}"
        + (f", cycle = {stages[name]} }}" if name in stages else " }")
        for name in (*names, *OPT_INS)
    ]
    model, path = scenario.with_name("board.toml"), scenario.with_name("board.npz")
    model.write_text("\n".join([f'extends = "{MODEL}"', *tables]))
    hold = {"y": b"\x5a" * 4} if random.random() < 1 / 3 else {}
    leaksim.trace(scenario, path, model=model, traces=TRACES, hold=hold, seed=seed, jobs=1)
    arrays = {name: array for name, array in np.load(path).items() if name != "address"}

    shape, rate, lead = (
        str(random.choice(list(PULSES))),
        random.choice([2, 3, 4, 4, 5.5, 8]),
        random.integers(40),
    )
    cycles, pulse = arrays["traces"].shape[1], np.array(PULSES[shape])
    quarters = 4 * (
        (np.arange(int(rate * (cycles + 6)) + lead) - lead + 0.25) / rate - np.arange(cycles)[:, None]
    )
    is_lit = (quarters >= 0) & (quarters < len(pulse))
    pulses = pulse[np.where(is_lit, quarters, 0).astype(int)] * is_lit
    samples = arrays["traces"] @ pulses + random.normal(0, random.uniform(0.5, 3), (TRACES, pulses.shape[1]))
    np.savez(path, **{**arrays, "traces": (random.choice([-0.02, 3]) * samples + 100).astype(np.float32)})
    moved = {name: cycle for name, cycle in stages.items() if name in present}
    return path, present, {"x", "y"} - hold.keys(), f"{shape}, {rate:g} samples a cycle, stages {moved}"


def outcome(report: dict[str, Any], leaks: list[leaksim.Finding]) -> Outcome:
    """`leaks` are the board's own. The model can confirm those of its components."""
    real, predicted = (
        {leak.address for leak in leaks},
        {(f["address"], f["component"]) for f in report["findings"]},
    )
    confirmed = {finding["address"] for finding in report["findings"] if finding["board"] == "confirmed"}
    board_only = {leak["address"] for leak in report["board_only"]}
    due = {leak.address for leak in leaks if (leak.address, leak.component) in predicted}
    return Outcome(confirmed - real, (due - confirmed) | (real - confirmed - board_only), board_only - real)


def trial(folder: Path, seed: int, runs: dict[Path, leaksim.Report]) -> tuple[dict[str, object], int, str]:
    """What went wrong on one board, its leaking instructions, and its description. `runs` is a cache."""
    scenario = gadget(folder, seed // BOARDS_PER_GADGET)
    if scenario not in runs:
        runs[scenario] = leaksim.run(scenario, components=dict.fromkeys(OPT_INS, True), traces=8192, jobs=1)
    path, present, varying, description = capture(scenario, seed)
    words = [scenario, path, "--json", folder / "out.json", "--traces", 8192, "--jobs", 1]
    with contextlib.redirect_stdout(io.StringIO()):
        command(["hil", "compare", *map(str, words)])
    report = json.loads((folder / "out.json").read_text())
    leaks = [f for f in runs[scenario].findings if f.component in present and varying & {*f.secrets}]
    wrong = {kind: places for kind, places in outcome(report, leaks)._asdict().items() if places}
    if not report["alignment"]["aligned"]:
        wrong["refused"] = report["alignment"]["refusal"]
    return wrong, len({leak.address for leak in leaks}), description


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--boards", type=int, default=200)
    parser.add_argument("--first", type=int, default=10000, help="the seed of the first board")
    arguments = parser.parse_args()
    totals: Counter[str] = Counter()
    runs: dict[Path, leaksim.Report] = {}
    with tempfile.TemporaryDirectory() as name:
        for seed in range(arguments.first, arguments.first + arguments.boards):
            wrong, leaking, description = trial(Path(name), seed, runs)
            totals.update(list(wrong) or ["exactly right"])
            totals["leaking instructions"] += leaking
            if wrong:
                print(f"board {seed} ({description}): {wrong}", flush=True)
    print(f"{arguments.boards} boards:", ", ".join(f"{kind} {count}" for kind, count in totals.items()))


if __name__ == "__main__":
    main()
