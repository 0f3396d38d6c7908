"""Audits a set-up whose code may lie behind a rare public input. A full proof covers such code."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from leaksim.analyse.prover.budget import budget_of
from leaksim.analyse.prover.task import decide
from leaksim.analyse.stats.audits import Audit, audit, without_window
from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.effects import USE
from leaksim.base.options import Options
from leaksim.simulate.execute.simulator import Simulator
from leaksim.target.scenario.records import Role

_MOST_CLASSES = 256


def audit_as_proved(
    simulator: Simulator, input_class: InputClass, *, is_empty: bool, is_proved: Callable[[], bool]
) -> Audit:
    """The proof alone excuses nothing, since code that never reads a share is proved too."""
    result = audit(simulator, input_class, is_empty=is_empty)
    if result.doubts and input_class.secrets and input_class.publics and is_proved():
        rare = _rare_classes(simulator, input_class)
        return audit(simulator, input_class, is_empty=is_empty, rare=rare) if rare else result
    return result


def _rare_classes(simulator: Simulator, input_class: InputClass) -> list[InputClass]:
    """For each instruction that can use a share or a mask, public inputs with which it does."""
    whole = Simulator(without_window(simulator.harness), USE, simulator.engine)
    inputs = whole.harness.scenario.inputs
    found: dict[tuple[tuple[str, bytes], ...], None] = {}
    for leak in decide(whole, budget_of(Options(), 0), bare=True).leaks():
        values = zip(inputs, leak["inputs"][0], strict=True)
        found[tuple((v.name, bytes(b)) for v, b in values if v.role is Role.PUBLIC and v.value is None)] = (
            None
        )
    return [replace(input_class, publics=dict(publics)) for publics in [*found][:_MOST_CLASSES]]
