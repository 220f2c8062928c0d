"""One open shard: its descriptor, its map, and the checks that it is whole."""

import mmap
import os
import threading
from contextlib import suppress
from itertools import repeat
from operator import attrgetter

import numpy as np

from featcache.errors import CacheError


class OpenShard:
    """Closes itself once dropped, so no thread can lose a descriptor or a map that it is reading from."""

    descriptor = -1

    def __init__(self, path: str, size: int) -> None:
        self.path, self.size, self._lock = path, size, threading.Lock()
        self._maps: list[tuple[int, np.ndarray]] = []  # two threads may each make one
        try:
            self.descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        except FileNotFoundError:
            raise self.damage("is missing") from None
        self.check()

    def check(self) -> None:
        found = os.fstat(self.descriptor).st_size
        if found != self.size:
            raise self.damage(f"has {found:,} bytes instead of {self.size:,}")

    def damage(self, what: str) -> CacheError:
        return CacheError(f"Shard {self.path} {what}. Run `featcache build` again to repair the cache.")

    def address(self) -> int:
        """Where it is mapped, for as long as it is open."""
        if not self._maps:
            self.check()
            mapped = np.frombuffer(mmap.mmap(self.descriptor, self.size, access=mmap.ACCESS_READ), np.uint8)
            self._maps.append((mapped.ctypes.data, mapped))
        return self._maps[0][0]

    def in_memory(self, position: int) -> bool:
        """Whether this byte is in the page cache. False where the system cannot tell."""
        with suppress(OSError):
            return hasattr(os, "RWF_NOWAIT") and os.preadv(self.descriptor, [bytearray(1)], position, os.RWF_NOWAIT) > 0
        return False

    def read(self, position: int, into: memoryview) -> None:
        while len(into):
            if hasattr(os, "preadv"):
                done = os.preadv(self.descriptor, (into,), position)
            else:
                with self._lock, open(self.descriptor, "rb", buffering=0, closefd=False) as file:
                    file.seek(position)
                    done = file.readinto(into)
            if not done:
                raise self.damage("is cut short")
            into, position = into[done:], position + done

    def __del__(self, close: object = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)  # type: ignore[operator]


def check_sizes(shards: list[OpenShard]) -> None:
    """`check` of each. A seek tells the size in a quarter of the time, where no read needs the file's position."""
    ends = map(os.lseek, map(attrgetter("descriptor"), shards), repeat(0), repeat(os.SEEK_END))
    if not hasattr(os, "preadv") or list(ends) != list(map(attrgetter("size"), shards)):
        for shard in shards:
            shard.check()
