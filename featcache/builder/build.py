"""`featcache build`: list the items, plan, work, place, assemble and commit."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from featcache.builder.assemble import assemble
from featcache.builder.commit import commit
from featcache.builder.estimate import dry_run_text, estimate
from featcache.builder.existing import ExistingCache
from featcache.builder.misread import forget_misread
from featcache.builder.plan import Plan
from featcache.builder.report import Report, closing_summary
from featcache.builder.rounds import Rounds, postpone_variants
from featcache.builder.run import Workers, check_functions, run_plan
from featcache.builder.shortages import explaining_shortages
from featcache.builder.sources import refuse_unwritable_paths
from featcache.builder.splits.assign import refuse_too_few
from featcache.builder.tally import note_commit
from featcache.builder.writer import open_for_writing
from featcache.errors import UsageError, count, say, some
from featcache.items.listing import list_items
from featcache.items.model import Listing
from featcache.items.project import read_project


def build(
    input: str | os.PathLike[str] | Mapping[str, Any],
    output: str | os.PathLike[str],
    jobs: int | None = None,
    *,
    set: Iterable[str] | Mapping[str, Any] = (),
    skip_bad: bool = False,
    dry_run: bool = False,
    scheduler: str | None = None,
    run_commands: bool = False,
    quiet: bool = False,
) -> Report:
    """Build or update a cache, computing only what it lacks.

    Args:
        input: A folder, an archive, a manifest or a YAML config. A config may also be a dict, whose paths are then
            relative to the working folder.
        output: The cache's folder. It must be new, empty or a cache.
        jobs: The most processes to work in, by default the usable cores. With 1, all work is done in this one. So is a
            job that is too small to gain from others, unless it runs a function of yours.
        set: Settings that override the config, as texts like "fields.features.n_mels=64" or as a dict of such keys.
        skip_bad: Commit without the bad items, and record them.
        dry_run: Only estimate the work, and write nothing.
        scheduler: The address of a Dask scheduler, whose workers then do the work.
        run_commands: Run the shell commands that a corpus gives in place of files, as a Kaldi `wav.scp` may.
        quiet: Print nothing.

    Returns:
        What was computed, reused and skipped, and any warnings.

    Raises:
        UsageError: If the config or an argument is wrong.
        BuildError: If items are bad and `skip_bad` is not set. Its `report.failed` lists them.
        DataError: If the item table cannot be read.
        CacheError: If the cache cannot be written, or the system runs short of something.

    Example:
        >>> build("recordings", "mels", set=["fields.features.n_mels=64"], quiet=True).committed
        True
        >>> build("recordings", "mels", set=["fields.features.n_mels=64"], quiet=True).computed
        0
    """
    began = time.perf_counter()
    if "://" in str(output):
        raise UsageError("A build writes to a folder. Build there, then run `featcache copy FOLDER URL`.")
    folder = Path(output).absolute()
    tell = _say_nothing if quiet else say
    if jobs is not None and (jobs != int(jobs) or (jobs < 1 and jobs != -1)):
        raise UsageError(f"`jobs` is {jobs}; expected 1 or more. Leave it out to use every core.")
    workers = Workers(None if jobs is None or jobs == -1 else int(jobs), scheduler)

    with explaining_shortages(folder):
        existing = ExistingCache(folder)
        asked = read_project(input, set, tell, run_commands, folder)
        listing = list_items(asked, {name: field.recipe for name, field in existing.fields.items()}, tell)
        refuse_unwritable_paths(listing)
        refuse_too_few(listing)
        report = Report(str(output), warnings=list(listing.warnings), config=listing.config.plain())
        if dry_run:
            estimate(_plan(listing, existing), existing, workers, report)
            tell(dry_run_text(report))
            return report

        with open_for_writing(folder) as writer:
            existing = ExistingCache(folder)  # It is read again, now that no other build can change it.
            plan = _plan(listing, existing)
            del listing  # The plan lets go of the columns that become fields, once they are stored.
            if existing.damaged:
                tell(f"Repairing {count(len(existing.damaged), 'missing or damaged shard')}: {some(existing.damaged)}.")
            workers = replace(workers, after_a_crash=writer.follows_a_crash)
            check_functions(plan, writer, workers, report)
            work = partial(run_plan, plan, writer=writer, workers=workers, report=report, quiet=quiet)
            placed = Rounds(plan, work, asked.config, existing, report, skip_bad).run()
            cache = commit(assemble(placed, existing, report), plan, existing, writer)
            note_commit(report, cache, existing)

    report.seconds = time.perf_counter() - began
    tell(closing_summary(report, cache))
    return report


def _plan(listing: Listing, existing: ExistingCache) -> Plan:
    plan = Plan(listing, existing)
    forget_misread(plan)
    postpone_variants(plan, existing)
    return plan


def _say_nothing(text: str) -> None:
    pass
