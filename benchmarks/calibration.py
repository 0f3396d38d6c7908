"""Counts false alarms and missed leaks over many seeds. Run it as: python -m benchmarks.calibration"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks import workloads
from benchmarks.commands import Row
from benchmarks.run import table
from leaksim.analyse.stats import thresholds
from leaksim.analyse.stats.classes import input_classes
from leaksim.analyse.stats.plan import plan_orders, survey
from leaksim.base.options import Options
from leaksim.pipeline.examination import Examination
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.target.scenario.resolve import resolve

_GROUPS = {"Each class its own": 65536, "Shared": 131072}
"""The random groups, and the fewest traces that have them."""
_INFLATED = 0.3
"""For both stages. At the real rates no alarm would ever be seen."""


def examinations(scenario: Path, traces: int, seeds: range) -> Iterator[Examination]:
    simulator = simulator_for(resolve(scenario), Options(model="hw"))
    for seed in seeds:
        classes = input_classes(simulator.harness.scenario, seed)
        examination = Examination(simulator, classes, Options(seed=seed, jobs=1), lambda _: None, None, None)
        seen = survey(simulator, classes[-1])
        examination.test(plan_orders(seen, 1, None), traces, seen)
        yield examination


def rows(folder: Path, runs: int) -> Iterator[Row]:
    clean = workloads.planted_leak(folder, 0)
    for label, traces in _GROUPS.items():
        with mock.patch.multiple(thresholds, SCREENING_ALPHA=_INFLATED, CONFIRMING_ALPHA=_INFLATED):
            alarms = sum(bool(each.findings) for each in examinations(clean, traces, range(runs)))
        stated = min(
            e.caveats.coverage[0].detectable_difference for e in examinations(clean, traces, range(8))
        )
        leaking = workloads.planted_leak(folder, stated)
        misses = sum(not each.findings for each in examinations(leaking, traces, range(runs, 2 * runs)))
        allowed = f"{runs * _INFLATED**2:.0f}", f"{runs / 100:.0f}"
        yield label, f"{traces:,}", f"{alarms} ({allowed[0]})", f"{stated:.2f}", f"{misses} ({allowed[1]})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    header = "Random groups", "Traces", "Alarms (allowed)", "Stated bits", "Misses (allowed)"
    # A trace this short would get all its traces in one round, and a long one would take all day.
    with tempfile.TemporaryDirectory() as name, mock.patch.object(thresholds, "_CHEAP_INSTRUCTIONS", 0):
        table(header, rows(Path(name), runs))


if __name__ == "__main__":
    main()
