"""The returns that the model learns to forecast."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

HORIZONS = (1, 6, 12, 24)


class Prices(Protocol):
    """One whole day's mids, as `Steps` and `Day` hold them."""

    @property
    def mid(self) -> np.ndarray: ...  # (steps, symbols)
    @property
    def quoted(self) -> np.ndarray: ...  # (steps, symbols) bool
    @property
    def window(self) -> np.ndarray: ...  # (steps,)


def forward_returns(steps: Prices, horizons: Sequence[int]) -> np.ndarray:
    """(steps, symbols, horizons) float32: `mid(t + h) / mid(t) - 1`.

    NaN unless both books are two-sided and in one trading window.
    """
    mid, window = np.where(steps.quoted, steps.mid, np.nan), steps.window
    returns = np.full((*mid.shape, len(horizons)), np.nan, np.float32)
    for column, h in enumerate(horizons):
        same_window = (window[h:] == window[:-h])[:, None]
        returns[:-h, :, column] = np.where(same_window, mid[h:] / mid[:-h] - 1, np.nan)
    return returns
