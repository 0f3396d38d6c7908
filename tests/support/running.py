"""Runs leaksim on a few lines of assembly, through the library or the command line."""

import json
import subprocess
import sys

from support.firmware import build_function

import leaksim


def scenario_text(inputs, extra=""):
    """`inputs` maps a name to (role, places), or (role, places, bytes); places are one register per share."""
    tables = []
    for name, (role, places, *size) in inputs.items():
        places = places.split()
        tables.append(
            f'[inputs.{name}]\nrole = "{role}"\nbytes = {size[0] if size else 4}\n'
            f"shares = {len(places)}\nat = {json.dumps(places)}\n"
        )
    return f'entry = "f"\n{extra}\n' + "\n".join(tables)


def write_scenario(folder, body, inputs, core="cortex-m4", *, extra="", **build):
    """Builds `body` as function f, whose line n is line n of the body, and returns the scenario's path."""
    elf = build_function(folder, body, core, **build)
    path = folder / "scenario.toml"
    path.write_text(f"elf = {json.dumps(str(elf))}\n{scenario_text(inputs, extra)}")
    return path


def run_lines(folder, body, inputs, core="cortex-m4", *, data="", extra="", thumb=None, **options):
    options = {"traces": 8192, "jobs": 1, **options}
    return leaksim.run(
        write_scenario(folder, body, inputs, core, data=data, extra=extra, thumb=thumb), **options
    )


def found(report):
    """The findings as a set of (line, component)."""
    return {(finding.site.location.line, finding.component) for finding in report.findings}


def cli(*words, **more):
    command = [sys.executable, "-m", "leaksim", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, check=False, timeout=300, **more)
