"""Guess what each job costs, and cut the jobs into tasks.

A cost is work in bytes of WAV, of which a core turns about 600 million a second into log-mels.
"""

from collections.abc import Iterable

import numpy as np

PER_BYTE = {"wav": 1, "aif": 1, "aiff": 1, "sph": 1, "flac": 5, "csv": 3, "tsv": 3, "parquet": 3}
PER_COMPRESSED_BYTE = 40
FILE_REQUEST = 150_000
ROW_REQUEST = 15_000

# The parent could do so much work in the time that it takes to fork workers, or to start them afresh.
FORKING = 1.2e8
STARTING_AFRESH = 6e8

SMALLEST_TASK = 32e6
MOST_GROWTH = 8
LARGEST_TASK = MOST_GROWTH * SMALLEST_TASK
# Between those two sizes, a task takes this much of the work that is done or of the work that is left, whichever is
# less. So shards are few and large, and yet the disk begins to flush early and the workers finish together.
SHARE = 1 / 6
TASKS_OF_USER_CODE = 64  # At least so many, since a user's function may take any time.


def of_files(names: Iterable[str], sizes: np.ndarray, requests: np.ndarray) -> np.ndarray:
    """Give the cost of each file's job, from its name, its size in bytes and its number of requests."""
    extensions = (name.rpartition(".")[2].lower() for name in names)
    per_byte = np.array([PER_BYTE.get(extension, PER_COMPRESSED_BYTE) for extension in extensions])
    return np.maximum(sizes, 0) * per_byte + FILE_REQUEST * requests


def pays_for_workers(cost: float, workers: int, by_fork: bool) -> bool:
    """Tell whether so many workers would save more time on work of this cost than it takes to start them."""
    saved = cost - cost / workers
    return saved > (FORKING if by_fork else STARTING_AFRESH)


def task_edges(costs: np.ndarray, runs_user_code: bool) -> list[int]:
    """Give the first job of each task, and then the number of jobs.

    Tasks are cut by cost, never by the number of workers, so that any number of them writes the same shards.
    """
    ends = np.cumsum(costs, dtype=np.float64)
    edges = [0]
    while edges[-1] < len(costs):
        done = ends[edges[-1]] - costs[edges[-1]]
        if runs_user_code:
            budget = min(ends[-1] / TASKS_OF_USER_CODE, SMALLEST_TASK)
        else:
            growth = min(done, ends[-1] - done) * SHARE / SMALLEST_TASK
            budget = SMALLEST_TASK * min(max(growth, 1), MOST_GROWTH)
        last_job = int(ends.searchsorted(done + budget))
        edges.append(min(max(last_job, edges[-1]) + 1, len(costs)))
    return edges
