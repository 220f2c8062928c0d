"""Carry out a plan: choose where its tasks run, show progress and gather the results."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from featcache.builder import costs
from featcache.builder.backlog import Backlog
from featcache.builder.plan import Plan, keys_in
from featcache.builder.report import Report
from featcache.builder.spot_check import fields_to_check, spot_check
from featcache.builder.writer import Writer, flush
from featcache.features.base import InputKind
from featcache.workers import forking
from featcache.workers.local import other_threads, this_thread
from featcache.workers.pool import Pool
from featcache.workers.state import share_stored_keys
from featcache.workers.tasks import Task, TaskResult

CHECKED_SOURCES = 8  # So many must be visible to each worker of a cluster.
PATIENCE = 2.0  # In seconds. Work that has taken so long, and has as much to go, is worth starting workers for.


@dataclass(frozen=True)
class Workers:
    """Where the user wants the work done."""

    jobs: int | None
    scheduler: str | None = None
    after_a_crash: bool = False  # Whether the last build died in the middle of a task.

    def count(self) -> int:
        """Give the most processes to use."""
        if self.jobs:
            return self.jobs
        from joblib import cpu_count

        return cpu_count()

    def seem_needless(self, plan: Plan, backlog: Backlog) -> bool:
        """Tell whether, going by its cost, a backlog is done sooner without workers."""
        if self.scheduler or self.jobs == 1 or self._may_crash(plan, backlog.fields):
            return False
        cost = backlog.waiting_cost()
        # The best case is tried first, since the imports behind the true one would delay a small job by a tenth.
        if not costs.pays_for_workers(cost, self.jobs or os.cpu_count() or 1, by_fork=True):
            return True
        workers = min(self.count(), len(backlog.waiting))
        return not costs.pays_for_workers(cost, workers, forking.is_safe())

    def _may_crash(self, plan: Plan, fields: list[str]) -> bool:
        return self.after_a_crash or plan.runs_user_code(fields)

    def pool(self, plan: Plan, fields: list[str], tasks: int, scratch: Path) -> AbstractContextManager[Pool]:
        """Give the pool that suits so many tasks for these fields.

        Work that may crash gets a process of its own even for one input or one core, so that its file can be named.
        Fields that use devices get a single process, which holds a copy of the function for each device.
        """
        recipes = {name: recipe for name, recipe in plan.recipes.items() if recipe.input_kind is not InputKind.ROWS}
        for recipe in recipes.values():
            recipe.warm_up()
        if self.scheduler:
            from featcache.workers.cluster import cluster

            present = np.flatnonzero(plan.files.sizes() >= 0)
            sample = present[:: len(present) // CHECKED_SOURCES + 1].tolist()
            return cluster(scratch, recipes, self.scheduler, list(map(plan.files.path, sample)))
        if self.jobs == 1 or (not self._may_crash(plan, fields) and (tasks == 1 or self.count() == 1)):
            return this_thread(scratch, recipes)
        from featcache.workers.processes import processes

        uses_device = any(plan.recipes[field].uses_device for field in fields)
        return processes(scratch, recipes, 1 if uses_device else min(self.count(), tasks))


def check_functions(plan: Plan, writer: Writer, workers: Workers, report: Report) -> None:
    """Take out of the plan what a user's function would no longer give."""
    if fields := fields_to_check(plan):
        with workers.pool(plan, fields, 1, writer.scratch) as pool:
            report.warnings += spot_check(plan, pool, writer.shard_folder)


def run_plan(
    plan: Plan, fields: list[str], writer: Writer, workers: Workers, report: Report, quiet: bool
) -> TaskResult:
    """Compute and store what the plan lacks of these fields. The plan learns the keys that the workers found."""
    done = TaskResult()
    on_devices = [field for field in fields if plan.recipes[field].uses_device]
    backlogs = [Backlog(plan, [field for field in fields if field not in on_devices]), Backlog(plan, on_devices)]
    blocks = plan.uncast_blocks()
    if blocks or any(backlogs):
        for field in fields:
            share_stored_keys(writer.scratch, plan.fingerprints[field], keys_in(plan.shards_of(field)))

    def work(backlog: Backlog, tasks: Iterator[Task], where: Workers) -> None:
        with (
            where.pool(plan, backlog.fields, len(backlog.waiting), writer.scratch) as pool,
            _progress(len(backlog), backlog.jobs_handed_out, quiet) as advance,
        ):
            report.workers = max(report.workers, pool.workers)
            _gather(pool.run(tasks), plan, writer, done, advance)

    for backlog in filter(len, backlogs):
        if workers.seem_needless(plan, backlog):
            work(backlog, _while_quick(backlog), Workers(jobs=1))
        if backlog.waiting:  # These are all its tasks, or those that `_while_quick` has left.
            threads = 1 if workers.scheduler else workers.count()  # A cluster's workers have threads of their own.
            work(backlog, backlog.tasks(threads), workers)
    if blocks:
        with other_threads(writer.scratch, plan.recipes) as pool:
            _gather(pool.run(plan.block_tasks()), plan, writer, done, lambda jobs: None)
        for inputs in blocks:
            inputs.finish(done)
    done.shards.sort(key=lambda shard: shard.name)
    report.warnings += done.warnings.values()
    plan.computed += done.shards
    plan.round_number += 1
    return done


def _while_quick(backlog: Backlog) -> Iterator[Task]:
    """Hand out tasks until their time shows that the rest needs workers after all. A cost is only a guess."""
    began = time.monotonic()
    whole_cost = backlog.waiting_cost()
    for task in backlog.tasks(threads=1):
        yield task
        seconds = time.monotonic() - began
        cost_left = backlog.waiting_cost()
        seconds_left = seconds * cost_left / (whole_cost - cost_left)
        if min(seconds, seconds_left) > PATIENCE:
            return


def _gather(
    results: Iterator[TaskResult], plan: Plan, writer: Writer, done: TaskResult, advance: Callable[[int], object]
) -> None:
    """Add each result to `done`. Its shards are flushed to the disk while the work goes on."""
    with ThreadPoolExecutor(2) as disk:
        flushes = []
        for result in results:
            plan.files.digests[list(result.digests)] = list(result.digests.values())
            result.digests = {}  # A dict of them all would take several times the array's memory.
            done.add(result)
            flushes += [disk.submit(flush, writer.shard_folder / shard.name) for shard in result.shards]
            advance(result.jobs)
        for flushed in flushes:
            flushed.result()


@contextmanager
def _progress(total: int, done: int, quiet: bool) -> Iterator[Callable[[int], object]]:
    """Give a function that moves a progress bar, where someone is there to see it."""
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    if quiet or not watched:
        yield lambda jobs: None
        return
    from tqdm import tqdm

    with tqdm(total=total, initial=done, unit=" inputs", leave=False, smoothing=0.05) as bar:
        yield bar.update
