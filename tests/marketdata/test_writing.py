import csv

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from marketdata.errors import MeowError
from marketdata.writing import write_frames
from tests.marketdata.samples import day, read

SYMBOLS = ["=1+1", "+1", "-A", "@A", "'=1+1", "'A", "000001", "NA", 'a,"b"', "<img src=x onerror=alert(1)>", "a:b{c}"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet"])
def test_what_is_written_reads_back_exactly(tmp_path, name):
    ticks = day().head(len(SYMBOLS)).with_columns(pl.col("ts") + pl.duration(nanoseconds=1), symbol=pl.Series(SYMBOLS))
    assert write_frames([ticks[:3], ticks[3:]], tmp_path / name) == len(ticks)
    assert_frame_equal(read(tmp_path / name), ticks, check_exact=True)


def test_no_symbol_becomes_a_formula_in_a_spreadsheet(tmp_path):
    write_frames([pl.DataFrame({"symbol": SYMBOLS, "value": -1.5})], tmp_path / "a.csv")
    rows = list(csv.reader((tmp_path / "a.csv").read_text().splitlines()))[1:]
    assert [row for row in rows if row[0][0] in "=+-@" or row[1] != "-1.5"] == []


def test_days_with_different_columns_keep_them_all(tmp_path):
    days = [day(15, depth=1).drop("volume"), day(16, depth=2)]
    write_frames(days, tmp_path / "a.parquet")
    assert_frame_equal(read(tmp_path), pl.concat(days, how="diagonal"), check_column_order=False)


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    def failing():
        yield day()
        raise MeowError("No.")

    (path := tmp_path / "a.csv").write_text("old")
    with pytest.raises(MeowError):
        write_frames(failing(), path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(MeowError, match=r"\.parquet or \.csv"):
        write_frames([day()], tmp_path / "a.xlsx")
