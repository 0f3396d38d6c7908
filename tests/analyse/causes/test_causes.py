"""Each program has planted mistakes, so its causes are known."""

import json
from importlib.resources import files

import jsonschema
import pytest
from support.running import run_lines, write_scenario

import leaksim
from leaksim.analyse.causes import grouping
from leaksim.analyse.explain import evidence, explanations, flow
from leaksim.results.causes import by_cause
from leaksim.results.json_report import as_data, to_json
from leaksim.results.phrases import headline

X = {"x": ("secret", "r0 r1"), "r": ("random", "r2")}
XY = {"x": ("secret", "r0 r1"), "y": ("secret", "r2 r3")}


def run(folder, body, inputs=X, core="cortex-m4", **options):
    body = body.split("; ") if isinstance(body, str) else body
    return run_lines(folder, body, inputs, core, **{"traces": 4096, "budget": 0, **options})


def causes(report):
    """The kind and line of each, and the lines of its findings."""
    return [
        (cause.kind, cause.site.location.line, sorted({f.site.location.line for f in findings}))
        for cause, findings in by_cause(report)
    ]


@pytest.mark.parametrize(
    ("core", "inputs", "body"),
    [
        (
            "cortex-m4",
            X,
            "eor r4, r0, r2; eor r4, r4, r1; eor r5, r4, r2; str r5, [sp, #-4]; "
            "ldrb r6, [sp, #-3]; mul r7, r6, r6",
        ),
        (
            "rv32",
            {"x": ("secret", "a0 a1"), "r": ("random", "a2")},
            "xor t0, a0, a2; xor t0, t0, a1; xor t1, t0, a2; sw t1, -4(sp); lbu t2, -3(sp); mul t3, t2, t2",
        ),
        (
            "cortex-a8",
            {"x": ("secret", "q0 q1", 16), "r": ("random", "q2", 16)},
            "veor q8, q0, q2; veor q8, q8, q1; veor q9, q8, q2; vpush {q9}; "
            "vpop {q10}; vmul.p8 q11, q10, q10",
        ),
    ],
)
def test_a_bare_value_gathers_its_copies_and_uses(tmp_path, core, inputs, body):
    report = run(tmp_path, body, inputs, core, model="hw")
    assert causes(report) == [("unmasked", 3, [3, 4, 5, 6])]
    (cause,) = report.causes
    assert [step.site.location.line for step in cause.steps] == [1, 2, 3]
    assert cause.cancelled_at == cause.site
    assert "the mask r" in cause.steps[-1].note
    assert (cause.exposed[0], [name[0] for name in cause.masks]) == ("x", ["r"])


def test_transitions_of_a_bare_value_are_its_own_under_a_model_without_values(tmp_path):
    report = run(tmp_path, "eor r4, r0, r1; mov r5, r4; add r6, r5, r5; mov r5, #0", model="hd")
    assert causes(report) == [("unmasked", 1, [1, 2, 3, 4])]


def test_separate_mistakes_stay_apart(tmp_path):
    # The third starts from what the first has masked again.
    body = "eor r4, r0, r1; eor r5, r4, r2; mov r6, r0; mov r6, r1; eor r7, r5, r2; lsl r8, r7, #1"
    report = run(tmp_path, body, model="hd")
    assert causes(report) == [("unmasked", 1, [1]), ("unmasked", 5, [5, 6]), ("transition", 4, [4])]


def test_a_branch_on_a_bare_value_follows_from_it(tmp_path):
    body = "eor r4, r0, r1; movs r5, #0; tst r4, #1; beq 1f; movs r5, #255; 1: mov r6, r5"
    assert causes(run(tmp_path, body, model="hw")) == [("unmasked", 1, [1, 4, 6])]


def test_an_unrolled_round_counts_once(tmp_path):
    def round_(n):
        return [
            "mov r4, r2",
            f"ror r4, r0, #{n}",
            f"ror r4, r1, #{n}",
            "mov r5, r2",
            "mov r6, r2",
            "mov r7, r2",
        ]

    report = run(tmp_path, [text for n in range(1, 6) for text in round_(n)], model="hd")
    assert causes(report) == [("transition", 3, [3, 9, 15, 21, 27])]


def test_a_clear_key_and_a_shared_mask_are_two_causes(tmp_path):
    inputs = {"a": ("secret", "r0"), "b": ("secret", "r1"), "m": ("random", "r2")}
    body = "eor r4, r0, r2; eor r5, r1, r2; mov r6, r0; add r7, r6, r6; mov r4, r5"
    report = run(tmp_path, body, inputs, model="hd")
    assert causes(report) == [("clear-input", 3, [3, 4]), ("same-mask", 5, [5])]
    assert 'role = "public"' in report.causes[0].fix
    assert report.causes[1].exposed == "a ^ b"


def test_a_waiver_names_a_cause_and_outlasts_an_edit(tmp_path):
    body = ["eor r4, r0, r1", "mov r5, r4", "mov r0, r1"]
    bare, overwrite = run(tmp_path, body, model="hd").causes
    waiver = '[[waivers]]\ncause = "{}"\nreason = "known"\n'
    report = run(tmp_path, ["nop", *body], model="hd", extra=waiver.format(bare.name))
    assert [f.site.location.line for f in report.waived] == [2, 3]
    assert [(c["name"], c["findings"]) for c in as_data(report)["causes"]] == [(overwrite.name, [0])]
    stale = run(tmp_path, body[2:], model="hd", extra=waiver.format(bare.name))
    assert (len(stale.findings), stale.warnings[-1].kind) == (1, "unused-waiver")


def test_a_waived_cause_fails_again_when_it_exposes_another_secret(tmp_path):
    def calls(*firsts):
        uses = "".join(f"mov r4, r{n}; mov r5, r{n + 1}; bl 1f; " for n in firsts)
        return f"push {{lr}}; {uses}pop {{pc}}; 1: eor r6, r4, r5"

    (cause,) = run(tmp_path, calls(0), XY, model="hw").causes
    waiver = f'[[waivers]]\ncause = "{cause.name}"\nreason = "known"\n'
    assert not run(tmp_path, calls(0, 0), XY, model="hw", extra=waiver).findings
    report = run(tmp_path, calls(0, 2), XY, model="hw", extra=waiver)
    assert (len(report.findings), report.causes[0].exposed) == (1, "x (at other times y)")


WIDE = {"x": ("secret", "r0:r1 r2:r3", 8)}
CLEAR = {"a": ("secret", "r0"), "b": ("secret", "r1"), "m": ("random", "r2")}
XK = {"x": ("secret", "r0 r1"), "k": ("secret", "r3")}


@pytest.mark.parametrize(
    ("inputs", "model", "known", "added"),
    [
        (WIDE, "hw", "eor r4, r0, r2", "eor r5, r1, r3"),
        (WIDE, "hw", "eor r4, r0, r2", "tst r4, #1; beq 1f; nop; 1: nop"),
        (WIDE, "hw", "eor r4, r0, r2", "and r5, r4, r1; and r6, r4, r3; eor r7, r5, r6"),
        (CLEAR, "hd", "eor r4, r0, r2; eor r5, r1, r2; mov r4, r5", "eor r6, r0, r2; mov r6, r5"),
        (CLEAR, "hw", "mov r4, r0", "eor r5, r0, r1"),
        (XK, "hd", "mov r4, r3", "and r5, r3, r0; and r5, r3, r1"),
    ],
)
def test_a_waiver_does_not_accept_a_leak_that_joins_its_cause(tmp_path, inputs, model, known, added):
    def waived(body, name):
        return run(
            tmp_path, body, inputs, model=model, extra=f'[[waivers]]\ncause = "{name}"\nreason = "r"\n'
        )

    (cause,) = run(tmp_path, known, inputs, model=model).causes
    report = waived(f"{known}; {added}", cause.name)
    assert report.findings
    if cause.kind != "clear-input":
        (grown,) = report.causes
        assert f'write cause = "{grown.name}"' in report.warnings[-1].message
        assert not waived(known, grown.name).findings


def test_shares_that_meet_beside_a_clear_key_are_a_cause_of_their_own(tmp_path):
    report = run(tmp_path, "and r5, r3, r0; and r6, r3, r1; eor r7, r5, r6; mov r8, r7", XK, model="hw")
    assert causes(report) == [("clear-input", 1, [1, 2]), ("unmasked", 3, [3, 4])]


@pytest.mark.parametrize(
    ("body", "note", "fix"),
    [
        ("orr r4, r0, r1", "the masks stop hiding", "Reorder"),
        (
            "and r3, r2, r2, ror #1; eor r4, r0, r3; eor r4, r4, r1",
            "the last uniform mask",
            "uniform in every",
        ),
        ("and r0, #1; and r1, #1; cmp r0, r1; beq 1f; nop; 1: nop", "the masks stop hiding", "the same path"),
    ],
)
def test_a_value_that_is_only_biased_is_not_called_bare(tmp_path, body, note, fix):
    (cause,) = run(tmp_path, body, model="hw").causes
    assert (note in cause.steps[-1].note, fix in cause.fix) == (True, True)


def test_a_branch_on_a_biased_value_follows_from_it(tmp_path):
    report = run(tmp_path, "orr r4, r0, r1; cmp r4, #0; blt 1f; nop; 1: nop", model="hw")
    assert causes(report) == [("unmasked", 1, [1, 3])]
    assert report.causes[0].notes[0].startswith("the path depends on it, at firmware.S:3")


def test_a_transition_names_the_instruction_that_left_its_first_value(tmp_path):
    (cause,) = run(tmp_path, "cmp r4, r0; cmp r5, r1").causes
    assert cause.notes == ("the first value was left by firmware.S:1 (cmp r4, r0)",)


def test_waiving_a_clear_key_hides_no_other_visit(tmp_path):
    body = "push {lr}; mov r4, r3; bl 1f; mov r5, r2; mov r4, r0; bl 1f; mov r4, r1; bl 1f"
    body += "; pop {pc}; 1: mov r5, r4"
    waiver = '[[waivers]]\ncause = "clear-input:k"\nreason = "known"\n'
    report = run(tmp_path, body, {**X, "k": ("secret", "r3")}, model="hd", extra=waiver)
    assert 10 in {f.site.location.line for f in report.findings}
    assert 2 in {f.site.location.line for f in report.waived}


def test_waiving_a_clear_key_hides_no_late_overwrite_of_its_shares(tmp_path, monkeypatch):
    monkeypatch.setattr(evidence, "_FEWEST_STEPS", 8)
    # Only one byte meets its mask, so that the early visit is the stronger.
    early = "uxtb r6, r3; eor r6, r2; push {lr}; mov r4, r3; bl 1f; mov r4, #0; mov r5, #0"
    late = "mov r5, r2; mov r4, r6; bl 1f"
    body = f"{early}; movs r7, #100; 2: subs r7, #1; bne 2b; {late}; pop {{pc}}; 1: mov r5, r4"
    waiver = '[[waivers]]\ncause = "clear-input:k"\nreason = "known"\n'
    report = run(tmp_path, body, {"k": ("secret", "r3"), "m": ("random", "r2")}, model="hd", extra=waiver)
    assert [(f.site.instruction, f.cause.partition(":")[0]) for f in report.findings] == [
        ("mov r5, r4", "transition")
    ]


def test_values_deep_in_a_cipher_get_names_of_their_own(tmp_path):
    # Each turn makes two shares of a value that is far from linear.
    turn = [
        "eor r4, r0, r1",
        "mul r4, r4, r4",
        "clz r5, r1",
        "mul r1, r1, r5",
        "add r1, r2",
        "eor r0, r4, r1",
    ]
    report = run(tmp_path, [*turn, *turn, "mov r6, r0", "mov r6, r1"], model="hd")
    cause, (finding,) = by_cause(report)[-1]
    assert cause.site.location.line == 14
    assert headline(finding.explanation).startswith("v1.share1 meets v1.share0, which exposes v1")
    assert cause.notes == ("v1 is the value whose shares come from firmware.S:11 and firmware.S:12",)


def test_a_leak_on_a_rare_path_is_explained(tmp_path):
    body = "tst r2, #7; bne 1f; eor r4, r0, r1; mov r5, r4; b 2f; 1: mov r6, r0; mov r6, r1; 2: nop"
    report = run(tmp_path, body, model="hd", traces=32768)
    assert causes(report) == [("unmasked", 3, [3, 4]), ("transition", 7, [7])]
    assert [cause.exposed for cause in report.causes] == ["x", "x"]


@pytest.mark.parametrize(
    ("guard", "role", "options"),
    [
        ("movw r7, #1023; tst r2, r7", "random", {"traces": 1 << 20}),
        ("movw r7, #0x1234; cmp r2, r7", "public", {"budget": None}),
    ],
)
def test_a_path_that_few_traces_take_is_searched_for(tmp_path, guard, role, options):
    body = f"{guard}; bne 1f; eor r4, r0, r1; mov r5, r4; 1: nop"
    report = run(tmp_path, body, {**X, "r": (role, "r2")}, model="hd", **options)
    assert causes(report) == [("unmasked", 4, [4, 5])]
    assert report.causes[0].cancelled_at.location.line == 4


def test_each_of_many_paths_is_followed(tmp_path):
    cases = "".join(f"cmp r7, #{n}; bne 1f; eor r4, r0, r1; mov r5, r4; b 2f; 1: " for n in range(16))
    report = run(tmp_path, f"and r7, r2, #15; {cases}2: nop", model="hw", traces=32768)
    assert len(report.findings) == 32
    assert {finding.explanation.exposed for finding in report.findings} == {"x"}


def test_a_long_trace_keeps_the_origins_of_what_it_still_holds(tmp_path, monkeypatch):
    monkeypatch.setattr(flow, "_MOST_NEW_NODES", 500)
    churn = "mov r5, r2; movw r7, #5000; 1: add r5, r5, r5, ror #3; eor r5, r5, r2; subs r7, #1; bne 1b"
    late = "ldr r9, [sp, #-4]; mov r6, r0; mov r6, r1; lsl r10, r3, #1"
    body = f"eor r8, r0, r1; str r8, [sp, #-4]; {churn}; {late}"
    report = run(tmp_path, body, {**X, "k": ("secret", "r3")}, model="hd", traces=2048)
    assert causes(report) == [("clear-input", 12, [12]), ("unmasked", 1, [1, 2, 9]), ("transition", 11, [11])]
    assert "x.share0 meets x.share1" in report.causes[2].summary


def test_at_order_two_the_point_with_two_shares_is_to_blame(tmp_path):
    body = "mov r4, r2; mov r0, r1; mov r5, r2; mov r6, r2"
    report = run(tmp_path, body, {"x": ("secret", "r0 r1 r2")}, model="hd", order=2, traces=16384)
    assert causes(report) == [("combination", 2, [2, 3, 4])]
    assert "x.share0 meets x.share1" in report.causes[0].summary


def test_an_order_beyond_the_shares_is_one_cause(tmp_path):
    report = run(tmp_path, "mov r4, r0; mov r5, r1; mov r6, r0", model="hw", order=2, traces=16384)
    assert [(kind, lines) for kind, _, lines in causes(report)] == [("too-few-shares", [2, 3])]


def test_every_cause_is_explained_and_their_number_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(explanations, "MOST_EXPLAINED", 1)
    body = [f"mov r{n}, r{share}" for n in range(4, 10) for share in (0, 1)]
    report = run(tmp_path, body, model="hd")
    assert [(c.exposed, len(c.steps)) for c in report.causes] == [("x", 2)] * 6
    monkeypatch.setattr(grouping, "_MOST_IN_A_FUNCTION", 5)
    (cause,) = run(tmp_path, body, model="hd").causes
    assert (cause.name, "at 6 instructions" in cause.summary) == ("transition:f:all:x/6", True)


def test_causes_survive_the_json_report_and_older_reports_get_some(tmp_path):
    path = write_scenario(tmp_path, ["eor r4, r0, r1", "mov r5, r4", "mov r0, r1"], X)
    report, stored = leaksim.run(path, traces=4096, jobs=1), tmp_path / "report.json"
    data = json.loads(to_json(report))
    schema = json.loads((files("leaksim.schemas") / "report.schema.json").read_text())
    jsonschema.validate(data, schema)
    assert sorted(n for cause in data["causes"] for n in cause["findings"]) == [*range(len(report.findings))]
    stored.write_text(json.dumps(data))
    assert json.loads(to_json(leaksim.load_report(stored)))["causes"] == data["causes"]
    del data["causes"]
    for finding in data["findings"]:
        del finding["cause"]
    stored.write_text(json.dumps(data))
    assert [cause["line"] for cause in json.loads(to_json(leaksim.load_report(stored)))["causes"]] == [
        1,
        2,
        3,
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "kind", "words"),
    [
        ("and-optimised", {"traces": 4096}, "unmasked", "the compiler regrouped"),
        ("add-unshared-carry", {"traces": 4096}, "constant-share", "the constant 0"),
        ("chacha20-unshared-public", {"traces": 4096, "budget": 0}, "constant-share", "the public constants"),
        ("aes-table-plain", {"traces": 2048, "budget": 0}, "clear-input", "key is unmasked"),
    ],
)
def test_a_bundled_mistake_is_the_only_cause(name, options, kind, words):
    (cause,) = leaksim.run(name, model="hw", jobs=1, **options).causes
    assert cause.kind == kind
    assert words in cause.summary


@pytest.mark.slow
def test_a_whole_cipher_has_few_causes_and_names_its_tallest_peaks():
    report = leaksim.run("chacha20-jungk-fast", traces=4096, budget=0, jobs=1)
    assert len(report.causes) <= 40 < 500 <= len(report.findings)
    assert all(
        cause.steps and cause.cancelled_at and "the value in" not in cause.summary for cause in report.causes
    )
    for finding in sorted(report.findings, key=lambda finding: -finding.t)[:20]:
        (point,) = finding.explanation.points
        assert point.old.name
        assert point.new.name
