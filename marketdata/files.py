"""Tick files and folders, read a day at a time."""

import datetime as dt
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import polars as pl

from marketdata.errors import MeowError
from marketdata.hours import Market
from marketdata.schema import TRADE_FIELDS, book_columns


class TickFiles:
    """Ticks from any number of files, in the canonical frame, a local day at a time."""

    def __init__(self, paths: Iterable[Path | str], timezone: str | None = None, mapping: Path | None = None) -> None:
        found = [f for p in map(Path, paths) for f in (sorted(p.rglob("*")) if p.is_dir() else [p])]
        self.paths = [f for f in found if f.suffix in (".parquet", ".csv")]
        if not self.paths:
            raise MeowError("No tick files were found.")
        self.market: Market | None = None
        self.timezone: str = timezone or self._scan(self.paths[0]).collect_schema()["ts"].time_zone or "UTC"
        self._days: dict[dt.date, list[Path]] = {}
        for path in self.paths:
            for day in self._scan(path).select(self._ts().dt.date().unique()).collect().to_series():
                self._days.setdefault(day, []).append(path)
        self.days = sorted(self._days)

    def _scan(self, path: Path) -> pl.LazyFrame:
        if path.suffix == ".parquet":
            return pl.scan_parquet(path)
        return pl.scan_csv(path, infer_schema=False).with_columns(pl.col("ts").str.to_datetime("%+", time_unit="ns"))

    def _ts(self) -> pl.Expr:
        return pl.col("ts").dt.cast_time_unit("ns").dt.convert_time_zone(self.timezone)

    def read(self, day: dt.date) -> pl.DataFrame:
        frame = pl.concat([self._scan(p).with_columns(self._ts()).collect() for p in self._days[day]])
        frame = frame.filter(pl.col("ts").dt.date() == day).sort("ts", maintain_order=True)
        trades = [c for c in TRADE_FIELDS if c in frame.columns]
        frame = frame.with_columns(pl.col(c).cast(pl.Float64) for c in [*book_columns(), *trades] if c in frame.columns)
        carried = [pl.col(c).forward_fill().over("symbol") for c in trades if c == "last" or c.startswith("cum_")]
        return frame.with_columns(carried).with_columns(pl.col(trades).fill_null(0), seq=pl.int_range(pl.len()))

    def fingerprint(self, day: dt.date) -> str:
        stats = [(str(p.resolve()), p.stat().st_size, p.stat().st_mtime_ns) for p in self._days[day]]
        return hashlib.sha256(repr((stats, day, self.timezone)).encode()).hexdigest()[:16]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        pass
