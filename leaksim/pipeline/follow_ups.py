"""Second tests, of what the first could not settle."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.explain.rare_code import RareFlows
from leaksim.analyse.stats import thresholds
from leaksim.analyse.stats.classes import InputClass, most_telling
from leaksim.analyse.stats.findings import findings_of, unmeasured
from leaksim.analyse.stats.hidden_copies import hidden_copies
from leaksim.analyse.stats.iterations import by_visit, without_drift
from leaksim.analyse.stats.leaks import ADDRESS
from leaksim.analyse.stats.plan import OrderPlan, Survey, plan_orders, survey
from leaksim.analyse.stats.pooling import pool
from leaksim.pipeline.examination import Examination
from leaksim.results.folding import identity_of
from leaksim.results.records import Finding, Report
from leaksim.simulate.execute.host import available_cores
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.leak.model import CONTROL_FLOW


def retest_pooled(first: Examination, plans: Sequence[OrderPlan], traces: int, seen: Survey) -> None:
    """Of the probes whose samples were split too thinly."""
    simulator, classes = first.simulator, first.classes
    rare = (thresholds.ENOUGH_SAMPLES * 2 * len(classes) / traces) ** (1 / len(plans))
    pooled, scattered = pool(simulator, classes, first.caveats.untested_addresses, rare, seen.instructions)
    if scattered:
        size, jobs = traces // (2 * len(classes)), first.options.jobs or available_cores()
        found = findings_of(scattered.leaks(simulator, classes, size, jobs), simulator.program, classes)
        # This test knows nothing of released outputs, so the first one's word on those stands.
        released = set(map(identity_of, first.declassified))
        first.add((finding for finding in found if identity_of(finding) not in released), ())
    if pooled:
        again = first.another(pooled.simulator, classes, first.assessor.judge)
        again.test(plans, traces, seen)
        simulator.adopt(pooled.simulator.program.requests, pooled.simulator.log())
        first.caveats.cover_again(again.caveats)
        first.add(pooled.translated(again.findings), pooled.translated(again.declassified))


def retest_behind_decisions(
    first: Examination, plans: Sequence[OrderPlan], traces: int, seen: Survey
) -> None:
    """Where a secret may steer the code, as an accept bit does, the two groups take different paths.

    They take the same one if only another secret varies.
    """
    untested, names = first.caveats.untested_addresses, [*first.classes[0].secrets]
    if not untested or all(f.component != CONTROL_FLOW for f in (*first.findings, *first.declassified)):
        return
    decisions = tuple(finding for finding in first.findings if finding.component == CONTROL_FLOW)
    if _fails(first, replace(first.so_far(plans, traces, 0), findings=decisions)):
        return
    first.caveats.excuse_other_paths()
    for name in names if len(names) > 1 else ():
        classes = [each.with_only(name) for each in first.classes]
        again = first.another(first.simulator, classes, first.assessor.judge)
        again.test(plans, traces, seen)
        first.caveats.cover_again(again.caveats)
        first.add(
            *([f for f in each if f.address in untested] for each in (again.findings, again.declassified))
        )


def retest_rare_code(first: Examination, plans: Sequence[OrderPlan], traces: int, seen: Survey) -> None:
    """Few classes with larger groups meet it often enough, as they do the retry after a mask byte of zero."""
    if not first.rare or first.options.tvla:
        return
    affordable = min(thresholds.affordable_traces(seen.instructions), thresholds.TIMES_FOR_RARE_CODE * traces)
    # Declassification replays every trace, at many times the cost.
    is_costly = affordable < traces or bool(first.declassified)
    if is_costly and _fails(first, first.so_far(plans, traces, 0)):
        return
    if not (wanting := _wanting_traces(first, seen)):
        return
    chosen = most_telling(first.classes, wanting[-1])
    classes = [replace(each, index=index) for index, each in enumerate(chosen)]
    untested = [*first.caveats.untested_probes]

    def renumbered(findings: Sequence[Finding]) -> list[Finding]:
        witnesses = (replace(f.witness, input_class=chosen[f.witness.input_class].index) for f in findings)
        return [replace(f, witness=witness) for f, witness in zip(findings, witnesses, strict=True)]

    again = first.another(first.simulator, classes, None)
    again.test(
        plans[:1],
        traces if is_costly else affordable,
        seen,
        lambda _, points, __: np.isin(points[:, 0, ADDRESS], untested),
    )
    first.add(renumbered(again.findings), renumbered(again.declassified))
    first.suspects |= again.suspects
    first.rare += again.rare


def _wanting_traces(first: Examination, seen: Survey) -> list[InputClass]:
    """The classes that met rare code in which more traces may find a new leak."""
    # What pooling has tested is no longer untested.
    unknown = first.caveats.untested_probes - {finding.address for finding in first.findings}
    hinted = [task for task, rare in first.rare if any(p.address in unknown for p in rare.hinting)]
    starved = [(task, [p for p in rare.starved if p.address in unknown]) for task, rare in first.rare]
    if not hinted and RareFlows(first.simulator, starved, seen.instructions).may_handle_secrets():
        return [task.input_class for task, probes in starved if probes]
    return [task.input_class for task in hinted]


def inspect_rare_code(first: Examination, report: Report, seen: Survey) -> None:
    """A pass has to hold for the code that no test could judge."""
    if not first.rare or report.doubts or first.options.tvla or _fails(first, report):
        return
    simulator, released = first.simulator, {finding.address for finding in first.declassified}
    scarce = [(task, rare.scarce) for task, rare in first.rare]
    if not (probes := RareFlows(simulator, scarce, seen.instructions).exposed(released)):
        return
    leaks = unmeasured(probes, scarce[0][0].input_class)
    known = set(map(identity_of, (*first.findings, *first.declassified)))
    likely = [f for f in findings_of(leaks, simulator.program, first.classes) if identity_of(f) not in known]
    # Waivers and baselines accept them as they would the findings.
    if left := first.assessor.judged(replace(report, findings=tuple(likely))).findings:
        first.caveats.note_unmasked({finding.address for finding in left})


def retest_hidden_copies(first: Examination, report: Report) -> None:
    """A pass has to hold for the code outside the window that may be an inlined copy of it."""
    if report.doubts or not (hidden := hidden_copies(first.simulator)):
        return
    if _fails(first, report):
        return
    again, seen = first.another(hidden.wider, first.classes, None), survey(hidden.wider, first.classes[-1])
    plans = plan_orders(seen, first.options.order, first.options.span)
    again.prove(plans, report.traces, seen)
    again.test(plans, report.traces, seen)
    known = set(map(identity_of, first.findings))
    first.caveats.doubts += hidden.doubt(
        [f.address for f in again.findings if identity_of(f) not in known]
    ).doubts


def retest_realigned(first: Examination, report: Report) -> Simulator | None:
    """A simulator that aligns steps another way, if the run would pass and yet that one finds a leak."""
    simulator, options, untested = first.simulator, first.options, first.caveats.untested_probes
    if not (untested or first.suspects) or options.tvla or (report.proof and report.proof.is_complete):
        return None
    if simulator.harness.setup.alignment.is_second_opinion:
        return None
    if _fails(first, report):
        return None
    known = set(map(identity_of, (*first.findings, *first.declassified)))
    others = without_drift(simulator, first.classes[-1], untested), by_visit(simulator, first.suspects)
    for realigned in filter(None, others):
        again = first.another(realigned, first.classes, first.assessor.judge)
        seen = survey(realigned, first.classes[-1])
        plans = plan_orders(seen, options.order, options.span)
        again.test(plans, report.traces, seen)
        retest_rare_code(again, plans, report.traces, seen)
        if any(identity_of(finding) not in known for finding in again.findings):
            return realigned
    return None


def _fails(examination: Examination, report: Report) -> bool:
    """Whether a finding is left once the accepted ones are set aside."""
    assessor = examination.assessor
    return bool(report.findings and (not assessor.judge or assessor.judged(report).findings))
