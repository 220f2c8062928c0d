"""Read CSV, TSV, pipe lists, JSON Lines and Parquet as blocks of rows that know their line numbers."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from featcache.errors import DataError, some
from featcache.inputs.files import Source
from featcache.inputs.layout import MISSING, Dialect, Layout, is_number, sniff, split

EXTENSIONS = "csv,tsv,parquet,csv.gz,tsv.gz"
BLOCK = 1 << 21  # characters
MAX_LINE = 1 << 26
TOTALS = re.compile(r"(?i)(grand |sub-? ?)?(totals?|totale?|sum|summe|somme|gesamt|mean|average|avg)\b[\w :]{0,12}")


@dataclass
class Block:
    """Rows of a table. Cells of a text file are text, except in columns that were asked for as numbers."""

    table: pa.Table
    locate: Callable[[int], str]  # the file and line of a row as it was read
    is_text: bool = False
    decimal: str = "."
    missing: tuple[str, ...] = MISSING
    named: bool = True
    rows: np.ndarray | None = None  # for each row, its number as it was read, if rows were since moved
    groups: np.ndarray | None = None  # where each row is a group of `rows`, the first of them

    def where(self, row: int, step: int = 0) -> str:
        row = row if self.groups is None else self.groups[row] + step
        return self.locate(int(row if self.rows is None else self.rows[row]))

    @cached_property
    def names(self) -> list[str]:
        return self.table.column_names

    def find(self, name: str) -> str | None:
        """This table's spelling of a column."""
        return find_column(name, self.names)

    def take(self, rows: np.ndarray) -> "Block":
        run = len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all()
        table = self.table.slice(rows[0], len(rows)) if run else self.table.take(rows)
        if self.groups is not None:
            return replace(self, table=table, groups=self.groups[rows])
        return replace(self, table=table, rows=rows if self.rows is None else self.rows[rows])


def find_column(name: str, names: Sequence[str]) -> str | None:
    if name in names:
        return name
    alike = [each for each in names if each.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def read_blocks(
    source: Source, dialect: Dialect, numeric: Collection[str] = (), usual: Sequence[str] = (), size: int | None = None
) -> Iterator[Block]:
    """A table's rows in bounded blocks. A file without a header takes the `usual` names, if it is as wide."""
    try:
        with source.reading(), source.open() as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if source.read(0, 2) == b"\x1f\x8b" else raw
            magic = file.read(4)
            file.seek(0)
            if magic == b"PAR1":
                yield from _parquet(source.name, file)
            elif magic in (b"PK\3\4", b"\xd0\xcf\x11\xe0"):
                raise source.error("is a spreadsheet or a zip archive", "Save it as CSV")
            else:
                yield from _text(
                    source.name, _chunks(source, file, dialect.encoding, size or BLOCK), dialect, numeric, usual
                )
    except UnicodeError as error:
        way_out = "Set `encoding` (cp1252 or utf-16, say), or save it as UTF-8"
        raise source.error(f"is not {dialect.encoding} text ({getattr(error, 'reason', error)})", way_out) from None
    except (EOFError, zlib.error, pa.ArrowException) as error:
        raise source.error(f"is cut short or damaged ({error})") from None


def _parquet(name: str, file: Any) -> Iterator[Block]:
    import pyarrow.parquet as pq

    parquet, done = pq.ParquetFile(file, pre_buffer=False), 0
    for batch in parquet.iter_batches(max(256, (1 << 21) // max(parquet.metadata.num_columns, 8)), use_threads=False):
        yield typed_block(pa.Table.from_batches([batch]), name, done)
        done += len(batch)


def typed_block(table: pa.Table, name: str, before: int = 0) -> Block:
    plain = [
        field.with_type(field.type.value_type) if pa.types.is_dictionary(field.type) else field
        for field in table.schema
    ]
    return Block(table.cast(pa.schema(plain)), lambda row: f"{name}, row {before + row + 1}")


def _chunks(source: Source, file: Any, encoding: str, size: int) -> Iterator[str]:
    """Text in runs of whole rows, with plain line ends."""
    reader = io.TextIOWrapper(file, "utf-8-sig" if encoding.lower() in ("utf-8", "utf8") else encoding)
    text = reader.read(size)
    while text:
        text += (rest := reader.readline(MAX_LINE))
        if len(rest) == MAX_LINE:
            raise source.error(f"has a line of over {MAX_LINE:,} characters, which is the limit", "Check the file")
        if '"' in text and text.count('"') % 2:  # perhaps inside a quoted cell with line breaks
            for _, rest in zip(range(1000), iter(lambda: reader.readline(MAX_LINE), "")):
                text += rest
                if rest.count('"') % 2:
                    break
        yield text
        text = reader.read(size)


def _text(
    name: str, chunks: Iterator[str], dialect: Dialect, numeric: Collection[str], usual: Sequence[str]
) -> Iterator[Block]:
    text, line = next(chunks, ""), 1
    if re.match(r'\s*\{\s*"', text):
        yield _json_lines(name, text + "".join(chunks))
        return
    layout = sniff(text, name, dialect)
    if not layout.named and len(usual) == len(layout.names):
        layout = layout._replace(names=list(usual), named=True)
    missing = MISSING + tuple(str(value).lower() for value in dialect.missing_values)
    wanted = {column.casefold() for column in numeric if not dialect.missing_values}
    types = {each: pa.float64() if each.casefold() in wanted else pa.string() for each in layout.names}
    text, line = "".join(text.split("\n", layout.skip)[layout.skip :]), 1 + layout.skip
    while text:
        following = next(chunks, "")
        if len(layout.names) == 1 and not following:
            text = text.rstrip()
        if text and not text.isspace():
            rows = _Rows(name, text, line, layout)
            table = rows.parse(types)
            if not following:
                rows.refuse_totals(table)
            if len(table):
                yield Block(table, rows.where, True, layout.decimal, missing, layout.named)
        text, line = following, line + (text.count("\n") if following else 0)


class _Rows:
    """A run of lines. A clean one goes straight to pyarrow; any other is tidied first, line for line."""

    def __init__(self, name: str, text: str, line: int, layout: Layout) -> None:
        self.name, self.line, self.layout, self.width = name, line, layout, len(layout.names)
        self.separator = layout.delimiter
        if layout.delimiter == " ":
            text, self.separator = re.sub(r" +", "\t", re.sub(r"(?m)^ +| +$", "", text)), "\t"
        self.text, self.quoted = text, False
        if '"' in text:
            self._settle_quotes()

    def _settle_quotes(self) -> None:
        """Quotes either enclose cells, as in CSV, or are just text, as in lists of sentences."""
        edge = re.escape(self.separator)
        cell = re.compile(rf'(?m)(?:^|(?<={edge})) *("(?:[^"]++|"")*+") *(?={edge}|$)')
        cells = cell.findall(self.text)
        if not cells or re.search(rf'(?m)(?:^|{edge}) *"', cell.sub("", self.text)):
            return
        lines = [line for line in self.text.split("\n") if line]
        if self.width > 1 and all(line.count(self.separator) == self.width - 1 for line in lines):
            swallows_rows = any("\n" in each for each in cells)
            needless = self.separator in "\t|" and len(cells) < len(lines) and not any('""' in each for each in cells)
            if swallows_rows or needless:
                return
        self.quoted = True
        if ' "' in self.text or '" ' in self.text:
            self.text = cell.sub(r"\1", self.text)

    def parse(self, types: dict[str, Any]) -> pa.Table:
        try:
            table = self._read(types)
            if self.width == 1 or not _has_blank(table.column(0)):
                return table
        except pa.ArrowInvalid:
            pass
        self._tidy()
        try:
            return self._read(types)
        except pa.ArrowInvalid:
            pass
        try:  # as text, so that `numbers` can read what is spelt otherwise and name what is wrong
            return self._read(dict.fromkeys(types, pa.string()))
        except pa.ArrowInvalid as error:
            for line, cells in self._records():
                if len(cells) != self.width:
                    raise DataError(
                        f"{self.name}, line {line}: found {len(cells)} cells where the table has {self.width} "
                        f"({some(self.layout.names)}). Fix or remove the row; a short last row means a cut file."
                    ) from None
            raise DataError(f"{self.name} cannot be parsed ({error}). Check its quotes.") from None

    def _read(self, types: dict[str, Any]) -> pa.Table:
        data = (self.text if self.text.endswith("\n") else self.text + "\n").encode()
        return arrow_csv.read_csv(
            pa.py_buffer(data),
            arrow_csv.ReadOptions(column_names=self.layout.names, use_threads=False, block_size=len(data) + 1),
            arrow_csv.ParseOptions(
                delimiter=self.separator,
                quote_char=self.quoted and '"',
                newlines_in_values=self.quoted,
                ignore_empty_lines=self.width > 1,  # in a single column, an empty line is a missing value
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
                null_values=["", "NA", "N/A", "null", "NULL", "None"],
                decimal_point=self.layout.decimal,
                check_utf8=False,
            ),
        )

    def _tidy(self) -> None:
        """Empty the rows that hold only separators, and drop separators after the last column."""
        lines, inside = self.text.split("\n"), False
        for n, line in enumerate(lines):
            began_inside, inside = inside, self.quoted and inside != (line.count('"') % 2 == 1)
            if inside or began_inside:
                continue
            if not line.strip(self.separator + " \t" + '"' * self.quoted):
                lines[n] = ""
            elif (kept := line.rstrip(self.separator + " ")) != line:
                cells = kept.count(self.separator) + 1
                cells = len(split(kept, self.separator)) if self.quoted else cells
                if cells + line.count(self.separator, len(kept)) > self.width:
                    lines[n] = kept + self.separator * (self.width - cells)
        self.text = "\n".join(lines)

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        if self.quoted and max(map(len, self.text.split("\n"))) < csv.field_size_limit():
            reader = csv.reader(io.StringIO(self.text), delimiter=self.separator)
            found: Any = ((reader.line_num - 1, cells) for cells in reader)
        else:
            found = enumerate(line.split(self.separator) if line else [] for line in self.text.split("\n"))
        return ((self.line + n, cells or [""]) for n, cells in found if cells or self.width == 1)

    @cached_property
    def _lines(self) -> list[int]:
        return [line for line, _ in self._records()]

    def where(self, row: int) -> str:
        return f"{self.name}, line {self._lines[row]}"

    def refuse_totals(self, table: pa.Table) -> None:
        """A spreadsheet's last row of sums would pass for data."""
        if len(table) < 2 or self.width < 2:
            return
        tail = self.text[-4096 * (1 + self.width // 50) :].rstrip("\n").rsplit("\n", 2)
        last = split(tail[-1], self.separator)
        words = [cell for cell in last if cell[:1].isalpha()]
        labelled = len(words) == 1 and TOTALS.fullmatch(words[0]) and words[0] == next(filter(None, last))
        if labelled and any(map(is_number, last)) and self.text.count(words[0]) == 1 or self._sums(table, last):
            raise DataError(f"{self.where(len(table) - 1)}: this looks like a row of totals. Remove it.")

    def _sums(self, table: pa.Table, last: list[str]) -> bool:
        """Whether an unlabelled last row holds the sums of the rows above."""
        if not last or last[0] or len(table) < 3 or not is_number(last[-1]):
            return False
        cells = [str(cell).strip() for cell in table.column(len(last) - 1).to_pylist()]
        *above, total = [float(cell.replace(",", ".")) for cell in cells if is_number(cell)]
        return total != 0 and abs(sum(above) - total) <= 1e-3 * abs(total)


def _has_blank(column: pa.ChunkedArray) -> bool:
    if column.type != pa.string() or not len(column):
        return column.null_count > 0
    offsets = np.frombuffer(column.chunk(0).buffers()[1], np.int32, len(column.chunk(0)) + 1)
    return bool((offsets[1:] == offsets[:-1]).any())


def _json_lines(name: str, text: str) -> Block:
    """Decoded row by row: pyarrow's own reader would turn text that looks like a date into a timestamp."""
    decoder, rows, lines = msgspec.json.Decoder(dict[str, Any]), [], []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                rows.append(decoder.decode(line))
            except (msgspec.DecodeError, RecursionError) as error:
                raise DataError(f"{name}, line {number}: not a JSON object ({error}). Fix the line.") from None
            lines.append(number)
    columns = {}
    for key in dict.fromkeys(key for row in rows for key in row):
        values = [row.get(key) for row in rows]
        try:
            columns[key] = pa.array(values)
        except (pa.ArrowException, OverflowError):  # numbers mixed with text
            columns[key] = pa.array([value if value is None else str(value) for value in values])
    return Block(pa.table(columns), lambda row: f"{name}, line {lines[row]}")
