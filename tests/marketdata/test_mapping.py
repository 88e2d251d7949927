import datetime as dt

import polars as pl
import pytest

from marketdata.errors import MeowError
from marketdata.files import TickFiles
from marketdata.hours import MARKETS
from tests.marketdata.samples import HEADER, read, write

MAPPING = r"""
market = "tw"
timezone = "UTC"
file_name = '(?P<code>\w+)_(?P<date>\d{8})'
time_format = "%Y%m%d %H%M%S"
first_level = 0
price_scale = 100
lot_size = 1000

[columns]
symbol = "code"
ts = ["date", "clock"]
bid_px = "b{level:02}"
bid_sz = "bq{level:02}"
ask_px = ["offer", "next offer"]
ask_sz = ["size", "next size"]
cum_volume = "volume"
"""


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_mapping_reads_any_table(tmp_path, suffix):
    names = ["clock", "b00", "bq00", "b01", "bq01", "offer", "size", "next offer", "next size", "volume"]
    table = pl.DataFrame([[10005, 5807, 1, 5806, 2, 5808, 3, 5809, 4, 9]], names, orient="row")
    getattr(table, f"write_{suffix}")(tmp_path / f"0050_20240115.{suffix}")
    with TickFiles([tmp_path], mapping=write(tmp_path / "m.toml", MAPPING)) as files:
        assert (files.market, files.timezone) == (MARKETS["tw"], "Asia/Taipei")
        tick = files.read(dt.date(2024, 1, 15)).drop("seq")
    assert tick["ts"].dt.time().item() == dt.time(9, 0, 5)
    assert tick.drop("ts").row(0) == ("0050", 58.07, 1000, 58.08, 3000, 58.06, 2000, 58.09, 4000, 9000)
    assert tick.columns[-1] == "cum_volume"


def test_a_mapping_can_name_the_columns_and_settle_what_is_ambiguous(tmp_path):
    lines = [f"header = {HEADER.split(',')}", 'decimal = ","', 'time_format = "%d/%m/%Y %H:%M:%S"']
    path = write(tmp_path / "a.csv", "A;01/02/2024 09:30:00;1,234;1.000;1,235;2.000")
    tick = read(path, mapping=write(tmp_path / "m.toml", *lines))
    assert tick["ts"].dt.month().item() == 2
    assert tick.select("bid_px_1", "bid_sz_1").row(0) == (1.234, 1000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("price_scale = ", "not valid"),
        ("lots = 100", "lots"),
        ("lot_size = 0", "lot_size"),
        ('encoding = "klingon"', "klingon"),
        ('timezone = "Mars"', "Mars"),
        ('market = "moon"', "market must be"),
        ('time_format = "YYYY"', "time_format must be"),
        ('time_format = "%Q"', "time_format"),
        ('file_name = "("', "not valid"),
        ('file_name = "zzz"', "does not fit"),
        ('columns.bids = "b"', "'bids'"),
        ('columns.bid_px = "b{depth}"', "depth"),
        ('columns.volume = "qty"', "no column qty"),
    ],
)
def test_a_mistake_in_a_mapping_is_named(tmp_path, text, message):
    path = write(tmp_path / "a.csv", HEADER, *["A,2024-01-15 09:30:00,1,1,2,1"] * 2)
    with pytest.raises(MeowError, match=message):
        read(path, mapping=write(tmp_path / "m.toml", text))


def test_another_mapping_is_another_fingerprint(tmp_path):
    path = write(tmp_path / "a.csv", HEADER, "A,2024-01-15T09:30:00Z,1,1,2,1")
    with TickFiles([path]) as plain, TickFiles([path], mapping=write(tmp_path / "m.toml", "lot_size = 2")) as lots:
        assert plain.fingerprint(plain.days[0]) != lots.fingerprint(lots.days[0])
