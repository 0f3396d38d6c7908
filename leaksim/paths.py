"""Where the bundled data and the cache live."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).resolve().parent


def bundled(folder: Literal["firmware", "models", "scenarios"]) -> Path:
    """A data folder: inside the package in a wheel, beside it in a checkout."""
    packaged = _PACKAGE / "bundled" / folder
    return packaged if packaged.is_dir() else _PACKAGE.parent / folder


def cache_directory() -> Path:
    """The folder for built firmware. Anything in it can be deleted."""
    if chosen := os.environ.get("LEAKSIM_CACHE"):
        return Path(chosen).absolute()
    base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA")
    if base:
        return Path(base) / "leaksim"
    try:
        return Path.home() / ".cache" / "leaksim"
    except RuntimeError:
        return Path(tempfile.mkdtemp(prefix="leaksim-"))
