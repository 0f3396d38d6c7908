"""A baselined finding that exposes more bits than before is new."""

import json

import pytest
from support.gate import lines, project, run

import leaksim
from leaksim.baseline import joining
from leaksim.results.records import Exposure


def unmasking(folder, mask):
    """Line 4 is the same instruction whatever the mask."""
    return project(folder, [f"ldr r7, ={mask}", "and r5, r0, r7", "and r6, r1, r7", "eor r4, r5, r6"])


def looping(folder, count, step):
    body = [f"movs r7, #{count}", "1: uxtb r5, r0; uxtb r6, r1", "eor r4, r5, r6"]
    return project(folder, [*body, f"movs r5, #{step}; rors r0, r5; rors r1, r5; subs r7, #1; bne 1b"])


@pytest.fixture(scope="module")
def byte(tmp_path_factory):
    return run(unmasking(tmp_path_factory.mktemp("old"), 0xFF), model="hw")


@pytest.mark.parametrize(
    ("mask", "new"), [(0xFF, []), (0x0F, []), (0xF0F, []), (0x1FF, [4]), (0xFFFFFF, [4])]
)
def test_more_bits_at_once(tmp_path, byte, mask, new):
    leaksim.save_report(byte, tmp_path / "old.json")
    report = run(unmasking(tmp_path, mask), model="hw", baseline=tmp_path / "old.json", seed=5)
    assert (lines(report.findings), report.leaks[0].exposure) == (new, Exposure(*[mask.bit_count()] * 3, 0))


@pytest.mark.parametrize(("step", "new"), [(8, [3]), (0, [])], ids=["other bytes", "the same byte"])
def test_more_bits_over_a_longer_loop(tmp_path, step, new):
    old = run(looping(tmp_path, 1, step), model="hw")
    assert lines(run(looping(tmp_path, 3, step), model="hw", baseline=old).findings) == new


@pytest.mark.slow
def test_more_bits_at_order_2(tmp_path):
    def pair(mask, **settings):
        body = [f"ldr r7, ={mask}", "and r5, r0, r7", "and r6, r1, r7"]
        return run(project(tmp_path, body), model="hw", order=2, traces=16384, **settings)

    old = pair(0x3)
    assert (pair(0x30, baseline=old).verdict, lines(pair(0xFF, baseline=old).findings)) == ("clean", [3])


@pytest.mark.parametrize(("mask", "new"), [(0xFF, []), (0xFFFF, [4])])
def test_a_baseline_from_before_bits_were_counted(tmp_path, byte, mask, new):
    leaksim.save_report(byte, path := tmp_path / "old.json")
    data = json.loads(path.read_text())
    del data["findings"][0]["exposure"]
    path.write_text(json.dumps(data))
    assert lines(run(unmasking(tmp_path, mask), model="hw", baseline=path).findings) == new


@pytest.mark.parametrize("meeting", ["add r4, r5, r6", "mul r4, r5, r6", "subs r5, r6; it eq; nopeq"])
def test_more_bits_that_meet_without_being_bare(tmp_path, meeting):
    def meet(mask, **settings):
        return run(
            project(tmp_path, [f"and r5, r0, #{mask}; and r6, r1, #{mask}", meeting]), model="hw", **settings
        )

    leaksim.save_report(meet(3), old := tmp_path / "old.json")
    verdicts = [meet(mask, baseline=old, seed=9).verdict for mask in (3, 6, 15)]
    assert verdicts == ["clean", "clean", "leaking"]


@pytest.mark.parametrize("meeting", ["add r4, r5, r6", "cmp r5, r6; it eq; nopeq"])
def test_and_where_flipping_each_bit_would_cost_too_much(tmp_path, monkeypatch, meeting):
    monkeypatch.setattr(joining, "_MOST_SAMPLES", 0)

    def meet(mask, **settings):
        body = [f"and r5, r0, #{mask}; and r6, r1, #{mask}", meeting]
        return run(project(tmp_path, body), model="hw", **settings)

    leaksim.save_report(meet(3), old := tmp_path / "old.json")
    assert [meet(mask, baseline=old, seed=9).verdict for mask in (6, 15)] == ["clean", "leaking"]


def test_misaligned_shares_in_a_sum_however_long_the_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(joining, "_MOST_INSTRUCTIONS", 0)

    def meet(mask, **settings):
        body = [f"and r5, r0, #{mask}; and r6, r1, #{mask}; lsls r6, #8", "mul r4, r5, r6"]
        return run(project(tmp_path, body), model="hw", **settings)

    old = meet(3)
    assert [meet(mask, baseline=old).verdict for mask in (3, 15)] == ["clean", "leaking"]


@pytest.mark.parametrize("first", [0, 30], ids=["a long loop", "a late start"])
def test_more_bits_in_late_visits(tmp_path, first):
    def unmask(count, **settings):
        body = [
            "ldr r7, =key; movs r0, #0",
            "1: ldrb r1, [r7, r0]; adds r2, r0, #64; ldrb r2, [r7, r2];"
            f"cmp r0, #{first}; it lo; movlo r2, #0",
            "eor r4, r1, r2",
            f"adds r0, #1; cmp r0, #{count}; bne 1b",
        ]
        key = '[inputs]\nkey = { role = "secret", bytes = 64, shares = 2, at = "key" }'
        before = ".data; .globl key; key: .space 128;"
        return run(project(tmp_path, body, inputs={}, extra=key, before=before), model="hw", **settings)

    old = unmask(40)
    assert (old.findings[0].exposure.bits, lines(unmask(41, baseline=old).findings)) == (
        8 * (40 - first),
        [3],
    )
