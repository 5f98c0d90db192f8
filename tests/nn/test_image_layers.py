"""Padding, rearranging and per-channel layers against PyTorch's."""

import numpy as np
import pytest

import aakaar
from aakaar import nn
from aakaar.nn import functional as F
from support.reference import assert_close, assert_equal, counting, create, make, read, sample
from support.twins import assert_agree, layer

on_cpu = pytest.mark.cpu_only


def case(name, *args, on, **options):
    return pytest.param(layer(name, *args, **options), on, id=f"{name}{args}{options}")


def test_patches_of_a_reflected_image_match_pytorch(torch):
    def build(library):
        return library.nn.Sequential(library.nn.ReflectionPad2d(1), library.nn.Unfold(3))

    assert_agree(torch, build, sample((2, 2, 3, 4)))


@on_cpu
@pytest.mark.parametrize(
    ("build", "shapes"),
    [
        case("ReflectionPad2d", (1, 3, 2, 0), on=[(2, 2, 3, 4)]),
        case("Unfold", (2, 3), (2, 1), (1, 0), (1, 2), on=[(2, 2, 4, 6)]),
        case("ReplicationPad1d", 4, on=[(2, 3)]),
        case("ConstantPad2d", 1, 2.5, on=[(2, 3)]),
        case("ZeroPad1d", (2, -1), on=[(2, 3)]),
        case("Conv2d", 2, 3, (2, 3), padding="same", padding_mode="circular", on=[(1, 2, 4, 5)]),
        case("Unfold", 2, on=[(2, 3, 3)]),
        case("PixelShuffle", 2, on=[(2, 8, 2, 3)]),
        case("PixelUnshuffle", 3, on=[(2, 3, 6)]),
        case("Unflatten", 1, (2, -1), on=[(2, 6)]),
        case("InstanceNorm2d", 3, affine=True, on=[(2, 3, 2, 4)]),
        case("InstanceNorm1d", 3, on=[(3, 5)]),
        case("InstanceNorm3d", 2, on=[(2, 2, 3, 2)]),
        case("BatchNorm3d", 2, on=[(2, 2, 2, 3, 2)]),
        case("Conv3d", 2, 3, 2, padding=1, padding_mode="replicate", on=[(2, 2, 3, 2)]),
        case("PairwiseDistance", 1, keepdim=True, on=[(3, 5), (5,)]),
        case("TripletMarginLoss", 2.0, swap=True, on=[(6, 5)] * 3),
        case("PReLU", 3, on=[(2, 3, 3)]),
        case("PReLU", on=[(5,)]),
        case("CosineSimilarity", -1, on=[(3, 1, 5), (4, 5)]),
    ],
)
def test_a_layer_matches_pytorch(torch, build, shapes):
    assert_agree(torch, build, *(sample(shape, seed=seed) for seed, shape in enumerate(shapes)))


@on_cpu
@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("amounts", [(3, -2), (-1, 2, 0, 1)], ids=str)
def test_a_negative_amount_crops_as_in_pytorch(torch, mode, amounts):
    values = counting(1, 2, 5)
    expected = torch.nn.functional.pad(torch.tensor(values), amounts, mode)
    assert_equal(F.pad(make(values), amounts, mode), expected.numpy())


@pytest.mark.parametrize(
    ("name", "shape"),
    [("Dropout1d", (20, 30, 4)), ("Dropout2d", (20, 30, 2, 2)), ("Dropout3d", (600, 2, 1, 2))],
)
def test_whole_channels_are_dropped(name, shape):
    aakaar.manual_seed(0)
    model, x = getattr(nn, name)(0.2), create(aakaar.ones, shape)
    channels = read(model(x)).reshape(600, 4)
    assert (channels == channels[:, :1]).all()
    assert set(channels.flat) == {0, 1.25}
    assert 0.15 < (channels == 0).mean() < 0.25
    assert model.eval()(x) is x


@on_cpu
@pytest.mark.parametrize("shape", [(3, 2, 4), (5, 2)], ids=str)
def test_orthogonal_weights(shape):
    weight = read(nn.init.orthogonal_(nn.Parameter(aakaar.empty(shape)), 2)).reshape(shape[0], -1)
    thin = weight if len(weight) > weight.shape[1] else weight.T
    assert_close(make(thin.T @ thin), 4 * np.eye(thin.shape[1]), rtol=1e-5)


@on_cpu
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: F.pad(x, (4, 0), "reflect"), RuntimeError, "too short"),
        (lambda x: F.pad(x, (0, 5), "circular"), RuntimeError, "too short"),
        (lambda x: F.pad(x, (1, 1), "replicate", 2), RuntimeError, "no value"),
        (lambda x: F.pad(x, (1, 1), "edge"), NotImplementedError, "edge"),
        (lambda x: F.pixel_shuffle(x, 2), RuntimeError, "factor of 2"),
        (lambda x: F.pixel_unshuffle(x, 2), RuntimeError, "factor of 2"),
        (lambda x: F.unfold(x, 4), RuntimeError, "does not fit"),
        (lambda x: nn.PReLU(4)(x), RuntimeError, "slope"),
        (lambda x: nn.InstanceNorm1d(3)(x[..., :1]), ValueError, "more than one value"),
        (lambda x: nn.InstanceNorm1d(3, track_running_stats=True), NotImplementedError, "track"),
        (lambda x: nn.ConvTranspose1d(3, 3, 1, padding_mode="reflect"), ValueError, "padding_mode"),
    ],
)
def test_misuse_is_refused(call, error, words):
    with pytest.raises(error, match=words):
        call(make(sample((2, 3, 4))))


@on_cpu
@pytest.mark.parametrize(
    "expression",
    [
        "F.interpolate(x, (7, 3), mode='bicubic')",
        "F.interpolate(x, scale_factor=1.7, mode='bicubic', align_corners=True)",
        "F.interpolate(x, (3, 2), mode='area')",
        "x.unfold(2, 2, 2).unfold(-2, 3, 1)",
        "torch.cdist(x, x[0, 0, :3] * 2)",
        "torch.cdist(x[0, 0], x[0, 0], p=1)",
        "torch.cdist(x[0, 0].repeat(9, 9), x[0].repeat(1, 1, 9) + 0.5)",
    ],
)
def test_a_function_matches_pytorch(torch, expression):
    def call(model, x):
        library = aakaar if isinstance(x, aakaar.Tensor) else torch
        return eval(expression, {"torch": library, "F": library.nn.functional, "x": x})

    assert_agree(torch, layer("Identity"), sample((1, 2, 4, 5)), call=call)


@on_cpu
def test_a_transposed_convolution_takes_its_output_size(torch):
    build, x = layer("ConvTranspose2d", 2, 3, 3, stride=2, padding=1), sample((1, 2, 3, 3))
    assert_agree(torch, build, x, call=lambda model, x: model(x, output_size=(1, 3, 6, 5)))
    with pytest.raises(ValueError, match=r"output_size must be \(5, 5\)"):
        build(aakaar)(make(x), output_size=(7, 5))
