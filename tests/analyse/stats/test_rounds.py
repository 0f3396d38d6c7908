"""What the test leaves out to save time costs it no power, and raises no alarm."""

import threading

import numpy as np
import pytest
from support.running import found, write_scenario

import leaksim
from leaksim.analyse.stats import search, thresholds
from leaksim.analyse.stats.scale import shards
from leaksim.results.json_report import as_data

INPUTS = {"x": ("secret", "r0 r1"), "y": ("secret", "r8 r9"), "m": ("random", "r2")}
ONE_BIT_IN_NOISE = ["and r4, r0, #1", "bic r5, r2, #1", "eor r4, r5", "and r6, r1, #1", "eor r4, r6"]
"""Line 5 moves the mean weight by exactly a half, in every class."""
USE = ["mov r10, r8", "mov r11, r9"]
SETTINGS = {"model": "hw", "budget": 0, "jobs": 1}


def test_pauses_give_up_next_to_none_of_the_statistics_that_end_as_hits():
    threshold, size = 6.0, 2048
    # Random walks of 256 traces a step, which drift to just the threshold.
    steps = np.random.default_rng(1).normal(threshold / 8**0.5, 1, (200_000, 8)).cumsum(axis=1)
    z = steps / np.arange(1, 9) ** 0.5
    is_lost = np.zeros(len(z), np.bool_)
    pauses = thresholds.pauses(size, 1e6)
    assert pauses
    for end in pauses:
        is_lost |= np.abs(z[:, end // 256 - 1]) < thresholds.hopeless_below(threshold, end / size)
    assert is_lost[z[:, -1] > threshold].mean() < 5e-4


@pytest.mark.parametrize("public", [False, True])
def test_only_classes_with_equal_public_inputs_share_their_random_group(tmp_path, public):
    # A public value's weight differs between classes, so another class's traces would make it a finding.
    inputs = INPUTS | {"p": ("public", "r3")} if public else INPUTS
    path = write_scenario(tmp_path, [*ONE_BIT_IN_NOISE[:4], *USE, "mov r7, r3"], inputs)
    report = leaksim.run(path, traces=32 * 4096, **SETTINGS)
    assert report.verdict == "clean" and report.instructions_per_trace == 8
    assert report.engines.on_lanes / report.traces == pytest.approx(1 if public else 18 / 32, abs=0.01)
    # The noisiest probe is a uniform word, whose weight has a variance of 8.
    error = (8 / 4096 + 8 / (4096 if public else 8192)) ** 0.5
    coverage = report.coverage[0]
    assert coverage.detectable_difference == pytest.approx((coverage.threshold + 2.576) * error, rel=0.04)


def test_a_weak_leak_is_followed_up_in_few_classes_with_any_jobs(tmp_path, monkeypatch):
    monkeypatch.setattr(thresholds, "_CHEAP_INSTRUCTIONS", 0)
    path = write_scenario(tmp_path, [*ONE_BIT_IN_NOISE, *USE], INPUTS)
    one, many = (leaksim.run(path, traces=32 * 8192, **SETTINGS | {"jobs": jobs}) for jobs in (1, 40))
    assert found(one) == {(5, "register-value")} and one.findings[0].secrets == ("x",)
    assert one.engines.on_lanes < one.traces
    assert as_data(one) == as_data(many)


def test_a_first_order_run_keeps_64_cores_busy_and_has_the_result_of_one(tmp_path, monkeypatch):
    everyone, met, sums = threading.Barrier(64, lambda: met.set(), 60), threading.Event(), shards._sums

    def together(*arguments):
        if not met.is_set():
            everyone.wait()
        return sums(*arguments)

    monkeypatch.setattr(shards, "_sums", together)
    path = write_scenario(tmp_path, [*ONE_BIT_IN_NOISE, *USE], INPUTS | {"p": ("public", "r3")})
    one, many = (leaksim.run(path, traces=32 * 16384, **SETTINGS | {"jobs": jobs}) for jobs in (1, 64))
    assert met.is_set() and found(one) == {(5, "register-value")}
    assert as_data(one) == as_data(many)


def test_the_strongest_visits_of_a_leak_give_the_findings_of_them_all(tmp_path, monkeypatch):
    # Each of the 32 visits unmasks one bit fewer.
    body = ["mov r7, #32", "1: eor r4, r0, r1", "lsr r0, #1", "lsr r1, #1", "subs r7, #1", "bne 1b"]
    path = write_scenario(tmp_path, body, {"x": INPUTS["x"]})
    few = leaksim.run(path, traces=8192, **SETTINGS)
    monkeypatch.setattr(search, "_VISITS_KEPT", 32)
    assert found(few) == {(2, "register-value")}
    assert as_data(few) == as_data(leaksim.run(path, traces=8192, **SETTINGS))


def _joined(first, second, bits):
    """Leaves two values in r5 and r6 whose XOR has some bits of a secret among random ones."""
    return f"mov r5, r2; bfi r5, {first}, #0, #{bits}; ubfx r6, {second}, #0, #{bits}"


@pytest.mark.parametrize(
    "calls",
    [
        f"{_joined('r0', 'r1', 31)}; bl 1f; {_joined('r8', 'r9', 1)}; bl 1f",
        f".rept 9; {_joined('r0', 'r1', 2)}; bl 1f; .endr; {_joined('r8', 'r9', 1)}; bl 1f",
        f"{_joined('r0', 'r1', 8)}; bfi r5, r8, #8, #1; bfi r6, r9, #8, #1; bl 1f",
        f"{_joined('r0', 'r1', 31)}; bl 1f; {_joined('r8', 'r9', 8)}; lsrs r7, r2, #26; it eq; bleq 1f",
    ],
    ids=["in another call", "among many calls", "in the same word", "in a rare call"],
)
def test_a_waiver_for_a_strong_secret_does_not_hide_a_weak_one(tmp_path, monkeypatch, calls):
    monkeypatch.setattr(thresholds, "_CHEAP_INSTRUCTIONS", 0)
    waiver = '[[waivers]]\nfunction = "f"\nsecrets = ["x"]\nreason = "x is public soon"'
    path = write_scenario(
        tmp_path, f"push {{lr}}; {calls}; pop {{pc}}\n1: eor r4, r5, r6", INPUTS, extra=waiver
    )
    report = leaksim.run(path, traces=32 * 4000, **SETTINGS)
    assert [(f.site.location.line, f.secrets) for f in report.findings] == [(2, ("x", "y"))]
