"""Finds all that a table spans. A single trial visits only the entries that its data picks."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from leaksim.base.arrays import Keys
from leaksim.simulate.execute.replay import ANYTHING
from leaksim.simulate.execute.simulator import Simulator
from leaksim.simulate.execute.traffic import FirstReads
from leaksim.starter.accesses import Marks
from leaksim.starter.sketch import Sketch
from leaksim.starter.trial import Area, Footprint, simulator_of
from leaksim.target.load.image import Image

_FIRST_TRACES, _PATIENT_TRACES, _MOST_TRACES = 8, 256, 1 << 17
_STEPS_AT_ONCE, _MOST_STEPS = 1 << 21, 1 << 25


def with_lookups(image: Image, sketch: Sketch) -> Footprint:
    """The footprint of many traces with random inputs. Raises `LeaksimError` if those do not run."""
    footprint = sketch.footprint
    simulator = simulator_of(image, sketch.table(all_in_buffers=True, is_roomy=True))
    buffers = {extent.label: extent.address for extent in simulator.harness.extents}
    homes = {piece.home for guess in sketch.inputs for piece in guess.pieces}
    starts = {
        area: area.symbol.address if area.symbol else buffers[f"buffer {sketch.place(area)}"]
        for area in footprint.reads
        if area in homes or (not area.symbol and (footprint.reads[area] | footprint.writes[area]).any())
    }
    if not starts:
        return footprint
    watched = range(min(starts.values()), max(at + len(footprint.reads[a]) for a, at in starts.items()))

    def widened(marks: dict[Area, Marks], *, stores: bool) -> dict[Area, Marks]:
        wider, traces, useful = {area: marks[area].copy() for area in starts}, 0, 0
        for traces, addresses in _batches(simulator, FirstReads(simulator, watched, stores=stores), sketch):
            for area, start in starts.items():
                offsets = addresses.astype(np.int64) - start
                offsets = offsets[(offsets >= 0) & (offsets < len(wider[area]))]
                # What the trial wrote may come from a stub, whose stores do not show here.
                offsets = offsets[~footprint.writes[area][offsets]]
                useful = useful if wider[area][offsets].all() else traces
                wider[area][offsets] = True
            if not useful or traces > max(_PATIENT_TRACES, 3 * useful):
                break
        return marks | wider

    reads, writes = widened(footprint.reads, stores=False), widened(footprint.writes, stores=True)
    return replace(footprint, reads=reads, writes=writes)


def _batches(simulator: Simulator, reader: FirstReads, sketch: Sketch) -> Iterator[tuple[int, Keys]]:
    """The traces so far, and the addresses of the latest."""
    steps, done = sketch.footprint.instructions + simulator.harness.setup.input_words, 0
    while done < min(_MOST_STEPS // steps, _MOST_TRACES):
        count = max(min(max(done, _FIRST_TRACES), _STEPS_AT_ONCE // steps), 1)
        addresses = reader(simulator.harness.draw(ANYTHING, done, count).rows)
        done += count
        yield done, addresses
