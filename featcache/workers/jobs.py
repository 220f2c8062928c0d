"""What a worker does with each job: read its input once, and compute every field that is asked of it."""

import os
import time
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import xxhash

from featcache.audio.recording import Recording
from featcache.errors import DataError
from featcache.features.base import Input, InputKind
from featcache.features.usercode.batches import Batcher, Clip
from featcache.storage import Source
from featcache.storage.locations import has_changed
from featcache.storage.references import Reference
from featcache.store import q8
from featcache.store.hashes import hash_items
from featcache.workers.in_step import InStep, Steps
from featcache.workers.output import TaskOutput
from featcache.workers.state import WorkerState
from featcache.workers.tasks import CastBlock, Job, Mode, Request, Task, TaskResult, key_of

HELD_BATCHES = 16  # The inputs of up to so many batches are sorted by length together.


def changed_text(name: str) -> str:
    """Say that a source was written to while it was being used."""
    return f"{name} changed during the build. Build again once it is complete."


class _Waiting(NamedTuple):
    """A request whose audio has been decoded, and waits for its batch."""

    request: Request
    key: str
    facts: dict[str, Any]
    clip: Clip


class TaskRun:
    """One task, or one part of it, while it is worked on."""

    def __init__(self, state: WorkerState, task: Task, output: TaskOutput) -> None:
        self.state = state
        self.mode = task.mode
        self.one_by_one = task.one_by_one
        self.output = output
        self.result = TaskResult()
        self._in_step = InStep()
        self._waiting: dict[Batcher, list[_Waiting]] = {}
        self._waiting_batches = 0.0  # How many batches those would fill.

    def do_group(self, jobs: list[Job]) -> None:
        """Read the sources of some jobs, and then work on them in step."""
        began = time.perf_counter()
        sources: list[tuple[Job, Source]] = []
        try:
            for job in jobs:
                if job.source is None:
                    self._do_given(job)
                elif source := self._open(job, job.source):
                    sources.append((job, source))
            for job, source in sources:
                self._do_file(job, source)
            self._in_step.finish()
        finally:
            for _, source in sources:
                source.close()
        self.result.jobs += len(jobs)
        if self.mode is Mode.MEASURE:
            self.compute_batches()
            self.result.seconds.append(time.perf_counter() - began)

    def _open(self, job: Job, reference: Reference) -> Source | None:
        try:
            return self.state.opener.open(reference, job.name)
        except DataError as error:
            self.result.fail(job, str(error))
            return None

    def _do_given(self, job: Job) -> None:
        for request in job.requests:
            item = Input(job.name, given=job.given)
            if self.state.recipes[request.field].input_kind is InputKind.ROWS:
                self._cast_block(request, item)
            else:
                self._do_request(job, request, job.key, item)

    def _do_file(self, job: Job, source: Source) -> None:
        try:
            digest = source.digest()
        except DataError as error:
            self.result.fail(job, str(error))
            return
        self.result.digests[job.file_number] = digest
        has_variants = any(request.speed != 1 for request in job.requests)
        shared: dict[object, Any] = {}
        recording = Recording(source, self.state.scratch)
        for request in job.requests:
            item = Input(job.name, source, recording, request.segment, channel=request.channel, shared=shared)
            item.scratch = self.state.scratch
            recipe = self.state.recipes[request.field]
            if recipe.audio_steps or (has_variants and recipe.input_kind is InputKind.AUDIO):
                item = self.state.preparer.prepared(item, recipe, request.speed)
            key = key_of(digest, request.segment, request.channel, request.speed)
            self._do_request(job, request, key, item, recording)

    def _do_request(
        self, job: Job, request: Request, key: str, item: Input, recording: Recording | None = None
    ) -> None:
        if self._is_stored(request, key):
            return
        try:
            compute = self.state.computer(request.field)
            if isinstance(compute, Batcher) and not self.one_by_one:
                clip = compute.clip(item)
                _refuse_changed(job)
                self._hold(compute, _Waiting(request, key, item.facts, clip))
                return
            blocks = compute(item)
        except (DataError, MemoryError) as error:
            self._fail(request, job.name, error)
            return
        steps = self._remaining_steps(job, request, key, _while_unchanged(job, blocks), item.facts)
        self._in_step.add(steps, recording.decoded_bytes if recording else 0)
        may_take_any_memory = not item.is_decoded
        may_reuse_its_array = self.state.recipes[request.field].runs_user_code
        if may_take_any_memory or may_reuse_its_array:
            self._in_step.finish()

    def _remaining_steps(
        self, job: Job, request: Request, key: str, blocks: Iterator[np.ndarray], facts: dict[str, Any]
    ) -> Steps:
        """Compute, check and deliver a request. Each `yield` gives the other waiting requests their turn."""
        try:
            computed = [next(blocks)]
            yield True
            # A short item has no second block. Asking for it ends `blocks`, which then checks the source for changes.
            computed.extend(islice(blocks, 1))
            yield True
            if not self._is_stored(request, key):  # A copy of its input may have come just before.
                self._deliver(request, key, chain(computed, blocks), facts)
        except (DataError, MemoryError) as error:
            self._fail(request, job.name, error)

    def _is_stored(self, request: Request, key: str) -> bool:
        return self.mode is Mode.STORE and self.output.has(request.field, key)

    def _fail(self, request: Request, name: str, error: DataError | MemoryError) -> None:
        reason = str(error)
        if isinstance(error, MemoryError):
            reason = f"{name} needs more memory than there is. Use fewer jobs, or cut it with `items.chunk`."
        self.result.failures[request.field, request.position] = reason

    def _deliver(self, request: Request, key: str, blocks: Iterator[np.ndarray], facts: dict[str, Any]) -> None:
        if self.mode is Mode.STORE:
            self.output.add_item(request.field, key, blocks, facts)
        elif self.mode is Mode.MEASURE:
            ratio = q8.SIZE_RATIO if self.state.recipes[request.field].dtype == q8.NAME else 1
            self.result.size += round(ratio * sum(block.nbytes for block in blocks))
        else:
            self.result.values[request.field, request.position] = np.concatenate(list(blocks))

    def _hold(self, batcher: Batcher, waiting: _Waiting) -> None:
        self._waiting.setdefault(batcher, []).append(waiting)
        self._waiting_batches += len(waiting.clip.samples) / batcher.most_samples
        if self._waiting_batches >= HELD_BATCHES:
            self.compute_batches()

    def compute_batches(self) -> None:
        """Compute all the requests that wait for a batch."""
        self._waiting_batches = 0
        while self._waiting:
            batcher, held = self._waiting.popitem()
            for number, outcome in batcher.outcomes([waiting.clip for waiting in held]):
                request, key, facts, clip = held[number]
                if not isinstance(outcome, np.ndarray):
                    self._fail(request, clip.name, outcome)
                elif not self._is_stored(request, key):
                    self._deliver(request, key, iter([outcome]), facts)
            field = held[0].request.field
            for topic, text in batcher.warnings.copy().items():
                self.result.warnings[field, topic] = f'the function of "{field}" {text}'

    def _cast_block(self, request: Request, item: Input) -> None:
        """Compute many items of a `rows` field at once. Their key is the hash of their values, so it comes last."""
        cast = self.state.recipes[request.field].block(item.given)
        digest = xxhash.xxh3_128_digest(cast.values.reshape(-1).data)
        key = xxhash.xxh3_128_hexdigest(digest + cast.lengths.tobytes())
        contents = hash_items(cast.values, cast.lengths)
        self.result.blocks[request.field, request.position] = CastBlock(key, cast.values.nbytes, contents, cast.dropped)
        for row, reason in cast.problems.items():
            self.result.failures[request.field, request.position + row] = reason
        if self.mode is Mode.STORE and not self.output.has(request.field, key):
            self.output.add_block(request.field, key, cast.values, cast.lengths)


def _while_unchanged(job: Job, blocks: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """Pass the blocks on. They count only if the job's files are as they were listed, and so are what was hashed."""
    yield from blocks
    _refuse_changed(job)


def _refuse_changed(job: Job) -> None:
    for reference in job.depends_on:
        if has_changed(reference):
            raise DataError(changed_text(job.name if job.source else os.path.basename(reference.location)))
