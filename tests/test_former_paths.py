"""What an earlier release pickled still loads."""

import functools
import operator
import pickle
import sys
import typing
from pathlib import Path

import pytest
from engine.harness import run_python

import aakaar
from aakaar import nn
from aakaar.nn import functional as F
from aakaar.utils import data
from support.reference import DTYPES, assert_equal, counting, dtype_of, rounded

# Written by release 0.1.0 after one epoch. That run went on to these losses.
TRAINING = Path(__file__).parent / "fixtures/training.pickle"
LOSSES = [0.5980700, 0.2960527, 0.2655194]


def test_a_pickled_run_resumes():
    model, criterion, optimizer, scheduler, dataset, sampler, _ = pickle.loads(
        TRAINING.read_bytes()
    )
    for expected in LOSSES:
        for rows in sampler:
            inputs, labels = dataset[rows]
            optimizer.zero_grad()
            loss = criterion(model(inputs), labels)
            loss.backward()
            optimizer.step()
        scheduler.step()
        assert loss.item() == pytest.approx(expected, rel=1e-4)


def test_pickled_functions_are_the_public_ones():
    assert pickle.loads(TRAINING.read_bytes())[-1] == [
        *(aakaar.einsum, aakaar.get_default_dtype, F.interpolate, F.dropout, F.prelu),
        data.default_collate,
    ]


def test_pickled_loaders_give_their_batches():
    batched, single = pickle.loads(TRAINING.with_name("loaders.pickle").read_bytes())
    assert [batch.tolist() for batch in batched] == [[4, 0], [2]]
    assert list(single) == [0, 1, 2]


def test_pickled_tensors_keep_all_that_they_held():
    """Release 0.1.0 pickled gradients too. Each tensor was made from 0 to 5, in two rows."""
    held = pickle.loads(TRAINING.with_name("tensors.pickle").read_bytes())
    assert sorted(map(dtype_of, held["typed"])) == sorted(DTYPES)
    for tensor in held["typed"]:
        assert_equal(tensor, rounded(counting(2, 3), dtype_of(tensor)))
    weight, leaf, buffer = held["parameter"], held["leaf"], held["buffer"]
    assert (type(weight), weight.tag, weight is held["again"]) == (nn.Parameter, "kept", True)
    assert (weight.grad.tolist(), leaf.grad.tolist()) == ([[3] * 3] * 2, [2, 4])
    assert (type(buffer), buffer.persistent, leaf.requires_grad) == (nn.Buffer, False, True)
    assert (held["view"].tolist(), held["empty"].shape) == ([[1, 4], [2, 5]], (0, 3))
    assert (held["max"].indices.tolist(), held["topk"].values.tolist()) == ([2, 2], [[2], [5]])
    assert (held["scalar"].item(), held["small"]) == (15, ((2, 3), aakaar.float32, "cpu"))


def test_a_pickle_loads_before_anything_is_imported():
    script = f"import pickle; print(type(pickle.load(open({str(TRAINING)!r}, 'rb'))[4]).__name__)"
    assert run_python(script).stdout == "TensorDataset\n"


def test_a_removed_module_has_no_other_names():
    removed = sys.modules["aakaar.frontend.handle"]
    assert not hasattr(removed, "Nothing") and not hasattr(removed, "__file__")
    assert removed.Tensor is aakaar.Tensor


def test_every_public_class_and_function_of_the_release_loads():
    """The file has each under all of its public paths, such as "nn.Linear" and "Tensor.view"."""
    held = pickle.loads(TRAINING.with_name("public_names.pickle").read_bytes())
    paths = {}
    for path, value in held.items():
        paths.setdefault(value, []).append(path)

    def meaning(value):
        return (value.func, value.args) if isinstance(value, functools.partial) else value

    assert len(held) == 898
    for value, own in paths.items():  # two names of one function then may be two functions now
        assert meaning(value) in [meaning(operator.attrgetter(x)(aakaar)) for x in own], own


@pytest.mark.parametrize(
    ("module", "name", "expected"),
    [
        ("engine.counters", "Stats", type(aakaar.stats())),
        ("frontend.indexing", "getitem", aakaar.Tensor.__getitem__),
        ("frontend.indexing", "setitem", aakaar.Tensor.__setitem__),
    ],
)
def test_what_the_release_pickled_under_no_public_name_loads(module, name, expected):
    assert pickle.loads(f"caakaar.{module}\n{name}\n.".encode()) is expected


@pytest.mark.parametrize("base", [nn.Linear, nn.Parameter, aakaar.optim.Adam])
def test_a_subclass_has_type_hints_though_its_base_names_a_public_module(base):
    class Own(base):
        width: int

    assert typing.get_type_hints(Own)["width"] is int
