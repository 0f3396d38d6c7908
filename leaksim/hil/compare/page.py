"""A comparison as the report's page, under the board's verdict."""

from __future__ import annotations

import numpy as np

from leaksim.hil.compare import wording
from leaksim.hil.compare.records import BoardLeak, Comparison
from leaksim.report.html.overlay import BOARD_ONLY, Opinion, Overlay, UnforeseenLeak
from leaksim.report.html.page import to_html
from leaksim.results.records import Review


def comparison_html(comparison: Comparison) -> str:
    """The run must have kept its timeline, which starts with the steps that all traces share."""
    test, has_channels = comparison.test, len(comparison.channels) > 1
    doubts = [(comparison.verdict.value, comparison.doubt)] if comparison.doubt else []
    tally = {status.value: count for status, count in comparison.tally.items()}
    overlay = Overlay(
        label=comparison.subject,
        verdict=comparison.verdict,
        headline=wording.headline(comparison),
        tally={**tally, BOARD_ONLY: len(comparison.board_only)},
        facts=wording.facts(comparison),
        notices=[*doubts, *(("warning", warning) for warning in comparison.warnings)],
        opinions=[
            Opinion(judged.status.value, wording.grounds(judged, has_channels), judged.rivals)
            for judged in comparison.findings
        ],
        unforeseen=[_unforeseen(leak, has_channels) for leak in comparison.board_only],
        t=test.t if test else np.empty(0),
        threshold=test.threshold if test else 0,
    )
    return to_html(Review((comparison.report,)), overlay)


def _unforeseen(leak: BoardLeak, has_channels: bool) -> UnforeseenLeak:
    lead = "The model predicts no leak here" if leak.site else "A leak at no known instruction"
    seen = leak.sighting
    headline = ": ".join(filter(None, (lead, leak.reason)))
    grounds = wording.sighting(seen, has_channels)
    return UnforeseenLeak(leak.site, seen.order, seen.t, headline, grounds, leak.rivals, leak.sources)
