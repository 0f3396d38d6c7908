"""Refuses a scenario that would mean something else for the repaired code."""

from __future__ import annotations

from collections.abc import Sequence

from leaksim.base.errors import LeaksimError
from leaksim.rewriter.listing import Statement
from leaksim.simulate.harness.memory import AddressSpace
from leaksim.simulate.harness.names import Names
from leaksim.target.load.image import Image
from leaksim.target.scenario.records import Pointer, Scenario, Window


def check_places(scenario: Scenario, image: Image, statements: Sequence[Statement]) -> None:
    """Otherwise the result could be judged through another window, and pass for that reason."""
    window, names = scenario.window or Window((), (), ()), Names(image, AddressSpace(image, scenario))
    openers = [mark for mark in (*window.functions, *window.starts) if isinstance(mark, Pointer)]
    locations = filter(None, (statement.location for statement in statements))
    inlined = {place.function for at in locations for place in (at, *at.inlined_in)[:-1] if place.function}
    for pointer in openers:
        symbol = image.symbols.get(pointer.name or "")
        location = symbol and image.locate(symbol.address)
        if inlined & {pointer.name, location and (location, *location.inlined_in)[-1].function}:
            raise LeaksimError(
                f"{pointer.where}: the compiler has inlined {pointer.name}, and repaired assembly cannot say "
                "where. Give it __attribute__((noinline)), or name its caller."
            )
    others = [*window.stops, *(call.entry for call in scenario.calls), *(stub.at for stub in scenario.stubs)]
    others += [snapshot.when for snapshot in scenario.snapshots]
    for pointer in (mark for mark in (*openers, *others) if isinstance(mark, Pointer)):
        try:
            address = names.code(pointer) & ~1
        except LeaksimError:
            continue
        is_label = pointer.name in image.symbols and not pointer.offset
        if not is_label and any(0 <= address - s.address < s.size for s in image.segments):
            raise LeaksimError(
                f"{pointer.where}: a repair moves instructions, so an address or an offset would name "
                "another one. Put a label there, and name that."
            )
