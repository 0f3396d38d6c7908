"""Puts the page together from its template, style, scripts and data."""

from __future__ import annotations

import base64
import hashlib
import html
import json
from importlib import resources
from string import Template

from leaksim.base.version import VERSION
from leaksim.base.wording import printable
from leaksim.report import brief
from leaksim.report.html.data import run_data, unique
from leaksim.report.html.overlay import Overlay
from leaksim.results.records import Review

_SCRIPTS = ("dom", "run", "links", "plot", "chart", "code", "list", "explanation", "summary", "main")


def to_html(review: Review, overlay: Overlay | None = None) -> str:
    """An overlay belongs to a review of one run, and its verdict is then the page's."""
    if overlay and not review.only:
        raise ValueError("an overlay needs one report")
    verdict = overlay.verdict.value if overlay else brief.overall(review)
    subject = review.runs[0].label if len(review.runs) == 1 else brief.tally(review)
    style = _asset("style.css")
    script = '"use strict";\n' + "\n".join(_asset(f"{name}.js") for name in _SCRIPTS)
    runs = [run_data(run, overlay) for run in review.runs]
    keys = unique([printable(run.label) for run in review.runs])
    data = json.dumps(
        [{**run, "key": key} for run, key in zip(runs, keys, strict=True)],
        separators=(",", ":"),
        allow_nan=False,
    )
    return Template(_asset("page.html")).substitute(
        policy=f"default-src 'none'; script-src '{_hash(script)}'; style-src '{_hash(style)}'",
        verdict=verdict,
        headline=html.escape(overlay.headline if overlay else verdict),
        subject=html.escape(printable(subject)),
        version=VERSION,
        style=style,
        script=script,
        # Without "<", nothing in the data can end its element.
        data=data.replace("<", "\\u003c"),
    )


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return f"sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}"
