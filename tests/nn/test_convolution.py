"""Convolution, pooling and resizing give PyTorch's values and gradients."""

from contextlib import nullcontext

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, start_cold, threads

import aakaar
import aakaar.nn.functional as F
from support.reference import assert_close, create, make, sample


def case(function, *shapes, **options):
    label = "-".join([function, *map(str, shapes), *(f"{k}={v}" for k, v in options.items())])
    return pytest.param(function, shapes, options, id=label.replace(" ", ""))


IMAGE, VOLUME = (2, 4, 9, 11), (2, 2, 3, 5, 4)
ON_EVERY_DEVICE = [
    case("conv2d", IMAGE, (6, 2, 3, 2), (6,), stride=2, padding=1, groups=2),
    case("conv_transpose1d", (2, 3, 7), (3, 2, 3), (2,), stride=2, padding=1, output_padding=1),
    case("conv2d", (2, 21, 9, 11), (21, 1, 3, 5), (21,), stride=(2, 3), padding=2, groups=21),
    case("max_pool2d", IMAGE, kernel_size=3, stride=2, padding=1),
    case("avg_pool2d", IMAGE, kernel_size=2),
    case("max_pool1d", (2, 3, 190), kernel_size=50, stride=3, dilation=2, padding=4),
    case("adaptive_avg_pool1d", (2, 3, 11), output_size=4),
    case("interpolate", (2, 3, 5), size=8, mode="linear"),
    case("conv3d", VOLUME, (4, 2, 2, 3, 2), (4,), stride=(1, 2, 1), padding=1),
]
ON_THE_CPU = [
    case("conv3d", (1, 16, 4, 5, 6), (16, 16, 3, 3, 3), padding=1),
    case("conv_transpose3d", VOLUME, (2, 2, 2, 3, 2), stride=2, groups=2),
    case("max_pool3d", VOLUME, kernel_size=2, ceil_mode=True),
    case("avg_pool3d", VOLUME, kernel_size=(2, 3, 2), padding=1),
    case("adaptive_avg_pool3d", VOLUME, output_size=(2, None, 3)),
    case("adaptive_max_pool3d", VOLUME, output_size=2),
    case("interpolate", IMAGE, scale_factor=(1.1, 2.05)),
    case("interpolate", IMAGE, scale_factor=1.1, mode="bilinear"),
    case("conv1d", (2, 3, 40), (5, 3, 4), (5,), stride=3, dilation=2),
    case("conv1d", (3, 300), (2, 3, 2), padding="same"),
    case("conv2d", IMAGE, (7, 4, 3, 3), padding=1),
    case("conv2d", IMAGE, (5, 4, 1, 1), (5,)),
    case("conv2d", IMAGE, (5, 4, 1, 1), stride=2, padding=2),
    case("conv2d", IMAGE, (4, 1, 3, 3), (4,), padding=1, groups=4),
    case("conv2d", IMAGE, (8, 1, 2, 3), groups=4, stride=(1, 3), dilation=(3, 1)),
    case("conv1d", (2, 3, 9), (12, 1, 3), (12,), stride=2, groups=3),
    case("conv_transpose1d", (2, 6, 9), (6, 1, 3), (2,), padding=1, groups=2),
    case("conv2d", IMAGE, (1, 4, 1, 1), (1,)),
    case("max_pool2d", (2, 2, 31, 33), kernel_size=(11, 6), stride=(9, 10), dilation=(1, 2)),
    case("conv2d", (2, 2, 45, 4), (3, 2, 40, 2), padding=1),
    case("conv2d", IMAGE, (3, 4, 9, 11), padding="valid"),
    case("conv2d", (1, 120, 19, 23), (13, 120, 3, 3), padding=(0, 2)),
    case("conv2d", (1, 2, 3, 150), (3, 2, 2, 2)),
    case("conv2d", (2, 17, 9, 12), (35, 17, 3, 3), (35,), padding=1),
    case("conv2d", (1, 16, 30, 7), (16, 16, 3, 3), padding=(3, 0)),
    case("conv2d", (1, 130, 13, 13), (128, 130, 3, 3), padding=1),
    case("conv2d", (3, 8, 20, 20), (48, 8, 3, 3), stride=2, padding=1),
    case("conv2d", IMAGE, (1, 4, 3, 3), padding=1),
    case("conv2d", (2, 9, 9, 11), (9, 1, 3, 3), stride=2, groups=9),
    case("conv_transpose2d", IMAGE, (4, 16, 3, 3), padding=3, dilation=2, output_padding=1),
    case("conv2d", (1, 40, 31, 70), (40, 1, 7, 7), padding=(3, 9), dilation=(1, 2), groups=40),
    case("conv1d", (3, 16, 150), (16, 1, 31), (16,), padding=15, groups=16),
    case("conv_transpose2d", IMAGE, (4, 1, 4, 3), stride=2, padding=1, dilation=2, groups=4),
    case("conv2d", (3, 50, 30, 21), (140, 50, 3, 3), stride=2, padding=(1, 4)),
    case("conv2d", (2, 12, 9, 11), (36, 4, 3, 3), (36,), stride=(1, 2), padding=1, groups=3),
    case("conv1d", (1, 24, 700), (16, 12, 40), padding=20, groups=2),
    case("conv_transpose2d", (2, 9, 5, 6), (9, 8, 5, 4), stride=(4, 3), dilation=(2, 2), padding=1),
    case("conv2d", (0, 4, 5, 5), (4, 1, 3, 3), groups=4),
    case("conv2d", (0, 4, 5, 5), (3, 4, 3, 3), (3,)),
    case("conv_transpose2d", IMAGE, (4, 3, 3, 2), (6,), stride=(2, 3), groups=2),
    case("conv_transpose2d", IMAGE, (4, 2, 2, 2), padding=3, dilation=2, output_padding=1),
    case("max_pool1d", (3, 10), kernel_size=3, stride=2, ceil_mode=True),
    case("max_pool2d", IMAGE, kernel_size=2, padding=1, ceil_mode=True),
    case("max_pool2d", IMAGE, kernel_size=(2, 3), stride=1, dilation=2),
    case("avg_pool1d", (2, 3, 10), kernel_size=3, stride=2, padding=1, ceil_mode=True),
    case("avg_pool2d", IMAGE, kernel_size=4, stride=3, padding=2, count_include_pad=False),
    case("avg_pool2d", IMAGE, kernel_size=3, divisor_override=5),
    case("adaptive_avg_pool2d", IMAGE, output_size=1),
    case("adaptive_avg_pool2d", IMAGE, output_size=(None, 14)),
    case("adaptive_max_pool2d", IMAGE, output_size=(3, 4)),
    case("interpolate", IMAGE, scale_factor=2),
    case("interpolate", IMAGE, scale_factor=1.7),
    case("interpolate", IMAGE, size=(4, 20), mode="nearest-exact"),
    case("interpolate", IMAGE, scale_factor=(0.6, 2.5), mode="bilinear"),
    case("interpolate", IMAGE, size=(1, 17), mode="bilinear", align_corners=True),
]


def check(torch, function, shapes, options, dtype, tolerance):
    # Whole numbers make ties, which decide where a maximum's gradient goes.
    # Weights stay as they are, since a zero among them would keep Winograd's way from being tested.
    first, *arrays = (sample(shape, seed=n) for n, shape in enumerate(shapes))
    arrays.insert(0, np.round(first))
    ours = [make(array, dtype, requires_grad=True) for array in arrays]
    theirs = [torch.tensor(array, requires_grad=True) for array in arrays]
    found = getattr(F, function)(*ours, **options)
    expected = getattr(torch.nn.functional, function)(*theirs, **options)
    seed = sample(tuple(expected.shape), seed=9)
    found.backward(make(seed, dtype))
    expected.backward(torch.tensor(seed))
    pairs = [(found, expected), *((a.grad, b.grad) for a, b in zip(ours, theirs, strict=True))]
    for a, b in pairs:
        wanted = b.detach().numpy()
        assert_close(a, wanted, dtype, atol=tolerance * np.abs(wanted).max(initial=1))


@pytest.mark.parametrize(("function", "shapes", "options"), ON_EVERY_DEVICE)
def test_each_kind_matches_pytorch(torch, function, shapes, options):
    check(torch, function, shapes, options, "float32", 1e-6)


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 3e-6), ("float64", 1e-13)])
@pytest.mark.parametrize(("function", "shapes", "options"), ON_THE_CPU)
@pytest.mark.slow
def test_each_option_matches_pytorch(torch, function, shapes, options, dtype, tolerance):
    check(torch, function, shapes, options, dtype, tolerance)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("height", "outputs", "transposed"), [(7, 19, False), (10, 35, True)])
def test_winograds_convolution_keeps_infinities(torch, height, outputs, transposed, interpreted):
    x, weight = sample((2, 17, height, 9)), sample((outputs, 17, 3, 3), seed=1) / 16
    x[0, [3, 16, 0, 5], [0, 1, -1, 4], [0, 2, -1, 5]] = np.inf, -np.inf, np.inf, np.nan
    x[1, 2, 2, 2:5] = 3e38, 3e38, -3e38  # only their sums and differences overflow
    weight[5, 16, 1, 1], weight[-1, 4, 1, 1] = 0, -np.inf
    name, weight = ("conv_transpose2d", weight.swapaxes(0, 1)) if transposed else ("conv2d", weight)
    wanted = getattr(torch, name)(torch.tensor(x), torch.tensor(weight), padding=1).numpy()
    for way in (nullcontext, interpreted):
        found = getattr(F, name)(make(x), make(weight), padding=1)
        assert any("winograd" in kernel.ops for kernel in aakaar.explain(found).kernels)
        with way():
            found.realize()
        assert_close(found[0], wanted[0], atol=1e-4)
        assert_close(found[1], wanted[1], atol=1e33)


@pytest.mark.cpu_only
def test_changing_batches_and_images_share_their_plans(torch):
    start = aakaar.stats().plans_built
    for n in range(2, 14):
        shapes = ((n, 3, n + 10, 30 - n), (5, 3, 3, 3), (5,))
        check(torch, "conv2d", shapes, {"stride": 2, "padding": 1}, "float32", 3e-6)
    assert aakaar.stats().plans_built - start <= 10  # two plans a size would be 24


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("shapes_for", "options"),
    [
        (lambda n: ((2, 4 + n, 9, 8), (8 + n, 4 + n, 2, 2)), {}),
        (lambda n: ((2, 5, 9, 8), (5, 1, n, n)), {"groups": 5}),
    ],
    ids=["direct", "depthwise"],
)
@pytest.mark.slow
def test_a_kernel_for_one_size_of_filter_serves_no_other(torch, shapes_for, options):
    for n in (2, 3, 4):
        check(torch, "conv2d", shapes_for(n), options, "float32", 3e-6)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("filters", "groups"), [((20, 50, 3, 3), 1), ((50, 1, 5, 5), 50)])
@pytest.mark.slow
def test_a_convolutions_gradients_have_the_same_bits_on_any_threads_and_plan(filters, groups):
    def results(*sizes):
        x = make(sample((sizes[0], 50, *sizes[1:])), requires_grad=True)
        weight = make(sample(filters), requires_grad=True)
        result = F.conv2d(x, weight, stride=2, padding=1, groups=groups)
        result.square().sum().backward()
        aakaar.realize(x.grad, weight.grad)
        return [bits(y) for y in (x.grad, weight.grad)]

    start_cold()
    with threads(1):
        wanted = results(3, 17, 140)
    start_cold()
    with threads(3):
        results(2, 12, 130), results(4, 30, 150)  # which make symbols of the sizes
        for found, expected in zip(results(3, 17, 140), wanted, strict=True):
            assert_same_bits(found, expected)


@pytest.mark.cpu_only
def test_bias_norm_and_activation_run_in_the_convolutions_kernel():
    x, weight, bias, scale = (make(sample(s)) for s in (IMAGE, (6, 4, 3, 3), (6,), (6, 1, 1)))
    hidden = (F.conv2d(x, weight, bias) * scale + scale).relu()
    assert len(aakaar.explain(hidden).kernels) == len(aakaar.explain(F.conv2d(x, weight)).kernels)
    kernels = aakaar.explain(F.conv2d(hidden, make(sample((5, 6, 3, 3))))).kernels
    assert ["direct", "add", "mul", "add", "maximum"] in [kernel.ops for kernel in kernels]


@pytest.mark.cpu_only
def test_a_depthwise_convolution_pads_and_activates_in_its_own_kernel():
    x, weight = make(sample((2, 9, 11, 4))).permute(0, 3, 1, 2), make(sample((4, 1, 3, 3)))
    result = (F.conv2d(x, weight, padding=1, groups=4) + x).relu()
    kernels = aakaar.explain(result).kernels
    assert [kernel.ops for kernel in kernels] == [["copy"], ["depthwise", "add", "maximum"]]


@pytest.mark.cpu_only
@pytest.mark.skipif("config.getoption('guard')", reason="the sandbox keeps no prepared weights")
def test_prepared_weights_are_kept_until_the_weights_change(torch):
    start_cold()
    values = sample((32, 16, 1, 1))
    x, weight = make(sample((1, 16, 8, 8))), make(values)

    def check_against(values):
        wanted = torch.conv2d(torch.tensor(x.numpy()).double(), torch.tensor(values))
        assert_close(F.conv2d(x, weight), wanted.numpy(), rtol=1e-4)

    check_against(values)
    held = aakaar.stats().bytes_in_use
    check_against(values)
    assert aakaar.stats().bytes_in_use == held
    weight.mul_(2).realize()  # in place
    assert aakaar.stats().bytes_in_use < held
    check_against(values * 2)
    weight[3] = 0
    values[3] = 0
    for _ in range(2):
        check_against(values * 2)


@pytest.mark.parametrize(
    ("layer", "arguments"),
    [
        ("Conv1d", (4, 6, 3, 2, 1)),
        ("Conv2d", (4, 6, 3, 1, "same", 2, 2, False)),
        ("ConvTranspose1d", (4, 6, 3, 2)),
        ("ConvTranspose2d", (4, 6, 3, 2, 1, 1, 2)),
        ("MaxPool1d", (2,)),
        ("MaxPool2d", (3, 2, 1, 1, False, True)),
        ("AvgPool1d", (2,)),
        ("AvgPool2d", (3, 2, 1, True, False)),
        ("AdaptiveAvgPool1d", (3,)),
        ("AdaptiveAvgPool2d", (3,)),
        ("AdaptiveMaxPool1d", (3,)),
        ("AdaptiveMaxPool2d", (3,)),
        ("Upsample", (None, 2, "bilinear")),
    ],
)
@pytest.mark.cpu_only
def test_a_layer_takes_pytorchs_arguments(torch, layer, arguments):
    ours, theirs = (getattr(library.nn, layer)(*arguments) for library in (aakaar, torch))
    for a, b in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert a.shape == b.shape
        a.copy_(make(b.detach().numpy()))
    x = sample(IMAGE[:3] if "1d" in layer else IMAGE)
    assert_close(ours(make(x)), theirs(torch.tensor(x).float()).detach().numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x, w: F.conv2d(x[0, 0], w), "conv2d: expected 4 dimensions"),
        (lambda x, w: F.conv2d(x, w, groups=2), r"weight of \(6, 4, 3, 3\) in 2 group"),
        (lambda x, w: F.conv2d(x, w, w[:2, 0, 0, 0]), r"a bias of \(2,\)"),
        (lambda x, w: F.conv2d(x, w, dilation=5), "a window of 11 does not fit"),
        (lambda x, w: F.conv2d(x, w, stride=0), "stride must be"),
        (lambda x, w: F.conv2d(x, w, stride=2, padding="same"), "with a stride of 1"),
        (lambda x, w: F.conv2d(x, w.double()), "float32 and float64"),
        (lambda x, w: F.conv_transpose2d(x, w[:4], output_padding=1), "output_padding must"),
        (lambda x, w: F.max_pool2d(x, 2, padding=2), "padding of 2"),
        (lambda x, w: F.max_pool2d(x, 2, return_indices=True), "return_indices"),
        (lambda x, w: F.interpolate(x, 4, mode="trilinear"), "trilinear"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(RuntimeError, match=message):
        call(create(aakaar.ones, IMAGE), create(aakaar.ones, 6, 4, 3, 3))


@pytest.mark.cpu_only
def test_a_network_with_batch_norm_trains_as_in_pytorch(torch):
    def network(nn):
        first = (
            nn.Conv2d(2, 6, 3, padding=1, bias=False),
            nn.BatchNorm2d(6),
            nn.ReLU(),
            nn.MaxPool2d(2),
        )
        second = (nn.Conv2d(6, 8, 3, stride=2), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        return nn.Sequential(*first, *second, nn.Linear(8, 3))

    def losses(library, model):
        optimizer, found = library.optim.AdamW(model.parameters(), lr=0.01), []
        for step in range(20):
            images = library.tensor(sample((10, 2, 12, 12), seed=step).astype(np.float32))
            labels = library.tensor(sample(10, "int64", step, 0, 3))
            optimizer.zero_grad()
            loss = library.nn.functional.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            found.append(loss.item())
        return found

    torch.manual_seed(0)
    ours, theirs = network(aakaar.nn), network(torch.nn)
    ours.load_state_dict({k: aakaar.tensor(v.numpy()) for k, v in theirs.state_dict().items()})
    np.testing.assert_allclose(losses(aakaar, ours), losses(torch, theirs), atol=1e-4)
    assert_close(ours[1].running_var, theirs[1].running_var.numpy(), rtol=1e-4)


def test_an_output_padding_of_none_is_refused():
    x = create(aakaar.ones, 2, 2, 3, 3)
    with pytest.raises(TypeError, match="conv_transpose2d"):
        F.conv_transpose2d(x, x, output_padding=None)
