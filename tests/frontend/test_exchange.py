"""DLPack, `__array__` and the CUDA array interface give the right values, and share memory."""

import gc
import importlib.util
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from engine.harness import run_python

import aakaar
from aakaar.frontend.interop import dlpack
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
def test_an_old_producer_is_read_and_let_go_with_the_tensor(view, device):
    array = counting(3, 4).copy()
    expected, alive = STRIDED[view](array.copy()), weakref.ref(array)
    x = aakaar.from_dlpack(Producer(STRIDED[view](array)), device=device)
    del array
    assert x.device == device
    assert_equal(x, expected, "float64")
    del x
    assert alive() is None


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
    theirs = jnp.from_dlpack(ours.T, copy=True).block_until_ready()
    ours.zero_().realize()
    assert theirs.dtype.name == dtype and theirs.tolist() == values.T.tolist()
    assert_equal(aakaar.from_dlpack(theirs), values.T, dtype)
    for back in map(aakaar.tensor, (theirs, np.array(theirs))):
        assert_equal(back, values.T, dtype)
        back.zero_().realize()
    assert theirs.tolist() == values.T.tolist()
"""
    run_python(script, JAX_ENABLE_X64="1", JAX_PLATFORMS="cpu")  # its threads would upset fork


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("view", sorted(set(VIEWS) - {"empty"}))
def test_memory_is_shared_with_pytorch_in_both_directions(torch, view, dtype):
    ours, theirs = make(counting(3, 4), dtype), torch.arange(12).to(getattr(torch, dtype))
    taken, given = aakaar.from_dlpack(VIEWS[view](theirs.view(3, 4))), VIEWS[view](ours)
    pairs = [(taken, VIEWS[view](theirs.view(3, 4))), (given, torch.from_dlpack(given, copy=False))]
    for x, other in pairs:
        start, earlier = read(x), x * 2
        other += 10
        x *= 2
        assert x.stride() == other.stride()
        assert_equal(other, 2 * start + 20)
        assert_equal(earlier, 2 * start)


@pytest.mark.cpu_only
def test_as_tensor_shares_another_librarys_memory_and_a_copy_does_not(torch):
    source = torch.zeros(2)
    shared = [aakaar.as_tensor(source), aakaar.from_dlpack(source.__dlpack__(), copy=False)]
    copies = [aakaar.tensor(source), aakaar.from_dlpack(source, copy=True)]
    copies += [aakaar.from_dlpack(shared[0], copy=True), torch.from_dlpack(shared[0], copy=True)]
    source += 1
    assert [x[0].item() for x in (*shared, aakaar.from_dlpack(shared[0]))] == [1, 1, 1]
    assert [x[0].item() for x in copies] == [0] * 4


@pytest.mark.cpu_only
def test_a_capsule_is_used_up_and_its_memory_lasts_as_long_as_the_tensor():
    array = np.ones(3)
    capsule, alive = array.__dlpack__(), weakref.ref(array)
    x = aakaar.from_dlpack(capsule)
    with pytest.raises(BufferError, match="used already"):
        aakaar.from_dlpack(capsule)
    del array, capsule
    x += 1
    assert alive().tolist() == [2, 2, 2]
    del x
    assert alive() is None


@pytest.mark.cpu_only
def test_memory_that_is_read_only_is_so_in_a_capsule():
    base = np.ones(2)
    x = aakaar.from_dlpack(np.broadcast_to(base, 2).__dlpack__(max_version=(1, 0)))
    assert not np.from_dlpack(x).flags.writeable
    for tensor in (aakaar.from_dlpack(x.__dlpack__()), x):
        assert tensor.add_(1).tolist() == [2, 2]
    assert base.tolist() == [1, 1]


@pytest.mark.cpu_only
def test_only_to_dlpack_shares_a_tensor_that_requires_grad():
    x = make([1, 1], requires_grad=True)
    np.from_dlpack(x)[0] = 5
    aakaar.from_dlpack(to_dlpack(x))[1] = 5
    assert x.tolist() == [1, 5]


def test_a_negation_that_pytorch_holds_as_a_flag_is_kept(torch):
    flagged = torch.tensor([1 + 2j]).conj().imag
    assert aakaar.tensor(flagged).tolist() == aakaar.from_dlpack(flagged).tolist() == [-2]


def test_copy_false_is_refused_where_only_a_copy_would_do():
    for x, why in [(make([1], requires_grad=True), "requires grad"), (make([1, 2])[::-1], "negat")]:
        with pytest.raises(BufferError, match=f"^__dlpack__: copy is False, but .*{why}"):
            x.__dlpack__(copy=False)
        with pytest.raises(ValueError, match="needs a copy"):
            np.asarray(x, copy=False)
    with pytest.raises(ValueError, match="needs a copy"):
        np.asarray(make([1]), np.float64, copy=False)


@pytest.mark.cpu_only
def test_copy_false_shares():
    x = make([0, 0])
    np.asarray(x, copy=False)[0] = np.from_dlpack(x, copy=False)[1] = 3
    assert x.tolist() == [3, 3]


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


@pytest.mark.cpu_only
def test_a_pending_tensor_goes_into_an_unversioned_capsule():
    assert aakaar.from_dlpack((make([1, 2]) + 1).__dlpack__()).tolist() == [2, 3]


@pytest.mark.gpu
@pytest.mark.parametrize("view", VIEWS)
def test_a_gpu_tensor_is_finished_when_it_is_exported_with_its_strides(view):
    whole, host = make(counting(3, 4)) + 1, np.zeros((3, 4), np.float32)
    x, part = VIEWS[view](whole), VIEWS[view](host)
    memory, interface = dlpack.unpack("test", x.__dlpack__(stream=1)), x.__cuda_array_interface__
    assert x.__dlpack_device__() == (2, 0)
    assert (memory.device, memory.type, memory.shape) == (1, "float32", part.shape)
    assert (interface["typestr"], interface["shape"]) == ("<f4", part.shape)
    if part.size:
        assert (memory.strides, interface["data"]) == (x.stride(), (memory.address, False))
        assert interface["strides"] == part.__array_interface__["strides"]
        start = memory.address - 4 * x.storage_offset()
        np.testing.assert_array_equal(on_the_gpu(start, (3, 4)), counting(3, 4) + 1)


@pytest.mark.gpu
def test_a_move_between_devices_is_a_copy():
    with pytest.raises(BufferError, match="the tensor is on cuda"):
        make([1]).__dlpack__(dl_device=(1, 0), copy=False)
    with pytest.raises(BufferError, match="the array is not on cuda"):
        aakaar.from_dlpack(np.ones(1), device="cuda", copy=False)
    x = make([1])
    x.numpy()[0] = 2
    assert x.item() == 1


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
    foreign = SimpleNamespace(__cuda_array_interface__=interface)
    copy, x = aakaar.tensor(foreign), aakaar.as_tensor(foreign)
    earlier = x + 0
    on_the_gpu(address, (3, 4), write=-1)
    assert (on_the_gpu(address, (3, 4)) == -1).all()
    assert x.is_cuda
    for result in (copy, earlier):
        assert_equal(result, STRIDED[view](counting(3, 4)), "float32")
    if view != "reversed":
        x *= 3
        part[...] = -2
        np.testing.assert_array_equal(on_the_gpu(address, (3, 4)), host - 1)


def address_in_capsule(x):
    memory = dlpack.unpack("test", x.__dlpack__())
    return memory.address, memory


@pytest.mark.gpu
@pytest.mark.parametrize(
    "export", [address_in_capsule, lambda x: x.__cuda_array_interface__["data"]]
)
def test_exported_gpu_memory_is_shared_both_ways(export):
    x = make([1, 2, 3])
    earlier, (address, _holder) = x * 2, export(x)
    on_the_gpu(address, 3, write=[9, 8, 7])  # which is only queued
    assert x.tolist() == [9, 8, 7]
    on_the_gpu(address, 3, write=[4, 5, 6])
    later, part = x * 2, x[1:] * 2
    x[0] = 0
    x[make([2], "int64")] += 1
    assert on_the_gpu(address, 3).tolist() == [0, 5, 7]
    with pytest.raises(IndexError, match="out of range"):
        x[make([1, 3], "int64")] = -1
    x.requires_grad_().sum().backward()
    aakaar.optim.SGD([x], 1).step()
    assert on_the_gpu(address, 3).tolist() == [-1, 4, 6]
    assert [y.tolist() for y in (earlier, later, part)] == [[2, 4, 6], [8, 10, 12], [10, 12]]


@pytest.mark.gpu
def test_a_transform_notices_a_write_to_the_gpu_memory_of_its_input():
    x = make([1, 2, 3])
    address, _holder = address_in_capsule(x)

    def refilling(x, values):
        on_the_gpu(address, 3, write=values)
        return (x * x).sum()

    assert aakaar.grad(refilling)(x, [4, 5, 6]).tolist() == [8, 10, 12]
    assert aakaar.vmap(refilling)(x, values=[4, 5, 6]).tolist() == [16, 25, 36]
    with pytest.raises(RuntimeError, match="shares with another"):
        aakaar.vmap(refilling)(x, values=[4, 5, 7])


@pytest.mark.gpu
def test_rows_of_exported_gpu_memory_are_read_at_once_and_alone():
    x = make(np.zeros((100, 100)))
    (address, _holder), rows = address_in_capsule(x), make([99, 0], "int64")
    on_the_gpu(address, (100, 100), write=counting(100, 100))
    start = aakaar.stats().bytes_moved
    picked, none = x[rows], x[:0] + 1
    assert aakaar.stats().bytes_moved - start < x.nbytes / 10
    on_the_gpu(address, (100, 100), write=-1)
    assert_equal(picked, counting(100, 100)[[99, 0]])
    assert none.tolist() == []


@pytest.mark.gpu
def test_a_gpu_tensor_is_lazy_again_once_its_capsule_has_gone():
    x = make(np.zeros(8))
    address, holder = address_in_capsule(x)
    on_the_gpu(address, 8, write=2)
    del holder
    start = aakaar.stats().kernels_run
    x += 1
    assert aakaar.stats().kernels_run == start
    assert x.tolist() == [3] * 8


@pytest.mark.gpu
def test_a_capsule_keeps_its_memory_and_exporting_in_a_loop_takes_no_more():
    x = make(np.zeros(1000))
    first, address, held = x.__dlpack__(), x.__cuda_array_interface__["data"][0], []
    gc.collect()
    for step in range(1, 6):
        x += 1
        assert x.__cuda_array_interface__["data"] == (address, False)
        assert (on_the_gpu(address, 1000) == step).all()
        x.__dlpack__()
        held.append(aakaar.stats().bytes_in_use)
    assert held[-1] == held[1]
    del x
    make(np.zeros(1000))
    assert (on_the_gpu(address, 1000) == 5).all()
    del first
    aakaar.cuda.empty_cache()
    assert aakaar.stats().bytes_in_use < held[-1]
