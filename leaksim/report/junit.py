"""The review as JUnit XML: a suite for each run, and a case for each finding."""

from __future__ import annotations

from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from leaksim.base.wording import printable
from leaksim.report import brief
from leaksim.report.repository import Repository
from leaksim.results.causes import by_cause
from leaksim.results.phrases import place_of
from leaksim.results.records import Cause, Failure, Finding, Report, Review, Verdict

_COUNTS = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def to_junit(review: Review) -> str:
    root = Element("testsuites", name="leaksim")
    for run in review.runs:
        suite = _add(root, "testsuite", name=run.label)
        if isinstance(run, Failure):
            case = _add(suite, "testcase", classname=run.label, name="no leakage")
            _add(case, "error", run.message.split("\n"), type="could-not-run", message=run.message)
        else:
            _report(suite, run)
    for element in (root, *root):
        element.attrib.update({key: str(len(element.findall(f".//{tag}"))) for key, tag in _COUNTS.items()})
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _report(suite: Element, report: Report) -> None:
    if not report.findings:
        case = _add(suite, "testcase", classname=report.label, name="no leakage")
        if report.verdict is Verdict.INCONCLUSIVE:
            # A skipped test would pass.
            doubts = [doubt.message for doubt in report.doubts]
            _add(case, "error", doubts, type="inconclusive", message=f"inconclusive: {doubts[0]}")
    repository = Repository(report.path)
    for standing, findings in brief.by_standing(report).items():
        for cause, members in by_cause(report, findings):
            for finding in members:
                _finding(suite, finding, cause, standing, report.label, repository)
    notices = (f"warning: {notice.message}" for notice in (*report.doubts, *report.warnings))
    _add(suite, "system-out", (brief.conditions(report), *notices, *brief.limits(report)))


def _finding(
    suite: Element, finding: Finding, cause: Cause, standing: str, label: str, repository: Repository
) -> None:
    where = finding.site.location
    # Servers follow a test by its name, which therefore holds no line or address.
    name = f"{where.function or 'code'}: {finding.component} [{finding.fingerprint or finding.address}]"
    case = _add(suite, "testcase", classname=label, name=name)
    if where.line and (file := repository.source(where)):
        case.attrib.update(file=printable(file), line=str(where.line))
    headline = f"{place_of(finding.site)}: {brief.headline(finding)}"
    lines = (headline, *brief.particulars(finding, cause))
    if standing == "new":
        _add(case, "failure", lines, type=finding.component, message=headline)
    else:
        _add(case, "skipped", lines, message=f"waived: {finding.waiver}" if finding.waiver else standing)


def _add(parent: Element, tag: str, lines: Iterable[str] = (), **attributes: str) -> Element:
    """XML cannot hold most control characters in any form, so they are spelled out."""
    element = SubElement(parent, tag, {key: printable(value) for key, value in attributes.items()})
    element.text = "\n".join(map(printable, lines)) or None
    return element
