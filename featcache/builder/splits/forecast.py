"""Foresee the splits before any work, so that variants are computed only for training items.

The true deal depends on what the work finds: which items are bad, and which hold the same sound. Where it finds
neither, the forecast is exact. Otherwise a further round computes the variants that are missing. The forecast never
affects the deal.
"""

import numpy as np

from featcache.builder.existing import ExistingCache
from featcache.builder.keys import shortened
from featcache.builder.labels import labelled
from featcache.builder.left_out import leave_out, take_back
from featcache.builder.plan import Plan
from featcache.builder.splits.assign import Splits
from featcache.builder.splits.items import Dealer, contents_of, history_of
from featcache.errors import UsageError, some
from featcache.items.model import Listing
from featcache.store.description import TRAIN


def forecast_splits(plan: Plan, existing: ExistingCache) -> Splits | None:
    """Give the splits that the items are likely to get. None means that any of them may be trained on."""
    listing, files = plan.listing, plan.files
    split = listing.config.split
    if not split or listing.inside:  # Columns inside the files have yet to be read.
        return None
    listing = labelled(listing, {})
    if len(listing.failures) == len(listing):
        return None
    if split.fractions:  # Only files of one size can be copies, so only those are read ahead.
        _, size_numbers, counts = np.unique(files.sizes(), return_inverse=True, return_counts=True)
        files.hash(np.flatnonzero(counts[size_numbers] > 1))
    random = np.random.default_rng(0)
    keys = {field: _marks(plan.inputs[field].keys(), random) for field in plan.inputs if field in listing.sources}
    dealer = Dealer(existing, history_of(listing, existing), warnings=[])
    return dealer.splits(listing, {}, contents_of(listing, keys), _marks(files.digests, random))


def keep_training_variants(listing: Listing, splits: Splits | None) -> int:
    """Leave out all variants but those of good training items. Count those that had been left out, and are wanted."""
    if listing.originals is None:
        return 0
    is_wanted = listing.is_good()[listing.originals]
    if splits:
        if TRAIN not in splits.names:
            raise UsageError(f'`variants` are for a split named "train", and the splits are {some(splits.names)}.')
        is_wanted &= splits.indices == splits.names.index(TRAIN)
    is_variant = ~listing.is_original()
    leave_out(listing, is_variant & ~is_wanted)
    return take_back(listing, is_variant & is_wanted)


def _marks(keys: np.ndarray, random: "np.random.Generator") -> np.ndarray:
    """Give a mark for each key. One that is not known yet is taken to differ from all others, of any kind."""
    return np.where(keys == b"", random.integers(1, 1 << 64, len(keys), np.uint64), shortened(keys))
