"""Read items straight into padded batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from featcache.errors import UsageError
from featcache.reader.view import Part, Pick, View, read
from featcache.records import records


def read_batch(view: View, pick: Pick, pad_to: dict[str, int]) -> dict[str, Any]:
    """One batch. For a few windows or table rows, the arithmetic of padding would cost more than the read."""
    if pad_to or not all(spans.even for _, spans in pick.spans.values()):
        return next(read_batches([Part(view, slice(None), pick)], np.array([len(pick.rows)]), pad_to)[0])
    batch: dict[str, Any] = {"id": None}
    for key, stack in view._stacks(pick).items():
        batch[key], batch[f"{key}_length"] = np.ascontiguousarray(stack), pick.spans[key][1].lengths
    batch |= view._values(pick)
    return {key: each if isinstance(each, list) else torch.from_numpy(each) for key, each in batch.items()}


def read_batches(parts: list[Part], sizes: np.ndarray, pad_to: dict[str, int]) -> tuple[Iterator[dict[str, Any]], int]:
    """Batches that lie one after another in one array per field, and their size in bytes.

    All is read at once, but a batch's Python objects are made when it is asked for: held in thousands, they would set
    off full garbage collections.
    """

    def merged(values: list[Any]) -> Any:
        if len(parts) == 1:
            return values[0]
        order = np.argsort(np.concatenate([part.where for part in parts]))
        if all(isinstance(each, np.ndarray) for each in values):
            return np.concatenate(values)[order]
        joined = [value for each in values for value in (each if isinstance(each, list) else each.tolist())]
        return [joined[at] for at in order.tolist()]

    def cut(values: Any) -> Iterator[Any]:
        if isinstance(values, list):
            return map(values.__getitem__, slices)
        return map(torch.from_numpy, values.reshape(len(sizes), -1) if even else map(values.__getitem__, slices))

    starts, even = sizes.cumsum() - sizes, len(set(sizes.tolist())) == 1
    slices = list(map(slice, starts.tolist(), (starts + sizes).tolist()))
    owns = [view._values(pick) for view, _, pick in parts]
    columns = {key: merged([own[key] for own in owns]) for key in owns[0] if all(key in own for own in owns)}
    batched, total = {"id": cut(columns["id"])}, 0
    for key, (field, _) in parts[0].pick.spans.items():
        lengths = merged([pick.spans[key][1].lengths for _, _, pick in parts])
        widths = np.maximum.reduceat(lengths, starts)
        if key in pad_to:
            if widths.max() > pad_to[key]:
                raise too_long(columns["id"][lengths.argmax()], key, widths.max(), pad_to[key])
            widths[:] = pad_to[key]
        ends = (room := widths.repeat(sizes)).cumsum()
        short = (lengths < room).nonzero()[0]
        if len(parts) == 1 and not len(short) and widths.min() == widths.max():
            out = parts[0].view._stack(*parts[0].pick.spans[key])
            out = out.reshape(ends[-1], *out.shape[2:])
        else:
            out = read(parts, key, int(ends[-1]), ends - room)
        if len(short):
            pads = merged([view._pads(field, pick.rows) for view, _, pick in parts])[short].tolist()
            for start, stop, pad in zip((ends - room + lengths)[short].tolist(), ends[short].tolist(), pads):
                out[start:stop] = pad
        batched[key], batched[f"{key}_length"] = map(torch.from_numpy, _shaped(out, sizes, widths)), cut(lengths)
        total += out.nbytes
    batched |= {key: cut(values) for key, values in columns.items() if key != "id"}
    return records(batched), total


def _shaped(out: np.ndarray, sizes: np.ndarray, widths: np.ndarray) -> Any:
    """Each batch's part of `out`, as `[items, width, ...]`."""
    if len(set(sizes.tolist())) == len(set(widths.tolist())) == 1:
        return out.reshape(len(sizes), sizes[0], widths[0], *out.shape[1:])
    places = zip(np.cumsum(widths * sizes).tolist(), sizes.tolist(), widths.tolist())
    return (out[end - n * w : end].reshape(n, w, *out.shape[1:]) for end, n, w in places)


def too_long(item: object, field: str, length: int, width: int) -> UsageError:
    return UsageError(
        f'Item {item} has {length:,} frames of "{field}", more than pad_to={width:,}. Nothing is cut unasked: '
        f'use `crop`, or leave such items out with where={{"{field}_length": slice(0, {width + 1})}}.'
    )
