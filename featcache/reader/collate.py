"""`Collate`: pad items into a batch."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from featcache.errors import UsageError
from featcache.reader import buffers
from featcache.reader.batches import read_batches, too_long
from featcache.reader.tree import Tree
from featcache.reader.view import Part, Unread
from featcache.store.scaler import per_field


class Collate:
    """A `collate_fn` that makes the batches that `Loader` makes.

    Tensors are padded along time and gain `<field>_length`, numbers become tensors, and all else stays a list.
    `pad_to` is a fixed length. Items know their pad values; `pad_value` overrides them, and `dataset` supplies them
    where a framework copies the items first, as the Hugging Face Trainer does. Bare values mean the first field.
    """

    def __init__(
        self,
        dataset: Any = None,
        *,
        pad_to: int | Mapping[str, int] | None = None,
        pad_value: float | Mapping[str, float] | None = None,
    ) -> None:
        if isinstance(dataset, Sequence):
            raise UsageError("Pass collate_fn=Collate(), with the parentheses.")
        view = None if dataset is None else Tree(dataset).views[0]
        self._defaults = {name: view._about(name).pad_value for name in view.fields} if view else {}
        self.pad_to, self.pad_value = pad_to, pad_value

    def __call__(self, items: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        if isinstance(items, Unread) and items.pick and self.pad_value is None:
            parts, sizes = [Part(items.view, slice(None), items.pick)], np.array([len(items.pick.rows)])
            return next(read_batches(parts, sizes, per_field(self.pad_to, list(items.pick.spans)))[0])
        return self.as_they_come(items, len(items), {})

    def as_they_come(self, items: Iterable[Any], size: int, likely: Mapping[str, int]) -> dict[str, Any]:
        """A field whose `likely` width is given is copied as each item is made, while it is in the CPU's cache."""
        columns: dict[str, Any] = {}
        pads: list[dict[str, float]] = []
        for item in items:
            if not isinstance(item, dict) and not isinstance(item, Mapping):
                raise UsageError(f"Items must be dicts; found {type(item).__name__}. Have `transform` return a dict.")
            if not pads:
                columns = {k: _Field(size, likely.get(k)) if _is_field(v) else [] for k, v in item.items()}
            pads.append(getattr(item, "pads", self._defaults))
            for key, column in columns.items():
                if key in item:
                    column.append(item[key])
        columns = {key: column for key, column in columns.items() if len(column) == size}
        fields = [key for key, column in columns.items() if isinstance(column, _Field)]
        widths, overrides = per_field(self.pad_to, fields), per_field(self.pad_value, fields)
        batch: dict[str, Any] = {}
        for key, column in columns.items():
            if key not in fields:
                batch.setdefault(key, _column(column))
                continue
            lengths = np.array(column.lengths)
            if lengths.max() > (width := widths.get(key, lengths.max())):
                raise too_long(columns.get("id", [None] * size)[lengths.argmax()], key, lengths.max(), width)
            own = [overrides[key]] * size if key in overrides else [each.get(key, 0) for each in pads]
            batch[key], batch[f"{key}_length"] = column.padded(key, int(width), own), torch.from_numpy(lengths)
        return batch


class _Field:
    """One field of a batch. Its items wait in `_waiting`, unless they fit a batch of the likely width."""

    def __init__(self, size: int, likely: int | None) -> None:
        self.lengths: list[int] = []
        self._size, self._likely = size, likely
        self._waiting: dict[int, Any] = {}
        self._out: Any = None

    def __len__(self) -> int:
        return len(self.lengths)

    def append(self, value: Any) -> None:
        at, value, out = len(self.lengths), _as_array(value), self._out
        self.lengths.append(length := len(value))
        if not at and self._likely and isinstance(value, np.ndarray):
            out = self._out = buffers.empty((self._size, self._likely, *value.shape[1:]), value.dtype)
        if out is not None and length <= out.shape[1] and (value.dtype, value.shape[1:]) == (out.dtype, out.shape[2:]):
            out[at, :length] = value
        else:
            self._waiting[at] = value

    def padded(self, key: str, width: int, pads: list[float]) -> torch.Tensor:
        out = self._out
        if self._waiting or out.shape[1] != width:
            values = [self._waiting[at] if at in self._waiting else out[at, :n] for at, n in enumerate(self.lengths)]
            if len({value.shape[1:] for value in values}) > 1:
                raise UsageError(f'"{key}" differs in shape beyond its first axis. Keep time first in `transform`.')
            shape, dtypes = (self._size, width, *values[0].shape[1:]), {value.dtype for value in values}
            if len(dtypes) == 1 and isinstance(values[0], np.ndarray):
                out = buffers.empty(shape, values[0].dtype)
            else:
                values = [torch.from_numpy(v.copy()) if isinstance(v, np.ndarray) else v for v in values]
                out = values[0].new_empty(shape, dtype=functools.reduce(torch.promote_types, {v.dtype for v in values}))
            for at, value in enumerate(values):
                out[at, : len(value)] = value
        for at, length in enumerate(self.lengths):
            if length < width:
                out[at, length:] = pads[at]
        return torch.from_numpy(out) if isinstance(out, np.ndarray) else out


def _is_field(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray) and value.ndim > 0


def _as_array(value: Any) -> Any:
    """numpy's indexing is several times quicker. A tensor that it cannot hold, with a gradient, say, stays one."""
    try:
        return value.numpy() if isinstance(value, torch.Tensor) else np.asarray(value)
    except (TypeError, RuntimeError):
        return value


def _column(values: list[Any]) -> Any:
    if isinstance(values[0], torch.Tensor):
        return torch.stack(values)
    numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in values)
    return torch.from_numpy(np.array(values)) if numeric else values
