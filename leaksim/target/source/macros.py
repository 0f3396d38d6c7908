"""Finds the macro that a source line invokes.

GCC and Clang give every instruction of a macro the line of its outermost use, and say nothing of the macro.
So the source has to tell.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from leaksim.target.load.image import Location
from leaksim.target.source.text import source_line, source_lines

_DEFINITION = re.compile(r"\s*(?:\.macro\s+([\w.$]+)|#\s*define\s+(\w+)\()")
_INCLUDE = re.compile(r'\s*(?:\.|#\s*)include\s+"([^"]+)"')
_USE = re.compile(r"\s*(?:[\w.$]+:\s*)?([\w.$]+)")
_CALL = r"(\w+)\([^^&|;]*\);"
_USE_IN_C = re.compile(
    rf"\s*(?:(?:if|for|while)\s*\(.*?\)|else\b|return\b|[^=;(]+=)\s*{_CALL}\s*(?:/[/*].*)?$"
)
"""After a condition or an assignment. With logic in its arguments, the leak need not be the macro's."""
_MOST_FILES = 32


class Macro(NamedTuple):
    name: str
    definition: Location

    @property
    def text(self) -> str | None:
        """Of a `#define`, on one line."""
        lines = source_lines(self.definition.path or Path())[(self.definition.line or 1) - 1 :]
        end = next((n for n, line in enumerate(lines, 1) if not line.rstrip().endswith("\\")), len(lines))
        text = " ".join(word for line in lines[:end] for word in line.rstrip().removesuffix("\\").split())
        return text if text.startswith("#") else None


class Macros:
    """Reads each source once."""

    def __init__(self) -> None:
        self._defined_in = lru_cache(maxsize=None)(_definitions)
        self._files_of = lru_cache(maxsize=None)(files_of)

    def used_at(self, location: Location) -> Macro | None:
        """The macro that is all of the line's work, if a file that is assembled with it defines it."""
        text = source_line(location) or ""
        use = _USE_IN_C.match(text) or _USE.match(text)
        if use is None or location.file is None:
            return None
        return self._defined_in(*self.root_of(location)).get(use[1])

    def root_of(self, location: Location) -> tuple[Path, str]:
        """The source that includes the location's file, if one is known to, or else that file."""
        name = location.file or ""
        path = location.path or Path(name)
        if location.assembled and location.assembled[1] != path:
            root_name, root = location.assembled
            if any(is_same(file, path) for file, _ in self._files_of(root, root_name)):
                return root, root_name
        return path, name


def is_same(first: Path, second: Path) -> bool:
    return os.path.normpath(first) == os.path.normpath(second)


def _definitions(path: Path, name: str) -> Mapping[str, Macro]:
    macros: dict[str, Macro] = {}
    for file, file_name in files_of(path, name):
        for number, text in enumerate(source_lines(file), 1):
            if found := _DEFINITION.match(text):
                macro = found[1] or found[2]
                macros.setdefault(macro, Macro(macro, Location(None, file_name, number, file)))
    return macros


def files_of(path: Path, name: str) -> list[tuple[Path, str]]:
    """A source, and those that it includes by a quoted, relative path."""
    files = [(path, name)]
    for file, file_name in files:
        for text in source_lines(file):
            if (found := _INCLUDE.match(text)) and len(files) < _MOST_FILES:
                files.append((file.parent / found[1], (Path(file_name).parent / found[1]).as_posix()))
    return files
