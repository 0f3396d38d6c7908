"""What `leaksim explain` shows of one place, and its lines for the terminal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rich.text import Text

from leaksim.report import phrases
from leaksim.report.folding import fold, grouped
from leaksim.report.records import Finding, Point, Report, Site, Value, Verdict
from leaksim.report.sources import place_of, source_line
from leaksim.report.terminal import line, render_entry
from leaksim.wording import counted

_INDENT = " " * 12
_LONGEST_SOURCE = 80


@dataclass(frozen=True, slots=True)
class Reading:
    point: Point
    t: float | None
    """The largest of its instruction and component at first order, over all classes and visits."""
    cover: str
    """Why it does not leak, if its formula shows that."""


@dataclass(frozen=True, slots=True)
class Moment:
    """One step of a trace."""

    site: Site
    in_focus: bool
    readings: tuple[Reading, ...]
    idle: tuple[Point, ...]
    """The latches that give no sample here."""


@dataclass(frozen=True, slots=True)
class Closeup:
    report: Report
    findings: tuple[Finding, ...]
    """Those of one instruction."""
    elsewhere: int
    """Findings at other instructions of the chosen place."""
    declassified: tuple[Finding, ...]
    visit: int
    moments: tuple[Moment, ...]
    instructions: int
    largest_t: float

    @property
    def verdict(self) -> Verdict:
        if self.findings:
            return Verdict.LEAKING
        return Verdict.INCONCLUSIVE if self.report.doubts else Verdict.CLEAN


def render_closeup(closeup: Closeup) -> Iterator[Text]:
    report = closeup.report
    threshold = report.coverage[0].threshold
    for entry in fold(closeup.findings):
        yield from render_entry(entry, unfolded=True)
    if closeup.elsewhere:
        yield line(
            (f"{counted(closeup.elsewhere, 'more finding')} there: give an address to see one.", "dim")
        )
    if not closeup.findings:
        yield from _no_finding(closeup, threshold)
    yield Text()
    yield line(
        (f"replay under {report.model}, visit {closeup.visit:,}", "bold"),
        (f" (values from one random trace; t is the largest at order 1, against {threshold:.1f})", "dim"),
    )
    above = None
    for moment in closeup.moments:
        site, style = moment.site, "bold cyan" if moment.in_focus else "cyan"
        source = (source_line(site.location) or "").expandtabs(1).strip()[:_LONGEST_SOURCE]
        is_new = place_of(site) != above and "".join(source.split()) != "".join(site.instruction.split())
        above = place_of(site)
        yield line(
            ("> " if moment.in_focus else "  ", "bold red"),
            (f"{site.address:#010x}  ", "dim"),
            (site.instruction, style),
            (f"  {above}" if site.location.line else "", "blue"),
            (f"  {source}" if source and is_new else "", "dim"),
        )
        yield from _in_full(moment, closeup, threshold) if moment.in_focus else _in_brief(moment)


def _no_finding(closeup: Closeup, threshold: float) -> Iterator[Text]:
    report, site = closeup.report, next(moment.site for moment in closeup.moments if moment.in_focus)
    label = ("inconclusive: ", "bold yellow") if report.doubts else ("clean: ", "bold green")
    orders = "order 1" if report.order == 1 else f"orders 1 to {report.order}"
    released = " apart from declassified results" if closeup.declassified else ""
    yield line(
        (f"{place_of(site)}: ", "bold"),
        label,
        f"no finding at {orders} in {counted(closeup.instructions, 'instruction')}{released}",
    )
    yield line(
        f"  the largest t is {closeup.largest_t:,.1f} and the threshold {threshold:.1f}, "
        f"with {counted(report.traces, 'trace')}"
    )
    focus = {moment.site.address for moment in closeup.moments if moment.in_focus}
    involved = (f for f in report.findings if any(source.address in focus for source in f.sources))
    for place in list(dict.fromkeys(place_of(finding.site) for finding in involved))[:3]:
        yield line(("note: ", "bold"), f"a value from here takes part in the leak at {place}")
    for notice in (*report.doubts, *report.warnings):
        if notice in report.doubts or any(at.address in focus for at in notice.sites):
            yield line(("warning: ", "bold yellow"), notice.message)


def _shown(value: Value) -> str:
    """Its name or place, and an example unless it is a constant."""
    if value.name and value.name[0].isdigit() and " " not in value.name:
        return value.name
    return f"{phrases.subject(value)} ({value.example})"


def _in_brief(moment: Moment) -> Iterator[Text]:
    for alike in grouped((reading.point for reading in moment.readings), lambda point: point.new.example):
        components = ", ".join(dict.fromkeys(point.component for point in alike))
        yield line(_INDENT, "  ", _shown(alike[0].new), (f" in {components}", "dim"))


def _in_full(moment: Moment, closeup: Closeup, threshold: float) -> Iterator[Text]:
    points = [*(reading.point for reading in moment.readings), *moment.idle]
    width = max((len(point.component) for point in points), default=0) + 2
    for reading in moment.readings:
        point = reading.point
        change = f"{_shown(point.old)} -> " if point.old else ""
        yield line(_INDENT, (f"  {point.component:{width}}", "yellow"), change, _shown(point.new))
        strength = "" if reading.t is None else f"t = {reading.t:,.1f}"
        label, style = _judged(reading, closeup, threshold)
        yield line(_INDENT, " " * (width + 4), (", ".join(filter(None, (strength, label))), style))
    for point in moment.idle:
        held = _shown(point.new) if point.new.name else point.new.example
        yield line(_INDENT, (f"  {point.component:{width}}keeps {held}", "dim"))


def _judged(reading: Reading, closeup: Closeup, threshold: float) -> tuple[str, str]:
    def orders(results: tuple[Finding, ...]) -> list[int]:
        place = (reading.point.site.address, reading.point.component)
        return [result.order for result in results if (result.address, result.component) == place]

    if leaking := orders(closeup.findings):
        return ("leaks" if min(leaking) == 1 else f"leaks at order {min(leaking)}"), "bold red"
    if 1 in orders(closeup.declassified):
        return "declassified", "cyan"
    if (reading.t or 0) > threshold:
        return "which fresh traces did not repeat", "yellow"
    return reading.cover, "green"
