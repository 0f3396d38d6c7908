"""Which bits of a value an attacker can compute from the released outputs.

The traces are of one class, so their public inputs are constants. A bit is known if, in all of those traces,
it is an affine function of the released bits, any function of a small released field, or equal to a bit that
the firmware computed from known values alone. Values are matched by content, so nothing needs to follow them
through registers, memory and latches.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.declassify.tables import FieldFunctions, constant_table
from leaksim.base.arrays import Bytes, Words
from leaksim.base.gf2 import Flags, Span, column_of, columns, integers, ones, varying_bits, word_columns
from leaksim.simulate.execute.program import Program
from leaksim.simulate.execute.replay import Column, Replay, event_of
from leaksim.simulate.harness.copies import symbol_at
from leaksim.target.lift.ir import WORD_MASK, Instruction, MicroOp, Op, Temp, Value
from leaksim.target.load.image import Image

MOST_LINEAR_BITS = 1024
"""With more released bits, copies of them are recognised, and other linear functions only once computed."""
MARGIN = 64
"""Traces beyond those that a fit uses up. A wrong fit survives each with a chance of one half."""
_PARITY_CHECKS = 12
_FEWEST_FOR_A_CONSTANT = 4
_RECENT_DECISIONS = 8
_NESTED_DECISIONS = 2
_N_AND_Z = 0xC0000000


@dataclass(frozen=True, slots=True)
class _Fact:
    present: int
    word: Words
    known: int
    columns: list[int]


class _View:
    """What is known in a subset of the traces."""

    def __init__(
        self, present: Flags, released: Bytes, copies: list[int], outcomes: NDArray[np.intp], random: Flags
    ) -> None:
        self.present = present
        self.column = column_of(present)
        self.rows = np.flatnonzero(present)
        self._released = released
        self._released_columns = copies
        self._random = random
        counts = np.bincount(outcomes[self.rows])
        self.twins: NDArray[np.intp] = self.rows[outcomes[self.rows] == counts.argmax()][:MARGIN]
        """Traces with equal released outputs. What differs between them is not known."""
        self.others = int(np.count_nonzero(random & present))
        """Traces with random secrets, which are the evidence."""
        self.judged: dict[bytes, tuple[int, int]] = {}
        """By the content of a word: its known bits, and how many facts there were then."""
        self.learnt: dict[bytes, int] = {}
        self._facts = 0
        self._bits: set[int] = set()
        self._words: dict[bytes, int] = {}

    def matched(self, word: Words, bits: int, facts: list[_Fact], *, solve: bool) -> int:
        """Those of the bits that are known without a distinction of cases. `solve` finds linear ones too."""
        for fact in facts[self._facts :]:
            if fact.present & self.column != self.column:
                continue
            if self.others < MARGIN:
                self._words[fact.word[self.rows].tobytes()] = fact.known
            else:
                self._bits.update(map(self._normal, fact.columns))
        self._facts = len(facts)
        if self.others < MARGIN:
            # Single bits would match by chance.
            return self._words.get(word[self.rows].tobytes(), 0) & bits
        tabled = self._tables.matched(word, bits) if solve else 0
        # This settles nearly every word before the first release.
        if self.present.all() and not self._bits and self._span and not bits & ~self._failing(word):
            return tabled
        normal = {
            bit: self._normal(column) for bit, column in enumerate(word_columns(word)) if bits >> bit & 1
        }
        found = tabled | sum(
            1 << bit for bit, column in normal.items() if column in self._bits or column in self._copies
        )
        if solve and found != bits and (span := self._span):
            likely = bits & ~found & ~self._failing(word)
            found |= sum(1 << bit for bit in ones(likely) if not span.reduce(normal[bit])[0])
        return found

    def _normal(self, column: int) -> int:
        """The same for a column and its complement."""
        column &= self.column
        return column ^ self.column if column & self.column & -self.column else column

    @cached_property
    def _tables(self) -> FieldFunctions:
        return FieldFunctions(self._released, self.rows, self._random, MARGIN)

    @cached_property
    def _copies(self) -> set[int]:
        return set(map(self._normal, self._released_columns))

    @cached_property
    def _span(self) -> Span | None:
        if 8 * self._released.shape[1] > min(MOST_LINEAR_BITS, self.others - MARGIN):
            return None
        span = Span()
        for column in self._copies:
            span.add(column)
        return span

    def _failing(self, word: Words) -> int:
        """A quick way to rule out most bits that are not linear."""
        traces, starts = self._checks
        return int(np.bitwise_or.reduce(np.bitwise_xor.reduceat(word[traces], starts)))

    @cached_property
    def _checks(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Sets of traces over which every affine function of the released bits sums to 0."""
        span, rows = Span(), self.rows[::-1]
        relations = (
            span.add(vector << 1 | 1, 1 << n) for n, vector in enumerate(integers(self._released[rows]))
        )
        sets = [rows[list(ones(tag))] for tag in itertools.islice(filter(None, relations), _PARITY_CHECKS)]
        return np.concatenate(sets), np.cumsum([0, *map(len, sets[:-1])])


class Knowledge:
    def __init__(self, released: Bytes, random: Flags) -> None:
        """`released` is [trace, byte], and `random` marks the traces in which all secrets are random."""
        self._random = random
        self._released = np.ascontiguousarray(released)
        self._columns = columns(self._released)
        numbers: dict[int, int] = {}
        self._outcomes = np.array([numbers.setdefault(row, len(numbers)) for row in integers(self._released)])
        self._views: dict[bytes, _View] = {}
        self._facts: list[_Fact] = []
        self._decisions: list[Column] = []

    def known(self, word: Words, present: Flags) -> int:
        """A mask of the bits that are known in the traces that have the word."""
        view = self._view(present)
        key = word[view.rows].tobytes()
        known, facts = view.judged.get(key, (0, -1))
        known |= view.learnt.get(key, 0)
        if known != WORD_MASK and facts != len(self._facts):
            known |= self._by_cases(word, view, self._decisions[-_RECENT_DECISIONS:], _NESTED_DECISIONS)
            view.judged[key] = (known, len(self._facts))
        return known

    def twins(self, present: Flags) -> NDArray[np.intp]:
        """Some traces with equal released outputs, in which whatever is known is equal too."""
        return self._view(present).twins

    def revealing(self, sampled: Replay) -> set[int]:
        """The steps with a probe in whose change or old value a known bit varies."""
        old = sampled.values[:, 1]
        steps = set()
        for words in (sampled.values[:, 0] ^ old, old):
            for index in self._unmasked(words, sampled.present):
                step, present = sampled.probes[index].step, sampled.present[index]
                if step not in steps and any(
                    self.known(word, present) & varying_bits(word[present]) for word in words[index]
                ):
                    steps.add(step)
        return steps

    def _unmasked(self, words: Words, present: Flags) -> list[int]:
        """The indices into [probe, word, trace] that are worth a closer look."""
        twins = words[..., self._view(np.ones(len(self._random), np.bool_)).twins]
        varying, masked = (np.bitwise_or.reduce(w ^ w[..., :1], axis=2) for w in (words, twins))
        return list(np.flatnonzero((varying & ~masked).any(axis=1) | ~present.all(axis=1)).tolist())

    def follow(self, traced: Replay, program: Program) -> set[int]:
        """Learns what the firmware computes from known values, and returns the steps that handle them."""
        handling = set()
        steps = {traced.probes[index].step for index in self._unmasked(traced.values[:, 0], traced.present)}
        probes = (probe for probe in traced.probes if probe.step in steps)
        for (step, address), group in itertools.groupby(probes, lambda p: (p.step, p.address)):
            events = ((event_of(program, probe), traced.columns[probe]) for probe in group)
            values = {event.new[0] if event else None: column for event, column in events}
            if self._step(program.bound[address].instruction, values, program.code.setup.image):
                handling.add(step)
        return handling

    def _step(self, instruction: Instruction, values: Mapping[Value | None, Column], image: Image) -> bool:
        """The value under None is the decision."""
        known: dict[Value | None, int] = {}

        def whole(*operands: Value | None) -> bool:
            return all(v is None or isinstance(v, int) or known.get(v) == WORD_MASK for v in operands)

        reveals = False
        for value, column in values.items():
            word, derived = column.new[0], 0
            if value is None:
                derived = WORD_MASK * whole(instruction.condition, instruction.target)
            elif isinstance(value, Temp):
                op = instruction.ops[value.index]
                if op.op < Op.RANDOM and whole(op.a, op.b, op.c):
                    derived = WORD_MASK
                elif op.op is Op.FLAGS_NZ and whole(op.a):
                    derived = _N_AND_Z
                elif op.op in (Op.LOAD, Op.PEEK) and whole(op.a):
                    derived = WORD_MASK * self._is_table(op, values, column, image)
            known[value] = derived if derived == WORD_MASK else derived | self.known(word, column.present)
            varying = known[value] and varying_bits(word[column.present]) & known[value]
            if varying or derived:
                self._learn(column, known[value], varying)
            if value is None and varying and known[value] == WORD_MASK:
                self._decide(column)
            reveals |= bool(varying)
            load = instruction.ops[value.index] if isinstance(value, Temp) else None
            if load and load.op is Op.LOAD and known[value] == WORD_MASK and not whole(load.a):
                self._look_back(load, values, column, image)
        return reveals

    def _is_table(
        self, load: MicroOp, values: Mapping[Value | None, Column], data: Column, image: Image
    ) -> bool:
        """Whether the data is the file's, or equal addresses gave equal data often enough to say so."""
        if load.a not in values:
            return False
        view = self._view(data.present)
        addresses, words = values[load.a].new[0][view.rows], data.new[0][view.rows]
        if view.others >= MARGIN and constant_table(image, load, addresses, words) is not None:
            return True
        distinct, first, inverse = np.unique(addresses, return_index=True, return_inverse=True)
        repeats = view.others - len(distinct)
        return repeats >= max(MARGIN, view.others // 4) and bool((words == words[first][inverse]).all())

    def _look_back(
        self, load: MicroOp, values: Mapping[Value | None, Column], data: Column, image: Image
    ) -> None:
        """A known entry gives away its index, if no other entry of the table is equal to it."""
        view, address = self._view(data.present), values.get(load.a)
        if address is None or view.others < MARGIN or not varying_bits(data.new[0][view.rows]):
            return
        addresses = address.new[0][view.rows]
        table = constant_table(image, load, addresses, data.new[0][view.rows])
        if table is None or len(np.unique(table)) < len(table):
            return
        # The index was added to the table's start, which is a symbol or some register's constant.
        lowest = int(addresses.min())
        words = (column.new[0][view.rows] for column in values.values())
        starts = {
            0,
            lowest - (symbol_at(image, lowest)[1] or 0),
            *(w[0] for w in words if not varying_bits(w)),
        }
        for start in sorted(map(int, starts)):
            offset = Column(data.present, address.new - np.uint32(start), address.old)
            self._learn(offset, WORD_MASK, varying_bits(offset.new[0][view.rows]))

    def _learn(self, column: Column, known: int, varying: int) -> None:
        view, word = self._view(column.present), column.new[0]
        key = word[view.rows].tobytes()
        if not varying and view.others >= _FEWEST_FOR_A_CONSTANT:
            return
        if known & ~view.learnt.get(key, 0):
            bits = word_columns(word)
            self._facts.append(_Fact(view.column, word, known, [bits[bit] for bit in ones(varying)]))
            view.learnt[key] = known | view.learnt.get(key, 0)

    def _decide(self, decision: Column) -> None:
        def cases(column: Column) -> bytes:
            went = column.new[0]
            return bytes(went == went[column.present][0]) + column.present.tobytes()

        self._decisions = [d for d in self._decisions[-_RECENT_DECISIONS:] if cases(d) != cases(decision)]
        self._decisions.append(decision)

    def _by_cases(self, word: Words, view: _View, decisions: list[Column], depth: int) -> int:
        """After a known decision, a bit is also known if it is so for each outcome."""
        possible = WORD_MASK & ~varying_bits(word[view.twins])
        known = WORD_MASK & ~varying_bits(word[view.rows]) if view.others >= _FEWEST_FOR_A_CONSTANT else 0
        if possible & ~known:
            known |= view.matched(word, possible & ~known, self._facts, solve=depth == _NESTED_DECISIONS)
        for index in reversed(range(len(decisions) if depth else 0)):
            went = decisions[index].new[0]
            if not possible & ~known:
                break
            if not decisions[index].present[view.rows].all() or not varying_bits(went[view.rows]):
                continue
            in_each = possible & ~known
            for outcome in np.unique(went[view.rows]):
                part = self._view(view.present & (went == outcome))
                if not (in_each := in_each & self._by_cases(word, part, decisions[index + 1 :], depth - 1)):
                    break
            known |= in_each
        return known

    def _view(self, present: Flags) -> _View:
        key = present.tobytes()
        if key not in self._views:
            self._views[key] = _View(present, self._released, self._columns, self._outcomes, self._random)
        return self._views[key]
