"""Checks that the set-up can show a leak at all, and that the run exercised what the scenario declares."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from leaksim.analyse.stats.classes import InputClass, input_classes
from leaksim.analyse.stats.early_calls import audit_early_calls
from leaksim.analyse.stats.effects import (
    TRACES,
    USE,
    Audit,
    Backdrop,
    doubt,
    has_effect,
    listed,
    without_effect,
    without_window,
)
from leaksim.analyse.stats.share_audits import audit_secrets
from leaksim.analyse.stats.window_audits import audit_window, opens
from leaksim.results.records import Notice
from leaksim.simulate.execute.faults import FirmwareFault
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.leak.files import load_model
from leaksim.target.scenario.records import SEED_CSR, CallMode

__all__ = ["Audit", "audit", "check_known_answers", "without_refused_zeros", "without_window"]

NO_SECRET = 'no input is secret. Give one role = "secret", or use --secret.'
EMPTY_WINDOW = "no instruction ran inside the window. Check that its start is reached, and before its stop."


def check_known_answers(simulator: Simulator) -> None:
    if batch := simulator.harness.known_answers():
        outputs = simulator.once(lambda worker: worker.record(batch, only=()).outputs)
        simulator.harness.verify(batch, outputs)


def without_refused_zeros(simulator: Simulator, seed: int) -> Simulator | None:
    """If public zeros stop the firmware whatever the secrets, a simulator that spares it those."""
    harness = simulator.harness
    if not harness.scenario.takes_zeros:
        return None
    classes = input_classes(harness.scenario, seed)

    def stops(input_class: InputClass) -> bool:
        try:
            simulator.under(simulator.model).once(lambda worker: worker.feed(0, input_class.random(), 1))
        except FirmwareFault:
            return True
        return False

    if not any(map(stops, [each for each in classes if each.has_zero_publics][-1:])) or stops(classes[-1]):
        return None
    sparing = replace(harness, scenario=replace(harness.scenario, takes_zeros=False))
    return Simulator(sparing, simulator.model, simulator.engine, simulator)


def audit(
    simulator: Simulator, input_class: InputClass, *, is_empty: bool, rare: Sequence[InputClass] = ()
) -> Audit:
    """Call it after some traces have run. `is_empty` says that none had an instruction inside the window.

    The `rare` classes lead to code that only a proof covers.
    """
    if not input_class.secrets:
        return doubt("no-secret", NO_SECRET)
    if is_empty and not opens(simulator, rare):
        return doubt("empty-window", EMPTY_WINDOW)
    control = simulator if simulator.model == (hw := load_model("hw")) else simulator.under(hw)
    backdrop = Backdrop(simulator.harness, input_class, rare)
    parts = [
        audit_early_calls(simulator, input_class),
        audit_window(simulator, backdrop),
        audit_secrets(simulator, control, backdrop),
        _audit_randomness(simulator, control, backdrop),
        _audit_publics(simulator, control, backdrop),
    ]
    if not any(not event.silent for _, events in simulator.program.bound.values() for event in events):
        parts.append(doubt("no-probe", "the model takes no value from this code. Switch a component on."))
    return sum(parts, Audit())


def _audit_randomness(simulator: Simulator, control: Simulator, backdrop: Backdrop) -> Audit:
    harness, input_class = simulator.harness, backdrop.usual
    if not harness.sources and all(
        v.shares == 1 for v in harness.scenario.inputs if v.name in input_class.secrets
    ):
        message = "no secret has shares and nothing is random, so nothing can be masked."
        return Audit(warnings=(Notice("unmasked", message),))
    # No scenario declares the seed CSR, and the code that reads it may never run.
    declared = (name for name in harness.sources if name != SEED_CSR)
    idle = [name for name in declared if not has_effect(control, input_class, [name], traces=[TRACES])]
    # Randomness also counts when it only precharges what the model has, or is used outside the window.
    for observer in (control, simulator):
        idle = without_effect(idle, partial(has_effect, observer, input_class))
    if idle:
        whole = Simulator(without_window(harness), USE, simulator.engine)
        idle = without_effect(idle, partial(backdrop.reach, whole))
    message = (
        f"the firmware never uses the randomness of {listed(idle)}. Connect it. If the code needs none, "
        "remove it, or make its stub a constant."
    )
    if any(call.run is CallMode.ONCE for call in harness.scenario.calls):
        message += (
            ' A call that runs once gives every trace the same masks: for fresh ones, use "unrecorded".'
        )
    return doubt("dead-randomness", message) if idle else Audit()


def _audit_publics(simulator: Simulator, control: Simulator, backdrop: Backdrop) -> Audit:
    """One that is only overwritten is a buffer for a result."""
    idle = [
        name
        for name in backdrop.usual.publics
        if not has_effect(control, backdrop.usual, [name], 0, [TRACES])
    ]
    for model in (USE, load_model("hd")) if idle else ():
        whole = Simulator(without_window(simulator.harness), model, simulator.engine)
        idle = without_effect(idle, partial(backdrop.reach, whole))
    message = (
        f"nothing depends on the public {listed(idle)}, so the code may take zeros instead. "
        "Check 'at' and 'args', or remove the input."
    )
    return Audit(warnings=(Notice("unused-public", message),) * bool(idle))
