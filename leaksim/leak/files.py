"""Reads models from TOML."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path

from leaksim import paths
from leaksim.errors import LeaksimError, suggestion
from leaksim.leak.model import CONTROL_FLOW, Component, Leaks, Measure, Model, Selector, Take
from leaksim.leak.values import OVERWRITING, VALUES
from leaksim.lift.ir import Kind, Role, Tag
from leaksim.tomlfile import Item, Table, read_toml

FORMAT = 1
MAX_COMPONENTS = 31
"""The engine has room for this many latches."""

_CLASS_WORDS = [*(kind.value for kind in Kind if kind is not Kind.HARNESS), *(tag.value for tag in Tag)]
_TEXT_KEYS = ("description", "evidence", "mend")


def bundled_models() -> dict[str, Path]:
    return {path.stem: path for path in sorted(paths.bundled("models").glob("*.toml"))}


def load_model(name: str | Path) -> Model:
    """A bundled model by name, or a model file."""
    return _read(_find(name, Path()), ())


def _find(name: str | Path, folder: Path) -> Path:
    known = bundled_models()
    if isinstance(name, str) and (path := known.get(name.strip().lower().replace("_", "-"))):
        return path
    path = folder / name
    if isinstance(name, Path) or path.suffix or len(Path(name).parts) > 1 or path.is_file():
        return path
    raise LeaksimError(f"unknown model '{name}'.{suggestion(name, known)} The models are {', '.join(known)}.")


def _read(path: Path, extending: tuple[Path, ...]) -> Model:
    table = read_toml(path).only("format", "name", "description", "extends", "blind_spots", "components")
    if table.get("format", FORMAT).integer(1, 1 << 30) > FORMAT:
        raise table["format"].error("this model is for a later version of leaksim. Upgrade it.")
    if path.resolve() in extending:
        raise table.error("the model extends itself.")
    components: dict[str, Component] = {}
    blind_spots: tuple[str, ...] = ()
    for name in table.texts("extends"):
        base = _read(_find(name, path.parent), (*extending, path.resolve()))
        components |= base.components
        blind_spots = base.blind_spots
    for name, item in table.table("components").items():
        if name == CONTROL_FLOW or not re.fullmatch(r"[\w.-]{1,64}", name):
            raise item.error(f"name it with letters, digits and dashes, and other than '{CONTROL_FLOW}'.")
        components[name] = _component(name, item.table(), components.get(name))
    if not 1 <= len(components) <= MAX_COMPONENTS:
        raise table.error(f"a model needs 1 to {MAX_COMPONENTS} [components.NAME] tables, or 'extends'.")
    return Model(
        table.get("name", path.stem).text(),
        table.get("description", "").text(),
        components,
        table.texts("blind_spots") if "blind_spots" in table else blind_spots,
    )


def _component(name: str, table: Table, base: Component | None) -> Component:
    """What a table leaves out is inherited, and its rules go before the inherited ones."""
    table.only("leaks", "takes", "measure", "when_skipped", "enabled", "weight", *_TEXT_KEYS)
    leaks = base.leaks if base and "leaks" not in table else Leaks(table["leaks"].choice(Leaks))
    base = base or Component(name, leaks, ())
    rules = tuple(
        (_selector(text, item), tuple(_take(member, leaks) for member in item.each()))
        for text, item in table.table("takes").items()
    )
    if not rules and not base.rules:
        raise table.error('say what it takes, as in takes = { "*" = ["result"] }.')
    description, evidence, mend = (table.get(key, getattr(base, key)).text() for key in _TEXT_KEYS)
    return replace(
        base,
        leaks=leaks,
        rules=rules + base.rules,
        measure=_measure(table["measure"]) if "measure" in table else base.measure,
        when_skipped=table.get("when_skipped", base.when_skipped).boolean(),
        enabled=table.get("enabled", base.enabled).boolean(),
        weight=table.get("weight", base.weight).number(),
        description=description,
        evidence=evidence,
        mend=mend,
    )


def _measure(item: Item) -> Measure:
    if isinstance(item.value, list) and item.value:
        return tuple(sorted({member.integer(1, 31) for member in item.each()}))
    return item.choice(("weight", "pairs"))


def _selector(text: str, item: Item) -> Selector:
    wanted, unwanted = [], set[str]()
    for term in re.sub(r"\s*\|\s*", "|", text.lower()).split():
        words = frozenset(term.removeprefix("!").split("|")) - {"*"}
        for word in words:
            if word not in _CLASS_WORDS and not word.startswith("="):
                hint = suggestion(word, _CLASS_WORDS) or f" Write a mnemonic as '={word}'."
                raise item.error(f"'{word}' is no class or tag of instructions.{hint}")
        if term.startswith("!"):
            unwanted |= words
        elif words:
            wanted.append(words)
    return Selector(tuple(wanted), frozenset(unwanted))


def _take(item: Item, leaks: Leaks) -> Take:
    *prefixes, last = re.sub(r"\s", "", item.text().lower()).split(":")
    for prefix in prefixes:
        if prefix not in ("silent", "shadow") or leaks is not Leaks.TRANSITION:
            raise item.error("the only prefixes are 'silent:' and 'shadow:', for a component with a latch.")
    known = OVERWRITING if leaks is Leaks.OVERWRITE else VALUES
    allowed = [role.value for role in Role] if "shadow" in prefixes else list(known)
    names = tuple(last.split("|"))
    for name in names:
        if name not in allowed:
            hint = suggestion(name, allowed) or f" It can take {', '.join(allowed)}."
            raise item.error(f"this component cannot take '{name}'.{hint}")
    return Take(names, "silent" in prefixes, "shadow" in prefixes)
