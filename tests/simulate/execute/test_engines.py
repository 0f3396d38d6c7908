"""Both engines, every SIMD level and any number of jobs give the same sums, and Unicorn's own answers."""

import numpy as np
import pytest
from support.running import found, run_lines, scenario_text, write_scenario

import leaksim
from leaksim.analyse.stats.classes import input_classes
from leaksim.base import _native
from leaksim.base.options import Options
from leaksim.results.json_report import as_data
from leaksim.simulate.execute.recording import ABSENT
from leaksim.simulate.execute.replay import ANYTHING, columns_of, common_changes, replay, usual_path
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.target.lift.arm import lifter as arm_lifter
from leaksim.target.scenario.resolve import resolve

INPUTS = {"x": ("secret", "r0 r1"), "m": ("random", "r2")}
RV_INPUTS = {"x": ("secret", "a0 a1"), "m": ("random", "a2")}
TABLE = "table: .set n, 0\n.rept 272\n.byte (n * 167 + 13) & 255\n.set n, n + 1\n.endr"
PROGRAMS = {
    "IT blocks with loads": """ldr r7, =table; lsls r3, r2, #1
        itete cs; ldrcs r4, [r7]; ldrcc r4, [r7, #4]; strcs r0, [r7, #8]; movcc r5, r0
        cmp r2, r1; itt lt; ldrlt r5, [r7, #8]; addslt r6, r5, r1
        str r1, [r7, #8]; mov r5, r1; b 1f; nop; 1: movs r3, #1""",
    "table look-ups": """ldr r7, =table; uxtb r3, r0; uxtb r4, r1; ldrb r5, [r7, r3]; strb r5, [r7, r4]
        and r6, r2, #255; ldr r5, [r7, r6]; strh r0, [r7, r6]; str r1, [r7, r3]
        ldrsh r5, [r7, r4]; ldr r6, [r7]""",
    "a branch that some traces take": """mov r4, r0; tst r2, #7; bne 1f; mov r4, r1; push {r0}; pop {r5}
        1: mov r4, r2; eor r5, r1""",
    "a loop of varying length": """and r3, r2, #15; 1: eor r4, r0, r3; mov r5, r1
        subs r3, #1; bpl 1b; mov r4, r1""",
    "shuffled calls": """push {lr}; mov r6, #6; 1: and r3, r2, #3; adr r7, 2f + 1
        add r7, r7, r3, lsl #2; blx r7
        lsr r2, #2; subs r6, #1; bne 1b; pop {pc}
        .balign 4; 2: mov r4, r0; bx lr; mov r4, r1; bx lr; mov r5, r0; bx lr; mov r4, r2; bx lr""",
    "vector registers": """vmov s0, r0; vmov s1, r2; vpush {s0, s1}; vmov s0, r1
        vpop {s2, s3}; vmov r4, r5, d1""",
}
OTHER_CORES = {
    "cortex-m0": "lsls r3, r2, #31; beq 1f; eors r0, r2; 1: push {r0, r1}; pop {r4, r5}; muls r4, r5, r4",
    "cortex-a8": """ldr r7, =table; vdup.32 q8, r0; vmov d2, r1, r2; tst r2, #1
        veor q0, q8, q1; ldmne r7, {r4, r5}
        vst1.8 {q0}, [r7]!; vmull.p8 q2, d0, d2; vtbl.8 d6, {d4, d5}, d2; moveq r4, r1; blx 1f; b 2f
        .thumb; 1: mov r5, r0; bx lr; .arm; .balign 4; 2: ldr lr, [sp, #-4]""",
    "rv32": """la t0, table; andn a3, a0, a2; rori a4, a1, 7; andi a5, a2, 255; add t1, t0, a5; lbu a6, (t1)
        bltz a2, 1f; sw a0, (t0); pack a3, a1, a6; 1: sw a1, (t0); rdcycle a7; div a4, a3, a2""",
}
OTHER_CORES["cortex-a8"] = "str lr, [sp, #-4]; " + OTHER_CORES["cortex-a8"]
CASES = [
    *(pytest.param("cortex-m4", body, id=name) for name, body in PROGRAMS.items()),
    *(pytest.param(core, body, id=core) for core, body in OTHER_CORES.items()),
]


def scenario_of(folder, core, body):
    return write_scenario(folder, body, RV_INPUTS if core == "rv32" else INPUTS, core, data=TABLE)


def statistics(path, engine, order=1):
    """Every statistic of one class, by the keys of its probes."""
    scenario = resolve(path)
    simulator, input_class = simulator_for(scenario, Options(engine=engine)), input_classes(scenario, 1)[0]

    def work(worker):
        for _ in range(order):
            worker.feed(0, input_class.fixed(), 700)
            worker.feed(1, input_class.random(), 700)
            numbers = worker.tally.hits(-1)
            keys = map(tuple, worker.tally.points(numbers)[:, :, 0].tolist())
            result = dict(zip(keys, worker.tally.scores(numbers).tolist(), strict=True))
            worker.tally.combine(2, 4, 0, 1, np.zeros(0, np.uint64))
        return result

    result = simulator.once(work)
    log = simulator.log()
    assert not log.mismatches
    assert bool(log.on_lanes) == (engine == "lanes")
    assert result
    return result


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(("core", "body"), CASES)
def test_every_statistic_is_identical(tmp_path, monkeypatch, core, body, order):
    path = scenario_of(tmp_path, core, body)
    reference = statistics(path, "unicorn", order)
    for level in _native.simd_levels():
        monkeypatch.setenv("LEAKSIM_SIMD", level)
        assert statistics(path, "lanes", order) == reference, level


@pytest.mark.slow
@pytest.mark.parametrize("name", list(PROGRAMS)[:3])
def test_reports_are_identical_for_either_engine_and_any_jobs(tmp_path, name):
    path = scenario_of(tmp_path, "cortex-m4", PROGRAMS[name])
    runs = [("unicorn", 2), ("lanes", 1), ("lanes", 3)]
    reports = [as_data(leaksim.run(path, engine=engine, jobs=jobs, traces=8191)) for engine, jobs in runs]
    assert [report.pop("engine") for report in reports] == ["unicorn", "lanes", "lanes"]
    assert reports[0] == reports[1] == reports[2]
    assert reports[0]["findings"]


@pytest.mark.parametrize("engine", ["lanes", "unicorn"])
def test_no_trace_is_dropped_and_each_starts_from_the_same_memory(tmp_path, engine):
    body = "ldr r7, =table; and r3, r2, #252; ldr r4, [r7, r3]; str r0, [r7, r3]; "
    body += "tst r2, #3; beq 1f; eor r5, r0, r1; 1:"
    scenario = resolve(scenario_of(tmp_path, "cortex-m4", body))
    simulator = simulator_for(scenario, Options(model="hw", engine=engine))
    batch = simulator.harness.draw(input_classes(scenario, 1)[0].random(), 0, 600)
    written = [[] for _ in range(600)]
    for run in simulator.once(lambda worker: worker.record(batch, values=True)).runs:
        for (step, index, _), samples, values in zip(run.events, run.samples, run.values, strict=True):
            events = simulator.program.bound[int(run.addresses[step])].events
            if index < len(events) and events[index].component.name == "register-value":
                for row, sample, value in zip(run.rows, samples, values[0, 0], strict=True):
                    assert sample != ABSENT and sample == int(value).bit_count()
                    written[row].append(int(value))
    table = bytes((n * 167 + 13) & 255 for n in range(272))
    xs, ms = (batch.values[name].view("<u4")[:, 0].tolist() for name in "xm")
    for values, x, m in zip(written, xs, ms, strict=True):
        assert values[1:] == [
            m & 252,
            int.from_bytes(table[m & 252 :][:4], "little"),
            *([x] if m & 3 else []),
        ]


def test_a_replay_that_ends_early_or_keeps_only_changes_has_the_same_values(tmp_path):
    path = scenario_of(tmp_path, "cortex-m4", PROGRAMS["a loop of varying length"])
    simulator = simulator_for(resolve(path), Options())
    rows = simulator.harness.draw(ANYTHING, 0, 300).rows
    keys = usual_path(simulator).keys.tolist()
    for steps in (keys[:2], keys[1:9], keys[-3:]):
        whole = replay(simulator, rows, steps)
        short = columns_of(simulator, rows, whole.probes)
        assert short and [*short] == whole.probes
        assert all(all(map(np.array_equal, short[probe], whole.columns[probe])) for probe in short)
        points, changes = common_changes(simulator, rows, steps, None)
        is_common = whole.present.all(axis=1)
        assert np.array_equal(points, whole.points[is_common])
        assert np.array_equal(changes, (whole.values[:, 0] ^ whole.values[:, 1])[is_common])


def test_floating_point_sends_the_run_to_unicorn_with_a_note(tmp_path):
    lines = ["vmov s0, r0", "vmov s1, r2", "vadd.f32 s2, s0, s1", "vmov r4, s2", "mov r0, r1"]
    report = run_lines(tmp_path, lines, INPUTS, model="hd", engine="lanes")
    assert report.engine == "unicorn"
    assert [(w.kind, w.sites[0].location.line) for w in report.warnings] == [("unicorn-only", 3)]
    assert found(report) == {(5, "register-overwrite")}


def test_a_wrongly_lifted_instruction_is_reported_and_unicorn_has_the_last_word(tmp_path, monkeypatch):
    lift = arm_lifter.ArmLifter.lift
    eors, orrs = bytes.fromhex("4840"), bytes.fromhex("0843")

    def confused(self, address, code, thumb):
        return lift(self, address, orrs if code.startswith(eors) else code, thumb)

    monkeypatch.setattr(arm_lifter.ArmLifter, "lift", confused)
    report = run_lines(tmp_path, ["eors r0, r1", "lsr r4, r2, #1"], INPUTS, model="hw")
    assert [(doubt.kind, doubt.sites[0].location.line) for doubt in report.doubts] == [("engine-mismatch", 1)]
    assert report.engine == "unicorn"
    assert report.findings[0].witness.fixed_mean in (0, 32)


def test_an_emulated_hint_inside_an_it_block_changes_nothing(tmp_path):
    lines = ["cmp r2, #0", "ittt mi", "yieldmi", "wfemi", "movmi r4, r0", "mov r0, r1"]
    report = run_lines(tmp_path, lines, INPUTS, model="hd")
    assert found(report) == {(6, "register-overwrite")}
    assert not report.doubts and report.instructions_per_trace == 7


def test_a_simd_level_that_the_processor_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("LEAKSIM_SIMD", "avx1024")
    with pytest.raises(leaksim.LeaksimError, match="portable"):
        leaksim.run("swap-clean-m4")


SHUFFLED = """push {lr}; ldr r6, =0x40000000; ldr r8, =table; mov r9, #8
    1: ldr r3, [r6]; and r4, r3, #3; adr r7, 2f + 1; add r7, r7, r4, lsl #4; blx r7
    subs r9, #1; bne 1b; pop {pc}
    .balign 16; 2: str r0, [r8]; mov r5, r0; bx lr
    .balign 16; cmp r3, #0; ite mi; strmi r1, [r8]; movpl r5, r1; bx lr
    .balign 16; .globl inside; inside: uxtb r4, r2; strb r1, [r8, r4]; ldr r5, [r8]; bx lr
    .balign 16; .globl outside; outside: lsls r3, #22; it eq; bxeq lr; eor r5, r2; bx lr"""


@pytest.mark.slow
@pytest.mark.parametrize("window", ["", '[window]\nstart = "inside"\nstop = "outside"'])
def test_traces_that_each_take_their_own_path_stay_on_lanes(tmp_path, window):
    path = write_scenario(
        tmp_path, SHUFFLED, INPUTS, data=TABLE, extra=f'[devices]\n0x40000000 = "random"\n{window}'
    )
    assert statistics(path, "lanes") == statistics(path, "unicorn")
    engines = leaksim.run(path, traces=16384, jobs=1, model="hd").engines
    assert engines.under_unicorn < engines.on_lanes / 10


def test_lanes_that_drift_apart_for_good_go_back_to_unicorn(tmp_path):
    body = (
        "uxtb r3, r2; 1: subs r3, #1; bpl 1b; mov r3, #40; 2: eor r4, r0, r3; mov r5, r1; subs r3, #1; bne 2b"
    )
    path = scenario_of(tmp_path, "cortex-m4", body)
    assert statistics(path, "lanes") == statistics(path, "unicorn")


DRAW = "ldr r3, [r6]; and r3, #7; cmp r3, #6"
REJECTIONS = {
    "left at its end": f"2: {DRAW}; bhs 2b; b 3f",
    "left from its middle": f"2: {DRAW}; blo 3f; {DRAW}; bhs 2b; b 3f",
    "with a limit": f"mov r8, #64; 2: {DRAW}; blo 3f; subs r8, #1; bne 2b; bx lr",
    "out of line": f"{DRAW}; blo 3f; b 2f; nop; 2: {DRAW}; blo 3f; b 2b",
    "with two ways on": f"2: {DRAW}; blo 4f; {DRAW}; bhs 2b; mov r8, r3; b 3f; 4: add r8, r3, #1; b 3f",
    "inside a branch": f"{DRAW}; blo 3f; mov r8, #9; 2: {DRAW}; bhs 2b; eor r8, r3; b 3f",
    "unrolled to its limit": f"{f'{DRAW}; blo 3f; ' * 5} mov r8, r3; b 3f",
}


@pytest.mark.parametrize("name", REJECTIONS)
def test_a_rejection_loop_counts_afresh_each_time_and_is_tested_once(tmp_path, name):
    body = f"""ldr r6, =0x40000000; mov r7, #40; 1: mov r4, r0; {REJECTIONS[name]}; nop
        3: mov r5, r1; subs r7, #1; bne 1b"""
    path = write_scenario(tmp_path, body, {"x": INPUTS["x"]}, extra='[devices]\n0x40000000 = "random"')
    assert statistics(path, "lanes") == statistics(path, "unicorn")
    report = leaksim.run(path, model="hw", traces=16384, jobs=1, budget=0)
    # Counted through the whole trace, only the last few visits would be rare. Now each time has its own.
    assert report.verdict == "clean" and report.coverage[0].untested > 3 * 40
    assert report.engines.on_lanes < 1.2 * 16384


ROTATED = {
    "unrolled": f"2: {DRAW}; blo 1b; {DRAW}; blo 1b; {DRAW}; bhs 2b; b 1b",
    "peeled": f"2: {DRAW}; blo 1b; 4: {DRAW}; bhs 4b; b 1b",
}


@pytest.mark.parametrize("name", ROTATED)
@pytest.mark.parametrize("way_out", ["it eq; bxeq lr", "beq 5f"])
def test_an_outer_loop_that_ends_before_its_rejections_is_not_taken_for_theirs(tmp_path, name, way_out):
    outer = f"1: mov r4, r0; mov r5, r1; subs r7, #1; {way_out}"
    body = f"ldr r6, =0x40000000; mov r7, #40; b 2f; {outer}; {ROTATED[name]}; 5: nop"
    path = write_scenario(tmp_path, body, {"x": INPUTS["x"]}, extra='[devices]\n0x40000000 = "random"')
    report = leaksim.run(path, model="hw", traces=16384, jobs=1, budget=0)
    # If each rejection restarted the outer loop, no two traces would have the same steps for long.
    assert report.verdict == "clean" and report.coverage[0].untested < 10 * report.instructions_per_trace
    assert report.engines.on_lanes < 1.2 * 16384


@pytest.mark.parametrize("way_on", ["b 3f", "subs r8, #1; b 2b"], ids=["a way out", "a way round"])
@pytest.mark.parametrize(("other", "lines"), [("r1", {2}), ("r3", set())])
def test_a_rare_way_of_a_rejection_loop_is_tested_over_all_iterations(tmp_path, way_on, other, lines):
    # One iteration in 256 comes to line 2: eight traces of a group each time, but most traces at some time.
    body = [
        f"ldr r6, =0x40000000; mov r7, #300; 1: nop; 2: {DRAW}; bhs 2b; ldr r3, [r6]; tst r3, #255; bne 3f",
        f"eor r5, r0, {other}; cmp r3, #0; bmi 2b",
        f"{way_on}; 3: mov r9, r1; subs r7, #1; bne 1b",
    ]
    report = run_lines(
        tmp_path, body, {"x": INPUTS["x"]}, model="hw", extra='[devices]\n0x40000000 = "random"', traces=65536
    )
    assert {line for line, _ in found(report)} == lines


@pytest.mark.parametrize(
    ("rejected", "retry", "options"),
    [
        (16, "ldr r5, [r6]; bic r5, #3; eor r5, r0; eor r5, {}", {"traces": 65536}),
        (2, "eor r5, r4, r0; eor r3, r4, {}", {"traces": 65536, "order": 2, "span": 4}),
    ],
    ids=["a weak leak that each iteration tests", "a leak of the second order"],
)
@pytest.mark.parametrize(("other", "lines"), [("r1", {2}), ("r6", set())])
def test_a_way_back_is_tested_over_all_iterations(tmp_path, rejected, retry, options, other, lines):
    draw = f"ldr r4, [r6]; cmp r4, #{rejected << 24}"
    body = [
        f"ldr r6, =0x40000000; mov r7, #12; 1: {draw}; bhs 3f",
        f"2: {retry.format(other)}",
        f"{draw}; blo 2b; 3: subs r7, #1; bne 1b; .rept 4; nop; .endr; mov r9, r1",
    ]
    devices = '[devices]\n0x40000000 = "random"'
    report = run_lines(tmp_path, body, {"x": INPUTS["x"]}, model="hw", extra=devices, **options)
    assert {line for line, _ in found(report)} == lines


def test_a_way_is_tested_over_all_iterations_though_each_has_enough_samples(tmp_path):
    tries = "ldr r4, [r6]; cmp r4, #0; bmi 3f; " * 3
    leak = "ldr r5, [r6]; bic r5, #1; eor r5, r0; eor r5, r1"
    body = [f"ldr r6, =0x40000000; mov r7, #16; 1: {tries}", leak, "3: subs r7, #1; bne 1b"]
    devices = '[devices]\n0x40000000 = "random"'
    report = run_lines(tmp_path, body, {"x": INPUTS["x"]}, model="hw", extra=devices, traces=65536)
    assert {line for line, _ in found(report)} == {2}


def test_a_loop_may_end_where_the_code_does(tmp_path):
    start = ".syntax unified; .thumb; .globl f; .thumb_func; f: mov r6, #0x40000000; mov r5, r0"
    loop = f"3: subs r7, #1; bne 1f; mov r9, r1; bx lr; 1: {DRAW}; blo 3b; 2: {DRAW}; blo 3b; b 2b"
    (tmp_path / "f.s").write_text(f"{start}; mov r7, #3; {loop}\n")
    extra = 'build = { sources = ["f.s"], core = "cortex-m4" }\ndevices = { 0x40000000 = "random" }'
    (tmp_path / "f.toml").write_text(scenario_text({"x": INPUTS["x"]}, extra))
    assert leaksim.run(tmp_path / "f.toml", model="hw", jobs=1).verdict == "clean"
