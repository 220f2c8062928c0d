"""The batch plan: a pure function of lengths, seed, epoch and world size.

Items are sorted by length once and cut into buckets that hold whole batches. Each epoch shuffles the items inside
their buckets, and the order of the steps. The batches' sizes never change, so neither does their number.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from featcache.errors import UsageError, count
from featcache.store.mix import mix

BUCKET_RATIO = 1.04  # of the longest to the shortest item in a bucket
BUCKET_BATCHES = 3, 7  # the fewest in a bucket of a small and of a large set, so that batch-mates change
LISTED = 1 << 20  # items up to which a shuffle is held in memory


class Run(NamedTuple):
    """`number` batches of `size` neighbouring slots each, from slot `first`, padded to about `width`."""

    first: int
    size: int
    number: int
    width: int


class Shuffle:
    """A permutation of `range(n)`. A large one is computed on demand, so 100 million windows cost no memory."""

    def __init__(self, n: int, random: np.random.Generator) -> None:
        self._n, self._bits = n, (n - 1).bit_length()
        self._listed = random.permutation(n) if n <= LISTED else None
        self._keys = random.integers(0, 2**63, (4, 2), np.uint64)

    def __getitem__(self, places: np.ndarray) -> np.ndarray:
        if self._listed is not None:
            return self._listed[places]
        values = self._scramble(places.astype(np.uint64))
        outside = np.flatnonzero(values >= self._n)
        while len(outside):  # scrambling permutes the next power of two; repeating it leads back into range
            values[outside] = again = self._scramble(values[outside])
            outside = outside[again >= self._n]
        return values.view(np.int64)

    def _scramble(self, values: np.ndarray) -> np.ndarray:
        for factor, term in self._keys:
            values = (values * (factor | 1) + term) & (2**self._bits - 1)
            values ^= values >> (self._bits // 2)
        return values


class BatchPlan:
    """Batches of `batch_size` items, or of up to `max_frames` padded frames. `weights` draws with replacement."""

    def __init__(
        self,
        lengths: np.ndarray,
        batch_size: int | None,
        max_frames: int | None,
        shuffle: bool = True,
        weights: np.ndarray | None = None,
        drop_last: bool = False,
    ) -> None:
        self.n, self.shuffle, self.drop_last = len(lengths), shuffle, drop_last
        self._batch_size, self._max_frames = batch_size, max_frames
        self._sorted: np.ndarray | None = None  # the item in each slot, longest first
        self._shares: np.ndarray | None = None  # with weights, where each item's slots end
        self._edges = [0]  # of the buckets
        even = lengths.strides == (0,) or lengths.min() == lengths.max()
        if weights is not None or (shuffle and not even):
            self._sorted = _longest_first(lengths)
            if weights is not None:
                self._sorted = self._sorted[weights[self._sorted] > 0]
                self._shares = np.cumsum(weights[self._sorted]) * (self.n / weights.sum())
            self.runs = self._buckets(lengths[self._drawn(np.zeros(1))])
        elif even or batch_size:
            self.runs = self._whole_batches(0, self.n, int(lengths[0]))
        else:
            self.runs = self._in_order(lengths)
        if drop_last and batch_size:
            self.runs = [run for run in self.runs if run.size == batch_size]

    def _size(self, width: int) -> int:
        return self._batch_size or max((self._max_frames or 0) // max(width, 1), 1)

    def _whole_batches(self, start: int, stop: int, width: int) -> list[Run]:
        size = self._size(width)
        full, rest = divmod(stop - start, size)
        return [
            run for run in (Run(start, size, full, width), Run(stop - rest, rest, 1, width)) if run.size * run.number
        ]

    def _buckets(self, descending: np.ndarray) -> list[Run]:
        ascending, runs = -descending, []
        fewest = int(np.clip(self.n // self._size(int(descending.mean())) // 100, *BUCKET_BATCHES))
        while (start := self._edges[-1]) < self.n:
            width = int(descending[start])
            size, alike = (
                self._size(width),
                np.searchsorted(ascending, -int(np.ceil(width / BUCKET_RATIO)), "right") - start,
            )
            stop = start + max(round(alike / size), fewest if size > 1 else 1) * size
            self._edges.append(stop if self.n - stop >= 2 * size else self.n)
            runs += self._whole_batches(start, self._edges[-1], width)
        return runs

    def _in_order(self, lengths: np.ndarray) -> list[Run]:
        runs, start = [], 0
        while start < self.n:
            widths = np.maximum.accumulate(np.maximum(lengths[start : start + self._size(int(lengths[start]))], 1))
            size = max(int(np.searchsorted(widths * np.arange(1, len(widths) + 1), self._max_frames or 0, "right")), 1)
            runs.append(Run(start, size, 1, int(widths[size - 1])))
            start += size
        return runs

    def _drawn(self, offsets: np.ndarray) -> np.ndarray:
        """The item in each slot. With weights, slot j draws from the j-th of n equal parts of the total weight.

        An offset of zero gives the longest item that a slot can get, so budgets that hold for it always hold.
        """
        assert self._sorted is not None
        if self._shares is None:
            return self._sorted.copy()
        places = np.searchsorted(self._shares, np.arange(self.n) + offsets, "right")
        return self._sorted[np.minimum(places, len(self._sorted) - 1)]

    def order(self, random: np.random.Generator) -> np.ndarray | Shuffle | None:
        """The item in each slot for one epoch; None for the dataset's own order."""
        if self._sorted is None:
            return Shuffle(self.n, random) if self.shuffle else None
        order = self._drawn(random.random(0 if self._shares is None else self.n))
        for start, stop in zip(self._edges, self._edges[1:]):
            random.shuffle(order[start:stop])
        return order

    def deal(self, runs: list[Run], world: int) -> list[Run]:
        """Make the number of batches divide by the ranks, and put batches of similar work next to each other."""
        runs = list(runs)
        for _ in range(0 if self.drop_last else -sum(run.number for run in runs) % world):
            at = max(range(len(runs)), key=lambda at: (runs[at].size > 1, runs[at].size * runs[at].width, at))
            first, size, number, width = runs[at]
            if size == 1:
                raise UsageError(
                    f"{count(sum(run.number for run in runs), 'item')} in batches of one cannot give each of {world} "
                    "ranks the same number of steps. Use larger batches or fewer ranks, or pass drop_last=True."
                )
            last, half = first + size * (number - 1), size // 2
            halves = [Run(last, size - half, 1, width), Run(last + size - half, half, 1, width)]
            runs[at : at + 1] = [Run(first, size, number - 1, width)] * (number > 1) + halves
        # Within a percent or two, work counts as equal: neighbours then stay in their bucket.
        return sorted(runs, key=lambda run: -round(np.log(run.size * run.width + 1) * 16)) if self.shuffle else runs


class Epoch:
    """The steps of one epoch. `done` lists the (world size, steps) already taken, for a resume."""

    def __init__(self, plan: BatchPlan, seed: int, epoch: int, world: int, done: Sequence[Sequence[int]] = ()) -> None:
        self._plan, self._random = plan, np.random.default_rng([seed, epoch])
        self._salt = self._random.integers(0, 2**63, dtype=np.uint64)
        self._order = plan.order(self._random)
        self._deal(plan.runs, done[0][0] if done else world)
        for (_, steps), (following, *_) in zip(done, [*done[1:], [world]]):
            self.first = steps
            if following != self.world:  # the batches not yet taken are dealt to the new ranks
                left = self._batches(np.arange(steps, self.steps), np.arange(self.world))
                self._deal([Run(first, size, 1, width) for first, size, _, width in left.tolist()], following)

    def _deal(self, runs: list[Run], world: int) -> None:
        self._runs = np.array(self._plan.deal(runs, world), np.int64).reshape(-1, 4)
        self._ends = np.cumsum(self._runs[:, 2])
        total = int(self._runs[:, 2].sum())
        self.world, self.first, self.steps = world, 0, total // world
        # Where batches are left over, which only `drop_last` allows, each epoch leaves out others.
        self._shift = int(self._random.integers(total)) if self._plan.shuffle and total % world else 0
        self._steps = Shuffle(self.steps, self._random) if self._plan.shuffle else None

    def _batches(self, steps: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        """For each step and rank in turn, its run with `first` moved to the batch's own first slot."""
        turned = ranks + (steps[:, None] if self._steps else 0)  # no rank always gets a step's largest batch
        numbers = ((self._steps[steps] if self._steps else steps)[:, None] * self.world + turned % self.world).ravel()
        numbers = (numbers + self._shift) % self._ends[-1] if self._shift else numbers
        at = np.searchsorted(self._ends, numbers, "right")
        batches = self._runs[at]
        batches[:, 0] += (numbers - self._ends[at] + batches[:, 2]) * batches[:, 1]
        return batches

    def take(self, start: int, stop: int, ranks: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For these steps and ranks: the items, a random number for each, and the size of each batch."""
        firsts, sizes = self._batches(np.arange(start, min(stop, self.steps)), np.array(ranks)).T[:2]
        slots = np.arange(sizes.sum()) + np.repeat(firsts - np.cumsum(sizes) + sizes, sizes)
        salts = mix(slots.view(np.uint64) + self._salt)
        return slots if self._order is None else self._order[slots], salts, sizes


def _longest_first(lengths: np.ndarray) -> np.ndarray:
    bits = len(lengths).bit_length()
    if int(lengths.max()).bit_length() + bits > 62:
        return np.argsort(-lengths, kind="stable")
    packed = -(lengths << bits) + np.arange(len(lengths))  # sorting plain integers is ten times quicker
    packed.sort()
    return packed & (2**bits - 1)


def padding(lengths: np.ndarray, batch_size: int, grouped: bool) -> float:
    """The share of an epoch's frames that would be padding, in length-grouped or in random batches."""
    epoch = Epoch(BatchPlan(lengths if grouped else np.ones_like(lengths), batch_size, None), 0, 0, 1)
    items, _, sizes = epoch.take(0, epoch.steps, [0])
    return 1 - lengths.sum() / max((np.maximum.reduceat(lengths[items], np.cumsum(sizes) - sizes) * sizes).sum(), 1)
