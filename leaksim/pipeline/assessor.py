"""Turns what a test found into what a reader is shown: accepted or not, and explained."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from leaksim.analyse.causes.inquiry import Inquiry
from leaksim.analyse.stats.classes import InputClass
from leaksim.baseline.anchors import anchored
from leaksim.baseline.exposure import measured
from leaksim.results.records import Finding, Report
from leaksim.simulate.execute.simulator import Simulator

Judge = Callable[[Report], Report]
"""Sets accepted findings aside."""


class Assessor:
    def __init__(self, simulator: Simulator, classes: Sequence[InputClass], judge: Judge | None) -> None:
        self._simulator, self._classes, self.judge = simulator, classes, judge
        self._last: tuple[frozenset[object], Inquiry] | None = None
        self._measured: tuple[Sequence[Finding], Sequence[Finding]] = (), ()

    def judged(self, report: Report) -> Report:
        # The second tests ask whether the run would pass, mostly of the findings that it ends with.
        if self._measured[0] != report.findings:
            placed = anchored(report.findings, self._simulator.program)
            self._measured = report.findings, measured(placed, self._simulator)
        findings = self._measured[1]
        if findings and any(waiver.cause for waiver in self._simulator.harness.scenario.waivers):
            findings = self._inquiry(findings).with_causes(findings)
        return self._with(report, findings)

    def judged_without_traces(self, report: Report) -> Report:
        return self._with(report, anchored(report.findings, self._simulator.program))

    def explained(self, report: Report) -> Report:
        return self._inquiry(report.leaks).explained(report) if report.leaks else report

    def _with(self, report: Report, findings: Sequence[Finding]) -> Report:
        report = replace(report, findings=tuple(findings))
        return self.judge(report) if self.judge else report

    def _inquiry(self, findings: Sequence[Finding]) -> Inquiry:
        """A waiver that names a cause needs one, and then the explanation needs the same."""
        subject = frozenset((f.address, f.component, f.order, f.secrets, f.witness) for f in findings)
        if self._last is None or self._last[0] != subject:
            self._last = subject, Inquiry(self._simulator, self._classes, findings)
        return self._last[1]
