"""Check what a compiled function is called with, and find its symbols' values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from aakaar.compiler.backend import Backend
from aakaar.compiler.layouts import Strided, span
from aakaar.ir import index as ix
from aakaar.ir.arrays import Array, storage_type
from aakaar.ir.dtypes import DType
from aakaar.ir.function import Function
from aakaar.ir.graph import TensorType
from aakaar.ir.sizes import Dims, dense_strides, format_shape, hint, symbol, symbols
from aakaar.runtime.borrowed import Borrowed, array_at


def require_counts(function: Function, inputs: int, scalars: int) -> None:
    if (inputs, scalars) != (len(function.inputs), len(function.scalars)):
        raise TypeError(
            f"the function takes {len(function.inputs)} input(s) and "
            f"{len(function.scalars)} scalar(s), not {inputs} and {scalars}"
        )


def require_typical_hints(function: Function) -> None:
    """Passes and schedules take no symbolic tensor to be empty in the run that they compile."""
    for size in (size for shape in function.shapes for size in shape if size != 0):
        if not hint(size):
            raise ValueError(f"compile: the extent {size} is 0 at the hints; give typical ones")
    for region in function.regions:
        require_typical_hints(region)


def checked(position: int, array: object, wanted: TensorType) -> Array:
    if isinstance(array, np.generic):  # as NumPy gives for a result with no axes
        array = np.asarray(array)
    if not isinstance(array, np.ndarray) or array.dtype != storage_type(wanted.dtype):
        found = getattr(array, "dtype", type(array).__name__)
        raise TypeError(
            f"input {position} must be a NumPy array of {storage_type(wanted.dtype)}, not {found}"
        )
    return array if array.flags.aligned else array.copy()


def require_room(buffers: Sequence[object], spans: Sequence[int]) -> None:
    """Another library's memory on a GPU does not say how large it is."""
    for position, (buffer, nbytes) in enumerate(zip(buffers, spans, strict=True)):
        if getattr(buffer, "capacity", nbytes) < nbytes:
            raise ValueError(f"input {position} spans {nbytes} bytes, more than its buffer")


def lent(array: Array) -> Strided:
    strides = tuple(stride // array.itemsize for stride in array.strides)
    flipped = tuple(axis for axis, stride in enumerate(strides) if stride < 0)
    lowest = np.flip(array, flipped) if flipped else array
    memory = Borrowed(lowest, span(array.shape, strides) * array.itemsize)
    return Strided(memory, array.shape, strides)


def stored(array: Array, backend: Backend) -> Strided:
    return Strided(backend.store(array), array.shape, dense_strides(array.shape))


def as_array(dense: Strided, dtype: DType, backend: Backend) -> Array:
    """It keeps the buffer alive."""
    data = backend.fetch(dense.buffer, 0, span(*dense[1:]) * dtype.itemsize)
    return array_at(data.ctypes.data, storage_type(dtype), *dense[1:], (data, dense.buffer))


def byte_spans(function: Function, inputs: Sequence[Strided]) -> list[int]:
    pairs = zip(inputs, function.inputs, strict=True)
    return [span(x.shape, x.strides) * dtype.itemsize for x, (dtype, _) in pairs]


def safely_donated(function: Function, inputs: Sequence[Strided]) -> frozenset[int]:
    """The donated inputs that can be written to, and share no memory with another."""
    if not function.donated:
        return function.donated
    shared = overlapping([x.buffer.address for x in inputs], byte_spans(function, inputs))
    writable = (n for n in function.donated if getattr(inputs[n].buffer, "is_writable", True))
    return frozenset(writable) - shared


def overlapping(addresses: Sequence[int], lengths: Sequence[int]) -> set[int]:
    """The positions of the stretches of memory that share a byte with another."""
    found: set[int] = set()
    furthest, end = 0, 0  # of those that start earlier, the one that ends last
    for n in sorted(range(len(addresses)), key=addresses.__getitem__):
        if lengths[n] and addresses[n] < end:
            found |= {n, furthest}
        if addresses[n] + lengths[n] > end:
            furthest, end = n, addresses[n] + lengths[n]
    return found


def sizes_of(
    function: Function, shapes: Sequence[Dims], given: Mapping[str, int]
) -> dict[str, int]:
    """Each symbol's value: given, or else the extent of an input's axis that it stands for."""
    names, sizes = [atom.text for atom in function.symbols], dict(given)
    for name, value in given.items():
        if name not in names or type(value) is not int or value < 0:
            raise TypeError(f"{name}={value!r} is not a size for one of the symbols {names}")
    for shape, (_, declared) in zip(shapes, function.inputs, strict=True):
        for extent, size in zip(shape, declared, strict=False):
            if isinstance(atom := ix.as_atom(size), ix.Symbol):
                sizes.setdefault(atom.text, extent)
    for position, (shape, (_, declared)) in enumerate(zip(shapes, function.inputs, strict=True)):
        is_known = all(atom.text in sizes for size in declared for atom in symbols(size))
        if len(shape) != len(declared) or (
            is_known and shape != tuple(ix.evaluate(size, sizes) for size in declared)
        ):
            raise ValueError(
                f"input {position} has the shape {format_shape(shape)}, not "
                f"{format_shape(declared)}" + "".join(f", {k} = {v}" for k, v in sizes.items())
            )
    if missing := [name for name in names if name not in sizes]:
        raise TypeError(f"no input's shape gives the size {missing[0]}; pass it by name")
    return sizes


def degenerate(function: Function, sizes: Mapping[str, int]) -> dict[str, int]:
    """Each symbol that is 0 or 1, or in such an extent. No plan for varying sizes serves those."""
    extents = (*function.extents, *map(ix.of, function.symbols))
    small = [size for size in extents if ix.evaluate(size, sizes) < 2]
    return {atom.text: sizes[atom.text] for size in small for atom in symbols(size)}


def specialized(function: Function, sizes: Mapping[str, int], fixed: Mapping[str, int]) -> Function:
    """With constants for the `fixed` symbols, and `sizes` as the hints of the rest."""
    free = {x.text: symbol(x.text, sizes[x.text]) for x in function.symbols if x.text not in fixed}
    return function.substituted({**free, **fixed})
