"""Members, containers, state dicts and conversions."""

import copy
import pickle
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest

import aakaar
from aakaar import nn
from support.reference import assert_close, assert_equal, create, make, read, sample

cpu_only = pytest.mark.cpu_only


def tangled(library):
    nn = library.nn

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.late = None
            self.register_buffer("mask", library.ones(2))
            self.register_buffer("cache", library.zeros(2), persistent=False)
            self.register_parameter("reserved", None)
            self.table = nn.Embedding(3, 2)
            shared = nn.Linear(2, 2)
            self.body = nn.Sequential(shared, nn.BatchNorm1d(2), shared)
            self.scale = nn.Parameter(library.ones(2))
            self.add_module("head", nn.Linear(2, 3, bias=False))
            self.head.weight = self.table.weight
            self.late = nn.ModuleDict({"b": nn.RMSNorm(2), "a": nn.ModuleList([nn.LayerNorm(2)])})
            self.reserved = nn.Parameter(library.ones(1))
            self.extra = nn.ParameterList([library.ones(1), nn.Parameter(library.ones(2))])
            self.gone = nn.Linear(1, 1)
            del self.gone
            self.mask = self.mask * 2

    return Model()


def values(module):
    return {name: read(tensor).tolist() for name, tensor in module.state_dict().items()}


@cpu_only
def test_names_come_in_pytorchs_order(torch):
    ours, theirs = tangled(aakaar), tangled(torch)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    walks = [("named_children", {}), ("named_parameters", {"recurse": False, "prefix": "p"})]
    for walk in ("named_parameters", "named_buffers", "named_modules"):
        walks += [(walk, {}), (walk, {"remove_duplicate": False})]
    for walk, options in walks:
        found, expected = ([n for n, _ in getattr(x, walk)(**options)] for x in (ours, theirs))
        assert found == expected
    visits = [], []
    for model, seen in zip((ours, theirs), visits, strict=True):
        model.apply(lambda module, seen=seen: seen.append(type(module).__name__))
    assert visits[0] == visits[1]


def test_loading_copies_values_and_keeps_identities_and_ties(device):
    source, model = tangled(aakaar), tangled(aakaar).to(device)
    weight, alias, expected = model.table.weight, model.table.weight.detach()[1], values(source)
    assert model.load_state_dict(source.state_dict()) == ([], [])
    nn.init.zeros_(source.table.weight)
    assert values(model) == expected
    assert model.head.weight is model.table.weight is weight
    assert (weight.device, weight.is_leaf, weight.requires_grad) == (device, True, True)
    assert_equal(alias, expected["table.weight"][1])


def test_training_after_a_load_leaves_the_state_alone(device):
    layer, state = nn.Linear(2, 1, bias=False, device=device), {"weight": make([[1, 2]])}
    layer.load_state_dict(state)
    layer(make([1, 1])).sum().backward()
    aakaar.optim.SGD(layer.parameters(), lr=1).step()
    assert_equal(layer.weight, [[0, 1]])
    assert_equal(state["weight"], [[1, 2]])


@cpu_only
def test_parameters_loaded_from_one_tensor_train_apart():
    pair = nn.ParameterList([make([0, 0]), make([0, 0])])
    pair.load_state_dict(dict.fromkeys("01", make([1, 2])))
    (pair[0] + 3 * pair[1]).sum().backward()
    aakaar.optim.SGD(pair.parameters(), lr=1).step()
    assert values(pair) == {"0": [0, 1], "1": [-2, -1]}


def test_a_state_whose_values_fail_changes_nothing(device):
    pair = nn.ParameterList([make([0]), make([0])])
    with pytest.raises(IndexError):
        pair.load_state_dict({"0": make([1]), "1": make([1])[make([4], "int64")]})
    assert values(pair) == {"0": [0], "1": [0]}


@cpu_only
def test_loading_converts_types_and_reads_and_writes_views():
    layer, a, b = nn.Linear(3, 2), sample((3, 2), "float16"), sample(4)
    layer.bias = nn.Parameter((whole := make(b))[1:3])
    layer.load_state_dict({"weight": make(a, "float16").t(), "bias": make([7, 8])})
    assert_equal(layer.weight, a.T, "float32")
    assert_equal(whole, [b[0], 7, 8, b[3]])


@cpu_only
@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda state: state.pop("extra.1"), "missing keys: extra.1"),
        (lambda state: state.update(cache=make([0, 0])), "unexpected keys: cache"),
        (lambda state: state.update({"extra.1": make([0])}), r"extra.1 has shape \(1,\).*\(2,\)"),
        (lambda state: state.update({"extra.1": np.ones(2)}), "extra.1 is a numpy.ndarray"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(spoil, words):
    model, state = tangled(aakaar), tangled(aakaar).state_dict()
    before = values(model)
    spoil(state)
    with pytest.raises(RuntimeError, match=words):
        model.load_state_dict(state)
    assert values(model) == before


@cpu_only
def test_a_loose_load_reports_the_keys_that_it_skipped():
    layer = nn.Linear(1, 1)
    keys = layer.load_state_dict({"bias": make([5]), "other": make([1])}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (["weight"], ["other"])
    assert_equal(layer.bias, [5])


@cpu_only
def test_conversions_reach_floating_buffers_and_gradients():
    model = tangled(aakaar)
    model.scale.sum().backward()
    for method, dtype in [("half", "float16"), ("bfloat16", "bfloat16"), ("double", "float64")]:
        assert getattr(model, method)() is model
        assert_equal(model.scale.grad, [1, 1], dtype)
        assert_equal(model.cache, [0, 0], dtype)
        assert_equal(model.body[1].num_batches_tracked, 0, "int64")
    assert_equal(model.to(make([0])).mask, [2, 2], "float32")
    with pytest.raises(TypeError, match="floating"):
        model.to(aakaar.int64)
    assert not any(p.requires_grad for p in model.requires_grad_(False).parameters())


@cpu_only
def test_a_deep_copy_is_independent_and_keeps_its_ties():
    model = tangled(aakaar)
    twin, before = copy.deepcopy(model), values(model)
    assert values(twin) == before
    assert twin.head.weight is twin.table.weight
    twin.new = nn.Linear(1, 1)
    nn.init.zeros_(twin.scale)
    assert values(model) == before


@cpu_only
def test_members_keep_their_kind():
    model = tangled(aakaar)
    for name, value in [("scale", make([1])), ("mask", 3), ("table", make([1]))]:
        with pytest.raises(TypeError, match=name):
            setattr(model, name, value)
    for name in ("scale", "a.b", "", "train"):
        with pytest.raises(KeyError):
            model.register_buffer(name, make([1]))
    with pytest.raises(TypeError, match="Parameter"):
        model.register_parameter("new", make([1]))


@cpu_only
def test_sequential_applies_a_repeated_module_each_time():
    tanh, a = nn.Tanh(), sample(3)
    model = nn.Sequential(OrderedDict(first=tanh, second=tanh)).append(tanh)
    assert len(model) == 3
    assert_close(model(make(a)), np.tanh(np.tanh(np.tanh(a))))
    assert_close(model[1:].append(tanh)(make(a)), np.tanh(np.tanh(np.tanh(a))))
    assert model[1:].get_submodule("second") is tanh


@cpu_only
@pytest.mark.parametrize("kind", [nn.ModuleList, nn.Sequential])
def test_a_list_of_modules_is_edited_like_a_list(kind):
    a, b, c, d = (nn.Linear(1, 1, bias=False) for _ in range(4))
    modules = kind().extend([a, b]).insert(1, c)
    modules[-1] = d
    modules += [b]
    del modules[0]
    assert (list(modules), list(modules[1:]), modules.pop(-1)) == ([c, d, b], [d, b], b)
    assert dict(modules.named_children()) == {"0": c, "1": d}
    with pytest.raises(IndexError, match="2 items"):
        modules[2]
    with pytest.raises(TypeError, match="function"):
        modules.append(lambda x: x)


@cpu_only
def test_a_dict_of_modules_is_edited_like_a_dict():
    a, b = nn.ReLU(), nn.Tanh()
    modules = nn.ModuleDict([("x", a), ("y", a)])
    modules.update(nn.ModuleDict({"x": b, "z": b}))
    del modules["y"]
    assert (dict(modules.items()), modules.z, "y" in modules) == ({"x": b, "z": b}, b, False)
    assert repr(modules) == "ModuleDict(\n  (x): Tanh()\n  (z): Tanh()\n)"


def test_parameters_go_to_a_vector_and_back():
    model = create(nn.Linear, 2, 1)
    nn.utils.vector_to_parameters(make([1, 2, 3]), model.parameters())
    assert model(make([10, 100])).tolist() == [213]
    assert nn.utils.parameters_to_vector(model.parameters()).tolist() == [1, 2, 3]
    with pytest.raises(RuntimeError, match="a vector of 3"):
        nn.utils.vector_to_parameters(make([1, 2]), model.parameters())


@cpu_only
def test_layers_and_a_loader_that_an_earlier_release_pickled_still_work():
    model, loader = pickle.loads(
        (Path(__file__).parents[1] / "fixtures/layers.pickle").read_bytes()
    )
    model.load_state_dict(model.double().float().state_dict())
    assert_close(
        model(make([[0, 2]], "int64")).flatten(), [0.0, 0.999992, 0.0, 0.999992], atol=1e-5
    )
    assert [batch.tolist() for batch in loader] == [[1, 3], [0]]


@cpu_only
def test_assign_takes_the_tensors_themselves():
    model = nn.BatchNorm1d(2)
    model.bias.requires_grad_(False)
    state = {name: x.double() + 2 for name, x in model.state_dict().items()}
    model.load_state_dict(state, assign=True)
    state["weight"].add_(1)
    assert type(model.weight) is nn.Parameter and model.weight.dtype is aakaar.float64
    assert (model.weight.requires_grad, model.bias.requires_grad) == (True, False)
    assert model.weight.tolist() == [4, 4] and model.running_mean is state["running_mean"]


@cpu_only
def test_a_failed_assignment_changes_nothing_and_a_loader_may_ask_for_one_itself():
    model, state = nn.Linear(1, 1), {"weight": aakaar.ones(1, 1).double()}
    weight = model.weight
    with pytest.raises(RuntimeError, match="missing keys: bias"):
        model.load_state_dict(state, assign=True)
    assert model.weight is weight
    model._load_from_state_dict(state, "", {"assign_to_params_buffers": True}, True, [], [], [])
    assert model.weight.dtype is aakaar.float64
