"""Batches that repeat the noted work of an earlier one give the sums that Unicorn's traces give."""

import numpy as np
import pytest
from support.forking import DEVICES, forking_program
from support.running import write_scenario

from leaksim.analyse.stats.classes import input_classes
from leaksim.analyse.stats.steadiness import corrected_loops
from leaksim.base import _native
from leaksim.base.options import Options
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.simulate.harness.alignment import StepAlignment
from leaksim.target.scenario.resolve import resolve

INPUTS = {"x": ("secret", "r0 r1"), "m": ("random", "r2"), "p": ("public", "r3")}
TABLE = ".set n, 0\n.rept 260\n.byte (n * 167 + 13) & 255\n.set n, n + 1\n.endr"
PROGRAMS = {
    "a loop": "mov r6, #5; 1: eor r4, r0, r2, ror #3; adds r0, r4, r3; mov r4, r1; subs r6, #1; bne 1b",
    "misaligned accesses": """ldr r7, =table; str r0, [r7, #1]; strh r1, [r7, #3]; ldr r4, [r7, #2]
        strh r2, [r7, #1]; ldrh r5, [r7, #1]; ldrsh r6, [r7, #3]; str r1, [r7, #3]; ldr r4, [r7, #4]""",
    "a constant table": f"adr r7, 1f; uxtb r4, r0; ldrb r5, [r7, r4]; bx lr; .balign 4; 1: {TABLE}",
    "a table that changes": "ldr r7, =table; str r1, [r7, #8]; and r4, r0, #12; ldr r5, [r7, r4]",
    "a branch on a public input": "tst r3, #1; beq 1f; mov r4, r0; 1: mov r4, r1",
    "a public index": "ldr r7, =table; and r4, r3, #12; str r0, [r7, r4]; str r1, [r7, #4]",
    "a rare branch": "mov r4, r0; lsls r5, r2, #22; bne 1f; mov r4, r2; 1: mov r4, r1",
    "rare code in a loop that another follows": """mov r7, #2; 1: ror r2, #8; and r4, r2, #254; orr r4, r7
        cmp r4, #1; bne 2f; mov r5, r0; mov r2, #-1; b 1b; 2: ror r2, #3; subs r6, #1; bgt 2b
        mov r5, r1; cmp r7, #1; beq 3f; sub r7, #1; tst r3, #0; bne 4f; b 1b; 3: nop; 4: nop""",
    "a rare condition": "lsls r5, r2, #22; it eq; moveq r0, r1; mov r0, r2",
}


DRAW = "ldr r4, [r8]; and r4, #7; cmp r4, #6"
PARTING = {
    "a rejection loop": f"2: {DRAW}; bhs 2b",
    "one that is peeled": f"{DRAW}; blo 3f; 2: mov r5, r0; {DRAW}; bhs 2b; 3:",
    "one that is unrolled and out of line": f"b 2f; 3: b 4f; 2: {DRAW}; blo 3b; {DRAW}; bhs 2b; b 3b; 4:",
    "one that rarely rejects": "2: ldr r4, [r8]; uxtb r4, r4; cmp r4, #0; beq 2b",
    "one that counts its tries": f"mov r5, #3; 2: {DRAW}; blo 3f; subs r5, #1; bne 2b; 3:",
    "one that may give up": f"mov r5, #64; 2: {DRAW}; blo 3f; subs r5, #1; bne 2b; pop {{pc}}; 3:",
    "one that swaps registers": f"2: mov r5, r0; mov r0, r1; mov r1, r5; {DRAW}; bhs 2b",
    "one that calls and spills": f"b 2f; 3: push {{r0}}; {DRAW}; pop {{r5}}; bx lr; 2: bl 3b; bhs 2b",
    "one that returns": f"b 3f; 2: {DRAW}; it lo; bxlo lr; strb r0, [sp, #-3]; b 2b; 3: bl 2b",
    "a condition": f"{DRAW}; ite lo; movlo r5, r0; strhs r1, [sp, #-4]; str r2, [sp, #-4]",
    "a branch in a function": f"b 3f; 2: {DRAW}; blo 4f; mov r5, r0; 4: bx lr; 3: bl 2b",
}


def sums(path, engine, components=None, model=None):
    return sums_and_share(path, engine, components, model)[0]


def sums_and_share(path, engine, components=None, model=None, *, corrects=False):
    """Of some classes, in which some probes are given up early and the rest are then focused on.

    The share is that of the traces which kernels took.
    """
    scenario = resolve(path)
    simulator = simulator_for(scenario, Options(model=model, engine=engine, components=components or {}))
    if corrects:
        simulator.align(StepAlignment(corrected_loops(simulator, input_classes(scenario, 1)[-1])))

    def work(worker, input_class):
        def exported():
            return [sorted(map(tuple, tally.export(side)[0].reshape(-1, 7).tolist())) for side in (0, 1)]

        tally, groups = worker.tally, (input_class.fixed(), input_class.random())
        tally.reset()
        for numbers in (range(300), range(300, 900)):
            for side, group in enumerate(groups):
                worker.add(side, group, numbers)
            counts = tally.statistics, tally.instructions, tally.summary(100)["tested"]
            tally.retire_below(0.7, 100, 1 / 3)
        screened, hits = exported(), tally.hits(0)
        tally.revive(hits)
        tally.focus(np.unique(tally.points(hits)[:, 0, 1])[::2].copy())
        worker.feed(1, input_class.random("again"), 100)
        return counts, screened, exported()

    found = simulator.map(work, input_classes(scenario, 1)[-5:], 1)
    assert not simulator.log().mismatches
    return found, simulator.once(lambda worker: worker.engine.repeated()) / max(simulator.log().on_lanes, 1)


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_sums_are_unicorns(tmp_path, monkeypatch, name):
    path = write_scenario(tmp_path, PROGRAMS[name], INPUTS, data=f"table: {TABLE}")
    reference = sums(path, "unicorn")
    for level in _native.simd_levels():
        monkeypatch.setenv("LEAKSIM_SIMD", level)
        assert sums(path, "lanes") == reference, level


def test_wide_probes_and_interacting_bits_have_unicorns_sums(tmp_path):
    body = "vdup.32 q8, r0; vmov d2, r1, r2; veor q0, q8, q1; vmov q0, q8; vadd.i8 d2, d2, d0; mul r4, r0, r1"
    path = write_scenario(tmp_path, body, INPUTS, "cortex-a8")
    interacting = {"lane-interaction": True}
    assert sums(path, "lanes", interacting) == sums(path, "unicorn", interacting)


@pytest.mark.parametrize("name", PARTING)
def test_a_kernel_takes_lanes_that_part_and_meet_again(tmp_path, monkeypatch, name):
    loop = f"1: {PARTING[name]}; eor r0, r4; mov r5, r1; subs r7, #1; bne 1b"
    body = f"push {{lr}}; mov r8, #0x40000000; mov r7, #4; {loop}; pop {{pc}}"
    path = write_scenario(tmp_path, body, INPUTS, extra=DEVICES)
    reference = sums(path, "unicorn")
    for level in _native.simd_levels():
        monkeypatch.setenv("LEAKSIM_SIMD", level)
        found, share = sums_and_share(path, "lanes")
        assert found == reference and share > 0.8, level


@pytest.mark.parametrize("rounds", [1, 2])
def test_a_kernel_takes_a_loop_that_counts_only_what_it_accepts(tmp_path, rounds):
    loop = f"1: cbz r7, 3f; {DRAW}; bhs 1b; eor r0, r4; mov r5, r1; sub r7, #1; b 1b"
    body = f"mov r8, #0x40000000; mov r6, #{rounds}; 2: mov r7, #6; {loop}; 3: subs r6, #1; bne 2b"
    path = write_scenario(tmp_path, body, INPUTS, extra=DEVICES)
    found, share = sums_and_share(path, "lanes", corrects=True)
    assert found == sums_and_share(path, "unicorn", corrects=True)[0] and share > 0.8


def test_a_kernel_takes_a_loop_that_compares_its_count_after_each_rejection(tmp_path):
    body = f"""mov r8, #0x40000000; mov r7, #0; b 2f
        1: {DRAW}; bhs 2f; eor r0, r4; mov r5, r1; add r7, #1; 2: cmp r7, #4; blo 1b"""
    path = write_scenario(tmp_path, body, INPUTS, extra=DEVICES)
    found, share = sums_and_share(path, "lanes")
    assert found == sums(path, "unicorn") and share > 0.7


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_that_fork_have_unicorns_sums(tmp_path, seed):
    path = write_scenario(tmp_path, forking_program(seed), INPUTS, data=f"table: {TABLE}", extra=DEVICES)
    model = ("cortex-m4", "maps", "cortex-m0")[seed % 3]
    assert sums(path, "lanes", model=model) == sums(path, "unicorn", model=model)
