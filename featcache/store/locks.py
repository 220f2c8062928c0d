"""Locks that end with their process: a builder's on the cache, a reader's on its manifest."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from featcache.errors import UsageError

LOCK = ".featcache.lock"

if sys.platform == "win32":
    import msvcrt

    def _take(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def lease(descriptor: int) -> None:
        """Windows refuses to delete an open file, which is lease enough."""

    def remove_unleased(path: Path) -> bool:
        with suppress(PermissionError):
            path.unlink()
        return not path.exists()

else:
    import fcntl

    def _take(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def lease(descriptor: int) -> None:
        """Tell `prune` that this manifest is in use, for as long as the descriptor is open."""
        with suppress(OSError):  # a file system without locks can still be read
            fcntl.flock(descriptor, fcntl.LOCK_SH)

    def remove_unleased(path: Path) -> bool:
        """Delete a manifest, unless a reader has it open."""
        with open(path, "r+b") as file, suppress(BlockingIOError):
            _take(file.fileno())
            path.unlink()
        return not path.exists()


@contextmanager
def writing(cache: Path) -> Iterator[None]:
    """Be the only build or prune at work in `cache`."""
    descriptor = os.open(cache / LOCK, os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            _take(descriptor)
        except (BlockingIOError, PermissionError):
            raise UsageError(f"Another build or prune is running in {cache}. Wait for it to end.") from None
        yield
    finally:
        os.close(descriptor)
