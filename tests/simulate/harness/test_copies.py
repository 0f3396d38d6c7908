"""A window covers what the compiler made of its functions, and each of its parts must open."""

import re
import subprocess

import pytest
from support.firmware import build_elf, compile_object, function, gcc_for, tool
from support.running import found, run_lines, scenario_text, write_scenario

import leaksim
from leaksim.cli.main import main
from leaksim.target.toolchain.programs import find_zig

X = '[inputs.x]\nrole = "secret"\nbytes = 4\nshares = 2\nat = "x"\n'
HEAD = """unsigned x[2]; volatile unsigned out; volatile int zero;
#define TOUCH() (out = ((volatile unsigned *)x)[0], out = 0, out = ((volatile unsigned *)x)[1])
#define UNMASK() (out = ((volatile unsigned *)x)[0] ^ ((volatile unsigned *)x)[1])
__attribute__((noinline)) void helper(void) { UNMASK(); }
"""
POINTER = "void (*volatile pointer)(int) = gadget;\n"
INLINE = "__attribute__((always_inline)) inline"


def run(folder, source, window='function = "gadget"', core="cortex-m4", flags=("-O2",), **build):
    elf = build_elf(folder, HEAD + source, core, suffix=".c", flags=flags, keep=["x"], **build)
    path = folder / "window.toml"
    path.write_text(scenario_text({}, f"{X}[window]\n{window}\n"))
    return leaksim.run(path, elf=elf, model="hw", traces=4096, jobs=1)


def gadget(body):
    return f"static {INLINE} void gadget(int last) {{ TOUCH(); if (last) {body}; }}\n"


@pytest.mark.slow
@pytest.mark.parametrize("core", ["cortex-m4", "rv32"])
@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        (gadget("UNMASK()") + POINTER + "void f(void) { pointer(0); gadget(1); out = 1; }", "leaking"),
        (gadget("helper()") + POINTER + "void f(void) { pointer(0); gadget(1); out = 1; }", "leaking"),
        (gadget("helper()") + POINTER + "void f(void) { pointer(0); gadget(1); }", "leaking"),
        (gadget("UNMASK()") + "void f(void) { gadget(1); }", "leaking"),
        (gadget("helper()") + "void f(void) { UNMASK(); gadget(zero); helper(); UNMASK(); }", "clean"),
    ],
    ids=["inlined", "its call", "its tail call", "without a symbol", "code around it"],
)
def test_inlined_copies(tmp_path, core, source, verdict):
    assert run(tmp_path, source, core=core).verdict == verdict


@pytest.mark.slow
@pytest.mark.parametrize("window", ['function = "gadget"', 'start = "gadget"'])
@pytest.mark.parametrize("linkage", ["", "static"])
def test_clones(tmp_path, window, linkage):
    source = (
        f"{linkage} __attribute__((noinline)) void gadget(int last) {{\n"
        "    for (int i = 0; i < 4; i++) { if (last) UNMASK(); else TOUCH(); } }\n"
        f"void f(void) {{ for (int i = 0; i < 10; i++) gadget(1); {'' if linkage else 'gadget(zero);'} }}"
    )
    report = run(tmp_path, source, window, flags=["-O3"], compiler=gcc_for("cortex-m4"))
    assert {finding.site.location.function for finding in report.findings} == {"gadget"}


@pytest.mark.slow
@pytest.mark.parametrize(("last", "doubts"), [(1, ["unknown-inlining"]), (0, [])])
def test_without_debug_information_a_leak_outside_may_be_a_copy(tmp_path, last, doubts):
    source = gadget("UNMASK()") + POINTER + f"void f(void) {{ pointer(0); gadget({last}); }}"
    report = run(tmp_path, source, flags=["-O2", "-g0"])
    assert ([doubt.kind for doubt in report.doubts], report.findings) == (doubts, ())


@pytest.mark.slow
def test_nor_does_split_debug_information_tell(tmp_path):
    source = gadget("UNMASK()") + POINTER + "void f(void) { pointer(0); gadget(1); }"
    report = run(tmp_path, source, flags=["-O2", "-gsplit-dwarf"], compiler=gcc_for("cortex-m4"))
    assert [notice.kind for notice in (*report.doubts, *report.warnings)] == [
        "unknown-inlining",
        "debug-information",
    ]


@pytest.mark.slow
def test_nor_a_unit_without_it_that_includes_the_header(tmp_path):
    macros = "".join(re.findall("#define.*\n", HEAD))
    (tmp_path / "g.h").write_text(
        f"extern unsigned x[2]; static volatile int out;\n{macros}{gadget('UNMASK()')}"
    )
    other = compile_object(tmp_path, '#include "g.h"\nvoid g(void) { gadget(1); }', suffix=".c", name="g")
    subprocess.run([tool("arm-none-eabi-objcopy"), "--strip-debug", other], check=True)
    source = f'#include "g.h"\nunsigned x[2]; void g(void); {POINTER} void f(void) {{ pointer(0); g(); }}'
    (tmp_path / "f.c").write_text(source)
    build = 'build = { sources = ["f.c", "g.o"], core = "cortex-m4", flags = ["-mfloat-abi=soft"] }'
    (path := tmp_path / "s.toml").write_text(scenario_text({}, f'{build}\nwindow.function = "gadget"\n{X}'))
    report = leaksim.run(path, model="hw", traces=4096, jobs=1)
    assert [doubt.kind for doubt in report.doubts] == ["unknown-inlining"]


LIBRARY = (
    HEAD.replace("unsigned x[2];", "extern unsigned x[2];")
    + "void gadget(int last) { TOUCH(); if (last) helper(); }"
)
CALLER = f"unsigned x[2]; void gadget(int); {POINTER} void f(void) {{ pointer(0); gadget(1); }}"
WHOLE = HEAD + gadget("UNMASK()") + POINTER + "void f(void) { pointer(0); gadget(1); }"
HIDDEN = ("inconclusive", ["unknown-inlining"])


def doubts_of(folder, sources, commands, window='function = "gadget"', **options):
    """Each command is for GCC, or for Clang or lld if it starts with that name. The last one links."""
    for name, text in sources.items():
        (folder / name).write_text(text)
    for first, *words in map(str.split, commands):
        gcc = [*gcc_for("cortex-m4"), "-mthumb", "-mcpu=cortex-m4", "-O2", "-nostdlib", first]
        clang = [find_zig(), "clang", "--target=arm-none-eabi", "-mcpu=cortex-m4", "-O2"]
        program = {"clang": clang, "lld": [find_zig(), "ld.lld", "--export-dynamic"]}.get(first, gcc)
        subprocess.run([*program, *words], cwd=folder, check=True)
    (path := folder / "s.toml").write_text(scenario_text({}, f'elf = "a.out"\nwindow.{window}\n{X}'))
    report = leaksim.run(path, **{"model": "hw", "traces": 4096, "jobs": 1, **options})
    return report.verdict, [doubt.kind for doubt in report.doubts]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commands", "window"),
    [
        (["-S w.c", "-g w.s -e f"], "function"),
        (["-S both.c", "-g both.s -e f -Wl,-x"], "function"),
        (["clang -S w.c", "clang -g -c w.s", "lld w.o -e f"], "function"),
        (["-flto -g -c g.c", "-flto -c m.c", "-flto -g0 g.o m.o -e f -u x -u gadget"], "function"),
        (["clang -flto -g -c g.c", "clang -flto -c m.c", "lld g.o m.o -e f"], "function"),
        (["clang -flto=thin -c g.c", "clang -flto=thin -g -c m.c", "lld g.o m.o -e f"], "function"),
        (["-g0 late.c -e f"], "start"),
    ],
    ids=["reassembled", "and stripped", "by Clang", "GCC's LTO", "its caller", "itself", "a start"],
)
def test_builds_that_hide_a_copy(tmp_path, commands, window):
    late = WHOLE.replace("pointer(0); gadget(1);", "gadget(1); pointer(0);")
    sources = {"w.c": WHOLE, "late.c": late, "g.c": LIBRARY, "m.c": CALLER, "both.c": LIBRARY + CALLER}
    assert doubts_of(tmp_path, sources, commands, f'{window} = "gadget"') == HIDDEN


@pytest.mark.slow
def test_compiler_output_that_names_no_source(tmp_path):
    (tmp_path / "w.c").write_text(WHOLE)
    compile_ = [*gcc_for("cortex-m4"), "-mthumb", "-mcpu=cortex-m4", "-O2", "-S", "-o", "-", "w.c"]
    output = subprocess.run(compile_, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert doubts_of(tmp_path, {"w.s": re.sub(r"\.file.*", "", output)}, ["-g w.s -e f"]) == HIDDEN


@pytest.mark.slow
def test_a_copy_that_is_merged_with_its_callers_code(tmp_path):
    source = gadget("UNMASK()") + "void f(void) {\n if (zero) { out = 3; UNMASK(); }\n else gadget(1); }"
    report = run(tmp_path, source)
    assert [doubt.kind for doubt in report.doubts] == ["merged-copy"]
    report = run(tmp_path, gadget("UNMASK()") + "void f(void) { gadget(0); UNMASK(); }")
    assert (report.verdict, [notice.kind for notice in report.warnings]) == ("clean", ["merged-copy"])


@pytest.mark.slow
def test_merged_code_that_only_passes_on_what_the_caller_unmasked(tmp_path):
    body = "gadget(0);\n unsigned k = x[0] ^ x[1];\n out = k;\n if (zero)\n out = k + 1;\n else\n out = k;"
    report = run(tmp_path, gadget("UNMASK()") + f"void f(void) {{ {body} }}")
    assert (report.verdict, [notice.kind for notice in report.warnings]) == ("clean", ["merged-copy"])


@pytest.mark.slow
def test_a_function_that_is_given_by_its_address_has_copies_too(tmp_path):
    link = "-g0 w.c -e f -Wl,--section-start=.g=0x100000"
    source = WHOLE.replace("void gadget", '__attribute__((section(".g"))) void gadget')
    assert doubts_of(tmp_path, {"w.c": source}, [link], "function = 0x100000") == HIDDEN


@pytest.mark.slow
def test_a_clone_whose_symbol_was_stripped(tmp_path):
    source = f"""{HEAD}__attribute__((noinline)) void gadget(int last) {{
        for (int i = 0; i < 4; i++) {{ if (last) UNMASK(); else TOUCH(); }} }}
    void f(void) {{ for (int i = 0; i < 10; i++) gadget(1); gadget(zero); }}"""
    source = source.replace("__attribute__((noinline)) void helper", "static void helper")
    link = "-O3 -g w.c -e f -Wl,-x -Ttext=0x8000000 -Tdata=0x20000000"
    assert doubts_of(tmp_path, {"w.c": source}, [link]) == HIDDEN


@pytest.mark.slow
def test_a_hidden_copy_is_tested_at_the_order_of_the_run(tmp_path):
    # In the window, the two shares lie further apart than the span.
    source = f"""{HEAD}static inline void gadget(int n) {{ out = ((volatile unsigned *)x)[n]; }} {POINTER}
    __attribute__((noipa)) void pad(void) {{ for (int n = 0; n < 8; n++) zero; }}
    void f(void) {{ pointer(0); pad(); pointer(1); pad(); gadget(0); gadget(1); }}"""
    window = 'function = ["gadget", "pad"]'
    verdicts = [
        doubts_of(tmp_path, {"w.c": source}, ["-g0 w.c -e f"], window, order=order, span=8, traces=16384)
        for order in (1, 2)
    ]
    assert verdicts == [("clean", []), HIDDEN]


@pytest.mark.slow
@pytest.mark.parametrize("link", ["-g m.o g.o -e f", "lld m.o g.o -e f"])
def test_assembly_has_no_copies(tmp_path, link):
    sources = {
        "m.c": f"{HEAD}void gadget(unsigned *); void f(void) {{ gadget(x); UNMASK(); }}",
        "g.s": function("ldrd r2, r3, [r0]", name="gadget"),
    }
    for flag in ("-g", "-g0"):
        commands = ["-g -c m.c", f"clang {flag} -c g.s", link]
        assert doubts_of(tmp_path, sources, commands) == ("clean", [])


@pytest.mark.slow
@pytest.mark.parametrize("calls", ["gadget<int>(0); pointer(1);", "gadget<char>(1); pointer(0);"])
def test_a_source_name_covers_mangled_bodies_and_instances(tmp_path, calls):
    source = f"{HEAD}template <class T> {gadget('UNMASK()')}{POINTER.replace('gadget', 'gadget<long>')}"
    (tmp_path / "f.cpp").write_text(f'{source}extern "C" void f(void) {{ {calls} }}')
    flags = ["-mthumb", "-mcpu=cortex-m4", "-O2", "-g", "-fno-exceptions", "-nostdlib", "-e", "f"]
    subprocess.run([*gcc_for("cortex-m4"), *flags, "f.cpp", "-o", "f.elf"], cwd=tmp_path, check=True)
    (path := tmp_path / "s.toml").write_text(
        scenario_text({}, f'elf = "f.elf"\nwindow.function = "gadget"\n{X}')
    )
    assert leaksim.run(path, model="hw", traces=4096, jobs=1).verdict == "leaking"


PARTS = [
    "push {lr}; ldr r3, =flags; str r3, [r3]; bl g; tst r2, #63; it eq; bleq rare; pop {pc}",
    ".globl g; .type g, %function; g: mov r4, r0; mov r5, r1; bx lr",
    ".globl rare; .type rare, %function; rare: nop; bx lr",
    ".globl never; .type never, %function; never: eor r4, r0, r1",
]


@pytest.mark.parametrize(
    ("window", "shut"),
    [
        ('function = ["g", "never"]', "'never'"),
        ('start = ["g", "never"]', "'never'"),
        ('start = [{ write = "flags" }, { write = "flags+4" }]', "'the write to flags+4'"),
        ('function = ["g", "rare"]\nstop = "g+4"', "'rare'"),
        ('function = ["g", "rare"]', None),
    ],
)
def test_each_part_must_open(tmp_path, window, shut):
    inputs = {"x": ("secret", "r0 r1"), "m": ("random", "r2")}
    options = {"data": ".globl flags; flags: .space 8", "model": "hw", "traces": 4096}
    report = run_lines(tmp_path, PARTS, inputs, extra=f"[window]\n{window}", **options)
    messages = [doubt.message for doubt in report.doubts if doubt.kind == "unopened-window"]
    assert (found(report), [f"at {shut}," in message for message in messages]) == (set(), [True] * bool(shut))


@pytest.mark.parametrize(
    ("window", "is_missed"),
    [
        ('stop = "never"', True),
        ('start = "g"\nstop = "f"', True),
        ('stop = { write = "flags+4" }', True),
        ('stop = ["rare", "never"]', True),
        ('start = { write = "flags" }\nstop = "rare"', False),
        ('function = "g"\nstop = "f+10"', False),
    ],
)
def test_each_stop_must_follow_a_start(tmp_path, window, is_missed):
    inputs = {"x": ("secret", "r0 r1"), "m": ("random", "r2")}
    options = {"data": ".globl flags; flags: .space 8", "model": "hw", "traces": 4096}
    report = run_lines(tmp_path, PARTS, inputs, extra=f"[window]\n{window}", **options)
    assert ("unclosed-window" in [doubt.kind for doubt in report.doubts]) == is_missed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "more", "warnings"),
    [(INLINE, "", ["inlined-stop"]), ("__attribute__((noinline))", '[stubs]\ndone = "skip"', [])],
    ids=["inlined", "a stub in a tail call"],
)
def test_a_stop_that_ran_without_closing_the_window(tmp_path, kind, more, warnings):
    source = f"static {kind} void done(void) {{ zero = 0; }} void (*volatile pointer)(void) = done;"
    report = run(
        tmp_path, source + "void f(void) { out = !pointer; TOUCH(); done(); }", f'stop = "done"\n{more}'
    )
    assert (report.verdict, [notice.kind for notice in report.warnings]) == ("clean", warnings)


def test_stubbed_functions_open_and_close_the_window(tmp_path):
    lines = [
        "push {lr}; eor r6, r0, r1; bl high; mov r4, r0; eor r5, r1, r0; bl low; eor r7, r0, r1; pop {pc}",
        *(f".globl {name}; .type {name}, %function; {name}: udf #0" for name in ("high", "low")),
    ]
    extra = 'window = { start = "high", stop = "low" }\nstubs = { high = "skip", low = "skip" }'
    report = run_lines(tmp_path, lines, {"x": ("secret", "r0 r1")}, extra=extra, model="hw", traces=4096)
    (finding,) = report.findings
    assert "r5" in finding.site.instruction


@pytest.mark.slow
def test_assembly_beside_c_that_has_no_code(tmp_path):
    body = function("push {lr}; ldr r0, =x; bl gadget; eor r0, r2, r3; pop {pc}")
    data = ".data; .globl x; x: .space 8\n"
    sources = {"a.s": body + function("ldrd r2, r3, [r0]", name="gadget") + data, "empty.c": ""}
    assert doubts_of(tmp_path, sources, ["-g a.s empty.c -e f"]) == ("clean", [])


def test_triggers_stay_devices_while_the_window_is_audited(tmp_path):
    lines = ["ldr r3, =0x48000018; str r3, [r3]", "mov r4, r0", "str r3, [r3, #4]", "mov r5, r1"]
    window = "window.start = [{ write = 0x48000018 }, { write = 0x4800001c }]"
    path = write_scenario(tmp_path, lines, {"x": ("secret", "r0 r1")}, extra=window)
    assert (main(["check", str(path)]), leaksim.run(path, model="hw", traces=4096).verdict) == (0, "clean")
