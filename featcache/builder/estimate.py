"""`--dry-run`: what a build would compute, and what that would take. Nothing is written in the cache."""

import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from featcache.builder.backlog import Backlog
from featcache.builder.existing import ExistingCache
from featcache.builder.inputs import BlockInputs
from featcache.builder.plan import Plan
from featcache.builder.report import Report, failure_text
from featcache.builder.run import Workers
from featcache.builder.spot_check import fields_to_check, spot_check
from featcache.builder.tally import count_items
from featcache.config import INTERNAL
from featcache.errors import count, size_text, time_text
from featcache.workers.local import other_threads
from featcache.workers.pool import Pool
from featcache.workers.tasks import Mode, Task, TaskResult

SAMPLE_JOBS = 24
SAMPLE_SECONDS = 2.0


def estimate(plan: Plan, existing: ExistingCache, workers: Workers, report: Report) -> None:
    """Fill in the report, from a sample that is computed but not stored."""
    if plan.reusable:  # Only its hash can tell whether a touched or renamed file is stored.
        plan.files.hash(np.arange(len(plan.files)))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        scratch = Path(folder)
        _cast_blocks(plan, scratch, report)
        with Workers(workers.jobs).pool(plan, list(plan.recipes), 1, scratch) as pool:
            if fields_to_check(plan):
                report.warnings += spot_check(plan, pool, existing.folder / "shards")
            _try_sample(Backlog(plan, list(plan.recipes)), pool, workers, report)
    count_items(report, plan, existing, {field: plan.lacking(field) for field in plan.recipes})
    report.warnings += plan.warnings
    for field in plan.late_fields:
        report.reasons[field] = "is not estimated, since it depends on the splits or on other fields"


def _cast_blocks(plan: Plan, scratch: Path, report: Report) -> None:
    """Cast every block of the `rows` fields, since only its values tell whether a block is stored."""
    began = time.perf_counter()
    with other_threads(scratch, plan.recipes) as pool:
        tasks = (replace(task, mode=Mode.MEASURE) for task in plan.block_tasks())
        done = TaskResult.total(pool.run(tasks))
    report.seconds += time.perf_counter() - began
    for (_, position), reason in done.failures.items():
        plan.listing.failures.setdefault(position, reason)
    for field, inputs in plan.inputs.items():
        if isinstance(inputs, BlockInputs):
            inputs.finish(done)
            lacking = plan.lacking(field)
            report.bytes += sum(done.blocks[field, first].size for first in inputs.firsts if lacking[first])


def _try_sample(backlog: Backlog, pool: Pool, workers: Workers, report: Report) -> None:
    costs, sizes, seconds = [], [], []
    failures = []
    for number in np.random.default_rng(0).permutation(len(backlog))[:SAMPLE_JOBS].tolist():
        task = Task(backlog.jobs(number, number + 1), Mode.MEASURE)
        result = TaskResult.total(pool.run([task]))
        if result.failures:
            failures.append(next(iter(result.failures.values())))
            continue
        costs.append(backlog.costs[number])
        sizes.append(result.size)
        seconds.append(sum(result.seconds))
        if sum(seconds[1:]) > SAMPLE_SECONDS:
            break
    report.warnings += failures
    if costs:
        timed = slice(1, None) if len(costs) > 1 else slice(None)  # The first job also pays for imports.
        report.workers = min(workers.count(), len(backlog))
        report.bytes += int(backlog.costs.sum() * sum(sizes) / sum(costs))
        report.seconds += float(backlog.costs.sum() * sum(seconds[timed]) / sum(costs[timed]) / report.workers)


def _as_written(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out the settings that the build fills in and a config may not have, also among the `audio` steps."""
    written = {key: value for key, value in settings.items() if key not in INTERNAL}
    if written.get("audio"):
        written["audio"] = _as_written(written["audio"])
    return written


def dry_run_text(report: Report) -> str:
    """Give the resolved config as YAML, and the estimate."""
    import yaml

    fields = {name: _as_written(settings) for name, settings in report.config["fields"].items()}
    config = _as_written(report.config) | {"fields": fields}
    lines = [yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100)]
    lines.append(f"Would compute {report.computed:,} of {count(report.items, 'item')} and reuse {report.reused:,}.")
    lines += [f"  {field}: {why}" for field, why in report.reasons.items()]
    if report.bytes or not report.warnings:
        lines.append(f"Estimated from a sample: {size_text(report.bytes)} of disk and {time_text(report.seconds)}.")
    lines += [f"Warning from the sample: {warning}" for warning in report.warnings[:3]]
    if report.failed:
        lines.append(f"Bad items:\n{failure_text(report.failed)}")
    lines.append("Nothing was written.")
    return "\n".join(lines)
