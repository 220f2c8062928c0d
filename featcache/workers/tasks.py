"""What a worker is asked for, and what it answers.

A request is one field of one item. A job is one input with all the requests that need it, so that it is read once. A
task is a run of jobs for one worker, which writes one shard for each recipe.
"""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any

import msgspec
import numpy as np
import xxhash
from msgspec.structs import replace

from featcache.audio.recording import Segment
from featcache.storage.references import Reference
from featcache.store.shard import Shard

ItemField = tuple[str, int]  # A field's name, and an item's position in the listing.


class Request(msgspec.Struct, gc=False):
    """One field of one item. For a `rows` field it stands for a block of items, and names the first."""

    field: str
    position: int
    segment: Segment | None = None
    channel: int | None = None  # The item's own, where the field takes it from a column.
    speed: float = 1  # That of a variant.


class Job(msgspec.Struct, gc=False):
    """One input: a `source`, or else the rows of the item table that are `given`."""

    name: str  # What messages call the input.
    requests: list[Request]
    depends_on: list[Reference]  # The sources that its results depend on, as they were when they were listed.
    source: Reference | None = None
    file_number: int = -1  # Its place among the listing's files.
    given: Any = None
    key: str = ""  # The key of a row. A worker finds the key of a file or a block itself.


class Mode(Enum):
    """What a worker does with the values that it computes."""

    STORE = "store"  # It writes them to shards.
    MEASURE = "measure"  # It reports their size, and how long they took.
    RETURN = "return"  # It sends them back.


class Task(msgspec.Struct):
    """The jobs that one worker does in one go."""

    jobs: list[Job]
    mode: Mode = Mode.STORE
    generations: dict[str, int] = {}  # By fingerprint, the generation to note in new shards.
    set_up_anew: bool = False  # Whether to load the user's function again, even if the worker has it.
    one_by_one: bool = False  # Whether to do without batches and threads, so that a crash points to its input.
    threads: int = 1  # So many work side by side, to keep a device busy.
    round_number: int = 0  # Each round of a build has recipes of its own.

    def __reduce__(self) -> tuple[Callable[..., "Task"], tuple[bytes, list[Any]]]:
        """Travel as MessagePack. To pickle each job would be most of the parent's work on short clips."""
        given = [job.given for job in self.jobs]  # These may be of any type, so they are pickled.
        jobs = [replace(job, given=None) for job in self.jobs]
        return _unpacked_task, (msgspec.msgpack.encode(replace(self, jobs=jobs)), given)


def _unpacked_task(packed: bytes, given: list[Any]) -> Task:
    task = msgspec.msgpack.decode(packed, type=Task)
    for job, value in zip(task.jobs, given):
        job.given = value
    return task


class CastBlock(msgspec.Struct):
    """What was learned of a block of a `rows` field. Each array has a value for each of its items."""

    key: str
    size: int  # In bytes.
    contents: np.ndarray  # 64 bits of the hash of the item's values.
    emptied: np.ndarray  # Whether `missing: drop` left the item without a step.


class TaskResult(msgspec.Struct):
    """What came of a task, or of several."""

    jobs: int = 0
    shards: list[Shard] = []
    digests: dict[int, str] = {}  # By file number.
    failures: dict[ItemField, str] = {}
    blocks: dict[ItemField, CastBlock] = {}
    values: dict[ItemField, np.ndarray] = {}  # With `Mode.RETURN`.
    size: int = 0  # With `Mode.MEASURE`, the bytes that would be stored.
    seconds: list[float] = []  # With `Mode.MEASURE`, the time that each group of jobs took.
    warnings: dict[tuple[str, str], str] = {}  # By field and topic. The latest stands.

    @staticmethod
    def total(results: Iterable["TaskResult"]) -> "TaskResult":
        """Add up the results of several tasks."""
        total = TaskResult()
        for result in results:
            total.add(result)
        return total

    def add(self, other: "TaskResult") -> None:
        """Take in another task's result."""
        self.jobs += other.jobs
        self.shards += other.shards
        self.digests |= other.digests
        self.failures |= other.failures
        self.blocks |= other.blocks
        self.values |= other.values
        self.size += other.size
        self.seconds += other.seconds
        self.warnings |= other.warnings

    def fail(self, job: Job, reason: str) -> None:
        """Give every request of a job this reason for failing."""
        for request in job.requests:
            self.failures[request.field, request.position] = reason


def key_of(digest: str, segment: Segment | None, channel: int | None = None, speed: float = 1) -> str:
    """Name an input by its content alone. Together with a recipe's fingerprint, a key names a stored item."""
    if speed != 1:
        return xxhash.xxh3_128_hexdigest(f"{key_of(digest, segment, channel)} speed {speed!r}".encode())
    if channel is not None:
        return xxhash.xxh3_128_hexdigest(f"{digest} {segment} channel {channel}".encode())
    if segment is None:
        return digest
    return xxhash.xxh3_128_hexdigest(f"{digest} {segment}".encode())
