"""The classes of the test. Each compares a group with fixed secrets against a group with random ones."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from leaksim.simulate.harness.inputs import Group
from leaksim.target.scenario.records import Input, Role, Scenario

CLASSES = 16
GROUPS = 2 * CLASSES

_MIXTURE_BITS = 3
"""Enough to tell eight words apart."""


@dataclass(frozen=True, slots=True)
class InputClass:
    index: int
    label: str
    secrets: Mapping[str, bytes]
    publics: Mapping[str, bytes]
    seed: int

    @property
    def has_zero_publics(self) -> bool:
        return bool(self.publics) and not any(map(any, self.publics.values()))

    def fixed(self, purpose: str = "test") -> Group:
        """Each purpose has traces of its own."""
        return self._group(f"fixed/{purpose}", self.secrets)

    def random(self, purpose: str = "test") -> Group:
        return self._group(f"random/{purpose}", {})

    def varying(self, secret: str) -> Group:
        """The fixed group, but for one secret."""
        return self._group(
            f"varying/{secret}", {name: v for name, v in self.secrets.items() if name != secret}
        )

    def with_only(self, secret: str) -> InputClass:
        """The other secrets stand still in both groups."""
        others = {name: value for name, value in self.secrets.items() if name != secret}
        return replace(self, secrets={secret: self.secrets[secret]}, publics={**self.publics, **others})

    def _group(self, purpose: str, secrets: Mapping[str, bytes]) -> Group:
        return Group(int.from_bytes(_drawn(8, self.seed, self.index, purpose)), {**self.publics, **secrets})


def input_classes(scenario: Scenario, seed: int, *, tvla: bool = False) -> list[InputClass]:
    """Structured patterns first, then coincidences, then random ones. TVLA has one random class."""
    secrets = [variable for variable in scenario.inputs if variable.role is Role.SECRET]
    publics = [v for v in scenario.inputs if v.role is Role.PUBLIC and v.value is None]
    patterns = {} if tvla else _patterns(sum(_words(variable) for variable in secrets))
    structured = [(label, _spread(pattern, secrets)) for pattern, label in patterns.items()]

    def drawn(index: int, variables: Sequence[Input]) -> dict[str, bytes]:
        return {v.name: _drawn(v.bytes, seed, index, f"value/{v.name}") for v in variables}

    def random(index: int) -> InputClass:
        label = f"random {index - len(structured) + 1}"
        return InputClass(index, label, drawn(index, secrets), drawn(index, publics), seed)

    classes = [InputClass(n, *pattern, drawn(n, publics), seed) for n, pattern in enumerate(structured)]
    for label, values in () if tvla else _coincidences(scenario, secrets, publics, seed):
        held, known = ({v.name: values[v.name] for v in variables} for variables in (secrets, publics))
        classes.append(InputClass(len(classes), label, held, known, seed))
    return classes + [random(index) for index in range(len(classes), 1 if tvla else CLASSES)]


def most_telling(classes: Sequence[InputClass], also: InputClass) -> list[InputClass]:
    """The few under which an unmasked value is most likely to have an extreme weight."""
    zeros = [each for each in classes if each.has_zero_publics]
    return [*{each.index: each for each in (*classes[:2], *zeros[:1], also)}.values()]


def group_sizes(traces: int, classes: int) -> list[tuple[int, int]]:
    """Splits the traces over the fixed and the random group of each class."""
    size, spare = divmod(traces, 2 * classes)
    return [(size + (2 * index < spare), size + (2 * index + 1 < spare)) for index in range(classes)]


def _coincidences(
    scenario: Scenario, secrets: Sequence[Input], publics: Sequence[Input], seed: int
) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Values for all inputs that make a sum or product of a secret and a public one zero.

    They take the place of random classes, so they cost no traces.
    """
    every, sizes = [*secrets, *publics], {secret.bytes for secret in secrets}
    if secrets and publics and scenario.takes_zeros:
        zeros = {v.name: bytes(v.bytes) for v in every}
        yield "all zeros, public zeros", zeros
        yield "public zeros", zeros | {v.name: _drawn(v.bytes, seed, 0, f"beside/{v.name}") for v in secrets}
    pinned = [v.value for v in scenario.inputs if v.role is Role.PUBLIC and v.value and v.bytes in sizes]
    if pinned or (secrets and publics):
        # Inputs of different sizes repeat the shortest secret's bytes, so they agree block by block.
        common = max(pinned, key=len) if pinned else _drawn(min(sizes), seed, 0, "common")
        yield (
            "public equals secret",
            {v.name: (common * -(-v.bytes // len(common)))[: v.bytes] for v in every},
        )


def _patterns(words: int) -> dict[tuple[int, ...], str]:
    """Which secret words are all ones. Any two of the first 64 words are opposite in some pattern."""
    patterns = {(0,) * words: "all zeros"}
    patterns.setdefault((1,) * words, "all ones")
    for bit in range(_MIXTURE_BITS):
        plain = tuple(word >> bit & 1 for word in range(words))
        # The opposite for the first eight words; beyond them it also tells groups of eight apart.
        opposite = tuple(~(word >> bit ^ word >> _MIXTURE_BITS + bit) & 1 for word in range(words))
        for pattern in (plain, opposite):
            patterns.setdefault(pattern, f"mixture {len(patterns) - 1}")
    return patterns


def _spread(pattern: Sequence[int], secrets: Sequence[Input]) -> dict[str, bytes]:
    words = iter(pattern)
    return {
        v.name: b"".join(bytes([0xFF * next(words)] * 4) for _ in range(_words(v)))[: v.bytes]
        for v in secrets
    }


def _words(variable: Input) -> int:
    return -(-variable.bytes // 4)


def _drawn(size: int, seed: int, index: int, purpose: str) -> bytes:
    return hashlib.shake_128(f"{seed}/{index}/{purpose}".encode(errors="surrogatepass")).digest(size)
