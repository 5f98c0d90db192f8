"""What a checkpoint keeps of tensors: aliasing, strides, classes, gradients and devices."""

import pickle

import numpy as np
import pytest
import safetensors.numpy
from checkpoint import kinds
from semantics.scenes import SCENES, described

import aakaar
from aakaar import nn
from support.reference import counting, make


@pytest.mark.each_device
@pytest.mark.parametrize("scene", sorted(SCENES.keys() - {"parameter subclass"}))
def test_a_checkpoint_keeps_what_pytorchs_does(torch, path, scene):
    def outcome(t, base):
        t.save(originals := SCENES[scene](t, base), file := path.with_suffix(".pt"))
        return described(t.load(file), originals)

    values = counting(4, 6)
    assert outcome(aakaar, make(values)) == outcome(torch, torch.tensor(values).float())


def test_views_alias_and_results_become_leaves(reloaded):
    base = make(counting(4))
    result = make([1], requires_grad=True) * 2
    whole, backwards, result = reloaded([base, base[::-2], result])
    backwards.fill_(-1)
    (result * 3).backward()
    assert (whole.tolist(), whole.requires_grad, result.grad.item()) == ([0, -1, 2, -1], False, 3)


def test_a_tensor_keeps_its_class_and_attributes(reloaded):
    image, buffer = kinds.Image([1.0, 2.0]), nn.Buffer(make([1]), persistent=False)
    image.mask = image[:1]
    image, buffer = reloaded([image, buffer])
    image.mask.zero_()
    assert (type(image), image.tolist()) == (kinds.Image, [0, 2])
    assert (type(buffer), buffer.persistent) == (nn.Buffer, False)


@pytest.mark.parametrize("wrap", [dict, kinds.Sample, lambda state: kinds.Frozen(**state)])
@pytest.mark.parametrize("keep_vars", [False, True])
def test_other_libraries_find_every_name_of_a_flat_state(path, wrap, keep_vars):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
    model[1].weight, model[1].bias = model[0].weight, nn.Parameter(model[0].weight[:, 1])
    aakaar.save(wrap(state := model.state_dict(keep_vars=keep_vars)), path)
    found = safetensors.numpy.load_file(path)
    assert {k: x.tolist() for k, x in found.items()} == {k: x.tolist() for k, x in state.items()}


def test_a_file_holds_no_element_that_was_not_saved(path):
    aakaar.save(make(counting(300, 300))[150, ::100], path)
    assert path.stat().st_size < 1000 and aakaar.load(path).tolist() == [45000, 45100, 45200]


def test_bits_are_kept(reloaded, path):
    patterns = np.array([0x7FC1, 0xFFFF, 0x8000, 1], "uint16")  # two NaNs, -0 and a subnormal
    spec = safetensors.TensorSpec(
        dtype="bfloat16", shape=(4,), data_ptr=patterns.ctypes.data, data_len=8
    )
    path.write_bytes(safetensors.serialize({"x": spec}))
    aakaar.save(reloaded(pickle.loads(pickle.dumps(aakaar.load(path)["x"][::-1])))[::-1], path)
    assert path.read_bytes().endswith(patterns.tobytes())


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["cuda", "cuda", "cpu"]),
        ({"device": "cpu"}, ["cpu"] * 3),
        ({"map_location": 0}, ["cuda"] * 3),
        ({"map_location": {"cuda:0": "cpu"}}, ["cpu"] * 3),
        ({"map_location": {"cpu": "cuda"}}, ["cuda"] * 3),
        ({"map_location": lambda storage, saved: storage}, ["cpu"] * 3),
        ({"map_location": lambda storage, saved: storage.cuda(0)}, ["cuda"] * 3),
        ({"map_location": lambda storage, saved: None}, ["cuda", "cuda", "cpu"]),
    ],
)
def test_tensors_return_to_their_devices_unless_told_otherwise(reloaded, options, expected):
    x = make(counting(2, 2))
    found = reloaded([x, x[1], aakaar.ones(1)], **options)
    found[1].zero_()
    assert ([x.device.type for x in found], found[0].tolist()) == (expected, [[0, 1], [0, 0]])


@pytest.mark.parametrize("location", ["cpu", {"cuda:99": "cpu"}, lambda storage, saved: storage])
def test_a_device_that_is_missing_is_named(path, location):
    aakaar.save(aakaar.ones(2), path)
    with safetensors.safe_open(path, "np") as file:
        metadata = {k: text.replace("cpu", "cuda:99") for k, text in file.metadata().items()}
    safetensors.numpy.save_file({"tensor": np.ones(2, "float32")}, path, metadata)
    with pytest.raises(RuntimeError, match="saved from cuda:99; pass map_location='cpu'"):
        aakaar.load(path)
    assert aakaar.load(path, map_location=location).tolist() == [1, 1]
