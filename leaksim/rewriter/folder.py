"""The folder of a repair. It appears whole, and replaces nothing but an earlier repair's own files."""

from __future__ import annotations

import hashlib
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from leaksim.base.errors import LeaksimError
from leaksim.base.options import Options
from leaksim.base.toml_writing import toml_path, toml_text
from leaksim.base.tomlfile import Table
from leaksim.target.scenario.records import Recipe, Scenario

SCENARIO, ELF, DIFF = "scenario.toml", "repaired.elf", "repair.diff"
_SEAL = re.compile(r"# Written by leaksim repair with (.*) \((\w+)\)\n")
_DROPPED = ("elf", "expect", "matrix", "description", "waivers")


def check_folder(folder: Path, names: Iterable[str], inputs: Iterable[Path]) -> None:
    """Fails before a long search, not after it."""
    try:
        near = _nearest(folder.resolve())
        if not near.is_dir():
            raise LeaksimError(f"cannot write to {folder}: {near.name} is a file. Name a folder.")
        tempfile.TemporaryFile(dir=near).close()
    except OSError as error:
        raise LeaksimError(f"cannot write to {folder}: {error.strerror or error}.") from None
    replaceable = {(folder / name).resolve() for name in _earlier_files(folder)} - {
        path.resolve() for path in inputs
    }
    for path in (folder / name for name in (*names, SCENARIO, ELF, DIFF)):
        if path.is_symlink() or (path.exists() and path.resolve() not in replaceable):
            raise LeaksimError(f"cannot write to {folder}: that would overwrite {path}. Name another folder.")


def _earlier_files(folder: Path) -> list[str]:
    """Those of an earlier repair, unless any has been changed since."""
    with suppress(OSError, UnicodeError):
        text = (folder / SCENARIO).read_text(encoding="utf-8")
        if seal := _SEAL.match(text):
            names = [Path(name).name for name in seal[1].split(", ")]
            if _digest(folder, names, text[seal.end() :]) == seal[2]:
                return [*names, SCENARIO, ELF, DIFF]
    return []


def _digest(folder: Path, names: Sequence[str], scenario: str) -> str:
    contents = [scenario.encode(), *((folder / name).read_bytes() for name in names)]
    return hashlib.sha256(b"\0".join(contents)).hexdigest()[:16]


def publish(staging: Path, folder: Path) -> None:
    """The files first gather in a hidden folder, since only a move within one file system is atomic."""
    final = folder.resolve()
    hidden = _nearest(final) / f".{final.name[:64]}.{secrets.token_hex(4)}.partial"
    try:
        hidden.mkdir()
        for path in staging.iterdir():
            shutil.copyfile(path, hidden / path.name)
        if not final.exists():
            final.parent.mkdir(parents=True, exist_ok=True)
            hidden.rename(final)
            return
        stale = set(_earlier_files(final)) - {path.name for path in hidden.iterdir()}
        for path in sorted(hidden.iterdir(), key=lambda path: path.name == SCENARIO):
            path.replace(final / path.name)
        for name in stale:
            (final / name).unlink(missing_ok=True)
    except OSError as error:
        raise LeaksimError(f"cannot write to {folder}: {error.strerror or error}.") from None
    finally:
        shutil.rmtree(hidden, ignore_errors=True)


def _nearest(folder: Path) -> Path:
    """The folder, or the first of its parents that exists."""
    return next(path for path in (folder, *folder.parents) if path.exists())


def scenario_data(
    scenario: Scenario,
    table: Table,
    options: Options,
    switches: Mapping[str, bool],
    sources: Sequence[Path],
    folder: Path,
) -> dict[str, object]:
    """The same scenario, for the sources of the repair and under the model that it was made for."""
    recipe = scenario.firmware
    assert isinstance(recipe, Recipe)
    data: dict[str, object] = {"description": f"{scenario.name}, repaired."}
    data |= {key: value for key, value in table.data.items() if key not in _DROPPED}
    model = options.model or scenario.model
    if model is not None:
        data["model"] = toml_path(Path(model), folder) if Path(model).is_file() else str(model)
    if scenario.python:
        data["python"] = toml_path(scenario.python, folder)
    build = dict(table.table("build").data) | {"sources": [toml_path(source, folder) for source in sources]}
    build |= {"include": [toml_path(path, folder) for path in recipe.include]}
    build |= {"linker_script": recipe.linker_script and toml_path(recipe.linker_script, folder)}
    build |= {"flags": [_anchored(flag, recipe.folder, folder) for flag in recipe.flags]}
    if recipe.compiler:
        program, *words = recipe.compiler
        program = (
            toml_path(recipe.folder / program, folder)
            if "/" in program and not Path(program).is_absolute()
            else program
        )
        build["compiler"] = [program, *(_anchored(word, recipe.folder, folder) for word in words)]
    if all(source.suffix != ".c" and source.suffix != ".S" for source in sources):
        build |= {"defines": None, "include": None}
    data |= {"build": {key: value for key, value in build.items() if value}, "components": dict(switches)}
    return {key: value for key, value in data.items() if value != {}}


def _anchored(flag: str, old: Path, new: Path) -> str:
    """With the same meaning in another folder, if it ends in a relative path."""
    match = re.fullmatch(r"(-[ILTB]|-isystem|-include|-Wl,-[LT],?|[^=]*=|@|)([^-].*)", flag)
    is_path = (
        match
        and not Path(match[2]).is_absolute()
        and not flag.startswith(("-D", "-m"))
        and (old / match[2]).exists()
    )
    return match[1] + toml_path(old / match[2], new) if match and is_path else flag


def write_scenario(staging: Path, data: Mapping[str, object], names: Sequence[str]) -> None:
    text = toml_text(data)
    seal = f"# Written by leaksim repair with {', '.join(names)} ({_digest(staging, names, text)})\n"
    (staging / SCENARIO).write_text(seal + text, encoding="utf-8")
