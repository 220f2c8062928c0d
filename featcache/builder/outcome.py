"""What a build reports."""

from typing import Any

import msgspec

from featcache.errors import count, size_text, time_text
from featcache.store.cache import Cache
from featcache.store.description import Failure


class Report(msgspec.Struct):
    """The result of `build`, and the content of `build --json`. Counts are of items."""

    cache: str
    items: int = 0
    computed: int = 0
    reused: int = 0
    failed: list[Failure] = []
    committed: bool = False
    reasons: dict[str, str] = {}  # by field, why items were computed
    warnings: list[str] = []
    hours: float = 0.0  # of audio
    bytes: int = 0  # of the cache; in a dry run, an estimate of what would be added
    prunable_bytes: int = 0
    seconds: float = 0.0  # that the build took; in a dry run, an estimate
    workers: int = 0
    config: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        return msgspec.to_builtins(getattr(self, key))

    def __repr__(self) -> str:
        counts = f"items={self.items}, computed={self.computed}, reused={self.reused}, failed={len(self.failed)}"
        return f"Report(cache={self.cache!r}, {counts})"


def failure_text(failed: list[Failure], most: int = 1000) -> str:
    """Each reason once: the items of one bad recording, say, share theirs."""
    reasons = list(dict.fromkeys(failure.reason for failure in failed))
    lines = ["  " + reason.replace("\n", "\n    ") for reason in reasons[:most]]
    return "\n".join(
        lines + [f"  ... and {len(reasons) - most:,} more; --json lists them all."] * (len(reasons) > most)
    )


def closing_summary(report: Report, cache: Cache) -> str:
    description, output = cache.description, report.cache
    rows = int(cache.array(f"{next(iter(description.fields))}_length").sum())
    amount = f"{time_text(report.hours * 3600)} of audio" if report.hours else count(rows, "row")
    speed = f": {report.computed / report.seconds:,.0f} items/s" if report.computed else ""
    if report.hours and report.computed == report.items:
        speed += f", {report.hours * 3600 / report.seconds:,.0f}x real time"
    lines = [f"{output}: {count(report.items, 'item')}, {amount}, {size_text(report.bytes)}."]
    lines += [f"Computed {report.computed:,} and reused {report.reused:,} in {time_text(report.seconds)}{speed}."]
    lines += [f"  {field}: computed {why}" for field, why in report.reasons.items() if why != f"{report.items:,} new"]
    if description.splits:
        lines += ["Splits: " + ", ".join(f"{name} {number:,}" for name, number in description.splits.items()) + "."]
    if report.failed:
        lines += [f"Skipped {count(len(report.failed), 'bad item')}:", failure_text(report.failed)]
    lines += [f"Warning: {warning}" for warning in report.warnings]
    if report.prunable_bytes:
        lines += [f"`featcache prune {output}` would free {size_text(report.prunable_bytes)}."]
    split = ', split="train"' if "train" in description.splits else ""
    path = msgspec.json.encode(output).decode()
    load = f"loader = Loader(FeatureDataset({path}{split}), batch_size=32)"
    return "\n".join([*lines, "", "    from featcache import FeatureDataset, Loader", f"    {load}"])
