"""Tests one order: screens every statistic of every class, confirms the hits, and finds their secrets.

Each stage takes only the traces that it needs. docs/reference/statistics.md says why that costs no power.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats import thresholds
from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.common_group import TIMES_AS_LARGE, CommonGroup
from leaksim.analyse.stats.doubts import SURE, covering, unanswered
from leaksim.analyse.stats.feeding import Combining, Feeder, Portion, begin
from leaksim.analyse.stats.leaks import PROBE, STEP, Leaks, combination_keys, joined, merged
from leaksim.analyse.stats.plan import OrderPlan
from leaksim.analyse.stats.tasks import Outcome, RareCode, Released, Settled, Task
from leaksim.analyse.stats.timeline import peaks_of
from leaksim.base._native import KeySet, Tally
from leaksim.base.arrays import Bytes, Keys, distinct
from leaksim.results.records import Probe
from leaksim.simulate.execute.simulator import Worker
from leaksim.simulate.harness.inputs import Group

__all__ = ["Outcome", "Released", "Search", "Settled", "Task"]

_LEAKS_AT_ONCE = 1 << 17
_VISITS_KEPT = 8
_SCREENING_WORK = 7 / 8
_WORTH_A_PAUSE = 1 / 8
_T, _Z = 0, 1
_MEANS = slice(2, 4)

Numbers = NDArray[np.uint32]
Flags = NDArray[np.bool_]
Sift = Callable[[Task, Keys, float], Flags]


class Search(NamedTuple):
    plan: OrderPlan
    classes: int
    lower: Sequence[Keys]
    """The sorted keys of the leaks of each lower order. A combination that contains one is left out."""
    keeps_keys: bool
    tvla: bool
    advance: Callable[[float], None]
    """Told of finished work, in units of screened traces."""
    feeder: Feeder
    keeps_peaks: bool = False
    declassify: Callable[[Task, Keys, float], Released] | None = None
    sift: Sift | None = None
    """Tells which hits may be news. The echo of an accepted leak of lower order is none."""
    settled: Settled | None = None
    common: CommonGroup | None = None

    def run_all(
        self, tasks: Sequence[Task], run_each: Callable[[Sequence[Task]], list[Outcome]]
    ) -> list[Outcome]:
        """`run_each` applies `run`. Weak hits get more traces, until their code leaks in some class.

        So do those that may leak one more secret, but only in the classes that show them best.
        """
        outcomes = run_each(tasks)
        known = np.concatenate([outcome.certain for outcome in outcomes])
        found = merged([outcome.leaks for outcome in outcomes])
        waiting = [unanswered(outcome.doubtful, known, found) for outcome in outcomes]
        for is_first in (True, False):
            chosen = covering(waiting) if is_first else [n for n, hits in enumerate(waiting) if len(hits)]
            again = [replace(tasks[n], doubtful=waiting[n]) for n in chosen]
            for n, outcome in zip(chosen, run_each(again), strict=True):
                outcomes[n] = replace(outcomes[n], leaks=merged([outcomes[n].leaks, outcome.leaks]))
                known, waiting[n] = np.concatenate([known, outcome.leaks.code]), outcome.doubtful
            is_known = KeySet(known).has
            waiting = [hits.select(~is_known(hits.code)) for hits in waiting]
        return outcomes

    def run(self, worker: Worker, task: Task) -> Outcome:
        trial = _Trial(self, worker, task)
        return trial.follow_up(task.doubtful) if task.doubtful else trial.test()


class _Trial:
    """One task on one worker."""

    def __init__(self, search: Search, worker: Worker, task: Task) -> None:
        self._search, self._worker, self._task, self._tally = search, worker, task, worker.tally
        self._plan, self._class = search.plan, task.input_class
        self._combining = _combining(search, task.input_class, task.part)
        self._settled = search.settled if search.plan.order == 1 and not search.tvla else None
        is_checking = self._settled and self._settled.is_complete
        # Declassification looks at the very traces that showed a hit.
        self._common = None if self._combining or search.declassify or is_checking else search.common
        begin(worker, self._combining)

    def test(self) -> Outcome:
        tally, planned = self._tally, sum(self._task.sizes)
        sizes = self._screen()
        self._worker.verify()
        summary, instructions = tally.summary(thresholds.ENOUGH_SAMPLES), tally.instructions
        threshold = self._threshold(summary["compared"])
        paths_vary = self._plan.paths_vary or summary["untested"]
        suspects, rare = self._rare_visits(sizes[0], threshold) if paths_vary else ([], RareCode())
        peaks = peaks_of(tally) if self._search.keeps_peaks else None
        outcome = self._judge(replace(self._task, sizes=sizes), threshold)
        self._search.advance(planned - _SCREENING_WORK * sum(sizes))
        return replace(
            outcome,
            traces=sum(sizes),
            instructions=instructions * planned // max(sum(sizes), 1),
            tested=summary["tested"],
            untested=summary["untested"],
            tested_samples=summary["tested_samples"],
            untested_samples=summary["untested_samples"],
            untested_addresses=frozenset(summary["untested_addresses"]),
            suspects=frozenset(suspects),
            rare=rare,
            threshold=threshold,
            detectable=thresholds.detectable_difference(threshold, summary["standard_error"]),
            peaks=peaks,
        )

    def follow_up(self, hits: Leaks) -> Outcome:
        """The tally is new, so the hits are found again by their probes."""
        tally, sizes = self._tally, self._task.sizes
        tally.focus(distinct(hits.points[:, -1, STEP]))
        self._feed_afresh(sizes, is_final=True)
        numbers = tally.hits(0)
        keys, wanted = (combination_keys(p[:, :, PROBE]) for p in (tally.points(numbers), hits.points))
        _, known, found = np.intersect1d(wanted, keys, return_indices=True)
        numbers, hits = numbers[found], hits.select(known)
        z = tally.scores(numbers)[:, _Z] * np.sign(hits.t)
        screening = self._threshold(self._plan.statistics // self._plan.parts)
        repeated = z > thresholds.confirming_threshold(len(wanted), screening, looks=2)
        hits = hits.select(repeated)
        asked = np.asarray(hits.secrets.any(axis=0))
        leaks = replace(hits, secrets=self._attribute(numbers[repeated], sizes[1], asked))
        none = leaks.select(np.arange(0))
        return Outcome(leaks.folded(), none, none, none.code, none.code)

    def _feed(self, side: int, group: Group, numbers: range, *, is_screening: bool = False) -> None:
        portion = Portion(group, numbers, is_screening and self._plan.order == 1, self._combining)
        work = _SCREENING_WORK * is_screening
        self._search.feeder.feed(self._worker, side, portion, lambda n: self._search.advance(work * n))

    def _feed_screening(self, side: int, numbers: range) -> None:
        if side and self._common:
            self._common.add_to(self._worker, side, numbers)
            self._search.advance(_SCREENING_WORK * len(numbers))
        else:
            self._feed(
                side, self._class.random() if side else self._class.fixed(), numbers, is_screening=True
            )

    def _feed_afresh(self, sizes: Sequence[int], *, is_final: bool) -> None:
        # The stated power rests on a last attempt that is as precise as the screening.
        if is_final and self._common:
            sizes = sizes[0], TIMES_AS_LARGE * sizes[1]
        for side, group in enumerate((self._class.fixed("confirm"), self._class.random("confirm"))):
            self._feed(side, group, range(sizes[side]))

    def _threshold(self, statistics: int) -> float:
        if self._search.tvla:
            return thresholds.TVLA_THRESHOLD
        return thresholds.screening_threshold(statistics * self._search.classes * self._plan.parts)

    def _screen(self) -> tuple[int, int]:
        """Returns the traces that each group got."""
        tally, sizes, settled = self._tally, self._task.sizes, self._settled
        done, enough = 0, thresholds.ENOUGH_SAMPLES
        pauses = [] if self._search.tvla else thresholds.pauses(min(sizes), self._plan.instructions)
        is_checking = False
        if settled and min(sizes) > thresholds.CHECKING_TRACES:
            # A pause costs more than a few probes do, so those are tested like the rest.
            many = len(settled.keys) >= _WORTH_A_PAUSE * self._plan.statistics
            if is_checking := many or settled.is_complete or not pauses:
                pauses.insert(0, thresholds.CHECKING_TRACES)
        for end in pauses:
            for side in (0, 1):
                self._feed_screening(side, range(done, end))
            share = end / min(sizes)
            if settled and is_checking and not done:
                tally.retire_probes(settled.keys, enough, share)
                if settled.is_complete:
                    return end, end
            elif (bound := thresholds.hopeless_below(self._threshold(tally.statistics), share)) > 0:
                tally.retire_below(bound, enough, share)
            done = end
        for side, size in enumerate(sizes):
            self._feed_screening(side, range(done, size))
        return sizes

    def _rare_visits(self, traces: int, threshold: float) -> tuple[list[int], RareCode]:
        near_miss, enough = threshold - thresholds.NEAR_MISS, thresholds.ENOUGH_SAMPLES
        suspects, kinds = self._tally.rare_visits(traces, near_miss, enough)
        points = (self._tally.points(np.array(numbers, np.uint32))[:, 0, STEP:] for numbers in kinds)
        return suspects, RareCode(*([Probe(*fields) for fields in sorted(each.tolist())] for each in points))

    def _hits(self, threshold: float) -> Numbers:
        tally, search = self._tally, self._search
        # TVLA compares t itself, which is always a little above z.
        hits = tally.hits(threshold / 2 if search.tvla else threshold)
        if search.tvla:
            hits = hits[np.abs(tally.scores(hits)[:, _T]) > threshold]
        if self._plan.order == 3:
            probes = tally.points(hits)[:, :, PROBE]
            pairs = (combination_keys(probes[:, pair]) for pair in itertools.combinations(range(3), 2))
            hits = hits[~np.any([np.isin(keys, search.lower[1]) for keys in pairs], axis=0)]
        return hits

    def _judge(self, task: Task, threshold: float) -> Outcome:
        tally, search, secrets = self._tally, self._search, len(self._class.secrets)
        hits = self._hits(threshold)
        if len(hits) and search.sift:
            hits = hits[search.sift(task, tally.points(hits), threshold)]
        # The other visits of an instruction could add only secrets, exceptions, or keys for a higher order.
        if self._plan.order == secrets == 1 and not (search.declassify or search.keeps_keys):
            hits = tally.strongest(hits, _VISITS_KEPT)
        scores, sizes = tally.scores(hits), task.sizes
        # A higher order needs every leak of this one, and not only one of each instruction.
        if not (search.tvla or search.keeps_keys):
            few = thresholds.few_traces(max(sizes), self._plan.instructions, secrets)
            sizes = (min(sizes[0], few), min(sizes[1], few))
        is_final = sizes == task.sizes
        z = np.full(len(hits), np.inf)
        # What is proved to leak needs fresh traces only to tell its secrets apart.
        settled = self._settled if secrets == 1 else None
        if len(hits) and not (settled and settled.leaking.has(tally.points(hits)[:, 0, PROBE]).all()):
            tally.revive(hits)
            tally.focus(_last_steps(tally, hits))
            if not search.tvla:
                self._feed_afresh(sizes, is_final=is_final)
                z = tally.scores(hits)[:, _Z] * np.sign(scores[:, _Z])
        repeated = z > thresholds.confirming_threshold(max(len(hits), 1), threshold, looks=2 - is_final)
        involved, asked = np.zeros((2, len(hits), secrets), np.uint8)
        is_certain = repeated | is_final
        if secrets > 1 and not is_final:
            involved, reached = self._attribute_roughly(hits, sizes[1])
            involved[~repeated] = 0
            # Few traces may not meet a rare probe often enough to tell.
            asked[(reached | (z == 0)[:, None]) & (involved != SURE)] = 1
            is_certain &= (z > thresholds.STRONG) & (involved == SURE).any(axis=1)
        else:
            involved[repeated] = self._attribute(hits[repeated], sizes[1], np.ones(secrets, np.bool_))
        if is_final:
            hits, scores = hits[repeated], scores[repeated]
            involved, asked = involved[repeated], asked[repeated]
            repeated = is_certain = repeated[repeated]
        # An unmasked trace has millions of leaks, which take little room once they are folded.
        parts = [
            self._sort_out(
                task, threshold, hits[n], scores[n], (involved[n], asked[n]), repeated[n], is_certain[n]
            )
            for n in _pieces(len(hits), len(hits) if search.declassify else _LEAKS_AT_ONCE)
        ]
        certain = distinct(*(part.certain for part in parts))
        leaks, doubtful = merged([part.leaks for part in parts]), joined([part.doubtful for part in parts])
        return Outcome(
            leaks,
            merged([part.declassified for part in parts]),
            unanswered(doubtful, certain, leaks).strongest(_VISITS_KEPT),
            certain,
            np.concatenate([part.keys for part in parts]),
        )

    def _sort_out(
        self,
        task: Task,
        threshold: float,
        hits: Numbers,
        scores: NDArray[np.float64],
        secrets: tuple[Bytes, Bytes],
        repeated: Flags,
        is_certain: Flags,
    ) -> Outcome:
        search, points, (involved, asked) = self._search, self._tally.points(hits), secrets
        every = Leaks(
            points, scores[:, _T], scores[:, _MEANS], np.full(len(hits), self._class.index), involved
        )
        released = whole = np.zeros(len(hits), np.bool_)
        if search.declassify and len(hits):
            judged = search.declassify(task, points, threshold)
            released, whole = judged.declassified, judged.whole
        is_doubtful = (~is_certain | asked.any(axis=1)) & ~released
        if self._settled and self._settled.is_complete:
            is_doubtful[:] = False
        elif self._settled:
            is_doubtful[is_doubtful] = ~self._settled.keys.has(points[is_doubtful, 0, PROBE])
        return Outcome(
            every.select(repeated & ~released).folded(),
            every.select(repeated & released).folded(),
            replace(every, secrets=asked).select(is_doubtful).strongest(_VISITS_KEPT),
            distinct(every.code[is_certain & ~released]),
            # Masked bits beside the released ones must still take part in higher orders.
            combination_keys(points[(whole | ~released) & search.keeps_keys][:, :, PROBE]),
        )

    def _attribute(self, leaks: Numbers, traces: int, asked: Flags) -> Bytes:
        """Compares the fixed group, which the tally still holds, with one in which a single secret varies."""
        involved = np.zeros((len(leaks), len(asked)), np.uint8)
        for column in np.flatnonzero(asked).tolist() if len(leaks) and len(asked) > 1 else ():
            involved[:, column] = self._sureness(self._scores_varying(column, leaks, traces))
        return involved

    def _attribute_roughly(self, hits: Numbers, traces: int) -> tuple[Bytes, Flags]:
        """Also tells which secrets change any sample, as those may have an effect that takes more traces."""
        shape = len(hits), len(self._class.secrets)
        involved, reached = np.zeros(shape, np.uint8), np.zeros(shape, np.bool_)
        if len(hits):
            self._feed(1, self._class.fixed("attribute"), range(traces))
            unvaried = self._tally.scores(hits)
            for column in range(shape[1]):
                scores = self._scores_varying(column, hits, traces)
                involved[:, column] = self._sureness(scores)
                reached[:, column] = (scores != unvaried).any(axis=1)
        return involved, reached

    def _scores_varying(self, secret: int, hits: Numbers, traces: int) -> NDArray[np.float64]:
        # With one key for all, only the inputs that differ from the last group's are drawn again.
        group = self._class.varying([*self._class.secrets][secret])
        self._feed(1, replace(group, key=self._class.fixed("attribute").key), range(traces))
        return self._tally.scores(hits)

    def _sureness(self, scores: NDArray[np.float64]) -> NDArray[np.intp]:
        threshold = thresholds.attribution_threshold(
            len(scores) * len(self._class.secrets) * self._search.classes
        )
        return np.digitize(np.abs(scores[:, _Z]), (thresholds.LIKELY_SECRET, threshold))


def _combining(search: Search, input_class: InputClass, part: int) -> Combining | None:
    plan = search.plan
    if plan.order == 1:
        return None
    pilots = (input_class.fixed("pilot"), input_class.random("pilot"))
    return Combining(plan.order, plan.reach, part, plan.parts, search.lower[0], pilots)


def _pieces(count: int, size: int) -> Iterator[slice]:
    """At least one."""
    size = max(size, 1)
    return (slice(first, first + size) for first in range(0, max(count, 1), size))


def _last_steps(tally: Tally, hits: Numbers) -> Keys:
    pieces = _pieces(len(hits), _LEAKS_AT_ONCE)
    return np.concatenate([tally.points(hits[n])[:, -1, STEP].copy() for n in pieces])
