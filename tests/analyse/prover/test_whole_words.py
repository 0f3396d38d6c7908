"""Side conditions that only words too wide to enumerate can test. The answers follow from algebra."""

import pytest
from support.bundled import simulator_of
from support.running import found, run_lines, write_scenario

from leaksim.analyse.prover.reasons import RULES
from leaksim.analyse.prover.task import decide
from leaksim.simulate.leak import plugins

X, Y, P, R = ("secret", "r0 r1"), ("secret", "r8 r9"), ("public", "r2"), ("random", "r3")
MAGIC = 0xCAFEF00D
IS_MAGIC = f"ldr r12, ={MAGIC}; cmp r2, r12"
STUB = "bx lr; .thumb_func; .globl draw; .type draw, %function; draw: nop"


class Decided:
    """The verdicts on the values that some lines write. Inputs are x, y, p and r."""

    def __init__(self, folder, body, extra="", data="", model="hw", budget=30_000_000, **options):
        scenario = write_scenario(folder, body, {"x": X, "y": Y, "p": P, "r": R}, extra=extra, data=data)
        verdicts = decide(simulator_of(scenario, model=model), budget, **options)
        (table, names), self.summary = verdicts.probes(), verdicts.summary()
        # The function's return comes last.
        self.statuses = [names[status] for status in table[:-1, -1]]
        self.leaks = verdicts.leaks()
        for leak in self.leaks:
            leak["inputs"] = [[int.from_bytes(v, "little") for v in side[:3]] for side in leak["inputs"]]


def test_running_out_of_steps_proves_nothing(tmp_path):
    # The top bit of m * (m ^ x) is never set if x is all ones, and often if x is 0.
    body = ["ubfx r4, r0, #0, #11", "ubfx r5, r1, #0, #11", "mul r4, r5", "lsr r4, #21"]
    assert not {*Decided(tmp_path, body, budget=1_000_000).statuses[-2:]} & {*RULES}


@pytest.mark.parametrize(
    "access",
    [
        "ldr r4, =constant; it eq; strbeq r0, [r4]",
        "ldr r4, =variable; it eq; addeq r4, #2; ldrd r6, r7, [r4]",
        "ldr r4, =variable; it eq; addeq r4, #1 << 30; ldr r6, [r4]",
    ],
    ids=["read-only", "misaligned", "unmapped"],
)
def test_an_access_that_may_fault_is_not_proved(tmp_path, access):
    data = "variable: .space 16; .section .rodata; constant: .word 0"
    decided = Decided(tmp_path, [IS_MAGIC, access], data=data)
    assert decided.summary["stop"] or "Opaque" in decided.statuses


def test_a_plug_in_sees_more_than_the_changed_bits(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "plugin_names", lambda _: ["low-bit"])
    monkeypatch.setattr(plugins, "load_plugin", lambda *_: lambda new, _: new[0] & 1)
    model = tmp_path / "model.toml"
    model.write_text('extends = "hd"\ncomponents.register-overwrite.measure = "low-bit"')
    # What changes in r4 is uniform, and its new value is x.
    assert Decided(tmp_path, ["mov r4, r3", "eor r4, r0, r1"], model=str(model)).statuses[-1] == "Measure"


def test_an_example_must_meet_the_condition_of_its_sample(tmp_path):
    # No diagram holds the product, which counts for one value of p alone.
    body = ["mul r4, r3, r8", "cmp r2, #77; it ne; movne r4, #0", "eor r4, r0"]
    assert Decided(tmp_path / "always", [*body, "eor r5, r4, r1"]).statuses[-1] == "Leaks"
    leaks = Decided(tmp_path, [*body, IS_MAGIC, "it eq; eoreq r5, r4, r1"]).leaks
    assert all(p == MAGIC for leak in leaks for _, _, p in leak["inputs"])


@pytest.mark.parametrize(
    "choice",
    [
        # Two numbers below 3 are equally likely, to within 2^-64.
        "cmp r0, r4; ite eq; moveq r5, #1; movne r5, #0",
        # This is a leak of 2^-24, which a sum of such errors could reach.
        "lsls r5, r3, #8; ite eq; moveq r5, r4; movne r5, #0",
    ],
)
def test_a_bounded_draw_is_only_nearly_uniform(tmp_path, choice):
    body = ["eor r4, r0, r1", "and r4, #1", "push {lr}; bl draw; pop {lr}", choice, "mov r6, r5", STUB]
    extra = 'stubs.draw = { returns = "random", below = 3 }'
    assert Decided(tmp_path, body, extra).statuses[-1] == "Distribution"


def test_rare_leaks_behind_a_cut_have_real_examples(tmp_path):
    product = "and r4, r0, r8; eor r4, r3; and r6, r0, r9; eor r4, r6"
    product += "; and r5, r1, r8; eor r5, r3; and r6, r1, r9; eor r5, r6"
    patterns = range(0x155, 0x15D)
    body = [
        "eor r10, r0, r8; eor r10, r1; eor r10, r9",
        product,
        "eor r6, r2, r2, lsr #1; tst r6, #1; beq 1f",
    ]
    body += ["eor r4, r2; eor r4, r5; ubfx r4, r4, #0, #10"]
    body += [f"movw r6, #{n}; cmp r6, r4; ite eq; moveq r6, #1; movne r6, #0; mov r7, r6" for n in patterns]
    body += ["uxtb r10, r10", "1: nop"]
    decided = Decided(tmp_path, body, cut_from=0, budget=300_000_000)
    assert decided.summary["cuts"]
    last = decided.leaks[-1]
    (x, y, _), (other_x, other_y, _) = last["inputs"]
    assert last["difference"] == ((x ^ y) & 255).bit_count() - ((other_x ^ other_y) & 255).bit_count()
    # Each comparison leaks in two decisions, and then in r7.
    for pattern, leak in zip(patterns, decided.leaks[-1 - 3 * len(patterns) : -1][2::3], strict=True):
        (x, y, p), (other_x, other_y, other_p) = leak["inputs"]
        assert p == other_p and (p ^ p >> 1) & 1
        assert (x & y ^ p) & 1023 == pattern != (other_x & other_y ^ p) & 1023


def test_combinations_are_open_while_a_path_is(tmp_path):
    body = ["mov r4, r0", "tst r2, #1; beq 1f; tst r3, #1; beq 2f; nop; 2: mov r6, r1", "1: mov r5, r6"]
    proved, _, undecided = Decided(tmp_path, body, order=2).summary["higher"][0]
    assert undecided and not proved


def test_a_jump_that_a_secret_chooses(tmp_path):
    body = ["eor r4, r0, r1; and r4, #1", "tbb [pc, r4]; .byte 1, 2; nop; nop"]
    assert (2, "control-flow") in found(run_lines(tmp_path, body, {"x": X}, model="hw"))


def test_a_pinned_input_has_no_other_value(tmp_path):
    extra = 'inputs.p = { role = "public", bytes = 4, at = "r2", value = 0 }'
    report = run_lines(tmp_path, ["and r4, r0, r2", "eor r4, r1"], {"x": X}, extra=extra, model="hw")
    assert report.proof.proved == report.proof.probes


@pytest.mark.slow
def test_the_right_ones_of_66_secrets_are_named(tmp_path):
    inputs = [
        f'inputs.s{n} = {{ role = "secret", bytes = 1, shares = 2, at = "all+{2 * n}" }}' for n in range(66)
    ]
    # Every share is read, which spares the audits a long search.
    body = [
        "ldr r0, =all; ldrb r1, [r0, #128]; ldrb r2, [r0, #129]",
        "eor r1, r2",
        # Few traces find s63 equal to s65, and s1 equal to s2.
        "ldrh r1, [r0, #126]; ldrh r2, [r0, #130]; ldrh r3, [r0, #2]; ldrh r4, [r0, #4]; "
        "eor r1, r2; eor r3, r4; orr r1, r1, r3, lsl #16; and r5, r1, #0xff00ff; bic r1, r5; "
        "cmp r5, r1, lsr #8; mrs r1, apsr; and r1, #1 << 30",
        ".rept 132; ldrb r1, [r0], #1; .endr",
    ]
    report = run_lines(
        tmp_path, body, {}, data=".globl all; all: .space 132", extra="\n".join(inputs), model="hw"
    )
    named = {(finding.site.location.line, finding.secrets) for finding in report.findings}
    assert named == {(2, ("s64",)), (3, ("s1", "s2", "s63", "s65"))}
