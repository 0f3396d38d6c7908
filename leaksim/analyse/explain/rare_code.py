"""Looks for unmasked values in code that too few traces reach for a test.

One trace that came there is enough: its data flow holds the same path under many masks and secrets.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from leaksim.analyse.explain.flow import Dataflow, Occurrence
from leaksim.analyse.explain.paths import affordable_paths, covering
from leaksim.analyse.stats.tasks import Task
from leaksim.results.records import Probe
from leaksim.simulate.execute.replay import recorded_as
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.inputs import Batch

_TRACES_AT_ONCE = 256
_MOST_PATHS = 64

_Code = tuple[int, int, int]
Met = Sequence[tuple[Task, Sequence[Probe]]]
"""A probe of each code, with the task whose traces reached it."""


class RareFlows:
    """The flows of a few traces that together pass the code."""

    def __init__(self, simulator: Simulator, met: Met, instructions: float) -> None:
        self._simulator = simulator
        self._met = [(task, [recorded_as(simulator.program, p) for p in probes]) for task, probes in met]
        # Public inputs of zero may bare what others hide, and the other way round.
        self._waiting: dict[bool, set[_Code]] = {True: set(), False: set()}
        for task, probes in self._met:
            self._waiting[task.input_class.has_zero_publics].update(map(_code, probes))
        self._most = affordable_paths(_MOST_PATHS, instructions)

    def may_handle_secrets(self) -> bool:
        """Masked or not."""
        for _, flow, samples in self._flows():
            if any(flow[term].signature.secret for sample in samples for term in sample.nodes):
                return True
        return any(self._waiting.values())

    def exposed(self, released: Collection[int]) -> set[Probe]:
        """The visits with a bit that the secrets change and the masks do not.

        What the instructions at the `released` addresses unmask does not count.
        """
        exposed = set()
        for batch, flow, samples in self._flows():
            if hits := {s.probe for s in samples if s.is_exposed and not _is_released(flow, s, released)}:
                # A masked bit that is seldom set can look bare under one draw of masks.
                again = Dataflow(self._simulator, batch, {hit.step for hit in hits}, draw=1)
                exposed |= hits & {sample.probe for sample in again.occurrences if sample.is_exposed}
        return exposed

    def _flows(self) -> Iterator[tuple[Batch, Dataflow, list[Occurrence]]]:
        """Each with its samples of the code that the ones before it lack."""
        steps = {probe.step for _, probes in self._met for probe in probes}
        for batch, waiting in islice(self._traces(), self._most):
            watched = {(address, event): False for address, event, _ in waiting}
            flow = Dataflow(self._simulator, batch, steps, watched, sys.maxsize)
            samples = [s for s in flow.occurrences if s.is_present and _code(s.probe) in waiting]
            yield batch, flow, samples
            waiting -= {_code(sample.probe) for sample in samples if sample.probe.step in steps}

    def _traces(self) -> Iterator[tuple[Batch, set[_Code]]]:
        """Each with the code that still waits for a trace with such public inputs."""
        for task, probes in self._met:
            groups, size = (task.input_class.fixed(), task.input_class.random()), max(task.sizes)
            waiting = self._waiting[task.input_class.has_zero_publics]
            for first in range(0, size, _TRACES_AT_ONCE):
                if sought := [(probe,) for probe in probes if _code(probe) in waiting]:
                    found = covering(
                        self._simulator, sought, groups, first, min(_TRACES_AT_ONCE, size - first)
                    )
                    yield from ((batch, waiting) for batch in found)


def _is_released(flow: Dataflow, sample: Occurrence, released: Collection[int]) -> bool:
    """Whether it has bare words, and all of them are made from those that became bare at these addresses."""
    seen = {term for term in sample.nodes if flow[term].is_exposed}
    waiting = [*seen]
    while waiting:
        node = flow[waiting.pop()]
        parents = {term for term in node.parents if flow[term].is_exposed}
        if not parents and node.address not in released:
            return False
        waiting += parents - seen
        seen |= parents
    return bool(seen)


def _code(probe: Probe) -> _Code:
    return probe.address, probe.event, probe.source
