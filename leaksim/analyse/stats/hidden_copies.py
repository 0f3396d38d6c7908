"""Only debug information tells an inlined copy of a window's function. Without it, any code may be one."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from leaksim.analyse.stats.classes import InputClass
from leaksim.analyse.stats.effects import PATIENT_TRACES, Audit, doubt, listed
from leaksim.analyse.stats.leaks import ADDRESS
from leaksim.simulate.execute.simulator import Simulator, Worker
from leaksim.simulate.harness.copies import symbol_at
from leaksim.simulate.harness.prepare import prepare
from leaksim.target.lift.ir import Kind
from leaksim.target.load.image import Image, Making
from leaksim.target.scenario.records import Pointer, Window

_PLAIN_LEAK = 7.0
_LIBRARY = re.compile(r"__(aeabi|gnu|riscv)_\w+|__\w+[sd]i[23]|mem(cpy|set|move|cmp)|strlen|s?rand")
"""These are compiled without any sight of the user's code."""


class HiddenCopies(NamedTuple):
    names: Sequence[str]
    """The window's functions that may have some."""
    wider: Simulator
    """Its window also covers all code that may be one, and what that calls."""

    def look(self, simulator: Simulator, classes: Sequence[InputClass]) -> Audit:
        """For plain leaks alone. A run that passes tests the wider window in full."""
        return self.doubt(plain_leaks(self.wider, classes) - plain_leaks(simulator, classes))

    def doubt(self, leaking_outside: Collection[int]) -> Audit:
        image = self.wider.harness.setup.image
        hosts = sorted({image.locate(at).function or "(no symbol)" for at in leaking_outside})
        message = (
            f"code outside the window leaks, in {listed(hosts)}, and it cannot be told from a copy of "
            f"{listed(self.names)}. Compile all of it from C with -g and without -gsplit-dwarf, and keep its "
            "local symbols. Failing that, remove the window, and waive what is meant to leak."
        )
        return doubt("unknown-inlining", message) if hosts else Audit()


def plain_leaks(simulator: Simulator, classes: Sequence[InputClass]) -> set[int]:
    """The addresses that leak at the first order within a few traces."""

    def leaking(worker: Worker) -> set[int]:
        addresses: set[int] = set()
        for each in (*classes[:2], classes[-1]):
            worker.tally.reset()
            worker.feed(0, each.fixed("audit"), PATIENT_TRACES)
            worker.feed(1, each.random("audit"), PATIENT_TRACES)
            points = worker.tally.points(worker.tally.hits(_PLAIN_LEAK))
            addresses.update(np.unique(points[:, 0, ADDRESS]).tolist())
        return addresses

    return simulator.once(leaking)


def hidden_copies(simulator: Simulator) -> HiddenCopies | None:
    """Call it after some traces have run. None if the window covers every copy that did."""
    harness = simulator.harness
    image, window = harness.setup.image, harness.scenario.window or Window((), (), ())
    functions, starts = (_copyable(image, parts) for parts in (window.functions, window.starts))
    if not (names := [*dict.fromkeys((*functions, *starts))]):
        return None
    # Under link-time optimisation, a function that has no debug information leaves none in its copies.
    symbols = filter(None, map(image.symbols.get, names))
    is_unmarked = any(image.making(symbol.address) is Making.COMPILED for symbol in symbols)
    hosts: dict[int | None, None] = {}
    for address, (instruction, _) in list(simulator.program.bound.items()):
        name, offset = symbol_at(image, address)
        source_name = name.partition(".")[0]
        if instruction.kind is Kind.HARNESS or source_name in names or _LIBRARY.fullmatch(name):
            continue
        making = image.making(address)
        is_described = making is Making.DESCRIBED and not is_unmarked
        # A clone whose symbol was stripped still has its name in the debug information.
        is_other = is_described and (offset is not None or image.locate(address).function not in names)
        if making is not Making.WRITTEN and not is_other:
            hosts.setdefault(None if offset is None else address - offset)
    if not hosts:
        return None
    entries = tuple(Pointer(None, at, None, "the window") for at in hosts if at is not None)
    wider = replace(Window((), (), ()) if starts else window, functions=(*window.functions, *entries))
    scenario = harness.with_window(replace(wider, functions=()) if None in hosts else wider)
    return HiddenCopies(names, Simulator(prepare(scenario, image), simulator.model, simulator.engine))


def _copyable(image: Image, parts: Sequence[object]) -> list[str]:
    """A name without a symbol is that of a function of which only copies are left."""
    pointers = [part for part in parts if isinstance(part, Pointer)]
    named = (part.name for part in pointers if part.name and not part.offset)
    placed = (symbol_at(image, (part.offset or 0) & ~1) for part in pointers if not part.name)
    names = (*named, *(name for name, offset in placed if offset == 0))
    return [
        name
        for name in names
        if not (symbol := image.symbols.get(name))
        or (symbol.kind == "function" and symbol.size and image.making(symbol.address) is not Making.WRITTEN)
    ]
