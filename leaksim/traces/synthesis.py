"""Turns samples into traces as a scope would give them: weighted, shaped, delayed, noisy and quantised."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from leaksim.analyse.stats.classes import InputClass
from leaksim.base.errors import LeaksimError, suggestion
from leaksim.simulate.harness.inputs import stream
from leaksim.simulate.leak.model import Model
from leaksim.traces.layout import PADDING
from leaksim.traces.steps import Cycles, Steps

_LARGEST_FACTOR = 1e12
"""Of a weight or the noise, far within float32."""
_LIMITS = {"samples_per_cycle": (1, 1024), "jitter": (0, 1 << 20)}
_LEVELS = 1 << 16
_NOISE_BLOCK = 1 << 15
"""Samples, which stay in the processor's cache."""
_HEADROOM = 4
_NOISE_REACH = 6.2
"""In standard deviations."""


@dataclass(frozen=True, slots=True)
class Signal:
    """What becomes of the samples."""

    weights: Mapping[str, float] = field(default_factory=dict)
    """By component, in place of the model's."""
    noise: float = 0.0
    """The standard deviation, in bits of weight 1."""
    samples_per_cycle: int = 1
    jitter: int = 0
    """Each trace starts late by up to so many samples."""
    int16: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.noise <= _LARGEST_FACTOR:
            raise LeaksimError(f"the noise must be from 0 to {_LARGEST_FACTOR:g}, not {self.noise!r}.")
        for name, weight in self.weights.items():
            if not abs(weight) <= _LARGEST_FACTOR:
                raise LeaksimError(
                    f"the weight of {name} must be within ±{_LARGEST_FACTOR:g}, not {weight!r}."
                )
        for name, (least, most) in _LIMITS.items():
            value = getattr(self, name)
            if not (isinstance(value, int) and least <= value <= most):
                what = name.replace("_", " ")
                raise LeaksimError(f"{what} must be a whole number from {least} to {most:,}, not {value!r}.")


class Synthesiser:
    """A trace depends on its samples, its number and the seed alone."""

    def __init__(self, model: Model, signal: Signal, seed: int) -> None:
        self.signal = signal
        self.weights = {component.name: float(component.weight) for component in model.enabled}
        for name, weight in signal.weights.items():
            if name in model.components and name not in self.weights:
                raise LeaksimError(f"the component {name} is switched off. Add --enable {name}.")
            if name not in self.weights:
                hint = suggestion(name, self.weights) or f" It has {', '.join(self.weights)}."
                raise LeaksimError(f"the model {model.name} has no component '{name}'.{hint}")
            self.weights[name] = float(weight)
        self._random = InputClass(0, "", {}, {}, seed).random("signal")

    def columns(self, steps: Steps) -> int:
        """How many columns these traces need."""
        return int(steps.cycles.sum()) * self.signal.samples_per_cycle + self.signal.jitter

    def address(self, steps: Steps) -> NDArray[np.uint32]:
        """The instruction behind each column, before jitter."""
        return np.repeat(steps.addresses, steps.cycles * self.signal.samples_per_cycle)

    def scale(self, pilot: Iterable[NDArray[np.float32]]) -> float:
        """The value of one step of int16: a power of two, so that whole weights stay exact."""
        peaks = [float(np.abs(power).max(initial=0)) for power in pilot]
        word = 32 * max(map(abs, self.weights.values()), default=0)
        reach = _HEADROOM * max(*peaks, word) + _NOISE_REACH * self.signal.noise
        return math.ldexp(1, math.frexp(reach)[1] - 15)

    def traces(
        self, paths: Sequence[Steps], first: int, width: int, scale: float | None = None
    ) -> NDArray[Any]:
        """[trace, column] for a batch whose first trace has the number `first`. With a scale, as int16."""
        traces = np.zeros((sum(len(steps.rows) for steps in paths), width), np.float32)
        for steps in paths:
            self._shape(traces, steps.rows, steps.by_cycle(self.weights).T)
        return self._finished(traces, first, scale)

    def of_cycles(
        self, cycles: Cycles, first: int, width: int, scale: float | None
    ) -> tuple[NDArray[Any], NDArray[np.uint32]]:
        """As `traces` and `addresses`. It uses up the arrays of `cycles`."""
        if cycles.power.shape[1] == width:
            return self._finished(cycles.power, first, scale), cycles.addresses
        traces = np.zeros((len(cycles.power), width), np.float32)
        self._shape(traces, slice(None), cycles.power)
        addresses, per_cycle = np.full(traces.shape, PADDING, np.uint32), self.signal.samples_per_cycle
        for phase in range(per_cycle):
            addresses[:, phase : cycles.addresses.shape[1] * per_cycle : per_cycle] = cycles.addresses
        self._delay(addresses, first)
        return self._finished(traces, first, scale), addresses

    def _shape(
        self, traces: NDArray[np.float32], rows: NDArray[np.int64] | slice, power: NDArray[np.float32]
    ) -> None:
        """A pulse at the clock edge, which falls in a straight line."""
        per_cycle = self.signal.samples_per_cycle
        for phase in range(per_cycle):
            columns = slice(phase, power.shape[1] * per_cycle, per_cycle)
            traces[rows, columns] = power * np.float32(1 - phase / per_cycle) if phase else power

    def _finished(self, traces: NDArray[np.float32], first: int, scale: float | None) -> NDArray[Any]:
        self._delay(traces, first)
        if self.signal.noise:
            self._add_noise(traces, first)
        if scale is None:
            return traces
        traces /= np.float32(scale)
        return np.rint(traces, out=traces).clip(-32768, 32767, out=traces).astype(np.int16)

    def addresses(self, paths: Sequence[Steps], first: int, width: int) -> NDArray[np.uint32]:
        """[trace, column], to go with `traces`."""
        addresses = np.full((sum(len(steps.rows) for steps in paths), width), PADDING, np.uint32)
        for steps in paths:
            row = self.address(steps)
            addresses[steps.rows, : len(row)] = row
        self._delay(addresses, first)
        return addresses

    def _delay(self, rows: NDArray[Any], first: int) -> None:
        if not self.signal.jitter:
            return
        delays = stream(self._random, "jitter", False, first, len(rows), 1)[:, 0] % (self.signal.jitter + 1)
        for delay in np.unique(delays).tolist():
            late = delays == delay
            rows[late] = np.roll(rows[late], delay, axis=1)

    def _add_noise(self, traces: NDArray[np.float32], first: int) -> None:
        """Look-ups and sums round alike on every processor, which logarithms and sines do not."""
        table = (_normal_quantiles() * (self.signal.noise / math.sqrt(2))).astype(np.float32)
        step = max(_NOISE_BLOCK // traces.shape[1], 1)
        for start in range(0, len(traces), step):
            block = traces[start : start + step]
            words = stream(self._random, "noise", False, first + start, *block.shape)
            pairs = table.take(words.view(np.uint16), mode="wrap")
            block += pairs[:, ::2] + pairs[:, 1::2]


@functools.cache
def _normal_quantiles() -> NDArray[np.float64]:
    """With a variance of 1. The sum of two has 2^31 levels and reaches six standard deviations."""
    quantile = NormalDist().inv_cdf
    lower = [quantile((level + 0.5) / _LEVELS) for level in range(_LEVELS // 2)]
    half = np.array(lower) / math.sqrt(math.fsum(x * x for x in lower) / len(lower))
    return np.concatenate([half, -half[::-1]])
