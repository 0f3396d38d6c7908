"""Checks that the set-up can show a leak at all. Each lets one thing vary, and looks for any effect."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

from leaksim.execute.simulator import Simulator, Worker
from leaksim.harness.inputs import Group
from leaksim.harness.prepare import prepare
from leaksim.leak.files import load_model
from leaksim.leak.model import Component, Leaks, Model, Take
from leaksim.leak.selectors import Selector
from leaksim.report.records import Notice
from leaksim.scenario.records import Run
from leaksim.stats.classes import InputClass

_TRACES = 32
_PATIENT_TRACES = 1024
"""Before something is called dead, in case it matters only now and then."""

_USED = ("first", "second", "third", "fourth", "written", "data", "address", "flags")
_USE = Model(
    "use",
    "Every value that an instruction reads or writes.",
    {"use": Component("use", Leaks.WEIGHT, ((Selector((), frozenset()), tuple(Take((n,)) for n in _USED)),))},
)


@dataclass(frozen=True, slots=True)
class Audit:
    doubts: tuple[Notice, ...]
    """Reasons why a pass would mean nothing."""
    warnings: tuple[Notice, ...]


def check_known_answers(simulator: Simulator) -> None:
    if batch := simulator.harness.known_answers():
        outputs = simulator.once(lambda worker: worker.record(batch, only=()).outputs)
        simulator.harness.verify(batch, outputs)


def audit(simulator: Simulator, input_class: InputClass) -> Audit:
    scenario, sources = simulator.harness.scenario, simulator.harness.sources
    secrets = [variable for variable in scenario.inputs if variable.name in input_class.secrets]
    control = simulator if simulator.model == (hw := load_model("hw")) else simulator.under(hw)
    unseen = [
        secret.name
        for secret in secrets
        if not any(_has_effect(control, input_class, secret.name, share) for share in range(secret.shares))
    ]
    doubts, warnings = [], []
    if len(unseen) == len(secrets):
        message = (
            "with the masks off, nothing in the window leaks under hw, so the secrets never reach it. "
            "Check 'entry', each input's 'at', and the window."
        )
        doubts.append(Notice("control-failed", message))
    elif unseen:
        message = f"no value in the window depends on {_listed(unseen)}, even with the masks off."
        warnings.append(Notice("unused-secret", message))
    idle = [name for name in sources if not _has_effect(control, input_class, name)]
    if dead := idle and _dead(simulator, input_class, idle):
        message = f"the firmware never uses the randomness of {_listed(dead)}. Connect it, or remove it."
        doubts.append(Notice("dead-randomness", message))
    if not sources and all(secret.shares == 1 for secret in secrets):
        warnings.append(
            Notice("unmasked", "no secret has shares and nothing is random, so nothing can be masked.")
        )
    return Audit(tuple(doubts), tuple(warnings))


def _dead(simulator: Simulator, input_class: InputClass, idle: list[str]) -> list[str]:
    """Randomness also counts when it only precharges what the model has, or is used outside the window."""
    idle = [name for name in idle if not _has_effect(simulator, input_class, name)]
    if not idle:
        return []
    scenario = simulator.harness.scenario
    calls = tuple(
        call if call.run is Run.ONCE else replace(call, run=Run.RECORDED) for call in scenario.calls
    )
    whole = Simulator(prepare(replace(scenario, window=None, calls=calls)), _USE, simulator.engine)
    return [name for name in idle if not _has_effect(whole, input_class, name)]


def _has_effect(simulator: Simulator, input_class: InputClass, name: str, carrier: int = 0) -> bool:
    """Whether any probe varies when only this secret's value or this source does.

    Masks are turned off by holding them constant. Zeros would hang firmware that rejects a zero mask.
    """
    harness = simulator.harness
    everything = frozenset({*(variable.name for variable in harness.scenario.inputs), *harness.sources})
    frozen = everything - {name} if name in harness.sources else everything
    varying = input_class.varying(name)

    def look(worker: Worker) -> bool:
        for traces in (_TRACES, _PATIENT_TRACES):
            worker.tally.reset()
            worker.feed(0, Group(varying.key, varying.fixed, frozen, carrier), traces)
            if worker.tally.summary(1)["varying"]:
                return True
        return False

    return simulator.once(look)


def _listed(names: Collection[str]) -> str:
    return ", ".join(f"'{name}'" for name in names)
