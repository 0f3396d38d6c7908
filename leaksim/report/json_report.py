"""The report as JSON. It holds nothing that depends on time or on the number of jobs."""

from __future__ import annotations

import json
from dataclasses import asdict

from leaksim.load.image import Location
from leaksim.report.records import Finding, Notice, Report, Site

FORMAT = 1


def to_json(report: Report) -> str:
    return json.dumps(as_data(report), indent=2, allow_nan=False) + "\n"


def as_data(report: Report) -> dict[str, object]:
    return {
        "format": FORMAT,
        "verdict": report.verdict.value,
        "scenario": report.scenario,
        "elf": report.elf,
        "elf_sha256": report.elf_sha256,
        "core": report.core,
        "model": report.model,
        "components": list(report.components),
        "engine": report.engine,
        "seed": report.seed,
        "traces": report.traces,
        "classes": report.classes,
        "order": report.order,
        "claimed_order": report.claimed_order,
        "observed_order": report.observed_order,
        "instructions_per_trace": report.instructions_per_trace,
        "outputs_checked": report.outputs_checked,
        "findings": [_finding(finding) for finding in report.findings],
        "inconclusive": [_notice(notice) for notice in report.doubts],
        "warnings": [_notice(notice) for notice in report.warnings],
        "coverage": [asdict(coverage) for coverage in report.coverage],
        "not_covered": list(report.not_covered),
    }


def _finding(finding: Finding) -> dict[str, object]:
    return {
        **_site(finding.site),
        "component": finding.component,
        "order": finding.order,
        "t": finding.t,
        "secrets": list(finding.secrets),
        "sources": [_site(source) for source in finding.sources],
        "class": finding.witness.label,
        "means": [finding.witness.fixed_mean, finding.witness.random_mean],
    }


def _notice(notice: Notice) -> dict[str, object]:
    return {"kind": notice.kind, "message": notice.message, "at": [_site(site) for site in notice.sites]}


def _site(site: Site) -> dict[str, object]:
    data = {"address": site.address, **_location(site.location), "instruction": site.instruction}
    if site.location.inlined_in:
        data["inlined_in"] = [_location(caller) for caller in site.location.inlined_in]
    return data


def _location(location: Location) -> dict[str, object]:
    return {"function": location.function, "file": location.file, "line": location.line}
