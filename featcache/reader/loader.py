"""`Loader`: batches copied straight from the shards, a little ahead of the training loop."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from itertools import pairwise
from threading import current_thread
from typing import Any

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from featcache.reader.batches import read_batches
from featcache.reader.collate import Collate
from featcache.reader.plan import Epoch
from featcache.reader.sampler import Batches
from featcache.reader.tree import Tree
from featcache.reader.view import Draw, Part, Pick, View, own_getitem
from featcache.store.scaler import per_field

# Small batches are read several at a time, which spreads the fixed costs of a read.
READ_BYTES, READ_ITEMS = 1 << 24, 16384
THREADS = 2  # each has one read ahead of the loop

Read = tuple[Iterable[dict[str, Any]], int]  # batches, and their size in bytes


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
        device = torch.cuda.current_device() if self._pin else None
        threads = ThreadPoolExecutor(THREADS, "featcache-loader", partial(_start_thread, _openmp(), device))
        try:
            read = self._read_items if self._by_item else self._read_batches
            yield from self._counted(_ahead(threads, read, epoch, ranks))
        finally:  # the garbage collector may end an abandoned pass from any thread, even one of these
            threads.shutdown(not current_thread().name.startswith("featcache-loader"), cancel_futures=True)

    def _locate(self, view: View, indices: np.ndarray, salts: np.ndarray) -> Pick:
        return view._locate(indices, salts if self._plan.shuffle else None)

    def _read_batches(self, indices: np.ndarray, salts: np.ndarray, sizes: np.ndarray) -> Read:
        routes = self._datasets.route(indices)
        parts = [Part(view, where, self._locate(view, own, salts[where])) for view, where, own in routes]
        batches, size = read_batches(parts, sizes, self._pad_to)
        return list(map(_pinned, batches)) if self._pin else batches, size

    def _read_items(self, indices: np.ndarray, salts: np.ndarray, sizes: np.ndarray) -> Read:
        """The user's code runs as the loop asks for a batch, in its thread, so that seeding makes it repeatable."""
        sources: list[Iterator[Any]] = []  # of the items of each dataset
        owners, size, opaque = np.zeros(len(indices), int), 0, self._datasets.opaque
        lengths: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(indices), int))
        for view, where, own in [(self.dataset, slice(None), indices)] if opaque else self._datasets.route(indices):
            owners[where] = len(sources)
            if opaque or own_getitem(view):
                numbers = map(Draw.of, own.tolist(), salts[where].tolist()) if self._plan.shuffle else own.tolist()
                sources.append(map(view.__getitem__, numbers))
                continue
            pick = self._locate(view, own, salts[where])
            sources.append(map(view._transformed, view._items(pick)))
            for key, (field, spans) in pick.spans.items():
                lengths[key][where] = spans.lengths
                size += int(spans.lengths.sum()) * view._about(field).row_bytes

        def batch(start: int, stop: int) -> dict[str, Any]:
            items = (next(sources[owner]) for owner in owners[start:stop].tolist())
            likely = {key: int(own[start:stop].max()) for key, own in lengths.items()} | self._pad_to
            made = self._collate.as_they_come(items, stop - start, likely)
            return _pinned(made) if self._pin else made

        return (batch(*edges) for edges in pairwise([0, *np.cumsum(sizes).tolist()])), size

    def __repr__(self) -> str:
        size = ", ".join(f"{key}={self._settings[key]}" for key in ("batch_size", "max_frames") if self._settings[key])
        return f"Loader({len(self):,} batches of {self._plan.n:,} items, {size}, epoch {self.epoch})"


@cache
def _openmp() -> ThreadpoolController:
    """The libraries whose limit holds for one thread only."""
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _start_thread(openmp: ThreadpoolController, device: int | None) -> None:
    """Each thread would have a team of OpenMP threads beside the training's own, and would pin on the first GPU."""
    torch.get_num_threads()  # torch sets a thread's limit at its first call, which must not undo this one
    openmp.limit(limits=1)
    if device is not None:
        torch.cuda.set_device(device)


def _ahead(threads: ThreadPoolExecutor, read: Callable[..., Read], epoch: Epoch, ranks: list[int]) -> Iterator[Any]:
    """Batches, read ahead and several at a time. How many is learned from those before."""

    def several(first: int, steps: int) -> tuple[Iterable[Any], int]:
        indices, salts, sizes = epoch.take(first, first + steps, ranks)
        batches, size = read(indices, salts, sizes)
        return batches, max(1, int(len(sizes) * min(READ_BYTES / (size + 1), READ_ITEMS / len(indices), 8)))

    ahead: deque[Future[tuple[Iterable[Any], int]]] = deque()
    step, steps = epoch.first, 1
    while ahead or step < epoch.steps:
        while len(ahead) < THREADS and step < epoch.steps:
            ahead.append(threads.submit(several, step, steps))
            step += steps
        batches, steps = ahead.popleft().result()
        yield from batches


def _pinned(batch: dict[str, Any]) -> dict[str, Any]:
    return {key: value.pin_memory() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}
