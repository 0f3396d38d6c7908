"""Checks that each part of a window took effect, and that no copy of its functions can lie outside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.effects import PATIENT_TRACES, Audit, Backdrop, doubt, listed, without_window
from leaksim.analyse.stats.hidden_copies import hidden_copies, plain_leaks
from leaksim.results.records import Notice
from leaksim.simulate.execute.replay import usual_path
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.copies import Copies
from leaksim.simulate.harness.inputs import Group
from leaksim.simulate.harness.memory import AddressSpace
from leaksim.simulate.harness.names import Names
from leaksim.simulate.harness.prepare import prepare
from leaksim.simulate.leak.files import load_model
from leaksim.simulate.leak.model import Model
from leaksim.target.lift.ir import Kind
from leaksim.target.scenario.records import Pointer, Trigger, Window

_TRACES = PATIENT_TRACES // 4
_NO_SAMPLES = Model("none", "", {})


def audit_window(simulator: Simulator, backdrop: Backdrop) -> Audit:
    """Call it only if some instruction ran inside the window."""
    window = simulator.harness.scenario.window
    if window is None:
        return Audit()
    hidden, parts = hidden_copies(simulator), _audit_parts(simulator, window, backdrop.classes)
    parts += _audit_stops(simulator, window, backdrop.classes)
    parts += _audit_hosts(simulator, window, backdrop.classes)
    return parts + hidden.look(simulator, backdrop.classes) if hidden else parts


def opens(simulator: Simulator, classes: Sequence[InputClass]) -> bool:
    """Whether any instruction runs inside the window, in one of these classes."""
    return any(_instructions(simulator, group, _TRACES) for group in _groups(classes))


def _groups(classes: Sequence[InputClass]) -> list[Group]:
    return [group for each in classes for group in (each.random("audit"), each.fixed("audit"))]


def _audit_parts(simulator: Simulator, window: Window, classes: Sequence[InputClass]) -> Audit:
    alone: dict[Pointer | Trigger, Window] = {}
    if len(window.functions) > 1:
        alone |= {part: replace(window, functions=(part,)) for part in window.functions}
    if len(window.starts) > 1:
        alone |= {part: replace(window, starts=(part,)) for part in window.starts}
    if not alone:
        return Audit()
    image, usual = simulator.harness.setup.image, np.unique(usual_path(simulator).addresses).tolist()
    names = Names(image, AddressSpace(image, simulator.harness.scenario))

    def usually_opens(part: Pointer | Trigger) -> bool:
        copies = Copies([part] if isinstance(part, Pointer) else [], names)
        return any(copies.starts_at(at) or copies.is_inlined_at(at) for at in usual)

    shut = [
        p for p in alone if not usually_opens(p) and not opens(_with_window(simulator, alone[p]), classes)
    ]
    message = (
        f"the window never opened at {listed([*map(_name, shut)])}, so that code went untested. "
        "Check that a recorded call reaches it, and that the window's other keys agree there."
    )
    return doubt("unopened-window", message) if shut else Audit()


def _audit_stops(simulator: Simulator, window: Window, classes: Sequence[InputClass]) -> Audit:
    """A stop that no start leads to means that the call left early, or that the two are swapped."""
    if not window.stops:
        return Audit()
    whole = without_window(simulator.harness)
    image, bound = whole.setup.image, simulator.program.bound
    names = Names(image, AddressSpace(image, whole.scenario))
    groups = _groups(classes)
    tries = [(groups[0], 1), *((group, _TRACES) for group in groups)]

    def until(*stops: Pointer | Trigger) -> Simulator:
        harness = prepare(whole.with_window(Window((), window.starts, stops)), image)
        return Simulator(harness, _NO_SAMPLES, simulator.engine)

    endless = until()
    missed: list[str] = []
    inlined: list[str] = []
    for stop in window.stops:
        stopped, copies = until(stop), Copies([stop] if isinstance(stop, Pointer) else [], names)
        if any(_instructions(stopped, *each) < _instructions(endless, *each) for each in tries):
            continue
        # A stub is not counted, and a tail call of one leaves no other instruction to shut out.
        if not any(copies.starts_at(at) and b.instruction.kind is Kind.HARNESS for at, b in bound.items()):
            (inlined if any(map(copies.is_inlined_at, bound)) else missed).append(_name(stop))
    message = (
        f"the window never closed at {listed(missed)}, so the code before that may not have run. Check "
        "that the call does not return early, and that the start comes first. Remove a stop only if no "
        "call is meant to get there."
    )
    remark = f"an inlined copy of {listed(inlined)} does not close the window. Keep it from being inlined."
    warning = Audit(warnings=(Notice("inlined-stop", remark),) * bool(inlined))
    return doubt("unclosed-window", message) + warning if missed else warning


def _audit_hosts(simulator: Simulator, window: Window, classes: Sequence[InputClass]) -> Audit:
    """An optimiser merges instructions of an inlined copy with its host's, and credits them to the host."""
    image = simulator.harness.setup.image
    copies = Copies(window.functions, Names(image, AddressSpace(image, simulator.harness.scenario)))
    ran = [at for at in simulator.program.bound if copies.is_inlined_at(at)]
    if not (hosts := {*filter(None, map(copies.host_of, ran))}):
        return Audit()
    entries = (Pointer(None, host.start, None, "the window") for host in hosts)
    wider = _with_window(simulator, replace(window, functions=(*window.functions, *entries)))
    beside = {at for at in plain_leaks(wider, classes) if copies.host_of(at) and not copies.is_inlined_at(at)}
    if not beside or not (beside := beside - plain_leaks(simulator, classes)):
        return Audit()
    # Clang gives no line to an instruction that it merged from several.
    merged = {at for at in beside if image.locate(at).line is None}
    merged = merged and merged & _first_unmasking(wider, classes)
    message = (
        f"{image.describe(min(merged or beside))} leaks outside the window, but beside an inlined copy "
        "of its code, from which the compiler may have made it. Declare the window's functions noinline."
    )
    return doubt("merged-copy", message) if merged else Audit(warnings=(Notice("merged-copy", message),))


def _first_unmasking(simulator: Simulator, classes: Sequence[InputClass]) -> set[int]:
    """Its address, if no secret is clear from the start. What leaks later may only pass its value on."""
    if any(v.shares == 1 for v in simulator.harness.scenario.inputs if v.name in classes[0].secrets):
        return set()
    path = usual_path(simulator).addresses
    leaking = plain_leaks(simulator.under(load_model("hw")), classes)
    return {*path[np.isin(path, [*leaking])][:1].tolist()}


def _instructions(simulator: Simulator, group: Group, traces: int) -> int:
    """That run inside the window."""

    def count(worker: Worker) -> int:
        worker.tally.reset()
        worker.feed(0, group, traces)
        return worker.tally.instructions

    return simulator.once(count)


def _with_window(simulator: Simulator, window: Window) -> Simulator:
    harness = prepare(simulator.harness.with_window(window), simulator.harness.setup.image)
    return Simulator(harness, simulator.model, simulator.engine)


def _name(part: Pointer | Trigger) -> str:
    if isinstance(part, Trigger):
        return f"the write to {_name(part.at)}"
    if part.name is None:
        return f"{part.offset:#010x}"
    return f"{part.name}{part.offset:+}" if part.offset else part.name
