"""Write what one task computes to shards."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np

from featcache.store.hashes import sample_hash
from featcache.store.shard import Index, Shard, ShardWriter
from featcache.workers.state import WorkerState


class TaskOutput:
    """The shards of one task. A recipe has several only if a user's function changes its dtype or width."""

    def __init__(self, state: WorkerState, generations: dict[str, int]) -> None:
        self._state = state
        self._generations = generations
        self._writers: dict[tuple[str, np.dtype, tuple[int, ...]], ShardWriter] = {}
        self._written: set[tuple[str, str]] = set()

    def has(self, field: str, key: str) -> bool:
        """Tell whether an item is in these shards, or in those of the existing cache."""
        fingerprint = self._state.fingerprints[field]
        return (fingerprint, key) in self._written or self._state.is_stored(fingerprint, key)

    def add_item(self, field: str, key: str, blocks: Iterator[np.ndarray], facts: dict[str, Any]) -> None:
        """Append an item that comes in blocks along time. Its `facts` are complete only once the blocks have ended."""
        first = next(blocks)
        facts["sample_hash"] = sample_hash(first)
        self._writer(field, first).add(key, chain([first], blocks), facts)
        self._written.add((self._state.fingerprints[field], key))

    def add_block(self, field: str, key: str, values: np.ndarray, lengths: np.ndarray) -> None:
        """Fill a shard with the items of one block of table rows, which share a key."""
        self._writer(field, values).fill(key, values, lengths)

    def finish(self) -> list[Shard]:
        """Complete the shards, and move them into the cache."""
        folder = self._state.scratch.parents[1] / "shards"  # The scratch folder is CACHE/scratch/NAME.
        return [writer.finish(folder) for writer in self._writers.values() if writer.index.keys]

    def close(self) -> None:
        """Let go of any shard that was not finished."""
        for writer in self._writers.values():
            writer.close()

    def _writer(self, field: str, values: np.ndarray) -> ShardWriter:
        fingerprint = self._state.fingerprints[field]
        shard_key = (fingerprint, values.dtype, values.shape[1:])
        if shard_key not in self._writers:
            recipe = self._state.recipes[field]
            dtype = "q8" if recipe.dtype == "q8" else values.dtype.name
            generation = self._generations.get(fingerprint, 0)
            index = Index.new(fingerprint, recipe.essentials(), dtype, values.shape[1:], generation)
            self._writers[shard_key] = ShardWriter(self._state.scratch, index, recipe.summarise, recipe.encode_q8)
        return self._writers[shard_key]
