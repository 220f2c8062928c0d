"""Turn what a plan lacks into jobs, and cut those into tasks."""

import math
from collections import deque
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, pairwise
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from featcache.builder import costs
from featcache.builder.bundles import keep_bundles
from featcache.builder.inputs import FileInputs, GivenInputs, file_job
from featcache.builder.plan import Plan
from featcache.features.companions import OfTimes
from featcache.workers.tasks import Job, Task
from featcache.workers.work import LANES

BATCHES_PER_TASK = 8  # With so many batches' worth of inputs to sort, those of each batch have similar lengths.
MEASURED_FILES = 16  # So many tell how long the items are.


class _FileRequests(NamedTuple):
    """Requests by column, in the order in which their files are best read.

    Those of one segment are neighbours, and share its resampling.
    """

    files: np.ndarray
    fields: np.ndarray  # Each is an index into the list of fields that read files.
    positions: np.ndarray


class Backlog:
    """The jobs for all that a plan lacks of some fields, other than blocks. They are made only when asked for.

    The jobs that read files come first, with one for each file, and then one for each row that a function lacks.
    """

    def __init__(self, plan: Plan, fields: list[str]) -> None:
        self._plan = plan
        self.fields = fields
        wanted = [plan.inputs[field] for field in fields]
        # Times and calendars come last, so that they can take their times from a table that has just been parsed.
        wanted.sort(key=lambda inputs: isinstance(plan.recipes[inputs.field], OfTimes))
        self._file_inputs = [inputs for inputs in wanted if isinstance(inputs, FileInputs)]
        self._uses_device = any(plan.recipes[field].uses_device for field in fields)
        self._batch_seconds = max((plan.recipes[field].seconds_per_batch for field in fields), default=0)
        self._requests = self._file_requests()
        # Where the requests of each file's job begin, and where the last ends.
        self._edges = np.flatnonzero(np.diff(self._requests.files, prepend=-1, append=-1))
        self._file_jobs = max(len(self._edges) - 1, 0)
        self._rows: list[tuple[GivenInputs, int]] = []
        for inputs in wanted:
            if isinstance(inputs, GivenInputs):
                self._rows += [(inputs, position) for position in np.flatnonzero(plan.lacking(inputs.field)).tolist()]
        self.costs = np.append(self._file_costs(), np.full(len(self._rows), costs.ROW_REQUEST))

    def __len__(self) -> int:
        return len(self.costs)

    def _file_requests(self) -> _FileRequests:
        listing = self._plan.listing
        columns = [np.empty((4, 0))]
        for index, inputs in enumerate(self._file_inputs):
            positions = np.flatnonzero(self._plan.lacking(inputs.field))
            segments = listing.segments.get(inputs.field)
            starts = np.zeros(len(positions)) if segments is None else segments[positions, 0]
            columns.append(np.stack([inputs.numbers[positions], np.full(len(positions), index), positions, starts]))
        files, fields, positions, starts = np.concatenate(columns, axis=1)
        order = np.lexsort([positions, starts, self._plan.files.ranks[files.astype(np.int64)]])
        return _FileRequests(*(column[order].astype(np.int64) for column in (files, fields, positions)))

    def _file_costs(self) -> np.ndarray:
        files = self._plan.files
        numbers = self._file_numbers()
        names = (files.names[number] for number in numbers.tolist())
        return costs.of_files(names, files.sizes()[numbers], np.diff(self._edges))

    def _file_numbers(self) -> np.ndarray:
        """Give the file of each job that has one."""
        return self._requests.files[self._edges[:-1]]

    def jobs(self, start: int, stop: int) -> list[Job]:
        """Make the jobs with these numbers."""
        jobs = []
        if start < self._file_jobs:
            part = slice(self._edges[start], self._edges[min(stop, self._file_jobs)])
            requests = zip(*(column[part].tolist() for column in self._requests))
            for number, of_file in groupby(requests, key=itemgetter(0)):
                asked = [self._file_inputs[index].request(position) for _, index, position in of_file]
                jobs.append(file_job(self._plan.files, number, asked))
        rows = self._rows[max(start - self._file_jobs, 0) : max(stop - self._file_jobs, 0)]
        return jobs + [inputs.job(position) for inputs, position in rows]

    @cached_property
    def waiting(self) -> deque[tuple[int, int]]:
        """For each task that has yet to be handed out, its first job and the job after its last."""
        return deque(pairwise(self._task_edges()))

    @property
    def jobs_handed_out(self) -> int:
        """The number of jobs in the tasks that no longer wait."""
        return self.waiting[0][0] if self.waiting else len(self)

    def waiting_cost(self) -> float:
        """Give the cost of the tasks that have yet to be handed out."""
        return float(self.costs[self.jobs_handed_out :].sum())

    def _task_edges(self) -> list[int]:
        """Give the first job of each task, and then the number of jobs."""
        bundles = np.full(len(self), -1)
        bundles[: self._file_jobs] = self._plan.files.bundles[self._file_numbers()]
        edges = costs.task_edges(self.costs, self._plan.runs_user_code(self.fields))
        if self._uses_device or self._batch_seconds:
            edges = self._merged(edges)
        return keep_bundles(edges, bundles, self.costs)

    def _merged(self, edges: list[int]) -> list[int]:
        """Join neighbouring tasks, until each can fill several batches and, on a device, all its lanes."""
        lanes = LANES if self._uses_device else 1
        tasks_per_lane = 1
        if self._batch_seconds and self._file_jobs:
            seconds_per_task = self._audio_seconds() / (len(edges) - 1)
            tasks_per_lane = math.ceil(BATCHES_PER_TASK * self._batch_seconds / max(seconds_per_task, 1))
        return [*edges[: -1 : lanes * tasks_per_lane], edges[-1]]

    def _audio_seconds(self) -> float:
        """Guess how much audio the batches will hold in all, from a sample of the requests."""
        plan, requests = self._plan, self._requests
        is_batched = [plan.recipes[inputs.field].seconds_per_batch > 0 for inputs in self._file_inputs]
        batched = np.flatnonzero(np.array(is_batched)[requests.fields])
        sample = batched[:: len(batched) // MEASURED_FILES + 1]
        plan.files.measure(np.unique(requests.files[sample]))
        seconds = []
        for number, index, position in zip(*(column[sample].tolist() for column in requests)):
            start, end = self._file_inputs[index].request(position).segment or (0, None)
            seconds.append((plan.files.seconds[number] if end is None else end) - start)
        return float(np.nansum(seconds)) * len(batched) / max(len(sample), 1)

    def tasks(self, threads: int) -> Iterator[Task]:
        """Hand out the waiting tasks one by one, so that only those under way take memory."""
        plan = self._plan
        while self.waiting:
            jobs = self.jobs(*self.waiting.popleft())
            yield Task(jobs, generations=plan.generations, threads=threads, round_number=plan.round_number)
