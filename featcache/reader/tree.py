"""See through `Subset` and `ConcatDataset` to the featcache datasets inside."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from torch.utils.data import ConcatDataset, Subset

from featcache.errors import UsageError, some, unknown
from featcache.reader.view import View, own_reading


class Tree:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self._indices = np.asarray(dataset.indices, np.int64) if isinstance(dataset, Subset) else None
        if isinstance(dataset, View):
            self.branches: list[Tree] = []
        elif isinstance(dataset, Subset | ConcatDataset):
            self.branches = list(map(Tree, [dataset.dataset] if isinstance(dataset, Subset) else dataset.datasets))
        else:
            raise UsageError(
                f"Expected a FeatureDataset or WindowDataset, or a Subset or ConcatDataset of them; "
                f'found {type(dataset).__name__}. Open a cache with FeatureDataset("folder").'
            )
        if self._indices is not None:
            size = len(dataset.dataset)
            if len(self._indices) and not -size <= self._indices.min() <= self._indices.max() < size:
                raise UsageError(f"The Subset has indices outside its dataset of {size:,} items.")
            self._indices = self._indices % size
        self.views: list[View] = [view for branch in self.branches for view in branch.views] or [dataset]
        # A wrapper that makes its own items cannot be seen through, and is asked for them.
        self.opaque: bool = any(own_reading(dataset) or branch.opaque for branch in self.branches)
        self._refuse_mismatch()

    def _refuse_mismatch(self) -> None:
        def layout(view: View) -> dict[str, Any]:
            spans = view._locate(np.zeros(1, np.int64), None).spans
            return {key: (view._about(name).served.name, view._about(name).shape) for key, (name, _) in spans.items()}

        first = self.views[0]
        for other in self.views[1:]:
            if layout(other) != layout(first):
                raise UsageError(f"The datasets have different fields: {layout(first)} and {layout(other)}.")
            for label in first.classes.keys() | other.classes.keys():
                if first.classes.get(label) != other.classes.get(label):
                    raise UsageError(
                        f'The datasets number label "{label}" differently: {some(first.classes.get(label, []))} and '
                        f"{some(other.classes.get(label, []))}. Give each the same `classes=`, holding all the classes."
                    )

    def gather(self, values: Callable[[View], np.ndarray]) -> np.ndarray:
        """An array with a value per item, from each dataset's own."""
        parts = [branch.gather(values) for branch in self.branches] or [values(self.dataset)]
        whole = np.concatenate(parts) if parts[1:] else parts[0]
        return whole if self._indices is None else whole[self._indices]

    def route(self, indices: np.ndarray, where: Any = slice(None)) -> Iterator[tuple[View, Any, np.ndarray]]:
        """For each dataset that holds some of `indices`: their places among them, and its own indices."""
        if not self.branches:
            yield self.dataset, where, indices
        elif self._indices is not None:
            yield from self.branches[0].route(self._indices[indices], where)
        else:
            starts = np.array([0, *self.dataset.cumulative_sizes])
            owners = np.searchsorted(starts, indices, "right") - 1
            for owner in np.unique(owners):
                own = np.flatnonzero(owners == owner)
                yield from self.branches[owner].route(
                    indices[own] - starts[owner], own if isinstance(where, slice) else where[own]
                )

    def identity(self) -> Iterator[Any]:
        if self._indices is not None:
            yield self._indices
        for branch in self.branches:
            yield from branch.identity()
        if not self.branches:
            yield from self.dataset._identity()

    def weights(self, weights: Any) -> np.ndarray:
        """A weight per item, from a column to balance, `{column: {value: share}}`, or a share per dataset."""
        if isinstance(weights, Mapping) and (
            len(weights) != 1 or not isinstance(next(iter(weights.values())), Mapping)
        ):
            raise UsageError('A dict of `weights` names one column, as in {"label": {"dog": 2, "cat": 1}}.')
        if isinstance(weights, str | Mapping):
            column, shares = (weights, None) if isinstance(weights, str) else next(iter(weights.items()))
            numbers: dict[str, int] = {}
            codes = np.array(
                [numbers.setdefault(v, len(numbers)) for v in self.gather(lambda view: view._labels(column))]
            )
            named = {str(value): share for value, share in (shares or {}).items()}
            for value in named.keys() - numbers.keys():
                raise unknown(f'value of "{column}"', value, numbers)
            return (np.array([named.get(value, 1) for value in numbers]) / np.bincount(codes))[codes]
        values = np.asarray(weights)
        if (
            isinstance(self.dataset, ConcatDataset)
            and values.shape == (len(self.branches),)
            and values.dtype.kind in "fi"
        ):
            sizes = np.diff([0, *self.dataset.cumulative_sizes])
            return np.repeat(values / np.maximum(sizes, 1), sizes)
        return values
