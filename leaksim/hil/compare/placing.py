"""Says which samples of a capture belong to which step, by whichever way suits the capture."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from leaksim.hil.compare.align import audible
from leaksim.hil.compare.arrays import Floats, Indices
from leaksim.hil.compare.calibration import Attempt, attempt, demands_of, draw
from leaksim.hil.compare.capture import Capture
from leaksim.hil.compare.following import Follower, align_cycles
from leaksim.hil.compare.jitter import Template, steadied
from leaksim.hil.compare.predictions import Predictor, Route, Source
from leaksim.hil.compare.records import Alignment, Placed
from leaksim.hil.compare.response import Response, measure_response
from leaksim.hil.compare.sources import with_sources
from leaksim.hil.compare.timetable import Timetable, known_timetable
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.execute.sites import site_of

_CLEARLY_LIKER = 0.2
_ABSENT, _SURELY_PRESENT = 3.0, 12.0
"""The z of a shape in a capture."""


@dataclass(frozen=True, slots=True)
class Hints:
    """What the user knows about a capture's timing."""

    samples_per_cycle: float | None = None
    align_on: Capture | None = None
    """Is aligned in place of the capture."""
    score_on: Capture | None = None
    """Scores the alignment, in place of held-out traces."""


@dataclass(frozen=True, slots=True)
class Placing:
    alignment: Alignment
    route: Route
    predictor: Predictor
    """Has the chosen model's components, and the timing of the alignment."""
    plain: Capture
    """Without jitter."""
    cut: Capture
    """The same, or where paths are followed, with the columns of the alignment's table."""
    samples: Indices
    """[column of `cut`]: its sample in the capture."""
    sources: Mapping[Source, float] | None = None
    """What the board was found to have. None where the capture brings its own alignment."""
    response: Response = field(default_factory=Response)


def place(simulator: Simulator, capture: Capture, hints: Hints) -> Placing:
    own, samples = Predictor(simulator), np.arange(capture.samples)
    if capture.steps is not None:
        alignment, route = _given(own, capture)
        return Placing(_mapped(alignment, own, route, samples), route, own, capture, capture, samples)
    predictor, tried, shared = fitted(simulator, hints.align_on or capture, hints)
    alignment, route = alignment_of(tried, hints), tried.route
    if hints.align_on and not alignment.refusal:
        alignment = replace(alignment, refusal=capture.refusal or _other_timing(capture, tried))
    if alignment.refusal or not (found := tried.calibration):
        return Placing(alignment, route, own, capture, capture, samples)
    own = Predictor(simulator, timing=predictor.timing)
    plain = cut = steadied(capture, tried.template)
    response = measure_response(found.table, found.fitted, found.predicted, found.anchors.weights)
    traces = draw(plain, 0).traces if hints.align_on else tried.fitted.traces
    alignment = replace(alignment, table=_without_padding(found.table, traces, found.predicted))
    alignment, follower = with_map(alignment, own, tried, shared)
    if follower:
        route, cut, samples = follower.route, follower.recut(plain), follower.samples
    return Placing(alignment, route, own, plain, cut, samples, tried.sources, response)


def with_map(
    alignment: Alignment, predictor: Predictor, tried: Attempt, shared: int | None
) -> tuple[Alignment, Follower | None]:
    """Adds each step's samples. An alignment of cycles becomes one of steps, through a follower."""
    assert alignment.table is not None
    if shared is None:
        return _mapped(alignment, predictor, tried.route, np.arange(tried.fitted.traces.shape[1])), None
    rows = tried.fitted.rows[np.random.default_rng(0).permutation(len(tried.fitted.rows))]
    follower = Follower(predictor, alignment.table, rows)
    alignment = replace(alignment, steps=len(follower.route), table=follower.table, parts_after=shared)
    return _mapped(alignment, predictor, follower.route, follower.samples), follower


def fitted(simulator: Simulator, capture: Capture, hints: Hints) -> tuple[Predictor, Attempt, int | None]:
    """Where paths are followed, the attempt is on cycles, and comes with the steps that they share."""
    widest = Predictor.widest(simulator)
    tried = attempt(capture, widest, hints.score_on, hints.samples_per_cycle)
    if tried.route.parts and tried.has_enough_traces:
        predictor, followed = align_cycles(simulator, tried, demands_of(capture), hints.samples_per_cycle)
        if not followed.refusal or tried.refusal:
            return predictor, with_sources(followed, predictor, hints.samples_per_cycle), len(tried.route)
    return widest, with_sources(tried, widest, hints.samples_per_cycle), None


def alignment_of(tried: Attempt, hints: Hints) -> Alignment:
    alignment = Alignment(len(tried.route), tried.refusal, aligned_on=_name(hints.align_on))
    if not (calibration := tried.calibration):
        return alignment
    weights = calibration.anchors.weights
    return replace(
        alignment,
        table=calibration.table,
        score=calibration.score,
        fitted_traces=len(tried.fitted.rows),
        scored_on=_name(hints.score_on),
        gain=float(np.median(weights[weights != 0])),
        jitter=tried.jitter,
    )


def _name(capture: Capture | None) -> str | None:
    return capture.name if capture else None


def _mapped(alignment: Alignment, predictor: Predictor, route: Route, samples: Indices) -> Alignment:
    if alignment.refusal or not (table := alignment.table):
        return alignment
    program = predictor.simulator.program
    sites = {address: site_of(program, address) for address in np.unique(route.addresses).tolist()}
    placed = (
        Placed(
            step,
            sites[int(route.addresses[step])],
            int(samples[table.start[step]]),
            int(samples[table.stop[step] - 1]),
            bool(table.anchored[step]),
        )
        for step in np.flatnonzero(table.captured).tolist()
    )
    return replace(alignment, placed=tuple(placed))


def _other_timing(capture: Capture, tried: Attempt) -> str | None:
    """An alignment holds for another capture only if their mean traces lie on top of each other."""
    theirs, own = tried.fitted.traces, draw(capture, 0).steadied(tried.template).traces
    mean, other = theirs.mean(axis=0), own.mean(axis=0)
    template = Template(mean)
    [shift] = template.shifts(other[None])
    moved = template.moved(other[None], np.array([shift]), float(other.mean()))[0]
    if shift and np.corrcoef(mean, moved)[0, 1] > np.corrcoef(mean, other)[0, 1] + _CLEARLY_LIKER:
        return (
            f"it runs {abs(shift):,} samples {'later' if shift > 0 else 'earlier'} than the one to align on"
        )
    expected, found = (_likeness(traces, mean) * np.sqrt(len(own)) for traces in (theirs, own))
    if found < _ABSENT and expected > _SURELY_PRESENT:
        return "it lacks the mean shape of the one to align on"
    return None


def _likeness(traces: Floats, mean: Floats) -> float:
    """How much of that shape a trace has, in standard deviations. Gain and offset do not matter."""
    amounts = traces @ (mean - mean.mean()).astype(np.float64)
    return float(amounts.mean() / amounts.std()) if amounts.std() else 0.0


def _without_padding(table: Timetable, traces: Floats, predicted: Floats) -> Timetable:
    """A short record may be filled up with a constant, or with its last sample. That captures nothing."""
    is_live = np.ptp(traces, axis=0) > 0
    is_live[1:] &= (traces[:, 1:] != traces[:, :-1]).any(axis=0)
    live, stop = np.flatnonzero(is_live), table.stop
    if not len(live):
        return table
    for is_padded in table.stop <= live[0], table.start > live[-1]:
        # Without noise, idle cycles look the same.
        if audible(predicted)[is_padded & table.captured].any():
            stop = np.where(is_padded, table.start, stop)
    return replace(table, stop=stop, anchored=table.anchored & (stop > table.start))


def _given(predictor: Predictor, capture: Capture) -> tuple[Alignment, Route]:
    assert capture.steps is not None
    route = predictor.route(draw(capture, int(capture.steps.max(initial=0))).rows)
    table = known_timetable(capture.steps, len(route))
    refusal = None if table.captured.any() else "it names no instruction that runs in every trace"
    if capture.is_rtl and capture.description:
        listed = {address: each.text for address, each in capture.description.instructions.items()}
        program = predictor.simulator.program
        sites = (site_of(program, address) for address in np.unique(route.addresses).tolist())
        is_other_length = not route.parts and capture.steps.max(initial=-1) + 1 != len(route)
        if is_other_length or any(listed.get(site.address) != site.instruction for site in sites):
            refusal = "it lists other instructions than those that this scenario runs"
    return Alignment(len(route), refusal, table), route
