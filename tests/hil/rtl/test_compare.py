"""Findings against the RTL."""

import json
import subprocess
import sys

import pytest
from support.running import write_scenario

both_cores = pytest.mark.parametrize("core", ["ibex", "picorv32"])


def scenario(folder, body):
    return write_scenario(folder, body.split(";"), {"x": ("secret", "a0 a1")}, "rv32")


@pytest.mark.slow
@both_cores
def test_a_gadget_that_is_clean_under_hd_leaks_on_the_rtl(capture, compared, core):
    capture("and-dom-rv32", core, 8192)
    status, said, report = compared("and-dom-rv32", "hd")
    assert status == 1 and "RTL simulation leaking" in said
    assert report["rtl"] and report["simulated"] and not report["findings"]
    channels = {leak["instruction"]: leak["channels"] for leak in report["board_only"]}
    assert "operand-b" in channels["and t1, a0, a3"]
    assert not any("register-file" in names for names in channels.values())
    # What only the prover finds needs other inputs than this capture has.
    _, _, report = compared("and-dom-rv32", core, "--budget", "0")
    assert {finding["board"] for finding in report["findings"]} == {"confirmed"} and not report["board_only"]


@pytest.mark.slow
def test_the_gadget_for_a_textbook_pipeline_leaks_in_ibex_s_units(capture, compared):
    capture("and-dom-spaced-rv32", "ibex", 8192)
    status, _, report = compared("and-dom-spaced-rv32", "rv32")
    assert status == 1 and not report["findings"]
    assert ["or-gates" in leak["channels"] for leak in report["board_only"]] == [True, True]


@pytest.mark.slow
@both_cores
def test_the_hardened_gadget_is_clean_on_the_rtl(capture, compared, core):
    capture("and-dom-hardened-rv32", core, 16384)
    status, said, report = compared("and-dom-hardened-rv32", core)
    assert status == 0 and "RTL simulation clean" in said and not report["findings"]


@pytest.mark.slow
@both_cores
@pytest.mark.parametrize(
    ("body", "line", "signals"),
    [
        ("mv t0, a0; nop; mv t0, a1; nop", 3, "register-file"),
        ("xor t0, a2, a0; srli t1, a2, 11; nop", 2, "read-port-b"),
        ("bgeu a0, zero, 1f; xor t1, a1, a2; 1: nop", 2, "read-port-a"),
        ("sll t0, a2, a0; nop; sw a0, -4(sp); nop; sw a1, -4(sp); nop", 5, "memory"),
    ],
)
def test_a_leak_is_confirmed_at_its_instruction_and_in_its_signals(
    capture, compared, tmp_path, core, body, line, signals
):
    path = scenario(tmp_path, body)
    capture(path, core, 2048)
    _, _, report = compared(path, core)
    assert {(finding["line"], finding["board"]) for finding in report["findings"]} == {(line, "confirmed")}
    assert signals in report["findings"][0]["channels"] and not report["board_only"]


@pytest.mark.slow
def test_a_leak_that_only_the_prover_finds_shows_on_the_rtl_with_its_counterexample(verilator, pytestconfig):
    words = ["--cores", "ibex", "--programs", "1", "--first-seed", "2004", "--traces", "4096", "--firmware"]
    command = [sys.executable, "-m", "benchmarks.rtl_accuracy", *words, "--proved", "8192"]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True)
    row = json.loads(done.stdout)
    assert row["shown"] > 0 and not row["not shown"]


def test_a_capture_of_other_code_is_refused(capture, compared):
    capture("and-dom-hardened-rv32", "ibex", 1024)
    status, said, _ = compared("and-dom-rv32", "ibex")
    assert status == 3 and "lists other instructions" in said


def test_a_finding_that_the_core_lacks_is_not_seen(capture, compared, tmp_path):
    path = scenario(tmp_path, "sw a0, -4(sp); nop; sw a1, -8(sp)")
    capture(path, "ibex", 4096)
    status, _, report = compared(path, "rv32")
    assert status == 0
    assert [(f["component"], f["board"]) for f in report["findings"]] == [("store-bus", "not-seen")]


@pytest.mark.slow
def test_each_core_s_model_meets_its_targets_on_random_programs(verilator, pytestconfig):
    words = ["--programs", "5", "--first-seed", "2000", "--traces", "4096", "--firmware", "and-pini-2"]
    command = [sys.executable, "-m", "benchmarks.rtl_accuracy", *words]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True, check=True)
    rows = {
        (row["core"], row["programs"], row["model"]): row for row in map(json.loads, done.stdout.splitlines())
    }
    for core in ("ibex", "picorv32"):
        for programs in ("random", "firmware"):
            own = rows[core, programs, core]
            assert own["leaking"] >= 5 and own["recall"] >= 0.95 and own["precision"] >= 0.8, own
            assert rows[core, programs, "hd"]["recall"] < own["recall"]
