"""Runs the two inputs of each counterexample, and checks that the simulation shows the proved difference."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats.leaks import as_points
from leaksim.analyse.stats.welch import Moments, welch
from leaksim.base.arrays import Keys
from leaksim.base.errors import LeaksimError
from leaksim.results.records import Counterexample, Probe
from leaksim.simulate.execute.recording import ABSENT
from leaksim.simulate.execute.replay import event_of
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.inputs import Batch, Group

_FIRST_TRACES = 128
_GROWTH = 8
_TRACES_TO_REFUTE = 1 << 16
_TRACES_AT_ONCE = 2048
_WORK = 1 << 25
"""The instructions that weak leaks may take in all, to show their t."""
_CLEAR_T = 6.0
_TOLERATED_ERRORS = 5.0
_REFUTING_ERRORS = 7.0
_UNSEEN_EVENTS = 20
"""A sample that is rarely different may miss so many by chance, and its variance then says nothing."""

Samples = NDArray[np.float64]


class Claim(NamedTuple):
    """A leak, as the prover found it."""

    probes: tuple[Probe, ...]
    example: Counterexample
    secrets: frozenset[int]
    """Numbers that count the secret inputs."""
    is_unreleased: bool
    """Whether both inputs are known to give the same released outputs."""


class Measured(NamedTuple):
    t: float
    means: tuple[float, float]
    error: float
    traces: int

    def misses(self, claim: Claim, errors: float, slack: float = 1e-9) -> bool:
        return (
            not abs(self.means[0] - self.means[1] - claim.example.difference) <= errors * self.error + slack
        )


def points_of(claims: Sequence[Claim], order: int) -> Keys:
    return as_points(probe for claim in claims for probe in claim.probes).reshape(-1, order, 5)


def replayed(
    simulator: Simulator, claims: Sequence[Claim], weak: Collection[Claim], instructions: float, seed: int
) -> dict[Claim, Measured]:
    """Those in `weak` have no t from the test, and get more traces until they show one."""
    measured: dict[Claim, Measured] = {}
    pending, traces = list(claims), _FIRST_TRACES
    while pending:
        measured |= _measure(simulator, pending, traces, seed)
        traces = min(traces * _GROWTH, _TRACES_TO_REFUTE) if traces < _TRACES_TO_REFUTE else 0
        faint = [claim for claim in pending if claim in weak and measured[claim].t < _CLEAR_T]
        if len(_inputs(faint)) * traces * instructions > _WORK:
            faint = []
        doubted = [claim for claim in pending if measured[claim].misses(claim, _TOLERATED_ERRORS)]
        pending = list(dict.fromkeys(faint + doubted)) if traces else []
    for claim, result in measured.items():
        largest = 32 ** len(claim.probes)
        if result.misses(claim, _REFUTING_ERRORS, _UNSEEN_EVENTS * largest / result.traces):
            raise LeaksimError(
                f"this is a bug in leaksim: at {claim.probes[-1].address:#010x} the prover gives "
                f"a difference of {claim.example.difference:.6g}, and {result.traces:,} traces give "
                f"{result.means[0] - result.means[1]:.6g}. '--budget 0' runs without the prover."
            )
    return measured


def _inputs(claims: Sequence[Claim]) -> dict[tuple[tuple[str, str], ...], list[tuple[Claim, int]]]:
    """Most counterexamples share a few inputs."""
    sides = defaultdict(list)
    for claim in claims:
        for side, values in enumerate((claim.example.first, claim.example.second)):
            sides[tuple(values.items())].append((claim, side))
    return sides


def _measure(simulator: Simulator, claims: Sequence[Claim], traces: int, seed: int) -> dict[Claim, Measured]:
    moments = {claim: (Moments(1), Moments(1)) for claim in claims}

    inputs = [*enumerate(_inputs(claims).items())]
    # Inputs with few traces run side by side, which fills the lanes.
    together = max(_TRACES_AT_ONCE // traces, 1)

    def work(worker: Worker) -> None:
        for lot in (inputs[first : first + together] for first in range(0, len(inputs), together)):
            groups = [
                Group(hash((seed, traces, number)), {name: bytes.fromhex(text) for name, text in values})
                for number, (values, _) in lot
            ]
            sides = [(place, *side) for place, (_, (_, sides)) in enumerate(lot) for side in sides]
            probes = {probe for _, claim, _ in sides for probe in claim.probes}
            with_values = any(claim.example.bits for _, claim, _ in sides)
            samples, changes = _record(worker, groups, traces, probes, with_values=with_values)
            for place, claim, side in sides:
                own = slice(place * traces, (place + 1) * traces)
                moments[claim][side].add(_statistic(claim, samples, changes, own)[:, None])

    simulator.once(work)
    return {claim: _compared(*sides) for claim, sides in moments.items()}


def _compared(first: Moments, second: Moments) -> Measured:
    (high, spread), (low, other_spread) = (side.statistic(1, np.zeros(1)) for side in (first, second))
    t = abs(welch([(first, second)]).t().item())
    return Measured(t, (high.item(), low.item()), math.sqrt((spread + other_spread).item()), first.count)


def _record(
    worker: Worker, groups: Sequence[Group], traces: int, probes: Collection[Probe], *, with_values: bool
) -> tuple[dict[Probe, Samples], dict[Probe, NDArray[np.uint32]]]:
    """Each probe's samples, and its changed bits as [word, trace]. With fixed inputs it is in every trace."""
    count, draw = len(groups) * traces, worker.simulator.harness.draw
    samples = {probe: np.zeros(count) for probe in probes}
    changes = {probe: np.zeros((4, count), np.uint32) for probe in probes if with_values}
    wanted = {(probe.step, probe.event): probe for probe in probes}
    steps, addresses = [probe.step for probe in probes], [probe.address for probe in probes]
    # There are several groups only if one round takes them all.
    for first in range(0, traces, _TRACES_AT_ONCE):
        rows = [draw(group, first, min(_TRACES_AT_ONCE, traces - first)).rows for group in groups]
        batch = Batch(np.concatenate(rows), {}, {}, {})
        for run in worker.record(batch, values=with_values, only=steps, listed=addresses).runs:
            names = zip(run.keys[run.events[:, 0]].tolist(), run.events[:, 1].tolist(), strict=True)
            for row, name in enumerate(names):
                if probe := wanted.get(name):
                    present = run.samples[row] != ABSENT
                    samples[probe][first + run.rows[present]] = run.samples[row, present]
                    if with_values and event_of(worker.simulator.program, probe) is None:
                        changes[probe][0] = samples[probe]
                    elif with_values:
                        changed = run.values[row, 0] ^ run.values[row, 1]
                        changes[probe][:, first + run.rows[present]] = changed[:, present]
    return samples, changes


def _statistic(
    claim: Claim, samples: Mapping[Probe, Samples], changes: Mapping[Probe, NDArray[np.uint32]], traces: slice
) -> Samples:
    """What the counterexample is about: a sample, a centred product of several, or the XOR of some bits."""
    if chosen := claim.example.bits:
        each = zip(claim.probes, chosen, strict=True)
        bits = [changes[probe][bit // 32, traces] >> bit % 32 & 1 for probe, bits in each for bit in bits]
        return np.asarray(np.bitwise_xor.reduce(bits), np.float64)
    factors = np.array([samples[probe][traces] for probe in claim.probes])
    if len(factors) > 1:
        factors -= factors.mean(axis=1, keepdims=True)
    return np.asarray(factors.prod(axis=0))
