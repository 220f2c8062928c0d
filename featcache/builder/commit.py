"""Make a new version of a cache visible, all at once or not at all."""

import os

import pyarrow as pa

from featcache.builder.files import Files
from featcache.builder.stock import ABSENT, Stock
from featcache.builder.writer import Writer, arrow_parts, serialise
from featcache.process import threads
from featcache.store.cache import Cache
from featcache.store.description import Description
from featcache.store.shard import Shard
from featcache.store.sources import SOURCES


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
    _add_statistics(cache, stock.description)
    if not writer.put(SOURCES, files.encoded()) and (stock.rechecked or flushed):
        os.utime(writer.folder / SOURCES)  # its time says when the shards were last known to be whole
    if absent is not None and (len(absent) or stock.absent is not None):
        writer.put(ABSENT, arrow_parts(absent))
    elif stock.description and stock.description.config["split"] != description.config["split"]:
        (writer.folder / ABSENT).unlink(missing_ok=True)
    safe = stock.committed.keys() | {shard.name for shard in flushed}
    writer.commit(content, description, [entry.name for entry in description.shards if entry.name not in safe])
    return cache


def _add_statistics(cache: Cache, before: Description | None) -> None:
    """The moments of each float field's training rows."""
    description = cache.description
    train = description.training_split
    if train and train not in description.splits:
        return
    same_items = before and (before.manifest, before.time_split) == (description.manifest, description.time_split)
    with threads() as pool:
        for name, field in description.fields.items():
            if before and same_items:
                field.statistics = before.fields[name].statistics
            elif field.served.kind == "f":
                spans = cache.spans(name, cache.split_rows(train), train)
                field.statistics = cache.moments(name, spans, pool.map).tolist()
