"""`leaksim hil compare`, on simulated boards whose leaks are known."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from support.comparing import CLEAN, GADGET, Bench, bench_of, board_only, statuses
from support.distortions import distort, planted, save

import leaksim
from leaksim.base.options import Options
from leaksim.hil.compare.capture import capture_of
from leaksim.hil.compare.comparison import compare
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.target.scenario.resolve import resolve
from leaksim.traces.read import open_traces


@pytest.fixture(scope="module")
def leaky(tmp_path_factory):
    return bench_of(tmp_path_factory.mktemp("leaky"), GADGET, seed=77)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return bench_of(tmp_path_factory.mktemp("clean"), CLEAN)


BOARDS = [
    {"noise": 0},
    {"rate": 3, "lead": 37, "trail": 200, "gain": -0.01, "offset": 500, "noise": 3},
    {"rate": 2.5, "waits": 0.3, "lead": 4},
    {"rate": 16, "waits": 0.3, "noise": 8},
    {"rate": 4, "tail": 0.4, "trail": 40},
    {"rate": 1, "tail": 0.5, "trail": 20},
    {"rate": 3.3, "smooth": True},
    {"rate": 4, "jitter": 9, "lead": 20, "trail": 20},
]


@pytest.mark.slow
@pytest.mark.parametrize("effects", BOARDS, ids=str)
def test_leaks_are_confirmed_and_their_tails_are_no_leaks(leaky, effects):
    status, report = leaky.compare(leaky.board(**effects))
    assert (status, statuses(report), board_only(report)) == (1, {4: "confirmed", 10: "confirmed"}, [])
    assert (report["alignment"]["jitter"] > 0) == ("jitter" in effects)
    assert report["seed"] == 77


@pytest.mark.slow
@pytest.mark.parametrize("effects", BOARDS[::2], ids=str)
def test_a_clean_board_gives_nothing(clean, effects):
    status, report = clean.compare(clean.board(**effects))
    assert (status, report["findings"], report["board_only"]) == (0, [], [])


@pytest.mark.slow
@pytest.mark.parametrize(("line", "rate"), [(1, 4), (3, 1), (5, 1), (5, 4), (11, 2)])
def test_an_extra_leak_is_named_even_beside_a_predicted_one(leaky, line, rate):
    status, report = leaky.compare(leaky.board(planted(leaky.arrays, line - 1), rate=rate, lead=9))
    assert (status, statuses(report), board_only(report)) == (1, {4: "confirmed", 10: "confirmed"}, [line])
    assert report["board_only"][0]["address"] == leaky.address[line - 1]


def test_a_copy_of_a_leak_in_the_next_instruction_is_no_tail(leaky):
    traces = leaky.traces.copy()
    traces[:, 4] += traces[:, 3]
    assert board_only(leaky.compare(leaky.board(traces))[1]) == [5]


def test_a_leak_outside_the_code_has_no_instruction(clean):
    traces = clean.board(lead=30)
    traces[:, 2] += 5 * clean.arrays["fixed"]
    status, report = clean.compare(traces)
    assert (status, [(leak["address"], leak["sample"]) for leak in report["board_only"]]) == (1, [(None, 2)])


def test_a_leak_that_the_board_lacks_is_not_seen(leaky):
    traces = leaky.traces.copy()
    traces[:, 9] = 0
    _, report = leaky.compare(leaky.board(traces, noise=2, gain=-3))
    assert statuses(report) == {4: "confirmed", 10: "not-seen"}
    # Two groups of 64 traces with a noise of 2 bits, and 2.58 errors beyond the threshold for 99% power.
    expected = (report["test"]["threshold"] + 2.58) * 2 * (2 / 64) ** 0.5
    assert report["findings"][1]["detectable_difference"] == pytest.approx(expected, rel=0.2)


def test_a_leak_among_silent_instructions_and_wait_states_is_ambiguous(tmp_path):
    bench = bench_of(tmp_path, [*GADGET[:3], "cmp r0, #1", "cmp r1, #1", "nop", *GADGET[5:9]])
    traces = np.insert(planted(bench.arrays, 4), [3, 5], 0, axis=1)
    status, report = bench.compare(distort(traces, np.arange(13), noise=1)[0], model="maps")
    [finding] = [finding for finding in report["findings"] if finding["line"] == 5]
    assert (status, finding["board"], report["board_only"]) == (1, "ambiguous", [])
    assert {rival["line"] for rival in finding["candidates"]} <= {4, 6}


def test_a_finding_beyond_the_capture_is_not_captured(leaky):
    _, report = leaky.compare(leaky.board(rate=2)[:, :16])
    assert statuses(report) == {4: "confirmed", 10: "not-captured"}


@pytest.mark.slow
def test_a_finding_whose_class_is_missing_is_not_captured(tmp_path):
    # Only x = 0 makes the value differ from what random inputs give.
    bench = bench_of(tmp_path, [*CLEAN, "subs r5, r0, r1", "clz r5, r5", "lsr r6, r5, #5"], model="hw")
    is_kept = bench.arrays["input.x"].any(axis=1) | ~bench.arrays["fixed"]
    kept = {name: a[is_kept] if a.shape[:1] == is_kept.shape else a for name, a in bench.arrays.items()}
    assert statuses(bench.compare(bench.board(noise=0.1), model="hw")[1])[14] == "confirmed"
    assert (
        statuses(bench.compare(bench.board(noise=0.1)[is_kept], arrays=kept, model="hw")[1])[14]
        == "not-captured"
    )


@pytest.mark.slow
def test_noise_shuffled_inputs_and_other_code_are_refused(leaky, tmp_path):
    traces = leaky.board(rate=2)
    other = bench_of(tmp_path, [GADGET[n] for n in (7, 2, 9, 5, 0, 8, 6, 1, 10, 3)])
    cases = [
        (np.random.default_rng(0).standard_normal(traces.shape), None),
        (np.zeros_like(traces), None),
        (np.roll(traces, 1, axis=0), None),
        (other.board(rate=2), other.arrays),
        (other.board(rate=2), {name: a for name, a in other.arrays.items() if name != "meta"}),
        (other.board(), {name: a for name, a in other.arrays.items() if not name.endswith(".m")}),
    ]
    for samples, arrays in cases:
        status, report = leaky.compare(samples, arrays=arrays)
        # The other code leaks, which needs no alignment to show.
        expected = (1, False, [None]) if arrays else (3, False, [])
        assert (status, report["alignment"]["aligned"], board_only(report)) == expected
        assert set(statuses(report).values()) == {"not-captured"}


def test_a_capture_without_groups_is_aligned_but_not_tested(tmp_path, capsys):
    bench = bench_of(tmp_path, GADGET, inputs="random")
    status, report = bench.compare(bench.board(rate=2))
    assert (status, report["test"], report["alignment"]["samples_per_cycle"]) == (3, None, 2)
    assert "median |r|" in capsys.readouterr().out


@pytest.mark.slow
def test_a_masked_adder_on_a_board_unlike_the_model(tmp_path, capsys):
    def leaking(*components):
        return {f.address for f in run.findings if f.component in components and f.t > 25}

    run = leaksim.run("add-biryukov", model="maps", traces=4096, jobs=1)
    weights = {"register-overwrite": 1.3, "operand-a": 0.7, "operand-b": 0, "memory-value": 0.4}
    bench = Bench(tmp_path, "add-biryukov", "maps", traces=4096, weights=weights)
    real = {
        f.address
        for f in leaksim.run("add-biryukov", model="maps", jobs=1).findings
        if f.component != "operand-b"
    }
    extra = next(n for n in range(40, 90) if bench.address[n] not in {f.address for f in run.findings})
    traces = bench.board(planted(bench.arrays, extra), rate=3.5, waits=0.2, lead=50, noise=2, gain=-0.02)
    status, report = bench.compare(traces, "--html", tmp_path / "page.html", model="maps")

    found = {finding["address"]: finding["board"] for finding in report["findings"]}
    assert {found[address] for address in leaking("register-overwrite", "operand-a")} == {"confirmed"}
    assert {found[address] for address in leaking("operand-b") - real} == {"not-seen"}
    assert (status, [leak["address"] for leak in report["board_only"]]) == (1, [bench.address[extra]])
    assert report["simulated"]
    assert "simulated board leaking" in capsys.readouterr().out
    assert "simulated board" in (tmp_path / "page.html").read_text()


def compared(bench, path, change=lambda capture: capture):
    options = Options("hd", traces=8192, jobs=1)
    simulator = simulator_for(resolve(bench.target), options)
    with open_traces(path) as file:
        return compare(simulator, options, change(capture_of(file, simulator.harness)))


def test_a_capture_can_bring_its_alignment_and_channels(leaky):
    def split(capture):
        def read(start, stop):
            chunk = capture.read(start, stop)
            return replace(chunk, signals=chunk.signals * np.array([early, ~early])[:, None, :])

        early = np.arange(capture.samples) < 6
        return replace(capture, read=read, channels=("early", "late"), steps=np.arange(capture.samples))

    result = compared(leaky, leaky.folder / "plain.npz", split)
    assert [each.sighting.channels for each in result.findings] == [("early",), ("late",)]
    assert result.alignment.score is None


@pytest.mark.slow
def test_memory_does_not_grow_with_the_traces(tmp_path):
    peaks = []
    for count in (8192, 20480):
        bench = bench_of(tmp_path, GADGET, traces=count)
        path = save(tmp_path / "board.npz", bench.arrays, bench.board(trail=100))
        tracemalloc.start()
        assert compared(bench, path).test.traces == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_bad_input_gets_one_message(leaky, capsys):
    traces = leaky.board()
    assert leaky.compare(traces, arrays={**leaky.arrays, "fixed": leaky.arrays["class"]})[0] == 2
    assert "'fixed' must hold one number from 0 to 1" in capsys.readouterr().err
    assert leaky.compare(traces, "--html", leaky.folder / "board.npz")[0] == 2
    assert "already uses it" in capsys.readouterr().err
    assert leaky.compare(traces, "--score-on", leaky.folder / "board.npz")[0] == 2
    assert "another capture" in capsys.readouterr().err


@pytest.mark.slow
def test_another_capture_can_score_the_alignment(leaky, tmp_path):
    second = Bench(tmp_path, leaky.target, seed=5)
    for lead, is_aligned in ((10, True), (20, False)):
        path = save(tmp_path / "second.npz", second.arrays, second.board(lead=lead, trail=30 - lead))
        _, report = leaky.compare(leaky.board(lead=10, trail=20), "--score-on", path)
        assert (report["alignment"]["aligned"], report["alignment"]["scored_on"]) == (
            is_aligned,
            "second.npz",
        )


@pytest.mark.parametrize(("samples", "headline"), [(16, "clean in 8 of 12 instructions"), (None, "clean")])
def test_a_pass_says_how_much_was_captured(clean, capsys, samples, headline):
    page = clean.folder / "page.html"
    assert clean.compare(clean.board(rate=2, trail=8)[:, :samples], "--html", page)[0] == 0
    assert f"board {headline}: " in capsys.readouterr().out
    assert f"board {headline}</span>" in page.read_text()
