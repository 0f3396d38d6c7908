"""Ties each finding to the code around it, so that a later build can be searched for the same one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from leaksim.baseline import shapes
from leaksim.results.records import Anchor, Finding, Outline, Site
from leaksim.simulate.execute.program import Program
from leaksim.simulate.execute.sites import site_of
from leaksim.simulate.harness.copies import symbol_at
from leaksim.target.load.image import Location
from leaksim.target.source.text import source_line

_TOKEN_DIGITS = 5
_ASSEMBLY = (".s", ".sx", ".asm", ".inc")


def anchored(findings: Sequence[Finding], program: Program) -> list[Finding]:
    """The same findings, each with its anchor and fingerprint."""
    if not findings:
        return []
    setup, leaking = program.code.setup, {finding.address for finding in findings}
    by_symbol: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for address in sorted(leaking | {*program.bound} - {*setup.harness}):
        # All code without a symbol counts as one function.
        name, offset = symbol_at(setup.image, address)
        by_symbol[name, 0 if offset is None else address - offset].append(address)
    anchors: dict[int, Anchor] = {}
    for addresses in by_symbol.values():
        if not leaking.isdisjoint(addresses):
            anchors.update(_anchors([site_of(program, address) for address in addresses]))
    prints = _fingerprints((_kind(finding, anchors[finding.address]) for finding in findings), set())
    return [replace(f, anchor=anchors[f.address], fingerprint=next(prints)) for f in findings]


def numbered(findings: Iterable[Finding], taken: set[str]) -> Iterator[Finding]:
    """Tells alike findings apart by the first number that is not taken, and takes it."""
    listed = [*findings]
    prints = _fingerprints((finding.fingerprint.partition(":")[0] for finding in listed), taken)
    return (replace(finding, fingerprint=next(prints)) for finding in listed)


def _fingerprints(kinds: Iterable[str], taken: set[str]) -> Iterator[str]:
    last: dict[str, int] = {}
    for kind in kinds:
        number = last.get(kind, 1)
        while f"{kind}:{number}" in taken:
            number += 1
        last[kind] = number
        taken.add(f"{kind}:{number}")
        yield f"{kind}:{number}"


def _anchors(sites: Sequence[Site]) -> Iterator[tuple[int, Anchor]]:
    outer = [shapes.outermost(site.location) for site in sites]
    texts = {(where.file, where.line): text for where in dict.fromkeys(outer) if (text := _text(where))}
    lines = {place: index for index, place in enumerate(sorted(texts))}
    outline = Outline(
        tuple(map(_token, shapes.shapes([site.instruction for site in sites]))),
        tuple(_token(texts[place]) for place in lines),
    )
    statements: dict[Location, str] = {}
    for position, (site, where) in enumerate(zip(sites, outer, strict=True)):
        location = site.location
        if location not in statements:
            statements[location] = _token([*map(_text, (location, *location.inlined_in))])
        # One line of assembly can be a macro of any length, and its instructions need no second anchor.
        is_compiled = not (where.file or "").lower().endswith(_ASSEMBLY)
        line = lines.get((where.file, where.line)) if is_compiled else None
        yield site.address, Anchor(outline, position, line, statements[location])


def _text(location: Location) -> str:
    return "".join((source_line(location) or "").split())


def _token(text: object) -> str:
    return shapes.digest(text, digits=_TOKEN_DIGITS)


def _kind(finding: Finding, anchor: Anchor) -> str:
    token = anchor.outline.instructions[anchor.instruction]
    return shapes.digest(shapes.function_of(finding.site.location), token, finding.component, finding.order)
