"""Sizes a run from a short survey: its traces, its spans, and the passes that keep memory bounded."""

from __future__ import annotations

import math
from typing import NamedTuple

from leaksim.analyse.stats.classes import InputClass
from leaksim.base.errors import LeaksimError
from leaksim.simulate.execute.simulator import Simulator, Worker

DEFAULT_SPAN = 32
_SHORT_TRACE = {2: 256, 3: 64}
"""Up to this many instructions, the span is the whole trace."""
_WHOLE_TRACE = 1 << 40

_SURVEY_TRACES = 32
_PROBE_BYTES = 64
_STEP_BYTES = 64
_COMBINATION_BYTES = 176
"""Its sums, probes and index, in lists that have just doubled."""
_PART_BYTES = 384 << 20
_RUN_BYTES = 1536 << 20
_MOST_PARTS = 4096


class Survey(NamedTuple):
    instructions: float
    """Per trace, inside the window."""
    probes: int
    varying: int
    probe_words: int
    paths_vary: bool


class OrderPlan(NamedTuple):
    order: int
    span: int | None
    """In instructions; None for the whole trace."""
    statistics: int
    """An estimate."""
    parts: int
    """The statistics are split over so many passes."""
    job_bytes: int
    instructions: float
    """Per trace."""
    paths_vary: bool

    @property
    def reach(self) -> int:
        return self.span or _WHOLE_TRACE

    def jobs(self, asked: int | None, cores: int) -> int:
        """All cores, unless their tallies together would take too much memory."""
        return asked or max(1, min(cores, _RUN_BYTES // self.job_bytes))


def survey(simulator: Simulator, input_class: InputClass) -> Survey:
    def look(worker: Worker) -> Survey:
        worker.tally.reset()
        worker.feed(0, input_class.random("survey"), _SURVEY_TRACES, verify=True)
        summary = worker.tally.summary(1)
        events = (event for bound in simulator.program.bound.values() for event in bound.events)
        words = max((len(event.new) for event in events), default=1)
        probes, instructions = summary["untested"], worker.tally.instructions / _SURVEY_TRACES
        paths_vary = summary["untested_samples"] != probes * _SURVEY_TRACES
        return Survey(instructions, probes, summary["varying"], words, paths_vary)

    return simulator.once(look)


def plan_orders(seen: Survey, highest: int, span: int | None) -> list[OrderPlan]:
    return [plan_order(seen, order, span) for order in range(1, highest + 1)]


def plan_order(seen: Survey, order: int, span: int | None) -> OrderPlan:
    base_bytes = int(seen.probes * _PROBE_BYTES + seen.instructions * _STEP_BYTES) + 1
    if order == 1:
        return OrderPlan(1, None, seen.probes, 1, base_bytes, seen.instructions, seen.paths_vary)
    if span is None and seen.instructions > _SHORT_TRACE[order]:
        span = DEFAULT_SPAN
    statistics = math.comb(seen.varying + order - 1, order)
    if span is not None and span < seen.instructions:
        neighbours = math.ceil(seen.varying * span / seen.instructions)
        statistics = min(statistics, seen.varying * math.comb(neighbours + order - 2, order - 1))
    parts = statistics * _COMBINATION_BYTES // _PART_BYTES + 1
    if parts > _MOST_PARTS:
        raise LeaksimError(
            f"order {order} would test about {statistics:,} combinations, which is beyond reach. "
            "Narrow --span or the scenario's window, or use a model with fewer components."
        )
    job_bytes = base_bytes + statistics * _COMBINATION_BYTES // parts
    return OrderPlan(order, span, statistics, parts, job_bytes, seen.instructions, seen.paths_vary)
