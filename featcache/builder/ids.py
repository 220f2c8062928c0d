"""Name the items."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from featcache.builder.listing import Listing
from featcache.config import listed
from featcache.inputs import items
from featcache.inputs.audio import Segment
from featcache.inputs.files import fixed_folder


def item_ids(listing: Listing) -> pa.Array:
    """Each item's id. An item whose id is empty, or repeats an earlier one, is failed."""
    settings, block = listing.config.items, listing.block
    keys = listed(settings.id or ("id" if "id" in block.names else settings.group_by))
    if keys:
        ids = items.join([block.table[key] for key in keys], "/")
    elif settings.files:
        ids = _relative(items.as_text(block.table["path"]), listed(settings.files), listing.base)
    elif listing.sources:
        names = [pa.array(_source_ids(listing, name), items.TEXT) for name in listing.sources]
        ids = names[0] if len(names[0].unique()) == len(block.table) else items.join(_distinct(names), "+")
    else:
        return pa.array(np.arange(len(block.table))).cast(items.TEXT)
    listing.fail(np.flatnonzero(items.is_blank(ids)), lambda row: f"{block.where(row)}: the id is empty. Fill it in.")
    ids = pc.fill_null(ids, "")
    codes = ids.dictionary_encode().indices.to_numpy()
    if codes.max() + 1 < len(codes):
        first = np.unique(codes, return_index=True)[1][codes]
        listing.fail(
            np.flatnonzero(first != np.arange(len(codes))),
            lambda row: (
                f'{block.where(row)}: duplicate id "{ids[row]}", first at {block.where(first[row])}. '
                "Remove one, or set `items.id` to a column of unique values."
            ),
        )
    return ids


def _distinct(arrays: list[pa.Array]) -> list[pa.Array]:
    return [array for at, array in enumerate(arrays) if not any(map(array.equals, arrays[:at]))]


def _source_ids(listing: Listing, name: str) -> list[Any]:
    if name not in listing.segments:
        return listing.sources[name]
    return [segment_id(str(path), segment) for path, segment in zip(listing.sources[name], listing.segments[name])]


def segment_id(name: str, segment: Segment) -> str:
    return f"{name}@{segment[0]:.12g}-" + ("" if segment[1] is None else f"{segment[1]:.12g}")


def _relative(paths: pa.Array, globs: tuple[str, ...], base: Path) -> pa.Array:
    """Paths from an absolute glob, less the config's folder or else the glob's, so that ids survive a move."""
    roots = [fixed_folder(os.path.expanduser(glob).replace(os.sep, "/"), base) for glob in globs]
    root = "".join(os.path.commonprefix(roots).rpartition("/")[:2])
    root = inside if root.startswith(inside := base.as_posix() + "/") else root
    return pc.utf8_slice_codeunits(paths, len(root)) if os.path.isabs(root) else paths
