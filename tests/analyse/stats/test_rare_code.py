"""Code that few traces reach must not pass for that reason."""

import pytest
from support.running import found, run_lines

INPUTS = {"x": ("secret", "r0 r1"), "m": ("random", "r2")}
USE = "mov r8, r0; mov r9, r2; mov r10, r1"
RELEASED = 'outputs.out = { bytes = 4, at = "r6", released = true }'


def run_rarely(folder, bits, line, after=(), inputs=INPUTS, model="hw", **options):
    """The second line runs in one trace of 2 ** bits."""
    lines = [f"lsls r4, r2, #{32 - bits}; bne 1f", line, f"1: {USE}", *after]
    return run_lines(folder, lines, inputs, model=model, **options)


def doubted(report):
    return [(doubt.kind, [site.location.line for site in doubt.sites]) for doubt in report.doubts]


@pytest.mark.parametrize("bits", [6, 8, 9])
def test_an_unmasking_that_a_group_meets_a_few_times_at_most_is_a_finding(tmp_path, bits):
    report = run_rarely(tmp_path, bits, "eor r5, r0, r1")
    assert found(report) == {(2, "register-value")}
    assert report.findings[0].secrets == ("x",)


def test_so_is_a_transition_out_of_rare_code(tmp_path):
    report = run_rarely(tmp_path, 8, "mov r10, r0", model="hd")
    assert found(report) == {(3, "register-overwrite")}


def test_the_class_of_public_zeros_takes_part_and_keeps_its_name(tmp_path):
    # With any other public input, this is zero whatever the secret.
    line = "cmp r3, #0; ite eq; moveq r5, #-1; movne r5, #0; and r6, r5, r0; and r5, r1; eor r5, r6"
    report = run_rarely(tmp_path, 8, line, inputs=INPUTS | {"p": ("public", "r3")})
    (finding,) = report.findings
    assert (finding.witness.input_class, finding.witness.label) in [
        (2, "all zeros, public zeros"),
        (3, "public zeros"),
    ]


@pytest.mark.parametrize("options", [{}, {"engine": "unicorn"}, {"jobs": 2}])
def test_an_unmasking_too_rare_for_any_test_ends_the_pass(tmp_path, options):
    report = run_rarely(tmp_path, 12, "eor r5, r0, r1", **options)
    assert (report.verdict, doubted(report)) == ("inconclusive", [("rare-unmasking", [2])])


def test_more_traces_then_make_it_a_finding(tmp_path):
    assert found(run_rarely(tmp_path, 12, "eor r5, r0, r1", traces=65536)) == {(2, "register-value")}


def test_a_resumed_run_knows_of_the_rare_code(tmp_path):
    for _ in range(2):
        report = run_rarely(tmp_path, 12, "eor r5, r0, r1", checkpoint=tmp_path / "kept")
        assert doubted(report) == [("rare-unmasking", [2])]


@pytest.mark.parametrize("bits", [6, 9, 12])
def test_masked_values_in_rare_code_pass(tmp_path, bits):
    assert run_rarely(tmp_path, bits, "eor r5, r0, r2, ror #16; mov r6, r0; mov r7, r1").verdict == "clean"


def test_a_released_value_in_rare_code_is_declassified(tmp_path):
    report = run_rarely(tmp_path, 8, "eor r5, r0, r1", ["eor r6, r0, r1"], extra=RELEASED, traces=65536)
    assert report.verdict == "clean"
    assert {finding.site.location.line for finding in report.declassified} == {2, 4}


TWO_SECRETS = {"x": ("secret", "r0 r1"), "y": ("secret", "r11 r12"), "m": ("random", "r2")}


def test_a_later_released_decision_excuses_no_rare_code(tmp_path):
    decide = ["and r6, r11, #1; and r7, r12, #1; eors r6, r7; bne 2f; nop; 2:"]
    report = run_rarely(tmp_path, 12, "eor r5, r0, r1", decide, TWO_SECRETS, extra=RELEASED)
    assert doubted(report) == [("rare-unmasking", [2])]


def test_a_value_that_a_released_decision_has_fixed_is_not_unmasked(tmp_path):
    lines = [
        f"{USE}; and r6, r0, #1; and r7, r1, #1; eors r6, r7; bne 1f",
        "lsls r4, r2, #21; bne 1f",
        "mov r5, r6",
        "1:",
    ]
    assert run_lines(tmp_path, lines, INPUTS, model="hw", extra=RELEASED).verdict == "clean"


def test_code_behind_a_released_decision_that_no_fixed_group_takes_is_inspected(tmp_path):
    lines = [
        f"{USE}; uxtb r6, r11; uxtb r7, r12; eor r6, r7; cmp r6, #0x5a; bne 1f",
        "eor r5, r0, r1",
        "1:",
    ]
    report = run_lines(tmp_path, lines, TWO_SECRETS, model="hw", extra=RELEASED, traces=1 << 20)
    assert doubted(report) == [("rare-unmasking", [2])]


@pytest.mark.parametrize(
    "loop",
    [
        "mov r6, r2; movs r7, #5; 2: eor r5, r0, r6; cmp r7, #3; ite eq; moveq r6, r1; movne r6, r2",
        "movs r7, #200; 2: eor r5, r0, r1",
    ],
    ids=["in one iteration", "in many"],
)
def test_every_visit_of_a_rare_loop_is_inspected(tmp_path, loop):
    report = run_rarely(tmp_path, 12, f"{loop}; subs r7, #1; bne 2b")
    assert doubted(report) == [("rare-unmasking", [2])]


@pytest.mark.parametrize("operation", ["and", "orr"])
def test_shares_that_mix_off_the_usual_path_are_a_finding(tmp_path, operation):
    assert found(run_rarely(tmp_path, 4, f"{operation} r5, r0, r1")) == {(2, "register-value")}


def test_a_waiver_accepts_what_it_would_as_a_finding(tmp_path):
    waiver = '[[waivers]]\nfunction = "f"\nreason = "A test mode."'
    assert run_rarely(tmp_path, 12, "eor r5, r0, r1", extra=waiver).verdict == "clean"


def test_masked_bits_that_are_seldom_set_are_not_taken_for_bare(tmp_path):
    shifts = [(first, second) for first in range(1, 32) for second in range(1, 32)]
    products = "; ".join(f"and r5, r0, r11, ror #{a}; and r5, r5, r3, ror #{b}" for a, b in shifts)
    inputs = TWO_SECRETS | {"z": ("secret", "r3 r7")}
    lines = [
        "lsls r4, r2, #20; bne.w 1f",
        products,
        f"1: {USE}; mov r8, r11; mov r9, r12; mov r8, r3; mov r9, r7",
        # So that the rare code has only a small share of all samples.
        ".rept 100; mov r8, r0; .endr",
    ]
    assert run_lines(tmp_path, lines, inputs, model="hw").verdict == "clean"


def run_retries(folder, chance, operand, after="", **options):
    """Line 2 runs on each retry in 40 iterations. r7 counts those, and a word below `chance` is rejected."""
    lines = [
        f"{USE}; mov r8, r11; mov r9, r12; mov r3, #0x40000000; movs r7, #0; 1: {chance}; 2: ldr r4, [r3]; "
        f"cmp r4, r6; bhs 3f; {operand}",
        "eor r5, r9, r10",
        f"b 2b; 3: adds r7, #1; cmp r7, #40; bne 1b; {after}",
    ]
    extra = 'devices = { 0x40000000 = "random" }\n' + options.pop("extra", "")
    return run_lines(folder, lines, TWO_SECRETS, model="hw", traces=65536, extra=extra, **options)


def seldom_then_often(change):
    return f"cmp r7, #{change}; ite lo; movlo r6, #1 << 24; movhs r6, #1 << 30"


def test_frequent_masked_retries_do_not_dilute_the_leak_of_rare_ones(tmp_path):
    operands = "mov r9, r0; cmp r7, #20; ite lo; movlo r10, r1; movhs r10, r2"
    assert (2, "register-value") in found(run_retries(tmp_path, seldom_then_often(20), operands))


def test_a_secret_and_its_complement_do_not_cancel_over_the_retries(tmp_path):
    operands = "mov r9, r0; tst r7, #1; ite eq; moveq r10, r1; mvnne r10, r1"
    assert (2, "register-value") in found(run_retries(tmp_path, "mov r6, #1 << 24", operands))


def test_a_released_value_in_frequent_retries_hides_no_secret_in_rare_ones(tmp_path):
    operands = "cmp r7, #39; ittee lo; movlo r9, r0; movlo r10, r1; movhs r9, r11; movhs r10, r12"
    report = run_retries(tmp_path, seldom_then_often(39), operands, "eor r6, r11, r12", extra=RELEASED)
    assert found(report) == {(2, "register-value")}


def test_the_retries_of_one_iteration_are_not_outnumbered_by_the_others(tmp_path):
    operands = "mov r9, r0; cmp r7, #7; ite eq; moveq r10, r1; movne r10, r2"
    assert (2, "register-value") in found(run_retries(tmp_path, "mov r6, #1 << 24", operands))
