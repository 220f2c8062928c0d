"""`featcache build`: list, plan, work, assemble, commit."""

import functools
import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from featcache import config as configs
from featcache.builder import splits
from featcache.builder.commit import Writer, arrow_bytes, open_for_writing, serialise
from featcache.builder.estimate import estimate
from featcache.builder.folder import folder_config
from featcache.builder.ids import item_ids
from featcache.builder.listing import Listing, list_items
from featcache.builder.manifest import add_item_columns, add_statistics, assemble
from featcache.builder.outcome import Report, closing_summary, failure_text
from featcache.builder.place import Placed, place, place_rows
from featcache.builder.plan import Plan
from featcache.builder.prune import prunable_bytes
from featcache.builder.run import run_plan
from featcache.builder.stock import ABSENT, Last, Stock, last_commit, remembered_sources
from featcache.errors import BuildError, UsageError, count, say, size_text, some, time_text
from featcache.inputs.files import find
from featcache.store.cache import Cache
from featcache.store.description import Failure
from featcache.store.shard import Shard
from featcache.store.sources import SOURCES, encode_sources


def build(
    input: str | os.PathLike[str] | Mapping[str, Any],
    output: str | os.PathLike[str],
    jobs: int | None = None,
    *,
    set: Iterable[str] | Mapping[str, Any] = (),
    skip_bad: bool = False,
    dry_run: bool = False,
    scheduler: str | None = None,
    quiet: bool = False,
) -> Report:
    """Build or update the cache in `output`, computing only what it lacks.

    `input` is a folder, a YAML config, or a config as a dict, whose paths are relative to the working folder.
    `jobs` is the number of worker processes, by default the usable cores; 1 works in this process. `set` overrides
    settings, as in `["fields.features.n_mels=64"]`. Bad items raise `BuildError`, unless `skip_bad` leaves them out.
    """
    began, cache, tell = time.perf_counter(), Path(output).absolute(), (lambda text: None) if quiet else say
    if jobs is not None and jobs < 1 and jobs != -1:
        raise UsageError(f"`jobs` is {jobs}; expected 1 or more. Leave it out to use every core.")
    jobs = None if jobs == -1 else jobs
    last = last_commit(cache)
    listing = _list(input, set, last, tell)
    report = Report(str(output), config=listing.config.plain())
    if dry_run:
        estimate(*_plan(listing, cache, Stock(cache, last)), last, jobs, report)
        report.failed = _failures(listing)
        tell(_dry_run_text(report))
        return report

    with open_for_writing(cache) as writer:
        last = last_commit(cache)  # again, now that no other build can change it
        stock = Stock(cache, last)
        plan, old = _plan(listing, cache, stock)
        if stock.damaged:
            tell(f"Repairing {count(len(stock.damaged), 'missing or damaged shard')}: {some(stock.damaged)}.")
        if last.description and last.manifest is None and listing.config.split:
            report.warnings.append("the last manifest was damaged, so the splits were dealt anew.")
        new, report.workers = run_plan(plan, writer, jobs, scheduler, quiet)
        placed = _place(plan, old, new, writer)
        rows = _settle(plan, placed, last, skip_bad, report)

        committed = _commit(plan, placed, rows, report.failed, stock, new, writer)
        _describe(committed, last, report)
    report.seconds = time.perf_counter() - began
    tell(closing_summary(report, committed))
    return report


def _list(input: Any, settings: Any, last: Last, tell: Callable[[str], None]) -> Listing:
    """Read the config and list its items. Every mistake in a config should show here, before any work."""
    path = None if isinstance(input, Mapping) else Path(input).expanduser()
    if path and not path.exists():
        raise UsageError(f"{input} does not exist. Give a folder of audio or CSV files, or a YAML config.")
    name, is_folder = str(path or "The config"), bool(path and path.is_dir())
    base = Path(os.path.abspath(path if is_folder and path else path.parent if path else "."))
    search = functools.cache(lambda glob: find(glob, base))
    raw = (
        folder_config(base, search)
        if is_folder
        else configs.plain_copy(configs.read_yaml(path) if path else input, name)
    )
    configs.override(raw, settings)
    notes: list[str] = []
    earlier = {name: field.recipe for name, field in last.description.fields.items()} if last.description else {}
    listing = list_items(configs.parse(raw, name), base, search, earlier, notes)
    listing.ids, config = item_ids(listing), listing.config
    if is_folder:
        fields = ", ".join(f"{name} ({recipe.kind})" for name, recipe in config.fields.items())
        labels = (
            "each file's folder" if "{label}/" in (config.items.pattern or "") else some(configs.listed(config.labels))
        )
        tell(f"No config: found {count(len(listing.ids), 'file')}. Fields: {fields}. Label: {labels or 'none'}.")
    for note in notes:
        tell(note)
    if config.split and not config.split.column and not listing.inside and not config.items.chunk:
        groups = splits.groups_of(config.split, listing.block.table, None)
        splits.check_enough(config.split, len(listing.ids) if groups is None else groups.max() + 1)
    return listing


def _plan(listing: Listing, cache: Path, stock: Stock) -> tuple[Plan, list[Shard]]:
    plan = Plan(listing, remembered_sources(cache))
    old = stock.shards({recipe.fingerprint() for recipe in listing.config.fields.values()})
    plan.subtract([shard for shard in old if shard.index.fingerprint in plan.stored])
    return plan, old


def _place(plan: Plan, old: list[Shard], new: list[Shard], writer: Writer) -> dict[str, Placed]:
    placed = {
        name: place_rows(plan.listing, recipe, old, writer) if recipe.reads == "rows" else place(plan, name, old, new)
        for name, recipe in plan.listing.config.fields.items()
    }
    return {name: each for name, each in placed.items() if each}


def _settle(plan: Plan, placed: dict[str, Placed], last: Last, skip_bad: bool, report: Report) -> np.ndarray:
    """The rows to commit. Raises if bad items stand in the way."""
    listing = plan.listing
    add_item_columns(listing, placed)
    good = np.ones(len(listing.ids), bool)
    good[list(listing.failures)] = False
    for name, recipe in listing.config.fields.items():
        if recipe.reads == "rows" and recipe.missing == "drop":  # nothing is left of an item that was one row
            good &= placed[name].length > 0
    fresh = {name: each.fresh & good for name, each in placed.items()}
    report.items, report.computed = int(good.sum()), int(np.any(list(fresh.values()), axis=0).sum())
    report.reused, report.failed = report.items - report.computed, _failures(listing)
    report.reasons = plan.reasons(fresh, last.description.fields if last.description else {})

    failed_jobs = (plan.jobs[number] for number, _ in plan.failures)
    vanished = [job.name for job in failed_jobs if job.path and job.stamp and not os.path.exists(job.path)]
    if vanished:
        way_out = f"{some(vanished)} vanished during the build: check that the disk is mounted, and build again"
    elif not report.items:
        way_out = "No item is usable" + ": every row has a missing value" * (not report.failed)
    elif report.failed and not skip_bad:
        way_out = "Fix them and build again, or leave them out with --skip-bad; the finished work is kept"
    else:
        return np.flatnonzero(good)
    bad = f"{len(report.failed):,} of {count(len(good), 'item')} failed:\n{failure_text(report.failed)}\n"
    raise BuildError(f"{bad * bool(report.failed)}Nothing was committed. {way_out}.", report)


def _commit(
    plan: Plan,
    placed: dict[str, Placed],
    rows: np.ndarray,
    skipped: list[Failure],
    stock: Stock,
    new: list[Shard],
    writer: Writer,
) -> Cache:
    """Write what differs from the last commit, `cache.json` last."""
    folder, last = writer.cache, stock.last
    manifest, description, absent = assemble(plan.listing, placed, rows, skipped, last)
    content = serialise(manifest, description)
    add_statistics(folder, manifest, description, last)
    if not writer.put(SOURCES, encode_sources(plan.sources())) and (stock.rechecked or new):
        os.utime(folder / SOURCES)  # its time says when the shards were last known to be whole
    if absent is not None and (len(absent) or last.absent is not None):
        writer.put(ABSENT, arrow_bytes(absent.combine_chunks()))
    elif last.description and last.description.config["split"] != description.config["split"]:
        (folder / ABSENT).unlink(missing_ok=True)
    flushed = stock.committed.keys() | {shard.name for shard in new}
    writer.commit(content, description, [entry.name for entry in description.shards if entry.name not in flushed])
    return Cache(folder, description, manifest)


def _failures(listing: Listing) -> list[Failure]:
    rows = sorted(listing.failures)
    ids = listing.ids.take(np.array(rows, np.int64)).to_pylist()
    return [Failure(name, listing.failures[row]) for name, row in zip(ids, rows)]


def _describe(cache: Cache, last: Last, report: Report) -> None:
    description = cache.description
    report.committed = True
    report.bytes = cache.size()
    report.prunable_bytes = prunable_bytes(cache)
    audio = [name for name in description.fields if f"_{name}_seconds" in cache.names]
    report.hours = cache.hours() or 0.0
    if audio and (rows := np.flatnonzero(np.any([cache.array(f"_{name}_cancels") for name in audio], axis=0))).size:
        ids = some(cache.column("id").take(rows).to_pylist())
        report.warnings.append(f"the channels of {ids} cancel when averaged. Pick one with `channel: 0`.")
    if last.description and (fewer := last.description.items - description.items) > 0:
        report.warnings.append(
            f"the cache has {count(fewer, 'item')} fewer than before. Their features stay until a prune."
        )


def _dry_run_text(report: Report) -> str:
    import yaml

    config: dict[str, Any] = dict(report.config, fields={})
    for name, settings in report.config["fields"].items():
        config["fields"][name] = {key: value for key, value in settings.items() if key not in configs.INTERNAL}
    lines = [yaml.safe_dump(config, sort_keys=False, default_flow_style=None, allow_unicode=True, width=100)]
    lines += [f"Would compute {report.computed:,} of {count(report.items, 'item')} and reuse {report.reused:,}."]
    lines += [f"  {field}: {why}" for field, why in report.reasons.items()]
    lines += [f"Estimated from a sample: {size_text(report.bytes)} of disk and {time_text(report.seconds)}."]
    return "\n".join(
        [*lines, *[f"Bad items:\n{failure_text(report.failed)}"] * bool(report.failed), "Nothing was written."]
    )
