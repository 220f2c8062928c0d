"""Turn columns into a dict for each row."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any


def records(columns: Mapping[str, Iterable[Any]]) -> Iterator[dict[str, Any]]:
    """Each dict is made when it is asked for. There must be a column."""
    return map(_maker(len(columns))(*columns), *columns.values())


@cache
def _maker(size: int) -> Callable[..., Callable[..., dict[str, Any]]]:
    """`lambda k0, k1: lambda v0, v1: {k0: v0, k1: v1}`, which takes under half the time of `dict(zip(...))`."""
    keys, values = ([f"{letter}{at}" for at in range(size)] for letter in "kv")
    pairs = ", ".join(map("{}: {}".format, keys, values))
    return eval(f"lambda {', '.join(keys)}: lambda {', '.join(values)}: {{{pairs}}}")
