"""Users' model files: what they can say, and that a wrong one is refused and never passes code."""

import json
import re
from pathlib import Path

import pytest

from leaksim.base.errors import LeaksimError
from leaksim.cli.main import main
from leaksim.simulate.leak.files import bundled_models, load_model
from leaksim.simulate.leak.mnemonics import unknown_mnemonics

PAIR = "eors r4, r0; eors r5, r1"
IN_A_BLOCK = "cmp r2, #0; itt eq; eoreq r4, r0; eoreq.w r5, r1"
PROGRAMS = {"cortex-m3": [PAIR, IN_A_BLOCK]}
BUS = '[components.bus]\nleaks = "transition"\n'


def saved(folder, text, name="mine.toml"):
    path = folder / name
    path.write_text(text, encoding="utf-8")
    return path


def taking(value, selector="*"):
    return f'{BUS}takes = {{ "{selector}" = "{value}" }}\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a [components.NAME] table"),
        ("format = 2\nnovelty = 1", "later version"),
        ('extends = "cortex-m5"', "mine.toml: extends: unknown model 'cortex-m5'"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "absent.toml"', "cannot read"),
        ("extends = 3", "extends: expected text"),
        ('extends = "rv32"\n[components.operand_a]\nenabled = false', "Did you mean 'operand-a'?"),
        ('extends = "rv32"\n[components.operand-a]\nenable = false', "Did you mean 'enabled'?"),
        ('extends = "rv32"\n[components.operand-a]\nleaks = "overwrite"', "it inherits 'transition'"),
        (BUS, "never gives a sample"),
        (f'{BUS}takes = {{ "*" = [] }}', "never gives a sample"),
        (taking("silent:first"), "never gives a sample"),
        (taking("frist"), "Did you mean 'first'?"),
        (taking("quiet:first"), "not one of the prefixes"),
        (taking("silent:peek:first"), "cannot be silent"),
        (taking("shadow:result"), "cannot take 'result'"),
        (taking("first@neon"), "no latch 'neon'"),
        (taking("first@"), "latch's name"),
        (taking("first", "eor"), "'=eor'"),
        (taking("first", "=eor.w"), "no suffix after a dot"),
        (taking("first", "load store"), "as in 'load|store'"),
        (taking("first", "load !load"), "no instruction matches"),
        (taking("first", "narrow wide"), "no instruction matches"),
        (taking("first", "=eor =and"), "no instruction matches"),
        (taking("first", ""), "name a class"),
        (f'{BUS}takes = {{ "*" = "first", "store" = "stored" }}', "move this one above '*'"),
        (f'{BUS}takes = {{ "load|store" = "first", "store byte" = "stored" }}', "above 'load|store'"),
        (taking("first") + "width = 16", "32, 64 or 128"),
        (taking("first") + 'measure = "pears"', "Did you mean 'pairs'?"),
        (taking("first") + "measure = [32]", "from 1 to 31"),
        (taking("first") + f"latches = {json.dumps([f'l{n}' for n in range(31)])}", "room for 31"),
        (taking("first").replace("bus", "control-flow"), "other than 'control-flow'"),
        (taking("first").replace("transition", "overwrite"), "cannot take 'first'"),
        (taking("silent:first").replace("transition", "weight"), "need a latch"),
        (taking("first") + "[cycles]\nload = 0", "from 1 to 1,000"),
        (taking("first") + "[cycles]\nload = { cycle = 2 }", "Did you mean 'cycles'?"),
    ],
)
def test_a_wrong_model_is_refused(tmp_path, text, message):
    with pytest.raises(LeaksimError, match=re.escape(message)):
        load_model(saved(tmp_path, text))


def test_own_rules_go_before_inherited_ones(programs, tmp_path):
    saved(tmp_path, 'extends = "cortex-m3"\n[components.result-bus]\nenabled = false', "base.toml")
    text = 'extends = "base.toml"\n[components.operand-a.takes]\nalu = "second"\n[cycles]\nalu = 5'
    path = saved(tmp_path, text)
    assert programs("cortex-m3").found(PAIR, model=path) == {(2, "operand-a"), (2, "operand-b")}
    assert load_model(path).cycles(programs("cortex-m3").lifted(PAIR)[0], False) == 5


@pytest.mark.parametrize(("program", "blamed"), [(PAIR, 2), (IN_A_BLOCK, 4)])
def test_a_mnemonic_matches_with_any_suffix(programs, tmp_path, program, blamed):
    path = saved(tmp_path, taking("second", "=eor"))
    assert programs("cortex-m3").found(program, model=path) == {(blamed, "bus")}


def test_a_model_that_takes_nothing_from_the_code_passes_nothing(programs, tmp_path):
    path = saved(tmp_path, taking("second", "=eorr"))
    assert programs("cortex-m3").run(PAIR, model=path).verdict == "inconclusive"


@pytest.mark.parametrize("rule", ["=eoor|=eor", "alu !=eoor"])
def test_a_misspelt_mnemonic_gets_a_warning(programs, tmp_path, rule):
    report = programs("cortex-m3").run(PAIR, model=saved(tmp_path, taking("second", rule)))
    (message,) = [warning.message for warning in report.warnings if warning.kind == "unknown-mnemonic"]
    assert "'=eoor'" in message and "Did you mean 'eor'" in message


def test_real_mnemonics_get_none(tmp_path):
    rule = "=eors|=addseq|=teq|=bls|=mls|=itte|=push|=vld1|=lsl|=mv|=xori|=sext|=rdcycle|=csrw"
    for model in (*bundled_models(), saved(tmp_path, taking("second", rule))):
        assert unknown_mnemonics(load_model(model)) == []


def test_a_file_from_windows_reads_the_same(tmp_path):
    text = bundled_models()["cortex-m4"].read_text(encoding="utf-8")
    (tmp_path / "cortex-m4.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert load_model(tmp_path / "cortex-m4.toml") == load_model("Cortex_M4")


def test_the_command_lists_models_and_no_bases(tmp_path, capsys):
    assert main(["models", "--json", str(tmp_path / "models.json")]) == 0
    names = [model["name"] for model in json.loads((tmp_path / "models.json").read_text())["models"]]
    assert {"hw", "hd", "maps", "cortex-m0", "cortex-m3", "cortex-m4", "cortex-a8", "rv32"} <= set(names)
    assert not {"pipeline", "arm"} & set(names)
    assert "hypothesis" in capsys.readouterr().out


def test_the_command_describes_one_model(capsys):
    assert main(["models", "cortex-m3"]) == 0
    on, _, off = capsys.readouterr().out.partition("Opt-in")
    assert "load-bus" in on
    assert "bit-interaction" in off
    assert "store immediate !=strex|=strexb|=strexh: 1" in off


def test_the_manual_names_every_component_and_its_example_loads(tmp_path):
    reference = Path(__file__).parents[3] / "docs/reference"
    manual = (reference / "models.md").read_text(encoding="utf-8")
    for name in ("cortex-m0", "cortex-m3", "cortex-m4", "cortex-a8", "rv32"):
        assert [
            component for component in load_model(name).components if f"`{component}`" not in manual
        ] == []
    writing = (reference / "model-files.md").read_text(encoding="utf-8")
    example = re.search(r"```toml\n(.*?)```", writing, re.DOTALL)[1]
    assert "multiplier" in load_model(saved(tmp_path, example)).components
