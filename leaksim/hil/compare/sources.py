"""Which components a board has, and in which cycle each shows. As in the alignment, the masks tell."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from leaksim.hil.compare.align import audible
from leaksim.hil.compare.arrays import Floats, cell_sums, centred, varying
from leaksim.hil.compare.calibration import Attempt, Calibration, DrawnTraces
from leaksim.hil.compare.cells import Pair
from leaksim.hil.compare.clockwork import rigid
from leaksim.hil.compare.predictions import Predictor, Route, Source
from leaksim.hil.compare.score import USUAL, score
from leaksim.hil.compare.timetable import Timetable, timetable_of
from leaksim.hil.compare.weights import select_weights

_DELAYS = (0, 1, -1, 2, -2)
_MOST_STEPS = 1024
_VALUES = 1 << 15
"""Steps times traces."""
_FEWEST_TRACES = 96
_RIGID_BONUS = 1.05
"""Anchors that are free to move always suit the traces a little better."""
_OTHER_DELAY, _OTHER_MODEL = 0.9, 0.9
"""What a source's merit counts for, beside that of one which the chosen model has."""


def with_sources(tried: Attempt, predictor: Predictor, stated_rate: float | None = None) -> Attempt:
    """Adds the sources to an alignment that was accepted, and scores its steps on all that they predict.

    The refusal comes first, since so many weights would suit similar code too.
    """
    if tried.refusal or not (found := tried.calibration):
        return tried
    tables = [found.table, *_rigid_tables(tried, found, is_stated=stated_rate is not None)]
    table, sources = _find_sources(predictor, tried.route, tried.fitted, found, tables)
    if not sources:
        return tried
    found = replace(found, table=table)
    richer, weights = predictor.with_sources(sources), np.array([*sources.values()])
    seen = (traces.observed(richer, tried.route) for traces in (tried.fitted, tried.fresh))
    old, new = (Pair(each.weighted(weights), each.measured, each.freedom) for each in seen)
    full = score(found.table, varying(audible(old.predicted)), old, new, USUAL)
    rescored = replace(found.score, steps=full.steps, matched=full.matched, median_r=full.median_r)
    return replace(tried, calibration=replace(found, score=rescored), sources=sources)


def _rigid_tables(tried: Attempt, found: Calibration, *, is_stated: bool) -> Iterator[Timetable]:
    table, measured = found.table, found.fitted.measured
    is_audible, pair = (
        varying(audible(found.predicted)),
        Pair(found.predicted, measured, found.fitted.freedom),
    )
    for anchors, cycles, rate in rigid(
        found.anchors, tried.route.timings, table.samples_per_cycle, is_stated=is_stated
    ):
        kept = (anchors.start >= 0) & (anchors.stop <= len(measured))
        if kept.any():
            inside = replace(
                anchors, steps=anchors.steps[kept], start=anchors.start[kept], stop=anchors.stop[kept]
            )
            yield timetable_of(inside, cycles[None], is_audible, pair, rate, is_rigid=True)


def _find_sources(
    predictor: Predictor, route: Route, traces: DrawnTraces, found: Calibration, tables: Sequence[Timetable]
) -> tuple[Timetable, Mapping[Source, float]]:
    """The best table, and what a bit of each source adds. A long pulse shows as a later source too."""
    steps = np.flatnonzero(found.table.captured)[:_MOST_STEPS]
    count = max(_VALUES // len(steps), _FEWEST_TRACES)
    traces = traces.part(np.arange(len(traces.rows))[:count])
    preference = {}
    for source in predictor.sources:
        standing = 1.0 if source.simulator is predictor.simulator else _OTHER_MODEL
        preference[source] = standing
        # The latest stage has a tail too, which another component would otherwise stand in for.
        for delay in (*_DELAYS, source.delay + 1):
            preference.setdefault(source._replace(delay=delay), standing * _OTHER_DELAY)
    part = slice(int(steps[0]), int(steps[-1]) + 1)
    features = centred(predictor.with_sources(preference).predict(traces.rows, route, part), traces.groups)
    measured, sign = centred(traces.traces.T, traces.groups), np.sign(found.anchors.weights.sum())

    def fitted(table: Timetable, *, whole: bool) -> tuple[Floats, float]:
        """The weights, and the share of the variance that is left. `whole` adds the faint end of a cycle."""
        own = steps[table.captured[steps]]
        start, stop = table.start[own], table.stop[own]
        if whole:
            stop = np.r_[start[1:], len(measured)].clip(stop, stop + table.width - 1)
        rows = features[:, own - part.start].reshape(len(features), -1)
        cells = sign * cell_sums(measured, start, stop).ravel() / table.samples_per_cycle
        weights = select_weights(rows, cells, np.array([*preference.values()]))
        left = np.square(cells - weights.astype(np.float32) @ rows).sum() / (cells @ cells + 1e-30)
        return weights, float(left) * (_RIGID_BONUS if table is found.table else 1)

    best = min(tables, key=lambda table: fitted(table, whole=True)[1]) if tables[1:] else tables[0]
    weights = fitted(best, whole=False)[0]
    return best, {source: float(sign * w) for source, w in zip(preference, weights, strict=True) if w}
