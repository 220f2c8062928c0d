"""Make a new version of a cache visible, all at once or not at all."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from featcache.builder.files import Files
from featcache.builder.stock import ABSENT, Stock
from featcache.builder.writer import Writer, arrow_parts, serialise
from featcache.process import threads
from featcache.store.cache import Cache
from featcache.store.description import Description
from featcache.store.moments import merge
from featcache.store.shard import Shard
from featcache.store.sources import SOURCES

ITEMS_AT_ONCE = 1 << 16


def commit(
    manifest: pa.Table,
    description: Description,
    absent: pa.Table | None,
    files: Files,
    flushed: list[Shard],
    stock: Stock,
    writer: Writer,
) -> Cache:
    """Write what differs from the last commit, `cache.json` last. `flushed` are the shards that workers just made."""
    content, cache = serialise(manifest, description), Cache(writer.folder, description, manifest)
    with threads() as pool:
        written = pool.submit(writer.put, description.manifest, content)
        _add_statistics(cache, stock.description, pool.map)
        written.result()
    if not writer.put(SOURCES, files.encoded()) and (stock.rechecked or flushed):
        os.utime(writer.folder / SOURCES)  # its time says when the shards were last known to be whole
    if absent is not None and (len(absent) or stock.absent is not None):
        writer.put(ABSENT, arrow_parts(absent))
    elif stock.description and stock.description.config["split"] != description.config["split"]:
        (writer.folder / ABSENT).unlink(missing_ok=True)
    safe = stock.committed.keys() | {shard.name for shard in flushed}
    writer.commit(description, [entry.name for entry in description.shards if entry.name not in safe])
    return cache


def _add_statistics(cache: Cache, before: Description | None, run: Callable[..., Any]) -> None:
    """The moments of each float field's training rows. `run` is a parallel `map`."""
    description, train = cache.description, cache.description.training_split
    if train and train not in description.splits:
        return

    def moments(name: str) -> np.ndarray:
        rows = cache.split_rows(train)
        parts = np.array_split(rows, len(rows) // ITEMS_AT_ONCE + 1)
        outer, inner = (run, map) if parts[1:] else (map, run)  # many short items, or a few that may be long
        return merge(
            np.stack(list(outer(lambda own: cache.moments(name, cache.spans(name, own, train), inner), parts)))
        )

    same_items = before and (before.manifest, before.time_split) == (description.manifest, description.time_split)
    for name, field in description.fields.items():
        if before and same_items:
            field.statistics = before.fields[name].statistics
        elif field.served.kind == "f":
            field.statistics = moments(name).tolist()
