import json
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from support.firmware import build_function
from support.gate import QUICK, command, leak, project, run
from support.schemas import valid_sarif

import leaksim
from leaksim.report import sarif

KINDS = ("json", "sarif", "junit", "markdown", "html")
BODIES = {"leaking": ["mov r5, r2", *leak()], "clean": ["mov r4, r0", "mov r5, r2"], "inconclusive": ["nop"]}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("checkout")
    (root / ".git").mkdir()
    for name, body in BODIES.items():
        project(root / "src dir", body, name=name)
    return root


def place(location):
    physical = location["physicalLocation"]
    return physical["artifactLocation"]["uri"], physical["region"]["startLine"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verdict", "status", "rule", "tag"),
    [
        ("clean", 0, None, None),
        ("leaking", 1, "register-overwrite", "failure"),
        ("inconclusive", 3, "inconclusive", "error"),
    ],
)
def test_every_format_gives_the_same_verdict(checkout, tmp_path, verdict, status, rule, tag):
    for kind in KINDS:
        assert command(checkout / f"src dir/{verdict}.toml", f"--{kind}", tmp_path / kind) == status
    assert json.loads((tmp_path / "json").read_text())["verdict"] == verdict
    results = valid_sarif(tmp_path / "sarif")["results"]
    assert {(r["ruleId"], r["level"]) for r in results} == ({(rule, "error")} if rule else set())
    suites = ElementTree.parse(tmp_path / "junit").getroot()
    assert [child.tag for child in suites.findall("testsuite/testcase/*")] == [tag] * bool(tag)
    counts = [int(suites.get(key)) for key in ("tests", "failures", "errors")]
    assert counts == [1, tag == "failure", tag == "error"]
    assert (tmp_path / "markdown").read_text().startswith(f"## leaksim: {verdict}\n")
    assert f"<title>{verdict}: " in (tmp_path / "html").read_text()


@pytest.mark.parametrize("folder", [".", "src dir", ".."])
def test_sarif_paths_start_at_the_checkout_from_any_folder(checkout, tmp_path, monkeypatch, folder):
    monkeypatch.chdir(checkout / folder)
    command(checkout / "src dir/leaking.toml", "--sarif", tmp_path / "out")
    [result] = valid_sarif(tmp_path / "out")["results"]
    assert [*map(place, result["locations"])] == [("src%20dir/leaking.S", 3)]
    assert [*map(place, result["relatedLocations"])] == [("src%20dir/leaking.S", 2)]
    assert f"]({result['relatedLocations'][0]['id']})" in result["message"]["text"]


def test_sarif_finds_a_source_that_was_built_elsewhere(checkout, tmp_path):
    elf = build_function(tmp_path / "container/src dir", BODIES["leaking"], name="leaking")
    shutil.rmtree(tmp_path / "container")
    command(checkout / "src dir/leaking.toml", "--elf", elf, "--sarif", tmp_path / "out")
    [result] = valid_sarif(tmp_path / "out")["results"]
    assert place(result["locations"][0]) == ("src%20dir/leaking.S", 3)


def test_findings_without_a_line_stand_at_their_scenario(checkout, tmp_path):
    command(project(checkout, [*leak(), *leak()], flags="-g0"), "--sarif", tmp_path / "out")
    results = valid_sarif(tmp_path / "out")["results"]
    assert [place(result["locations"][0]) for result in results] == [("gadget.toml", 1)] * 2
    assert len({result["partialFingerprints"]["leaksimFinding/v1"] for result in results}) == 2
    assert not any("primaryLocationLineHash" in result["partialFingerprints"] for result in results)


def test_sarif_fingerprints_outlast_inserted_lines(tmp_path):
    seen = []
    for body in (leak(), ["nop", "", *leak()]):
        command(project(tmp_path, body), "--sarif", tmp_path / "out")
        seen += [result["partialFingerprints"] for result in valid_sarif(tmp_path / "out")["results"]]
    assert seen == [seen[0]] * 2


def test_several_runs_are_one_sarif_run_that_keeps_what_fails(checkout, tmp_path, monkeypatch):
    report = run(checkout / "src dir/leaking.toml")
    known = run(checkout / "src dir/leaking.toml", baseline=report, model="cortex-m4")
    broken = leaksim.run_all(tmp_path / "absent.toml", **QUICK).runs
    review = leaksim.Review((known, report, replace(report, scenario="twin"), *broken))
    leaksim.save_report(review, sarif=tmp_path / "out", junit=tmp_path / "junit")
    found = valid_sarif(tmp_path / "out")
    assert not found["invocations"][0]["executionSuccessful"]
    [shared] = [result for result in found["results"] if result["ruleId"] == "register-overwrite"]
    assert (shared["level"], shared["properties"]["runs"]) == ("error", ["leaking (hd)", "twin (hd)"])
    suites = ElementTree.parse(tmp_path / "junit").getroot()
    assert (len(suites), suites.get("errors"), suites.get("skipped")) == (4, "1", "1")

    monkeypatch.setattr(sarif, "MOST_RESULTS", 1)
    leaksim.save_report(known, sarif=tmp_path / "out")
    found = valid_sarif(tmp_path / "out")
    assert [result["level"] for result in found["results"]] == ["error"]
    assert "only 1 of" in found["invocations"][0]["toolExecutionNotifications"][-1]["message"]["text"]


def test_sarif_and_junit_lead_from_a_finding_to_its_cause(tmp_path):
    report = run(project(tmp_path, ["eor r6, r0, r1", "mov r7, r6", "mov r8, r6", *leak()]))
    leaksim.save_report(report, sarif=tmp_path / "out", junit=tmp_path / "junit")
    results = valid_sarif(tmp_path / "out")["results"]
    # A list that is cut short keeps the first of each cause.
    assert [place(result["locations"][0])[1] for result in results] == [1, 5, 2, 3]
    assert place(results[-1]["relatedLocations"][-1])[1] == 1
    copy = ElementTree.parse(tmp_path / "junit").findall(".//failure")[2].text
    assert f"cause {report.causes[0].name}, at " in copy
    assert f"fix: {report.causes[0].fix}" in copy


def test_a_report_that_is_loaded_saves_the_same(checkout, tmp_path):
    scenario = checkout / "src dir/leaking.toml"
    report = run(scenario, baseline=run(scenario), model="cortex-m4", order=2)
    assert all((report.findings[0].explanation, report.baselined, report.doubts))
    for result in (report, leaksim.Review((report, leaksim.Failure("broken", "no such file")))):
        leaksim.save_report(result, tmp_path / "first")
        loaded = leaksim.load_report(tmp_path / "first")
        leaksim.save_report(loaded, **{kind: tmp_path / kind for kind in KINDS})
        assert type(loaded) is type(result)
        assert (tmp_path / "json").read_text() == (tmp_path / "first").read_text()
