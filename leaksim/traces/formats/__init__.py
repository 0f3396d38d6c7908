"""One module for each kind of trace file. `leaksim.traces.read` and `write` choose among them."""
