"""Copy spans of shards into arrays, with a bounded number of open files."""

import mmap
import os
import sys
import threading
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from featcache.errors import CacheError
from featcache.store.description import ShardEntry

SMALL_SPAN = 16384  # bytes below which a system call per span costs more than the copy
LARGE_READ = 1 << 20
FEW_SPANS = 48  # up to here, sorting and joining them costs more than it saves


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
class _Folder:
    path: Path
    entries: list[ShardEntry]


class _OpenShard:
    """Closes itself once dropped, so no thread can lose a descriptor that it is reading from."""

    descriptor = -1

    def __init__(self, folder: "_Folder", number: int) -> None:
        entry = folder.entries[number]
        self.path, self.size, self.lock = f"{folder.path}{os.sep}{entry.name}", entry.size, threading.Lock()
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
    def _map(self) -> tuple[int, np.ndarray]:
        mapped = np.frombuffer(mmap.mmap(self.descriptor, self.size, access=mmap.ACCESS_READ), np.uint8)
        return mapped.ctypes.data, mapped

    def mapped(self) -> tuple[int, np.ndarray]:
        """The map's address, and the map. Reading past the end of a cut file's map would end the process."""
        self.check()
        return self._map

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
    """The shards of one cache. Small spans of one size are gathered from maps; all others are read with `preadv`."""

    def __init__(self, folder: Path, entries: list[ShardEntry]) -> None:
        self._shard = partial(_open, _Folder(folder, entries))
        self.data_offsets = np.array([entry.data_offset for entry in entries], dtype=np.int64)
        self._sizes = np.array([entry.size for entry in entries], dtype=np.int64)
        self._cold, self._small = False, np.min_scalar_type(len(entries))

    def read(self, number: int, position: int, into: memoryview) -> None:
        self._shard(number).read(position, into)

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
        numbers = (counts := np.bincount(shards)).nonzero()[0]
        if len(numbers) <= min(step, len(shards) // 4) and 0 < size <= SMALL_SPAN and (sizes == size).all():
            self._gather(numbers, shards, positions, size, raw, targets)
            return
        order, ends = np.argsort(shards.astype(self._small), kind="stable"), counts.cumsum()  # a radix sort
        for some in (numbers[at : at + step] for at in range(0, len(numbers), step)):  # only so many are held open
            part = order[ends[some[0]] - counts[some[0]] : ends[some[-1]]]
            opened = np.fromiter(map(self._shard, some.tolist()), object).repeat(counts[some]).tolist()
            self._read_all(opened, positions[part], sizes[part], raw.data, targets[part])

    def _gather(
        self, numbers: np.ndarray, shards: np.ndarray, positions: np.ndarray, size: int, raw: Any, targets: np.ndarray
    ) -> None:
        """Many small spans of one size, such as windows or table rows: one indexing operation on the shards' maps.

        An operation for each shard would spend most of its time waiting for the GIL. So the index is an address, into
        an array from the first map to the last, and every span is first checked to lie inside its own map.
        """
        if (outside := (positions < 0) | (positions + size > self._sizes[shards])).any():
            raise self._shard(int(shards[outside.argmax()])).damage("is shorter than the manifest says")
        maps = [self._shard(number).mapped() for number in numbers.tolist()]  # these stay mapped while they are held
        starts = np.zeros(numbers[-1] + 1, np.int64)
        starts[numbers] = [address for address, _ in maps]
        low, high = min(address for address, _ in maps), max(address + len(each) for address, each in maps)
        interface = {"version": 3, "data": (low, False), "shape": (high - low,), "typestr": "|u1"}
        memory, places = np.asarray(SimpleNamespace(__array_interface__=interface)), starts[shards] - low + positions
        torch = sys.modules.get("torch")
        if (
            torch and LARGE_READ <= len(raw) == size * len(targets) and (targets[1:] > targets[:-1]).all()
        ):  # one copy, not two
            source = torch.from_numpy(np.ndarray((high - low - size + 1, size), np.uint8, memory, strides=(1, 1)))
            torch.index_select(source, 0, torch.from_numpy(places), out=torch.from_numpy(raw).view(-1, size))
        else:
            source, out = (np.ndarray(len(each) - size + 1, f"V{size}", each, strides=(1,)) for each in (memory, raw))
            out[targets] = source[places]

    def _read_all(
        self, shards: list[_OpenShard], places: np.ndarray, spans: np.ndarray, raw: memoryview, targets: np.ndarray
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

    def __del__(self, forget: object = _open.cache_clear) -> None:
        forget()  # type: ignore[operator]
