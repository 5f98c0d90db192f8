"""Programs that between them take every schedule and every kind of instruction."""

import numpy as np

import aakaar
import aakaar.language as ol
from support.reference import make, sample, softmax

A, B = sample((37, 45)), sample((45, 29), seed=1)
DEEP, WIDE = sample((13, 1030), "int8", low=-4, high=5), sample((1030, 53), "int8", 1, -4, 5)
WHOLE = sample((37, 45), "int32")
IMAGE, FILTERS = (sample(s, "int8", 2, -4, 5) for s in ((2, 17, 9, 8), (48, 17, 3, 3)))
FILTERS[20:][FILTERS[20:] == 0] = 1  # so that channels are made directly, by Winograd, or both ways
ROWS = np.array([3, 0, 3, 36, 7])


def written(x):
    x[1::2, 3:] = 7
    return x


def functions(library, x):
    size = abs(x) + 1
    return library.exp(x) + library.log(size) * library.tanh(x) + library.sin(x) * size**1.5


def added_at_rows():
    result = A.copy()
    np.add.at(result, ROWS, A[:5])
    return result


def convolved(stride):
    return aakaar.nn.functional.conv2d(make(IMAGE), make(FILTERS), stride=stride)


def correlated():
    windows = np.lib.stride_tricks.sliding_window_view(IMAGE.astype(float), (3, 3), (2, 3))
    return np.einsum("ncyxij,ocij->noyx", windows, FILTERS)


def filters_gradient(filters, groups):
    """Of half the sum of the squares of a strided convolution."""
    filters = make(filters, requires_grad=True)
    result = aakaar.nn.functional.conv2d(make(IMAGE), filters, stride=2, groups=groups)
    result.backward(result.detach())
    return filters.grad


def filters_gradient_in_numpy(filters, groups):
    windows = np.lib.stride_tricks.sliding_window_view(IMAGE.astype(float), (3, 3), (2, 3))
    windows = windows[:, :, ::2, ::2].reshape(2, groups, -1, 4, 3, 3, 3)
    result = np.einsum(
        "ngcyxij,gocij->ngoyx", windows, filters.reshape(groups, -1, *filters.shape[1:])
    )
    return np.einsum("ngcyxij,ngoyx->gocij", windows, result).reshape(filters.shape)


def attention_gradient():
    value = make(A, requires_grad=True)
    attend = aakaar.nn.functional.scaled_dot_product_attention
    attend(make(A), make(A), value, scale=1 / 45).sum().backward()
    return value.grad


@aakaar.kernel
def _mirror_rows(x: ol.ptr, mirrored: ol.ptr, sums: ol.ptr):
    row, column, width = ol.get_bid_x(), ol.get_tid_x(), ol.get_bdim_x()
    staged = ol.shared(width)
    staged[column] = x[ol.get_global_id()]
    ol.barrier()
    mirrored[ol.get_global_id()] = staged[width - 1 - column]
    if column % 3 == 0:
        ol.atomic_add(staged[column], sums, row)


def launched():
    mirrored, sums = make(np.zeros((37, 45))), make(np.zeros((37, 1)))
    _mirror_rows(make(A), mirrored, sums, grid=37, block=45)
    return mirrored + sums


# Each program, and NumPy's result.
FORMS = {
    "map": (lambda: functions(aakaar, make(A)), functions(np, A)),
    "float64": (lambda: functions(aakaar, make(A, "float64")), functions(np, A)),
    "rounding": (
        lambda: make(A).floor() + make(A).round() * make(A).fmod(0.5),
        np.floor(A) + np.round(A) * np.fmod(A, 0.5),
    ),
    "erf": (lambda: make(A, "float64").erf() + make(A).erf().neg() + make(A).cos(), np.cos(A)),
    "integers": (lambda: make(WHOLE, "int32") // 7 + make(WHOLE, "int8"), WHOLE // 7 + WHOLE),
    "halves": (
        lambda: make(WHOLE, "float16") * 2 + (make(WHOLE, "bfloat16") + 1).half(),
        WHOLE * 3 + 1,
    ),
    "strided": (lambda: make(A).t()[::2].maximum(make(0.5)), np.maximum(A.T[::2], 0.5)),
    "padded": (lambda: aakaar.nn.functional.pad(make(A), (2, 1)), np.pad(A, ((0, 0), (2, 1)))),
    "rows": (lambda: make(A).softmax(1), softmax(A)),
    "argmax": (lambda: make(A).argmax(1), A.argmax(1)),
    "columns": (lambda: make(A).mean(0), A.mean(0)),
    "scan": (lambda: make(A).cumsum(0), A.cumsum(0)),
    "contract": (lambda: (make(A) @ make(B)).relu(), np.maximum(A @ B, 0)),
    "contract_transposed": (lambda: make(A.T.copy()).t() @ make(B.T.copy()).t(), A @ B),
    "contract_deep": (
        lambda: make(DEEP, "float64") @ make(WIDE, "float64"),
        DEEP.astype(float) @ WIDE,
    ),
    "contract_swapped": (
        lambda: make(A[:9]) @ make(np.tile(A, (2, 1))).t(),
        A[:9] @ np.tile(A, (2, 1)).T,
    ),
    "windows": (lambda: convolved(stride=2), correlated()[..., ::2, ::2]),
    "winograd": (lambda: convolved(stride=1), correlated()),
    "direct_weight": (
        lambda: filters_gradient(FILTERS[:21], 1),
        filters_gradient_in_numpy(FILTERS[:21], 1),
    ),
    "depthwise": (
        lambda: filters_gradient(FILTERS[0, :, None], 17),
        filters_gradient_in_numpy(FILTERS[0, :, None], 17),
    ),
    "attention": (attention_gradient, softmax(A @ A.T / 45).T @ np.ones((37, 45))),
    "custom": (launched, A[:, ::-1] + A[:, ::3].sum(1, keepdims=True)),
    "update": (lambda: written(make(A)), written(A.copy())),
    "gather": (lambda: make(A)[make(ROWS, "int64")], A[ROWS]),
    "scatter": (
        lambda: make(A).scatter_add(0, make(ROWS, "int64")[:, None].expand(5, 45), make(A[:5])),
        added_at_rows(),
    ),
}
