"""Noise, on the logarithm of a metric, so that it is relative and can be pooled over points."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

FLOOR = 0.001  # no measurement repeats better than this
Array = NDArray[np.float64]


class Spread(NamedTuple):
    squares: float
    freedom: int


def spread(groups: Iterable[list[float]]) -> Spread:
    """Of values about the mean of their own group."""
    squares, freedom = 0.0, 0
    for group in filter(None, groups):
        mean = math.fsum(group) / len(group)
        squares += sum((value - mean) ** 2 for value in group)
        freedom += len(group) - 1
    return Spread(squares, freedom)


def margins(spreads: list[Spread], chance: float) -> Array:
    """For each point, how far one measurement strays to one side with this chance."""
    squares, freedom = np.array(spreads, dtype=float).T
    variance, freedom = _pooled(np.maximum(squares / freedom, FLOOR**2), freedom)
    found: Array = -special.stdtrit(freedom, chance) * np.sqrt(variance)
    return found


def normal_margin(deviation: float, chance: float) -> float:
    return float(-special.ndtri(chance) * deviation)


def _pooled(variance: Array, freedom: Array) -> tuple[Array, Array]:
    """Empirical Bayes, as in the moderated t test: points share noise as far as their noise looks alike."""
    if len(variance) < 2:
        return variance, freedom
    logs = np.log(variance) - special.digamma(freedom / 2) + np.log(freedom / 2)
    unexplained = logs.var(ddof=1) - special.polygamma(1, freedom / 2).mean()
    if unexplained > 0:
        halves = np.geomspace(1e4, 0.05, 200)
        half = np.interp(unexplained, special.polygamma(1, halves), halves)
        common = np.exp(logs.mean() + special.digamma(half) - np.log(half))
    else:
        half, common = 1e4, np.average(variance, weights=freedom)
    pooled = (2 * half * common + freedom * variance) / (2 * half + freedom)
    return pooled, np.minimum(2 * half + freedom, freedom.sum())
