"""Let small jobs take each step of their work together: reading, decoding, computing, checking and writing.

A short clip costs more in Python than in arithmetic. Python is a fifth quicker when it repeats one step for a dozen
clips than when it takes each clip through all steps, since the step's code then stays in the CPU's caches.
"""

from collections.abc import Iterator

from featcache.workers.tasks import Job

MOST_TOGETHER = 16
MOST_BYTES = 1 << 19  # Of sources, and of decoded samples. So few stay in the CPU's cache from one step to the next.

Steps = Iterator[bool]  # The rest of a request's work. It yields True after each step but the last.


def in_groups(jobs: list[Job]) -> Iterator[list[Job]]:
    """Give the jobs in order, with neighbours together whose sources are known to be small."""
    group: list[Job] = []
    group_bytes = 0
    for job in jobs:
        size = job.source.size if job.source else 0
        if size <= 0:  # A command's output or a block of rows may have any size, so such a job stays alone.
            size = MOST_BYTES
        if group and (len(group) == MOST_TOGETHER or group_bytes + size > MOST_BYTES):
            yield group
            group = []
            group_bytes = 0
        group.append(job)
        group_bytes += size
    if group:
        yield group


class InStep:
    """The requests that have been decoded, and wait for their next step. They end in the order in which they came."""

    def __init__(self) -> None:
        self._waiting: list[Steps] = []
        self._bytes = 0

    def add(self, steps: Steps, decoded_bytes: int) -> None:
        """Take on a request. A small source can hold hours of silence, so its samples are counted too."""
        self._waiting.append(steps)
        self._bytes += decoded_bytes
        if len(self._waiting) == MOST_TOGETHER or self._bytes > MOST_BYTES:
            self.finish()

    def finish(self) -> None:
        """Have each request take one step in turn, until all are done."""
        while self._waiting:
            self._waiting = [steps for steps in self._waiting if next(steps, False)]
        self._bytes = 0
