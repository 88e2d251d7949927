"""A Polars frame in the tick schema as a batch of ticks, and back."""

import numpy as np
import polars as pl

from marketdata.arrow import COLUMNS, table_ticks
from marketdata.schema import NO_SEQ, TRADE_FIELDS, Ticks, book_columns, value_columns


def to_ticks(frame: pl.DataFrame, timezone: str, depth: int | None = None) -> Ticks:
    """The frame's rows, cut or padded to `depth` levels."""
    return table_ticks(frame[[name for name in frame.columns if name in COLUMNS]].to_arrow(), timezone, depth)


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
