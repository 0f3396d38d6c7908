"""Varying paths are aligned, and a decision leaks only when it depends on a secret."""

import pytest
from support.running import found, run_lines

INPUTS = {"x": ("secret", "r0 r1"), "m": ("random", "r2"), "p": ("public", "r3")}
USE = ["mov r8, r0", "mov r9, r2", "mov r10, r1"]


def decisions(report):
    return {line for line, component in found(report) if component == "control-flow"}


@pytest.mark.parametrize(
    "branch",
    [
        ["cmp r0, r1", "beq 1f", "nop", "1:"],
        ["cmp r0, r1; it eq", "moveq r4, #1"],
        # Two targets of equal weight, which a test of the address's mean weight could not tell apart.
        [
            "eor r4, r0, r1; and r4, #4; adr r5, 1f + 5; add r5, r4",
            "bx r5",
            ".balign 16; 1: nop.w; nop.w; nop.w",
        ],
    ],
)
def test_a_decision_on_a_secret_is_a_finding(tmp_path, branch):
    assert decisions(run_lines(tmp_path, branch + USE, INPUTS, model="hd")) == {2}


def test_a_comparison_of_shares_in_a_branch_leaks_on_rv32(tmp_path):
    report = run_lines(
        tmp_path, ["bne a0, a1, 1f", "nop", "1: mv a2, a0"], {"x": ("secret", "a0 a1")}, "rv32", model="hw"
    )
    assert found(report) == {(1, "control-flow")}
    assert report.findings[0].secrets == ("x",) and not report.findings[0].sources


@pytest.mark.parametrize("register", ["r2", "r3"])
def test_a_decision_on_a_mask_or_on_public_data_is_none(tmp_path, register):
    lines = [
        f"and r4, {register}, #3",
        "1: subs r4, #1",
        "bpl 1b",
        f"tst {register}, #8; it eq; moveq r5, r2",
        *USE,
    ]
    assert run_lines(tmp_path, lines, INPUTS, model="hw").verdict == "clean"


@pytest.mark.parametrize(
    ("index", "leaks"), [("eor r4, r0, r1", True), ("mov r4, r0", False), ("mov r4, r3", False)]
)
def test_an_address_leaks_when_it_depends_on_a_secret(tmp_path, index, leaks):
    lines = [f"{index}; uxtb r4, r4; ldr r5, =table", "ldrb r6, [r5, r4]", *USE]
    report = run_lines(tmp_path, lines, INPUTS, data=".balign 256; table: .space 256")
    assert ((2, "address-bus") in found(report)) == leaks


def test_a_random_delay_does_not_dilute_a_leak(tmp_path):
    def strength(delay):
        lines = [f"and r4, r2, #{delay}", "1: subs r4, #1", "bpl 1b", "mov r0, r1"]
        (finding,) = run_lines(tmp_path, lines, INPUTS, model="hd").findings
        return finding.t

    assert strength(7) == strength(0)


def test_a_transition_is_judged_by_the_instruction_that_left_the_first_value(tmp_path):
    # Pooled, the distances HW(x) and 32 - HW(x) of the two paths would cancel exactly.
    lines = ["tst r2, #1; beq 1f", "mov r4, r0", "b 2f", "1: mvn r4, r0", "2: mov r4, r1"]
    (finding,) = run_lines(tmp_path, lines, INPUTS, model="hd").findings
    assert finding.site.location.line == 5
    assert {source.location.line for source in finding.sources} == {2, 4}


def test_calls_from_two_places_are_separate_probes(tmp_path):
    # The same cancellation, between two calls of one function in a random order.
    lines = [
        "mov r7, lr; tst r2, #1; beq 2f",
        "1: mov r4, r0; bl 4f; tst r2, #1; beq 3f",
        "2: mvn r4, r0; bl 4f; tst r2, #1; beq 1b",
        "3: bx r7",
        "4: eor r5, r4, r1",
    ]
    assert found(run_lines(tmp_path, lines, INPUTS, model="hw")) == {(5, "register-value")}


def test_a_rare_path_is_reported_as_untested(tmp_path):
    lines = ["tst r2, #127; bne 1f", "mov r4, r1", "1:", *USE, "mov r11, r3"]
    report = run_lines(tmp_path, lines, INPUTS, model="hw")
    assert report.verdict == "clean"
    (warning,) = report.warnings
    assert (warning.kind, [site.location.line for site in warning.sites]) == ("untested", [2])


def test_a_program_that_is_mostly_rare_paths_is_inconclusive(tmp_path):
    lines = ["and r4, r2, #63; adr r5, 1f + 1; add r5, r5, r4, lsl #3; bx r5", ".balign 4; 1:"]
    lines += [".rept 64; mov r4, r0; mov r5, r1; mov r6, r0; bx lr; .endr"]
    report = run_lines(tmp_path, lines, INPUTS, model="hw")
    assert (report.verdict, [doubt.kind for doubt in report.doubts]) == ("inconclusive", ["untested"])


UNMASK = "cmp r7, #{}; ite eq; andeq r5, r1, #15; movne r5, #0"
DRAW = "ldr r3, [r12]; tst r3, #1"
SKIPPING = {
    "a branch": f"{UNMASK}; {DRAW}; beq 3f; nop\neor r4, r0, r5\n",
    "a loop with two exits": f"{UNMASK}; 2: {DRAW}; beq 3f\neor r4, r0, r5\ntst r3, #6; beq 2b; nop",
    "one that starts the outer": f"{DRAW}; beq 3f; {UNMASK}\neor r4, r0, r5\ntst r3, #6; beq 1b; nop",
    "a call": f"{UNMASK}; {DRAW}; it eq; bleq 2f; b 3f\n2: eor r4, r0, r5\nbx lr",
}


@pytest.mark.parametrize("name", SKIPPING)
@pytest.mark.parametrize("iteration", [0, 2], ids=["clean", "leaking"])
def test_one_iteration_is_not_diluted_by_code_that_others_skip(tmp_path, name, iteration):
    loop = f"mov r7, #24; 1: {SKIPPING[name].format(iteration)}; 3: subs r7, #1; bne 1b"
    body = [f"push {{lr}}; ldr r12, =0x50060808; {loop}", *USE, "pop {pc}"]
    device, inputs = '[devices]\n0x50060808 = "random"', {name: INPUTS[name] for name in "xm"}
    report = run_lines(tmp_path, body, inputs, extra=device, model="hw", budget=0, traces=32768)
    assert found(report) == ({(2, "register-value")} if iteration else set())
