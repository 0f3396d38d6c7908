"""Leaks where there is little room for a remedy, and under models that the search has never met."""

import re

import pytest
from support.repairs import repaired, write_sources

pytestmark = pytest.mark.slow

X_IN_CELLS = 'inputs.x = { role = "secret", bytes = 4, shares = 2, at = "cells" }'
CELLS = ".globl cells\ncells: .zero 64"
ARM_X, RISCV_X = {"x": ("secret", "r0 r1")}, {"x": ("secret", "a0 a1")}


def all_live(*names):
    """Without outputs, whatever a function mentions is taken for a result."""
    return "".join(f" / mov {name}, {name}" for name in names)


EVERY_ARM_REGISTER = all_live(*(f"r{n}" for n in range(2, 13)))
EVERY_RISCV_REGISTER = "".join(f" / mv x{n}, x{n}" for n in (*range(5, 10), *range(12, 32)))
EVERY_VECTOR = "".join(f" / vorr q{n}, q{n}, q{n}" for n in range(2, 16))
ARM_ALL, RISCV_ALL = {"pointers": 0, "also": range(13)}, {"pointers": 0, "also": range(5, 32)}


@pytest.mark.parametrize(
    ("core", "body"),
    [
        ("cortex-m0", "cmp r4, r5 / mov r2, r0 / mov r0, r1 / mov r1, r2 / adcs r3, r3"),
        ("cortex-m0", "eors r0, r2 / eors r1, r2 / push {r0, r1} / pop {r2, r3}"),
        ("cortex-m4", "cmp r4, r5 / itete lo / eorlo r0, r2 / eorhs r1, r3 / eorlo r1, r2 / eorhs r0, r3"),
        ("cortex-m4", "cmp r4, r4 / ittt eq / strdeq r0, r1, [sp, #-8]! / ldreq r0, [sp, #4] / addeq sp, #8"),
        ("cortex-m4", "movs r3, #3 / 1: mov r2, r0 / mov r0, r1 / mov r1, r2 / subs r3, #1 / bne 1b"),
        ("cortex-m4", "vmov s0, r0 / vmov s0, r1 / vmov s1, r0 / vmov r2, s0 / vmov r3, s1"),
        ("cortex-m4", "vmov d0, r0, r1 / vpush {d0} / vldr d1, [sp] / add sp, #8 / vmov r2, r3, d1"),
        ("cortex-a8", "cmp r4, r4 / moveq r2, r0 / moveq r0, r1 / moveq r1, r2"),
    ],
)
def test_arm_with_no_free_register(tmp_path, core, body):
    scenario = write_sources(tmp_path, body + EVERY_ARM_REGISTER, ARM_X, core)
    assert repaired(scenario, **ARM_ALL).is_proved


@pytest.mark.parametrize("model", ["rv32", "ibex", "picorv32"])
def test_riscv_with_no_free_register(tmp_path, model):
    body = "addi sp, sp, -16 / sw a0, 0(sp) / sw a1, 4(sp) / lw a1, 0(sp) / lw a0, 4(sp) / addi sp, sp, 16"
    scenario = write_sources(tmp_path, body + EVERY_RISCV_REGISTER, RISCV_X, "rv32")
    assert repaired(scenario, model=model, **RISCV_ALL).is_proved


def test_neon_with_no_free_register(tmp_path):
    body = "ldr r0, =cells / vld1.8 {d0-d3}, [r0]! / veor q0, q0, q2 / veor q1, q1, q2 / vst1.8 {d0-d3}, [r0]"
    secret = X_IN_CELLS.replace("bytes = 4", "bytes = 16")
    scenario = write_sources(tmp_path, body + EVERY_VECTOR, {}, "cortex-a8", extra=secret, data=CELLS)
    assert repaired(scenario, pointers=0, results=0, data=[("cells", 64)]).is_proved


def test_a_function_with_several_callers_keeps_what_each_relies_on(tmp_path):
    body = (
        "push {r4, lr} / mov r12, r2 / bl swap / add r2, r12 / cmp r2, r3 / bl swap / adc r2, r2, r3"
        " / pop {r4, pc} / swap: mov r4, r0 / mov r0, r1 / mov r1, r4"
    )
    assert repaired(write_sources(tmp_path, body, ARM_X), **ARM_ALL).is_proved


def own_model(folder, component, values=""):
    text = f'format = 1\nextends = "hd"\n{values}\n[components.ours]\ndescription = "ours"\n{component}\n'
    (folder / "ours.toml").write_text(text)
    return folder / "ours.toml"


@pytest.mark.parametrize(
    ("core", "takes", "body"),
    [
        ("cortex-m0", '"multiply" = ["result"]', "muls r0, r2 / muls r1, r2"),
        ("cortex-m4", '"multiply" = ["first"]', "umull r2, r3, r0, r4 / umull r5, r6, r1, r4"),
        ("cortex-m4", '"=rev" = ["result"]', "cmp r2, r2 / itt eq / reveq r0, r0 / reveq r1, r1"),
        (
            "cortex-m0",
            '"load byte" = ["loaded"]',
            "push {r0, r1} / mov r2, sp / ldrb r3, [r2] / ldrb r4, [r2, #4] / add sp, #8",
        ),
        (
            "cortex-m4",
            '"extend" = ["result"], "unary" = ["peek:result"]',
            "uxth r2, r0 / mvn r3, r3 / rev r4, r4 / rbit r5, r1 / rbit r5, r5",
        ),
        ("rv32", '"shift" = ["result"]', "slli a0, a0, 3 / slli a1, a1, 3"),
        (
            "rv32",
            '"store half" = ["stored"]',
            "addi sp, sp, -16 / sh a0, 0(sp) / sh a1, 4(sp) / addi sp, sp, 16",
        ),
    ],
)
def test_a_latch_that_only_one_kind_of_instruction_reaches(tmp_path, core, takes, body):
    model = own_model(tmp_path, f'leaks = "transition"\ntakes = {{ {takes} }}')
    is_arm = core != "rv32"
    rest, x, how = (
        (EVERY_ARM_REGISTER, ARM_X, ARM_ALL) if is_arm else (EVERY_RISCV_REGISTER, RISCV_X, RISCV_ALL)
    )
    public = {"p": ("public", "r2" if core == "cortex-m0" else "r4")} if is_arm else {}
    scenario = write_sources(tmp_path, body + rest, x | public, core)
    assert repaired(scenario, model=model, **how).verdict == "clean"


def test_a_component_that_remembers_three_values(tmp_path):
    values = """[values]
now = "result or 0"
last = "previous(now)"
earlier = "previous(last)"
distances = "[now ^ last, now ^ earlier, now ^ previous(earlier)]"
"""
    model = own_model(tmp_path, 'leaks = "weight"\ntakes = { "*" = ["distances"] }', values)
    scenario = write_sources(tmp_path, "not a0, a0 / not a1, a1", RISCV_X, "rv32")
    result = repaired(scenario, model=model, **RISCV_ALL)
    assert result.is_proved
    assert result.after.instructions == result.before.instructions + 3


def test_what_the_code_keeps_below_the_stack_pointer_survives(tmp_path):
    body = "strd r3, r2, [sp, #-8] / rev r0, r0 / rev r1, r1 / ldrd r2, r3, [sp, #-8]"
    model = own_model(tmp_path, 'leaks = "transition"\ntakes = { "=rev" = ["result"] }')
    scenario = write_sources(tmp_path, body + EVERY_ARM_REGISTER, ARM_X)
    assert repaired(scenario, model=model, **ARM_ALL).is_proved


def test_neon_lists_come_apart(tmp_path):
    body = "ldr r0, =cells / vldmia r0!, {d0-d3} / vmvn q0, q0 / vstmia r0, {d0-d3}"
    secret = X_IN_CELLS.replace("bytes = 4", "bytes = 16")
    scenario = write_sources(tmp_path, body, {}, "cortex-a8", extra=secret, data=CELLS)
    assert repaired(scenario, pointers=0, results=0, data=[("cells", 64)]).is_proved


def test_a_branch_that_random_inputs_never_take(tmp_path):
    body = "cmp r3, #0 / bne 1f / mov r2, r0 / mov r0, r1 / mov r1, r2 / 1:"
    scenario = write_sources(tmp_path, body, ARM_X | {"p": ("public", "r3")})
    assert repaired(scenario, traces=65536, pointers=0, also=range(4)).verdict == "clean"


def test_gcc_factors_a_masked_and_and_leaves_no_register_to_undo_it(tmp_path):
    body = "eors r0, r1 / ands r2, r0 / ands r3, r0 / ldr r0, [sp] / eors r2, r4 / eors r3, r4 / movs r1, #0"
    inputs = ARM_X | {"y": ("secret", "r2 r3"), "r": ("random", "r4")}
    scenario = write_sources(tmp_path, body + EVERY_ARM_REGISTER, inputs, "cortex-m0")
    assert repaired(scenario, model="hw", **ARM_ALL).is_proved


def test_a_branch_that_skips_nothing_still_skips_nothing(tmp_path):
    body = "blt a0, a2, 1f / 1: not a1, a1"
    scenario = write_sources(tmp_path, body, RISCV_X | {"r": ("random", "a2")}, "rv32")
    result = repaired(scenario, model="ibex", pointers=0, results=3)
    assert not result.remaining
    assert re.search(r"\tblt .*\n\.L\d+:", (result.folder / "f.s").read_text())


def test_a_balanced_branch_on_a_mask_stays_balanced(tmp_path):
    body = "lsls r2, #1 / bcs 1f / mov r0, r1 / b 2f / 1: nop / nop / 2:"
    scenario = write_sources(tmp_path, body, ARM_X | {"r": ("random", "r2")}, "cortex-m0")
    result = repaired(scenario, model=own_timing(tmp_path), pointers=0, results=3)
    assert ["balance" in each.reason for each in result.remaining] == [True]


def own_timing(folder):
    (folder / "flat.toml").write_text('format = 1\nextends = "hd"\n[cycles]\n"*" = 1\n')
    return folder / "flat.toml"


def test_a_table_behind_the_code_stays_aligned(tmp_path):
    body = (
        "mov r2, r0 / mov r0, r1 / mov r1, r2 / ldr r3, =table / and r2, r0, #63 / orr r3, r2 / ldrb r3, [r3]"
        " / b 1f / .ltorg / .balign 64 / table: / .rept 64 / .byte . - table / .endr / 1:"
    )
    assert not repaired(write_sources(tmp_path, body, ARM_X), pointers=0, results=4).remaining
