"""Looks for unmasked values in code that too few traces reach for a test.

One trace that came there is enough: its data flow holds the same path under many masks and secrets.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, takewhile

from leaksim.analyse.explain.flow import Dataflow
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
    decisions: set[int],
    instructions: float,
) -> set[Probe]:
    """Of those that each task met, the ones with a bit that the secrets change and the masks do not.

    A flow takes one path for all secrets, so it is believed only up to the steps where those decide.
    """
    recorded = [(task, [recorded_as(simulator.program, p) for p in probes]) for task, probes in scarce]
    waiting = {_code(probe) for _, probes in recorded for probe in probes}
    steps = {probe.step for _, probes in recorded for probe in probes}

    def traces() -> Iterator[Batch]:
        for task, probes in recorded:
            groups, size = (task.input_class.fixed(), task.input_class.random()), max(task.sizes)
            for first in range(0, size, _TRACES_AT_ONCE):
                if sought := [(probe,) for probe in probes if _code(probe) in waiting]:
                    yield from covering(simulator, sought, groups, first, min(_TRACES_AT_ONCE, size - first))

    exposed, affordable = set(), int(_STEPS_OF_ALL_PATHS / max(instructions, 1))
    for batch in islice(traces(), max(2, min(_MOST_PATHS, affordable))):
        met = [each for each in Dataflow(simulator, batch, steps | decisions).occurrences if each.is_present]
        believed = takewhile(lambda each: each.probe.step not in decisions, met)
        exposed |= {each.probe for each in believed if each.is_exposed and _code(each.probe) in waiting}
        waiting -= {_code(each.probe) for each in met}
    return exposed


def _code(probe: Probe) -> tuple[int, int, int]:
    return probe.address, probe.event, probe.source
