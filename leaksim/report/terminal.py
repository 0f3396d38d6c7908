"""The report as a compiler would print it. Every line is a rich `Text`, so nothing in it is read as markup."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from rich.text import Text

from leaksim.report.records import Coverage, Finding, Notice, Report, Site, Verdict
from leaksim.report.sources import place_of, source_line
from leaksim.wording import counted, printable

_STYLES = {Verdict.CLEAN: "bold green", Verdict.LEAKING: "bold red", Verdict.INCONCLUSIVE: "bold yellow"}
_SHOWN_SITES = 3
_LONGEST_SOURCE = 160


def line(*parts: str | tuple[str, str]) -> Text:
    """Parts are text, or text and a style."""
    pairs = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(text), style) for text, style in pairs))


def render(report: Report, limit: int | None = None) -> Iterator[Text]:
    """Shows at most `limit` instructions."""
    by_address = sorted(report.findings, key=lambda finding: finding.address)
    groups = [list(group) for _, group in itertools.groupby(by_address, lambda finding: finding.address)]
    for findings in groups[:limit]:
        yield from _instruction(findings, report)
        yield Text()
    if limit is not None and len(groups) > limit:
        yield line((f"... and {counted(len(groups) - limit, 'more instruction')}. --all shows them.", "dim"))
        yield Text()
    for notice in (*report.warnings, *report.doubts):
        yield from _notice(
            notice, "warning" if notice in report.warnings or report.findings else "inconclusive"
        )
    yield from _summary(report, len(groups))


def _instruction(findings: Sequence[Finding], report: Report) -> Iterator[Text]:
    site = findings[0].site
    where = site.location
    secrets = ", ".join(dict.fromkeys(secret for finding in findings for secret in finding.secrets))
    function = f" in {where.function}" if where.function else ""
    yield line((f"{place_of(site)}: ", "bold"), ("leak: ", "bold red"), (f"{secrets}{function}", "bold"))
    if (source := source_line(where)) is not None:
        yield line((f"{where.line:>7} | ", "blue"), source.expandtabs(4).strip()[:_LONGEST_SOURCE])
    yield line((f"{'':>7} | ", "blue"), (f"{site.address:#010x}  ", "dim"), (site.instruction, "cyan"))
    for caller in where.inlined_in:
        yield line((f"{'':>7} = inlined in {caller.function} at {caller.file}:{caller.line}", "dim"))
    for finding in findings:
        order = f", order {finding.order}" if finding.order > 1 else ""
        description = report.components.get(finding.component)
        yield line(
            (f"{'':>7} = ", "blue"),
            (finding.component, "bold yellow"),
            f" (t = {finding.t:.1f}{order})",
            f": {description}" if description else "",
        )
        verb = "first value from" if finding.order == 1 else "together with"
        yield from _sites(f"{'':>9} {verb}", finding.sources)


def _sites(prefix: str, sites: Sequence[Site]) -> Iterator[Text]:
    for site in sites[:_SHOWN_SITES]:
        yield line(f"{prefix} {place_of(site)}  ", (site.instruction, "cyan"))
    if len(sites) > _SHOWN_SITES:
        yield line((f"{prefix} {len(sites) - _SHOWN_SITES} more", "dim"))


def _notice(notice: Notice, label: str) -> Iterator[Text]:
    yield line((f"{label}: ", "bold yellow"), notice.message)
    yield from _sites("  at", notice.sites)


def _summary(report: Report, instructions: int) -> Iterator[Text]:
    outcome = "nothing was found, but a pass would mean nothing"
    if report.findings:
        outcome = f"{counted(len(report.findings), 'finding')} at {counted(instructions, 'instruction')}"
    elif not report.doubts:
        outcome = "no finding"
    yield line((f"{report.verdict}: ", _STYLES[report.verdict]), (f"{outcome} in {report.scenario}", "bold"))
    yield line(
        f"  model {report.model}, order {report.order}, {counted(report.traces, 'trace')} in "
        f"{counted(report.classes, 'class')}, {counted(report.instructions_per_trace, 'instruction')} each"
    )
    if report.order > 1 or report.claimed_order > 1:
        observed = f"at least {report.order}" if report.observed_order is None else report.observed_order
        if report.verdict is not Verdict.INCONCLUSIVE:
            yield line(f"  masking order: {report.claimed_order} claimed, {observed} observed")
    engines = report.engines
    facts = [f"{report.elf} ({report.core}), SHA-256 {report.elf_sha256}"]
    facts.append(
        f"lanes, with {counted(engines.compared, 'trace')} compared under Unicorn"
        if engines.on_lanes
        else "Unicorn"
    )
    facts[-1] = f"engine: {facts[-1]}; outputs {'are right' if report.outputs_checked else 'not checked'}"
    if report.verdict is Verdict.CLEAN:
        facts += map(_power, report.coverage)
        facts += ["not covered:", *(f"  {limit}" for limit in report.not_covered)]
    for fact in facts:
        yield line((f"  {fact}", "dim"))


def _power(coverage: Coverage) -> str:
    if coverage.order == 1:
        tested, unit = counted(coverage.tested, "probe"), " bits"
    else:
        window = f"within {coverage.window} instructions" if coverage.window else "over the whole trace"
        tested, unit = f"{counted(coverage.tested, 'combination')} {window}", ""
    return (
        f"order {coverage.order}: {tested}; would detect a mean difference of "
        f"{coverage.detectable_difference:.2g}{unit} with 99% power"
    )
