"""Random numbers. A draw reserves its counters when it is made, so laziness cannot reorder it."""

from __future__ import annotations

import functools
import math
import os
import struct
import threading
from typing import TYPE_CHECKING, Any, Self, cast

from aakaar.engine.pending import CPU, Pending
from aakaar.frontend.core import (
    arguments,
    devices,
    formats,
    handle,
    jit_hooks,
    nesting,
    rounding,
    writes,
)
from aakaar.frontend.core.capture import build, record, scalar
from aakaar.frontend.core.default_type import get_default_dtype
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.limits import finfo
from aakaar.frontend.core.spelling import Function, size_by_name
from aakaar.frontend.core.traced_scalar import bare, derive
from aakaar.frontend.ops.creation import Extents, as_leaf, device_or_that_of, tensor
from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op
from aakaar.rules.creation import NORMAL, UNIFORM
from aakaar.runtime.turns import lock

if TYPE_CHECKING:
    from collections.abc import Sequence

    from aakaar.frontend.tensor_class import Tensor

__all__ = [
    "Generator", "get_rng_state", "initial_seed", "manual_seed", "rand", "rand_like", "randn",
    "randn_like", "seed", "set_rng_state",
]  # fmt: skip

# As many bits as each type holds exactly, so that a uniform draw never rounds up to 1.
_PRECISION = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}
_ODD_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_STATE = struct.Struct("<IQ")  # the key and the counter. Checkpoints hold this, so it cannot change


class Generator:
    """A stream of random numbers. It serves every device, whichever one it is made for."""

    def __init__(self, device: Device = None) -> None:
        self.device = devices.device("cpu" if device is None else device)
        self._restart(0)

    def manual_seed(self, seed: int) -> Self:
        """Restart the stream from `seed`, and return this generator."""
        jit_hooks.cannot_be_replayed("it calls manual_seed")
        return self._restart(arguments.integer("manual_seed", seed))

    def seed(self) -> int:
        """Restart from a seed that the system draws, and return it."""
        return self.manual_seed(_system_seed()).initial_seed()

    def initial_seed(self) -> int:
        """The last seed. It is not part of the state that `get_state` gives."""
        jit_hooks.cannot_be_replayed("it calls initial_seed")
        return self._seed

    def _restart(self, seed: int) -> Self:
        """Philox's key has 32 bits, so the rest of the seed picks where the counter starts."""
        with lock:
            self._seed = seed % (1 << 64)
            self.key, self.counter = seed & 0xFFFFFFFF, (seed >> 32) * _ODD_GOLDEN_RATIO
        return self

    def get_state(self) -> Tensor:
        """The place in the stream, as a uint8 tensor of 12 bytes."""
        jit_hooks.cannot_be_replayed("it calls get_rng_state or get_state")
        with lock:
            state = _STATE.pack(self.key, self.counter % (1 << 64))
        return tensor(list(state), dtype=dtypes.uint8)

    def set_state(self, new_state: Tensor) -> Self:
        """Go on from where `get_state` gave `new_state`, and return this generator."""
        return self._restore("set_state", new_state)

    def _restore(self, name: str, state: Tensor) -> Self:
        arguments.tensor_argument(name, state)
        if state.dtype is not dtypes.uint8 or state.shape != (_STATE.size,):
            raise RuntimeError(
                f"{name}: expected what {name.replace('set', 'get')} gives, uint8 of "
                f"({_STATE.size},), not {state.dtype.name} of {state.shape}"
            )
        with lock:
            self.key, self.counter = _STATE.unpack(bytes(state.tolist()))
        return self

    def _reserve(self, count: int) -> tuple[int, int]:
        with lock:
            self.counter += count
            return self.counter - count, self.key


def _system_seed() -> int:
    return int.from_bytes(os.urandom(8))


class _Defaults(dict[int, Generator]):
    """Each device's default generator. One is made when first wanted, so seeding starts no GPU."""

    seed: int | None = None  # for those that are yet to be made

    def __missing__(self, device: int) -> Generator:
        with lock:
            seed = _system_seed() if self.seed is None else self.seed
            return self.setdefault(device, Generator(devices.named(device))._restart(seed))


default_generators = _Defaults()
default_generator = default_generators[CPU]


class _Chosen(threading.local):
    generator: Generator | None = None


_chosen = _Chosen()


def takes_generator(function: Function) -> Function:
    """Also take `generator=`, which all the function's draws then come from."""

    @functools.wraps(function)
    def call(*args: Any, generator: Generator | None = None, **options: Any) -> Any:
        if generator is None:
            return function(*args, **options)
        if not isinstance(generator, Generator):
            kind = f"{type(generator).__module__}.{type(generator).__name__}"
            raise TypeError(f"{function.__name__}: expected an aakaar.Generator, not a {kind}")
        jit_hooks.cannot_be_replayed("it draws from a Generator of its own")
        before, _chosen.generator = _chosen.generator, generator
        try:
            return function(*args, **options)
        finally:
            _chosen.generator = before

    return cast(Function, call)


def seed_gpus(seed: int) -> None:
    """Restart the default generator of every GPU."""
    jit_hooks.cannot_be_replayed("it calls manual_seed")
    seed = arguments.integer("manual_seed", seed)
    with lock:
        default_generators.seed = seed
        for device in default_generators.keys() - {CPU}:
            default_generators[device]._restart(seed)


def manual_seed(seed: int) -> Generator:
    """Restart the default generator of every device, and return the CPU's."""
    seed_gpus(seed)
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Restart every default generator from a seed that the system draws, and return that."""
    return manual_seed(_system_seed()).initial_seed()


def initial_seed() -> int:
    """The seed that the CPU's default generator last started from."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the CPU's default generator, as bytes. A GPU's is `cuda.get_rng_state`."""
    return default_generator.get_state()


def set_rng_state(new_state: Tensor) -> None:
    """Go on from where the CPU's generator was when `get_rng_state` gave `new_state`."""
    default_generator._restore("set_rng_state", new_state)


def reserve(count: int, device: int = CPU, seed: int | None = None) -> list[Pending]:
    """The counter and the key for a draw of `count` numbers."""
    own = _chosen.generator if seed is None else Generator()._restart(seed)
    generator = default_generators[device] if own is None else own
    vmaps, total = nesting.current.vmaps if seed is None else (), count
    for vmap in vmaps:
        total *= vmap.draws()
    words = generator._reserve(bare(total))
    if own is None and (hooks := jit_hooks.current.hooks):
        words = hooks.drew(generator, *words, total)
    counter, key = [scalar(word, device=device) for word in words]
    for vmap in reversed(vmaps):
        counter, count = vmap.own_counter(counter, count), count * vmap.draws()
    return [counter, key]


def _draw(
    name: str,
    op: Op,
    size: Sequence[Extents],
    dtype: DType | None,
    device: Device,
    seed: int | None,
) -> Tensor:
    shape = arguments.shape_argument(name, size)
    dtype = arguments.dtype_argument(name, dtype, get_default_dtype())
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point type, not {dtype.name}")
    where = devices.resolve(device)
    seed = None if seed is None else arguments.integer(name, seed)
    operands = reserve(math.prod(shape), where, seed)
    return record(op, dtype, shape, operands, _PRECISION[dtype] if op is UNIFORM else None)


@takes_generator
@size_by_name
def rand(
    *size: Extents,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
    seed: int | None = None,
) -> Tensor:
    """Uniform in [0, 1). With `seed`, the default generator is neither used nor advanced."""
    return as_leaf(_draw("rand", UNIFORM, size, dtype, device, seed), requires_grad)


@takes_generator
@size_by_name
def randn(
    *size: Extents,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
    seed: int | None = None,
) -> Tensor:
    """Standard normal. With `seed`, the default generator is neither used nor advanced."""
    return as_leaf(_draw("randn", NORMAL, size, dtype, device, seed), requires_grad)


@takes_generator
def rand_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """Uniform in [0, 1), with the shape, layout, type and device of `input`."""
    dtype, device = dtype or input.dtype, device_or_that_of(input, device)
    drawn = rand(input.shape, dtype=dtype, device=device)
    return as_leaf(formats.like(drawn, input), requires_grad)


@takes_generator
def randn_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    """Standard normal, with the shape, layout, type and device of `input`."""
    dtype, device = dtype or input.dtype, device_or_that_of(input, device)
    drawn = randn(input.shape, dtype=dtype, device=device)
    return as_leaf(formats.like(drawn, input), requires_grad)


@takes_generator
def uniform_(input: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    """Fill with uniform draws from [low, high). One that rounds to `high` wraps round to `low`."""
    name, dtype = "uniform_", input.dtype
    low, high = _bound(low), _bound(high)
    if low > high:
        raise RuntimeError(f"{name}: the range from {low} to {high} is empty")
    largest = _largest(arguments.floating(name, input).dtype)
    if not (-largest <= low and high <= largest and high - low <= largest):
        raise RuntimeError(f"{name}: {dtype.name} cannot hold the range from {low} to {high}")
    first, last = (scalar(derive(end, low, high, dtype), dtype) for end in (_first, _last))
    shape = input._shape
    # Every layer is built through here, so this skips the checks and promotion of ordinary ops.
    words = reserve(math.prod(shape), input._device)
    draw, _ = build(UNIFORM, dtype, shape, words, _PRECISION[dtype])
    draw, _ = build(ops.MUL, dtype, shape, (draw, scalar(high - low, dtypes.computed_as(dtype))))
    draw, _ = build(ops.ADD, dtype, shape, (draw, scalar(low, dtype)))
    draw, _ = build(ops.MAXIMUM, dtype, shape, (draw, first))
    is_inside, _ = build(ops.LE, dtypes.bool_, shape, (draw, last))
    return writes.write(name, input, record(ops.WHERE, dtype, shape, (is_inside, draw, first)))


def _bound(value: Tensor | float) -> float:
    return value.item() if isinstance(value, handle.Tensor) else arguments.number("uniform_", value)


@functools.cache
def _largest(dtype: DType) -> float:
    return finfo(dtype).max


@functools.lru_cache(256)
def _first(low: float, high: float, dtype: DType) -> float:
    """The type's least number in [low, high), or the nearest to `low` if it has none there."""
    first = rounding.up(float(low), dtype)
    return first if first < high else rounding.nearest(float(low), dtype)


@functools.lru_cache(256)
def _last(low: float, high: float, dtype: DType) -> float:
    return max(rounding.below(float(high), dtype), _first(low, high, dtype))


@takes_generator
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill with normal draws of this mean and standard deviation."""
    if std < 0:
        raise RuntimeError(f"normal_: std must not be negative, but is {std}")
    draw = _draw("normal_", NORMAL, (input.shape,), input.dtype, input.device, None)
    return writes.write("normal_", input, draw * std + mean)


class Methods:
    uniform_ = uniform_
    normal_ = normal_
