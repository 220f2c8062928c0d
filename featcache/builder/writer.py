"""Write in a cache: one writer at a time, and each file whole or not at all."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import pyarrow as pa
import xxhash

from featcache.store.description import NAME, Description
from featcache.store.locks import writing
from featcache.store.replace import place_by_checksum, replace_file
from featcache.store.shard import checksum
from featcache.workers import markers

SCRATCH = "scratch"
CANNOT_FLUSH = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)

Parts = Sequence[bytes | pa.Buffer]  # The content of a file, in pieces that need not be joined in memory.


class Writer:
    """The right to write in a cache."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.shard_folder = folder / "shards"
        self._scratch = folder / SCRATCH / uuid.uuid4().hex
        self.follows_a_crash = any((folder / SCRATCH).glob(f"*/*{markers.SUFFIX}"))  # A build died in a task.

    @property
    def scratch(self) -> Path:
        """A folder for unfinished files. It is made on first use, so that a build with no work changes nothing."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self._scratch

    def put(self, name: str, parts: Parts) -> bool:
        """Give a file this content, durably and in one step. Return False if it had that content already."""
        path = self.folder / name
        with suppress(FileNotFoundError):
            if path.stat().st_size == sum(map(len, parts)) and checksum(path) == _digest(parts):
                return False
        unfinished = self.scratch / name
        with open(unfinished, "wb") as file:
            file.writelines(parts)
        flush(unfinished)
        if path.match("manifest-*.arrow"):
            place_by_checksum(unfinished, path)
        else:
            replace_file(unfinished, path)
        flush(self.folder)
        return True

    def commit(self, description: Description, unflushed_shards: list[str]) -> None:
        """Make a description the current one. Its manifest must have been written."""
        for name in unflushed_shards:
            flush(self.shard_folder / name)
        flush(self.shard_folder)
        self.put(NAME, [msgspec.json.format(msgspec.json.encode(description), indent=1), b"\n"])


@contextmanager
def open_for_writing(cache: Path) -> Iterator[Writer]:
    """Lock a cache folder, which is made if need be, and clear its scratch folder before and after."""
    cache.mkdir(parents=True, exist_ok=True)
    with writing(cache):
        writer = Writer(cache)
        writer.shard_folder.mkdir(exist_ok=True)
        shutil.rmtree(cache / SCRATCH, ignore_errors=True)  # A killed build leaves its unfinished files there.
        try:
            yield writer
        finally:
            shutil.rmtree(cache / SCRATCH, ignore_errors=True)


class _Collector:
    """A file that keeps what is written to it, without copying it."""

    closed = False

    def __init__(self) -> None:
        self.parts: list[bytes | pa.Buffer] = []
        self.write = self.parts.append


def arrow_parts(table: pa.Table) -> Parts:
    """Give the bytes of an Arrow file with one batch. The large parts are the table's own buffers."""
    collector = _Collector()
    with pa.ipc.new_file(collector, table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return collector.parts


def serialise(manifest: pa.Table, description: Description) -> Parts:
    """Give the manifest's bytes, and set its name in `description`."""
    # With its shards named in it, `prune` can tell what a reader of an older manifest still needs.
    shard_names = " ".join(entry.name for entry in description.shards)
    parts = arrow_parts(manifest.replace_schema_metadata({"shards": shard_names}))
    description.manifest = f"manifest-{_digest(parts)}.arrow"
    return parts


def _digest(parts: Parts) -> str:
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def flush(path: Path) -> None:
    """Have a file or folder survive a power cut, where the file system can promise that."""
    with suppress(PermissionError):  # Windows cannot open a folder.
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError as error:
            if not path.is_dir() and error.errno not in CANNOT_FLUSH:
                raise
        finally:
            os.close(descriptor)
