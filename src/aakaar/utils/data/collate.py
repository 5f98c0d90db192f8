"""Turn samples into the tensors that a loader gives."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from aakaar.frontend import creation, joining
from aakaar.frontend.handle import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples into tensors, field by field. Python floats give float64, as in PyTorch."""
    first = batch[0]
    if isinstance(first, Tensor):
        return joining.stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, np.ndarray | np.generic | int | float):
        if len(shapes := {np.shape(sample) for sample in batch}) > 1:
            raise RuntimeError(f"default_collate: the samples' shapes differ: {sorted(shapes)}")
        return creation.from_numpy(np.array(batch))
    if isinstance(first, Mapping):
        return {key: default_collate([sample[key] for sample in batch]) for key in first}
    if isinstance(first, Sequence):
        if len(lengths := {len(sample) for sample in batch}) > 1:
            raise RuntimeError(f"default_collate: the samples' lengths differ: {sorted(lengths)}")
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    raise TypeError(f"default_collate: cannot batch a {type(first).__name__}; pass a collate_fn")


def default_convert(sample: Any) -> Any:
    """A sample that is not batched, with tensors for its arrays."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind not in "OSU":
        return creation.tensor(sample)
    if isinstance(sample, Mapping):
        return {key: default_convert(value) for key, value in sample.items()}
    if isinstance(sample, list | tuple):
        fields = [default_convert(field) for field in sample]
        return type(sample)(*fields) if hasattr(sample, "_fields") else fields
    return sample
