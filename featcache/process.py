"""Threads for array and file work, and settings for the processes that are featcache's own."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

MOST_THREADS = 8  # beyond this, memory and disks are the limit
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's


def threads() -> ThreadPoolExecutor:
    """For work that releases the GIL."""
    return ThreadPoolExecutor(min(os.cpu_count() or 1, MOST_THREADS))


def keep_freed_memory() -> None:
    """Stop glibc from returning each item's buffers to the system, only to fault them in again."""
    if sys.platform == "linux":
        import ctypes

        with suppress(AttributeError):  # another C library
            ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 1 << 26)
            ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 1 << 25)
