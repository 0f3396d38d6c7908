"""Gives each finding its cause, and explains both."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from leaksim.analyse.causes.blame import blamed
from leaksim.analyse.causes.describing import Describer
from leaksim.analyse.causes.grouping import lineages
from leaksim.analyse.explain.evidence import Evidence
from leaksim.analyse.explain.explanations import Explainer, explained
from leaksim.analyse.stats.classes import InputClass
from leaksim.results.folding import identity_of
from leaksim.results.records import Finding, Report
from leaksim.simulate.execute.simulator import Simulator


class Inquiry:
    def __init__(
        self, simulator: Simulator, classes: Sequence[InputClass], findings: Sequence[Finding]
    ) -> None:
        # The names must not depend on which findings are accepted.
        self._classes, findings = classes, sorted(findings, key=identity_of)
        self._explainer = Explainer(simulator)
        self._evidence = Evidence(simulator, classes, findings)
        blames = blamed(findings, self._evidence, simulator)
        self._lineages = lineages(blames, self._explainer)
        self._names = {identity_of(b.finding): each.name for each in self._lineages for b in each.blames}

    def with_causes(self, findings: Sequence[Finding]) -> list[Finding]:
        return [replace(finding, cause=self._names[identity_of(finding)]) for finding in findings]

    def explained(self, report: Report) -> Report:
        """Of a report whose leaks are these findings."""
        causes = tuple(map(Describer(self._explainer).cause, self._lineages))
        failing, accepted = map(self.with_causes, (report.findings, (*report.baselined, *report.waived)))
        leaks = explained(failing, self._explainer, self._evidence, self._classes, accepted)
        new, known = len(report.findings), len(report.findings) + len(report.baselined)
        return replace(
            report,
            causes=causes,
            findings=tuple(leaks[:new]),
            baselined=tuple(leaks[new:known]),
            waived=tuple(leaks[known:]),
            warnings=(*report.warnings, *self._evidence.notices),
        )
