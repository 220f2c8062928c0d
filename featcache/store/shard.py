"""Write a shard, and read its index. A shard holds one field of many items; docs/format.md has its layout."""

import math
import uuid
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from featcache.errors import CacheError
from featcache.store import q8
from featcache.store.codec import codec_of
from featcache.store.moments import Summariser, merge, summarise
from featcache.store.replace import place_by_checksum
from featcache.store.torchfile import ZipStream, pickled_tensors

FORMAT = 1  # Every release reads this format, so it is written wherever it is enough.
NEWEST_FORMAT = 2
# Raise this whenever some file is decoded to other samples than before. A rebuild then checks the files behind older
# shards once, and computes those again that have an oddity. See builder/misread.py.
DECODERS = 2
DATA_OFFSET = 128  # The data is always the first record.
LONG_ITEM = 128  # The steps from which an item's moments are stored. Shorter items are as quick to scan.
INDEX_RECORD = "shard/featcache.json"
OFFSETS_RECORD = "shard/data/1"
MAX_INDEX_BYTES = 1 << 28
COPY_BYTES = 1 << 22  # So much of an item is held while it is copied.
KEY = "S32"  # The dtype of a key or a digest: 128 bits as hexadecimal text.
# A reader finds the blocks of a q8 item by its first step and its first stored row. They follow from a shard's offsets,
# and reach the manifest as facts.
Q8_FACTS = ("item_start", "item_row")


class Index(msgspec.Struct):
    """What a shard says about itself."""

    format: int
    fingerprint: str
    recipe: dict[str, Any]
    dtype: str
    shape: tuple[int, ...]  # The shape of one step.
    decoders: int = 0  # The revision of the decoders that read its sources.
    generation: int = 0  # It goes up each time that a function gives other results under the same fingerprint.
    keys: list[str] = []  # There is one for each item, or one for a whole block of table rows.
    moments: list[int] = []  # For each key, the byte at which its moments lie, or -1.
    facts: dict[str, list[Any]] = {}  # What was learned about the inputs, each with a value for each key.

    @classmethod
    def new(
        cls, fingerprint: str, recipe: dict[str, Any], dtype: str, shape: tuple[int, ...], generation: int
    ) -> "Index":
        """Give the index of an empty shard that this release writes."""
        needed_format = 2 if dtype == q8.NAME else FORMAT
        return cls(needed_format, fingerprint, recipe, dtype, shape, DECODERS, generation)


class Shard:
    """A finished shard, with the lists of its index as arrays: a build holds those of all its shards."""

    def __init__(self, name: str, size: int, index: Index, offsets: np.ndarray) -> None:
        self.name = name  # It is the checksum of the whole file, plus ".pt".
        self.size = size
        self.format = index.format
        self.fingerprint = index.fingerprint
        self.recipe = index.recipe
        self.dtype = index.dtype
        self.shape = index.shape
        self.decoders = index.decoders
        self.generation = index.generation
        self.offsets = offsets  # Each item's first step, and then the end of the last item.
        self.keys = np.array(index.keys, KEY)
        self.moments = np.array(index.moments, np.int64)
        self.facts = {name: np.array(values) for name, values in index.facts.items()}
        self.codec = codec_of(index.dtype)
        self.row_offsets = _row_offsets(offsets, index)  # The same as `offsets`, in rows of the stored data.
        if self.codec.is_q8:
            self.facts |= dict(zip(Q8_FACTS, (offsets[:-1], self.row_offsets[:-1])))

    @property
    def channels(self) -> int:
        """The number of values in one step."""
        return math.prod(self.shape)

    @property
    def step_bytes(self) -> int:
        """The size of one step."""
        return self.codec.stored.itemsize * self.channels

    def empty_index(self) -> Index:
        """Give an index for another shard that is to hold some of these items."""
        return Index(self.format, self.fingerprint, self.recipe, self.dtype, self.shape, self.decoders, self.generation)

    def read_steps(self, folder: Path, start: int, stop: int) -> np.ndarray:
        """Read steps of one item in their stored dtype, or for q8 as float32. This is for checks, not for training."""
        if not self.codec.is_q8:
            return self._read_rows(folder, start, stop).reshape(stop - start, *self.shape)
        entry = np.searchsorted(self.offsets, start, "right") - 1
        starts = np.array([start - self.offsets[entry]])
        lengths = np.array([stop - start])
        first_rows, row_counts = q8.rows_of_spans(starts, lengths)
        first_row = self.row_offsets[entry] + first_rows[0]
        rows = self._read_rows(folder, first_row, first_row + row_counts[0])
        return q8.decode(rows, starts, lengths, lengths).reshape(stop - start, *self.shape)

    def stored_rows(self, folder: Path, entry: int) -> Iterator[np.ndarray]:
        """Read one item as it is stored, a part at a time."""
        start, stop = self.row_offsets[entry : entry + 2].tolist()
        at_once = COPY_BYTES // self.step_bytes + 1
        for first in range(start, stop, at_once):
            yield self._read_rows(folder, first, min(first + at_once, stop))

    def stored_moments(self, folder: Path, entry: int) -> np.ndarray | None:
        """Read the moments of one item, if they are stored."""
        if self.moments[entry] < 0:
            return None
        return np.fromfile(folder / self.name, self.codec.moment_dtype, 5 * self.channels, offset=self.moments[entry])

    def _read_rows(self, folder: Path, start: int, stop: int) -> np.ndarray:
        first_byte = DATA_OFFSET + start * self.step_bytes
        values = np.fromfile(folder / self.name, self.codec.stored, (stop - start) * self.channels, offset=first_byte)
        return values.reshape(stop - start, self.channels)


def _row_offsets(offsets: np.ndarray, index: Index) -> np.ndarray:
    if index.dtype != q8.NAME:
        return offsets
    return np.cumsum(np.append(0, q8.stored_rows(np.diff(offsets))))


class ShardWriter:
    """Streams items into a scratch file, and fills in `index` as it goes.

    `summarise` and `encode_q8` may be replaced by quicker functions that give the same results.
    """

    def __init__(
        self,
        scratch: Path,
        index: Index,
        summarise: Summariser = summarise,
        encode_q8: q8.Encoder = q8.encode,
    ) -> None:
        self.index = index
        self._summarise = summarise
        self._encode_q8 = encode_q8
        self._path = scratch / f"{uuid.uuid4().hex}.part"
        self._stream = ZipStream(self._path)
        self._lengths: list[int] | np.ndarray = []
        self._moments: list[np.ndarray | None] = []  # For each key.
        try:
            self._stream.begin_record("shard/data/0")
        except OSError:
            self.close()
            raise

    def add(self, key: str, blocks: Iterable[np.ndarray], facts: Mapping[str, float]) -> None:
        """Append one item, given in blocks along time. If `blocks` raises, the shard is left as it was."""
        bookmark = self._stream.bookmark()
        try:
            length, moments = self._write_q8(blocks) if self.index.dtype == q8.NAME else self._write_blocks(blocks)
        except Exception:
            self._stream.go_back(bookmark)
            raise
        self._note_item(key, length, moments, facts)

    def copy(self, shard: Shard, folder: Path, entry: int) -> None:
        """Append an item of another shard, which lies in `folder`, with the very bytes that it has there."""
        for rows in shard.stored_rows(folder, entry):
            self._stream.write(rows)
        length = int(shard.offsets[entry + 1] - shard.offsets[entry])
        facts = {name: values.item(entry) for name, values in shard.facts.items() if name not in Q8_FACTS}
        self._note_item(shard.keys[entry].decode(), length, shard.stored_moments(folder, entry), facts)

    def _note_item(self, key: str, length: int, moments: np.ndarray | None, facts: Mapping[str, float]) -> None:
        assert isinstance(self._lengths, list)
        self._lengths.append(length)
        self._moments.append(moments)
        self.index.keys.append(key)
        for name, value in facts.items():
            self.index.facts.setdefault(name, []).append(value)

    def _write_blocks(self, blocks: Iterable[np.ndarray]) -> tuple[int, np.ndarray | None]:
        """Give the item's length, and its moments if it is long."""
        length = 0
        unsummarised = []  # The first blocks wait here until the item is known to be long.
        moments = []
        for block in blocks:
            self._stream.write(block)
            length += len(block)
            if block.dtype != np.int64:  # That is for times and tokens, which are not scaled.
                unsummarised.append(block)
            while length >= LONG_ITEM and unsummarised:
                moments.append(self._summarise(unsummarised.pop()))
        if not moments:
            return length, None
        return length, moments[0] if len(moments) == 1 else merge(np.stack(moments))

    def _write_q8(self, blocks: Iterable[np.ndarray]) -> tuple[int, np.ndarray | None]:
        """Encode an item. Give its length, and the moments of its rounded values if it is long."""
        length = 0
        parts: list[np.ndarray] = []
        for encoded in q8.encode_item(blocks, self._encode_q8):
            self._stream.write(encoded.rows)
            length += encoded.length
            if length >= LONG_ITEM:
                parts.extend(encoded.moments)
        if not parts:
            return length, None
        moments = parts[0] if len(parts) == 1 else merge(np.stack(parts))
        return length, q8.narrowed(moments)

    def fill(self, key: str, values: np.ndarray, lengths: np.ndarray) -> None:
        """Write all the shard's items at once, under one key."""
        self._stream.write(values)
        self._lengths = lengths
        self._moments.append(None)
        self.index.keys.append(key)

    def finish(self, folder: Path) -> Shard:
        """Complete the file, and rename it into `folder`."""
        index, stream = self.index, self._stream
        offsets = np.cumsum(np.append(0, self._lengths), dtype=np.int64)
        data_shape = (int(_row_offsets(offsets, index)[-1]), *index.shape)
        tensors = {"data": (codec_of(index.dtype).stored.name, data_shape), "offsets": ("int64", offsets.shape)}
        stream.end_record()
        stream.add_record(OFFSETS_RECORD, offsets)
        index.moments = self._write_moments()
        stream.add_record("shard/data.pkl", pickled_tensors(tensors))
        stream.add_record("shard/byteorder", b"little")
        stream.add_record("shard/version", b"3\n")
        stream.add_record(INDEX_RECORD, msgspec.json.encode(index))
        name = f"{stream.finish()}.pt"
        place_by_checksum(self._path, folder / name)
        return Shard(name, stream.size, index, offsets)

    def _write_moments(self) -> list[int]:
        """Give the byte at which each key's moments were written, or -1."""
        positions = []
        self._stream.begin_record("shard/moments")
        for moments in self._moments:
            positions.append(-1 if moments is None else self._stream.size)
            if moments is not None:
                self._stream.write(moments.tobytes())
        self._stream.end_record()
        return positions

    def close(self) -> None:
        """Let go of the file if it was not finished."""
        self._stream.abandon()


def read_shard(path: Path) -> Shard:
    """Read a shard's index and offsets. This reads no features and unpickles nothing."""
    foreign = (
        f"{path} was not written by featcache, so it is left unopened. "
        "Give a cache folder, or a file from its shards folder."
    )
    try:
        with zipfile.ZipFile(path) as archive:
            records = [archive.getinfo(name) for name in (INDEX_RECORD, OFFSETS_RECORD)]
            if any(record.compress_type or record.file_size > MAX_INDEX_BYTES for record in records):
                raise CacheError(foreign)
            text, offsets = map(archive.read, records)
        check_format(path, text)
        index = msgspec.json.decode(text, type=Index)
        return Shard(path.name, path.stat().st_size, index, np.frombuffer(offsets, np.int64))
    except KeyError:
        raise CacheError(foreign) from None
    except (OSError, zipfile.BadZipFile, ValueError, EOFError, RuntimeError, msgspec.DecodeError) as error:
        raise CacheError(
            f"{path} is damaged, or is not a featcache shard ({error}). Building its cache again repairs a shard."
        ) from None


class _Versioned(msgspec.Struct):
    format: int


class NewerFormatError(CacheError):
    """The cache is whole, but a later featcache wrote it."""


def check_format(path: object, text: bytes) -> None:
    """Refuse the JSON of an index or a description if it has a later format than this release knows."""
    found = msgspec.json.decode(text, type=_Versioned).format
    if found > NEWEST_FORMAT:
        raise NewerFormatError(
            f"{path} has format {found}; this featcache reads up to {NEWEST_FORMAT}. Upgrade featcache."
        )


def checksum(path: Path) -> str:
    """Hash a whole file. Shards and manifests are named by this."""
    digest = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
