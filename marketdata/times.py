"""A tick's `ts` as a feed sends it: RFC 3339 text or epoch milliseconds."""

import datetime as dt
import functools
import re

from marketdata.hours import SECOND, zone
from marketdata.schema import NO_TIME

MILLISECOND = SECOND // 1000
# 1973 to 2223. Seconds, microseconds and nanoseconds of any real date, read as milliseconds, fall outside.
EARLIEST_MS, LATEST_MS = 10**11, 8 * 10**12

_RFC3339 = re.compile(r"(\d{4}-\d\d-\d\d[Tt ]\d\d:\d\d:\d\d)(?:\.(\d+))?([Zz]|[+-]\d\d(?::?\d\d)?|)", re.ASCII)


def parse_ts(value: str | int | float | None, timezone: str) -> int:
    """Nanoseconds since the epoch, or NO_TIME. Text without an offset is in `timezone`."""
    if isinstance(value, str):
        match = _RFC3339.fullmatch(value)
        if not match or (whole := _whole_seconds(match[1] + match[3], timezone)) == NO_TIME:
            return NO_TIME
        return whole + int(match[2][:9].ljust(9, "0")) if match[2] else whole
    if value is None or not EARLIEST_MS <= value < LATEST_MS:
        return NO_TIME
    return int(value) * MILLISECOND + round(value % 1 * 1000) * 1000  # a double holds no more than microseconds


@functools.lru_cache(maxsize=4096)
def _whole_seconds(text: str, timezone: str) -> int:
    try:
        time = dt.datetime.fromisoformat(text.upper())
        if time.tzinfo is None:
            time = time.replace(tzinfo=zone(timezone))
            if time.utcoffset() != time.replace(fold=1).utcoffset():  # skipped or repeated by daylight saving
                return NO_TIME
        seconds = int(time.timestamp())
    except (ValueError, OverflowError):
        return NO_TIME
    return seconds * SECOND if EARLIEST_MS <= seconds * 1000 < LATEST_MS else NO_TIME
