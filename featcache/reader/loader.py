"""`Loader`: batches copied straight from the shards, a little ahead of the training loop."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import torch

from featcache.errors import UsageError
from featcache.reader.ahead import Read, ahead
from featcache.reader.batches import read_batches
from featcache.reader.collate import Collate
from featcache.reader.sampler import Batches
from featcache.reader.tree import Tree
from featcache.reader.view import LARGE_ITEM, Part, Pick, View, draws, overrides, own_reading
from featcache.store.scaler import per_field

READ_BYTES, READ_ITEMS = 1 << 24, 16384  # that small batches are read together up to

Sized = tuple[Iterable[dict[str, Any]], int]  # batches, and their size in bytes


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
        self._frame_bytes = views[0]._about(self._field).row_bytes
        self._pin = pin_memory and torch.cuda.is_available()

    @property
    def _by_item(self) -> bool:
        """Whether batches must be made from items, because the user's code sees each or the caches' dtypes differ."""
        views = self._datasets.views
        stored = {tuple(view._about(name).dtype for name in views[0].fields) for view in views}
        return self._datasets.opaque or len(stored) > 1 or any(view.transform or own_reading(view) for view in views)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, ranks = self._begin()
        read = self._read_items if self._by_item else self._read_batches

        def several(start: int, stop: int) -> Read:
            indices, salts, sizes = epoch.take(start, stop, ranks)
            if stop - start > 1 and self._lengths[indices].sum() * self._frame_bytes > 4 * READ_BYTES:
                # Long items have followed short ones: read each batch when it is asked for, and learn the size anew.
                return (batch for at in range(start, stop) for batch in several(at, at + 1)[0]), 0
            batches, size = read(indices, salts, sizes)
            return batches, min(READ_BYTES / (size + 1), READ_ITEMS / len(indices))

        device = torch.cuda.current_device() if self._pin else None
        with closing(ahead(several, range(epoch.first, epoch.steps), device)) as batches:
            yield from self._counted(batches)

    def _locate(self, view: View, indices: np.ndarray, salts: np.ndarray) -> Pick:
        return view._locate(indices, salts if self._plan.shuffle else None)

    def _read_batches(self, indices: np.ndarray, salts: np.ndarray, sizes: np.ndarray) -> Sized:
        routes = self._datasets.route(indices)
        parts = [Part(view, where, self._locate(view, own, salts[where])) for view, where, own in routes]
        batches, size = read_batches(parts, sizes, self._pad_to)
        return list(map(_pinned, batches)) if self._pin else batches, size

    def _read_items(self, indices: np.ndarray, salts: np.ndarray, sizes: np.ndarray) -> Sized:
        """The user's code runs as the loop asks for a batch, in its thread, so that seeding makes it repeatable."""
        sources: list[Iterator[Any]] = []  # of the items of each dataset
        owners, size, opaque = np.zeros(len(indices), int), 0, self._datasets.opaque
        lengths: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(indices), int))
        for view, where, own in [(self.dataset, slice(None), indices)] if opaque else self._datasets.route(indices):
            owners[where] = len(sources)
            if opaque or own_reading(view):
                asked = draws(own, salts[where] if self._plan.shuffle else None)
                sources.append(_own_items(view, asked, where, sizes))
                continue
            pick = self._locate(view, own, salts[where])
            stored = int(view._bytes(pick).sum())
            # Read just before its use, a large item is still in the CPU's cache. Only a disk is worth being ahead of.
            late = stored >= LARGE_ITEM * len(own) and all(starmap(view._cache.in_memory, pick.spans.values()))
            sources.append(view._served(pick, late))
            size += stored // 3 if late else stored  # what is not held can be planned for more batches at once
            for key, (_, spans) in pick.spans.items():
                lengths[key][where] = spans.lengths

        def batch(start: int, stop: int) -> dict[str, Any]:
            items = (next(sources[owner]) for owner in owners[start:stop].tolist())
            likely = {key: int(own[start:stop].max()) for key, own in lengths.items()} | self._pad_to
            made = self._collate.as_they_come(items, stop - start, likely)
            return _pinned(made) if self._pin else made

        return (batch(*edges) for edges in pairwise([0, *np.cumsum(sizes).tolist()])), size

    def __repr__(self) -> str:
        size = ", ".join(f"{key}={self._settings[key]}" for key in ("batch_size", "max_frames") if self._settings[key])
        return f"Loader({len(self):,} batches of {self._plan.n:,} items, {size}, epoch {self.epoch})"


def _own_items(dataset: Any, asked: list[int], where: slice | np.ndarray, sizes: np.ndarray) -> Iterator[Any]:
    """A subclass's items. Its `__getitems__` is asked for its share of each batch."""
    if not overrides(dataset, "__getitems__"):
        yield from (dataset[index] for index in asked)
        return
    edges = np.unique(np.arange(sizes.sum())[where].searchsorted([0, *sizes.cumsum()]))
    for start, stop in pairwise(edges.tolist()):
        items = dataset.__getitems__(asked[start:stop])
        if not isinstance(items, Sequence) or len(items) != stop - start:
            raise UsageError(
                f"Loader needs a list with one item for each index from {type(dataset).__name__}.__getitems__. "
                "For anything else, use a DataLoader with a LengthSampler."
            )
        yield from items


def _pinned(batch: dict[str, Any]) -> dict[str, Any]:
    return {key: value.pin_memory() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}
