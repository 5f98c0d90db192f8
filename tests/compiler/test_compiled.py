"""Functions that are built by hand, compiled, and called on arrays, with no tensor in between."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from engine.harness import counted

from aakaar import ir
from aakaar.compiler import Strided, compile
from aakaar.ir import build, ops
from aakaar.ir.combiner import adding
from aakaar.ir.dtypes import float16, float32, int64
from aakaar.rules.combining import REDUCE, Reduction, combined, scan
from aakaar.rules.convolution import CONVOLVE, Convolution
from aakaar.rules.products import matmul
from aakaar.rules.reductions import SUM, reduce
from support.reference import make

pytestmark = pytest.mark.each_device

N, M = ir.symbol("n", 8), ir.symbol("m", 6)
MATRIX = ir.TensorType(float32, (N, M))


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).integers(-8, 9, shape).astype(np.float32)


def compiled(device, body, inputs, scalars=(), donated=()):
    return compile(ir.Function.trace(body, inputs, scalars, donated), device)


def test_one_plan_serves_other_sizes_and_numbers(device):
    types = [ir.TensorType(float32, (N, 5)), ir.TensorType(float32, (5, 3))]
    layer = compiled(device, lambda x, w, gain: matmul(x, w) * gain, types, [float32])
    with counted() as growth:
        for rows, gain in ((8, 2), (33, -0.5)):
            x, w = numbers(rows, 5), numbers(5, 3, seed=1)
            np.testing.assert_array_equal(layer(x, w, gain)[0], x @ w * gain)
    assert (growth.plans_built, growth.kernels_compiled) == (0, 0)


def test_sizes_that_a_guard_refuses_get_a_variant_once(device):
    total = compiled(device, lambda x: reduce(SUM, x, [0]), [MATRIX])
    assert total.admits({"n": 9, "m": 7}) and not total.admits({"n": 9, "m": 8})
    with counted() as growth:
        for shape in ((9, 8), (20, 11), (5, 7)):
            np.testing.assert_array_equal(total(x := numbers(*shape))[0], x.sum(0, keepdims=True))
    assert growth.plans_built == 1


@pytest.mark.parametrize("shape", [(1, 4), (0, 4), (2, 1), (3, 0), (2, 2)])
def test_sizes_of_zero_and_one_are_served(device, shape):
    def body(x):
        return reduce(SUM, x, [0]), x * build.extent(N, float32)

    total, scaled = compiled(device, body, [MATRIX])(x := numbers(*shape))
    np.testing.assert_array_equal(total, x.sum(0, keepdims=True), strict=True)
    np.testing.assert_array_equal(scaled, x * shape[0], strict=True)


def test_a_size_that_no_input_has_is_passed_by_name(device):
    count = compiled(device, lambda: build.iota((ir.symbol("int", 4),)), [])
    assert count(int=5)[0].tolist() == [0, 1, 2, 3, 4]
    with pytest.raises(TypeError, match="gives the size int"):
        count()


def test_a_symbol_may_be_small_where_no_extent_is(device):
    total = compiled(device, lambda x: reduce(SUM, x, [0]), [ir.TensorType(float32, (N + 2,))])
    assert [total(np.ones(n + 2, np.float32), n=n)[0][0] for n in (0, 1, 2)] == [2, 3, 4]


def test_an_extent_that_is_empty_at_its_hint_is_refused(device):
    with pytest.raises(ValueError, match="the extent n - 8 is 0 at the hints"):
        compiled(device, lambda x: matmul(x, build.transpose(x)), [(float32, (3, N - 8))])


def test_a_scan_of_a_symbolic_length_serves_one_element(device):
    running = compiled(device, lambda x: scan(adding(float32), 0, x), [MATRIX])
    for x in (numbers(1, 5), numbers(1, 1), numbers(3, 5)):
        np.testing.assert_array_equal(running(x)[0], x.cumsum(0))


def test_a_ragged_row_is_reduced_by_blocks_of_any_length(device):
    how = Reduction(adding(float32), 1, 3)
    sums = compiled(device, lambda x: combined(REDUCE, [x], how), [MATRIX])
    expected = np.add.reduceat(x := numbers(2, 10), [0, 3, 6, 9], 1)
    np.testing.assert_array_equal(sums(x)[0], expected)


def test_a_pad_that_keeps_its_length_still_shifts(device):
    delay = compiled(device, lambda x: build.pad(x, 0, build.extent(1), N), [(float32, (N,))])
    assert delay(np.arange(1, 4, dtype=np.float32))[0].tolist() == [0, 1, 2]


def test_a_half_that_replaces_a_whole_float32_is_widened(device):
    def body(x, half):
        return build.update(x, build.place(x), half), ir.apply(ops.COPY, half, dtype=float32)

    widen = compiled(device, body, [MATRIX, ir.TensorType(float16, (N, M))])
    for result in widen(numbers(2, 3), (x := numbers(2, 3, seed=1)).astype(np.float16)):
        np.testing.assert_array_equal(result, x, strict=True)


@pytest.mark.cpu_only
def test_a_convolution_over_no_channels_gives_zeros():
    def body(x, weight):
        how = Convolution((1,), ((0, 0),), (1,), 1, False)
        return ir.apply(CONVOLVE, x, weight, attribute=how)

    convolve = compiled("cpu", body, [ir.TensorType(float32, (2, N, n)) for n in (4, 3)])
    assert convolve(numbers(2, 0, 4), numbers(2, 0, 3))[0].tolist() == [[[0, 0]] * 2] * 2


@pytest.mark.cpu_only
def test_no_fraction_is_dropped_and_numpys_scalars_are_taken():
    add = compiled("cpu", lambda x, y: x + y, [ir.TensorType(int64, ())], [int64])
    assert add(np.int64(2), 3.0) == add(np.array(2), np.int8(3)) == [5]
    for wrong in (2.5, "2"):
        with pytest.raises(TypeError, match="is not a number of the type int64"):
            add(np.array(2), wrong)
    with pytest.raises(TypeError, match="is not a number of the type int64"):
        compiled("cpu", lambda x: x < 2.5, [ir.TensorType(int64, ())])


def test_a_buffer_that_is_too_short_and_a_donation_of_no_input_are_refused(device):
    double = compiled(device, lambda x: x * 2, [MATRIX])
    with pytest.raises(ValueError, match="input 0 spans 400012 bytes"):
        double.run([Strided(double.backend.store(numbers(6)), (2, 3), (100000, 1))])
    with pytest.raises(ir.InvalidIR, match="has no inputs"):
        compiled(device, lambda x: x * 2, [MATRIX], donated=[1])


LAYOUTS = {
    "transposed": lambda x: x.T,
    "columns": lambda x: x[:, 1:5],
    "steps": lambda x: x[::2, ::3],
    "ragged steps": lambda x: x[:, ::5],
    "reversed": lambda x: x[::-1, 7:1:-2].T,
    "broadcast": lambda x: np.broadcast_to(x[2], (5, 12)),
    "one value": lambda x: np.broadcast_to(x[2, 3:4], (5, 4)),
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[1], 4),
    "one column": lambda x: x[:, 3:4],
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_an_input_is_read_where_it_lies(device, name):
    function = compiled(device, lambda x: (x + 1, matmul(x, build.transpose(x))), [MATRIX])
    view = LAYOUTS[name](base := numbers(10, 12))
    buffer = function.backend.store(base.ravel()[lowest(view, base) :])
    strides = tuple(stride // 4 for stride in view.strides)
    results = function.run([Strided(buffer, view.shape, strides)])
    for result, given, expected in zip(
        results, function(view), (view + 1, view @ view.T), strict=True
    ):
        found = function.backend.fetch(result.buffer, 0, expected.nbytes).view(np.float32)
        np.testing.assert_array_equal(found.reshape(result.shape), expected)
        np.testing.assert_array_equal(given, expected)


def lowest(view, base):
    return (np.lib.array_utils.byte_bounds(view)[0] - base.ctypes.data) // 4


@pytest.mark.cpu_only
def test_any_order_of_three_axes_is_read_and_other_pitches_compile_nothing():
    cube = ir.TensorType(float32, (N, M, ir.symbol("k", 4)))
    double = compiled("cpu", lambda x: x * 2, [cube])
    for order in itertools.permutations(range(3)):
        double(numbers(4, 6, 8)[:, :3, ::2].transpose(order))
        with counted() as growth:
            x = numbers(3, 7, 15)[:, :4, ::3].transpose(order)
            np.testing.assert_array_equal(double(x)[0], x * 2)
        assert growth.plans_built == 0


@pytest.mark.cpu_only
def test_only_a_donated_input_that_is_safe_to_overwrite_is():
    add = compiled("cpu", lambda x, y: x + build.flip(y, 0), [MATRIX, MATRIX], donated=[0])
    x, y = numbers(8, 6), numbers(8, 6, seed=1)
    expected, frozen = x + y[::-1], x.copy()
    frozen.flags.writeable = False
    for first, second in ((frozen, y), (y, y), (x.T.copy().T, y)):
        before = first.copy()
        np.testing.assert_array_equal(add(first, second)[0], before + second[::-1])
        np.testing.assert_array_equal(first, before)
    [result] = add(x, y)
    assert np.shares_memory(result, x)
    np.testing.assert_array_equal(result, expected)


def test_a_result_keeps_its_memory(device):
    double = compiled(device, lambda x: x * 2, [MATRIX])
    results = [double(numbers(8, 6, seed=seed))[0] for seed in range(3)]
    np.testing.assert_array_equal(results, [numbers(8, 6, seed=seed) * 2 for seed in range(3)])


def test_a_failed_check_gives_its_label_and_changes_nothing(device):
    def body(x):
        return build.like(ops.CHECK, x, x < 5, attribute=7) + 1

    guarded = compiled(device, body, [ir.TensorType(int64, (N,))], donated=[0])
    with pytest.raises(ir.CheckFailed) as failure:
        guarded(x := np.array([1, 9, 2]))
    assert (failure.value.label, failure.value.value, x.tolist()) == (7, 9, [1, 9, 2])
    assert guarded(np.array([1, 2]))[0].tolist() == [2, 3]


@pytest.mark.gpu
def test_an_earlier_failure_on_the_gpu_is_raised_and_stops_no_kernel_in_silence():
    double, x = compiled("cuda", lambda x: x * 2, [MATRIX]), numbers(8, 6)
    make([1, 2])[make([5], "int64")].realize()
    with pytest.raises(IndexError, match="5 is out of range"):
        double(x)
    np.testing.assert_array_equal(double(x)[0], x * 2)


@pytest.mark.gpu
def test_another_librarys_memory_on_the_gpu_is_read_in_place():
    from aakaar.runtime.cuda.pool import BorrowedOnDevice

    double, x = compiled("cuda", lambda x: x * 2, [MATRIX]), numbers(6, 8)
    owner = double.backend.store(x)
    [result] = double.run([Strided(BorrowedOnDevice(owner.address, owner, False), (8, 6), (1, 8))])
    found = double.backend.fetch(result.buffer, 0, x.nbytes).view(np.float32)
    np.testing.assert_array_equal(found.reshape(8, 6), x.T * 2)


def test_threads_may_share_one(device):
    double = compiled(device, lambda x: x * 2, [MATRIX])
    inputs = [numbers(2 + n % 5, 6, seed=n) for n in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for x, [result] in zip(inputs, pool.map(double, inputs), strict=True):
            np.testing.assert_array_equal(result, x * 2)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ((numbers(2, 3),), TypeError, r"takes 2 input\(s\) and 0 scalar\(s\), not 1 and 0"),
        ((numbers(2, 3), np.ones((2, 3))), TypeError, "input 1 must be .* float32, not float64"),
        ((numbers(2, 3), [[1.0]]), TypeError, "not list"),
        (
            (numbers(2, 3), numbers(4, 3)),
            ValueError,
            r"input 1 has the shape \[4, 3\], not \[n, m\]",
        ),
        ((numbers(2), numbers(2, 3)), ValueError, r"input 0 has the shape \[2\]"),
    ],
)
def test_a_bad_call_is_refused(given, error, message):
    with pytest.raises(error, match=message):
        compiled("cpu", lambda x, y: x + y, [MATRIX, MATRIX])(*given)


@pytest.mark.cpu_only
def test_sizes_that_fit_only_at_their_hints_are_refused():
    rows = [ir.TensorType(float32, (size,)) for size in (N, ir.symbol("k", 8))]
    with pytest.raises(ir.InvalidIR, match="does not broadcast"):
        compiled("cpu", lambda x, y: x + y, rows)(numbers(9), numbers(4))
    middle = compiled("cpu", lambda x: build.narrow(x, 0, build.extent(3), 4), rows[:1])
    with pytest.raises(ir.InvalidIR, match=r"reaches \(3, 6\) along an axis of 6"):
        middle(numbers(6))
    assert middle(np.arange(7, dtype=np.float32))[0].tolist() == [3, 4, 5, 6]


@pytest.mark.cpu_only
def test_functions_that_compute_alike_are_equal():
    def traced(number, shape=(N, M), donated=()):
        return ir.Function.trace(lambda x: x * number, [ir.TensorType(float32, shape)], (), donated)

    assert len({traced(0.0), traced(0.0), traced(np.nan), traced(np.nan)}) == 2
    assert traced(0.0) not in (traced(-0.0), traced(0.0, (M, N)), traced(0.0, donated=[0]))
