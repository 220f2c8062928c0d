"""Find each item's place in the shards, field by field."""

from collections import Counter
from dataclasses import dataclass, fields, replace

import numpy as np

from featcache.builder.inputs import BlockInputs
from featcache.builder.keys import first_places, shortened
from featcache.builder.plan import Plan, keys_in
from featcache.store.description import is_hidden
from featcache.store.shard import Shard
from featcache.workers.jobs import changed_text
from featcache.workers.tasks import TaskResult

StepType = tuple[str, tuple[int, ...]]  # A dtype, and the shape of one step.


@dataclass
class Placement:
    """One field of every item. Each array has a value for each item, which for a bad item has no meaning."""

    dtype: str
    shape: tuple[int, ...]
    shards: list[Shard]
    shard_numbers: np.ndarray  # Each is an index into `shards`.
    offsets: np.ndarray
    lengths: np.ndarray
    moment_positions: np.ndarray
    contents: np.ndarray  # 64 bits of the hash of the input.
    computed: np.ndarray  # Whether this build computed the item. Hidden fields do not count.
    facts: dict[str, np.ndarray]
    rate: float | None  # Steps per second, where that is known.

    def take(self, positions: np.ndarray) -> "Placement":
        """Give the placement of only these items."""
        values = {member.name: getattr(self, member.name) for member in fields(self)}
        arrays = {name: value[positions] for name, value in values.items() if isinstance(value, np.ndarray)}
        facts = {name: fact[positions] for name, fact in self.facts.items()}
        return replace(self, **arrays, facts=facts)


def place_fields(plan: Plan, done: TaskResult) -> dict[str, Placement]:
    """Place every field that any item has. An item that lacks a field is added to the listing's failures."""
    for field in plan.recipes:
        for (failed_field, position), reason in sorted(done.failures.items()):
            if failed_field == field:
                plan.listing.failures.setdefault(position, reason)
    placements = {field: _place(plan, field, done) for field in plan.recipes}
    return {field: placement for field, placement in placements.items() if placement}


def _place(plan: Plan, field: str, done: TaskResult) -> Placement | None:
    listing, inputs = plan.listing, plan.inputs[field]
    reused = plan.shards_of(field)
    shards = reused + plan.computed_shards_of(field)
    keys = inputs.keys()
    # An entry is one key of one shard, numbered through all the shards. It holds one item, or a block of them.
    entries = first_places(keys, keys_in(shards))

    def for_items(for_requests: np.ndarray) -> np.ndarray:
        return np.repeat(for_requests, inputs.items_per_request)[: len(listing)]

    def from_entries(by_shard: list[np.ndarray]) -> np.ndarray:
        return for_items(np.concatenate(by_shard)[entries])

    found = for_items(entries >= 0)
    listing.failures.add(np.flatnonzero(~found), lambda position: changed_text(str(listing.ids[position])))
    if not found.any():
        return None

    shard_numbers = from_entries([np.full(len(shard.keys), number, np.int32) for number, shard in enumerate(shards)])
    # With the shards' offsets joined, an item's own offset is found at `places`, and its end just after.
    all_offsets = np.concatenate([shard.offsets for shard in shards])
    shard_starts = np.cumsum([0, *(len(shard.offsets) for shard in shards)])
    places = from_entries([start + np.arange(len(shard.keys)) for start, shard in zip(shard_starts, shards)])
    places += np.arange(len(listing)) % inputs.items_per_request
    offsets = all_offsets[places]
    lengths = np.where(found, all_offsets[places + 1] - offsets, 0)

    facts = {name: from_entries([_fact(shard, name) for shard in shards]) for name in _fact_names(shards)}
    if isinstance(inputs, BlockInputs):
        blocks = [done.blocks[field, position] for position in inputs.firsts]
        contents = np.concatenate([block.contents for block in blocks])
        facts["emptied"] = np.concatenate([block.emptied for block in blocks])
    else:
        contents = shortened(keys)

    dtype, shape = _common_step_type(plan, field, shards, shard_numbers[found], shard_numbers, lengths)
    return Placement(
        dtype,
        shape,
        shards,
        shard_numbers,
        offsets=np.where(lengths > 0, offsets, 0),
        lengths=lengths,
        moment_positions=from_entries([shard.moments for shard in shards]),
        contents=contents,
        computed=found & (shard_numbers >= len(reused)) & (not is_hidden(field)),
        facts=facts,
        rate=plan.recipes[field].frame_rate,
    )


def _fact_names(shards: list[Shard]) -> list[str]:
    return list(dict.fromkeys(name for shard in shards for name in shard.facts))


def _fact(shard: Shard, name: str) -> np.ndarray:
    """Give a fact of each key of a shard. It is 0 in the shards of a release that did not record it."""
    return shard.facts[name] if name in shard.facts else np.zeros(len(shard.keys), np.int64)


def _common_step_type(
    plan: Plan, field: str, shards: list[Shard], used: np.ndarray, shard_numbers: np.ndarray, lengths: np.ndarray
) -> StepType:
    """Give the dtype and shape of most items, and fail the others.

    A user's function may give results that cannot share a batch. An empty item fits any.
    """
    step_types = [(shard.dtype, shard.shape) for shard in shards]
    if len(set(step_types)) == 1:
        return step_types[0]
    voters = shard_numbers[lengths > 0] if lengths.any() else used
    votes: Counter[StepType] = Counter()
    for step_type, items in zip(step_types, np.bincount(voters, minlength=len(step_types)).tolist()):
        votes[step_type] += items
    common = min(votes, key=lambda step_type: (-votes[step_type], step_type))

    def reason(position: int) -> str:
        dtype, shape = step_types[shard_numbers[position]]
        way_out = "Return one dtype and one number of channels, with time first"
        if isinstance(plan.inputs[field], BlockInputs):
            way_out = "Its inner lists differ in length from theirs: pad them"
        return (
            f'{plan.listing.ids[position]}: field "{field}" has shape {[int(lengths[position]), *shape]} of {dtype}, '
            f"while most items have {['length', *common[1]]} of {common[0]}. {way_out}."
        )

    is_other = np.array([step_type != common for step_type in step_types])
    plan.listing.failures.add(np.flatnonzero(is_other[shard_numbers] & (lengths > 0)), reason)
    return common
