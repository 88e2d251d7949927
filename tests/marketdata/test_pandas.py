"""Files as pandas and numpy save them."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from marketdata.errors import MeowError
from marketdata.writing import write_frames
from tests.marketdata.samples import content, day, read

MESSAGES = pd.DataFrame([[34200.5, 1, 7, 100, 100_000, 1], [34201.5, 4, 7, 30, 100_000, 1]])
BOOKS = pd.DataFrame([[101_000, 50, 100_000, 100], [101_000, 50, 100_000, 70]])


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_nan_is_no_level_unless_the_level_has_a_price_or_a_size(tmp_path, suffix):
    bids = [(9, 1, np.nan, np.nan), (np.nan, 0, np.nan, 0), (9, 1, np.nan, 5), (9, np.nan, 8, 1)]
    columns = ["bid_px_1", "bid_sz_1", "bid_px_2", "bid_sz_2"]
    ticks = day().head(4).with_columns(pl.DataFrame(np.array(bids), columns, orient="row"))
    write_frames([ticks], tmp_path / f"a.{suffix}")
    rows = read(tmp_path)[columns].fill_nan(-1).rows()
    assert rows == [(9, 1, None, None), (None,) * 4, (9, 1, -1, 5), (9, -1, 8, 1)]


@pytest.mark.parametrize(
    ("name", "partitions"), [("a.parq", None), ("a.parquet.gzip", None), ("a", ["symbol"]), ("a", ["date", "symbol"])]
)
def test_parquet_may_be_named_and_partitioned_as_pandas_does(tmp_path, name, partitions):
    ticks = day().with_columns(pl.col("symbol").replace({"SIM-001": "000001", "SIM-002": "BTC/USD"}))
    ticks.to_pandas().assign(date="2024-01-15").to_parquet(tmp_path / name, partition_cols=partitions)
    assert_frame_equal(content(read(tmp_path)), content(ticks))


@pytest.mark.parametrize("offset", ["+05:30", "-04:00"])
def test_a_fixed_offset_in_parquet_is_not_taken_for_the_markets_zone(tmp_path, offset):
    frame = day().head(1).to_pandas().assign(ts=pd.to_datetime([text := f"2024-01-15 09:15:00{offset}"]))
    frame.to_parquet(tmp_path / "a.parquet")
    ts = read(tmp_path, timezone=None)["ts"]
    assert ts.dtype.time_zone == "UTC" and ts.item() == dt.datetime.fromisoformat(text)


def lobster(folder, messages, books, **options):
    for kind, frame in ("message", messages), ("orderbook", books):
        frame.to_csv(folder / f"A_2012-06-21_34200000_57600000_{kind}_1.csv", **options)
    return read(folder, timezone=None)


@pytest.mark.parametrize("index", [False, True])
def test_lobster_may_have_gained_numbers_for_a_header_and_an_index(tmp_path, index):
    ticks = lobster(tmp_path, MESSAGES, BOOKS, index=index)
    assert ticks.select("bid_px_1", "bid_sz_1", "volume").rows() == [(10, 100, 0), (10, 70, 30)]


@pytest.mark.parametrize("pair", [(MESSAGES.reset_index(), BOOKS), (MESSAGES, BOOKS[[2, 3, 0, 1]])])
def test_lobster_columns_that_have_moved_are_refused(tmp_path, pair):
    with pytest.raises(MeowError, match="not in LOBSTER's order"):
        lobster(tmp_path, *pair, index=False, header=False)
