"""Looks for unmasked values in code that too few traces reach for a test.

One trace that came there is enough: its data flow holds the same path under many masks and secrets.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

from leaksim.analyse.explain.flow import Dataflow, Occurrence
from leaksim.analyse.explain.paths import covering
from leaksim.analyse.stats.tasks import Task
from leaksim.results.records import Probe
from leaksim.simulate.execute.replay import recorded_as
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.inputs import Batch

_TRACES_AT_ONCE = 256
_MOST_PATHS = 64
_STEPS_OF_ALL_PATHS = 1 << 21


def exposed_probes(
    simulator: Simulator,
    scarce: Sequence[tuple[Task, Sequence[Probe]]],
    released: Collection[int],
    instructions: float,
) -> set[Probe]:
    """Of the code that each task met, the visits with a bit that the secrets change and the masks do not.

    What the instructions at the `released` addresses unmask does not count.
    """
    recorded = [(task, [recorded_as(simulator.program, p) for p in probes]) for task, probes in scarce]
    waiting = {_code(probe) for _, probes in recorded for probe in probes}
    steps = {probe.step for _, probes in recorded for probe in probes}
    watched = {(address, event): False for address, event, _ in waiting}

    def traces() -> Iterator[Batch]:
        for task, probes in recorded:
            groups, size = (task.input_class.fixed(), task.input_class.random()), max(task.sizes)
            for first in range(0, size, _TRACES_AT_ONCE):
                if sought := [(probe,) for probe in probes if _code(probe) in waiting]:
                    yield from covering(simulator, sought, groups, first, min(_TRACES_AT_ONCE, size - first))

    def exposed_in(flow: Dataflow) -> set[Probe]:
        bare = (each for each in flow.occurrences if each.is_present and each.is_exposed)
        return {each.probe for each in bare if not _is_released(flow, each, released)}

    exposed, affordable = set(), int(_STEPS_OF_ALL_PATHS / max(instructions, 1))
    for batch in islice(traces(), max(2, min(_MOST_PATHS, affordable))):
        flow = Dataflow(simulator, batch, steps, watched, sys.maxsize)
        if hits := {probe for probe in exposed_in(flow) if _code(probe) in waiting}:
            # A masked bit that is seldom set can look bare under one draw of masks.
            exposed |= hits & exposed_in(Dataflow(simulator, batch, {hit.step for hit in hits}, draw=1))
        waiting -= {
            _code(each.probe) for each in flow.occurrences if each.is_present and each.probe.step in steps
        }
    return exposed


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


def _code(probe: Probe) -> tuple[int, int, int]:
    return probe.address, probe.event, probe.source
