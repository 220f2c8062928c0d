"""Deal the groups that have no split yet, so that each split gets its share of the items and of every class."""

import numpy as np

from featcache.config import Split
from featcache.errors import UsageError

UNDEALT = -1
EPSILON = 1e-9
# A split that would by rights get this many of a class's groups gets one, even if it has its share of items by then.
ENOUGH_FOR_ONE = 0.75


def deal(split: Split, groups: np.ndarray, earlier: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """Give each group's split, as an index into `split.fractions`.

    `groups` and `classes` have a value for each item. `earlier` has one for each group: its split, or `UNDEALT`.
    """
    sizes = np.bincount(groups)
    shares = np.array(list((split.fractions or {}).values()))
    shares /= shares.sum()
    chosen = earlier.copy()
    random = np.random.default_rng([split.seed, len(sizes)])
    new = random.permutation(np.flatnonzero(chosen == UNDEALT))
    if len(new):
        strata = np.zeros(len(sizes), np.int64) if classes is None else _rarest_classes(groups, classes)
        is_plain_first_deal = len(new) == len(groups)
        if strata.min() == strata.max():
            _fill_in_turn(chosen, new, sizes, shares)
        elif is_plain_first_deal:
            new = _interleaved(new, strata, random)
            _fill_in_turn(chosen, new, sizes, shares)
        else:
            _fill_by_class(chosen, new, sizes, shares, strata)
    _fill_empty_splits(split, chosen, new, sizes)
    return chosen


def _rarest_classes(groups: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Give the class by which each group is dealt: the rarest of those that it holds."""
    if groups[-1] == len(groups) - 1:  # Each item is a group of its own.
        return classes
    by_rarity = np.argsort(np.bincount(classes), kind="stable")
    rarest = np.full(groups.max() + 1, len(by_rarity))
    np.minimum.at(rarest, groups, np.argsort(by_rarity)[classes])
    return by_rarity[rarest]


def _sorted_by_class(order: np.ndarray, strata: np.ndarray) -> np.ndarray:
    narrow = strata[order].astype(np.min_scalar_type(strata.max()))  # numpy sorts narrow integers in linear time.
    return order[np.argsort(narrow, kind="stable")]


# The quotes spare a build without splits the import of `np.random`.
def _interleaved(order: np.ndarray, strata: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    """Spread each class evenly along the order, so that any stretch of it has its share of each."""
    counts = np.bincount(strata[order])
    ranks = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    places = (ranks + np.repeat(random.random(len(counts)), counts)) / np.repeat(counts, counts)
    return _sorted_by_class(order, strata)[np.argsort(places)]


def _fill_in_turn(chosen: np.ndarray, new: np.ndarray, sizes: np.ndarray, shares: np.ndarray) -> None:
    """Cut the new groups into one stretch for each split, in proportion to the items that it lacks."""
    held = np.bincount(chosen + 1, sizes, len(shares) + 1)[1:]
    lacking = np.maximum(shares * sizes.sum() - held, 0) + EPSILON
    stretch_ends = np.cumsum(lacking / lacking.sum())
    middles = (np.cumsum(sizes[new]) - sizes[new] / 2) / sizes[new].sum()
    chosen[new] = np.minimum(np.searchsorted(stretch_ends, middles), len(shares) - 1)


def _fill_by_class(
    chosen: np.ndarray, new: np.ndarray, sizes: np.ndarray, shares: np.ndarray, strata: np.ndarray
) -> None:
    """Give each smaller split what it lacks of each class, and the largest split the rest."""
    *smaller, largest = np.argsort(shares, kind="stable").tolist()
    class_sizes = np.bincount(strata, sizes)
    class_groups = np.bincount(strata)
    in_largest = np.bincount(strata, chosen == largest) > 0
    chance = np.zeros(len(sizes), np.int64)  # Each new group's place in the random order.
    chance[new] = np.arange(len(new))
    for split in smaller:
        held = np.bincount(strata, sizes * (chosen == split))
        lacking = shares[split] * class_sizes - held
        waiting = new[chosen[new] == UNDEALT]
        too_large = sizes[waiting] > 1.5 * lacking[strata[waiting]]
        waiting = _sorted_by_class(np.append(waiting[~too_large], waiting[too_large]), strata)
        its_class = strata[waiting]

        # `need` is how much of a group the split would still lack, once it had those before it in its class.
        waiting_sizes = np.bincount(its_class, sizes[waiting], len(held))
        ahead = np.cumsum(sizes[waiting]) - sizes[waiting] - (np.cumsum(waiting_sizes) - waiting_sizes)[its_class]
        need = (lacking[its_class] - ahead) / sizes[waiting]
        would_be_first = held[its_class] + ahead == 0
        would_leave_none = ~in_largest[its_class] & (ahead + sizes[waiting] == waiting_sizes[its_class])
        deserves_one = would_be_first & (shares[split] * class_groups[its_class] >= ENOUGH_FOR_ONE)
        taken = (need >= 1 - EPSILON) | (deserves_one & ~would_leave_none)
        chosen[waiting[taken]] = split

        # Each class has at most one group that is needed only in part. They fill the split's share of items.
        partly = np.flatnonzero(~taken & (need > EPSILON))
        ties = chance[waiting[partly]]
        priority = np.lexsort([ties, -need[partly], ~would_be_first[partly], would_leave_none[partly]])
        candidates = waiting[partly[priority]]
        still_lacking = shares[split] * sizes.sum() - sizes[chosen == split].sum()
        middles = np.cumsum(sizes[candidates]) - sizes[candidates] / 2
        chosen[candidates[middles <= still_lacking]] = split
    chosen[chosen == UNDEALT] = largest


def _fill_empty_splits(split: Split, chosen: np.ndarray, new: np.ndarray, sizes: np.ndarray) -> None:
    """Give each empty split the smallest new group that another split can spare."""
    names = list(split.fractions or ())
    for empty in np.flatnonzero(np.bincount(chosen, minlength=len(names)) == 0):
        spare = new[np.bincount(chosen)[chosen[new]] > 1]
        if not len(spare):
            raise UsageError(
                f'No item is left for the split "{names[empty]}": all of them keep another split, or hold the same '
                "data as an item that was trained on. Add data, or set another `split.seed` to deal all items anew, "
                "and train anew."
            )
        chosen[spare[np.argmin(sizes[spare])]] = empty
