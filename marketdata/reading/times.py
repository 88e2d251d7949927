"""Times in their many spellings, read exactly or refused."""

import contextlib
import re
from typing import cast

import polars as pl
import pyarrow as pa

from marketdata.errors import MeowError
from marketdata.hours import SECOND
from marketdata.reading.numbers import PADDING

EPOCH_UNITS = {"s": SECOND, "ms": 10**6, "us": 10**3, "ns": 1}
LATEST = 7_258_118_400  # the year 2200, in seconds: times lie between 1970 and then
_RECENT = (631_152_000, 4_102_444_800)  # 1990 to 2100, a span in which the four epoch units cannot be confused
_FIX = 'set time_format in a --mapping, such as "%d/%m/%Y %H:%M:%S%.f"'
_DATES = {
    r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d",
    r"\d{4}/\d\d?/\d\d?": "%Y/%m/%d",
    r"\d{4}\.\d\d?\.\d\d?": "%Y.%m.%d",
    r"\d{4}年\d\d?月\d\d?日": "%Y年%m月%d日",
    r"\d{8}": "%Y%m%d",
    r"\d\d? [A-Za-z]+ \d{4}": "%d %B %Y",
    r"\d\d?-[A-Za-z]+-\d{4}": "%d-%B-%Y",
    r"[A-Za-z]+ \d\d?, \d{4}": "%B %d, %Y",
    r"\d\d?[-/.]\d\d?[-/.]\d{4}": "",  # the order of day and month is to be found
}
_CLOCKS = {
    r"\d\d?:\d\d:\d\d(\.\d+)? [AaPp][Mm]": "%I:%M:%S%.f %p",
    r"\d\d?:\d\d [AaPp][Mm]": "%I:%M %p",
    r"\d\d?:\d\d:\d\d(\.\d+)?": "%H:%M:%S%.f",
    r"\d\d?:\d\d": "%H:%M",
    r"\d{9}": "%H%M%S%3f",
    r"\d{6}(\.\d+)?": "%H%M%S%.f",
}
_SPELLING = "(?P<date>{})(?P<gap>[T_-]|,? *)(?P<clock>{})(?P<offset> ?(Z|[+-]\\d\\d(:?\\d\\d)?))?".format(
    "|".join(_DATES), "|".join(_CLOCKS)
)


class Times:
    """Reads one file's times. `local` is the zone of times that name none; `spelling` is a format or an epoch unit."""

    def __init__(self, local: str | None, spelling: str | None = None) -> None:
        self._local, self._spelling = local, spelling
        self._day_first: bool | None = None
        self.lack_seconds = False

    def parse(self, column: pl.Series) -> pl.Series:
        """Nanoseconds since the epoch, null where a cell holds no time."""
        if isinstance(column.dtype, pl.Datetime):
            return self._instants(column)
        text = column if column.dtype.is_integer() else column.cast(pl.String)
        known = text.drop_nulls() if text.has_nulls() else text
        if known.is_empty():
            return pl.Series(dtype=pl.Int64).extend_constant(None, len(column))
        typical = str(known[len(known) // 2]).strip(PADDING)
        if "%" not in (self._spelling or "") and re.fullmatch(r"\d+,\d+([eE]\+?\d+)?", typical):  # a decimal comma
            return self.parse(text.str.replace_all(",", ".", literal=True))
        if unit := self._epoch_unit(known):
            times = _from_epoch(text, unit)
            return (times + 500) // 1000 * 1000 if column.dtype.is_float() else times  # a float holds microseconds
        text = text.cast(pl.String)
        if not self._spelling and (iso := _from_iso(text, typical)) is not None:
            return self._instants(iso)
        text = text.str.strip_chars(PADDING)
        if self._spelling:
            return self._formatted(text, self._spelling)
        text = text.str.replace(r"(:\d\d),(\d)", "$1.$2").str.replace(" ?(UTC|GMT)$", "Z")
        if "午" in typical:
            text = text.str.replace("上午 ?(.+)", "$1 AM").str.replace("下午 ?(.+)", "$1 PM")
        times = pl.Series(dtype=pl.Int64).extend_constant(None, len(text))
        tried: set[str] = set()
        while len(rest := text.filter(times.is_null() & text.is_not_null())):  # edited files mix spellings
            spelling = next((s for cell in rest.head(20) if (s := self._guess(cell, text)) and s not in tried), None)
            if not spelling:
                break
            tried.add(spelling)
            times = times.fill_null(self._formatted(text, spelling))
        self.lack_seconds = bool(tried) and not any("%S" in spelling for spelling in tried)
        return times

    def _epoch_unit(self, known: pl.Series) -> int | None:
        if self._spelling:
            return EPOCH_UNITS.get(self._spelling)
        sample = [str(known[row]).strip(PADDING) for row in range(0, len(known), len(known) // 15 + 1)]
        numbers = sorted(float(cell) for cell in sample if re.fullmatch(r"\d+\.?\d*([eE]\+?\d+)?", cell))
        if not numbers:
            return None
        if any(rounded := [cell for cell in sample if re.fullmatch(r"\d\.?\d{0,8}[eE]\+?\d+", cell)]):
            raise MeowError(f"the time {rounded[0]} has lost its last digits, as in a spreadsheet; export it as text.")
        middle = numbers[len(numbers) // 2]
        return next((unit for unit in EPOCH_UNITS.values() if _RECENT[0] <= middle * unit / SECOND < _RECENT[1]), None)

    def _guess(self, cell: str, text: pl.Series) -> str | None:
        """The format in which one cell is written."""
        match = re.fullmatch(_SPELLING, cell)
        if not match:
            return None
        date = next(form for pattern, form in _DATES.items() if re.fullmatch(pattern, match["date"]))
        clock = next(form for pattern, form in _CLOCKS.items() if re.fullmatch(pattern, match["clock"]))
        if not date:
            mark = match["date"][-5]
            date = mark.join(["%d", "%m", "%Y"] if self._is_day_first(text, mark) else ["%m", "%d", "%Y"])
        offset = match["offset"] or ""
        return date + match["gap"] + clock + (" " if offset.startswith(" ") else "") + ("%#z" if offset else "")

    def _is_day_first(self, text: pl.Series, mark: str) -> bool:
        if self._day_first is None:
            dates = text.str.extract(r"^(\d\d?[-/.]\d\d?)[-/.]\d{4}").drop_nulls().unique(maintain_order=True)
            pairs = [tuple(map(int, re.split("[-/.]", date))) for date in dates]
            if any(second > 12 for _, second in pairs):
                self._day_first = False
            elif any(first > 12 for first, _ in pairs) or mark == ".":  # no locale writes month.day.year
                self._day_first = True
            elif unsure := [date for date, (first, second) in zip(dates, pairs, strict=True) if first != second]:
                raise MeowError(f"the date {unsure[0]} may be day and month, or month and day; {_FIX}.")
        return bool(self._day_first)

    def _formatted(self, text: pl.Series, spelling: str) -> pl.Series:
        # Parsed to nanoseconds, a wild year would wrap round into a likely one.
        times = self._instants(text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False))
        if "f" in spelling and ("%9f" in spelling or text.str.contains(r"\.\d{7}").any()):
            fine = text.str.to_datetime(spelling, time_unit="ns", strict=False, cache=False)
            times += fine.to_physical() % 1000
        return times

    def _instants(self, times: pl.Series) -> pl.Series:
        assert isinstance(times.dtype, pl.Datetime)
        unit = EPOCH_UNITS[times.dtype.time_unit]
        if times.dtype.time_zone is None and times.null_count() < len(times):
            if not self._local:
                raise MeowError("its times name no zone, so give the market's with --timezone, such as Asia/Shanghai.")
            return _from_local(_from_epoch(times.to_physical(), unit), self._local)
        return _from_epoch(times.to_physical(), unit)


def _from_local(clock: pl.Series, timezone: str) -> pl.Series:
    """Null for a time that a change of the clocks skips or repeats."""

    def convert(readings: pl.Series) -> pl.Series:
        naive = readings.cast(pl.Datetime("ns"))
        return naive.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null").to_physical()

    first, last = cast(int, clock.min()), cast(int, clock.max())
    start, end = convert(pl.Series([first, last], dtype=pl.Int64))
    if start and end and end - start == last - first < 86_400 * SECOND:  # one offset, so no look-up for each row
        return clock + (start - first)
    return convert(clock)


def _from_iso(text: pl.Series, typical: str) -> pl.Series | None:
    """Arrow reads clean ISO 8601 ten times as fast as a general parser."""
    match = re.fullmatch(r"\d{4}([-./])\d\d\1\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)?(Z|[+-][\d:]+)?", typical)
    if match and str(text.min()) >= "1970" and str(text.max()) < "2200" and (text.str.len_bytes() > 18).all():
        text = text if match[1] == "-" else text.str.replace(match[1], "-", literal=True, n=2)
        with contextlib.suppress(pa.ArrowInvalid):
            return pl.Series(text.to_arrow().cast(pa.timestamp("ns", "UTC" if match[2] else None)))
    return None


def _from_epoch(counts: pl.Series, unit: int) -> pl.Series:
    whole = counts if counts.dtype == pl.Int64 else counts.cast(pl.Int64, strict=False)
    if whole.null_count() > counts.null_count():  # fractions, kept exact
        billionths = counts.cast(pl.String).str.strip_chars(PADDING).cast(pl.Decimal(38, 9), strict=False).to_physical()
        whole, unit = (billionths // (SECOND // unit)).cast(pl.Int64, strict=False), 1
    latest = LATEST * SECOND // unit
    if not 0 <= cast(int, whole.min() or 0) <= cast(int, whole.max() or 0) <= latest:
        whole = whole.set(~whole.is_between(0, latest), None)
    return whole * unit if unit > 1 else whole
