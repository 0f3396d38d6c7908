"""The jumps that the harness lays over the user's code: for the trigger's edges, and for random devices."""

import pytest
from support.board import arrays, capture_on, scenario_of, wrap
from support.running import found

import leaksim
from leaksim.base.errors import LeaksimError
from leaksim.simulate.harness.firmware import load_image

pytestmark = pytest.mark.slow

PHASES = """
volatile unsigned char phase;
volatile unsigned pin, spare;
#define STEP(n) __attribute__((noinline)) unsigned step##n(unsigned x) { phase = n; return x * 3 + n; }
STEP(1) STEP(2) STEP(3)
unsigned f(unsigned x)
{
    x = step1(x);
    spare = x; spare = 1;
    pin = 1;
    for (volatile int round = 0; round < 3; round++)
        x = step2(x);
    pin = 0;
    spare = x; spare = 2;
    return step3(x) + 1;
}
"""
FUNCTION, STORES = (
    'function = "step2"',
    'start = { write = "pin", value = 1 }, stop = { write = "pin", value = 0 }',
)


@pytest.mark.parametrize(
    ("board", "core", "window"),
    [
        ("stm32f3", "cortex-m4", FUNCTION),
        ("sam4s", "cortex-m4", STORES),
        ("stm32f0", "cortex-m0", FUNCTION),
        ("stm32f0", "cortex-m0", STORES),
        ("neorv32", "rv32", FUNCTION),
        ("qemu-neon", "cortex-a8", STORES),
    ],
)
def test_one_pulse_spans_the_window_and_no_more(tmp_path, monkeypatch, board, core, window):
    register = "a0" if core == "rv32" else "r0"
    (tmp_path / "f.c").write_text(PHASES)
    (tmp_path / "f.toml").write_text(
        f'build = {{ sources = ["f.c"], core = "{core}" }}\nentry = "f"\nwindow = {{ {window} }}\n'
        f'inputs.x = {{ role = "secret", bytes = 4, at = ["{register}"] }}\noutputs.x = {{}}\n'
    )
    scenario = wrap(tmp_path / "board", tmp_path / "f.toml", board)
    image = load_image(scenario.with_name("firmware.elf"))
    assert {"leaksim_rise", "leaksim_fall"} <= image.symbols.keys()
    if chip := capture_on(board, scenario, monkeypatch, watched=image.symbol("phase").address):
        assert set(zip(chip.events[1::2], chip.at_edges[1::2], strict=True)) == {("rise", 1)}
        assert set(zip(chip.events[2::2], chip.at_edges[2::2], strict=True)) == {("fall", 2)}
    file = arrays(scenario.with_name("capture.npz"))
    assert (file["output.x"].view("<u4") == file["input.x"].view("<u4") * 243 + 163).all()
    functions = {image.locate(at).function for at in leaksim.trace(scenario, traces=2).address.tolist()}
    assert functions <= {"f", "step2"}


@pytest.mark.parametrize("name", ["and-pini-2", "ascon-shuffle-light-2"])
def test_bundled_code_with_a_generator_runs_on_the_neorv32(tmp_path, monkeypatch, name):
    scenario = wrap(tmp_path, name, "neorv32")
    capture_on("neorv32", scenario, monkeypatch, 2)
    assert arrays(scenario.with_name("capture.npz"))["input.device-0x40000000"].any()


def test_each_read_of_a_device_takes_the_next_word_and_findings_stay(tmp_path, monkeypatch):
    body = ["li a2, 0x40000000", "lw a3, 0(a2)", "mv a4, a3", "lw a2, 0(a2)", "sub a2, a4, a2", "mv a0, a1"]
    extra = 'devices.0x40000000 = "random"\noutputs.y = { bytes = 4, at = "a2" }'
    source = scenario_of(tmp_path, body, {"x": ("secret", "a0 a1")}, "rv32", extra=extra)
    scenario = wrap(tmp_path / "board", source, "qemu-rv32")
    capture_on("qemu-rv32", scenario, monkeypatch)
    file = arrays(scenario.with_name("capture.npz"))
    words = file["input.device-0x40000000"].view("<u4")
    assert words.any() and (file["output.y"].view("<u4")[:, 0] == words[:, 0] - words[:, 1]).all()
    assert found(leaksim.run(scenario, model="hd", traces=4096, jobs=1)) == {(6, "register-overwrite")}


POLLED = """
#define RNG ((volatile unsigned *)0x50060800)
static inline unsigned draw(void) { while (!(RNG[1] & 1)); return RNG[2]; }
__attribute__((noinline)) unsigned last(void) { return draw(); }
unsigned f(unsigned x) { unsigned a = draw(), b = draw(); return x + a - 2 * b + 3 * last(); }
"""


@pytest.mark.parametrize(("board", "core"), [("stm32f3", "cortex-m4"), ("qemu-neon", "cortex-a8")])
def test_a_generator_that_is_polled_inline_runs_on_a_chip_without_one(tmp_path, monkeypatch, board, core):
    (tmp_path / "f.c").write_text(POLLED)
    (tmp_path / "f.toml").write_text(
        f'build = {{ sources = ["f.c"], core = "{core}" }}\nentry = "f"\noutputs.x = {{}}\n'
        'inputs.x = { role = "secret", bytes = 4, at = ["r0"] }\n'
        'devices = { 0x50060804 = 1, 0x50060808 = "random" }'
    )
    scenario = wrap(tmp_path / "board", tmp_path / "f.toml", board)
    capture_on(board, scenario, monkeypatch)
    file = arrays(scenario.with_name("capture.npz"))
    a, b, c = file["input.device-0x50060808"].view("<u4").T[:3]
    assert (
        a.any()
        and (
            file["output.x"].view("<u4")[:, 0] == file["input.x"].view("<u4")[:, 0] + a - 2 * b + 3 * c
        ).all()
    )


@pytest.mark.parametrize(("board", "core"), [("stm32f0", "cortex-m0"), ("stm32f4", "cortex-m4")])
def test_a_draw_on_arm_keeps_the_flags_and_brings_no_shares_together(tmp_path, monkeypatch, board, core):
    body = [
        "movs r3, #1",
        "lsls r3, #30",
        "str r1, [sp, #0]",
        "cmp r3, #1",
        "ldr r2, [r3]",
        "ldr r4, [r3]",
        "nop",
    ]
    body = ["sub sp, #8", *body, "sbcs r2, r4", "add sp, #8"]
    extra = 'devices.0x40000000 = "random"\noutputs.y = { bytes = 4, at = "r2" }'
    scenario = wrap(
        tmp_path / "board", scenario_of(tmp_path, body, {"x": ("secret", "r0 r1")}, core, extra=extra), board
    )
    capture_on(board, scenario, monkeypatch)
    file = arrays(scenario.with_name("capture.npz"))
    words = file["input.device-0x40000000"].view("<u4")
    assert (file["output.y"].view("<u4")[:, 0] == words[:, 0] - words[:, 1]).all()
    assert not leaksim.run(scenario, traces=4096, jobs=1).findings


def test_a_load_that_reads_a_generator_and_memory_is_refused(tmp_path):
    body = ["li a2, 0x40000000", "1: lw a3, 0(a2)", "beq a2, sp, 2f", "mv a2, sp", "j 1b", "2:"]
    source = scenario_of(
        tmp_path, body, {"x": ("secret", "a0 a1")}, "rv32", extra='devices.0x40000000 = "random"'
    )
    with pytest.raises(LeaksimError, match="also reads other addresses"):
        wrap(tmp_path / "board", source, "neorv32")
