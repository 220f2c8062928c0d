"""Carry out a plan: choose where its tasks run, show progress and gather the shards."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

import numpy as np

from featcache.builder import pool
from featcache.builder.commit import Writer, flush
from featcache.builder.plan import Plan, cost
from featcache.builder.shipping import pack
from featcache.features.base import Recipe
from featcache.store.shard import Shard

# The cost below which starting workers takes longer than they save; a stated `-j` is followed much further down.
TINY, TINY_WHEN_ASKED = 6e8, 3e7


def usable_cores() -> int:
    from joblib import cpu_count

    return cpu_count()


def run_plan(
    plan: Plan, writer: Writer, jobs: int | None, scheduler: str | None, quiet: bool
) -> tuple[list[Shard], int]:
    """The new shards, and how many workers made them."""
    tasks = plan.tasks()
    if not tasks:
        return [], 0
    costs = {task: sum(cost(plan.jobs[number]) for number in numbers) for task, numbers in tasks.items()}
    user_code = any(recipe.runs_user_code for recipe in plan.recipes.values())
    tiny = not user_code and (len(tasks) == 1 or sum(costs.values()) < (TINY_WHEN_ASKED if jobs else TINY))
    workers = 1 if tiny else min(jobs or usable_cores(), max(len(tasks), 2))
    recipes = {plan.fingerprints[name]: recipe for name, recipe in plan.recipes.items()}
    _lay_out(plan, recipes if scheduler or workers > 1 else None, writer.scratch)
    tables = any(recipe.reads == "series" for recipe in plan.recipes.values())
    chosen: AbstractContextManager[pool.Pool]
    if scheduler:
        from featcache.builder.cluster import cluster

        files = [Path(job.path) for job in plan.jobs[:: len(plan.jobs) // 8 + 1] if job.path and job.stamp]
        chosen, workers = cluster(scheduler, [writer.scratch, *files]), 0
    else:
        chosen = (
            pool.in_process(writer.scratch, recipes) if workers == 1 else pool.processes(workers, user_code, tables)
        )
    for recipe in plan.recipes.values():
        recipe.warm_up()

    shards: list[Shard] = []
    work = {task: [plan.jobs[number] for number in numbers] for task, numbers in tasks.items()}
    with (
        chosen as running,
        closing(pool.run_tasks(running, writer.scratch, work)) as receipts,
        _progress(sum(map(len, work.values())), quiet) as bar,
        ThreadPoolExecutor(2) as disk,
    ):
        flushes = []
        for receipt in receipts:
            plan.take(receipt, tasks[receipt.task])
            shards += receipt.shards
            flushes += [disk.submit(flush, writer.cache / "shards" / shard.name) for shard in receipt.shards]
            bar.update(len(receipt.digests))
        for flushed in flushes:
            flushed.result()
    return sorted(shards, key=lambda shard: shard.name), workers


def _lay_out(plan: Plan, recipes: dict[str, Recipe] | None, scratch: Path) -> None:
    """Leave the recipes and the stored keys where all workers can read them, so that tasks stay small."""
    if recipes:
        (scratch / "recipes.pickle").write_bytes(pack(recipes))
    for fingerprint, keys in plan.stored.items():
        if keys:
            np.save(scratch / f"{fingerprint}.npy", np.sort(np.frombuffer("".join(keys).encode(), "S32")))


def _progress(total: int, quiet: bool) -> Any:
    from tqdm import tqdm

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(total=total, unit=" inputs", disable=quiet or not watched, leave=False, smoothing=0.05)
