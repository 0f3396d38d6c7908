"""Gathers findings under their causes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

from leaksim.results import phrases
from leaksim.results.folding import grouped, in_reading_order
from leaksim.results.records import Cause, Finding, Report

CLEAR_INPUT = "clear-input"


class CauseName(NamedTuple):
    """As `same-mask:shift_rows:key/88`. The size keeps a waiver from accepting what joins its cause later."""

    stem: str
    size: int | None
    """How many findings it has. None for a clear input, which is waived with all that follows from it."""

    @classmethod
    def parsed(cls, text: str) -> CauseName:
        found = re.fullmatch(r"(.*)/([0-9]{1,9})", text)
        return cls(found[1], int(found[2])) if found else cls(text, None)

    def __str__(self) -> str:
        return self.stem if self.size is None else f"{self.stem}/{self.size}"

    @property
    def clear_input(self) -> str | None:
        kind, _, name = self.stem.partition(":")
        return name if kind == CLEAR_INPUT else None

    def includes(self, other: CauseName) -> bool:
        return self.stem == other.stem and (other.size or 0) <= (self.size or 1)


class Gathered(NamedTuple):
    cause: Cause
    findings: tuple[Finding, ...]
    """Never empty. Those at the place to change come first."""


def by_cause(report: Report, findings: Sequence[Finding] | None = None) -> list[Gathered]:
    """Of the findings that fail the run, or else of the given ones. Each is in exactly one.

    Findings whose cause the report lacks, as one of leaksim 0.1 does, are gathered by source line.
    """
    members: dict[str, list[Finding]] = {cause.name: [] for cause in report.causes}
    others: list[Finding] = []
    for finding in report.findings if findings is None else findings:
        members.get(finding.cause, others).append(finding)
    gathered = [
        Gathered(cause, tuple(sorted(members[cause.name], key=lambda f: f.address != cause.site.address)))
        for cause in report.causes
        if members[cause.name]
    ]
    lines = grouped(in_reading_order(others), lambda finding: finding.cause or phrases.place_of(finding.site))
    return gathered + [Gathered(_of_line(alike[0]), tuple(alike)) for alike in lines]


def _of_line(finding: Finding) -> Cause:
    secrets, explanation = ", ".join(finding.secrets), finding.explanation
    summary = phrases.headline(explanation) if explanation else f"{finding.component} leaks {secrets}"
    exposed = (explanation and explanation.exposed) or secrets
    name = finding.cause or f"line:{phrases.place_of(finding.site)}"
    return Cause(name, "line", summary, finding.site, exposed, finding.fix)
