"""DLPack, `__array__` and the CUDA array interface give the right values, and share no memory."""

import gc
import importlib.util
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from engine.harness import run_python

import aakaar
from aakaar.frontend import dlpack
from aakaar.utils.dlpack import to_dlpack
from emulator.harness import require
from support.reference import DTYPES, assert_equal, counting, dtype_of, make, read, sample

VIEWS = {
    "dense": lambda x: x,
    "transposed": lambda x: x.T,
    "strided": lambda x: x[1:, ::2],
    "one_element": lambda x: x[1, 2, ...],
    "empty": lambda x: x[:0],
}
STRIDED = VIEWS | {"reversed": lambda x: x[::-1, ::-2]}


class Producer:
    """Another library's array, from before DLPack had versions."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_type_and_view_goes_to_pytorch_and_back(torch, dtype):
    values = sample((3, 4), dtype)
    ours, theirs = make(values, dtype), torch.tensor(values).to(getattr(torch, dtype))
    for view in VIEWS.values():
        assert_equal(torch.from_dlpack(view(ours)), view(values), dtype)
        assert_equal(torch.from_dlpack(to_dlpack(view(ours))), view(values), dtype)
        for given in (view(theirs), torch.utils.dlpack.to_dlpack(view(theirs))):
            assert_equal(aakaar.from_dlpack(given), view(values), dtype)
        assert_equal(aakaar.tensor(view(theirs)), view(values), dtype)
    assert_equal(aakaar.from_dlpack(theirs[0].expand(2, 4)), [values[0]] * 2, dtype)


@pytest.mark.parametrize("view", STRIDED)
def test_numpy_reads_a_pending_view_from_any_device(view):
    x, expected = STRIDED[view](make(counting(3, 4)) + 1), STRIDED[view](counting(3, 4)) + 1
    for array in (np.from_dlpack(x, device="cpu"), np.asarray(x), x.numpy(force=True)):
        np.testing.assert_array_equal(array, expected.astype(np.float32), strict=True)


@pytest.mark.parametrize("view", STRIDED)
def test_an_old_producer_is_read_and_then_let_go(view, device):
    array = counting(3, 4).copy()
    expected, alive = STRIDED[view](array.copy()), weakref.ref(array)
    x = aakaar.from_dlpack(Producer(STRIDED[view](array)), device=device)
    del array
    assert (alive(), x.device) == (None, device)
    assert_equal(x, expected, "float64")


@pytest.mark.slow
@pytest.mark.cpu_only
def test_every_type_goes_to_jax_and_back():
    require(None if importlib.util.find_spec("jax") else "needs JAX: pip install jax")
    script = """
import jax.numpy as jnp, numpy as np
import aakaar
from support.reference import DTYPES, assert_equal, make, sample
for dtype in DTYPES:
    values = sample((3, 4), dtype)
    ours = make(values, dtype)
    theirs = jnp.from_dlpack(ours.T)
    ours.zero_().realize()
    assert theirs.dtype.name == dtype and theirs.tolist() == values.T.tolist()
    for back in (aakaar.from_dlpack(theirs), *map(aakaar.tensor, (theirs, np.array(theirs)))):
        assert_equal(back, values.T, dtype)
        back.zero_().realize()
    assert theirs.tolist() == values.T.tolist()
"""
    run_python(script, JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu")  # its threads would upset fork


@pytest.mark.cpu_only
def test_a_write_on_either_side_reaches_nothing_on_the_other(torch):
    source = torch.ones(3)
    x = aakaar.from_dlpack(source)
    pending, exports = x * 2, [torch.from_dlpack(x), np.from_dlpack(x), np.asarray(x)]
    for outside in (source, *exports):
        outside += 10
    assert (x.tolist(), pending.tolist()) == ([1] * 3, [2] * 3)
    x.zero_().realize()
    assert [outside.tolist() for outside in (source, *exports)] == [[11] * 3] * 4


def test_a_negation_that_pytorch_holds_as_a_flag_is_kept(torch):
    flagged = torch.tensor([1 + 2j]).conj().imag
    assert aakaar.tensor(flagged).tolist() == aakaar.from_dlpack(flagged).tolist() == [-2]


def test_sharing_is_refused():
    x = make([1])
    with pytest.raises(BufferError, match="never shares memory"):
        x.__dlpack__(copy=False)
    with pytest.raises(BufferError, match="never shares memory"):
        aakaar.from_dlpack(np.ones(1), copy=False)
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(x, copy=False)


@pytest.mark.cpu_only
def test_what_cannot_be_taken_is_named(torch):
    used = torch.ones(1).__dlpack__()
    torch.from_dlpack(used)
    for given, error, message in [
        (used, BufferError, "used already"),
        ([1], TypeError, "expected an object with __dlpack__, not list"),
        (torch.ones(1, dtype=torch.complex64), TypeError, "complex64"),
        (torch.ones(1, dtype=torch.float8_e5m2), TypeError, "of 8 bits"),
    ]:
        with pytest.raises(error, match=f"^from_dlpack: .*{message}"):
            aakaar.from_dlpack(given)
    with pytest.raises(BufferError, match="device type 10 is neither"):
        make([1]).__dlpack__(dl_device=(10, 0))


@pytest.mark.cpu_only
def test_a_tensor_on_the_cpu_has_no_cuda_interface():
    assert make([1]).__dlpack_device__() == (1, 0)
    assert not hasattr(make([1]), "__cuda_array_interface__")


def on_the_gpu(address, shape, element=np.float32, write=None):
    """Read, or first overwrite, device memory through the driver, as another library would."""
    from cuda.bindings import driver

    array = np.empty(shape, element) if write is None else np.full(shape, write, element)
    _, context = driver.cuDevicePrimaryCtxRetain(driver.cuDeviceGet(0)[1])
    driver.cuCtxPushCurrent(context)
    try:
        if write is not None:
            assert not driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes)[0]
        elif array.size:
            assert not driver.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes)[0]
    finally:
        driver.cuCtxPopCurrent()
    return array


@pytest.mark.gpu
@pytest.mark.parametrize("view", STRIDED)
def test_a_gpu_tensor_is_finished_and_dense_when_it_is_exported(view):
    x, expected = STRIDED[view](make(counting(3, 4)) + 1), STRIDED[view](counting(3, 4)) + 1
    capsule, interface = x.__dlpack__(stream=1), x.__cuda_array_interface__
    memory = dlpack.unpack("test", capsule)
    assert x.__dlpack_device__() == (2, 0)
    assert (memory.device, memory.type, memory.shape) == (1, "float32", expected.shape)
    assert (interface["typestr"], interface["shape"]) == ("<f4", expected.shape)
    for address in (memory.address, interface["data"][0]):
        np.testing.assert_array_equal(on_the_gpu(address, expected.shape), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bool", "bfloat16", "int64"])
def test_a_capsule_on_the_gpu_comes_back(dtype):
    x = make(sample((3, 4), dtype), dtype)
    back = aakaar.from_dlpack(x.__dlpack__(max_version=(1, 0)))
    assert (back.device, dtype_of(back)) == ("cuda", dtype)
    assert_equal(back, read(x))


@pytest.mark.gpu
@pytest.mark.parametrize("view", STRIDED)
def test_a_cuda_array_is_read_by_its_strides_after_its_owners_queued_work(view):
    owner, host = make(np.zeros((3, 4))), np.zeros((3, 4), np.float32)
    address, part = owner.__cuda_array_interface__["data"][0], STRIDED[view](host)
    on_the_gpu(address, (3, 4), write=counting(3, 4))  # queued on the default stream
    interface = {"version": 3, "shape": part.shape, "typestr": "<f4", "strides": part.strides}
    interface |= {"data": (address + part.ctypes.data - host.ctypes.data, False), "stream": 1}
    x = aakaar.as_tensor(SimpleNamespace(__cuda_array_interface__=interface))
    on_the_gpu(address, (3, 4), write=-1)
    assert (on_the_gpu(address, (3, 4)) == -1).all()
    assert x.is_cuda
    assert_equal(x, STRIDED[view](counting(3, 4)), "float32")


@pytest.mark.gpu
def test_writes_to_exported_gpu_memory_reach_no_tensor():
    x = make([1, 2])
    pending, capsule = x * 2, x.__dlpack__()
    for address in (dlpack.unpack("test", capsule).address, x.__cuda_array_interface__["data"][0]):
        on_the_gpu(address, 2, write=9)
        assert on_the_gpu(address, 2).tolist() == [9, 9]
    assert (x.tolist(), pending.tolist()) == ([1, 2], [2, 4])


@pytest.mark.gpu
def test_a_capsule_keeps_its_memory_and_exporting_in_a_loop_takes_no_more():
    x = make(np.zeros(1000))
    first, address, held = x.__dlpack__(), x.__cuda_array_interface__["data"][0], []
    gc.collect()
    for step in range(1, 6):
        x += 1
        assert x.__cuda_array_interface__["data"] == (address, True)
        assert (on_the_gpu(address, 1000) == step).all()
        x.__dlpack__()
        held.append(aakaar.stats().bytes_in_use)
    assert held[-1] == held[1]
    assert not on_the_gpu(dlpack.unpack("test", first).address, 1000).any()
    aakaar.cuda.empty_cache()
    assert aakaar.stats().bytes_in_use < held[-1]
