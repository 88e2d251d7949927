"""A tick's `ts` as a feed sends it: RFC 3339 text or epoch milliseconds."""

import datetime as dt
import functools
import re

from marketdata.hours import SECOND, zone
from marketdata.schema import NO_TIME

MILLISECOND = SECOND // 1000
# 1973 to 2223. Seconds, microseconds and nanoseconds of any real date, read as milliseconds, fall outside.
EARLIEST_MS, LATEST_MS = 10**11, 8 * 10**12

_TO_THE_SECOND = re.compile(r"\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d", re.ASCII)
_REST = re.compile(r"(?:\.(\d+))?([Zz]|[+-]\d\d(?::?\d\d)?|)", re.ASCII)


def parse_ts(value: str | int | float | None, timezone: str) -> int:
    """Nanoseconds since the epoch, or NO_TIME. Text without an offset is in `timezone`."""
    if isinstance(value, str):
        rest = _fraction_and_offset(value[19:64])  # both halves repeat from tick to tick, so each is cached
        if not rest or (whole := _whole_seconds(value[:19], rest[1], timezone)) == NO_TIME:
            return parse_ts(int(value), timezone) if len(value) < 19 and value.isdecimal() else NO_TIME
        return whole + rest[0] if len(value) < 64 else NO_TIME
    if value is None or not EARLIEST_MS <= value < LATEST_MS:
        return NO_TIME
    return int(value) * MILLISECOND + round(value % 1 * 1000) * 1000  # a double holds no more than microseconds


@functools.lru_cache(maxsize=4096)
def _fraction_and_offset(text: str) -> tuple[int, str] | None:
    match = _REST.fullmatch(text)
    return (int((match[1] or "")[:9].ljust(9, "0")), match[2]) if match else None


@functools.lru_cache(maxsize=4096)
def _whole_seconds(text: str, offset: str, timezone: str) -> int:
    if not _TO_THE_SECOND.fullmatch(text):
        return NO_TIME
    try:
        time = dt.datetime.fromisoformat((text + offset).upper())
        if time.tzinfo is None:
            time = time.replace(tzinfo=zone(timezone))
            if time.utcoffset() != time.replace(fold=1).utcoffset():  # skipped or repeated by daylight saving
                return NO_TIME
        seconds = int(time.timestamp())
    except (ValueError, OverflowError):
        return NO_TIME
    return seconds * SECOND if EARLIEST_MS <= seconds * 1000 < LATEST_MS else NO_TIME
