"""Lets one thing vary while all else stands still, and looks for any effect."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from leaksim.analyse.stats.classes import InputClass, input_classes
from leaksim.base.arrays import Words
from leaksim.results.records import Notice
from leaksim.simulate.execute.replay import ANYTHING
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.harness import Harness
from leaksim.simulate.harness.inputs import Group
from leaksim.simulate.harness.prepare import prepare
from leaksim.simulate.leak.model import Component, Leakage, Model, Take
from leaksim.simulate.leak.selectors import Selector
from leaksim.target.scenario.records import CallMode

TRACES = 32
PATIENT_TRACES = 1024
"""Before something is called dead, in case it matters only now and then."""

PARTS = 8
"""Into which a group of inputs is split, once it is known to have an effect."""

_USED = ("first", "second", "third", "fourth", "written", "data", "address", "flags")
USE = Model(
    "use",
    "Every value that an instruction reads or writes.",
    {
        "use": Component(
            "use", Leakage.WEIGHT, ((Selector((), frozenset()), tuple(Take((n,)) for n in _USED)),)
        )
    },
)


@dataclass(frozen=True, slots=True)
class Audit:
    doubts: tuple[Notice, ...] = ()
    """Reasons why a pass would mean nothing."""
    warnings: tuple[Notice, ...] = ()

    def __add__(self, other: Audit) -> Audit:
        return Audit((*self.doubts, *other.doubts), (*self.warnings, *other.warnings))


def doubt(kind: str, message: str) -> Audit:
    return Audit(doubts=(Notice(kind, message),))


def listed(names: Collection[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)


def without_window(harness: Harness) -> Harness:
    """The same scenario, with every call of a trace recorded whole."""
    scenario = harness.scenario
    calls = tuple(
        call if call.run is CallMode.ONCE else replace(call, run=CallMode.RECORDED) for call in scenario.calls
    )
    if scenario.window is None and calls == scenario.calls:
        return harness
    return prepare(replace(harness.with_window(None), calls=calls), harness.setup.image)


def has_effect(
    simulator: Simulator,
    input_class: InputClass,
    names: Collection[str],
    share: int = 0,
    traces: Sequence[int] = (TRACES, PATIENT_TRACES),
) -> bool:
    """Whether any probe varies when only these inputs or sources do. One share carries an input's change.

    Masks are turned off by holding them constant. Zeros would hang firmware that rejects a zero mask.
    """
    group = _varying(simulator.harness, input_class, names, share)

    def look(worker: Worker) -> bool:
        for count in traces:
            worker.tally.reset()
            worker.tally.stop_at_variation(count)
            worker.feed(0, group, count)
            if worker.tally.summary(1)["varying"]:
                return True
        return False

    return simulator.once(look)


def bits_have_effect(simulator: Simulator, row: Words, mask: Words) -> bool:
    """Whether any probe varies when only these bits of an input row do."""
    rows = row & ~mask | simulator.harness.draw(ANYTHING, 0, TRACES).rows & mask

    def look(worker: Worker) -> bool:
        worker.tally.reset()
        worker.tally.stop_at_variation(TRACES)
        with simulator.explaining_faults():
            worker.engine.tally(rows, worker.tally, 0, False)
        return bool(worker.tally.summary(1)["varying"])

    return simulator.once(look)


def without_effect(names: Sequence[str], matter: Callable[[Sequence[str]], bool]) -> list[str]:
    """Tries them together first, so that many idle ones cost no more than one."""
    if not names or not matter(names):
        return [*names]
    size = -(-len(names) // PARTS)
    parts = (names[first : first + size] for first in range(0, len(names), size))
    return [name for part in parts for name in without_effect(part, matter)] if len(names) > 1 else []


@dataclass(frozen=True)
class Backdrop:
    """Values at which the other inputs stand still. Public and random ones may decide what is read."""

    harness: Harness
    usual: InputClass
    rare: Sequence[InputClass] = ()
    """With public inputs that lead to code which no class runs, and which a proof covers."""

    @cached_property
    def classes(self) -> list[InputClass]:
        return [*self.rare, *input_classes(self.harness.scenario, self.usual.seed)]

    @cached_property
    def held(self) -> list[InputClass]:
        """The classes, each with other values of the random inputs."""
        randoms = [v.name for v in self.harness.scenario.inputs if v.name in self.harness.sources]
        drawn = ((each, self.harness.draw(each.random("audit"), 0, 1).values) for each in self.classes)
        return [
            replace(each, publics={**each.publics, **{name: values[name].tobytes() for name in randoms}})
            for each, values in drawn
        ]

    @cached_property
    def rows(self) -> list[Words]:
        """One trace of each class, the random classes first."""
        return [self.harness.draw(each.fixed("audit"), 0, 1).rows[0] for each in reversed(self.classes)]

    @cached_property
    def varying(self) -> Words:
        """The bits of an input row that ever change."""
        rows = self.harness.draw(ANYTHING, 0, 2 * TRACES).rows
        changes: Words = np.bitwise_or.reduce(rows ^ rows[0])
        return changes

    def reach(self, observer: Simulator, names: Collection[str], share: int = 0) -> bool:
        return has_effect(observer, self.usual, names, share) or any(
            has_effect(observer, each, names, share, [TRACES]) for each in self.held
        )


def _varying(harness: Harness, input_class: InputClass, names: Collection[str], share: int) -> Group:
    everything = {*(variable.name for variable in harness.scenario.inputs), *harness.sources}
    group = input_class.varying("/".join(names))
    chosen = {*names}
    fixed = {name: value for name, value in group.fixed.items() if name not in chosen}
    return Group(group.key, fixed, frozenset(everything - (chosen & {*harness.sources})), share)
