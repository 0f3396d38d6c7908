"""Checks that the set-up can show a leak at all, and that the run exercised what the scenario declares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from leaksim.analyse.stats.classes import InputClass, input_classes
from leaksim.analyse.stats.early_calls import audit_early_calls
from leaksim.analyse.stats.effects import (
    PARTS,
    TRACES,
    USE,
    Audit,
    Settings,
    doubt,
    has_effect,
    listed,
    without_effect,
)
from leaksim.analyse.stats.size_audits import audit_meeting, audit_sizes
from leaksim.analyse.stats.window_audits import audit_window, opens
from leaksim.results.records import Notice
from leaksim.simulate.execute.faults import FirmwareFault
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.abi import Abi, abi_of
from leaksim.simulate.harness.harness import Harness
from leaksim.simulate.harness.prepare import prepare
from leaksim.simulate.leak.bind import Bound
from leaksim.simulate.leak.files import load_model
from leaksim.target.lift.ir import Flow, Instruction, Tag
from leaksim.target.scenario.records import SEED_CSR, CallMode, Input

__all__ = ["Audit", "audit", "check_known_answers", "without_refused_zeros", "without_window"]

_Share = tuple[Input, int]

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
    settings = Settings(simulator.harness, input_class, rare)
    parts = [
        audit_early_calls(simulator, input_class),
        audit_window(simulator, settings),
        _audit_secrets(simulator, control, settings),
        _audit_randomness(simulator, control, settings),
    ]
    if not any(not event.silent for _, events in simulator.program.bound.values() for event in events):
        parts.append(doubt("no-probe", "the model takes no value from this code. Switch a component on."))
    return sum(parts, Audit())


def without_window(harness: Harness) -> Harness:
    """The same scenario, with every call of a trace recorded whole."""
    scenario = harness.scenario
    calls = tuple(
        call if call.run is CallMode.ONCE else replace(call, run=CallMode.RECORDED) for call in scenario.calls
    )
    if scenario.window is None and calls == scenario.calls:
        return harness
    return prepare(replace(harness.with_window(None), calls=calls), harness.setup.image)


def _audit_secrets(simulator: Simulator, control: Simulator, settings: Settings) -> Audit:
    """A share that the window never reads may be one that the code does not have."""
    secrets = [v for v in simulator.harness.scenario.inputs if v.name in settings.usual.secrets]
    shares = [(secret, share) for secret in secrets for share in range(secret.shares)]
    under = cache(lambda name: simulator.under(USE if name == USE.name else load_model(name)))

    def idle(observer: Callable[[], Simulator], some: Sequence[_Share]) -> list[_Share]:
        return _without_effect(some, lambda names, share: settings.reach(observer(), names, share))

    def shows(names: Sequence[str], share: int) -> bool:
        return has_effect(control, settings.usual, names, share, [TRACES])

    def live(observer: Callable[[], Simulator], some: Sequence[_Share]) -> list[_Share]:
        lost = {(v.name, n) for v, n in idle(observer, some)}
        return [(v, n) for v, n in some if (v.name, n) not in lost]

    unseen = (
        _without_effect(shares, shows)
        if len(secrets) > PARTS
        else [(v, n) for v, n in shares if not shows([v.name], n)]
    )
    if unseen == shares and not live(lambda: control, shares):
        message = (
            "with the masks off, nothing in the window leaks under hw, so the secrets never reach it. "
            "Check 'entry', each input's 'at', and the window."
        )
        return doubt("control-failed", message)
    unread = idle(partial(under, USE.name), unseen)
    # Clearing a share is a use of it, if the model sees what is overwritten.
    cleared = live(lambda: simulator, live(partial(under, "hd"), [(v, n) for v, n in unread if v.at]))
    result = Audit()
    for secret in secrets:
        overwritten = [n for v, n in cleared if v is secret]
        lost = [n for v, n in unread if v is secret and n not in overwritten]
        fix = "Check its 'at' and the window" if secret.at else "Pass it in 'args', and check the window"
        if len(lost) == secret.shares:
            message = f"nothing in the window depends on '{secret.name}'. {fix}, or remove the input."
            result += doubt("unused-secret", message)
        elif lost:
            message = (
                f"nothing in the window depends on {_shares(secret, lost)}, so the code may see only random "
                f"values, masked or not. Check that it takes {secret.shares} shares of {secret.bytes} "
                f"byte{'s' * (secret.bytes > 1)}, and where."
            )
            result += doubt("unused-share", message)
        if overwritten:
            message = f"the window overwrites {_shares(secret, overwritten)}, and never reads it. Check 'at'."
            result += Audit(warnings=(Notice("unread-share", message),))
    if result.doubts:
        return result
    shared = [p for p in simulator.harness.placements if p.variable in secrets and p.variable.shares > 1]
    saved = _saved(simulator)
    unframed = cache(lambda: _without_frames(under(USE.name)))
    for secret in (v for v in secrets for p in shared if p.variable is v and saved & {*p.registers}):
        only_saved = [n for _, n in idle(unframed, [(secret, n) for n in range(secret.shares)])]
        if 0 < len(only_saved) < secret.shares:
            message = f"the window only saves and restores {_shares(secret, only_saved)}. Check its 'at'."
            result += doubt("unused-share", message)
    if result.doubts:
        return result
    harness = without_window(simulator.harness)
    whole = under(USE.name) if harness is simulator.harness else Simulator(harness, USE, simulator.engine)
    observers = [unframed(), *([] if harness is simulator.harness else [_without_frames(whole)])]
    result += audit_sizes(whole, observers, settings, cleared)
    if harness is not simulator.harness and not result.doubts:
        read = [secret for secret in secrets if all(v is not secret for v, _ in cleared)]
        result += audit_meeting(under(USE.name), settings, read)
    return result


def _without_effect(shares: Sequence[_Share], matter: Callable[..., bool]) -> list[_Share]:
    found = {
        (name, n)
        for n in sorted({n for _, n in shares})
        for name in without_effect([v.name for v, m in shares if m == n], partial(matter, share=n))
    }
    return [(v, n) for v, n in shares if (v.name, n) in found]


def _saves_a_frame(instruction: Instruction, abi: Abi) -> bool:
    """Whether it is the push at a function's start or the pop at its end, which take unused registers too."""
    written = {number for write in instruction.writes for number in write.registers}
    has_link = abi.link in instruction.reads | written or instruction.flow is Flow.RETURN
    return Tag.MULTIPLE in instruction.tags and abi.sp in written and has_link


def _saved(simulator: Simulator) -> set[int]:
    abi = abi_of(simulator.harness.setup.image.core)
    code = (instruction for instruction, _ in list(simulator.program.bound.values()))
    return {
        number for instruction in code if _saves_a_frame(instruction, abi) for number in instruction.reads
    }


def _without_frames(simulator: Simulator) -> Simulator:
    abi = abi_of(simulator.harness.setup.image.core)

    def bind(instruction: Instruction) -> Bound:
        return (
            Bound(instruction, ())
            if _saves_a_frame(instruction, abi)
            else simulator.program.bind(instruction)
        )

    return Simulator(simulator.harness, simulator.model, simulator.engine, simulator, bind)


def _shares(secret: Input, numbers: list[int]) -> str:
    return f"share{'s' * (len(numbers) > 1)} {', '.join(map(str, numbers))} of '{secret.name}'"


def _audit_randomness(simulator: Simulator, control: Simulator, settings: Settings) -> Audit:
    harness, input_class = simulator.harness, settings.usual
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
        idle = without_effect(idle, partial(settings.reach, whole))
    message = (
        f"the firmware never uses the randomness of {listed(idle)}. Connect it. If the code needs none, "
        "remove it, or make its stub a constant."
    )
    return doubt("dead-randomness", message) if idle else Audit()
