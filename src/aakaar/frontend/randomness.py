"""Random numbers. A draw reserves its counters when it is made, so laziness cannot reorder it."""

from __future__ import annotations

import math
import os
import struct
from typing import TYPE_CHECKING

from aakaar.engine.execution import lock
from aakaar.engine.pending import CPU, Pending
from aakaar.frontend import arguments, devices, listening, nesting, writes
from aakaar.frontend.capture import record, scalar
from aakaar.frontend.creation import Size, as_leaf, tensor
from aakaar.frontend.devices import Device
from aakaar.frontend.spelling import size_by_name
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.ir.ops import Op

if TYPE_CHECKING:
    from collections.abc import Sequence

    from aakaar.frontend.handle import Tensor

# As many bits as each type holds exactly, so that a uniform draw never rounds up to 1.
_PRECISION = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, dtypes.float64: 53}
_ODD_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_STATE = struct.Struct("<IQ")  # the key and the counter. Checkpoints hold this, so it cannot change


class _Stream:
    def __init__(self, seed: int) -> None:
        self.restart(seed)

    def restart(self, seed: int) -> None:
        """Philox's key has 32 bits, so the rest of the seed picks where the counter starts."""
        with lock:
            self.key, self.counter = seed & 0xFFFFFFFF, (seed >> 32) * _ODD_GOLDEN_RATIO

    def reserve(self, count: int) -> tuple[int, int]:
        with lock:
            self.counter += count
            return self.counter - count, self.key


global_stream = _Stream(int.from_bytes(os.urandom(8)))


def manual_seed(seed: int) -> None:
    """Restart the global generator."""
    listening.cannot_be_replayed("it calls manual_seed")
    global_stream.restart(arguments.integer("manual_seed", seed))


def get_rng_state() -> Tensor:
    """The global generator's state, as bytes on the CPU. One generator serves every device."""
    listening.cannot_be_replayed("it calls get_rng_state")
    with lock:
        state = _STATE.pack(global_stream.key, global_stream.counter % (1 << 64))
    return tensor(list(state), dtype=dtypes.uint8)


def set_rng_state(new_state: Tensor) -> None:
    """Go on from where the global generator was when `get_rng_state` gave `new_state`."""
    state = arguments.tensor_argument("set_rng_state", new_state)
    if state.dtype is not dtypes.uint8 or state.shape != (_STATE.size,):
        raise RuntimeError(
            f"set_rng_state: expected what get_rng_state gives, uint8 of ({_STATE.size},), "
            f"not {state.dtype.name} of {state.shape}"
        )
    with lock:
        global_stream.key, global_stream.counter = _STATE.unpack(bytes(state.tolist()))


def reserve(count: int, device: int = CPU, stream: _Stream = global_stream) -> list[Pending]:
    """The counter and the key for a draw of `count` numbers."""
    vmaps, total = nesting.current.vmaps if stream is global_stream else (), count
    for vmap in vmaps:
        total *= vmap.draws()
    words = stream.reserve(total)
    if stream is global_stream and (listener := listening.current.listener):
        words = listener.drew(*words, total)
    counter, key = [scalar(word, device=device) for word in words]
    for vmap in reversed(vmaps):
        counter, count = vmap.own_counter(counter, count), count * vmap.draws()
    return [counter, key]


def _draw(
    name: str, op: Op, size: Sequence[Size], dtype: DType | None, device: Device, seed: int | None
) -> Tensor:
    shape = arguments.shape_argument(name, size)
    dtype = arguments.dtype_argument(name, dtype, dtypes.float32)
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected a floating-point type, not {dtype.name}")
    where = devices.resolve(device)
    stream = global_stream if seed is None else _Stream(arguments.integer(name, seed))
    operands = reserve(math.prod(shape), where, stream)
    return record(op, dtype, shape, operands, _PRECISION[dtype] if op is Op.UNIFORM else None)


@size_by_name
def rand(
    *size: Size,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
    seed: int | None = None,
) -> Tensor:
    """Uniform in [0, 1). With `seed`, the global generator is neither used nor advanced."""
    return as_leaf(_draw("rand", Op.UNIFORM, size, dtype, device, seed), requires_grad)


@size_by_name
def randn(
    *size: Size,
    dtype: DType | None = None,
    device: Device = None,
    requires_grad: bool = False,
    seed: int | None = None,
) -> Tensor:
    """Standard normal. With `seed`, the global generator is neither used nor advanced."""
    return as_leaf(_draw("randn", Op.NORMAL, size, dtype, device, seed), requires_grad)


def rand_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return rand(
        input.shape,
        dtype=dtype or input.dtype,
        device=input.device if device is None else device,
        requires_grad=requires_grad,
    )


def randn_like(
    input: Tensor, *, dtype: DType | None = None, device: Device = None, requires_grad: bool = False
) -> Tensor:
    return randn(
        input.shape,
        dtype=dtype or input.dtype,
        device=input.device if device is None else device,
        requires_grad=requires_grad,
    )


def uniform_(input: Tensor, low: float = 0.0, high: float = 1.0) -> Tensor:
    if low > high:
        raise RuntimeError(f"uniform_: the range from {low} to {high} is empty")
    draw = _draw("uniform_", Op.UNIFORM, (input.shape,), input.dtype, input.device, None)
    return writes.write("uniform_", input, draw * (high - low) + low)


def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    if std < 0:
        raise RuntimeError(f"normal_: std must not be negative, but is {std}")
    draw = _draw("normal_", Op.NORMAL, (input.shape,), input.dtype, input.device, None)
    return writes.write("normal_", input, draw * std + mean)
