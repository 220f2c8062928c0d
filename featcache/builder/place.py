"""Find each item's place in the shards, field by field."""

import math
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np
import xxhash

from featcache.builder.commit import Writer
from featcache.builder.listing import Listing
from featcache.builder.plan import Plan
from featcache.errors import DataError, some
from featcache.features.tabular import Rows
from featcache.inputs.numbers import Problems
from featcache.store.mix import mix
from featcache.store.shard import FORMAT, Index, Shard, ShardWriter
from featcache.threads import threads

BLOCK_VALUES = 1 << 20


@dataclass
class Placed:
    """One field of every item. The arrays hold zeros for bad items."""

    dtype: str
    shape: tuple[int, ...]
    shards: list[Shard]
    shard: np.ndarray  # index into `shards`
    offset: np.ndarray
    length: np.ndarray
    moments: np.ndarray
    content: np.ndarray  # 64 bits of the input's hash
    fresh: np.ndarray  # whether this build computed it
    facts: dict[str, np.ndarray] = field(default_factory=dict)


def place(plan: Plan, name: str, old: list[Shard], new: list[Shard]) -> Placed | None:
    """A field that workers computed. Items without it are failed; None if that is all of them."""
    listing, fingerprint = plan.listing, plan.fingerprints[name]
    shards = [shard for shard in (*old, *new) if shard.index.fingerprint == fingerprint]
    stored = [key for shard in shards for key in shard.index.keys]
    entries = dict(zip(reversed(stored), range(len(stored) - 1, -1, -1)))  # the first of equal keys wins
    keys = plan.keys(name)
    entry = np.array([entries.get(key, -1) for key in keys])  # type: ignore[arg-type]
    found, wants = entry >= 0, list(plan.wants(name))
    for row in np.flatnonzero(~found).tolist():
        if row not in listing.failures:
            job = plan.job_of[name][row]
            listing.failures[row] = plan.failures.get((job, wants[row])) or plan.failures[job, None]
    if not found.any():
        return None
    shard = np.repeat(np.arange(len(shards)), [len(each.index.keys) for each in shards])[entry]
    length = np.concatenate([np.diff(each.offsets) for each in shards])[entry] * found

    # A user's function may give results that cannot share a batch. The commonest layout is taken as meant.
    layouts = [(each.index.dtype, each.index.shape) for each in shards]
    votes = Counter[tuple[str, tuple[int, ...]]]()
    for layout, number in zip(
        layouts, np.bincount(shard[length > 0] if length.any() else shard[found], minlength=len(shards))
    ):
        votes[layout] += int(number)
    dtype, shape = meant = min(votes, key=lambda layout: (-votes[layout], layout))
    listing.fail(
        np.flatnonzero(np.array([layout != meant for layout in layouts])[shard] & (length > 0)),
        lambda row: (
            f'{listing.ids[row]}: field "{name}" has shape {[int(length[row]), *layouts[shard[row]][1]]} of '
            f"{layouts[shard[row]][0]}, while most items have {['length', *shape]} of {dtype}. "
            "Return one dtype and one number of channels, with time first."
        ),
    )
    facts = {name: np.concatenate([each.index.facts[name] for each in shards]) for name in shards[0].index.facts}
    return Placed(
        dtype,
        shape,
        shards,
        shard,
        np.concatenate([each.offsets[:-1] for each in shards])[entry] * (length > 0),
        length,
        np.concatenate([each.index.moments for each in shards])[entry],
        np.frombuffer(bytes.fromhex("".join(key[:16] if key else "0" * 16 for key in keys)), np.uint64),
        found & (shard >= sum(each.index.fingerprint == fingerprint for each in old)),
        {name: values[entry] for name, values in facts.items()},
    )


def place_rows(listing: Listing, recipe: Rows, old: list[Shard], writer: Writer | None) -> Placed:
    """A `rows` field, worked here block by block: casting a block costs less than sending it to a worker.

    Without a `writer`, nothing is written.
    """
    fingerprint, total = recipe.fingerprint(), len(listing.ids)
    stored = {shard.index.keys[0]: shard for shard in old if shard.index.fingerprint == fingerprint}
    columns = listing.block.table.select(list(recipe.channel_names))
    whole_table = recipe.missing in ("ffill", "interpolate") and not recipe.grouped  # gaps are filled across rows
    # A power of two, so that the blocks stay as they are when rows are added.
    step = total if whole_table else 1 << max(int(8 * BLOCK_VALUES * total / (columns.nbytes + 1)).bit_length() - 1, 0)
    block = replace(listing.block, table=columns)

    def work(start: int) -> tuple[Shard, Problems, tuple[np.ndarray, ...]]:
        values, lengths, problems = recipe.block(block.take(np.arange(start, min(start + step, total))))
        key = xxhash.xxh3_128_hexdigest(xxhash.xxh3_128_digest(values.reshape(-1).data) + lengths.tobytes())
        index = Index(FORMAT, fingerprint, recipe.essentials(), values.dtype.name, values.shape[1:])
        shard = stored.get(key) or Shard(key, values.nbytes, index, lengths)
        if writer and key not in stored:
            with closing(ShardWriter(writer.scratch, index)) as file:
                file.add_rows(key, values, lengths)
                shard = file.finish(writer.cache / "shards")
        offsets, fresh = np.cumsum(lengths) - lengths, np.full(len(lengths), key not in stored)
        arrays = (
            np.full(len(lengths), start // step, np.int32),
            offsets,
            lengths,
            _hashes(values, offsets, lengths),
            fresh,
        )
        return shard, {start + row: reason for row, reason in problems.items()}, arrays

    with threads() as pool:
        shards, problems, arrays = zip(*pool.map(work, range(0, total, step)))
    listing.failures.update(pair for own in problems for pair in own.items())
    if len(shapes := {shard.index.shape for shard in shards}) > 1:
        raise DataError(f"The inner lists of {some(recipe.channel_names)} differ in length: {some(shapes)}. Pad them.")
    shard, offset, length, content, fresh = map(np.concatenate, zip(*arrays))
    layout = shards[0].index.dtype, shards[0].index.shape
    return Placed(*layout, list(shards), shard, offset, length, np.full(total, -1), content, fresh)


def _hashes(values: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """64 bits for each item, good enough to follow it to another row of the table."""
    bits = values.view(f"u{values.itemsize}").reshape(len(values), math.prod(values.shape[1:]))
    weights = np.random.default_rng(0).integers(0, 2**63, bits.shape[1], np.uint64) * 2 + 1
    steps = (np.arange(len(values)) - np.repeat(offsets, lengths)).astype(np.uint64)
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(mix(mix(bits @ weights) + steps))])
    return sums[offsets + lengths] - sums[offsets]
