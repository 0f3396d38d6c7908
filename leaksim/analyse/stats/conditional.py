"""Measures chosen hits again, on traces whose secrets are held at one value after another.

Products are centred for each value by itself, so what a point leaks at a lower order adds nothing to them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.leaks import EVENT, SOURCE, STEP
from leaksim.analyse.stats.welch import Moments, welch
from leaksim.base.arrays import Floats, Keys, Words, hashed
from leaksim.simulate.execute.recording import ABSENT
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.inputs import Batch

_TRACES_PER_VALUE = 256
_FEWEST_VALUES = 16
_HITS_AT_ONCE = 8192

Setting = Sequence[InputClass]
"""Classes whose fixed groups together make one group."""


def values_needed(traces: int) -> int:
    """How many values of the secrets a group of this size should have."""
    return max(_FEWEST_VALUES, traces // _TRACES_PER_VALUE)


def with_other_secrets(simulator: Simulator, input_class: InputClass, count: int) -> list[InputClass]:
    values = simulator.harness.draw(input_class.random("others"), 0, count).values
    return [
        replace(input_class, secrets={name: values[name][n].tobytes() for name in input_class.secrets})
        for n in range(count)
    ]


def contrasts(simulator: Simulator, points: Keys, settings: Sequence[Setting], traces: int) -> Floats:
    """[setting, hit]: |z| between each setting and the next. `points` is [hit, point, field].

    The settings must have equally many classes, since centring shrinks the products of a small group.
    """
    each = max(-(-traces // len(settings[0])), 2)

    def measure(worker: Worker, chosen: Keys) -> Floats:
        sampler, sums = _Sampler(worker, chosen), [Moments(len(chosen)) for _ in settings]
        for side, (setting, moments) in enumerate(zip(settings, sums, strict=True)):
            for number, input_class in enumerate(setting):
                group = input_class.fixed(f"conditional/{side}/{number}")
                moments.add(sampler.statistics(simulator.harness.draw(group, 0, each)))
        return welch([sums[n : n + 2] for n in range(len(sums) - 1)]).z()

    pieces = [points[first : first + _HITS_AT_ONCE] for first in range(0, len(points), _HITS_AT_ONCE)]
    return np.hstack(simulator.map(measure, pieces, 1))


def samples_of(simulator: Simulator, points: Keys, rows: Words) -> NDArray[np.uint16]:
    """[hit, trace], of hits with one point."""
    return simulator.once(lambda worker: _Sampler(worker, points).samples(Batch(rows, {}, {}, {}))[:, 0])


class _Sampler:
    def __init__(self, worker: Worker, points: Keys) -> None:
        self._worker = worker
        probes = points.reshape(-1, points.shape[2])[:, [STEP, EVENT, SOURCE]]
        _, firsts, members = np.unique(hashed(probes), return_index=True, return_inverse=True)
        self._probes = np.ascontiguousarray(probes[firsts])
        self._members = members.reshape(points.shape[:2])
        self._centres: Floats | None = None

    def statistics(self, batch: Batch) -> Floats:
        """[trace, hit]. A trace that lacks a point counts as one at the centre."""
        samples = self.samples(batch)
        present = (samples != ABSENT).all(axis=1, keepdims=True)
        centres = (samples * present).sum(axis=2, keepdims=True) / present.sum(axis=2, keepdims=True).clip(1)
        if samples.shape[1] == 1:
            centres = self._centres = centres.round() if self._centres is None else self._centres
        statistics: Floats = ((samples - centres) * present).prod(axis=1).T
        return statistics

    def samples(self, batch: Batch) -> NDArray[np.uint16]:
        """[hit, point, trace]"""
        with self._worker.simulator.explaining_faults():
            return self._worker.engine.lineup(batch.rows, self._probes)[self._members]
