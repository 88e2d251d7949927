import datetime as dt
import gzip
import os
import zipfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from marketdata.errors import MeowError
from marketdata.files import TickFiles
from marketdata.reading import spool, tables
from marketdata.writing import write_frames
from tests.marketdata.samples import HEADER, ZONE, content, day, read, write


@pytest.fixture(scope="module")
def ticks():
    return pl.concat([day(15), day(16), day(17)])


@pytest.mark.parametrize("seed", range(12))
def test_any_layout_of_the_same_ticks_reads_the_same(tmp_path, monkeypatch, ticks, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(spool, "MEMORY", int(rng.choice([0, 20_000, 1 << 30])))
    monkeypatch.setattr(tables, "CSV_ROWS", int(rng.choice([30, 1 << 16])))
    monkeypatch.setattr(tables, "PARQUET_ROWS", 100)
    source = ticks.drop("seq") if seed % 2 else ticks
    cut = int(rng.integers(100, len(ticks) - 100))
    parts = [
        source.partition_by("symbol"),
        [source.sample(fraction=1, shuffle=True, seed=seed)],
        [source[cut - 50 :], source[: cut + 50]],
        [source.reverse(), source[cut:]],
    ][seed % 4]
    with zipfile.ZipFile(tmp_path / "some.zip", "w") as archive:
        for number, part in enumerate(parts):
            kind = rng.integers(5)
            if kind == 0:
                part.write_parquet(tmp_path / f"{number}.parquet", row_group_size=40)
            elif kind == 1:
                part.write_csv(tmp_path / f"{number}.CSV")
            elif kind == 2:
                (tmp_path / f"{number}.csv.gz").write_bytes(gzip.compress(part.write_csv().encode()))
            elif kind == 3:
                archive.writestr(f"inner/{number}.csv", part.write_csv())
            else:
                part.write_parquet(tmp_path / ".hidden")
                archive.write(tmp_path / ".hidden", f"{number}.parquet")
    frame = read(tmp_path)
    assert frame["ts"].is_sorted()
    assert_frame_equal(content(frame), content(ticks), check_exact=True)


def test_a_folder_of_daily_parquet_files_opens_without_reading_ticks(tmp_path, monkeypatch):
    for number in (16, 15):
        write_frames([day(number)], tmp_path / f"{number} [a].parquet")
    with monkeypatch.context() as patch:
        patch.delattr(tables.ParquetTable, "rows")
        files = TickFiles([tmp_path])
    with files:
        assert (files.days, files.timezone, files.market) == ([dt.date(2024, 1, 15), dt.date(2024, 1, 16)], ZONE, None)
        assert_frame_equal(files.read(files.days[0]), day(15))


@pytest.mark.parametrize(
    "stored",
    [
        pl.col("ts").dt.epoch("ms"),
        pl.col("ts").dt.epoch("ms") / 1000,
        pl.col("ts").dt.replace_time_zone(None).dt.cast_time_unit("ms"),
        pl.col("ts").dt.convert_time_zone("UTC"),
        pl.col("ts", "bid_px_1").cast(pl.String),
        pl.col("symbol").cast(pl.Categorical),
        pl.col("bid_sz_1").cast(pl.Decimal(12, 2)),
    ],
)
def test_parquet_columns_may_be_stored_in_other_types(tmp_path, stored):
    day().with_columns(stored).write_parquet(tmp_path / "a.parquet")
    assert_frame_equal(read(tmp_path), day(), check_exact=True)


def test_days_are_cut_at_the_markets_midnight(tmp_path):
    rows = [f"A,2024-01-15T{hour}:00:00Z,1,1,2,1" for hour in (14, 15, 16, 17)]
    path = write(tmp_path / "a.csv", HEADER, *rows)
    with TickFiles([path]) as utc, TickFiles([path], ZONE) as local:
        assert (utc.timezone, len(utc.days)) == ("UTC", 1)
        assert [len(local.read(day)) for day in local.days] == [2, 2]


def test_overlapping_files_count_once_but_identical_fills_stay(tmp_path):
    fill, later = "A,2024-01-15 09:30:00,1,1,2,1,100", "A,2024-01-15 09:30:01,1,1,2,1,7"
    write(tmp_path / "b.csv", HEADER + ",volume", fill, fill)
    write(tmp_path / "a.csv", HEADER + ",volume", fill, fill, later)
    assert read(tmp_path, tmp_path / "a.csv")["volume"].to_list() == [100, 100, 7]


def test_a_converted_or_less_precise_copy_beside_its_source_counts_once(tmp_path):
    ticks = day().drop("seq").with_columns(pl.when(pl.col("volume") > 0).then("last"))
    assert ticks["last"].has_nulls()
    write_frames([ticks], tmp_path / "a.csv")
    write_frames([clean := read(tmp_path)], tmp_path / "converted.parquet")
    write_frames([ticks.cast({pl.Float64: pl.Float32})], tmp_path / "single.parquet")
    assert_frame_equal(content(read(tmp_path)), content(clean))


@pytest.mark.parametrize("change", [pl.col("turnover").round_sig_figs(2), pl.col("seq") + 3])
def test_files_with_the_same_times_and_other_values_are_refused(tmp_path, change):
    ticks = day().with_columns(seq=pl.int_range(pl.len()).over("symbol"))
    ticks = ticks if "seq" in str(change) else ticks.drop("seq")
    write_frames([ticks], tmp_path / "a.csv")
    write_frames([ticks[20:].with_columns(change)], tmp_path / "b.csv")
    with pytest.raises(MeowError, match=r"a\.csv and .*b\.csv hold different ticks of 'SIM-"):
        read(tmp_path)


def test_ticks_of_one_time_may_be_dealt_among_files_if_seq_orders_them(tmp_path):
    ticks = day().with_columns(pl.col("ts").dt.truncate("15s"))
    for part in range(2):
        write_frames([ticks.gather_every(2, part)], tmp_path / f"{part}.parquet")
    assert_frame_equal(content(read(tmp_path)), content(ticks))


@pytest.mark.parametrize("order", ["ts", "symbol"])
def test_a_file_with_the_newest_tick_first_keeps_the_order_within_one_time(tmp_path, order):
    ticks = day().drop("seq").with_columns(pl.col("ts").dt.truncate("10s"))
    write_frames([ticks.sort(order, maintain_order=True).reverse()], tmp_path / "a.csv")
    assert_frame_equal(content(read(tmp_path)), content(ticks))


def test_a_file_with_no_symbol_column_is_told_the_mapping_that_takes_it_from_its_name(tmp_path):
    write_frames([day(symbols=1).drop("symbol")], tmp_path / "ticks/BRK.B.csv")
    with pytest.raises(MeowError, match="no column symbol") as refusal:
        read(tmp_path / "ticks")
    mapping = write(tmp_path / "m.toml", str(refusal.value).partition("--mapping with ")[2].removesuffix("."))
    assert set(read(tmp_path / "ticks", mapping=mapping)["symbol"]) == {"BRK.B"}


def test_a_resend_in_one_file_counts_once(tmp_path):
    write_frames([day(), day().tail(50)], tmp_path / "a.csv")
    assert_frame_equal(content(read(tmp_path)), content(day()))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_files_name_need_not_be_utf8(tmp_path, suffix):
    write_frames([day()], path := tmp_path / f"a.{suffix}")
    path.rename(tmp_path / os.fsdecode(f"股票.{suffix}".encode("gbk")))
    assert_frame_equal(read(tmp_path), day())


def test_identical_fills_in_two_files_are_told_apart_by_seq(tmp_path):
    for seq in (1, 2):
        write(tmp_path / f"{seq}.csv", HEADER + ",volume,seq", f"A,2024-01-15 09:30:00,1,1,2,1,100,{seq}")
    assert read(tmp_path)["seq"].to_list() == [1, 2]


def test_seq_rises_and_does_not_depend_on_how_the_day_was_cut(tmp_path):
    ticks = day().drop("seq").with_columns(pl.col("ts").dt.truncate("10s"))
    late = pl.col("ts").dt.minute() > 30
    write_frames([ticks], tmp_path / "whole.csv")
    write_frames([ticks.filter(late, symbol="SIM-001")], tmp_path / "part.csv")
    whole = read(tmp_path / "whole.csv")
    assert whole.select((pl.col("seq").diff().over("symbol") > 0).all()).item()
    assert_frame_equal(read(tmp_path / "part.csv"), whole.filter(late, symbol="SIM-001"))


def test_seq_orders_ticks_with_one_time_and_is_replaced_if_it_does_not_rise(tmp_path):
    rows = [f"A,2024-01-15 09:30:00,1,{size},2,1,{seq}" for size, seq in [(20, 2), (10, 1)]]
    frame = read(write(tmp_path / "a.csv", HEADER + ",seq", *rows))
    assert frame.select("bid_sz_1", "seq").rows() == [(10, 1), (20, 2)]
    frame = read(write(tmp_path / "a.csv", HEADER + ",seq", *rows, "A,2024-01-15 09:30:01,1,30,2,1,0"))
    assert frame["bid_sz_1"].to_list() == [10, 20, 30] and frame["seq"].diff().min() > 0


def test_a_day_of_stray_ticks_is_left_out_with_a_notice(tmp_path):
    write_frames([day(15), day(16).head(2)], tmp_path / "a.parquet")
    assert len(read(tmp_path, notices=(notices := []))) == len(day(15))
    assert "Left out 2024-01-16" in notices[0]
    write_frames([day(16).head(2)], tmp_path / "a.parquet")
    assert len(read(tmp_path)) == 2


def test_gaps_in_trade_columns_are_filled_without_inventing_a_trade(tmp_path):
    cells = [",,,", "10,1000,5,", ",,,", "nan,nan,,", ",,,", "11,1200,6,"]
    rows = [f"A,2024-01-15 09:30:0{second},1,1,2,1,{text}" for second, text in enumerate(cells)]
    frame = read(write(tmp_path / "a.csv", HEADER + ",last,cum_volume,turnover,buy_volume", *rows)).fill_nan(-1)
    assert frame["last"].to_list() == [0, 10, 10, 10, 10, 11]
    assert frame["cum_volume"].to_list() == [1000, 1000, 1000, -1, 1000, 1200]
    assert frame["turnover"].to_list() == [0, 5, 0, 0, 0, 6]
    assert "buy_volume" not in frame.columns


@pytest.mark.parametrize("symbols", [1, 3, 60])
def test_a_running_total_named_volume_is_refused_and_so_is_the_reverse(tmp_path, symbols):
    ticks = day(symbols=symbols)
    write_frames([ticks.with_columns(pl.col("volume").cum_sum().over("symbol"))], tmp_path / "a.parquet")
    with pytest.raises(MeowError, match=r"a\.parquet.*running total.*name it cum_volume"):
        read(tmp_path)
    write_frames([ticks.rename({"volume": "cum_volume"})], tmp_path / "a.parquet")
    with pytest.raises(MeowError, match=r"no running total; name it volume"):
        read(tmp_path)


def test_files_of_one_day_with_different_trade_columns_are_refused(tmp_path):
    write(tmp_path / "a.csv", HEADER + ",volume", "A,2024-01-15 09:30:00,1,1,2,1,5")
    write(tmp_path / "b.csv", HEADER + ",cum_volume", "B,2024-01-15 09:30:00,1,1,2,1,5")
    with pytest.raises(MeowError, match="same trade columns"):
        read(tmp_path)


def test_a_recording_keeps_its_order_and_its_steps_and_its_forecasts_are_passed_over(tmp_path):
    ticks = day().head(4).with_columns(symbol=pl.lit("A"), ts=pl.col("ts").first(), seq=pl.Series([5, 4, None, 1]))
    ticks = ticks.with_columns(arrival="ts", joined=pl.when(pl.col("seq") > 1).then(pl.col("ts").dt.offset_by("3s")))
    write_frames([ticks[:2]], tmp_path / "ticks/2024-01-15/1.parquet")
    write_frames([ticks[2:]], tmp_path / "ticks/2024-01-15/2.parquet")
    write_frames([ticks.select("ts", "symbol", pred_1=0.1)], tmp_path / "forecasts/2024-01-15/1.parquet")
    assert_frame_equal(read(tmp_path).drop("seq"), ticks.drop("seq", "arrival"))


def test_other_files_in_a_folder_are_skipped_and_only_the_doubtful_ones_mentioned(tmp_path):
    write_frames([day()], tmp_path / "a.csv")
    for name in ("README.txt", "notes.md", "._a.csv", "universe.csv", "more.7z", "z.csv.1"):
        write(tmp_path / name, "symbol,sector", "A,banks")
    (tmp_path / "loop").symlink_to(tmp_path)
    assert len(read(tmp_path, notices=(notices := []))) == len(day())
    assert len(notices) == 3 and "more.7z" in notices[0] and "universe.csv" in notices[1] and "z.csv.1" in notices[2]


@pytest.mark.parametrize("name", ["b.parquet", "b.csv.gz", "b.zip"])
def test_a_damaged_file_in_a_folder_is_an_error_that_names_it(tmp_path, name):
    write_frames([day()], tmp_path / "a.parquet")
    whole = gzip.compress(day().write_csv().encode()) if "gz" in name else (tmp_path / "a.parquet").read_bytes()
    (tmp_path / name).write_bytes(whole[: len(whole) // 2])
    with pytest.raises(MeowError, match=f"{name} cannot be read"):
        read(tmp_path)


def test_trouble_deep_in_a_large_file_loses_and_repeats_nothing(tmp_path):
    rows = [f"A,{1705282200000 + row},1,{row},2,1" for row in range(300_000)]
    rows[-9] = rows[-9].replace(",2,", ",oops,")
    frame = read(write(tmp_path / "a.csv", HEADER, *rows), notices=(notices := []))
    assert frame["bid_sz_1"].equals(pl.int_range(len(rows), eager=True)) and "row 299993," in notices[0]
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress((tmp_path / "a.csv").read_bytes(), 1)[:-5000])
    with pytest.raises(MeowError, match="damaged"):
        read(tmp_path / "a.csv.gz", notices=[])


def test_missing_and_empty_inputs_are_named(tmp_path):
    with pytest.raises(MeowError, match="no file or folder"):
        read(tmp_path / "nothing")
    with pytest.raises(MeowError, match="No tick files"):
        read(tmp_path)
    with pytest.raises(MeowError, match="it is empty"):
        read(write(tmp_path / "a.csv"))
    with pytest.raises(MeowError, match="holds no ticks"):
        read(write(tmp_path / "a.csv", HEADER))


def test_a_days_fingerprint_follows_its_own_files_only(tmp_path):
    def fingerprints(timezone=None):
        with TickFiles([tmp_path], timezone) as files:
            return [files.fingerprint(day) for day in files.days]

    for number in (15, 16):
        write_frames([day(number)], tmp_path / f"{number}.parquet")
    before = fingerprints()
    os.utime(tmp_path / "16.parquet", (0, 0))
    assert [a == b for a, b in zip(before, fingerprints(), strict=True)] == [True, False]
    assert fingerprints("Asia/Taipei")[0] != before[0]


@pytest.mark.parametrize("name", ["cn10", "tw50"])
def test_real_days_are_their_files_in_time_order(real_data, name):
    with TickFiles([real_data / "data" / name], notify=pytest.fail) as files:
        for date in files.days[::8]:
            stored = pl.read_parquet(real_data / "data" / name / f"{date}.parquet").sort("ts", maintain_order=True)
            frame = files.read(date).select(stored.columns)
            assert_frame_equal(frame, stored.cast(dict(frame.schema)), check_exact=True)
