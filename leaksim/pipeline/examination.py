"""One proof and one test of every order, with what they have found so far."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

from leaksim.analyse.prover.budget import budget_of
from leaksim.analyse.prover.decisions import Decisions
from leaksim.analyse.prover.excuses import Excuses
from leaksim.analyse.stats.accepted import AcceptedLeaks
from leaksim.analyse.stats.classes import InputClass, group_sizes
from leaksim.analyse.stats.common_group import common_group
from leaksim.analyse.stats.feeding import Feeder
from leaksim.analyse.stats.findings import findings_of
from leaksim.analyse.stats.leaks import merged
from leaksim.analyse.stats.plan import OrderPlan, Survey, plan_order
from leaksim.analyse.stats.scale.checkpoint import Checkpoint, open_checkpoint
from leaksim.analyse.stats.scale.cluster import Cluster
from leaksim.analyse.stats.scale.shards import local_feeder
from leaksim.analyse.stats.search import Outcome, Search, Sift, Task
from leaksim.analyse.stats.tasks import RareCode
from leaksim.analyse.stats.timeline import Peaks
from leaksim.base.arrays import Keys, distinct
from leaksim.base.options import OnProgress, Options, Progress
from leaksim.base.wording import counted
from leaksim.pipeline.assessor import Assessor, Judge
from leaksim.pipeline.caveats import Caveats
from leaksim.results.folding import identity_of
from leaksim.results.records import Finding, Notice, Proof, Report, Timeline
from leaksim.simulate.execute.host import available_cores
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.leak.model import CONTROL_FLOW


class Examination:
    def __init__(
        self,
        simulator: Simulator,
        classes: Sequence[InputClass],
        options: Options,
        progress: OnProgress,
        cluster: Cluster | None,
        judge: Judge | None,
    ) -> None:
        self.simulator, self.classes, self.options, self.progress = simulator, classes, options, progress
        self.assessor = Assessor(simulator, classes, judge)
        self.findings: list[Finding] = []
        self.declassified: list[Finding] = []
        self.suspects: set[int] = set()
        """As `Outcome.suspects`."""
        self.rare: list[tuple[Task, RareCode]] = []
        """Of the tasks that met any."""
        self.caveats = Caveats(simulator, classes, options.order)
        self._cluster = cluster
        self._scenario = simulator.harness.scenario
        self._peaks = Peaks(options.order) if options.timeline else None
        self._decisions: Decisions | None = None

    def another(
        self, simulator: Simulator, classes: Sequence[InputClass], judge: Judge | None
    ) -> Examination:
        """A second one with the same options, which runs here and keeps nothing."""
        options = replace(self.options, checkpoint=None, timeline=False)
        return Examination(simulator, classes, options, self.progress, None, judge)

    def _span(self, plans: Sequence[OrderPlan]) -> int | None:
        """A proof covers the whole trace unless it is told otherwise."""
        return self.options.span if self.options.prove and self.options.order > 1 else plans[-1].span

    def prove(self, plans: Sequence[OrderPlan], traces: int, seen: Survey) -> Proof:
        if not (budget := budget_of(self.options, traces * seen.instructions)):
            reason = Notice("undecided", "the prover is switched off.")
            return Proof(0, 0, sum(plan.statistics for plan in plans), reasons=(reason,))
        self.progress(Progress("proving", 0))
        self._decisions = Decisions(self.simulator, self.options, budget, self._span(plans), seen)
        return self._decisions.proof()

    def so_far(self, plans: Sequence[OrderPlan], traces: int, instructions: int) -> Report:
        simulator, options, scenario = self.simulator, self.options, self._scenario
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
            classes=len(self.classes),
            order=options.order,
            claimed_order=scenario.order,
            secrets=tuple(self.classes[0].secrets),
            instructions_per_trace=round(instructions / traces),
            outputs_checked=simulator.harness.checks_outputs,
            findings=tuple(sorted(self.findings, key=identity_of)),
            declassified=tuple(sorted(self.declassified, key=identity_of)),
            coverage=tuple(self.caveats.coverage),
            doubts=tuple(self.caveats.doubts),
            warnings=tuple(self.caveats.warnings),
            not_covered=self.caveats.not_covered(self._span(plans), is_probing=options.prove == "probing"),
            engines=simulator.log(),
        )

    def timeline(self) -> Timeline | None:
        if not self._peaks:
            return None
        addresses, t, keys = self._peaks.in_time(self.simulator, self.classes)
        sites = {a: site_of(self.simulator.program, a) for a in distinct(addresses).tolist()}
        return Timeline(addresses, t, sites, keys)

    def test(self, plans: Sequence[OrderPlan], traces: int, seen: Survey, sift: Sift | None = None) -> int:
        """Tests each order, and returns the number of instructions in all traces."""
        sizes = group_sizes(traces, len(self.classes))
        lower: list[Keys] = []
        instructions = 0
        declassify = None
        if self.classes[0].secrets and any(output.released for output in self._scenario.outputs):
            from leaksim.analyse.declassify.declassifier import Declassifier  # late, as few runs need it

            declassify = Declassifier(self.simulator, self.classes)
        checkpoint, feeder = self._feeding(traces, seen)
        # Declassification and higher orders need the test's own hits.
        with_leaks = not declassify and len(plans) == 1
        settled = self._decisions.settled(with_leaks=with_leaks) if self._decisions else None
        for plan in plans:
            accepted = self._accepted(lower, self.so_far(plans, traces, instructions)) if lower else None
            if accepted:
                checkpoint, feeder = self._feeding(traces, seen, accepted.places)
            search = Search(
                plan=plan,
                classes=len(self.classes),
                lower=accepted.lower if accepted else tuple(lower),
                keeps_keys=plan is not plans[-1],
                tvla=self.options.tvla,
                advance=self._start(plan, traces),
                feeder=feeder,
                keeps_peaks=self._peaks is not None,
                declassify=declassify,
                sift=accepted.sift if accepted else sift,
                settled=settled,
                common=common_group(self.classes, min(sizes[-1]), seen.probes, feeder),
            )
            tasks = [Task(c, sizes[c.index], part) for c in self.classes for part in range(plan.parts)]
            # Threads that only wait for a cluster need no core each.
            jobs = plan.jobs(self.options.jobs, len(self.classes) if self._cluster else available_cores())
            run = partial(self._search, search, checkpoint)
            outcomes = search.run_all(tasks, partial(self.simulator.map, run, jobs=jobs))
            lower.append(distinct(*(outcome.keys for outcome in outcomes)))
            leaks = merged([outcome.leaks for outcome in outcomes])
            released = merged([outcome.declassified for outcome in outcomes])
            found, others = (
                findings_of(each, self.simulator.program, self.classes) for each in (leaks, released)
            )
            # Where the lifted form is wrong, so is the prover, and the run ends in doubt anyway.
            if self._decisions and not self.simulator.log().mismatches:
                if not self.options.tvla:
                    self._decisions.check(leaks)
                judge = declassify and partial(declassify, threshold=outcomes[-1].threshold)
                places = {(finding.address, finding.component) for finding in (*found, *others)}
                excuses = Excuses(judge, tasks[-1], places) if judge else None
                found, excused = self._decisions.findings(plan.order, found, self.classes, excuses)
                others = [*{identity_of(other): other for other in (*excused, *others)}.values()]
                lower[0] = distinct(lower[0], self._decisions.leaking_keys)
            self.findings += found
            leaking = set(map(identity_of, self.findings))
            self.declassified += [other for other in others if identity_of(other) not in leaking]
            self.suspects.update(*(outcome.suspects for outcome in outcomes))
            self.rare += [(task, o.rare) for task, o in zip(tasks, outcomes, strict=True) if any(o.rare)]
            self.caveats.cover(plan, outcomes, traces)
            instructions = instructions or sum(outcome.instructions for outcome in outcomes)
        return instructions

    def _feeding(self, traces: int, seen: Survey, *more: object) -> tuple[Checkpoint | None, Feeder]:
        proving = (self.options.prove, self.options.budget, self.options.order)
        checkpoint = open_checkpoint(self.simulator, self.options, traces, proving, *more)
        if self._cluster:
            return checkpoint, self._cluster.feeder(self.simulator, seen, checkpoint)
        jobs = plan_order(seen, 1, None).jobs(self.options.jobs, available_cores())
        return checkpoint, local_feeder(seen, checkpoint, jobs // len(self.classes))

    def _accepted(self, lower: Sequence[Keys], report: Report) -> AcceptedLeaks | None:
        report = self.assessor.judged(report) if self.assessor.judge else report
        accepted = (*report.waived, *report.baselined, *report.declassified)
        return AcceptedLeaks(self.simulator, self.classes, lower, accepted) if accepted else None

    def add(self, findings: Iterable[Finding], declassified: Iterable[Finding]) -> None:
        """Those of a second test, where the first had none."""
        leaking = set(map(identity_of, self.findings))
        self.findings += [finding for finding in findings if identity_of(finding) not in leaking]
        others = {identity_of(finding): finding for finding in (*declassified, *self.declassified)}
        leaking = set(map(identity_of, self.findings))
        self.declassified = [other for place, other in others.items() if place not in leaking]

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
        self.progress(replace(stage, estimate=estimate if plan.order > 1 else None))

        def advance(screened: float) -> None:
            nonlocal done
            with lock:
                done += screened / (traces * plan.parts)
                self.progress(replace(stage, done=min(done, 1.0)))

        return advance
