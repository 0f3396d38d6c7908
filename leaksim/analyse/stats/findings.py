"""Gathers leaking statistics into one finding per instruction, component and order."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.leaks import STEP, Leaks, as_points
from leaksim.results.records import Finding, Probe, Witness
from leaksim.simulate.execute.program import Program
from leaksim.simulate.execute.recording import NOBODY
from leaksim.simulate.execute.replay import event_of
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.leak.bind import Event
from leaksim.simulate.leak.model import CONTROL_FLOW, Leakage

MOST_SOURCES = 32
_CONTROL_FLOW_FIX = (
    "Take the same path for every secret: compute both results, and select one in masked form."
)
_HIGHER_ORDER_FIX = "Keep apart the shares that meet in one of these points, or use more shares."


def findings_of(leaks: Leaks, program: Program, classes: Sequence[InputClass]) -> list[Finding]:
    probes = [tuple(Probe(*point) for point in points) for points in leaks.points[:, :, STEP:].tolist()]
    by_place: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
    for index in np.argsort(-np.abs(leaks.t), kind="stable").tolist():
        by_place[place_of(program, probes[index][-1])].append(index)

    findings = []
    for (address, component), indices in by_place.items():
        best = indices[0]
        event, order = event_of(program, probes[best][-1]), len(probes[best])
        input_class = classes[leaks.classes[best]]
        # A leak too weak to attribute may be any secret's.
        sureness = np.asarray(leaks.secrets[indices].max(axis=0)).tolist()
        secrets = [
            name for name, sure in zip(input_class.secrets, sureness, strict=True) if sure == max(sureness)
        ]
        sources = dict.fromkeys(source for index in indices for source in sources_of(program, probes[index]))
        findings.append(
            Finding(
                site_of(program, address),
                component,
                order,
                abs(float(leaks.t[best])),
                tuple(secrets),
                tuple(site_of(program, source) for source in list(sources)[:MOST_SOURCES]),
                Witness(input_class.index, input_class.label, probes[best], *leaks.means[best].tolist()),
                mend=_fix(event, order),
                value_leak=order == 1 and event is not None and _is_value(event),
            )
        )
    return findings


def unmeasured(probes: Iterable[Probe], input_class: InputClass) -> Leaks:
    """First-order leaks that no test has seen, and that may be any secret's."""
    points = np.unique(as_points(probes), axis=0)[:, None]
    count, secrets = len(points), len(input_class.secrets)
    classes = np.full(count, input_class.index)
    return Leaks(points, np.zeros(count), np.zeros((count, 2)), classes, np.zeros((count, secrets), np.uint8))


def place_of(program: Program, probe: Probe) -> tuple[int, str]:
    """The address and the component that its finding has."""
    event = event_of(program, probe)
    return (event.origin, event.component.name) if event else (probe.address, CONTROL_FLOW)


def _is_value(event: Event) -> bool:
    return event.component.leaks is Leakage.WEIGHT and event.component.measure == "weight"


def _fix(event: Event | None, order: int) -> str:
    if order > 1:
        return _HIGHER_ORDER_FIX
    return event.component.fix if event else _CONTROL_FLOW_FIX


def sources_of(program: Program, probes: Sequence[Probe]) -> Iterable[int]:
    *earlier, last = probes
    events = (event_of(program, probe) for probe in earlier if probe != last)
    if others := [event.origin for event in events if event]:
        return others
    left_by_firmware = last.source != NOBODY and last.source not in program.code.setup.harness
    return [last.source] if left_by_firmware and event_of(program, last) else []
