"""Make a new version of a cache visible, all at once or not at all."""

import os
from concurrent.futures import Executor

import numpy as np

from featcache.builder.assemble import Version
from featcache.builder.existing import ExistingCache
from featcache.builder.history import HISTORY
from featcache.builder.plan import Plan
from featcache.builder.splits.memory import ABSENT
from featcache.builder.writer import Writer, arrow_parts, serialise
from featcache.features.base import Recipe
from featcache.process import threads
from featcache.storage.downloads import DOWNLOADS
from featcache.store.cache import Cache
from featcache.store.description import Description
from featcache.store.moments import Summariser, merge
from featcache.store.replace import remove_file
from featcache.store.sources import SOURCES

ITEMS_AT_ONCE = 1 << 16


def commit(version: Version, plan: Plan, existing: ExistingCache, writer: Writer) -> Cache:
    """Write what differs from the last commit, with `cache.json` last. The plan's new shards have been flushed."""
    manifest, description, history = version
    files, new_shards = plan.files, plan.computed
    manifest_bytes = serialise(manifest, description)
    cache = Cache(writer.folder, description, manifest)
    with threads() as pool:
        manifest_written = pool.submit(writer.put, description.manifest, manifest_bytes)
        _add_statistics(cache, plan.recipes, existing.description, pool)
        manifest_written.result()

    sources_changed = writer.put(SOURCES, files.encoded())
    if not sources_changed and (existing.rechecked or new_shards):
        os.utime(writer.folder / SOURCES)  # Its time says when the shards were last known to be whole.
    if downloads := files.locator.kept_downloads():
        writer.put(DOWNLOADS, downloads)
    else:
        remove_file(writer.folder / DOWNLOADS)
    if history.deal or history.classes:
        writer.put(HISTORY, arrow_parts(history.table()))
        remove_file(writer.folder / ABSENT)

    flushed = existing.committed_sizes.keys() | {shard.name for shard in new_shards}
    writer.commit(description, [entry.name for entry in description.shards if entry.name not in flushed])
    return cache


def _add_statistics(cache: Cache, recipes: dict[str, Recipe], before: Description | None, pool: Executor) -> None:
    """Give each float field the moments of its training steps."""
    description = cache.description
    if description.training_split and description.training_split not in description.splits:
        return
    # The manifest alone says which steps are training data, unless the split is in time.
    unchanged = (
        before and before.manifest == description.manifest and not before.time_split and not description.time_split
    )
    for name, field in description.fields.items():
        if before and unchanged:
            field.statistics = before.fields[name].statistics
        elif field.served.kind == "f":
            field.statistics = _training_moments(cache, name, recipes[name].summarise, pool).tolist()


def _training_moments(cache: Cache, field: str, summarise: Summariser, pool: Executor) -> np.ndarray:
    """Use the threads on the pieces of a few items, which may be long, or else on runs of many items."""
    split = cache.description.training_split
    positions = cache.split_positions(split)
    if len(positions) < ITEMS_AT_ONCE:
        return cache.moments(field, cache.spans(field, positions, split), pool.map, summarise)

    def moments_of(run: np.ndarray) -> np.ndarray:
        return cache.moments(field, cache.spans(field, run, split), map, summarise)

    runs = np.array_split(positions, len(positions) // ITEMS_AT_ONCE + 1)
    return merge(np.stack(list(pool.map(moments_of, runs))))
