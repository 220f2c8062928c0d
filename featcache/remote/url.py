"""`Url`: a remote object or folder, used much like a `Path`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeGuard
from urllib.parse import quote

from featcache.errors import UsageError
from featcache.remote.attempts import WEB_SCHEMES, attempt
from featcache.remote.client import Client, Entry, MissingError
from featcache.remote.secrets import without_secrets

SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")  # A single letter is a drive of Windows.
URL_AS_PATH = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):[/\\](?!/)")
PART_BYTES = 1 << 23  # A large object is fetched in parts of this size, so that an error costs only one of them.


def is_url(location: object) -> TypeGuard[str]:
    """Tell whether a location that a user gave is a URL instead of a path."""
    return isinstance(location, str) and "://" in location and SCHEME.match(location) is not None


def refuse_url_as_path(location: str | os.PathLike[str]) -> None:
    """Refuse a URL that was made a `Path`, which drops one of its slashes."""
    found = URL_AS_PATH.match(os.fspath(location))
    if found and not os.path.exists(location):
        raise UsageError(f"A Path cannot hold a URL: it turns {found[1]}:// into {found[0]}. Give it as a string.")


@dataclass(frozen=True, init=False, repr=False)
class Url:
    """A remote object or folder. `text` is the whole URL, and `str()` gives it without secrets.

    A request that fails raises a `RemoteError`, and a `MissingError` where the object is not there.
    """

    text: str

    def __init__(self, location: "str | Url") -> None:
        object.__setattr__(self, "text", location.text if isinstance(location, Url) else location)

    def __str__(self) -> str:
        return without_secrets(self.text)

    def __repr__(self) -> str:
        return f"Url({str(self)!r})"

    def __truediv__(self, name: str) -> "Url":
        path, query = self._split()
        return Url(f"{path}/{quote(name) if self.is_web else name}{query}")

    @property
    def name(self) -> str:
        """The last part of the path."""
        return str(self).rstrip("/").rpartition("/")[2]

    @property
    def parent(self) -> "Url":
        """The folder that holds this object."""
        path, query = self._split()
        return Url(path.rpartition("/")[0] + query)

    @property
    def is_web(self) -> bool:
        """Whether this is an address on a web server, which can neither list nor store files."""
        return self.text.partition("://")[0].lower() in WEB_SCHEMES

    def _split(self) -> tuple[str, str]:
        """Give the URL up to the end of its path, and its query. Only a web address has one."""
        path, mark, query = self.text.partition("?") if self.is_web else (self.text, "", "")
        return path.rstrip("/"), mark + query

    def stat(self) -> Entry:
        """Give the object's size and version."""
        return attempt(self.text, "read", lambda client: client.stat(self.text))._replace(name=self.name)

    def entries(self) -> list[Entry]:
        """Give the objects below this folder, sorted by their names from there. An empty folder is missing."""
        return sorted(attempt(self.text, "list", lambda client: client.entries(self.text)))

    def read(self, start: int = 0, size: int | None = None, total: int | None = None) -> bytes:
        """Give the whole object, or exactly `size` bytes from `start`. `total` is as in `read_into`."""
        if size is None:
            return attempt(self.text, "read", lambda client: client.read(self.text))[start:]
        content = bytearray(size)
        self.read_into(start, memoryview(content), total)
        return bytes(content)

    def read_into(self, start: int, into: memoryview, total: int | None = None) -> None:
        """Fill `into` with the bytes from `start`.

        `total` is the object's size, where that is known. It saves requests, and another size is a `ChangedError`.
        """

        def request(client: Client) -> None:
            count = client.read_into(self.text, start, into, total)
            if count != len(into):
                raise OSError(f"the reply ended after {count:,} of {len(into):,} bytes")

        attempt(self.text, "read", request)

    def parts(self, total: int) -> Iterator[memoryview]:
        """Read the object, whose size is `total`, from start to end. Each part is overwritten by the next."""
        buffer = memoryview(bytearray(min(total, PART_BYTES)))
        for start in range(0, total, PART_BYTES):
            part = buffer[: total - start]
            self.read_into(start, part, total)
            yield part

    def download(self, path: str | os.PathLike[str], total: int) -> None:
        """Save the object, whose size is `total`, as a file."""
        with open(path, "wb") as file:
            for part in self.parts(total):
                file.write(part)

    def write(self, content: bytes | memoryview) -> None:
        """Store the object. Call this outside the main thread, where Ctrl-C cannot leave it half written."""
        attempt(self.text, "write", lambda client: client.write(self.text, memoryview(content)))


def read_from_folder(location: str | Url, name: str) -> tuple[Url, bytes]:
    """Read the file that marks a cache, given its URL or its folder's. Give its URL and its content."""
    given = Url(location)
    file = given if given.name == name else given / name
    try:
        return file, file.read()
    except MissingError:
        raise UsageError(
            f"{file} does not exist. Check its bucket or host and its path, "
            f"or run `featcache copy CACHE {file.parent}`."
        ) from None
