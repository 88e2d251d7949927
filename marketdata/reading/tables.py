"""CSV and Parquet files as tables with named columns, read in chunks of bounded size."""

import codecs
import contextlib
import csv
import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import IO

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from marketdata.errors import MeowError
from marketdata.reading.numbers import LINE, PADDING, Numbers
from marketdata.reading.sources import Source

BLOCK = 1 << 24  # bytes parsed at once
PARQUET_ROWS = 1 << 19
LONGEST_ROW = 1 << 20
HEAD, HEADER_LINES = 1 << 16, 30  # the header is within so many bytes and lines of the start
NOT_UTF8 = "it is not UTF-8 text; save it as UTF-8, or name its encoding in a --mapping."
_SEPARATORS = ",;\t|"


@functools.lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A column's name without letter case, spaces and underscores, so that `Bid Px 1 ` is `bid_px_1`."""
    return re.sub(r"[\s_]", "", name).casefold()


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
        path = source.on_disk(stack)
        self._metadata = pq.read_metadata(path)
        self._scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        self.schema = self._scan.collect_schema()
        super().__init__(source, list(self.schema))

    def dtype(self, name: str) -> pl.DataType:
        return self.schema[self.names[self.place(name)]]

    def groups(self, name: str) -> Iterator[tuple[int, int, tuple[int, int] | None]]:
        """Runs of row groups: the first row, the length, and a time column's least and greatest stored value."""
        metadata, stored = self._metadata, self.names[self.place(name)]
        column = next((i for i in range(metadata.num_columns) if metadata.schema.column(i).path == stored), None)
        start, length, ends = 0, 0, []
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            stats = None if column is None else group.column(column).statistics
            usable = stats is not None and stats.has_min_max and stats.physical_type == "INT64"
            ends += [stats.min_raw, stats.max_raw] if stats and usable else [None]
            length += group.num_rows
            if length >= PARQUET_ROWS or (length and start + length == metadata.num_rows):
                yield start, length, None if None in ends else (min(ends), max(ends))
                start, length, ends = start + length, 0, []

    def rows(
        self, start: int, length: int, texts: Sequence[str], numbers: Sequence[str], decimal: str | None
    ) -> pl.DataFrame:
        stored = {name: self.names[self.place(name)] for name in [*texts, *numbers]}
        scan = self._scan if length == self._metadata.num_rows else self._scan.slice(start, length)
        places = sorted({self.place(name) for name in stored})
        frame = (scan if len(places) == len(self.names) else scan.select(pl.nth(places))).collect()
        columns = [frame.get_column(old).alias(name) for name, old in stored.items()]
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

    names: list[str]
    separator: str
    newline: str
    line: int  # counted from 1
    start: int  # in bytes
    end: int

    def as_data(self, names: Sequence[str]) -> "Header":
        """A header for a file that has none, and whose first row is this line."""
        return replace(self, names=list(names), line=self.line - 1, end=self.start)


class CsvTable(Table):
    """The rows below `header`."""

    def __init__(self, source: Source, header: Header, encoding: str) -> None:
        super().__init__(source, header.names)
        self._header, self._encoding = header, encoding

    def chunks(
        self, texts: Sequence[str], numbers: Sequence[str], decimal: str | None = None
    ) -> Iterator[pl.DataFrame]:
        places = {name: self.place(name) for name in [*texts, *numbers]}
        parser = Numbers(decimal, self.source.note, expect_comma=self._header.separator == ";")
        spare = len(self.names)  # a column past the last, which must stay empty
        line = self._header.line + 1
        for block in _ahead(self._blocks()):
            frame = None
            if parser.plain:
                with contextlib.suppress(pl.exceptions.ComputeError):
                    frame = self._parse(block, places.values(), {places[name] for name in numbers})
            careful = frame is None
            frame = self._parse(block, places.values(), set()) if frame is None else frame
            beyond = frame[str(spare)]
            if beyond.null_count() < len(beyond) and len(long := (beyond.str.strip_chars(PADDING) != "").arg_true()):
                raise MeowError(f"row {line + long[0]} has more cells than the header's {spare}.")
            frame = pl.DataFrame([frame[str(place)].alias(name) for name, place in places.items()])
            frame = frame.with_row_index(LINE, line)
            line += len(frame)
            yield parser.parse(frame, list(numbers)) if careful and numbers else frame

    def _parse(self, block: bytes, places: Iterable[int], floats: set[int]) -> pl.DataFrame:
        count, header = len(self.names) + 1, self._header
        schema = {str(place): pl.Float64 if place in floats else pl.String for place in range(count)}
        scan = pl.scan_csv(
            block,
            schema=schema,
            separator=header.separator,
            eol_char=header.newline,
            truncate_ragged_lines=True,
            encoding="utf8-lossy",  # stray bytes matter only in the columns that are read, and are refused there
        )
        return scan.select(str(place) for place in sorted({*places, count - 1})).collect()

    def _blocks(self) -> Iterator[bytes]:
        """Whole rows, each block under a header of column numbers."""
        separator, newline = self._header.separator.encode(), self._header.newline.encode()
        numbered = separator.join(b"%d" % place for place in range(len(self.names) + 1)) + newline
        with _utf8(self.source, self._encoding) as stream:
            stream.read(self._header.end)
            rest = b""
            while block := stream.read(BLOCK):
                end = block.rfind(newline) + 1
                quotes = rest.count(b'"') + (block.count(b'"', 0, end) if b'"' in block else 0)
                while end and quotes % 2:  # that line ends inside a quoted cell
                    earlier = block.rfind(newline, 0, end - 1) + 1
                    quotes, end = quotes - block.count(b'"', earlier, end), earlier
                if end:
                    yield b"".join((numbered, rest, memoryview(block)[:end]))
                rest = block[end:] if end else rest + block
                if len(rest) > LONGEST_ROW:
                    break
        if rest.count(b'"') % 2 or len(rest) > LONGEST_ROW:
            raise MeowError("a quotation mark is never closed, or a row is over a million characters long.")
        if rest.count(separator) >= sum(map(bool, self.names)) - 1:
            yield numbered + rest
        elif last := rest.decode(errors="replace").strip(PADDING):
            self.source.note(f"the last row, {last[:40]!r}, is cut short and was left out.")


def headers(source: Source, encoding: str) -> Iterator[Header]:
    """The first lines of a text file, each cut at the separator that it holds most."""
    with _utf8(source, encoding) as stream:
        head = stream.read(HEAD)
    start = len(head) - len(head.removeprefix(codecs.BOM_UTF8))
    newline = "\r" if b"\r" in head and b"\n" not in head else "\n"
    for number, raw in enumerate(head[start:].split(newline.encode(), HEADER_LINES)[:HEADER_LINES], 1):
        line, end = raw.decode(errors="replace").replace("\r", "").replace("\n", ""), start + len(raw) + 1
        separator = max(_SEPARATORS, key=line.count)
        if line.strip(PADDING + separator):
            names = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            yield Header(names, separator, newline, number, start, end)
        start = end


def _utf8(source: Source, encoding: str) -> IO[bytes]:
    stream = source.open()
    return stream if encoding == "utf-8" else pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8")


def _ahead(blocks: Iterator[bytes]) -> Iterator[bytes]:
    """The same blocks, each read and unpacked in another thread while the one before it is parsed."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, blocks, b"")
        while block := coming.result():
            coming = pool.submit(next, blocks, b"")
            yield block
