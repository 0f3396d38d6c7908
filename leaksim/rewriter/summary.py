"""A repair, for the terminal."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict

from rich.text import Text

from leaksim.base.wording import counted, printable
from leaksim.report import brief
from leaksim.results.records import Verdict
from leaksim.rewriter.folder import DIFF, SCENARIO
from leaksim.rewriter.records import Remaining, Repair

_SHOWN_DIFF_LINES = 60
_SHOWN_PLACES = 8
_STYLES = {"+": "green", "-": "red", "@": "cyan"}


def render(repair: Repair, *, whole_diff: bool = False) -> Iterator[Text]:
    lines = repair.diff.splitlines()
    shown = lines if whole_diff else lines[:_SHOWN_DIFF_LINES]
    yield from (Text(printable(line.replace("\t", "    ")), _STYLES.get(line[:1], "")) for line in shown)
    if len(shown) < len(lines):
        yield Text(
            printable(f"... and {len(lines) - len(shown):,} more lines in {repair.folder / DIFF}"), "dim"
        )
    yield from [Text()] * bool(lines)
    yield Text(f"{'':14}{'before':>10}{'after':>10}", "bold")
    for (name, old), new in zip(asdict(repair.before).items(), asdict(repair.after).values(), strict=True):
        change = f"{(new - old) / old:+9.1%}" if old and name != "findings" else ""
        yield Text(f"{name.replace('_', ' '):14}{old:10,}{new:10,}{change}")
    yield Text()
    edits = ", ".join(f"{count:,} {word}" for word, count in repair.edits.items())
    yield Text(f"Edits: {edits or 'none'}.")
    yield Text(
        f"Each edit provably keeps the results, and both versions agree on {repair.compared_inputs} inputs."
    )
    yield from _remaining(repair.remaining)
    for label, notice in brief.notices(repair.report):
        yield Text(printable(f"{label}: {notice.message}"), "yellow")
    yield _verdict(repair)
    yield from (Text(printable(line), "dim") for line in brief.limits(repair.report))
    command = "prove" if repair.is_proved else "run"
    again = f"leaksim {command} {shlex.quote(str(repair.folder / SCENARIO))}{_order(repair)}"
    yield Text(printable(f"To check it again: {again}"), "dim")


def _order(repair: Repair) -> str:
    return f" --order {repair.report.order}" * (repair.report.order > 1)


def _remaining(remaining: tuple[Remaining, ...]) -> Iterator[Text]:
    places: dict[str, list[str]] = defaultdict(list)
    for each in remaining:
        site = each.finding.site
        places[each.reason].append(each.source or site.location.function or f"{site.address:#010x}")
    for reason, found in places.items():
        distinct = list(dict.fromkeys(found))
        more = f", and {len(distinct) - _SHOWN_PLACES} more" * (len(distinct) > _SHOWN_PLACES)
        yield Text()
        yield Text(printable(f"{counted(len(found), 'finding')} left: {reason}."), "red")
        yield Text(printable(f"  at {', '.join(distinct[:_SHOWN_PLACES])}{more}"))
    yield Text()


def _verdict(repair: Repair) -> Text:
    report = repair.report
    if report.verdict is Verdict.LEAKING:
        return Text(
            printable(f"LEAKING under {report.model}: {counted(len(report.findings), 'finding')} left."),
            "bold red",
        )
    if report.verdict is Verdict.INCONCLUSIVE:
        return Text(printable(f"INCONCLUSIVE under {report.model}."), "bold yellow")
    tested = f"tested on {report.traces:,} new traces"
    how = f"proved in part, and {tested}" if report.proof and report.proof.proved else tested
    accepted = len(report.waived) + len(report.declassified)
    apart = f", apart from {counted(accepted, 'waived or released finding')}" * bool(accepted)
    return Text(
        printable(f"CLEAN under {report.model}{apart}: {'proved' if repair.is_proved else how}."),
        "bold green",
    )
