"""What a cache folder already holds: its last commit, its finished shards and the hashes of its sources."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from featcache.errors import CacheError, UsageError, some
from featcache.store.cache import open_manifest
from featcache.store.description import Description, load_description
from featcache.store.locks import LOCK
from featcache.store.shard import NewerFormatError, Shard, checksum, read_shard
from featcache.store.sources import SOURCES, Seen, load_sources

ABSENT = "absent.arrow"


class Last(NamedTuple):
    description: Description | None = None
    manifest: pa.Table | None = None
    absent: pa.Table | None = None  # the splits of items that earlier commits had


def last_commit(cache: Path) -> Last:
    """As much of the last commit as is whole. Refuses a folder that holds anything but a cache."""
    if not cache.exists():
        return Last()
    if not cache.is_dir():
        raise UsageError(f"{cache} is a file. Give a new or empty folder as the output.")
    description = None
    try:
        description = load_description(cache)
    except NewerFormatError:
        raise
    except (CacheError, UsageError):
        names = [name for name in os.listdir(cache) if name not in (".DS_Store", "lost+found")]
        if names and LOCK not in names:
            raise UsageError(
                f"{cache} holds other files ({some(sorted(names))}). Give a new or empty folder."
            ) from None
    with suppress(OSError, CacheError):
        if description and description.manifest == f"manifest-{checksum(cache / description.manifest)}.arrow":
            return Last(description, open_manifest(cache / description.manifest, leased=False), _absent(cache))
    return Last(description)


def _absent(cache: Path) -> pa.Table | None:
    with suppress(OSError, pa.ArrowException):
        return pa.ipc.open_file((cache / ABSENT).read_bytes()).read_all()
    return None


def remembered_sources(cache: Path) -> dict[str, Seen]:
    # Windows reports no time of last change, so there an edit could keep a file's whole stamp.
    return {} if sys.platform == "win32" else load_sources(cache)


class Stock:
    """The whole shards in a cache, committed or not.

    A committed shard is trusted unless it changed after the last build ended; `inspect --verify` touches the damaged
    ones to that end. Any other shard is checked against the checksum that is its name.
    """

    def __init__(self, cache: Path, last: Last) -> None:
        self.folder, self.last = cache / "shards", last
        self.committed = {entry.name: entry.size for entry in last.description.shards} if last.description else {}
        self.damaged: list[str] = []
        self.rechecked = False
        self._ended = (cache / SOURCES).stat().st_mtime_ns if (cache / SOURCES).exists() else 0

    def is_whole(self, name: str) -> bool:
        found = (self.folder / name).stat()
        changed = max(found.st_ctime_ns, found.st_mtime_ns)
        if self.committed.get(name) == found.st_size and changed < self._ended:
            return True
        self.rechecked |= name in self.committed and changed > self._ended
        return name == f"{checksum(self.folder / name)}.pt"

    def shards(self, fingerprints: set[str]) -> list[Shard]:
        """The whole shards of these recipes, committed ones first."""
        names = {name for name in os.listdir(self.folder) if name.endswith(".pt")} if self.folder.is_dir() else set()
        shards = []
        for name in sorted(names | set(self.committed), key=lambda name: (name not in self.committed, name)):
            with suppress(CacheError, OSError):
                shard = read_shard(self.folder / name)
                if shard.index.fingerprint not in fingerprints:
                    continue
                if self.is_whole(name):
                    shards.append(shard)
                    continue
            self.damaged += [name] * (name in self.committed)
        return shards
