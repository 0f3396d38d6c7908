"""Takes a scenario through every stage, to its report."""

from __future__ import annotations

from dataclasses import replace

from leaksim.analyse.explain.annotate import annotated
from leaksim.analyse.stats import thresholds
from leaksim.analyse.stats.audits import check_known_answers, without_refused_zeros
from leaksim.analyse.stats.classes import GROUPS, input_classes
from leaksim.analyse.stats.iterations import by_iteration
from leaksim.analyse.stats.plan import Survey, plan_orders, survey
from leaksim.analyse.stats.scale.cluster import connected
from leaksim.analyse.stats.steadiness import corrected_loops
from leaksim.base.options import OnProgress, Options, Progress
from leaksim.pipeline.assessor import Judge
from leaksim.pipeline.examination import Examination
from leaksim.pipeline.follow_ups import (
    inspect_rare_code,
    retest_behind_decisions,
    retest_hidden_copies,
    retest_pooled,
    retest_rare_code,
    retest_realigned,
)
from leaksim.pipeline.interruption import keeping_findings
from leaksim.results.records import Report
from leaksim.simulate.execute.faults import FirmwareFault
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.alignment import StepAlignment


def analyse(
    simulator: Simulator,
    options: Options,
    progress: OnProgress | None = None,
    judge: Judge | None = None,
) -> Report:
    """`judge` sets accepted findings aside, so that the others are explained first."""
    classes = input_classes(simulator.harness.scenario, options.seed, tvla=options.tvla)
    try:
        with connected(options.cluster) as cluster:
            first = Examination(simulator, classes, options, progress or (lambda _: None), cluster, judge)
            report = _examined(first)
    except FirmwareFault:
        if (sparing := without_refused_zeros(simulator, options.seed)) is None:
            raise
        return analyse(sparing, options, progress, judge)
    if report.engines.mismatches and simulator.engine != "unicorn":
        # Only the compared lanes were corrected, so the reference engine has to do it all.
        reference = Simulator(simulator.harness, simulator.model, "unicorn", simulator)
        return analyse(reference, options, progress, judge)
    realigned = by_iteration(simulator, report.findings, classes, report.traces // (2 * len(classes)))
    if realigned := realigned or retest_realigned(first, report):
        simulator.align(realigned.harness.setup.alignment)
        return analyse(simulator, replace(options, cluster=None, checkpoint=None), progress, judge)
    assessor = first.assessor
    # The prover's tables take memory that the explanation needs.
    del first
    with keeping_findings(report, assessor.judged_without_traces):
        if progress:
            progress(Progress("explaining", 0))
        report = assessor.judged(report)
    with keeping_findings(report):
        return annotated(assessor.explained(report), simulator)


def planned_traces(simulator: Simulator, options: Options, seen: Survey) -> int:
    declared = simulator.harness.scenario.traces if options.order == 1 else None
    interacting = any(component.measure != "weight" for component in simulator.model.enabled)
    size = thresholds.default_group_size(options.order, seen.probe_words, interacting=interacting)
    return options.traces or declared or GROUPS * size


def _examined(examination: Examination) -> Report:
    simulator, options, caveats = examination.simulator, examination.options, examination.caveats
    examination.progress(Progress("lifting", 0))
    check_known_answers(simulator)
    seen = survey(simulator, examination.classes[-1])
    is_as_read = simulator.harness.setup.alignment == StepAlignment()
    if seen.paths_vary and is_as_read and (loops := corrected_loops(simulator, examination.classes[-1])):
        simulator.align(StepAlignment(loops))
        seen = survey(simulator, examination.classes[-1])
    plans = plan_orders(seen, options.order, options.span)
    traces = planned_traces(simulator, options, seen)
    proof = examination.prove(plans, traces, seen)
    if options.prove and options.order > 1 and proof.proved == proof.probes:
        # The test has only to check the prover.
        traces = options.traces or GROUPS * thresholds.FEWEST_TRACES[options.order]
    instructions = examination.test(plans, traces, seen)
    simulator.free_tallies()
    retest_pooled(examination, plans, traces, seen)
    retest_behind_decisions(examination, plans, traces, seen)
    if not proof.is_complete:
        retest_rare_code(examination, plans, traces, seen)
    examination.progress(Progress("audits", 0))
    caveats.audit(instructions, traces, proof)
    if not proof.is_complete:
        inspect_rare_code(examination, examination.so_far(plans, traces, instructions), seen)
    retest_hidden_copies(examination, examination.so_far(plans, traces, instructions))
    caveats.note_engines()
    caveats.note_model()
    if options.prove:
        caveats.rest_on(proof)
    return replace(
        examination.so_far(plans, traces, instructions), proof=proof, timeline=examination.timeline()
    )
