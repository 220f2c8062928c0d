"""`--dry-run`: what a build would compute, and what that would take."""

import time
from contextlib import suppress

import numpy as np

from featcache.builder.outcome import Report
from featcache.builder.place import place_rows
from featcache.builder.plan import Plan, cost, examine
from featcache.builder.run import usable_cores
from featcache.builder.stock import Last
from featcache.builder.work import inputs
from featcache.errors import DataError
from featcache.store.shard import Shard

SAMPLE_JOBS, SAMPLE_SECONDS = 24, 2.0


def estimate(plan: Plan, old: list[Shard], last: Last, jobs: int | None, report: Report) -> None:
    """Fill in `report`, from a sample that is computed in memory."""
    listing = plan.listing
    if old:  # only its hash can tell whether a touched or renamed file is stored
        examine([job for job in plan.jobs if job.wants and not job.digest])
        plan.subtract([])
    fresh = {}
    for name, recipe in listing.config.fields.items():
        if recipe.reads == "rows":
            began, placed = time.perf_counter(), place_rows(listing, recipe, old, None)
            fresh[name] = placed.fresh
            report.bytes += sum(placed.shards[at].size for at in np.unique(placed.shard[placed.fresh]))
            report.seconds += time.perf_counter() - began
        else:
            stored = plan.stored[plan.fingerprints[name]]
            fresh[name] = np.array([key not in stored for key in plan.keys(name)])
    report.items, report.computed = len(listing.ids), int(np.any(list(fresh.values()), axis=0).sum())
    report.reused = report.items - report.computed
    report.reasons = plan.reasons(fresh, last.description.fields if last.description else {})

    pending = [job for job in plan.jobs if job.wants]
    computers = {plan.fingerprints[name]: recipe.computer() for name, recipe in plan.recipes.items() if pending}
    trials: list[tuple[float, int, float]] = []  # cost, bytes and seconds
    for at in np.random.default_rng(0).permutation(len(pending))[:SAMPLE_JOBS]:
        began, size = time.perf_counter(), 0
        with suppress(DataError):
            for want, _, item in inputs(pending[at], None):
                size += sum(block.nbytes for block in computers[want[0]](item))
            trials.append((cost(pending[at]), size, time.perf_counter() - began))
        if sum(seconds for _, _, seconds in trials[1:]) > SAMPLE_SECONDS:
            break
    if trials:
        total, timed = sum(map(cost, pending)), np.sum(trials[1:] or trials, axis=0)  # the first pays for imports
        report.workers = min(jobs or usable_cores(), len(pending))
        report.bytes += int(total * sum(size for _, size, _ in trials) / sum(own for own, _, _ in trials))
        report.seconds += float(total * timed[2] / timed[0] / report.workers)
