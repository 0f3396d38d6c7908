"""Tells what a compiler did that the source does not show: spills, and XORs in another order."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from leaksim.analyse.causes.sums import is_as_written, runs_backwards
from leaksim.analyse.explain.explanations import Explainer
from leaksim.analyse.explain.flow import Dataflow, Term
from leaksim.analyse.explain.naming import Namer
from leaksim.results.phrases import short_place
from leaksim.results.records import Site
from leaksim.simulate.harness.copies import symbol_at
from leaksim.target.lift.ir import Instruction, Op
from leaksim.target.load.image import Location
from leaksim.target.scenario.records import Role
from leaksim.target.source.text import source_line

REGROUPED = "the compiler regrouped the XORs of the source"
_COMPILED = (".c", ".h", ".cc", ".cpp", ".cxx", ".hpp", ".rs", ".zig")
_SLOT = re.compile(r"\[(\w+)(?:, #(-?\w+))?\]$|(-?\w*)\((\w+)\)$")
_SAVING = re.compile(r"(?:cm\.|v)?p(?:ush|op)")
_FRAME_POINTER = re.compile(r"(?:c\.)?(?:add|addi|addi4spn|mov|mv)(?:\.w)? (r7|fp|r11|s0), sp\b")
_ARRAY = re.compile(
    r"(?:c\.)?(?:add[iw]?|addi4spn|mov|mv)(?:\.w)? (?!sp|r7|fp|r11|s0)\w+, sp(?:, #?(0x[0-9a-f]+|\d+))?$"
)
_IN_MEMORY = re.compile(r"\s*(?!return|else|static|extern)(volatile\s+)?(?:\w+\s+)+(\w[^(=;]*)[=;]")
_DECLARED = {False: re.compile(r"(\w+)\s*\["), True: re.compile(r"(?:^|,)\s*(\w+)")}
_LONGEST_SUM = 12


def is_compiled(where: Location) -> bool:
    return (where.file or "").lower().endswith(_COMPILED)


class CompiledCode:
    def __init__(self, explainer: Explainer) -> None:
        self._site = explainer.site
        self._program = explainer.simulator.program

    def spill(self, site: Site) -> str | None:
        """Why a load or store is there, if the source does not ask for it."""
        instruction = self._program.instruction(site.address)
        if not instruction or not instruction.accesses or not is_compiled(site.location):
            return None
        is_store = instruction.accesses[0].store
        if _SAVING.match(instruction.text):
            return f"the compiler's {'spill' if is_store else 'reload'} of registers that the caller keeps"
        function = self._functions[self._function(site.address)]
        bases = {"sp", *_frame_pointers(function)}
        if (slot := _slot(instruction)) is None or slot[0] not in bases:
            return None
        if _names_a_local_in_memory(site.location):
            return None
        # Spills lie below the arrays, whose addresses the function takes.
        arrays = (_ARRAY.match(each.text) for each in function)
        if bases == {"sp"} and any(found and int(found[1] or "0", 0) <= slot[1] for found in arrays):
            return None
        for other in function:
            if (at := _slot(other)) and at[0] == slot[0] and other.accesses[0].store != is_store:
                low, high = sorted(((slot[1], _size(instruction)), (at[1], _size(other))))
                if high[0] < sum(low):
                    return f"a compiler's spill {'to' if is_store else 'coming back from'} the stack"
        return None

    def regrouping(self, names: Namer, root: Term) -> str | None:
        """For an XOR that leaks: whether the source has it, and whether a mask joins its sum later."""
        flow = names.flow
        site = self._site(flow[root].address)
        if flow[root].op is not Op.XOR or not is_compiled(site.location):
            return None
        chain = _up_to_a_mask(flow, root)
        sites = [self._site(flow[term].address) for term in chain]
        when = "".join(
            f"the mask comes only later, at {short_place(s)} ({s.instruction})" for s in sites[-1:]
        )
        if _frame_pointers(self._functions[self._function(site.address)]):
            return when or None
        late = [
            names.formula(term) for last in chain[-1:] for term in flow[last].parents if not flow[term].root
        ]
        masks = {
            bit.source.name for mask in late if mask for bit in mask.named if bit.source.role is Role.RANDOM
        }
        products = sum(flow[flow.original(term)].op in (Op.AND, Op.AND_NOT) for term in flow[root].parents)
        verdict = is_as_written(site.location, products, masks)
        if verdict is False or (chain and runs_backwards([each.location for each in sites])):
            return f"{REGROUPED}: {when or 'the source has no such XOR'}"
        if chain and not verdict:
            return f"{when}. If the source adds it first, the compiler has regrouped the XORs"
        return when or None

    def _function(self, address: int) -> str:
        return symbol_at(self._program.code.setup.image, address)[0]

    @cached_property
    def _functions(self) -> defaultdict[str, list[Instruction]]:
        """Those of their instructions that ran."""
        functions = defaultdict(list)
        for address, bound in self._program.bound.items():
            functions[self._function(address)].append(bound.instruction)
        return functions


def _names_a_local_in_memory(where: Location) -> bool:
    """Whether the line uses an array or a volatile variable that its function declares."""
    used = set(re.findall(r"\w+", source_line(where) or ""))
    for line in range(where.line or 0, 0, -1):
        if (text := source_line(replace(where, line=line))) is None or text.startswith("}"):
            break
        if (found := _IN_MEMORY.match(text)) and used & {*_DECLARED[bool(found[1])].findall(found[2])}:
            return True
    return False


def _frame_pointers(function: Sequence[Instruction]) -> set[str]:
    """Unoptimised code sets one up, and reaches all its variables through it."""
    candidates = {found[1] for each in function if (found := _FRAME_POINTER.match(each.text))}
    uses = Counter(slot[0] for each in function if (slot := _slot(each)))
    return {name for name in candidates if 3 * uses[name] > uses.total()}


def _slot(instruction: Instruction) -> tuple[str, int] | None:
    """The base register and the offset of a load or store."""
    found = _SLOT.search(instruction.text) if instruction.accesses else None
    return found and (found[1] or found[4], int(found[2] or found[3] or "0", 0))


def _size(instruction: Instruction) -> int:
    return sum(access.size for access in instruction.accesses)


def _up_to_a_mask(flow: Dataflow, root: Term) -> list[Term]:
    """The XORs from a word that leaks to the first sum with it that does not. Empty if there is none."""
    chains = [[root]]
    for *before, last in chains:
        for user in flow.native.users(last) if len(chains) < 4 * _LONGEST_SUM else ():
            if flow[user].op is Op.XOR and not flow[user].root and flow[user].signature.mask:
                return [*before, *[last] * (flow[last].op is Op.XOR), user]
            if flow[user].op in (Op.XOR, Op.MOVE) and len(before) < _LONGEST_SUM:
                chains.append([*before, *[last] * (flow[last].op is Op.XOR), user])
    return []
