"""Replays one place of the firmware, with the instructions around it and the content of every latch."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leaksim.analyse.explain.cover import cover_of
from leaksim.analyse.explain.evidence import Evidence
from leaksim.analyse.explain.explanations import NOT_LINEAR, Explainer, NamedSample, explained
from leaksim.analyse.explain.flow import Dataflow, Occurrence
from leaksim.analyse.explain.naming import Namer, names_for
from leaksim.analyse.explain.spelling import Speller
from leaksim.analyse.explain.where import addresses_at
from leaksim.analyse.stats.classes import InputClass, group_sizes, input_classes
from leaksim.analyse.stats.leaks import ADDRESS, EVENT
from leaksim.base.errors import LeaksimError
from leaksim.base.options import Options
from leaksim.results.causes import CauseName, by_cause
from leaksim.results.folding import grouped, in_reading_order
from leaksim.results.instruction_view import InstructionView, Moment, Reading
from leaksim.results.records import Finding, Report
from leaksim.simulate.execute.host import available_cores
from leaksim.simulate.execute.replay import ANYTHING, WindowPath, event_of, path_of
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.harness.inputs import Batch
from leaksim.simulate.leak.bind import Bound, Event
from leaksim.simulate.leak.model import CONTROL_FLOW, Leakage
from leaksim.target.lift.ir import Instruction, Kind

_BEFORE, _AFTER = 5, 2
_MOST_IN_FOCUS = 6
_TRIED_PATHS = 64
_STATISTICS_AT_ONCE = 1 << 18
_HOLDS = "holds"

Strengths = dict[tuple[int, str], float]
"""The largest |t| by address and component."""


def _is_called(name: str, where: str) -> bool:
    """A run with other traces may find the cause at another size."""
    return CauseName.parsed(name).stem == CauseName.parsed(where).stem


def instruction_view(
    report: Report, simulator: Simulator, options: Options, where: str | None
) -> InstructionView:
    """Of a cause, of the first finding at a place, or of the place itself if it has none."""
    classes = input_classes(simulator.harness.scenario, options.seed, tvla=options.tvla)
    causes = [each for each in by_cause(report) if where is None or _is_called(each.cause.name, where)]
    if causes:
        addresses = {causes[0].findings[0].address}
    elif where is not None and ((name := CauseName.parsed(where)).size or name.clear_input):
        raise LeaksimError(
            f"this run has no cause '{where}'. Give the model and flags of the run that named it."
        )
    elif where is not None:
        addresses = addresses_at(where, simulator.program)
    else:
        raise LeaksimError(
            "there is no finding to explain. Name a line or an address, to see why it is clean."
        )
    findings = in_reading_order(finding for finding in report.findings if finding.address in addresses)
    if findings:
        addresses = {findings[0].address}
    elsewhere = sum(finding.address not in addresses for finding in findings)
    if findings := [finding for finding in findings if finding.address in addresses]:
        findings = explained(findings, Explainer(simulator), Evidence(simulator, classes, findings), classes)
    input_class = classes[findings[0].witness.input_class if findings else -1]
    batch, path, focus = _locate(simulator, input_class, addresses, findings)
    strengths = _strengths(simulator, classes, report.traces, addresses, options.jobs)
    moments, legend = _moments(simulator, batch, path, focus, strengths)
    return InstructionView(
        report,
        tuple(findings),
        elsewhere,
        tuple(result for result in report.declassified if result.address in addresses),
        int(np.count_nonzero(path.addresses[: focus[0] + 1] == path.addresses[focus[0]])),
        moments,
        len(addresses),
        max(strengths.values(), default=0.0),
        legend,
    )


def _locate(
    simulator: Simulator, input_class: InputClass, addresses: Collection[int], findings: Sequence[Finding]
) -> tuple[Batch, WindowPath, list[int]]:
    """A trace that comes there, and the positions in it to look at."""

    def traces() -> Iterator[Batch]:
        yield simulator.harness.draw(ANYTHING, 0, 1)
        for first in range(_TRIED_PATHS):
            group = input_class.random("explain") if first % 2 else input_class.fixed("explain")
            yield simulator.harness.draw(group, first // 2, 1)

    bound = simulator.program.bound
    # What lies in a branch's shadow is seen while the branch runs.
    runners = [
        a for a, (_, events) in bound.items() if a in addresses or any(e.origin in addresses for e in events)
    ]
    for batch in traces():
        path = path_of(simulator, batch.rows[0])
        positions = np.flatnonzero(np.isin(path.addresses, runners)).tolist()
        if findings:
            explanation = findings[0].explanation
            step = explanation.step if explanation else findings[0].witness.probes[-1].step
            positions = path.positions([step]).tolist()
        if positions:
            first_pass = next((n for n, p in enumerate(positions) if p - positions[0] > n + _BEFORE), None)
            return batch, path, positions[:first_pass][:_MOST_IN_FOCUS]
    raise LeaksimError(
        f"none of {_TRIED_PATHS} traces came to {min(addresses):#010x} inside the window. "
        "It lies outside the window, in a call that is not recorded, or on a rare path."
    )


def _strengths(
    simulator: Simulator,
    classes: Sequence[InputClass],
    traces: int,
    addresses: Collection[int],
    jobs: int | None,
) -> Strengths:
    """Repeats the first-order test on the same traces, since a run keeps only what leaks."""
    sizes = group_sizes(traces, len(classes))
    watched: dict[tuple[int, int], tuple[int, str]] = {}
    for address, (_, events) in simulator.program.bound.items():
        places = [*((event.origin, event.component.name) for event in events), (address, CONTROL_FLOW)]
        watched |= {(address, n): place for n, place in enumerate(places) if place[0] in addresses}
    runners = np.array([address for address, _ in watched], np.uint64)

    def test(worker: Worker, input_class: InputClass) -> Strengths:
        worker.tally.reset()
        for side, group in enumerate((input_class.fixed(), input_class.random())):
            worker.feed(side, group, sizes[input_class.index][side])
        numbers, largest = worker.tally.hits(0.0), Strengths()
        for first in range(0, len(numbers), _STATISTICS_AT_ONCE):
            lot = numbers[first : first + _STATISTICS_AT_ONCE]
            points = worker.tally.points(lot)[:, 0]
            here = np.isin(points[:, ADDRESS], runners)
            ts = np.abs(worker.tally.scores(lot[here])[:, 0]).tolist()
            for (address, event), t in zip(points[here][:, [ADDRESS, EVENT]].tolist(), ts, strict=True):
                if place := watched.get((address, event)):
                    largest[place] = max(t, largest.get(place, 0.0))
        return largest

    by_class = simulator.map(test, classes, jobs or available_cores())
    return {place: max(largest.get(place, 0.0) for largest in by_class) for place in watched.values()}


def _moments(
    simulator: Simulator, batch: Batch, path: WindowPath, focus: Sequence[int], strengths: Strengths
) -> tuple[tuple[Moment, ...], tuple[str, ...]]:
    """With what their names mean."""
    viewer = Simulator(
        simulator.harness, simulator.model, simulator.engine, simulator, _with_latches(simulator)
    )
    positions = range(max(focus[0] - _BEFORE, 0), min(focus[-1] + _AFTER + 1, len(path.keys)))
    steps = path.keys[positions].tolist()
    flow, explainer = Dataflow(viewer, batch, steps), Explainer(viewer)
    had, by_inputs = [each for each in flow.occurrences if each.is_present], Namer(flow)
    in_focus = [each for each in had if each.probe.step in path.keys[[*focus]].tolist()]
    sampled = [each for each in in_focus if not _is_held(viewer, each)]
    names = names_for(by_inputs, [term for each in sampled for term in each.nodes], explainer.site)
    speller = Speller(formula for each in had for formula in NamedSample.of(each, names).formulas)

    def reading(each: Occurrence) -> Reading:
        event, point = event_of(viewer.program, each.probe), explainer.point(each, names, speller)
        words = [*filter(None, map(by_inputs.change, each.new, each.old))]
        if len(words) < len(each.new):
            cover = f"no mask is known, as it is {NOT_LINEAR}"
        else:
            cover = cover_of(words, is_weight=event is None or event.component.measure == "weight") or ""
        return Reading(point, strengths.get((point.site.address, point.component)), cover)

    by_step = {alike[0].probe.step: alike for alike in grouped(had, lambda each: each.probe.step)}
    moments = []
    for position, step in zip(positions, steps, strict=True):
        taken = [reading(each) for each in by_step.get(step, ()) if not _is_held(viewer, each)]
        held = [reading(each).point for each in by_step.get(step, ()) if _is_held(viewer, each)]
        idle = [point for point in held if all(point.component != other.point.component for other in taken)]
        site = site_of(viewer.program, int(path.addresses[position]))
        moments.append(Moment(site, position in focus, tuple(taken), tuple(idle)))
    return tuple(moments), speller.legend


def _is_held(viewer: Simulator, each: Occurrence) -> bool:
    event = event_of(viewer.program, each.probe)
    return event is not None and event.name == _HOLDS


def _with_latches(simulator: Simulator) -> partial[Bound]:
    """The model's events, and then one that shows each latch."""
    latches: dict[object, Event] = {}
    for _, (_, events) in sorted(simulator.program.bound.items()):
        for event in events:
            if event.enters and not event.silent and event.holder not in latches:
                component = replace(event.component, leaks=Leakage.WEIGHT, measure="weight")
                latches[event.holder] = Event(component, _HOLDS, 0, None, event.old, (), None, silent=False)

    def bind(shown: Collection[Event], instruction: Instruction) -> Bound:
        bound = simulator.program.bind(instruction)
        extra = () if instruction.kind is Kind.HARNESS else shown
        return Bound(
            bound.instruction, (*bound.events, *(e._replace(origin=instruction.address) for e in extra))
        )

    return partial(bind, list(latches.values()))
