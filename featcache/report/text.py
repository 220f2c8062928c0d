"""An inspection as one screen of text."""

import textwrap
from collections.abc import Iterator
from typing import Any

from featcache.errors import count, size_text, some, time_text

BARS = " ▁▂▃▄▅▆▇█"
WIDTH = 110
UNSHOWN = ("kind", "dtype", "pins", "literal", "found", "grouped", "pad_value", "encoding")


def as_text(summary: dict[str, Any]) -> str:
    lines = [*(_item(summary["item"]) if "item" in summary else _overview(summary))]
    lines += [f"DAMAGED   {each['file']}: {each['reason']}" for each in summary.get("damaged", ())]
    if summary["verified"] and not summary["damaged"]:
        lines.append("Verified  every checksum, size and offset holds")
    return "\n".join(lines + [f"Wrote     {file}" for file in summary["written"]])


def _line(title: str, text: str) -> str:
    title = title.replace("\n", "\\n").ljust(9) + " "
    return textwrap.fill(
        text, WIDTH, initial_indent=title, subsequent_indent=" " * 10, break_on_hyphens=False, break_long_words=False
    )


def _overview(summary: dict[str, Any]) -> Iterator[str]:
    amount = f"{time_text(summary['hours'] * 3600)} of audio" if summary["hours"] else count(summary["rows"], "row")
    shards = f" in {count(summary['shards'], 'shard')}" if "shards" in summary else ""
    yield f"{summary['path']}: {count(summary['items'], 'item')}, {amount}, {size_text(summary['bytes'])}{shards}\n"
    for name, field in summary["fields"].items():
        yield from _field(name, field)
    if summary.get("columns"):
        yield _line("Columns", some(summary["columns"], 20))
    if summary.get("time_split"):
        yield _line(
            "Splits", "in time: " + ", ".join(f"{name} {share}" for name, share in summary["time_split"].items())
        )
    elif summary["splits"]:
        yield _line("Splits", some((f"{name} {n:,}" for name, n in summary["splits"].items()), 12))
    for label, counts in summary.get("classes", {}).items():
        low, high = min(counts.values()), max(counts.values())
        sizes = f"{low:,}" if low == high else f"{low:,} to {high:,}"
        listed = some((name if low == high else f"{name} ({n:,})" for name, n in counts.items()), 12)
        yield _line("Classes", f"{label}: {len(counts):,} classes of {sizes} items: {listed}")
    if padding := summary.get("padding"):
        costs = f"{padding['random']:.1%} at random, {padding['grouped']:.1%} grouped by length"
        yield _line("Padding", f"in batches of {padding['batch_size']}: {costs}")
    if skipped := summary.get("skipped"):
        yield _line("Skipped", count(len(skipped), "bad item") + "; --json lists them all" * (len(skipped) > 3))
        yield from (_line("", each["reason"].partition("\n")[0]) for each in skipped[:3])
    for warning in summary["warnings"]:
        yield _line("Warning", f"{warning['message']}. For example: {', '.join(warning['ids'][:3])}")


def _field(name: str, field: dict[str, Any]) -> Iterator[str]:
    shape = ", ".join(["length", *map(str, field["shape"][1:])])
    rate = f", {field['rate']:g} a second" if field["rate"] else ""
    yield _line("Field", f"{name}: {field['kind']}, {field['dtype']} [{shape}]{rate}")
    settings = {
        key: value for key, value in field["recipe"].items() if key not in UNSHOWN and value not in (None, [], {})
    }
    shown = (
        f"{key}=[{some(value, 8)}]" if isinstance(value, list) else f"{key}={value}" for key, value in settings.items()
    )
    yield _line("  recipe", " ".join(shown))
    lengths = field["lengths"]
    bars = "".join(BARS[-(-n * 8 // max(lengths["histogram"]))] for n in lengths["histogram"])
    marks = ", ".join(f"{key} {lengths[key]:,}" for key in ("min", "p5", "median", "p95", "max"))
    yield f"  length  {marks}  |{bars}|"


def _item(item: dict[str, Any]) -> Iterator[str]:
    yield item["id"]
    for name, value in item["columns"].items():
        yield _line(f"  {name}", str(value))
    for name, field in item["fields"].items():
        values = ", ".join(f"{key} {field[key]:.4g}" for key in ("min", "mean", "max") if field[key] is not None)
        yield _line("Field", f"{name}: {field['dtype']} {field['shape']} {values}")
        if "seconds" in field:
            yield _line("  source", f"{field['seconds']:.3f} s at {field['source_rate']} Hz, peak {field['peak']:.3g}")
        yield _line("  shard", field["shard"])
