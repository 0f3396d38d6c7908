"""Checks that each part of a window opened, and that no copy of its functions can lie outside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.effects import PATIENT_TRACES, Audit, Backdrop, doubt, listed
from leaksim.analyse.stats.hidden_copies import hidden_copies
from leaksim.simulate.execute.replay import usual_path
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.copies import Copies
from leaksim.simulate.harness.memory import AddressSpace
from leaksim.simulate.harness.names import Names
from leaksim.simulate.harness.prepare import prepare
from leaksim.target.scenario.records import Pointer, Trigger, Window

_TRACES = PATIENT_TRACES // 4


def audit_window(simulator: Simulator, backdrop: Backdrop) -> Audit:
    """Call it only if some instruction ran inside the window."""
    window = simulator.harness.scenario.window
    if window is None:
        return Audit()
    hidden, parts = hidden_copies(simulator), _audit_parts(simulator, window, backdrop.classes)
    return parts + hidden.look(simulator, backdrop.classes) if hidden else parts


def opens(simulator: Simulator, classes: Sequence[InputClass]) -> bool:
    """Whether any instruction runs inside the window, in one of these classes."""

    def look(worker: Worker) -> bool:
        for group in (group for each in classes for group in (each.random("audit"), each.fixed("audit"))):
            worker.tally.reset()
            worker.feed(0, group, _TRACES)
            if worker.tally.instructions:
                return True
        return False

    return simulator.once(look)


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


def _with_window(simulator: Simulator, window: Window) -> Simulator:
    harness = prepare(simulator.harness.with_window(window), simulator.harness.setup.image)
    return Simulator(harness, simulator.model, simulator.engine)


def _name(part: Pointer | Trigger) -> str:
    if isinstance(part, Trigger):
        return f"the write to {_name(part.at)}"
    if part.name is None:
        return f"{part.offset:#010x}"
    return f"{part.name}{part.offset:+}" if part.offset else part.name
