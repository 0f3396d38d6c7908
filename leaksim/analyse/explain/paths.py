"""Looks for traces whose paths pass the samples of some findings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from leaksim.analyse.stats.classes import InputClass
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
_WORK = 1 << 28
"""The instructions that all searches for rare paths may run."""
_COST_OF_A_TRACE = 256
"""Of drawing its inputs, in instructions."""


def witness_of(program: Program, finding: Finding) -> tuple[Probe, ...]:
    return tuple(recorded_as(program, probe) for probe in finding.witness.probes)


class PathFinder:
    def __init__(self, simulator: Simulator, classes: Sequence[InputClass], length: int) -> None:
        self._simulator, self._classes = simulator, classes
        self._traces_left = max(_WORK // (length + _COST_OF_A_TRACE), _GROUPS * _FEW_TRACES)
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
        harness, program = self._simulator.harness, self._simulator.program
        rows = np.concatenate([harness.draw(group, first, traces).rows for group in groups])
        sought = dict.fromkeys(witness_of(program, f) for f in findings[: _VALUES_AT_ONCE // len(rows)])
        probes = {probe for witness in sought for probe in witness}
        columns = columns_of(self._simulator, rows, probes)
        seen = [witness for witness in sought if all(probe in columns for probe in witness)]
        has = np.array([np.all([columns[p].present for p in witness], axis=0) for witness in seen])
        while has.any():
            group, trace = divmod(best := int(has.sum(axis=0).argmax()), traces)
            yield harness.draw(groups[group], first + trace, 1)
            has = has[~has[:, best]]
