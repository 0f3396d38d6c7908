"""What follows from a released output by more than XOR is declassified, and a key beside it is not."""

import pytest
from support.running import run_lines

SBOX = [pow(3, n, 257) % 256 for n in range(256)]
TABLE = "table: .byte " + ", ".join(map(str, SBOX))
KEY = {"k": ("secret", "r8 r9")}
KEY_KEPT, KEY_LEAKED = ["mov r10, r8", "mov r11, r9"], ["mov r10, r8", "eor r11, r8, r9"]


def released(size=4, more=""):
    return f'[outputs.out]\nbytes = {size}\nat = "r0"\nreleased = true\n{more}'


def modular(name, at):
    return (
        f'[inputs.{name}]\nrole = "secret"\nbytes = 2\nword = "u16"\nmodulus = 3329\nshares = 2\nat = {at}\n'
    )


def leaking(folder, body, inputs, extra, **options):
    """The lines that stay findings. A leak of the key must show if and only if it is added."""
    results = []
    for tail in (KEY_KEPT, KEY_LEAKED):
        options = {"model": "hw", "traces": 4096, "data": TABLE, **options}
        report = run_lines(folder, [*body, *tail], {**inputs, **KEY}, extra=extra, **options)
        assert report.declassified
        assert {doubt.kind for doubt in report.doubts} <= {"untested"}
        results.append(
            {f.site.location.line for f in report.findings if f.order == 1 or "k" not in f.secrets}
        )
    assert results[1] == results[0] | {len(body) + 2}
    return results[0]


def zero_test(low, high, to):
    return [f"cmp {low}, {high}", "ite eq", f"moveq {to}, #1", f"movne {to}, #0"]


@pytest.mark.slow
@pytest.mark.parametrize("model", ["hw", "hd"])
def test_an_accept_bit_and_what_the_code_does_with_it(tmp_path, model):
    body = [
        *zero_test("r0", "r1", "r4"),
        "rsb r5, r4, #0",
        "cbz r4, 1f",
        "mov r6, #7",
        "1: and r0, r5, #0x55",
    ]
    assert leaking(tmp_path, body, {"x": ("secret", "r0 r1")}, released(), model=model) == set()


@pytest.mark.slow
def test_a_tag_that_equals_a_public_one(tmp_path):
    body = ["eor r0, r0, r2", *zero_test("r0", "r1", "r0")]
    assert leaking(tmp_path, body, {"x": ("secret", "r0 r1"), "p": ("public", "r2")}, released()) == set()


@pytest.mark.slow
def test_that_a_part_is_right_is_more_than_the_accept_bit(tmp_path):
    body = ["lsr r2, r0, #1", "lsr r3, r1, #1", *zero_test("r2", "r3", "r4"), "mov r5, r4"]
    body += zero_test("r0", "r1", "r0")
    found = leaking(tmp_path, body, {"x": ("secret", "r0 r1")}, released())
    assert 7 in found
    assert max(found) == 7


@pytest.mark.slow
def test_the_last_table_of_a_cipher_but_not_its_input(tmp_path):
    # A multiplication stands for the rounds, so that no secret follows from the output.
    body = ["eor r0, r0, r1", "mul r0, r0, r0", "lsr r0, r0, #12", "ldr r6, =table"]
    body += ["uxtb r2, r0", "ubfx r3, r0, #8, #8", "add r5, r2, r3", "ldrb r2, [r6, r2]", "ldrb r3, [r6, r3]"]
    body += ["orr r0, r2, r3, lsl #8"]
    assert leaking(tmp_path, body, {"x": ("secret", "r0 r1")}, released()) == {1, 2, 3}


@pytest.mark.slow
def test_an_index_stays_where_the_table_loses_some_of_it(tmp_path):
    body = ["eor r0, r0, r1", "ldr r6, =table", "ldrb r0, [r6, r0]", "and r0, r0, #15"]
    assert leaking(tmp_path, body, {"x": ("secret", "r0 r1", 1)}, released()) == {1, 3}


REDUCE = ["subs r0, r0, r4", "and r5, r4, r0, asr #31", "add r0, r0, r5"]


@pytest.mark.slow
@pytest.mark.parametrize(("model", "order"), [("hw", 1), ("cortex-m4", 1), ("hw", 2)])
def test_shares_modulo_q_that_are_added_and_reduced(tmp_path, model, order):
    body = ["movw r4, #3329", "mov r6, r0", "mov r6, r1", "add r0, r0, r1", *REDUCE, "mov r2, #0"]
    extra = released() + modular("x", '["r0", "r1"]')
    options = {"model": model, "order": order, "traces": 16384, "extra": extra}
    report = run_lines(tmp_path, body, {}, **options)
    assert (report.verdict, bool(report.declassified)) == ("clean", True)
    if (model, order) == ("hw", 1):
        assert leaking(tmp_path, body, {}, extra, traces=16384) == set()


@pytest.mark.slow
def test_a_sum_of_two_secrets_modulo_q(tmp_path):
    def add(to, other):
        return [f"add {to}, {to}, {other}", *(line.replace("r0", to) for line in REDUCE)]

    extra = released() + modular("x", '["r0", "r1"]') + modular("y", '["r2", "r3"]')
    body = ["movw r4, #3329", *add("r0", "r2"), *add("r1", "r3"), *add("r0", "r1")]
    assert leaking(tmp_path, body, {}, extra, traces=16384) == set()
    # The shares of y alone say more than the sum.
    assert leaking(tmp_path, ["add r6, r2, r3", *body], {}, extra, traces=16384) == {1}


@pytest.mark.slow
def test_arithmetic_shares_in_the_middle_of_a_cipher(tmp_path):
    body = ["eor r0, r0, r1", "mul r0, r0, r0", "mov r1, r2", "sub r0, r0, r1", "mov r3, r0", "mov r3, r1"]
    body += ["add r6, r0, r1", "mov r0, #0", "mov r0, r6"]
    inputs = {"x": ("secret", "r0 r1"), "m": ("random", "r2")}
    report = run_lines(tmp_path, body, inputs, extra=released(), model="hd", traces=65536)
    assert 6 in {f.site.location.line for f in report.declassified}
    assert {f.site.location.line for f in report.findings} == {2}


@pytest.mark.slow
@pytest.mark.parametrize(("use", "lines"), [("mov r6, r9", set()), ("eor r6, r8, r9", {4})])
def test_a_key_in_code_that_only_an_accepted_input_reaches(tmp_path, use, lines):
    body = ["cmp r0, r1; mov r0, #0", "bne 1f", "mov r0, #1", use, "1: mov r10, r8; mov r11, r9"]
    inputs = {"x": ("secret", "r0 r1"), **KEY}
    report = run_lines(tmp_path, body, inputs, extra=released(), model="hw", traces=4096)
    assert ({f.site.location.line for f in report.findings}, report.doubts) == (lines, ())
    assert all(finding.secrets == ("k",) for finding in report.findings)


@pytest.mark.slow
def test_both_sides_of_a_released_decision_count_as_tested(tmp_path):
    body = ["and r0, #1; and r1, #1; cmp r0, r1", "bne 1f", "mov r0, #0; mov r4, #0; bx lr", "1: mov r0, #1"]
    report = run_lines(tmp_path, body, {"x": ("secret", "r0 r1")}, extra=released(), model="hw")
    assert (report.verdict, report.warnings) == ("clean", ())


@pytest.mark.slow
def test_arithmetic_shares_to_which_a_small_constant_is_added(tmp_path):
    shape = 'bytes = 4\nshares = 2\ncombine = "add"\nat = ["r0", "r1"]\n'
    extra = f'[inputs.x]\nrole = "secret"\n{shape}[outputs.out]\nreleased = true\n{shape}'
    body = ["mov r4, r0", "mov r5, r1", "add r0, #5"]
    report = run_lines(tmp_path, body, {}, extra=extra, model="hw", order=2, traces=16384)
    assert (report.verdict, bool(report.declassified)) == ("clean", True)


def wide_table(entries, value):
    return f"table: .set i, 0; .rept {entries}; .hword ({value}) & 0xffff; .set i, i + 1; .endr"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bits", "value", "lines"),
    [
        (8, "(i & 15) * 3 + (i * i * 5 + (i >> 4) * 256 & 0xf00) + ((i >> 4) << 12)", set()),
        (14, "i * (2 * i + 1)", set()),
        (14, "(i >> 1) * (2 * (i >> 1) + 1)", {2}),
    ],
    ids=["small", "large", "with equal entries"],
)
def test_an_index_that_only_several_released_bytes_tell(tmp_path, bits, value, lines):
    body = [f"ubfx r0, r0, #0, #{bits}; ubfx r1, r1, #0, #{bits}", "eor r0, r0, r1", "ldr r6, =table"]
    body += ["ldrh r0, [r6, r0, lsl #1]"]
    data = ".space 6; " + wide_table(1 << bits, value)
    assert leaking(tmp_path, body, {"x": ("secret", "r0 r1")}, released(), data=data) == lines


@pytest.mark.slow
def test_a_large_table_that_released_bytes_index(tmp_path):
    body = ["eor r0, r0, r1", "ldr r6, =table", "ubfx r2, r0, #3, #14", "ldrh r2, [r6, r2, lsl #1]"]
    data = wide_table(1 << 14, "i * i * i >> 7")
    assert leaking(tmp_path, body, {"x": ("secret", "r0 r1")}, released(), data=data) == set()
