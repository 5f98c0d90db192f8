"""Recurrent networks: a cell takes one step, and a layer is a loop over them all.

`rules/recurrent.py` has the steps' formulas.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, Self, cast

from aakaar.frontend.core import arguments
from aakaar.frontend.core.capture import record
from aakaar.frontend.core.devices import Device
from aakaar.frontend.core.layout import Dims
from aakaar.frontend.core.tuples import record_several
from aakaar.frontend.ops import creation, joining
from aakaar.frontend.ops.products import allows_tf32, check_types, linear
from aakaar.frontend.tensor_class import Tensor
from aakaar.ir.dtypes import DType
from aakaar.nn import init
from aakaar.nn.dropout import dropout
from aakaar.nn.module import Module
from aakaar.nn.parameter import blank
from aakaar.nn.utils.packing import Packing
from aakaar.nn.utils.rnn import PackedSequence
from aakaar.rules.recurrent import CELLS, LSTM_STEP, RECUR, STEP, Recurrent, recur_shapes

State = tuple[Tensor, ...]
"""The hidden values, and for an LSTM the cell's."""

_IN_ORDER_OF_USE = ("weight_ih", "bias_ih", "weight_hh", "bias_hh", "weight_hr")


class _Recurrent(Module):
    """Holds sets of weights, each under PyTorch's names and a suffix."""

    _cell: str  # the kind of step
    _shown = ("input_size", "hidden_size")
    _has_cell = False
    input_size: int
    hidden_size: int
    bias: bool
    proj_size = 0

    def _add_weights(self, suffix: str, inputs: int, device: Device, dtype: DType | None) -> None:
        if inputs < 1 or self.hidden_size < 1:
            raise ValueError(f"{type(self).__name__}: input_size and hidden_size must be positive")
        for name, shape in self._weight_shapes(inputs).items():
            self.register_parameter(name + suffix, blank(shape, device, dtype))

    def _weight_shapes(self, inputs: int) -> dict[str, Dims]:
        rows = CELLS[self._cell].gates * self.hidden_size
        outputs = self.proj_size or self.hidden_size
        shapes: dict[str, Dims] = {"weight_ih": (rows, inputs), "weight_hh": (rows, outputs)}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        return shapes

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly from within 1 / sqrt(hidden_size) of 0."""
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _check_features(self, input: Tensor, ranks: tuple[int, ...]) -> None:
        name = type(self).__name__
        if arguments.floating(name, input).ndim not in ranks or input.shape[-1] != self.input_size:
            raise RuntimeError(
                f"{name}: expected {' or '.join(map(str, ranks))} dimensions and "
                f"{self.input_size} features, not a tensor of {input.shape}"
            )

    def _state_or_zeros(self, input: Tensor, given: Any, leading: tuple[int, ...]) -> State:
        name = type(self).__name__
        widths = (self.proj_size or self.hidden_size, self.hidden_size)[: 1 + self._has_cell]
        shapes = [(*leading, width) for width in widths]
        if given is None:
            return tuple(input.new_zeros(shape) for shape in shapes)
        state = self._state_parts(given)
        if (found := [part.shape for part in state]) != shapes:
            raise RuntimeError(f"{name}: the state must have the shapes {shapes}, not {found}")
        return state

    def _state_parts(self, given: Any) -> State:
        name = type(self).__name__
        state = tuple(given) if self._has_cell and isinstance(given, tuple | list) else (given,)
        if len(state) != 1 + self._has_cell:
            raise RuntimeError(f"{name}: the state must have two tensors, hidden and cell")
        return tuple(arguments.tensor_argument(name, part) for part in state)

    def _delivered(self, state: State) -> Tensor | State:
        return state if self._has_cell else state[0]


class _Plain(_Recurrent):
    nonlinearity: str

    def _set_nonlinearity(self, nonlinearity: str) -> None:
        if nonlinearity not in ("tanh", "relu"):
            name = type(self).__name__
            raise ValueError(f"{name}: nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
        self.nonlinearity = nonlinearity

    @property
    def _cell(self) -> str:  # type: ignore[override]
        return self.nonlinearity


class _LongShortTerm(_Recurrent):
    _cell, _has_cell = "lstm", True


class _Gated(_Recurrent):
    _cell = "gru"


class _Cell(_Recurrent):
    weight_ih: Tensor
    weight_hh: Tensor

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Tensor | State | None = None) -> Tensor | State:
        """The state after one step from `hx`, or from zeros. An LSTM's is (hidden, cell)."""
        self._check_features(input, (1, 2))
        state = self._state_or_zeros(input, hx, input.shape[:-1])
        projected = linear(input, self.weight_ih, getattr(self, "bias_ih", None))
        fed_back = linear(state[0], self.weight_hh, getattr(self, "bias_hh", None))
        last, operands = state[-1], (projected, fed_back, state[-1])
        dtype, shape = check_types(type(self).__name__, *operands), last._shape
        gates = CELLS[self._cell].gates * self.hidden_size
        if not projected._shape[-1] == fed_back._shape[-1] == gates:
            raise RuntimeError(f"{type(self).__name__}: the weights must have {gates} rows")
        if self._has_cell:
            return tuple(record_several(LSTM_STEP, [(dtype, shape)] * 2, operands, None, shown=2))
        return record(STEP, dtype, shape, operands, self._cell)


class RNNCell(_Plain, _Cell):
    """One step: `tanh` or `relu` of a linear map of the input plus one of the hidden values."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, bias, device, dtype)


class LSTMCell(_LongShortTerm, _Cell):
    """One step of an LSTM. The weights hold the gates in the order input, forget, cell, output."""


class GRUCell(_Gated, _Cell):
    """One step of a GRU. The weights hold the gates in the order reset, update, new."""


class _Layers(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Device = None,
        dtype: DType | None = None,
    ) -> None:
        name = type(self).__name__
        if num_layers < 1:
            raise ValueError(f"{name}: num_layers must be positive, not {num_layers}")
        if not 0 <= dropout <= 1:
            raise ValueError(f"{name}: dropout must be between 0 and 1, not {dropout}")
        if proj_size and not (self._has_cell and 0 < proj_size < hidden_size):
            raise ValueError(f"{name}: proj_size is for an LSTM, and must be below hidden_size")
        self.input_size, self.hidden_size, self.proj_size = input_size, hidden_size, proj_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        outputs = (1 + bidirectional) * (proj_size or hidden_size)
        for layer in range(num_layers):
            for suffix in self._suffixes(layer):
                self._add_weights(suffix, outputs if layer else input_size, device, dtype)
        self.flatten_parameters()
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def flatten_parameters(self) -> None:
        """Nothing. PyTorch packs its weights for cuDNN here, and ours need no packing."""

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        super()._apply(fn, recurse)
        self.flatten_parameters()
        return self

    # A subclass may override these. `input` has a batch, or else is packed with `batch_sizes`.

    def check_input(self, input: Tensor, batch_sizes: Tensor | None) -> None:
        """Raise unless the input has `input_size` features and 3 dimensions, or 2 if packed."""
        self._check_features(input, (3,) if batch_sizes is None else (2,))

    def get_expected_hidden_size(self, input: Tensor, batch_sizes: Tensor | None) -> Dims:
        """The hidden state's shape: (layers * directions, batch, `proj_size` or `hidden_size`)."""
        return *self._leading(input, batch_sizes), self.proj_size or self.hidden_size

    def get_expected_cell_size(self, input: Tensor, batch_sizes: Tensor | None) -> Dims:
        """The cell state's shape: (layers * directions, batch, `hidden_size`)."""
        return *self._leading(input, batch_sizes), self.hidden_size

    def check_hidden_size(
        self,
        hx: Tensor,
        expected_hidden_size: Dims,
        msg: str = "the state must have the shape {}, not {}",
    ) -> None:
        """Raise unless `hx` has this shape."""
        if hx.shape != tuple(expected_hidden_size):
            why = msg.format(expected_hidden_size, hx.shape)
            raise RuntimeError(f"{type(self).__name__}: {why}")

    def check_forward_args(self, input: Tensor, hidden: Any, batch_sizes: Tensor | None) -> None:
        """Run `check_input`, and `check_hidden_size` on each part of the state."""
        self.check_input(input, batch_sizes)
        sizes = self.get_expected_hidden_size, self.get_expected_cell_size
        for part, size in zip(self._state_parts(hidden), sizes, strict=False):
            self.check_hidden_size(part, size(input, batch_sizes))

    def permute_hidden(self, hx: Any, permutation: Tensor | None) -> Any:
        """The state with its sequences in another order."""
        if permutation is None:
            return hx
        return self._delivered(tuple(x.index_select(1, permutation) for x in self._state_parts(hx)))

    def _leading(self, input: Tensor, batch_sizes: Tensor | None) -> Dims:
        """The numbers of passes and of sequences, with which a state's shape begins."""
        count = input.shape[not self.batch_first] if batch_sizes is None else int(batch_sizes[0])
        return self.num_layers * (1 + self.bidirectional), count

    def forward(
        self, input: Tensor | PackedSequence, hx: Tensor | State | None = None
    ) -> tuple[Any, Tensor | State]:
        """The last layer's hidden values at each step, and every layer's final state."""
        if isinstance(input, PackedSequence):
            data, batch_sizes, order, back = input
            packing = Packing.of(type(self).__name__, data, batch_sizes, None)  # longest first
            starts = self._sorted_state(data, hx, batch_sizes, order)
            is_running = creation.tensor(packing.is_running[..., None], device=data.device)
            x = packing.padded(data, len(is_running), 0.0)
            x, state = self._run_layers(x, starts, is_running)
            packed = input._replace(data=packing.packed(x))
            return packed, self.permute_hidden(self._delivered(state), back)
        self._check_features(input, (2, 3))
        time, is_batched = int(self.batch_first), input.ndim == 3
        x = input if is_batched else input.unsqueeze(1 - time)
        if not x.shape[time]:
            raise RuntimeError(f"{type(self).__name__}: a tensor of {input.shape} has no steps")
        if not is_batched and hx is not None:
            given = self._state_or_zeros(input, hx, self._leading(x, None)[:1])
            hx = self._delivered(tuple(part.unsqueeze(1) for part in given))
        starts = self._sorted_state(x, hx, None, None)
        x, state = self._run_layers(x.transpose(0, 1) if time else x, starts, None)
        if not is_batched:
            x, state, time = x.squeeze(1), tuple(part.squeeze(1) for part in state), 0
        return x.transpose(0, 1) if time else x, self.permute_hidden(self._delivered(state), None)

    def _sorted_state(
        self, input: Tensor, hx: Any, batch_sizes: Tensor | None, order: Tensor | None
    ) -> State:
        if hx is None:
            zeros = self._state_or_zeros(input, None, self._leading(input, batch_sizes))
            self.check_forward_args(input, self._delivered(zeros), batch_sizes)
            return zeros
        self.check_forward_args(input, hx, batch_sizes)
        return self._state_parts(self.permute_hidden(hx, order))

    def _run_layers(
        self, x: Tensor, state: State, is_running: Tensor | None
    ) -> tuple[Tensor, State]:
        """The steps are along dim 0. A sequence keeps its state where it is not running."""
        numbers = itertools.count()
        for layer in range(self.num_layers):
            if layer and self.training and self.dropout:
                x = dropout(x, self.dropout)
            outputs = []
            for suffix in self._suffixes(layer):
                output, state = self._run_pass(x, state, next(numbers), suffix, is_running)
                outputs.append(output)
            x = joining.cat(outputs, -1) if self.bidirectional else output
        return x, state

    def _run_pass(
        self, x: Tensor, state: State, number: int, suffix: str, is_running: Tensor | None
    ) -> tuple[Tensor, State]:
        """One layer in one direction, which takes and replaces the row `number` of the state."""
        weights, is_biased = self._weights(suffix, x._shape[-1]), bool(self.bias)
        dtype = check_types(type(self).__name__, x, *state, *weights)
        mask = [] if is_running is None else [is_running]
        operands = (x, *weights[: 1 + is_biased], *state, *mask, *weights[1 + is_biased :])
        is_reversed, tf32 = suffix.endswith("reverse"), allows_tf32(dtype)
        how = Recurrent(self._cell, number, is_reversed, bool(mask), is_biased, tf32)
        shapes = recur_shapes(CELLS[self._cell], x._shape[0], [part._shape for part in state])
        types = [(dtype, cast(Dims, shape)) for shape in shapes]
        *after, hiddens = record_several(RECUR, types, operands, how, shown=len(state) + 1)
        return hiddens, tuple(after)

    def _weights(self, suffix: str, inputs: int) -> list[Tensor]:
        """In the order of their use. They may have been replaced since they were made."""
        shapes, weights = self._weight_shapes(inputs), []
        for name in filter(shapes.__contains__, _IN_ORDER_OF_USE):
            weights.append(weight := getattr(self, name + suffix))
            if weight._shape != shapes[name]:
                raise RuntimeError(
                    f"{type(self).__name__}: {name}{suffix} must have the shape {shapes[name]}, "
                    f"not {weight.shape}"
                )
        return weights


class RNN(_Plain, _Layers):
    """Layers of `RNNCell` over a sequence. One plan serves every length.

    The arguments after `nonlinearity` are those of `LSTM`, from `bias` on.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        self._set_nonlinearity(nonlinearity)
        super().__init__(input_size, hidden_size, num_layers, *args, **kwargs)


class LSTM(_LongShortTerm, _Layers):
    """Layers of `LSTMCell` over a sequence. One plan serves every length."""


class GRU(_Gated, _Layers):
    """Layers of `GRUCell` over a sequence. One plan serves every length."""
