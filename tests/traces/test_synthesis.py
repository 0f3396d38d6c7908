import numpy as np
import pytest
from scipy import stats
from support.running import write_scenario
from support.traces import BRANCHING, MIXED, X, drawing_scenario, weight

import leaksim
from leaksim import LeaksimError
from leaksim.analyse.stats.classes import input_classes
from leaksim.base.options import Options
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.target.scenario.resolve import resolve
from leaksim.traces import export
from leaksim.traces.schedule import Schedule
from leaksim.traces.steps import Stepper


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return write_scenario(tmp_path_factory.mktemp("mixed"), MIXED, X)


@pytest.fixture(scope="module")
def drawing(tmp_path_factory):
    return drawing_scenario(tmp_path_factory.mktemp("drawing"))


def trace(target, **options):
    return leaksim.trace(target, **{"model": "hw", "traces": 64, "jobs": 1, **options})


def test_samples_are_weights_and_every_instruction_has_one(mixed):
    result = trace(mixed, weights={"memory-value": 0.5})
    first, second = result.shares["x"].transpose(1, 0, 2)
    assert result.traces.shape == (64, 6)
    assert np.diff(result.address).tolist() == [2] * 5
    assert (result.traces[:, 0] == weight(first)).all()
    assert not result.traces[:, 1].any()
    assert (result.traces[:, 2] == weight(result.inputs["x"])).all()
    stack_pointer = result.traces[:, 3] - (weight(first) + weight(second)) / 2
    assert len(set(stack_pointer)) == 1


def test_a_core_spreads_transfers_over_cycles(mixed):
    model = simulator_for(resolve(mixed), Options("cortex-m3")).model
    silent = {component.name: 0 for component in model.enabled}
    result = trace(mixed, model="cortex-m3", weights={**silent, "memory-value": 1})
    push = result.traces[:, result.address == result.address[0] + 6]
    assert push.shape[1] == 3  # 1 + N, as the Cortex-M3 manual has it
    stored = push[:, push.any(axis=0)]
    assert stored.T.tolist() == [weight(share).tolist() for share in result.shares["x"].transpose(1, 0, 2)]


def test_components_by_step_for_given_inputs(mixed):
    simulator = simulator_for(resolve(mixed), Options("hd"))
    batch = simulator.harness.replay({"x": np.array([[[0xFF, 0, 0, 0], [7, 0, 0, 0]]], np.uint8)})
    _, [steps] = simulator.once(lambda worker: Stepper(simulator).record(worker, batch))
    assert steps.by_step("register-overwrite")[:3, 0].tolist() == [8, 0, 3]
    assert steps.by_step("memory-overwrite")[:, 0].tolist() == [0, 0, 0, 11, 0, 0]


def test_noise_is_white_and_normal(mixed):
    noise = (trace(mixed, traces=8192, noise=2.5).traces - trace(mixed, traces=8192).traces) / 2.5
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    neighbours = np.hstack([noise[1:], noise[:-1]])
    assert np.abs(np.corrcoef(neighbours.T) - np.eye(12)).max() < 0.05


def test_pulses_and_jitter(mixed):
    plain, shaped = trace(mixed), trace(mixed, samples_per_cycle=2, jitter=3)
    delays = (shaped.address != 0).argmax(axis=1)
    assert set(delays) == {0, 1, 2, 3}
    for row, delay in enumerate(delays):
        assert (shaped.traces[row, delay : delay + 12] == np.outer(plain.traces[row], [1, 0.5]).ravel()).all()
        assert (shaped.address[row, delay : delay + 12] == plain.address.repeat(2)).all()


@pytest.mark.parametrize("noise", [0, 3, 1e6])
def test_int16_is_within_half_a_step(mixed, noise):
    exact, coarse = trace(mixed, noise=noise), trace(mixed, noise=noise, int16=True)
    assert coarse.traces.dtype == np.int16
    assert np.abs(coarse.traces * coarse.scale - exact.traces).max() <= coarse.scale / 2 * bool(noise)
    assert np.abs(coarse.traces).max() > 1000


def test_groups_have_the_inputs_of_run_and_any_prefix_is_balanced(drawing):
    result = trace(drawing, traces=333, seed=7)
    harness = simulator_for(resolve(drawing), Options()).harness
    for input_class in input_classes(harness.scenario, 7):
        for fixed, group in ((True, input_class.fixed()), (False, input_class.random())):
            rows = (result.classes == input_class.index) & (result.fixed == fixed)
            batch = harness.draw(group, 0, rows.sum())
            assert (result.shares["x"][rows] == batch.shares["x"]).all()
            assert (result.streams["0x50060808"][rows] == batch.keys["0x50060808"]).all()
    counts = np.eye(32)[2 * result.classes + result.fixed].cumsum(axis=0)
    assert np.ptp(counts, axis=1).max() == 1
    assert (result.classes[:32] != result.classes[32:64]).any()
    assert (result.outputs["sum"] == result.inputs["x"] ^ result.inputs["p"]).all()
    assert (Schedule(harness, 7).draw(45, 3).batch.shares["x"] == result.shares["x"][45:48]).all()


def test_held_and_fixed_inputs(drawing):
    def distinct(rows):
        return len(np.unique(rows, axis=0))

    attack = trace(drawing, inputs="random", hold={"x": b"abcd"})
    assert attack.fixed is None
    assert {row.tobytes() for row in attack.inputs["x"]} == {b"abcd"}
    assert distinct(attack.shares["x"]) == distinct(attack.inputs["p"]) == 64

    for options in ({}, {"fixed": {"p": b"1234"}}):
        usual = trace(drawing, inputs="fixed-vs-random", hold={"x": None}, **options)
        assert distinct(usual.inputs["x"]) == distinct(usual.inputs["p"][usual.fixed]) == 1
        assert distinct(usual.inputs["p"][~usual.fixed]) == 32
    assert usual.inputs["p"][usual.fixed][0].tobytes() == b"1234"


def test_varying_paths_are_padded(tmp_path):
    result = trace(write_scenario(tmp_path, BRANCHING, X))
    jumped = result.shares["x"][:, 0, 0] % 2 == 1
    assert result.address.shape == result.traces.shape == (64, 6)
    assert ((result.address != 0).sum(axis=1) == np.where(jumped, 4, 6)).all()
    assert (result.traces[np.arange(64), np.where(jumped, 2, 4)] == weight(result.shares["x"][:, 1])).all()
    assert not result.traces[result.address == 0].any()


def test_a_long_path_that_comes_late_widens_the_file(tmp_path):
    scenario = write_scenario(tmp_path, ["lsls r2, r1, #23", "bne 1f", "nop", "1: nop"], X)
    assert trace(scenario, traces=32).address.shape == (4,)
    leaksim.trace(scenario, tmp_path / "t.npz", model="hw", traces=4000, jobs=1)
    file = np.load(tmp_path / "t.npz")
    rare = file["shares.x"][:, 1].copy().view("<u4")[:, 0] % 512 == 0
    assert rare.any()
    assert ((file["address"] != 0).sum(axis=1) == 4 + rare).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "body", [MIXED, BRANCHING, ["lsls r2, r0, #31", "ite mi", "movmi r3, r0", "movpl r3, r1", "mov r3, r2"]]
)
def test_engine_jobs_and_chunks_change_nothing(tmp_path, monkeypatch, body):
    scenario = write_scenario(tmp_path, body, X)
    weights = {"operand-a": 0.1, "register-overwrite": 1 / 3, "result-bus": -0.7}
    options = {"traces": 700, "noise": 0.3, "weights": weights, "samples_per_cycle": 3}
    leaksim.trace(scenario, tmp_path / "a.npz", jobs=1, **options)
    monkeypatch.setattr(export, "_LARGEST_CHUNK", 19)
    leaksim.trace(scenario, tmp_path / "b.npz", jobs=3, engine="unicorn", **options)
    assert (tmp_path / "a.npz").read_bytes() == (tmp_path / "b.npz").read_bytes()


def test_the_default_count_fits_a_budget(mixed, monkeypatch):
    monkeypatch.setattr(export, "DEFAULT_BYTES", 1 << 20)
    traces = trace(mixed, traces=None, samples_per_cycle=100).traces
    assert len(traces) % 32 == 0
    assert 0.9 < traces.nbytes / (1 << 20) <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": -1}, "noise must be"),
        ({"noise": float("nan")}, "noise must be"),
        ({"samples_per_cycle": 0}, "samples per cycle"),
        ({"weights": {"register-valu": 1}}, "Did you mean 'register-value'"),
        ({"weights": {"memory-value": 1}, "components": {"memory-value": False}}, "switched off"),
        ({"hold": {"y": None}}, "no such input"),
        ({"hold": {"x": b"ab"}}, "has 4 bytes, not 2"),
        ({"hold": {"x": None}}, "groups would not differ"),
        ({"fixed": {"x": b"abcd"}}, "needs --inputs fixed-vs-random"),
    ],
)
def test_bad_options(mixed, options, message):
    with pytest.raises(LeaksimError, match=message):
        trace(mixed, **options)


@pytest.mark.parametrize("engine", ["lanes", "unicorn"])
@pytest.mark.parametrize("model", ["cortex-m0", "cortex-m4"])
def test_traces_of_many_paths_are_those_that_each_path_gives_alone(tmp_path, model, engine):
    body = """push {r0, r1}; and r3, r0, #3; 1: ldr r4, [sp]; ldr r5, [sp, #4]; lsls r1, #1
        it cs; ldrcs r6, [sp]; subs r3, #1; bpl 1b
        mov r3, #40; 2: ldr r4, [sp]; add r5, r4; subs r3, #1; bne 2b; pop {r4, r5}"""
    simulator = simulator_for(resolve(write_scenario(tmp_path, body, X)), Options(model, engine=engine))
    batch = simulator.harness.draw(input_classes(simulator.harness.scenario, 1)[-1].random(), 0, 300)
    stepper, weights = Stepper(simulator), {c.name: n / 4 for n, c in enumerate(simulator.model.enabled)}
    _, paths = simulator.once(lambda worker: stepper.record(worker, batch))
    longest = simulator.once(lambda worker: stepper.cycles(worker, batch, {}, None))[1].longest
    _, cycles = simulator.once(lambda worker: stepper.cycles(worker, batch, weights, longest))
    assert longest == max(steps.cycles.sum() for steps in paths)
    assert len(paths) >= 4
    for steps in paths:
        length = steps.cycles.sum()
        assert (cycles.addresses[steps.rows, :length] == np.repeat(steps.addresses, steps.cycles)).all()
        assert (cycles.power[steps.rows, :length] == steps.by_cycle(weights).T).all()
        assert not cycles.addresses[steps.rows, length:].any() and not cycles.power[steps.rows, length:].any()
