"""Gather many small spans of one size, such as windows or table rows, from mapped shards in one operation."""

import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from featcache.store.opened import OpenShard, check_sizes

LARGE_READ = 1 << 20
IN_CACHE = 1 << 18  # bytes at a time, so that the copy in between stays in the CPU's cache


class Maps:
    """Some open shards of a cache as one array, from the first map to the last, so that an index is an address.

    An operation for each shard would spend most of its time waiting for the GIL. The array spans the gaps between the
    maps, so only checked places may be read from it.
    """

    def __init__(self, shards: dict[int, OpenShard]) -> None:
        self.shards, numbers = shards, list(shards)
        self._starts, self._sizes = np.zeros((2, max(numbers) + 1), np.int64)
        self._starts[numbers] = [shard.address() for shard in shards.values()]
        self._sizes[numbers] = [shard.size for shard in shards.values()]
        low, high = int(self._starts[numbers].min()), int((self._starts + self._sizes).max())
        interface = {"version": 3, "data": (low, False), "shape": (high - low,), "typestr": "|u1"}
        self._memory, self._starts = np.asarray(SimpleNamespace(__array_interface__=interface)), self._starts - low
        self._spans: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def gather(
        self, numbers: set[int], shards: np.ndarray, positions: np.ndarray, size: int, out: np.ndarray, targets: Any
    ) -> None:
        """Copy `size` bytes from each position to the byte offsets `targets` of `out`; with None, one after another.

        `numbers` are the distinct `shards`. A read outside a map, or past the end of a cut file, would end the process.
        """
        check_sizes(list(map(self.shards.__getitem__, numbers)))  # before a traceback could print a view of the maps
        memory, places = self._memory, self._starts[shards] + positions
        if size not in self._spans:
            limits = np.maximum(self._sizes - size + 1, 0).view(np.uint64)  # unsigned, so a negative is outside too
            self._spans[size] = _every_span(memory, np.dtype(f"V{size}")), limits
        source, limits = self._spans[size]
        if np.count_nonzero(outside := positions.view(np.uint64) >= limits[shards]):
            raise self.shards[shards[outside.argmax()]].damage("is shorter than the manifest says")
        if targets is not None:
            _every_span(out, source.dtype)[targets] = source[places]
        elif out.nbytes >= LARGE_READ and (torch := sys.modules.get("torch")) and torch.get_num_threads() == 1:
            # One copy, not two. With more threads torch would start a team, after which a forked process hangs.
            rows = torch.from_numpy(np.ndarray((len(source), size), np.uint8, memory, strides=(1, 1)))
            into = torch.from_numpy(np.ndarray((len(places), size), np.uint8, out))
            torch.index_select(rows, 0, torch.from_numpy(places), out=into)
        else:
            spans, step = np.frombuffer(out, source.dtype), IN_CACHE // size
            for at in range(0, len(places), step):
                spans[at : at + step] = source[places[at : at + step]]


def _every_span(memory: np.ndarray, span: np.dtype) -> np.ndarray:
    """A view with the span that starts at each byte."""
    return np.ndarray(memory.nbytes - span.itemsize + 1, span, memory, 0, (1,))
