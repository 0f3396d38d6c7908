"""`leaksim init`, on firmware whose right scenario is known from its source."""

import tomllib

import pytest
from support.firmware import build_elf, build_function

from leaksim.cli.main import main
from leaksim.simulate.harness.firmware import load_firmware
from leaksim.target.scenario.resolve import resolve

pytestmark = pytest.mark.slow

HEAD = """#include <stdint.h>
#include <string.h>
#define REGISTER(address) (*(volatile uint32_t *)address)
#define APART __attribute__((noinline))
typedef uint32_t u32;
static inline void and2(u32 z[2], u32 a0, u32 a1, u32 b0, u32 b1, u32 r) {
    z[0] = (a0 & b0) ^ r;
    z[1] = (a1 & b1) ^ (a0 & b1) ^ (a1 & b0) ^ r;
}
"""


@pytest.fixture
def init(tmp_path, monkeypatch):
    """The scenario as a dict. `check` must accept it unless `status` says otherwise."""
    monkeypatch.chdir(tmp_path)

    def of(source, *words, core="cortex-m4", flags=(), status=0):
        flags = ("-Wl,--no-gc-sections", *flags)
        elf = build_elf(tmp_path, HEAD + source, core, "", ".c", flags) if isinstance(source, str) else source
        assert main(["init", str(elf), "-o", "s.toml", "--force", *words]) == 0
        assert main(["check", "s.toml"]) == status
        return tomllib.loads((tmp_path / "s.toml").read_text())

    return of


def secret(size, shares, **more):
    return {"role": "secret", "bytes": size, "shares": shares, **more}


def test_shares_by_value_and_a_generator_in_software(init, capsys):
    scenario = init("""
        static u32 state = 1;
        APART u32 get_random(void) { state ^= state << 13; state ^= state >> 17; return state ^= state << 5; }
        u32 random_unused(void) { return 4; }
        void rng_irq_handler(void) { for (;;) {} }
        void pthread_sigmask(int *set) { *set += 1; }
        void masked_and(u32 *out, u32 x0, u32 x1, u32 y0, u32 y1) {
            and2(out, x0, x1, y0, y1, get_random());
        }""")
    assert scenario["entry"] == "masked_and"
    assert scenario["args"] == ["out", "*x.share0", "*x.share1", "*y.share0", "*y.share1"]
    assert scenario["inputs"] == {"x": secret(4, 2), "y": secret(4, 2)}
    assert (scenario["buffers"], scenario["stubs"]) == ({"out": 8}, {"get_random": "random"})
    assert main(["init", scenario["elf"], "-o", "s.toml"]) == 2 and "--force" in capsys.readouterr().err


@pytest.mark.parametrize(("core", "base"), [("cortex-m0", 0x40031000), ("rv32", 0x10008000)])
def test_an_unknown_chips_generator_and_a_state_of_interleaved_shares(init, core, base):
    scenario = init(
        f"""APART void draw(u32 *to) {{ while (REGISTER({base}) != 4) {{}} *to = REGISTER({base + 4}); }}
        void masked_round(u32 *s) {{
            u32 r, z[2];
            REGISTER({base + 0x1000}) = 1;
            for (int i = 0; i < 20; i += 2) {{
                u32 *a = s + (i + 2) % 20, *b = s + (i + 4) % 20;
                draw(&r), and2(z, a[0], a[1], b[0], b[1], r), s[i] ^= z[0], s[i + 1] ^= z[1];
            }}
        }}""",
        core=core,
    )
    assert scenario["inputs"] == {"s": secret(40, 2, layout=["interleave u32"])}
    assert {int(at, 16) - base: v for at, v in scenario["devices"].items()} == {0: 4, 4: "random", 0x1000: 0}


def test_code_that_is_not_masked_gets_no_shares_whatever_its_names(init):
    scenario = init("""void masked_encrypt(u32 key_shares[2], u32 *text) {
        for (int i = 0; i < 8; i++) *text = (*text + key_shares[i & 1]) * 0x9e3779b1, *text ^= *text >> 15;
        text[1] = *text * key_shares[0], text[2] = *text * key_shares[1];
    }""")
    assert scenario["inputs"]["key_shares"] == secret(8, 1)
    assert main(["run", "s.toml", "--model", "hw", "--traces", "8192", "--jobs", "1"]) == 1


def test_a_clear_key_that_is_masked_inside_and_a_key_schedule(init):
    scenario = init("""
        struct context { u32 round_keys[10]; };
        APART void randombytes(uint8_t *to, u32 n) { __builtin_trap(); }
        void cipher_set_key(struct context *ctx, const u32 *key) {
            for (int i = 0; i < 10; i++) ctx->round_keys[i] = key[i & 3] * key[(i + 1) & 3] + i;
        }
        void cipher_encrypt(const struct context *ctx, u32 *out, const u32 *block) {
            randombytes((uint8_t *)out, 4);
            out[1] = *block ^ *out;
            for (int i = 0; i < 10; i++) out[1] ^= ctx->round_keys[i];
        }""", flags=["-fno-inline", "-O0"])  # fmt: skip
    assert scenario["calls"] == [
        {"entry": "cipher_set_key", "args": ["ctx", "key"], "run": "unrecorded"},
        {"entry": "cipher_encrypt", "args": ["ctx", "out", "block"]},
    ]
    assert scenario["inputs"] == {"key": secret(16, 1), "block": {"role": "public", "bytes": 4, "shares": 1}}
    assert scenario["stubs"] == {"randombytes": "fill"}


def test_three_shares_in_globals_under_a_mangled_name(init):
    source = """u32 key[3], result[3], fresh[2];
        void refresh(void) __asm__("_ZN6gadget14masked_refreshEv");
        void refresh(void) {
            result[0] = key[0] ^ fresh[0], result[1] = key[1] ^ fresh[1];
            result[2] = key[2] ^ fresh[0] ^ fresh[1];
        }"""
    scenario = init(source, "--entry", "gadget::masked_refresh")
    random = {"role": "random", "bytes": 8, "shares": 1, "at": "fresh"}
    assert scenario["inputs"] == {"key": secret(4, 3, at="key"), "fresh": random}


def test_arithmetic_shares_and_the_members_of_a_struct(init):
    scenario = init("""struct job { u32 unused, a[2], rnd, out[2]; };
        void masked_a2b(struct job *job) {
            job->out[0] = (job->a[0] + job->a[1]) ^ job->rnd, job->out[1] = job->rnd;
        }""")
    assert scenario["inputs"]["job_a"] == secret(4, 2, combine="add", word="u32", at="job_buffer+4")
    assert scenario["inputs"]["job_rnd"]["role"] == "random" and scenario["buffers"] == {"job_buffer": 24}


def test_rotated_shares(init):
    scenario = init("""typedef struct { u32 shares[2]; } word;
        void masked_and(word *z, const word *a, const word *b, u32 r) {
            u32 a1 = __builtin_rotateright32(a->shares[1], 3);
            and2(z->shares, a->shares[0], a1, b->shares[0], b->shares[1], r);
        }""")
    assert scenario["inputs"]["a"] == secret(4, 2, layout=["rotate-left u32 3"])
    assert scenario["inputs"]["b"] == secret(4, 2)


def test_assembly_without_types(init, tmp_path):
    lines = ["push {r0-r5}", "ldr r4, [r1]", "eor r4, r3", "str r4, [r0]", "ldr r5, [r2]", "eor r5, r3"]
    scenario = init(
        build_function(
            tmp_path,
            [
                "refresh: .type refresh, %function; .globl refresh",
                *lines,
                "str r5, [r0, #4]",
                "pop {r0-r5}",
                "bx lr",
            ],
        ),
        "--entry",
        "refresh",
    )
    (name,) = (name for name, keys in scenario["inputs"].items() if keys == secret(4, 2))
    assert scenario["args"] == ["arg0", f"{name}.share0", f"{name}.share1", "*arg3"]
    assert scenario["inputs"]["arg3"]["role"] == "random"


def test_a_null_pointer_that_faults_as_misaligned_is_found_too(init, tmp_path):
    scenario = init(build_function(tmp_path, ["ldrd r2, r3, [r1]", "muls r2, r3", "str r2, [r0]"]))
    assert (scenario["args"], scenario["inputs"]) == (["arg0", "arg1"], {"arg1": secret(8, 1)})


def test_without_types_a_generator_gets_only_a_stub_that_fits_it(init):
    source = """u32 one = 1, two = 2, three = 3;
        APART u32 get_random(void) { return one *= 69069; }
        APART void random_word(u32 *to) { *to = two *= 69069; }
        APART void rng_read(char *to, u32 n) { while (n--) *to++ = (three *= 69069) >> 24; }
        void masked_refresh(u32 *x) {
            u32 a, b, r = get_random();
            random_word(&a), rng_read((char *)&b, 4), r ^= a ^ b, x[0] ^= r, x[1] ^= r;
        }"""
    scenario = init(source, core="rv32", flags=["-g0", "-O1"])
    assert scenario["stubs"] == {"get_random": "random", "rng_read": "fill"}
    assert [(keys["role"], keys["shares"]) for keys in scenario["inputs"].values()] == [
        ("secret", 2),
        ("random", 1),
    ]


def test_two_operands_in_registers_are_not_taken_for_four_shares(init):
    scenario = init(load_firmware(resolve("add-hardened")).path)
    assert [*scenario["inputs"].values()] == [secret(4, 2)] * 2


def test_nothing_is_written_that_the_trial_refutes(init, capsys):
    scenario = init("void masked_step(u32 *x) { *x ^= 1; for (;;) {} }", status=2)
    assert "inputs" not in scenario and "not ready: no trial run of 'masked_step'" in capsys.readouterr().out


def test_pointers_in_a_struct_and_in_a_table_and_a_callback(init):
    scenario = init("""
        struct job { const u32 *key[2]; u32 rounds; };
        APART void fill_random(uint8_t *to, u32 n) { while (n--) *to++ = REGISTER(0x50060808); }
        void masked_rounds(u32 *z[2], const struct job *job, void (*rng)(uint8_t *, u32)) {
            u32 r, v[2] = {*job->key[0], *job->key[1]};
            for (u32 n = 0; n < job->rounds; n++) {
                rng((uint8_t *)&r, 4);
                and2(v, v[0], v[1], ~(v[0] << 1), v[1] << 1, r);
            }
            *z[0] = v[0], *z[1] = v[1];
        }""")
    assert (scenario["args"], scenario["inputs"]) == (["z", "job", "fill_random"], {"job_key": secret(4, 2)})
    assert scenario["buffers"]["job"]["fields"] == ["job_key.share0", "job_key.share1", 4]


def test_a_key_is_no_share_of_what_it_is_added_to(init):
    scenario = init("void masked_add(u32 *s, const u32 *key) { for (int n = 0; n < 8; n++) s[n] ^= key[n]; }")
    assert scenario["inputs"] == {"s": secret(32, 1), "key": secret(32, 1)}


@pytest.mark.parametrize(
    "source",
    [
        "void masked_xor(u32 *z, const u32 k[2], const u32 *nonce) { z[0] = k[0] ^ *nonce, z[1] = k[1]; }",
        "void masked_fold(u32 *z, const u32 k[4]) { z[0] = k[0] ^ k[1], z[1] = k[2] ^ k[3]; }",
        "void masked_copy(u32 *z, u32 k0, u32 k1) { z[0] = k0, z[1] = ~k1; }",
        "void masked_pick(u32 *z, const u32 k[2], u32 nonce) { z[0] = k[0] & nonce, z[1] = k[1] & nonce; }",
        "void masked_key(u32 *z, const u32 k[2], u32 mask) { z[0] = k[0] ^ mask, z[1] = k[1] ^ mask; }",
    ],
    ids=["an array", "sums of its words", "numbered arguments", "a public factor", "one mask for both words"],
)
def test_linear_code_gets_no_shares_from_its_name(init, source):
    assert {keys["shares"] for keys in init(source)["inputs"].values()} == {1}
    assert main(["run", "s.toml", "--model", "hw", "--traces", "4096", "--jobs", "1"]) == 1


def test_shares_that_no_trial_confirms_are_offered_and_gaps_are_listed(init, tmp_path):
    scenario = init("void masked_not(u32 x[2], u32 *key) { x[0] ^= ~key[0], x[1] ^= key[3]; }")
    assert scenario["inputs"] == {"x": secret(8, 1), "key": secret(16, 1, unused=["4-11"])}
    assert "# bytes = 4\n# shares = 2\n" in (tmp_path / "s.toml").read_text()


def test_bitsliced_arithmetic_shares(init):
    scenario = init("""void masked_a2b(u32 nshares, u32 *in, u32 in_msk_stride) {
        for (u32 i = 0, carry = 0; i < 5; i++, in += nshares) {
            u32 a = in[0], b = in[in_msk_stride], r = REGISTER(0x50060808);
            in[0] = a ^ b ^ carry ^ r, in[in_msk_stride] = r, carry = (a & b) | (carry & (a ^ b));
        }
    }""")
    layout = ["bitslice u8", "interleave u32"]
    assert scenario["inputs"] == {"in": secret(32, 2, layout=layout, word="u8", combine="add", bits=5)}


@pytest.mark.parametrize("table", ["const uint8_t *key", "int unused"], ids=["an argument", "a variable"])
def test_tables_are_sized_by_many_look_ups(init, table):
    scenario = init(
        f"""uint8_t key[256];
        void masked_look_up(uint8_t *out, {table}, const uint8_t *pt) {{ out[pt[1] & 31] = key[pt[0]]; }}""",
        "--entry",
        "masked_look_up",
    )
    assert (scenario["inputs"]["key"]["bytes"], scenario["buffers"]["out"]) == (256, 32)
    assert "unused" not in scenario["inputs"]["key"]
