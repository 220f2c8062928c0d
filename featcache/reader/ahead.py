"""Read in threads, a little ahead of the training loop."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache, partial
from threading import current_thread
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

NAME = "featcache-loader"
THREADS = 2
GROWTH = 8  # at most, from one read to the next

Read = tuple[Iterable[Any], float]  # what some steps give, and how many times as many steps would suit one read


def ahead(read: Callable[[int, int], Read], steps: range, device: int | None) -> Generator[Any, None, None]:
    """What `read(start, stop)` gives over all the `steps`, in order. Each thread is one read ahead.

    Small steps are read several at a time, which spreads the fixed costs of a read. How many is learned as it goes.
    """
    pool = ThreadPoolExecutor(THREADS, NAME, partial(_start_thread, _openmp(), device))
    reads: deque[tuple[int, Future[Read]]] = deque()
    size, exiting = 1, sys.is_finalizing
    given: Iterable[Any] = ()
    try:
        while True:
            while len(reads) < THREADS and (some := steps[:size]):
                reads.append((len(some), pool.submit(read, some.start, some.stop)))
                steps = steps[size:]
            yield from given
            if not reads:
                return
            taken, future = reads.popleft()
            given, factor = future.result()
            size = max(1, int(taken * min(factor, GROWTH)))
    finally:  # the garbage collector may end an abandoned pass from any thread, even one of these
        if not exiting():  # or else the threads have ended, and modules are being emptied
            pool.shutdown(not current_thread().name.startswith(NAME), cancel_futures=True)


@cache
def _openmp() -> ThreadpoolController:
    """The libraries whose limit holds for one thread only."""
    return ThreadpoolController().select(prefix=["libgomp", "libiomp", "libomp"])


def _start_thread(openmp: ThreadpoolController, device: int | None) -> None:
    """Each thread would have a team of OpenMP threads beside the training's own, and would pin on the first GPU."""
    torch.get_num_threads()  # torch sets a thread's limit at its first call, which must not undo this one
    openmp.limit(limits=1)
    if device is not None:
        torch.cuda.set_device(device)
