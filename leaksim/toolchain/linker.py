"""Links the compiled files, and brings in support code only when something is missing."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from leaksim.toolchain.compiler import Compiler, split_flags
from leaksim.toolchain.inputs import PREBUILT_SUFFIXES
from leaksim.toolchain.objects import check_prebuilt, survey
from leaksim.toolchain.programs import ToolError, need_zig
from leaksim.toolchain.programs import run as run_program
from leaksim.toolchain.runtime import STRING_FUNCTIONS, arithmetic_library, string_object, trap_object

_DEFAULT_SCRIPT = Path(__file__).with_name("memory.ld")
_UNDEFINED = re.compile(r"undefined (?:\w+ )?symbol: (\S+)|undefined reference to [`']([^']+)'")
_ARITHMETIC_HELPER = re.compile(r"__aeabi_\w+|__gnu_\w+|__\w+[sdt][if]\d?")


def compile_and_link(compiler: Compiler) -> tuple[Path, set[Path]]:
    """The ELF file in the compiler's workspace, and the files that were read for it."""
    try:
        return _compile_and_link(compiler)
    except ToolError as error:
        if "VFP" not in error.output or "-mfloat-abi=hard" not in compiler.target_flags():
            raise
    # A prebuilt input passes floating-point arguments in core registers, so the rest must too.
    spec = replace(compiler.spec, flags=(*compiler.spec.flags, "-mfloat-abi=softfp"))
    return _compile_and_link(replace(compiler, spec=spec))


def _compile_and_link(compiler: Compiler) -> tuple[Path, set[Path]]:
    spec = compiler.spec
    objects, read = _compile_all(compiler)
    names = survey(objects)
    # The linker can be asked to keep only global symbols.
    collect = bool(spec.keep) and not names.local.difference(names.exported).intersection(spec.keep)
    # Archives go last, since GNU ld takes from them only what earlier files need.
    objects.sort(key=lambda path: path.suffix == ".a")
    elf = compiler.work / "firmware.elf"
    support: list[Path] = []
    tried: set[str] = set()
    while True:
        try:
            run_program(
                "link the firmware", _command(compiler, objects + support, collect, elf), compiler.folder
            )
            return elf, read
        except ToolError as error:
            output = error.output.replace(f"{compiler.work}{os.sep}", "")
        missing = {first or second for first, second in _UNDEFINED.findall(output)}
        fresh = missing - tried
        tried |= missing
        strings = fresh & STRING_FUNCTIONS
        helpers = set(filter(_ARITHMETIC_HELPER.fullmatch, fresh - strings))
        stubbed = (fresh - strings - helpers) & names.called & set(spec.keep)
        if not fresh or fresh != strings | helpers | stubbed:
            if unknown := missing - strings - helpers - stubbed:
                raise ToolError("link the firmware", _about(output, unknown), _mend(unknown))
            raise ToolError("link the firmware", output)
        added = [trap_object(compiler, sorted(stubbed), len(support))] if stubbed else []
        added += [string_object(compiler, read)] if strings else []
        added += [arithmetic_library(compiler)] if helpers else []
        support = list(dict.fromkeys(support + added))


def _compile_all(compiler: Compiler) -> tuple[list[Path], set[Path]]:
    def compile_one(index: int, source: Path) -> tuple[Path, set[Path]]:
        if source.suffix in PREBUILT_SUFFIXES:
            check_prebuilt(source, compiler.spec.core)
            return source, set()
        output = compiler.work / f"{index}-{source.stem}.o"
        return output, compiler.compile(source, output)

    sources = compiler.spec.sources
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(compile_one, range(len(sources)), sources))
    return [output for output, _ in results], {path for _, read in results for path in read}


def _command(compiler: Compiler, objects: Sequence[Path], collect: bool, elf: Path) -> list[str | Path]:
    spec = compiler.spec
    compiling, linking = split_flags(spec.flags)
    options = ["-z", "max-page-size=4096", *(["--gc-sections"] if collect else [])]
    options += [f"--undefined={name}" for name in spec.keep if name]
    # An entry that turns out not to exist is only a warning. Loading the file then offers the nearest name.
    options += [f"--entry={spec.keep[0]}"] if spec.keep and spec.keep[0] else []
    if spec.linker_script:
        options += ["-L", str(spec.linker_script.parent), "-T", str(spec.linker_script)]
    elif not any(re.match(r"(-Wl,)?(-T(?!text|data|bss)|--script)", flag) for flag in linking):
        options += ["-T", str(_DEFAULT_SCRIPT)]

    if compiler.is_clang:
        split = [flag.split(",")[1:] if flag.startswith("-Wl,") else [flag] for flag in linking]
        plain = [word for words in split for word in words if word != "-Xlinker"]
        return [*_lld(compiler), "--error-limit=0", *options, *objects, *plain, "-o", elf]
    passed = [word for option in options for word in ("-Xlinker", option)]
    # GCC picks libgcc by the exact name of the architecture, and has none for most lists of extensions.
    library = [] if spec.core.is_arm else ["-march=rv32im"]
    flags = [*compiler.target_flags(), *compiling, *library, "-nostdlib", "-static"]
    return [*compiler.command, *flags, *passed, *objects, *linking, "-lgcc", "-o", elf]


def _lld(compiler: Compiler) -> list[str]:
    if not compiler.own_headers:
        beside = Path(compiler.command[0]).resolve().parent
        if found := shutil.which("ld.lld", path=beside) or shutil.which("ld.lld"):
            return [found]
    return [str(need_zig("linking without ld.lld", "install LLVM's lld")), "ld.lld"]


def _about(output: str, unknown: set[str]) -> str:
    """The linker's message without the symbols that leaksim would have supplied."""
    kept, showing = [], True
    for line in output.splitlines():
        if match := _UNDEFINED.search(line):
            showing = (match[1] or match[2]) in unknown
        elif not line.startswith(">>>"):
            showing = True
        kept += [line] if showing and line else []
    return "\n".join(kept)


def _mend(unknown: set[str]) -> str:
    name = min(unknown)
    return f"Add the source that defines '{name}'. If it is a function, a stub in the scenario will also do."
