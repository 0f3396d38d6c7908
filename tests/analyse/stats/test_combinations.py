"""The sums of higher orders are those that each trace gives alone, however the lanes part and wait."""

import itertools
import math
from collections import defaultdict

import numpy as np
import pytest
from support.running import write_scenario

from leaksim.analyse.stats.classes import input_classes
from leaksim.base import _native
from leaksim.base.options import Options
from leaksim.simulate.execute.recording import ABSENT
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.target.scenario.resolve import resolve

# Each round rejects one draw in four, and then leaves the window for a random while.
BODY = """push {lr}; bl open; mov r6, #2
    1: eor r4, r0, r2; ror r2, #2; tst r2, #3; it eq; addeq r2, r1; beq 1b
    add r5, r4, r1; bl close; and r3, r0, #3; 2: subs r3, #1; bpl 2b; bl open
    mov r7, r1; subs r6, #1; bne 1b; bl close; pop {pc}
    .thumb_func; open: bx lr; .thumb_func; close: bx lr"""
WINDOW = 'window = { start = "open", stop = "close" }'
TRACES, CENTRE = 300, 32


def one_by_one(worker, batch, order, span):
    sums = defaultdict(lambda: [0, 0, 0])
    for run in worker.record(batch, sparse=True).runs:
        for row, samples in zip(run.rows, run.samples.T.tolist(), strict=True):
            times = {key: time for time, key in enumerate(worker.path(batch.rows[row]).keys)}
            points = [
                (times[key], _native.probe_key(key, event, source), 2 * sample - CENTRE)
                for (step, event, source), sample in zip(run.events.tolist(), samples, strict=True)
                if sample != ABSENT and (key := int(run.keys[step]))
            ]
            for end, last in enumerate(points, 1):
                near = [point for point in points[:end] if last[0] - point[0] < span]
                for others in itertools.combinations_with_replacement(near, order - 1):
                    _, probes, factors = zip(*others, last, strict=True)
                    for power in range(3):
                        sums[probes][power] += math.prod(factors) ** power
    return sums


def exported(tally, order):
    def probe(step, _, rest):
        return _native.probe_key(step, rest >> 32, rest & 0xFFFFFFFF)

    rows = tally.export(0)[0].reshape(-1, 3 * order + 4)
    points = rows[:, :-4].reshape(-1, order, 3).tolist()
    keys = (tuple(itertools.starmap(probe, each)) for each in points)
    return dict(zip(keys, rows[:, -4:-1].view(np.int64).tolist(), strict=True))


@pytest.mark.parametrize(("order", "span"), [(2, 1), (2, 14), (2, 30), (2, 1 << 40), (3, 5)])
def test_sums_on_varying_paths_are_those_of_unicorns_traces_one_by_one(tmp_path, order, span):
    inputs = {"x": ("secret", "r0 r1"), "m": ("random", "r2")}
    scenario = resolve(write_scenario(tmp_path, BODY, inputs, extra=WINDOW))
    group = input_classes(scenario, 1)[0].random()
    lanes, unicorn = (simulator_for(scenario, Options("hd", engine=name)) for name in ("lanes", "unicorn"))
    batch = unicorn.harness.draw(group, 0, TRACES)
    expected = unicorn.once(lambda worker: one_by_one(worker, batch, order, span))
    counts = [count for count, *_ in expected.values()]
    assert min(counts) < 4 and max(counts) == TRACES

    def work(worker):
        # Without a pilot, every probe has the usual centre.
        worker.tally.combine(order, span, 0, 1, np.zeros(0, np.uint64))
        worker.feed(0, group, TRACES)
        summed = exported(worker.tally, order)
        worker.tally.absorb(0, *worker.tally.export(0), replace=True)
        return summed, exported(worker.tally, order)

    for simulator in (lanes, unicorn):
        assert simulator.once(work) == (expected, expected)
