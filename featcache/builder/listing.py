"""From a config to its items: their ids and columns, and each field's recipe and inputs."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.builder.columns import drop_together, pick_columns, sample_blocks, settle_series
from featcache.builder.table import Find, read_items
from featcache.config import Config, Split, listed
from featcache.errors import UsageError, some, unknown
from featcache.features.tabular import Rows, Series
from featcache.inputs import items
from featcache.inputs.audio import Segment
from featcache.inputs.layout import Dialect
from featcache.inputs.numbers import numbers
from featcache.inputs.series import without_gaps
from featcache.inputs.tables import Block, find_column

FILE_INPUTS = ("audio", "series")
INTERNAL_SUFFIXES = (
    "shard",
    "offset",
    "moments",
    "class",
    "pad",
    "seconds",
    "peak",
    "clipped",
    "source_rate",
    "cancels",
)


@dataclass
class Listing:
    config: Config  # with every recipe resolved
    base: Path
    block: Block  # a row per item, as it was read
    textual: set[str]  # columns that were read as text, and may be numbers
    consumed: set[str]  # columns that become fields
    inside: list[str]  # columns that come from inside each item's file
    ids: pa.Array = field(default_factory=lambda: pa.array([]))  # see `ids.py`
    sources: dict[str, list[str | None]] = field(default_factory=dict)  # by field
    segments: dict[str, list[Segment]] = field(default_factory=dict)
    failures: dict[int, str] = field(default_factory=dict)  # by row
    origins: np.ndarray | None = None  # where items are chunks, the number of the recording of each

    def typed(self, name: str) -> Any:
        cells = self.block.table[name]
        return items.typed(cells, self.block.decimal) if name in self.textual else cells

    def fail(self, rows: np.ndarray, reason: Callable[[int], str]) -> None:
        for row in rows.tolist():
            self.failures.setdefault(row, reason(row))


def item_columns(config: Config) -> list[str]:
    """The columns that labels and splits need, with one value per item."""
    split = config.split
    return list(dict.fromkeys((*listed(config.labels), *listed(split and split.by), *listed(split and split.column))))


class Uses:
    """The columns that a config uses for something other than features."""

    def __init__(self, config: Config) -> None:
        settings, recipes = config.items, config.fields.values()
        times = [getattr(recipe, key, None) for recipe in recipes for key in ("start", "end", "duration")]
        templates = [recipe.source or "{path}" for recipe in recipes if recipe.reads in FILE_INPUTS]
        # To find an item's inputs. The item table must have these.
        self.locating = [*listed(settings.id), *listed(settings.group_by), *(t for t in times if isinstance(t, str))]
        self.locating += [name for template in templates for name in items.PLACEHOLDER.findall(template)]
        # For labels and splits. These may also lie inside each file.
        self.describing = item_columns(config)
        self.from_pattern = items.PLACEHOLDER.findall(settings.pattern or "")
        integers = [recipe for recipe in recipes if "int" in (recipe.dtype or "") or getattr(recipe, "classes", None)]
        row_labels = [name for recipe in integers for name in getattr(recipe, "channel_names", ())]
        # Never chosen as channels by default.
        self.reserved = {n.casefold() for n in (*self.locating, *self.describing, *self.from_pattern, *row_labels)}


def list_items(config: Config, base: Path, find: Find, earlier: dict[str, Any], notes: list[str]) -> Listing:
    """`earlier` holds the recipes of the last build, by field. What was chosen for the user is added to `notes`."""
    recipes = {name: _as_rows(recipe, config) for name, recipe in config.fields.items()}
    uses = Uses(msgspec.structs.replace(config, fields=recipes))

    def settle_rows(first: Block, table: str) -> list[str]:
        """Fix the columns of `rows` fields from a table's first rows. Returns those to parse as floats."""
        for name, recipe in recipes.items():
            if isinstance(recipe, Rows):
                columns = pick_columns(name, recipe, {table: first}, uses.reserved, notes)
                recipes[name] = msgspec.structs.replace(recipe, columns=columns)
        return [name for name in _row_columns(recipes, "rows") if name.casefold() not in uses.reserved]

    block, failures = read_items(config.items, base, find, settle_rows)
    consumed = _row_columns(recipes, "rows")
    needed = [*uses.locating, *consumed, *_row_columns(recipes, "row")]
    block = _respell(block, needed, [*uses.describing, "id", "split"], config.items.files is None)
    if config.items.group_by:
        block, consumed = _grouped(block, listed(config.items.group_by), recipes, uses, notes)
    if "split" in block.names and not config.split and "split" not in consumed:
        config = msgspec.structs.replace(config, split=Split(column="split"))
        notes.append('The column "split" gives the splits.')
    if config.split and config.split.time and any(getattr(r, "missing", "") == "interpolate" for r in recipes.values()):
        notes.append("Warning: `missing: interpolate` fills gaps from later rows, even across a split. ffill does not.")

    textual = {name for name in block.names if block.is_text or find_column(name, uses.from_pattern)}
    inside = [name for name in uses.describing if name not in block.names]
    consumed_only = set(consumed) - {*uses.locating, *uses.describing}
    listing = Listing(config, base, block, textual, consumed_only, inside, failures=failures)
    for name, recipe in recipes.items():
        if recipe.reads in FILE_INPUTS:
            _add_sources(listing, name, recipe.source or "{path}", recipe)
    _settle_series(listing, recipes, uses.reserved, earlier, notes)
    listing.config = msgspec.structs.replace(config, fields={name: r.resolved(base) for name, r in recipes.items()})
    _refuse_collisions(listing)
    return listing


def _grouped(
    block: Block, keys: tuple[str, ...], recipes: dict[str, Any], uses: Uses, notes: list[str]
) -> tuple[Block, list[str]]:
    """Long format as a row per group, and the columns that do not stay in the manifest."""
    dropping = {name: recipe for name, recipe in recipes.items() if recipe.reads == "rows" and recipe.missing == "drop"}
    block = without_gaps(block, _row_columns(dropping, "rows"))  # from every field, so that they stay aligned
    lists = [*_row_columns(recipes, "rows"), *_row_columns(recipes, "row")]
    whole_rows = any(recipe.reads == "row" and not recipe.columns for recipe in recipes.values())
    block, varying = items.group(block, keys, lists, keep_varying=whole_rows)
    for name in (name for name in (*uses.locating, *uses.describing) if name in varying):
        raise UsageError(f'Column "{name}" changes within a group of `group_by`, but must have one value per item.')
    if varying:
        notes.append(f"Columns that change within a group are not kept: {some(varying, 8)}.")
    return block, lists + varying


def _as_rows(recipe: Any, config: Config) -> Any:
    """With `group_by`, a `series` without files of its own is the group's rows."""
    if config.items.group_by and isinstance(recipe, Series) and not recipe.source:
        recipe = Rows(**{key: getattr(recipe, key) for key in Rows.__struct_fields__ if key != "grouped"})
    if isinstance(recipe, Rows) and config.items.files:
        raise UsageError("`kind: rows` reads `items.table`. For a file per item, use `kind: series`.")
    return msgspec.structs.replace(recipe, grouped=bool(config.items.group_by)) if isinstance(recipe, Rows) else recipe


def _row_columns(recipes: dict[str, Any], reads: str) -> list[str]:
    return [name for recipe in recipes.values() if recipe.reads == reads for name in recipe.channel_names]


def _respell(block: Block, needed: list[str], optional: list[str], is_table: bool) -> Block:
    """Give columns the letter case that the config uses."""
    names = list(block.names)
    for name in (*needed, *optional):
        if found := find_column(name, names):
            names[names.index(found)] = name
        elif name in needed:
            hint = 'Set `source` to the column of file paths, as in "{file}". ' * (name == "path")
            hint += "If the table has no header, set `items.names`." if is_table else "`items.pattern` adds columns."
            raise UsageError(f"{unknown('column', name, [each[:40] for each in names])} {hint}")
    return replace(block, table=block.table.rename_columns(names))


def _add_sources(listing: Listing, name: str, template: str, recipe: Any) -> None:
    block = listing.block
    paths = items.render(template, block.table)
    listing.fail(
        np.flatnonzero(items.is_blank(paths)), lambda row: f"{block.where(row)}: {template} is empty. Fill it in."
    )
    paths = paths if listing.config.items.files else pc.replace_substring(paths, "\\", "/")
    listing.sources[name] = paths.to_numpy(zero_copy_only=False).tolist()
    if all(getattr(recipe, key, None) is None for key in ("start", "end", "duration")):
        return

    def seconds(time: str | float | None) -> np.ndarray:
        if not isinstance(time, str):
            return np.full(len(paths), np.nan if time is None else time)
        values, problems = numbers(block.table[time], block)
        listing.fail(np.array(list(problems)), lambda row: f'{block.where(row)}, column "{time}": {problems[row]}.')
        return values

    starts = np.nan_to_num(seconds(recipe.start), posinf=-1)
    ends = seconds(recipe.end) if recipe.duration is None else starts + seconds(recipe.duration)
    wrong = np.flatnonzero((starts < 0) | (ends <= starts) | (np.fmax(starts, ends) > 1e9))
    listing.fail(
        wrong, lambda row: f"{block.where(row)}: {starts[row]:g} s to {ends[row]:g} s is no segment. Fix the times."
    )
    listing.segments[name] = [
        (a, None if b != b else b) for a, b in zip(starts.round(9).tolist(), ends.round(9).tolist())
    ]


def _settle_series(
    listing: Listing, recipes: dict[str, Any], reserved: set[str], earlier: dict[str, Any], notes: list[str]
) -> None:
    known, readable = list(listing.block.names), True
    for name, recipe in recipes.items():
        if recipe.reads == "series":
            blocks = sample_blocks(listing.base, list(filter(None, listing.sources[name])), Dialect.of(recipe))
            recipes[name] = settle_series(name, recipe, blocks, listing.inside, reserved, earlier.get(name, {}), notes)
            known += [column for block in blocks.values() for column in block.names]
            readable &= bool(blocks)
    drop_together(recipes)
    for name in listing.inside:
        if readable and name.casefold() not in {each.casefold() for each in known}:
            raise UsageError(
                f"{unknown('column', name, dict.fromkeys(known))} `items.pattern` makes columns from paths."
            )
    for name in set(item_columns(listing.config)) - set(listing.inside):
        if pa.types.is_nested(listing.block.table[name].type):
            raise UsageError(f'Column "{name}" holds lists, but labels and splits need one value per item.')


def _refuse_collisions(listing: Listing) -> None:
    config = listing.config
    own = {"id"} if config.items.id in (None, "id") else set()
    own |= {"split"} if config.split and config.split.column == "split" else set()
    columns = [name for name in (*listing.block.names, *listing.inside) if name not in listing.consumed | own]
    taken = dict.fromkeys(["id", "split", "_content", *["chunk_start", "chunk_end"] * bool(config.items.chunk)])
    for name in (*config.fields, *listed(config.labels)):
        taken |= dict.fromkeys(f"_{name}_{suffix}" for suffix in INTERNAL_SUFFIXES)
    for name in config.fields:
        taken |= dict.fromkeys([f"{name}_length", f"{name}_future"])
    for what, name in (*(("Field", name) for name in config.fields), *(("Column", name) for name in columns)):
        if name in taken:
            other = "a field" if name in config.fields and what == "Column" else "a name that featcache adds"
            raise UsageError(f'{what} "{name}" collides with {other}. Rename one of them.')
        taken[name] = None
