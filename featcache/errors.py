"""The errors that users see, and helpers for wording messages."""

import sys
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class FeatcacheError(Exception):
    """The root of every featcache error. `status` is the command's exit status."""

    status = 1


class UsageError(FeatcacheError, ValueError):
    """A wrong argument or config."""

    status = 2


class DataError(FeatcacheError):
    """A source file or table that cannot be used as it is."""


class CacheError(FeatcacheError):
    """A cache that is damaged or cannot be written."""


class BuildError(DataError):
    """A build met bad items and committed nothing. `report.failed` lists them."""

    def __init__(self, message: str, report: Any = None) -> None:
        super().__init__(message)
        self.report = report


def unknown(what: str, name: object, known: Iterable[object], shown: int = 30) -> UsageError:
    """The error for a misspelt name, with the nearest right one."""
    names = [str(each) for each in known]
    near = get_close_matches(str(name), names, n=1)
    hint = f' Did you mean "{near[0]}"?' if near else ""
    return UsageError(f'Unknown {what} "{name}".{hint} Known: {some(names, shown) or "none"}.')


def some(names: Iterable[object], most: int = 3) -> str:
    """The first few names, and how many more there are."""
    listed = list(names)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return ", ".join(map(str, listed[:most])) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def time_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 3600 else f"{seconds / 3600:,.1f} hours"


def printable(text: str) -> str:
    """Escape control characters, so that a file name or label cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)
