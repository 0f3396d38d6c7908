"""Precision and recall of first-order findings against the RTL of Ibex and PicoRV32, per instruction.

    python -m benchmarks.rtl_accuracy

docs/evidence.md defines the ground truth and the matching rule.
"""

from __future__ import annotations

import argparse
import json
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import numpy as np

import leaksim
from benchmarks.rtl_programs import write_program
from leaksim.base.options import DEFAULT_SEED, Options
from leaksim.hil.compare.classes import ClassMoments, threshold
from leaksim.hil.rtl.bench import RtlBench
from leaksim.hil.rtl.blame import CycleOwners, shared, widest
from leaksim.hil.rtl.design import Design, bundled_designs, load_design
from leaksim.hil.rtl.record import simulate
from leaksim.results.records import Counterexample
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.target.scenario.resolve import resolve
from leaksim.traces import layout
from leaksim.traces.schedule import Schedule

FIRMWARE = (
    *("swap-leaky-rv32", "swap-clean-rv32", "and-dom-rv32", "and-dom-spaced-rv32", "and-dom-hardened-rv32"),
    *("and-pini-2", "and-pini-3", "and-pini-4", "ascon-round-2", "ascon-round-3"),
)
FIRST_HELD_OUT_SEED = 1000
"""The models were tuned on seeds below this."""

Leaks = Mapping[int, set[str]]
"""By address, the groups of signals or the components that leak there."""


@dataclass(slots=True)
class Score:
    instructions: int = 0
    hits: int = 0
    missed: list[set[str]] = field(default_factory=list)
    false: list[set[str]] = field(default_factory=list)

    def add(self, instructions: int, truth: Leaks, found: Leaks) -> None:
        self.instructions += instructions
        self.hits += len(truth.keys() & found.keys())
        self.missed += (truth[address] for address in truth.keys() - found.keys())
        self.false += (found[address] for address in found.keys() - truth.keys())

    def summary(self) -> dict[str, object]:
        leaking, flagged = self.hits + len(self.missed), self.hits + len(self.false)
        return {
            "instructions": self.instructions,
            "leaking": leaking,
            "flagged": flagged,
            "precision": round(self.hits / flagged, 3) if flagged else None,
            "recall": round(self.hits / leaking, 3) if leaking else None,
            "missed in": dict(Counter(name for names in self.missed for name in names).most_common()),
            "false from": dict(Counter(name for names in self.false for name in names).most_common()),
        }


def rtl_leaks(
    target: str | Path, design: Design, traces: int, example: Counterexample | None = None
) -> tuple[Leaks, int]:
    """Also gives the number of distinct instructions in the window. Every trace must take the same path.

    With an `example`, its two inputs are the groups, in place of the classes of `run`.
    """
    simulator = simulator_for(resolve(target), Options("hd"))
    bench, schedules = RtlBench(simulator, design), [Schedule(simulator.harness, DEFAULT_SEED)]
    if example:
        holds = (
            {name: bytes.fromhex(v) for name, v in side.items()} for side in (example.first, example.second)
        )
        schedules = [
            Schedule(simulator.harness, DEFAULT_SEED + n, "random", hold) for n, hold in enumerate(holds)
        ]
    runs = [simulate(bench, schedule, traces // len(schedules), jobs=1) for schedule in schedules]
    firsts = [next(run) for run in runs]
    stages = [list(design.stages).index(group.stage) for group in design.groups]
    moments, owners = [ClassMoments() for _ in design.groups], []
    slots = CycleOwners(np.max([widest(shared(activity.steps)) for _, activity in firsts], axis=0))
    chunks = ((side, *chunk) for side, run in enumerate(runs) for chunk in chain([firsts[side]], run))
    for side, drawn, activity in chunks:
        columns = [slots.columns(rows) for rows in shared(activity.steps)]
        owners.append(
            [slots.sorted(*pair).max(axis=0) for pair in zip(activity.addresses, columns, strict=True)]
        )
        labels = np.full(len(drawn.batch.rows), side)
        if not example:
            labels = 2 * drawn.labels[layout.CLASS].astype(np.int64) + ~drawn.labels[layout.FIXED]
        for group, stage, toggles, sums in zip(design.groups, stages, activity.toggles, moments, strict=True):
            sums.add(slots.sorted(toggles, columns[stage], group.delay).T, labels)
    addresses, classes = np.max(owners, axis=0), list(moments[0].sizes())
    limit = threshold(len(classes) * len(design.groups) * addresses.shape[1])
    leaks = defaultdict(set)
    for group, stage, sums in zip(design.groups, stages, moments, strict=True):
        for address in addresses[stage][(sums.contrast(classes).z() > limit).any(axis=0)].tolist():
            leaks[address].add(group.name)
    return leaks, len(np.unique(addresses[addresses != 0]))


def model_leaks(target: str | Path, model: str, traces: int) -> Leaks:
    leaks = defaultdict(set)
    # The RTL is tested on the classes of `run`. What only the prover finds needs other inputs: see `proved`.
    for finding in leaksim.run(target, model=model, traces=traces, jobs=1, budget=0).findings:
        leaks[finding.address].add(finding.component)
    return leaks


def proved(core: str, targets: Sequence[str | Path], traces: int, most_traces: int) -> dict[str, object]:
    """Runs the RTL on the counterexample of each instruction that only the prover flags."""
    design, shown, unshown = load_design(core), 0, []
    for target in targets:
        tested, strongest = model_leaks(target, core, traces), dict[int, Counterexample]()
        for finding in leaksim.run(target, model=core, traces=traces, jobs=1).findings:
            if finding.address not in tested and (example := finding.counterexample):
                known = strongest.get(finding.address, example)
                strongest[finding.address] = max(known, example, key=lambda each: abs(each.difference))
        for address, example in strongest.items():
            if any(
                address in rtl_leaks(target, design, count, example)[0] for count in (traces, most_traces)
            ):
                shown += 1
            else:
                unshown.append(f"{Path(target).stem} at {address:#x}: {abs(example.difference):.2g} bits")
    return {"core": core, "only proved": shown + len(unshown), "shown": shown, "not shown": unshown}


def scores(core: str, targets: Sequence[str | Path], traces: int) -> Iterator[tuple[str, Score]]:
    design, by_model = load_design(core), {model: Score() for model in ("hd", "rv32", core)}
    for target in targets:
        truth, instructions = rtl_leaks(target, design, traces)
        for model, score in by_model.items():
            score.add(instructions, truth, model_leaks(target, model, traces))
    yield from by_model.items()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", nargs="+", default=list(bundled_designs()))
    parser.add_argument("--firmware", nargs="*", default=FIRMWARE)
    parser.add_argument("--programs", type=int, default=40)
    parser.add_argument("--first-seed", type=int, default=FIRST_HELD_OUT_SEED)
    parser.add_argument("--traces", type=int, default=16384)
    parser.add_argument(
        "--proved", type=int, metavar="TRACES", help="check the prover instead, with up to so many"
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.programs)
        sets = {
            "random": [write_program(Path(folder), seed) for seed in seeds],
            "firmware": arguments.firmware,
        }
        for core in arguments.cores:
            if arguments.proved:
                everything = [*sets["random"], *sets["firmware"]]
                print(json.dumps(proved(core, everything, arguments.traces, arguments.proved)), flush=True)
                continue
            for name, targets in sets.items():
                for model, score in scores(core, targets, arguments.traces) if targets else ():
                    row = {"core": core, "programs": name, "model": model, **score.summary()}
                    print(json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
