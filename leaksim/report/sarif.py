"""The review as SARIF 2.1.0. It has one run, since GitHub takes only one for each tool and category."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from leaksim.base.output import json_text
from leaksim.base.version import VERSION
from leaksim.base.wording import printable
from leaksim.baseline.shapes import digest
from leaksim.report import brief
from leaksim.report.repository import Repository
from leaksim.results.causes import by_cause
from leaksim.results.records import Cause, Failure, Finding, Report, Review, Site

MOST_RESULTS = 5_000
"""GitHub keeps no more, and would choose them itself."""
_FINGERPRINT = "leaksimFinding/v1"
"""GitHub's upload computes `primaryLocationLineHash` itself, and warns of each result that has another."""

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_STANDINGS = ("new", "baselined", "waived")
_RUN_RULES = {
    "inconclusive": "The run found nothing new, but a pass would mean nothing",
    "could-not-run": "A scenario could not run",
}

_Data = dict[str, Any]


@dataclass(frozen=True, slots=True)
class _Listed:
    finding: Finding
    cause: Cause
    turn: int
    """Its position among the findings of its cause."""
    standing: str
    report: Report
    places: _Places


class _Places:
    """What has no source line is shown at the top of its scenario, since GitHub needs a file for each."""

    def __init__(self, run: Report | Failure) -> None:
        self._repository = Repository(run.path)
        file = run.path or Path(run.elf if isinstance(run, Report) else run.scenario)
        self.scenario = _physical(self._repository.relative(file) or file.name, 1)

    def of(self, site: Site) -> _Data:
        where = site.location
        lined = (place for place in (where, *where.inlined_in) if place.file and place.line)
        physical = self.scenario
        if place := next(lined, None):
            physical = _physical(self._repository.source(place) or "", place.line or 1)
        location: _Data = {"physicalLocation": {**physical, "address": {"absoluteAddress": site.address}}}
        if where.function:
            location["logicalLocations"] = [{"name": printable(where.function), "kind": "function"}]
        return location

    def in_macro(self, site: Site) -> _Data | None:
        if body := site.macro_body:
            return {"physicalLocation": _physical(self._repository.source(body) or "", body.line or 1)}
        return None


def to_sarif(review: Review) -> str:
    results = [result for run in review.runs for result in _run_results(run)]
    results += map(_result, _alike(review))
    notices = [
        {"level": "warning", "message": _message(f"{report.label}: {notice.message}")}
        for report in review.reports
        for notice in (*report.doubts, *report.warnings)
    ]
    notices += [
        {"level": "note", "message": _message(f"{report.label}: {brief.proof(report.proof)}.")}
        for report in review.reports
        if report.proof
    ]
    if len(results) > MOST_RESULTS:
        text = f"only {MOST_RESULTS:,} of {len(results):,} results are listed. The JSON report has them all."
        notices.append({"level": "warning", "message": _message(text)})
        del results[MOST_RESULTS:]
    repeats: Counter[str] = Counter()
    for result in results:
        fingerprint = result["partialFingerprints"]
        repeats[fingerprint] += 1
        unique = fingerprint if repeats[fingerprint] == 1 else f"{fingerprint}.{repeats[fingerprint]}"
        result["partialFingerprints"] = {_FINGERPRINT: unique}
    descriptions = {name: text for report in review.reports for name, text in report.components.items()}
    rules = [_rule(name, descriptions.get(name)) for name in sorted({r["ruleId"] for r in results})]
    invocation = {
        "executionSuccessful": not review.failures,
        "exitCode": review.exit_code,
        "exitCodeDescription": brief.overall(review),
        "toolExecutionNotifications": notices,
    }
    run = {
        "tool": {"driver": {"name": "leaksim", "semanticVersion": VERSION, "rules": rules}},
        "invocations": [invocation],
        "results": results,
    }
    return json_text({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]})


def _alike(review: Review) -> list[list[_Listed]]:
    """A finding that several runs share is one result. The new ones come first, there and overall.

    The causes take turns, so that a list which is cut short still has each.
    """
    groups: defaultdict[object, list[_Listed]] = defaultdict(list)
    for report in review.reports:
        places = _Places(report)
        for standing, findings in brief.by_standing(report).items():
            for cause, members in by_cause(report, findings):
                for turn, finding in enumerate(members):
                    physical = places.of(finding.site)["physicalLocation"]
                    place = (physical["artifactLocation"]["uri"], physical["region"]["startLine"])
                    listed = _Listed(finding, cause, turn, standing, report, places)
                    groups[_fingerprint(finding), place].append(listed)

    def rank(seen: _Listed) -> tuple[int, int]:
        return _STANDINGS.index(seen.standing), seen.turn

    return sorted((sorted(group, key=rank) for group in groups.values()), key=lambda group: rank(group[0]))


def _fingerprint(finding: Finding) -> str:
    return finding.fingerprint or digest(finding.address, finding.component, finding.order)


def _result(group: Sequence[_Listed]) -> _Data:
    finding, standing, places = group[0].finding, group[0].standing, group[0].places
    runs = [seen.report.label for seen in group if seen.standing == standing]
    prefix = "" if standing == "new" else f"{standing.capitalize()}: "
    cause, headline = group[0].cause, f"{prefix}{brief.headline(finding)}."
    lines = (headline, *brief.particulars(finding, cause), f"seen in {', '.join(runs)}")
    related = list(enumerate(_related(finding, cause, places), 1))
    # GitHub shows a related location only where the message links to it.
    links = "".join(f" [{name}]({n})" for n, (name, _) in related)
    justification = printable(finding.waiver or "It is in the baseline.")
    return {
        "ruleId": printable(finding.component),
        # GitHub ignores suppressions, so the level has to say it too.
        "level": "error" if standing == "new" else "note",
        "message": {"text": _message(*lines)["text"] + links},
        "locations": [places.of(finding.site)],
        "relatedLocations": [{"id": n, **location} for n, (_, location) in related],
        "partialFingerprints": _fingerprint(finding),
        "suppressions": [] if standing == "new" else [{"kind": "external", "justification": justification}],
        "properties": {
            "order": finding.order,
            "t": finding.t,
            "secrets": finding.secrets,
            "runs": runs,
            "cause": cause.name,
        },
    }


def _related(finding: Finding, cause: Cause, places: _Places) -> Iterator[tuple[str, _Data]]:
    """The sources, the lines in macros and the cause, each with a name for its link."""
    sources = {f"source {n}": site for n, site in enumerate(finding.sources, 1)}
    for name, site in sources.items():
        yield name, {**places.of(site), "message": _message(f"{brief.relation(finding)} {site.instruction}")}
    in_macros = {"macro body": finding.site, **{f"macro body of {name}": s for name, s in sources.items()}}
    for name, site in in_macros.items():
        if body := places.in_macro(site):
            yield name, {**body, "message": _message(f"{name}: {site.instruction}")}
    if cause.site.address != finding.address:
        place = places.in_macro(cause.site) or places.of(cause.site)
        yield "cause", {**place, "message": _message(cause.summary)}


def _run_results(run: Report | Failure) -> Iterator[_Data]:
    """An empty list of results reads as a pass, so a run that is none gives an error of its own."""
    problems: list[tuple[str, str, str]] = []
    if isinstance(run, Failure):
        problems = [("could-not-run", "", run.message)]
    elif not run.findings:
        problems = [("inconclusive", doubt.kind, doubt.message) for doubt in run.doubts]
    for rule, kind, message in problems:
        yield {
            "ruleId": rule,
            "level": "error",
            "message": _message(*f"{printable(run.label)}: {brief.verdict_of(run)}: {message}".split("\n")),
            "locations": [{"physicalLocation": _Places(run).scenario}],
            "partialFingerprints": digest(rule, kind, run.label),
            "suppressions": [],
        }


def _rule(name: str, description: str | None) -> _Data:
    short = _RUN_RULES.get(name) or f"A secret leaks through {name}"
    full = f"{short}: {description}." if description else f"{short}."
    return {
        "id": name,
        "shortDescription": _message(short),
        "fullDescription": _message(full),
        "help": _message(full, "'leaksim run' on the scenario explains it in full."),
        "defaultConfiguration": {"level": "error"},
        "properties": {"tags": ["side-channel"]},
    }


def _physical(file: str, line: int) -> _Data:
    uri = quote(file, errors="backslashreplace")
    return {"artifactLocation": {"uri": uri, "uriBaseId": "%SRCROOT%"}, "region": {"startLine": line}}


def _message(*lines: str) -> _Data:
    """In SARIF's plain text, braces are placeholders and `[text](target)` is a link."""
    text = "\n".join(map(printable, lines)).replace("{", "{{").replace("}", "}}")
    return {"text": re.sub(r"[][\\]", r"\\\g<0>", text) if "](" in text else text}
