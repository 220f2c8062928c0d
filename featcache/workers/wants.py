"""What workers are asked for. A want is one field of one item; an errand is all the wants of one input."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import xxhash

from featcache.features.base import Input
from featcache.inputs.audio import Recording, Segment, as_segments
from featcache.inputs.files import Source, Stamp, located


def key_of(digest: str, segment: Segment | None) -> str:
    """Names an input by its content alone. With a recipe's fingerprint, it names a stored item."""
    return digest if segment is None else xxhash.xxh3_128_hexdigest(f"{digest} {segment}".encode())


Row = tuple[str, str, dict[str, Any]]  # an input from the item table: its name, its digest and its cells


class Errand(msgspec.Struct, gc=False):
    number: int
    name: str
    wants: list[tuple[int, str, Segment | None]]  # each one's number, recipe's fingerprint and part of the input
    path: str | None = None
    stamp: Stamp | None = None
    digest: str = ""  # of the content, once it is read
    cells: dict[str, Any] | None = None

    def inputs(self, scratch: Path | None) -> Iterator[tuple[int, str, str, Input]]:
        """Open the input once, and give it for each want, after the want's number, fingerprint and key."""
        if self.path is None:
            for number, fingerprint, _ in self.wants:
                yield number, fingerprint, self.digest, Input(self.name, given=self.cells)
            return
        with Source(self.path, self.name) as source:
            self.digest, recording = source.digest(), Recording(source, scratch)
            for number, fingerprint, segment in self.wants:
                yield number, fingerprint, key_of(self.digest, segment), Input(self.name, source, recording, segment)


@dataclass
class Wants:
    """Wants by column, which costs the parent no Python object for each. Those of one input are neighbours."""

    base: str  # what the names of files are relative to
    numbers: np.ndarray
    fingerprints: np.ndarray
    segments: np.ndarray  # [n, 2]; a start of NaN is the whole input
    inputs: np.ndarray  # their numbers
    origins: np.ndarray  # a file's name, or a `Row`
    stamps: np.ndarray  # [n, 4]

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, which: Any) -> "Wants":
        return Wants(self.base, *(getattr(self, column.name)[which] for column in fields(self)[1:]))

    def firsts(self) -> np.ndarray:
        """Where the wants of each input begin."""
        return np.flatnonzero(np.diff(self.inputs, prepend=-1))

    def errands(self) -> Iterator[Errand]:
        segments, cut = np.full(len(self), None), ~np.isnan(self.segments[:, 0])
        segments[cut] = np.fromiter(as_segments(self.segments[cut]), object)
        wants, firsts = list(zip(self.numbers.tolist(), self.fingerprints, segments)), self.firsts()
        ends, own = [*firsts[1:].tolist(), len(self)], self[firsts]
        for first, end, number, origin, stamp in zip(
            firsts.tolist(), ends, own.inputs.tolist(), own.origins, own.stamps.tolist()
        ):
            if isinstance(origin, tuple):
                yield Errand(number, origin[0], wants[first:end], None, None, *origin[1:])
            else:
                yield Errand(number, origin, wants[first:end], located(self.base, origin), tuple(stamp))
