"""The lanes give the samples of the reference interpreter, and the lifted form says what it means."""

import numpy as np
import pytest
from support.interpreter import Trace
from support.running import write_scenario

from leaksim.base import _native
from leaksim.base.options import Options
from leaksim.simulate.execute.recording import ABSENT
from leaksim.simulate.execute.simulator import simulator_for
from leaksim.simulate.harness.inputs import Group
from leaksim.simulate.harness.layout import UNUSED
from leaksim.simulate.leak.files import load_model
from leaksim.target.lift import registers
from leaksim.target.lift.ir import Op
from leaksim.target.scenario.resolve import resolve

INPUTS = {"x": ("secret", "r0 r1"), "m": ("random", "r2")}
DEVICE = '[devices]\n0x50060808 = "random"\n'
AWKWARD = """ldr r7, =0x50060808; ldr r3, [r7]; ldrb r4, [r7, #1]; tst r2, #1
    itte ne; ldrne r5, [r7]; strne r0, [sp, #-4]; moveq r5, r1
    push {r0, r1, r3}; and r6, r2, #7; strb r4, [sp, r6]; pop {r4, r5, r6}; umull r3, r4, r0, r1
    lsls r2, #1; bcc 1f; ldr r5, [r7]; 1: str r1, [sp, #-4]"""
SCATTERED = """sub r7, sp, #16; and r3, r2, #7; ubfx r4, r2, #3, #3; and r5, r4, #6; and r6, r3, #4
    str r0, [r7]; strb r1, [r7, r3]; strb r0, [r7, r4]; strh r2, [r7, r5]; strb r1, [r7, #1]
    strb r0, [r7, r3]; str r1, [r7, r4]; str r2, [r7, r6]; strb r1, [r7, r4]
    tst r2, #64; it ne; strhne r0, [r7, #4]; strb r2, [r7, r3]; str r0, [r7]; str r1, [r7, #4]"""


def with_every_component(scenario, model):
    return simulator_for(
        scenario, Options(model=model, components=dict.fromkeys(load_model(model).components, True))
    )


def assert_same_samples(simulator, traces, compared):
    batch = simulator.harness.draw(Group(7), 0, traces)
    recording = simulator.once(lambda worker: worker.record(batch))
    assert simulator.log().on_lanes
    for run in recording.runs:
        for column, row in enumerate(run.rows[-compared:], max(len(run.rows) - compared, 0)):
            lanes = [
                (int(run.addresses[step]), event, source, sample)
                for (step, event, source), sample in zip(
                    run.events.tolist(), run.samples[:, column].tolist(), strict=True
                )
                if sample != ABSENT and event < len(simulator.program.bound[int(run.addresses[step])].events)
            ]
            reference = Trace(simulator, batch.rows[row])
            assert lanes and lanes == reference.samples
            assert dict(enumerate(recording.outputs[row].tolist())) == reference.outputs
            with simulator.borrowed() as worker:
                assert worker.path(batch.rows[row]).addresses == reference.path


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("add-jungk", "cortex-m4"),
        ("a2b-coron-32", "cortex-m3"),
        ("add-jungk", "maps"),
        pytest.param("aes-table-masked", "cortex-m4", marks=pytest.mark.slow),
        ("gf256-sech-3", "cortex-a8"),
        ("and-pini-3", "ibex"),
        pytest.param("ascon-round-2", "ibex", marks=pytest.mark.slow),
    ],
)
def test_bundled_scenarios(name, model):
    assert_same_samples(with_every_component(resolve(name), model), 40, 1)


@pytest.mark.parametrize("model", ["cortex-m3", "cortex-m4"])
def test_devices_conditions_and_stores_that_differ_between_lanes(tmp_path, model):
    scenario = resolve(write_scenario(tmp_path, AWKWARD, INPUTS, extra=DEVICE))
    assert_same_samples(with_every_component(scenario, model), 64, 8)


def test_stores_to_varying_and_fixed_addresses_know_whose_bytes_they_replace(tmp_path):
    scenario = resolve(write_scenario(tmp_path, SCATTERED, INPUTS))
    assert_same_samples(with_every_component(scenario, "cortex-m4"), 300, 44)


def test_every_operation_of_the_core_has_a_name():
    assert sorted(Op) == list(range(len(_native.operations())))


def test_instructions_name_the_registers_that_they_read(tmp_path):
    body = "eor r4, r0, r1; mov r5, #1; bfi r5, r2, #0, #3; str r1, [sp, #-4]; it ne; movne r6, r0"
    simulator = simulator_for(resolve(write_scenario(tmp_path, body, INPUTS)), Options())
    path = simulator.once(lambda worker: worker.path(simulator.harness.draw(Group(0), 0, 1).rows[0]))
    firmware = [
        simulator.program.bound[a].instruction
        for a in path.addresses
        if a not in simulator.harness.setup.harness
    ]
    expected = [{0, 1}, set(), {2, 5}, {1, 13}, set(), {0, registers.FLAGS}, {14}]
    assert [instruction.reads for instruction in firmware] == expected


def test_placements_say_which_bit_of_which_share_a_row_holds():
    harness = simulator_for(resolve("ascon-round-2"), Options()).harness
    batch = harness.draw(Group(3), 0, 1)
    for placement in harness.placements:
        row = np.unpackbits(batch.rows[0, placement.first : placement.end].view(np.uint8), bitorder="little")
        shares = np.unpackbits(batch.shares[placement.variable.name][0].ravel(), bitorder="little")
        used = placement.bits != UNUSED
        assert np.array_equal(row[used], shares[placement.bits[used]])
