"""A cause, as the terminal shows it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.text import Text

from leaksim.report import brief
from leaksim.report.lines import LONGEST_SOURCE, line, listed, remark
from leaksim.results.causes import Gathered
from leaksim.results.phrases import place_of, short_place
from leaksim.results.records import Cause, Finding, Site
from leaksim.target.source.text import line_of, source_line

_GUTTER = f"{'':>7} = ", "blue"
_SHOWN_COMPONENTS = 3
_SHOWN_PLACES = 4


def _heading(gathered: Gathered) -> Text:
    cause, findings = gathered
    label = "value leak: " if any(finding.value_leak for finding in findings) else "leak: "
    place = line_of(cause.site.macro_body) if cause.site.macro_body else place_of(cause.site)
    return line((f"{place}: ", "bold"), (label, "bold red"), (cause.summary, "bold"))


def render_cause(gathered: Gathered, fixes: set[str], *, in_full: bool) -> Iterator[Text]:
    """`fixes` holds those that the report has given."""
    cause, findings = gathered
    yield _heading(gathered)
    yield from _source(cause.site)
    if in_full:
        yield from _slice(cause)
        yield from _particulars(cause, findings)
    components = listed(map(brief.component, findings), _SHOWN_COMPONENTS)
    yield line(
        _GUTTER, f"{brief.extent(findings)}, through ", (components, "yellow"), (f"  [{cause.name}]", "dim")
    )
    if cause.fix and (in_full or cause.fix not in fixes):
        fixes.add(cause.fix)
        yield line(_GUTTER, ("fix: ", "green"), cause.fix)


def _source(site: Site) -> Iterator[Text]:
    where = site.macro_body or site.location
    if (source := source_line(where)) is None:
        yield line((f"{'':>7} | ", "blue"), (f"{site.address:#010x}  ", "dim"), (site.instruction, "cyan"))
        return
    use = f"    in a macro, used at {place_of(site)}" if site.macro_body else ""
    yield line((f"{where.line:>7} | ", "blue"), source.expandtabs(4).strip()[:LONGEST_SOURCE], (use, "dim"))


def _slice(cause: Cause) -> Iterator[Text]:
    places = [short_place(step.site) if step.site.location.line else "" for step in cause.steps]
    width = max((len(step.site.instruction) for step in cause.steps), default=0)
    for step, place in zip(cause.steps, places, strict=True):
        mark = ">" if step is cause.steps[-1] else "|"
        where = f"{step.site.address:#010x}  {place:{max(map(len, places))}}  "
        instruction = f"{step.site.instruction:{width}}  "
        yield line((f"{'':>7} {mark} ", "blue"), (where, "dim"), (instruction, "cyan"), step.text)
        if step.note:
            yield line(
                (f"{'':>7} | ", "blue"), " " * 12, (f"^ {step.note}", "bold" if mark == ">" else "dim")
            )


def _particulars(cause: Cause, findings: Sequence[Finding]) -> Iterator[Text]:
    masks = f"masks: {', '.join(cause.masks)}" if cause.masks else "no fresh mask"
    if cause.inputs:
        yield remark(f"inputs: {', '.join(cause.inputs)}; {masks}")
    if cause.notes:
        yield remark(f"note: {'; '.join(cause.notes)}")
    strongest = max(findings, key=lambda finding: finding.t)
    # A leak that a formula explains needs no example.
    if strongest.counterexample and not (strongest.explanation and strongest.explanation.bits):
        yield remark(brief.counterexample(strongest.counterexample, strongest.order))
    where = cause.site.location
    if where.inlined_in:
        yield remark(
            "inlined " + ", ".join(f"in {call.function} at {line_of(call)}" for call in where.inlined_in)
        )
    others = {(f.site.location.file, f.site.location.line): f.site for f in findings if f.site.location.line}
    others.pop((where.file, where.line or 0), None)
    if others:
        places = (short_place(Site(site.address, "", site.location)) for site in others.values())
        yield remark(f"also leaks at {listed(places, _SHOWN_PLACES)}")
