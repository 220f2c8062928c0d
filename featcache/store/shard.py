"""Write and index shards: `.pt` files that `torch.load` reads, made without torch. See docs/format.md."""

import io
import os
import pickle
import struct
import uuid
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash
from zlib_ng.zlib_ng import crc32

from featcache.errors import CacheError
from featcache.store.moments import merge, summarise

FORMAT = 1
ALIGNMENT = 64
DATA_OFFSET = 128  # the data is always the first record
LONG_ITEM = 128  # rows from which an item's moments are stored; shorter items are as quick to scan
INDEX_RECORD = "shard/featcache.json"
MAX_INDEX_BYTES = 1 << 28
KEY = "S32"  # the dtype of a key or a digest: 128 bits as hexadecimal text

STORAGES = {
    "float16": "Half",
    "float32": "Float",
    "float64": "Double",
    "uint8": "Byte",
    "int8": "Char",
    "int16": "Short",
    "int32": "Int",
    "int64": "Long",
}


class Index(msgspec.Struct):
    """What a shard says about itself."""

    format: int
    fingerprint: str
    recipe: dict[str, Any]
    dtype: str
    shape: tuple[int, ...]  # of one row: () or (channels,)
    keys: list[str] = []  # one per item, or one for a whole block of table rows
    moments: list[int] = []  # per key, the byte offset of its moments, or -1
    facts: dict[str, list[Any]] = {}  # what was learned about the inputs, each with a value per key


class Shard:
    """A finished shard, with its index as arrays: a build holds those of all its shards."""

    def __init__(self, name: str, size: int, index: Index, offsets: np.ndarray) -> None:
        self.name, self.size = name, size  # the name is the checksum of the whole file, plus ".pt"
        self.format, self.fingerprint, self.recipe = index.format, index.fingerprint, index.recipe
        self.dtype, self.shape = index.dtype, index.shape
        self.offsets = offsets  # of the items along time, n + 1 of them
        self.keys, self.moments = np.array(index.keys, KEY), np.array(index.moments, np.int64)
        self.facts = {name: np.array(values) for name, values in index.facts.items()}

    @property
    def row_bytes(self) -> int:
        return np.empty((1, *self.shape), self.dtype).nbytes


class ShardWriter:
    """Streams items into a scratch file. The file is append-only, so its checksum is known when it ends."""

    def __init__(
        self, scratch: Path, fingerprint: str, recipe: dict[str, Any], dtype: str, shape: tuple[int, ...]
    ) -> None:
        self.index = Index(FORMAT, fingerprint, recipe, dtype, shape)
        self._path = scratch / f"{uuid.uuid4().hex}.part"
        self._file = io.BufferedWriter(io.FileIO(self._path, "w"), 1 << 20)
        self._hash = xxhash.xxh3_128()
        self._size = self._crc = 0
        self._directory: list[bytes] = []
        self._lengths: Any = []
        self._moments: list[np.ndarray] = []
        self._begin("shard/data/0")

    def add(self, key: str, blocks: Iterable[np.ndarray], facts: dict[str, Any]) -> None:
        """Append one item, given in blocks along time. If `blocks` raises, the shard is left as it was."""
        before = self._size, self._crc, self._hash.copy()
        length, moments, held = 0, [], []
        try:
            for block in blocks:
                self._write(block)
                length += len(block)
                held.append(block)
                while length >= LONG_ITEM and held:
                    moments.append(summarise(held.pop()))
        except Exception:
            self._size, self._crc, self._hash = before
            self._file.seek(self._size)
            self._file.truncate()
            raise
        self._lengths.append(length)
        self._note(key, facts, len(self._moments) if moments else -1)
        if moments:
            self._moments.append(merge(np.stack(moments)) if moments[1:] else moments[0])

    def fill(self, key: str, data: np.ndarray, lengths: np.ndarray) -> None:
        """Write all the shard's items at once, under one key."""
        self._write(data)
        self._lengths = lengths
        self._note(key, {}, -1)

    def _note(self, key: str, facts: dict[str, Any], moments: int) -> None:
        self.index.keys.append(key)
        for name, value in facts.items():
            self.index.facts.setdefault(name, []).append(value)
        self.index.moments.append(moments)

    def finish(self, folder: Path) -> Shard:
        """Complete the file and rename it into `folder`."""
        index, offsets = self.index, np.cumsum(np.append(0, self._lengths), dtype=np.int64)
        self._end()
        self._record("shard/data/1", offsets)
        start = self._record("shard/moments", b"".join(part.tobytes() for part in self._moments))
        index.moments = [start + at * self._moments[0].nbytes if at >= 0 else -1 for at in index.moments]
        self._record("shard/data.pkl", _pickled_tensors(index.dtype, (int(offsets[-1]), *index.shape), len(offsets)))
        self._record("shard/byteorder", b"little")
        self._record("shard/version", b"3\n")
        self._record(INDEX_RECORD, msgspec.json.encode(index))
        self._write(_end_of_archive(self._directory, self._size))
        self._file.close()
        name = f"{self._hash.hexdigest()}.pt"
        os.replace(self._path, folder / name)
        return Shard(name, self._size, index, offsets)

    def close(self) -> None:
        """Let go of an unfinished file, without flushing to a disk that may be full."""
        self._file.raw.close()

    # `zipfile` would seek back to patch each header, and its CRC alone costs a fifth of a WAV build.

    def _write(self, data: Any) -> None:
        if len(data):
            self._size += self._file.write(data)
            self._hash.update(data)
            self._crc = crc32(data, self._crc)

    def _begin(self, name: str) -> None:
        self._name, self._header = name.encode(), self._size
        padding = -(self._size + 30 + len(name) + 20 + 4) % ALIGNMENT
        extra = struct.pack("<HHQQ2sH", 1, 16, 0, 0, b"FB", padding) + bytes(padding)
        self._write(b"PK\3\4" + _entry(0, self._name, extra) + self._name + extra)
        self._start, self._crc = self._size, 0

    def _end(self) -> None:
        size, crc = self._size - self._start, self._crc
        self._write(struct.pack("<4sIQQ", b"PK\7\10", crc, size, size))
        extra = struct.pack("<HHQQQ", 1, 24, size, size, self._header)
        tail = struct.pack("<HHHII", 0, 0, 0, 0, 0xFFFFFFFF)
        self._directory.append(b"PK\1\2\55\0" + _entry(crc, self._name, extra) + tail + self._name + extra)

    def _record(self, name: str, data: Any) -> int:
        self._begin(name)
        self._write(data)
        self._end()
        return self._start


def _entry(crc: int, name: bytes, extra: bytes) -> bytes:
    """The part that local and central zip headers share: zip64, sizes after the data, stored, dated 1980-01-01."""
    return struct.pack("<HHHHHIIIHH", 45, 8, 0, 0, 33, crc, 0xFFFFFFFF, 0xFFFFFFFF, len(name), len(extra))


def _end_of_archive(directory: list[bytes], start: int) -> bytes:
    listing, entries = b"".join(directory), len(directory)
    return (
        listing
        + struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, 45, 45, 0, 0, entries, entries, len(listing), start)
        + struct.pack("<4sIQI", b"PK\6\7", 0, start + len(listing), 1)
        + struct.pack("<4sHHHHIIH", b"PK\5\6", 0, 0, entries, entries, len(listing), min(start, 0xFFFFFFFF), 0)
    )


def _pickled_tensors(dtype: str, shape: tuple[int, ...], offsets: int) -> bytes:
    """The pickle that `torch.save({"data": ..., "offsets": ...})` would write."""

    def plain(*values: object) -> bytes:
        return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)

    def tensor(record: str, dtype: str, shape: tuple[int, ...]) -> bytes:
        storage = b"(" + plain("storage") + f"ctorch\n{STORAGES[dtype]}Storage\n".encode()
        storage += plain(record, "cpu", int(np.prod(shape))) + pickle.TUPLE + pickle.BINPERSID
        hooks = b"ccollections\nOrderedDict\n" + pickle.EMPTY_TUPLE + pickle.REDUCE
        arguments = storage + plain(0, shape, (*shape[1:], 1), False) + hooks
        return b"ctorch._utils\n_rebuild_tensor_v2\n(" + arguments + pickle.TUPLE + pickle.REDUCE

    entries = plain("data") + tensor("0", dtype, shape) + plain("offsets") + tensor("1", "int64", (offsets,))
    return b"\x80\2" + pickle.EMPTY_DICT + pickle.MARK + entries + pickle.SETITEMS + pickle.STOP


def read_shard(path: Path) -> Shard:
    """A shard's index and offsets. Reads no features and unpickles nothing."""
    try:
        with zipfile.ZipFile(path) as archive:
            records = [archive.getinfo(name) for name in (INDEX_RECORD, "shard/data/1")]
            if any(record.compress_type or record.file_size > MAX_INDEX_BYTES for record in records):
                raise KeyError
            text, offsets = map(archive.read, records)
        check_format(path, text)
        index = msgspec.json.decode(text, type=Index)
        return Shard(path.name, path.stat().st_size, index, np.frombuffer(offsets, np.int64))
    except KeyError:
        raise CacheError(
            f"{path} was not written by featcache, so it is left unopened. "
            "Give a cache folder, or a file from its shards folder."
        ) from None
    except (OSError, zipfile.BadZipFile, ValueError, EOFError, RuntimeError, msgspec.DecodeError) as error:
        raise CacheError(
            f"{path} is damaged, or is not a featcache shard ({error}). Building its cache again repairs a shard."
        ) from None


class _Versioned(msgspec.Struct):
    format: int


class NewerFormatError(CacheError):
    """The cache is whole, but a later featcache wrote it."""


def check_format(path: Path, text: bytes) -> None:
    found = msgspec.json.decode(text, type=_Versioned).format
    if found > FORMAT:
        raise NewerFormatError(f"{path} has format {found}; this featcache reads up to {FORMAT}. Upgrade featcache.")


def checksum(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with open(path, "rb", buffering=0) as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
