import json
import math

import pytest
from support.running import write_scenario

import leaksim
from leaksim.cli.main import main

# Four shares, of which each overwrites the one before: a third order that falls to the first under hd.
BODY = "mov r4, r0\nmov r4, r1\nmov r5, r2\nmov r5, r3\nmov r6, r1\nmov r7, r3"


@pytest.fixture
def scenario(tmp_path):
    return write_scenario(tmp_path, BODY, {"x": ("secret", "r0 r1 r2 r3")})


@pytest.fixture
def estimated(scenario, capsys):
    def run(*flags):
        path = scenario.with_name("estimate.json")
        assert main(["estimate", str(scenario), "--jobs=1", f"--json={path}", *map(str, flags)]) == 0
        return json.loads(path.read_text()), capsys.readouterr().out

    return run


def test_bounds_at_the_claimed_and_the_observed_order(estimated):
    data, text = estimated("--model=hd", "--order=2", "--traces=16384", "--noise=8")
    assert (data["claimed"]["order"], data["observed"]["order"], data["leak_found"]) == (3, 1, True)
    information = sorted(share["information"] for share in data["words"][0]["shares"])
    assert information == pytest.approx([math.log2(1 + 8 / 64) / 2] * 4, 0.12)
    for attack, needed, gains in (
        ("claimed", information, (1, 5, 5**4, 10**4)),
        ("observed", information[2:], (1, 5, 5**2, 10**2)),
    ):
        traces = [bound["traces"] for bound in data[attack]["bounds"]]
        assert traces == pytest.approx([32 * gain / math.prod(needed) for gain in gains])
    assert "observed order: 1, since a leak of order 2 was found" in text
    assert "0.7521" in text
    assert not data["notes"]


def test_a_pass_vouches_only_for_the_orders_that_were_tested(estimated):
    data, text = estimated("--model=hw", "--traces=4096")
    assert (data["observed"]["order"], data["leak_found"]) == (1, False)
    assert "observed order: 1 or more" in text


def test_an_inconclusive_test_observes_no_order(estimated):
    data, text = estimated("--model=hw", "--traces=256")
    assert data["observed"] is None
    assert "observed order: unknown" in text
    assert "too few for a pass" in text


def test_too_little_noise_is_called_out(estimated):
    assert "too little noise" in estimated("--model=hw", "--traces=4096", "--noise=1")[1]


def test_a_share_that_shows_nowhere_gives_no_bound(tmp_path, estimated):
    write_scenario(tmp_path, "mov r4, r0", {"x": ("secret", "r0 r1")})
    data, text = estimated("--model=hw", "--traces=4096")
    assert {bound["traces"] for bound in data["claimed"]["bounds"]} == {None}
    assert "no estimate" in text
    assert "no sign of safety" in text


def test_an_earlier_report_stands_in_for_the_test(scenario, estimated, capsys):
    report = scenario.with_name("report.json")
    leaksim.save_report(leaksim.run(scenario, model="hd", order=2, traces=16384, jobs=1), report)
    assert estimated("--model=hd", "--report", report) == estimated(
        "--model=hd", "--order=2", "--traces=16384"
    )

    for target, flag, message in (
        (scenario, "--model=hw", "no run under hw"),
        (scenario, f"--json={report}", f"cannot write {report}: this command already uses it"),
        ("swap-clean-m4", "--model=hd", "other firmware"),
    ):
        assert main(["estimate", str(target), flag, "--report", str(report)]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--noise=0", "--noise must be from"),
        ("--noise=nan", "--noise must be from"),
        ("--noise=1,5", "not a number"),
        ("--profiling-traces=10", "--profiling-traces must be from"),
        ("--operations=0", "--operations must be from"),
        ("--goal=0", "--goal must be from"),
        ("--report=r.json --order=2", "takes the place of the test"),
        ("--secret=big=65536x2", "declare a smaller secret"),
    ],
)
def test_bad_flags(scenario, capsys, flags, message):
    assert main(["estimate", str(scenario), *flags.split()]) == 2
    assert message in capsys.readouterr().err


def test_without_a_secret(tmp_path, capsys):
    assert main(["estimate", str(write_scenario(tmp_path, "nop", {"x": ("public", "r0")}))]) == 2
    assert "no input is secret" in capsys.readouterr().err
