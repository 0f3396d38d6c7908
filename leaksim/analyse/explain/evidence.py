"""Finds the samples of findings in the data flow of a few traces."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from leaksim.analyse.explain.flow import Code, Dataflow, Occurrence
from leaksim.analyse.explain.naming import Namer
from leaksim.analyse.explain.paths import PathFinder, affordable_paths, witness_of
from leaksim.analyse.stats.classes import InputClass
from leaksim.base.errors import LeaksimError
from leaksim.results.causes import CauseName
from leaksim.results.records import Finding, Notice, Probe
from leaksim.simulate.execute.program import Program
from leaksim.simulate.execute.replay import event_of
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.inputs import Batch

_FEWEST_STEPS = 1 << 16
"""Past the last witness, other visits may still show another cause."""
_COMMON_PATHS = 7
_STEPS_OF_COMMON_PATHS = 1 << 19
_RARE_PATHS = 256


class Encounter(NamedTuple):
    """The points of a leak in one flow, in the order of time."""

    names: Namer
    points: tuple[Occurrence, ...]

    @property
    def flow(self) -> Dataflow:
        return self.names.flow

    @property
    def probes(self) -> tuple[Probe, ...]:
        return tuple(point.probe for point in self.points)


class _Path:
    def __init__(self, flow: Dataflow) -> None:
        self.names = Namer(flow)
        self.present = {each.probe: each for each in flow.occurrences if each.is_present}
        self.by_code: defaultdict[Code, list[Occurrence]] = defaultdict(list)
        for each in flow.occurrences:
            self.by_code[each.probe.address, each.probe.event].append(each)


class Evidence:
    def __init__(
        self, simulator: Simulator, classes: Sequence[InputClass], findings: Sequence[Finding]
    ) -> None:
        self._simulator = simulator
        self._program = program = simulator.program
        self.notices: list[Notice] = []
        codes = {(p.address, p.event): False for finding in findings for p in finding.witness.probes}
        for finding in sorted(findings, key=lambda finding: finding.value_leak):
            codes.update(dict.fromkeys(_codes(program, finding), finding.value_leak))
        steps = {probe.step for finding in findings for probe in finding.witness.probes}
        # An instruction that a waiver excuses for a clear input may bring shares together in any later visit.
        waivers = simulator.harness.scenario.waivers
        is_excused = any(CauseName.parsed(waiver.cause or "").clear_input for waiver in waivers)
        fewest_steps = sys.maxsize if is_excused else _FEWEST_STEPS

        def path(batch: Batch) -> _Path:
            return _Path(Dataflow(simulator, batch, steps, codes, fewest_steps))

        self._paths: list[_Path] = []
        with self.despite_faults():
            self._paths.append(path(simulator.harness.draw(classes[-1].random(), 0, 1)))
            length = self._paths[0].names.flow.native.steps()
            finder = PathFinder(simulator, classes, length)
            # Another visit would do for these, so they get little effort.
            if others := min(_COMMON_PATHS, _STEPS_OF_COMMON_PATHS // length):
                missing = [finding for finding in findings if not self._at_witness(finding)]
                self._paths += map(path, islice(finder.common(missing), others))
            lost, most = findings, len(self._paths) + affordable_paths(_RARE_PATHS, length)
            while len(self._paths) < most and (lost := [f for f in lost if not self.strongest(f)]):
                if (batch := finder.rare(lost)) is None:
                    break
                self._paths.append(path(batch))

    @contextmanager
    def despite_faults(self) -> Iterator[None]:
        """These are other traces than the test's. One that fails must not cost the findings."""
        try:
            yield
        except LeaksimError as error:
            self._simulator.recover()
            self.notices[:] = [Notice("unexplained", f"a trace that was run to name values failed: {error}")]

    def strongest(self, finding: Finding) -> Encounter | None:
        """Its witness, or else the same code at another visit. None if no flow came there."""
        if found := self._at_witness(finding):
            return found
        for path in self._paths:
            visits = [path.by_code[probe.address, probe.event] for probe in finding.witness.probes]
            if visits and all(visits):
                points = (
                    max(alike, key=lambda each: (each.probe.step == probe.step, each.is_exposed))
                    for probe, alike in zip(finding.witness.probes, visits, strict=True)
                )
                return Encounter(path.names, tuple(points))
        return None

    def earlier(self, finding: Finding) -> list[Encounter]:
        """Its first visits that show a leak. Their values are closest to the inputs."""
        if not self._paths:
            return []
        path = self._paths[0]
        if finding.order > 1:
            visits = [path.by_code[probe.address, probe.event] for probe in finding.witness.probes]
            return [Encounter(path.names, tuple(alike[0] for alike in visits))] if all(visits) else []
        exposed = (o for code in _codes(self._program, finding) for o in path.by_code[code] if o.is_exposed)
        return [Encounter(path.names, (each,)) for each in sorted(exposed, key=lambda each: each.step)]

    def _at_witness(self, finding: Finding) -> Encounter | None:
        probes = witness_of(self._program, finding)
        for path in self._paths:
            if all(probe in path.present for probe in probes):
                return Encounter(path.names, tuple(path.present[probe] for probe in probes))
        return None


def _codes(program: Program, finding: Finding) -> list[Code]:
    """Of its last point. An instruction with several transfers has several events of one component."""
    last = finding.witness.probes[-1]
    if (own := event_of(program, last)) is None:
        return [(last.address, last.event)]
    events = enumerate(program.bound[last.address].events)
    return [(last.address, n) for n, e in events if e.component is own.component and e.origin == own.origin]
