"""Keeps finished work in a folder, so that a run that is started again goes on where it stopped.

Each run has a folder of its own, named by its identity. It holds the outcome of each finished task, and the
sums of unfinished ones. Every file is a NumPy archive without pickles, written whole or not at all.
"""

from __future__ import annotations

import json
import os
import time
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import asdict, astuple, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats.feeding import Portion
from leaksim.analyse.stats.leaks import Leaks
from leaksim.analyse.stats.scale.identity import identity
from leaksim.analyse.stats.search import Outcome, Search, Task
from leaksim.analyse.stats.tasks import RareCode
from leaksim.analyse.stats.timeline import StepPeaks
from leaksim.base.errors import LeaksimError
from leaksim.base.options import Options
from leaksim.base.output import replacing
from leaksim.results.engine_log import EngineLog
from leaksim.results.records import Probe
from leaksim.simulate.execute.simulator import Simulator, Worker

FORMAT = 4
_SECONDS_BETWEEN_SAVES = 60.0
_ADDRESSES = ("untested_addresses", "suspects")
_LEAKS = ("leaks", "declassified", "doubtful")
_COUNTS = (
    "traces",
    "instructions",
    "tested",
    "untested",
    "tested_samples",
    "untested_samples",
    "threshold",
    "detectable",
)

Arrays = Mapping[str, NDArray[Any]]


def open_checkpoint(simulator: Simulator, options: Options, traces: int, *more: object) -> Checkpoint | None:
    """Call it after the survey. `more` is whatever else the results depend on."""
    if options.checkpoint is None:
        return None
    # Sums that the lanes got wrong must not come back when Unicorn does it all again.
    settings = (FORMAT, options.seed, options.order, options.span, options.tvla, options.timeline, *more)
    folder = Path(options.checkpoint) / identity(simulator, traces, settings, simulator.engine == "unicorn")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise LeaksimError(f"cannot keep checkpoints in {options.checkpoint}: {error.strerror}.") from None
    return Checkpoint(folder, simulator)


class Checkpoint:
    def __init__(self, folder: Path, simulator: Simulator) -> None:
        self._folder = folder
        self._simulator = simulator
        self._surveyed = frozenset(simulator.program.requests)
        self._interval = float(os.environ.get("LEAKSIM_CHECKPOINT_SECONDS") or _SECONDS_BETWEEN_SAVES)
        self._saved_at: dict[Worker, float] = {}
        self._sums: dict[Worker, set[Path]] = {}
        """The files of each worker's current task."""

    def outcome(self, search: Search, worker: Worker, task: Task) -> Outcome:
        """From the folder, or else worked out and kept there."""
        kind = f"again-{zlib.crc32(task.doubtful.points.tobytes()):08x}" if task.doubtful else "task"
        path = self._folder / f"{kind}-{search.plan.order}-{task.input_class.index}-{task.part}.npz"
        if stored := self._read(path):
            search.advance(0 if task.doubtful else sum(task.sizes))
            return _outcome_from(*stored)
        self._saved_at[worker], self._sums[worker] = time.monotonic(), set()
        outcome = search.run(worker, task)
        self._write(path, worker, *_outcome_as_stored(outcome))
        for sums in self._sums[worker]:
            sums.unlink(missing_ok=True)
        return outcome

    def restore(self, worker: Worker, side: int, portion: Portion) -> int:
        path = self._path(portion)
        self._sums[worker].add(path)
        if not (stored := self._read(path)):
            return 0
        facts, arrays = stored
        worker.tally.absorb(side, arrays["sums"], facts["instructions"], replace=True)
        return int(facts["traces"])

    def keep(self, worker: Worker, side: int, portion: Portion, done: int) -> None:
        waited = time.monotonic() - self._saved_at[worker]
        # The end of a group is worth saving sooner, or the whole of it might be lost.
        if waited >= (self._interval / 8 if done == len(portion.numbers) else self._interval):
            worker.verify()
            sums, instructions = worker.tally.export(side)
            self._write(
                self._path(portion), worker, {"traces": done, "instructions": instructions}, {"sums": sums}
            )
            self._saved_at[worker] = time.monotonic()

    def _path(self, portion: Portion) -> Path:
        order, part = (portion.combining.order, portion.combining.part) if portion.combining else (1, 0)
        group, fixed = portion.group, zlib.crc32(repr(sorted(portion.group.fixed)).encode())
        return self._folder / f"sums-{order}-{group.key:016x}-{fixed:08x}-{portion.numbers.stop}-{part}.npz"

    def _write(self, path: Path, worker: Worker, facts: Mapping[str, object], arrays: Arrays) -> None:
        with self._simulator.program.code.lock:
            requests = self._simulator.program.requests.items()
            lifted = [(at, code.hex(), thumb) for at, (code, thumb) in requests if at not in self._surveyed]
        log = worker.log() + self._simulator.adopted
        header = {
            "format": FORMAT,
            "lifted": lifted,
            "opaque": log.opaque,
            "mismatches": log.mismatches,
            **facts,
        }
        with replacing(path) as partial, partial.open("wb") as file:
            contents: dict[str, Any] = {"header": np.array(json.dumps(header)), **arrays}
            np.savez_compressed(file, **contents)

    def _read(self, path: Path) -> tuple[dict[str, Any], Arrays] | None:
        """A damaged file only costs the work that it held."""
        try:
            with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            header = json.loads(str(arrays.pop("header")))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error):
            return None
        if header["format"] > FORMAT:
            raise LeaksimError(f"{path} is from a later version of leaksim. Upgrade, or use another folder.")
        requests = {at: (bytes.fromhex(code), thumb) for at, code, thumb in header["lifted"]}
        log = EngineLog(opaque=tuple(header["opaque"]), mismatches=tuple(header["mismatches"]))
        self._simulator.adopt(requests, log)
        return header, arrays


def _outcome_as_stored(outcome: Outcome) -> tuple[dict[str, object], Arrays]:
    facts: dict[str, object] = {name: getattr(outcome, name) for name in _COUNTS}
    facts.update((name, sorted(getattr(outcome, name))) for name in _ADDRESSES)
    facts["rare"] = [[*map(astuple, probes)] for probes in outcome.rare]
    arrays = {
        f"{kind}.{name}": array for kind in _LEAKS for name, array in asdict(getattr(outcome, kind)).items()
    }
    if outcome.peaks:
        arrays |= {f"peaks.{name}": array for name, array in outcome.peaks._asdict().items()}
    return facts, {**arrays, "keys": outcome.keys, "certain": outcome.certain}


def _outcome_from(facts: Mapping[str, Any], arrays: Arrays) -> Outcome:
    leaks, declassified, doubtful = (
        Leaks(*(arrays[f"{kind}.{field.name}"] for field in fields(Leaks))) for kind in _LEAKS
    )
    peaks = (
        StepPeaks(*(arrays[f"peaks.{name}"] for name in StepPeaks._fields)) if "peaks.t" in arrays else None
    )
    return Outcome(
        leaks=leaks,
        declassified=declassified,
        doubtful=doubtful,
        certain=arrays["certain"],
        keys=arrays["keys"],
        untested_addresses=frozenset(facts["untested_addresses"]),
        suspects=frozenset(facts["suspects"]),
        rare=RareCode(*([Probe(*fields) for fields in probes] for probes in facts["rare"])),
        peaks=peaks,
        **{name: facts[name] for name in _COUNTS},
    )
