"""Takes a scenario through every stage, to its report."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from leaksim.analyse.causes.inquiry import Inquiry
from leaksim.analyse.declassify.declassifier import Declassifier
from leaksim.analyse.explain.annotate import annotated
from leaksim.analyse.prover.budget import budget_of
from leaksim.analyse.prover.decisions import Decisions
from leaksim.analyse.stats import thresholds
from leaksim.analyse.stats.accepted import AcceptedLeaks
from leaksim.analyse.stats.audits import check_known_answers, without_refused_zeros
from leaksim.analyse.stats.classes import GROUPS, InputClass, group_sizes, input_classes
from leaksim.analyse.stats.common_group import common_group
from leaksim.analyse.stats.feeding import Feeder
from leaksim.analyse.stats.findings import findings_of
from leaksim.analyse.stats.hidden_copies import hidden_copies
from leaksim.analyse.stats.iterations import by_iteration
from leaksim.analyse.stats.leaks import merged
from leaksim.analyse.stats.plan import OrderPlan, Survey, plan_order, survey
from leaksim.analyse.stats.pooling import pool
from leaksim.analyse.stats.scale.checkpoint import Checkpoint, open_checkpoint
from leaksim.analyse.stats.scale.cluster import Cluster, connected
from leaksim.analyse.stats.scale.shards import local_feeder
from leaksim.analyse.stats.search import Outcome, Search, Task
from leaksim.analyse.stats.timeline import Peaks
from leaksim.base.arrays import Keys
from leaksim.base.options import OnProgress, Options, Progress
from leaksim.base.wording import counted
from leaksim.baseline.anchors import anchored
from leaksim.baseline.exposure import measured
from leaksim.pipeline.caveats import Caveats
from leaksim.pipeline.interruption import keeping_findings
from leaksim.results.records import Finding, Notice, Proof, Report, Timeline
from leaksim.simulate.execute.faults import FirmwareFault
from leaksim.simulate.execute.host import available_cores
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.leak.model import CONTROL_FLOW

Judge = Callable[[Report], Report]


def analyse(
    simulator: Simulator,
    options: Options,
    progress: OnProgress | None = None,
    judge: Judge | None = None,
) -> Report:
    """`judge` sets accepted findings aside, so that the others are explained first."""
    try:
        with connected(options.cluster) as cluster:
            report = _Analysis(simulator, options, progress or (lambda _: None), cluster, judge).report()
    except FirmwareFault:
        if (sparing := without_refused_zeros(simulator, options.seed)) is None:
            raise
        return analyse(sparing, options, progress, judge)
    if report.engines.mismatches and simulator.engine != "unicorn":
        # Only the compared lanes were corrected, so the reference engine has to do it all.
        reference = Simulator(simulator.harness, simulator.model, "unicorn", simulator)
        return analyse(reference, options, progress, judge)
    classes = input_classes(simulator.harness.scenario, options.seed, tvla=options.tvla)
    if realigned := by_iteration(simulator, report.findings, classes, report.traces // (2 * len(classes))):
        return analyse(realigned, replace(options, cluster=None, checkpoint=None), progress, judge)
    with keeping_findings(report, partial(_judged_without_traces, simulator, judge)):
        if progress:
            progress(Progress("explaining", 0))
        report = _judged(report, simulator, classes, judge)
    with keeping_findings(report):
        report = Inquiry(simulator, classes, report.leaks).explained(report) if report.leaks else report
        return annotated(report, simulator)


def _judged(
    report: Report, simulator: Simulator, classes: Sequence[InputClass], judge: Judge | None
) -> Report:
    findings = measured(anchored(report.findings, simulator.program), simulator)
    if findings and any(waiver.cause for waiver in simulator.harness.scenario.waivers):
        findings = Inquiry(simulator, classes, findings).with_causes(findings)
    report = replace(report, findings=tuple(findings))
    return judge(report) if judge else report


def _judged_without_traces(simulator: Simulator, judge: Judge | None, report: Report) -> Report:
    report = replace(report, findings=tuple(anchored(report.findings, simulator.program)))
    return judge(report) if judge else report


def planned_traces(simulator: Simulator, options: Options, seen: Survey) -> int:
    declared = simulator.harness.scenario.traces if options.order == 1 else None
    interacting = any(component.measure != "weight" for component in simulator.model.enabled)
    size = thresholds.default_group_size(options.order, seen.probe_words, interacting=interacting)
    return options.traces or declared or GROUPS * size


def _place(finding: Finding) -> tuple[int, int, str]:
    return finding.order, finding.address, finding.component


class _Analysis:
    def __init__(
        self,
        simulator: Simulator,
        options: Options,
        progress: OnProgress,
        cluster: Cluster | None,
        judge: Judge | None,
    ) -> None:
        self._judge = judge
        self._simulator = simulator
        self._cluster = cluster
        self._options = options
        self._progress = progress
        self._scenario = simulator.harness.scenario
        self._classes = input_classes(self._scenario, options.seed, tvla=options.tvla)
        self._findings: list[Finding] = []
        self._declassified: list[Finding] = []
        self._caveats = Caveats(simulator, self._classes, options.order)
        self._peaks = Peaks(options.order) if options.timeline else None
        self._decisions: Decisions | None = None

    def report(self) -> Report:
        simulator, options = self._simulator, self._options
        self._progress(Progress("lifting", 0))
        check_known_answers(simulator)
        seen = survey(simulator, self._classes[-1])
        plans = [plan_order(seen, order, options.span) for order in range(1, options.order + 1)]
        traces = planned_traces(simulator, options, seen)
        proof = self._prove(plans, traces, seen)
        if options.prove and options.order > 1 and proof.proved == proof.probes:
            # The test has only to check the prover.
            traces = options.traces or GROUPS * thresholds.FEWEST_TRACES[options.order]
        instructions = self._test(plans, traces, seen)
        simulator.free_tallies()
        self._test_pooled(plans, traces, seen)
        self._test_behind_decisions(plans, traces, seen)
        self._progress(Progress("audits", 0))
        self._caveats.audit(instructions, traces, proof)
        self._test_hidden_copies(self._so_far(plans, traces, instructions))
        self._caveats.note_engines()
        self._caveats.note_model()
        if options.prove:
            self._caveats.rest_on(proof)
        report = replace(self._so_far(plans, traces, instructions), proof=proof)
        return replace(report, timeline=self._timeline(self._peaks)) if self._peaks else report

    def _span(self, plans: Sequence[OrderPlan]) -> int | None:
        """A proof covers the whole trace unless it is told otherwise."""
        return self._options.span if self._options.prove and self._options.order > 1 else plans[-1].span

    def _prove(self, plans: Sequence[OrderPlan], traces: int, seen: Survey) -> Proof:
        if not (budget := budget_of(self._options, traces * seen.instructions)):
            reason = Notice("undecided", "the prover is switched off.")
            return Proof(0, 0, sum(plan.statistics for plan in plans), reasons=(reason,))
        self._progress(Progress("proving", 0))
        self._decisions = Decisions(self._simulator, self._options, budget, self._span(plans), seen)
        return self._decisions.proof()

    def _so_far(self, plans: Sequence[OrderPlan], traces: int, instructions: int) -> Report:
        simulator, options, scenario = self._simulator, self._options, self._scenario
        image, model = simulator.harness.setup.image, simulator.model
        return Report(
            scenario=scenario.name,
            elf=image.path.name,
            elf_sha256=image.sha256,
            core=image.core.name,
            model=model.name,
            components={
                **{component.name: component.description for component in model.enabled},
                CONTROL_FLOW: "whether an instruction runs, and where a branch goes",
            },
            seed=options.seed,
            traces=traces,
            classes=len(self._classes),
            order=options.order,
            claimed_order=scenario.order,
            secrets=tuple(self._classes[0].secrets),
            instructions_per_trace=round(instructions / traces),
            outputs_checked=simulator.harness.checks_outputs,
            findings=tuple(sorted(self._findings, key=_place)),
            declassified=tuple(sorted(self._declassified, key=_place)),
            coverage=tuple(self._caveats.coverage),
            doubts=tuple(self._caveats.doubts),
            warnings=tuple(self._caveats.warnings),
            not_covered=self._caveats.not_covered(self._span(plans), is_probing=options.prove == "probing"),
            engines=simulator.log(),
        )

    def _timeline(self, peaks: Peaks) -> Timeline:
        addresses, t, keys = peaks.in_time(self._simulator, self._classes)
        sites = {a: site_of(self._simulator.program, a) for a in np.unique(addresses).tolist()}
        return Timeline(addresses, t, sites, keys)

    def _test(self, plans: Sequence[OrderPlan], traces: int, seen: Survey) -> int:
        """Tests each order, and returns the number of instructions in all traces."""
        sizes = group_sizes(traces, len(self._classes))
        lower: list[Keys] = []
        instructions = 0
        releases = self._classes[0].secrets and any(output.released for output in self._scenario.outputs)
        declassify = Declassifier(self._simulator, self._classes) if releases else None
        checkpoint, feeder = self._feeding(traces, seen)
        # Declassification and higher orders need the test's own hits.
        with_leaks = not declassify and len(plans) == 1
        settled = self._decisions.settled(with_leaks=with_leaks) if self._decisions else None
        for plan in plans:
            accepted = self._accepted(lower, self._so_far(plans, traces, instructions)) if lower else None
            if accepted:
                checkpoint, feeder = self._feeding(traces, seen, accepted.places)
            search = Search(
                plan=plan,
                classes=len(self._classes),
                lower=accepted.lower if accepted else tuple(lower),
                keeps_keys=plan is not plans[-1],
                tvla=self._options.tvla,
                advance=self._start(plan, traces),
                feeder=feeder,
                keeps_peaks=self._peaks is not None,
                declassify=declassify,
                sift=accepted.sift if accepted else None,
                settled=settled,
                common=common_group(self._classes, min(sizes[-1]), seen.probes, feeder),
            )
            tasks = [Task(c, sizes[c.index], part) for c in self._classes for part in range(plan.parts)]
            # Threads that only wait for a cluster need no core each.
            jobs = plan.jobs(self._options.jobs, len(self._classes) if self._cluster else available_cores())
            run = partial(self._search, search, checkpoint)
            outcomes = search.run_all(tasks, partial(self._simulator.map, run, jobs=jobs))
            lower.append(np.unique(np.concatenate([outcome.keys for outcome in outcomes])))
            leaks = merged([outcome.leaks for outcome in outcomes])
            released = merged([outcome.declassified for outcome in outcomes])
            found, others = (
                findings_of(each, self._simulator.program, self._classes) for each in (leaks, released)
            )
            # Where the lifted form is wrong, so is the prover, and the run ends in doubt anyway.
            if self._decisions and not self._simulator.log().mismatches:
                if not self._options.tvla:
                    self._decisions.check(leaks)
                threshold = outcomes[-1].threshold
                excuse = partial(declassify, tasks[-1], threshold=threshold) if declassify else None
                found, excused = self._decisions.findings(plan.order, found, self._classes, excuse)
                others = [*{_place(other): other for other in (*excused, *others)}.values()]
                lower[0] = np.union1d(lower[0], self._decisions.leaking_keys)
            self._findings += found
            leaking = set(map(_place, self._findings))
            self._declassified += [other for other in others if _place(other) not in leaking]
            self._caveats.cover(plan, outcomes, traces)
            instructions = instructions or sum(outcome.instructions for outcome in outcomes)
        return instructions

    def _feeding(self, traces: int, seen: Survey, *more: object) -> tuple[Checkpoint | None, Feeder]:
        proving = (self._options.prove, self._options.budget, self._options.order)
        checkpoint = open_checkpoint(self._simulator, self._options, traces, proving, *more)
        if self._cluster:
            return checkpoint, self._cluster.feeder(self._simulator, seen, checkpoint)
        jobs = plan_order(seen, 1, None).jobs(self._options.jobs, available_cores())
        return checkpoint, local_feeder(seen, checkpoint, jobs // len(self._classes))

    def _accepted(self, lower: Sequence[Keys], report: Report) -> AcceptedLeaks | None:
        report = _judged(report, self._simulator, self._classes, self._judge) if self._judge else report
        accepted = (*report.waived, *report.baselined, *report.declassified)
        return AcceptedLeaks(self._simulator, self._classes, lower, accepted) if accepted else None

    def _test_pooled(self, plans: Sequence[OrderPlan], traces: int, seen: Survey) -> None:
        rare = (thresholds.ENOUGH_SAMPLES * 2 * len(self._classes) / traces) ** (1 / len(plans))
        untested = self._caveats.untested_addresses
        pooled, scattered = pool(self._simulator, self._classes, untested, rare, seen.instructions)
        if scattered:
            size, jobs = traces // (2 * len(self._classes)), self._options.jobs or available_cores()
            leaks = scattered.leaks(self._simulator, self._classes, size, jobs)
            known = set(map(_place, (*self._findings, *self._declassified)))
            found = findings_of(leaks, self._simulator.program, self._classes)
            self._findings += [finding for finding in found if _place(finding) not in known]
        if not pooled:
            return
        options = replace(self._options, checkpoint=None, timeline=False)
        again = _Analysis(pooled.simulator, options, self._progress, None, self._judge)
        again._test(plans, traces, seen)
        self._simulator.adopt(pooled.simulator.program.requests, pooled.simulator.log())
        self._caveats.cover_again(again._caveats)
        self._add(pooled.translated(again._findings), pooled.translated(again._declassified))

    def _test_behind_decisions(self, plans: Sequence[OrderPlan], traces: int, seen: Survey) -> None:
        """Where a secret may steer the code, as an accept bit does, the two groups take different paths.

        They take the same one if only another secret varies.
        """
        untested, names = self._caveats.untested_addresses, [*self._classes[0].secrets]
        if not untested or all(f.component != CONTROL_FLOW for f in (*self._findings, *self._declassified)):
            return
        decisions = tuple(finding for finding in self._findings if finding.component == CONTROL_FLOW)
        report = replace(self._so_far(plans, traces, 0), findings=decisions)
        if decisions and _judged(report, self._simulator, self._classes, self._judge).findings:
            return
        self._caveats.excuse_other_paths()
        options = replace(self._options, checkpoint=None, timeline=False)
        for name in names if len(names) > 1 else ():
            again = _Analysis(self._simulator, options, self._progress, None, self._judge)
            again._classes = [each.with_only(name) for each in self._classes]
            again._test(plans, traces, seen)
            self._caveats.cover_again(again._caveats)
            self._add(
                *(
                    [f for f in each if f.address in untested]
                    for each in (again._findings, again._declassified)
                )
            )

    def _test_hidden_copies(self, report: Report) -> None:
        """A pass has to hold for the code outside the window that may be an inlined copy of it."""
        if report.doubts or not (hidden := hidden_copies(self._simulator)):
            return
        if report.findings and _judged(report, self._simulator, self._classes, self._judge).findings:
            return
        options = replace(self._options, checkpoint=None, timeline=False)
        again, seen = (
            _Analysis(hidden.wider, options, self._progress, None, None),
            survey(hidden.wider, self._classes[-1]),
        )
        plans = [plan_order(seen, order, options.span) for order in range(1, options.order + 1)]
        again._prove(plans, report.traces, seen)
        again._test(plans, report.traces, seen)
        known = set(map(_place, self._findings))
        self._caveats.doubts += hidden.doubt(
            [f.address for f in again._findings if _place(f) not in known]
        ).doubts

    def _add(self, findings: Iterable[Finding], declassified: Iterable[Finding]) -> None:
        """Those of a second test, where the first had none."""
        leaking = set(map(_place, self._findings))
        self._findings += [finding for finding in findings if _place(finding) not in leaking]
        others = {_place(finding): finding for finding in (*declassified, *self._declassified)}
        leaking = set(map(_place, self._findings))
        self._declassified = [other for place, other in others.items() if place not in leaking]

    def _search(self, search: Search, checkpoint: Checkpoint | None, worker: Worker, task: Task) -> Outcome:
        outcome = checkpoint.outcome(search, worker, task) if checkpoint else search.run(worker, task)
        if self._peaks and outcome.peaks:
            self._peaks.add(search.plan.order, outcome.peaks)
        return replace(outcome, peaks=None)

    def _start(self, plan: OrderPlan, traces: int) -> Callable[[float], None]:
        stage, lock, done = Progress(f"order {plan.order}", 0), threading.Lock(), 0.0
        estimate = (
            f"order {plan.order} tests about {counted(plan.statistics, 'combination')} on {traces:,} traces, "
            f"in {counted(plan.parts, 'pass')} of {plan.job_bytes // 10**6 + 1:,} MB a job"
        )
        self._progress(replace(stage, estimate=estimate if plan.order > 1 else None))

        def advance(screened: float) -> None:
            nonlocal done
            with lock:
                done += screened / (traces * plan.parts)
                self._progress(replace(stage, done=min(done, 1.0)))

        return advance
