"""What a worker does: load each input of a task once, and write one shard per recipe."""

import mmap
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import xxhash

from featcache.builder.shipping import unpack
from featcache.errors import DataError
from featcache.features.base import Compute, Input, Recipe
from featcache.inputs.audio import Recording, Segment
from featcache.inputs.files import Source, Stamp, stamp
from featcache.store.shard import FORMAT, Index, Shard, ShardWriter

Want = tuple[str, Segment | None]  # a recipe's fingerprint, and the part of the input


class Job(msgspec.Struct, array_like=True, gc=False):
    """One input, a file or a table row, and all that is wanted from it."""

    name: str
    path: str | None
    stamp: Stamp | None
    wants: list[Want]
    digest: str | None = None  # of the content, once known
    row: dict[str, Any] | None = None
    seconds: float | None = None  # of a recording, where chunks need it


class Receipt(NamedTuple):
    task: str
    shards: list[Shard]
    digests: list[str | None]  # by job
    failures: dict[tuple[int, Want | None], str]  # by job and want; None for all of a job's wants


def key_of(digest: str, segment: Segment | None) -> str:
    """Names an input by its content alone. With a recipe's fingerprint, it names a stored item."""
    return digest if segment is None else xxhash.xxh3_128_hexdigest(f"{digest} {segment}".encode())


class Workshop:
    """A worker's state for one build, read from the build's scratch folder."""

    _local = threading.local()

    def __init__(self, scratch: Path, recipes: dict[str, Recipe] | None) -> None:
        self.scratch = scratch
        self.recipes = recipes or unpack((scratch / "recipes.pickle").read_bytes())
        self._known = {path.stem: np.load(path, mmap_mode="r").view(np.ndarray) for path in scratch.glob("*.npy")}
        self._computers: dict[str, Compute] = {}

    @classmethod
    def of(cls, scratch: Path, recipes: dict[str, Recipe] | None = None) -> "Workshop":
        if getattr(getattr(cls._local, "workshop", None), "scratch", None) != scratch:
            cls._local.workshop = cls(scratch, recipes)
        return cls._local.workshop

    @classmethod
    def close(cls) -> None:
        cls._local.workshop = None

    def computer(self, fingerprint: str) -> Compute:
        if fingerprint not in self._computers:
            self._computers[fingerprint] = self.recipes[fingerprint].computer()
        return self._computers[fingerprint]

    def is_stored(self, fingerprint: str, key: str) -> bool:
        known = self._known.get(fingerprint)
        return known is not None and known[min(known.searchsorted(key.encode()), len(known) - 1)] == key.encode()


def run_task(scratch: Path, task: str, jobs: list[Job], keep: bool = True) -> Receipt | None:
    """Work through `jobs`. Returns None, and does nothing, if an earlier attempt at this task died.

    While the task runs, a marker file holds the number of the job in hand, so that a crash can be traced to it.
    """
    workshop, receipt = Workshop.of(scratch), Receipt(task, [], [], {})
    writers: dict[tuple[Any, ...], ShardWriter] = {}
    done: set[tuple[str, str]] = set()

    def store(fingerprint: str, key: str, item: Input, blocks: Iterator[np.ndarray]) -> None:
        first = next(blocks)
        layout = fingerprint, first.dtype, first.shape[1:]
        if layout not in writers:
            index = Index(FORMAT, fingerprint, workshop.recipes[fingerprint].essentials(), first.dtype.name, layout[2])
            writers[layout] = ShardWriter(scratch, index)
            stack.callback(writers[layout].close)
        writers[layout].add(key, chain([first], blocks), item.facts)
        done.add((fingerprint, key))

    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(marker_path(scratch, task), "x+b", buffering=0))
        except FileExistsError:
            return None
        file.write(bytes(8))
        marker = stack.enter_context(mmap.mmap(file.fileno(), 8))  # costs no system call for each job
        for number, job in enumerate(jobs):
            marker[:] = number.to_bytes(8)
            receipt.digests.append(None)
            try:
                for want, digest, item in inputs(job, scratch):
                    receipt.digests[number], key = digest, key_of(digest, want[1])
                    if (want[0], key) not in done and not workshop.is_stored(want[0], key):
                        try:
                            store(want[0], key, item, _unchanged(job, workshop.computer(want[0])(item)))
                        except (DataError, MemoryError) as error:
                            receipt.failures[number, want] = (
                                str(error) if isinstance(error, DataError) else _no_memory(job)
                            )
            except DataError as error:
                receipt.failures[number, None] = str(error)
        shards = scratch.parents[1] / "shards"
        receipt.shards.extend(writer.finish(shards) for writer in writers.values() if keep and writer.index.keys)
    os.remove(marker_path(scratch, task))
    return receipt


def marker_path(scratch: Path, task: str) -> Path:
    return scratch / f"{task}.busy"


def inputs(job: Job, scratch: Path | None) -> Iterator[tuple[Want, str, Input]]:
    """Open a job's input once, and give it for each want, with its digest."""
    if job.path is None:
        yield from ((want, str(job.digest), Input(job.name, given=job.row)) for want in job.wants)
        return
    with Source(job.path, job.name) as source:
        digest, recording = source.digest(), Recording(source, scratch)
        # Wants of one segment are neighbours, so that they share its resampling.
        for want in sorted(job.wants, key=lambda want: str(want[1])) if job.wants[1:] else job.wants:
            yield want, digest, Input(job.name, source, recording, want[1])


def _unchanged(job: Job, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """A result counts only if its file is as it was listed: it is then what was hashed, and not half-written."""
    yield from blocks
    if job.path and stamp(job.path) != job.stamp:
        raise DataError(f"{job.name} changed during the build. Build again once it is complete.")


def _no_memory(job: Job) -> str:
    return f"{job.name} needs more memory than there is. Use fewer jobs, or cut it with `items.chunk`."
