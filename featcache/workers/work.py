"""Run a task in a worker: its jobs in groups, and for a device in several lanes."""

import math
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from featcache.workers.in_step import in_groups
from featcache.workers.jobs import TaskRun
from featcache.workers.markers import AlreadyTriedError, BeginGroup, marking
from featcache.workers.output import TaskOutput
from featcache.workers.state import WorkerState, state_of
from featcache.workers.tasks import Job, Mode, Task, TaskResult

LANES = 8  # A task for a device has so many parts. While one part has the device, the others decode and write.


def run_in_worker(scratch: Path, marker: Path, task: Task) -> TaskResult | None:
    """Run a task in another process. Give None, and do nothing, if an earlier attempt at it died."""
    try:
        return run_task(state_of(scratch, task.round_number), marker, task)
    except AlreadyTriedError:
        return None


def run_task(state: WorkerState, marker: Path, task: Task) -> TaskResult:
    """Work through the jobs of a task. Bad data ends up among the result's failures; any other error is raised."""
    if task.set_up_anew:
        state.forget_computers()
    with marking(marker) as begin_group:
        field = task.jobs[0].requests[0].field if task.jobs else None
        if field and state.recipes[field].uses_device and task.mode is Mode.STORE and not task.one_by_one:
            return _run_in_lanes(state, task, begin_group, field)
        return _run_jobs(state, task, task.jobs, begin_group)


def _run_in_lanes(state: WorkerState, task: Task, begin_group: BeginGroup, field: str) -> TaskResult:
    """The parts are the same for any number of threads, and so are the batches and the shards."""
    state.computer(field)  # This imports torch, if the function uses it.
    torch = sys.modules.get("torch")
    if torch and task.threads > 1:  # This is the only process at work, so a model on the CPU may use every core.
        torch.set_num_threads(task.threads)
    size = math.ceil(len(task.jobs) / LANES)

    def run_lane(first: int) -> TaskResult:
        return _run_jobs(state.lane(first // size), task, task.jobs[first : first + size], begin_group)

    firsts = range(0, len(task.jobs), size)
    if task.threads == 1:
        return TaskResult.total(map(run_lane, firsts))
    with ThreadPoolExecutor(task.threads) as threads:
        return TaskResult.total(threads.map(run_lane, firsts))


def _run_jobs(state: WorkerState, task: Task, jobs: list[Job], begin_group: BeginGroup) -> TaskResult:
    # A user's code may be slow, so it must be known which one file it has in hand.
    runs_user_code = any(recipe.runs_user_code for recipe in state.recipes.values())
    groups = ([job] for job in jobs) if runs_user_code else in_groups(jobs)
    with closing(TaskOutput(state, task.generations)) as output:
        run = TaskRun(state, task, output)
        state.opener.expect([job.source for job in jobs if job.source])
        for group in groups:
            begin_group(len(group))
            run.do_group(group)
        run.compute_batches()
        for recipe in state.recipes.values():
            recipe.check_unchanged()
            if recipe.audio_steps:
                recipe.audio_steps.check_unchanged()
        run.result.shards = output.finish()
    return run.result
