"""`WindowDataset`: sliding windows over the items of a dataset."""

import bisect
import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from featcache.errors import UsageError, count, some
from featcache.reader.dataset import FeatureDataset
from featcache.reader.view import Pick, View, check_whole, own_reading
from featcache.store.cache import Spans


class WindowDataset(View):
    """Windows of `size` rows, `stride` apart, over each item. No window crosses an item, and none is stored.

    An item gains `start`, the window's first row in its series, and with a `horizon`, `<field>_future`: the rows that
    follow. In a time split the future lies wholly inside the split, while the input may reach back before it.
    Fields that are not aligned with the first are served whole. `too_short` counts the items without a window.
    """

    def __init__(self, dataset: FeatureDataset, size: int, stride: int = 1, horizon: int = 0) -> None:
        if not isinstance(dataset, FeatureDataset):
            raise UsageError(
                f'WindowDataset takes a FeatureDataset("cache", where=...); found {type(dataset).__name__}.'
            )
        if dataset._crop or own_reading(dataset):
            raise UsageError(
                "Windows are cut from the cache itself, past any `crop`, `__getitem__` or `__getitems__`. "
                "Use `transform`."
            )
        check_whole(size=(size, 1), stride=(stride, 1), horizon=(horizon, 0))
        size, stride, horizon = int(size), int(stride), int(horizon)
        if "start" in dataset._columns.names:
            raise UsageError('The column "start" collides with the one that windows add. Leave it out with `columns`.')
        self.dataset, self.size, self.stride, self.horizon = dataset, size, stride, horizon
        self.fields, self.transform, self._crop = dataset.fields, dataset.transform, {}
        self._cache, self._columns, self._scaling = dataset._cache, dataset._columns, copy.copy(dataset._scaling)
        self._scaling.whole_items = True
        self._ratios = {name: self._cache.description.ratio(name, self.fields[0]) for name in self.fields}

        rows, starts, lengths = self._cache.spans(self.fields[0], dataset._rows_of(), dataset._in_time)
        firsts = np.maximum(starts - size, 0) if horizon else starts
        windows = np.maximum((starts + lengths - size - horizon - firsts) // stride + 1, 0)
        self.too_short = int(np.count_nonzero(windows == 0))
        if self.too_short == len(rows):
            raise UsageError(
                f"No item is long enough for a window of {size + horizon} rows: the longest has {lengths.max()}."
            )
        if self.too_short:
            ids = some(self._columns.take(rows[windows == 0][:1000])["id"])
            warnings.warn(f"{count(self.too_short, 'item')} too short for one window: {ids}.", stacklevel=2)
        self._rows, self._windows, self._ends = rows, windows, np.cumsum(windows)
        self._first_starts = firsts - (self._ends - windows) * stride  # of window number 0, were it in this item
        # Where every field runs row for row with the first, no window is rounded or clipped.
        self._in_step = all(
            self._ratios[name] == 1 and (self._ends_of(name, rows) >= starts + lengths).all() for name in self.fields
        )
        self._simple = self._in_step and not any(map(self._has_pads, self.fields))
        self._pieces = [("", 0, size), ("_future", size, horizon)][: 2 if horizon else 1]  # key's end, offset, rows

    def __len__(self) -> int:
        return self._ends.item(-1)

    def field_lengths(self, field: str) -> np.ndarray:
        if ratio := self._cache.description.field(field) and self._ratios.get(field):
            return np.broadcast_to(np.int64(round(self.size * ratio)), len(self))
        return np.repeat(self.dataset.field_lengths(field), self._windows)

    def _locate(self, indices: np.ndarray, salts: np.ndarray | None) -> Pick:
        items = self._ends.searchsorted(indices, "right")
        rows, starts = self._rows[items], self._first_starts[items] + indices * self.stride
        spans = {}
        for name, ratio in self._ratios.items():
            if not ratio:
                spans[name] = name, self._cache.spans(name, rows)
                continue
            ends = None if self._in_step else self._ends_of(name, rows)
            for suffix, at, size in self._pieces:
                if ends is None:
                    own = Spans(rows, starts + at if at else starts, np.array([size]).repeat(len(rows)))
                else:  # a finer field must not reach past the split by rounding
                    first = np.minimum(np.rint((starts + at) * ratio).astype(np.int64), ends)
                    own = Spans(rows, first, np.minimum(round(size * ratio), ends - first))
                spans[name + suffix] = name, own
        return Pick(rows, spans, {"start": starts})

    def _one(self, index: int) -> dict[str, Any]:
        series = bisect.bisect_right(self._ends.data, index)
        row, start = self._rows.item(series), self._first_starts.item(series) + index * self.stride
        item: dict[str, Any] = {"id": None}
        for name in self.fields:
            both = self._span(name, row, start, self.size + self.horizon)
            for suffix, at, size in self._pieces:
                item[name + suffix] = torch.from_numpy(both[at : at + size])
        self._columns.fill(item, row)
        item["start"] = start
        return item

    def _stacks(self, pick: Pick) -> dict[str, np.ndarray]:
        if not self._in_step:
            return super()._stacks(pick)
        stacks: dict[str, np.ndarray] = {}
        for name in self.fields:  # a window and its future are one read
            rows, starts, lengths = pick.spans[name][1]
            both = self._stack(name, Spans(rows, starts, lengths + self.horizon))
            stacks |= {name + suffix: both[:, at : at + size] for suffix, at, size in self._pieces}
        return stacks

    def _ends_of(self, field: str, rows: np.ndarray) -> np.ndarray:
        _, starts, lengths = self._cache.spans(field, rows, self.dataset._in_time)
        return starts + lengths

    def _identity(self) -> Iterator[Any]:
        yield str([self.size, self.stride, self.horizon])
        yield from self.dataset._identity()

    def _labels(self, column: str) -> np.ndarray:
        return np.repeat(self.dataset._labels(column), self._windows)

    def __repr__(self) -> str:
        short = f", {self.too_short:,} too short" if self.too_short else ""
        items = count(len(self._rows), "item")
        return f"WindowDataset({len(self):,} windows over {items}{short}; horizon {self.horizon}; {self._summary()})"
