"""Tensors and NumPy arrays share memory, and results that were built earlier keep their values."""

import gc
import operator
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import aakaar
from aakaar import language as ol
from aakaar import nn
from aakaar.nn import functional as F
from aakaar.runtime.buffers import pool
from support.reference import DTYPES, assert_close, assert_equal, counting, sample

pytestmark = pytest.mark.cpu_only

LAYOUTS = {
    "dense": lambda a: a,
    "transposed": lambda a: a.T,
    "permuted": lambda a: a.reshape(2, 3, 10).transpose(1, 2, 0),
    "rows": lambda a: a[2:5],
    "columns": lambda a: a[:, :-1],
    "one_column": lambda a: a[:, 3],
    "stepped": lambda a: a[1::2, 1::3].T,
    "new_axes": lambda a: a[None, 1:3, None, 2:3],
    "diagonal": lambda a: as_strided(a, (5,), (11 * a.itemsize,)),
    "one_element": lambda a: a[1, 2, ...],
}


def grid(rows=6, columns=10):
    return counting(rows, columns).astype(np.float32)


def kernels():
    return aakaar.stats().kernels_run


def in_use():
    gc.collect()
    return aakaar.stats().bytes_in_use


def address(array):
    return array.__array_interface__["data"][0]


@pytest.mark.parametrize("share", [aakaar.from_numpy, aakaar.as_tensor, aakaar.from_dlpack])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_is_shared_both_ways_with_its_strides(share, layout):
    whole, twin = grid(), grid()
    array, expected = LAYOUTS[layout](whole), LAYOUTS[layout](twin)
    x = share(array)
    assert x.stride() == tuple(step // 4 for step in array.strides)
    earlier, before = x * 2, expected * 2
    whole += 100
    twin += 100
    assert_equal(x + 1, expected + 1)
    x.mul_(3)
    expected *= 3
    np.testing.assert_array_equal(whole, twin)
    assert_equal(earlier, before)
    assert (address(x.numpy()), x.numpy().strides) == (address(array), array.strides)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_tensor_whose_array_has_gone_is_lazy_and_keeps_its_values(layout):
    x, expected = aakaar.from_numpy(LAYOUTS[layout](grid())), LAYOUTS[layout](grid())
    start = kernels()
    earlier = x + 0
    x.mul_(2)
    assert kernels() == start
    assert_equal(x, expected * 2)
    assert_equal(earlier, expected)


@pytest.mark.parametrize("layout", sorted(set(LAYOUTS) - {"diagonal", "permuted"}))
def test_a_view_gives_numpy_its_memory(layout):
    x, twin = aakaar.tensor(grid()) + 1, grid() + 1
    earlier = x * 2
    array, expected = LAYOUTS[layout](x).numpy(), LAYOUTS[layout](twin)
    array *= -1
    expected *= -1
    assert_equal(x + 0, twin)
    x[1:].add_(5)
    twin[1:] += 5
    np.testing.assert_array_equal(array, expected)
    assert_equal(earlier, (grid() + 1) * 2)


@pytest.mark.parametrize("dtype", sorted(set(DTYPES) - {"bfloat16"}))
def test_every_type_of_numpys_is_shared(dtype):
    array, values = np.zeros((2, 3), dtype), sample((2, 3), dtype)
    x = aakaar.from_numpy(array)
    x.copy_(aakaar.tensor(values))
    x[0, 1] = 1
    values[0, 1] = 1
    np.testing.assert_array_equal(array, values)
    np.asarray(x)[1] = 0
    assert not x[1].any()


def test_pytorchs_older_constructors_share_an_array_of_their_type():
    array = grid()
    made = [aakaar.Tensor(array), aakaar.FloatTensor(array), aakaar.ones(1).new(array)]
    converted = [aakaar.DoubleTensor(array), aakaar.as_tensor(array, aakaar.float64)]
    array[0, 0] = 7
    assert [x[0, 0].item() for x in (*made, *converted)] == [7, 7, 7, 0, 0]


def test_copies_stay_copies():
    array, weight = grid(), aakaar.ones(2, requires_grad=True)
    x, half = aakaar.tensor(array), aakaar.ones(2, dtype=aakaar.bfloat16)
    for each in (array, x.to_numpy(), np.array(x), np.asarray(x, np.float64), x[::-1].numpy()):
        each[...] = -1
    weight.numpy()[:] = half.numpy()[:] = 5
    assert_equal(x, grid())
    assert weight.tolist() == half.tolist() == [1, 1]


def test_a_tensor_that_requires_grad_is_shared_where_pytorch_allows_it():
    weight = aakaar.zeros(3, requires_grad=True)
    weight.detach().numpy()[0] = 1
    weight.numpy(force=True)[1] = 2
    with aakaar.no_grad():
        weight.numpy()[2] = 3
    assert weight.tolist() == [1, 2, 3]


def test_a_copy_keeps_the_order_of_the_axes(torch):
    for layout in ("transposed", "permuted", "stepped"):
        array = LAYOUTS[layout](grid())
        assert aakaar.tensor(array).stride() == torch.tensor(array).stride()
        assert_equal(aakaar.tensor(array), array)


def test_arrays_that_pytorch_refuses_are_copied():
    record = np.ones(3, [("value", "f4"), ("flag", "u1")])
    for array in (grid()[::-1], grid().astype(">f4"), grid().astype(np.uint16), record["value"]):
        x, expected = aakaar.from_numpy(array), array.copy()
        array[...] = 9
        assert_equal(x, expected)
        with pytest.raises(BufferError, match=r"^from_dlpack: copy is False"):
            aakaar.from_dlpack(array, copy=False)


def test_imports_that_overlap_see_each_others_writes():
    array = np.zeros(6, np.float32)
    head, tail, again = (aakaar.from_numpy(part) for part in (array[:4], array[2:], array))
    del array
    head += 1
    tail += 10
    tail.copy_(head)
    assert again.tolist() == [1, 1, 1, 1, 11, 11]


def test_a_round_trip_is_an_alias_for_as_long_as_both_ends_live():
    x = aakaar.arange(6.0).reshape(2, 3)
    y = aakaar.from_numpy(x.numpy().T)
    y[0] = -1
    x[1, 2] = 9
    assert x.T.tolist() == y.tolist() == [[-1, -1], [1, 4], [2, 9]]
    del x
    start = kernels()
    y *= 2
    assert kernels() == start
    assert y.tolist() == [[-2, -2], [2, 8], [4, 18]]


def test_round_trips_in_a_loop_keep_no_earlier_one_alive():
    x, held = aakaar.zeros(1000), []
    for turns in (3, 17):
        for _ in range(turns):
            x = aakaar.from_numpy(x.numpy()).add_(1)
        held.append(in_use())
    assert (held[1], x[0].item()) == (held[0], 20)


def test_an_array_outlives_its_tensor():
    array = (aakaar.arange(300.0) + 1).numpy()
    others = [aakaar.zeros(300).realize() for _ in range(4)]
    np.testing.assert_array_equal(array, counting(300) + 1)
    assert not any(x.any() for x in others)


@pytest.mark.parametrize(
    "holder", [lambda a: a, lambda a: a[1:], lambda a: a.T[0], memoryview, lambda a: a.view("i4")]
)
def test_any_holder_of_any_base_keeps_a_tensor_shared(holder):
    base = grid()
    x, held = aakaar.from_numpy(base[1:][1:]), np.asarray(holder(base))
    del base
    earlier = x + 0
    held[...] = 0
    assert_equal(earlier, grid()[2:])
    assert (x + 0)[-1, 0].item() == 0


def test_the_memory_of_a_bytearray_or_a_file_is_shared(tmp_path):
    raw, mapped = bytearray(8), np.memmap(tmp_path / "data", np.uint8, "w+", shape=8)
    x, y = aakaar.from_numpy(np.frombuffer(raw, np.uint8)), aakaar.from_numpy(mapped)
    del mapped
    x += 1
    y += 2
    assert (bytes(raw), (tmp_path / "data").read_bytes()) == (b"\1" * 8, b"\2" * 8)
    with pytest.raises(BufferError):
        raw.clear()
    del raw
    start = kernels()
    x += 1
    assert (kernels(), x.tolist()) == (start, [2] * 8)


@pytest.mark.parametrize("is_held", [True, False])
def test_an_unaligned_array_is_shared(is_held):
    array = np.zeros(4 * 37 + 1, np.uint8)[1:].view(np.float32)
    x = aakaar.from_numpy(array)
    array[:] = counting(37)
    array = array if is_held else None
    x[aakaar.tensor([0, 36])] = 50
    x += 1
    assert_equal(x, [51, *range(2, 37), 51])
    assert array is None or array.tolist() == x.tolist()


def test_a_read_only_array_is_followed_and_never_written():
    base = np.ones(3, np.float32)
    x = aakaar.from_numpy(np.broadcast_to(base, 3))
    base[0] = 5
    assert ((x * 2).tolist(), x.numpy().flags.writeable) == ([10, 2, 2], False)
    x += 1
    assert (x.tolist(), base.tolist()) == ([6, 2, 2], [5, 1, 1])
    frozen = bytes(3)
    assert aakaar.from_numpy(np.frombuffer(frozen, np.uint8)).add_(1).tolist() == [1] * 3
    assert not any(frozen)


@pytest.mark.parametrize("overlap", [sliding_window_view, lambda a, n: np.broadcast_to(a, (n, 9))])
def test_an_array_whose_elements_overlap_is_read_by_its_strides(overlap):
    base = counting(9)
    x = aakaar.from_numpy(overlap(base, 3))
    base *= 2
    assert_equal(x + 0, overlap(base, 3))
    assert_equal(x[1:3, :2] + 0, overlap(base, 3)[1:3, :2])


def test_assigning_data_changes_which_array_a_tensor_shares():
    first, second = np.zeros(2, np.float32), np.ones(2, np.float32)
    x = aakaar.from_numpy(first)
    alias = x[:]
    x.data = aakaar.from_numpy(second)
    x += 1
    alias -= 1
    assert (first.tolist(), second.tolist()) == ([-1, -1], [2, 2])


def test_writes_by_index_reach_the_array():
    array, expected = grid(), grid()
    x, rows = aakaar.from_numpy(array[:, 1:8]), aakaar.tensor([4, 0, 4])
    x.index_add_(0, rows, aakaar.ones(3, 7))
    x[x > 50] = -1
    x.T[aakaar.tensor([1])] = aakaar.arange(6.0)
    part = expected[:, 1:8]
    np.add.at(part, [4, 0, 4], 1)
    part[part > 50] = -1
    part[:, 1] = range(6)
    np.testing.assert_array_equal(array, expected)


def test_a_failed_write_raises_at_once_and_changes_nothing():
    array, bad = grid(), aakaar.tensor([0, 6])
    x = aakaar.from_numpy(array)
    with pytest.raises(IndexError, match="index 6 is out of range"):
        x[bad] = 1
    with pytest.raises(IndexError, match="index 6 is out of range"):
        x[:2] = aakaar.ones(6, 10)[bad]
    np.testing.assert_array_equal(array, grid())
    x += 1
    np.testing.assert_array_equal(array, grid() + 1)


def test_tensors_that_hold_one_value_are_exposed_apart():
    source, model = nn.Linear(2, 2), nn.Linear(2, 2)
    model.load_state_dict(source.state_dict())
    before = source.weight.tolist()
    model.weight.detach().numpy()[:] = 0
    assert (source.weight.tolist(), model.weight.tolist()) == (before, [[0, 0], [0, 0]])


def test_gradients_use_the_values_that_the_forward_pass_read():
    array = grid(2, 3)
    x = aakaar.from_numpy(array).requires_grad_()
    loss = (x[1] * x[1]).sum() + (x.T * x.T)[0].sum() + x[aakaar.tensor([0])].sum()
    array[:] = 100
    loss.backward()
    assert x.grad.tolist() == [[1, 1, 1], [12, 8, 10]]


def test_a_gradient_flows_through_a_write_to_an_array():
    array, w = np.ones(4, np.float32), aakaar.tensor([2.0, 3.0], requires_grad=True)
    out = aakaar.from_numpy(array)
    out[1:3] = w * w
    out[2:].mul_(w)
    assert array.tolist() == [1, 4, 18, 3]
    out.sum().backward()
    assert w.grad.tolist() == [4 + 9, 12 + 1]


def test_higher_derivatives_go_through_views_of_an_array():
    array = grid(2, 3)
    x = aakaar.from_numpy(array).requires_grad_()
    [slope] = aakaar.autograd.grad((x.T[1:] ** 3).sum(), x, create_graph=True)
    array[:] = 100
    slope.sum().backward()
    assert x.grad.tolist() == [[0, 6, 12], [0, 24, 30]]


def test_a_custom_function_that_writes_to_a_shared_input_must_say_so():
    class Doubling(aakaar.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.held = x.numpy()
            return x.mul_(2).clone()

    with pytest.raises(RuntimeError, match="changed input 0 in place"):
        Doubling.apply(aakaar.ones(2, requires_grad=True) * 3)


def test_a_custom_kernel_reads_and_writes_arrays():
    @aakaar.kernel
    def shifted(x: ol.ptr, out: ol.ptr):
        i = ol.get_global_id()
        out[i] = x[i] + 1

    source, target = grid(1, 4)[0], np.zeros(8, np.float32)
    shifted(aakaar.from_numpy(source), aakaar.from_numpy(target[::2]))
    assert target.tolist() == [1, 0, 2, 0, 3, 0, 4, 0]


def test_a_custom_function_may_hand_its_input_to_numpy():
    class Square(aakaar.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = 2 * x.detach().numpy()
            return aakaar.from_numpy(x.detach().numpy() ** 2)

        @staticmethod
        def backward(ctx, grad):
            return aakaar.from_numpy(grad.numpy() * ctx.slope)

    x = aakaar.tensor([1.0, 2.0], requires_grad=True)
    Square.apply(x * 3).sum().backward()
    assert x.grad.tolist() == [18, 36]


class Exponential(aakaar.autograd.Function):
    @staticmethod
    def forward(x):
        y = aakaar.zeros_like(x)
        np.exp(x.numpy(), out=y.numpy())
        return y

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(output)

    @staticmethod
    def backward(ctx, grad):
        slope = aakaar.zeros_like(grad)
        np.from_dlpack(slope, copy=False)[:] = ctx.saved_tensors[0].detach().numpy()
        return grad * slope


def test_numpy_fills_a_tensor_inside_a_transform_too():
    x = aakaar.tensor([0.0, 1.0], requires_grad=True)
    assert_close(aakaar.grad(lambda x: Exponential.apply(x).sum())(x), np.exp([0, 1]))
    [grad] = aakaar.autograd.grad(Exponential.apply(x).sum(), x, create_graph=True)
    assert_close(grad, np.exp([0, 1]))

    def masked(row):
        mask = aakaar.zeros(2)
        mask.numpy()[0] = 3
        return row * mask

    assert aakaar.vmap(masked)(aakaar.ones(2, 2)).tolist() == [[3, 0], [3, 0]]


def test_grad_refuses_a_write_to_its_input_while_numpy_holds_that():
    def changing(x):
        array = x.detach().numpy()
        x.detach().add_(1)
        return x.sum() * float(array[0])

    with pytest.raises(RuntimeError, match="changes in place an input"):
        aakaar.grad(changing)(aakaar.ones(2))


def test_transforms_read_shared_tensors_and_vmap_writes_through():
    array = grid(2000, 10)
    table, rows = aakaar.from_numpy(array), aakaar.tensor([[3], [7]])
    assert_equal(aakaar.vmap(lambda row: table[row])(rows), array[[[3], [7]]])
    assert_equal(aakaar.grad(lambda x: (x * x).sum())(table[1]), 2 * array[1])
    aakaar.vmap(lambda row: row.neg_())(table[:2])
    np.testing.assert_array_equal(array[:2], -grid(2, 10))
    with pytest.raises(RuntimeError, match="into a tensor that they all share"):
        aakaar.vmap(lambda row: table[0].copy_(row))(aakaar.ones(3, 10))


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1:, ::2]])
def test_a_differentiated_function_sees_a_write_to_the_array_of_its_input(part):
    array = grid(3, 4)
    x = aakaar.from_numpy(array)[part]

    def refilling(x):
        before = (3 * x).sum()
        array[:] += 10
        return before + (x * x).sum()

    assert_equal(aakaar.grad(refilling)(x), 3 + 2 * (grid(3, 4) + 10)[part])
    _, slope = aakaar.jvp(refilling, (x,), (aakaar.ones_like(x),))
    assert slope.item() == (3 + 2 * (grid(3, 4) + 20)[part]).sum()


def test_transforms_of_a_shared_input_nest_and_replay():
    array = grid(1, 4)[0]
    x = aakaar.from_numpy(array)
    slope = aakaar.grad(lambda x: (x[1:] ** 3).sum())
    curvature = aakaar.jit(aakaar.grad(lambda x: slope(x).sum()), strict=True)
    squares = aakaar.jit(aakaar.vmap(aakaar.square), strict=True)
    for _ in range(4):
        assert_equal(curvature(x), 6 * array * [0, 1, 1, 1], "float32")
        assert_equal(squares(x), array**2)
        array += 1
    x.requires_grad_()
    slope(x).sum().backward()
    assert_equal(x.grad, 6 * array * [0, 1, 1, 1], "float32")


@pytest.mark.parametrize("is_held", [False, True])
def test_vmap_refuses_a_write_to_the_array_of_a_batch_only_if_it_changes_the_batch(is_held):
    table = aakaar.tensor([[np.nan, 1.0], [2.0, 3.0], [4.0, 5.0]])
    held = table.numpy() if is_held else None

    def writing(row, number):
        (held if is_held else table.numpy())[number] = 7
        return row * 2

    assert_equal(aakaar.vmap(writing)(table[:2], number=2), [[np.nan, 2], [4, 6]])
    with pytest.raises(RuntimeError, match="shares with another tensor or array"):
        aakaar.vmap(writing)(table[:2], number=1)


def test_vmap_refuses_a_write_to_one_of_two_imports_only_if_they_overlap():
    array = grid(3, 2)
    adding = aakaar.vmap(lambda a, b: a.add_(1) * b)
    with pytest.raises(RuntimeError, match="shares with another"):
        adding(aakaar.from_numpy(array), aakaar.from_numpy(array))
    assert adding(*map(aakaar.from_numpy, array.T)).tolist() == [1, 9, 25]


def train(model, optimizer, labels=(0, 1)):
    optimizer.zero_grad()
    F.cross_entropy(model(aakaar.tensor(grid(2, 3))), aakaar.tensor(labels)).backward()
    optimizer.step()


def test_a_step_updates_two_imports_of_one_array_in_turn():
    array = np.array([8], np.float32)
    parameters = [nn.Parameter(aakaar.from_numpy(array)) for _ in range(2)]
    for parameter in parameters:
        parameter.grad = aakaar.zeros(1)
    aakaar.optim.SGD(parameters, lr=1, weight_decay=0.5).step()
    assert array.tolist() == [2]


def twins():
    first, second = nn.Linear(3, 2), nn.Linear(3, 2)
    second.load_state_dict(first.state_dict())
    return first, second


@pytest.mark.parametrize("kind", [aakaar.optim.Adam, lambda x: aakaar.optim.SGD(x, 0.1, 0.9)])
def test_a_step_shows_in_a_parameters_array_and_a_write_to_that_in_the_next_step(kind):
    model, plain = twins()
    array = model.weight.detach().numpy()
    optimizers = [kind(each.parameters()) for each in (model, plain)]
    for _ in range(3):
        train(model, optimizers[0])
        seen = array.copy()
        train(plain, optimizers[1])
        assert_close(plain.weight, seen)
        array *= 0.5
        plain.weight.data.mul_(0.5)
    model.load_state_dict({"weight": aakaar.ones(2, 3), "bias": aakaar.ones(2)})
    assert (array == 1).all()


def test_parameters_in_one_array_each_take_their_step():
    array = np.zeros((2, 3), np.float32)
    parts = [array[:, 0], array[:, 1], array[:, 1]]
    parameters = [nn.Parameter(aakaar.from_numpy(part)) for part in parts]
    sum((n + 1) * p.sum() for n, p in enumerate(parameters)).backward()
    aakaar.optim.SGD(parameters, 1).step()
    assert array.tolist() == [[-1, -5, 0]] * 2


def test_a_failed_step_leaves_a_parameters_array_and_the_state_as_they_were():
    model, _ = twins()
    array, optimizer = model.weight.detach().numpy(), aakaar.optim.Adam(model.parameters())
    before = pickle.dumps((array, model.bias.tolist()))
    with pytest.raises(IndexError, match="label 5"):
        train(model, optimizer, labels=(0, 5))
    assert pickle.dumps((array, model.bias.tolist())) == before
    assert not optimizer.state
    array[:] = 0
    assert not model.weight.any()


def test_filters_that_were_prepared_follow_their_array():
    image, weight = aakaar.ones(1, 16, 6, 6), aakaar.ones(64, 16, 3, 3).realize()
    for value in (1, 2, 3):
        assert_close(F.conv2d(image, weight), np.full((1, 64, 4, 4), 144 * value))
        weight.numpy()[:] += 1


def test_an_array_that_nobody_holds_is_taken_over_without_a_copy():
    array = grid(512, 512)
    where, start = address(array), in_use()
    x = aakaar.from_numpy(array)
    del array
    x += 1
    assert address(x.numpy()) == where
    assert in_use() == start + x.nbytes
    del x
    assert in_use() == start


def test_an_array_that_is_weakly_held_is_let_go_and_not_overwritten():
    cache = weakref.WeakValueDictionary()
    result = (aakaar.from_numpy(cache.setdefault("batch", grid())) * 2).realize()
    assert not cache
    assert_equal(result, grid() * 2)


def test_a_tensor_that_numpy_has_let_go_of_is_lazy_in_the_same_memory():
    x = aakaar.zeros(1000).realize()
    where, start = address(x.numpy()), kernels()
    x += 1
    assert kernels() == start
    assert address(x.numpy()) == where


def cost(work):
    """The most memory that `work` took at once, with the bytes that its kernels moved."""
    start, peak, moved = in_use(), pool.peak_bytes, aakaar.stats().bytes_moved
    pool.peak_bytes = start
    try:
        work()
        return pool.peak_bytes - start + aakaar.stats().bytes_moved - moved
    finally:
        pool.peak_bytes = max(peak, pool.peak_bytes)


@pytest.mark.parametrize("layout", ["dense", "columns", "transposed"])
def test_a_batch_of_a_held_dataset_costs_the_batch(layout):
    array = LAYOUTS[layout](grid(1000, 1000))
    data, rows = aakaar.from_numpy(array), aakaar.tensor([5, 998, 5])
    loader = aakaar.utils.data.DataLoader(aakaar.utils.data.TensorDataset(data), 3)
    draws = {
        lambda: data[7:10] + 0: [7, 8, 9],
        lambda: data[::400] + 0: [0, 400, 800],
        lambda: data[rows]: [5, 998, 5],
        lambda: data.index_select(0, rows): [5, 998, 5],
        lambda: F.embedding(rows, data): [5, 998, 5],
        lambda: aakaar.stack([data[n] for n in (3, 1, 2)]): [3, 1, 2],
        lambda: next(iter(loader))[0]: [0, 1, 2],
    }
    for draw, picked in draws.items():
        assert cost(lambda draw=draw: draw().realize()) < array.nbytes / 20
        batch, expected = draw(), array[picked]
        array += 1
        assert_equal(batch, expected)


def test_a_write_to_part_of_a_held_dataset_costs_the_part():
    array, expected = grid(1000, 1000), grid(1000, 1000)
    data = aakaar.from_numpy(array)

    def write():
        data[3:5] += 1
        data[:, 7] = 2
        data[aakaar.tensor([9, 11])] = aakaar.ones(1000)

    assert cost(write) < array.nbytes / 20
    expected[3:5] += 1
    expected[:, 7] = 2
    expected[[9, 11]] = 1
    np.testing.assert_array_equal(array, expected)


def test_the_uses_of_an_unchanged_array_share_one_copy_of_it():
    array = grid(200, 200)
    x, start = aakaar.from_numpy(array), in_use()
    uses = [x * n for n in range(5)]
    assert in_use() - start < 1.5 * array.nbytes
    array[-1, -1] = -1
    assert [y[-1, -1].item() for y in (uses[1], x * 1)] == [39999, -1]


def test_exporting_rows_between_pending_reads_copies_the_tensor_once():
    data, results = aakaar.tensor(grid(1000, 1000)), []

    def loop():
        for n in range(8):
            results.append(data[n] * 2)
            data[n].numpy()[:] = 0

    assert cost(loop) < 1.5 * data.nbytes
    assert_equal(aakaar.stack(results), grid(8, 1000) * 2)


def test_exporting_rows_between_reads_and_writes_copies_the_tensor_once():
    data, expected = aakaar.tensor(grid(1000, 1000)), grid(1000, 1000)
    places = set()
    for n in range(6):
        doubled = data[n] * 2
        places.add(address(data[0].numpy()))
        data[n + 1] += doubled
        expected[n + 1] += 2 * expected[n]
    assert len(places) == 1
    assert_equal(data, expected)


def test_a_write_that_reads_its_own_tensor_is_right_as_that_becomes_lazy_again():
    data, expected = aakaar.tensor(grid(16, 1 << 14)), grid(16, 1 << 14)
    before = data + 0
    data.numpy()
    for n in range(8):
        data[aakaar.tensor([n + 1, n])] = data[n : n + 2]
        expected[[n + 1, n]] = expected[n : n + 2].copy()
    assert_equal(data, expected)
    assert_equal(before, grid(16, 1 << 14))


def on_four_threads(work, items):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(work, items))
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("exporters", [0, 2])
def test_threads_that_write_to_their_own_rows_lose_nothing(exporters):
    totals = aakaar.zeros(4, 8)

    def count(row):
        for n in range(150):
            if row < exporters:
                totals[row].numpy()[n % 8] += 1
            else:
                totals[row, n % 8] += 1

    on_four_threads(count, range(4))
    assert totals.sum(1).tolist() == [150] * 4


def test_threads_add_all_their_gradients_to_one_leaf():
    weight = aakaar.ones(2, requires_grad=True)
    on_four_threads(lambda _: (weight * 2).sum().backward(), range(200))
    assert weight.grad.tolist() == [400, 400]


IN_PLACE = ["add", "sub", "mul", "floordiv", "mod", "pow", "matmul"]
IN_PLACE += ["and", "or", "xor", "lshift", "rshift"]


@pytest.mark.parametrize("name", IN_PLACE)
def test_an_array_refuses_a_tensor_in_place_and_takes_it_otherwise(name):
    array, x = np.full((2, 2), 5), aakaar.full((2, 2), 2)
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"i{name}")
    for _ in range(2):
        with pytest.raises(TypeError, match="cannot update a NumPy array"):
            in_place(array, x)
        for function in (operator.lt, plain, plain):
            assert_equal(function(array, x), function(array, x.numpy()))
    assert (array == 5).all()


def test_what_pytorch_lets_an_array_do_with_a_tensor_still_works():
    array = quotient = np.full(2, 6.0)
    x, total = aakaar.full((2,), 2.0), np.float32(1)
    np.add(array, x, out=array)
    quotient /= x
    total += x
    x += array
    assert [y.tolist() for y in (array, quotient, total, x)] == [[8, 8], [4, 4], [3, 3], [10, 10]]


def test_threads_that_export_a_pending_tensor_together_get_the_same_memory():
    for _ in range(20):
        x, arrays = aakaar.zeros(1 << 20) + 1, []
        on_four_threads(lambda _, x=x, arrays=arrays: arrays.append(x.numpy()), range(4))
        assert len({array.ctypes.data for array in arrays}) == 1
