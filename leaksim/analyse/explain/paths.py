"""Looks for traces whose paths pass the samples of some findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.thresholds import affordable_traces
from leaksim.results.records import Finding, Probe
from leaksim.simulate.execute.program import Program
from leaksim.simulate.execute.replay import columns_of, recorded_as
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.inputs import Batch, Group

_GROUPS = 8
_FEW_TRACES = 32
_MANY_TRACES = 2048
_VALUES_AT_ONCE = 1 << 18
"""Findings times the traces of all groups."""
_STEPS_OF_RARE_PATHS = 1 << 21


def witness_of(program: Program, finding: Finding) -> tuple[Probe, ...]:
    return tuple(recorded_as(program, probe) for probe in finding.witness.probes)


def affordable_paths(most: int, instructions: float) -> int:
    """How many rare paths of this length may get a data flow."""
    return max(2, min(most, int(_STEPS_OF_RARE_PATHS / max(instructions, 1))))


class PathFinder:
    def __init__(self, simulator: Simulator, classes: Sequence[InputClass], length: int) -> None:
        self._simulator, self._classes = simulator, classes
        self._traces_left = max(affordable_traces(length), _GROUPS * _FEW_TRACES)
        self._drawn = 0

    def common(self, findings: Sequence[Finding]) -> Iterator[Batch]:
        """Each has as many as it can of the findings that the ones before it lack."""
        if findings:
            yield from self._covering(findings, self._groups(findings), 0, _FEW_TRACES)

    def rare(self, findings: Sequence[Finding]) -> Batch | None:
        """A trace with at least one of them, unless the work is used up."""
        groups, traces = self._groups(findings), _FEW_TRACES
        while (traces := min(traces, self._traces_left // len(groups))) > 0:
            first, self._drawn = self._drawn, self._drawn + traces
            self._traces_left -= traces * len(groups)
            if found := next(self._covering(findings, groups, first, traces), None):
                return found
            traces = min(4 * traces, _MANY_TRACES)
        return None

    def _groups(self, findings: Sequence[Finding]) -> list[Group]:
        """Of the inputs under which most of them were found."""
        origins = Counter(
            (tuple(f.counterexample.first.items()) if f.counterexample else f.witness.input_class)
            for f in findings
        )
        groups = []
        for origin, _ in origins.most_common(_GROUPS // 2):
            if isinstance(origin, int):
                groups += [self._classes[origin].random("explain"), self._classes[origin].fixed("explain")]
            else:
                groups.append(Group(len(groups), {name: bytes.fromhex(text) for name, text in origin}))
        return groups

    def _covering(
        self, findings: Sequence[Finding], groups: Sequence[Group], first: int, traces: int
    ) -> Iterator[Batch]:
        witnesses = [witness_of(self._simulator.program, finding) for finding in findings]
        return covering(self._simulator, witnesses, groups, first, traces)


def covering(
    simulator: Simulator,
    sought: Sequence[tuple[Probe, ...]],
    groups: Sequence[Group],
    first: int,
    traces: int,
) -> Iterator[Batch]:
    """Traces of the groups. Each has as many as it can of the points that the ones before it lack."""
    rows = np.concatenate([simulator.harness.draw(group, first, traces).rows for group in groups])
    kept = dict.fromkeys(sought[: _VALUES_AT_ONCE // len(rows)])
    columns = columns_of(simulator, rows, {probe for points in kept for probe in points})
    seen = [points for points in kept if all(probe in columns for probe in points)]
    has = np.array([np.all([columns[p].present for p in points], axis=0) for points in seen])
    while has.any():
        group, trace = divmod(best := int(has.sum(axis=0).argmax()), traces)
        yield simulator.harness.draw(groups[group], first + trace, 1)
        has = has[~has[:, best]]
