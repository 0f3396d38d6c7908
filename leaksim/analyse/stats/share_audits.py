"""Checks that every share of every secret reaches the window."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial

from leaksim.analyse.stats.effects import (
    PARTS,
    TRACES,
    USE,
    Audit,
    Backdrop,
    doubt,
    has_effect,
    without_effect,
    without_window,
)
from leaksim.analyse.stats.size_audits import audit_meeting, audit_sizes
from leaksim.results.records import Notice
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.harness.abi import Abi, abi_of
from leaksim.simulate.leak.bind import Bound
from leaksim.simulate.leak.files import load_model
from leaksim.target.lift.ir import Flow, Instruction, Tag
from leaksim.target.scenario.records import Input

_Share = tuple[Input, int]


def audit_secrets(simulator: Simulator, control: Simulator, backdrop: Backdrop) -> Audit:
    """A share that the window never reads may be one that the code does not have."""
    secrets = [v for v in simulator.harness.scenario.inputs if v.name in backdrop.usual.secrets]
    shares = [(secret, share) for secret in secrets for share in range(secret.shares)]
    under = cache(lambda name: simulator.under(USE if name == USE.name else load_model(name)))

    def idle(observer: Callable[[], Simulator], some: Sequence[_Share]) -> list[_Share]:
        return _without_effect(some, lambda names, share: backdrop.reach(observer(), names, share))

    def shows(names: Sequence[str], share: int) -> bool:
        return has_effect(control, backdrop.usual, names, share, [TRACES])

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
    result += audit_sizes(whole, observers, backdrop, cleared)
    if harness is not simulator.harness and not result.doubts:
        read = [secret for secret in secrets if all(v is not secret for v, _ in cleared)]
        result += audit_meeting(under(USE.name), backdrop, read)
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
