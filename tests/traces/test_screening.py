"""Spoilt traces and clipping decide no verdict in silence, and sound files raise no warning."""

import numpy as np
import pytest

from leaksim.traces.read import open_traces
from leaksim.traces.screening import screen
from leaksim.traces.tvla import assess

COUNT = 1200
FIXED = np.arange(COUNT) % 2 == 0
TYPES = [np.float32, np.int16, np.uint8]


def noise(dtype=np.float32, leak=0, seed=1):
    traces = np.random.default_rng(seed).normal(50, 4, (COUNT, 24))
    traces[FIXED, 3] += leak
    return (traces if dtype is np.float32 else np.rint(traces)).astype(dtype)


@pytest.fixture
def judged(tmp_path):
    def of(traces, fixed=FIXED, **arrays):
        np.savez(tmp_path / "t.npz", traces=traces, fixed=fixed, **arrays)
        with open_traces(tmp_path / "t.npz") as file:
            screening, result = screen(file), assess(file)
            assert result.warnings == screening.warnings
            faults = {fault: numbers.tolist() for fault, numbers in screening.spoilt.items()}
            return result.verdict, faults, np.flatnonzero(screening.clipped).tolist()

    return of


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(("level", "rows"), [(0, [7]), (127, range(0, 400, 2)), (50, range(1, 600, 2))])
def test_blank_traces_are_left_out(judged, dtype, level, rows):
    traces = noise(dtype)
    traces[rows] = level
    assert judged(traces) == ("clean", {"blank": list(rows)}, [])


@pytest.mark.parametrize("dtype", TYPES)
def test_a_missed_trigger_leaves_a_blank_trace_with_noise(judged, dtype):
    traces = noise(dtype) + (60 * (np.arange(24) % 2)).astype(dtype)
    missed = traces.copy()
    missed[:300:2] = noise(dtype, seed=2)[:150]
    assert judged(missed) == ("clean", {"blank": list(range(0, 300, 2))}, [])
    traces[FIXED] = noise(dtype, seed=2)[FIXED]
    assert judged(traces) == ("leaking", {}, [])


@pytest.mark.parametrize("dtype", TYPES)
def test_traces_that_end_in_zeros_make_no_leak(judged, dtype):
    traces = noise(dtype)
    traces[:200:2, 12:] = 0
    assert judged(traces)[0] == "inconclusive"


def test_short_traces_can_be_repeated_too(judged):
    assert judged(np.tile(noise()[:, :2], (20, 1)), np.tile(FIXED, 20))[0] == "clean"


@pytest.mark.parametrize("dtype", TYPES)
def test_repeated_traces_are_left_out(judged, dtype):
    stuck = noise(dtype)
    stuck[102:500:2] = stuck[100]
    assert judged(stuck) == ("clean", {"repeated": list(range(102, 500, 2))}, [])
    again = judged(np.tile(noise(dtype), (8, 1)), np.tile(FIXED, 8))
    assert again == ("clean", {"repeated": list(range(COUNT, 8 * COUNT))}, [])


def test_a_group_that_is_one_stuck_trace_is_no_leak(judged):
    traces = noise()
    traces[FIXED] = traces[0]
    assert judged(traces)[0] == "inconclusive"


@pytest.mark.parametrize(("dtype", "value"), [(np.float32, 9.9e37), (np.float32, -1e4), (np.int16, 32767)])
def test_an_over_range_sample_hides_no_leak_and_allows_no_pass(judged, dtype, value):
    for leak, verdict in ((3, "leaking"), (0, "inconclusive")):
        traces = noise(dtype, leak)
        traces[[5, 900], 3] = value
        assert judged(traces) == (verdict, {"over-range": [5, 900]}, [])


def test_a_class_that_lies_far_from_the_others_is_a_leak(judged):
    traces, classes = noise(), np.arange(COUNT) // 2 % 10
    traces[FIXED & (classes == 0), 3] += 1000
    assert judged(traces, **{"class": classes}) == ("leaking", {}, [])


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("sign", [1, -1])
def test_clipping_makes_no_leak_and_no_pass(judged, dtype, sign):
    def clipped(traces):
        traces = traces.astype(float)
        # The same mean in both groups, and twice the spread in one.
        traces[:, 9] = 50 + 30 * sign + (traces[:, 9] - 50) * (1 + FIXED)
        return traces.clip(20, 80).astype(dtype)

    assert judged(clipped(noise(dtype))) == ("inconclusive", {}, [9])
    assert judged(clipped(noise(dtype, leak=3))) == ("leaking", {}, [9])


def busy(count=COUNT, wider=0.0, leak=0):
    """Idle samples, and bursts of masked work whose spread differs by group, as that of two shares does."""
    rng, fixed = np.random.default_rng(4), np.arange(count) % 2 == 0
    levels = np.resize([0, 0, 30, 60, 64, 62, 40, 20], 32)
    traces = levels + rng.normal(size=(count, 32)) * (1 + levels / 8 * (1 + wider * fixed[:, None]))
    traces[fixed, 2] += leak
    return traces


LIMITS = {
    "a knee": lambda traces: traces / (1 + (traces / 60) ** 8) ** (1 / 8),
    "noise after the limit": lambda traces: traces.clip(max=62) + noise()[:, :1] / 8,
    "a filter after the limit": lambda traces: (
        (c := traces.clip(max=60)) + 0.3 * np.roll(c, 1, axis=1) - 0.1 * np.roll(c, 2, axis=1)
    ),
}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("limit", LIMITS)
def test_clipping_without_a_pile_makes_no_leak_and_no_pass(judged, limit, sign):
    assert judged(sign * busy(wider=1)) == ("clean", {}, [])
    verdict, _, clipped = judged(sign * LIMITS[limit](busy(wider=1)))
    assert verdict == "inconclusive" and 4 in clipped and 2 not in clipped
    assert judged(sign * LIMITS[limit](busy(leak=4)))[0] == "leaking"


def test_a_leak_that_slight_clipping_could_make_gets_a_warning(tmp_path):
    def warnings(traces):
        np.savez(tmp_path / "t.npz", traces=traces, fixed=np.arange(len(traces)) % 2 == 0)
        with open_traces(tmp_path / "t.npz") as file:
            result = assess(file)
        assert result.verdict == "leaking"
        return result.warnings

    assert "clipping could make the leak" in warnings(np.tanh(busy(40_000, wider=1) / 110))[0]
    assert not warnings(busy(40_000, wider=1, leak=1))


def test_jitter_and_sparse_values_are_no_clipping(judged):
    rng = np.random.default_rng(0)
    phases = np.arange(40) / 5 + rng.uniform(-0.1, 0.1, (COUNT, 1))
    sparse = np.c_[rng.poisson(0.4, (COUNT, 8)) * 4, weights(32), np.zeros(COUNT)]
    for traces in (50 * np.sin(2 * np.pi * phases), sparse):
        assert judged(traces + rng.normal(size=traces.shape)) == ("clean", {}, [])


def test_a_sample_that_always_clips_allows_no_pass(judged):
    traces = noise(np.uint8)
    traces[:, 3] = 255
    assert judged(traces) == ("inconclusive", {}, [3])


def test_a_capture_of_flat_traces_decides_nothing(judged):
    assert judged(np.zeros((COUNT, 24)) + FIXED[:, None]) == ("inconclusive", {}, [])


def weights(bits, columns=12):
    return np.random.default_rng(2).binomial(bits, 0.5, (COUNT, columns)).astype(np.float32)


@pytest.mark.parametrize(
    ("traces", "verdict"),
    [
        (np.pad(noise(np.uint8), ((0, 0), (0, 9))), "clean"),
        (np.rint((noise() - 50) / 8).astype(np.int8)[:, :6], "clean"),
        (np.c_[weights(32), np.zeros(COUNT), weights(1)], "clean"),
        (np.c_[weights(32), weights(2, 1), 2 * weights(1, 1)], "clean"),
        (np.c_[weights(32), weights(32, 1)[:, 0] * ~FIXED], "leaking"),
        (np.where(FIXED[:, None], weights(8)[0], weights(8)), "leaking"),
    ],
    ids=["padded", "coarse", "exact", "exact and even", "exact with a leak", "exact and unmasked"],
)
def test_sound_files_keep_their_traces(judged, traces, verdict):
    assert judged(traces) == (verdict, {}, [])


@pytest.mark.parametrize(("bias", "verdict"), [(0, "clean"), (0.2, "leaking")])
def test_toggles_of_a_simulation_are_neither_clipped_nor_repeated(judged, bias, verdict):
    """A register that is loaded once gives equal traces, and one that often rests piles up at 0."""
    rng = np.random.default_rng(1)
    loaded = np.zeros((COUNT, 24), np.uint16)
    loaded[:, 0] = rng.binomial(512, 0.5 + bias * FIXED)
    resting = rng.binomial(96, 0.5, (COUNT, 24)) * (rng.random((COUNT, 24)) < 0.5 + bias * FIXED[:, None])
    for toggles in (loaded, resting):
        assert judged(toggles, **{"toggles.state": toggles}) == (verdict, {}, [])


def test_toggles_that_were_left_beside_a_capture_excuse_no_fault(judged):
    traces = noise()
    traces[7] = 0
    assert judged(traces, **{"toggles.state": np.ones((COUNT, 5), np.uint16)})[1] == {"blank": [7]}


@pytest.mark.parametrize("fault", ["blank", "repeated", "clipped"])
def test_a_sample_that_is_quieter_than_one_level_excuses_no_fault(judged, fault):
    traces = noise(np.uint8)
    traces[:, 0] = 50 + (np.arange(COUNT) == 3)
    traces[10:400:2] = {"blank": 50, "repeated": traces[0], "clipped": traces[10:400:2]}[fault]
    verdict, spoilt, clipped = judged(traces.clip(max=55) if fault == "clipped" else traces)
    assert verdict != "leaking" and (clipped if fault == "clipped" else spoilt[fault])
