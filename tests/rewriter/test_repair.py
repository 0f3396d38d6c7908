"""`leaksim repair`, from a scenario to a folder."""

import json
import subprocess
import tomllib

import pytest
from support.firmware import gcc_for
from support.masked_c import write_program
from support.repairs import repaired, write_sources
from support.running import cli

import leaksim
from leaksim.rewriter.search.sweeps import Editor

pytestmark = pytest.mark.slow

SWAP = "mov r3, r0 / mov r0, r1 / mov r1, r3"
X = {"x": ("secret", "r0 r1")}
QUICK = {"traces": 4096, "jobs": 1}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_adder_is_proved_for_a_few_cycles(tmp_path):
    folder, report = tmp_path / "out", tmp_path / "repair.json"
    done = cli("repair", "add-jungk", "-o", folder, "--json", report, "--traces", 8192, "--jobs", 1)
    assert done.returncode == 0
    assert "CLEAN under cortex-m4: proved." in done.stdout
    data = json.loads(report.read_text())
    assert (data["before"]["findings"], data["before"]["cycles"]) == (140, 92)
    assert (data["after"]["findings"], data["remaining"], data["proof"]["undecided"]) == (0, [], 0)
    assert data["after"]["cycles"] <= 1.1 * 92
    added = [line for line in (folder / "repair.diff").read_text().splitlines() if line.startswith("+\t")]
    assert any("repair: adder.S:" in line and "against" in line for line in added)
    assert leaksim.prove(folder / "scenario.toml", **QUICK).verdict == "clean"


@pytest.mark.parametrize(
    ("seed", "core", "compiler", "flags"),
    [
        (1, "cortex-m0", "gcc", "-mcpu=cortex-m0"),
        (2, "cortex-m4", "clang", "-mcpu=cortex-m4"),
        (4, "cortex-a8", "gcc", "-mcpu=cortex-a8"),
        (3, "rv32", "gcc", "-march=rv32imc -mabi=ilp32"),
    ],
)
def test_compiled_code_keeps_the_abi_and_builds_without_leaksim(tmp_path, seed, core, compiler, flags):
    gcc = gcc_for(core)
    result = repaired(write_program(tmp_path, seed, core, compiler))
    assert result.is_proved
    command = [*gcc, *flags.split(), "-c", result.folder / f"masked-{seed}.s", "-o", tmp_path / "plain.o"]
    subprocess.run([*command, "-Wa,--fatal-warnings"], check=True)


def test_an_xor_that_the_compiler_bared_is_regrouped_for_nothing(tmp_path):
    result = leaksim.repair("and-optimised", tmp_path / "out", **QUICK)
    assert result.is_proved
    assert result.after.cycles == result.before.cycles


def test_a_sum_that_bares_a_value_is_regrouped(tmp_path):
    extra = 'inputs.x = { role = "secret", bytes = 4, shares = 2, combine = "add", at = ["a0", "a1"] }'
    body = "add a0, a0, a1 / sub a0, a0, a2"
    scenario = write_sources(tmp_path, body, {"r": ("random", "a2")}, "rv32", extra=extra)
    assert repaired(scenario, model="hw", pointers=0, results=2).is_proved


def test_order_2_comes_back(tmp_path):
    scenario = write_sources(
        tmp_path, "not a0, a0 / not a1, a1 / not a2, a2", {"x": ("secret", "a0 a1 a2")}, "rv32"
    )
    result = repaired(scenario, order=2, traces=65536, pointers=0, also=range(10, 13))
    assert result.is_proved
    assert result.report.order == 2


def test_a_bare_value_remains_with_its_reason(tmp_path):
    scenario = write_sources(tmp_path, f"{SWAP} / eor r2, r0, r1", X)
    done = cli("repair", scenario, "-o", tmp_path / "out", "--json", tmp_path / "r.json", "--traces", 4096)
    assert done.returncode == 1
    remaining = json.loads((tmp_path / "r.json").read_text())["remaining"]
    assert {each["source"] for each in remaining} == {"f.S:4"}
    assert any("value itself" in each["reason"] for each in remaining)


def test_a_waiver_follows_its_line(tmp_path):
    extra = 'waivers = [{ reason = "released", file = "f.S", line = 4 }]'
    result = leaksim.repair(
        write_sources(tmp_path, f"{SWAP} / eor r2, r0, r1", X, extra=extra), tmp_path / "out", **QUICK
    )
    again = leaksim.run(result.folder / "scenario.toml", **QUICK)
    assert not again.findings
    assert {finding.site.instruction.split()[0] for finding in again.waived} == {"eor.w"}


def test_the_same_seed_gives_the_same_files_and_a_repair_can_be_repaired(tmp_path):
    scenario = write_sources(tmp_path, "push {r0, r1} / ldr r1, [sp] / ldr r0, [sp, #4] / add sp, #8", X)
    sources, folder = contents(tmp_path), tmp_path / "out"
    leaksim.repair(scenario, folder, **QUICK)
    first = contents(folder)
    leaksim.repair(scenario, folder, **QUICK)
    assert contents(folder) == first
    assert all((tmp_path / name).read_bytes() == data for name, data in sources.items())
    stricter = {"read-port": True, "write-buffer": True}
    assert leaksim.repair(folder / "scenario.toml", tmp_path / "more", components=stricter, **QUICK).is_proved


def test_files_that_were_edited_are_not_overwritten(tmp_path):
    scenario = write_sources(tmp_path, SWAP, X)
    leaksim.repair(scenario, tmp_path / "out", **QUICK)
    (tmp_path / "out" / "f.s").write_text("mine")
    with pytest.raises(leaksim.LeaksimError, match="would overwrite"):
        leaksim.repair(scenario, tmp_path / "out", **QUICK)


def fails_and_writes_nothing(scenario, error, message=None, **options):
    before = set(scenario.parent.iterdir())
    with pytest.raises(error, match=message):
        leaksim.repair(scenario, scenario.parent / "out", **QUICK, **options)
    assert set(scenario.parent.iterdir()) == before


def test_an_interrupt_leaves_nothing(tmp_path):
    def interrupt(progress):
        if progress.stage.startswith("round 1: order"):
            # A signal that cannot be caught would leave what is there now.
            assert {path.name for path in tmp_path.iterdir()} == {"f.S", "f.toml"}
            raise KeyboardInterrupt

    fails_and_writes_nothing(write_sources(tmp_path, SWAP, X), KeyboardInterrupt, progress=interrupt)


@pytest.mark.parametrize("register", ["r1", "r7"])
def test_a_wrong_repair_is_never_written(tmp_path, monkeypatch, register):
    def spoil(editor, *_):
        block = editor._graph.blocks[0]
        *lines, last = block.lines
        block.lines = [
            *lines,
            last._replace(form=editor._isas[True].idle(f"mov {register}, #0"), added=True),
            last,
        ]
        return True

    monkeypatch.setattr(Editor, "edit", spoil)
    fails_and_writes_nothing(
        write_sources(tmp_path, SWAP, X), leaksim.LeaksimError, f"would change {register}"
    )


def test_an_elf_is_not_enough(tmp_path):
    (tmp_path / "f.toml").write_text('elf = "f.elf"\nentry = "f"\ninputs.x = { role = "secret", bytes = 4 }')
    fails_and_writes_nothing(tmp_path / "f.toml", leaksim.LeaksimError, r"\[build\]")


def test_a_window_at_an_offset_is_refused(tmp_path):
    scenario = write_sources(tmp_path, SWAP, X, extra='window = { start = "f", stop = "f+6" }')
    fails_and_writes_nothing(scenario, leaksim.LeaksimError, "Put a label there")


def test_a_window_on_an_inlined_function_is_refused(tmp_path):
    scenario = write_program(tmp_path, 1, "cortex-m4")
    scenario.write_text(f'{scenario.read_text()}window.function = "fresh"\n')
    fails_and_writes_nothing(scenario, leaksim.LeaksimError, "has inlined fresh")


def test_a_snapshot_at_an_offset_is_refused(tmp_path):
    extra = 'snapshots.s = { when = "f+6", bytes = 4, shares = 2, at = ["r0", "r1"] }'
    fails_and_writes_nothing(write_sources(tmp_path, SWAP, X, extra=extra), leaksim.LeaksimError, "a label")


def write_c(folder, text, extra="", flags="[]"):
    (folder / "f.c").write_text(f"typedef unsigned word;\n{text}")
    (folder / "f.toml").write_text(
        'entry = "f"\nargs = ["z", "x"]\n'
        f'build = {{ sources = ["f.c"], core = "cortex-m4", flags = {flags} }}\n'
        f'inputs.x = {{ role = "secret", bytes = 4, shares = 2 }}\nbuffers.z = 12\n{extra}'
    )
    return folder / "f.toml"


def test_link_time_optimisation_gives_way_to_assembly(tmp_path):
    text = "void f(word *z, word *x) { z[0] = ~x[0], z[1] = x[1]; }"
    assert repaired(write_c(tmp_path, text, flags='["-flto"]'), results=0).is_proved


def test_sources_that_cannot_be_expanded_are_named(tmp_path):
    scenario = write_c(tmp_path, "__thread word t; void f(word *z, word *x) { z[0] = x[0], t = x[1]; }")
    fails_and_writes_nothing(scenario, leaksim.LeaksimError, r"f\.c: .* local to a thread")


def test_a_waiver_for_an_inlined_function_is_replaced_by_narrow_ones(tmp_path):
    text = (
        "static void bare(word *z, word *x) { z[2] = x[0] ^ x[1]; }\nvoid f(word *z, word *x) { bare(z, x); }"
    )
    scenario = write_c(tmp_path, text, 'waivers = [{ reason = "released", function = "bare" }]')
    folder = leaksim.repair(scenario, tmp_path / "out", **QUICK).folder
    waived = len(leaksim.run(scenario, **QUICK).waived)
    waivers = tomllib.loads((folder / "scenario.toml").read_text())["waivers"]
    assert all(
        (waiver["file"], waiver["order"], waiver["secrets"]) == ("f.s", 1, ["x"]) for waiver in waivers
    )
    assert len(leaksim.run(folder / "scenario.toml", **QUICK).waived) == waived
