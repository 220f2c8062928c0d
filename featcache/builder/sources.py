"""What a build knows of each source file: its stamp, and what was learned of it while it had that stamp."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from featcache.audio.recording import duration
from featcache.builder.existing import ExistingCache
from featcache.errors import DataError, UsageError
from featcache.items.model import Listing
from featcache.process import threads
from featcache.remote import is_url
from featcache.storage import NO_FILE, Source, Stamp
from featcache.storage.opener import Opener
from featcache.storage.references import Cell, Reference, Stored, Zipped
from featcache.store.shard import DECODERS, KEY
from featcache.store.sources import Seen, encode_sources

FILES_AT_ONCE = 1 << 14  # So many are turned into Python objects at a time.
CHANGE_TIME = 2  # Its place in a stamp.
UNCHECKED, READ_RIGHT, MISREAD = -1, 0, 1


class SourceFiles:
    """The files of a listing. Each array has a value for each file, in the order of their numbers."""

    def __init__(self, listing: Listing, existing: ExistingCache) -> None:
        self.locator = listing.locator
        self.names: list[str] = listing.files.to_pylist()
        self._members: dict[int, Reference] = {}  # By number, the sources that are not local files of their own.
        # A member has the stamp of its container.
        self.stamps: np.ndarray = np.fromiter(self._locate(), np.dtype((np.int64, 4)), len(self))
        self._sizes = self.stamps[:, 0].copy()
        self.ranks = np.arange(len(self))  # Each file's place in the order in which they are best read.
        self.bundles = np.full(len(self), -1)  # Sources that are decoded together share a number.
        if self._members:
            self._arrange_members()
        self.digests = np.zeros(len(self), KEY)  # Empty where the file has yet to be hashed.
        self.seconds = np.full(len(self), np.nan)
        self.decoder_checks = np.full(len(self), UNCHECKED, np.int8)  # How earlier decoders read the file.
        self.seen_before = np.zeros(len(self), bool)  # Whether the last build had a file at this path.
        seen = existing.sources()
        self.earlier_digests = np.array([file.digest for file in seen.values()], KEY)
        if seen:
            self._recall(seen, existing.trusts_stamps)
        _outwait_clock(int(self.stamps[self.digests == b"", CHANGE_TIME].max(initial=0)))

    def _locate(self) -> Iterator[Stamp]:
        for number, reference in enumerate(self.locator.locate_all(self.names)):
            if reference.member is not None or is_url(reference.location):
                self._members[number] = reference
            yield reference.stamp

    def _arrange_members(self) -> None:
        """Have each container read from its start to its end, where its first member is listed."""
        containers: dict[tuple[str, str], int] = {}
        row_groups: dict[tuple[int, int], int] = {}
        firsts = list(range(len(self)))
        starts = [0] * len(self)
        for number, reference in self._members.items():
            member = reference.member
            if isinstance(member, Stored | Zipped | Cell):
                column = member.column if isinstance(member, Cell) else ""
                firsts[number] = containers.setdefault((reference.location, column), number)
                starts[number] = member.start
            if isinstance(member, Cell):
                self.bundles[number] = row_groups.setdefault((firsts[number], member.group), number)
        self._sizes[list(self._members)] = [reference.size for reference in self._members.values()]
        self.ranks[np.lexsort([starts, firsts])] = np.arange(len(self))

    def _recall(self, seen: dict[str, Seen], trust_stamps: bool) -> None:
        """Take over what the last build learned of each file that has not been touched since."""
        for number, now in enumerate(zip(*self.stamps.T.tolist())):
            then = seen.get(self.path(number))
            if then is None:
                continue
            self.seen_before[number] = True
            if trust_stamps and then.stamp == now != NO_FILE and then.decoders == DECODERS:
                self.digests[number] = then.digest
                if then.seconds is not None:
                    self.seconds[number] = then.seconds
                if then.misread is not None:
                    self.decoder_checks[number] = then.misread

    def __len__(self) -> int:
        return len(self.names)

    def path(self, number: int) -> str:
        """Give the absolute form of a source's name."""
        return self.locator.path(self.names[number])

    def reference(self, number: int) -> Reference:
        """Give what it takes to open a source, here or in a worker."""
        return self._members.get(number) or Reference(self.path(number), tuple(self.stamps[number].tolist()))

    def sizes(self) -> np.ndarray:
        """Give each file's size when it was listed, or -1 where it was missing."""
        return self._sizes

    def digests_of(self, numbers: np.ndarray) -> np.ndarray:
        """Give the digests of these files. The number -1 stands for no file, whose digest is empty."""
        return np.append(self.digests, np.zeros(1, KEY))[numbers]

    def hash(self, numbers: np.ndarray) -> None:
        """Hash those of these files whose digest is not known."""
        self.learn(self.digests, numbers[self.digests[numbers] == b""], Source.digest)

    def measure(self, numbers: np.ndarray) -> None:
        """Find the duration of those of these recordings where it is not known."""
        self.learn(self.seconds, numbers[np.isnan(self.seconds[numbers])], duration)

    def learn(self, into: np.ndarray, numbers: np.ndarray, find: Callable[[Source], object]) -> None:
        """Look at some files ahead of the work, in threads. A bad one is left for its worker to name."""

        def look(part: np.ndarray) -> None:
            opener = Opener()
            references = [self.reference(number) for number in part.tolist()]
            opener.expect(references)
            for number, reference in zip(part.tolist(), references):
                with suppress(DataError), opener.open(reference, self.names[number]) as source:
                    into[number] = find(source)

        numbers = numbers[np.argsort(self.ranks[numbers])]
        parts = np.array_split(numbers, max(min(len(numbers), 64), len(numbers) // 256, 1))
        with threads() as pool:
            list(pool.map(look, parts))

    def encoded(self) -> list[bytes]:
        """Give the content of `sources.jsonl`, in parts."""
        hashed = np.flatnonzero((self.digests != b"") & (self.stamps[:, 0] >= 0))
        return [self._encode(part) for part in np.array_split(hashed, len(hashed) // FILES_AT_ONCE + 1)]

    def _encode(self, numbers: np.ndarray) -> bytes:
        known = (self.stamps, self.digests, self.seconds, self.decoder_checks)
        columns = [numbers, *(array[numbers] for array in known)]
        lines = []
        for number, file_stamp, digest, seconds, check in zip(*(column.tolist() for column in columns)):
            seconds = None if math.isnan(seconds) else seconds
            misread = None if check == UNCHECKED else check == MISREAD
            lines.append(Seen(self.path(number), file_stamp, digest.decode(), seconds, DECODERS, misread))
        return encode_sources(lines)


def refuse_unwritable_paths(listing: Listing) -> None:
    """Paths are sent to workers and stored as UTF-8. The listing has checked the names, but not their folder."""
    locator = listing.locator
    try:
        locator.base.encode()
    except UnicodeError:
        paths = (locator.path(name) for name in listing.files.to_pylist() if name not in locator.given)
        if listing.config.items.root or any(path.startswith(locator.base) for path in paths):
            shown = locator.base.encode(errors="backslashreplace").decode()
            raise UsageError(f"{shown} has a name that is not UTF-8. Rename it, or give a link to it.") from None


def files_in(*numbers: np.ndarray) -> np.ndarray:
    """Give each file number in these arrays once, leaving out the -1 that stands for none."""
    joined = np.concatenate([np.empty(0, np.int64), *numbers])
    return np.flatnonzero(np.bincount(joined[joined >= 0]))  # `np.unique` would have every build import `np.ma`.


def _outwait_clock(newest_ns: int) -> None:
    """Let the newest file's clock tick pass, so that any edit after we have read the file shows in its stamp."""
    tick = 2.0 if newest_ns % 10**9 == 0 else 0.02  # FAT counts in steps of two seconds.
    remaining = newest_ns / 1e9 + tick - time.time()
    time.sleep(min(max(remaining, 0), tick))
