"""Hand tasks to a pool of workers, and trace a worker's death to the input that caused it."""

import itertools
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path

from msgspec.structs import replace

from featcache.errors import DataError, some
from featcache.workers.interrupts import undisturbed
from featcache.workers.markers import SUFFIX, jobs_in_hand
from featcache.workers.tasks import Mode, Task, TaskResult

MOST_IDLE_RESTARTS = 3  # In a row, that neither finish a task nor find an input to blame.
MOST_FATAL_INPUTS = 20  # In a row, with no shard written in between.
WAIT_SECONDS = 0.1  # Ctrl-C takes effect after at most this long.

Outcome = Future[TaskResult | None]

_marker_numbers = itertools.count()


class Pool:
    """Some workers. A subclass says where they are: in this process, in others, or on a cluster."""

    workers = 0  # How many there are, where that is known.
    deaths: tuple[type[BaseException], ...] = ()  # What a task raises when its worker died.

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def room(self) -> int:
        """Give the number of tasks to have under way, so that no worker waits for its next."""
        return 2 * self.workers

    def submit(self, marker: Path, task: Task) -> Outcome:
        """Start a task, or queue it."""
        raise NotImplementedError

    def restart(self) -> None:
        """Replace the workers after one has died."""

    def run(self, tasks: Iterable[Task]) -> Generator[TaskResult, None, None]:
        """Give the results of the tasks as they finish. An input that kills its worker twice becomes a failure."""
        return _Run(self, iter(tasks)).results()


class _Run:
    """One call of `Pool.run`."""

    def __init__(self, pool: Pool, tasks: Iterator[Task]) -> None:
        self.pool = pool
        self.tasks = tasks
        self.retries: deque[Task] = deque()
        self.unfinished: dict[Path, Task] = {}  # By marker.
        self.idle_restarts = 0
        self.fatal_inputs = 0

    def results(self) -> Generator[TaskResult, None, None]:
        try:
            while True:
                yield from self._until_a_worker_dies(self._next_tasks())
                if not self.unfinished:
                    return
                yield from self._recover()
        except KeyboardInterrupt as interrupt:
            if names := self._inputs_in_hand():
                interrupt.add_note(f"In hand: {some(names, 8)}.")
            raise

    def _next_tasks(self) -> Iterator[Task]:
        while self.retries:
            yield self.retries.popleft()
        for task in self.tasks:  # noqa: UP028 (`yield from` would close `self.tasks` along with this generator)
            yield task

    def _until_a_worker_dies(self, tasks: Iterator[Task]) -> Iterator[TaskResult]:
        """Keep the workers busy. After a death, wait for what is running. Tasks without a result stay `unfinished`."""
        running: dict[Outcome, Path] = {}
        died = False
        while True:
            while not died and len(running) < self.pool.room() and (task := next(tasks, None)):
                marker = self.pool.scratch / f"{next(_marker_numbers)}{SUFFIX}"
                self.unfinished[marker] = task
                try:
                    running[self.pool.submit(marker, task)] = marker
                except self.pool.deaths:
                    died = True
            if not running:
                return
            for outcome in _finished_soon(running):
                marker = running.pop(outcome)
                result = None if isinstance(outcome.exception(), self.pool.deaths) else outcome.result()
                if result is None:
                    died = True
                    continue
                del self.unfinished[marker]
                self.idle_restarts = 0
                self.fatal_inputs = 0 if result.shards else self.fatal_inputs
                yield result

    def _recover(self) -> Iterator[TaskResult]:
        """Try alone each input that was in hand when a worker died, and queue the unfinished tasks again."""
        interrupted, self.unfinished = self.unfinished, {}
        self.idle_restarts += 1
        self.pool.restart()
        for marker, task in interrupted.items():
            jobs = list(task.jobs)
            for suspect in reversed(jobs_in_hand(marker)):  # Taking one out then leaves the others' numbers valid.
                if not self._kills_its_worker(Task([jobs[suspect]], Mode.MEASURE)):
                    continue
                job = jobs.pop(suspect)
                result = TaskResult(jobs=1)
                result.fail(job, _fatal_text(job.name))
                self.idle_restarts = 0
                self.fatal_inputs += 1
                yield result
            self.retries.append(replace(task, jobs=jobs))
        if self.idle_restarts >= MOST_IDLE_RESTARTS or self.fatal_inputs >= MOST_FATAL_INPUTS:
            last = some(task.jobs[0].name for task in interrupted.values() if task.jobs)
            raise DataError(
                f"Workers keep dying, whatever the file (lately near {last}). A function may crash on every input, or "
                "memory may have run out: try the function on one file, or use fewer jobs (-j)."
            )

    def _kills_its_worker(self, task: Task) -> bool:
        if list(self._until_a_worker_dies(iter([task]))):
            return False
        self.unfinished.clear()
        self.pool.restart()
        return True

    def _inputs_in_hand(self) -> list[str]:
        """Name each worker's input, or the first and the last of its group."""
        names = []
        for marker, task in self.unfinished.items():
            group = [task.jobs[number].name for number in jobs_in_hand(marker)]
            names += [f"{group[0]} to {group[-1]}"] if len(group) > 1 else group
        return names


def _finished_soon(outcomes: Iterable[Outcome]) -> set[Outcome]:
    """Wait a moment for any task to finish, and give those that have."""
    with undisturbed():  # An interrupted `wait` can leave its futures locked, and then the pool never shuts down.
        return wait(outcomes, WAIT_SECONDS, FIRST_COMPLETED).done


def _fatal_text(name: str) -> str:
    return (
        f"{name} killed its worker, also when tried alone: a decoder or function crashed, or memory ran out. "
        "Check it; a long recording can be cut with `items.chunk`."
    )
