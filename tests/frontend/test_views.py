"""Views, and the ops that copy elements into a new shape."""

import numpy as np
import pytest

import aakaar
from support.reference import DTYPES, assert_equal, counting, make, sample

# Each pair is an op on a (2, 3, 4) tensor and the same op in NumPy.
MOVEMENTS = {
    "reshape": (lambda x: x.reshape(4, -1), lambda a: a.reshape(4, 6)),
    "reshape_function": (lambda x: aakaar.reshape(x, (3, 8)), lambda a: a.reshape(3, 8)),
    "view": (lambda x: x.view(6, 2, 2), lambda a: a.reshape(6, 2, 2)),
    "flatten": (lambda x: x.flatten(), np.ravel),
    "flatten_from": (lambda x: aakaar.flatten(x, 1), lambda a: a.reshape(2, 12)),
    "flatten_range": (lambda x: x.flatten(0, -2), lambda a: a.reshape(6, 4)),
    "squeeze": (lambda x: x[:1, :, :1].squeeze(), lambda a: a[0, :, 0]),
    "squeeze_dim": (lambda x: x[:1, :, :1].squeeze(-1), lambda a: a[:1, :, 0]),
    "squeeze_wide_dim": (lambda x: x.squeeze(1), lambda a: a),
    "unsqueeze": (lambda x: x.unsqueeze(1), lambda a: a[:, None]),
    "unsqueeze_last": (lambda x: aakaar.unsqueeze(x, -1), lambda a: a[..., None]),
    "permute": (lambda x: x.permute(2, 0, -2), lambda a: a.transpose(2, 0, 1)),
    "transpose": (lambda x: aakaar.transpose(x, 0, -1), lambda a: a.swapaxes(0, 2)),
    "t": (lambda x: x[1].t(), lambda a: a[1].T),
    "t_of_vector": (lambda x: x[1, 2].t(), lambda a: a[1, 2]),
    "mT": (lambda x: x.mT, lambda a: a.mT),
    "expand": (lambda x: x[:, :1].expand(2, -1, 5, -1), lambda a: np.tile(a[:, :1], (2, 1, 5, 1))),
    "expand_as": (lambda x: x[0, 1].expand_as(x), lambda a: np.tile(a[0, 1], (2, 3, 1))),
    "broadcast_to": (lambda x: aakaar.broadcast_to(x[1], (3, 3, 4)), lambda a: a[[1, 1, 1]]),
    "narrow": (lambda x: x.narrow(2, 1, 2), lambda a: a[..., 1:3]),
    "narrow_from_end": (lambda x: x.narrow(-2, -2, 2), lambda a: a[:, 1:]),
    "select": (lambda x: x.select(1, -1), lambda a: a[:, -1]),
    "stepped": (lambda x: x[:, ::2, 1::2], lambda a: a[:, ::2, 1::2]),
    "contiguous": (lambda x: x.contiguous(), lambda a: a),
    "contiguous_of_view": (lambda x: x.mT.contiguous(), lambda a: a.mT),
    "clone": (lambda x: x.clone(), lambda a: a),
    "clone_of_transposed": (lambda x: x.mT.clone(), lambda a: a.mT),
    "flip": (lambda x: x.flip(1), lambda a: a[:, ::-1]),
    "flip_two": (lambda x: aakaar.flip(x, (0, -1)), lambda a: a[::-1, :, ::-1]),
    "reshape_that_copies": (lambda x: x.mT.reshape(3, 8), lambda a: a.mT.reshape(3, 8)),
    "reshape_of_slice": (lambda x: x[..., 1:3].reshape(6, 2), lambda a: a[..., 1:3].reshape(6, 2)),
    "reshape_of_steps": (lambda x: x[..., ::2].reshape(12), lambda a: a[..., ::2].reshape(12)),
    "split_of_permuted": (lambda x: x.mT.reshape(2, 2, 2, 3), lambda a: a.mT.reshape(2, 2, 2, 3)),
    "two_copying_reshapes": (
        lambda x: x.mT.reshape(3, 8).t().reshape(4, 6)[1:, ::2],
        lambda a: a.mT.reshape(3, 8).T.reshape(4, 6)[1:, ::2],
    ),
    "result_of_transposed": (lambda x: (x.mT * 2).reshape(-1), lambda a: (a.mT * 2).reshape(-1)),
    "view_of_transposed_result": (lambda x: (x.mT * 2).mT.view(-1), lambda a: (a * 2).ravel()),
}


@pytest.mark.parametrize("name", MOVEMENTS)
def test_elements_land_where_numpy_puts_them(name):
    function, reference = MOVEMENTS[name]
    a = counting(2, 3, 4)
    assert_equal(function(make(a)), reference(a))
    assert_equal(function(make(a) + 1) * 2, reference(a + 1) * 2)


@pytest.mark.parametrize("name", MOVEMENTS)
def test_strides_and_aliasing_are_pytorchs(torch, name):
    function, a = MOVEMENTS[name][0], counting(2, 3, 4)
    x = make(a)
    ours = function(x)
    t = torch.tensor(a)
    with pytest.MonkeyPatch.context() as patch:
        # The table spells some ops as functions, which here must be PyTorch's.
        patch.setitem(globals(), "aakaar", torch)
        theirs = function(t)
    assert ours.is_contiguous() == theirs.is_contiguous()
    assert tuple(ours.stride()) == theirs.stride()
    x.add_(100)
    t.add_(100)
    assert_equal(ours, theirs.numpy())


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_transposed_copy_keeps_any_dtype(dtype):
    a = sample((19, 37), dtype)
    assert_equal(make(a, dtype).t().contiguous(), a.T, dtype)


def test_zero_dim_and_empty_tensors_reshape():
    assert_equal(make(4).flatten(), [4])
    assert_equal(make([[4]]).reshape(()), 4)
    assert_equal(make(4).expand(2, 2), [[4, 4], [4, 4]])
    assert_equal(make(np.zeros((0, 6))).reshape(2, 0, 3), np.zeros((2, 0, 3)))


def test_stride_takes_a_dim():
    x = make(counting(2, 3, 4))
    assert (x.stride(0), x.stride(-1), x.mT.stride(2)) == (12, 1, 4)


@pytest.mark.parametrize("dim", [0, 1, -1])
def test_cat_joins_ragged_pieces(dim):
    shapes = [[3, 5, 19] for _ in range(4)]
    for shape, extent in zip(shapes, (1, 0, 17, 6), strict=True):
        shape[dim] = extent
    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_equal(aakaar.cat([make(a) for a in arrays], dim), np.concatenate(arrays, dim))


def test_cat_promotes_and_reads_views():
    x = make([[1, 2], [3, 4]], "int64")
    assert_equal(aakaar.cat((x.t(), make([[0.5, 0.25]]))), [[1, 3], [2, 4], [0.5, 0.25]], "float32")


def test_cat_takes_many_pieces():
    assert_equal(
        aakaar.cat([make([k, -k]) for k in range(70)]), np.outer(range(70), [1, -1]).ravel()
    )


def test_cat_of_one_tensor_is_a_copy():
    x = make([1, 2])
    aakaar.cat([x]).zero_()
    assert_equal(x, [1, 2])


@pytest.mark.parametrize(
    ("shape", "dim"), [((), 0), ((2, 5), 0), ((2, 5), 1), ((2, 5), -1)], ids=str
)
def test_stack_adds_an_axis(shape, dim):
    arrays = [sample(shape, seed=seed) for seed in range(3)]
    assert_equal(aakaar.stack([make(a) for a in arrays], dim=dim), np.stack(arrays, dim))
