"""A run that tested nothing is never clean."""

import re

import pytest
from support.firmware import build_elf, build_function
from support.running import run_lines, write_scenario

import leaksim
from leaksim.cli.main import main

X = {"x": ("secret", "r0 r1")}
READ = ["mov r4, r0", "mov r5, r1"]
X_AND_M = {**X, "m": ("random", "r2")}


@pytest.mark.parametrize(
    ("kind", "lines", "inputs", "options"),
    [
        ("no-secret", READ, {"p": ("public", "r0")}, {}),
        ("control-failed", ["mov r4, r5"], X, {}),
        ("dead-randomness", READ, X_AND_M, {}),
        ("dead-randomness", READ, X, {"extra": '[devices]\n0x50060808 = "random"'}),
        ("too-few-traces", READ, X, {"traces": 4095}),
        ("too-few-traces", READ, X, {"traces": 1}),
        ("too-few-traces", ["mov r4, r0", "cmp r1, #0"], X, {"traces": 8192, "order": 2}),
        (
            "empty-window",
            [*READ, "bx lr", ".globl late; late: nop"],
            X,
            {"extra": '[window]\nstart = "late"'},
        ),
        ("unused-share", ["mov r4, r1"], X, {}),
        ("unused-share", READ, {"x": ("secret", "r0 r1 r2")}, {}),
        (
            "unused-share",
            ["mov r4, r0", ".globl late; late: mov r5, r1"],
            X,
            {"extra": '[window]\nstart = "late"'},
        ),
        ("unused-share", ["push {r0-r3, lr}", "eor r4, r0, r2", "pop {r0-r3, pc}"], X, {}),
        ("unused-secret", READ, {**X, "key": ("secret", "r2 r3")}, {}),
        ("no-probe", READ, X, {"components": {"register-overwrite": False}}),
    ],
)
def test_a_broken_set_up_is_inconclusive(tmp_path, kind, lines, inputs, options):
    report = run_lines(tmp_path, lines, inputs, model="hd", **options)
    assert (report.verdict, [doubt.kind for doubt in report.doubts]) == ("inconclusive", [kind])


@pytest.mark.parametrize(
    ("lines", "inputs", "extra"),
    [
        (["mov r4, r0", "cmp r1, #0"], X, ""),
        (["mov r2, r0", "mov r5, r1"], X_AND_M, ""),
        (["cmp r2, #0", *READ], X_AND_M, ""),
        (["mov r6, r2", ".globl late; late: nop", *READ], X_AND_M, '[window]\nstart = "late"'),
    ],
    ids=["a share that is only compared", "a precharged register", "only compared", "used before the window"],
)
def test_a_sound_set_up_passes(tmp_path, lines, inputs, extra):
    report = run_lines(tmp_path, lines, inputs, model="hd", extra=extra, traces=4096)
    assert (report.verdict, report.warnings) == ("clean", ())


@pytest.mark.parametrize(("model", "verdict"), [("hd", "clean"), ("hw", "inconclusive")])
def test_a_share_that_is_only_cleared_counts_where_the_model_sees_that(tmp_path, model, verdict):
    report = run_lines(tmp_path, ["mov r1, #0", "mov r1, r0"], X, model=model, traces=4096)
    assert report.verdict == verdict
    assert "share 1 of 'x'" in (*report.doubts, *report.warnings)[0].message


@pytest.mark.parametrize("role", ["public", "random"])
def test_a_share_that_another_input_selects_is_read(tmp_path, role):
    for condition in ("eq", "ne"):
        lines = ["tst r2, #1", f"b{condition} 1f", "mov r4, r1", "1: mov r5, r0"]
        report = run_lines(tmp_path, lines, {**X, "p": (role, "r2")}, model="hw", traces=16384)
        assert report.verdict == "clean", condition


@pytest.mark.parametrize(
    ("setup", "args", "verdict"),
    [
        ("ldr r2, =key; ldr r2, [r2, #4]", "[]", "inconclusive"),
        ("ldr r2, [r0]; ldrb r2, [r2]", '["context"]', "inconclusive"),
        ("mov r2, r0", '["_"]', "inconclusive"),
        ("mov r2, r1", "[5]", "inconclusive"),
        ("push {r1, lr}; mov r2, r0; pop {r1, pc}", "[5]", "clean"),
        ("ldr r2, =key; str r3, [r2]; push {r0-r3}; pop {r0-r3}", "[]", "clean"),
    ],
    ids=[
        "a global",
        "through a pointer",
        "a register",
        "an argument left out",
        "only saved",
        "only overwritten",
    ],
)
def test_a_call_that_runs_once_cannot_read_a_secret(tmp_path, setup, args, verdict):
    lines = [
        *READ,
        "ldr r2, =key; ldr r6, [r2]; ldr r7, [r2, #4]; bx lr",
        f".globl g; .thumb_func; g: {setup}",
    ]
    elf = build_function(tmp_path, lines, data=".globl key; key: .space 8")
    (tmp_path / "once.toml").write_text(
        f'calls = [{{ entry = "g", run = "once", args = {args} }}, {{ entry = "f" }}]\n'
        'inputs.x = { role = "secret", bytes = 4, shares = 2, at = ["r0", "r1"] }\n'
        'inputs.k = { role = "secret", bytes = 4, shares = 2, at = "key" }\n'
        'buffers.context = ["key"]\n'
    )
    report = leaksim.run(tmp_path / "once.toml", elf=elf, model="hw", traces=4096, jobs=1)
    assert (report.verdict, {doubt.kind for doubt in report.doubts} - {"early-read"}) == (verdict, set())


def test_too_few_traces_still_show_a_strong_leak(tmp_path):
    assert run_lines(tmp_path, ["mov r0, r1"], X, model="hd", traces=1024).verdict == "leaking"


def test_an_allocated_secret_that_is_never_passed_is_inconclusive(tmp_path):
    report = run_lines(tmp_path, READ, X, model="hd", extra='[inputs.key]\nrole = "secret"\nbytes = 16')
    assert (report.verdict, [doubt.kind for doubt in report.doubts]) == ("inconclusive", ["unused-secret"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("calls", "verdict"), [("", "inconclusive"), ('{ entry = "schedule", run = "unrecorded" }, ', "leaking")]
)
def test_nor_can_a_constructor(tmp_path, calls, verdict):
    source = """volatile unsigned key[2], round_key, out;
    __attribute__((constructor)) void schedule(void) { round_key = key[0] ^ key[1]; }
    void f(void) { out = round_key; out = key[0]; out = key[1]; }"""
    (tmp_path / "s.toml").write_text(
        f'calls = [{calls}{{ entry = "f" }}]\n'
        'inputs.k = { role = "secret", bytes = 4, shares = 2, at = "key" }'
    )
    elf = build_elf(tmp_path, source, suffix=".c", keep=["key", "schedule"])
    assert leaksim.run(tmp_path / "s.toml", elf=elf, model="hw", traces=4096, jobs=1).verdict == verdict


@pytest.mark.parametrize(("stored", "kinds"), [("r0", ["device-read-back"]), ("r3", [])])
def test_a_share_does_not_vanish_in_a_device(tmp_path, stored, kinds):
    lines = [*READ, "ldr r3, =0x40024000", f"str {stored}, [r3]", "ldr r2, [r3]", "eor r2, r1"]
    report = run_lines(tmp_path, lines, X, model="hw", extra="[devices]\n0x40024000 = 0", traces=4096)
    assert [doubt.kind for doubt in report.doubts] == kinds


MAGIC = ["ldr r3, =0x5ec0de11", "cmp r2, r3"]
GUARDED = {**X, "p": ("public", "r2")}


@pytest.mark.parametrize(
    ("lines", "extra"),
    [
        ([*MAGIC, "bne 1f", *READ, "1:"], ""),
        (["mov r4, r0", *MAGIC, "it eq", "moveq r5, r1"], ""),
        ([*MAGIC, "bne 1f", ".globl late; late:", *READ, "1: bx lr"], '[window]\nstart = "late"'),
        (
            [*READ, *MAGIC, "bne 1f", "ldr r6, =0x50060808; ldr r6, [r6]; eor r4, r6", "1:"],
            '[devices]\n0x50060808 = "random"',
        ),
    ],
    ids=["all of it", "one share", "the window", "the randomness"],
)
def test_only_a_proof_covers_what_a_rare_public_input_guards(tmp_path, lines, extra):
    path = write_scenario(tmp_path, lines, GUARDED, extra=extra)
    verdicts = [leaksim.run(path, model="hw", traces=4096, jobs=1, budget=n).verdict for n in (None, 0)]
    assert (verdicts, main(["check", str(path)])) == (["clean", "inconclusive"], 0)


def test_a_proof_excuses_no_share_that_no_path_reads(tmp_path):
    report = run_lines(tmp_path, [*MAGIC, "bne 1f", "mov r4, r0", "1:"], GUARDED, model="hw", traces=4096)
    assert (report.proof.undecided, [doubt.kind for doubt in report.doubts]) == (0, ["unused-share"])


def test_the_idle_ones_among_many_secrets_are_named(tmp_path):
    secrets = "".join(
        f'inputs.k{n} = {{ role = "secret", bytes = 4, shares = 2, at = "keys+{8 * n}" }}\n' for n in range(9)
    )
    lines = [*READ, "ldr r3, =keys", "ldrd r6, r7, [r3, #24]", "ldr r2, [r3, #60]"]
    data = ".globl keys; keys: .space 72"
    report = run_lines(tmp_path, lines, {}, data=data, extra=secrets, model="hw", traces=4096)
    named = [re.search(r"(share 0 of )?'k.'", doubt.message)[0] for doubt in report.doubts]
    assert named == ["'k0'", "'k1'", "'k2'", "'k4'", "'k5'", "'k6'", "share 0 of 'k7'", "'k8'"]


@pytest.mark.parametrize(
    ("use", "kinds"), [("mov r6, r2", []), ("mov r2, #0", []), ("mov r6, r3", ["unused-public"])]
)
def test_a_public_input_in_the_wrong_place(tmp_path, use, kinds):
    report = run_lines(tmp_path, [*READ, use], GUARDED, model="hw", traces=4096)
    assert [warning.kind for warning in report.warnings] == kinds
