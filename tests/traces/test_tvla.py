import json

import numpy as np
import pytest
from scipy import stats
from support.running import write_scenario
from support.traces import BRANCHING, X

import leaksim
from leaksim import LeaksimError
from leaksim.cli.main import main
from leaksim.traces import read
from leaksim.traces.read import open_traces
from leaksim.traces.tvla import assess
from leaksim.traces.tvla_report import render

FIXED = np.arange(1200) % 2 == 0


@pytest.fixture(scope="module")
def overwriting(tmp_path_factory):
    return write_scenario(tmp_path_factory.mktemp("overwriting"), ["mov r2, r0", "mov r2, r1", "nop"], X)


def assessed(path, order=1, threshold=None, **mapping):
    with open_traces(path, mapping) as file:
        return assess(file, order, threshold)


def noise(samples=5, seed=3):
    return np.random.default_rng(seed).normal(size=(len(FIXED), samples))


def test_scalib_gives_the_same_t(overwriting, tmp_path, monkeypatch):
    try:
        from scalib.metrics import Ttest
    except Exception as error:  # it also refuses processors without AVX2
        pytest.skip(f"SCALib cannot be imported: {error}")
    leaksim.trace(overwriting, tmp_path / "t.npz", traces=8192, noise=2, int16=True, jobs=1)
    monkeypatch.setattr(read, "_CHUNK_SAMPLES", 5000)
    ours, file = assessed(tmp_path / "t.npz", 3).t, dict(np.load(tmp_path / "t.npz"))
    for number in range(16):
        test, rows = Ttest(d=3), file["class"] == number
        test.fit_u(file["traces"][rows], (~file["fixed"][rows]).astype(np.uint16))
        np.testing.assert_allclose(
            ours[:, number], test.get_ttest() * np.sqrt(255 / 256), rtol=1e-7, atol=1e-7
        )


@pytest.mark.parametrize("traces", [noise() + 1e9, (noise() * 60).clip(-128, 127).astype(np.int8)])
def test_scipy_gives_the_same_t_despite_offsets_and_narrow_types(tmp_path, traces):
    np.savez(tmp_path / "t.npz", traces=traces, fixed=FIXED)
    exact = traces - traces[0].astype(float)
    expected = stats.ttest_ind(exact[FIXED], exact[~FIXED], equal_var=False).statistic
    np.testing.assert_allclose(assessed(tmp_path / "t.npz").t[0, 0], expected)


@pytest.mark.slow
def test_the_command_names_the_instruction(overwriting, tmp_path, capsys):
    path = str(tmp_path / "$t$.npz")
    leaksim.trace(overwriting, path, model="hd", traces=8192, noise=1, jobs=1)
    outputs = [
        f"--{flag}={tmp_path}/t.{suffix}"
        for flag, suffix in (("json", "json"), ("npy", "npy"), ("plot", "svg"))
    ]
    assert main(["tvla", path, *outputs]) == 1
    assert "firmware.S:2  mov r2, r1  in f" in capsys.readouterr().out
    report = json.loads((tmp_path / "t.json").read_text())
    assert (report["verdict"], report["samples_above"], report["peaks"][0]["line"]) == ("leaking", 1, 2)
    np.testing.assert_allclose(report["t"], np.load(tmp_path / "t.npy"), atol=1e-4)
    assert "1: mov r2, r1" in (tmp_path / "t.svg").read_text()
    assert any("█" in line.plain for line in render(assessed(path), plot=True))
    assert main(["tvla", path, "--json", path]) == 2


def test_verdicts_on_simulated_traces(overwriting, tmp_path):
    path = tmp_path / "t.npz"
    leaksim.trace(overwriting, path, model="hw", traces=8192, jobs=1)
    assert assessed(path).verdict == "clean"
    leaksim.trace(overwriting, path, model="hw", traces=8192, jitter=1, jobs=1)
    assert assessed(path).verdict == "inconclusive"
    leaksim.trace(overwriting, path, model="hw", traces=640, jobs=1)
    assert assessed(path).verdict == "inconclusive"
    leaksim.trace(
        write_scenario(tmp_path, [*BRANCHING, "eors r2, r0"], X), path, model="hw", traces=8192, jobs=1
    )
    varying = assessed(path)
    assert (varying.verdict, varying.peaks[0].instruction.text) == ("leaking", "eors r2, r0")
    assert "timing varies" in varying.doubts[0]


def test_second_order_and_constant_groups(tmp_path):
    np.savez(tmp_path / "t.npz", traces=noise() * np.where(FIXED, 2, 1)[:, None], fixed=FIXED)
    assert [assessed(tmp_path / "t.npz", order).verdict for order in (1, 2)] == ["clean", "leaking"]
    np.savez(tmp_path / "t.npz", traces=np.c_[np.full(1200, 0.1), FIXED * 0.1], fixed=FIXED)
    result = assessed(tmp_path / "t.npz", 3)
    assert (result.verdict, [peak.sample for peak in result.peaks]) == ("leaking", [1])
    assert np.isfinite(result.t).all()
    np.savez(tmp_path / "t.npz", traces=np.ones((1200, 4)), fixed=FIXED)
    assert assessed(tmp_path / "t.npz").verdict == "inconclusive"


def test_a_peak_that_chance_explains_is_neither_leak_nor_pass(tmp_path):
    traces = noise(4000).astype(np.float32)
    traces[FIXED, 7] += (
        traces[~FIXED, 7].mean() - traces[FIXED, 7].mean() + 4.6 * traces[:, 7].std() / np.sqrt(300)
    )
    np.savez(tmp_path / "t.npz", traces=traces, fixed=FIXED)
    verdicts = [assessed(tmp_path / "t.npz", 1, threshold).verdict for threshold in (None, 4.5, 5)]
    assert verdicts == ["inconclusive", "leaking", "clean"]


def test_groups_of_foreign_files(tmp_path):
    plaintext = np.random.default_rng(4).integers(0, 256, (1200, 16), np.uint8)
    plaintext[FIXED] = 7
    np.savez(
        tmp_path / "t.npz", traces=noise() + FIXED[:, None], plaintext=plaintext, label=np.where(FIXED, 2, 5)
    )
    (tmp_path / "groups.txt").write_text("Group\n" + "Fixed\nrandom \n" * 600)
    for source in ("plaintext", "label", "alternate", str(tmp_path / "groups.txt")):
        assert assessed(tmp_path / "t.npz", fixed=source).t.min() > 10
    with pytest.raises(LeaksimError, match=r"Add --groups .* It has plaintext, label"):
        assessed(tmp_path / "t.npz")
    np.save(tmp_path / "short.npy", FIXED[1:])
    with pytest.raises(LeaksimError, match="has 1,199 rows"):
        assessed(tmp_path / "t.npz", fixed=str(tmp_path / "short.npy"))
    with pytest.raises(LeaksimError, match="1,200 distinct values"):
        assessed(tmp_path / "t.npz", fixed="traces")


@pytest.mark.parametrize(
    ("lost", "verdict"), [([600], "inconclusive"), ([300, 901], "inconclusive"), ([], "clean")]
)
def test_a_lost_trace_that_swaps_alternate_groups_allows_no_pass(tmp_path, lost, verdict):
    traces = noise() + np.linspace(0, 2, len(FIXED))[:, None]
    traces[FIXED, 2] += bool(lost)
    np.save(tmp_path / "t.npy", np.delete(traces, lost, axis=0))
    result = assessed(tmp_path / "t.npy", fixed="alternate")
    assert result.verdict == verdict and all("sample 2 within parts" in doubt for doubt in result.doubts)
