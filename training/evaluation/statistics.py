"""Further scores from the sums of `features.scores`, and error bars over days."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from features.scores import comovement, divide, mean, spread

Score = Callable[[np.ndarray], np.ndarray]


class Estimate(NamedTuple):
    value: np.ndarray  # NaN where undefined
    error: np.ndarray  # half the width of the 95% interval; NaN with fewer than two days


def slope(sums: np.ndarray) -> np.ndarray:
    """Of the return on the forecast: 1 for calibrated forecasts."""
    return comovement(sums) / spread(sums[0], sums[1], sums[3])


def mse(sums: np.ndarray) -> np.ndarray:
    return divide(sums[3] + sums[4] - 2 * sums[5], sums[0])


def r2(sums: np.ndarray) -> np.ndarray:
    """1 - MSE over the sample variance of the return."""
    return 1 - mse(sums) * (sums[0] - 1) / spread(sums[0], sums[2], sums[4])


def information_ratio(sums: np.ndarray) -> np.ndarray:
    """The first value's mean over its standard deviation."""
    return mean(sums) / np.sqrt(divide(spread(sums[0], sums[1], sums[3]), sums[0] - 1))


def with_mean(values: np.ndarray) -> np.ndarray:
    """Append the mean over horizons, which are the last axis."""
    return np.concatenate([values, values.mean(-1, keepdims=True)], -1)


def estimate(score: Score, daily: np.ndarray) -> Estimate:
    """The score of all days pooled, from sums (terms, days, ...), with a jackknife interval that leaves out days.

    Rows of one day are far from independent, so an interval over rows would be much too narrow.
    """
    total, days = daily.sum(1, keepdims=True), daily.shape[1]
    value = score(total)[0]
    if days < 2:
        return Estimate(value, np.full_like(value, np.nan))
    return Estimate(value, student(days - 1) * np.sqrt((days - 1) * score(total - daily).var(0)))


@functools.cache
def student(degrees: int) -> float:
    """The 97.5th percentile of Student's t. With `t = sqrt(degrees) * tan(a)`, a's density is a power of its cosine."""
    edges = np.linspace(0, np.pi / 2, 20_001)
    mass = np.cumsum(np.cos((edges[1:] + edges[:-1]) / 2) ** (degrees - 1))
    return float(np.sqrt(degrees) * np.tan(np.interp(0.95 * mass[-1], mass, edges[1:])))
