"""What is live after each block, on every path, whether or not the scenario takes it.

Hand-written functions have conventions of their own, and a compiler may know what a callee leaves alone. So a
function's returns lead to all its callers, and the ABI only stands in for unknown callers and callees.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from leaksim.base.cores import Core
from leaksim.rewriter.effects import EVERYTHING, NZCV, mask_of, union
from leaksim.rewriter.expand.code import COMPUTED_JUMP
from leaksim.rewriter.listing import Align, Block, Data, Function, Label, Unit, liveness
from leaksim.target.lift import registers
from leaksim.target.lift.ir import Flow, Kind


class Convention(NamedTuple):
    arguments: int
    results: tuple[int, int, int]
    """For no result, for one word, and for any."""
    usual_results: int
    """Two words, or one vector."""
    preserved: int


def convention_of(core: Core) -> Convention:
    state = mask_of([*registers.SYSTEM, registers.FPSCR])
    if not core.is_arm:
        arguments = mask_of(range(10, 18))
        preserved = mask_of([2, 3, 4, 8, 9, *range(18, 28)])
        return Convention(arguments, (0, 1 << 10, 3 << 10), 3 << 10, preserved | state)
    arguments = mask_of([*range(4), *registers.VECTOR[:16]])
    preserved = mask_of([*range(4, 12), registers.ARM_SP, *registers.VECTOR[16:32], registers.FLAGS])
    return Convention(arguments, (0, 1, arguments), mask_of([0, 1, *registers.VECTOR[:4]]), preserved | state)


class Outside(NamedTuple):
    """What is known of the world beyond the assembly."""

    result_words: Mapping[str, int]
    """Of compiled functions: 0, 1, or 2 for more."""
    observed: Mapping[str, int]
    """For each function that the scenario calls, the registers that it then reads."""
    is_declared: bool
    """Whether those are all the results."""
    stubbed: Collection[str]


class FlowGraph:
    def __init__(self, units: Sequence[Unit], core: Core, outside: Outside) -> None:
        self._convention, self._outside = convention_of(core), outside
        self._sp = 1 << (registers.ARM_SP if core.is_arm else registers.RISCV_SP)
        self.blocks = [block for unit in units for block in unit.blocks]
        self.following: dict[Block, Block] = {}
        self._targets: dict[Block, Block] = {}
        self._uncertain: set[Block] = set()
        """Those whose branch may reach other code than its target."""
        self._names: dict[Block, set[str]] = defaultdict(set)
        self._exported: set[Block] = set()
        self._pointed_to: set[Block] = set()
        self._members: dict[Function, list[Block]] = defaultdict(list)
        for block in self.blocks:
            self._members[block.function].append(block)
        self._link(units)
        self._freeze_computed_jumps(units)
        self.visible: dict[str, int] = {}
        """For each function that the scenario calls, the registers that its caller may rely on."""
        self._solve()

    def _link(self, units: Sequence[Unit]) -> None:
        labels = {unit: self._labels(unit) for unit in units}
        exported: dict[str, Block] = {}
        for unit in units:
            names = unit.exported & labels[unit].keys()
            exported |= {
                name: labels[unit][name] for name in names if name not in unit.weak or name not in exported
            }
            self._exported |= {labels[unit][name] for name in names}
        replaceable = {*self._outside.stubbed, *(name for unit in units for name in unit.weak)}
        for unit in units:
            known = exported | {name: block for name, block in labels[unit].items() if name not in unit.weak}
            for item in (item for section in unit.sections for item in section):
                if isinstance(item, Data) and item.names in known:
                    self._pointed_to.add(known[item.names])
                for form in (line.form for line in item.lines) if isinstance(item, Block) else ():
                    target = known.get(form.target or "")
                    assert isinstance(item, Block)
                    if form.flow in (Flow.JUMP, Flow.CALL):
                        self._targets |= {item: target} if target else {}
                        self._uncertain |= {item} if target is None or form.target in replaceable else set()
                    elif target:
                        self._pointed_to.add(target)
                        # An offset may be added to the address of a label, which growing code would miss.
                        is_function = target.function.name == form.target
                        target.function.frozen = target.function.frozen if is_function else COMPUTED_JUMP

    def _freeze_computed_jumps(self, units: Sequence[Unit]) -> None:
        """A distance between labels is a mere number in an object, unless the linker may change it."""
        items = (item for unit in units for section in unit.sections for item in section)
        relocated = {item.names for item in items if isinstance(item, Data) and " - " in item.text}
        for block in filter(_jumps_by_a_distance, self.blocks):
            if not any(self._names[other] & relocated for other in self._members[block.function]):
                block.function.frozen = COMPUTED_JUMP

    def _labels(self, unit: Unit) -> dict[str, Block]:
        labels: dict[str, Block] = {}
        for section in unit.sections:
            pending, previous = [], None
            for item in section:
                if isinstance(item, Label):
                    pending.append(item.name)
                elif isinstance(item, Block):
                    labels |= dict.fromkeys(pending, item)
                    self._names[item].update(pending)
                    self.following |= {previous: item} if previous else {}
                    pending, previous = [], item
                elif not isinstance(item, str | Align):
                    pending, previous = [], None
        return labels

    def onward(self, block: Block) -> list[Block]:
        """Where it may go without a call or a return."""
        last = block.lines[-1].form
        goes_on = last.may_skip or last.flow in (Flow.NEXT, Flow.CALL, Flow.TRAP)
        found = [self.following[block]] if goes_on and block in self.following else []
        target = self._targets.get(block)
        # In a long function, Armv6-M jumps with bl.
        is_inner = (
            target and target.function is block.function and target is not self._members[block.function][0]
        )
        if target and (last.flow is Flow.JUMP or is_inner):
            found.append(target)
        elif last.flow is Flow.JUMP and last.target is None:
            found += self._members[block.function]
        return found

    def _reached(self, entry: Block, *, through_calls: bool = False) -> set[Block]:
        reached, pending = {entry}, [entry]
        while pending:
            block = pending.pop()
            called = [self._targets[block]] if through_calls and block in self._targets else []
            new = {*self.onward(block), *called} - reached
            reached |= new
            pending += new
        return reached

    def _for_unknown_callers(self, entry: Block) -> int:
        arguments, results, usual_results, preserved = self._convention
        names, observed = self._names[entry], self._outside.observed
        wanted = [observed[name] for name in names if name in observed]
        if entry not in self._exported and entry not in self._pointed_to and not wanted:
            return self._sp
        reached = self._reached(entry, through_calls=True)
        forms = [line.form for block in reached for line in block.lines]
        written = union(form.writes for form in forms) | results[2] * bool(reached & self._uncertain)
        live = preserved | union(wanted)
        if entry.function.is_compiled:
            words = max(
                (self._outside.result_words.get(name, 2) for name in names if name[:2] != ".L"), default=2
            )
            # With -mlong-calls GCC calls through a register, yet counts on what the callee spares.
            spared = ~(union(form.writes for form in forms) | NZCV) & EVERYTHING
            return live | results[words] | spared * (entry in self._pointed_to)
        # An argument that is never written may still be the result.
        live |= usual_results
        if entry in self._pointed_to or (wanted and not self._outside.is_declared):
            return live | written | union(form.reads for form in forms)
        # Code that takes something in the flags, against the ABI, may well give something back in them.
        lines = [
            line
            for block in self._members[entry.function]
            for line in block.lines
            if line.form.flow is Flow.NEXT
        ]
        takes_flags = liveness(lines, 0)[0] & NZCV
        return live | (arguments | NZCV * bool(takes_flags)) & written

    def _solve(self) -> None:
        calls = [block for block in self._targets if block.lines[-1].form.flow is Flow.CALL]
        observed = {block for block, names in self._names.items() if names & self._outside.observed.keys()}
        starts = {members[0] for members in self._members.values()}
        entries = {
            *self._exported,
            *observed,
            *(self._pointed_to & starts),
            *(self._targets[b] for b in calls),
        }
        resumed: dict[Block, list[Block]] = defaultdict(list)
        for block in filter(self.following.__contains__, calls):
            resumed[self._targets[block]].append(self.following[block])
        always: dict[Block, int] = defaultdict(int)
        after = {block: self.onward(block) for block in self.blocks}
        owned = set()
        for entry in entries:
            live = self._for_unknown_callers(entry)
            self.visible |= dict.fromkeys(self._names[entry] & self._outside.observed.keys(), live)
            for block in self._reached(entry):
                flow = block.lines[-1].form.flow
                owned.add(block)
                if flow is Flow.RETURN or (flow is Flow.JUMP and block in self._uncertain):
                    always[block] |= live
                    after[block] += resumed[entry]
        for block in self.blocks:
            always[block] |= self._for_unknown_callee(block) if block in owned else EVERYTHING
        for block in calls:
            # What outlives the call is live in the callee too, and so is found from there.
            keeps = block in self._uncertain or block.lines[-1].form.may_skip
            after[block] = [self._targets[block], *after[block] * keeps]
        self._propagate(always, after)

    def _for_unknown_callee(self, block: Block) -> int:
        last = block.lines[-1].form
        if block not in self._uncertain:
            falls_off = (last.flow is Flow.NEXT or last.may_skip) and block not in self.following
            return EVERYTHING if falls_off else self._sp
        is_table = last.lifted[-1].kind is Kind.BRANCH and last.text.startswith(("tbb", "tbh"))
        link = 1 << (registers.ARM_LR if self._sp == 1 << registers.ARM_SP else registers.RISCV_RA)
        # Helpers that save registers link through another one, and those for a switch come back anywhere.
        is_helper = last.flow is Flow.CALL and (not last.writes & link or block.function.frozen)
        if is_helper or (last.target is None and not is_table and not block.function.is_compiled):
            return EVERYTHING
        return self._sp if is_table else self._convention.arguments | self._sp | link

    def _propagate(self, always: Mapping[Block, int], after: Mapping[Block, Sequence[Block]]) -> None:
        uses = {block: liveness(block.lines, 0)[0] for block in self.blocks}
        writes = {block: union(line.form.writes for line in block.lines) for block in self.blocks}
        live_in, changed = dict(uses), True
        while changed:
            changed = False
            for block in reversed(self.blocks):
                block.live_out = always[block] | union(live_in[other] for other in after[block])
                live = block.live_out & ~writes[block] | uses[block]
                changed |= live != live_in[block]
                live_in[block] = live


def _jumps_by_a_distance(block: Block) -> bool:
    *earlier, last = (line.form for line in block.lines)
    if last.flow is not Flow.JUMP or last.target is not None:
        return False
    if last.text.startswith(("tbb", "tbh")):
        return "[pc" not in last.text
    if last.spans:
        return False
    wanted = last.reads & ~NZCV
    for form in reversed(earlier):
        if form.writes & wanted:
            if re.match(r"(sh.)?add|sub", form.text) and not form.target:
                return True
            wanted = wanted & ~form.writes | form.reads * (not form.spans) & ~NZCV
    return False
