"""Threads for the parent's own array and file work, which releases the GIL."""

import os
from concurrent.futures import ThreadPoolExecutor

MOST = 8  # beyond this, memory and disks are the limit


def threads() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(os.cpu_count() or 1, MOST))
