"""Read `items.files` or `items.table` into one table with a row per file or line."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.config import Items, listed
from featcache.errors import DataError, UsageError
from featcache.inputs import items
from featcache.inputs.files import Source
from featcache.inputs.layout import Dialect
from featcache.inputs.tables import Block, as_column, read_blocks, typed_block

Find = Callable[[str], list[str]]


def read_items(
    settings: Items, base: Path, find: Find, numeric: Callable[[Block, str], list[str]]
) -> tuple[Block, dict[int, str]]:
    """The rows, and why any is bad. `numeric` sees the first rows, and says which columns to parse as floats."""
    if settings.files:
        return _files(settings, base, find)
    blocks: list[Block] = []
    floats: list[str] | None = None
    for table in _tables(settings, base, find):
        name = table if isinstance(table, str) else "The DataFrame"
        if isinstance(table, str):
            with Source(str(base / table), table) as source:
                if floats is None and (first := next(read_blocks(source, Dialect.of(settings), size=1 << 18), None)):
                    floats = numeric(first, name)
                own = list(read_blocks(source, Dialect.of(settings), floats or (), blocks[0].names if blocks else ()))
        else:
            own = [typed_block(_arrow(table), name)]
            floats = numeric(own[0], name) if floats is None else floats
        if own and blocks and not any(map(blocks[0].find, own[0].names)):
            raise DataError(f"{name} shares no column with the first table. Give it the same header.")
        columns, misfits = items.match(settings.pattern, pa.array([name])) if settings.pattern else ({}, np.zeros(0))
        if len(misfits):
            raise UsageError(
                f'{name} does not fit `items.pattern` "{settings.pattern}", which reads the table\'s path.'
            )
        blocks += [
            _extended(block, {k: pa.repeat(v[0], len(block.table)) for k, v in columns.items()}) for block in own
        ]
    if not sum(len(block.table) for block in blocks):
        raise DataError(f"{name} has no rows. If its only line is data, set `items.names`.")
    block = items.concatenate(blocks)
    table = block.table.select([name for name in block.names if not name.startswith(("Unnamed: ", "__index_level_"))])
    if block.is_text:
        trimmed = [pc.utf8_trim_whitespace(cells) if items.is_text(cells.type) else cells for cells in table.columns]
        table = pa.table(trimmed, table.column_names)
    return replace(block, table=table), {}


def _matches(glob: str, base: Path, find: Find) -> list[str]:
    if not (found := find(glob)):
        hint = f' For the files in it, write "{glob.rstrip("/")}/**/*.wav".' if (base / glob).is_dir() else ""
        raise UsageError(f'"{glob}" matches no file in {base}. Check the path, and that its disk is mounted.{hint}')
    return found


def _files(settings: Items, base: Path, find: Find) -> tuple[Block, dict[int, str]]:
    names = list(dict.fromkeys(name for glob in listed(settings.files) for name in _matches(glob, base, find)))
    failures = {}
    try:
        paths = pa.array(names, items.TEXT)
    except UnicodeError:
        shown = [name.encode(errors="backslashreplace").decode() for name in names]
        failures = {
            row: f"{a} has a name that is not UTF-8. Rename it." for row, a in enumerate(shown) if a != names[row]
        }
        paths, names = pa.array(shown, items.TEXT), shown
    block = Block(pa.table({"path": paths}), names.__getitem__)
    if not settings.pattern:
        return block, failures
    columns, misfits = items.match(settings.pattern, paths)
    reason = f'does not fit the pattern "{settings.pattern}". Rename or move it, or change `items.pattern`.'
    if len(misfits) == len(names):
        raise UsageError(f"Like all the files, {names[0]} {reason}")
    return _extended(block, columns), {row: f"{names[row]} {reason}" for row in misfits.tolist()} | failures


def _tables(settings: Items, base: Path, find: Find) -> list[Any]:
    tables: list[Any] = []
    for table in listed(settings.table):
        tables += (
            [name for name in _matches(table, base, find) if name not in tables] if isinstance(table, str) else [table]
        )
    return tables


def _arrow(frame: Any) -> pa.Table:
    try:
        if hasattr(frame, "reset_index"):  # pandas; an index counts only if it has a name
            index = {name: frame.index.get_level_values(name) for name in frame.index.names if name}
            return pa.table({str(name): as_column(cells) for name, cells in (*index.items(), *frame.items())})
        return pa.table(frame)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise UsageError(f"`items.table` must be a path, a list of paths or a DataFrame ({error}).") from None


def _extended(block: Block, columns: dict[str, pa.Array]) -> Block:
    table = block.table
    for name, cells in columns.items():
        if name in block.names:
            raise UsageError(f'Column "{name}" of `items.pattern` collides with one that the items have. Rename it.')
        table = table.append_column(name, cells)
    return replace(block, table=table)
