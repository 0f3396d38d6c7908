"""What a compiler did is told from what the source says."""

import pytest
from support.firmware import gcc_for

import leaksim

SCENARIO = """\
entry = "f"
args = ["z", "x", "y", "*r"]
buffers.z = 8
inputs.x = {{ role = "secret", bytes = 4, shares = 2 }}
inputs.y = {{ role = "secret", bytes = 4, shares = 2 }}
inputs.r = {{ role = "random", bytes = 4 }}
[build]
sources = ["a.c"]
core = "{core}"
flags = ["{level}"]
{compiler}
"""
HEAD = "void f(unsigned *z, const unsigned *x, const unsigned *y, unsigned r) {\n"
KEEP = '#define KEEP(v) __asm__ volatile("" : "+r"(v))\n'


def causes(folder, body, *, core="cortex-m4", level="-O2", gcc=False, model="hw"):
    (folder / "a.c").write_text(f"{KEEP}{HEAD}{body}\n}}\n")
    compiler = f'compiler = "{gcc_for(core)[0]}"' if gcc else ""
    (folder / "s.toml").write_text(SCENARIO.format(core=core, level=level, compiler=compiler))
    return leaksim.run(folder / "s.toml", model=model, traces=4096, jobs=1, budget=0).causes


@pytest.mark.parametrize(("core", "gcc"), [("cortex-m4", True), ("rv32", False)])
@pytest.mark.parametrize(
    "body",
    [
        "z[1] = ((r ^ (x[0] & y[1])) ^ (x[1] & y[0])) ^ (x[1] & y[1]);",
        "unsigned t = r ^ (x[0] & y[1]);\nt ^= x[1] & y[0];\nt ^= x[1] & y[1];\nz[1] = t;",
    ],
)
def test_a_sum_that_is_right_as_written_blames_the_compiler(tmp_path, body, core, gcc):
    first, *_ = causes(tmp_path, f"{body}\nz[0] = (x[0] & y[0]) ^ r;", core=core, gcc=gcc)
    assert "the compiler regrouped" in first.summary
    assert "barrier" in first.fix


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_a_sum_that_is_wrong_as_written_does_not(tmp_path, level):
    body = "unsigned t = (x[0] & y[1]) ^ (x[1] & y[0]);\nKEEP(t);\nz[1] = t ^ r;"
    (cause,) = causes(tmp_path, body, level=level)
    assert cause.site.location.line == 3
    assert "compiler" not in " ".join((cause.summary, *cause.notes))
    assert "the mask comes only later, at a.c:5" in cause.notes[0]


@pytest.mark.parametrize("core", ["cortex-m4", "rv32"])
def test_a_spill_is_told_from_a_store_of_the_source(tmp_path, core):
    names = [f"r{n}" for n in (*range(13), 14)] if core != "rv32" else [f"x{n}" for n in (1, *range(5, 32))]
    clobber = f'__asm__ volatile("" ::: {", ".join(f"{chr(34)}{name}{chr(34)}" for name in names)});'
    body = "unsigned a = x[0];\nKEEP(a);\nKEEP(r);\nunsigned b = x[1];\nKEEP(b);"
    body += f"\n{clobber}\nz[0] = a;\nz[1] = b;"
    found = causes(tmp_path, body, core=core, model=core)
    on_the_stack = [cause for cause in found if "sp" in cause.site.instruction.partition(",")[2]]
    assert on_the_stack
    assert [cause for cause in found if "through a compiler's spill" in cause.summary] == on_the_stack


def test_a_local_array_is_no_spill(tmp_path):
    body = "volatile unsigned a[2];\na[0] = x[0];\na[0] = x[1];\nz[0] = a[0];"
    found = causes(tmp_path, body, model="hd")
    assert any("sp" in cause.site.instruction for cause in found)
    assert "compiler's spill" not in repr(found)


def test_a_table_without_an_output_mask_is_named(tmp_path):
    fill = "for (unsigned i = 0; i < 4; i++) table[i ^ (x[1] & 3)] = i * 5;"
    (cause,) = causes(tmp_path, f"static volatile char table[4];\n{fill}\nz[0] = table[x[0] & 3];", gcc=True)
    assert "[x.share0 & 0x3] is unmasked" in cause.summary
    assert "table's entries" in cause.fix


def test_a_leak_in_code_without_source_names_its_call(tmp_path):
    copy = '__asm__(".section .text.copy; .thumb_func; copy: ldr r2, [r0]; ldr r2, [r0, #4]; bx lr; .text");'
    body = f"void copy(const unsigned *);\ncopy(x);\nz[0] = r;\n}}\n{copy}\nvoid g(void) {{"
    (cause,) = causes(tmp_path, body, model="hd")
    assert "called from a.c:4, x.share0 meets x.share1" in cause.summary


def test_a_macro_counts_once_after_a_condition_or_an_assignment(tmp_path):
    macro = "#define BARE(v) ({ \\\n unsigned t = v[0] ^ v[1]; KEEP(t); t; })"
    (cause,) = causes(tmp_path, f"{macro}\nz[0] = BARE(x);\nif (z) BARE(y);")
    assert "in the macro BARE of " in cause.summary
    assert cause.notes[-1] == "#define BARE(v) ({ unsigned t = v[0] ^ v[1]; KEEP(t); t; })"
