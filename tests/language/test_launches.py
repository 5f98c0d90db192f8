"""A launch in the lazy graph: its order among reads and writes, its arguments and its failures."""

import copy
import pickle
import re

import numpy as np
import pytest
from engine.harness import counted

import aakaar
import aakaar.language as ol
from support.reference import make, read


@aakaar.kernel
def add_to(x: ol.ptr, y: ol.ptr, times: int = 1):
    i = ol.get_global_id()
    y[i] += x[i] * times


@aakaar.kernel
def split(x: ol.ptr, whole: ol.ptr, part: ol.ptr):
    i = ol.get_global_id()
    whole[i] = ol.floor(x[i])
    part[i] += x[i] % 1


@aakaar.kernel
def store_then_load(a: ol.ptr, b: ol.ptr, out: ol.ptr):
    for i in range(len(a)):
        a[i] = b[i] + 1
        out[i] = b[i]


def scale(x, y, factor):
    aakaar.execute_kernel("vector_scale", x, y, scale=factor)


def test_it_is_ordered_against_pending_reads_and_writes():
    x, y = make([1, 2, 3]), make([10, 20, 30])
    with counted() as work:
        before = y * 2
        x += 1
        add_to(x, y)
        between = y + 0
        x.zero_()
        y[0] = -1
        add_to(before, y, times=2)
    assert work.kernels_run == 0
    assert read(y).tolist() == [39, 103, 154]
    assert read(between).tolist() == [12, 23, 34]
    assert read(before).tolist() == [20, 40, 60]


@pytest.mark.parametrize("fuse", [True, False])
def test_it_reads_and_writes_through_views(fuse):
    values, grid = np.arange(24.0).reshape(4, 6), np.ones((7, 5))
    x, y = make(values), make(grid)
    row = y[1]
    with aakaar.options(fuse=fuse):
        add_to(x.T[::-2].exp2(), y[1::2, 1:])
        add_to(x[0, 2].expand(7), y.T[0])
        grid[1::2, 1:] += 2 ** values.T[::-2]
        grid[:, 0] += 2
        np.testing.assert_allclose(read(y), grid, rtol=1e-6)
        np.testing.assert_allclose(read(row), grid[1], rtol=1e-6)


def check_stores_were_seen(pick, values, x, out):
    (a, b), seen = pick(values), np.zeros(16)
    for i in range(a.size):
        a.flat[i] = b.flat[i] + 1
        seen[i] = b.flat[i]
    np.testing.assert_array_equal(read(x), values)
    np.testing.assert_array_equal(read(out), seen)


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: (x, x),
        lambda x: (x.T, x.T),
        lambda x: (x.reshape(-1)[1:], x.reshape(-1)[:-1]),
        lambda x: (x, x.T),
        lambda x: (x[::2, ::-1], x[1:3]),
        lambda x: (x[:2], x[2:]),
    ],
)
def test_arguments_that_alias_see_each_others_stores(pick):
    values = np.arange(16.0).reshape(4, 4) ** 2
    x, out = make(values), make(np.zeros(16))
    store_then_load(*pick(x), out, grid=1, block=1)
    check_stores_were_seen(pick, values, x, out)


@pytest.mark.parametrize(
    "pick",
    [
        lambda x: (x, x),
        lambda x: (x.reshape(-1)[1:], x.reshape(-1)[:-1]),
        lambda x: (x[1:, 1:], x[:3, :3].T),
        lambda x: (x[:, 0], x[:, 1]),
    ],
)
def test_two_imports_of_one_memory_see_each_others_stores(pick):
    values = np.arange(16.0).reshape(4, 4) ** 2
    x, out = make(values), make(np.zeros(16))
    imports = [aakaar.from_dlpack(part.__dlpack__()) for part in pick(x)]
    store_then_load(*imports, out, grid=1, block=1)
    check_stores_were_seen(pick, values, x, out)


@pytest.mark.cpu_only
def test_stores_through_two_imports_of_one_array_are_all_kept():
    @aakaar.kernel
    def ends(a: ol.ptr, b: ol.ptr):
        a[0] = 1
        b[2] = 2

    array = np.zeros(3, np.float32)
    ends(aakaar.from_numpy(array), aakaar.from_numpy(array), grid=1, block=1)
    assert array.tolist() == [1, 0, 2]
    with pytest.raises(RuntimeError, match=r"ends: .* other elements \(float32 and int32\)"):
        ends(aakaar.from_numpy(array), aakaar.from_numpy(array.view(np.int32)), grid=1, block=1)


def test_a_copy_is_not_an_alias():
    a = make(np.zeros(4)) + 1
    store_then_load(a, a.clone(), out := make(np.zeros(4)), grid=1, block=1)
    assert (read(out).tolist(), read(a).tolist()) == ([1] * 4, [2] * 4)


def test_several_results_come_from_one_run():
    x, whole, part = make([1.5, -2.25]), make([0, 0], "int32"), make([1, 1])
    split(x, whole, part)
    with counted() as work:
        assert read(whole).tolist() == [1, -3]
        assert read(part).tolist() == [1.5, 1.75]
    assert work.kernels_run == 1


def test_a_result_may_be_dropped():
    part = make([0, 0])
    split(make([1.5, -2.25]), make([0, 0], "int32"), part)
    assert read(part).tolist() == [0.5, 0.75]


@pytest.mark.cpu_only
def test_a_long_chain_of_launches():
    x, whole, part = make([1.5, 2.25]), make([0, 0]), make([0, 0])
    for _ in range(600):
        split(x, whole, part)
    assert read(part).tolist() == [300, 150]


def test_new_scalars_and_sizes_compile_nothing():
    def run(size):
        x, y = make(np.arange(size), "int16"), make(np.zeros(size), "float64")
        scale(x, y, size / 7)
        np.testing.assert_array_equal(read(y), np.arange(size) * (size / 7))

    run(300), run(513)
    with counted() as work:
        run(2), run(255), run(256), run(1031)
    assert (work.plans_built, work.kernels_compiled) == (0, 0)


def test_a_tensor_that_is_filled_is_not_copied_first():
    x, y = make(np.ones(64)), make(np.ones(64))
    scale(x, y, 2)
    assert "copy" not in aakaar.explain(y).dump("plan")
    assert aakaar.explain(y).kernels[0].ops == ["vector_scale"]
    longer = make(np.full(70, 5))
    scale(x, longer, 2)
    assert read(longer).tolist() == [2] * 64 + [5] * 6


@pytest.mark.cpu_only
def test_straight_line_code_is_vectorized():
    x, y = make(np.ones(1024)), make(np.ones(1024))
    scale(x, y, 2)
    for target, product in (
        ("avx2", "vmulps.*%ymm"),
        ("avx512", "vmulps.*%zmm"),
        ("neon", "fmul.*4s"),
    ):
        assert re.search(product, aakaar.explain(y, target=f"cpu:{target}").dump("asm"))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int8", "float16", "bfloat16", "float64"])
def test_loads_widen_and_stores_cast(dtype):
    values = make([0, 0.3, 1, 77.7, 100.01])
    narrow, wide = make(np.ones(5), dtype), make(np.zeros(5), "float64")
    scale(values, narrow, 1)
    add_to(narrow, wide, times=256)
    np.testing.assert_array_equal(read(narrow), read(values.to(narrow.dtype)))
    np.testing.assert_array_equal(read(wide), read(narrow.double()) * 256)


def test_scalars_are_cast_by_their_annotation():
    x, y = make([1, 2]), make([0, 0])
    add_to(x, y, 2.9)
    add_to(y=y, x=x, times=np.int8(10))
    scale(y, y, True)
    assert read(y).tolist() == [12, 24]


def test_the_built_in_relu():
    y = make(np.ones(4))
    aakaar.execute_kernel("vector_relu", make([-1, 2, np.nan, -np.inf]), y)
    np.testing.assert_array_equal(read(y), [0, 2, np.nan, 0])


def test_an_empty_launch_does_nothing():
    y = make([7])
    scale(make([]), y, 2)
    add_to(y, y, grid=0)
    assert read(y).tolist() == [7]


@aakaar.kernel
def move(x: ol.ptr, y: ol.ptr, z: ol.ptr, source: ol.ptr, shift: int):
    i = ol.get_global_id()
    z[i] = 5
    y[i + shift] = x[source[i]]


@pytest.mark.parametrize(
    ("bad", "shift", "message"),
    [
        (40, 0, r"index 40 is out of range for x, of 40 elements"),
        (-1, 0, r"index -1 is out of range for x"),
        (2**40, 0, rf"index {2**40} is out of range for x"),
        (0, 1, r"index 40 is out of range for y"),
        (0, -1, r"index -1 is out of range for y"),
    ],
)
def test_an_access_out_of_bounds_raises_and_touches_nothing(bad, shift, message):
    positions = np.arange(40)
    positions[17] = bad
    whole, z = make(np.arange(60)), make(np.zeros(40))
    whole += 1
    move(make(np.ones(40)), whole[10:50], z, make(positions, "int64"), shift=shift)
    with pytest.raises(IndexError, match=f"move: {message}.*test_launches.py") as caught:
        read(z)
    assert "y[i + shift] = x[source[i]]" in str(caught.value)
    assert read(z).tolist() == [0] * 40
    assert read(whole).tolist() == list(range(1, 61))


def test_a_view_that_aliases_has_its_own_bounds():
    x = make(np.arange(8))
    store_then_load(x[:5], x[2:6], make(np.zeros(5)), grid=1, block=1)
    with pytest.raises(IndexError, match="index 4 is out of range for b, of 4 elements"):
        read(x)
    assert read(x).tolist() == list(range(8))


def test_a_kernel_that_stores_nothing_still_makes_its_checks():
    aakaar.register_kernel_from_code("def positive(x: ol.ptr): assert x[ol.get_global_id()] > 0")
    aakaar.execute_kernel("positive", make([1, 2]).expand(3, 2))
    with pytest.raises(AssertionError, match="positive: an assertion failed"):
        aakaar.execute_kernel("positive", make([1, -2]))
        aakaar.synchronize()


@pytest.mark.cpu_only
def test_a_kernel_is_copied_and_pickled_as_a_function_is():
    assert copy.deepcopy(add_to) is add_to
    assert pickle.loads(pickle.dumps(add_to)) is add_to


def test_a_store_to_an_empty_tensor_raises():
    with pytest.raises(IndexError, match="y_ptr, of 0 elements"):
        scale(make([1]), make([]), 2)
        aakaar.synchronize()


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("x[0] = 1 // x[1]", ZeroDivisionError, "integer division by zero"),
        ("x[0] = 1 << x[2]", ValueError, "shift count -3 is negative"),
        ("x[0] = 2 ** x[2]", ValueError, "power -3"),
        ("for i in range(0, 4, x[1]): x[0] = i", ValueError, "step is zero"),
        ("assert x[1], 'x{1} is 0'; x[0] = 1", AssertionError, r"x\{1\} is 0"),
        ("for i in range(10**15): x[i] = 9", IndexError, "index 3 is out of range"),
        ("s = ol.shared(2); x[0] = s[2]", IndexError, "shared memory, of 2 elements"),
    ],
)
def test_what_python_would_raise_is_raised(line, error, message):
    aakaar.register_kernel_from_code(f"def faulty(x: ol.ptr):\n  {line}")
    x = make([7, 0, -3], "int64")
    aakaar.execute_kernel("faulty", x, grid=1, block=1)
    with pytest.raises(error, match=message):
        read(x)
    assert read(x).tolist() == [7, 0, -3]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: add_to(x), TypeError, r"y is missing; it takes \(x: ptr, y: ptr, times: int\)"),
        (lambda x: add_to(x, x, x), TypeError, r"was given \(Tensor, Tensor, Tensor\)"),
        (lambda x: add_to(x, np.ones(2)), TypeError, r"was given \(Tensor, ndarray\)"),
        (lambda x: add_to(x, y=[1]), TypeError, "y: expected a Tensor, not list"),
        (lambda x: add_to(x, x, time=1), TypeError, "no parameter time"),
        (lambda x: add_to(x, x, 1, times=1), TypeError, "times is given twice"),
        (lambda x: add_to(x, x, times="2"), TypeError, "times: expected a number"),
        (lambda x: add_to(x, x, times=x[0]), TypeError, "not a tensor"),
        (lambda x: add_to(x, x, times=float("nan")), ValueError, "64-bit"),
        (lambda x: add_to(x, x, block=1025), ValueError, "1 to 1024 threads"),
        (lambda x: add_to(x, x, block=(2, 2)), ValueError, "needs a grid"),
        (lambda x: add_to(x, x, grid=(1, 1, 1, 1)), ValueError, "one to three sizes"),
        (lambda x: add_to(x, x, grid=-1), ValueError, "none negative"),
        (lambda x: add_to(x, x, grid=2**50), ValueError, "at most"),
        (lambda x: add_to(x, x, grid=1.5), TypeError, "grid"),
        (lambda x: split(x, x, x[:1].expand(2)), RuntimeError, "share one location"),
        (lambda x: split(x, x, x.clone().requires_grad_()), RuntimeError, "autograd.Function"),
        (lambda x: aakaar.execute_kernel("vector_sale", x), ValueError, "there are .*vector_scale"),
    ],
)
@pytest.mark.cpu_only
def test_bad_arguments_are_refused_before_anything_is_written(call, error, message):
    x = make([1.5, 2.5])
    with pytest.raises(error, match=message):
        call(x)
    assert read(x).tolist() == [1.5, 2.5]


@pytest.mark.gpu
def test_tensors_must_share_a_device():
    with pytest.raises(RuntimeError, match="add_to"):
        add_to(make([1]), aakaar.zeros(1))
