"""A leakage model: components, and the values that each takes from each class of instruction."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from leaksim.errors import LeaksimError, suggestion
from leaksim.lift.ir import Instruction

CONTROL_FLOW = "control-flow"
"""Part of every model: whether an instruction runs, and where a branch goes."""

MeasureFunction: TypeAlias = Callable[[NDArray[np.uint32], NDArray[np.uint32]], NDArray[np.uint32]]
Measure: TypeAlias = str | tuple[int, ...] | MeasureFunction
"""`weight`, `pairs`, the distances of interacting bits, or code that gets new and old as [word, trace]."""


class Leaks(StrEnum):
    WEIGHT = "weight"  # the value itself
    OVERWRITE = "overwrite"  # its difference from what the register or memory held
    TRANSITION = "transition"  # its difference from what the component's latch held


@dataclass(frozen=True, slots=True)
class Selector:
    """Matches an instruction that has a word of each wanted set, and no unwanted word."""

    wanted: tuple[frozenset[str], ...]
    unwanted: frozenset[str]

    def matches(self, words: frozenset[str]) -> bool:
        return self.unwanted.isdisjoint(words) and not any(map(words.isdisjoint, self.wanted))


def words_of(instruction: Instruction) -> frozenset[str]:
    """What selectors can say of an instruction: its class, its tags, and `=` with its mnemonic."""
    return instruction.tags | {instruction.kind, f"={instruction.mnemonic.partition('.')[0]}"}


@dataclass(frozen=True, slots=True)
class Take:
    """The first of these values that the instruction has."""

    names: tuple[str, ...]
    silent: bool = False
    """It enters the latch without a sample."""
    shadow: bool = False
    """It comes from the instruction after a taken branch, which does not run."""


@dataclass(frozen=True, slots=True)
class Component:
    name: str
    leaks: Leaks
    rules: tuple[tuple[Selector, tuple[Take, ...]], ...]
    """The first rule that matches applies."""
    measure: Measure = "weight"
    when_skipped: bool = False
    """Whether it takes operands from an instruction whose condition fails."""
    enabled: bool = True
    weight: float = 1.0
    """Its share in synthetic traces."""
    description: str = ""
    evidence: str = ""
    mend: str = ""

    def takes(self, words: frozenset[str]) -> tuple[Take, ...]:
        return next((takes for selector, takes in self.rules if selector.matches(words)), ())


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    description: str
    components: Mapping[str, Component]
    blind_spots: tuple[str, ...] = ()
    """What a pass under this model says nothing about."""

    @property
    def enabled(self) -> tuple[Component, ...]:
        return tuple(component for component in self.components.values() if component.enabled)

    def switched(self, switches: Mapping[str, bool]) -> Model:
        components = dict(self.components)
        for name, enabled in switches.items():
            if name not in components:
                hint = suggestion(name, components) or f" It has {', '.join(components)}."
                raise LeaksimError(f"the model {self.name} has no component '{name}'.{hint}")
            components[name] = replace(components[name], enabled=enabled)
        return replace(self, components=components)
