"""Put the items, their columns and their places together into a manifest and its description."""

import functools
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.builder import splits
from featcache.builder.listing import Listing, item_columns
from featcache.builder.place import Placed
from featcache.builder.stock import Last
from featcache.config import Split, listed
from featcache.errors import UsageError
from featcache.inputs import items
from featcache.store.cache import Cache, time_bounds
from featcache.store.description import TRAIN, Description, Failure, Field, ShardEntry
from featcache.store.mix import mix
from featcache.store.shard import FORMAT, Shard
from featcache.threads import threads

FACTS = {"seconds": "f8", "source_rate": "i4", "peak": "f4", "clipped": "f4", "cancels": "u1", "pad": "f4"}


def add_item_columns(listing: Listing, placed: dict[str, Placed]) -> None:
    """Add the columns that lie inside each file, and fail the items that lack a label or a split."""
    block = listing.block
    for name in listing.inside:
        found: list[Any] = [None] * len(listing.ids)
        for constants in (each.facts["constants"] for each in placed.values() if "constants" in each.facts):
            found = [value or own.get(name.casefold()) for value, own in zip(found, constants)]
        block = replace(block, table=block.table.append_column(name, pa.array(found, items.TEXT)))
        listing.textual.add(name)
    for name in item_columns(listing.config):  # one program writes 1 where another writes 1.0
        if name in listing.textual and items.is_text(block.table[name].type):
            whole = pc.replace_substring_regex(block.table[name], r"^(-?[0-9]+)[.,]0+$", r"\1")
            block = replace(block, table=items.with_column(block.table, name, whole))
    listing.block = block
    for name in item_columns(listing.config):
        cause = "is missing, or changes within the file" if name in listing.inside else "is empty"
        way_out = "Give the item one value"
        way_out += f"; a label per row is a field, with `columns: {name}` and `dtype: int64`" * (name in listing.inside)
        blank = np.flatnonzero(items.is_blank(items.as_text(block.table[name])))
        for row in blank.tolist():
            listing.failures.setdefault(row, f'{block.where(row)}: column "{name}" {cause}. {way_out}.')


def assemble(
    listing: Listing, placed: dict[str, Placed], rows: np.ndarray, skipped: list[Failure], last: Last
) -> tuple[pa.Table, Description, pa.Table | None]:
    """The manifest of the items in `rows`, a description that still lacks the statistics, and the absent items."""
    config, everything = listing.config, len(rows) == len(listing.ids)
    split, plain = config.split, config.plain()

    def kept(values: Any) -> Any:
        return values if everything else values.take(rows)

    if not everything:
        listing = replace(listing, block=listing.block.take(rows), origins=_take(listing.origins, rows))
    names = [name for name in listing.block.names if name not in listing.consumed and name not in ("id", "split")]
    columns = {"id": kept(listing.ids), **{name: _plain(listing.typed(name)) for name in names}}
    hidden = {"_content": kept(_content(listing, placed))}

    classes = {}
    for name in listed(config.labels):
        known = last.description.classes.get(name, []) if last.description else []
        classes[name], hidden[f"_{name}_class"] = splits.classes_of(items.as_text(listing.block.table[name]), known)
    counts, absent = {}, None
    if split and not split.time:
        raw = {name: listing.block.table[name] for name in listed(split.column)}
        table = pa.table({**columns, **raw, "_content": hidden["_content"]})
        strata = hidden[f"_{next(iter(classes))}_class"] if classes else None
        groups, earlier = splits.groups_of(split, table, listing.origins), _dealt_before(split, plain["split"], last)
        columns["split"] = dealt = splits.assign(split, table, groups, strata, earlier)
        absent = splits.absent(table, earlier)
        counts = dict(zip(dealt.dictionary.to_pylist(), np.bincount(dealt.indices.to_numpy()).tolist()))
    served = list(columns)

    used: dict[str, Shard] = {}
    fields: dict[str, Field] = {}
    for name, each in placed.items():
        shard, recipe = kept(each.shard), config.fields[name]
        live = np.flatnonzero(np.bincount(shard, minlength=len(each.shards)))
        for shard_name, own in sorted({each.shards[at].name: each.shards[at] for at in live}.items()):
            used.setdefault(shard_name, own)
        numbers = {shard_name: number for number, shard_name in enumerate(used)}
        columns[f"{name}_length"] = kept(each.length)
        hidden[f"_{name}_shard"] = np.array([numbers.get(own.name, -1) for own in each.shards], np.int32)[shard]
        hidden[f"_{name}_offset"], hidden[f"_{name}_moments"] = kept(each.offset), kept(each.moments)
        for fact, dtype in FACTS.items():
            if fact in each.facts:
                hidden[f"_{name}_{fact}"] = kept(each.facts[fact].astype(dtype))
        rate, clock = recipe.frame_rate, "seconds" if recipe.frame_rate else None
        if not rate:  # fields that are as long as each other in every item are taken to be aligned
            twin = next(
                other for other in placed if np.array_equal(columns[f"{other}_length"], columns[f"{name}_length"])
            )
            rate, clock = (1.0, name) if twin == name else (fields[twin].rate, fields[twin].clock)
        settings = plain["fields"][name]
        fields[name] = Field(
            settings, recipe.fingerprint(), each.dtype, each.shape, recipe.pad_value, recipe.gain, rate, clock
        )

    shards = list(map(ShardEntry.of, used.values()))
    time = dict(split.time) if split and split.time else None
    description = Description(FORMAT, len(rows), plain, fields, served, classes, counts, time, skipped, "", shards)  # type: ignore[arg-type]
    if time:
        _count_time_split(description, columns)
    return pa.table(columns | hidden).combine_chunks(), description, absent


def _dealt_before(split: Split, settings: dict[str, Any], last: Last) -> pa.Table | None:
    """Every item that earlier builds dealt by these settings."""
    if (
        not split.fractions
        or last.manifest is None
        or not last.description
        or last.description.config["split"] != settings
    ):
        return None
    rows = splits.dealt_rows(split, last.manifest)
    return rows if last.absent is None or last.absent.schema != rows.schema else pa.concat_tables([rows, last.absent])


def _content(listing: Listing, placed: dict[str, Placed]) -> np.ndarray:
    """64 bits for each item: of its source files, or with none, of its table rows."""
    own = [each.content for name, each in placed.items() if name in listing.sources or not listing.sources]
    distinct = [array for at, array in enumerate(own) if not any(np.array_equal(array, other) for other in own[:at])]
    return functools.reduce(lambda total, array: mix(total) + array, distinct)


def _take(values: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    return None if values is None else values[rows]


def _plain(cells: Any) -> Any:
    return items.as_text(cells) if items.is_text(cells.type) else cells


def _count_time_split(description: Description, columns: dict[str, Any]) -> None:
    lead, *others = description.fields
    for name in others:
        if description.ratio(name, lead) is None and columns[f"{name}_length"].max() > 1:
            raise UsageError(
                f'`split.time` cannot cut field "{name}": its rows are not aligned with those of "{lead}".'
            )
    for name in description.time_split or {}:
        start, stop = time_bounds(description.time_split or {}, name, columns[f"{lead}_length"])
        description.splits[name] = int(np.count_nonzero(stop > start))
        if not description.splits[name]:
            longest = columns[f"{lead}_length"].max()
            raise UsageError(
                f'`split.time` leaves "{name}" empty: the longest item has {longest:,} rows. Use smaller shares.'
            )


def add_statistics(folder: Path, manifest: pa.Table, description: Description, last: Last) -> None:
    """The moments of each float field's training rows."""
    train = TRAIN if description.splits else None
    if train and train not in description.splits:
        return
    before = last.description
    same_items = before and (before.manifest, before.time_split) == (description.manifest, description.time_split)
    cache = Cache(folder, description, manifest)
    with threads() as pool:
        for name, field in description.fields.items():
            if before and same_items:
                field.statistics = before.fields[name].statistics
            elif field.served.kind == "f":
                spans = cache.spans(name, cache.split_rows(train), train)
                field.statistics = cache.moments(name, spans, pool.map).tolist()
