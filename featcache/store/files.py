"""Copy spans of shards into arrays, with a bounded number of open files."""

import mmap
import os
import sys
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import repeat
from pathlib import Path

import numpy as np

from featcache.errors import CacheError
from featcache.store.description import ShardEntry

SMALL_SPAN = 16384  # bytes below which a system call per span costs more than the copy


if sys.platform == "win32":
    MOST_OPEN = 256

    def _disk_reads() -> int:
        return 0

else:
    import resource

    # How many shards stay open. Each takes up to two descriptors, and most are left to the user.
    _allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    MOST_OPEN = max(4, min(_allowed // 6, 4096)) if _allowed > 0 else 4096

    def _disk_reads() -> int:
        return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_inblock


@dataclass(eq=False)
class _Listing:
    folder: Path
    entries: list[ShardEntry]


class _OpenShard:
    """Closes itself once dropped, so no thread can lose a descriptor that it is reading from."""

    descriptor = -1

    def __init__(self, listing: "_Listing", number: int) -> None:
        entry = listing.entries[number]
        self.path, self.size, self.lock = f"{listing.folder}{os.sep}{entry.name}", entry.size, threading.Lock()
        try:
            self.descriptor = os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except FileNotFoundError:
            raise self.damage("is missing") from None
        self.check()

    def check(self) -> None:
        found = os.fstat(self.descriptor).st_size
        if found != self.size:
            raise self.damage(f"has {found:,} bytes instead of {self.size:,}")

    def damage(self, what: str) -> CacheError:
        return CacheError(f"Shard {self.path} {what}. Run `featcache build` again to repair the cache.")

    @cached_property
    def map(self) -> mmap.mmap:
        return mmap.mmap(self.descriptor, 0, access=mmap.ACCESS_READ)

    def read(self, position: int, into: memoryview) -> None:
        while len(into):
            if hasattr(os, "preadv"):
                done = os.preadv(self.descriptor, (into,), position)
            else:
                with self.lock, open(self.descriptor, "rb", buffering=0, closefd=False) as file:
                    file.seek(position)
                    done = file.readinto(into)
            if not done:
                raise self.damage("is cut short")
            into, position = into[done:], position + done

    def __del__(self, close: object = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)  # type: ignore[operator]


_open = lru_cache(MOST_OPEN)(_OpenShard)


class ShardFiles:
    """The shards of one cache. Reads go through the kernel, so a cut file is an error instead of a crash."""

    def __init__(self, folder: Path, entries: list[ShardEntry]) -> None:
        self._shard = partial(_open, _Listing(folder, entries))
        self.data_offsets = np.array([entry.data_offset for entry in entries], dtype=np.int64)
        self._cold, self._small = False, np.min_scalar_type(len(entries))

    def read(self, number: int, position: int, into: memoryview) -> None:
        self._shard(number).read(position, into)

    def copy(
        self, shards: np.ndarray, positions: np.ndarray, sizes: np.ndarray, out: np.ndarray, targets: np.ndarray
    ) -> None:
        """Copy `sizes` bytes from `positions` in `shards` to the byte offsets `targets` of `out`."""
        if not out.size or not len(shards):
            return
        raw = out.reshape(-1).view(np.uint8)
        order = np.argsort(shards.astype(self._small), kind="stable")  # a radix sort
        shards, positions, sizes, targets = shards[order], positions[order], sizes[order], targets[order]
        joins = (shards[1:] == shards[:-1]) & (np.diff(positions) == sizes[:-1]) & (np.diff(targets) == sizes[:-1])
        if np.count_nonzero(joins) > len(joins) * (0.9 if sizes[0] < 1024 else 0.5):  # read neighbours as one span
            firsts = np.flatnonzero(np.append(True, ~joins))
            shards, positions, targets, sizes = (
                shards[firsts],
                positions[firsts],
                targets[firsts],
                np.add.reduceat(sizes, firsts),
            )
        edges = [0, *(np.flatnonzero(shards[1:] != shards[:-1]) + 1).tolist(), len(shards)]
        groups = list(zip(shards[edges[:-1]].tolist(), edges, edges[1:]))
        if len(shards) >= 8 * len(groups) and 0 < sizes[0] <= SMALL_SPAN and (sizes == sizes[0]).all():
            for number, low, high in groups:
                self._gather(number, positions[low:high], int(sizes[0]), raw, targets[low:high])
            return
        before, step = _disk_reads(), MOST_OPEN // 4
        for at in range(0, len(groups), step):  # these shards stay open, whatever other threads open meanwhile
            some = groups[at : at + step]
            part, opened = slice(some[0][1], some[-1][2]), [(self._shard(n), high - low) for n, low, high in some]
            each = [shard for shard, spans in opened for _ in range(spans)]
            self._read_all(each, positions[part].tolist(), sizes[part].tolist(), raw.data, targets[part].tolist())
        self._cold = _disk_reads() > before

    def _gather(self, number: int, positions: np.ndarray, size: int, raw: np.ndarray, targets: np.ndarray) -> None:
        """Many small spans of one size, such as windows or table rows: one indexing operation on a map."""
        shard = self._shard(number)
        shard.check()
        if positions.max() + size > shard.size:
            raise shard.damage("is shorter than the manifest says")
        source = np.ndarray(shard.size - size + 1, f"V{size}", shard.map, strides=(1,))
        np.ndarray(len(raw) - size + 1, f"V{size}", raw, strides=(1,))[targets] = source[positions]

    def _read_all(
        self, shards: list[_OpenShard], positions: list[int], sizes: list[int], raw: memoryview, targets: list[int]
    ) -> None:
        """Through `map`, so that no Python runs between reads: two threads then seldom wait for the GIL."""
        descriptors, done = [shard.descriptor for shard in shards], [0] * len(shards)
        views = [(raw[target : target + size],) for target, size in zip(targets, sizes)]
        if self._cold and sys.platform == "linux":  # let the disk fetch all the spans at once
            list(map(os.posix_fadvise, descriptors, positions, [n or 1 for n in sizes], repeat(os.POSIX_FADV_WILLNEED)))
        if hasattr(os, "preadv"):
            done = list(map(os.preadv, descriptors, views, positions))
        for shard, position, (view,), taken in zip(shards, positions, views, done) if done != sizes else ():
            shard.read(position + taken, view[taken:])

    def __del__(self, forget: object = _open.cache_clear) -> None:
        forget()  # type: ignore[operator]
