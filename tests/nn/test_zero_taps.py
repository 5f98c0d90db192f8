"""No result depends on a finite value under a weight of zero, or outside its window."""

from contextlib import nullcontext

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, start_cold, threads

import aakaar
import aakaar.nn.functional as F
from support.reference import FLOATS, assert_close, make, read, sample

pytestmark = pytest.mark.cpu_only

EARLIER = np.array([[1, 1, 1], [1, 0, 0], [0, 0, 0]])  # the pixels before the middle one
IMAGE, FILTERS = sample((2, 17, 7, 9)), sample((70, 17, 3, 3), seed=1) / 8
ROW, COLUMN = 3, 5


def convolved(image, filters, dtype="float32", function=F.conv2d, **options):
    return function(make(image, dtype), make(filters, dtype), padding=1, **options)


def plain_sum(image, filters):
    padded = np.pad(image, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    return np.einsum("ncyxij,ocij->noyx", windows, filters)


def with_pixel(value, image=IMAGE):
    changed = image.copy()
    changed[:, :, ROW, COLUMN] = value
    return changed


def up_to_the_pixel(x):
    return x.reshape(*x.shape[:2], -1)[..., : ROW * x.shape[-1] + COLUMN + 1]


def uses_winograd(x):
    return any("winograd" in kernel.ops for kernel in aakaar.explain(x).kernels)


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_masked_convolution_is_causal(dtype):
    def masked(image):
        weight = make(FILTERS, dtype) * make(EARLIER, dtype)  # in the same plan
        return F.conv2d(make(image, dtype), weight, padding=1)

    assert uses_winograd(masked(IMAGE))
    before, after = bits(masked(IMAGE)), bits(masked(with_pixel(6e4)))
    assert_same_bits(up_to_the_pixel(after), up_to_the_pixel(before))
    assert (after != before).any()


@pytest.mark.parametrize("groups", [1, 2])
def test_a_masked_transposed_convolution_is_causal(groups):
    image, filters = sample((2, 32, 7, 9)), sample((32, 16, 3, 3)) * EARLIER[::-1, ::-1]
    before, after = (
        bits(convolved(x, filters, function=F.conv_transpose2d, groups=groups))
        for x in (image, with_pixel(1e30, image))
    )
    assert_same_bits(up_to_the_pixel(after), up_to_the_pixel(before))


def test_later_pixels_get_a_gradient_of_exactly_zero():
    x, weight = make(IMAGE, requires_grad=True), make(FILTERS * EARLIER)
    F.conv2d(x, weight, padding=1)[:, :, ROW, COLUMN].square().sum().backward()
    assert uses_winograd(x.grad)
    reached = np.zeros(IMAGE.shape, bool)
    reached[:, :, ROW - 1 : ROW + 2, COLUMN - 1 : COLUMN + 2] = EARLIER
    np.testing.assert_array_equal(read(x.grad) != 0, reached)


def test_a_weights_gradient_ignores_pixels_whose_results_are_unused():
    def gradient(image):
        weight = make(FILTERS, requires_grad=True)
        F.conv2d(make(image), weight, padding=1)[:, :, : ROW - 1].sum().backward()
        return bits(weight.grad)

    assert_same_bits(gradient(with_pixel(1e30)), gradient(IMAGE))


@pytest.mark.parametrize("is_interpreted", [False, True])
def test_an_identity_filter_is_exact_beside_huge_pixels(is_interpreted, interpreted):
    image = with_pixel(3e38).astype(np.float32)
    image[:, :, ROW, COLUMN + 1] = 3e38  # their sum would overflow
    identity = np.zeros((17, 17, 3, 3))
    identity[:, :, 1, 1] = np.eye(17)
    with interpreted() if is_interpreted else nullcontext():
        np.testing.assert_array_equal(read(convolved(image, identity)), image)


@pytest.mark.parametrize("zero", [(0, 0, 0, 0), (69, 16, 2, 2), (33, 5, 1, 1), (17, 0, 1, 2)])
def test_one_zero_hides_its_pixel_and_changes_no_other_channel(zero):
    output, channel, y, x = zero
    filters, image = FILTERS.copy(), IMAGE.copy()
    filters[zero], image[:, channel, ROW, COLUMN] = -0.0, 1e30
    found, place = convolved(IMAGE, filters), (slice(None), output, ROW + 1 - y, COLUMN + 1 - x)
    assert_close(found, plain_sum(IMAGE, filters), atol=2e-5)
    assert_same_bits(bits(convolved(image, filters))[place], bits(found)[place])
    others = np.arange(len(filters)) != output
    assert_same_bits(bits(found)[:, others], bits(convolved(IMAGE, FILTERS))[:, others])


@pytest.mark.parametrize("value", [1e30, -3e38])
def test_a_dense_filter_sees_nothing_outside_its_window(value):
    outside = np.ones(IMAGE.shape[2:], bool)
    outside[ROW - 1 : ROW + 2, COLUMN - 1 : COLUMN + 2] = False
    before, after = (bits(convolved(x, FILTERS)) for x in (IMAGE, with_pixel(value)))
    assert_same_bits(after[:, :, outside], before[:, :, outside])


@pytest.mark.parametrize(
    ("shape", "taps", "stride"), [((32, 27, 29), (3, 3), 2), ((128, 1, 515), (1, 3), (1, 2))]
)
def test_strided_windows_also_hide_what_lies_outside_or_under_a_zero(torch, shape, taps, stride):
    image, filters = sample((1, *shape)), sample((shape[0], shape[0], *taps), seed=1) / 16
    filters[5, :, :, 2] = 0
    found = F.conv2d(make(image), make(filters), stride=stride)
    assert uses_winograd(found)
    wanted = torch.conv2d(torch.tensor(image), torch.tensor(filters), stride=stride)
    assert_close(found, wanted.numpy(), atol=2e-5)
    image[..., 4] = 1e30  # under the last tap of window 1, and the first of window 2
    is_changed = bits(F.conv2d(make(image), make(filters), stride=stride)) != bits(found)
    assert not np.delete(is_changed, [1, 2], -1).any() and not is_changed[:, 5, :, 1].any()


@pytest.mark.parametrize("wrap", [lambda f: f, aakaar.jit], ids=["plain", "jit"])
def test_a_filter_may_gain_and_lose_its_zeros(wrap):
    weight, convolve = make(FILTERS), wrap(lambda x, w: F.conv2d(x, w, padding=1))
    for filters in (FILTERS, FILTERS * EARLIER) * 2:
        weight.copy_(make(filters)).realize()
        wanted = bits(convolved(with_pixel(1e30), filters))
        assert_same_bits(bits(convolve(make(with_pixel(1e30)), weight)), wanted)
        is_causal = np.abs(up_to_the_pixel(wanted.view(np.float32))).max() < 100
        assert is_causal == (filters is not FILTERS)


def test_the_bits_depend_on_neither_threads_nor_cached_plans():
    image, filters = sample((3, 17, 13, 14)), FILTERS.copy()
    filters[:40] *= EARLIER
    filters[50, 3, 0, 1] = 0
    start_cold()
    with threads(1):
        wanted = bits(convolved(image, filters))
    assert_close(make(wanted.view(np.float32)), plain_sum(image, filters), atol=2e-5)
    start_cold()
    with threads(3):
        for n in (2, 4):  # which make symbols of the image's sizes
            convolved(sample((n, 17, 4 + n, 9 + n)), FILTERS).realize()
        plans = aakaar.stats().plans_built
        assert_same_bits(bits(convolved(image, filters)), wanted)
        assert aakaar.stats().plans_built == plans


def attention(x):
    return F.scaled_dot_product_attention(x, x, x, is_causal=True)


CAUSAL = {
    "attention": attention,
    "cumsum": lambda x: x.cumsum(2),
    "triangle": lambda x: make(np.tri(40)) @ x,
    "pooling": lambda x: F.avg_pool2d(F.pad(x, (0, 0, 4, 0)), (5, 1), 1),
    "norm": lambda x: F.layer_norm(x, (16,)),
}


@pytest.mark.parametrize("name", CAUSAL)
def test_other_ops_hide_a_huge_later_value(name):
    x = sample((1, 2, 40, 16))
    changed = x.copy()
    changed[:, :, 21] = 1e15
    before, after = (bits(CAUSAL[name](make(each)))[:, :, :21] for each in (x, changed))
    assert_same_bits(after, before)
