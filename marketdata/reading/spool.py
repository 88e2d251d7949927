"""Ticks sorted into days, in memory while they are few and in a temporary file beyond that."""

import contextlib
import datetime as dt
import functools
import io
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO, cast

import polars as pl

from marketdata.hours import Hours
from marketdata.reading.format import Format, Later
from marketdata.reading.tables import Table

MEMORY = 512 << 20  # bytes of ticks held before the rest go to disk


@dataclass(frozen=True)
class Piece:
    """Some of one file's ticks on one day."""

    format: Format
    table: Table
    load: Callable[[], pl.DataFrame]
    rows: int | None  # None where only reading would tell


class Spool:
    def __init__(self, timezone: str, stack: contextlib.ExitStack) -> None:
        self.days: dict[dt.date, list[Piece]] = defaultdict(list)
        self._hours = Hours(timezone, ((0, 24 * 60),))
        self._stack = stack
        self._held = 0
        self._lock = threading.Lock()

    def add(self, format: Format, table: Table, ticks: pl.DataFrame | Later) -> None:
        if isinstance(ticks, Later):
            if (day := self._hours.day_of(ticks.first)) == self._hours.day_of(ticks.last):
                self.days[day].append(Piece(format, table, ticks.load, ticks.rows))
                return
            ticks = ticks.load()
        if ticks.is_empty():
            return
        first, last = (self._hours.day_of(cast(int, ts)) for ts in (ticks["ts"].min(), ticks["ts"].max()))
        if first == last:
            parts = {(first,): ticks}
        else:
            day_of = pl.col("ts").cast(pl.Datetime("ns", self._hours.timezone)).dt.date()
            parts = ticks.with_columns(day=day_of).partition_by("day", as_dict=True, include_key=False)
        for (day,), part in parts.items():
            self.days[day].append(Piece(format, table, self._keep(part), len(part)))

    @functools.cached_property
    def _file(self) -> IO[bytes]:
        return self._stack.enter_context(tempfile.TemporaryFile(prefix="meow-"))  # gone even if the process is killed

    def _keep(self, ticks: pl.DataFrame) -> Callable[[], pl.DataFrame]:
        self._held += int(ticks.estimated_size())
        if self._held <= MEMORY:
            return lambda: ticks
        start = self._file.seek(0, io.SEEK_END)
        ticks.write_ipc_stream(self._file, compression="lz4")
        return functools.partial(self._load, start, self._file.seek(0, io.SEEK_END) - start)

    def _load(self, start: int, length: int) -> pl.DataFrame:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(length)
        return pl.read_ipc_stream(data)
