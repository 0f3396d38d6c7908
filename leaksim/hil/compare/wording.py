"""A comparison in plain words, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Iterator

from leaksim.base.wording import counted
from leaksim.hil.compare.records import Alignment, BoardTest, Comparison, Judged, Sighting
from leaksim.results.records import Verdict


def headline(comparison: Comparison) -> str:
    """A pass speaks only for the code that was captured."""
    verdict, result = f"{comparison.subject} {comparison.verdict}", comparison.alignment
    if comparison.verdict is Verdict.CLEAN and len(result.placed) < result.steps:
        return f"{verdict} in {len(result.placed):,} of {counted(result.steps, 'instruction')}"
    return verdict


def facts(comparison: Comparison) -> dict[str, list[str]]:
    """What the verdict rests on, by topic."""
    report, test = comparison.report, comparison.test
    size = f"{counted(comparison.traces, 'trace')} of {counted(comparison.samples, 'sample')}"
    return {
        "Simulation": [f"{report.scenario} under {report.model}: {counted(len(report.findings), 'finding')}"],
        "Capture": [f"{comparison.capture}: {size}"],
        "Alignment": [*alignment(comparison.alignment)],
        "Statistics": [_test(test)] if test else [],
    }


def _test(test: BoardTest) -> str:
    orders = "order 1" if test.order == 1 else "orders 1 and 2"
    return (
        f"test: {orders}, {counted(test.classes, 'class')}, "
        f"at least {test.smallest_group:,} traces a group, threshold {test.threshold:.1f}"
        + (f", pairs within {counted(test.span, 'instruction')}" if test.span else "")
    )


def alignment(result: Alignment) -> Iterator[str]:
    table, score = result.table, result.score
    if table and not result.refusal:
        covered = f"aligned: {table.captured.sum():,} of {counted(result.steps, 'instruction')}"
        polarity = "inverted" if result.gain < 0 else "upright"
        jitter = f", {counted(result.jitter, 'sample')} of jitter taken out" if result.jitter else ""
        details = f", {table.samples_per_cycle:.2f} samples a cycle, {polarity}{jitter}"
        yield covered + (details if score else ", as the capture gives them")
        if result.parts_after is not None:
            yield f"paths vary after {counted(result.parts_after, 'instruction')}, and were followed"
    else:
        yield "not aligned"
    if score:
        of = f" of {result.aligned_on}" if result.aligned_on else ""
        fresh = f"traces of {result.scored_on}" if result.scored_on else "others"
        yield (
            f"fitted on {counted(result.fitted_traces, 'trace')}{of} and scored on {score.traces:,} {fresh}: "
            f"median |r| {score.median_r:.2f}, with {score.matched:,} of "
            f"{counted(score.steps, 'varying instruction')} beyond chance"
        )


def grounds(judged: Judged, has_channels: bool) -> str:
    if judged.traces is not None:
        witness, example = judged.finding.witness, judged.finding.counterexample
        predicted = witness.fixed_mean - witness.random_mean
        predicted = example.difference if example and not witness.has_class else predicted
        seen = (
            f"{counted(judged.traces, 'trace')} would have shown a difference of {judged.detectable:.2g} "
            f"bits, and the model predicts {abs(predicted):.3g}"
        )
    else:
        seen = sighting(judged.sighting, has_channels) if judged.sighting else ""
    return "; ".join(filter(None, (judged.reason, seen)))


def sighting(seen: Sighting, has_channels: bool) -> str:
    channels = f", in {', '.join(seen.channels)}" if has_channels else ""
    remarks = f"{', at order 2' * (seen.order > 1)}{', where the capture clips' * seen.is_clipped}"
    return f"t = {seen.t:.1f} at sample {seen.sample}, class '{seen.label}'{channels}{remarks}"
