"""Run tasks in this process, in joblib workers or on a cluster, and trace a dead worker to its file."""

import atexit
import gc
import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from featcache.builder.work import Job, Receipt, Workshop, marker_path, run_task
from featcache.errors import DataError
from featcache.features.base import Recipe

MAX_IDLE_ROUNDS = 3  # pool restarts that neither finish a task nor find a culprit
MAX_CULPRITS_IN_A_ROW = 20

# Runs `run_task` on each set of arguments. It may stop early, or give None, where workers died.
Pool = Callable[[list[tuple[Any, ...]]], Iterable[Receipt | None]]


def run_tasks(pool: Pool, scratch: Path, tasks: dict[str, list[Job]]) -> Generator[Receipt, None, None]:
    """Every task's receipt, in the order of finishing. A job that kills its worker twice becomes a failure."""
    pending = dict(tasks)
    culprits: dict[str, dict[int, str]] = {task: {} for task in tasks}
    idle = in_a_row = trials = 0
    while pending:
        idle += 1
        for receipt in filter(None, pool([(scratch, task, jobs) for task, jobs in pending.items()])):
            del pending[receipt.task]
            receipt.failures.update({(number, None): reason for number, reason in culprits[receipt.task].items()})
            idle, in_a_row = 0, 0 if receipt.shards else in_a_row
            yield receipt
        for task, jobs in pending.items():
            if (number := _job_in_hand(scratch, task)) is None:
                continue
            trials += 1
            if not any(list(pool([(scratch, f"trial-{trials}", [jobs[number]], False)]))):
                culprits[task][number] = (
                    f"{jobs[number].name} killed its worker, also when tried alone: a decoder or function crashed, "
                    "or memory ran out. Check the file, or cut it with `items.chunk`."
                )
                pending[task] = [
                    replace(job, path=None, wants=[]) if at == number else job for at, job in enumerate(jobs)
                ]
                idle, in_a_row = 0, in_a_row + 1
        if idle >= MAX_IDLE_ROUNDS or in_a_row >= MAX_CULPRITS_IN_A_ROW:
            raise DataError("Workers keep dying, whatever the file. Check the memory left, or use fewer jobs (-j).")


def _job_in_hand(scratch: Path, task: str) -> int | None:
    """Which job a task was at when it died. Clears the marker, so that the task can run again."""
    marker = marker_path(scratch, task)
    text = marker.read_bytes() if marker.exists() else b""
    marker.unlink(missing_ok=True)
    return int.from_bytes(text) if text else None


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
def processes(workers: int, user_code: bool, reads_tables: bool) -> Iterator[Pool]:
    from joblib.externals.loky.process_executor import BrokenProcessPool
    from joblib.parallel import LokyBackend

    class Backend(LokyBackend):
        _workers: Any = None

        def terminate(self) -> None:
            """joblib would keep the workers, with their models and their old copies of the user's modules."""
            if self._workers is not None:
                self._workers.terminate(kill_workers=not user_code)  # user code may have files to flush
                self._workers = None

        def _prepare_worker_env(self, n_jobs: int) -> dict[str, str]:
            # Stop glibc from returning each item's buffers to the system, only to fault them in again.
            keep = {"MALLOC_TRIM_THRESHOLD_": str(1 << 26), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
            return {**super()._prepare_worker_env(n_jobs), **keep}

    def pool(calls: list[tuple[Any, ...]]) -> Iterator[Receipt | None]:
        start = {
            "initializer": _start_worker,
            "initargs": (os.getpid(), reads_tables and not user_code),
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


def _start_worker(parent: int, reads_tables: bool) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends the workers on Ctrl-C
    threading.Thread(target=_die_with, args=(parent,), daemon=True).start()
    atexit.register(gc.freeze)  # spares the collections at exit, which take long once torch is imported
    if reads_tables:
        from featcache.store.arrow import keep_pandas_out

        keep_pandas_out()


def _die_with(parent: int) -> None:
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os._exit(1)
