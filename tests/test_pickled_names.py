"""A pickle names only public modules, so that it still loads after files have moved."""

import functools
import inspect
import operator
import pickle
import pickletools

import pytest

import aakaar
from aakaar import distributions, nn, optim
from aakaar.optim import lr_scheduler
from aakaar.utils import data

PUBLIC = ["accelerator", "autograd", "backends", "cuda", "distributed", "distributions", "func"]
PUBLIC += ["language", "linalg", "nn", "nn.functional", "nn.init", "nn.parallel", "nn.utils"]
PUBLIC += ["nn.utils.rnn", "optim", "optim.lr_scheduler", "utils.data", "utils.dlpack"]


def private_modules_in(value):
    pickled = pickle.dumps(value)
    pickle.loads(pickled)
    texts = {text for _, text, _ in pickletools.genops(pickled) if isinstance(text, str)}
    return {x for x in texts if x.startswith("aakaar.") and x.removeprefix("aakaar.") not in PUBLIC}


@pytest.mark.parametrize("path", ["", "Tensor", *PUBLIC])
def test_classes_and_functions(path):
    owner = operator.attrgetter(path)(aakaar) if path else aakaar
    members = [getattr(owner, name) for name in dir(owner) if not name.startswith("_")]
    kinds = (type, functools.partial)
    named = [x for x in members if isinstance(x, kinds) or inspect.isfunction(x)]
    assert private_modules_in(named) == set()


def test_tensors_and_what_describes_them():
    x = aakaar.ones(2, 3)
    held = [x, x.t(), nn.Parameter(x), nn.Buffer(x), x.dtype, x.device, x.shape, x.size]
    held += [x.max(0), x.sort(), x.aminmax(), aakaar.Generator(), aakaar.finfo(), aakaar.no_grad()]
    held += [distributions.Normal(x, x), nn.utils.rnn.pack_sequence([x])]
    assert private_modules_in(held) == set()


def test_modules():
    model = nn.Sequential(
        *(nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.AdaptiveAvgPool1d(1)),
        *(nn.ConvTranspose1d(1, 1, 1), nn.InstanceNorm1d(2), nn.Dropout2d(), nn.ZeroPad2d(1)),
        *(nn.LSTM(2, 2), nn.RNNCell(2, 2), nn.Transformer(4, 2, 1, 1, 4), nn.Embedding(2, 2)),
        *(nn.ModuleDict({"loss": nn.CrossEntropyLoss()}), nn.ParameterList([aakaar.ones(1)])),
    )
    handle = model.register_forward_hook(print)
    state = model.state_dict()
    held = [model, handle, state, model.parameters(), model.load_state_dict(state)]
    assert private_modules_in(held) == set()


@pytest.mark.parametrize(
    "kind", [optim.SGD, optim.Adam, optim.AdamW, optim.RMSprop, optim.Adadelta]
)
def test_optimizers_and_schedulers(kind):
    model = nn.Linear(2, 2)
    optimizer = kind(model.parameters(), lr=0.1)
    steps = [lr_scheduler.LinearLR(optimizer), lr_scheduler.CosineAnnealingLR(optimizer, 3)]
    held = [lr_scheduler.SequentialLR(optimizer, steps, [1])]
    held += [lr_scheduler.ReduceLROnPlateau(optimizer)]
    held += [lr_scheduler.OneCycleLR(optimizer, 0.1, 5, cycle_momentum=False)]
    model(aakaar.ones(2)).sum().backward()
    optimizer.step()
    assert private_modules_in([optimizer, optimizer.state_dict(), held]) == set()


def test_datasets_and_loaders():
    rows = data.TensorDataset(aakaar.ones(4, 2))
    held = [rows + rows, data.random_split(rows, [1, 3]), data.DataLoader(rows, 2, shuffle=True)]
    held += [data.DataLoader(rows, None), data.DistributedSampler(rows, 2, 0)]
    assert private_modules_in(held) == set()


def test_a_checkpoint(tmp_path):
    x = nn.Parameter(aakaar.ones(2))
    aakaar.save([x, x.shape, x.detach().sort()], path := tmp_path / "state.safetensors")
    assert b"aakaar.nn:Parameter" in path.read_bytes() and b"frontend" not in path.read_bytes()
    assert [*map(type, aakaar.load(path))] == [nn.Parameter, aakaar.Size, type(x.sort())]
