"""Fits one weight per component, shared by all steps."""

from __future__ import annotations

import numpy as np

from leaksim.hil.compare.arrays import Floats, Indices, Mask

_LEAST_T = 3.0
_RIDGE = 1e-6


def fit_weights(
    features: Floats, steps: Indices, measured: Floats, least_share: float = 0.0, among: Mask | None = None
) -> Floats:
    """Least squares of `measured` [step, trace] on these steps of `features` [component, step, trace].

    All weights have one sign, the capture's polarity. A component gets none unless it is significant,
    and adds `least_share` to the explained variance.
    """
    products = np.zeros((len(features) + 1, len(features) + 1))
    for step, target in zip(steps, measured, strict=True):
        rows = np.vstack([features[:, step], target])
        used = np.flatnonzero(rows.any(axis=1))
        part = rows[used].astype(np.float64)
        products[np.ix_(used, used)] += part @ part.T
    if among is not None:
        products[np.flatnonzero(~among)] = 0
    gram, moments, power = products[:-1, :-1], products[-1, :-1], products[-1, -1]
    fits = [sign * _positive(gram, sign * moments, power, measured.size, least_share) for sign in (1, -1)]
    return max(fits, key=lambda weights: float(weights @ moments))


def _positive(gram: Floats, moments: Floats, power: float, count: int, least_share: float) -> Floats:
    """Backward elimination. Of components that the data cannot tell apart, the first stays."""
    weights = np.zeros(len(gram))
    kept = np.flatnonzero(gram.diagonal() > 0)
    while len(kept):
        part = gram[np.ix_(kept, kept)]
        inverse = np.linalg.inv(part + np.diag(_RIDGE * part.diagonal() * (1 + kept)))
        solution = inverse @ moments[kept]
        explained = float(solution @ moments[kept])
        worth = np.sign(solution) * solution**2 / inverse.diagonal()
        if worth.min() > max(
            _LEAST_T**2 * (power - explained) / count, least_share * explained, 1e-5 * explained
        ):
            weights[kept] = solution
            break
        kept = np.delete(kept, np.argmin(worth))
    return weights
