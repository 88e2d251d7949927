"""Closed steps: what the factor pipeline hands to the model, live and over files."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from features.clock import Schedule


@dataclass(frozen=True)
class Steps:
    """Consecutive steps of one day. A day's steps begin with the first that holds a book."""

    schedule: Schedule
    start: int  # the first step's index in the schedule, which is its position for the model
    symbols: list[str]  # within a day, names are only ever added at the end
    factors: np.ndarray  # (steps, symbols, factors) float32, unscaled; 0 where not present
    present: np.ndarray  # (steps, symbols) bool: has had a book today; once true, true all day
    bid: np.ndarray  # (steps, symbols) float64: the best bid, 0 where there is none
    ask: np.ndarray  # (steps, symbols) float64
    mid: np.ndarray  # (steps, symbols) float64: of a one-sided book, that side's price
    ticked: np.ndarray  # (steps, symbols) int64: the last step that a tick of the symbol joined, or -1

    def __len__(self) -> int:
        return len(self.factors)

    @property
    def ends(self) -> np.ndarray:
        """(steps,) each step's end, in nanoseconds since the epoch."""
        return self.schedule.ends[self.start : self.start + len(self)]

    @property
    def window(self) -> np.ndarray:
        """(steps,) the index of each step's trading window."""
        return self.schedule.window[self.start : self.start + len(self)]

    @property
    def quoted(self) -> np.ndarray:
        """(steps, symbols) where a label may start or end: a two-sided book from the step's own window."""
        return (self.bid > 0) & (self.ask > 0) & (self.schedule.window[self.ticked] == self.window[:, None])

    @classmethod
    def concat(cls, chunks: Sequence[Self]) -> Self:
        """Join consecutive chunks that have the same symbols."""
        arrays = ("factors", "present", "bid", "ask", "mid", "ticked")
        first = chunks[0]
        joined = (np.concatenate([getattr(chunk, name) for chunk in chunks]) for name in arrays)
        return cls(first.schedule, first.start, first.symbols, *joined)
