"""Where visits count afresh, beyond the loops that are found as the code is lifted."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from leaksim.target.lift.ir import Instruction

Span = tuple[int, int]
"""The start and end of some code."""


@dataclass(frozen=True, slots=True)
class StepAlignment:
    loops: Mapping[int, tuple[Span, ...]] = field(default_factory=dict)
    """The code that counts afresh after each of these instructions, whatever was found there."""
    iterations: Mapping[int, Span] = field(default_factory=dict)
    """By header: the loops in which each iteration counts visits afresh, as a call does."""
    rare: tuple[Span, ...] = ()
    """In order: code that never counts afresh, since no visit would get enough samples."""

    @property
    def is_second_opinion(self) -> bool:
        return bool(self.iterations or self.rare)

    def restarted_by(self, address: int, found: Span | None) -> tuple[Span, ...]:
        """The code whose visits count afresh after this instruction."""
        if body := self.iterations.get(address):
            return (body,)
        # Inside such a loop, what looks like the end of another may be a block that was moved out of line.
        if holds(self.iterations.values(), address):
            return ()
        spans = self.loops.get(address, (found,) if found else ())
        return tuple(piece for span in spans for piece in self._without_rare(span) if piece[0] < piece[1])

    def _without_rare(self, span: Span) -> Iterable[Span]:
        start, end = span
        for first, last in self.rare:
            if first < end and start < last:
                yield start, first
                start = last
        yield start, end


def holds(spans: Iterable[Span], address: int) -> bool:
    return any(start <= address < end for start, end in spans)


def spans_of(instructions: Iterable[Instruction]) -> tuple[Span, ...]:
    listed = [*instructions]
    starts, ends = {each.address for each in listed}, {each.address + each.size for each in listed}
    return tuple(zip(sorted(starts - ends), sorted(ends - starts), strict=False))
