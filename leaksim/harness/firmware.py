"""Builds or loads a scenario's firmware."""

from __future__ import annotations

import re
from pathlib import Path

from leaksim.lift import registers
from leaksim.load.files import load_image
from leaksim.load.image import Image
from leaksim.scenario.records import Content, Pointer, Recipe, Scalar, Scenario, Trigger
from leaksim.toolchain.build import Build, build

_PATHLESS_FLAG = re.compile(r"-[ODUgm].*|-std=.*|-[fW][\w-]*(=\d+)?|-Xclang|--target=.*")


def load_firmware(scenario: Scenario) -> Image:
    keep, source = _symbols_used(scenario), scenario.firmware
    if isinstance(source, Recipe):
        assert scenario.core is not None
        source = build(
            Build(
                sources=source.sources,
                core=scenario.core,
                keep=keep,
                flags=source.flags,
                defines=source.defines,
                include=source.include,
                compiler=source.compiler,
                linker_script=source.linker_script,
                folder=source.folder if _may_hold_paths(source) else None,
            )
        )
    return load_image(source, core=scenario.core, base=scenario.base, keep=keep)


def _may_hold_paths(recipe: Recipe) -> bool:
    """If not, the compiler runs beside the sources, which gives them short names in findings."""
    program, *words = recipe.compiler or ("",)
    is_relative = "/" in program and not Path(program).is_absolute()
    return is_relative or not all(map(_PATHLESS_FLAG.fullmatch, (*words, *recipe.flags)))


def _symbols_used(scenario: Scenario) -> tuple[str, ...]:
    """What the linker must keep, starting with the last function that is called."""
    variables = (*scenario.inputs, *scenario.outputs)
    places = [pointer for variable in variables for group in variable.at for pointer in group]
    mentioned: list[object] = [call.entry for call in reversed(scenario.calls)]
    mentioned += [*places, *(stub.at for stub in scenario.stubs), *(entry.at for entry in scenario.globals)]
    mentioned += [arg for call in scenario.calls for arg in call.args]
    mentioned += [member for buffer in scenario.buffers for member in buffer.fields]
    mentioned += [member for entry in scenario.globals for member in entry.fields]
    if window := scenario.window:
        mentioned += [*window.functions, *window.starts, *window.stops]
    own = {variable.name for variable in variables if not variable.at} | {b.name for b in scenario.buffers}
    if scenario.core is not None:
        listed = {p.name for variable in variables if variable.listed for group in variable.at for p in group}
        own |= {name for name in registers.by_name(scenario.core) if name in listed}
    names = (name for name in map(_name_in, mentioned) if name is not None)
    return tuple(dict.fromkeys(name for n, name in enumerate(names) if n == 0 or name not in own))


def _name_in(thing: object) -> str | None:
    match thing:
        case Scalar(value=inner) | Content(pointer=inner) | Trigger(at=inner):
            return _name_in(inner)
        case Pointer(name=name):
            return name
    return None
