"""Folds findings as a reader would."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from leaksim.results.records import Finding

_Item = TypeVar("_Item")


def grouped(items: Iterable[_Item], key: Callable[[_Item], Hashable]) -> list[list[_Item]]:
    """In the order of each group's first item."""
    groups: dict[Hashable, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def identity_of(finding: Finding) -> tuple[int, int, str]:
    """No two findings of a run have the same."""
    return finding.order, finding.address, finding.component


def in_reading_order(findings: Iterable[Finding]) -> list[Finding]:
    """Value leaks come first, then the lowest order, then the lowest address."""
    return sorted(findings, key=lambda f: (not f.value_leak, f.order, f.address, f.component))


def stories(instruction: Sequence[Finding]) -> list[list[Finding]]:
    """Components in which the same values met tell one story."""

    def story(finding: Finding) -> Hashable:
        if finding.explanation is None:
            return finding.order, finding.value_leak, finding.sources
        points = finding.explanation.points
        values = [(value.name or value.example) for p in points for value in (p.old, p.new) if value]
        return finding.order, finding.value_leak, *values

    return grouped(instruction, story)
