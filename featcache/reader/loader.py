"""`Loader`: batches copied straight from the shards, a little ahead of the training loop."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from itertools import chain
from threading import current_thread
from typing import Any

import numpy as np
import torch

from featcache.reader.batches import read_batches
from featcache.reader.collate import Collate
from featcache.reader.plan import Epoch
from featcache.reader.sampler import Batches
from featcache.reader.tree import Tree
from featcache.reader.view import Draw, Part, item_bytes, own_getitem
from featcache.store.scaler import per_field

# Small batches are read several at a time, which spreads the fixed costs of a read.
CHUNK_BYTES, CHUNK_ITEMS = 1 << 24, 16384
THREADS = 2  # each reads a chunk ahead of the loop

Chunk = tuple[list[Any], int, int]  # batches, and their size in items and in bytes


class Loader(Batches):
    """An iterable of padded batches, in the training process. Each is a dict, with `<field>_length` for each field.

    Args:
        dataset: a `FeatureDataset` or `WindowDataset`, or a `Subset` or `ConcatDataset` of them.
        batch_size: items per batch. Or:
        max_frames: a budget of padded frames per batch. An item over it gets a batch of its own.
        shuffle: group similar lengths, anew in each epoch. If False, keep the dataset's order.
        weights: draw with replacement: a column to balance, a number per item, or one per part of a ConcatDataset.
        pad_to: a fixed length for every batch.
        rank, world_size: by default, those of `torch.distributed`. Each rank gets its own share of the items.
        drop_last: leave out a batch smaller than `batch_size`, and batches that do not divide among the ranks.
        pin_memory: pin the batches, where there is a GPU.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        max_frames: int | Mapping[str, int] | None = None,
        shuffle: bool = True,
        seed: int = 0,
        weights: Any = None,
        pad_to: int | Mapping[str, int] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        drop_last: bool = False,
        pin_memory: bool = False,
    ) -> None:
        self.dataset, self._datasets = dataset, Tree(dataset)
        views = self._datasets.views
        self._pad_to = per_field(pad_to, views[0].fields)
        super().__init__(
            self._datasets, batch_size, max_frames, shuffle, seed, weights, rank, world_size, drop_last, self._pad_to
        )
        self._collate = Collate(views[0], pad_to=self._pad_to)
        self._pin = pin_memory and torch.cuda.is_available()

    @property
    def _by_item(self) -> bool:
        """Whether batches must be made from items, because the user's code sees each or the caches' dtypes differ."""
        views = self._datasets.views
        stored = {tuple(view._about(name).dtype for name in views[0].fields) for view in views}
        return self._datasets.opaque or len(stored) > 1 or any(view.transform or own_getitem(view) for view in views)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, ranks = self._begin()
        threads = ThreadPoolExecutor(THREADS, "featcache-loader")
        try:
            batches = chain.from_iterable(self._chunks(epoch, ranks, threads))
            yield from self._counted(map(self._from_items, batches) if self._by_item else batches)
        finally:  # the garbage collector may end an abandoned pass from any thread, even one of these
            threads.shutdown(not current_thread().name.startswith("featcache-loader"), cancel_futures=True)

    def _chunks(self, epoch: Epoch, ranks: list[int], threads: ThreadPoolExecutor) -> Iterator[list[Any]]:
        """Batches, several at a time, read ahead. How many is learned from those before."""
        ahead: deque[Future[Chunk]] = deque()
        step, steps = epoch.first, 1
        while ahead or step < epoch.steps:
            while len(ahead) < THREADS and step < epoch.steps:
                ahead.append(threads.submit(self._read, epoch, range(step, step + steps), ranks))
                step += steps
            batches, items, size = ahead.popleft().result()
            steps = max(1, int(len(batches) * min(CHUNK_BYTES / (size + 1), CHUNK_ITEMS / items, 8)))
            yield batches

    def _read(self, epoch: Epoch, steps: range, ranks: list[int]) -> Chunk:
        indices, salts, sizes = epoch.take(steps.start, steps.stop, ranks)
        routes = list(self._datasets.route(indices))
        if self._by_item:
            edges = [0, *np.cumsum(sizes).tolist()]
            items, size = self._items(routes, indices, salts)
            return [items[start:stop] for start, stop in zip(edges, edges[1:])], len(indices), size
        parts = [Part(view, where, view._locate(own, self._salts(salts[where]))) for view, where, own in routes]
        batches, size = read_batches(parts, sizes, self._pad_to)
        return list(map(_pinned, batches)) if self._pin else batches, len(indices), size

    def _salts(self, salts: np.ndarray) -> np.ndarray | None:
        return salts if self._plan.shuffle else None

    def _items(self, routes: list[Any], indices: np.ndarray, salts: np.ndarray) -> tuple[list[Any], int]:
        """For each item, a function that finishes it in the loop's own thread. Also their size, roughly."""
        items: list[Any] = [None] * len(indices)
        size = CHUNK_BYTES
        for view, where, own in [(self.dataset, slice(None), indices)] if self._datasets.opaque else routes:
            if self._datasets.opaque or own_getitem(view):
                numbers = map(Draw.of, own.tolist(), salts[where].tolist()) if self._plan.shuffle else own.tolist()
                finishers = [partial(view.__getitem__, number) for number in numbers]
            else:
                read = view._items(view._locate(own, self._salts(salts[where])))
                finishers, size = [partial(view._transformed, item) for item in read], len(items) * item_bytes(read[0])
            for at, finisher in zip(np.arange(len(items))[where].tolist(), finishers):
                items[at] = finisher
        return items, size

    def _from_items(self, finishers: list[Any]) -> dict[str, Any]:
        """The user's code runs here, and not in a reading thread, so that seeding torch makes it repeatable."""
        batch = self._collate([finish() for finish in finishers])
        return _pinned(batch) if self._pin else batch

    def __repr__(self) -> str:
        size = ", ".join(f"{key}={self._settings[key]}" for key in ("batch_size", "max_frames") if self._settings[key])
        return f"Loader({len(self):,} batches of {self._plan.n:,} items, {size}, epoch {self.epoch})"


def _pinned(batch: dict[str, Any]) -> dict[str, Any]:
    return {key: value.pin_memory() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}
