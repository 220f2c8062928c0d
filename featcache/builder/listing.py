"""From a config to its items: their ids and columns, and each field's recipe and inputs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.builder.columns import drop_together, pick_columns, sample_blocks, settle_series
from featcache.builder.table import read_items
from featcache.config import Config, Split, listed
from featcache.errors import UsageError, some, unknown
from featcache.features.tabular import Rows, Series
from featcache.inputs import items
from featcache.inputs.audio import Segment
from featcache.inputs.files import fixed_folder
from featcache.inputs.layout import Dialect
from featcache.inputs.numbers import numbers
from featcache.inputs.series import without_gaps
from featcache.inputs.tables import Block, find_column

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
    ids: pa.Array
    textual: set[str]  # columns that were read as text, and may be numbers
    consumed: set[str]  # columns that become fields
    inside: list[str]  # columns that come from inside each item's file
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


def list_items(
    config: Config, base: Path, find: Callable[[str], list[str]], earlier: dict[str, Any], notes: list[str]
) -> Listing:
    """`earlier` holds the recipes of the last build, by field. What was chosen for the user is added to `notes`."""
    settings = config.items
    recipes = {name: _as_rows(recipe, config) for name, recipe in config.fields.items()}
    templates = {name: r.source or "{path}" for name, r in recipes.items() if r.reads in ("audio", "series")}
    times = [getattr(r, key, None) for r in recipes.values() for key in ("start", "end", "duration")]
    needed = [*listed(settings.id), *listed(settings.group_by), *(time for time in times if isinstance(time, str))]
    needed += [name for template in templates.values() for name in items.PLACEHOLDER.findall(template)]
    wanted, from_pattern = item_columns(config), items.PLACEHOLDER.findall(settings.pattern or "")
    integers = [r for r in recipes.values() if "int" in (r.dtype or "") or getattr(r, "classes", None)]
    reserved = [*needed, *wanted, *from_pattern, *(name for r in integers for name in getattr(r, "channel_names", ()))]
    folded = {name.casefold() for name in reserved}

    def settle_rows(first: Block, table: str) -> list[str]:
        """Fix the columns of `rows` fields from a table's first rows. Returns those to parse as floats."""
        for name, recipe in recipes.items():
            if isinstance(recipe, Rows):
                recipes[name] = msgspec.structs.replace(
                    recipe, columns=pick_columns(name, recipe, {table: first}, folded, notes)
                )
        return [name for name in _row_columns(recipes, "rows") if name.casefold() not in folded]

    block, failures = read_items(settings, base, find, settle_rows)
    textual = set(block.names if block.is_text else from_pattern)
    consumed = _row_columns(recipes, "rows")
    block = _respell(
        block, [*needed, *consumed, *_row_columns(recipes, "row")], [*wanted, "id", "split"], settings.files is None
    )
    if settings.group_by:
        whole_rows = any(recipe.reads == "row" and not recipe.columns for recipe in recipes.values())
        consumed += _row_columns(recipes, "row")
        dropping = {name: r for name, r in recipes.items() if r.reads == "rows" and r.missing == "drop"}
        block = without_gaps(block, _row_columns(dropping, "rows"))  # from every field, so that they stay aligned
        block, varying = items.group(block, listed(settings.group_by), consumed, keep_varying=whole_rows)
        for name in (name for name in (*needed, *wanted) if name in varying):
            raise UsageError(f'Column "{name}" changes within a group of `group_by`, but must have one value per item.')
        consumed += varying
        notes += [f"Columns that change within a group are not kept: {some(varying, 8)}."] * bool(varying)
    if "split" in block.names and not config.split and "split" not in consumed:
        config = msgspec.structs.replace(config, split=Split(column="split"))
        notes.append('The column "split" gives the splits.')

    if config.split and config.split.time and any(getattr(r, "missing", "") == "interpolate" for r in recipes.values()):
        notes.append("Warning: `missing: interpolate` fills gaps from later rows, even across a split. ffill does not.")

    textual = {name for name in block.names if block.is_text or name in textual or find_column(name, list(textual))}
    kept = {*needed, *wanted} - {name for name in block.names if pa.types.is_nested(block.table[name].type)}
    inside = [name for name in wanted if name not in block.names]
    listing = Listing(config, base, block, pa.array([]), textual, set(consumed) - kept, inside, failures=failures)
    for name, template in templates.items():
        _add_sources(listing, name, template, recipes[name])
    _settle_series(listing, recipes, folded, earlier, notes)
    listing.config = msgspec.structs.replace(config, fields={name: r.resolved(base) for name, r in recipes.items()})
    _refuse_collisions(listing)
    listing.ids = _ids(listing)
    return listing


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


def _ids(listing: Listing) -> pa.Array:
    settings, block = listing.config.items, listing.block
    keys = listed(settings.id or ("id" if "id" in block.names else settings.group_by))
    if keys:
        ids = items.join([block.table[key] for key in keys], "/")
    elif settings.files:
        ids = _relative(items.as_text(block.table["path"]), listed(settings.files), listing.base)
    elif listing.sources:
        names = [pa.array(_source_ids(listing, name), items.TEXT) for name in listing.sources]
        ids = names[0] if len(names[0].unique()) == len(block.table) else items.join(_distinct(names), "+")
    else:
        return pa.array(np.arange(len(block.table))).cast(items.TEXT)
    listing.fail(np.flatnonzero(items.is_blank(ids)), lambda row: f"{block.where(row)}: the id is empty. Fill it in.")
    ids = pc.fill_null(ids, "")
    codes = ids.dictionary_encode().indices.to_numpy()
    if codes.max() + 1 < len(codes):
        first = np.unique(codes, return_index=True)[1][codes]
        listing.fail(
            np.flatnonzero(first != np.arange(len(codes))),
            lambda row: (
                f'{block.where(row)}: duplicate id "{ids[row]}", first at {block.where(first[row])}. '
                "Remove one, or set `items.id` to a column of unique values."
            ),
        )
    return ids


def _distinct(arrays: list[pa.Array]) -> list[pa.Array]:
    return [array for at, array in enumerate(arrays) if not any(map(array.equals, arrays[:at]))]


def _source_ids(listing: Listing, name: str) -> list[Any]:
    if name not in listing.segments:
        return listing.sources[name]
    return [segment_id(str(path), segment) for path, segment in zip(listing.sources[name], listing.segments[name])]


def segment_id(name: str, segment: Segment) -> str:
    return f"{name}@{segment[0]:.12g}-" + ("" if segment[1] is None else f"{segment[1]:.12g}")


def _relative(paths: pa.Array, globs: tuple[str, ...], base: Path) -> pa.Array:
    """Paths from an absolute glob, less the config's folder or else the glob's, so that ids survive a move."""
    roots = [fixed_folder(os.path.expanduser(glob).replace(os.sep, "/"), base) for glob in globs]
    root = "".join(os.path.commonprefix(roots).rpartition("/")[:2])
    root = inside if root.startswith(inside := base.as_posix() + "/") else root
    return pc.utf8_slice_codeunits(paths, len(root)) if os.path.isabs(root) else paths
