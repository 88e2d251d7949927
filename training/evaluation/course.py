"""The MEOW course's own score, against the label that its files store."""

import numpy as np
import polars as pl

from features.scores import products
from features.steps import Steps
from marketdata.hours import MINUTE
from marketdata.reading.mapping import LABEL

HORIZON, STEP = 12, MINUTE  # the label is the return over 12 rows of a minute, counted straight through lunch


def course_sums(frame: pl.DataFrame, steps: Steps, forecast: np.ndarray) -> np.ndarray:
    """Sums over every row of a day's file, from forecasts (steps, symbols).

    As in the course's scorer, a missing or infinite label or forecast counts as 0.
    """
    ts = frame["ts"].dt.epoch("ns").fill_null(0).to_numpy()
    step = steps.ends.searchsorted(ts).clip(max=len(steps) - 1)
    symbol = frame["symbol"].cast(pl.Enum(steps.symbols), strict=False).to_physical().cast(pl.Int64).fill_null(-1)
    column, wait = symbol.to_numpy(), steps.ends[step] - ts
    covered = (column >= 0) & (wait >= 0) & (wait <= STEP)
    label = frame[LABEL].cast(pl.Float64, strict=False).to_numpy()
    return products(np.where(covered, forecast[step, column], 0), np.where(np.isfinite(label), label, 0)).sum(1)
