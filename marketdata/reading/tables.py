"""CSV and Parquet files as tables with named columns, read in chunks of bounded size."""

import contextlib
import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl
import pyarrow.parquet as pq

from marketdata.errors import MeowError
from marketdata.reading.numbers import LINE, PADDING, Numbers
from marketdata.reading.sources import Source

BLOCK = 1 << 23  # characters parsed at once
LONGEST_LINE = 1 << 20
HEADER_LINES = 30  # the header is among the first so many lines
_SEPARATORS = ",;\t|"


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name without letter case, spaces and underscores, so that `Bid Px 1 ` is `bid_px_1`."""
    return re.sub(r"[\s_\0]", "", name).casefold()


class Table:
    """A file's column names."""

    def __init__(self, source: Source, names: Sequence[str]) -> None:
        self.source, self.names = source, list(names)
        self.partners: list[Source] = []  # other files that its ticks are made from
        self.codes: set[str] = set()  # symbols that were read as, or may have been saved from, numbers
        self._plain = [plain(name) for name in names]
        self._places = {name: place for place, name in enumerate(self._plain)}

    def __contains__(self, name: str) -> bool:
        return plain(name) in self._places

    def place(self, name: str) -> int:
        if name not in self:
            raise MeowError(f"it has no column {name}.")
        if self._plain.index(plain(name)) != self._places[plain(name)]:
            raise MeowError(f"it has two columns named {name}; remove one.")
        return self._places[plain(name)]

    def chunks(
        self, texts: Sequence[str], numbers: Sequence[str], decimal: str | None = None
    ) -> Iterator[pl.DataFrame]:
        """The rows, as `texts` (text, or as stored), `numbers` (Float64) and `LINE`, under the names asked for."""
        raise NotImplementedError


class ParquetTable(Table):
    def __init__(self, source: Source, stack: contextlib.ExitStack) -> None:
        self._path = source.on_disk(stack)
        self._metadata = pq.read_metadata(self._path)
        self.schema = pl.scan_parquet(self._path, glob=False, hive_partitioning=False).collect_schema()
        super().__init__(source, list(self.schema))

    def dtype(self, name: str) -> pl.DataType:
        return self.schema[self.names[self.place(name)]]

    def groups(self, name: str) -> Iterator[tuple[int, int, tuple[int, int] | None]]:
        """Each row group's first row, its length, and the least and greatest stored value of a time column."""
        metadata, start = self._metadata, 0
        stored = self.names[self.place(name)]
        column = next((i for i in range(metadata.num_columns) if metadata.schema.column(i).path == stored), None)
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            stats = None if column is None else group.column(column).statistics
            usable = stats is not None and stats.has_min_max and stats.physical_type == "INT64"
            if group.num_rows:
                yield start, group.num_rows, (stats.min_raw, stats.max_raw) if stats and usable else None
            start += group.num_rows

    def rows(
        self, start: int, length: int, texts: Sequence[str], numbers: Sequence[str], decimal: str | None
    ) -> pl.DataFrame:
        stored = {name: self.names[self.place(name)] for name in [*texts, *numbers]}
        scan = pl.scan_parquet(self._path, glob=False, hive_partitioning=False)
        frame = (
            scan.slice(start, length)
            .select(pl.nth(self.place(name)) for name in {plain(n): n for n in stored}.values())
            .collect()
        )
        columns = [frame[old].alias(name) for name, old in stored.items()]
        written = [name for name in numbers if self.dtype(name) == pl.String]
        floats = [
            c if c.name in written or c.dtype == pl.Float64 else c.cast(pl.Float64) for c in columns[len(texts) :]
        ]
        frame = pl.DataFrame(columns[: len(texts)] + floats).with_row_index(LINE, start + 1)
        return Numbers(decimal, self.source.note).parse(frame, written) if written else frame

    def chunks(
        self, texts: Sequence[str], numbers: Sequence[str], decimal: str | None = None
    ) -> Iterator[pl.DataFrame]:
        for start, length, _ in self.groups(texts[0]):
            yield self.rows(start, length, texts, numbers, decimal)


@dataclass(frozen=True)
class Header:
    """A line that may be a CSV file's header."""

    line: int  # counted from 1
    separator: str
    names: list[str]


class CsvTable(Table):
    """The rows below `header`. A header at line 0 gives names to a file that has none."""

    def __init__(self, source: Source, header: Header, encoding: str) -> None:
        super().__init__(source, header.names)
        self._header, self._encoding = header, encoding

    def chunks(
        self, texts: Sequence[str], numbers: Sequence[str], decimal: str | None = None
    ) -> Iterator[pl.DataFrame]:
        parser = Numbers(decimal, self.source.note, expect_comma=self._header.separator == ";")
        places = {name: self.place(name) for name in [*texts, *numbers]}
        spare = len(self.names)  # a column past the last, which must stay empty
        line = self._header.line + 1
        for block in self._blocks():
            frame = None
            if parser.plain:
                with contextlib.suppress(pl.exceptions.ComputeError):
                    frame = self._parse(block, places.values(), {places[name] for name in numbers})
            careful = frame is None
            frame = self._parse(block, places.values(), set()) if frame is None else frame
            if frame[str(spare)].null_count() < len(frame):
                long = (frame[str(spare)].str.strip_chars(PADDING) != "").arg_true()
                if len(long):
                    raise MeowError(f"row {line + long[0]} has more cells than the header's {spare}.")
            frame = pl.DataFrame([frame[str(place)].alias(name) for name, place in places.items()])
            frame = frame.with_row_index(LINE, line)
            line += len(frame)
            yield parser.parse(frame, list(numbers)) if careful and numbers else frame

    def _parse(self, block: bytes, places: Iterable[int], floats: set[int]) -> pl.DataFrame:
        count = len(self.names) + 1
        schema = {str(place): pl.Float64 if place in floats else pl.String for place in range(count)}
        scan = pl.scan_csv(block, schema=schema, separator=self._header.separator, truncate_ragged_lines=True)
        return scan.select(str(place) for place in sorted({*places, count - 1})).collect()

    def _blocks(self) -> Iterator[bytes]:
        """Whole rows as UTF-8, each block under a header of column numbers."""
        separator = self._header.separator
        numbered = separator.join(map(str, range(len(self.names) + 1))) + "\n"
        with _text(self.source, self._encoding) as text:
            for _ in range(self._header.line):
                text.readline()
            while block := text.read(BLOCK):
                rest = text.readline(LONGEST_LINE)
                quotes = (block.count('"') if '"' in block else 0) + rest.count('"')
                while quotes % 2 and len(rest) < LONGEST_LINE and (more := text.readline(LONGEST_LINE)):
                    rest, quotes = rest + more, quotes + more.count('"')
                if quotes % 2 or len(rest) >= LONGEST_LINE:
                    raise MeowError("a quotation mark is never closed, or a row is over a million characters long.")
                block = "".join((numbered, block, rest))
                last = block[block.rfind("\n") + 1 :]
                if last.strip(PADDING) and last.count(separator) < len([name for name in self.names if name]) - 1:
                    self.source.note(f"the last row, {last[:40]!r}, is cut short and was left out.")
                    block = block.removesuffix(last)
                yield block.encode()


def headers(source: Source, encoding: str) -> Iterator[Header]:
    """The first lines of a text file, each cut at the separator that it holds most."""
    with _text(source, encoding, errors="replace") as text:
        lines = itertools.islice(iter(lambda: text.readline(1 << 16), ""), HEADER_LINES)
        for number, line in enumerate(lines, 1):
            separator = max(_SEPARATORS, key=line.count)
            if line.strip(PADDING + separator):
                yield Header(number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)))


def _text(source: Source, encoding: str, errors: str = "strict") -> io.TextIOWrapper:
    return io.TextIOWrapper(source.open(), "utf-8-sig" if encoding == "utf-8" else encoding, errors)
