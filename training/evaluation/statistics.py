"""Scores from sums, so that any number of days fits in memory, and their error bars over days.

A "sums" array has the terms of `products` on its first axis. Sums of disjoint rows add up.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Score = Callable[[np.ndarray], np.ndarray]
ROUNDING = 1e-12  # a variance below this share of the mean square is that of a constant


class Estimate(NamedTuple):
    value: np.ndarray  # NaN where undefined
    error: np.ndarray  # half the width of the 95% interval; NaN with fewer than two days


def products(forecast: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """(6, ...) float64: 1, p, y, p², y² and py for each row, all 0 where the return y is NaN."""
    terms = np.empty((6, *actual.shape))
    defined = ~np.isnan(actual)
    terms[0], terms[1], terms[2] = defined, forecast * defined, np.where(defined, actual, 0)
    np.square(terms[1:3], out=terms[3:5])
    np.multiply(terms[1], terms[2], out=terms[5])
    return terms


def divide(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """NaN unless `bottom` is positive."""
    return top / np.where(bottom > 0, bottom, np.nan)


def mean(sums: np.ndarray) -> np.ndarray:
    """The mean of the first value, from its count and its sum."""
    return divide(sums[1], sums[0])


def _spread(count: np.ndarray, total: np.ndarray, squares: np.ndarray) -> np.ndarray:
    """The sum of squared deviations; NaN for a constant."""
    spread = squares - divide(total * total, count)
    return np.where(spread > ROUNDING * squares, spread, np.nan)


def _comovement(sums: np.ndarray) -> np.ndarray:
    return sums[5] - sums[1] * divide(sums[2], sums[0])


def pearson(sums: np.ndarray) -> np.ndarray:
    n, p, y, pp, yy, _ = sums
    return _comovement(sums) / np.sqrt(_spread(n, p, pp) * _spread(n, y, yy))


def slope(sums: np.ndarray) -> np.ndarray:
    """Of the return on the forecast: 1 for calibrated forecasts."""
    return _comovement(sums) / _spread(sums[0], sums[1], sums[3])


def mse(sums: np.ndarray) -> np.ndarray:
    return divide(sums[3] + sums[4] - 2 * sums[5], sums[0])


def r2(sums: np.ndarray) -> np.ndarray:
    """1 - MSE over the sample variance of the return."""
    return 1 - mse(sums) * (sums[0] - 1) / _spread(sums[0], sums[2], sums[4])


def information_ratio(sums: np.ndarray) -> np.ndarray:
    """The first value's mean over its standard deviation."""
    return mean(sums) / np.sqrt(divide(_spread(sums[0], sums[1], sums[3]), sums[0] - 1))


def series(values: np.ndarray) -> np.ndarray:
    """The terms of one series with gaps, for `mean` and `information_ratio`."""
    return products(np.nan_to_num(values), values)


def ranks(values: np.ndarray) -> np.ndarray:
    """Ranks along the last axis. Ties share their mean rank, and NaN stays NaN."""
    order = values.argsort(axis=-1)
    ordered, place = np.take_along_axis(values, order, -1), np.arange(values.shape[-1])
    edge = np.ones((*values.shape[:-1], len(place) + 1), bool)
    edge[..., 1:-1] = ordered[..., 1:] != ordered[..., :-1]
    first = np.maximum.accumulate(place * edge[..., :-1], -1)
    last = np.minimum.accumulate(np.where(edge[..., 1:], place, len(place))[..., ::-1], -1)[..., ::-1]
    result = np.empty(values.shape, np.float32)
    np.put_along_axis(result, order, np.where(np.isnan(ordered), np.nan, (first + last) / 2), -1)
    return result


def spearman(forecast: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """The rank correlation along the last axis, over the cells that have a return."""
    ranked = np.nan_to_num(ranks(np.where(np.isnan(actual), actual, forecast)))
    return pearson(products(ranked, ranks(actual)).sum(-1))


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
