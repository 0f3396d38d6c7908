"""Takes one measurement of leaksim: of its engines in this process, or of a whole command in another."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from leaksim.analysis import simulator_for
from leaksim.execute.simulator import Worker
from leaksim.options import EngineName, Options
from leaksim.scenario.resolve import resolve
from leaksim.stats.classes import input_classes
from leaksim.stats.feeding import Combining, begin
from leaksim.stats.plan import DEFAULT_WINDOW

_SECONDS = 1.0
_WARM_UP = 512


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def speed(target: str | Path, model: str, engine: EngineName, order: int = 1) -> float:
    """Instructions per CPU second, with the drawing of inputs and the statistics, once the code is lifted."""
    scenario = resolve(target)
    simulator = simulator_for(scenario, Options(model=model, engine=engine))
    input_class = input_classes(scenario, 1)[-1]
    groups = (input_class.fixed(), input_class.random())

    def work(worker: Worker) -> float:
        none = np.zeros(0, np.uint64)
        begin(worker, Combining(order, DEFAULT_WINDOW, 0, 1, none, groups) if order > 1 else None)
        worker.feed(0, groups[1], _WARM_UP)
        instructions, started = 0, time.process_time()
        while (elapsed := time.process_time() - started) < _SECONDS:
            # A group of the default size, of which one trace is compared under Unicorn.
            worker.feed(0, groups[1], _WARM_UP if engine == "unicorn" else 2048)
            instructions += worker.tally.instructions
        return instructions / elapsed

    return simulator.once(work)


def command(*words: object) -> Cost:
    """The cost of a leaksim command, which must reach a verdict."""
    arguments = [sys.executable, "-m", "leaksim", *map(str, words)]
    launch = [sys.executable, str(Path(__file__).with_name("launcher.py")), *arguments]
    code, seconds, cpu_seconds, peak = map(float, subprocess.check_output(launch).split())
    if code not in (0, 1, 3):
        raise SystemExit(f"failed: {' '.join(arguments)}")
    return Cost(seconds, cpu_seconds, peak / 1e6)
