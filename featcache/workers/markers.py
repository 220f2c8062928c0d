"""A file for each running task that says which jobs are in hand.

Only a task that did not end leaves its marker behind.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from featcache.store.replace import remove_file

SUFFIX = ".busy"
# A marker has a byte for each job that was begun.
FIRST_OF_GROUP = b"|"
OTHER = b"."

BeginGroup = Callable[[int], object]  # It takes the number of jobs that begin together.


class AlreadyTriedError(Exception):
    """An earlier attempt at this task died. Dask would hand it to one worker after another, and kill each."""


@contextmanager
def marking(marker: Path) -> Iterator[BeginGroup]:
    """Give a function to call as each group of jobs begins."""
    if marker.exists():
        raise AlreadyTriedError
    with open(marker, "wb", buffering=0) as file:
        yield lambda jobs: file.write(FIRST_OF_GROUP + OTHER * (jobs - 1))
    remove_file(marker)


def jobs_in_hand(marker: Path) -> range:
    """Give the numbers of the jobs that a task is at, or was at when it died."""
    try:
        begun = marker.read_bytes()
    except FileNotFoundError:
        return range(0)
    return range(max(begun.rfind(FIRST_OF_GROUP), 0), len(begun))
