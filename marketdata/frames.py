"""A table in the tick schema as a batch of ticks, and back."""

import numpy as np
import polars as pl

from marketdata.errors import MeowError
from marketdata.schema import (
    BOOK,
    MAX_DEPTH,
    NO_SEQ,
    NO_TIME,
    TRADE_FIELDS,
    Ticks,
    book_columns,
    value_columns,
)
from marketdata.times import EARLIEST_MS, LATEST_MS, MILLISECOND, parse_ts

_PER_MILLISECOND = {"ms": 1, "us": 1000, "ns": MILLISECOND}


def to_ticks(frame: pl.DataFrame, timezone: str, depth: int | None = None) -> Ticks:
    """The frame's rows, cut or padded to `depth` levels. Bad values are kept for `validation.problems` to find."""
    columns = {column.name: column for column in frame.get_columns()}
    if missing := [name for name in ("symbol", "ts", *book_columns(1)) if name not in columns]:
        raise MeowError(f"The ticks have no column {', '.join(missing)}.")
    depth = depth or max(k for k in range(1, MAX_DEPTH + 1) if columns.keys() & book_columns(k)[-4:])
    names = value_columns(depth)
    values, fields = np.zeros((len(names), frame.height)), np.zeros(frame.height, np.uint8)
    for index, name in enumerate(names):
        if (column := columns.get(name)) is not None:
            values[index] = _numbers(column, 0)
            if index < BOOK:
                given = column.is_not_null().to_numpy() if column.has_nulls() else True
                fields |= np.uint8(1 << index) * given
    seq = _sequence(columns["seq"]) if "seq" in columns else np.full(frame.height, NO_SEQ)
    return Ticks(*_symbols(columns["symbol"]), _times(columns["ts"], timezone), seq, fields, values.T.copy())


def to_frame(ticks: Ticks, timezone: str) -> pl.DataFrame:
    """The ticks as a table with every column of the schema, null where a field was not given."""
    frame = pl.DataFrame(ticks.values, schema=value_columns(ticks.depth), orient="row")
    seq = pl.Series(ticks.seq)
    return frame.select(
        pl.Series("symbol", ticks.symbols, pl.String).gather(ticks.symbol),
        timestamps("ts", ticks.ts, timezone),
        pl.when(seq != NO_SEQ).then(seq).alias("seq"),
        *book_columns(ticks.depth),
        *(pl.when(pl.Series(ticks.fields >> i & 1 > 0)).then(pl.col(name)) for i, name in enumerate(TRADE_FIELDS)),
    )


def timestamps(name: str, nanoseconds: np.ndarray, timezone: str) -> pl.Series:
    """Epoch nanoseconds as a column of times in a zone, null for NO_TIME."""
    return pl.Series(name, nanoseconds.view("datetime64[ns]")).dt.convert_time_zone(timezone)


def _numbers(column: pl.Series, missing: int) -> np.ndarray:
    dtype = column.dtype
    if dtype == pl.Null or dtype.is_decimal():
        column = column.cast(pl.Float64)
    elif not dtype.is_numeric():
        raise MeowError(f"The column {column.name} must hold numbers, not {dtype}.")
    return (column.fill_null(missing) if column.has_nulls() else column).to_numpy()


def _sequence(column: pl.Series) -> np.ndarray:
    if not column.dtype.is_integer() or column.has_nulls():
        column = pl.Series(column.name, _numbers(column, 0)).cast(pl.Int64, strict=False).set(column.is_null(), None)
    return _numbers(column.cast(pl.Int64, wrap_numerical=True), NO_SEQ).copy()


def _symbols(column: pl.Series) -> tuple[list[str], np.ndarray]:
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum, pl.Null):
        raise MeowError(f"The column symbol must hold text, not {column.dtype}: a number loses its leading zeros.")
    column = column.cast(pl.String)
    column = column.fill_null("") if column.has_nulls() else column
    names = column.unique(maintain_order=True)
    if len(names) == len(column):
        return names.to_list(), np.arange(len(names), dtype=np.int32)
    return names.to_list(), column.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int32)


def _times(column: pl.Series, timezone: str) -> np.ndarray:
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime):
        if dtype.time_zone is None:
            column = column.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null")
        counts, per = _numbers(column.to_physical(), 0), _PER_MILLISECOND[dtype.time_unit]
        return np.where(
            (counts >= EARLIEST_MS * per) & (counts < LATEST_MS * per), counts * (MILLISECOND // per), NO_TIME
        )
    if dtype != pl.String and not dtype.is_integer() and not dtype.is_float():
        raise MeowError(f"The column ts must hold timestamps, RFC 3339 text or epoch milliseconds, not {dtype}.")
    return np.array([parse_ts(value, timezone) for value in column.to_list()], np.int64)
