"""Programs on which a rule gives a wrong verdict once it lacks a side condition. Enumeration is the judge.

The secret x has two bits in r0 and r1, and y one bit in r8 and r9. p is public, in r2, and r3 is random.
"""

import json
from dataclasses import dataclass, field

import pytest
from support.bundled import simulator_of
from support.enumeration import compare
from support.firmware import build_elf, function
from support.masked_programs import small_input


@dataclass
class Case:
    body: str
    doubts: str = ""
    """Why probes may stay undecided."""
    model: str = "hw"
    core: str = "cortex-m4"
    random_bits: int = 3
    top: str = ""
    """More keys for the scenario, and for its inputs."""
    keys: dict = field(default_factory=dict)
    order: int = 1
    probing: bool = False
    cuts: bool = False
    budget: int = 30_000_000


DATA = """.data; .balign 4
sbox: .byte 2, 0, 3, 7
last: .byte 0, 0, 0, 0, 0, 0, 0, 1
table: .space 8
wide: .fill 512, 1, 0; .fill 1536, 1, 1
"""
X = "eor r4, r0, r1; "
X_BIT = X + "and r4, #1; "
P_SPREAD = "sbfx r7, r2, #0, #1; "
TABLE = "ldr r12, =table; "
# Adding zero gives a copy of r that the prover cannot follow.
OPAQUE_R = "vmov s0, r3; vadd.f32 s0, s0, s1; vmov r7, s0; and r7, #7; "
WIDE_INDEX = X + "orr r4, r3, r4, lsl #9; orr r4, r4, r0, lsl #7; ldr r12, =wide; "
MODULUS = {"x": "modulus = 3"}
KEEP = "; push {r4, r5}; add sp, #8"
TWO_AUTHORS = TABLE + "strb r6, [r12]; strb {}, [r12, #1]; and r4, r0, #1; strb r1, [r12, r4]"
ONE_ARM_STOPS = "tst r2, #1; beq 1f; tst r3, #1; beq 2f; nop; 2: eor r4, r0, r1; 1: mov r5, r4"
CYCLE_COUNTER = "ldr r12, =0xe0001004; "


def recomputed(source, index, masks):
    """table[n] = source[n ^ index] ^ masks[n], read at the first share of x."""
    entry = "eor r5, {}, #{}; ldrb r6, [r11, r5]; eor r6, {}; strb r6, [r12, #{}]; "
    entries = "".join(entry.format(index, n, mask, n) for n, mask in enumerate(masks))
    return f"ldr r11, ={source}; {TABLE}{entries}ldrb r7, [r12, r0]"


CASES = {
    # Expressions
    "an OR of bits that can both be 1": Case(X + "and r5, r4, r3; mvn r5, r5; orn r5, r5, r4"),
    "a product that cancels is not factored": Case(
        "vshl.i8 d6, d0, #7; vshr.u8 d6, #7; vsli.8 d6, d1, #1; vmov d7, d8; vsli.8 d7, d8, #1; "
        "vmul.p8 d6, d6, d7; vshr.u8 d6, #1; vand d4, d0, d8; veor d4, d6; vand d5, d1, d8; veor d5, d6",
        core="cortex-a8",
    ),
    "biases that cancel for each public input": Case(X_BIT + P_SPREAD + "rsb r4, #2; and r4, r7"),
    "a parity through three masks": Case(
        "and r5, r3, #1; lsr r6, r3, #1; orr r6, r6, r5, lsl #2; eor r4, r3, r6; eor r4, r0; eor r4, r1",
        probing=True,
    ),
    "a row that factoring complements": Case(
        X_BIT + "lsr r10, r3, #1; lsr r11, r3, #2; bic r5, r2, r3; eor r5, r11; eor r6, r10, r3; "
        "orr r7, r2, r3; eor r7, r11; eor r7, r10; eor r7, r4; bfi r5, r6, #1, #1; bfi r5, r7, #2, #1; "
        "and r5, #7; ldr r12, =last; ldrb r5, [r12, r5]"
    ),
    # What is not free bits
    "an opaque value may be a mask": Case(OPAQUE_R + "eor r5, r0, r3; eor r5, r1; eor r5, r7", "Opaque"),
    "an opaque value under probing": Case(
        OPAQUE_R + "eor r5, r0, r3; eor r5, r1; eor r5, r7", "Opaque", probing=True
    ),
    "an opaque value is not cut": Case(
        OPAQUE_R + "and r5, r0, r8; eor r5, r7; eor r5, r3; and r6, r1, r8; eor r5, r6; and r5, #1" + KEEP,
        "Opaque",
        cuts=True,
    ),
    "shares modulo 3 at order 2": Case("mov r4, r0; mov r5, r1", "Distribution", keys=MODULUS, order=2),
    "shares modulo 3 under probing": Case(
        "mov r4, r0; bfi r4, r1, #8, #2", "Distribution", keys=MODULUS, probing=True
    ),
    "shares modulo 3 after a cut": Case(
        "and r5, r8, r3, lsr #1; eor r5, r5, r3; and r5, #1; eor r4, r0, r1" + KEEP,
        "Distribution",
        keys=MODULUS,
        cuts=True,
    ),
    "a pair with an undecided probe": Case(X + "mov r5, r8", "Distribution Lower", keys=MODULUS, order=2),
    "a branch on a random number modulo 3": Case(
        "cmp r3, #0; beq 1f; eor r4, r0, r1; 1: nop", "Path", keys={"r": "modulus = 3"}
    ),
    "an encoder that unmasks": Case(
        "mov r4, r0", "Distribution", top='python = "encoders.py"', keys={"x": 'encode = "unmask"'}
    ),
    # Cuts
    "a replaced mask comes back from a table": Case(
        TABLE + "strb r3, [r12, r2]; and r4, r0, r8; eor r4, r3; ldrb r6, [r12, r2]; and r5, r1, r8; "
        "eor r5, r6; eor r4, r5" + KEEP,
        cuts=True,
    ),
    "a row that a cut leaves linear": Case(
        "and r6, r3, #1; ubfx r7, r3, #1, #1; eor r5, r6, r7; and r10, r0, r8; eor r4, r10, r6; "
        "eor r5, r10; eor r4, r0; eor r4, r5; eor r4, r1; eor r4, r7" + KEEP,
        cuts=True,
    ),
    "a leftover behind a chain of new masks": Case(
        "and r6, r1, r8; and r7, r3, #32; eor r7, r7, r6, lsl #5; lsr r4, r3, #1; and r4, r4, r3, lsr #2; "
        "and r6, r0, r8; eor r4, r4, r6, lsl #5; eor r4, r3; mov r7, r4" + KEEP,
        model="hd",
        random_bits=6,
        probing=True,
        cuts=True,
    ),
    "a leftover from thousands of cuts ago": Case(
        "and r6, r3, #1; ubfx r7, r3, #1, #1; ubfx r10, r3, #2, #1; eor r4, r6, r0; eor r4, r1; "
        "and r4, #1; movw r11, #20000; 1: and r5, r7, r10; eor r4, r5; subs r11, #1; bne 1b; "
        ".globl meeting; meeting: mov r6, r4" + KEEP,
        model="hd",
        top='window.start = "meeting"',
        probing=True,
        cuts=True,
        budget=200_000_000,
    ),
    "complements across a cut": Case(
        "and r4, r0, r8; eor r4, r3; mvn r5, r4; and r6, r1, r8; eor r6, r3; eor r5, r6; and r4, r5" + KEEP,
        cuts=True,
    ),
    "an OR across a cut": Case(
        "orr r4, r0, r8; eor r4, r3; bic r5, r8, r1; eor r5, r3; mov r6, r4; eor r6, r5; "
        "bic r7, r9, r0; eor r7, r6" + KEEP,
        cuts=True,
    ),
    "shares that differ by a complement": Case(
        "bic r4, r2, r0; eor r4, r3; orr r5, r2, r0; eor r5, r1; eor r5, r3; eor r4, r5" + KEEP, cuts=True
    ),
    "a leftover from before dense sums": Case(
        X + "eor r7, r3, r4, lsl #2; and r7, #12; .irp n, 1, 2, 4, 8; eor r3, r3, r3, lsr #\\n; .endr; "
        "ldr r12, =sbox; mov r11, #2; 1: and r5, r0, r8; ldrb r6, [r12, r5]; subs r11, #1; bne 1b; "
        "eor r4, r3, r3, lsr #1; and r4, #12; mov r7, r4; push {r3, r4}; add sp, #8",
        model="hd",
        random_bits=10,
        cuts=True,
    ),
    # Tables and memory
    "a recomputed table with one bare entry": Case(recomputed("sbox", "r1", ["r3", "r3", "r3", "r10"])),
    "a recomputed half of a table": Case(
        "mov r4, r1; bfi r4, r2, #2, #1; " + recomputed("last", "r4", ["r10"] * 4)
    ),
    "an index with a bit and its complement": Case(X_BIT + "rsb r4, #2; ldr r12, =sbox; ldrb r5, [r12, r4]"),
    "equal entries from two stores": Case(TWO_AUTHORS.format("r6"), "Conditional", "hd"),
    "unequal entries from two stores": Case(TWO_AUTHORS.format("r2"), "Conditional", "hd"),
    "two stores under probing": Case(TWO_AUTHORS.format("r6"), "Conditional", "hd", probing=True),
    "one index with two strides": Case(
        X + TABLE + "and r5, r2, #1; strb r6, [r12, r5]; strb r4, [r12, r5, lsl #1]; "
        "ldrb r6, [r12, #1]; ldrb r7, [r12, #2]"
    ),
    "tables that overlap": Case(
        X + TABLE + "and r5, r2, #1; add r6, r12, #1; strb r4, [r6, r5]; and r5, r3, #1; "
        "strb r10, [r12, r5]; ldrb r6, [r12, #1]; ldrb r7, [r12, #2]; ldrb r7, [r12]"
    ),
    "a read beyond the stored entries": Case(
        X + TABLE + "and r5, r3, #1; strb r4, [r12, r5]; ldrb r6, [r12, r3]"
    ),
    "a conditional store": Case(
        X + TABLE + "strb r4, [r12]; tst r2, #1; it eq; strbeq r6, [r12]; ldrb r5, [r12]"
    ),
    "a load with too many addresses": Case(
        WIDE_INDEX + "ldrb r5, [r12, r4]", "Opaque", "cortex-m4", random_bits=7
    ),
    "a store with too many addresses": Case(
        WIDE_INDEX + "mov r5, #1; strb r5, [r12, r4]; ldrb r6, [r12]", "Address", random_bits=7
    ),
    "bit-banding": Case(
        "ldr r12, =0x22000020; ldr r11, =0x20000001; strb r0, [r11]; ldr r4, [r12, #4]; str r1, [r12]; "
        "strb r1, [r12, #4]; ldrb r5, [r11]; eor r5, r0; ldrb r6, [r12]; eor r6, r0",
        model="cortex-m4",
        top="memory = [{ address = 0x20000000, size = 4096, fill = 0 }]",
    ),
    # Timers
    "the cycle counter": Case(
        X + CYCLE_COUNTER + "ldr r5, [r12]; mul r5, r4; str r6, [r12]; nop; nop; ldr r5, [r12]; mul r5, r4",
        model="cortex-m4",
    ),
    "a share in the cycle counter": Case(
        CYCLE_COUNTER + "str r0, [r12]; ldr r5, [r12]; sub r5, #1; eor r5, r1", "Address"
    ),
    "a secret resets the cycle counter": Case(
        X + CYCLE_COUNTER + "cmp r4, #0; it eq; streq r6, [r12]; ldr r5, [r12]", "Address"
    ),
    "a secret clears a timer's flag": Case(
        X + "ldr r12, =0xe000e010; mov r5, #8; str r5, [r12, #4]; str r5, [r12, #8]; .rept 8; nop; .endr; "
        "cmp r4, #0; it eq; ldreq r5, [r12]; ldr r6, [r12]",
        "Opaque Conditional",
    ),
    # Conditions and paths
    "a conditional move": Case("tst r2, #1; it eq; moveq r4, r3; eor r4, r0; eor r4, r1"),
    "a sample that a secret decides": Case(X + "cmp r4, #0; it ne; movne r5, r4", "Conditional"),
    "a sample that a secret makes more frequent": Case(
        X_BIT
        + "and r5, r3, r3, lsr #1; and r5, #1; and r4, r4, r3, lsr #2; orrs r4, r5; it ne; movne r6, r5",
        "Conditional",
    ),
    "a window that a public input opens": Case(
        "ldr r12, =0x48000000; str r2, [r12]; eor r4, r0, r1",
        "Path",
        top="window.start = { write = 0x48000000, value = 1 }",
    ),
    "a branch on what the masks cancel in": Case(
        "add r5, r3, r2; sub r5, r3; cmp r5, #1; beq 1f; eor r4, r0, r1; and r4, r2; "
        "1: cmp r5, #2; bne 2f; eor r4, r0, r1; bic r4, r2; 2: nop"
    ),
    "the secret that leaks on this path": Case(
        X + P_SPREAD + "eor r5, r8, r9; and r4, r7; bic r5, r7; eor r4, r5; tst r2, #1; beq 1f; "
        "mov r5, r4; b 2f; 1: mov r6, r4; 2: nop"
    ),
    "a second secret that matters on one path": Case(
        "eor r4, r0, r1; and r4, r4, r4, lsr #1; eor r5, r8, r9; and r6, r4, r5; and r7, r4, r5; "
        "cmp r2, #3; beq 1f; mov r6, r5; 1: cmp r2, #2; beq 2f; mov r7, r5; 2: mov r10, r6; mov r11, r7"
    ),
    "a second secret in a later round": Case(
        X + "eor r5, r8, r9; and r5, r3; and r5, r5, r2; mov r11, #2; "
        "1: mov r6, r4; mov r4, r5; subs r11, #1; bne 1b"
    ),
    "a second secret where the probe is undecided": Case(
        "eor r4, r8, r9; tst r2, #1; beq 1f; eor r4, r0, r1; 1: mov r5, r4", "Distribution", keys=MODULUS
    ),
    "a second secret in other bits of the word": Case(
        "mov r4, r0; bfi r4, r1, #8, #2; bfi r4, r8, #16, #1; bfi r4, r9, #17, #1", probing=True
    ),
    "a branch that fixes no bit": Case(X_BIT + "cmp r2, #0; beq 1f; and r5, r4, r2; bic r6, r4, r2; 1: nop"),
    "one arm cannot be followed": Case(ONE_ARM_STOPS, "Path"),
    "a switch on a public input": Case(
        "mul r5, r2, r2; add r5, r5, r5, lsl #9; eor r5, r5, r2, lsl #20; eor r5, r5, r5, lsl #4; "
        "cmp r5, #1; bhi 2f; "
        "tbb [pc, r5]; 0: .byte (1f - 0b) / 2, (2f - 0b) / 2; 1: eor r4, r0, r1; 2: and r5, r2, #1; "
        "tbb [pc, r5]; 0: .byte (1f - 0b) / 2, (2f - 0b) / 2; 1: mov r4, r0; 2: eor r4, r1"
    ),
    "a conditional jump to a public address": Case(
        "adr r5, 1f + 1; and r6, r2, #1; add r5, r5, r6, lsl #2; tst r3, #1; it eq; bxeq r5; "
        ".balign 4; 1: eor.w r4, r0, r1; mov r6, r4",
        "Path",
    ),
    # Other measures
    "both shares in a word": Case(
        "mov r4, r0; bfi r4, r1, #8, #2", model="cortex-m4", top="components.bit-interaction = true"
    ),
    "a sample that is cut off": Case(
        "vmov d6, d1; veor q2, q0, q3; vshl.i64 d4, #62; vmov.i8 d5, #0; vmov q8, q2",
        "Measure",
        "cortex-a8",
        "cortex-a8",
        top="components.lane-interaction = true",
    ),
    # Combinations
    "parts whose means cancel": Case(
        X_BIT + "rsb r4, #2; and r4, r3; lsr r5, r3, #2; orr r5, #2; and r5, r3", order=2
    ),
    "a pair before a branch": Case(
        P_SPREAD
        + "and r4, r0, r7; bic r6, r0, r7; mov r5, r1; tst r2, #1; bne 1f; mov r6, r4; mov r7, r1; 1: nop",
        order=2,
    ),
    "a pair across a branch": Case(
        "mov r4, r0; tst r2, #1; beq 1f; mov r5, r1; b 2f; 1: mov r6, r1; 2: nop", order=2
    ),
    "a pair of decisions": Case(
        "tst r0, #1; it eq; moveq r4, #1; tst r1, #1; it eq; moveq r5, #1",
        "Conditional",
        order=2,
        probing=True,
    ),
    "a triple with a leaking pair": Case("mov r4, r0; mov r5, r1; mov r6, r3", order=3),
}
PAIRS = {
    "two arms": Case(
        "mov r7, r3; mov r10, r3; mov r4, r0; tst r2, #1; beq 1f; mov r7, r1; b 2f; 1: mov r10, r1; "
        "2: mov r5, r7; mov r6, r10",
        random_bits=1,
    ),
    "no branch": Case("mov r4, r0; eor r6, r0, r3; mov r5, r1", random_bits=1),
}


@pytest.fixture(scope="module")
def simulator(tmp_path_factory):
    """Gives the simulator of a case. Each core's cases share an ELF."""
    folder, cases, elves = tmp_path_factory.mktemp("cases"), CASES | PAIRS, {}
    entries = {name: f"f{number}" for number, name in enumerate(cases)}
    (folder / "encoders.py").write_text("def unmask(shares):\n    return shares ^ shares[:, ::-1]\n")
    for core in {case.core for case in cases.values()}:
        own = {entries[name]: case.body for name, case in cases.items() if case.core == core}
        text = "".join(function(body, core, entry) for entry, body in own.items()) + DATA
        first, *others = own
        elves[core] = build_elf(folder / core, text, core, first, keep=others)

    def load(name):
        case, path = cases[name], folder / f"{entries[name]}.toml"
        inputs = [("x", "secret", [0, 1], 2), ("y", "secret", [8, 9], 1), ("p", "public", [2], 2)]
        letter = "d" if case.core == "cortex-a8" else "r"
        tables = [
            small_input(name, role, [f"{letter}{n}" for n in places], bits, case.keys.get(name, ""))
            for name, role, places, bits in [*inputs, ("r", "random", [3], case.random_bits)]
        ]
        head = f'elf = {json.dumps(str(elves[case.core]))}\nentry = "{entries[name]}"'
        path.write_text("\n".join([head, case.top, *tables]))
        return simulator_of(path, model=case.model)

    return load


@pytest.mark.parametrize("name", CASES)
def test_a_case(simulator, name):
    case = CASES[name]
    counts = compare(simulator(name), case.order, case.probing, case.cuts, case.budget)
    assert {key.partition(": ")[2] for key in counts if ": " in key} == set(case.doubts.split())
    assert not counts["leaks with a needless secret"]
    assert counts["cuts"] or not case.cuts or case.doubts == "Opaque"


@pytest.mark.slow
@pytest.mark.parametrize("name", PAIRS)
def test_the_budget_may_end_anywhere(simulator, name):
    program, budget = simulator(name), 16_000
    while any("Budget" in key or "Path" in key for key in compare(program, order=2, budget=budget)):
        budget += 200
    assert budget > 16_000
