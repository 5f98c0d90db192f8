"""Values and gradients move between devices, and ops refuse to mix them."""

import numpy as np
import pytest

import aakaar
from aakaar import nn
from support.reference import DTYPES, assert_close, assert_equal, counting, make, read, sample

pytestmark = pytest.mark.gpu

TO_THE_GPU = {
    "to": lambda x: x.to("cuda"),
    "to_gpu": lambda x: x.to("gpu"),
    "to_index": lambda x: x.to(aakaar.device("cuda", 0)),
    "to_tensor": lambda x: x.to(make(0)),
    "to_device": lambda x: x.to_device("cuda:0"),
    "gpu": lambda x: x.gpu(),
    "cuda": lambda x: x.cuda(),
}


def on_cpu(values, **options):
    return aakaar.tensor(np.asarray(values, np.float32), **options)


@pytest.mark.parametrize("way", TO_THE_GPU)
def test_each_spelling_moves_a_pending_tensor_and_then_has_nothing_to_do(way):
    x = TO_THE_GPU[way](on_cpu([1, 2, 3]) * 2)
    assert x.is_cuda
    assert x.device == "cuda"
    assert TO_THE_GPU[way](x) is x
    back = (x + 1).cpu()
    assert back.device == "cpu"
    assert_equal(back, [3, 5, 7])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_makes_the_round_trip(dtype):
    values = sample((3, 5), dtype)
    assert_equal(make(values, dtype).cpu().cuda().cpu(), values, dtype)


@pytest.mark.parametrize("key", [np.s_[1:, ::2], np.s_[::-1, 3], np.s_[2, 4], np.s_[:0]], ids=str)
def test_a_view_moves_as_its_values(key):
    values = counting(4, 6)
    assert_equal(on_cpu(values)[key].cuda(), values[key])
    assert_equal(make(values)[key].cpu(), values[key])


def test_a_copy_does_not_see_later_writes_to_its_source():
    array = np.zeros(3, np.float32)
    uploaded = aakaar.tensor(array, device="cuda")
    array += 1
    downloaded = uploaded.cpu()
    uploaded.add_(2).realize()
    assert_equal(downloaded, [0, 0, 0])
    assert_equal(uploaded, [2, 2, 2])


def test_copy_crosses_devices_in_both_directions():
    x, y = make([0, 0, 0]), on_cpu([0, 0, 0])
    x[1:].copy_(on_cpu([1, 2]))
    y.copy_(x)
    assert (x.device, y.device) == ("cuda", "cpu")
    assert_equal(y, [0, 1, 2])


def test_a_cpu_scalar_joins_a_gpu_op_and_gets_its_gradient():
    scale, x = on_cpu(2, requires_grad=True), make([1, 2, 3])
    y = scale * x - scale
    assert y.is_cuda
    y.sum().backward()
    assert_equal(y, [0, 2, 4])
    assert scale.grad.device == "cpu"
    assert_equal(scale.grad, 3)


def test_a_gradient_crosses_a_transfer():
    x = on_cpu([1, 2, 3], requires_grad=True)
    x.cuda().square().sum().backward()
    assert x.grad.device == "cpu"
    assert_equal(x.grad, [2, 4, 6])


def test_gradients_add_up_over_paths_that_cross_several_times():
    values = np.array([1.0, 2.0, 3.0])
    x, w = on_cpu(values, requires_grad=True), make(values + 1, requires_grad=True)
    there = (x * 2).cuda() * w
    back = there.cpu() * x
    ((back.cuda() + there).sum() + x.cuda().sum()).backward()
    assert (x.grad.device, w.grad.device) == ("cpu", "cuda")
    assert_equal(x.grad, (4 * values + 2) * (values + 1) + 1)
    assert_equal(w.grad, 2 * values**2 + 2 * values)


def test_a_module_moves_with_its_gradients_and_keeps_its_parameters():
    layer, x = nn.Linear(5, 3), sample((4, 5))
    weight, optimizer = layer.weight, aakaar.optim.SGD(layer.parameters(), lr=0.5)
    before = read(weight)
    expected = layer(on_cpu(x))
    expected.sum().backward()
    assert layer.to("cuda") is layer
    assert layer.weight is weight
    assert all(p.is_cuda and p.grad.is_cuda for p in layer.parameters())
    assert_close(layer(make(x)), read(expected))
    optimizer.step()
    assert layer.cpu().weight.device == "cpu"
    assert_close(weight, before - 0.5 * x.sum(0))


MIXED = {
    "add": lambda gpu, cpu: gpu + cpu,
    "mul": lambda gpu, cpu: cpu * gpu,
    "add_": lambda gpu, cpu: gpu.add_(cpu),
    "matmul": lambda gpu, cpu: gpu @ cpu,
    "cat": lambda gpu, cpu: aakaar.cat([gpu, cpu]),
    "where": lambda gpu, cpu: aakaar.where(cpu > 0, gpu, gpu),
    "gather": lambda gpu, cpu: cpu.gather(0, gpu.long()),
    "linear": lambda gpu, cpu: nn.functional.linear(gpu, cpu),
    "backward": lambda gpu, cpu: (gpu.requires_grad_() * 2).backward(cpu),
    "explain": lambda gpu, cpu: aakaar.explain(gpu + 1, cpu + 1),
}


@pytest.mark.parametrize("name", MIXED)
def test_an_op_on_two_devices_names_both_and_the_cure(name):
    with pytest.raises(RuntimeError, match=rf"^{name.rstrip('_')}_?: .*two devices.*to\(\)") as got:
        MIXED[name](make(np.ones((2, 2))), on_cpu(np.ones((2, 2))))
    assert "cpu" in str(got.value)
    assert "cuda:0" in str(got.value)
