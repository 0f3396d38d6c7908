"""Exclusive accesses, alignment, bit bands, counters and the seed CSR behave as on the part."""

import numpy as np
import pytest
from support.firmware import build_elf, build_function, gcc_for
from support.running import found, run_lines, scenario_text, write_scenario

import leaksim
from leaksim.base.options import Options
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.simulate.harness.inputs import Group
from leaksim.target.scenario.resolve import resolve

X = {"x": ("secret", "r0 r1")}
RV_X = {"x": ("secret", "a0 a1")}
WORDS = "w: .word 0, 0, 0, 0, 0, 0, 0, 0"
CYCCNT, SYSTICK = "0xe0001004", "0xe000e010"

both_engines = pytest.mark.parametrize("engine", ["lanes", "unicorn"])


def values(folder, body, engine, core="cortex-m4", extra="", count=4):
    """The two random words that the code starts with, and what it leaves in the first `count` registers."""
    names = [f"{'a' if core.startswith('rv') else 'r'}{n}" for n in range(count)]
    extra += "".join(f'\n[outputs.{name}]\nbytes = 4\nat = "{name}"' for name in names)
    inputs = {"a": ("secret", names[0]), "b": ("secret", names[1])}
    path = write_scenario(folder, body, inputs, core, data=WORDS, extra=extra)
    simulator = simulator_for(resolve(path), Options(engine=engine))
    batch = simulator.harness.draw(Group(0), 0, 64)
    outputs = simulator.harness.decode(simulator.once(lambda worker: worker.record(batch, only=()).outputs))
    log = simulator.log()
    assert not log.mismatches and (log.on_lanes == 64) == (engine == "lanes")
    return [
        words.view("<u4")[:, 0] for words in (batch.values["a"], batch.values["b"], *map(outputs.get, names))
    ]


def failure(folder, body, core="cortex-m4", **more):
    with pytest.raises(leaksim.LeaksimError) as caught:
        run_lines(folder, body, RV_X if core.startswith("rv") else X, core, data=WORDS, **more)
    return str(caught.value)


@both_engines
@pytest.mark.parametrize("core", ["cortex-m3", "cortex-m23", "cortex-a8"])
def test_an_exclusive_store_needs_an_open_monitor_and_nothing_else(tmp_path, core, engine):
    body = """ldr r4, =w; ldrex r2, [r4]; str r1, [r4]; lsls r3, r0, #31; beq 1f; clrex
        1: strex r2, r0, [r4]; strex r3, r1, [r4]; ldr r0, [r4]"""
    a, b, memory, _, first, second = values(tmp_path, body, engine, core)
    assert (first == a & 1).all() and second.all() and (memory == np.where(a & 1, b, a)).all()


@both_engines
def test_exclusive_pairs(tmp_path, engine):
    body = "ldr r4, =w; ldrexd r2, r3, [r4]; strexd r5, r0, r1, [r4]; ldrd r2, r3, [r4]; mov r0, r5"
    a, b, status, _, low, high = values(tmp_path, body, engine, "cortex-a8")
    assert not status.any() and (low == a).all() and (high == b).all()


@both_engines
@pytest.mark.parametrize(("between", "leaks"), [("nop", 3), ("clrex", 4)])
def test_a_failing_exclusive_store_leaves_the_bus_alone(tmp_path, engine, between, leaks):
    """It neither brings its share, nor flushes the other one."""
    lines = [
        "ldr r4, =w; ldrex r5, [r4]; str r0, [r4, #4]",
        between,
        "strex r5, r1, [r4]",
        "str r1, [r4, #8]",
    ]
    report = run_lines(tmp_path, lines, X, "cortex-m3", data=WORDS, engine=engine, traces=2048)
    assert {line for line, component in found(report) if component == "store-bus"} == {leaks}


@both_engines
def test_arm_code_is_still_emulated_after_a_return_from_an_it_block(tmp_path, engine):
    body = """mov r6, lr; blx 1f; ldr r4, =w; ldrex r2, [r4]; strex r2, r0, [r4]; ldr r3, [r4]; bl g; bx r6
        .globl g; .type g, %function; g: mov r0, #1; bx lr
        .thumb; 1: cmp r0, r0; it eq; bxeq lr; .arm; .balign 4"""
    a, _, stubbed, _, status, memory = values(tmp_path, body, engine, "cortex-a8", "[stubs]\ng = 7")
    assert not status.any() and (memory == a).all() and (stubbed == 7).all()


def test_a_call_that_runs_once_leaves_the_code_as_it_was(tmp_path):
    """Unicorn is shown a no-op in place of an emulated instruction in an IT block."""
    elf = build_function(tmp_path, "cmp r0, r0; it eq; ldrexeq r2, [sp]")
    calls = '[[calls]]\nentry = "f"\nrun = "once"\n[[calls]]\nentry = "f"\n'
    (path := tmp_path / "s.toml").write_text(
        f'elf = "{elf}"\n{calls}' + scenario_text(X).removeprefix('entry = "f"')
    )
    simulator = simulator_for(resolve(path), Options())
    before, after = (
        [r.data.rstrip(b"\0") for r in each if r.executable]
        for each in (simulator.harness.setup.regions, simulator.regions)
    )
    assert before == after


MISALIGNED = {
    "cortex-m3": [
        "ldm r2, {r3, r4}",
        "stmdb r2!, {r3, r4}",
        "ldrd r4, r5, [r2]",
        "ldrexh r3, [r2]",
        "ldr pc, [r2]",
    ],
    "cortex-m4": [
        "vldr s0, [r2]",
        "vstm r2, {s0, s1}",
        "strex r3, r4, [r2]",
        "cmp r0, r0; it eq; strdeq r4, r5, [r2]",
    ],
    "cortex-m23": ["ldrh r3, [r2]", "str r3, [r2, r4]", "stl r3, [r2]"],
    "cortex-a8": ["ldmib r2, {r3}", "vld1.8 {d0}, [r2:64]", "ldrexd r4, r5, [r2]"],
}


@pytest.mark.parametrize(("core", "access"), [(core, a) for core, each in MISALIGNED.items() for a in each])
def test_an_access_that_is_misaligned_in_a_few_traces_faults(tmp_path, core, access):
    # Only one trace in 256 adds 1, and so not the one that Unicorn runs first.
    lines = [
        "lsrs r2, r0, #24; subs r2, #1; lsrs r2, #31; ldr r3, =w + 16; adds r2, r3",
        "adr r3, 1f; adds r3, #1; ldr r5, =w + 16; str r3, [r5]",
        access,
        ".balign 4; 1:",
    ]
    message = failure(tmp_path, lines, core)
    assert "misaligned" in message and "firmware.S:3" in message


@both_engines
def test_what_may_be_misaligned_or_is_skipped_does_not_fault(tmp_path, engine):
    body = "ldr r4, =w + 1; str r0, [r4]; ldrh r2, [r4, #2]; cmp r0, r0; it ne; ldmne r4, {r2, r3}"
    a, _, _, _, half, _ = values(tmp_path, body, engine)
    assert (half == a >> 16).all()
    assert values(
        tmp_path, "ldr r4, =w + 1; cmp r0, r0; ldmne r4, {r2, r3}; vld1.8 {d0}, [r4]", engine, "cortex-a8"
    )


def test_a_misaligned_atomic_faults_on_rv32(tmp_path):
    assert "misaligned" in failure(tmp_path, "la a2, w + 2; amoadd.w a3, a0, (a2)", "rv32")


@pytest.mark.parametrize(
    "switch", ["setend be", "mrs r2, cpsr; and r3, r0, #512; orr r2, r3; msr cpsr_x, r2"]
)
def test_a_switch_to_big_endian_stops_the_run(tmp_path, switch):
    assert "big-endian" in failure(tmp_path, switch, "cortex-a8")


ALIAS_OF_W = "ldr r4, =w; lsl r5, r4, #5; add r5, #0x22000000"


@both_engines
@pytest.mark.parametrize(
    "extra", ["", "[[memory]]\naddress = 0x22000000\nsize = 0x1000"], ids=["plain", "declared"]
)
def test_bit_bands_of_memory(tmp_path, engine, extra):
    body = f"""{ALIAS_OF_W}; str r0, [r4]; and r6, r1, #31; ldr r2, [r5, r6, lsl #2]; ldrb r3, [r5, #36]
        lsr r1, #8; cmp r0, r0; it eq; streq r1, [r5, r6, lsl #2]; ldr r0, [r4]"""
    a, b, word, _, chosen, ninth = values(tmp_path, body, engine, extra=extra)
    bit = b & 31
    assert (chosen == a >> bit & 1).all() and (ninth == a >> 9 & 1).all()
    assert (word == a & ~(1 << bit) | (b >> 8 & 1) << bit).all()


@both_engines
def test_bit_bands_of_devices(tmp_path, engine):
    body = """ldr r4, =0x42000080; ldr r0, [r4]; ldr r1, [r4, #4]; str r0, [r4]
        ldr r2, [r4, #128]; ldr r3, [r4, #128]"""
    *_, low, high, first, second = values(
        tmp_path, body, engine, extra='[devices]\n0x40000004 = 2\n0x40000008 = "random"'
    )
    assert (
        not low.any()
        and high.all()
        and {*zip(first, second, strict=True)} == {(0, 0), (0, 1), (1, 0), (1, 1)}
    )


def test_a_store_to_a_bit_band_overwrites_one_bit(tmp_path):
    lines = [f"{ALIAS_OF_W}; lsr r2, r0, #1; str r2, [r5]", "str r1, [r5]", "str r0, [r5]"]
    report = run_lines(tmp_path, lines, X, data=WORDS, model="hd")
    assert found(report) == {(3, "memory-overwrite")}


@pytest.mark.slow
@pytest.mark.parametrize("gcc", [False, True], ids=["clang", "gcc"])
@pytest.mark.parametrize(
    "alias",
    ["0x22000000 + 32 * (p - 0x20000000)", "(p & 0xf0000000) + 0x2000000 + ((p & 0xfffff) << 5)"],
    ids=["offset", "masked"],
)
def test_bit_bands_of_the_stack_and_of_buffers(tmp_path, alias, gcc):
    source = f"""static int bit(volatile void *at) {{ unsigned p = (unsigned)at;
            return *(volatile int *)({alias}); }}
        int f(unsigned *x) {{ volatile unsigned copy = x[1]; return bit(x) ^ bit(&copy); }}"""
    elf = build_elf(tmp_path, source, suffix=".c", compiler=gcc_for("cortex-m4") if gcc else None)
    (path := tmp_path / "s.toml").write_text(
        f'elf = "{elf}"\nentry = "f"\nargs = ["x"]\n[inputs.x]\nrole = "secret"\nbytes = 4\nshares = 2'
    )
    assert leaksim.run(path, model="hw", traces=2048, jobs=1).verdict == "leaking"


def test_an_alias_of_the_stack_that_was_not_foreseen_is_not_taken_for_ram(tmp_path):
    body = "sub r2, sp, #8; lsl r2, #5; mov r3, #0x22; add r2, r2, r3, lsl #24; str r0, [r2]"
    assert "bit-band alias of the stack" in failure(tmp_path, body)


@pytest.mark.parametrize(
    ("core", "address", "words"),
    [
        ("cortex-m3", "0x42000200", ["0x40000010", "alias 0x42000200", "[devices]"]),
        ("cortex-m33", "0x22000000", ["alias of 0x20000000", "cortex-m33 has none"]),
        ("cortex-m0", CYCCNT, ["cortex-m0 lacks"]),
    ],
)
def test_what_the_core_lacks_is_named(tmp_path, core, address, words):
    message = failure(tmp_path, f"ldr r2, ={address}; ldr r2, [r2]", core)
    assert all(word in message for word in words) and "[[memory]]\n" not in message


@both_engines
@pytest.mark.parametrize(
    ("core", "body"),
    [
        ("cortex-m4", f"ldr r4, ={CYCCNT}; and r0, #7; ldr r2, [r4]; 1: subs r0, #1; bpl 1b; ldr r3, [r4]"),
        (
            "cortex-m0",
            f"""ldr r4, ={SYSTICK}; lsls r0, #29; lsrs r0, #29
            ldr r3, [r4, #8]; 1: subs r0, #1; bpl 1b; ldr r2, [r4, #8]""",
        ),
        (
            "cortex-a8",
            "and r0, #7; mrc p15, 0, r2, c9, c13, 0; 1: subs r0, #1; bpl 1b; mrc p15, 0, r3, c9, c13, 0",
        ),
        ("rv32", "andi a0, a0, 7; rdcycle a2; 1: addi a0, a0, -1; bgez a0, 1b; csrr a3, mcycle"),
    ],
)
def test_counters_count_each_traces_own_instructions(tmp_path, core, body, engine):
    a, _, _, _, before, after = values(tmp_path, body, engine, core)
    assert (after - before == 2 * (a % 8 + 1) + 1).all()


@both_engines
def test_the_cycle_counter_can_be_set_and_stopped(tmp_path, engine):
    body = f"""ldr r4, ={CYCCNT}; ldr r5, =0xe000edfc; ldr r6, [r5]; orr r6, #1 << 24; str r6, [r5]
        str r0, [r4]; nop; ldr r1, [r4]; str r7, [r4, #-4]; ldr r2, [r4]; nop; ldr r3, [r4]"""
    a, _, _, running, stopped, later = values(tmp_path, body, engine)
    assert (running == a + 2).all() and (stopped == a + 3).all() and (later == stopped).all()


@both_engines
def test_systick_wraps_and_flags_it_once(tmp_path, engine):
    body = f"""ldr r4, ={SYSTICK}; str r7, [r4]; mov r5, #29; str r5, [r4, #4]; str r5, [r4, #8]; mov r5, #5
        str r5, [r4]; mov r0, #0; 1: add r0, #1; ldr r1, [r4]; tst r1, #1 << 16; beq 1b
        ldr r2, [r4]; ldr r3, [r4, #8]"""
    *_, rounds, flagged, again, current = (set(words.tolist()) for words in values(tmp_path, body, engine))
    # It reaches 0 after 30 cycles. Its status is read at 3, 7, ... 31 and 34, and its value at 35.
    assert (rounds, flagged, again, current) == ({8}, {0x10005}, {5}, {25})


def test_a_counter_that_the_scenario_froze_is_named(tmp_path):
    body = f"ldr r4, ={CYCCNT}; 1: ldr r2, [r4]; cmp r2, #100; blo 1b"
    message = failure(tmp_path, body, extra=f"instruction_limit = 1000\n[devices]\n{CYCCNT} = 1")
    assert "no longer declares it" in message


@both_engines
def test_the_seed_csr_gives_sixteen_fresh_bits(tmp_path, engine):
    *_, first, second = values(tmp_path, "csrrw a2, seed, zero; csrrwi a3, seed, 0", engine, "rv32")
    assert {*(first >> 16), *(second >> 16)} == {0x8000} and len({*first, *second}) > 120


@pytest.mark.parametrize(
    ("mask", "verdict"), [("nop", "leaking"), ("slli a3, a3, 16; xor a2, a2, a3", "clean")]
)
def test_the_seed_csr_masks_only_its_low_half(tmp_path, mask, verdict):
    lines = ["csrrw a2, seed, zero; csrrw a3, seed, zero", mask, "xor a0, a0, a2; xor a0, a0, a1"]
    report = run_lines(tmp_path, lines, RV_X, "rv32", model="hw")
    assert report.verdict == verdict
    assert "rv32 with Zkr" in " ".join(warning.message for warning in report.warnings)


def test_a_read_of_seed_that_never_runs_is_no_dead_randomness(tmp_path):
    lines = ["mv a2, a0; mv a3, a1; ret", "csrrw a2, seed, zero"]
    report = run_lines(tmp_path, lines, RV_X, "rv32", model="hw")
    assert (report.verdict, report.warnings) == ("clean", ())


@pytest.mark.parametrize(("core", "model"), [("cortex-m55", None), ("cortex-m23", "hw"), ("cortex-m4", None)])
def test_a_report_says_which_model_the_core_borrows(tmp_path, core, model):
    report = run_lines(tmp_path, "mov r4, r0; mov r5, r1", X, core, model=model, traces=1024)
    said = [warning.message for warning in report.warnings if warning.kind == "borrowed-model"]
    assert report.core == core and len(said) == (core != "cortex-m4")
    assert all(f"that of cortex-m{3 if model else 4}" in message for message in said)


@pytest.mark.slow
@pytest.mark.parametrize(("march", "core"), [("rv32emc", ""), ("rv32imc", ""), ("rv32emc", 'core = "rv32"')])
def test_ilp32e_passes_six_words_in_registers_and_pairs_unaligned(tmp_path, march, core):
    source = """int f(int a, int b, int c, int d, int e, int g, int h, long long i, int j) {
        return h + (i >> 32) + j; }"""
    flags = (f"-march={march}", "-mabi=ilp32e")
    elf = build_elf(tmp_path, source, "rv32e", suffix=".c", flags=flags)
    extra = f'{core}\nargs = ["_", "_", 0, 0, 0, 0, 1, {{ u64 = 0x2000000000 }}, 0x300]'
    extra += '\n[outputs.r]\nbytes = 4\nat = "a0"'
    (path := tmp_path / "s.toml").write_text(f'elf = "{elf}"\n{scenario_text(RV_X, extra)}')
    simulator = simulator_for(resolve(path), Options())
    batch = simulator.harness.draw(Group(0), 0, 1)
    outputs = simulator.once(lambda worker: worker.record(batch).outputs)
    assert simulator.harness.decode(outputs)["r"].view("<u4").item() == 0x321


@pytest.mark.parametrize(
    ("core", "line", "flags", "words"),
    [
        ("rv32e", ".word 0x00080833", (), "RV32E has no registers"),
        ("rv32", ".half 0xb862", ("-march=rv32imfdc",), "fsd.*Zcd"),  # cm.push, where there is no D
        ("rv32", ".half 0x8000", ("-march=rv32imc_xwchc",), "Xwchc"),  # c.lbu, where there is no XW
        ("rv32", ".word 0x10851513", (), "sm3p0.*Zksh"),
        ("cortex-m4", ".inst.w 0xea50210f", (), "lsll r0, r1, #8.*Armv8.1-M.*cortex-m55"),
        ("cortex-m55", "vldrw.u32 q0, [r0]", (), "vldrw.*MVE.*nomve"),
        ("cortex-m33", "bxns lr", (), "bxns.*TrustZone"),
        ("cortex-a8", ".inst 0xf3b00302", (), "aese.*cryptography"),
    ],
)
def test_a_refusal_names_the_instruction_and_its_extension(tmp_path, core, line, flags, words):
    with pytest.raises(leaksim.LeaksimError, match=words):
        leaksim.run(write_scenario(tmp_path, line, RV_X if core.startswith("rv") else X, core, flags=flags))


@pytest.mark.parametrize("engine", ["lanes", "unicorn"])
@pytest.mark.parametrize(("count", "leaks"), [("movs r2, #0", False), ("orr r2, r1, #1", True)])
def test_a_loop_that_never_starts_does_not_write_its_counter(tmp_path, engine, count, leaks):
    lines = [f"push {{lr}}; mov lr, r0; {count}; mov r5, r1", "wls lr, r2, 1f", "nop; 1: pop {pc}"]
    report = run_lines(tmp_path, lines, {"x": ("secret", "r0 r1")}, "cortex-m55", engine=engine, traces=4096)
    assert {name for line, name in found(report) if line == 2} == ({"register-overwrite"} if leaks else set())
