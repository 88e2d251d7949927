"""Small made-up files, and ways to read them."""

import datetime as dt

import polars as pl

from marketdata.files import TickFiles
from marketdata.hours import Hours, Market, parse_duration
from marketdata.simulator import simulate_day

ZONE = "Asia/Shanghai"
SHORT = Market(Hours.parse(ZONE, "09:30-09:33"), parse_duration("3s"))
HEADER = "symbol,ts,bid_px_1,bid_sz_1,ask_px_1,ask_sz_1"


def day(number=15, symbols=3, seed=0, depth=2):
    return simulate_day(dt.date(2024, 1, number), SHORT, symbols, seed, depth)


def write(path, *lines, encoding="utf-8"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(line + "\n" for line in lines).encode(encoding))
    return path


def read(*paths, timezone=ZONE, mapping=None, notices=None):
    """Every tick of every day. A notice fails the test unless a list is given for it."""
    told = [] if notices is None else notices
    with TickFiles(paths, timezone, mapping, told.append) as files:
        frame = pl.concat([files.read(day) for day in files.days], how="diagonal")
    assert notices is not None or not told, told
    return frame


def content(frame):
    """The ticks whatever their `seq`, and whatever the order of symbols that share a time."""
    return frame.drop("seq", strict=False).sort("ts", "symbol", maintain_order=True)
