"""Recurrent layers and cells against PyTorch's."""

import pytest

import aakaar
from aakaar import Tensor, nn
from aakaar.nn.utils.rnn import PackedSequence, pad_packed_sequence
from support.reference import make, read, sample
from support.twins import assert_agree, layer

on_cpu = pytest.mark.cpu_only


def with_pair(model, x, hidden, cell):
    return model(x, (hidden, cell))


def with_weight(model, name, x):
    setattr(model, name, nn.Parameter(x.flatten(0, -2)))
    return model(x)


def packed(data, *fields):
    return PackedSequence(data, *map(aakaar.tensor, fields))


def test_an_lstm_matches_pytorch(torch):
    assert_agree(torch, layer("LSTM", 3, 4, batch_first=True), sample((2, 3, 3)))


@on_cpu
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        (
            layer("LSTM", 3, 4, 2, bidirectional=True, proj_size=2),
            [(2, 5, 3), (4, 5, 2), (4, 5, 4)],
        ),
        (layer("GRU", 3, 4, bias=False, batch_first=True), [(3, 3), (1, 4)]),
        (layer("RNN", 3, 4, 2, "relu", True, True), [(5, 2, 3)]),
        (layer("LSTMCell", 3, 4), [(2, 3), (2, 4), (2, 4)]),
        (layer("GRUCell", 3, 4), [(2, 3), (2, 4)]),
        (layer("RNNCell", 3, 4), [(3,)]),
    ],
)
def test_options_and_given_states_match_pytorch(torch, build, shapes):
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_agree(torch, build, *arrays, call=with_pair if len(shapes) == 3 else None)


@on_cpu
def test_dropout_falls_between_layers_and_only_in_training():
    model = nn.RNN(3, 4, 2, dropout=1.0)
    inputs = [make(sample((2, 1, 3), seed=seed)) for seed in range(2)]
    (first, first_states), (second, second_states) = map(model, inputs)
    assert first.equal(second) and read(first).all()
    assert not first_states[0].equal(second_states[0])
    model.eval()
    assert not model(inputs[0])[0].equal(model(inputs[1])[0])


@on_cpu
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: nn.LSTM(4, 4)(x), RuntimeError, "4 features"),
        (lambda x: nn.LSTM(3, 3)(x, x[:1]), RuntimeError, "state must have"),
        (lambda x: nn.GRU(3, 3)(x, x[:1, :1]), RuntimeError, "state must have"),
        (lambda x: nn.GRU(3, 3)(x[:0]), RuntimeError, "no steps"),
        (lambda x: nn.GRUCell(3, 3)(x), RuntimeError, "1 or 2 dimensions"),
        (lambda x: with_weight(nn.GRU(3, 3), "weight_hh_l0", x), RuntimeError, r"shape \(9, 3\)"),
        (lambda x: with_weight(nn.GRUCell(3, 3, False), "weight_hh", x[0]), RuntimeError, "9 rows"),
        (lambda x: nn.GRU(3, 3)(packed(x[0], [3, 3])), RuntimeError, "do not fit data"),
        (lambda x: nn.GRU(3, 3)(packed(x[0], [2, 3])), RuntimeError, "do not fit data"),
        (
            lambda x: pad_packed_sequence(packed(x[0], [3, 2], [0, 1, 3])),
            RuntimeError,
            "must order",
        ),
        (lambda x: nn.GRU(3, 3, proj_size=2), ValueError, "proj_size"),
        (lambda x: nn.RNN(3, 3, nonlinearity="gelu"), ValueError, "nonlinearity"),
    ],
)
def test_misuse_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(make(sample((2, 5, 3))))


def test_a_packed_batch_matches_pytorch(torch):
    def call(model, x, hidden):
        tools = (nn if isinstance(x, Tensor) else torch.nn).utils.rnn
        packed, state = model(tools.pack_padded_sequence(x, [1, 3, 2], True, False), hidden)
        return packed.data, state, tools.pad_packed_sequence(packed, True, -1, total_length=4)[0]

    build = layer("GRU", 2, 3, bidirectional=True)
    assert_agree(torch, build, sample((3, 4, 2)), sample((2, 3, 3), seed=1), call=call)


@on_cpu
def test_sequences_are_padded_and_packed_as_in_pytorch(torch):
    def results(t):
        tools, rows = t.nn.utils.rnn, [t.tensor(row) for row in ([1, 2], [3, 4, 5], [6, 7])]
        packed = tools.pack_sequence(rows, enforce_sorted=False)
        found = [tools.pad_sequence(rows), tools.pad_sequence(rows, True, 9, "left"), *packed]
        found += [*tools.pad_packed_sequence(packed), *tools.pack_sequence(rows[1:])[:2]]
        found += tools.pad_packed_sequence(tools.PackedSequence(*packed[:3]))
        return [x.tolist() for x in found]

    assert results(aakaar) == results(torch)
    with pytest.raises(RuntimeError, match="enforce_sorted"):
        nn.utils.rnn.pack_sequence([make([1]), make([1, 2])])
    with pytest.raises(RuntimeError, match="2 lengths from 1 to 3"):
        nn.utils.rnn.pack_padded_sequence(make(sample((3, 2))), [4, 1])


@on_cpu
@pytest.mark.parametrize("kind", ["RNN", "LSTM", "GRU"])
@pytest.mark.parametrize("is_packed", [False, True])
def test_an_override_of_permute_hidden_sees_both_states(torch, kind, is_packed):
    def results(library):
        class Doubling(getattr(library.nn, kind)):
            def permute_hidden(self, hx, permutation):
                hx = super().permute_hidden(hx, permutation)
                return tuple(2 * part for part in hx) if kind == "LSTM" else 2 * hx

        model = Doubling(2, 2)
        for n, parameter in enumerate(model.parameters()):
            parameter.data = library.tensor(sample(tuple(parameter.shape), seed=n)).float()
        x, hidden = (library.tensor(sample(x)).float() for x in [(2, 3, 2), (1, 3, 2)])
        if is_packed:
            x = library.nn.utils.rnn.pack_padded_sequence(x, [1, 2, 1], enforce_sorted=False)
        output, state = model(x, (hidden, -hidden) if kind == "LSTM" else hidden)
        return output.data.flatten().tolist() + state[-1].flatten().tolist()

    assert results(aakaar) == pytest.approx(results(torch), abs=1e-5)


@on_cpu
def test_a_subclass_checks_the_input_and_hears_of_new_weights():
    calls = []

    class Strict(nn.GRU):
        def flatten_parameters(self):
            calls.append(self.weight_ih_l0.dtype)

        def check_input(self, input, batch_sizes):
            raise ValueError(f"no {input.shape}")

    model = Strict(2, 2).double()
    assert calls == [aakaar.float32, aakaar.float64]
    with pytest.raises(ValueError, match=r"no \(3, 1, 2\)"):
        model(aakaar.ones(3, 2).double())
