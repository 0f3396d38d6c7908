"""Says what became of each instruction, and why."""

from __future__ import annotations

from collections import Counter
from difflib import SequenceMatcher
from pathlib import PurePath

from leaksim.rewriter.listing import Block, Line, Statement


def place_of(statement: Statement) -> str:
    location = statement.location
    if location is None or location.file is None:
        return ""
    return PurePath(location.file).name + f":{location.line}" * bool(location.line)


def edits_of(block: Block) -> list[str | None]:
    """For each line, a word for its edit."""
    numbers = [-1 if line.added else line.origin.number for line in block.lines]
    matcher = SequenceMatcher(
        None, [statement.number for statement in block.statements], numbers, autojunk=False
    )
    in_place = {start + n for _, start, size in matcher.get_matching_blocks() for n in range(size)}
    parts = Counter(numbers)
    return [_edit(line, parts[line.origin.number], n in in_place) for n, line in enumerate(block.lines)]


def _edit(line: Line, parts: int, is_in_place: bool) -> str | None:
    form, old = line.form, line.origin.form
    if line.added:
        return "inserted" if form.idle else "rewritten"
    if form is old:
        return None if is_in_place else "moved"
    if parts > 1:
        return "split"
    if sorted(form.plain.replace(",", "").split()) == sorted(old.plain.replace(",", "").split()):
        return "swapped" if form.writes == old.writes else "renamed"
    return "renamed" if form.plain.split()[0] == old.plain.split()[0] else "rewritten"


def notes_of(block: Block) -> list[str]:
    """A comment for each line: its source, and for an edit the leak that it is for."""
    if not block.is_edited:
        return [place_of(line.origin) for line in block.lines]
    leaking = [statement for statement in block.statements if statement.leaks]
    notes = []
    for line, edit in zip(block.lines, edits_of(block), strict=True):
        cause = min(
            leaking, key=lambda statement: abs(statement.number - line.origin.number), default=line.origin
        )
        place = place_of(line.origin) or block.function.name
        if edit is None:
            notes.append(place_of(line.origin))
        elif line.clears:
            notes.append(f"repair: clears {line.clears} for {place}")
        else:
            leak = ", ".join(cause.leaks[:2]) or "a transition that other edits made"
            elsewhere = f" at {place_of(cause)}" * (place_of(cause) not in (place, ""))
            notes.append(f"repair: {place} {edit}, against {leak}{elsewhere}")
    return notes
