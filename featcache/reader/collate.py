"""`Collate`: pad items into a batch."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from featcache.errors import UsageError
from featcache.reader import buffers
from featcache.reader.batches import read_batch, too_long
from featcache.reader.tree import Tree
from featcache.reader.view import Unread, with_pads
from featcache.store.scaler import per_field

ARRAYS, NUMBERS = (torch.Tensor, np.ndarray), (int, float, np.number, np.bool_)
LARGE_BATCH = 1 << 20  # bytes from which a batch does better in used memory than in torch's fresh pages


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
            return read_batch(items.view, items.pick, per_field(self.pad_to, list(items.pick.spans)))
        items = list(items)
        return self._batch(items if set(map(type, items)) == {dict} else list(map(_checked, items)), {})

    def as_they_come(self, items: Iterable[Any], size: int, likely: Mapping[str, int]) -> dict[str, Any]:
        """Copy each item into arrays of the `likely` widths as soon as it is made, while it is in the CPU's cache.

        Its tensors are then freed for the next item's. Where the guess was wrong, the batch is copied once more.
        """
        guesses: dict[str, np.ndarray] = {}

        def placed(at: int, item: Any) -> Any:
            own = with_pads(_checked(item), getattr(item, "pads", self._defaults))
            for key, width in likely.items():
                if isinstance(value := _as_array(own.get(key)), np.ndarray) and value.ndim and len(value) <= width:
                    if not at:
                        guesses[key] = buffers.empty((size, width, *value.shape[1:]), value.dtype)
                    if (out := guesses.get(key)) is not None and (value.dtype, value.shape[1:]) == _layout(out):
                        own[key] = out[at, : len(value)]
                        own[key][...] = value
                        continue
                guesses.pop(key, None)
            return own

        return self._batch(list(map(placed, range(size), items)), guesses)

    def _batch(self, items: Sequence[Any], filled: dict[str, np.ndarray]) -> dict[str, Any]:
        """`filled` has arrays that hold some fields already, though not yet their padding."""
        columns = {}
        for key in items[0]:
            with suppress(KeyError):  # only what all items have
                columns[key] = list(map(itemgetter(key), items))
        fields = [key for key, values in columns.items() if isinstance(values[0], ARRAYS) and values[0].ndim]
        widths, overrides = per_field(self.pad_to, fields), per_field(self.pad_value, fields)
        batch: dict[str, Any] = {}
        for key, values in columns.items():
            if key not in fields:
                batch.setdefault(key, _column(values))
                continue
            if key not in widths and (alike := _stack_alike(values)) is not None:
                batch[key], batch[f"{key}_length"] = alike, torch.from_numpy(np.full(len(alike), alike.shape[1]))
                continue
            shapes = [value.shape for value in values]
            lengths = [shape[0] for shape in shapes]
            if len({shape[1:] for shape in set(shapes)}) > 1:
                raise UsageError(f'"{key}" differs in shape beyond its first axis. Keep time first in `transform`.')
            if max(lengths) > (width := widths.get(key, max(lengths))):
                raise too_long(items[int(np.argmax(lengths))].get("id"), key, max(lengths), width)
            out = filled[key] if key in filled and filled[key].shape[1] == width else _gathered(values, lengths, width)
            for at, length in enumerate(lengths):
                if length < width:
                    _pad(out[at, length:], overrides.get(key, getattr(items[at], "pads", self._defaults).get(key, 0)))
            batch[key], batch[f"{key}_length"] = _as_tensor(out), torch.from_numpy(np.array(lengths))
        return batch


def _checked(item: Any) -> Any:
    if not isinstance(item, (dict, Mapping)):
        raise UsageError(f"Items must be dicts; found {type(item).__name__}. Have `transform` return a dict.")
    return item


def _layout(batch: np.ndarray) -> tuple[Any, ...]:
    return batch.dtype, batch.shape[2:]


def _stack_alike(values: list[Any]) -> torch.Tensor | None:
    """Small tensors of one shape, which torch checks faster than Python."""
    first, last = values[0], values[-1]
    if isinstance(first, torch.Tensor) and first.nbytes * len(values) < LARGE_BATCH and first.shape == np.shape(last):
        with suppress(RuntimeError, TypeError):
            return torch.stack(values)
    return None


def _gathered(values: list[Any], lengths: list[int], width: int) -> Any:
    """`[items, width, ...]`, in a dtype that holds them all. Beyond its length, an item's rows hold anything."""
    arrays = list(map(_as_array, values))
    shape, dtypes = (len(arrays), width, *arrays[0].shape[1:]), {array.dtype for array in arrays}
    out: Any
    if len(dtypes) == 1 and isinstance(arrays[0], np.ndarray):
        out = buffers.empty(shape, arrays[0].dtype)
    else:
        arrays = [_as_tensor(array.copy() if isinstance(array, np.ndarray) else array) for array in arrays]
        out = arrays[0].new_empty(shape, dtype=functools.reduce(torch.promote_types, {each.dtype for each in arrays}))
    for at, (array, length) in enumerate(zip(arrays, lengths)):
        out[at, :length] = array
    return out


def _pad(rows: Any, value: Any) -> None:
    if isinstance(rows, np.ndarray) and isinstance(value, NUMBERS) and value == 0:  # bytes are set twice as fast
        rows = rows.view(np.uint8)
    rows[...] = value


def _as_array(value: Any) -> Any:
    """numpy's indexing is several times quicker. A tensor that it cannot hold, with a gradient, say, stays one."""
    try:
        return value.numpy() if isinstance(value, torch.Tensor) else value
    except (TypeError, RuntimeError):
        return value


def _as_tensor(value: Any) -> torch.Tensor:
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value


def _column(values: list[Any]) -> Any:
    if isinstance(values[0], torch.Tensor):
        return torch.stack(values)
    numeric = all(issubclass(kind, NUMBERS) for kind in set(map(type, values)))
    return torch.from_numpy(np.array(values)) if numeric else values
