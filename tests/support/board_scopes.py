"""A scope plug-in with a serial line of the test's choice."""

from importlib import metadata

from leaksim.hil.board.scope import GROUP
from leaksim.hil.board.simulated import SimulatedScope


def install(monkeypatch, line, **methods):
    """Returns the plug-in's name. `methods` replace those of the simulated scope."""
    methods = {"link": lambda self, baud: line, "reset": lambda self: line.reset(), **methods}
    monkeypatch.setitem(globals(), "Plugged", type("Plugged", (SimulatedScope,), methods))
    point = metadata.EntryPoint("plugged", f"{__name__}:Plugged", GROUP)
    monkeypatch.setattr(metadata, "entry_points", lambda group: [point] if group == GROUP else [])
    return point.name
