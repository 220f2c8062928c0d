"""Write a file that `torch.load` reads, without torch: a zip archive of raw records, with a pickle that names them."""

import io
import math
import pickle
import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xxhash
from zlib_ng.zlib_ng import crc32

ALIGNMENT = 64  # Each record begins at a multiple of this, as torch needs for mapping it.
BUFFER_BYTES = 1 << 18  # Short items share a system call. Long ones pass the buffer by, and so are copied less.
LOCAL_HEADER_BYTES = 30
ZIP64_VERSION = 45
SIZES_FOLLOW_DATA = 8  # A flag of a zip entry.
FIRST_OF_1980 = 33  # The earliest date that a zip entry can have.
SEE_ZIP64 = 0xFFFFFFFF  # It stands where the true size or offset is in the zip64 field.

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


class Bookmark(NamedTuple):
    """A place in the open record that a `ZipStream` can go back to."""

    size: int
    crc: int
    checksum: xxhash.xxh3_128


class ZipStream:
    """An uncompressed zip64 file that is only ever appended to, so that its checksum is known when it ends.

    `zipfile` would seek back to patch each header, and its CRC alone costs a fifth of a WAV build.
    """

    def __init__(self, path: Path) -> None:
        self.size = 0
        self._file = io.BufferedWriter(io.FileIO(path, "w"), BUFFER_BYTES)
        self._checksum = xxhash.xxh3_128()
        self._directory: list[bytes] = []
        # These describe the open record.
        self._name = b""
        self._header_start = 0
        self._data_start = 0
        self._crc = 0

    def begin_record(self, name: str) -> None:
        """Open a record, whose data the next calls of `write` give."""
        self._name = name.encode()
        self._header_start = self.size
        zip64_field = struct.pack("<HHQQ", 1, 16, 0, 0)
        unpadded_end = self.size + LOCAL_HEADER_BYTES + len(self._name) + len(zip64_field) + 4
        padding = -unpadded_end % ALIGNMENT
        extra = zip64_field + struct.pack("<2sH", b"FB", padding) + bytes(padding)
        self.write(b"PK\3\4" + _entry(0, self._name, extra) + self._name + extra)
        self._data_start = self.size
        self._crc = 0

    def write(self, data: bytes | np.ndarray) -> None:
        """Append bytes, or a contiguous array."""
        if len(data):
            self.size += self._file.write(data)  # type: ignore[arg-type]
            self._checksum.update(data)  # type: ignore[arg-type]
            self._crc = crc32(data, self._crc)

    def end_record(self) -> None:
        """Close the open record."""
        size = self.size - self._data_start
        crc = self._crc
        self.write(struct.pack("<4sIQQ", b"PK\7\10", crc, size, size))
        extra = struct.pack("<HHQQQ", 1, 24, size, size, self._header_start)
        head = b"PK\1\2" + struct.pack("<H", ZIP64_VERSION) + _entry(crc, self._name, extra)
        no_attributes = struct.pack("<HHHII", 0, 0, 0, 0, SEE_ZIP64)
        self._directory.append(head + no_attributes + self._name + extra)

    def add_record(self, name: str, data: bytes | np.ndarray) -> None:
        """Write a whole record."""
        self.begin_record(name)
        self.write(data)
        self.end_record()

    def bookmark(self) -> Bookmark:
        """Note where the file ends now."""
        return Bookmark(self.size, self._crc, self._checksum.copy())

    def go_back(self, bookmark: Bookmark) -> None:
        """Take back all that was written since the bookmark."""
        self.size, self._crc, self._checksum = bookmark
        self._file.seek(self.size)
        self._file.truncate()

    def finish(self) -> str:
        """Write the directory, close the file and give its checksum."""
        directory = b"".join(self._directory)
        start = self.size
        entries = len(self._directory)
        versions = (ZIP64_VERSION, ZIP64_VERSION)
        self.write(directory)
        self.write(struct.pack("<4sQHHIIQQQQ", b"PK\6\6", 44, *versions, 0, 0, entries, entries, len(directory), start))
        self.write(struct.pack("<4sIQI", b"PK\6\7", 0, start + len(directory), 1))
        self.write(
            struct.pack("<4sHHHHIIH", b"PK\5\6", 0, 0, entries, entries, len(directory), min(start, SEE_ZIP64), 0)
        )
        self._file.close()
        return self._checksum.hexdigest()

    def abandon(self) -> None:
        """Let go of the file, without flushing to a disk that may be full."""
        self._file.raw.close()


def _entry(crc: int, name: bytes, extra: bytes) -> bytes:
    """Give the part that a record's header shares with its entry in the directory."""
    method = time = 0  # It is stored uncompressed, at midnight.
    start = struct.pack("<HHHHH", ZIP64_VERSION, SIZES_FOLLOW_DATA, method, time, FIRST_OF_1980)
    return start + struct.pack("<IIIHH", crc, SEE_ZIP64, SEE_ZIP64, len(name), len(extra))


def pickled_tensors(tensors: dict[str, tuple[str, tuple[int, ...]]]) -> bytes:
    """Give the pickle that `torch.save` would write for a dict of tensors, from each one's dtype and shape.

    The values of the n-th tensor belong in the record `data/n`.
    """
    entries = b""
    for number, (name, (dtype, shape)) in enumerate(tensors.items()):
        entries += _pickled(name) + _pickled_tensor(str(number), dtype, shape)
    return pickle.PROTO + b"\2" + pickle.EMPTY_DICT + pickle.MARK + entries + pickle.SETITEMS + pickle.STOP


def _pickled_tensor(record: str, dtype: str, shape: tuple[int, ...]) -> bytes:
    storage_type = _pickled_name("torch", f"{STORAGES[dtype]}Storage")
    storage_id = pickle.MARK + _pickled("storage") + storage_type + _pickled(record, "cpu", math.prod(shape))
    storage = storage_id + pickle.TUPLE + pickle.BINPERSID
    strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    no_hooks = _pickled_name("collections", "OrderedDict") + pickle.EMPTY_TUPLE + pickle.REDUCE
    arguments = pickle.MARK + storage + _pickled(0, shape, strides, False) + no_hooks + pickle.TUPLE
    return _pickled_name("torch._utils", "_rebuild_tensor_v2") + arguments + pickle.REDUCE


def _pickled(*values: object) -> bytes:
    """Pickle plain values one after another, without the opening and closing codes of each."""
    return b"".join(pickle.dumps(value, 2)[2:-1] for value in values)


def _pickled_name(module: str, name: str) -> bytes:
    return pickle.GLOBAL + f"{module}\n{name}\n".encode()
