"""Turns synthetic traces into a simulated board's capture, and says which instruction each sample shows."""

import numpy as np

NOBODY = 0


def load(path):
    with np.load(path) as file:
        return dict(file)


def save(path, arrays, traces):
    """As a capture: with other samples, and without `address`."""
    np.savez(path, **{**{name: a for name, a in arrays.items() if name != "address"}, "traces": traces})
    return path


def distort(
    traces,
    address,
    *,
    rate=1,
    smooth=False,
    waits=0.0,
    lead=0,
    trail=0,
    tail=0.0,
    jitter=0,
    noise=0.0,
    gain=1.0,
    offset=0.0,
    seed=0,
):
    """`waits` is the chance of idle cycles after a cycle, and `tail` what is left of a pulse a cycle later.

    `smooth` interpolates between cycles. `lead`, `trail` and `jitter` are in samples.
    """
    random = np.random.default_rng(seed)
    idle = (random.random(len(address)) < waits) * random.integers(1, 4, len(address))
    places = np.arange(len(address)) + np.cumsum(idle) - idle
    cycles = np.zeros((len(traces), len(address) + idle.sum() + 1), np.float32)
    cycles[:, places] = traces
    owners = np.repeat(address, idle + 1)
    times = (np.arange(int(len(owners) * rate)) + 0.5) / rate
    samples, owners = cycles[:, times.astype(int)], owners[times.astype(int)]
    if smooth:
        left, share = np.divmod(np.maximum(times - 0.5, 0), 1)
        samples = cycles[:, left.astype(int)] * (1 - share) + cycles[:, left.astype(int) + 1] * share
    samples = np.pad(samples, ((0, 0), (lead, trail + jitter)))
    owners = np.pad(owners, (lead, trail + jitter), constant_values=NOBODY)
    if tail:
        kept = tail ** (1 / rate)
        for column in range(1, samples.shape[1]):
            samples[:, column] += kept * samples[:, column - 1]
        samples *= 1 - kept
    for row, shift in enumerate(random.integers(0, jitter + 1, len(samples)) if jitter else ()):
        samples[row] = np.roll(samples[row], shift)
    samples = samples + noise * random.standard_normal(samples.shape, np.float32)
    return (gain * samples + offset).astype(np.float32), owners


def planted(arrays, column, bits=6):
    """The traces with one more leak: the fixed groups draw more in that column."""
    traces = arrays["traces"].copy()
    traces[:, column] += bits * arrays["fixed"]
    return traces
