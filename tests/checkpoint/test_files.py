"""Checkpoints: round trips, other libraries' files, bad files and resumed runs."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import aakaar
from aakaar import nn, optim
from aakaar.utils.data import DataLoader, TensorDataset
from support.reference import DTYPES, INF, NAN, assert_equal, dtype_of, make, read, sample

# Written by release 0.1.0. Never regenerate it: it stands for the files that users hold.
VERSION_1 = Path(__file__).parents[1] / "fixtures/version_1.safetensors"


def plain(value):
    """Comparable, with types, order, NaN and the sign of zero."""
    if isinstance(value, aakaar.Tensor):
        return dtype_of(value), value.shape, read(value).tobytes()
    if isinstance(value, dict):
        return type(value), plain(list(value.items()))
    return (type(value), *map(plain, value)) if isinstance(value, list | tuple) else repr(value)


def varied():
    return {
        "model": {"weight": make([[1, -2.5]], "bfloat16"), "count": make(3, "int64")},
        "model.weight": make([0.5, INF], "float16"),
        "state": {0: [None, True, 2**70, "naïve"], "0": (0.1, -0.0, -INF, NAN, 1.0), (1, 2): {}},
        "rng": make([7, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0], "uint8"),
    }


def test_nested_state_comes_back_the_same(path):
    x = make(sample((3, 4)))
    views = [x.t(), x[::-1, 1], x[0].expand(2, 4), x[:0], x + 1, x]
    state = varied() | {"views": views, "__metadata__": x, "dict": {"tensor": "rng"}}
    state |= {dtype: make(sample(5, dtype), dtype) for dtype in DTYPES}
    for value in (state, x, 3, {}):
        aakaar.save(value, path)
        assert plain(aakaar.load(path)) == plain(value)


def test_a_version_1_file_still_opens_and_restores_the_generator():
    state = aakaar.load(VERSION_1)
    assert plain(state) == plain(varied())
    aakaar.set_rng_state(state["rng"])
    assert_equal(aakaar.rand(3), read(aakaar.rand(8, seed=7))[5:])


def test_flat_files_go_to_and_from_pytorch(torch, path):
    import safetensors.torch

    arrays = {dtype: sample((2, 3), dtype) for dtype in DTYPES}
    theirs = {name: torch.tensor(a).to(getattr(torch, name)) for name, a in arrays.items()}
    safetensors.torch.save_file(theirs, path, metadata={"format": "pt"})
    loaded = aakaar.load(path)
    for name, array in arrays.items():
        assert_equal(loaded[name], array, name)
    aakaar.save(loaded, path)
    torch.testing.assert_close(safetensors.torch.load_file(path), theirs, rtol=0, atol=0)


@pytest.mark.parametrize("kept", [0, 5, 8, 40, -1])
def test_a_truncated_file_is_named_as_one(path, kept):
    path.write_bytes(VERSION_1.read_bytes()[:kept])
    with pytest.raises(RuntimeError, match=r"state\.safetensors is truncated"):
        aakaar.load(path)


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_pickle_is_named_as_one(torch, path, zipped):
    torch.save({"x": torch.ones(2)}, path, _use_new_zipfile_serialization=zipped)
    with pytest.raises(RuntimeError, match=r"pickle.*torch\.save"):
        aakaar.load(path)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (b'"aakaar.version":"1"', b'"aakaar.version":"3"', "version 3.*upgrade"),
        (b'"I64"', b'"U64"', "unsupported type U64"),
        (b'"I64"', b'"I32"', "damaged"),
        (b'"dtype":', b'"dtype"!', "header cannot be read"),
        (b'"model.count":', b'"model.other":', "nesting"),
        (b'{"__metadata__"', b"some other text", "not a safetensors file"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(path, old, new, words):
    path.write_bytes(VERSION_1.read_bytes().replace(old, new))
    with pytest.raises(RuntimeError, match=words):
        aakaar.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full(descriptor):
        raise OSError("no space left")

    aakaar.save([1], path)
    with pytest.raises(TypeError, match=r"run\.model is a Linear; save its state_dict"):
        aakaar.save({"run": {"model": nn.Linear(1, 1)}}, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="no space"):
        aakaar.save([2], path)
    assert (aakaar.load(path), list(path.parent.iterdir())) == ([1], [path])


def test_saving_writes_through_a_link_and_keeps_permissions(path):
    safetensors.numpy.save_file({"x": np.ones(1)}, path)
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    aakaar.save([np.float32(0.5)], link)
    assert (aakaar.load(path), path.stat().st_mode & 0o777) == ([0.5], 0o640)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_saving_writes_into_a_pipe_and_does_not_replace_it(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        aakaar.save([1], pipe)
        path.write_bytes(reader.read())
    assert pipe.is_fifo() and aakaar.load(path) == [1]


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs paths for descriptors")
def test_saving_writes_into_a_pipe_that_has_no_name(path):
    reading, writing = os.pipe()
    with open(reading, "rb") as reader:
        with open(writing, "wb"):
            aakaar.save([1], f"/dev/fd/{writing}")
        path.write_bytes(reader.read())
    assert aakaar.load(path) == [1]


def test_a_folder_or_another_librarys_tensor_is_named(path, torch):
    with pytest.raises(IsADirectoryError, match=r"save: .* is a folder"):
        aakaar.save([1], path.parent)
    with pytest.raises(TypeError, match=r"w is a torch\.Tensor; convert it with aakaar\.tensor"):
        aakaar.save({"w": torch.ones(1)}, path)


def test_without_the_library_the_error_says_how_to_install_it(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "safetensors", None)
    with pytest.raises(ImportError, match=r"clone.*\[checkpoints\]"):
        aakaar.save({}, path)


def test_a_generator_state_of_another_kind_is_refused():
    with pytest.raises(RuntimeError, match="get_rng_state"):
        aakaar.set_rng_state(make(np.zeros(5056), "uint8"))


def check_resuming(path, device, layers):
    def start(seed):
        aakaar.manual_seed(seed)
        model = nn.Sequential(*layers()).to(device)
        optimizer = optim.AdamW(model.parameters(), lr=0.1)
        return model, optimizer, optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=9)

    def epoch(model, optimizer, scheduler):
        for x, y in DataLoader(dataset, batch_size=8, shuffle=True):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), y).backward()
            optimizer.step()
            scheduler.step()
        return [part.state_dict() for part in (model, optimizer, scheduler)]

    dataset = TensorDataset(make(sample((24, 4))), make(sample((24, 4), seed=1)))
    first = start(-(2**40))
    sources = [aakaar, aakaar.cuda][: 1 + (device == "cuda")]  # of random numbers
    aakaar.save({"parts": epoch(*first), "rng": [x.get_rng_state() for x in sources]}, path)
    expected = plain(epoch(*first))
    second, saved = start(2), aakaar.load(path, device=device)
    assert saved["rng"][0].device == device
    for part, state in zip(second, saved["parts"], strict=True):
        part.load_state_dict(state)
    for source, state in zip(sources, saved["rng"], strict=True):
        source.set_rng_state(state)
    assert plain(epoch(*second)) == expected


def test_a_resumed_run_continues_bit_for_bit(path, device):
    check_resuming(
        path, device, lambda: [nn.Linear(4, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 4)]
    )


@pytest.mark.gpu
def test_a_run_resumed_on_a_gpu_continues_bit_for_bit(path, device):
    check_resuming(path, device, lambda: [nn.Dropout(), nn.RMSNorm(4)])
