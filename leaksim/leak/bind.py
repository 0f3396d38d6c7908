"""Applies a model to a lifted instruction."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from leaksim.leak.model import Component, Leaks, Model, Take, words_of
from leaksim.leak.values import OPERANDS, VALUES, Taken
from leaksim.lift import registers
from leaksim.lift.builder import Builder
from leaksim.lift.ir import Instruction, Kind, Reg, Role, Tag, Temp, Value, Wide

LATCH_WORDS = 4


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
    holder: Reg | Temp | None
    """What held `old`. For a transition, that is the first word of the latch."""
    silent: bool


class Bound(NamedTuple):
    instruction: Instruction
    events: tuple[Event, ...]
    """The event after the last is the instruction's decision, if it has one."""


class Binder:
    def __init__(self, model: Model, shadow_of: Callable[[Instruction], Instruction | None]) -> None:
        self._components = model.enabled
        self._shadow_of = shadow_of
        self._latches = {
            component.name: tuple(Reg(registers.COUNT + LATCH_WORDS * index + n) for n in range(LATCH_WORDS))
            for index, component in enumerate(self._components)
        }
        self._plans: dict[tuple[Kind, frozenset[Tag], str], list[tuple[Component, Take]]] = {}

    def bind(self, instruction: Instruction) -> Bound:
        if instruction.kind is Kind.HARNESS:
            return Bound(instruction, ())
        lifted = Builder.extending(instruction)
        events = []
        for component, take in self._plan(instruction):
            origin, name, values = self._values(instruction, lifted, take)
            # A branch compares its operands whether or not it is taken.
            always = name in OPERANDS and (component.when_skipped or instruction.kind is Kind.BRANCH)
            when = None if always and not take.shadow else instruction.condition
            for new, old, holder in values:
                if component.leaks is Leaks.TRANSITION:
                    latch = self._latches[component.name]
                    old, holder = latch[: len(new)], latch[0]
                elif component.leaks is Leaks.WEIGHT:
                    old, holder = (), None
                events.append(Event(component, name, origin, when, new, old, holder, take.silent))
        grew = len(lifted.ops) > len(instruction.ops)
        return Bound(lifted.finish() if grew else instruction, tuple(events))

    def _plan(self, instruction: Instruction) -> list[tuple[Component, Take]]:
        key = (instruction.kind, instruction.tags, instruction.mnemonic)
        if key not in self._plans:
            words = words_of(instruction)
            self._plans[key] = [
                (component, take) for component in self._components for take in component.takes(words)
            ]
        return self._plans[key]

    def _values(self, instruction: Instruction, lifted: Builder, take: Take) -> tuple[int, str, list[Taken]]:
        if not take.shadow:
            for name in take.names:
                if values := VALUES[name](lifted):
                    return instruction.address, name, values
        elif instruction.target is not None and (shadow := self._shadow_of(instruction)):
            for name in take.names:
                words = shadow.operands.get(Role(name), ())
                # It is decoded but computes nothing.
                if words and not any(isinstance(word, Temp) for word in words):
                    return shadow.address, name, [Taken(words)]
        return instruction.address, "", []
