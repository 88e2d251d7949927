"""A CSV in the schema that has been through other hands gives the clean result, or a message that names the cause."""

import datetime as dt
import math
import re
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from marketdata.errors import MeowError
from marketdata.reading import tables
from tests.marketdata.samples import HEADER, ZONE, read, write

CLEAN = f"""{HEADER}
000001,2024-01-15 09:30:00,10.5,1200,10.51,300
NA,2024-01-15 09:30:03,1234.5,200,,
00632R,2024-01-15 09:30:06,7.25,1000000,7.26,5
"""


def european(text):
    return text.replace(",", ";").replace(".", ",")


SAME = {
    "semicolons and decimal commas": european,
    "thousands points": lambda text: european(text).replace("1234,5", "1.234,5").replace("1200", "1.200"),
    "thousands spaces": lambda text: european(text).replace("1000000", "1\xa0000\xa0000"),
    "thousands commas": lambda text: text.replace("1234.5", '"1,234.5"').replace("1200", '"1,200"'),
    "quoted decimal commas": lambda text: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', text),
    "semicolons alone": lambda text: text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "no final newline": str.strip,
    "header as words": lambda text: text.replace(HEADER, " Symbol ,TS,Bid Px 1,BID_SZ_1 ,ask px 1,AskSz1"),
    "padded cells": lambda text: text.replace(",", " , "),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n,,,,,\n  \n"),
    "title": lambda text: "sep=,\nTicks; January,,,,,\n\n" + text,
    "trailing separator": lambda text: text.replace("\n", ",\n").replace("sz_1,\n", "sz_1\n"),
    "quoted": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "line break in a note": lambda text: text.replace("sz_1\n", "sz_1,note\n").replace("300\n", '300,"a\nb,c"\n'),
    "missing as NA": lambda text: text.replace("200,,", "200,NA,null"),
    "missing as #N/A": lambda text: text.replace("200,,", "200,#N/A,N/A"),
    "missing as NaN": lambda text: text.replace("200,,", "200,NaN,nan"),
    "files joined end to end": lambda text: text.replace("\nNA", f"\n{HEADER}\nNA").replace(
        "\n006", f"\n\ufeff{HEADER}\n006"
    ),
    "zeros kept by a formula": lambda text: text.replace("000001", '="000001"').replace("00632R", '"=""00632R"""'),
    "exponent": lambda text: text.replace("1000000", "1.00E+06"),
    "NUL bytes": lambda text: text.replace("000001", "000001\0").replace("300", "300\0"),
}


@pytest.mark.parametrize("rows", [1, 1 << 16])
@pytest.mark.parametrize("change", SAME)
def test_a_saved_again_file_gives_the_clean_result(tmp_path, monkeypatch, change, rows):
    clean = read(write(tmp_path / "clean.csv", CLEAN))
    assert clean["symbol"].to_list() == ["000001", "NA", "00632R"]
    monkeypatch.setattr(tables, "CSV_ROWS", rows)
    (tmp_path / "a.csv").write_bytes(SAME[change](CLEAN).encode())
    assert_frame_equal(read(tmp_path / "a.csv"), clean, check_exact=True)


def at(tmp_path, *times, **options):
    rows = (f'A,"{time}",1,1,2,1' for time in times)
    return read(write(tmp_path / "a.csv", HEADER, *rows), **options)["ts"]


@pytest.mark.parametrize(
    "text",
    [
        *("2024-01-15T13:05:07.25", "2024-01-15T05:05:07.250Z", "2024-01-15 10:35:07.25+0530"),
        *("2024-01-15 13:05:07.25 +08:00", "2024-01-15 05:05:07.25 UTC", "2024-01-15 13:05:07,25"),
        *("2024/1/15 13:05:07.25", "2024.01.15T13:05:07.250", "2024年1月15日 13:05:07.25", "20240115130507250"),
        *("15/01/2024 13:05:07.25", "1/15/2024 1:05:07.25 PM", "15.01.2024 13:05:07,25"),
        *("2024/1/15 下午 01:05:07.25", "1705295107,25"),
        *("15 Jan 2024 13:05:07.25", "15-Jan-2024 13:05:07.25", "January 15, 2024 13:05:07.25"),
        *("1705295107.25", "1705295107250", "1705295107250.0", "1705295107250000", "1705295107250000000"),
    ],
)
def test_every_spelling_of_a_time_is_the_same_instant(tmp_path, text):
    assert at(tmp_path, text).item() == dt.datetime(2024, 1, 15, 13, 5, 7, 250_000, ZoneInfo(ZONE))


@pytest.mark.parametrize(
    "text", ["2024-01-15T13:05:07.123456789", "15/1/2024 13:05:07.123456789", "1705295107.123456789"]
)
def test_nanoseconds_are_kept(tmp_path, text):
    assert at(tmp_path, text).to_physical().item() == 1705295107_123456789


def test_one_date_settles_the_order_of_day_and_month_for_its_file(tmp_path):
    assert at(tmp_path, "02/01/2024 09:30:00", "13/01/2024 09:30:00").dt.month().to_list() == [1, 1]
    assert at(tmp_path, "02/01/2024 09:30:00", "02/13/2024 09:30:00").dt.month().to_list() == [2, 2]
    assert at(tmp_path, "02.01.2024 09:30:00").dt.month().item() == 1


def test_local_times_follow_summer_time(tmp_path):
    times = at(tmp_path, "2024-03-08 09:30:00", "2024-03-11 09:30:00", timezone="America/New_York")
    assert times.dt.convert_time_zone("UTC").dt.hour().to_list() == [14, 13]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024 09:30:00"], "01/02 may be day and month.*time_format"),
        (["2024-01-15 09:30", "2024-01-15 09:30"], "lost their seconds"),
        (["1.7053E+12"], "lost its last digits"),
        (["1,7053E+12"], "lost its last digits"),
        (["2024-01-15"] * 2, "'2024-01-15' in row 2 is not a date and time"),
        (["30:00.1"] * 2, "'30:00.1' in row 2"),
        (["45306.3958"] * 2, "'45306.3958' in row 2"),
        (["1/2/24 09:30:00"] * 2, "'1/2/24 09:30:00' in row 2"),
    ],
)
def test_times_that_could_be_misread_are_refused(tmp_path, times, message):
    with pytest.raises(MeowError, match=message):
        at(tmp_path, *times)


def test_times_without_a_zone_need_one(tmp_path):
    with pytest.raises(MeowError, match="--timezone"):
        at(tmp_path, "2024-01-15 09:30:00", timezone=None)


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ("2024-01-15 09:30:00", "Total"),
        ("2024-01-15 09:30:00", "9999-01-15 09:30:00"),
        ("2024-01-15 09:30:00", "2024-01-15"),
        ("2024-01-15 09:30:00", ""),
        ("1705295107250", "1705295107250000"),
    ],
)
def test_a_row_without_a_time_is_left_out_with_a_notice(tmp_path, good, bad):
    assert len(at(tmp_path, good, bad, good, notices=(notices := []))) == 2
    assert f"{bad!r} in row 3" in notices[0]


@pytest.mark.parametrize("cell", ["#VALUE!", "about 3", "2 33.53", "1.2.3", "\x1b[31m3"])
def test_an_unreadable_number_spoils_its_tick_alone_and_is_named(tmp_path, cell):
    frame = read(write(tmp_path / "a.csv", CLEAN.replace("7.25", cell)), notices=(notices := []))
    assert frame["bid_px_1"][:2].to_list() == [10.5, 1234.5] and math.isnan(frame["bid_px_1"][2])
    assert f"{cell!r} in column bid_px_1, row 4" in notices[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER}\nA,2024-01-15 09:30:00,1.234,1,2,1".replace(",", ";"), "1.234 may hold a decimal mark"),
        (f'{HEADER}\nA,2024-01-15 09:30:00,1,"1,234",2,1', "1,234 may hold a decimal mark"),
        (CLEAN.replace("10.5,", '"10,5",'), "mixes decimal points"),
        (CLEAN.replace("10.5,", "10,5,"), "row 2 has more cells"),
        (re.sub(r":0(\d),", r":0\1,$", CLEAN), r"'\$10.5' in column bid_px_1, row 2"),
        (CLEAN.replace("NA", '"NA'), "quotation mark is out of place or never closed"),
        (CLEAN + "symbol,ts,ask_px_1,ask_sz_1,bid_px_1,bid_sz_1", "row 5 is a second header"),
        (CLEAN.replace("symbol", "ticker"), "no column symbol"),
        (CLEAN.replace("sz_1\n", "sz_1,Symbol\n"), "two columns named symbol"),
        (CLEAN.replace("sz_1\n", "sz_1,bid_px_2\n"), "bid_px_2 but not bid_sz_2"),
        (CLEAN.replace("sz_1\n", "sz_1,bid_px_0\n"), "first_level = 0"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(tmp_path, text, message):
    with pytest.raises(MeowError, match=message):
        read(write(tmp_path / "a.csv", text))


@pytest.mark.parametrize("encoding", ["utf-16", "latin-1"])
def test_another_encoding_is_named_in_a_mapping(tmp_path, encoding):
    path = write(tmp_path / "a.csv", CLEAN.replace("NA", "É"), encoding=encoding)
    with pytest.raises(MeowError, match=r"not UTF-8 text.*--mapping"):
        read(path)
    assert read(path, mapping=write(tmp_path / "m.toml", f'encoding = "{encoding}"'))["symbol"][1] == "É"


def test_a_last_row_cut_short_is_not_taken_for_a_one_sided_book(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN[:-12])
    assert len(read(tmp_path, notices=(notices := []))) == 2
    assert "cut short" in notices[0]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_symbols_that_may_have_lost_leading_zeros_are_pointed_out_and_can_be_padded(tmp_path, suffix):
    ticks = read(write(tmp_path / "clean.csv", CLEAN)).with_columns(symbol=pl.Series([1, 600000, 2415]))
    getattr(ticks, f"write_{suffix}")(path := tmp_path / f"a.{suffix}")
    read(path, notices=(notices := []))
    assert "lost their leading zeros" in notices[0]
    padded = read(path, mapping=write(tmp_path / "m.toml", "symbol_digits = 6"))
    assert padded["symbol"].to_list() == ["000001", "600000", "002415"]


def test_one_file_that_lost_its_zeros_is_pointed_out_among_files_that_kept_them(tmp_path):
    for symbol in ("1", "000002"):
        write(tmp_path / f"{symbol}.csv", HEADER, f"{symbol},2024-01-15 09:30:00,1,1,2,1")
    read(tmp_path, notices=(notices := []))
    assert "such as 1 may have lost their leading zeros" in notices[0]
