"""Turn samples into the tensors that a loader gives. Containers keep their types."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any, TypeVar

import numpy as np

from aakaar.frontend.ops import creation, joining
from aakaar.frontend.tensor_class import Extremes, Tensor
from aakaar.ir import dtypes

T = TypeVar("T")
_NOT_NUMBERS = "OSUT"  # NumPy's kinds for objects and strings


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples into tensors, field by field. Python floats give float64, as in PyTorch."""
    first = batch[0]
    if isinstance(first, Extremes):
        return default_collate([tuple(pair) for pair in batch])
    if isinstance(first, Tensor):
        return joining.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray):
        return _stacked_arrays(batch)
    if isinstance(first, np.generic | int | float):
        dtype = dtypes.float64 if isinstance(first, float) else None
        return creation.tensor(batch, dtype=dtype)
    if isinstance(first, Mapping):
        fields = {key: default_collate([sample[key] for sample in batch]) for key in first}
        return _mapping_like(first, fields)
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise RuntimeError(f"default_collate: the samples' lengths differ: {sorted(lengths)}")
        return _sequence_like(first, [default_collate(field) for field in zip(*batch, strict=True)])
    raise TypeError(f"default_collate: cannot batch a {type(first).__name__}; pass a collate_fn")


def default_convert(sample: Any) -> Any:
    """A sample that is not batched, with tensors for its arrays."""
    if isinstance(sample, np.ndarray | np.generic):
        return sample if sample.dtype.kind in _NOT_NUMBERS else creation.as_tensor(sample)
    if isinstance(sample, Mapping):
        return _mapping_like(sample, {key: default_convert(sample[key]) for key in sample})
    if isinstance(sample, Sequence) and not isinstance(sample, str | bytes):
        return _sequence_like(sample, [default_convert(field) for field in sample])
    return sample


def _stacked_arrays(batch: Sequence[Any]) -> Tensor:
    if (dtype := batch[0].dtype).kind in _NOT_NUMBERS:
        raise TypeError(f"default_collate: cannot batch arrays of {dtype}; pass a collate_fn")
    if len(shapes := {np.shape(sample) for sample in batch}) > 1:
        raise RuntimeError(f"default_collate: the samples' shapes differ: {sorted(shapes)}")
    if all(isinstance(sample, np.ndarray) and sample.dtype == dtype for sample in batch):
        return creation.from_numpy(np.array(batch))
    return joining.stack([creation.tensor(sample) for sample in batch])  # NumPy promotes otherwise


def _writable_copy(container: T) -> T:
    """With its attributes. One that wraps a dict or a list must not write to the sample's own."""
    twin = copy.copy(container)
    if not isinstance(container, dict | list) and not hasattr(type(container), "__copy__"):
        attributes = getattr(twin, "__dict__", {})
        attributes |= {k: copy.copy(v) for k, v in attributes.items() if isinstance(v, dict | list)}
    return twin


def _mapping_like(sample: Mapping[Any, Any], fields: dict[Any, Any]) -> Mapping[Any, Any]:
    """`fields` in the sample's type, or as they are if that cannot be made from them."""
    if type(sample) is dict:
        return fields
    try:
        if not isinstance(sample, MutableMapping):
            return type(sample)(fields)  # type: ignore[call-arg]
        twin = _writable_copy(sample)
        if isinstance(twin, Counter):  # whose `update` would add to the sample's counts
            twin.clear()
        twin.update(fields)
    except TypeError:
        return fields
    return twin


def _sequence_like(sample: Sequence[Any], fields: list[Any]) -> Sequence[Any]:
    """As `_mapping_like`. A tuple whose fields have no names gives a list, as in PyTorch."""
    if isinstance(sample, tuple) or type(sample) is list:
        return type(sample)(*fields) if hasattr(sample, "_fields") else fields
    try:
        if not isinstance(sample, MutableSequence):
            return type(sample)(fields)  # type: ignore[call-arg]
        twin = _writable_copy(sample)
        for number, field in enumerate(fields):
            twin[number] = field
    except TypeError:
        return fields
    return twin
