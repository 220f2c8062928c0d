"""Choose the columns of a table that are measurements: numeric, and neither a label, a time nor an index."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa

from featcache.inputs.numbers import numbers
from featcache.inputs.tables import Block

LABELS = ("label", "class", "target")
SAMPLE_ROWS = 2000
EARLIEST_EPOCH = 6e8  # 1989, in seconds

_LABEL_WORDS = {"label", "labels", "class", "classes", "id", "unnamed"}
_CLOCK_WORDS = {"timestamp", "timestamps", "datetime", "date", "unixtime", "zeitstempel", "datum"}
# These name measurements too ("T" for temperature, "reaction time"), so they count only if the values never fall.
_RISING_WORDS = {"t", "ts", "time", "zeit", "epoch", "elapsed", "index", "idx", "row", "frame", "step", "sample"}
_RISING_WORDS |= {
    "sec",
    "secs",
    "second",
    "seconds",
    "ms",
    "millis",
    "milliseconds",
    "micros",
    "nanos",
    "tick",
    "ticks",
}
_LARGE = re.compile(r"^ *\d{9}|[eE]\+?\d").search
_NUMBER_LIKE = re.compile(r"[-+$€£(]{0,2} ?\d[\d.,' ]*(?:[eE][-+]?\d+)? ?[%$€£)]?|[-+]?[.,]\d+").fullmatch


@lru_cache(4096)
def _words(name: str) -> set[str]:
    bare = re.sub(r"\(.*?\)|\[.*?\]", " ", name).replace("TimeStamp", "timestamp").replace("timeStamp", "timestamp")
    return set(re.findall(r"[a-z]+\d*", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).lower()))


def reason_by_name(name: str, reserved: Collection[str]) -> str | None:
    """Why a column is no channel whatever it holds, if it is not."""
    if name.casefold() in reserved or name.casefold() in LABELS or _words(name) & _LABEL_WORDS:
        return "a label or id"
    return "a time" if _words(name) & _CLOCK_WORDS or _words(name) == {"time"} else None


def choose(block: Block, reserved: Collection[str], among: Collection[str] | None = None) -> dict[str, str | None]:
    """For each column, why it is left out, or None for a channel. `reserved` holds case-folded names."""
    table = block.table.slice(0, SAMPLE_ROWS)
    names = block.names if among is None else among
    reasons = {name: reason_by_name(name, reserved) or _reason(name, table[name], block) for name in names}
    if among is None and None not in reasons.values():  # large rising numbers are then all there is to read
        return {name: None if reason == "a timestamp" else reason for name, reason in reasons.items()}
    return reasons


def _reason(name: str, cells: pa.ChunkedArray, block: Block) -> str | None:
    while hasattr(cells.type, "value_type"):  # a list counts by its values
        cells = pa.chunked_array([cells.combine_chunks().flatten().slice(0, SAMPLE_ROWS)])
    if pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type):
        if not block.is_text or not _mostly_numbers(cells, block):
            return "text"
    elif not (pa.types.is_floating(cells.type) or pa.types.is_integer(cells.type) or pa.types.is_decimal(cells.type)):
        return "not numeric"
    if not _words(name) & _RISING_WORDS and not (len(cells) and _LARGE(str(cells[0].as_py()))):
        return None
    values, _ = numbers(cells, block)
    values = values[~np.isnan(values)]
    # A few falls are allowed: clocks jitter, and counters restart.
    rising = len(values) > 0 and np.count_nonzero(values[1:] < values[:-1]) <= len(values) // 50
    if rising and _words(name) & _RISING_WORDS and (len(values) == 1 or values.max() > values[0]):
        return "a time or index"
    if rising and values[0] >= EARLIEST_EPOCH and values[-1] > values[0]:
        return "a timestamp"
    return None


def _mostly_numbers(cells: pa.ChunkedArray, block: Block) -> bool:
    """Mostly is enough: a stray cell is then named, instead of costing the column its place."""
    with suppress(pa.ArrowInvalid):
        return cells.slice(0, 100).cast(pa.float64()) is not None
    present = [cell for cell in map(str.strip, filter(None, cells.to_pylist())) if cell.lower() not in block.missing]
    present = present[:: len(present) // 100 + 1]
    return 2 * sum(bool(_NUMBER_LIKE(cell)) for cell in present) >= len(present)
