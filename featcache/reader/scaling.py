"""Which scaler each field of a dataset gets, and what it is fitted on."""

from typing import Any

import numpy as np

from featcache.errors import UsageError, unknown
from featcache.store.cache import Cache, Spans
from featcache.store.description import TRAIN
from featcache.store.scaler import SCALES, Scaler, standardise


class Scaling:
    """`scale` is by field. `rows` are the selected items, or None for all; `by` is a column that groups them."""

    def __init__(self, cache: Cache, rows: np.ndarray | None, scale: dict[str, Any], by: str | None) -> None:
        self._cache, self._rows, self._by = cache, rows, by
        fields = cache.description.fields
        self._scale = {name: kind for name, kind in scale.items() if fields[name].served.kind == "f"}
        self._fitted: dict[tuple[str, str], Scaler] = {}
        self._groups: dict[str, tuple[np.ndarray, list[Scaler], np.ndarray]] = {}
        self.whole_items = bool(cache.description.time_split)  # whether "item" means the item, not the span read
        if by is not None and (by not in cache.public or not scale):
            raise (
                unknown("column", by, cache.public)
                if scale
                else UsageError('`scale_by` needs a `scale`, such as "standard".')
            )
        for name, kind in scale.items():
            if isinstance(kind, Scaler):
                if by is not None:
                    raise UsageError('`scale_by` fits its own scalers, so `scale` must be "standard" or "minmax".')
                if len(kind.offset) != (channels := fields[name].channels):
                    raise UsageError(f'The scaler has {len(kind.offset)} channels, and field "{name}" has {channels}.')
            elif kind not in SCALES:
                raise unknown("scale", kind, SCALES)
            elif kind != "item" and by is None and name in self._scale:
                self.scaler(name, kind)

    def scaler(self, field: str, kind: str | None) -> Scaler:
        in_use = self._scale.get(field, "standard")
        if kind is None and isinstance(in_use, Scaler):
            return in_use
        if kind is None and field in self._scale and (in_use == "item" or self._by):
            raise UsageError(
                f'Each group has a scaler of its own: use scalers("{self._by or "id"}"), or name a `kind`.'
            )
        key = field, kind or in_use
        if key not in self._fitted:
            description = self._cache.description
            if description.splits or self._rows is None or description.field(field).statistics is None:
                moments = description.training_moments(field)
            else:
                moments = self._cache.moments(field, self._cache.spans(field, self._rows))
            self._fitted[key] = Scaler(moments, key[1])
        return self._fitted[key]

    def by_value(self, by: str, field: str, kind: str | None) -> dict[Any, Scaler]:
        values, _, scalers = self._fit_groups(by, field, kind)
        return {value: scaler for value, scaler in zip(values, scalers) if scaler}

    def _fit_groups(self, by: str, field: str, kind: str | None) -> tuple[list[Any], np.ndarray, list[Any]]:
        """A group is fitted on its training data. One that has none, such as a new speaker, on its selected items."""
        import pyarrow.compute as pc

        cache = self._cache
        cache.description.field(field)
        if by not in cache.public:
            raise unknown("column", by, cache.public)
        in_use = self._scale.get(field)
        kind = kind or (in_use if isinstance(in_use, str) else "standard")
        encoded = pc.dictionary_encode(cache.column(by), null_encoding="encode")
        codes, selected = encoded.indices.to_numpy(), cache.split_rows(None) if self._rows is None else self._rows
        first = next(iter(cache.description.splits)) if cache.description.time_split else None
        train = TRAIN if TRAIN in cache.description.splits else first
        rows = cache.split_rows(train) if train else selected
        rows = np.concatenate([rows, selected[~np.isin(codes[selected], codes[rows])]])
        rows = rows[np.argsort(codes[rows], kind="stable")]
        edges = np.searchsorted(codes[rows], np.arange(len(encoded.dictionary) + 1))
        spans = cache.spans(field, rows, train)
        scalers: list[Any] = [None] * len(encoded.dictionary)
        for code in np.unique(codes[selected]):
            own = spans.take(slice(edges[code], edges[code + 1]))  # empty where a time split left it no training rows
            scalers[code] = Scaler(cache.moments(field, own), kind) if own.lengths.any() else self.scaler(field, kind)
        return encoded.dictionary.to_pylist(), codes, scalers

    def scales(self, field: str) -> bool:
        return field in self._scale

    def apply(self, field: str, spans: Spans, out: np.ndarray, targets: np.ndarray | None, alone: bool) -> None:
        """Scale in place the spans that lie at `targets` in `out`, or fill it. With `alone`, no other rows matter."""
        kind = self._scale[field]
        by = None if isinstance(kind, Scaler) else self._by or ("id" if kind == "item" and self.whole_items else None)
        if by is None and kind != "item" and alone:
            self.scaler(field, None).apply(out)
            return
        targets = spans.lengths.cumsum() - spans.lengths if targets is None else targets
        pieces = (out[at : at + length] for at, length in zip(targets.tolist(), spans.lengths.tolist()))
        if by is None:
            scale = standardise if kind == "item" else self.scaler(field, None).apply
            for piece in pieces:
                scale(piece)
            return
        if field not in self._groups:
            _, codes, scalers = self._fit_groups(by, field, None)
            filler = next(filter(None, scalers))
            table = np.array([((each or filler).offset, 1 / (each or filler).scale) for each in scalers])
            self._groups[field] = codes, scalers, table
        codes, scalers, table = self._groups[field]
        if alone and 0 < spans.lengths[0] < 1024 and (spans.lengths * len(targets) == len(out)).all():  # windows
            even, own = out.reshape(len(targets), -1, table.shape[2]), table[codes[spans.rows], :, None]
            np.subtract(even, own[:, 0], out=even, casting="same_kind")
            even *= own[:, 1].astype(out.dtype)
        else:
            for piece, code in zip(pieces, codes[spans.rows].tolist()):
                scalers[code].apply(piece)
