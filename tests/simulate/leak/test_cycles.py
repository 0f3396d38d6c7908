"""Cycle counts against the figures and worked examples of the cores' manuals."""

from collections import defaultdict

import pytest

from leaksim.simulate.leak.files import load_model

CASES = [
    # The examples under "Load/store timings" in the Cortex-M3 manual.
    ("cortex-m3", "ldr r0, [r1]; ldr r1, [r2]", 3),
    ("cortex-m3", "ldr r0, [r1, r2]; str r0, [r3, #20]", 3),
    ("cortex-m3", "ldr r0, [r1, r2]; str r1, [r3, r2]", 3),
    ("cortex-m4", "ldr r0, [r1, r5]; ldr r1, [r2]; ldr r2, [r3, #4]", 4),
    ("cortex-m4", "ldr r0, [r1]; ldr r1, [r0]", 4),
    ("cortex-m4", "ldr r0, [r1], #4; ldr r3, [r2]", 4),
    ("cortex-m4", "ldr r0, [r1]; ldrd r2, r3, [r4]; ldr r0, [r1]", 7),
    ("cortex-m4", "ldr pc, [r0]", 5),
    ("cortex-m4", "tbb [r0, r1]", 6),
    ("cortex-m4", "push {r4-r7, lr}; eor r0, r1, r2, ror #3; pop {r4-r7, pc}", 15),
    ("cortex-m3", "mla r0, r1, r2, r3; umull r0, r1, r2, r3", 6),
    ("cortex-m4", "mla r0, r1, r2, r3; umull r0, r1, r2, r3", 2),
    ("cortex-m3", "it eq; mlaeq r0, r1, r2, r3", 3),
    ("cortex-m4", "vldr d0, [r0]; vmov r0, s0", 4),
    ("cortex-m4", "vmov r0, r1, d0; vmov s2, s3, r0, r1; vmov.32 d0[1], r0", 5),
    ("cortex-m4", "vpush {d8-d9}; vfma.f32 s0, s1, s2; vsqrt.f32 s3, s4", 22),
    ("cortex-m3", "strex r0, r1, [r2, #4]; ldr r3, [r2]", 3),
    ("cortex-m3", "dmb; dsb; isb; clrex", 6),
    ("cortex-m0", "ldr r0, [r1]; ldr r1, [r2]; str r0, [r1]", 6),
    ("cortex-m0", "1: bl 1b; bx lr; pop {r4, pc}", 13),
    ("cortex-a8", "vld1.8 {d0-d3}, [r0]; ldm r0, {r1-r4}", 4),
    ("rv32", "lw a0, 0(a1); 1: bne a0, a1, 1b; j 1b; mul a0, a0, a1", 10),
]
SERIAL = "xori a0, a0, 9; slli a0, a0, 1; srli a0, a1, 17; lw a0, 4(a1)"
PROGRAMS = defaultdict(list, rv32=[SERIAL])
for core, program, _ in CASES:
    PROGRAMS[core].append(program)


def total(model, instructions, taken=True):
    before = [None, *instructions]
    return sum(
        model.cycles(now, taken, previous) for now, previous in zip(instructions, before, strict=False)
    )


@pytest.mark.parametrize(("core", "program", "cycles"), CASES)
def test_cycles(programs, core, program, cycles):
    assert total(load_model(core), programs(core).lifted(program)) == cycles


def test_the_neorv32_shifts_a_bit_a_cycle(programs):
    # Its data sheet: 2 for the ALU, 3 and the amount for a shift, 4 and the latency for memory.
    cycles = [load_model("neorv32").cycles(each, False) for each in programs("rv32").lifted(SERIAL)]
    assert cycles == [2, 4, 20, 5]


def test_a_branch_that_falls_through_takes_one_cycle(programs):
    branch = programs("rv32").lifted(CASES[-1][1])[1]
    assert load_model("rv32").cycles(branch, taken=False) == 1


@pytest.mark.parametrize("model", ["hw", "hd"])
def test_the_textbook_models_count_instructions(programs, model):
    assert total(load_model(model), programs("rv32").lifted(CASES[-1][1])) == 4
