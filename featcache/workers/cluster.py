"""Run tasks on a Dask cluster that shares this machine's file system."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import featcache
from featcache.errors import UsageError, some
from featcache.workers.pool import Pool, through_joblib

WORKER_WAIT = 3600  # seconds without any worker: a batch queue can take that long to start one


@contextmanager
def cluster(address: str, paths: list[str]) -> Iterator[Pool]:
    """A pool on the scheduler at `address`, once its workers are known to see `paths` and run this version."""
    try:
        from distributed import Client
        from joblib._dask import DaskDistributedBackend
    except ImportError:
        raise UsageError("--scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None

    class Backend(DaskDistributedBackend):
        def effective_n_jobs(self, n_jobs: int) -> int:
            """For a cluster with one core, joblib would run the tasks here instead."""
            return max(2, super().effective_n_jobs(n_jobs))

        def submit(self, func: Any, callback: Any = None) -> Any:
            """joblib would wait forever for a task that Dask gave up on; report it as one whose worker died."""
            future = super().submit(func, callback)
            future.add_done_callback(lambda done: done.exception() and callback([None]))
            return future

    try:
        client = Client(address, set_as_default=False, timeout=10)
    except (OSError, ValueError) as error:
        raise UsageError(f"No Dask scheduler answers at {address} ({error}). Check the address.") from None
    with client:
        backend = lambda: Backend(client=client, wait_for_workers_timeout=WORKER_WAIT)  # noqa: E731
        try:
            backend().effective_n_jobs(-1)
        except TimeoutError:
            raise UsageError(f"The scheduler at {address} has no workers. Start some.") from None
        _check_workers(client, paths)
        yield lambda calls: through_joblib(backend(), -1, calls)


def _check_workers(client: Any, paths: list[str]) -> None:
    # The check below travels as bytecode, which only the same version of Python can run.
    for worker, versions in client.get_versions()["workers"].items():
        if not (there := versions["host"]["python"]).startswith(here := "{}.{}.".format(*sys.version_info)):
            raise UsageError(f"Worker {worker} has Python {there}, and this is {here}x. Use the same on every machine.")

    def look(names: list[str]) -> tuple[str, list[str]]:  # travels by value, so it runs where featcache is missing
        try:
            version = __import__("featcache").__version__
        except ImportError:
            version = "not installed"
        return f"featcache {version}", [name for name in names if not os.path.exists(name)]

    here = f"featcache {featcache.__version__}"
    for worker, (there, unseen) in client.run(look, paths).items():
        if there != here:
            raise UsageError(f"Worker {worker} has {there}, and this is {here}. Install the same on every machine.")
        if unseen:
            raise UsageError(f"Worker {worker} cannot see {some(unseen)}. Use a file system that all machines share.")
