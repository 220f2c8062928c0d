"""Write in a cache: one writer at a time, and each file whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import xxhash

from featcache.errors import CacheError
from featcache.store.description import NAME, Description
from featcache.store.locks import writing
from featcache.store.shard import checksum

SCRATCH = "scratch"


class Writer:
    """The right to write in a cache, with a scratch folder that is made on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._scratch = folder / SCRATCH / uuid.uuid4().hex

    @property
    def scratch(self) -> Path:
        self._scratch.mkdir(parents=True, exist_ok=True)
        return self._scratch

    def put(self, name: str, parts: Sequence[Any]) -> bool:
        """Give a file this content, durably and in one step. Returns False if it had it already."""
        path = self.folder / name
        with suppress(FileNotFoundError):
            if path.stat().st_size == sum(map(len, parts)) and checksum(path) == _digest(parts):
                return False
        with open(part := self.scratch / name, "wb") as file:
            file.writelines(parts)
        flush(part)
        os.replace(part, path)
        flush(self.folder)
        return True

    def commit(self, description: Description, new_shards: list[str]) -> None:
        """Once its manifest is put."""
        for name in new_shards:
            flush(self.folder / "shards" / name)
        flush(self.folder / "shards")
        self.put(NAME, [msgspec.json.format(msgspec.json.encode(description), indent=1), b"\n"])


@contextmanager
def open_for_writing(cache: Path) -> Iterator[Writer]:
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with writing(cache):
            (cache / "shards").mkdir(exist_ok=True)
            shutil.rmtree(cache / SCRATCH, ignore_errors=True)  # what a killed build left half-written
            try:
                yield Writer(cache)
            finally:
                shutil.rmtree(cache / SCRATCH, ignore_errors=True)
    except OSError as error:
        raise CacheError(
            f"Cannot write to {cache}: {error.strerror or error}. Free some space or check the permissions, then run "
            "the same command again. The last committed cache and all finished shards are kept."
        ) from None


def arrow_parts(table: pa.Table) -> list[Any]:
    """The bytes of an Arrow file with one batch. The large parts are the table's own buffers, not copies."""

    class Parts(list[Any]):
        write, closed = list.append, False

    with pa.ipc.new_file(parts := Parts(), table.schema) as writer:
        writer.write_table(table.combine_chunks())
    return parts


def serialise(manifest: pa.Table, description: Description) -> list[Any]:
    """The manifest's bytes. Sets its name in `description`."""
    # With its shards named in it, `prune` can tell what a reader of an older manifest still needs.
    shards = " ".join(each.name for each in description.shards)
    parts = arrow_parts(manifest.replace_schema_metadata({"shards": shards}))
    description.manifest = f"manifest-{_digest(parts)}.arrow"
    return parts


def _digest(parts: Sequence[Any]) -> str:
    digest = xxhash.xxh3_128()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def flush(path: Path) -> None:
    """Have a file or folder survive a power cut."""
    with suppress(PermissionError):  # Windows cannot open a folder
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        except OSError:
            if not path.is_dir():  # some file systems cannot flush a folder
                raise
        finally:
            os.close(descriptor)
