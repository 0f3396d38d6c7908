"""A pass needs all of each secret to be read, unless the scenario says which bytes are not."""

import re

import pytest
from support.firmware import build_function

import leaksim

KEY = ".globl key; key: .space 16; .size key, 16"


def run(folder, lines, keys, extra='args = ["k"]'):
    elf = build_function(folder, lines, data=KEY, keep=["key"])
    (path := folder / "s.toml").write_text(f'entry = "f"\n{extra}\ninputs.k = {{ role = "secret", {keys} }}')
    return leaksim.run(path, elf=elf, model="hw", traces=4096, jobs=1)


def kinds(report):
    return [notice.kind for notice in (*report.doubts, *report.warnings)]


def loads(*offsets):
    return [f"ldr r{4 + n}, [r0, #{offset}]" for n, offset in enumerate(offsets)]


@pytest.mark.parametrize(
    ("offsets", "keys", "doubts"),
    [
        pytest.param((0, 8, 4, 12), "bytes = 8", [], id="right"),
        pytest.param((0, 8, 4, 12), "bytes = 12", ["share-size"], id="too large"),
        pytest.param((0, 8, 4, 12), "bytes = 4", ["share-size"], id="too small"),
        pytest.param((0, 8, 4, 12), 'bytes = 4, at = "key"', ["share-size"], id="a part of its variable"),
        pytest.param((0, 4, 8), 'bytes = 4, at = "key"', [], id="a spare word"),
        pytest.param((0, 4), 'bytes = 8, layout = "interleave u32"', ["share-size"], id="unshared"),
        pytest.param((0, 12), "bytes = 8", ["share-size"], id="two unrelated words"),
        pytest.param((0, 12), 'bytes = 8, unused = "0-7"', ["share-size"], id="whatever is unused"),
        pytest.param((0, 12), "bytes = 12, unused = [4, 5, 6, 7]", ["partly-read"], id="more than is unused"),
        pytest.param((0, 8), 'bytes = 4, layout = "stride 8"', [], id="a gap"),
    ],
)
def test_shares_of_another_size_than_the_codes(tmp_path, offsets, keys, doubts):
    report = run(tmp_path, loads(*offsets), f"shares = 2, {keys}")
    assert (kinds(report), report.verdict) == (doubts, "inconclusive" if doubts else "clean")


MASKED_INSIDE = 'args = ["k", "*m"]\ninputs.m = { role = "random", bytes = 4 }\nwindow.start = "late"'


@pytest.mark.parametrize(
    ("lines", "keys", "extra", "unused"),
    [
        (loads(4, 20), "shares = 2, bytes = 16", 'args = ["k"]', '["0-3", "8-15"]'),
        (
            ["ldrb r4, [r0]; eor r4, r1", ".globl late; late: mov r5, r4"],
            "bytes = 5",
            MASKED_INSIDE,
            '["1-4"]',
        ),
        (["mov r4, r0; mov r5, r2"], 'shares = 2, bytes = 8, at = ["r0:r1", "r2:r3"]', "", '["4-7"]'),
        (["mov r4, r1; mov r5, r3"], "shares = 2, bytes = 8", 'args = ["*k.share0", "*k.share1"]', '["0-3"]'),
    ],
    ids=["in memory", "a clear key", "in registers", "by value"],
)
def test_the_advice_on_unread_bytes_leads_to_a_pass(tmp_path, lines, keys, extra, unused):
    (doubt,) = run(tmp_path, lines, keys, extra).doubts
    advice = re.search(r"unused = \[.*\]", doubt.message)[0]
    assert (doubt.kind, advice) == ("partly-read", f"unused = {unused}")
    assert run(tmp_path, lines, f"{keys}, {advice}", extra).verdict == "clean"


@pytest.mark.parametrize(
    ("lines", "place", "extra", "verdict", "notices"),
    [
        ("uxtb r4, r0; uxtb r5, r1", ', at = ["r0", "r1"]', "", "clean", []),
        ("ldrb r4, [r0]; ldrb r5, [r0, #4]", "", 'args = ["k"]', "clean", ["partly-read"]),
        ("ldrb r4, [r0]; ldrb r5, [r0, #5]", "", 'args = ["k"]', "inconclusive", ["share-size"]),
    ],
)
def test_one_byte_of_a_single_word(tmp_path, lines, place, extra, verdict, notices):
    report = run(tmp_path, [lines], f"shares = 2, bytes = 4{place}", extra)
    assert (report.verdict, kinds(report)) == (verdict, notices)


def test_unrelated_words_in_registers(tmp_path):
    keys = 'shares = 2, bytes = 8, at = ["r0:r1", "r2:r3"]'
    assert kinds(run(tmp_path, ["push {r0-r3, lr}; eor r4, r0, r3; pop {r0-r3, pc}"], keys, "")) == [
        "share-size"
    ]


@pytest.mark.parametrize(("mask", "doubts"), [(1023, []), (1019, ["partly-read"])])
def test_look_ups_in_a_secret_table(tmp_path, mask, doubts):
    lines = [f"movw r2, #{mask}; ands r1, r2; add r0, r1", "ldrb r4, [r0]; ldrb r5, [r0, #1024]"]
    extra = 'args = ["k", "*i"]\ninputs.i = { role = "public", bytes = 4 }'
    assert kinds(run(tmp_path, lines, "shares = 2, bytes = 1024", extra)) == doubts


def test_bytes_that_only_a_class_leads_to(tmp_path):
    lines = [*loads(0, 8), "cbnz r1, 1f", *loads(4, 12), "1:"]
    extra = 'args = ["k", "*p"]\ninputs.p = { role = "public", bytes = 4 }'
    assert kinds(run(tmp_path, lines, "shares = 2, bytes = 8", extra)) == []


@pytest.mark.parametrize(("used", "doubts"), [("r5, r7", []), ("r4, r7", ["share-size"])])
def test_a_window_may_take_a_part_in_all_its_shares(tmp_path, used, doubts):
    lines = [*loads(0, 4, 8, 12), f".globl late; late: push {{{used}}}; pop {{{used}}}"]
    assert (
        kinds(run(tmp_path, lines, "shares = 2, bytes = 8", 'args = ["k"]\nwindow.start = "late"')) == doubts
    )


@pytest.mark.parametrize(("offsets", "doubts"), [((0, 8), []), ((0,), ["partly-read"])])
def test_all_that_an_encoder_stores_counts(tmp_path, offsets, doubts):
    (tmp_path / "e.py").write_text(
        "import numpy as np\n"
        "def spread(s): return np.hstack([s[:, 0] ^ s[:, 1] ^ s[:, 1, ::-1], 0 * s[:, 0], s[:, 1, ::-1]])"
    )
    extra = 'args = ["k"]\npython = "e.py"'
    assert kinds(run(tmp_path, loads(*offsets), 'shares = 2, bytes = 4, encode = "spread"', extra)) == doubts


@pytest.mark.parametrize(
    ("unused", "message"),
    [('"4-8"', "from 0 to 7"), ('"3-1"', "a range such as"), ("[true]", "a range such as")],
)
def test_mistakes_in_the_list(tmp_path, unused, message):
    with pytest.raises(leaksim.LeaksimError, match=message):
        run(tmp_path, loads(0, 8), f"shares = 2, bytes = 8, unused = {unused}")
