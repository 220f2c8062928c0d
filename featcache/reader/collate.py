"""`Collate`: pad a list of items into a batch."""

from collections.abc import Mapping, Sequence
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
            return read_batches(parts, sizes, per_field(self.pad_to, list(items.pick.spans)))[0][0]
        if not isinstance(items[0], Mapping):
            raise UsageError(f"Items must be dicts; found {type(items[0]).__name__}. Have `transform` return a dict.")
        keys = [key for key in items[0] if all(key in item for item in items)]
        fields = [key for key in keys if isinstance(items[0][key], torch.Tensor | np.ndarray) and items[0][key].ndim]
        widths, overrides = per_field(self.pad_to, fields), per_field(self.pad_value, fields)
        batch: dict[str, Any] = {}
        for key in keys:
            values = [item[key] for item in items]
            if key not in fields:
                batch.setdefault(key, _column(values))
                continue
            tensors, lengths = list(map(torch.as_tensor, values)), [value.shape[0] for value in values]
            if any(tensor.shape[1:] != tensors[0].shape[1:] for tensor in tensors):
                raise UsageError(f'"{key}" differs in shape beyond its first axis. Keep time first in `transform`.')
            if max(lengths) > widths.get(key, max(lengths)):
                raise too_long(items[int(np.argmax(lengths))].get("id"), key, max(lengths), widths[key])
            out = _new((len(items), widths.get(key, max(lengths)), *tensors[0].shape[1:]), tensors[0])
            pads = [overrides.get(key, getattr(item, "pads", self._defaults).get(key, 0)) for item in items]
            plain = out.dtype != torch.bfloat16 and out.is_cpu and not any(tensor.requires_grad for tensor in tensors)
            if plain and min(lengths) == out.shape[1]:
                torch.stack(tensors, out=out)
            else:
                out = out if plain else torch.empty_like(out)
                rows: Any = out.numpy() if plain else out  # numpy's indexing is several times quicker
                for at, (tensor, length, pad) in enumerate(zip(tensors, lengths, pads)):
                    rows[at, :length], rows[at, length:] = tensor.numpy() if plain else tensor, pad
            batch[key], batch[f"{key}_length"] = out, torch.tensor(lengths)
        return batch


def _new(shape: tuple[int, ...], like: torch.Tensor) -> torch.Tensor:
    if not like.is_cpu or 0 in shape:
        return like.new_empty(shape)
    if torch.utils.data.get_worker_info() is None:
        return torch.from_numpy(buffers.empty((*shape[:-1], shape[-1] * like.element_size()), "u1")).view(like.dtype)
    # In a worker, start in shared memory as torch's own collate does: the batch is then not copied again.
    storage = torch.UntypedStorage._new_shared(int(np.prod(shape)) * like.element_size())
    return like.new_empty(0).set_(storage).view(shape)


def _column(values: list[Any]) -> Any:
    if isinstance(values[0], torch.Tensor):
        return torch.stack(values)
    numeric = all(isinstance(value, int | float | np.number | np.bool_) for value in values)
    return torch.from_numpy(np.array(values)) if numeric else values
