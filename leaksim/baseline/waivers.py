"""Sets aside the findings that the scenario accepts."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence
from dataclasses import replace

from leaksim.baseline.shapes import plain
from leaksim.results.causes import CauseName
from leaksim.results.records import Finding, Notice, Report
from leaksim.target.load.image import Location
from leaksim.target.scenario.records import Waiver


def with_waivers(report: Report, waivers: Sequence[Waiver]) -> Report:
    clear = {CauseName.parsed(waiver.cause).clear_input for waiver in waivers if waiver.cause}

    def reason_for(finding: Finding) -> str | None:
        # What mixes two clear inputs is listed under one of them, and needs both waived.
        is_mixed = CauseName.parsed(finding.cause).clear_input and not {*finding.secrets} <= clear
        return next((w.reason for w in waivers if covers(w, finding) and not (w.cause and is_mixed)), None)

    reasons = [*map(reason_for, report.findings)]
    judged = list(zip(report.findings, reasons, strict=True))
    return replace(
        report,
        findings=tuple(finding for finding, reason in judged if reason is None),
        waived=tuple(replace(finding, waiver=reason) for finding, reason in judged if reason is not None),
    )


def unused(waivers: Sequence[Waiver], reports: Sequence[Report]) -> list[Notice]:
    """`reports` are the runs of one scenario's matrix. A waiver need match in only one of them."""
    waived = [finding for report in reports for finding in report.waived]
    highest = max(report.order for report in reports)
    failing = [CauseName.parsed(finding.cause) for report in reports for finding in report.findings]
    return [
        Notice("unused-waiver", f"waiver {number} ({waiver.reason}) {_why_unused(waiver, failing)}")
        for number, waiver in enumerate(waivers, 1)
        if (waiver.order or 1) <= highest and not any(covers(waiver, finding) for finding in waived)
    ]


def _why_unused(waiver: Waiver, failing: Sequence[CauseName]) -> str:
    own = CauseName.parsed(waiver.cause or "")
    if grown := [name for name in failing if name.stem == own.stem and not own.includes(name)]:
        return (
            f"no longer applies: its cause has more findings than its name allows. "
            f'If you accept them all, write cause = "{max(grown)}".'
        )
    return "matches no finding. Fix or remove it."


def covers(waiver: Waiver, finding: Finding) -> bool:
    site = finding.site
    places = (site.location, *site.location.inlined_in)
    return (
        (waiver.components is None or finding.component in waiver.components)
        and (waiver.cause is None or CauseName.parsed(waiver.cause).includes(CauseName.parsed(finding.cause)))
        and waiver.order in (None, finding.order)
        and (waiver.secrets is None or {*finding.secrets} <= {*waiver.secrets})
        and (waiver.function is None or any(place.function == waiver.function for place in places))
        and (waiver.file is None or any(_is_at(place, waiver.file, waiver.line) for place in places))
        and (waiver.instruction is None or plain(waiver.instruction) == plain(site.instruction))
    )


def _is_at(place: Location, file: str, line: int | None) -> bool:
    ending = "/" + posixpath.normpath(file.replace("\\", "/")).replace("../", "").lstrip("/")
    names = (place.file, place.path and place.path.as_posix())
    return line in (None, place.line) and any(f"/{name}".endswith(ending) for name in names if name)
