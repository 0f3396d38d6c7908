"""Edits that compute the same in the scenario, and would still be wrong on a real part or on another path."""

import re

import pytest
from support.repairs import repaired, write_sources

import leaksim
from leaksim.cli.main import main

pytestmark = pytest.mark.slow

X = {"x": ("secret", "r0 r1")}
SWAP = "mov r3, r0 / mov r0, r1 / mov r1, r3"
CELLS = "cells: .zero 16"
QUICK = {"traces": 4096, "jobs": 1}


def repair_and_list(scenario):
    result = leaksim.repair(scenario, scenario.parent / "out", **QUICK)
    assert result.before.findings
    return result, re.findall(r"^\t(\w[^@#\n]*)", (result.folder / "f.s").read_text(), re.MULTILINE)


def test_no_access_comes_between_an_exclusive_load_and_its_store(tmp_path):
    body = (
        "la a2, cells / sw a0, 4(a2) / 1: lr.w a3, (a2) / bnez a3, 2f / sc.w a3, a1, (a2) / bnez a3, 1b / 2:"
    )
    result, lines = repair_and_list(
        write_sources(tmp_path, body, {"x": ("secret", "a0 a1")}, "rv32", data=CELLS)
    )
    between = " ".join(line.split()[0] for line in lines).partition("lr.w")[2].partition("sc.w")[0]
    assert "bnez" in between
    assert not re.search(r"\b[ls][bhw]", between)
    assert all("exclusive" in each.reason for each in result.remaining)


def test_stores_under_a_condition_on_a_mask_take_the_same_time_either_way(tmp_path):
    body = "ldr r3, =cells / str r0, [r3] / lsls r2, #1 / ite cs / strcs r1, [r3] / strcc r1, [r3, #4]"
    result, lines = repair_and_list(write_sources(tmp_path, body, X | {"r": ("random", "r2")}, data=CELLS))
    conditions = [match[1] for line in lines if (match := re.match(r"str(cs|hs|cc|lo)", line))]
    assert len(conditions) == 2
    assert all("time depend on data" in each.reason for each in result.remaining)


def test_a_peripheral_that_is_given_as_memory_gets_no_other_store(tmp_path):
    body = "mov r2, #0x40000000 / str r0, [r2] / str r1, [r2, #4] / str r1, [r2]"
    extra = "memory = [{ address = 0x40000000, size = 4096, fill = 0 }]"
    _, lines = repair_and_list(write_sources(tmp_path, body, X, extra=extra))
    assert [line.split()[:2] for line in lines if "[r2" in line] == [["str", f"r{n},"] for n in (0, 1, 1)]


@pytest.mark.parametrize(
    "jump",
    [
        "ldr r2, [r12, r2, lsl #2] / add r2, r12 / bx r2 / .balign 4 / 1: .word 2f - 1b + 1, 3f - 1b + 1",
        "tbb [r12, r2] / 0: .balign 4 / 1: .byte (2f - 0b)/2, (3f - 0b)/2",
    ],
)
def test_a_table_of_distances_whose_other_cases_never_run(tmp_path, jump):
    body = f"and r2, #1 / adr r12, 1f / {jump} / 2: {SWAP} / bx lr / 3: mvn r0, r0"
    result = repaired(write_sources(tmp_path, body, X), pointers=0, results=2)
    assert all("computes addresses" in each.reason for each in result.remaining)


def test_a_conditional_load_beside_a_branch_on_a_mask(tmp_path):
    body = f"ldr r3, =cells / lsls r2, #1 / it cs / ldrcs r3, [r3] / lsls r2, #1 / bcs 1f / nop / 1: {SWAP}"
    scenario = write_sources(tmp_path, body, X | {"r": ("random", "r2")}, data=CELLS)
    assert leaksim.repair(scenario, tmp_path / "out", traces=16384, jobs=1).report.verdict == "clean"


def test_the_check_of_a_repair_tells_of_code_that_went_untested(tmp_path, capsys):
    body = f"lsls r2, #24 / bne 1f / movs r2, #1 / 1: {SWAP}"
    scenario = write_sources(tmp_path, body, X | {"r": ("random", "r2")})
    assert main(["repair", str(scenario), "-o", str(tmp_path / "out"), "--traces", "8192"]) == 0
    assert "went untested" in " ".join(capsys.readouterr().out.split())
