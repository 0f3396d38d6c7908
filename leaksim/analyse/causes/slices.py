"""The few instructions that lead to a leak, each with what it computes."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence

from leaksim.analyse.causes.compiler import CompiledCode
from leaksim.analyse.explain.explanations import Explainer, all_leaves
from leaksim.analyse.explain.expressions import Expression, Operation, linear_sum
from leaksim.analyse.explain.flow import Term
from leaksim.analyse.explain.formulas import Bit, Formula, is_mask
from leaksim.analyse.explain.naming import Namer
from leaksim.analyse.explain.spelling import Speller
from leaksim.results.folding import grouped
from leaksim.results.records import SliceStep
from leaksim.simulate.harness.copies import symbol_at
from leaksim.target.lift import registers
from leaksim.target.lift.ir import Op
from leaksim.target.scenario.records import Role

_MOST_STEPS = 6
_MOST_COPIES = 1
"""Of each value. The instructions that compute say more than those that carry."""
_MOST_NODES = 64


class Slice:
    def __init__(self, explainer: Explainer, names: Namer, ends: Sequence[Term], before: int) -> None:
        """Back from some words, to those that have plain names. Its steps come before the step `before`."""
        self._explainer, self._names, self._flow = explainer, names, names.flow
        self._image = explainer.simulator.harness.setup.image
        self._terms = sorted(self._walk(ends, before))
        self._words = {term: names.expression(term) for term in (*self._terms, *ends)}
        self.formulas = all_leaves([word for word in self._words.values() if word])
        self._named = frozenset[Bit]().union(*(formula.named for formula in self.formulas))

    def steps(self, speller: Speller, code: CompiledCode) -> Iterator[SliceStep]:
        for alike in grouped(self._terms, lambda term: self._flow[term].step):
            site = self._explainer.site(self._flow[alike[0]].address)
            texts = dict.fromkeys(self.assignment(term, speller) for term in alike[:2])
            yield SliceStep(site, ", ".join(texts) + ", ..." * (len(alike) > 2), code.spill(site) or "")

    def assignment(self, term: Term, speller: Speller) -> str:
        node, text = self._flow[term], self.text(term, speller)
        if node.register is None:
            return f"memory = {text}" if node.op is Op.MOVE else text
        return f"{registers.name_of(self._image.core, [node.register])} = {text}"

    def text(self, term: Term, speller: Speller) -> str:
        if word := self._names.expression(term):
            return speller.value([word])
        node = self._flow[self._flow.original(term)]
        words = [self._names.expression(parent) for parent in node.parents[: 1 if node.op is Op.LOAD else 3]]
        if node.op is Op.LOAD and words and isinstance(words[0], Formula):
            # An index into an aligned table is its address without the table's.
            table, offset = symbol_at(self._image, self._flow.value(node.parents[0]))
            base = self._flow.value(node.parents[0]) - (offset or 0)
            if table and words[0].constant == base:
                return f"{table}[{speller.value([Formula(words[0].bits)])}]"
        operands = [speller.value([word]) if word else "..." for word in words]
        if node.op is Op.FLAGS_ADD:
            return f"the flags from {' and '.join(operands)}"
        listed = ", ".join(operands)
        return f"memory[{listed}]" if node.op is Op.LOAD else f"{node.op.name.lower()}({listed})"

    def inputs(self, speller: Speller) -> list[str]:
        return speller.listed(bit for bit in self._named if bit.source.role is not Role.RANDOM)

    def masks(self, speller: Speller) -> list[str]:
        return speller.listed(bit for bit in self._named if bit.source.role is Role.RANDOM)

    def _walk(self, ends: Iterable[Term], before: int) -> Iterator[Term]:
        """The latest first, so that a long history is cut at its far end."""
        flow, steps, seen = self._flow, set[int](), set[Term]()
        local = {flow.original(term) for term in self._names.local}
        pending = sorted((-term, 0) for term in ends)
        while pending and len(seen) < _MOST_NODES:
            negated, copies = heapq.heappop(pending)
            if (term := -negated) in seen:
                continue
            seen.add(term)
            node, is_copy = flow[term], flow.copied(term) is not None
            is_result = node.op is Op.MOVE if node.register is None else node.register not in _STATUS
            is_shown = is_result and node.step < before and node.address not in flow.harness_addresses
            if is_shown and (not is_copy or copies < _MOST_COPIES):
                if len(steps := steps | {node.step}) > _MOST_STEPS:
                    return
                yield term
            if is_copy and copies + is_shown >= _MOST_COPIES:
                heapq.heappush(pending, (-flow.original(term), _MOST_COPIES))
            elif term not in local and (is_copy or self._words_have_names(term, ends)):
                for parent in node.parents:
                    heapq.heappush(pending, (-parent, copies + is_shown if is_copy else 0))

    def _words_have_names(self, term: Term, ends: Iterable[Term]) -> bool:
        return all(map(self._names.expression, self._flow[term].parents)) or term in ends


_STATUS = range(registers.FLAGS, registers.VECTOR.start)


def cancelled(values: Sequence[Expression | None], speller: Speller) -> str:
    """How the masks of some values cancel in their XOR, as `r cancels`. Empty where that is not plain."""
    words = [word for word in values if word]
    total = linear_sum(words) if len(words) == len(values) else None
    parts = all_leaves(words)
    if total is None:
        whole = frozenset[Bit]().union(*(part.named for part in parts))
        sources = grouped(whole, lambda bit: bit.source)
        is_product = any(isinstance(word, Operation) for word in words)
        met = [
            b for bits in sources if len({b.share for b in bits}) == bits[0].source.shares > 1 for b in bits
        ]
        return f"{speller.elements(met)} come together" if met and is_product else ""
    before = {bit for part in parts for bit in part.unshared().named if is_mask(bit)}
    gone = before - total.unshared().named
    random = [bit for bit in gone if bit.source.role is Role.RANDOM]
    shares = [bit for bit in gone if bit.source.role is not Role.RANDOM and bit in total.named]
    common = gone - {*random, *shares}
    clauses = [
        shares and f"{speller.elements(shares)} combine",
        (random or common) and f"the mask {speller.elements([*random, *common])} cancels",
    ]
    return ", and ".join(clause for clause in clauses if clause)
