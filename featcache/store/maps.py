"""Gather many small spans of one size, such as windows or table rows, from mapped shards in one operation."""

import mmap
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

LARGE_READ = 1 << 20


class Maps:
    """Some shards of a cache as one array, from the first map to the last, so that an index is an address.

    An operation for each shard would spend most of its time waiting for the GIL. Reading between two maps, or past the
    end of a file that was cut, would end the process: ask `first_unsafe` before each `gather`.
    """

    def __init__(self, maps: dict[int, mmap.mmap]) -> None:
        self.maps, numbers = maps, list(maps)
        self._starts, self._sizes = np.zeros((2, max(numbers) + 1), np.int64)
        self._starts[numbers] = [np.frombuffer(each, np.uint8).ctypes.data for each in maps.values()]
        self._sizes[numbers] = list(map(len, maps.values()))
        low, high = int(self._starts[numbers].min()), int((self._starts + self._sizes).max())
        interface = {"version": 3, "data": (low, False), "shape": (high - low,), "typestr": "|u1"}
        self._memory, self._starts = np.asarray(SimpleNamespace(__array_interface__=interface)), self._starts - low

    def first_unsafe(self, numbers: set[int], shards: np.ndarray, positions: np.ndarray, size: int) -> int | None:
        """A shard that was cut, or that one of the spans lies outside. `numbers` are the distinct `shards`."""
        maps = list(map(self.maps.__getitem__, numbers))
        if list(map(mmap.mmap.size, maps)) != list(map(len, maps)):
            return next(number for number, each in zip(numbers, maps) if each.size() != len(each))
        outside = (positions | (self._sizes[shards] - size - positions)) < 0
        return int(shards[outside.argmax()]) if np.count_nonzero(outside) else None

    def gather(self, shards: np.ndarray, positions: np.ndarray, size: int, out: np.ndarray, targets: Any) -> None:
        """Copy `size` bytes from each position to the byte offsets `targets` of `out`; with None, one after another."""
        memory, places = self._memory, self._starts[shards] + positions
        if targets is None and out.nbytes >= LARGE_READ and (torch := sys.modules.get("torch")):  # one copy, not two
            source = torch.from_numpy(np.ndarray((len(memory) - size + 1, size), np.uint8, memory, strides=(1, 1)))
            rows = torch.from_numpy(np.ndarray((len(places), size), np.uint8, out))
            torch.index_select(source, 0, torch.from_numpy(places), out=rows)
        else:
            span = np.dtype((np.void, size))
            source, into = (np.ndarray(each.nbytes - size + 1, span, each, 0, (1,)) for each in (memory, out))
            into[slice(None, None, size) if targets is None else targets] = source[places]
