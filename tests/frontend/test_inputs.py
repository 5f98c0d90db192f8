"""Data as people pass it gives the right tensor, or an error that names the cause."""

import array
import collections
import enum
import fractions
import operator

import numpy as np
import pytest

import aakaar
from support.reference import assert_close, assert_equal, counting, create, dtype_of, make

GRID = counting(3, 4)


def read_only(values):
    values.flags.writeable = False
    return values


def field_of_packed_records(values):
    records = np.zeros(values.shape, [("tag", "i1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "read_only": read_only,
    "big_endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "all_four": lambda a: read_only(a[::-1].astype(a.dtype.newbyteorder(">"), order="F")[::-1]),
    "unaligned": field_of_packed_records,
    "nothing_masked": np.ma.masked_invalid,
}


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int16", "int64"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_is_read_in_any_layout(layout, dtype):
    for factory in (aakaar.as_tensor, aakaar.from_numpy, aakaar.from_dlpack, aakaar.tensor):
        given = LAYOUTS[layout](GRID.astype(dtype))
        assert_equal(create(factory, given).add_(1), GRID + 1, dtype)
    assert_equal(create(aakaar.tensor, given, dtype=aakaar.bfloat16), GRID, "bfloat16")
    np.testing.assert_array_equal(given, GRID)


@pytest.mark.parametrize(
    ("given", "held", "top"),
    [("uint16", "int32", 2**16 - 1), ("uint32", "int64", 2**32 - 1), (">u8", "int64", 2**63 - 1)],
)
def test_unsigned_integers_widen(given, held, top):
    assert_equal(create(aakaar.from_numpy, np.array([0, top], given)), [0, top], held)
    assert_equal(make([5, 6, 7])[np.array([2, 0], given)], [7, 5])


def test_any_byte_but_zero_is_true():
    flags = create(aakaar.tensor, np.array([0, 2, 255] * 20, np.uint8).view(bool))
    assert (flags.sum().item(), (~flags).sum().item()) == (40, 20)
    assert (flags == create(aakaar.tensor, [False, True, True] * 20)).all()


MIXTURES = [
    "[np.float32(1.5), 2.0]",
    "[1.5, np.float64(0.1)]",
    "[np.float16(1.5), 2]",
    "[np.int8(1), 2.5]",
    "[[np.int8(1)], [np.uint8(200)]]",
    "[np.int32(1), np.float32(2.5)]",
    "[np.bool_(True), True]",
    "[t.tensor(1), 2.5]",
    "[t.tensor(1.5, dtype=t.bfloat16)] * 2",
    "[2**70, 1.0]",
    "[2**62 + 1, True]",
    "range(3)",
    "bytearray(b'ab')",
    "array.array('d', [1, 2])",
    "collections.deque([1.0, 2])",
    "[enum.IntEnum('Label', 'cat dog').dog]",
    "[[], []]",
]


@pytest.mark.parametrize("source", MIXTURES)
def test_a_mixture_gets_pytorchs_type(torch, source):
    names = {"np": np, "array": array, "collections": collections, "enum": enum}
    expected = torch.tensor(eval(source, names | {"t": torch}))
    actual = create(aakaar.tensor, eval(source, names | {"t": aakaar}))
    assert (actual.tolist(), dtype_of(actual)) == (expected.tolist(), dtype_of(expected))


@pytest.mark.parametrize(
    ("data", "dtype", "expected"),
    [
        ([2**62 + 1, 2.0], "int64", [2**62 + 1, 2]),
        ([2**70], "float64", [2.0**70]),
        ([fractions.Fraction(1, 4)], "float32", [0.25]),
        (np.array([1, 2.5], object), "float64", [1, 2.5]),
        (np.array([0.5], np.longdouble), "float32", [0.5]),
        (np.array([2**64 - 1], np.uint64), "float64", [2.0**64]),
    ],
)
def test_unusual_numbers_convert_to_the_type_that_is_asked_for(data, dtype, expected):
    assert create(aakaar.tensor, data, dtype=getattr(aakaar, dtype)).tolist() == expected


def holding_itself():
    data = []
    data += [data, data]
    return data


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("data", "error", "message"),
    [
        ([[1, 2], [3]], ValueError, r"data\[0\] has the shape \(2,\), but data\[1\] has \(1,\)"),
        ([[[1], [2]], [[3], 4]], ValueError, r"data\[1\]\[1\] has \(\)"),
        ([GRID, GRID.T], ValueError, r"\(3, 4\), but data\[1\] has \(4, 3\)"),
        (np.array([[1], [2, 3]], object), ValueError, "different lengths"),
        (holding_itself(), ValueError, "nested more than 64 deep"),
        ("1.5", TypeError, "strings, such as '1.5'"),
        ([[1, "n/a"]], TypeError, "strings, such as 'n/a'"),
        (np.array(["1"]), TypeError, "strings"),
        ([1, None], TypeError, "cannot hold None"),
        ([1j], TypeError, "complex"),
        (np.zeros(1, "datetime64[D]"), TypeError, "datetime64"),
        (iter([1]), TypeError, "make a list of it"),
        ({"a": 1}, TypeError, r"make a list of its values\(\)"),
        ([1, 2**63], RuntimeError, "9223372036854775808 cannot be stored as int64"),
        (np.array([2**63], np.uint64), RuntimeError, "cannot be stored as int64"),
        (np.ma.masked_equal(GRID, 2), ValueError, "1 of the array's elements are masked"),
        ([np.ma.masked, 1.0], ValueError, "masked"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_a_tensor_is_named(data, error, message):
    with pytest.raises(error, match=f"^tensor: .*{message}"):
        aakaar.tensor(data)


ARITHMETIC = "add sub mul truediv floordiv mod pow lt le gt ge eq ne"
BITWISE = "and_ or_ xor lshift rshift"


def assert_works_on_either_side(name, other, dtype):
    function, values = getattr(operator, name), np.array([[1, 2], [3, 5]], dtype)
    x, plain = make(values, dtype), np.asarray(other).astype(dtype)
    for actual, expected in [
        (function(x, other), function(values, plain)),
        (function(other, x), function(plain, values)),
    ]:
        assert isinstance(actual, aakaar.Tensor)
        assert_close(actual, expected, expected.dtype.name, rtol=1e-6)


@pytest.mark.parametrize("name", ARITHMETIC.split() + BITWISE.split())
def test_a_numpy_scalar_on_either_side_acts_as_a_python_number(name):
    is_bitwise = name in BITWISE.split()
    for kind in (np.int64, np.uint8) if is_bitwise else (np.float64, np.float16, np.int64):
        assert_works_on_either_side(name, kind(2), "int32" if is_bitwise else "float32")


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", [*ARITHMETIC.split(), *BITWISE.split(), "matmul"])
def test_a_numpy_array_on_either_side_acts_as_a_tensor(name):
    dtype = "int32" if name in BITWISE.split() else "float32"
    other = LAYOUTS["all_four"](np.array([[2, 2], [1, 4]], dtype))
    assert_works_on_either_side(name, other, dtype)


@pytest.mark.cpu_only
def test_an_array_is_read_when_the_op_is_written():
    x, other = make([1, 2]), np.ones(2, np.float32)
    results = [x + other, other + x]
    x += other
    other[:] = 100
    assert [y.tolist() for y in [*results, x]] == [[2, 3]] * 3


@pytest.mark.parametrize("other", ["2", [1, 2], None, np.str_("2"), np.array(["2"]), 1j], ids=repr)
def test_an_operand_that_is_not_a_number_is_refused(other):
    with pytest.raises(TypeError):
        make([1, 2]) + other
    with pytest.raises(TypeError):
        other - make([1, 2])


def test_a_long_double_acts_as_a_python_float():
    assert (make([1, 2]) * np.longdouble(1.5)).tolist() == [1.5, 3]


@pytest.mark.parametrize("function", [aakaar.exp, lambda x: aakaar.add(make([1]), x)])
def test_a_tensor_of_pytorchs_is_told_from_ours(function, torch):
    with pytest.raises(TypeError, match=r"expected a Tensor.*, not torch\.Tensor"):
        function(torch.ones(1))
