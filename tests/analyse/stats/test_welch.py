"""Welch's test in Python, against SciPy and against the one in Rust."""

import numpy as np
import pytest
from scipy import stats
from support.running import write_scenario

from leaksim.analyse.stats.classes import input_classes
from leaksim.analyse.stats.welch import Moments, t_as_rare_as, welch
from leaksim.base import _native
from leaksim.base.options import Options
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.target.scenario.resolve import resolve


def contrast(first, second, order=1):
    pair = [Moments(first.shape[1], order) for _ in range(2)]
    for moments, group in zip(pair, (first, second), strict=True):
        for chunk in (group[:0], *np.array_split(group, 3)):
            moments.add(chunk)
    return welch([pair], order)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_t_freedom_and_z_equal_scipys(order):
    rng = np.random.default_rng(1)
    groups = rng.gamma(2, 1, (40, 6)) + 1e6, rng.gamma(3, 0.7, (75, 6)) + 1e6
    compared = {1: lambda x: x, 2: lambda x: (x - x.mean(axis=0)) ** 2, 3: lambda x: stats.zscore(x) ** 3}[
        order
    ]
    expected, ours = stats.ttest_ind(*map(compared, groups), equal_var=False), contrast(*groups, order)
    np.testing.assert_allclose(ours.t()[0], expected.statistic, rtol=1e-6)
    np.testing.assert_allclose(ours.freedom[0], expected.df, rtol=1e-6)
    np.testing.assert_allclose(ours.z()[0], stats.norm.isf(expected.pvalue / 2), atol=0.01)
    assert t_as_rare_as(ours.z()[0, 0], ours.freedom[0, 0]) == pytest.approx(abs(ours.t()[0, 0]))


def test_rust_agrees_also_where_one_group_or_both_are_constant(tmp_path):
    lines = ["mov r4, r0", "eor r5, r0, r1", "clz r6, r5", "lsr r7, r6, #5"]
    scenario = resolve(write_scenario(tmp_path, lines, {"x": ("secret", "r0 r1")}))
    simulator, zeros = simulator_for(scenario, Options(model="hw")), input_classes(scenario, 1)[0]

    def work(worker):
        recorded = []
        for side, (group, count) in enumerate(((zeros.fixed(), 200), (zeros.random(), 77))):
            worker.feed(side, group, count)
            (run,) = worker.record(simulator.harness.draw(group, 0, count)).runs
            keys = [_native.probe_key(int(run.keys[step]), *rest) for step, *rest in run.events.tolist()]
            recorded.append(dict(zip(keys, run.samples, strict=True)))
        numbers = worker.tally.hits(0)
        return worker.tally.points(numbers)[:, 0, 0].tolist(), worker.tally.scores(numbers), recorded

    keys, scores, recorded = simulator.once(work)
    groups = [np.array([side[key] for key in keys]).T for side in recorded]
    assert set(sum(np.ptp(group, axis=0) == 0 for group in groups)) == {0, 1, 2}
    np.testing.assert_allclose(contrast(*groups).t()[0], scores[:, 0], rtol=1e-9)
    np.testing.assert_allclose(contrast(*groups).z()[0], np.abs(scores[:, 1]), rtol=1e-9)


def test_constants_that_differ_leak_in_any_unit_and_equal_ones_do_not():
    ours = contrast(np.tile([3, 3e-6, 0.1], (128, 1)), np.tile([4, 4e-6, 0.1], (128, 1)))
    np.testing.assert_allclose(ours.t()[0], [-128 / np.sqrt(2), -128 / np.sqrt(2), 0])


def test_samples_that_some_columns_share_count_in_each_of_them():
    draw = np.random.default_rng(1)
    groups, pieces = (Moments(3), Moments(3)), draw.normal(100, 2, (2, 3, 50))
    for moments, (first, second, third) in zip(groups, pieces, strict=True):
        for columns, samples in (([0, 1], first), ([1, 2], second), ([0, 2], third), ([0], third[:0])):
            moments.add_alike(np.array(columns), samples)
    each = [
        stats.ttest_ind(*pieces[:, pair].reshape(2, -1), equal_var=False) for pair in ([0, 1], [0, 2], [1, 2])
    ]
    assert welch([groups]).t()[0] == pytest.approx([each[n].statistic for n in (1, 0, 2)])
