"""Applies a model to a lifted instruction."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from leaksim.base import _native
from leaksim.simulate.leak.evaluate import Evaluator
from leaksim.simulate.leak.formulas import remembered
from leaksim.simulate.leak.model import Component, Leakage, Model, Take
from leaksim.simulate.leak.selectors import words_of
from leaksim.simulate.leak.values import OF_THE_RESULT, ON_THE_BUS, OPERANDS, VALUES, Taken, in_beats
from leaksim.target.lift.builder import Builder
from leaksim.target.lift.ir import (
    Instruction,
    Kind,
    Latch,
    Op,
    OperandRole,
    Reg,
    Temp,
    Value,
    Wide,
    WriteRole,
)

MAX_LATCHES = (_native.ZERO - _native.FIRST_LATCH) // _native.WIDEST
"""The engine has room for this many."""


class Event(NamedTuple):
    """One value that a component takes. Unless it is silent, it gives one sample per trace."""

    component: Component
    name: str
    """The value, as the model calls it."""
    origin: int
    """The instruction that brings it: the one that runs, or the one in its shadow."""
    when: Value | None
    new: Wide
    old: Wide
    holder: Reg | Temp | Latch | None
    """What held `old`. For a transition, that is the first word of the latch."""
    silent: bool
    enters: bool = False
    """Whether `new` then stays in the latch."""
    pooled: bool = False
    """Whether its samples are one probe, whichever instruction left `old`."""


class Bound(NamedTuple):
    instruction: Instruction
    events: tuple[Event, ...]
    """In the order in which they sample and fill their latches. The event after the last is the
    instruction's decision, if it has one."""


class _Step(NamedTuple):
    component: Component
    take: Take
    latch: tuple[Latch, ...]
    """Empty unless it leaks transitions."""


class Binder:
    def __init__(self, model: Model, shadow_of: Callable[[Instruction], Instruction | None]) -> None:
        self._components = tuple(model.components.values())
        self._shadow_of = shadow_of
        steps = [
            (component, take)
            for component in model.enabled
            if component.leaks is Leakage.TRANSITION
            for _, takes in component.rules
            for take in takes
        ]
        latches = dict.fromkeys(c.latch_of(take) for c, take in steps)
        self._latches = {latch: _latch(index) for index, latch in enumerate(latches)}
        self._formulas = model.values
        self._askers = {
            name: component
            for component in self._components
            if component.enabled or any(owner == component.name for owner, _ in latches)
            for name in remembered(
                model.values, (n for _, takes in component.rules for t in takes for n in t.names)
            )
        }
        """For each value whose `previous` is wanted, a component that wants it."""
        self._previous = {name: _latch(index)[0] for index, name in enumerate(self._askers, len(latches))}
        self._followers = {self._latches[c.latch_of(take)]: c for c, take in steps if take.follow}
        self._plans: dict[frozenset[str], list[_Step]] = {}

    def bind(self, instruction: Instruction) -> Bound:
        if instruction.kind is Kind.HARNESS:
            return Bound(instruction, ())
        words = words_of(instruction)
        if words not in self._plans:
            # The instruction in a branch's shadow comes after the branch, in every latch.
            self._plans[words] = sorted(self._plan(words), key=lambda step: step.take.shadow)
        lifted = Builder.extending(instruction)
        events = []
        evaluators: dict[bool, Evaluator] = {}

        def formulas(of_shadow: bool) -> Evaluator:
            if of_shadow not in evaluators:
                source = self._shadow_of(instruction) if of_shadow else instruction
                assert source is not None
                evaluators[of_shadow] = Evaluator(
                    self._formulas, source, lifted, self._previous, self._shadow_of
                )
            return evaluators[of_shadow]

        for component, take, latch in self._plans[words]:
            origin, name, values = self._values(instruction, lifted, take, formulas)
            if not values:
                continue
            if component.width and (len(values) > 1 or len(values[0].new) > 1):
                values = in_beats(values, component.width)
            # A branch compares its operands whether or not it is taken.
            is_early = name in OPERANDS or name in self._formulas
            always = is_early and (component.when_skipped or instruction.kind is Kind.BRANCH)
            when = None if always and not take.shadow else instruction.condition
            if name in ON_THE_BUS and instruction.accesses[0].when is not None:
                when = instruction.accesses[0].when
            if name in OF_THE_RESULT and instruction.result_when is not None:
                when = instruction.result_when
            silent, enters = take.silent or take.follow, bool(latch) and not take.peek
            for new, old, replaced in values:
                holder: Reg | Temp | Latch | None = replaced
                if take.follow:
                    new = (new[0], _mark(new[0]))
                if latch:
                    old, holder = latch[: len(new)], latch[0]
                elif component.leaks is Leakage.WEIGHT:
                    old, holder = (), None
                events.append(Event(component, name, origin, when, new, old, holder, silent, enters))
        for latch, component in self._followers.items():
            events += _following(component, latch, lifted)
        for name, latch_word in self._previous.items():
            for word in formulas(False).changes(name)[-1:]:
                when = None if instruction.kind is Kind.BRANCH else instruction.condition
                kept = ((word,), (latch_word,), latch_word)
                events.append(Event(self._askers[name], name, instruction.address, when, *kept, True, True))
        grew = len(lifted.ops) > len(instruction.ops)
        return Bound(lifted.finish() if grew else instruction, tuple(events))

    def _plan(self, words: frozenset[str]) -> Iterator[_Step]:
        for component in self._components:
            has_latch = component.leaks is Leakage.TRANSITION
            for take in component.takes(words):
                latch = self._latches.get(component.latch_of(take), ()) if has_latch else ()
                if component.enabled:
                    yield _Step(component, take, latch)
                elif latch and component.latch_of(take)[0] == component.name and not take.peek:
                    # It is off, but another component looks at its latch.
                    yield _Step(component, replace(take, silent=True), latch)

    def _values(
        self, instruction: Instruction, lifted: Builder, take: Take, formulas: Callable[[bool], Evaluator]
    ) -> tuple[int, str, list[Taken]]:
        if not take.shadow:
            for name in take.names:
                if name in self._formulas:
                    values = [Taken((word,)) for word in formulas(False).changes(name)]
                else:
                    values = VALUES[name](lifted)
                if values:
                    return instruction.address, name, values
        elif instruction.target is not None and (shadow := self._shadow_of(instruction)):
            for name in take.names:
                if name in self._formulas:
                    # It gets no further than its first cycle.
                    words = tuple(formulas(True).changes(name)[:1])
                else:
                    words = shadow.operands.get(OperandRole(name), ())
                    # It is decoded but computes nothing.
                    words = () if any(isinstance(word, Temp) for word in words) else words
                if words:
                    return shadow.address, name, [Taken(words)]
        return instruction.address, "", []


def _latch(index: int) -> tuple[Latch, ...]:
    return tuple(Latch(index, word) for word in range(_native.WIDEST))


def _mark(value: Value) -> int:
    """What the second word of a following latch holds, to say which register it follows. 0 is none."""
    return value.number + 1 if isinstance(value, Reg) else 0


def _following(component: Component, latch: tuple[Latch, ...], lifted: Builder) -> Iterator[Event]:
    for role, numbers, values in lifted.writes:
        if role is WriteRole.STATUS:
            continue
        for number, value in zip(numbers, values, strict=True):
            when = lifted.op(Op.EQ, latch[1], _mark(Reg(number)))
            if lifted.condition is not None:
                when = lifted.op(Op.AND, when, lifted.condition)
            yield Event(component, "written", lifted.address, when, (value,), latch[:1], latch[0], True, True)
