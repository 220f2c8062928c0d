"""Find each item's place in the shards, field by field."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from featcache.builder.plan import Plan, find_keys
from featcache.builder.run import Work
from featcache.store.shard import Shard
from featcache.workers.work import changed_text


@dataclass
class Placed:
    """One field of every item. What the arrays hold for a bad item has no meaning."""

    dtype: str
    shape: tuple[int, ...]
    shards: list[Shard]
    shard: np.ndarray  # index into `shards`
    offset: np.ndarray
    length: np.ndarray
    moments: np.ndarray
    content: np.ndarray  # 64 bits of the input's hash
    fresh: np.ndarray  # whether this build computed it
    facts: dict[str, np.ndarray] = field(default_factory=dict)  # `FACTS`, a series' "constants", rows' "dropped"

    def take(self, rows: np.ndarray) -> "Placed":
        arrays: dict[str, Any] = {key: each[rows] for key, each in vars(self).items() if isinstance(each, np.ndarray)}
        return replace(self, **arrays, facts={name: values[rows] for name, values in self.facts.items()})


def place(plan: Plan, name: str, work: Work) -> Placed | None:
    """A field that workers computed. Items without it are failed; None if that is all of them."""
    listing, first_want = plan.listing, list(plan.recipes).index(name) * len(plan.listing)
    shards, keys = plan.shards(name, work.shards), plan.keys(name)
    entry = find_keys(keys, plan.stored(name, work.shards))
    found = entry >= 0
    listing.failures.add(
        np.flatnonzero(~found), lambda row: work.failures.get(first_want + row) or changed_text(listing.ids[row])
    )
    if not found.any():
        return None

    def of_items(by_shard: Any) -> np.ndarray:
        return np.concatenate(list(by_shard))[entry]

    shard = of_items(np.full(len(each.keys), at) for at, each in enumerate(shards))
    length = of_items(np.diff(each.offsets) for each in shards) * found
    layouts = [(each.dtype, each.shape) for each in shards]
    dtype, shape = meant = _commonest(layouts, shard[length > 0] if length.any() else shard[found])
    listing.failures.add(
        np.flatnonzero(np.array([layout != meant for layout in layouts])[shard] & (length > 0)),
        lambda row: (
            f'{listing.ids[row]}: field "{name}" has shape {[int(length[row]), *layouts[shard[row]][1]]} of '
            f"{layouts[shard[row]][0]}, while most items have {['length', *shape]} of {dtype}. "
            "Return one dtype and one number of channels, with time first."
        ),
    )
    return Placed(
        dtype,
        shape,
        shards,
        shard,
        offset=of_items(each.offsets[:-1] for each in shards) * (length > 0),
        length=length,
        moments=of_items(each.moments for each in shards),
        content=np.frombuffer(bytes.fromhex(np.where(found, keys, b"0" * 16).astype("S16").tobytes().decode()), "u8"),
        fresh=found & (shard >= len(plan.shards(name))),
        facts={fact: of_items(each.facts[fact] for each in shards) for fact in shards[0].facts},
    )


def _commonest(layouts: list[Any], shards: np.ndarray) -> Any:
    """A user's function may give results that cannot share a batch. The layout of most items is taken as meant."""
    votes: Counter[Any] = Counter()
    for layout, items in zip(layouts, np.bincount(shards, minlength=len(layouts)).tolist()):
        votes[layout] += items
    return min(votes, key=lambda layout: (-votes[layout], layout))
