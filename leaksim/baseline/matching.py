"""Pairs the findings of two builds, one to one. docs/guide/ci.md states the rules."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import astuple
from itertools import islice
from typing import NamedTuple

from leaksim.baseline import shapes
from leaksim.baseline.alignment import ShortestDiff
from leaksim.results.records import Anchor, Finding

_CONTEXT = 8
"""Instructions on each side that tell twins apart."""

_CHOICES = 24
"""Of more candidates than this, a finding gets those around its turn, so that the work stays linear."""

_Kind = tuple[str, str, int, str]


class _Place(NamedTuple):
    """A finding's position among its function's instructions, or among its lines."""

    sequence: tuple[str, ...]
    position: int
    kind: tuple[object, ...]
    finding: int


def matches(old: Sequence[Finding], new: Sequence[Finding]) -> dict[int, int]:
    """Maps the index of each new finding that is known to that of the old one."""
    same_instruction = set(_aligned(_places(old, _by_instruction), _places(new, _by_instruction)))
    same_line = _aligned(_places(old, _by_line), _places(new, _by_line))
    ranked = sorted(
        ((o, n) not in same_instruction, -_likeness(old[o], new[n]), _shift(old[o], new[n]), n, o)
        for o, n in {*same_instruction, *same_line, *_unanchored(old, new)}
        if {*new[n].secrets} <= {*old[o].secrets} and not _exposes_more(new[n], old[o])
    )
    pairs: dict[int, int] = {}
    holders: dict[int, int] = {}
    choices: defaultdict[int, list[int]] = defaultdict(list)
    for *_, n, o in ranked:
        choices[n].append(o)
        if n not in pairs and o not in holders:
            pairs[n], holders[o] = o, n
    stuck: set[int] = set()
    for n in sorted(choices.keys() - pairs.keys()):
        _make_room(n, choices, pairs, holders, stuck)
    return pairs


def _exposes_more(new: Finding, old: Finding) -> bool:
    if new.exposure is None:
        return False
    if old.exposure:
        counts = zip(astuple(new.exposure), astuple(old.exposure), strict=True)
        return any(after > before for after, before in counts if after is not None and before is not None)
    # A report of 0.1.0 has only the bits of one occurrence in one class, which can be fewer by chance.
    bits = old.explanation and old.explanation.bits
    return bool(bits and new.exposure.at_once >= 2 * bits)


def _kind(finding: Finding) -> _Kind:
    site = finding.site
    function = shapes.function_of(site.location)
    return function, finding.component, finding.order, shapes.operation(site.instruction)


def _by_instruction(anchor: Anchor) -> tuple[tuple[str, ...], int | None, str]:
    return anchor.outline.instructions, anchor.instruction, ""


def _by_line(anchor: Anchor) -> tuple[tuple[str, ...], int | None, str]:
    return anchor.outline.lines, anchor.line, anchor.statement


def _places(
    findings: Sequence[Finding], view: Callable[[Anchor], tuple[tuple[str, ...], int | None, str]]
) -> dict[str, list[list[_Place]]]:
    """By the function's name, then by function, since static ones can share a name."""
    functions: defaultdict[str, defaultdict[int, list[_Place]]] = defaultdict(lambda: defaultdict(list))
    for index, finding in enumerate(findings):
        if finding.anchor is not None:
            (sequence, position, detail), kind = view(finding.anchor), _kind(finding)
            if position is not None:
                place = _Place(sequence, position, (*kind, sequence[position], detail), index)
                functions[kind[0]][id(sequence)].append(place)
    return {name: list(by_sequence.values()) for name, by_sequence in functions.items()}


def _aligned(
    old: Mapping[str, list[list[_Place]]], new: Mapping[str, list[list[_Place]]]
) -> Iterator[tuple[int, int]]:
    for name in old.keys() & new.keys():
        for before in old[name]:
            for after in new[name]:
                yield from _aligned_in_function(before, after)


def _aligned_in_function(old: Sequence[_Place], new: Sequence[_Place]) -> Iterator[tuple[int, int]]:
    alignment = ShortestDiff(old[0].sequence, new[0].sequence, {place.position for place in old})
    alike: defaultdict[object, list[tuple[int, int]]] = defaultdict(list)
    for place in sorted(new, key=lambda place: place.position):
        alike[place.kind].append((place.position, place.finding))
    turns: Counter[object] = Counter()
    for place in sorted(old, key=lambda place: place.position):
        twins, reach = alike[place.kind], alignment.reach(place.position)
        first, last = (bisect_left(twins, (limit, 0)) for limit in (reach.start, reach.stop))
        turn = turns[place.kind]
        start = first if last - first <= _CHOICES else max(first, turn - _CHOICES // 2)
        paired = (n for n in range(start, last) if alignment.pairs(place.position, twins[n][0]))
        choices = [*islice(paired, _CHOICES)]
        turns[place.kind] = next((n + 1 for n in choices if n >= turn), turn)
        yield from ((place.finding, twins[n][1]) for n in choices)


def _unanchored(old: Sequence[Finding], new: Sequence[Finding]) -> Iterator[tuple[int, int]]:
    """A report that was cut down to the documented core has only the instruction to go by."""
    if all(finding.anchor for finding in (*old, *new)):
        return
    alike: defaultdict[tuple[_Kind, str], list[int]] = defaultdict(list)
    for o, finding in enumerate(old):
        alike[_kind(finding), shapes.shape(finding.site.instruction)].append(o)
    turns: Counter[object] = Counter()
    for n, finding in enumerate(new):
        twins = alike[kind := (_kind(finding), shapes.shape(finding.site.instruction))]
        start = max(min(turns[kind] - _CHOICES // 2, len(twins) - _CHOICES), 0)
        turns[kind] += 1
        yield from ((o, n) for o in twins[start : start + _CHOICES] if not (finding.anchor and old[o].anchor))


def _likeness(old: Finding, new: Finding) -> int:
    """Among candidates that are all acceptable, how much speaks for this one."""
    sources = [{shapes.shape(site.instruction) for site in finding.sources} for finding in (old, new)]
    score = 2 * (sources[0] == sources[1]) + (old.secrets == new.secrets)
    if old.anchor and new.anchor:
        score += 4 * _CONTEXT * (old.anchor.statement == new.anchor.statement)
        for direction in (-1, 1):
            for distance in range(direction, direction * (_CONTEXT + 1), direction):
                if _neighbour(old.anchor, distance) != _neighbour(new.anchor, distance):
                    break
                score += 1
    return score


def _neighbour(anchor: Anchor, distance: int) -> str | None:
    position, instructions = anchor.instruction + distance, anchor.outline.instructions
    return instructions[position] if 0 <= position < len(instructions) else None


def _shift(old: Finding, new: Finding) -> int:
    return abs((old.site.location.line or 0) - (new.site.location.line or 0))


def _make_room(
    start: int,
    choices: Mapping[int, Sequence[int]],
    pairs: dict[int, int],
    holders: dict[int, int],
    stuck: set[int],
) -> None:
    """Pairs one more finding, if others can give way. The holders of `stuck` never can."""
    wanted_by: dict[int, int] = {}
    waiting = deque([start])
    while waiting:
        n = waiting.popleft()
        for o in choices[n]:
            if o in wanted_by or o in stuck:
                continue
            wanted_by[o] = n
            if o in holders:
                waiting.append(holders[o])
                continue
            free: int | None = o
            while free is not None:
                taker = holders[free] = wanted_by[free]
                pairs[taker], free = free, pairs.get(taker)
            return
    stuck.update(wanted_by)
