"""`Loader`: batches copied straight from the shards, a little ahead of the training loop."""

import queue
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import torch

from featcache.reader.collate import Collate, too_long
from featcache.reader.plan import Epoch
from featcache.reader.sampler import Batches
from featcache.reader.tree import Tree
from featcache.reader.view import Draw, Part, read
from featcache.store.scaler import per_field

# Small batches are read several at a time, which spreads the fixed costs of a read.
CHUNK_BYTES, CHUNK_ITEMS = 1 << 22, 8192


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
            dataset, batch_size, max_frames, shuffle, seed, weights, rank, world_size, drop_last, self._pad_to
        )
        self._collate = Collate(views[0], pad_to=self._pad_to)
        self._pin = pin_memory and torch.cuda.is_available()
        stored = {tuple(view._about(name).dtype for name in views[0].fields) for view in views}
        self._by_item = self._datasets.opaque or len(stored) > 1 or any(view.transform for view in views)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, ranks = self._begin()
        with closing(_ahead(self._chunks(epoch, ranks))) as chunks:
            batches = (batch for chunk in chunks for batch in chunk)
            yield from self._counted(map(self._from_items, batches) if self._by_item else batches)

    def _chunks(self, epoch: Epoch, ranks: list[int]) -> Iterator[list[Any]]:
        step, steps = epoch.first, 1
        while step < epoch.steps:
            indices, salts, sizes = epoch.take(step, step + steps, ranks)
            routes = list(self._datasets.route(indices))
            edges = [0, *np.cumsum(sizes).tolist()]
            if self._by_item:
                items = self._items(routes, indices, salts)
                yield [items[start:stop] for start, stop in zip(edges, edges[1:])]
                size = CHUNK_BYTES
            else:
                parts = [Part(view, where, view._locate(own, self._salts(salts[where]))) for view, where, own in routes]
                batches, size = _batches(parts, sizes, edges, self._pad_to)
                yield list(map(_pinned, batches)) if self._pin else batches
            step += steps
            steps = max(1, int(steps * min(CHUNK_BYTES / (size + 1), CHUNK_ITEMS / len(indices), 8)))

    def _salts(self, salts: np.ndarray) -> np.ndarray | None:
        return salts if self._plan.shuffle else None

    def _items(self, routes: list[Any], indices: np.ndarray, salts: np.ndarray) -> list[Any]:
        """For each item, its dataset and the item as read; or, where a subclass must read it, None and its index."""
        if self._datasets.opaque:
            numbers = map(Draw.of, indices.tolist(), salts.tolist()) if self._plan.shuffle else indices.tolist()
            return [(None, number) for number in numbers]
        items: list[Any] = [None] * len(indices)
        for view, where, own in routes:
            for at, item in zip(np.arange(len(items))[where].tolist(), view._items(own, self._salts(salts[where]))):
                items[at] = view, item
        return items

    def _from_items(self, items: list[Any]) -> dict[str, Any]:
        """The user's code runs here, in the loop's own thread, so that seeding torch makes it repeatable."""
        made = [self.dataset[item] if view is None else view._transformed(item) for view, item in items]
        batch = self._collate(made)
        return _pinned(batch) if self._pin else batch

    def __repr__(self) -> str:
        size = ", ".join(f"{key}={self._settings[key]}" for key in ("batch_size", "max_frames") if self._settings[key])
        return f"Loader({len(self):,} batches of {self._plan.n:,} items, {size}, epoch {self.epoch})"


def _batches(
    parts: list[Part], sizes: np.ndarray, edges: list[int], pad_to: dict[str, int]
) -> tuple[list[dict[str, Any]], int]:
    """Batches that lie one after another in one array per field, and their size in bytes."""

    def merged(values: list[Any]) -> Any:
        if len(parts) == 1:
            return values[0]
        order = np.argsort(np.concatenate([part.where for part in parts]))
        if all(isinstance(each, np.ndarray) for each in values):
            return np.concatenate(values)[order]
        joined = [value for each in values for value in (each if isinstance(each, list) else each.tolist())]
        return [joined[at] for at in order.tolist()]

    def cut(values: Any) -> Any:
        if isinstance(values, list):
            return [values[start:stop] for start, stop in zip(edges, edges[1:])]
        return [torch.from_numpy(values[start:stop]) for start, stop in zip(edges, edges[1:])]

    owns = [view._values(pick) for view, _, pick in parts]
    columns = {key: merged([own[key] for own in owns]) for key in owns[0] if all(key in own for own in owns)}
    batched, total = {"id": cut(columns["id"])}, 0
    for key, (field, _) in parts[0].pick.spans.items():
        lengths = merged([pick.spans[key][1].lengths for _, _, pick in parts])
        widths = np.maximum.reduceat(lengths, edges[:-1])
        if key in pad_to:
            if widths.max() > pad_to[key]:
                raise too_long(columns["id"][lengths.argmax()], key, widths.max(), pad_to[key])
            widths[:] = pad_to[key]
        ends = np.cumsum(room := np.repeat(widths, sizes))
        out = read(parts, key, int(ends[-1]), ends - room)
        if len(short := np.flatnonzero(lengths < room)):
            pads = merged([view._pads(field, pick.rows) for view, _, pick in parts])[short].tolist()
            for start, stop, pad in zip((ends - room + lengths)[short].tolist(), ends[short].tolist(), pads):
                out[start:stop] = pad
        places = zip(np.cumsum(widths * sizes).tolist(), sizes.tolist(), widths.tolist())
        batched[key] = [torch.from_numpy(out[end - n * w : end].reshape(n, w, *out.shape[1:])) for end, n, w in places]
        batched[f"{key}_length"] = cut(lengths)
        total += out.nbytes
    batched |= {key: cut(values) for key, values in columns.items() if key != "id"}
    return [dict(zip(batched, values)) for values in zip(*batched.values())], total


def _pinned(batch: dict[str, Any]) -> dict[str, Any]:
    return {key: value.pin_memory() if isinstance(value, torch.Tensor) else value for key, value in batch.items()}


def _ahead(chunks: Iterator[Any]) -> Any:
    """Run an iterator in a thread, which ends when this generator is closed or dropped."""
    ready: queue.Queue[Any] = queue.Queue(2)
    stop = threading.Event()

    def work() -> None:
        try:
            for chunk in chunks:
                ready.put(chunk)
                if stop.is_set():
                    return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    thread = threading.Thread(target=work, name="featcache-loader", daemon=True)
    thread.start()
    try:
        while (chunk := ready.get()) is not None:
            if isinstance(chunk, BaseException):
                raise chunk
            yield chunk
    finally:
        stop.set()
        if not sys.is_finalizing() and thread is not threading.current_thread():
            while not ready.empty():  # leaves room for all that the thread can still put
                ready.get()
            thread.join()
