import numpy as np
import pytest

from aakaar.ir import dtypes
from aakaar.ir.arrays import from_storage, storage_type, to_storage

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=repr)
@pytest.mark.parametrize("values", [1, [], [[0, 1], [1, 0]]], ids=str)
def test_storage_round_trips(dtype, values):
    stored = to_storage(np.array(values), dtype)
    assert isinstance(stored, np.ndarray)
    assert stored.dtype == storage_type(dtype)
    assert stored.itemsize == dtype.itemsize
    assert from_storage(stored, dtype).tolist() == values


def test_bfloat16_rounds_ties_to_even():
    bits = np.array([0x3F808000, 0x3F818000, 0x3F808001, 0x3F817FFF, 0x7F7FFFFF], np.uint32)
    stored = to_storage(bits.view(np.float32), dtypes.bfloat16)
    assert stored.tolist() == [0x3F80, 0x3F82, 0x3F81, 0x3F81, 0x7F80]


def test_bfloat16_keeps_every_nan():
    nans = np.array([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF, 0x7FC00000], np.uint32).view(np.float32)
    assert np.isnan(from_storage(to_storage(nans, dtypes.bfloat16), dtypes.bfloat16)).all()


def test_uint16_numbers_are_not_mistaken_for_bfloat16_bits():
    assert to_storage(np.array([1], np.uint16), dtypes.bfloat16).tolist() == [0x3F80]


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16, dtypes.float32], ids=repr)
def test_overflow_is_silent(dtype):
    stored = to_storage(np.array([1e300, -1e300]), dtype)
    assert from_storage(stored, dtype).tolist() == [np.inf, -np.inf]


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=repr)
def test_half_types_round_as_in_pytorch(torch, dtype):
    values = np.random.default_rng(0).integers(0, 2**32, 50_000, np.uint32).view(np.float32)
    expected = torch.from_numpy(values).to(getattr(torch, dtype.name)).float().numpy()
    np.testing.assert_array_equal(from_storage(to_storage(values, dtype), dtype), expected)
