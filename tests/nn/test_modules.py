"""Module's bookkeeping, and the layers."""

import copy
import pickle
import weakref

import numpy as np
import pytest

import aakaar
from aakaar import nn
from aakaar.nn import functional as F
from support.reference import assert_close, assert_equal, create, layer_norm, make, read, sample


class Scaled(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = create(nn.Linear, 3, 2)
        self.scale = nn.Parameter(make([2, 3]))
        self.constant = make([1, 1])

    def forward(self, x, shift=0):
        return self.inner(x) * self.scale + shift


def names(module):
    return [name for name, _ in module.named_parameters()]


def test_a_parameter_is_a_leaf_whose_results_are_plain_tensors():
    parameter = nn.Parameter(make([1, 2]) * 2)
    assert isinstance(parameter, aakaar.Tensor)
    assert parameter.requires_grad
    assert parameter.is_leaf
    assert not isinstance(parameter * 2, nn.Parameter)
    assert not nn.Parameter(make([1]), requires_grad=False).requires_grad


def test_own_parameters_come_before_those_of_children():
    assert names(Scaled()) == ["scale", "inner.weight", "inner.bias"]


def test_a_shared_parameter_is_listed_once():
    layer = create(nn.Linear, 2, 2)
    assert names(nn.Sequential(layer, nn.Tanh(), layer)) == ["0.weight", "0.bias"]


def test_reassigning_an_attribute_replaces_its_parameter():
    model = Scaled()
    model.scale = replacement = nn.Parameter(make([5, 5]))
    model.inner.bias = None
    assert names(model) == ["scale", "inner.weight"]
    assert next(iter(model.parameters())) is replacement


def test_parameters_is_a_list_that_also_takes_next():
    first, second = create(nn.Linear, 1, 2), create(nn.Linear, 2, 1)
    assert isinstance(first.parameters(), list)
    assert len(first.parameters() + second.parameters()) == 4
    assert next(first.parameters()) is first.weight


def test_calling_a_module_passes_arguments_to_forward():
    model, x = Scaled(), make([1, 2, 3])
    assert_close(model(x, shift=4), read(model.inner(x)) * [2, 3] + 4)


def test_a_module_without_forward_says_so():
    with pytest.raises(NotImplementedError, match="forward"):
        nn.Module()(make([1]))


def test_zero_grad_reaches_children():
    model = Scaled()
    model(make([1, 2, 3])).sum().backward()
    assert [p.grad is None for p in model.parameters()] == [False] * 3
    model.zero_grad()
    assert [p.grad is None for p in model.parameters()] == [True] * 3


def test_eval_and_train_switch_nested_dropout():
    model, x = nn.Sequential(nn.Sequential(nn.Dropout(1.0))), make([1, 2])
    assert_equal(model(x), [0, 0])
    assert model.eval() is model
    assert not model.training
    assert_equal(model(x), [1, 2])
    assert_equal(model.train()(x), [0, 0])


def test_sequential_applies_its_layers_in_order():
    layers = [nn.Tanh(), nn.ReLU(), nn.Sigmoid()]
    model, a = nn.Sequential(*layers), sample(9)
    assert (len(model), list(model), model[-1]) == (3, layers, layers[2])
    assert_close(model(make(a)), 1 / (1 + np.exp(-np.maximum(np.tanh(a), 0))))


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_layer_passes_its_approximation_on(approximate):
    x = make(sample(19))
    assert_equal(nn.GELU(approximate=approximate)(x), read(F.gelu(x, approximate=approximate)))


def test_linear_stores_its_weight_as_out_by_in():
    layer, a = create(nn.Linear, 7, 4), sample((5, 7))
    assert (layer.in_features, layer.out_features, layer.weight.shape) == (7, 4, (4, 7))
    assert_close(layer(make(a)), a @ read(layer.weight).T + read(layer.bias))


def test_linear_may_have_no_bias_and_another_dtype():
    layer = create(nn.Linear, 2, 3, bias=False, dtype=aakaar.float64)
    assert (layer.bias, names(layer)) == (None, ["weight"])
    assert_equal(layer(make([1, 0], "float64")), read(layer.weight)[:, 0], "float64")


def test_linear_starts_uniform_within_the_inverse_root_of_its_fan_in():
    aakaar.manual_seed(0)
    for parameter in create(nn.Linear, 64, 500).parameters():
        values = read(parameter) * 8
        assert -1 <= values.min() < -0.95
        assert 0.95 < values.max() <= 1
        assert values.std() == pytest.approx(3**-0.5, rel=0.1)


def test_layer_norm_starts_as_plain_normalization():
    layer, a = create(nn.LayerNorm, 7), sample((3, 7))
    assert_equal(layer.weight, np.ones(7))
    assert_equal(layer.bias, np.zeros(7))
    assert_close(layer(make(a)), layer_norm(a))


def test_layer_norm_may_have_no_parameters():
    layer, a = create(nn.LayerNorm, (3, 7), eps=0.5, elementwise_affine=False), sample((2, 3, 7))
    assert names(layer) == []
    assert_close(layer(make(a)), layer_norm(a, (1, 2), 0.5))


def test_a_member_is_found_by_its_path():
    model = nn.Sequential(create(nn.BatchNorm1d, 2))
    assert model.get_parameter("0.weight") is model[0].weight
    assert model.get_buffer("0.running_var") is model[0].running_var
    with pytest.raises(AttributeError, match=r"no buffer '0\.weight'"):
        model.get_buffer("0.weight")


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "edit",
    [
        "m._modules['0'] = nn.Linear(2, 3)",
        "del m._modules['1']",
        "m._modules.popitem()",
        "import copy; copy.copy(m._modules).clear()",
        "m._modules = {name: m._modules[name] for name in reversed(m._modules)}",
        "m[0]._parameters['weight'] = m[0].weight[:1] * 2",
        "m._modules = dict(reversed(m._modules.items()))",
        "old = m[0]._parameters; m[0]._parameters = {'x': t.ones(1)}; m[0]._parameters = old",
        "m.register_buffer('a', t.ones(1), False); m._buffers['a'] = m._buffers.pop('a')",
        "m.register_buffer('a', t.ones(1), False); m._buffers = {'a': t.ones(2)}",
        "m[0]._buffers['mask'] = t.ones(4)",
        "m[1]._buffers.pop('running_var')",
        "m.set_submodule('1', nn.Linear(5, 5), strict=True)",
        "m[0].kept, m[0].lost = nn.Buffer(t.ones(1)), nn.Buffer(t.ones(2), persistent=False)",
    ],
)
def test_a_model_is_edited_as_in_pytorch(torch, edit):
    def edited(t):
        m = t.nn.Sequential(t.nn.Linear(2, 2), t.nn.BatchNorm1d(2), t.nn.Linear(2, 1, bias=False))
        exec(edit, {"m": m, "t": t, "nn": t.nn})
        tables = [[*part._parameters, *part._buffers] for part in m]
        return list(m._modules), tables, [(k, tuple(x.shape)) for k, x in m.state_dict().items()]

    assert edited(aakaar) == edited(torch)


def test_a_jitted_model_sees_a_layer_that_was_replaced_through_its_table():
    class Chain(nn.Module):
        def forward(self, x):
            for layer in self._modules.values():
                x = layer(x)
            return x

    model = Chain()
    call, x = aakaar.jit(model), make([-1, 2])
    for name, layer, expected in [
        ("a", nn.ReLU(), [0, 2]),
        ("a", nn.Hardtanh(), [-1, 1]),
        ("b", nn.ReLU(), [0, 1]),
    ]:
        model._modules[name] = layer
        assert [call(x).tolist() for _ in range(3)] == [expected] * 3


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "edit",
    [
        "a.head = nn.LayerNorm(2)",
        "a.weight = nn.Parameter(t.zeros(3))",
        "a.bias = None; a.inner = None",
        "del a.scale, a.inner",
        "a.inner = nn.Parameter(t.zeros(1))",
        "a.register_buffer('seen', t.ones(1), persistent=False)",
        "a.double()",
        "a.eps = 1; a.eval()",
        "a._modules.pop('inner')",
        "a._modules = a._modules.copy(); a.inner = nn.Tanh(); del a.scale",
        "a.register_forward_hook(lambda *_: t.zeros(2))",
        "copy.copy(a).inner = nn.Tanh()",
        "copy.deepcopy(a).inner = pickle.loads(pickle.dumps(a)).inner = nn.Tanh()",
    ],
)
def test_a_shallow_copy_shares_what_it_shares_in_pytorch(torch, edit):
    def outcome(t, edited):
        model = t.nn.BatchNorm1d(3)
        model.inner, model.scale = t.nn.ReLU(), t.nn.Parameter(t.ones(1))
        pair = model, copy.copy(model)
        exec(edit, {"a": pair[edited], "t": t, "nn": t.nn, "copy": copy, "pickle": pickle})
        return [
            [
                {k: (v.tolist(), v.element_size()) for k, v in x.state_dict().items()},
                {k: type(v).__name__ for k, v in x._modules.items()},
                [hasattr(x, name) for name in ("scale", "inner", "head", "seen")],
                (x.eps, x.training, x(t.ones(2, 3, dtype=x.weight.dtype)).ndim),
            ]
            for x in pair
        ]

    assert [outcome(aakaar, n) for n in (0, 1)] == [outcome(torch, n) for n in (0, 1)]


def test_a_shallow_copy_does_not_keep_the_original_alive():
    model = Scaled()
    twin, original = copy.copy(model), weakref.ref(model)
    del model
    twin.head = create(nn.Linear, 2, 1)
    assert original() is None
    assert names(twin)[-2:] == ["head.weight", "head.bias"]


@pytest.mark.cpu_only
def test_extra_state_is_saved_and_loaded_as_in_pytorch(torch):
    def round_trip(nn):
        class Counted(nn.Linear):
            def get_extra_state(self):
                return {"calls": self.calls}

            def set_extra_state(self, state):
                self.calls = state["calls"]

        saved, loaded = (nn.Sequential(Counted(1, 1)) for _ in range(2))
        saved[0].calls = 7
        loaded.load_state_dict(saved.state_dict())
        return list(saved.state_dict()), loaded[0].calls, loaded.load_state_dict({}, False)[0]

    assert round_trip(nn) == round_trip(torch.nn)
