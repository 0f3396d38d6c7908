"""A comparison or a fit, for people."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

from rich.text import Text

from leaksim.hil.compare import wording
from leaksim.hil.compare.comparison import refusal_message
from leaksim.hil.compare.fit import Fit
from leaksim.hil.compare.records import Comparison, Status
from leaksim.report.lines import line
from leaksim.report.terminal import VERDICT_STYLES
from leaksim.results.phrases import place_of
from leaksim.results.records import Site

_STYLES = {
    Status.CONFIRMED: "bold red",
    Status.AMBIGUOUS: "bold yellow",
    Status.NOT_SEEN: "bold green",
    Status.NOT_CAPTURED: "bold",
}
_SHOWN_RIVALS = 3


def render_comparison(comparison: Comparison, limit: int | None = None) -> Iterator[Text]:
    """Shows at most `limit` findings, and as many leaks of the board alone."""
    if comparison.test:
        yield from _entries(comparison, limit)
    warnings = [*comparison.warnings, *(f"the simulation: {n.message}" for n in comparison.report.doubts)]
    for warning in warnings:
        yield line(("warning: ", "bold yellow"), warning)
    parts = [f"{count:,} {status}" for status, count in comparison.tally.items() if count] or ["no finding"]
    outcome = comparison.doubt or f"{', '.join(parts)}; {len(comparison.board_only):,} board-only"
    yield line(
        (f"{wording.headline(comparison)}: ", VERDICT_STYLES[comparison.verdict]),
        (outcome, "bold"),
    )
    for facts in wording.facts(comparison).values():
        yield from (line(f"  {fact}") for fact in facts)


def render_fit(result: Fit, path: Path) -> Iterator[Text]:
    for warning in result.warnings:
        yield line(("warning: ", "bold yellow"), warning)
    if not result.before or not result.after:
        nothing = f"no component of {result.model} follows the capture. Try another --model."
        cause = refusal_message(result.alignment) if result.alignment.refusal else nothing
        yield line(("inconclusive: ", "bold yellow"), (f"{cause} Nothing was written.", "bold"))
        yield from (line(f"  {fact}") for fact in wording.alignment(result.alignment))
        return
    width = max(map(len, [*result.weights, *result.unexercised]))
    for name, weight in sorted(result.weights.items(), key=lambda item: -item[1]):
        yield line(f"  {name:{width}}  {weight:5.3f}  ", ("#" * round(20 * weight), "cyan"))
    for name in result.unexercised:
        yield line((f"  {name:{width}}  not fitted: this code gives it no varying value", "dim"))
    for first, second in result.twins:
        yield line(("warning: ", "bold yellow"), f"this code cannot tell {first} from {second}.")
    board = result.subject
    yield line(
        ("wrote ", "bold green"),
        (f"{path}: {result.model}, fitted to the {board} of {result.capture}", "bold"),
    )
    yield line(
        f"  on held-out traces it explains {result.after.explained:.0%} of the variance, with a median "
        f"|r| of {result.after.median_r:.2f} (before the fit: {result.before.explained:.0%} and "
        f"{result.before.median_r:.2f})"
    )
    if result.ceiling is None:
        yield line("  noise ceiling: unknown, since the capture has no quiet cycle")
    else:
        yield line(
            f"  noise ceiling: {result.ceiling:.0%}, since the rest is there in the quietest cycles too"
        )
    helpful = ", ".join(
        f"{each.component} {each.residue:.1%}" for each in result.opt_ins if each.residue >= 0.001
    )
    if result.opt_ins:
        yield line(f"  of the residue, these would explain with --enable: {helpful or 'no component'}")
    yield line(f"  a bit of weight 1 adds {result.gain:.3g} to a sample; noise: {result.noise:.3g} bits")
    yield from (line(f"  {fact}") for fact in wording.alignment(result.alignment))


def _entries(comparison: Comparison, limit: int | None) -> Iterator[Text]:
    has_channels = len(comparison.channels) > 1
    ordered = sorted(comparison.findings, key=lambda judged: list(_STYLES).index(judged.status))
    # Without an alignment, each would say the same.
    ordered = [] if comparison.alignment.refusal else ordered
    for judged in ordered[:limit]:
        finding = judged.finding
        remark = f" ({finding.component}{', order 2' * (finding.order > 1)})"
        yield _headline(finding.site, judged.status, _STYLES[judged.status], remark)
        yield line(f"    {wording.grounds(judged, has_channels)}")
        yield from _rivals(judged.rivals)
    for leak in comparison.board_only[:limit]:
        if leak.site:
            yield _headline(leak.site, "board-only", "bold magenta", f" ({leak.reason})" * bool(leak.reason))
        else:
            yield line(("board-only: ", "bold magenta"), leak.reason)
        yield line(f"    {wording.sighting(leak.sighting, has_channels)}")
        yield from _rivals(leak.rivals)
        yield from _rivals(leak.sources, "with")
    lengths = (len(ordered), len(comparison.board_only))
    if limit is not None and (hidden := sum(max(length - limit, 0) for length in lengths)):
        yield line((f"... and {hidden:,} more. --all shows them.", "dim"))
    if any(lengths):
        yield line()


def _headline(site: Site, status: str, style: str, remark: str = "") -> Text:
    return line((f"{place_of(site)}: ", "bold"), (f"{status}: ", style), (site.instruction, "cyan"), remark)


def _rivals(sites: Sequence[Site], word: str = "or") -> Iterator[Text]:
    for site in sites[:_SHOWN_RIVALS]:
        yield line(f"    {word} {place_of(site)}  ", (site.instruction, "cyan"))
