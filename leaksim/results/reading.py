"""Reads JSON reports back into records. Beyond the documented core, a missing key gets an empty value."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from leaksim.base.errors import LeaksimError
from leaksim.base.tomlfile import Item, Table
from leaksim.results.engine_log import EngineLog
from leaksim.results.json_report import FORMAT
from leaksim.results.records import (
    Anchor,
    Cause,
    Counterexample,
    Coverage,
    Explanation,
    Exposure,
    Failure,
    Finding,
    Notice,
    Outline,
    Point,
    Proof,
    Report,
    Review,
    Site,
    SliceStep,
    Value,
    Variant,
    Witness,
)
from leaksim.target.load.image import Location

_LARGEST_REPORT = 1 << 30
_LARGEST_NUMBER = 1 << 64
_FIX = "Give a file that 'leaksim run --json' wrote."


def read_review(path: Path) -> Review:
    data = _parsed(path)
    if isinstance(data, dict) and "sarif" in str(data.get("$schema", "")).lower():
        raise LeaksimError(f"{path} is a SARIF file. {_FIX}")
    if not isinstance(data, dict) or not {"format", "verdict"} <= data.keys():
        raise LeaksimError(f"{path} is not a leaksim report. {_FIX}")
    if data["format"] != FORMAT:
        raise LeaksimError(
            f"{path} has format {str(data['format'])[:20]}, and this leaksim reads format {FORMAT}. "
            "Upgrade leaksim, or write the report anew."
        )
    try:
        document = Table(data, str(path))
        runs = document.tables("runs") if "runs" in document else [document]
        if not runs:
            raise document.error("it has no run.")
        return Review(tuple(_failure(run) if "error" in run else _report(run) for run in runs))
    except LeaksimError as error:
        raise LeaksimError(f"{error} {_FIX}") from None


def _parsed(path: Path) -> object:
    try:
        with path.open("rb") as file:
            content = file.read(4096)
            # What is no JSON object need not be read to its end.
            while b"{" in content[:4096] and (more := file.read(len(content))):
                content += more
                if len(content) > _LARGEST_REPORT:
                    raise LeaksimError(f"{path} is larger than the limit of 1 GiB for a report.")
    except (OSError, ValueError) as error:
        raise LeaksimError(f"cannot read {path}: {getattr(error, 'strerror', error)}. {_FIX}") from None
    if not content.strip():
        raise LeaksimError(f"{path} is empty. {_FIX}")
    try:
        # json detects UTF-16, UTF-32 and byte order marks. Null and an absent key mean the same.
        return json.loads(content, object_hook=lambda d: {k: v for k, v in d.items() if v is not None})
    except json.JSONDecodeError as error:
        conflict = " It has an unresolved merge conflict." if "\n<<<<<<< " in f"\n{error.doc}" else ""
        raise LeaksimError(f"{path} is not valid JSON at line {error.lineno}.{conflict} {_FIX}") from None
    except (ValueError, RecursionError):
        raise LeaksimError(f"{path} is not JSON text. {_FIX}") from None


def _text(table: Table, key: str) -> str:
    return _any_text(table.get(key, ""))


def _any_text(item: Item) -> str:
    """Unlike a scenario's, it may hold NUL."""
    return item.value if isinstance(item.value, str) else item.text()


def _texts(table: Table, key: str) -> tuple[str, ...]:
    return tuple(map(_any_text, table.get(key, []).each()))


def _maybe(table: Table, key: str) -> str | None:
    return _text(table, key) if key in table else None


def _whole(table: Table, key: str, default: int = 0) -> int:
    return table.get(key, default).integer(0, _LARGEST_NUMBER)


def _variant(run: Table) -> Variant:
    return Variant(_maybe(run, "compiler"), _maybe(run, "optimisation"))


def _failure(run: Table) -> Failure:
    return Failure(_text(run, "scenario"), _text(run, "error"), _maybe(run, "model"), _variant(run))


def _report(run: Table) -> Report:
    if not isinstance(run["findings"].value, list):
        raise run["findings"].mistyped("a list")
    outlines = [
        Outline(tuple(_text(outline, "instructions").split()), tuple(_text(outline, "lines").split()))
        for outline in run.tables("outlines")
    ]

    def findings(key: str) -> tuple[Finding, ...]:
        return tuple(_finding(finding, outlines) for finding in run.tables(key))

    traces, on_lanes = _whole(run, "traces"), _text(run, "engine") == "lanes"
    doubts = tuple(map(_notice, run.tables("inconclusive")))
    if not doubts and _text(run, "verdict") == "inconclusive":
        doubts = (Notice("unknown", "the report gives no reason."),)
    seed = run.get("seed", 0)
    return Report(
        scenario=_text(run, "scenario"),
        elf=_text(run, "elf"),
        elf_sha256=_text(run, "elf_sha256"),
        core=_text(run, "core"),
        model=_text(run, "model"),
        components=dict.fromkeys(_texts(run, "components"), ""),
        seed=seed.value if isinstance(seed.value, int) else _whole(run, "seed"),
        traces=traces,
        classes=_whole(run, "classes"),
        order=_whole(run, "order", 1),
        claimed_order=_whole(run, "claimed_order"),
        secrets=_texts(run, "secrets"),
        proof=_proof(run.table("proof")) if "proof" in run else None,
        instructions_per_trace=_whole(run, "instructions_per_trace"),
        outputs_checked=run.get("outputs_checked", False).boolean(),
        findings=findings("findings"),
        causes=tuple(map(_cause, run.tables("causes"))),
        coverage=tuple(map(_coverage, run.tables("coverage"))),
        doubts=doubts,
        warnings=tuple(map(_notice, run.tables("warnings"))),
        not_covered=_texts(run, "not_covered"),
        engines=EngineLog(traces * on_lanes, traces * (not on_lanes), 0, (), ()),
        declassified=findings("declassified"),
        baselined=findings("baselined"),
        waived=findings("waived"),
        variant=_variant(run),
    )


def _finding(finding: Table, outlines: Sequence[Outline]) -> Finding:
    means = [mean.number() for mean in finding.get("means", [0, 0]).each()]
    if len(means) != 2:
        raise finding["means"].mistyped("two numbers")
    return Finding(
        site=_site(finding),
        component=_any_text(finding["component"]),
        order=finding["order"].integer(1, _LARGEST_NUMBER),
        t=finding.get("t", 0).number(),
        secrets=tuple(map(_any_text, finding["secrets"].each())),
        sources=tuple(map(_site, finding.tables("sources"))),
        witness=Witness(0, _text(finding, "class"), (), *means),
        mend=_text(finding, "mend"),
        value_leak=finding.get("value_leak", False).boolean(),
        explanation=_explanation(finding.table("explanation")) if "explanation" in finding else None,
        cause=_text(finding, "cause"),
        fingerprint=_text(finding, "fingerprint"),
        anchor=_anchor(finding.table("anchor"), outlines) if "anchor" in finding and outlines else None,
        waiver=_maybe(finding, "waiver"),
        exposure=_exposure(finding.table("exposure")) if "exposure" in finding else None,
        counterexample=_example(finding.table("counterexample")) if "counterexample" in finding else None,
    )


def _example(example: Table) -> Counterexample:
    first, second = (
        {name: _text(side, name) for name in side} for side in map(example.table, ("first", "second"))
    )
    bits = (tuple(bit.integer(0, 127) for bit in point.each()) for point in example.get("bits", []).each())
    return Counterexample(first, second, example["difference"].number(), tuple(bits))


def _proof(proof: Table) -> Proof:
    proved, leaking, undecided = (_whole(proof, name) for name in ("proved", "leaking", "undecided"))
    return Proof(
        proved, leaking, undecided, _text(proof, "property"), tuple(map(_notice, proof.tables("reasons")))
    )


def _exposure(exposure: Table) -> Exposure:
    later = (_whole(exposure, key) if key in exposure else None for key in ("joined", "operands"))
    return Exposure(_whole(exposure, "bits"), _whole(exposure, "at_once"), *later)


def _cause(cause: Table) -> Cause:
    steps = (SliceStep(_site(s), _text(s, "text"), _text(s, "note")) for s in cause.tables("slice"))
    return Cause(
        name=_text(cause, "name"),
        kind=_text(cause, "kind"),
        summary=_text(cause, "summary"),
        site=_site(cause),
        exposed=_text(cause, "exposed"),
        fix=_text(cause, "fix"),
        steps=tuple(steps),
        inputs=_texts(cause, "inputs"),
        masks=_texts(cause, "masks"),
        cancelled_at=_site(cause.table("cancelled_at")) if "cancelled_at" in cause else None,
        notes=_texts(cause, "notes"),
    )


def _explanation(explanation: Table) -> Explanation:
    points = tuple(map(_point, explanation.tables("points")))
    if not points:
        raise explanation.error("it has no point.")
    bits = _whole(explanation, "bits") if "bits" in explanation else None
    exposed, notes = _maybe(explanation, "exposed"), _texts(explanation, "notes")
    return Explanation(points, exposed, bits, _whole(explanation, "width"), legend=notes)


def _point(point: Table) -> Point:
    old = _value(point.table("old")) if "old" in point else None
    return Point(_site(point), _text(point, "component"), old, _value(point.table("new")))


def _value(value: Table) -> Value:
    left_by = _site(value.table("left_by")) if "left_by" in value else None
    return Value(
        _maybe(value, "name"), _text(value, "place"), left_by, _maybe(value, "input"), _text(value, "example")
    )


def _anchor(anchor: Table, outlines: Sequence[Outline]) -> Anchor:
    outline = outlines[anchor["outline"].integer(0, len(outlines) - 1)]
    return Anchor(
        outline,
        anchor["instruction"].integer(0, len(outline.instructions) - 1),
        anchor["line"].integer(0, len(outline.lines) - 1) if "line" in anchor else None,
        _text(anchor, "statement"),
    )


def _site(site: Table) -> Site:
    location = _location(site, tuple(map(_location, site.tables("inlined_in"))))
    body = _location(site.table("macro_body")) if "macro_body" in site else None
    return Site(site["address"].integer(0, _LARGEST_NUMBER), _text(site, "instruction"), location, body)


def _location(place: Table, callers: tuple[Location, ...] = ()) -> Location:
    line = _whole(place, "line") or None
    return Location(_maybe(place, "function"), _maybe(place, "file"), line, None, callers)


def _notice(notice: Table) -> Notice:
    return Notice(_text(notice, "kind"), _text(notice, "message"), tuple(map(_site, notice.tables("at"))))


def _coverage(coverage: Table) -> Coverage:
    return Coverage(
        _whole(coverage, "order", 1),
        _whole(coverage, "window") or None,
        _whole(coverage, "tested"),
        _whole(coverage, "untested"),
        coverage.get("threshold", 0).number(),
        coverage.get("detectable_difference", 0).number(),
    )
