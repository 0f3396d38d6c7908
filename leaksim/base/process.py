"""Starts other programs, never through a shell."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from leaksim.base.errors import LeaksimError
from leaksim.base.text import as_text

Process: TypeAlias = subprocess.Popen[bytes]
PIPE = subprocess.PIPE


class ProcessError(LeaksimError):
    """A program could not start, or did not end in time."""


class Finished(NamedTuple):
    status: int
    output: bytes
    errors: bytes
    """Empty unless it was kept apart from the output."""

    @property
    def said(self) -> str:
        return as_text(BytesIO(self.errors or self.output)).read()


def start(
    command: Sequence[str | Path], variables: Mapping[str, str | None] | None = None, **popen: Any
) -> Process:
    """`variables` change the environment, and None removes one."""
    merged = {**os.environ, **(variables or {})}
    try:
        return subprocess.Popen(command, env={k: v for k, v in merged.items() if v is not None}, **popen)
    except OSError as error:
        raise ProcessError(f"cannot run {command[0]}: {error.strerror}.") from None


def finish(process: Process, stdin: bytes | None = None, seconds: float | None = None) -> Finished:
    """Waits for its end, and kills it if the wait ends first."""
    try:
        output, errors = process.communicate(stdin, seconds)
    except subprocess.TimeoutExpired as error:
        raise ProcessError(f"{error.cmd[0]} was stopped after {seconds} seconds.") from None
    finally:
        with process:
            process.kill()
    return Finished(process.returncode, output or b"", errors or b"")


def run(
    command: Sequence[str | Path],
    folder: Path | None = None,
    *,
    variables: Mapping[str, str | None] | None = None,
    stdin: bytes = b"",
    errors_apart: bool = False,
    seconds: float | None = None,
) -> Finished:
    stderr = PIPE if errors_apart else subprocess.STDOUT
    return finish(
        start(command, variables, cwd=folder, stdin=PIPE, stdout=PIPE, stderr=stderr), stdin, seconds
    )
