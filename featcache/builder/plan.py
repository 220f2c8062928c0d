"""What to compute: the wanted keys less the stored keys, cut into tasks."""

import math
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from featcache.builder.ids import segment_id
from featcache.builder.listing import Listing
from featcache.builder.work import Job, Receipt, Want, key_of
from featcache.errors import DataError, UsageError
from featcache.inputs.audio import OVERRUN, Recording
from featcache.inputs.files import Source, stamp
from featcache.inputs.items import TEXT
from featcache.store.shard import Shard
from featcache.store.sources import Seen
from featcache.threads import threads

# Work is estimated in bytes of WAV, of which a core turns about a billion a second into log-mels.
COST_PER_BYTE = {"wav": 1, "aif": 1, "iff": 1, "sph": 1, "lac": 5, "csv": 3, "tsv": 3, "uet": 3}  # by a name's end
COST_COMPRESSED, COST_PER_WANT = 40, 150_000
SMALLEST_TASK, LARGEST_TASK, TASKS = 32e6, 256e6, 256
SLIVER = 0.001  # seconds left over that join the last chunk


class Plan:
    """A job for each distinct input, and for each field the job of each item."""

    def __init__(self, listing: Listing, seen: dict[str, Seen]) -> None:
        self.listing, self.seen = listing, seen
        self.recipes = {name: recipe for name, recipe in listing.config.fields.items() if recipe.reads != "rows"}
        self.fingerprints = {name: recipe.fingerprint() for name, recipe in self.recipes.items()}
        self.jobs: list[Job] = []
        self.job_of: dict[str, list[int]] = {}  # -1 for an item that is known to be bad
        self.failures: dict[tuple[int, Want | None], str] = {}
        self.stored: dict[str, set[str]] = {fingerprint: set() for fingerprint in self.fingerprints.values()}
        self._add_files()
        if listing.config.items.chunk:
            self._chunk(listing.config.items.chunk)
        for name, recipe in self.recipes.items():
            if recipe.reads == "row":
                self._add_rows(name, recipe)

    def _add_files(self) -> None:
        numbers: dict[str | None, int] = {}
        failed, base = self.listing.failures, os.path.join(self.listing.base, "")
        for name, paths in self.listing.sources.items():
            paths = [None if row in failed else path for row, path in enumerate(paths)] if failed else paths
            self.job_of[name] = [numbers.setdefault(path, len(numbers)) if path else -1 for path in paths]
        for name in map(str, numbers):
            path = name if name[0] == "/" or name[1:3] == ":/" else base + name
            job, seen = Job(name, path, stamp(path), []), self.seen.get(path)
            if seen and seen.stamp == job.stamp:
                job.digest, job.seconds = seen.digest, seen.seconds
            self.jobs.append(job)
        _outwait_clock([job.stamp[2] for job in self.jobs if job.stamp and not job.digest])

    def _add_rows(self, name: str, recipe: Any) -> None:
        listing = self.listing
        table = pa.table({column: listing.typed(column) for column in recipe.channel_names or listing.block.names})
        self.job_of[name] = list(range(len(self.jobs), len(self.jobs) + len(table)))
        for item, row in zip(listing.ids.to_pylist(), table.to_pylist()):
            self.jobs.append(Job(f"Item {item}", None, None, [], xxhash.xxh3_128_hexdigest(repr(row).encode()), row))

    def _chunk(self, seconds: float) -> None:
        """Make an item of every `seconds` of each recording. The last may be shorter."""
        listing = self.listing
        audio = [name for name, recipe in self.recipes.items() if recipe.reads == "audio"]
        if not audio or listing.segments:
            raise UsageError("`items.chunk` cuts whole recordings: it needs an audio field, and no `start` or `end`.")
        numbers = {number for name in audio for number in self.job_of[name]} - {-1}
        examine([self.jobs[number] for number in numbers if self.jobs[number].seconds is None], measure=True)
        lasts = np.array([*(job.seconds or 0 for job in self.jobs), 0])[[self.job_of[name] for name in audio]]
        totals = lasts.min(axis=0)
        listing.fail(
            np.flatnonzero((lasts.max(axis=0) - totals > OVERRUN) & (totals > 0)),
            lambda row: (
                f"{listing.ids[row]}: its recordings last {totals[row]:.2f} and {lasts[:, row].max():.2f} s, "
                "so they cannot be cut into the same chunks. Trim the longer one."
            ),
        )
        counts = np.maximum(np.ceil((totals - SLIVER) / seconds), 1).astype(np.int64)
        rows = np.repeat(np.arange(len(counts)), counts)
        steps = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        starts = (steps * seconds).round(9)
        ends = np.where(steps + 1 < counts[rows], (steps + 1) * seconds, totals[rows]).round(9)
        segments = list(zip(starts.tolist(), ends.tolist()))
        block = listing.block.take(rows)
        table = block.table.append_column("chunk_start", pa.array(starts)).append_column("chunk_end", pa.array(ends))
        listing.block, listing.origins = replace(block, table=table), rows
        listing.ids = pa.array(map(segment_id, listing.ids.take(rows).to_pylist(), segments), TEXT)
        listing.failures = {
            at: listing.failures[row] for at, row in enumerate(rows.tolist()) if row in listing.failures
        }
        listing.segments = dict.fromkeys(audio, segments)
        self.job_of = {name: np.array(numbers)[rows].tolist() for name, numbers in self.job_of.items()}

    def wants(self, field: str) -> Iterable[Want]:
        """What each item wants of its job, for one field."""
        fingerprint = self.fingerprints[field]
        if field in self.listing.segments:
            return [(fingerprint, segment) for segment in self.listing.segments[field]]
        return [(fingerprint, None)] * len(self.job_of[field])

    def keys(self, field: str) -> list[str | None]:
        """Each item's key, where its content is known by now."""
        digests = [*(job.digest for job in self.jobs), None]
        if field not in self.listing.segments:
            return [digests[number] for number in self.job_of[field]]
        pairs = zip(self.job_of[field], self.listing.segments[field])
        return [(digest := digests[number]) and key_of(digest, segment) for number, segment in pairs]

    def subtract(self, shards: list[Shard]) -> None:
        """Leave each job the wants that are not known to be stored. Its worker checks the rest after hashing."""
        for shard in shards:
            self.stored[shard.index.fingerprint].update(shard.index.keys)
        for job in self.jobs:
            job.wants = []
        for field, fingerprint in self.fingerprints.items():
            stored = self.stored[fingerprint]
            for number, want, key in zip(self.job_of[field], self.wants(field), self.keys(field)):
                if key not in stored and number >= 0:
                    self.jobs[number].wants.append(want)

    def tasks(self) -> dict[str, list[int]]:
        """The numbers of the jobs in each task. Cut by input size and never by worker count, so shards are the same."""
        costs = {number: cost(job) for number, job in enumerate(self.jobs) if job.wants}
        total = sum(costs.values())
        if any(recipe.runs_user_code for recipe in self.recipes.values()):  # may take any time, so keep tasks small
            budget = min(total / 64, SMALLEST_TASK)
        else:
            budget = min(max(total / TASKS, SMALLEST_TASK), LARGEST_TASK)
        tasks: list[list[int]] = []
        filled = math.inf
        for number, own in costs.items():
            if filled >= budget:
                tasks.append([])
                filled = 0
            tasks[-1].append(number)
            filled += own
        return {str(at): task for at, task in enumerate(tasks)}

    def take(self, receipt: Receipt, numbers: list[int]) -> None:
        for number, digest in zip(numbers, receipt.digests):
            self.jobs[number].digest = digest
        self.failures.update({(numbers[at], want): reason for (at, want), reason in receipt.failures.items()})

    def reasons(self, fresh: dict[str, np.ndarray], earlier: dict[str, Any]) -> dict[str, str]:
        """For each field with items to compute, how many and why. `earlier` has the last commit's descriptions."""
        digests = {seen.digest for seen in self.seen.values()}
        reasons = {}
        for field, mask in fresh.items():
            recipe, why = self.listing.config.fields[field], Counter[str]()
            if field not in earlier:
                why["in a new field" if earlier else "new"] = int(mask.sum())
            elif earlier[field].fingerprint != recipe.fingerprint():
                why[f"for a changed recipe ({_changes(earlier[field].recipe, recipe)})"] = int(mask.sum())
            elif recipe.reads in ("row", "rows"):
                why["from new or edited rows"] = int(mask.sum())
            else:
                for job in (self.jobs[self.job_of[field][row]] for row in np.flatnonzero(mask)):
                    known = "edited" if job.path in self.seen else "new"
                    why["in a new segment or a damaged shard" if job.digest in digests else known] += 1
            if mask.any():
                reasons[field] = ", ".join(f"{number:,} {reason}" for reason, number in why.items())
        return reasons

    def sources(self) -> list[Seen]:
        return [Seen(j.path, j.stamp, j.digest, j.seconds) for j in self.jobs if j.path and j.stamp and j.digest]


def cost(job: Job) -> float:
    size = job.stamp[0] if job.stamp else 0
    return size * COST_PER_BYTE.get(job.name[-3:].lower(), COST_COMPRESSED) + COST_PER_WANT * len(job.wants)


def examine(jobs: list[Job], measure: bool = False) -> None:
    """Hash files ahead of the work, and with `measure` find how long they last. Bad ones are left for the work."""

    def one(job: Job) -> None:
        with suppress(DataError), Source(str(job.path), job.name) as source:
            job.digest, job.seconds = source.digest(), Recording(source).seconds() if measure else job.seconds

    with threads() as pool:
        list(pool.map(one, jobs))


def _outwait_clock(changes: list[int]) -> None:
    """File times advance in ticks. Let the newest file's tick pass, so that any edit after we read it shows."""
    if changes:
        tick = 2.0 if max(changes) % 10**9 == 0 else 0.02
        time.sleep(min(max(max(changes) / 1e9 + tick - time.time(), 0), tick))


def _changes(before: dict[str, Any], recipe: Any) -> str:
    after, pinned = recipe.settings(), getattr(recipe, "pins", {})
    changed = [
        key for key in after if before.get(key) != after[key] and key not in (*recipe.incidental, "pins", "found")
    ]
    changes = [f"{key}: {before.get(key)} to {after[key]}"[:80] for key in (["kind"] if "kind" in changed else changed)]
    changes += [f"{key} changed" for key in pinned if before.get("pins", {}).get(key) != pinned[key]]
    return "; ".join(changes) or "how it is read or computed"
