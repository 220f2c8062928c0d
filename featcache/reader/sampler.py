"""Epochs, ranks and resume, shared by `Loader` and `LengthSampler`."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cached_property
from itertools import pairwise, starmap
from typing import Any, Self

import numpy as np
import torch.distributed as distributed
import xxhash
from torch.utils.data import Dataset

from featcache.errors import UsageError
from featcache.reader.plan import BatchPlan, Epoch
from featcache.reader.tree import Tree
from featcache.reader.view import check_whole, draws
from featcache.store.scaler import per_field

ITEMS_AT_ONCE = 16384


def process_group() -> tuple[int, int]:
    """This process's rank and the world size."""
    running = distributed.is_available() and distributed.is_initialized()
    return (distributed.get_rank(), distributed.get_world_size()) if running else (0, 1)


def stated_ranks(rank: int | None, world_size: int | None) -> tuple[int, int] | None:
    if rank is None and world_size is None:
        return None
    rank = 0 if world_size == 1 and rank is None else rank
    if rank is None or world_size is None or not 0 <= rank < world_size:
        raise UsageError(
            f"Give both `rank` and `world_size`, with 0 <= rank < world_size; found {rank} and {world_size}."
        )
    return rank, world_size


class Batches:
    """Walks the plan. A pass of more than one step ends its epoch; a peek at one batch does not."""

    batch_sampler = None  # tells Lightning that there is nothing to replace

    def __init__(
        self,
        source: Any,
        batch_size: int | None,
        max_frames: int | Mapping[str, int] | None,
        shuffle: bool,
        seed: int,
        weights: Any,
        rank: int | None,
        world_size: int | None,
        drop_last: bool,
        pad_to: Any = None,
    ) -> None:
        if (batch_size is None) == (max_frames is None):
            raise UsageError("Give either `batch_size` or `max_frames`.")
        source = Tree(source) if isinstance(source, Dataset) else source
        self._tree = tree = source if isinstance(source, Tree) else None
        fields = tree.views[0].fields if tree else [""]
        budgets = per_field(max_frames, fields) or {fields[0]: batch_size}
        (field, limit), *others = budgets.items()
        if others:
            raise UsageError("`max_frames` is the budget of one field.")
        check_whole(**{"batch_size" if max_frames is None else "max_frames": (limit, 1)}, seed=(seed, 0))
        lengths = tree.gather(lambda view: view.field_lengths(field)) if tree else _as_lengths(source)
        if not len(lengths):
            raise UsageError("There are no items to batch.")
        self._stated = stated_ranks(rank, world_size)
        self._source_lengths = None if tree else lengths
        if field in (pad_to or {}):
            lengths = np.broadcast_to(np.int64(pad_to[field]), len(lengths))
        weights = (
            None if weights is None else _as_weights(tree.weights(weights) if tree else weights, len(lengths), shuffle)
        )
        size, budget = (int(limit), None) if max_frames is None else (None, int(limit))
        self._field, self._lengths = field, lengths  # what the plan goes by
        self._plan = BatchPlan(lengths, size, budget, shuffle, weights, drop_last)
        # No attribute may be called `batch_size`: Lightning would rebuild the sampler, and Accelerate drop items.
        self._settings: dict[str, Any] = {
            "seed": int(seed),
            "batch_size": size,
            "max_frames": budget,
            "shuffle": shuffle,
        }
        self._settings |= {"drop_last": drop_last, "pad_to": (pad_to or {}).get(field)}
        self._settings["weights"] = None if weights is None else xxhash.xxh3_64_hexdigest(weights.data)
        self.epoch = 0
        self._resumed: list[list[int]] = []  # (world size, steps) taken in this epoch before a resume
        self._taken, self._world, self._finished, self._pass = 0, 1, False, 0

    def _ranks(self) -> tuple[list[int], int]:
        """The ranks whose batches this process gives, and the world size. Read late: groups often start late."""
        rank, world = self._stated or process_group()
        return [rank], world

    @property
    def sampler(self) -> Self:
        """Lightning and Accelerate call `set_epoch` through this."""
        return self

    def __len__(self) -> int:
        ranks, world = self._ranks()
        steps = sum(run.number for run in self._plan.deal(self._plan.runs, world)) // world
        if not steps:
            raise UsageError(f"With drop_last, {self._plan.n} items give no full step. Use smaller batches.")
        return steps * len(ranks)

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's order. Optional: each pass has a new one anyway."""
        if epoch != self.epoch or self._spent:
            self._resumed = []
        self.epoch, self._taken, self._finished, self._pass = int(epoch), 0, False, self._pass + 1

    @property
    def _spent(self) -> bool:
        return self._finished or self._taken > len(self._ranks()[0])

    def _begin(self) -> tuple[Epoch, list[int]]:
        len(self)
        self.set_epoch(self.epoch + self._spent)
        ranks, self._world = self._ranks()
        return Epoch(self._plan, self._settings["seed"], self.epoch, self._world, self._resumed), ranks

    def _counted(self, batches: Iterator[Any]) -> Iterator[Any]:
        mine = self._pass  # a newer pass takes over the count
        for batch in batches:
            self._taken += self._pass == mine
            yield batch
        self._finished |= self._pass == mine

    @cached_property
    def _identity(self) -> str:
        digest = xxhash.xxh3_64()
        for part in self._tree.identity() if self._tree else [self._source_lengths]:
            digest.update(part.encode() if isinstance(part, str) else np.ascontiguousarray(part).data)
        return digest.hexdigest()

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch given. It is the same on every rank."""
        done = [list(pair) for pair in self._resumed]
        if steps := self._taken // len(self._ranks()[0]):
            before = done.pop()[1] if done and done[-1][0] == self._world else 0
            done.append([self._world, before + steps])
        position = {"epoch": self.epoch + 1, "done": []} if self._finished else {"epoch": self.epoch, "done": done}
        return {**position, "cache": self._identity, **self._settings}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on exactly where `state` was taken, on any number of ranks."""
        for key, now in {"cache": self._identity, **self._settings}.items():
            if state.get(key) != now:
                what = "the cache, or the selection from it," if key == "cache" else f"`{key}`"
                raise UsageError(
                    f"Cannot resume: {what} has changed from {state.get(key)} to {now}. "
                    "Restore it, or start the epoch anew with set_epoch."
                )
        self.set_epoch(state["epoch"])
        self._resumed = [list(pair) for pair in state["done"]]


class LengthSampler(Batches):
    """`Loader`'s batches as lists of indices, for `DataLoader(batch_sampler=...)`.

    In a distributed run, say who shards: pass `rank` and `world_size` for the sampler to do it (plain DDP,
    Lightning), or `world_size=1` where a framework shards the batches (Accelerate, the Hugging Face Trainer).
    """

    def __init__(
        self,
        lengths_or_dataset: Any,
        batch_size: int | None = None,
        max_frames: int | Mapping[str, int] | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        *,
        shuffle: bool = True,
        weights: Any = None,
        drop_last: bool = False,
    ) -> None:
        super().__init__(
            lengths_or_dataset, batch_size, max_frames, shuffle, seed, weights, rank, world_size, drop_last
        )
        cropped = [view for view in self._tree.views if view._crop and shuffle] if self._tree else []
        self._draws = bool(cropped) and not (self._tree and self._tree.branches)
        if not self._draws and not all(view.random_crop for view in cropped):
            warnings.warn(
                "Subset and ConcatDataset hide the epoch from their datasets, so crops stay centred. "
                "Use Loader, or FeatureDataset(random_crop=True).",
                stacklevel=2,
            )

    def _ranks(self) -> tuple[list[int], int]:
        world = process_group()[1]
        if self._stated is None and world > 1:
            raise UsageError(
                f"This is a distributed run of {world} ranks, so say who shards the batches. Under plain DDP or "
                "Lightning, pass `rank` and `world_size`. Under Accelerate or the Trainer, pass world_size=1."
            )
        if self._stated == (0, 1):  # every rank's batches in turn, so that the framework gives each as many
            return list(range(world)), world
        return super()._ranks()

    def __iter__(self) -> Iterator[list[int]]:
        # Nothing happens before the first batch is asked for: a DataLoader with workers calls iter() twice.
        yield from self._counted(self._lists(*self._begin()))

    def _lists(self, epoch: Epoch, ranks: list[int]) -> Iterator[list[int]]:
        steps = 1 + ITEMS_AT_ONCE * epoch.steps // self._plan.n
        for step in range(epoch.first, epoch.steps, steps):
            indices, salts, sizes = epoch.take(step, step + steps, ranks)
            batches = list(starmap(slice, pairwise([0, *sizes.cumsum().tolist()])))
            if self._draws:
                yield from (draws(indices[batch], salts[batch]) for batch in batches)
            else:
                yield from map(np.ndarray.tolist, map(indices.__getitem__, batches))


def _as_lengths(source: Any) -> np.ndarray:
    lengths = np.asarray(source)
    if lengths.ndim != 1 or lengths.size and (lengths.dtype.kind not in "iuf" or lengths.min() < 0):
        raise UsageError("Expected a featcache dataset, or a list of lengths that are not negative.")
    return (np.ceil(lengths) if lengths.dtype.kind == "f" else lengths).astype(np.int64, copy=False)


def _as_weights(weights: Any, n: int, shuffle: bool) -> np.ndarray:
    if not shuffle:
        raise UsageError("`weights` draw items at random, so they need shuffle=True.")
    values = np.asarray(weights)
    values = values.astype(np.float64) if values.dtype.kind in "fiub" else np.zeros(0)
    if values.shape != (n,) or not np.isfinite(values).all() or values.min() < 0 or not values.any():
        raise UsageError(
            f"`weights` must be {n:,} numbers that are not negative, one per item; or, for a dataset, "
            "a column's name or a number per part of ConcatDataset([a, b, c])."
        )
    return values
