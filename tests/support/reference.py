"""Move values between NumPy and aakaar, and compare results with NumPy references.

Dtypes are named by string, because NumPy has no bfloat16. Floating references are float64 arrays
whose values the named dtype holds exactly. Every tensor comes from `make` or `create`, so setting
`DEVICE` reruns a test on another device.
"""

import numpy as np

import aakaar

DEVICE = "cpu"

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
INTEGERS = ("uint8", "int8", "int16", "int32", "int64")
NUMBERS = (*FLOATS, *INTEGERS)
DTYPES = (*NUMBERS, "bool")

INF, NAN = float("inf"), float("nan")

# One unit in the last place for the half types, which round once; a few for the others.
TOLERANCE = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 1e-6, "float64": 1e-14}


def make(values, dtype="float32", requires_grad=False):
    """A tensor that holds a copy of `values`."""
    array = np.array(rounded(values, dtype), dtype="float32" if dtype == "bfloat16" else dtype)
    return create(aakaar.tensor, array, dtype=getattr(aakaar, dtype), requires_grad=requires_grad)


def create(factory, *args, **kwargs):
    """Call a creation function or a layer's constructor on the device under test."""
    return factory(*args, device=DEVICE, **kwargs)


def read(tensor):
    """The tensor's values as a new array; bfloat16 comes back as float32."""
    tensor = tensor.detach()
    if isinstance(tensor, aakaar.Tensor):
        return tensor.to_numpy()
    return np.array((tensor.float() if dtype_of(tensor) == "bfloat16" else tensor).numpy())


def dtype_of(tensor):
    """The name of the dtype, for aakaar's tensors and for PyTorch's."""
    return str(tensor.dtype).rpartition(".")[2]


def rounded(values, dtype):
    """`values` as `dtype` stores them: floats round to nearest even, integers wrap."""
    if dtype not in FLOATS:
        return np.asarray(values).astype(dtype)
    with np.errstate(over="ignore"):
        narrow = np.asarray(values, np.float64).astype("float32" if dtype == "bfloat16" else dtype)
    if dtype == "bfloat16":
        bits = narrow.view(np.uint32).astype(np.uint64)
        bits = (bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000
        narrow = np.where(np.isnan(narrow), narrow, bits.astype(np.uint32).view(np.float32))
    return narrow.astype(np.float64)


def sample(shape, dtype="float32", seed=0, low=None, high=None):
    """Repeatable values: floats in [-3, 3) and integers in [-100, 100) unless told otherwise."""
    generator = np.random.default_rng(seed)
    if dtype == "bool":
        return np.asarray(generator.random(shape) < 0.5)
    reach = 3 if dtype in FLOATS else 100
    low = (0 if dtype == "uint8" else -reach) if low is None else low
    high = reach if high is None else high
    draw = generator.uniform if dtype in FLOATS else generator.integers
    return rounded(draw(low, high, shape), dtype)


def counting(*shape):
    """0, 1, 2, ... in the given shape, so that every element shows where it came from."""
    return np.arange(float(np.prod(shape))).reshape(shape)


def _checked(tensor, expected, dtype):
    actual, expected = read(tensor), np.asarray(expected)
    assert tuple(tensor.shape) == actual.shape == expected.shape
    if dtype is not None:
        assert dtype_of(tensor) == dtype
    return actual, expected


def assert_equal(tensor, expected, dtype=None):
    """The same shape and values (NaN equals NaN), and the named dtype if there is one."""
    np.testing.assert_array_equal(*_checked(tensor, expected, dtype))


def assert_close(tensor, expected, dtype=None, rtol=None, atol=None):
    """As `assert_equal`, to the dtype's tolerance; pass `atol=0` for a purely relative bound."""
    actual, expected = _checked(tensor, expected, dtype)
    rtol = TOLERANCE[dtype_of(tensor)] if rtol is None else rtol
    atol = rtol if atol is None else atol
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=rtol, atol=atol)


def log_softmax(values, axis=-1):
    shifted = values - values.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(values, axis=-1):
    return np.exp(log_softmax(values, axis))


def layer_norm(values, axes=-1, eps=1e-5):
    centered = values - values.mean(axes, keepdims=True)
    return centered / np.sqrt(values.var(axes, keepdims=True) + eps)
