"""`sources.jsonl`: the hash that each source had at a given stamp. It only spares hashing; no reader needs it."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

SOURCES = "sources.jsonl"
LINE_BYTES = 160  # typically
HASHING = 1  # the revision of `Source.digest`. A build hashes and measures again what another revision has seen


class Seen(msgspec.Struct, array_like=True, gc=False):
    path: str  # absolute
    stamp: tuple[int, int, int, int]
    digest: str
    seconds: float | None = None
    hashing: int = 0


def encode_sources(sources: Iterable[tuple[Any, ...]]) -> bytes:
    """Each has the values of a `Seen`. NaN is None."""
    return msgspec.json.Encoder().encode_lines(sources)


def load_sources(cache: Path, most: int | None = None) -> dict[str, Seen]:
    """By path. With `most`, a sample of about that many, from all over the file."""
    with suppress(OSError, ValueError, msgspec.DecodeError), open(cache / SOURCES, "rb") as file:
        size, parts = file.seek(0, 2), []
        if most and size > most * LINE_BYTES:
            for start in range(0, size, size // 100):
                file.seek(start)
                parts += file.readlines(most * LINE_BYTES // 100)[bool(start) :]
        file.seek(0)
        return {seen.path: seen for seen in msgspec.json.Decoder(Seen).decode_lines(b"".join(parts) or file.read())}
    return {}
