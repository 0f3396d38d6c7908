"""The loads and stores that some traces make in a range of addresses."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from leaksim.base.arrays import Keys, Words, distinct
from leaksim.simulate.execute.observers import observing
from leaksim.simulate.execute.recording import ABSENT, PathSamples
from leaksim.simulate.execute.replay import ANYTHING
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.inputs import Batch
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import Op, Value


class Transfer(NamedTuple):
    store: bool
    address: int
    size: int
    data: int
    """Its first word."""


def transfers(simulator: Simulator, watched: range, traces: int) -> Iterator[list[Transfer]]:
    """Those of each trace inside the window, in order. All inputs are random."""
    observer = observing(simulator, partial(_accesses, watched))
    batch, bound = observer.harness.draw(ANYTHING, 0, traces), observer.program.bound
    for run in observer.once(lambda worker: worker.record(batch, values=True, sparse=True)).runs:
        sites = zip(run.addresses[run.events[:, 0]].tolist(), run.events[:, 1].tolist(), strict=True)
        # An access is two events.
        accesses = {
            n: bound[at].instruction.accesses[event // 2] for n, (at, event) in enumerate(sites) if event % 2
        }
        for trace in range(len(run.rows)):
            words = run.values[:, 0, 0, trace].tolist() if accesses else []
            rows = (n for n in np.flatnonzero(run.samples[:, trace] != ABSENT).tolist() if n in accesses)
            yield [Transfer(accesses[n].store, words[n - 1], accesses[n].size, words[n]) for n in rows]


class FirstReads:
    """Finds the bytes that a trace reads before it writes them, or else those that it writes first."""

    def __init__(self, simulator: Simulator, watched: range, *, stores: bool = False) -> None:
        self._stores = stores
        self._observer = observing(simulator, partial(_accesses, watched))

    def __call__(self, rows: Words) -> Keys:
        """Their addresses, in any of these traces."""
        batch = Batch(rows, {}, {}, {})
        runs = self._observer.once(lambda worker: worker.record(batch, values=True, sparse=True)).runs
        return distinct(*map(self._in_run, runs))

    def _in_run(self, run: PathSamples) -> Keys:
        events, traces = np.nonzero((run.samples != ABSENT) & (run.events[:, 1:2] % 2 == 1))
        if not len(events):
            return np.zeros(0, np.uint64)
        steps, indices = run.events[events, :2].T.astype(np.uint64)
        sites, site = np.unique(
            run.addresses[steps].astype(np.uint64) << 8 | indices // 2, return_inverse=True
        )
        lifted = [
            self._observer.program.bound[at >> 8].instruction.accesses[at & 255] for at in sites.tolist()
        ]
        sizes, stores = np.array([(access.size, access.store) for access in lifted])[site].T
        each, offset = np.nonzero(np.arange(sizes.max()) < sizes[:, None])
        addresses = run.values[events - 1, 0, 0, traces][each] + offset
        first = np.unique(traces[each] << 33 | addresses, return_index=True)[1]
        return distinct(addresses[first[stores[each[first]] == self._stores]]).astype(np.uint64)


def _accesses(watched: range, lifted: Builder) -> Iterator[tuple[Value, Value | None]]:
    for access in lifted.accesses:
        inside = lifted.op(Op.LT_U, lifted.op(Op.SUB, access.address, watched.start), len(watched))
        when = inside if lifted.condition is None else lifted.op(Op.AND, inside, lifted.condition)
        yield from ((access.address, when), (access.data[0], when))
