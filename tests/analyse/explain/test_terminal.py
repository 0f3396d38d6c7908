"""The terminal report and `leaksim explain`, as a user sees them."""

import re
import textwrap

import pytest
from support.firmware import gcc_for
from support.running import scenario_text

from leaksim.cli.main import main

INPUTS = {"x": ("secret", "r0 r1"), "r": ("random", "r2")}
HEAD = ".syntax unified; .thumb; .globl f; .type f, %function\n"
SMALL = HEAD + "f:  mov r4, r0\n    mov r4, r1\n    eor r5, r0, r2\n    eor r6, r0, r1\n    bx lr\n"


@pytest.fixture
def leaksim(tmp_path, monkeypatch, capsys):
    """Runs a command on a source, in its folder. Gives the exit code, and the output with t blanked."""
    monkeypatch.chdir(tmp_path)

    def command(source, *words, name="src/a.S", build="", inputs=INPUTS):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source, encoding="utf-8")
        table = f'[build]\nsources = ["{name}"]\ncore = "cortex-m4"\n{build}\n'
        (tmp_path / "s.toml").write_text(scenario_text(inputs, table))
        code = main([words[0], "s.toml", *words[1:], "--traces", "4096", "--jobs", "1"])
        output = "".join(capsys.readouterr())
        return code, re.sub(r"(t = |t is |threshold |against )[\d,]+\.\d", r"\1#", output)

    return command


def test_a_cause_is_explained_at_any_size_and_an_unknown_one_is_refused(leaksim):
    stem = re.search(r"\[(unmasked:\S+)/\d+\]", leaksim(SMALL, "run", "--model", "hw")[1])[1]
    assert leaksim(SMALL, "explain", f"{stem}/9", "--model", "hw")[0] == 1
    code, output = leaksim(SMALL, "explain", "clear-input:x", "--model", "hw")
    assert (code, "has no cause 'clear-input:x'" in output) == (2, True)


def test_a_whole_report(leaksim):
    code, output = leaksim(SMALL, "run", "--model", "cortex-m4", "--disable", "operand-b,result-bus")
    assert code == 1
    assert re.sub(r":\w{6}/", ":#/", output).partition("  a.elf")[0] == textwrap.dedent("""\
        2 causes of 3 findings:
        src/a.S:5: value leak: in f, x.share0 ^ x.share1 is unmasked, and exposes x
              5 | eor r6, r0, r1
                > 0x08000008  a.S:5  eor.w r6, r0, r1  r6 = x.share0 ^ x.share1
                |             ^ the last mask cancels here: x.share0 and x.share1 combine
                = inputs: x.share0, x.share1; no fresh mask
                = 2 findings at 1 instruction in f, t = #, through register-overwrite, register-value  [unmasked:f:#/2]
                = fix: Reorder the computation so that a mask goes in first, or add a fresh one. If this is a result that the attacker sees anyway, declare it as an output with released = true.

        src/a.S:3: leak: in f, x.share0 meets x.share1 in register-overwrite, which exposes x
              3 | mov r4, r1
                | 0x08000000  a.S:2  mov r4, r0  r4 = x.share0
                > 0x08000002  a.S:3  mov r4, r1  x.share0 meets x.share1 in register-overwrite
                |             ^ the last mask cancels here: x.share0 and x.share1 combine
                = inputs: x.share0, x.share1; no fresh mask
                = 1 finding at 1 instruction in f, t = #, through register-overwrite  [transition:f:#/1]
                = fix: Write to another register, or first overwrite this one with a value that is unrelated to the secret.

        leaking: 3 findings at 2 instructions in s
          model cortex-m4, order 1, 4,096 traces in 16 classes, 5 instructions each
          11 probes: 8 proved, 3 leaking, 0 only tested
        """)  # noqa: E501


def test_why_a_line_is_clean(leaksim):
    code, output = leaksim(SMALL, "explain", "a.S:4", "--model", "hd")
    assert code == 0
    assert re.sub(r" \(0x\w{8}\)", "", output) == textwrap.dedent("""\
        src/a.S:4: clean: no finding at order 1 in 1 instruction
          the largest t is # and the threshold #, with 4,096 traces
          proved: uniform masks hide every secret in it

        replay under hd, visit 1 (values from one random trace; t is the largest at order 1, against #)
          0x08000000  mov r4, r0  src/a.S:2  f:  mov r4, r0
                      x.share0 in register-overwrite
          0x08000002  mov r4, r1  src/a.S:3
                      x.share1 in register-overwrite
        > 0x08000004  eor.w r5, r0, r2  src/a.S:4  eor r5, r0, r2
                      register-overwrite  0 -> x.share0 ^ r
                                            t = #, masked by r; proved: uniform masks hide every secret in it
          0x08000008  eor.w r6, r0, r1  src/a.S:5  eor r6, r0, r1
                      x.share0 ^ x.share1 in register-overwrite
          0x0800000c  bx lr  src/a.S:6
                      0x30000004 in control-flow
        """)


@pytest.mark.parametrize(
    ("where", "line"),
    [((), 5), (("f",), 5), (("3",), 3), (("src/a.S:3",), 3), (("0x08000003",), 3), (("f+2",), 3)],
)
def test_ways_to_say_where(leaksim, where, line):
    code, output = leaksim(SMALL, "explain", *where, "--model", "hw" if line == 5 else "hd")
    assert code == 1
    assert re.search(rf"^> .* src/a.S:{line}\b", output, re.MULTILINE)
    assert "t = #, leaks" in output


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("40", "nearest that did is at src/a.S:6"),
        ("b.S:3", "no code of 'b.S'"),
        ("g", "no function 'g'"),
        ("0x10", "0x08000000"),
    ],
)
def test_a_place_that_did_not_run(leaksim, where, message):
    code, output = leaksim(SMALL, "explain", where, "--model", "hw")
    assert code == 2
    assert message in output


def test_idle_latches_show_what_they_keep(leaksim):
    source = HEAD + "f: push {r0}\nmov r4, r2\nadd sp, #4\nbx lr\n"
    _, output = leaksim(source, "explain", "3", "--model", "cortex-m4")
    assert re.search(r"store-bus +keeps x\.share0", output)


@pytest.mark.parametrize("gcc", [False, True])
def test_uses_of_an_assembler_macro_fold(leaksim, tmp_path, gcc):
    (tmp_path / "src").mkdir()
    (tmp_path / "src/m.h").write_text("\n.macro both to\nmov \\to, r0\nmov \\to, r1\n.endm\n")
    source = (
        HEAD + '#include "m.h"\nf: both r4\nboth r5\nboth r6\n.rept 3; mov r7, r0; mov r7, r1; .endr\nbx lr\n'
    )
    build = f'compiler = "{gcc_for("cortex-m4")[0]}"' if gcc else ""
    _, output = leaksim(source, "run", "--model", "hd", build=build)
    assert re.findall(r"^src\S*|(?<== )\d+ findings", output, re.MULTILINE)[:4] == [
        *("src/a.S:6:", "5 findings"),
        *("src/m.h:4:", "3 findings"),
    ]
    assert "in a macro, used at src/a.S:3" in output
    assert "also leaks at a.S:4, a.S:5" in output
    assert leaksim(source, "run", "--model", "hd", "--all", build=build)[1].count("first value") == 8


def test_c_macros_and_inlined_functions_fold(leaksim):
    source = """\
#define BARE(n) out[n] = a ^ b ^ n
volatile unsigned out[4];
static inline void bare(unsigned a, unsigned b, int n) { out[n] = (a ^ b) >> n; }
void f(unsigned a, unsigned b) {
    BARE(0);
    BARE(1);
    bare(a, b, 2);
    bare(a, b, 3);
}
"""
    _, output = leaksim(
        source, "run", "--model", "hw", name="a.c", build='flags = ["-O2"]', inputs={"x": INPUTS["x"]}
    )
    # The compiler computes a ^ b once, and all else follows from that.
    assert re.findall(r"^a\.c:\d+: value leak", output, re.MULTILINE) == ["a.c:5: value leak"]
    assert "in the macro BARE of a.c:1" in output
    assert "also leaks at a.c:6, a.c:3" in output
    options = {"name": "a.c", "build": 'flags = ["-O2"]', "inputs": {"x": INPUTS["x"]}}
    _, output = leaksim(source, "run", "--model", "hw", "--all", **options)
    assert re.findall(r"inlined in f at a\.c:(\d)", output) == ["7", "8"]


def test_many_causes_are_short_and_each_can_be_explained_by_its_name(leaksim):
    source = HEAD + "f:\n" + "".join(f"mov r{n}, r0\nmov r{n}, r1\n" for n in range(4, 9)) + "bx lr\n"
    _, output = leaksim(source, "run", "--model", "hd")
    assert "cancels" not in output
    assert output.count("fix: ") == 1
    _, output = leaksim(source, "explain", re.findall(r"\[(transition\S*)\]", output)[2], "--model", "hd")
    assert output.startswith("src/a.S:8: leak: ")
    assert "the last mask cancels here" in output


@pytest.mark.parametrize("command", ["run", "explain"])
def test_hostile_text_stays_text(leaksim, monkeypatch, command):
    monkeypatch.setenv("FORCE_COLOR", "1")
    source = SMALL.replace("mov r4, r1", '"[red]g[/]": mov r4, r1 /* [/bold] \x1b]0;t\x07 \u202e \x9b2J */')
    inputs = {'"[b]\\u001b[2J"': INPUTS["x"]}
    _, output = leaksim(source, command, "--model", "hd", name="[i]/a.S", inputs=inputs)
    plain = re.sub(r"\x1b\[[\d;]*m", "", output)
    assert plain != output
    assert plain.replace("\n", "").isprintable()
    for text in (r"[/bold] \x1b]0;t\x07 \u202e \x9b2J", r"[b]\x1b[2J.share0", "[i]/a.S:3"):
        assert text in plain
