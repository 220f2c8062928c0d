"""A pool of worker processes on this machine, from joblib's loky. They end with the build, however that ends."""

import atexit
import gc
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from pathlib import Path

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from featcache.features.base import Recipe
from featcache.process import keep_freed_memory
from featcache.workers import forking
from featcache.workers.interrupts import undisturbed
from featcache.workers.pool import Outcome, Pool
from featcache.workers.state import share_recipes
from featcache.workers.tasks import Task
from featcache.workers.work import run_in_worker

THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR")
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in THREADED_LIBRARIES} | {"VECLIB_MAXIMUM_THREADS": "1"}
STOP_SECONDS = 2  # That workers get to end by themselves, before they are killed.


class _Processes(Pool):
    """Each worker watches one end of a pipe, and ends when this process closes the other end, or dies."""

    deaths = (BrokenProcessPool,)

    def __init__(self, scratch: Path, workers: int, by_fork: bool) -> None:
        super().__init__(scratch)
        self.workers = workers
        self._watched_end, self._held_end = multiprocessing.Pipe(duplex=False)
        self._outcomes: list[Outcome] = []
        self._executor = self._forking_executor() if by_fork else self._new_executor()

    def _new_executor(self) -> ProcessPoolExecutor:
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # loky would start it along with the workers, which unblocks Ctrl-C.
        arguments = (self._watched_end,)
        return ProcessPoolExecutor(self.workers, initializer=_start_worker, initargs=arguments, env=ONE_THREAD)

    def _forking_executor(self) -> ProcessPoolExecutor:
        context = multiprocessing.get_context("fork")
        arguments = (self._watched_end, self._held_end)
        return ProcessPoolExecutor(self.workers, context=context, initializer=_start_copy, initargs=arguments)

    def start(self) -> None:
        """Start the workers now, before this process starts any thread."""
        self._call(int)

    def submit(self, marker: Path, task: Task) -> Outcome:
        return self._call(run_in_worker, self.scratch, marker, task)

    def _call(self, function: Callable[..., object], *arguments: object) -> Outcome:
        self._outcomes = [outcome for outcome in self._outcomes if not outcome.done()]
        with undisturbed():  # This is where loky starts the workers.
            outcome: Outcome = self._executor.submit(function, *arguments)
            self._outcomes.append(outcome)
        return outcome

    def restart(self) -> None:
        self._executor.shutdown()
        self._executor = self._new_executor()

    def stop(self, gently: bool) -> None:
        """End the workers. With `gently`, idle ones exit in the usual way, so that a function can flush its files."""
        with undisturbed():
            busy = [outcome for outcome in self._outcomes if not outcome.done()]
            if busy:  # loky may print a traceback if it kills workers that have tasks waiting.
                self._held_end.close()
                wait(busy, STOP_SECONDS)
            self._executor.shutdown(kill_workers=bool(busy) or not gently)
            self._held_end.close()
            self._watched_end.close()


@contextmanager
def processes(scratch: Path, recipes: dict[str, Recipe], workers: int) -> Iterator[Pool]:
    """Work in this many other processes, each with one thread."""
    share_recipes(scratch, recipes)
    # A user's code may rely on a fresh process: on the variables that limit threads, or on its functions at exit.
    by_fork = forking.is_safe() and not any(recipe.runs_user_code for recipe in recipes.values())
    if by_fork:
        for recipe in recipes.values():
            recipe.computer()  # What this loads, every worker inherits.
    pool = _Processes(scratch, workers, by_fork)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "A worker stopped")  # loky replaces a worker that has grown.
            warnings.filterwarnings("ignore", "This process .* is multi-threaded")  # Arrow's threads survive a fork.
            if by_fork:
                pool.start()
            yield pool
    finally:
        pool.stop(gently=any(recipe.user_functions for recipe in recipes.values()))


def _start_copy(pipe: Connection, held_end: Connection) -> None:
    """Undo in a forked worker what only suits its parent."""
    held_end.close()
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.environ.update(ONE_THREAD)
    if arrow := sys.modules.get("pyarrow"):
        arrow.set_cpu_count(1)
    _start_worker(pipe)


def _start_worker(pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # On Ctrl-C, the parent ends the workers.
    if sys.platform != "win32":  # Programs that a user's function starts would inherit the blocked signal.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    threading.Thread(target=_exit_when_closed, args=(pipe,), daemon=True).start()
    keep_freed_memory()
    gc.set_threshold(10_000)
    gc.freeze()  # loky collects garbage after the first task, which need not look at what is imported by now.
    atexit.register(gc.freeze)  # This spares the collections at exit, which take long once torch is imported.


def _exit_when_closed(pipe: Connection) -> None:
    with suppress(EOFError, OSError):
        pipe.recv_bytes()
    os._exit(1)
