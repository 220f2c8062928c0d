"""What the markers look at, and the rules that they share."""

import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

from featcache.config.items import SPLIT_WORDS
from featcache.errors import DataError
from featcache.items import globs
from featcache.items.folder import BaseFolder
from featcache.items.templates import ABSOLUTE
from featcache.items.texts import numbered_lines
from featcache.remote import is_url
from featcache.tables.block import Block, find_column
from featcache.tables.layout import Dialect
from featcache.tables.read import first_block

Values = dict[str, Any]  # What to put in place of the `$names` of a layout's config.

SAMPLED = 20  # A marker looks at so many lines, or files.
# The names that corpora give to these columns, the best first.
SYNONYMS = {
    "text": (
        "text",
        "sentence",
        "transcription",
        "transcript",
        "normalized_text",
        "text_normalized",
        "raw_text",
        "wrd",
    ),
    "speaker": ("speaker", "speaker_id", "client_id", "spk_id", "spk"),
}


def with_own_name(names: list[str], pattern: str) -> list[str]:
    """Give the names whose last part fits a regular expression, in any letter case."""
    fits = re.compile(pattern, re.IGNORECASE).fullmatch
    return [name for name in names if fits(name, name.rfind("/") + 1)]


@dataclass
class Corpus:
    """The input of a build that has no config.

    Attributes:
        folder: Its folder, or the one that holds it.
        names: Its files. If it has no recordings outside archives, the members of those are among them.
        recordings: Those of them that are recordings.
        places: The starts of the globs that lead to the recordings: "" for the folder itself, or else its archives.
        is_manifest: Whether the input was one file that is no archive.
        plain: The values of `files`, `pattern` and `labels` that it has as a plain folder.
    """

    folder: BaseFolder
    names: list[str]
    recordings: list[str]
    places: list[str]
    is_manifest: bool
    plain: Values

    def named(self, pattern: str) -> list[str]:
        """Give the files other than recordings whose own name fits a regular expression, in any letter case."""
        return with_own_name(self._other_names, pattern)

    @cached_property
    def _other_names(self) -> list[str]:
        recordings = set(self.recordings)
        return [name for name in self.names if name not in recordings]

    def lines(self, name: str) -> list[str]:
        """Give the first lines of a file, or none if it is no text."""
        with suppress(DataError), self.folder.open(name) as source:
            return [line for _, line in islice(numbered_lines(source), SAMPLED)]
        return []

    def sample(self, name: str) -> Block | None:
        """Give the first rows of a table."""
        with self.folder.open(name) as source:
            return first_block(source, Dialect())

    def root_of(self, manifest: str, paths: Iterable[str]) -> str | None:
        """Give the folder that some paths from a manifest are relative to, or None if none of them is found.

        A recipe writes paths from wherever it ran. That is the manifest's folder, one above it, or the working folder.
        """
        for path in paths:
            path = path.replace("\\", "/")
            if is_url(path):
                return self.folder.root
            if re.match(ABSOLUTE, path):
                if self.folder.has_file(path):
                    return self.folder.root
                continue
            for root in self._possible_roots(manifest):
                if self.folder.has_file(posixpath.join(root, path)):
                    return root
        return None

    def _possible_roots(self, manifest: str) -> Iterator[str]:
        path = self.folder.locator.path(manifest).replace(os.sep, "/")
        while "/" in path and not path.rpartition("/")[0].endswith(":/"):
            path = path.rpartition("/")[0]
            yield path + "/"
        yield working_folder()

    def globs(self, names: Iterable[str], root: str | None = None) -> list[str]:
        """Give a glob for each of these files, from `root` if it is not the corpus's own folder."""
        if root is not None and root != self.folder.root:
            names = (self.folder.locator.path(name).replace(os.sep, "/").removeprefix(root) for name in names)
        return [globs.escaped(name) for name in names]

    def by_split(self, names: list[str], root: str | None = None) -> list[str] | dict[str, list[str]]:
        """Give globs for some tables or archives, by split if any of their names has one. A lone input has none."""
        spelt = self.globs(names, root)
        splits = list(map(split_in, names))
        if not any(splits) or self.is_manifest:
            return spelt
        grouped: dict[str, list[str]] = {}
        for name, split, glob in zip(names, splits, spelt):
            grouped.setdefault(split or _own_split(name), []).append(glob)
        return grouped


def working_folder() -> str:
    """Give the working folder as a root."""
    return os.getcwd().replace(os.sep, "/").rstrip("/") + "/"


def split_in(name: str) -> str | None:
    """Give the split that a path names, as "train-clean-100/a.tar" does. The last such word counts."""
    for part in reversed(name.lower().split("/")):
        splits = [SPLIT_WORDS[word] for word in re.findall("[a-z]+", part) if word in SPLIT_WORDS]
        if splits:
            return "test" if splits[-2:] == ["test", "eval"] else splits[-1]
    return None


def _own_split(name: str) -> str:
    """Name the split of a file that has no usual one, after its name less any numbers, or else after its folder."""
    folder, file = posixpath.split(name)
    stem = re.sub(r"[-_.]?[0-9].*|\..*", "", file)
    is_telling = stem and stem not in ("wav", "segments")
    return stem if is_telling else posixpath.basename(folder) or "other"


def usual_names(columns: Collection[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Give the `rename` that calls a corpus's transcripts `text` and its speakers `speaker`.

    A column with the name of the field, or with one that is `taken`, becomes "original_" and its name.
    """
    taken = ["features", *taken]
    rename = {found: f"original_{name}" for name in taken if (found := find_column(name, list(columns)))}
    for usual, synonyms in SYNONYMS.items():
        found = next(filter(None, (find_column(name, list(columns)) for name in synonyms)), None)
        if found and found != usual and usual not in taken:
            rename[found] = usual
    return rename
