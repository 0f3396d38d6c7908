"""Searches for the cheapest clean version of one stretch of code."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from random import Random

from leaksim.rewriter.effects import mask_of
from leaksim.rewriter.isa.base import Gap, Isa
from leaksim.rewriter.listing import Line, Statement, liveness
from leaksim.rewriter.search import moves
from leaksim.rewriter.search.moves import Lines
from leaksim.rewriter.search.prices import Prices
from leaksim.rewriter.search.regroup import last_term, regrouped
from leaksim.rewriter.search.trials import Leak, Trials

_EPSILON = 1e-3
_REGROUPINGS = 120
_MOST_SPARES = 3
_EARLIER_GAPS = 3
_MOST_WAYS_AROUND = 8
_NEARBY = 8
_MOST_IN_A_ROW, _BEAM, _WORSE_ON_THE_WAY = 4, 2, 2.0


@dataclass(frozen=True)
class Candidate:
    lines: Lines
    cost: float
    """Of its leaks: about the number of instructions that would clear them."""
    leaks: list[Leak]
    price: float
    """Its cycles, and a little for each edit."""
    live_out: int

    @cached_property
    def live(self) -> list[int]:
        return liveness(self.lines, self.live_out)

    @cached_property
    def troubles(self) -> list[int]:
        """The positions of transitions that leak, and of what was inserted against others."""
        leaking = {min(leak.position, len(self.lines) - 1) for leak in self.leaks if not leak.is_value}
        return [n for n, line in enumerate(self.lines) if line.added or n in leaking]

    @property
    def rank(self) -> tuple[float, float]:
        return round(self.cost, 2), self.price


class StretchSearch:
    def __init__(
        self, trials: Trials, isa: Isa, prices: Prices, live_out: int, mentioned: int, random: Random
    ) -> None:
        self._trials, self._isa, self._prices, self._live_out, self._random = (
            trials,
            isa,
            prices,
            live_out,
            random,
        )
        self._held = [register for register in isa.pool if mask_of(register) & mentioned]
        self._pool = list(dict.fromkeys([*self._held, *isa.pool]))
        self._hopeless: set[tuple[Statement, frozenset[str]]] = set()

    def judged(self, lines: Lines, limit: float = math.inf, price: float | None = None) -> Candidate:
        cost, leaks = self._trials.leakage(lines, limit + _EPSILON)
        return Candidate(
            lines, cost, leaks, self._prices.of(lines) if price is None else price, self._live_out
        )

    def without_bare_values(self, best: Candidate) -> Candidate:
        """Values come first, or the search would chase the transitions that they cause."""
        tried: set[Line] = set()
        while bare := [n for n in _bare(best) if best.lines[n] not in tried]:
            tried.add(best.lines[bare[0]])
            start, position = best, bare[0]
            if not self._isa.as_binary(start.lines[position].form):
                continue
            last = last_term(start.lines, self._live_out, position, self._isa, self._random)
            for count in range(_MOST_SPARES + 1 if last > position else 0):
                roomy = count and moves.with_spares(start.lines, start.live, position, last, count, self._isa)
                if (
                    roomy is None
                    or (best := self._regrouped(start, position, roomy or start.lines)) is not start
                ):
                    break
        return best

    def _regrouped(self, start: Candidate, bare: int, given: Lines) -> Candidate:
        best, seen = start, set()
        position = next(n for n, line in enumerate(given) if line is start.lines[bare])
        for _ in range(_REGROUPINGS):
            lines = regrouped(given, self._live_out, position, self._isa, self._random)
            if lines and (key := tuple(line.form for line in lines)) not in seen:
                seen.add(key)
                new = self.judged(lines)
                if new.cost < math.inf and len(_bare(new)) < len(_bare(start)):
                    best = min(best, new, key=lambda each: (len(_bare(each)), each.cost + each.price))
        return best

    def split(self, best: Candidate) -> Candidate:
        """Takes apart the multiple transfers that leak, so that something can come between their words."""
        lines = best.lines
        for position in sorted({leak.position for leak in best.leaks if not leak.is_value}, reverse=True):
            if position < len(best.lines):
                lines = moves.split(lines, liveness(lines, self._live_out), position, self._isa) or lines
        return best if lines is best.lines else self.judged(lines)

    def annealed(self, start: Candidate, steps: int, weight: float, heat: float) -> Candidate:
        """Tries free edits near the leaks. `weight` turns their cost into cycles, and so does `heat`."""
        best = current = start
        random = self._random.random
        for step in range(steps):
            if not current.troubles:
                break
            lines = self._neighbour(current)
            if lines is None:
                continue
            tolerance = -heat * (1 - 0.85 * step / steps) * math.log(1 - random())
            price = self._prices.of(lines)
            limit = current.cost + (current.price - price + tolerance) / weight
            if limit >= 0 and (new := self.judged(lines, limit, price)).cost < math.inf:
                current = new
                if weight * new.cost + new.price < weight * best.cost + best.price:
                    best = new
        return best

    def _neighbour(self, current: Candidate) -> Lines | None:
        lines, isa, random = current.lines, self._isa, self._random
        draw, last = random.random(), len(lines) - 1
        trouble = random.choice(current.troubles) if random.random() < 0.9 else random.randint(0, last)
        near = min(max(trouble + random.choice((-2, -1, -1, -1, 0, 0, 0, 0, 1)), 0), last)
        line = lines[near]
        if draw < 0.62:
            other = min(max(near + random.choice((-1, 1)) * (1 + int(random.expovariate(0.3))), 0), last)
            start, end = (near, other) if draw < 0.36 else (other, near)
            return moves.moved(lines, current.live, start, end, isa.sp)
        if line.form.idle and not line.form.pinned and draw < 0.85:
            return lines[:near] + lines[near + 1 :]
        if draw < 0.78:
            return moves.replaced(lines, near, isa.commuted(line.form))
        if draw < 0.8:
            return moves.without_flags(lines, current.live, near, isa)
        return self._renamed(current, near)

    def _renamed(self, current: Candidate, position: int) -> Lines | None:
        form, random = current.lines[position].form, self._random
        of_result = random.random() < 0.7
        own = [r for r in self._pool if mask_of(r) & (form.writes if of_result else form.reads)]
        if not own:
            return None
        one = random.choice(own)
        others = [register for register in self._pool if len(register) == len(one) and register != one]
        dead = [register for register in others if not mask_of(register) & current.live[position + 1]]
        other = random.choice(dead if dead and random.random() < 0.7 else others)
        return moves.renamed(current.lines, current.live, position - (not of_result), one, other, self._isa)

    def filled(self, best: Candidate, first: int = 0, spared: int = -1) -> Candidate:
        """Clears each leak in turn, from position `first` to all but the last `spared` lines."""
        position = first
        while ahead := [
            k.position
            for k in best.leaks
            if not k.is_value and position <= k.position < len(best.lines) - spared
        ]:
            position = min(ahead)
            new = self._best_filler(best, position)
            if new is None and spared < 0:
                new = self._best_way_around(best, position) or self._last_resort(best, position)
            best, position = (best, position + 1) if new is None else (new, position)
        return best

    def _last_resort(self, start: Candidate, position: int) -> Candidate | None:
        """A dearer filler, or several in a row for a component that remembers more than one value."""
        origin = start.lines[min(position, len(start.lines) - 1)].origin
        trouble = origin, frozenset(leak.component for leak in start.leaks if leak.position == position)
        if trouble in self._hopeless:
            return None
        if best := self._best_filler(start, position, is_rare=True):
            return best
        beam, gap = [start], min(position, len(start.lines) - start.lines[-1].form.pinned)
        for _ in range(_MOST_IN_A_ROW):
            longer = (
                self.judged(lines, start.cost + _WORSE_ON_THE_WAY)
                for each in beam
                for grown in [len(each.lines) - len(start.lines)]
                for is_rare in (False, True)
                for lines in self._insertions(each, position + grown, gap + grown, is_rare=is_rare)
            )
            # The cheapest of each outcome goes on.
            outcomes = {new.rank[0]: new for new in sorted(longer, key=lambda new: -new.price)}
            beam = [outcomes[cost] for cost in sorted(outcomes)[:_BEAM] if cost < math.inf]
            if beam and beam[0].rank[0] < start.rank[0]:
                return beam[0]
        self._hopeless.add(trouble)
        return None

    def _best_filler(self, start: Candidate, position: int, *, is_rare: bool = False) -> Candidate | None:
        best, lowest = None, math.inf
        enough = start.cost - 0.75 - 0.25 * sum(leak.position == position for leak in start.leaks) + _EPSILON
        for gap in range(min(position, len(start.lines) - start.lines[-1].form.pinned), -1, -1):
            for lines in self._insertions(start, position, gap, is_rare=is_rare):
                price = self._prices.of(lines)
                added = max(price - start.price, _EPSILON)
                new = self.judged(lines, start.cost - max(added / lowest, 0.2), price)
                if new.cost < start.cost and added / (start.cost - new.cost) < lowest:
                    best, lowest = new, added / (start.cost - new.cost)
                    if new.cost <= enough and added < self._prices.cheapest + 0.5:
                        return best
            if best or gap <= position - _EARLIER_GAPS or (gap and start.lines[gap - 1].form.pinned):
                break
        return best

    def _insertions(self, start: Candidate, position: int, at: int, *, is_rare: bool) -> Iterator[Lines]:
        lines, live = start.lines, start.live[at]
        victim = lines[min(position, len(lines) - 1)]
        dead = [register for register in self._pool if not mask_of(register) & live]
        dead.sort(key=lambda register: not mask_of(register) & victim.form.writes)
        gap = Gap(victim.form, dead, self._held, live, [line.form for line in lines[:at][-_NEARBY:]])
        may_wipe = at == position < len(lines) and not victim.form.volatile and not victim.form.idle
        wipes = self._isa.wipes(gap) if may_wipe and not is_rare else ()
        fillers = self._isa.rare_fillers(gap) if is_rare else self._isa.fillers(gap)
        for is_wipe, texts in chain(((True, t) for t in wipes), ((False, t) for t in fillers)):
            # A wipe runs only if the store does, whose address may otherwise be no address at all.
            conditions = [None] * (len(texts) - 1) + [
                victim.form.condition if is_wipe and "=" not in texts[-1] else None
            ]
            kept = live & ~victim.form.overwrites if is_wipe else live
            forms = [
                form
                for form in map(self._isa.idle, texts, conditions)
                if form and not form.writes & (kept if form.may_skip else live)
            ]
            added = [Line(form, victim.origin, True) for form in forms]
            if len(forms) == len(texts) and not any(line.is_forbidden for line in added):
                yield [*lines[:at], *added, *lines[at:]]

    def _best_way_around(self, start: Candidate, position: int) -> Candidate | None:
        """For a leak that nothing in front of it clears."""
        if position >= len(start.lines):
            return None
        renamings = (self._renamed(start, position) for _ in range(4 * _MOST_WAYS_AROUND))
        ways = [
            moves.split(start.lines, start.live, position, self._isa),
            moves.replaced(start.lines, position, self._isa.commuted(start.lines[position].form)),
            *sorted(
                islice(filter(None, renamings), _MOST_WAYS_AROUND), key=lambda lines: self.judged(lines).cost
            )[:2],
            *moves.detours(start.lines, start.live, position, self._isa),
        ]
        stuck = {leak.component for leak in start.leaks if leak.position == position and not leak.is_value}
        best = start
        for new in map(self.judged, filter(None, ways)):
            grown = len(new.lines) - len(start.lines)
            is_moved = grown or not stuck <= {
                leak.component for leak in new.leaks if leak.position == position
            }
            if new.cost < math.inf and is_moved and (best is start or new.price < best.price):
                spared = max(len(start.lines) - position - 3, 0)
                best = min(best, self.filled(new, position, spared), key=lambda each: each.rank)
        return best if best.rank[0] < start.rank[0] else None

    def cleared(self, start: Candidate, position: int, component: str) -> Candidate:
        """For a leak too rare for these traces: puts a constant into what the component remembers."""
        victim, options = start.lines[position], []
        holders = self._trials.holders(victim.form, component)
        for is_rare in (False, True):
            for lines in self._insertions(start, position, position, is_rare=is_rare):
                *_, filler = lines[: position + len(lines) - len(start.lines)]
                read = {number for instruction in filler.form.lifted for number in instruction.reads}
                if read <= {self._isa.sp} and holders <= self._trials.holders(filler.form, component):
                    at = lines.index(filler, position)
                    # Pinned, since nothing here shows that it is needed.
                    lines[at] = filler._replace(form=replace(filler.form, pinned=True), clears=component)
                    options.append(self.judged(lines))
        return min(options, key=lambda each: each.rank, default=start)

    def rephrased(self, start: Candidate, position: int) -> Candidate:
        """For such a leak that a constant did not clear, and that so lies within the instruction."""
        ways = map(self.judged, moves.detours(start.lines, start.live, position, self._isa))
        best = min(ways, key=lambda each: each.rank, default=start)
        return best if best.cost < math.inf else start

    def pruned(self, best: Candidate) -> Candidate:
        """Takes out what turns out not to be needed, and notes what the rest clears."""
        for position in range(len(best.lines) - 1, -1, -1):
            line = best.lines[position]
            if line.form.idle and not line.form.pinned:
                new = self.judged(best.lines[:position] + best.lines[position + 1 :])
                if new.cost <= best.cost + _EPSILON:
                    best = new
                else:
                    known = {(k.position - (k.position > position), k.component) for k in best.leaks}
                    names = dict.fromkeys(
                        k.component for k in new.leaks if (k.position, k.component) not in known
                    )
                    best.lines[position] = line._replace(clears=", ".join(islice(names, 3)))
        return best

    def tidied(self, best: Candidate) -> Candidate:
        """Undoes the free edits that nothing needs."""
        for _ in range(3):
            start = best
            for position in range(len(start.lines)):
                for lines in filter(
                    None, self._undoings(best, position) if position < len(best.lines) else ()
                ):
                    price = self._prices.of(lines)
                    if (
                        price < best.price - _EPSILON
                        and (new := self.judged(lines, best.cost, price)).cost < math.inf
                    ):
                        best = new
                        break
            if best is start:
                break
        return best

    def _undoings(self, start: Candidate, position: int) -> Iterator[Lines | None]:
        lines, live, isa = start.lines, start.live, self._isa
        form, origin, added, _ = lines[position]
        if added:
            return
        parts = [n for n, line in enumerate(lines) if line.origin is origin and not line.added]
        if len(parts) > 1:
            is_whole = parts == list(range(position, position + len(parts)))
            yield (
                [*lines[:position], Line(origin.form, origin), *lines[parts[-1] + 1 :]]
                if is_whole and self._is_split(start, parts)
                else None
            )
            return
        if form is not origin.form:
            yield moves.replaced(lines, position, isa.commuted(form))
            own, old = (
                next((r for r in self._pool if mask_of(r) & f.writes), None) for f in (form, origin.form)
            )
            yield (
                moves.renamed(lines, live, position, own, old, isa)
                if own and old and own != old and len(own) == len(old)
                else None
            )
            if (
                isa.without_flags(origin.form) is form
                and not origin.form.writes & ~form.writes & live[position + 1]
            ):
                yield moves.replaced(lines, position, origin.form)
        for other, line in enumerate(lines):
            if line.origin.number == origin.number - 1 and other != position - 1:
                yield moves.moved(lines, live, position, other + (other < position), isa.sp)

    def _is_split(self, start: Candidate, parts: Sequence[int]) -> bool:
        """Whether these lines are still just as splitting their origin gave them."""
        origin = start.lines[parts[0]].origin
        texts = sorted(start.lines[n].form.plain for n in parts)
        ways = (
            [self._isa.form(text, origin.form.condition) for text in way]
            for way in self._isa.split(origin.form)
        )
        return any(sorted(form.plain for form in way if form) == texts for way in ways)


def _bare(candidate: Candidate) -> list[int]:
    return sorted(
        {leak.position for leak in candidate.leaks if leak.is_value and leak.position < len(candidate.lines)}
    )
