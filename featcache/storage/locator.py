"""From the name of a source to its reference.

A name goes on through a container as through a folder. "a.tar/x/y.flac" is a member of an archive, and
"b.parquet/audio.bytes/17/y.flac" is row 17 of a column, counted from 1; what follows the row is only for people.
"""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import xxhash

from featcache.errors import DataError
from featcache.remote import MissingError, Url, is_url, stat_all, without_secrets
from featcache.storage import HELD_BYTES, NO_FILE, Source, Stamp, located, stamp
from featcache.storage.archives import ARCHIVE_ENDING, Archive, is_archive, read_archive
from featcache.storage.downloads import Downloads
from featcache.storage.locations import ReadRange, range_reader, stamp_of_entry
from featcache.storage.opener import Opener
from featcache.storage.references import Given, Member, Output, Reference, Stored, Unreadable
from featcache.storage.tar import member_name
from featcache.storage.virtual import source_of_bytes

if TYPE_CHECKING:
    from featcache.storage.cells import ParquetCells

PARQUET_ENDING = r"\.(?:parquet|parq|pq)"
# Kaldi names a recording inside one of its archives by its first byte, as in "wav.ark:1234".
_CONTAINER_END = re.compile(rf"(?:{ARCHIVE_ENDING}|{PARQUET_ENDING})(?=/)|\.ark(?=:[0-9]{{1,18}}\Z)", re.IGNORECASE)
_CELL = re.compile(r"(?P<column>[^/]+)/(?P<row>[1-9][0-9]{0,17})(/.*)?", re.DOTALL)
NOT_ALLOWED = Unreadable("is a command, and commands are not run by default", "If you trust it, add --run-commands")


def _outermost(path: str) -> str:
    """Give the container that a path seems to lead into, or else the path itself."""
    ending = _CONTAINER_END.search(path)
    return path[: ending.end()] if ending else path


class Locator:
    """Finds sources by their names, which are relative to a folder or a URL. It lists each container once.

    Names and paths hold no passwords or tokens, since they are shown and stored. Only references do.
    """

    def __init__(self, base: str | os.PathLike[str], run_commands: bool = False, cache: Path | None = None) -> None:
        self.run_commands = run_commands
        self._downloads = Downloads(cache)
        self.given: dict[str, bytes] = {}  # By name, the sources that are in memory.
        self._whole_urls: dict[str, str] = {}  # By public name, the URLs that hold secrets.
        self._stamps: dict[str, Stamp] = {}  # Of remote objects and of containers, as they were first met.
        self._listings: dict[str, list[str]] = {}
        self._archives: dict[str, Archive] = {}
        self._parquet_files: dict[str, ParquetCells] = {}
        self.move_to(os.fspath(base))

    def move_to(self, base: str) -> None:
        """Take names as relative to this absolute path or URL from now on."""
        self._base_url = Url(base) if is_url(base) else None
        self.base = without_secrets(base).rstrip("/") + "/" if self._base_url else os.path.join(base, "")

    def public_name(self, name: str) -> str:
        """Give a name without its secrets, and remember them. URLs that differ only in those stay apart."""
        public = without_secrets(name)
        if public != name and self._whole_urls.setdefault(public, name) != name:
            public += "#" + xxhash.xxh3_64_hexdigest(name.encode())
            self._whole_urls[public] = name
        return public

    def path(self, name: str) -> str:
        """Give the absolute form of a name."""
        return name if is_url(name) else located(self.base, name)

    def locate(self, name: str) -> Reference:
        """Give a source's reference. One that is missing has the size -1."""
        if name in self.given:
            return Reference("", NO_FILE, Given(self.given[name]))
        path = self.path(name)
        whole_name = self._whole_urls.get(name, name)
        if whole_name.endswith("|") and not os.path.exists(path):
            folder = os.getcwd() if self._base_url else self.base
            output = Output(whole_name.removesuffix("|").strip())
            return Reference(folder, NO_FILE, output if self.run_commands else NOT_ALLOWED)
        if inside := self.split(path):
            location, rest = inside
            return Reference(self._address(location), self._stamps[location], self._member(location, rest))
        if not is_url(path):
            return Reference(path, stamp(path))
        found = self._stamp(path)
        return Reference(self._address(path), found, Unreadable("is missing", "Check it") if found == NO_FILE else None)

    def locate_all(self, names: Sequence[str]) -> Iterator[Reference]:
        """Give the references of many sources. Remote ones that no listing has shown are asked about together."""
        paths = (self.path(name) for name in names if self._base_url or "://" in name)
        objects = dict.fromkeys(map(_outermost, paths))
        unknown = [path for path in objects if is_url(path) and path not in self._stamps]
        entries = stat_all(Url(self._address(path)) for path in unknown)
        self._stamps.update(zip(unknown, map(stamp_of_entry, entries)))
        return map(self.locate, names)

    def split(self, path: str) -> tuple[str, str] | None:
        """Give the container that an absolute path leads into, and the rest of the path."""
        for ending in _CONTAINER_END.finditer(path):
            location = path[: ending.end()]
            if self._stamp(location) != NO_FILE:
                return location, path[ending.end() + 1 :]
        return None

    def objects_below(self, folder: str) -> list[str]:
        """Give the names of all objects below a URL that ends in a slash. No part of a bucket is listed twice."""
        for listed_folder, names in self._listings.items():
            if folder.startswith(listed_folder):
                start = folder.removeprefix(listed_folder)
                return [name.removeprefix(start) for name in names if name.startswith(start)]
        try:
            entries = Url(self._address(folder)).entries()
        except MissingError:
            entries = []
        for entry in entries:
            self._stamps.setdefault(folder + entry.name, stamp_of_entry(entry))
        self._listings[folder] = [entry.name for entry in entries]
        return self._listings[folder]

    def archive(self, location: str) -> Archive:
        """Give what the archive at this absolute path holds."""
        if location not in self._archives:
            self._archives[location] = self._read_archive(Reference(self._address(location), self._stamp(location)))
        return self._archives[location]

    def _read_archive(self, whole: Reference) -> Archive:
        if not is_url(whole.location):
            return read_archive(whole.location, whole.stamp)

        def download() -> bytes:
            members, cause, way_out = read_archive(whole.location, whole.stamp)
            return msgspec.msgpack.encode([list(map(os.fsencode, members)), list(members.values()), cause, way_out])

        index = self._downloads.get(whole, download, "index")
        names, members, cause, way_out = msgspec.msgpack.decode(
            index, type=tuple[list[bytes], list[Member], str | None, str]
        )
        return Archive(dict(zip(map(os.fsdecode, names), members)), cause, way_out)

    def open_all(self, names: Sequence[str]) -> Iterator[Callable[[], Source]]:
        """Give a function that opens each of these tables or sidecars, which a later build need not download again."""
        references = list(self.locate_all(names))
        opener = Opener()
        opener.expect(one for one in references if is_url(one.location) and not self._downloads.has(one))
        return (partial(self._open, opener, reference, name) for reference, name in zip(references, names))

    def _open(self, opener: Opener, reference: Reference, name: str) -> Source:
        def download() -> bytes:
            with opener.open(reference, name) as source:
                return source.read(0, source.size)

        if is_url(reference.location) and 0 <= reference.size <= HELD_BYTES:
            return source_of_bytes(name, self._downloads.get(reference, download))
        return opener.open(reference, name)

    def _range_reader(self, location: str) -> ReadRange:
        whole = Reference(self._address(location), self._stamp(location))
        read = range_reader(whole.location, whole.stamp)
        if not is_url(location):
            return read
        return lambda start, size: self._downloads.get(whole, partial(read, start, size), f"{start}+{size}")

    def kept_downloads(self) -> list[bytes]:
        """Give what to keep for the next build. That is nothing if a table has held a secret, which it would repeat."""
        return [] if self._whole_urls else self._downloads.encoded()

    def parquet(self, location: str) -> "ParquetCells":
        """Give the Parquet file at this absolute path."""
        from featcache.storage.cells import ParquetCells

        if location not in self._parquet_files:
            size = self._stamp(location)[0]
            self._parquet_files[location] = ParquetCells(location, size, self._range_reader(location))
        return self._parquet_files[location]

    def _address(self, path: str) -> str:
        """Give what to ask a server for: the URL with its secrets, and with odd characters escaped."""
        if path in self._whole_urls:
            return self._whole_urls[path]
        if self._base_url and path.startswith(self.base):
            return (self._base_url / path.removeprefix(self.base)).text
        return path

    def _stamp(self, path: str) -> Stamp:
        """Give the stamp of a container or a remote object, or `NO_FILE` if it is a folder or missing."""
        if path not in self._stamps:
            if not is_url(path):
                self._stamps[path] = stamp(path) if os.path.isfile(path) else NO_FILE
            elif path.startswith(tuple(self._listings)) and "/../" not in path and "/./" not in path:
                self._stamps[path] = NO_FILE
            else:
                self._stamps[path] = stamp_of_entry(stat_all([Url(self._address(path))])[0])
        return self._stamps[path]

    def _member(self, location: str, name: str) -> Member:
        member: Member | None
        if location in self._archives or is_archive(location):
            archive = self.archive(location)
            member = archive.members.get(name) or archive.members.get(member_name(name))
            if member is None and archive.cause:
                return Unreadable(f"cannot be read, since its archive {archive.cause}", archive.way_out)
        elif location.lower().endswith(".ark"):
            member = self._wav_at(location, int(name))
        else:
            place = _CELL.fullmatch(name)
            member = self.parquet(location).cell(place["column"], int(place["row"]) - 1) if place else None
        return member or Unreadable("is missing", f"Check what {location} holds")

    def _wav_at(self, location: str, start: int) -> Member:
        try:
            header = self._range_reader(location)(start, 8)
        except DataError:
            header = b""
        if not header.startswith(b"RIFF"):
            return Unreadable("cannot be read as the start of a WAV recording", f"Check the offset and {location}")
        return Stored(start, 8 + int.from_bytes(header[4:], "little"))
