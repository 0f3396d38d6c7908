"""What `prove` and `run` say of small programs whose answer follows from algebra."""

import json

import pytest
from support.bundled import simulator_of
from support.running import cli, found, run_lines, write_scenario

import leaksim
from leaksim.analyse.prover import decisions
from leaksim.base.errors import LeaksimError

X = {"x": ("secret", "r0 r1")}
X_AND_P = {**X, "p": ("public", "r2")}
X_AND_R = {**X, "r": ("random", "r2"), "s": ("random", "r3")}


def prove_lines(folder, body, inputs=X, extra="", data="", **options):
    scenario = write_scenario(folder, body, inputs, extra=extra, data=data)
    return leaksim.prove(scenario, **{"model": "hw", "traces": 2048, "jobs": 1, **options})


def reasons(report):
    return " ".join(reason.message for reason in report.proof.reasons)


def test_the_report_of_a_leak(tmp_path):
    scenario = write_scenario(tmp_path, ["and r4, r0, #1", "and r5, r1, #1", "and r6, r4, r5"], X_AND_P)
    formats = ("json", "sarif", "junit", "html")
    result = cli("prove", scenario, "--model", "hw", *(f"--{name}={tmp_path}/out.{name}" for name in formats))
    for text in (result.stdout, *((tmp_path / f"out.{name}").read_text() for name in formats[1:])):
        assert "4 probes: 3 proved, 1 leaking, 0 only tested" in text
    report = json.loads((tmp_path / "out.json").read_text())
    assert result.returncode == 1
    counts = [report["proof"][key] for key in ("probes", "proved", "leaking", "undecided")]
    assert counts == [4, 3, 1, 0]
    [finding] = report["findings"]
    example = finding["counterexample"]
    # m AND (m ^ x) is m if x is 0, and else 0.
    assert [bytes.fromhex(example[side]["x"])[0] & 1 for side in ("first", "second")] == [0, 1]
    assert (example["difference"], finding["line"], finding["secrets"]) == (0.5, 3, ["x"])
    assert example["first"]["p"] == example["second"]["p"]


@pytest.mark.parametrize("seed", range(3))
def test_a_run_finds_one_bit_in_a_word_of_noise(tmp_path, seed):
    body = ["and r4, r0, #0x100", "and r4, r4, r1", "bic r5, r2, #0x100"]
    product = run_lines(tmp_path, body, X_AND_R, model="hw", seed=seed, traces=None)
    assert found(product) == {(2, "register-value")}
    # Bit 0 of the mask is r AND s, which is 1 a quarter of the time.
    body = ["orr r3, r3, #0xfffffffe", "and r2, r2, r3", "eor r0, r0, r2", "eor r0, r0, r1"]
    biased = run_lines(tmp_path, body, X_AND_R, model="hw", seed=seed, traces=None)
    assert found(biased) == {(4, "register-value")}
    assert biased.findings[0].counterexample.difference == 0.5


def test_a_leak_for_one_secret_in_four_billion(tmp_path):
    body = ["ldr r4, =0x12345678", "eor r4, r4, r0", "cmp r4, r1", "mrs r5, apsr", "and r5, r5, #1 << 30"]
    [example] = [f.counterexample for f in prove_lines(tmp_path, body).findings if f.site.location.line == 5]
    assert (example.first["x"], example.difference) == ("78563412", 1)


def test_a_leak_on_the_path_of_one_public_input(tmp_path):
    body = ["ldr r4, =0xcafef00d", "cmp r2, r4", "bne 1f", "eor r5, r0, r1", "1: nop"]
    [finding] = run_lines(tmp_path, body, X_AND_P, model="hw").findings
    assert (finding.site.location.line, finding.counterexample.first["p"]) == (4, "0df0feca")


def test_the_test_names_the_secret_of_a_path_that_the_prover_cannot_follow(tmp_path):
    body = [
        "eor r4, r0, r1; tst r2, #1; beq 2f",
        "tst r3, #1; beq 1f; nop; 1: eor r4, r8, r9",
        "2: mov r5, r4",
    ]
    inputs = {**X_AND_P, "r": ("random", "r3"), "y": ("secret", "r8 r9")}
    findings = run_lines(tmp_path, body, inputs, model="hw").findings
    assert [finding.secrets for finding in findings if finding.site.location.line == 3] == [("x", "y")]


def test_a_branch_on_the_secret_is_a_leak_and_ends_the_proof(tmp_path):
    report = prove_lines(tmp_path, ["cmp r0, r1", "beq 1f", "nop", "1: mov r4, r0"])
    assert (2, "control-flow") in found(report)
    assert "the path depends on a mask or a secret" in reasons(report)


def test_a_branch_that_no_input_takes_is_proved(tmp_path):
    body = ["eor r4, r0, r2", "eor r4, r4, r2", "cmp r4, r0", "beq 1f", "eor r5, r0, r1", "1: nop"]
    report = prove_lines(tmp_path, body, X_AND_R)
    assert report.proof.proved == report.proof.probes and not report.findings


def test_two_shares_in_one_word_keep_the_mean_and_fail_probing(tmp_path):
    body = ["uxth r4, r0", "bfi r4, r1, #16, #16"]
    assert prove_lines(tmp_path, body).verdict == "clean"
    assert found(prove_lines(tmp_path, body, property="probing")) == {(2, "register-value")}


@pytest.mark.parametrize(("shares", "order"), [("r0 r1", 2), ("r0 r1 r2", 3)])
def test_all_shares_leak_together(tmp_path, shares, order):
    body = [f"mov r{n + 4}, r{n}" for n in range(order)]
    inputs = {"x": ("secret", shares)}
    assert prove_lines(tmp_path, body, inputs, order=order - 1).verdict == "clean"
    [finding] = prove_lines(tmp_path, body, inputs, order=order).findings
    # Each bit that differs changes the central moment by 2^(1 - order).
    first, second = (int(getattr(finding.counterexample, side)["x"], 16) for side in ("first", "second"))
    bits = abs(first.bit_count() - second.bit_count())
    assert (finding.order, finding.counterexample.difference) == (order, bits / 2 ** (order - 1))


@pytest.mark.parametrize(
    ("draw", "extra"),
    [
        ("push {r0, r1, r4, lr}; bl draw; mov r5, r0; pop {r0, r1, r4, lr}", 'stubs.draw = "random"'),
        ("mov r4, #0x40000000; ldr r5, [r4]", 'devices.0x40000000 = "random"'),
    ],
)
def test_each_draw_is_a_new_mask(tmp_path, draw, extra):
    body = [draw, "eor r0, r0, r5", "mov r6, r5", draw, "eor r0, r0, r5", "eor r0, r0, r1", "eor r0, r0, r6"]
    body += ["eor r0, r0, r5", "bx lr; .thumb_func; .globl draw; .type draw, %function; draw: nop"]
    report = prove_lines(tmp_path, body, extra=extra)
    assert (found(report), report.proof.undecided) == ({(8, "register-value")}, 0)


@pytest.mark.parametrize(
    "body", ["vmov s0, r0; vsqrt.f32 s0, s0; vmov r4, s0", "mul r4, r2, r3; eor r4, r0; eor r4, r1"]
)
def test_what_the_prover_cannot_follow_is_undecided(tmp_path, body):
    result = cli("prove", write_scenario(tmp_path, body, X_AND_R), "--model", "hw", "--traces", "2048")
    assert result.returncode == 3 and "cannot follow" in result.stdout


def test_a_public_input_that_faults_leaves_the_proof_open(tmp_path):
    body = ["ldr r4, =0xcafef00d", "cmp r2, r4", "bne 1f", "udf #0", "1: mov r4, r0"]
    report = prove_lines(tmp_path, body, X_AND_P)
    assert report.verdict == "inconclusive" and "faults for some public inputs" in reasons(report)


def test_a_small_budget_proves_less_and_the_test_covers_the_rest(tmp_path):
    body = [*["eor r4, r0, r2"] * 50, "eor r4, r0, r1"]
    report = run_lines(tmp_path, body, X_AND_R, model="hw", budget=1)
    assert report.proof.proved == 0 and report.proof.undecided == report.proof.probes
    assert [(f.site.location.line, f.counterexample) for f in report.findings] == [(51, None)]


@pytest.mark.parametrize(
    ("proved", "run", "words"),
    [("eor r4, r0, r2", "eor r4, r0, r1", "is proved"), ("eor r4, r0, r1", "eor r4, r0, r2", "a difference")],
)
def test_the_prover_and_the_simulation_check_each_other(tmp_path, monkeypatch, proved, run, words):
    """The prover is given another program than the one that runs."""
    other, decide = simulator_of(write_scenario(tmp_path / "other", [proved], X_AND_R)), decisions.decide
    monkeypatch.setattr(decisions, "decide", lambda _, *more, **options: decide(other, *more, **options))
    with pytest.raises(LeaksimError, match=f"this is a bug in leaksim.*{words}"):
        run_lines(tmp_path, [run], X_AND_R, model="hw")


def test_waivers_and_baselines_hold_for_a_proof(tmp_path):
    body = ["and r4, r0, #1", "and r4, r4, r1"]
    first = prove_lines(tmp_path, body)
    again = prove_lines(tmp_path, body, baseline=first)
    assert (first.verdict, again.verdict, len(again.baselined)) == ("leaking", "clean", 1)
    waived = prove_lines(tmp_path, body, extra='waivers = [{ function = "f", reason = "A test." }]')
    assert (waived.verdict, len(waived.waived)) == ("clean", 1)


RELEASED = 'outputs.c = { bytes = 4, at = "r0", released = true }'
RARE = "ldr r6, =0xcafef00d; "
X_Y_AND_P = {**X_AND_P, "y": ("secret", "r8 r9")}


@pytest.mark.parametrize(
    ("exception", "rare"),
    [
        ("cmp r2, r6; bne 1f; mov r4, r0; mov r5, r1; 1:", "p"),
        ("eor r6, r2; clz r6, r6; lsr r6, #5; and r7, r6, r8; eor r4, r7; and r6, r9; eor r5, r6", "p"),
        ("eor r6, r0; sub r6, r1; clz r6, r6; eor r4, r4, r6, lsr #5", "x"),
    ],
)
def test_a_released_value_is_no_excuse_for_a_rare_exception(tmp_path, exception, rare):
    """The output is x ^ y, and so is the leak in line 3, but for one value of an input."""
    body = ["eor r4, r0, r8; eor r5, r1, r9; mov r10, r4; mov r11, r5", RARE + exception]
    report = prove_lines(tmp_path, [*body, "eor r4, r5", "eor r0, r10, r11"], X_Y_AND_P, RELEASED)
    assert 4 in {finding.site.location.line for finding in report.declassified}
    [example] = [finding.counterexample for finding in report.findings if finding.site.location.line == 3]
    assert "0df0feca" in (example.first[rare], example.second[rare])
    assert len({int(each["x"], 16) ^ int(each["y"], 16) for each in (example.first, example.second)}) == 1


def test_a_rare_leak_beside_an_output_that_the_prover_cannot_follow(tmp_path):
    body = [RARE + "eor r6, r0; cmp r6, r1; mrs r6, apsr", "and r6, #1 << 30"]
    body += ["eor r0, r8; eor r1, r9; eor r0, r1; mul r0, r0, r0"]
    assert (2, "register-value") in found(prove_lines(tmp_path, body, X_Y_AND_P, RELEASED))


def test_a_shift_of_one_share_by_the_other(tmp_path):
    report = prove_lines(tmp_path, ["and r1, #31", "lsl r4, r0, r1"], budget=200_000_000)
    [example] = [finding.counterexample for finding in report.findings]

    def mean(x):
        """The low five bits of the first share follow from the distance, and the others are uniform."""
        low = (((int(x[:2], 16) ^ by) & 31) << by & 0xFFFFFFFF for by in range(32))
        return sum(word.bit_count() for word in low) / 32

    assert example.difference == mean(example.first["x"]) - mean(example.second["x"])


@pytest.mark.slow
def test_a_run_finds_every_leak_of_the_threshold_adder():
    report = leaksim.run("add-dani-ti", model="hd", jobs=1)
    assert len({finding.address for finding in report.findings}) == 12


@pytest.mark.slow
def test_the_flawed_refresh_is_found_at_order_2():
    report = leaksim.prove("gf256-flawed-3", model="hw", order=2, jobs=1)
    assert {finding.order for finding in report.findings} == {2} and not report.proof.undecided
