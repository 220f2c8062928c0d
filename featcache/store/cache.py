"""An open cache: its description, its memory-mapped manifest and its features."""

import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from featcache.errors import CacheError, UsageError, unknown
from featcache.remote import Url, is_url
from featcache.store import q8
from featcache.store.copies import LocalCopies
from featcache.store.description import NAME, Description, load_description
from featcache.store.files import Ranges, ShardFiles
from featcache.store.manifest import Manifest, length_column, open_manifest
from featcache.store.moments import Summariser, amplified, merge, no_moments, summarise, summarise_each
from featcache.store.remote_files import RemoteShardFiles, open_remote_manifest
from featcache.store.shard import Q8_FACTS
from featcache.store.spans import Spans, slices_within, starts_of
from featcache.store.timesplit import split_spans

SCAN_BYTES = 1 << 22  # that are held at once while moments are computed


class Cache:
    """One committed version of a cache. Later builds and prunes do not change what it reads.

    A build passes the `description` and `manifest` that it is about to commit. A cache at a URL keeps local copies of
    its files in `copies`, if that is given.
    """

    path: Path | Url
    files: ShardFiles | RemoteShardFiles

    def __init__(
        self,
        path: str | os.PathLike[str] | Url,
        description: Description | None = None,
        manifest: pa.Table | None = None,
        copies: LocalCopies | None = None,
    ) -> None:
        self.description = description or load_description(path)
        self._copies = copies
        if isinstance(path, Url) or is_url(path):
            self._open_url(Url(path))
        else:
            self._open_folder(Path(path).absolute(), manifest)
        if len(self.manifest) != self.description.items:
            raise CacheError(f"cache.json and the manifest in {self.path} disagree. Run `featcache build` again.")
        self._data_offsets = np.array([entry.data_offset for entry in self.description.shards], np.int64)

    def _open_folder(self, path: Path, manifest: pa.Table | None) -> None:
        self.path = path if path.is_dir() else path.parent  # It may name cache.json.
        self.manifest = open_manifest(self.path / self.description.manifest) if manifest is None else Manifest(manifest)
        self.files = ShardFiles(self.path / "shards", self.description.shards)

    def _open_url(self, url: Url) -> None:
        self.path = url.parent if url.name == NAME else url
        self.manifest, copies = open_remote_manifest(self.path / self.description.manifest, self._copies)
        self.files = RemoteShardFiles(self.path / "shards", self.description.shards, copies)

    def __reduce__(self) -> tuple[type["Cache"], tuple[Path | Url, Description, None, LocalCopies | None]]:
        """Have a worker process open the same version again, instead of receiving the manifest."""
        return Cache, (self.path, self.description, None, self._copies)

    @property
    def public_columns(self) -> list[str]:
        """The manifest's columns that users see: those of the items, and each field's length."""
        return [*self.description.columns, *map(length_column, self.description.fields)]

    def size(self) -> int:
        """Give the bytes of the shards and the manifest."""
        manifest_size = self.manifest.file_size or self.manifest.table.nbytes
        return manifest_size + sum(entry.size for entry in self.description.shards)

    def hours(self) -> float | None:
        """Give the duration of the first audio field's sources, or None where there is no audio."""
        for name in self.description.fields:
            if self.manifest.has_fact(name, "seconds"):
                return float(self.manifest.fact(name, "seconds").sum()) / 3600
        return None

    def split_positions(self, split: str | None) -> np.ndarray:
        """Give the positions of the items in a split. A time split holds a part of every item."""
        splits = list(self.description.splits)
        if split is not None and not splits:
            raise UsageError(f'{self.path} has no splits, so no "{split}". Leave `split` out, or build it with one.')
        if split is not None and split not in splits:
            raise unknown("split", split, splits)
        if split is None or self.description.time_split:
            return np.arange(len(self.manifest))
        return np.flatnonzero(self.manifest.split_indices() == splits.index(split))

    def spans(self, field: str, positions: np.ndarray, split: str | None = None) -> Spans:
        """Give the steps that a split holds of a field in these items. Only a time split holds less than all."""
        return split_spans(self.description, self.manifest, field, positions, split)

    def read_values(self, field: str, spans: Spans, widths: np.ndarray | None = None) -> np.ndarray:
        """Read the spans, as readers get them, one after another into a new array.

        With `widths`, each span takes up that many steps. Those past its length hold anything, for the caller to pad.
        """
        codec = self.description.stored_field(field).codec
        widths = spans.lengths if widths is None else widths
        first_steps = self.manifest.offsets(field)[spans.positions] + spans.starts
        if codec.is_q8:
            return self._read_q8(field, spans, first_steps, widths)
        return codec.decode(self._read_rows(field, spans.positions, first_steps, spans.lengths, widths))

    def _read_q8(self, field: str, spans: Spans, first_steps: np.ndarray, widths: np.ndarray) -> np.ndarray:
        item_starts, item_rows = (self.manifest.fact(field, fact)[spans.positions] for fact in Q8_FACTS)
        starts = first_steps - item_starts
        first_rows, row_counts = q8.rows_of_spans(starts, spans.lengths)
        rows = self._read_rows(field, spans.positions, item_rows + first_rows, row_counts, row_counts)
        about = self.description.stored_field(field)
        values = q8.decode(rows.reshape(len(rows), math.prod(about.shape)), starts, spans.lengths, widths)
        return values.reshape(len(values), *about.shape)

    def _read_rows(
        self, field: str, positions: np.ndarray, first_rows: np.ndarray, row_counts: np.ndarray, widths: np.ndarray
    ) -> np.ndarray:
        """Read a run of rows from each item's shard. Except in q8, a stored row is a time step."""
        about = self.description.stored_field(field)
        ends = widths.cumsum()
        out = np.empty((ends[-1] if len(ends) else 0, *about.shape), about.codec.stored)
        shards = self.manifest.shards(field)[positions]
        offsets = self._data_offsets[shards] + first_rows * about.step_bytes
        targets = (ends - widths) * about.step_bytes
        self.files.read_ranges(Ranges(shards, offsets, row_counts * about.step_bytes, targets), out)
        return out

    def moments(
        self,
        field: str,
        spans: Spans,
        run: Callable[..., Iterator[np.ndarray]] = map,
        summariser: Summariser = summarise,
    ) -> np.ndarray:
        """Give the moments of all the spans together.

        Spans without stored moments are read and given to `summariser` through `run`, a `map` that may be parallel.
        """
        about = self.description.stored_field(field)
        stored = self._has_stored_moments(field, spans)
        positions = spans.positions[stored]
        parts = [no_moments(about.channels)]
        at_once = SCAN_BYTES // parts[0].nbytes + 1
        for start in range(0, len(positions), at_once):
            parts.append(merge(self._stored_moments(field, positions[start : start + at_once])))
        pieces = spans.take(~stored).pieces(SCAN_BYTES // about.step_bytes + 1)
        parts += run(lambda piece: summariser(self.read_values(field, piece)), pieces)
        return merge(np.stack(parts))

    def moments_of_each(self, field: str, spans: Spans) -> np.ndarray:
        """Give the moments of each span by itself, as `[spans, 5, channels]`."""
        about = self.description.stored_field(field)
        moments = np.empty((len(spans.positions), 5, about.channels))
        stored = self._has_stored_moments(field, spans)
        moments[stored] = self._stored_moments(field, spans.positions[stored])
        others = np.flatnonzero(~stored)
        for part in slices_within(spans.lengths[others] * about.step_bytes, SCAN_BYTES):
            which = others[part]
            some = spans.take(which)
            if some.lengths[0] * about.step_bytes > SCAN_BYTES:  # It is alone, and too long to hold at once.
                moments[which] = self.moments(field, some)
            else:
                moments[which] = summarise_each(self.read_values(field, some), starts_of(some.lengths), some.lengths)
        return moments

    def _has_stored_moments(self, field: str, spans: Spans) -> np.ndarray:
        """Tell for each span whether it is the whole of an item whose moments are in its shard."""
        is_whole = spans.lengths == self.manifest.lengths(field)[spans.positions]
        return is_whole & (self.manifest.moment_positions(field)[spans.positions] >= 0)

    def _stored_moments(self, field: str, positions: np.ndarray) -> np.ndarray:
        about = self.description.stored_field(field)
        out = np.empty((len(positions), 5, about.channels), about.codec.moment_dtype)
        sizes = np.full(len(positions), 5 * about.channels * out.itemsize)
        shards = self.manifest.shards(field)[positions]
        offsets = self.manifest.moment_positions(field)[positions]
        self.files.read_ranges(Ranges(shards, offsets, sizes, starts_of(sizes)), out)
        return amplified(out.astype(np.float64, copy=False), about.gain)
