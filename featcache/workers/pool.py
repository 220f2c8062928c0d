"""Run tasks in this process, in joblib workers or on a cluster, and trace a dead worker to its file."""

import atexit
import gc
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from featcache.errors import DataError
from featcache.features.base import Recipe
from featcache.process import keep_freed_memory
from featcache.workers.wants import Wants
from featcache.workers.work import Receipt, Workshop, input_in_hand, run_task

MAX_IDLE_ROUNDS = 3  # pool restarts that neither finish a task nor find a culprit
MAX_CULPRITS_IN_A_ROW = 20

# Runs `run_task` on each set of arguments. It may stop early, or give None, where workers died.
Pool = Callable[[list[tuple[Any, ...]]], Iterable[Receipt | None]]


def usable_cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def run_tasks(pool: Pool, scratch: Path, tasks: list[Wants]) -> Generator[Receipt, None, None]:
    """Every task's receipt, in the order of finishing. An input that kills its worker twice becomes a failure."""
    pending = {str(at): wants for at, wants in enumerate(tasks)}
    culprits: dict[str, dict[int, str]] = {task: {} for task in pending}
    idle = in_a_row = trials = 0
    while pending:
        idle += 1
        for receipt in filter(None, pool([(scratch, task, wants) for task, wants in pending.items()])):
            del pending[receipt.task]
            receipt.failures.update(culprits[receipt.task])
            idle, in_a_row = 0, 0 if receipt.shards else in_a_row
            yield receipt
        for task, wants in pending.items():
            suspect = wants.inputs == input_in_hand(scratch, task)
            trials += 1
            if suspect.any() and not any(list(pool([(scratch, f"trial-{trials}", wants[suspect], False)]))):
                reason = (
                    f"{next(wants[suspect].errands()).name} killed its worker, also when tried alone: a decoder or "
                    "function crashed, or memory ran out. Check it; a long recording can be cut with `items.chunk`."
                )
                culprits[task] |= dict.fromkeys(wants.numbers[suspect].tolist(), reason)
                pending[task], idle, in_a_row = wants[~suspect], 0, in_a_row + 1
        if idle >= MAX_IDLE_ROUNDS or in_a_row >= MAX_CULPRITS_IN_A_ROW:
            raise DataError("Workers keep dying, whatever the file. Check the memory left, or use fewer jobs (-j).")


@contextmanager
def in_process(scratch: Path, recipes: dict[str, Recipe]) -> Iterator[Pool]:
    from threadpoolctl import threadpool_limits

    try:
        Workshop.of(scratch, recipes)
        with threadpool_limits(1):  # as in a worker, so that the results are the same bytes
            yield lambda calls: (run_task(*call) for call in calls)
    finally:
        Workshop.close()


@contextmanager
def processes(workers: int, own_function: bool, reads_tables: bool) -> Iterator[Pool]:
    from joblib.externals.loky.process_executor import BrokenProcessPool
    from joblib.parallel import LokyBackend

    class Backend(LokyBackend):
        _workers: Any = None

        def start_call(self) -> None:
            try:
                with _undisturbed():
                    self._workers._ensure_executor_running()
            except BaseException:
                self.abort_everything(False)
                raise

        def abort_everything(self, ensure_ready: bool = True) -> None:
            """loky forgets the waiting tasks but not their numbers, and its thread would then die on the first."""
            with _undisturbed():
                with self.parallel._lock, suppress(queue.Empty):  # once the lock is free, joblib hands out no more
                    while True:
                        self._workers._work_ids.get_nowait()
                super().abort_everything(ensure_ready)

        def terminate(self) -> None:
            """joblib would keep the workers, with their models and their old copies of the user's modules."""
            if self._workers is not None:
                self._workers.terminate(kill_workers=not own_function)  # a function may have files to flush
                self._workers = None

    def pool(calls: list[tuple[Any, ...]]) -> Iterator[Receipt | None]:
        start = {
            "initializer": _start_worker,
            "initargs": (os.getpid(), reads_tables and not own_function),
            "max_nbytes": None,
        }
        with suppress(BrokenProcessPool):
            yield from through_joblib(Backend(inner_max_num_threads=1, nesting_level=0), workers, calls, **start)

    yield pool


def through_joblib(
    backend: Any, workers: int, calls: list[tuple[Any, ...]], **options: Any
) -> Iterator[Receipt | None]:
    import warnings

    from joblib import Parallel, delayed

    with warnings.catch_warnings():
        # joblib remarks on tasks that an error cancelled, and on workers that it replaces for having grown.
        warnings.filterwarnings("ignore", module="joblib")
        parallel = Parallel(workers, backend, "generator_unordered", batch_size=1, pre_dispatch="3*n_jobs", **options)
        yield from parallel(delayed(run_task)(*call) for call in calls)


@contextmanager
def _undisturbed() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back until the end. Processes that start in here are born with Ctrl-C blocked."""
    from multiprocessing import resource_tracker

    held: list[int] = []
    with ExitStack() as undo:
        for number in (signal.SIGINT, signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and callable(signal.getsignal(number)):
                undo.callback(signal.signal, number, signal.signal(number, lambda caught, _: held.append(caught)))
        if sys.platform != "win32":
            resource_tracker.ensure_running()  # loky would start it next, which unblocks the signal
            before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, before)
        yield
    if held:
        signal.raise_signal(held[0])


def _start_worker(parent: int, reads_tables: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the workers on Ctrl-C
    if sys.platform != "win32":  # for programs that a user's function starts
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    keep_freed_memory()
    gc.set_threshold(10_000)
    gc.freeze()  # joblib collects after the first task
    atexit.register(gc.freeze)  # spares the collections at exit, which take long once torch is imported
    if reads_tables:
        from featcache.arrow import keep_pandas_out

        keep_pandas_out()


def _die_with(parent: int) -> None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
