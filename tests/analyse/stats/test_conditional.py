"""Chosen hits are measured again in every trace, whatever its path."""

import numpy as np
from support.running import write_scenario

from leaksim.analyse.stats.conditional import samples_of
from leaksim.base.options import Options
from leaksim.simulate.execute.recording import ABSENT
from leaksim.simulate.execute.replay import ANYTHING
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.target.scenario.resolve import resolve


def test_samples_on_varying_paths_are_those_that_unicorn_records(tmp_path):
    body = """and r3, r2, #3; 1: eor r4, r0, r3; lsls r2, #1; it cs; movcs r4, r1
        subs r3, #1; bpl 1b; mov r4, r0"""
    scenario = resolve(write_scenario(tmp_path, body, {"x": ("secret", "r0 r1"), "m": ("random", "r2")}))
    lanes, unicorn = (simulator_for(scenario, Options(engine=name)) for name in ("lanes", "unicorn"))
    batch = unicorn.harness.draw(ANYTHING, 0, 300)
    expected = {}
    for run in unicorn.once(lambda worker: worker.record(batch)).runs:
        for (step, event, source), samples in zip(run.events.tolist(), run.samples, strict=True):
            point = 0, int(run.keys[step]), int(run.addresses[step]), event, source
            expected.setdefault(point, np.full(300, ABSENT))[run.rows] = samples
    # Hits may share a probe.
    chosen = [*expected][::2] * 2
    assert any(ABSENT in expected[point] for point in chosen)
    for simulator in (lanes, unicorn):
        samples = samples_of(simulator, np.array(chosen, np.uint64)[:, None], batch.rows)
        assert (samples == [expected[point] for point in chosen]).all()
