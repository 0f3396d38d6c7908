"""Scores an alignment on traces that had no part in fitting it, and refuses a bad one."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from leaksim.hil.compare.arrays import Indices, Mask, unit
from leaksim.hil.compare.cells import Pair
from leaksim.hil.compare.timetable import Timetable

_STEP_Z = 3.0
_OVERALL_Z = 6.0
_MOST_FOREIGN_ANYWHERE = 0.5
_CLEARLY_BETTER = 1.2
_WORTH_NOTICE = 0.3
"""Of the median correlation."""
_NEAR = 2
"""Steps on either side, whose signal may reach a sample."""
_COMPARED_STEPS = 512
_COMPARED_SAMPLES = 8192
_RIDGE = 0.02


@dataclass(frozen=True, slots=True)
class Demands:
    matched_share: float
    fewest_steps: int
    share_of_all: float
    """In place of `fewest_steps`, for short code."""
    most_foreign: float
    least_evenness: float
    evenness_from: int
    """So many steps."""


USUAL = Demands(0.6, 4, 0.51, 0.15, 0.4, 6)
STRICT = Demands(0.85, 12, 0.9, 0.05, 0.6, 2)
"""For a capture that says that it is of another firmware file, which may still hold the same code."""


@dataclass(frozen=True, slots=True)
class Score:
    traces: int
    steps: int
    """Those in the capture whose prediction varies."""
    matched: int
    """Those of them that correlate beyond chance at their place."""
    median_r: float
    foreign: float
    """The share of the correlating samples that a distant step explains clearly better than their own."""
    refusal: str | None


def score(table: Timetable, audible: Mask, fitted: Pair, fresh: Pair, demands: Demands) -> Score:
    steps = np.flatnonzero(audible & table.captured)
    r = np.array([_correlation(table, step, fitted, fresh) for step in steps.tolist()])
    z = np.arctanh(r.clip(-0.999, 0.999)) * np.sqrt(max(fresh.freedom - 2, 0))
    matched, median = int((z > _STEP_Z).sum()), float(np.median(np.abs(r))) if len(r) else 0.0
    within, anywhere = _foreign(table, audible, fitted, fresh, _WORTH_NOTICE * median)
    refusal = None
    if z.sum() < _OVERALL_Z * np.sqrt(max(len(z), 1)):
        refusal = "on held-out traces, the samples do not follow the simulated values"
    elif matched < demands.matched_share * len(steps):
        refusal = f"on held-out traces, only {matched} of {len(steps)} instructions correlate at their place"
    elif matched < min(demands.fewest_steps, demands.share_of_all * audible.sum()):
        refusal = f"only {matched} of {audible.sum()} instructions were found"
    elif within > demands.most_foreign or (
        anywhere > _MOST_FOREIGN_ANYWHERE and not table.captured[audible].all()
    ):
        refusal = "the samples follow the simulated values, but not in the order of this code"
    elif len(steps) >= demands.evenness_from and _evenness(table, steps, fresh) < demands.least_evenness:
        refusal = "some instructions show in full, but most only faintly, as those of similar code would"
    return Score(fresh.measured.shape[1], len(steps), matched, median, within, refusal)


def _correlation(table: Timetable, step: int, fitted: Pair, fresh: Pair) -> float:
    """Of a step's prediction with the mix of its samples that suited the fitted traces best.

    The half cycle before them gives the level that earlier steps left.
    """
    cell = slice(max(table.start[step] - table.width // 2, 0), table.stop[step])
    samples = fitted.measured[cell].astype(np.float64)
    gram = samples @ samples.T
    ridge = _RIDGE * gram.trace() / len(gram) + 1e-30
    mix = np.linalg.solve(gram + ridge * np.eye(len(gram)), samples @ fitted.predicted[step])
    return float(unit(mix @ fresh.measured[cell]) @ unit(fresh.predicted[step]))


def _evenness(table: Timetable, steps: Indices, fresh: Pair) -> float:
    """The usual gain of a step as a share of a high one. It is 1 where the weights suit every step."""
    rows = fresh.predicted[steps]
    power = np.einsum("st,st->s", rows, rows) + 1e-30
    gains = [
        (fresh.measured[table.start[s] : table.stop[s]] @ fresh.predicted[s]).max() for s in steps
    ] / power
    order = np.argsort(gains)
    # A faint step's gain is mostly noise, and one strong step must not outvote the rest.
    votes = np.cumsum(np.minimum(power, np.median(power))[order])
    usual, high = gains[order[np.searchsorted(votes, np.array([0.5, 0.9]) * votes[-1])]]
    return float(usual / high) if high > 0 else 0.0


def _foreign(table: Timetable, audible: Mask, fitted: Pair, fresh: Pair, least: float) -> tuple[float, float]:
    """Other code on the same inputs handles similar values, so it correlates too, but out of order.

    Gives the share of foreign samples while the code runs, and in all of the capture.
    """
    captured = np.flatnonzero(table.captured)[: _COMPARED_STEPS // 2]
    first = max(captured[0] - _COMPARED_STEPS // 4, 0)
    steps = first + np.flatnonzero(audible[first : first + _COMPARED_STEPS])
    begin, end = table.start[captured[0]], table.stop[captured[-1]]
    samples = np.arange(len(fitted.measured))
    if len(audible) > _COMPARED_STEPS // 2:
        samples = samples[begin:end]
    samples = samples[:: len(samples) // _COMPARED_SAMPLES + 1]
    old, new = (unit(pair.measured[samples]) @ unit(pair.predicted[steps]).T for pair in (fitted, fresh))
    owner = captured[(np.searchsorted(table.start[captured], samples, "right") - 1).clip(0)]
    reach = _NEAR * table.samples_per_cycle
    is_inside = (samples >= begin - reach) & (samples < end + reach)
    is_near = (np.abs(steps - owner[:, None]) <= _NEAR) & is_inside[:, None]
    rows = np.arange(len(samples))
    best = new[rows, old.argmax(axis=1)]
    near = np.where(is_near, new, 0).max(axis=1)
    chance = _STEP_Z / np.sqrt(max(fresh.freedom, 1))
    weight = np.where(best > max(least, chance), best**2, 0)
    is_foreign = best > _CLEARLY_BETTER * near + chance / 2
    # One stray cycle proves nothing in a short gadget.
    is_foreign[np.argsort(-weight * is_foreign)[: table.width]] = False
    # Where the code was lost from sight, it should still be running.
    missing = (len(audible) - 1 - np.flatnonzero(table.captured)[-1], captured[0])
    is_running = (samples < end + missing[0] * table.width) & (samples >= begin - missing[1] * table.width)
    within, anywhere = (
        float((weight * is_foreign)[part].sum() / max(weight[part].sum(), 1e-30))
        for part in (is_running, rows)
    )
    return within, anywhere
