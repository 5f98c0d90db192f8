"""`compile`, as a program that was written for PyTorch uses it."""

import copy
import pickle

import pytest
from replay.twin_runs import Runs, given

import aakaar
from aakaar import nn
from support.reference import assert_equal, read

pytestmark = pytest.mark.cpu_only

SETTINGS = {"fullgraph": True, "dynamic": False, "backend": "inductor", "mode": "max-autotune"}
SPELLINGS = {
    "call": aakaar.compile,
    "keyword": lambda f: aakaar.compile(model=f, options={"triton.cudagraphs": True}),
    "decorator": aakaar.compile(),
    "settings": aakaar.compile(**SETTINGS),
}


@pytest.mark.parametrize("compile", SPELLINGS.values(), ids=SPELLINGS)
def test_each_spelling_replays(compile):
    runs, x = Runs(), given(2)
    f = compile(lambda x: runs.add() or x + 1)
    results = [f(x) for _ in range(3)]
    assert_equal(results[-1], read(x) + 1)
    assert len(runs) == 1


def test_disable_gives_the_same_object_and_a_mistake_is_refused():
    model = nn.ReLU()
    assert aakaar.compile(model, disable=True) is model is aakaar.compile(disable=True)(model)
    with pytest.raises(TypeError, match="compile: expected a function or a module, not int"):
        aakaar.compile(3)
    with pytest.raises(TypeError, match="full_graph"):
        aakaar.compile(model, full_graph=True)


@pytest.mark.parametrize("prefix", ["", "_orig_mod."])
def test_a_compiled_module_loads_a_state_with_or_without_pytorchs_prefix(prefix, tmp_path):
    model, other = nn.Linear(2, 2), aakaar.compile(nn.Linear(2, 2))
    aakaar.save(other.state_dict(prefix=prefix), tmp_path / "state")
    fast = aakaar.compile(model)
    fast.load_state_dict(aakaar.load(tmp_path / "state"))
    assert fast._orig_mod is model
    assert_equal(model.weight, read(other.weight))


class Scale(nn.Module):
    def __init__(self):
        super().__init__()
        self.factor = 2

    def forward(self, x):
        RUNS.add()
        return x * self.factor


RUNS = Runs()


def test_a_module_that_is_compiled_in_place_replays_and_sees_changes():
    model, x, before = Scale(), given(2), len(RUNS)
    assert model.compile(**SETTINGS) is None
    for _ in range(3):
        assert_equal(model(x), read(x) * 2)
    assert len(RUNS) == before + 1
    model.factor = 3
    assert_equal(model(x), read(x) * 3)
    model.register_forward_hook(lambda module, args, result: -result)
    assert_equal(model(x), read(x) * -3)
    assert_equal(aakaar.jit(nn.Sequential(model), strict=True)(x), read(x) * -3)
    model.register_forward_hook(lambda module, args, result: result / result.max().item())
    with pytest.warns(RuntimeWarning, match="jit: Scale runs"):
        model(x)


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_one_that_is_compiled_in_place_calls_itself(clone):
    model, x = Scale(), given(2)
    model.compile()
    model(x)
    twin = clone(model)
    twin.factor = 5
    assert_equal(twin(x), read(x) * 5)
    assert_equal(model(x), read(x) * 2)


def trained(compile):
    aakaar.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Dropout())
    model = compile(model) or model
    optimizer = aakaar.optim.SGD(model.parameters(), lr=0.1)
    for n in range(4):
        model.train(n < 3).zero_grad()
        model(given(4, 3, seed=n)).square().sum().backward()
        optimizer.step()
    return {name: read(value).tolist() for name, value in model.state_dict().items()}


def test_training_is_the_same_however_it_is_compiled():
    def forward_alone(model):
        model.forward = aakaar.compile(model.forward)

    plain = trained(lambda model: model)
    assert [trained(x) for x in (aakaar.compile, nn.Module.compile, forward_alone)] == [plain] * 3
