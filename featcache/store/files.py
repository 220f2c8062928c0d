"""Copy spans of shards into arrays, with a bounded number of open files."""

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import repeat
from pathlib import Path

import numpy as np

from featcache.store.description import ShardEntry
from featcache.store.maps import Maps
from featcache.store.opened import OpenShard

SMALL_SPAN = 16384  # bytes below which a system call per span costs more than the copy
FITS_IN_MEMORY = 1 << 32  # bytes of a cache. From disk a map reads far around each span, which pays if it is kept
FEW_SPANS = 48  # up to here, sorting and joining them costs more than it saves


if sys.platform == "win32":
    MOST_OPEN = 256

    def _disk_reads() -> int:
        return 0

else:
    import resource

    # How many shards stay open. Each takes a descriptor and its map another, and most are left to the user.
    _allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    MOST_OPEN = max(4, min(_allowed // 6, 4096)) if _allowed > 0 else 4096

    def _disk_reads() -> int:
        return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_inblock


@dataclass(eq=False)
class _Folder:
    path: Path
    entries: list[ShardEntry]


@lru_cache(MOST_OPEN)
def _open(folder: _Folder, number: int) -> OpenShard:
    return OpenShard(f"{folder.path}{os.sep}{folder.entries[number].name}", folder.entries[number].size)


_last_maps: dict[_Folder, Maps] = {}  # of one cache at most, since they hold descriptors


class ShardFiles:
    """The shards of one cache. Small spans of one size are gathered from maps; all others are read with `preadv`."""

    def __init__(self, folder: Path, entries: list[ShardEntry]) -> None:
        self._folder = _Folder(folder, entries)
        self._shard = partial(_open, self._folder)
        self.data_offsets = np.array([entry.data_offset for entry in entries], dtype=np.int64)
        self._cold, self._large = False, sum(entry.size for entry in entries) > FITS_IN_MEMORY
        self._number_type = np.min_scalar_type(len(entries))

    def read(self, number: int, position: int, into: memoryview) -> None:
        self._shard(number).read(position, into)

    def in_memory(self, shards: np.ndarray, positions: np.ndarray) -> bool:
        return all(map(OpenShard.in_memory, map(self._shard, shards.tolist()), positions.tolist()))

    def fill(self, shards: np.ndarray, positions: np.ndarray, out: np.ndarray) -> None:
        """Fill `out` with spans of one size, one after another."""
        size = out.nbytes // len(shards)
        if not self._gather(shards, positions, size, out, None):
            self.copy(shards, positions, np.full(len(shards), size), out, np.arange(len(shards)) * size)

    def copy(
        self, shards: np.ndarray, positions: np.ndarray, sizes: np.ndarray, out: np.ndarray, targets: np.ndarray
    ) -> None:
        """Copy `sizes` bytes from `positions` in `shards` to the byte offsets `targets` of `out`."""
        if not out.size or not len(shards):
            return
        raw, size, step = out.reshape(-1).view(np.uint8), sizes.item(0), MOST_OPEN // 4
        if len(shards) <= min(FEW_SPANS, step):
            self._read_all(list(map(self._shard, shards.tolist())), positions, sizes, raw.data, targets)
            return
        joins = positions[1:] - positions[:-1] == sizes[:-1]
        if np.count_nonzero(joins) > len(joins) * (0.9 if size < 1024 else 0.5):  # read neighbours as one span
            joins &= (shards[1:] == shards[:-1]) & (targets[1:] - targets[:-1] == sizes[:-1])
            firsts = np.flatnonzero(np.append(True, ~joins))
            shards, positions, targets = shards[firsts], positions[firsts], targets[firsts]
            sizes = np.add.reduceat(sizes, firsts)
        if (sizes == size).all() and self._gather(shards, positions, size, out, targets):
            return
        numbers = (counts := np.bincount(shards)).nonzero()[0]
        order, ends = np.argsort(shards.astype(self._number_type), kind="stable"), counts.cumsum()  # a radix sort
        for some in (numbers[at : at + step] for at in range(0, len(numbers), step)):  # only so many are held open
            part = order[ends[some[0]] - counts[some[0]] : ends[some[-1]]]
            opened = np.fromiter(map(self._shard, some.tolist()), object).repeat(counts[some]).tolist()
            self._read_all(opened, positions[part], sizes[part], raw.data, targets[part])

    def _gather(
        self, shards: np.ndarray, positions: np.ndarray, size: int, out: np.ndarray, targets: np.ndarray | None
    ) -> bool:
        """Read spans of one size from maps, if that is quicker."""
        if (self._cold and self._large) or not 0 < size <= SMALL_SPAN or len(shards) < 4:
            return False
        numbers = set((shards if len(shards) <= FEW_SPANS else np.bincount(shards).nonzero()[0]).tolist())
        all_fit = len(self.data_offsets) <= MOST_OPEN // 2
        if not all_fit and len(numbers) > min(MOST_OPEN, len(shards)) // 4:  # too many to hold, or to map for one read
            return False
        maps = _last_maps.get(self._folder)
        if maps is None or not maps.shards.keys() >= numbers:
            maps = Maps({number: self._shard(number) for number in numbers} | (maps.shards if maps and all_fit else {}))
            _last_maps.clear()
            _last_maps[self._folder] = maps
        before = _disk_reads()
        maps.gather(numbers, shards, positions, size, out, targets)
        self._cold = _disk_reads() > before
        return True

    def _read_all(
        self, shards: list[OpenShard], places: np.ndarray, spans: np.ndarray, raw: memoryview, targets: np.ndarray
    ) -> None:
        """Through `map`, so that no Python runs between reads: two threads then seldom wait for the GIL."""
        positions, sizes, before = places.tolist(), spans.tolist(), _disk_reads()
        descriptors, done = [shard.descriptor for shard in shards], [0] * len(shards)
        views = [(raw[target : target + size],) for target, size in zip(targets.tolist(), sizes)]
        if self._cold and sys.platform == "linux":  # let the disk fetch all the spans at once
            list(map(os.posix_fadvise, descriptors, positions, [n or 1 for n in sizes], repeat(os.POSIX_FADV_WILLNEED)))
        if hasattr(os, "preadv"):
            done = list(map(os.preadv, descriptors, views, positions))
        for shard, position, (view,), taken in zip(shards, positions, views, done) if done != sizes else ():
            shard.read(position + taken, view[taken:])
        self._cold = _disk_reads() > before

    def __del__(self, forget: Iterable[Callable[[], None]] = (_open.cache_clear, _last_maps.clear)) -> None:
        """Close its shards. Those of other caches go with them, and open again on their next read."""
        for each in forget:
            each()
