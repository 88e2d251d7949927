"""What makes a tick unusable. Nothing is repaired here: a bad tick is named and left out."""

import numpy as np

from marketdata.jit import kernel
from marketdata.schema import BOOK, MAX_SYMBOL_LENGTH, NO_TIME, Ticks, value_columns

SMALLEST, LARGEST = 1e-15, 1e18  # between these, every factor's arithmetic stays finite

GOOD, BAD_SYMBOL, BAD_TIME, BAD_NUMBER, BAD_ORDER = range(5)
REASONS = (
    "",
    f"symbol must be printable text of 1 to {MAX_SYMBOL_LENGTH} characters",
    "ts must be an RFC 3339 time or epoch milliseconds (not seconds, microseconds or nanoseconds)",
    f"prices, sizes and volumes must be finite and not negative (0, or {SMALLEST:g} to {LARGEST:g})",
    "levels must come best first: bids falling, asks rising",
)


def problems(ticks: Ticks) -> np.ndarray:
    """(ticks,) uint8: GOOD, or the index of the tick's fault in REASONS."""
    codes = _check(ticks.ts, ticks.values)
    names = ticks.symbols
    if names and not (all(names) and max(map(len, names)) <= MAX_SYMBOL_LENGTH and "".join(names).isprintable()):
        bad = np.array([not (0 < len(name) <= MAX_SYMBOL_LENGTH and name.isprintable()) for name in names])
        codes[bad[ticks.symbol]] = BAD_SYMBOL
    return codes


def explain(ticks: Ticks, row: int, code: int) -> str:
    """The reason for one tick's code, with the field at fault."""
    if code != BAD_NUMBER:
        return REASONS[code]
    named = zip(value_columns(ticks.depth), ticks.values[row].tolist(), strict=True)
    name, value = next(pair for pair in named if not _usable.py_func(pair[1]))
    return f"{name} is {value:g}: {REASONS[code]}"


@kernel(forceinline=True)
def _usable(value: float) -> bool:
    return (value == 0) | ((value >= SMALLEST) & (value <= LARGEST))


@kernel(nogil=False)
def _check(ts: np.ndarray, values: np.ndarray) -> np.ndarray:
    codes = np.zeros(len(ts), np.uint8)
    for i in range(len(ts)):
        usable, ordered, bid, ask = True, True, np.inf, 0.0
        for j in range(values.shape[1]):
            usable &= _usable(values[i, j])
        for j in range(BOOK, values.shape[1], 4):
            if values[i, j] > 0 and values[i, j + 1] > 0:
                ordered &= values[i, j] <= bid
                bid = values[i, j]
            if values[i, j + 2] > 0 and values[i, j + 3] > 0:
                ordered &= values[i, j + 2] >= ask
                ask = values[i, j + 2]
        codes[i] = BAD_TIME if ts[i] == NO_TIME else BAD_NUMBER if not usable else GOOD if ordered else BAD_ORDER
    return codes
