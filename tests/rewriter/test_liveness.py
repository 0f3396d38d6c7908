"""Random compiled code must expand to the same bytes, and do without what is taken for dead."""

import pytest
from support.firmware import gcc_for
from support.plain_unicorn import compute_the_same
from support.random_c import TARGETS, WORDS, _libgcc, source_of

from leaksim.base.cores import core_named
from leaksim.rewriter.effects import NZCV, mask_of
from leaksim.rewriter.flow import FlowGraph, Outside
from leaksim.rewriter.isa.arm import ArmIsa
from leaksim.rewriter.isa.base import Reserved
from leaksim.rewriter.isa.riscv import RiscvIsa
from leaksim.rewriter.listing import Line, liveness
from leaksim.rewriter.program import Assembly
from leaksim.target.toolchain.spec import Build


def spoil_what_is_dead(folder, name, compiler, level, source):
    """Code grows by half or more, so that branches, tables and literals go out of reach."""
    target, core = TARGETS[name], core_named(TARGETS[name].core)
    (folder / "random.c").write_text(source)
    flags = (*level.split(), "-fwrapv", *getattr(target, compiler).split(), *_libgcc(target))
    command = gcc_for(target.core) if compiler == "gcc" else None
    assembly = Assembly(Build((folder / "random.c",), core, ("f", "io"), flags, compiler=command), folder)
    assert not assembly.left_alone
    graph = FlowGraph(assembly.units, core, Outside({"f": 0, "leaf": 0}, {"f": 0}, True, ()))
    entry, spoilt = assembly.original.symbols["f"].address & ~3, 0
    isas = {
        t: ArmIsa(core, entry, t, Reserved()) if core.is_arm else RiscvIsa(core, entry, Reserved())
        for t in (False, True)
    }
    for block in (block for block in graph.blocks if not block.function.frozen):
        isa, lines = isas[block.function.thumb], []
        for n, (line, live) in enumerate(
            zip(block.lines, liveness(block.lines, block.live_out), strict=False)
        ):
            dead = [isa.name(r) for r in isa.pool if len(r) == 1 and not mask_of(r) & live]
            texts = [isa.move(isa.registers_in(name)[0], (isa.sp,)) for name in dead]
            texts += ["cmp r0, r1"] * (core.is_arm and not live & NZCV)
            added = [Line(isa.idle(text), line.origin, True) for text in texts if n % 8 == 0]
            lines += [*added, line]
            spoilt += len(added)
        block.lines = lines
    assert spoilt > 5
    how = {"pointers": 0, "results": 0, "data": [("io", 4 * WORDS)]}
    assert compute_the_same(assembly.original.path, assembly.build().path, "f", **how)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "compiler", "level"),
    [("m0", "gcc", "-O2"), ("m4", "clang", "-Os"), ("a8", "gcc", "-O3"), ("rv32", "clang", "-O2")],
)
def test_dead_registers_do_not_matter(tmp_path, name, compiler, level):
    spoil_what_is_dead(tmp_path, name, compiler, level, source_of(7, 1, False, []))


CALLS = f"""unsigned io[{WORDS}];
static __attribute__((noinline, noclone)) void leaf(unsigned *p) {{ p[0] ^= p[1]; }}
static __attribute__((noinline)) void inner(unsigned *p) {{
    unsigned kept = p[2] * p[3], other = p[0] * p[1];
    leaf(p);
    BODY
    p[4] += kept;
}}
void f(void) {{
    unsigned a = io[5] * io[0], b = io[6] * io[1], c = io[7] * io[4];
    inner(io);
    io[7] = a, io[8] = b, io[9] = c;
}}
"""
SWITCH = "".join(f"case {n}: p[{n + 10}] {sign}= other; break; " for n, sign in enumerate("+-*^|&"))
FAR_EXIT = 'for (;;) asm goto("tst %0, %1; bne 1f; bl %l2; 1:" :: "l"(p[6]++), "l"(1) : "cc" : out); out:'
"""As GCC leaves a loop of more than 2 KB."""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags", "body"),
    [
        ("rv32", "-Os -msave-restore", ""),
        ("m4", "-O2 -mlong-calls", ""),
        ("m0", "-Os", f"switch (p[0] & 7) {{ {SWITCH} }}"),
        ("m0", "-Os", FAR_EXIT),
    ],
    ids=["register-saving helper", "long call", "switch helper", "jump by bl"],
)
def test_calls_that_the_abi_does_not_describe(tmp_path, name, flags, body):
    spoil_what_is_dead(tmp_path, name, "gcc", flags, CALLS.replace("BODY", body))
