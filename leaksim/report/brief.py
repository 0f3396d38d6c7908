"""Short plain text about findings and runs, for the formats that a machine passes on to people."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from leaksim.base.wording import counted
from leaksim.results import phrases
from leaksim.results.phrases import place_of
from leaksim.results.records import (
    Cause,
    Counterexample,
    Coverage,
    Failure,
    Finding,
    Notice,
    Proof,
    Report,
    Review,
    Site,
    Verdict,
)
from leaksim.target.source.text import line_of, source_line

COULD_NOT_RUN = "could not run"
_INHERITED = ("clear-input", "constant-share", "unmasked")
"""The findings of these causes cannot be fixed where they stand."""
_SHOWN_SOURCES = 4
_SHOWN_DIGITS = 16
_LONGEST_SOURCE = 160


def headline(finding: Finding) -> str:
    site = finding.site
    function = f" in {site.location.function}" if site.location.function else ""
    return f"{site.instruction}{function} leaks {', '.join(finding.secrets)} through {component(finding)}"


def component(finding: Finding) -> str:
    return finding.component + (f" at order {finding.order}" if finding.order > 1 else "")


def extent(findings: Sequence[Finding]) -> str:
    """As `3 findings at 2 instructions in f, t = 95.0`."""
    instructions = counted(len({finding.address for finding in findings}), "instruction")
    functions = Counter(
        finding.site.location.function for finding in findings if finding.site.location.function
    )
    where = "".join(f" in {name}" for name, _ in functions.most_common(1))
    where += f" and {counted(len(functions) - 1, 'more function')}" if len(functions) > 1 else ""
    return (
        f"{counted(len(findings), 'finding')} at {instructions}{where}, t = {max(f.t for f in findings):,.1f}"
    )


def relation(finding: Finding) -> str:
    """What its sources are to a finding."""
    return "first value from" if finding.order == 1 else "together with"


def macro_line(site: Site) -> str | None:
    """Its line in the body of a macro, as `adder.S:45: eor \\to, r1`."""
    if site.macro_body is None:
        return None
    text = " ".join((source_line(site.macro_body) or "").split())[:_LONGEST_SOURCE]
    return ": ".join(filter(None, (line_of(site.macro_body), text)))


def particulars(finding: Finding, cause: Cause) -> Iterator[str]:
    """The lines under a headline."""
    if finding.explanation:
        yield phrases.headline(finding.explanation)
    if body := macro_line(finding.site):
        yield f"in a macro at {body}"
    yield f"t = {finding.t:.1f} at address {finding.address:#010x}"
    if finding.counterexample:
        yield counterexample(finding.counterexample, finding.order)
    for source in finding.sources[:_SHOWN_SOURCES]:
        inside = f", in a macro at {line_of(source.macro_body)}" if source.macro_body else ""
        yield f"{relation(finding)} {place_of(source)}{inside}: {source.instruction}"
    yield f"cause {cause.name}, at {place_of(cause.site)}: {cause.summary}"
    if fix := (cause.fix if cause.kind in _INHERITED else finding.fix):
        yield f"fix: {fix}"
    if finding.waiver:
        yield f"waived: {finding.waiver}"


def by_standing(report: Report) -> dict[str, tuple[Finding, ...]]:
    return {"new": report.findings, "baselined": report.baselined, "waived": report.waived}


def accepted(report: Report) -> str:
    """As `2 baselined, 1 waived`, or nothing."""
    counts = {"baselined": len(report.baselined), "waived": len(report.waived)}
    return ", ".join(f"{count:,} {standing}" for standing, count in counts.items() if count)


def outcome(report: Report) -> str:
    noun = "new finding" if report.baselined else "finding"
    text = counted(len(report.findings), noun) if report.findings else f"no {noun}"
    if report.verdict is Verdict.INCONCLUSIVE:
        text += ", but a pass would mean nothing"
    return f"{text} ({accepted(report)})" if accepted(report) else text


def verdict_of(run: Report | Failure) -> str:
    return COULD_NOT_RUN if isinstance(run, Failure) else run.verdict.value


def overall(review: Review) -> str:
    """What the exit code says."""
    return COULD_NOT_RUN if review.could_not_run else review.verdict.value


def tally(review: Review) -> str:
    counts = Counter(map(verdict_of, review.runs))
    return (
        f"{counted(len(review.runs), 'run')}: {', '.join(f'{n} {verdict}' for verdict, n in counts.items())}"
    )


def failures(review: Review) -> str:
    """One message for the runs that failed."""
    messages = {failure.message for failure in review.failures}
    if len(messages) == 1 and not review.reports:
        return messages.pop()
    return "\n".join(f"{failure.label}: {failure.message}" for failure in review.failures)


def notices(report: Report) -> list[tuple[str, Notice]]:
    """Each with its label. Beside a finding, a doubt is only a warning."""
    doubts = [("warning" if report.findings else "inconclusive", doubt) for doubt in report.doubts]
    return [*doubts, *(("warning", warning) for warning in report.warnings)]


def conditions(report: Report) -> str:
    return (
        f"model {report.model}, order {report.order}, {counted(report.traces, 'trace')}, seed {report.seed}; "
        f"{report.elf} ({report.core}), SHA-256 {report.elf_sha256}"
    )


def limits(report: Report) -> Iterator[str]:
    """What a pass would and would not have seen."""
    if report.proof:
        yield f"{proof(report.proof)}."
        yield from (reason.message for reason in report.proof.reasons if reason not in report.doubts)
    for coverage in only_tested(report):
        yield f"Order {coverage.order}: {power(coverage)}."
    yield f"Not covered: {'; '.join(report.not_covered)}."


def proof(result: Proof) -> str:
    counts = {"proved": result.proved, "leaking": result.leaking, "only tested": result.undecided}
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count or name != "leaking")
    return (
        f"{counted(result.probes, 'probe')}{' (probing security)' * (result.property == 'probing')}: {listed}"
    )


def only_tested(report: Report) -> tuple[Coverage, ...]:
    """The power of the test matters only for what is undecided."""
    return () if report.proof and not report.proof.undecided else report.coverage


def counterexample(example: Counterexample, order: int) -> str:
    """Names the inputs that differ. The JSON has them all."""
    names = [name for name, value in example.first.items() if value != example.second.get(name)][
        :_SHOWN_SOURCES
    ]
    first, second = (
        ", ".join(f"{name} = {_abridged(side.get(name, ''))}" for name in names)
        for side in (example.first, example.second)
    )
    chosen = " and ".join(", ".join(map(str, bits)) for bits in example.bits if bits)
    moment = "the mean" if order == 1 else "the mean of the centred product"
    mean = f"the mean of the XOR of bits {chosen}" if chosen else moment
    return f"{mean} is {example.difference:.4g} higher for {first} than for {second}"


def _abridged(text: str) -> str:
    return text if len(text) <= _SHOWN_DIGITS else f"{text[:_SHOWN_DIGITS]}..."


def power(coverage: Coverage) -> str:
    """What the test of one order looked at, and what it would have seen there."""
    noun = "probe" if coverage.order == 1 else "combination"
    if not coverage.tested:
        return f"no {noun} had enough traces to be tested" if coverage.untested else f"no {noun} was tested"
    tested, unit = counted(coverage.tested, noun), " bits"
    if coverage.order > 1:
        window = f"within {coverage.window} instructions" if coverage.window else "over the whole trace"
        tested, unit = f"{tested} {window}", ""
    if not coverage.detectable_difference:
        return f"{tested}, of which none varied"
    return (
        f"{tested}; would detect a mean difference of "
        f"{coverage.detectable_difference:.2g}{unit} with 99% power"
    )
