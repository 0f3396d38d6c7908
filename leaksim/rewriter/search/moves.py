"""The edits that cost nothing. Each gives new lines that compute the same, or None."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from leaksim.rewriter.effects import ANYWHERE, NZCV, Reach, mask_of, union
from leaksim.rewriter.isa.base import Isa, Register
from leaksim.rewriter.listing import Form, Line

Lines = list[Line]


def with_form(line: Line, form: Form) -> Line:
    """The original form takes the place of its equal, so that an edit can be undone."""
    original = line.origin.form
    is_original = not line.added and form.plain == original.plain
    return Line(original if is_original else form, line.origin, line.added, line.clears)


def replaced(lines: Lines, position: int, form: Form | None) -> Lines | None:
    return (
        None
        if form is None
        else [*lines[:position], with_form(lines[position], form), *lines[position + 1 :]]
    )


def moved(lines: Lines, live: Sequence[int], start: int, end: int, sp: int) -> Lines | None:
    """Takes a line from one position to another, together with those between that depend on it."""
    step = 1 if end > start else -1
    carried: Lines = []
    passed: Lines = []
    spans: list[Reach] = []
    reads = writes = needed = 0
    for position in range(start, end + step, step):
        form = lines[position].form
        if form.pinned:
            return None
        # What lies below the stack pointer may be lost at any time.
        own = (ANYWHERE,) if form.volatile or form.writes >> sp & 1 else form.spans
        # Two writes may change places if nothing reads the later one.
        overwritten = form.writes & (writes & live[position + 1] if step > 0 else needed)
        depends = position == start or form.reads & writes or form.writes & reads or overwritten
        if depends or (own and any(span.clashes(other) for span in own for other in spans)):
            carried.append(lines[position])
            reads, writes, needed = (
                reads | form.reads,
                writes | form.writes,
                needed | form.writes & live[position + 1],
            )
            spans += own
        else:
            passed.append(lines[position])
    if not passed:
        return None
    low, high = sorted((start, end))
    return [*lines[:low], *(passed + carried)[::step], *lines[high + 1 :]]


def renamed(
    lines: Lines, live: Sequence[int], position: int, one: Register, other: Register, isa: Isa
) -> Lines | None:
    """Exchanges two registers just after a line, as far back and ahead as either holds something."""
    both = mask_of(one + other)

    def boundary(at: int, step: int) -> tuple[int, Form | None] | None:
        """The nearest instruction between whose reads and writes both are dead."""
        while 0 <= at < len(lines):
            form = lines[at].form
            if not live[at + 1] & ~form.writes & both and (
                new := isa.exchanged(form, one, other, reads=step > 0, writes=step < 0)
            ):
                return at, new
            if not form.plain and (form.reads | form.writes) & both:
                return None
            at += step
        return None if live[max(at, 0)] & both else (at, None)

    if not (first := boundary(position, -1)) or not (last := boundary(position + 1, 1)):
        return None
    new = list(lines)
    for at in range(max(first[0], 0), min(last[0] + 1, len(lines))):
        form = first[1] if at == first[0] else last[1] if at == last[0] else None
        form = form or isa.exchanged(lines[at].form, one, other, reads=True, writes=True)
        if form is None:
            return None
        new[at] = lines[at] if form is lines[at].form else with_form(lines[at], form)
    return new


def without_flags(lines: Lines, live: Sequence[int], position: int, isa: Isa) -> Lines | None:
    form = lines[position].form
    is_unread = form.writes & NZCV and not form.writes & NZCV & live[position + 1]
    return replaced(lines, position, isa.without_flags(form)) if is_unread else None


def substituted(
    lines: Lines, live: Sequence[int], position: int, forms: Sequence[Form] | None, *, adds: bool
) -> Lines | None:
    """Several forms in place of one, unless they change flags that are needed."""
    line = lines[position]
    if not forms or any(form.writes & ~line.form.writes & NZCV & live[position + 1] for form in forms):
        return None
    new = [Line(form, line.origin, line.added or adds) for form in forms]
    return (
        None if any(each.is_forbidden for each in new) else [*lines[:position], *new, *lines[position + 1 :]]
    )


def split(lines: Lines, live: Sequence[int], position: int, isa: Isa) -> Lines | None:
    form = lines[position].form
    for texts in () if form.idle else isa.split(form):
        forms = [new for text in texts if (new := isa.form(text, form.condition))]
        if len(forms) == len(texts) and (new_lines := substituted(lines, live, position, forms, adds=False)):
            return new_lines
    return None


def _spilling(spares: Sequence[Register], isa: Isa) -> tuple[list[str], list[str]]:
    size = isa.reserved.red_zone
    save, restore = ([isa.move_stack(-size)], [isa.move_stack(size)]) if size else ([], [])
    for before, after in map(isa.spill, spares):
        save, restore = save + before, after + restore
    return save, restore


def with_spares(
    lines: Lines, live: Sequence[int], first: int, last: int, count: int, isa: Isa
) -> Lines | None:
    """Frees registers as wide as the first line's result, up to the last line. They wait on the stack."""
    inside = lines[first : last + 1]
    used = union(line.form.reads | line.form.writes for line in inside)
    width = max((len(r) for r in isa.pool if mask_of(r) & inside[0].form.writes), default=1)
    spares = [r for r in isa.pool if len(r) == width and mask_of(r) & live[first] and not mask_of(r) & used]
    save, restore = map(isa.forms, _spilling(spares[:count], isa))
    if len(spares) < count or not save or not restore:
        return None
    lowered = isa.reserved.red_zone + count * (4 * width if isa.core.is_arm else 16)
    new = [*lines[:first], *(Line(form, inside[0].origin, True) for form in save)]
    for line in inside:
        form = isa.rebased(line.form, lowered) if line.form.reads >> isa.sp & 1 else line.form
        if form is None or form.pinned or form.writes >> isa.sp & 1:
            return None
        new.append(line if form is line.form else with_form(line, form))
    return [*new, *(Line(form, inside[-1].origin, True) for form in restore), *lines[last + 1 :]]


def detours(lines: Lines, live: Sequence[int], position: int, isa: Isa) -> Iterator[Lines]:
    """Ways around a leak inside one instruction, such as a result that replaces its own operand."""
    form = lines[position].form
    if not form.plain or form.idle or form.may_skip or form.pinned:
        return
    used = form.reads | form.writes
    results = [register for register in isa.pool if mask_of(register) & form.writes & form.reads]
    width = len(results[0]) if results else 1
    others = [register for register in isa.pool if len(register) == width and not mask_of(register) & used]
    dead = [register for register in others if not mask_of(register) & live[position + 1]]
    for spare in dead[:2] + others[:1] * (not used >> isa.sp & 1):
        save, restore = ([], []) if spare in dead else _spilling([spare], isa)
        ways = [isa.forms(texts) for texts in isa.unfolded(form, spare)]
        for result in results[:1]:
            aside, back = (
                isa.exchanged(form, result, spare, reads=False, writes=True),
                isa.form(isa.move(result, spare)),
            )
            ways.insert(0, [aside, back] if aside and back and not mask_of(result) & ~form.writes else None)
        around = isa.forms(save), isa.forms(restore)
        for forms in filter(None, ways):
            if around[0] is not None and around[1] is not None:
                yield from filter(
                    None, [substituted(lines, live, position, [*around[0], *forms, *around[1]], adds=True)]
                )
