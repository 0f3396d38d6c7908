"""The line of a macro's body. Expected lines are counted in the source."""

import pytest
from support.firmware import gcc_for
from support.running import scenario_text
from support.schemas import valid_sarif

import leaksim
from leaksim.report.markdown import to_markdown
from leaksim.report.sarif import to_sarif
from leaksim.report.terminal import render
from leaksim.results.json_report import as_data, to_json
from leaksim.results.reading import read_review
from leaksim.target.source.macro_bodies import Bodies

SOURCE = """\
.syntax unified; .thumb; .globl f; .type f, %function
.macro put op, to, from
    \\op \\to, \\from   @ mov r0, r0; mov r1, r1
.endm
.macro both to, twice
    mov \\to, r0
    .if \\twice
    mov \\to, r1
    mov \\to, r0
    .endif
    /* mov r0, r0
       mov r1, r1 */
    .irp i, 1, 0
    put mov, \\to, r\\i
    .endr
.endm
f:  both r4, 0
    both r5, 1
    bx lr
"""


@pytest.mark.parametrize("gcc", [False, True])
def test_findings_have_their_line_in_the_body(tmp_path, monkeypatch, gcc):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.S").write_text(SOURCE)
    compiler = f'compiler = "{gcc_for("cortex-m4")[0]}"' if gcc else ""
    build = f'[build]\nsources = ["a.S"]\ncore = "cortex-m4"\n{compiler}\n'
    (tmp_path / "s.toml").write_text(scenario_text({"x": ("secret", "r0 r1")}, build))
    report = leaksim.run("s.toml", model="hd", traces=4096, jobs=1)
    lines = [(f["line"], f["macro_body"]["line"]) for f in as_data(report)["findings"]]
    assert lines == [(17, 3), (17, 3), (18, 8), (18, 9), (18, 3), (18, 3)]
    text = "\n".join(line.plain for line in render(report))
    assert "| from a.S:8:  mov \\to, r1" in text
    assert "from a.S:18, in a macro at line 6 (mov r5, r0)" in text
    review = leaksim.Review((report,))
    assert r"| `a.S:18`, in a macro at `a.S:8: mov \to, r1` |" in to_markdown(review)
    (tmp_path / "r.sarif").write_text(to_sarif(review))
    results = valid_sarif(tmp_path / "r.sarif")["results"]
    (result,) = (each for each in results if r"in a macro at a.S:8: mov \to, r1" in each["message"]["text"])
    places = [each["physicalLocation"] for each in (*result["locations"], *result["relatedLocations"])]
    assert [place["region"]["startLine"] for place in places] == [18, 18, 8, 6]
    assert "[macro body](2)" in result["message"]["text"]
    (tmp_path / "r.json").write_text(to_json(report))
    assert read_review(tmp_path / "r.json").findings[2].site.macro_body.line == 8


def test_an_included_file_may_use_the_macros_of_its_includer(tmp_path):
    macros, uses = SOURCE.split("f:  ")
    (tmp_path / "a.S").write_text(f'{macros}#include "uses.inc"\n')
    (tmp_path / "uses.inc").write_text(f"f: {uses}")
    build = '[build]\nsources = ["a.S"]\ncore = "cortex-m4"\n'
    (tmp_path / "s.toml").write_text(scenario_text({"x": ("secret", "r0 r1")}, build))
    sites = [f.site for f in leaksim.run(tmp_path / "s.toml", model="hd", traces=4096, jobs=1).findings]
    assert {(site.location.file, site.macro_body.file) for site in sites} == {("uses.inc", "a.S")}
    assert [site.macro_body.line for site in sites] == [3, 3, 8, 9, 3, 3]


@pytest.mark.parametrize(
    ("source", "mnemonics", "lines"),
    [
        (".macro m|nop|.if A|mov|.else|mov|.endif|nop|.endm|m", "nop mov nop", [2, None, 8]),
        (".macro m|.if A|mov|.elseif B|mov|mov|.endif|.endm|m", "mov mov", [5, 6]),
        # A move with a shift is printed as a shift, so the mnemonic must not pick the branch.
        (".macro m|.if A|mov r0, r1, lsl 1|.else|lsl r0, r1, 2|.endif|.endm|m", "lsl", [None]),
        (".macro m|.if A|i = 1|mov|.else|mov|.endif|.endm|m", "mov", [None]),
        (".macro m|.if A|li a0, N|.else|lui|addi|.endif|.endm|m", "lui addi", [None] * 2),
        ("#include <x.h>|.macro m|.if A|two|.else|mov|mov|.endif|.endm|m", "mov mov", [None] * 2),
        (".macro m n|.rept \\n|mov|.endr|eor|.endm|m 2", "mov mov eor.w", [3, 3, 5]),
        (".macro m n|.rept \\n|mov|.endr|mov|.endm|m 1 + 1", "mov mov", [None] * 2),
        (".macro m|mov|eor|.endm|m", "eor mov", [None] * 2),
        (".macro m|mov|.word 0|mov|.endm|m", "mov mov mov", [None] * 3),
        (".macro m|mov|m|.endm|m", "mov", [None]),
        ("#if A|.macro m|mov|.endm|#else|.macro m|mov|.endm|#endif|m", "mov", [None]),
        ("#if A|.macro m|mov|.endm|#else|#include <m.h>|#endif|m", "mov", [None]),
        (".macro m|mov|.endm|m; m", "mov mov", None),
        (".macro m|mov|.endm|.rept 2|m", "mov mov", None),
        (".macro m|mov|.endm|.purgem m|m", "mov", None),
    ],
)
def test_a_line_is_given_only_where_it_is_certain(tmp_path, source, mnemonics, lines):
    (tmp_path / "a.S").write_text(source.replace("|", "\n"))
    bodies, call = Bodies(tmp_path / "a.S", "a.S"), source.count("|") + 1
    found = bodies.lines(call, mnemonics.split()) if bodies.is_call(call) else None
    assert (found and [where and where.line for where in found]) == lines
