"""Adds to the sites of a program their lines in the bodies of assembler macros."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path

from leaksim.results.records import Finding, Report, Site
from leaksim.simulate.execute.program import Program
from leaksim.target.load.image import Location
from leaksim.target.source.macro_bodies import Bodies
from leaksim.target.source.macros import Macros
from leaksim.target.source.text import source_line

_LONGEST_CALL = 4096
"""In bytes."""


def with_macro_lines(report: Report, program: Program) -> Report:
    added_to = MacroLines(program).added_to

    def located(findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        return tuple(
            replace(f, site=added_to(f.site), sources=(*map(added_to, f.sources),)) for f in findings
        )

    if timeline := report.timeline:
        timeline = replace(timeline, sites={at: added_to(site) for at, site in timeline.sites.items()})
    return replace(
        report,
        findings=located(report.findings),
        baselined=located(report.baselined),
        waived=located(report.waived),
        timeline=timeline,
    )


class MacroLines:
    def __init__(self, program: Program) -> None:
        self._program = program
        macros = Macros()
        self._macro_at, self._root_of = cache(macros.used_at), macros.root_of
        self._bodies = cache(Bodies)
        self._lines: dict[int, Location | None] = {}

    def added_to(self, site: Site) -> Site:
        where = site.location
        if (
            site.address not in self._lines
            and where.file
            and where.line
            and self._is_in_assembler_macro(where)
        ):
            bodies = self._bodies(*self._root_of(where), where.path or Path(where.file))
            if bodies.is_call(where.line):
                texts = self._instructions(site)
                self._lines.update(zip(texts, bodies.lines(where.line, [*texts.values()]), strict=True))
        body = self._lines.setdefault(site.address, None)
        return site if body is site.macro_body else Site(site.address, site.instruction, where, body)

    def _is_in_assembler_macro(self, where: Location) -> bool:
        macro = self._macro_at(where)
        return macro is not None and ".macro" in (source_line(macro.definition) or "")

    def _instructions(self, site: Site) -> dict[int, str]:
        """All of its source line, by address. Empty if they are too many, or if any is no instruction."""
        locate = self._program.code.setup.image.locate
        start = address = site.address

        def is_inside(address: int) -> bool:
            where = locate(address)
            return (where.file, where.line) == (site.location.file, site.location.line)

        while start >= 2 and address - start <= _LONGEST_CALL and is_inside(start - 2):
            start -= 2
        address, texts = start, {}
        while is_inside(address):
            instruction = self._program.instruction(address)
            if instruction is None or address - start >= _LONGEST_CALL:
                return {}
            texts[address] = instruction.text
            address += instruction.size
        return texts
