"""What `hil firmware` cannot put on a board, and what it says then."""

import pytest
from support import board_scopes
from support.board import SWAP, X, record, scenario_of, wrap
from support.firmware import build_elf, function

import leaksim
from leaksim.base.errors import LeaksimError
from leaksim.target.scenario.flags import Flags


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("mul a0, a0, a1", r"(?s)f\.S:1.*runs rv32i alone"),
        (".word 0x02b50533", r"lacks 'mul a0, a0, a1' at f\b"),
        (".word 0x40b57533", r"lacks 'andn a0, a0, a1'"),
        (".option rvc\nmv a0, a1", r"lacks the compressed 'mv a0, a1' at f \(f\.S:2\)"),
    ],
)
def test_the_neorv32_refuses_instructions_that_it_lacks(tmp_path, body, message):
    with pytest.raises(LeaksimError, match=message):
        wrap(tmp_path / "board", scenario_of(tmp_path, body, {"x": ("secret", "a0 a1")}, "rv32"), "neorv32")
    assert not (tmp_path / "board").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (
            "memory = [{ address = 0x60000000, size = 16 }]",
            "needs 0x60000000 to 0x6000000f, and stm32f3 offers",
        ),
        ("buffers.large = 40000", r"needs [\d,]+ bytes of RAM.* 40,448 of buffers"),
        ("globals.fixed = 2", "writes to fixed, which is read-only on a board"),
    ],
)
def test_what_a_board_cannot_do_is_refused_with_the_reason(tmp_path, extra, message):
    source = scenario_of(
        tmp_path, SWAP, X, extra=extra, data=".section .rodata\n.globl fixed\nfixed: .word 1"
    )
    with pytest.raises(LeaksimError, match=message):
        wrap(tmp_path / "board", source, "stm32f3")


def test_code_that_keeps_a_register_across_a_stub_is_refused(tmp_path):
    body = "push {lr}\nmov r1, r0\nmov r2, r0\nmov r3, r0\nbl draw\nadd r0, r1, r2\nadd r0, r3\npop {lr}"
    extra = 'stubs.draw = "random"\noutputs.y = { bytes = 4, at = "r0" }'
    with pytest.raises(LeaksimError, match="keeps a value across a stub"):
        wrap(tmp_path / "board", scenario_of(tmp_path, body, {"x": ("secret", "r0")}, extra=extra), "stm32f3")


def test_files_that_do_not_fit_say_what_to_do(tmp_path):
    flags = Flags(entry="f", secret=["x=r0,r1"])
    with pytest.raises(LeaksimError, match=r"where the board boots\. Link it at 0x08000400"):
        wrap(tmp_path / "board", build_elf(tmp_path, function(SWAP)), "stm32f3", flags=flags)
    with pytest.raises(LeaksimError, match="The boards for it are neorv32, qemu-rv32"):
        wrap(tmp_path / "board", "swap-leaky-rv32", "stm32f3")
    scenario = wrap(tmp_path / "board", "swap-leaky-m4", "stm32f3")
    with pytest.raises(LeaksimError, match="has a harness already"):
        wrap(tmp_path / "again", scenario, "stm32f3")
    (tmp_path / "scenario.toml").write_text("mine")
    with pytest.raises(LeaksimError, match="leaksim did not write it"):
        wrap(tmp_path, "swap-leaky-m4", "stm32f3")
    assert (tmp_path / "scenario.toml").read_text() == "mine"


@pytest.mark.slow
def test_a_trace_that_runs_out_of_randomness_stops_the_run(tmp_path, monkeypatch):
    """It draws again only for one value of p, which no trial run meets."""
    body = "push {r4, lr}\nmov r4, r2\nbl draw\ncmp r4, #77\nit eq\nbleq draw\npop {r4, lr}"
    source = scenario_of(tmp_path, body, {**X, "p": ("public", "r2")}, extra='stubs.draw = "random"')
    order = {"hold": {"p": bytes([77, 0, 0, 0])}}
    with pytest.raises(LeaksimError, match="more --random-words"):
        record(
            wrap(tmp_path / "board", source, "stm32f3"),
            tmp_path / "c.npz",
            order=order,
            scope=board_scopes.install(monkeypatch, object()),
        )
    scenario = wrap(tmp_path / "board", source, "stm32f3", random_words=2)
    assert leaksim.trace(scenario, traces=2, **order).inputs["draw-results"].shape == (2, 8)


@pytest.mark.parametrize(
    ("board", "body", "message"),
    [
        ("sam4s", ".fpu fpv4-sp-d16\nvmov s0, r0", r"has no FPU, and lacks 'vmov s0, r0' at f \(f\.S:2\)"),
        ("stm32f0", "eor r2, r0, r1, lsl #1", r"(?s)f\.S:1.*stm32f0 runs ARMv6-M alone"),
    ],
)
def test_a_lesser_chip_refuses_instructions_that_it_lacks(tmp_path, board, body, message):
    with pytest.raises(LeaksimError, match=message):
        wrap(tmp_path / "board", scenario_of(tmp_path, body, X), board)


@pytest.mark.slow
@pytest.mark.parametrize(("board", "core"), [("stm32f3", "cortex-m4"), ("neorv32", "rv32")])
def test_thread_local_variables_are_refused(tmp_path, board, core):
    (tmp_path / "f.c").write_text("_Thread_local unsigned n; unsigned f(unsigned *x) { return *x + n++; }")
    (tmp_path / "f.toml").write_text(
        f'build = {{ sources = ["f.c"], core = "{core}" }}\nentry = "f"\nargs = ["x"]\n'
        'inputs.x = { role = "secret", bytes = 4 }'
    )
    with pytest.raises(LeaksimError, match="thread-local variables, which nothing sets up"):
        wrap(tmp_path / "board", tmp_path / "f.toml", board)
