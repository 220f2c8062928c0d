"""Find source files, and read each with its content hash."""

import fnmatch
import io
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import xxhash

from featcache.errors import DataError

IN_MEMORY = 1 << 25  # bytes up to which a file is read in one go
MAX_CHOICES = 1000  # that the braces in a glob expand to

Stamp = tuple[int, int, int, int]


def stamp(path: str) -> Stamp | None:
    """What changes whenever a file does: size, modification and change times, and inode. None if it is missing."""
    try:
        found = os.stat(path)
    except (OSError, ValueError):
        return None
    return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino & (2**63 - 1)


def find(glob: str, base: Path) -> list[str]:
    """The files that match, spelt like the glob and sorted.

    Unlike the `glob` module, this reports a folder that cannot be read, survives looping links, takes
    `{a,b}` and ignores the letter case of the extension. Hidden files and folders are left out.
    """
    glob = os.path.expanduser(glob).replace(os.sep, "/").removeprefix("./")
    if os.path.isfile(base / glob):
        return [glob]
    root = fixed_folder(glob, base)
    parts = [part for part in glob[len(root) :].split("/") if part]
    parts += ["*"] * (parts[-1:] == ["**"])
    if not parts or not os.path.isdir(base / root):
        return []
    try:
        return sorted(dict.fromkeys(_walk(str(base), root, parts, frozenset())))
    except OSError as error:
        raise DataError(f"{error.filename} cannot be listed: {error.strerror}. Fix that, or narrow the glob.") from None


def fixed_folder(glob: str, base: Path) -> str:
    """The start of a glob that names one folder, with its closing slash."""
    root = ""
    for part in glob.split("/")[:-1]:
        if re.search(r"[*?\[{]", part) and not os.path.isdir(base / (root + part)):
            break
        root += part + "/"
    return root


def _walk(base: str, folder: str, parts: list[str], above: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(os.path.join(base, folder))
    if real in above:
        return
    with os.scandir(real) as listing:
        entries = [(entry.name, entry.is_dir()) for entry in listing if entry.name[0] != "."]
    deep = parts[0] == "**"
    part, *rest = parts[deep:]
    matches = _matcher(part, last=not rest)
    for name, is_folder in entries:
        if is_folder and deep:
            yield from _walk(base, f"{folder}{name}/", parts, above | {real})
        if is_folder and rest and matches(name):
            yield from _walk(base, f"{folder}{name}/", rest, above | {real})
        elif not is_folder and not rest and matches(name):
            yield folder + name


def _matcher(part: str, last: bool) -> Callable[[str], object]:
    forms = [part]
    while len(forms) < MAX_CHOICES and (choices := re.search(r"\{([^{}]*,[^{}]*)\}", forms[0])):
        forms = [form.replace(choices[0], choice, 1) for form in forms for choice in choices[1].split(",")]
    if last:
        forms = [re.sub(r"(?<=\.)\w+$", lambda m: "".join(f"[{c.lower()}{c.upper()}]" for c in m[0]), f) for f in forms]
    return re.compile("|".join(map(fnmatch.translate, forms))).match


class Source:
    """An open source file. A small one is read once, and both hashed and decoded from memory."""

    def __init__(self, path: str, name: str | None = None) -> None:
        self.path, self.name = path, name or path
        with self.reading():
            if not os.path.isfile(path):
                raise self.error("is not a file" if os.path.exists(path) else "is missing", f"Check {path}")
            self._file = open(path, "rb", buffering=0)  # noqa: SIM115
            self.size = os.fstat(self._file.fileno()).st_size
            self.data = self._file.readall() if self.size <= IN_MEMORY else None

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def error(self, cause: str, way_out: str = "Replace the file") -> DataError:
        return DataError(f"{self.name} {cause}. {way_out}.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Blame this file for an OSError. Nothing may be written inside: a full disk is not bad data."""
        try:
            yield
        except OSError as error:
            raise self.error(f"cannot be read: {error.strerror or error}", "Check the file") from None

    def read(self, start: int, size: int) -> bytes:
        if self.data is not None:
            return self.data[start : start + size]
        with self.reading():
            self._file.seek(start)
            return self._file.read(size)

    def view(self, start: int, size: int) -> memoryview:
        """Like `read`, without a copy."""
        return memoryview(self.read(start, size)) if self.data is None else memoryview(self.data)[start : start + size]

    def open(self) -> BinaryIO:
        return io.BytesIO(self.data) if self.data is not None else open(self.path, "rb")  # noqa: SIM115

    @cached_property
    def digest(self) -> str:
        digest = xxhash.xxh3_128()
        for start in range(0, self.size, 1 << 22):
            digest.update(self.view(start, 1 << 22))
        return digest.hexdigest()
