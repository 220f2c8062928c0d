"""Memory for batches. Fresh pages cost more than filling them, so a dropped batch's memory is used again."""

import math
import weakref
from collections import deque

import numpy as np

SMALLEST, LARGEST, KEPT = 1 << 18, 1 << 28, 8

_free: deque[np.ndarray] = deque(maxlen=KEPT)  # its operations are atomic, so threads and finalisers need no lock


def empty(shape: tuple[int, ...], dtype: np.dtype | str) -> np.ndarray:
    """Like `np.empty`. The memory comes back here only once no array or tensor refers to it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not SMALLEST <= size <= LARGEST:
        return np.empty(shape, dtype)
    buffer = _take(size)
    # Views of an array that was made from a memoryview refer to that array, and so keep it alive.
    lease = np.frombuffer(buffer[:size].data, dtype)
    weakref.finalize(lease, _free.append, buffer).atexit = False
    return lease.reshape(shape)


def _take(size: int) -> np.ndarray:
    passed = []
    try:
        while len(buffer := _free.pop()) < size:  # the latest to be freed may still be in the CPU's cache
            passed.append(buffer)
    except IndexError:
        buffer, passed = np.empty(1 << size.bit_length(), np.uint8), sorted(passed, key=len)[1:]
    _free.extendleft(passed)
    return buffer
