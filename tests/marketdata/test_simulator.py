import datetime as dt

import numpy as np
import polars as pl
import pytest

from marketdata.errors import MeowError
from marketdata.frames import to_ticks
from marketdata.hours import MARKETS
from marketdata.simulator import simulate_day
from marketdata.validation import problems
from tests.marketdata.samples import day

DATE = dt.date(2024, 3, 11)


def test_the_seed_and_the_day_decide_the_ticks():
    assert day().equals(day())
    assert not day().equals(day(seed=1))
    assert not day(15)["bid_px_1"].equals(day(16)["bid_px_1"])


@pytest.mark.parametrize("name", MARKETS)
def test_ticks_are_valid_labelled_and_in_hours(name):
    market = MARKETS[name]
    ticks = simulate_day(DATE, market, symbols=3, depth=10)
    ts = ticks["ts"].to_physical()
    assert ts.is_sorted() and sum(ts.is_between(*bounds).sum() for bounds in market.hours.bounds(DATE)) == len(ts)
    assert not problems(to_ticks(ticks, market.hours.timezone)).any()
    assert ticks["symbol"].str.starts_with("SIM-").all() and (ticks["bid_px_1"] < ticks["ask_px_1"]).all()
    assert (ticks["bid_px_1"] == np.round(ticks["bid_px_1"].to_numpy(), 2)).all()


def test_a_symbol_keeps_its_character_across_days_seeds_and_universes():
    one, other = (
        f.group_by("symbol").agg(pl.mean("bid_px_1")).sort("symbol") for f in (day(15, 5), day(16, 9, seed=3))
    )
    assert np.allclose(one["bid_px_1"], other["bid_px_1"][:5], rtol=0.06)


def test_the_book_carries_a_modest_signal():
    mid = (pl.col("bid_px_1") + pl.col("ask_px_1")) / 2
    ahead, lean = (mid.shift(-6) / mid - 1).over("symbol"), (pl.col("bid_sz_1") / pl.col("ask_sz_1")).log()
    assert 0.08 < simulate_day(DATE, MARKETS["cn"]).select(pl.corr(ahead, lean)).item() < 0.3


def test_a_day_too_large_for_memory_is_refused():
    with pytest.raises(MeowError, match="at most"):
        simulate_day(DATE, MARKETS["cn"], symbols=10**9)
