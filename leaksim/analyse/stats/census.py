"""Lists the samples that a few traces have at some addresses, with each way in which they can be lined up."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.base._native import KeySet
from leaksim.base.arrays import Keys, Words, distinct, hashed
from leaksim.base.gf2 import Flags
from leaksim.simulate.execute.recording import ABSENT, NOBODY
from leaksim.simulate.execute.replay import path_of
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.alignment import holds
from leaksim.simulate.harness.inputs import Batch

_MOST_STEPS = 4096
"""Of a trace. Beyond that, it looks at every so many visits of an instruction."""
_STEPS_AT_ONCE = 16_000_000
EFFECT, VISIT, POOLED, STEP, ADDRESS, EVENT, SOURCE = range(7)
"""The fields of a sample. A visit counts from the start of the window, whatever the call.
An effect counts only the visits that gave a sample. The pooled step is the visit, except in a loop whose
visits count afresh: pooling makes its late iterations no more frequent."""


class Census(NamedTuple):
    """There are millions of samples, so only chosen ones get all their fields."""

    steps: Keys
    """[step, (visit, pooled step, key, address)]"""
    step_of: NDArray[np.intp]
    """[sample], as are the rest."""
    events: Words
    sources: Words
    effects: NDArray[np.int32]
    """-1 at an instruction whose events have no condition."""

    def fields(self, chosen: Flags) -> Keys:
        """[sample, field]"""
        steps = self.steps[self.step_of[chosen]]
        return _table(self.effects[chosen], steps, self.events[chosen], self.sources[chosen])

    def rare(self, often: float) -> tuple[Flags, Flags]:
        """The samples of which no more than so many have the same step and event, and the same source too."""
        places = self.steps[:, STEP - VISIT][self.step_of] + self.events
        by_source = _rare(places ^ self.sources.astype(np.uint64) << np.uint64(32), often)
        by_step = KeySet(places[by_source]).has(places)
        by_step[by_step] = _rare(places[by_step], often)
        return by_step, by_source


def census(simulator: Simulator, rows: Words, addresses: Collection[int]) -> Census:
    path = path_of(simulator, rows[0]).addresses
    visits = int(np.isin(path, [*addresses]).sum())
    pieces = np.array_split(rows, min(visits * len(rows) // _STEPS_AT_ONCE + 1, len(rows)))
    take = partial(_of_each_path, _restarts(simulator, addresses, path), visits // _MOST_STEPS + 1)
    parts = [part for some in simulator.map(take, pieces, 1) for part in some]
    first = 0
    for part in parts:
        part.step_of[:] += first
        first += len(part.steps)
    return Census(*map(np.concatenate, zip(*parts, strict=True)))


def frequencies(rows: Keys) -> NDArray[np.intp]:
    _, inverse, counts = np.unique(hashed(rows), return_inverse=True, return_counts=True)
    found: NDArray[np.intp] = counts[inverse]
    return found


def _table(*columns: NDArray[np.integer]) -> Keys:
    return np.column_stack([column.astype(np.uint64) for column in columns])


def _rare(keys: Keys, often: float) -> Flags:
    values, counts = np.unique(keys, return_counts=True)
    return KeySet(values[counts <= often]).has(keys)


def _restarts(simulator: Simulator, addresses: Collection[int], path: Words) -> dict[int, int]:
    """For each address, the one at which its visits start to count afresh, or else `NOBODY`."""
    restarts, corrected = simulator.program.restarts(), simulator.harness.setup.alignment.loops
    # A loop may have several ways in, of which one is taken only the first time.
    runs = Counter(path[np.isin(path, [*restarts])].tolist())
    sizes = {at: sum(end - start for start, end in spans) for at, spans in restarts.items()}
    marks = sorted(restarts, key=lambda at: (at not in corrected, sizes[at], -runs[at], at))
    return {
        address: next((at for at in marks if holds(restarts[at], address)), NOBODY)
        for address in sorted(addresses)
    }


def _of_each_path(restarts: Mapping[int, int], stride: int, worker: Worker, rows: Words) -> list[Census]:
    """Of every so many visits to the addresses."""
    batch, addresses, marks = Batch(rows, {}, {}, {}), [*restarts], np.array([*restarts.values()])
    paths = worker.record(batch, only=(), listed=addresses).runs
    keys = distinct(*(path.keys[_counted(path.addresses) % stride == 0] for path in paths))
    bound, parts = worker.simulator.program.bound, []
    has_condition = [at in bound and any(e.when is not None for e in bound[at].events) for at in addresses]
    for run in worker.record(batch, only=keys.tolist(), listed=[*addresses, *restarts.values()]).runs:
        taken, traces = np.nonzero(run.samples != ABSENT)
        steps, events, sources = (column[taken] for column in run.events.T)
        is_new = np.diff(steps, prepend=-1) != 0
        at, step_of = steps[is_new], np.cumsum(is_new) - 1
        index = np.searchsorted(addresses, run.addresses[at])
        fields = *_visits(run.addresses, at, marks[index]), run.keys[at], run.addresses[at]
        effects, some = (
            np.full(len(taken), -1, np.int32),
            np.flatnonzero(np.take(has_condition, index)[step_of]),
        )
        effects[some] = _counted(hashed(_table(traces[some], run.addresses[steps[some]], events[some])))
        parts.append(Census(_table(*fields), step_of, events, sources, effects))
    return parts


def _visits(path: Words, at: Words, restarts: NDArray[np.int64]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Of these steps of a path: the visit, and the pooled step."""
    index = np.sort(path.astype(np.uint64) << 32 | np.arange(len(path), dtype=np.uint64))

    def rank(addresses: NDArray[np.integer], steps: NDArray[np.integer] | int) -> NDArray[np.intp]:
        keys: Keys = addresses.astype(np.uint64) << 32 | np.asarray(steps, np.uint64)
        return np.searchsorted(index, keys)

    addresses, restarted = path[at], rank(restarts, at)
    rounds = restarted - rank(restarts, 0)
    since = np.where(rounds > 0, index[restarted - 1] & 0xFFFFFFFF, 0)
    here = rank(addresses, at)
    return here - rank(addresses, 0), rounds << 32 | here - rank(addresses, since)


def _counted(values: Keys | Words) -> NDArray[np.intp]:
    """How often each has come before."""
    order = np.argsort(values, kind="stable")
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return counts
