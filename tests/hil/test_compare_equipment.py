"""`leaksim hil compare` with what real boards and scopes do: stages, long pulses, held inputs and faults."""

import csv

import numpy as np
import pytest
from simulated_boards import trial
from support.comparing import CLEAN, GADGET, Bench, bench_of, board_only, statuses
from support.distortions import save
from support.running import write_scenario

pytestmark = pytest.mark.slow
BOTH = {4: "confirmed", 10: "confirmed"}


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    return bench_of(tmp_path_factory.mktemp("leaky"), GADGET, traces=1024)


def test_a_late_leak_is_its_own_instructions_and_confirms_no_other(tmp_path):
    # The write buffer shows the stores of x while line 10 runs, whose operand latch this board lacks.
    body = [*CLEAN[:3], "str r4, [sp, #-4]", "str r2, [sp, #-4]", "mov r5, r4", "str r0, [sp, #-8]"]
    body += ["str r1, [sp, #-12]", "eor r8, r2, r4", "eor r9, r3, r4", *CLEAN[6:]]
    lacking = dict.fromkeys(["operand-a", "operand-b", "result-bus", "store-bus"], 0)
    bench = bench_of(tmp_path, body, model="cortex-m3", components={"write-buffer": True}, weights=lacking)
    _, report = bench.compare(bench.board(rate=3), model="cortex-m3")
    assert (statuses(report)[10], board_only(report)) == ("not-seen", [])
    assert {each["line"] for each in report["findings"] if each["board"] == "confirmed"} == {8}
    assert board_only(bench.compare(bench.board(rate=3), model="hw")[1]) == [8]


BOARDS = {
    "late results": 1043,
    "the end of a long pulse": 1045,
    "three leaks in a cycle": 1024,
    "a load across two": 2000,
    "a tail": 3012,
    "a pulse that starts between two steps": 3025,
    "late results that suit another timing": 3041,
    "a small part of a cycle, and a leak beside a doubtful finding": 3047,
    "long steps beside short pulses": 3093,
    "the tail of the latest stage": 3220,
    "a tail that a component of the next load seems to explain": 8112,
}


@pytest.mark.parametrize("board", BOARDS)
def test_a_simulated_board_is_judged_exactly(tmp_path, board):
    wrong, leaking, _ = trial(tmp_path, BOARDS[board], {})
    assert (wrong, leaking > 0) == ({}, True)


def test_a_held_secret_confirms_nothing(tmp_path):
    inputs = {"k": ("secret", "r0"), "p": ("public", "r1"), "m": ("random", "r4")}
    body = ["mov r5, r4", "add r6, r4, r4", "eor r7, r0, r1", "sub r8, r4, r6", "ror r9, r4, #3"]
    options = {"inputs": "fixed-vs-random", "hold": {"k": bytes(4)}, "fixed": {"p": bytes(4)}, "traces": 512}
    bench = Bench(tmp_path, write_scenario(tmp_path, body, inputs), "hw", **options)
    status, report = bench.compare(bench.board(), model="hw")
    assert (status, statuses(report), board_only(report)) == (1, {3: "not-captured"}, [3])
    assert report["findings"][0]["reason"] == "no class of the capture varies k"


@pytest.mark.parametrize(
    "pulse", [[1, 0.9, 0.6, 0.7, 0.4, 0.2], [1, 1, 0.9, 0.8, 0.8, 0.7, 0.6, 0.3, 0.2]], ids=len
)
def test_long_pulses_and_unknown_cycles_do_not_bias_the_rate(tmp_path, pulse):
    bench, rate = bench_of(tmp_path, CLEAN * 3, model="hw", traces=768), len(pulse) // 2
    cycles = np.cumsum(np.resize([1, 1, 3, 1, 2], len(bench.address)))
    spikes = np.zeros((len(bench.traces), rate * (cycles[-1] + 4)))
    spikes[:, rate * cycles] = bench.traces
    traces = sum(gain * np.roll(spikes, n, axis=1) for n, gain in enumerate(pulse))
    _, report = bench.compare(traces + np.random.default_rng(0).normal(0, 1, traces.shape), model="hw")
    assert report["alignment"]["samples_per_cycle"] == pytest.approx(rate, rel=0.02)


def test_the_rate_can_be_stated_and_the_map_exported(leaky, tmp_path):
    flags = ["--samples-per-cycle", 3, "--timetable", tmp_path / "map.csv"]
    _, report = leaky.compare(leaky.board(rate=3, lead=7), *flags)
    assert (statuses(report), report["alignment"]["samples_per_cycle"]) == (BOTH, 3)
    rows = list(csv.DictReader((tmp_path / "map.csv").read_text().splitlines()))
    assert [int(row["address"], 16) for row in rows] == leaky.address.tolist()
    assert [(int(row["first_sample"]), int(row["last_sample"])) for row in rows] == [
        (7 + 3 * n, 9 + 3 * n) for n in range(len(rows))
    ]
    _, report = leaky.compare(leaky.board(rate=4), "--samples-per-cycle", 8)
    assert any("Check that rate" in warning for warning in report["warnings"])
    assert leaky.compare(leaky.board(), "--samples-per-cycle", 0)[0] == 2
    assert leaky.compare(leaky.board(), "--timetable", leaky.folder / "board.npz")[0] == 2


def test_a_small_capture_takes_the_alignment_of_another_with_its_timing(leaky, tmp_path):
    options = {"inputs": "fixed-vs-random", "fixed": {"x": bytes(4), "y": bytes(4)}, "traces": 32}
    small = Bench(tmp_path, leaky.target, **options)
    large = save(tmp_path / "large.npz", leaky.arrays, leaky.board(rate=2, lead=5, trail=9))
    status, report = small.compare(small.board(rate=2, lead=5, trail=9))
    assert (status, report["alignment"]["aligned"], board_only(report)) == (1, False, [None])
    _, report = small.compare(small.board(rate=2, lead=5, trail=9), "--align-on", large)
    assert (statuses(report), report["alignment"]["aligned_on"]) == (BOTH, "large.npz")
    _, report = small.compare(small.board(rate=2, lead=11, trail=3), "--align-on", large)
    assert "6 samples later" in report["alignment"]["refusal"]


def test_spoilt_traces_are_left_out_with_their_inputs(leaky):
    traces = leaky.board(rate=2)
    traces[100:140], traces[300:320], traces[7, 6] = 0, traces[299], 9.9e37
    status, report = leaky.compare(traces)
    assert (status, statuses(report), report["traces"]) == (1, BOTH, 1024 - 61)
    assert sum("left out" in warning for warning in report["warnings"]) == 3


def test_clipping_confirms_nothing(leaky):
    status, report = leaky.compare(leaky.board(rate=2).clip(max=19))
    assert (status, set(statuses(report).values())) == (3, {"ambiguous"})
    assert "clips" in report["warnings"][0]


@pytest.mark.parametrize("is_held", [False, True])
def test_padding_captures_nothing(leaky, is_held):
    traces = leaky.board(rate=2)
    traces[:, 16:] = traces[:, 15:16] * is_held
    assert statuses(leaky.compare(traces)[1]) == {4: "confirmed", 10: "not-captured"}


def test_an_offset_between_the_groups_confirms_nothing(leaky):
    traces = leaky.traces.copy()
    traces[:, 9] = 0
    _, report = leaky.compare(leaky.board(traces, rate=2) + 2 * leaky.arrays["fixed"][:, None])
    assert statuses(report) == {4: "confirmed", 10: "ambiguous"}


def test_groups_that_the_inputs_do_not_bear_out_allow_no_pass(leaky):
    fixed = np.random.default_rng(0).permutation(leaky.arrays["fixed"])
    status, report = leaky.compare(leaky.board(rate=2), arrays={**leaky.arrays, "fixed": fixed})
    assert status == 3 and "no input tells" in report["inconclusive"]


def test_noise_takes_no_alignment_from_another_capture(leaky, tmp_path):
    traces = leaky.board(rate=2)
    other = save(tmp_path / "other.npz", leaky.arrays, traces)
    assert leaky.compare(np.random.default_rng(0).normal(size=traces.shape), "--align-on", other)[0] == 3
