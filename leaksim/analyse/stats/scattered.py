"""Tests a conditional instruction that takes effect in most traces, but in another visit each time.

Its first effect in a trace is pooled with the first in every other trace, and so on. A trace still gives each
statistic one sample at most.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats import thresholds
from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.leaks import Leaks, merged
from leaksim.analyse.stats.welch import Moments, welch
from leaksim.results.records import Probe
from leaksim.simulate.execute.recording import ABSENT
from leaksim.simulate.execute.simulator import LANES, Simulator, Worker
from leaksim.simulate.harness.inputs import Group

MOST_EFFECTS = 256
"""Of one event in one trace. Later ones stay untested."""


class Scattered(NamedTuple):
    probes: Sequence[Probe]
    """One of each event, to stand for it in a finding."""

    def leaks(self, simulator: Simulator, classes: Sequence[InputClass], traces: int, jobs: int) -> Leaks:
        """`traces` are those of a group."""
        threshold = thresholds.screening_threshold(len(self.probes) * MOST_EFFECTS * len(classes))
        return merged(simulator.map(partial(self._test, traces, threshold), classes, jobs))

    def _test(self, traces: int, threshold: float, worker: Worker, input_class: InputClass) -> Leaks:
        def moments(*groups: Group) -> list[Moments]:
            return [self._moments(worker, group, traces) for group in groups]

        pair = moments(input_class.fixed(), input_class.random())
        first = welch([pair])
        (hits,) = np.nonzero((first.z()[0] > threshold) & (np.min([m.counts for m in pair], axis=0) > 1))
        secrets = np.zeros((len(hits), len(input_class.secrets)), np.uint8)
        if len(hits):
            again = welch([moments(input_class.fixed("confirm"), input_class.random("confirm"))])
            z = again.z()[0, hits] * np.sign(again.difference[0, hits] * first.difference[0, hits])
            hits = hits[z > thresholds.confirming_threshold(len(hits), threshold)]
            secrets = secrets[: len(hits)]
        for column, name in enumerate(input_class.secrets if len(hits) and secrets.shape[1] > 1 else ()):
            alone = welch([[pair[0], *moments(input_class.varying(name))]])
            secrets[:, column] = np.digitize(alone.z()[0, hits], (thresholds.LIKELY_SECRET, threshold))
        probes = [self.probes[hit // MOST_EFFECTS] for hit in hits.tolist()]
        points = np.array([(p.step, p.step, p.address, p.event, p.source) for p in probes], np.uint64)
        means = np.column_stack([each.mean[hits] for each in pair])
        classes = np.full(len(hits), input_class.index)
        return Leaks(
            points.reshape(-1, 1, 5),
            first.t()[0, hits].astype(np.float64),
            means.astype(np.float64),
            classes,
            secrets,
        )

    def _moments(self, worker: Worker, group: Group, traces: int) -> Moments:
        moments = Moments(len(self.probes) * MOST_EFFECTS)
        for first in range(0, traces, LANES):
            samples = np.concatenate([*self._effects(worker, group, first, min(LANES, traces - first))])
            moments.add(samples.astype(np.float64), samples == ABSENT)
        return moments

    def _effects(self, worker: Worker, group: Group, first: int, count: int) -> Iterator[NDArray[np.uint16]]:
        """[trace, event and effect], for the traces of each path."""
        batch = worker.simulator.harness.draw(group, first, count)
        for run in worker.record(batch, listed=[probe.address for probe in self.probes]).runs:
            table = np.full((len(run.rows), len(self.probes), MOST_EFFECTS), ABSENT, np.uint16)
            for index, probe in enumerate(self.probes):
                at, event, _ = run.events.T
                samples = run.samples[(run.addresses[at] == probe.address) & (event == probe.event)]
                ranks = np.cumsum(samples != ABSENT, axis=0) - 1
                visit, trace = np.nonzero((samples != ABSENT) & (ranks < MOST_EFFECTS))
                table[trace, index, ranks[visit, trace]] = samples[visit, trace]
            yield table.reshape(len(run.rows), -1)
