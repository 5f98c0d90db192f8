"""Read outside data that is in host memory: NumPy arrays, Python numbers, and nestings of both."""

from __future__ import annotations

import functools
import itertools
import numbers
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.frontend.core import default_type, handle, limits, realization
from aakaar.frontend.core.default_type import get_default_dtype
from aakaar.frontend.core.traced_scalar import bare
from aakaar.ir import dtypes
from aakaar.ir.arrays import STORED_AS, Array, quiet, storage_type, to_storage
from aakaar.ir.dtypes import DType

if TYPE_CHECKING:
    from aakaar.frontend.tensor_class import Tensor

# NumPy's types by name, which leaves out the byte order. Unsigned integers that we lack widen.
_TYPES = dtypes.BY_NAME | {"uint16": dtypes.int32, "uint32": dtypes.int64, "uint64": dtypes.int64}
_PYTHON_TYPES = {bool, int, float}
_label = functools.lru_cache(64)(operator.attrgetter("name"))  # NumPy spells it out each time


def read(name: str, data: object, dtype: DType | None = None) -> tuple[Array, DType]:
    """The numbers in `data`, and the type to hold them in: `dtype`, or else the one they imply."""
    if isinstance(data, np.ndarray) and data.dtype.kind != "O":
        natural = array_type(name, data, dtype)
        array = np.asarray(data)
        if natural is dtypes.int64 and array.dtype.kind == "u":
            _check_range(name, array, natural)
        return array, natural
    if hasattr(data, "__array__") and not isinstance(data, np.ndarray | np.generic):
        return read(name, np.asarray(data), dtype)
    nested = data.tolist() if isinstance(data, np.ndarray) else data
    tensors: list[Tensor] = []
    found = _leaf_types(name, nested, dtype, tensors)
    if len(tensors) > 1:
        realization.realize(*tensors)  # as one graph
        nested = _with_numbers(nested)
    dtype = dtype or functools.reduce(dtypes.promote, found or [get_default_dtype()])
    array = _stacked(name, nested)
    if dtype.category is dtypes.Category.INTEGER:
        if array.dtype.kind == "f" and array.size and np.abs(array).max() >= 2.0**53:
            array = np.array(nested, object)  # NumPy has rounded, or may have, a long integer
        _check_range(name, array, dtype)
    if array.dtype.kind == "O":
        array = array.astype(np.int64 if dtype.category is dtypes.Category.INTEGER else np.float64)
    return array, dtype


def read_plain(data: Any, dtype: DType | None) -> tuple[Array, DType] | None:
    """As `read` and in storage form, for what a loop gives at each turn. None for anything else."""
    kind = type(data)
    if kind is np.ndarray or isinstance(data, np.generic):
        own = STORED_AS.get(data.dtype)
        if own is None or (kind is np.ndarray and not data.flags.c_contiguous):
            return None
        if dtype is None or dtype is own:
            return data, own
        return (to_storage(data, dtype), dtype) if dtype.is_floating_point else None
    kinds = set(map(type, data)) if kind is list or kind is tuple else {kind}
    if kinds == {handle.Tensor} and kind is not handle.Tensor and _are_numbers(data, dtype):
        return np.array([x.item() for x in data], storage_type(data[0].dtype)), data[0].dtype
    if kinds == {float} or kinds == {float, int}:
        dtype = dtype or get_default_dtype()
        if not dtype.is_floating_point or dtype.is_half:
            return None
        return quiet.copy().run(np.array, data, storage_type(dtype)), dtype
    if kinds == {int} and dtype in (None, dtypes.int64):
        array = np.array(data)
        return (array, dtypes.int64) if array.dtype == storage_type(dtypes.int64) else None
    return None


def _are_numbers(tensors: Sequence[Any], wanted: DType | None) -> bool:
    dtype = wanted or tensors[0].dtype
    return not dtype.is_half and all(x.dtype is dtype and not x._shape for x in tensors)


def array_type(name: str, array: Array | np.generic, wanted: DType | None) -> DType:
    kind, label = array.dtype.kind, _label(array.dtype)
    if hasattr(array, "mask") and np.ma.is_masked(array):
        raise ValueError(
            f"{name}: {np.count_nonzero(array.mask)} of the array's elements are masked, and a "
            "tensor has no mask; pass array.filled(value)"
        )
    if label in _TYPES or (kind == "f" and wanted):
        return wanted or _TYPES[label]
    if kind == "f":
        raise TypeError(f"{name}: cannot hold {label}; pass a dtype, such as aakaar.float64")
    raise refusal(name, "strings" if kind in "SUT" else f"values of type {array.dtype}")


def refusal(name: str, found: str) -> TypeError:
    return TypeError(f"{name}: cannot hold {found}; the types are {', '.join(dtypes.BY_NAME)}")


def _is_nesting(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes | memoryview)


def _leaf_types(name: str, data: object, wanted: DType | None, tensors: list[Tensor]) -> set[DType]:
    """Go down a level at a time, so that plain numbers are sorted by type at the speed of C.

    The tensors on the way are added to `tensors`.
    """
    found: set[DType] = set()
    rows: list[Any] = [(data,)]
    for _ in range(limits.MOST_DIMENSIONS + 1):
        rows = [row[:1] if type(row) is range else row for row in rows]  # it may be vast
        kinds = set(map(type, itertools.chain.from_iterable(rows)))
        found.update(default_type.number_type(kind()) for kind in kinds & _PYTHON_TYPES)
        kinds.difference_update(_PYTHON_TYPES)
        if not kinds:
            return found
        items, nestings = list(itertools.chain.from_iterable(rows)), set(filter(_is_nesting, kinds))
        if others := kinds - nestings:
            found.update(_leaf_type(name, item, wanted) for item in items if type(item) in others)
            tensors += [item for item in items if isinstance(item, handle.Tensor)]
        rows = list({id(item): item for item in items if type(item) in nestings}.values())
    raise ValueError(f"{name}: the sequences are nested more than {limits.MOST_DIMENSIONS} deep")


def _with_numbers(data: Any) -> Any:
    """With a number for each tensor that has no dimensions, which is quicker than an array."""
    if isinstance(data, handle.Tensor):
        return data if data._shape else data.item()
    return list(map(_with_numbers, data)) if isinstance(data, list | tuple) else data


def _leaf_type(name: str, item: object, wanted: DType | None) -> DType:
    if isinstance(item, handle.Tensor):
        return item.dtype
    item = bare(item)
    if isinstance(item, np.ndarray | np.generic):
        return array_type(name, item, wanted)
    if isinstance(item, memoryview) or hasattr(item, "__array__"):
        return array_type(name, np.asarray(item), wanted)
    if isinstance(item, numbers.Integral):
        return dtypes.int64
    if isinstance(item, numbers.Real):
        return get_default_dtype()
    if isinstance(item, str | bytes):
        raise refusal(name, f"strings, such as {item[:20]!r}")
    kind = type(item).__name__
    if isinstance(item, Iterable):
        part = "its values()" if isinstance(item, Mapping) else "it"
        raise TypeError(f"{name}: cannot read a {kind}; make a list of {part} first")
    raise refusal(name, "None" if item is None else f"values of type {kind}")


def _stacked(name: str, data: object) -> Array:
    try:
        return np.asarray(data)
    except ValueError as error:
        if not (misfit := _misfit(data, "data")):
            raise ValueError(f"{name}: {error}") from None
        raise ValueError(f"{name}: the nested sequences have different lengths: {misfit}") from None


def _misfit(data: Any, path: str) -> str | None:
    """The first part whose shape is not that of its first sibling."""
    first = None
    for number, item in enumerate(data if _is_nesting(type(data)) else ()):
        try:
            shape = tuple(np.shape(item))
        except ValueError:
            return _misfit(item, f"{path}[{number}]")
        first = shape if first is None else first
        if shape != first:
            return f"{path}[0] has the shape {first}, but {path}[{number}] has {shape}"
    return None


def _check_range(name: str, array: Array, dtype: DType) -> None:
    for end in (array.min(), array.max()) if array.size else ():
        limits.check_fits(name, end.item() if isinstance(end, np.generic) else end, dtype)
