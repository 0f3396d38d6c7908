"""Goes over the whole program, stretch by stretch, until no leak is left that an edit can remove."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from random import Random
from typing import TypeAlias

from leaksim.rewriter.check.symbolic import computes_the_same
from leaksim.rewriter.flow import FlowGraph
from leaksim.rewriter.guards import guard_accesses, treat_as_device
from leaksim.rewriter.isa.arm import ArmIsa
from leaksim.rewriter.isa.base import Isa
from leaksim.rewriter.isa.riscv import RiscvIsa, widened
from leaksim.rewriter.listing import Block, Line, Unit
from leaksim.rewriter.outside import reserved_by
from leaksim.rewriter.program import Assembly
from leaksim.rewriter.search.prices import Prices
from leaksim.rewriter.search.route import routes_of
from leaksim.rewriter.search.stretch import Candidate, StretchSearch
from leaksim.rewriter.search.traces import distinct_paths
from leaksim.rewriter.search.trials import Stretch, Trials
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.leak.selectors import words_of
from leaksim.target.lift.ir import Flow

Leaking: TypeAlias = set[tuple[Line, str]]
"""Lines, each with a component."""

_STRETCH = 48
_MOST_SWEEPS = 8
_STEPS = (25_000, 200_000)
"""Of annealing in the first sweep, for a gadget and for a cipher. They go where they can save most cycles."""
_STEPS_PER_LEAK = (40, 1000)
LONGEST_GADGET = 2000
_COLD, _WARM, _HOT = 0.02, 0.2, 0.3
"""By how many instructions a step may typically make things worse."""


def _is_sound(old: Sequence[Line], new: Sequence[Line], live_out: int, isa: Isa) -> bool:
    return not any(line.is_forbidden for line in new) and computes_the_same(old, new, live_out, isa)


class Editor:
    def __init__(
        self, simulator: Simulator, assembly: Assembly, graph: FlowGraph, order: int, seed: int
    ) -> None:
        guard_accesses(simulator, graph, seed)
        paths = distinct_paths(simulator, seed)
        core, entry = simulator.harness.setup.image.core, simulator.harness.call_plan.calls[-1].target & ~3
        reserved = reserved_by(assembly)
        self._isas: dict[bool, Isa] = {}
        for thumb in {block.function.thumb for block in graph.blocks}:
            self._isas[thumb] = (
                ArmIsa(core, entry, thumb, reserved) if core.is_arm else RiscvIsa(core, entry, reserved)
            )
        self._graph, self._model, self._random = graph, simulator.model, Random(seed)
        self._nops = {thumb: isa.nop for thumb, isa in self._isas.items()}
        nop = next(iter(self._nops.values()))
        self._prices = Prices(simulator.model, nop)
        self._pads = self._add_pads(assembly.units, {address for path in paths for address in path})
        routes = routes_of(paths, graph.blocks, self._pads, simulator.program)
        self._trials = Trials(simulator, routes, nop.lifted[0], order, seed)
        self._steps = _STEPS[len(paths[0]) > LONGEST_GADGET]
        self._stuck: set[tuple[int, str]] = set()
        self._attempts = Counter[tuple[int, str]]()
        self._sweeps = 0
        self._cut()
        for line in self._trials.survey():
            treat_as_device(line.form)

    def _add_pads(self, units: Sequence[Unit], ran: set[int]) -> dict[Block, Block]:
        """An empty block after each branch in whose shadow the model looks."""
        pads = {}
        for section in (section for unit in units for section in unit.sections):
            for position, block in reversed(list(enumerate(section))):
                last = block.statements[-1] if isinstance(block, Block) else None
                if (
                    isinstance(block, Block)
                    and last
                    and last.form.flow is not Flow.NEXT
                    and ran & set(last.addresses)
                ):
                    words = words_of(last.form.lifted[-1])
                    has_shadow = any(
                        take.shadow for part in self._model.enabled for take in part.takes(words)
                    )
                    onward = self._graph.onward(block)
                    is_timed = any(other.is_timed for other in (block, *onward))
                    if has_shadow and not is_timed and not last.form.text.startswith(("tbb", "tbh")):
                        pads[block] = Block([], [], block.function)
                        # A branch that skips nothing must not start to, since its outcome may depend on data.
                        skips_nothing = len(onward) == 2 and onward[0] is onward[1] and onward[0] in section
                        section.insert(
                            section.index(onward[0]) if skips_nothing else position + 1, pads[block]
                        )
        return pads

    def _cut(self) -> None:
        for block, pad in self._pads.items():
            after = pad.lines or self._graph.following.get(block, pad).lines
            if shadow := [instruction for line in after for instruction in line.form.lifted][:1]:
                self._trials.shadows[block.lines[-1].form.lifted[-1].address] = shadow[0]
        self._trials.cut(_STRETCH, self._sweeps % 2 * _STRETCH // 2)

    def edit(
        self, found: Leaking, faint: Leaking, accepted: Leaking, advance: Callable[[float], None]
    ) -> bool:
        """Takes what a whole run found in the code as it is, and returns whether anything changed."""
        before = [block.lines for block in self._graph.blocks] + [pad.lines for pad in self._pads.values()]
        is_first = not self._sweeps
        seen = self._seen()
        # The test of each bit also objects to values whose weight shows nothing.
        harmless = {place for place, is_value in seen.items() if is_value} - found
        if rulings := dict.fromkeys(found - seen.keys(), True) | dict.fromkeys(accepted | harmless, False):
            self._trials.survey(rulings)
        if not is_first:
            stuck = {(line, name) for line, name in faint if (line.origin.number, name) in self._stuck}
            self._clear_unseen(found - self._seen().keys() | stuck)
        if is_first:
            self._prepare_layout()
        for sweep in range(_MOST_SWEEPS):
            effort = (1.0, 0.25, 0.0)[min(sweep, 2)] if is_first else 0.0
            if not self._sweep(effort, lambda done: advance(1 - (1 - done / 2) / 2**sweep)):  # noqa: B023
                break
        if is_first:
            self._remove_pads()
        return before != [block.lines for block in self._graph.blocks] + [
            pad.lines for pad in self._pads.values()
        ]

    def _seen(self) -> dict[tuple[Line, str], bool]:
        """What leaked at the last survey, and whether as a value."""
        return {
            (stretch.lines[leak.position], leak.component): leak.is_value
            for stretch in self._trials.stretches
            for leak in set().union(*stretch.leaks.values())
        }

    def _clear_unseen(self, unseen: Leaking) -> None:
        """The prover finds leaks through values that never vary in the search's traces."""
        self._attempts.update((line.origin.number, name) for line, name in unseen)
        unseen = {(line, name) for line, name in unseen if self._attempts[line.origin.number, name] <= 2}
        for stretch in self._trials.stretches:
            places = [
                (n, name) for line, name in unseen for n, own in enumerate(stretch.lines) if own == line
            ]
            places = [(n, name) for n, name in places if self._trials.holders(stretch.lines[n].form, name)]
            if not places or stretch.block.is_timed:
                continue
            live_out = self._trials.focus(stretch, ())
            search, isa = self._search(stretch, live_out), self._isas[stretch.block.function.thumb]
            best = search.judged(list(stretch.lines))
            for position, name in sorted(dict(sorted(places)).items(), reverse=True):
                if self._attempts[best.lines[position].origin.number, name] == 1:
                    best = search.cleared(best, position, name)
                else:
                    best = search.rephrased(best, position)
            if _is_sound(stretch.lines, best.lines, live_out, isa):
                self._trials.adopt(stretch, best.lines)
        if unseen:
            self._cut()
            self._trials.survey()

    def _search(self, stretch: Stretch, live_out: int) -> StretchSearch:
        function = stretch.block.function
        isa = self._isas[function.thumb]
        return StretchSearch(self._trials, isa, self._prices, live_out, function.mentioned, self._random)

    def _prepare_layout(self) -> None:
        """Frees the search from what it cannot see: the shadows of branches, and how instructions align."""
        follows_alignment = not self._simulator_is_arm and "next-size" in repr(self._model.values)
        if not (self._pads or follows_alignment):
            return
        for block, pad in self._pads.items():
            pad.lines = (
                []
                if block.function.frozen
                else [Line(self._nops[block.function.thumb], block.statements[-1], True, "branch-shadow")]
            )
        if follows_alignment:
            for stretch in self._trials.stretches:
                for statement in stretch.block.statements:
                    statement.form = widened(statement.form)
                stretch.block.lines = [line._replace(form=line.origin.form) for line in stretch.block.lines]
        self._cut()
        self._trials.survey()

    @property
    def _simulator_is_arm(self) -> bool:
        return next(iter(self._isas.values())).core.is_arm

    def _leaks(self, stretch: Stretch) -> set[tuple[int, str]]:
        found = (leak for leaks in stretch.leaks.values() for leak in leaks)
        return {(stretch.lines[leak.position].origin.number, leak.component) for leak in found}

    def _sweep(self, effort: float, advance: Callable[[float], None]) -> bool:
        """Returns whether there was anything to do. It starts and ends with a survey at hand."""
        trials, is_first = self._trials, not self._sweeps
        troubles = {
            stretch: len({number for number, _ in self._leaks(stretch) - self._stuck})
            + sum(line.form.idle for line in stretch.lines) * bool(effort)
            for stretch in trials.stretches
        }
        chosen = [stretch for stretch in trials.stretches if troubles[stretch]]
        if not chosen:
            return False
        trials.prepare(chosen)
        total = sum(troubles[stretch] * len(stretch.visits) for stretch in chosen)
        for n, stretch in enumerate(chosen):
            advance(n / len(chosen))
            per_leak = min(
                max(self._steps * len(stretch.visits) / total, _STEPS_PER_LEAK[0]), _STEPS_PER_LEAK[1]
            )
            live_out = trials.focus(stretch, chosen[n + 1 :] if is_first else ())
            self._improve(stretch, live_out, round(effort * per_leak * troubles[stretch]))
        self._sweeps += 1
        self._cut()
        trials.survey()
        return True

    def _improve(self, stretch: Stretch, live_out: int, steps: int) -> None:
        unit, isa = self._prices.cheapest, self._isas[stretch.block.function.thumb]
        search = self._search(stretch, live_out)
        start = search.judged(list(stretch.lines))
        base = search.split(search.without_bare_values(start))
        # A descent makes few edits, which are easy to review. Annealing must do better to replace them.
        best = search.pruned(search.filled(search.annealed(base, steps // 8, unit, _COLD * unit)))
        if steps and any(line.form.idle for line in best.lines):
            other = best if self._sweeps else search.annealed(base, steps * 5 // 8, unit, _HOT * unit)
            other = search.annealed(search.pruned(search.filled(other)), steps // 4, 1.2 * unit, _WARM * unit)
            best = min(best, search.pruned(search.filled(other)), key=lambda each: each.rank)
        best = search.pruned(search.tidied(best))

        def is_proved(new: Candidate) -> bool:
            if stretch.block.is_timed and self._prices.cycles(new.lines) != self._prices.cycles(start.lines):
                return False
            return _is_sound(stretch.lines, new.lines, live_out, isa)

        def plainer() -> Iterator[Candidate]:
            """One step that cannot be proved spoils a version, so these take fewer kinds of step."""
            yield from (search.pruned(search.filled(each)) for each in (base, search.split(start), start))
            yield search.tidied(search.annealed(start, steps, unit, _WARM * unit))

        if best.rank < start.rank:
            best = next(filter(is_proved, chain([best], plainer())), start)
        if best.rank < start.rank:
            self._trials.adopt(stretch, best.lines)
        else:
            best = start
        if self._sweeps:
            self._stuck |= {
                (best.lines[k.position].origin.number, k.component)
                for k in best.leaks
                if k.position < len(best.lines)
            }

    def _remove_pads(self) -> None:
        """Keeps those near which something would leak without them."""
        padded = {block: pad.lines for block, pad in self._pads.items() if pad.lines}
        if not padded:
            return
        known = set().union(*map(self._leaks, self._trials.stretches))
        needed: set[Block] = set()
        for _ in range(3):
            for block, lines in padded.items():
                self._pads[block].lines = lines if block in needed else []
            self._cut()
            self._trials.survey()
            worse = {stretch.block for stretch in self._trials.stretches if self._leaks(stretch) - known}
            if not worse:
                return
            own = worse & padded.keys() - needed
            needed |= own or {block for block in padded if worse & set(self._graph.onward(block))}
        for block, lines in padded.items():
            self._pads[block].lines = lines
        self._cut()
        self._trials.survey()
