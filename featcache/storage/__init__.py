"""Read a source file, hash its content, and tell whether it has changed.

A source is a file, an object at a URL, a member of an archive, a cell of a Parquet file or the output of a command.
`locator` turns its name into a `references.Reference`, and `opener` turns that into a `Source`, which is all that
decoders see. Workers import this package, so only `cells` may import pyarrow. `items.globs` finds the names.
"""

import errno
import io
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from stat import S_ISREG
from typing import BinaryIO, Self

import xxhash

from featcache.errors import DataError

IN_MEMORY = 1 << 22  # A file of up to this many bytes is read in one go. Fresh memory for a larger one costs more.
HELD_BYTES = 1 << 25  # A source without a file of its own is held in memory up to this size.
HASH_BLOCK = 1 << 22  # A larger file is hashed this many bytes at a time.
# A file is opened without blocking, since a named pipe would wait for its writer.
OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
INT64_MASK = 2**63 - 1

Stamp = tuple[int, int, int, int]  # A file's size, modification time, change time and inode.
NO_FILE: Stamp = (-1, 0, 0, 0)


def is_shortage(error: BaseException) -> bool:
    """Tell whether an error means that descriptors or memory ran out, which is no fault of the file at hand."""
    return isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM)


def stamp(path: str) -> Stamp:
    """Give the numbers that change whenever a file does, or `NO_FILE`."""
    try:
        status = os.stat(path)
    except (OSError, ValueError) as error:
        if is_shortage(error):
            raise
        return NO_FILE
    # Stamps are kept as int64. Windows has larger inodes, and reports a time that was never set as the year 1601.
    return status.st_size, status.st_mtime_ns & INT64_MASK, status.st_ctime_ns & INT64_MASK, status.st_ino & INT64_MASK


def same_file(stamp_then: Sequence[int], stamp_now: Sequence[int]) -> bool:
    """Tell whether a file shows no sign of having been written between two stamps.

    Inode numbers do not count, since exFAT and some network file systems hand out new ones at any time. But only the
    inode tells apart two files of one size that were written in the same clock tick, as when their folders swap names.
    So where a mismatch costs no more than hashing the file again, compare whole stamps with `==`.
    """
    return tuple(stamp_then[:3]) == tuple(stamp_now[:3])


def located(base: str, name: str) -> str:
    """Do what `os.path.join` does, but quicker. `base` ends in a separator, and `name` has forward slashes."""
    is_absolute = name[:1] == "/" or name[1:3] == ":/"
    return name if is_absolute else base + name


class Source:
    """An open source file. A small one is read once, and both hashed and decoded from memory.

    Whatever is wrong with the file is raised as a `DataError` that names it. A shortage of descriptors or memory
    stays an `OSError`.
    """

    is_file = True  # Whether it has a `path` without being copied.

    def __init__(self, path: str, name: str | None = None) -> None:
        self._path = path
        self.name = name or path  # This is what messages call the file.
        self.size = 0
        self.data: bytes | None = None  # This is the whole content, if the file is small.
        self._file: BinaryIO | None = None  # This is open in place of `data`.
        try:
            self._load()
        except (OSError, ValueError) as error:
            if is_shortage(error):
                raise
            raise self._unreadable(error) from None

    def _load(self) -> None:
        """Read a small file whole, or else leave it open. A file object would cost a small one more than its bytes."""
        descriptor = os.open(self._path, OPEN_FLAGS)
        try:
            status = os.fstat(descriptor)
            self.size = status.st_size
            if S_ISREG(status.st_mode) and self.size <= IN_MEMORY:
                content = os.read(descriptor, self.size)
                if len(content) == self.size:
                    self.data = content
                    return
            self._file = open(self._path, "rb", opener=lambda *_: os.dup(descriptor))  # noqa: SIM115
        finally:
            os.close(descriptor)

    @property
    def path(self) -> str:
        """The path of a file with this content, for a library that takes nothing else."""
        return self._path

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the file."""
        if self._file:
            self._file.close()

    def error(self, cause: str, way_out: str = "Replace the file") -> DataError:
        """Make an error that names this file. `cause` goes on from its name, as "is empty" does."""
        return DataError(f"{self.name} {cause}. {way_out}.")

    def _unreadable(self, error: Exception) -> DataError:
        way_out = f"Check {self._path}"
        if isinstance(error, FileNotFoundError):
            return self.error("is missing", way_out)
        reason = getattr(error, "strerror", None) or error
        return self.error(f"cannot be read: {reason}", way_out)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blame this file for an `OSError`. Nothing may be written inside, since a full disk is not bad data."""
        try:
            yield
        except OSError as error:
            if is_shortage(error):
                raise
            raise self._unreadable(error) from None

    def read(self, start: int, size: int) -> bytes:
        """Give `size` bytes from `start` on, or fewer where the file ends."""
        if self.data is not None:
            return self.data[start : start + size]
        assert self._file
        with self.reading():
            self._file.seek(start)
            return self._file.read(max(size, 0))

    def view(self, start: int, size: int) -> memoryview:
        """Do what `read` does, without a copy where the file is in memory."""
        if self.data is not None:
            return memoryview(self.data)[start : start + size]
        return memoryview(self.read(start, size))

    def open(self) -> BinaryIO:
        """Give a file object with a position of its own, for a library to read. The caller closes it."""
        if self.data is not None:
            return io.BytesIO(self.data)
        with self.reading():
            return open(self.path, "rb")

    def digest(self) -> str:
        """Hash the content.

        Features are stored under this hash, so it must stay as released caches have it.
        """
        is_mp4 = self.read(4, 4) == b"ftyp"
        seed = 1 if is_mp4 else 0  # The first release stored MP4 files with their end padding, under the seed 0.
        if self.data is not None:
            return xxhash.xxh3_128_hexdigest(self.data, seed)
        digest = xxhash.xxh3_128(seed=seed)
        for start in range(0, self.size, HASH_BLOCK):
            digest.update(self.read(start, HASH_BLOCK))
        return digest.hexdigest()
