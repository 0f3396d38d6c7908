import os
import signal
import subprocess
import sys

import pytest
from support.gate import command, leak, project
from support.running import cli

KINDS = ("json", "sarif", "junit", "markdown", "html")


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    path = project(tmp_path_factory.mktemp("whole"), leak())
    assert command(path) == 1
    return path


@pytest.fixture
def outputs(tmp_path):
    """Flags for every format. The JSON file exists already."""
    (tmp_path / "json").write_text("earlier")
    return [f"--{kind}={tmp_path / kind}" for kind in KINDS]


def left(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


@pytest.mark.slow
def test_no_room_for_the_last_file_leaves_none_and_the_earlier_one_intact(
    scenario, outputs, tmp_path, monkeypatch
):
    # Python would keep the bytecode that the limit cuts short.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    resource = pytest.importorskip("resource")

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))

    done = cli("run", scenario, "--traces=4096", *outputs, preexec_fn=limit)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert f"cannot write {tmp_path / 'html'}" in done.stderr
    assert left(tmp_path) == {"json": "earlier"}


def test_a_disk_that_turns_out_full_on_syncing(scenario, outputs, tmp_path, monkeypatch, capsys):
    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert command(scenario, *outputs) == 2
    assert "No space left" in capsys.readouterr().err
    assert left(tmp_path) == {"json": "earlier"}


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_run_that_is_killed_while_it_writes(scenario, outputs, tmp_path):
    program = (
        "import os, sys; from leaksim.cli.main import main; "
        "os.fsync = lambda _: os.kill(os.getpid(), 9); main(sys.argv[1:])"
    )
    words = [sys.executable, "-c", program, "run", scenario, "--traces=4096", *outputs]
    assert subprocess.run(words, capture_output=True, check=False).returncode == -signal.SIGKILL
    assert {name: text for name, text in left(tmp_path).items() if name in KINDS} == {"json": "earlier"}


def test_a_fault_writes_nothing(outputs, tmp_path, tmp_path_factory):
    assert command(project(tmp_path_factory.mktemp("fault"), ["udf #0"]), *outputs) == 2
    assert left(tmp_path) == {"json": "earlier"}


def test_outputs_that_would_lose_a_file_are_refused(scenario, tmp_path, capsys):
    text = scenario.read_text()
    assert command(scenario, "--json", tmp_path / "same", "--html", tmp_path / "same") == 2
    assert command(scenario, "--markdown", scenario) == 2
    assert command(scenario, "--json", tmp_path / "a", "--junit", tmp_path / "absent/b") == 2
    assert (capsys.readouterr().out, left(tmp_path), scenario.read_text()) == ("", {}, text)


@pytest.mark.parametrize("content", [b"\x7fELF\x01\x01", b'extends = "hd"'], ids=["firmware", "model"])
def test_a_report_never_replaces_firmware_or_the_model(scenario, tmp_path, capsys, content):
    precious = tmp_path / "precious"
    precious.write_bytes(content)
    model = precious if b"extends" in content else "hd"
    assert command(scenario, f"--model={model}", f"--junit={precious}") == 2
    assert ("already uses it" if model == precious else "would overwrite") in capsys.readouterr().err
    assert precious.read_bytes() == content
