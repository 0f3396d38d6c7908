"""Everything that another machine needs in order to simulate, and what it does with that."""

from __future__ import annotations

import secrets
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, TypeVar

from leaksim.base.options import EngineName
from leaksim.base.tomlfile import read_text
from leaksim.results.engine_log import EngineLog
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.alignment import StepAlignment
from leaksim.simulate.harness.prepare import prepare
from leaksim.simulate.leak.model import Model
from leaksim.target.load.firmware import Firmware
from leaksim.target.load.image import Image
from leaksim.target.scenario.records import Scenario

_Result = TypeVar("_Result")

_KEPT_SIMULATORS = 2
_simulators: dict[str, Simulator] = {}
_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Job:
    name: str
    scenario: Scenario
    image: Image
    scripts: Mapping[str, str]
    """By file name."""
    model: Model
    engine: EngineName
    alignment: StepAlignment
    lifted: frozenset[int]
    """The addresses that the sender has lifted already."""

    @classmethod
    def of(cls, simulator: Simulator) -> Job:
        harness, image = simulator.harness, simulator.harness.setup.image
        return cls(
            secrets.token_hex(16),
            harness.scenario,
            replace(image, debug=None) if isinstance(image, Firmware) else image,
            {path.name: read_text(path) for path in harness.python_files},
            simulator.model,
            simulator.engine,
            harness.setup.alignment,
            frozenset(simulator.program.requests),
        )


@dataclass(frozen=True, slots=True)
class Reply(Generic[_Result]):
    result: _Result
    requests: Mapping[int, tuple[bytes, bool]]
    """The instructions that the sender may not have lifted."""
    log: EngineLog


def work_on(job: Job, work: Callable[[Worker], _Result]) -> Reply[_Result]:
    """Runs on the other machine, on any of its threads."""
    simulator = _unpacked(job)
    with simulator.borrowed() as worker:
        before = worker.log()
        result = work(worker)
        log = worker.log().since(before)
    with simulator.program.code.lock:
        requests = {at: request for at, request in simulator.program.requests.items() if at not in job.lifted}
    return Reply(result, requests, log)


def _unpacked(job: Job) -> Simulator:
    with _lock:
        if job.name not in _simulators:
            for name in list(_simulators)[: 1 - _KEPT_SIMULATORS]:
                del _simulators[name]
            with tempfile.TemporaryDirectory(prefix="leaksim-") as folder:
                for name, text in job.scripts.items():
                    (Path(folder) / name).write_text(text, encoding="utf-8")
                python = job.scenario.python and Path(folder) / job.scenario.python.name
                harness = prepare(replace(job.scenario, python=python), job.image)
            _simulators[job.name] = Simulator(harness, job.model, job.engine).aligned(job.alignment)
        return _simulators[job.name]
