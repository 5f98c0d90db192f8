"""With a deterministic switch on, bits depend on no order of threads, no fusion and no cache.

The emulator runs each test with its blocks and warps in both orders. Scatters are compared with
NumPy's or the CPU's, which take their elements one after another.
"""

import numpy as np
import pytest
from engine.harness import assert_same_bits, bits, start_cold

import aakaar
import aakaar.nn.functional as F
from aakaar.backends import cudnn
from aakaar.codegen.cuda import gemm
from aakaar.engine.plans import forget_code
from support.reference import assert_close, make, read, sample

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def _deterministic():
    cudnn.deterministic = True
    yield
    cudnn.deterministic = False
    aakaar.use_deterministic_algorithms(False)


def noise(*shape, seed=0):
    return sample(shape, seed=seed).astype(np.float32)


def places(*shape, below, seed=0):
    return sample(shape, "int64", seed, 0, below)


def gradient(function, x):
    y = function(x.requires_grad_())
    y.backward(aakaar.tensor(noise(*y.shape, seed=7), device=x.device))
    return x.grad


def written(x, key, value):
    x[key] = value
    return x


# Each takes a function that puts an array on the device.
SCATTERS = {
    "line": lambda on: on(noise(7)).scatter_add(0, on(places(300, below=7)), on(noise(300))),
    "rows": lambda on: on(noise(9, 5)).scatter_add(1, on(places(9, 70, below=5)), on(noise(9, 70))),
    "middle": lambda on: on(noise(3, 4, 5)).index_add(
        1, on(places(90, below=4)), on(noise(3, 90, 5))
    ),
    "float64": lambda on: on(sample(5)).index_add(0, on(places(99, below=5)), on(sample(99) / 7)),
    "view": lambda on: (
        on(noise(8, 12))[2:7, ::-2].t().index_add_(0, on(places(50, below=6)), on(noise(50, 5)))
    ),
    "pairs": lambda on: on(noise(3, 4, 2)).index_put(
        (on(places(80, below=3)), on(places(80, below=4, seed=1))), on(noise(80, 2)), True
    ),
    "bincount": lambda on: on(places(200, below=6)).bincount(on(noise(200))),
    "embedding": lambda on: gradient(
        lambda w: F.embedding(on(places(6, 20, below=9)), w), on(noise(9, 33))
    ),
    "indexing": lambda on: gradient(lambda x: x[:, on(places(60, below=4))], on(noise(5, 4))),
    "resizing": lambda on: gradient(lambda x: F.interpolate(x, size=47), on(noise(2, 3, 5))),
    "scatter": lambda on: on(noise(6, 4)).scatter(0, on(places(90, 4, below=6)), on(noise(90, 4))),
    "assignment": lambda on: written(on(noise(5, 40)), on(places(70, below=5)), on(noise(70, 40))),
    "bytes": lambda on: written(
        on(np.zeros(5, np.int8)), on(places(99, below=5)), on(np.arange(99, dtype=np.int8))
    ),
}


def on_cpu(array):
    return aakaar.tensor(array)


def on_gpu(array):
    return aakaar.tensor(array, device="cuda")


@pytest.mark.parametrize("name", SCATTERS)
def test_a_scatter_has_the_cpus_bits(name):
    assert_same_bits(bits(SCATTERS[name](on_gpu)), bits(SCATTERS[name](on_cpu)))


def added(count=200, slots=3, width=2):
    """A sum on the GPU, and what adding in order gives."""
    index, source = places(count, below=slots), noise(count, width)
    wanted = np.zeros((slots, width), np.float32)
    np.add.at(wanted, index, source)
    return on_gpu(wanted * 0).index_add(0, on_gpu(index), on_gpu(source)), wanted


def uses_atomics(x):
    return "atomicAdd" in aakaar.explain(x).dump("source")


def test_sizes_that_vary_keep_the_order(grid):
    for sizes in ((200, 3, 2), (90, 5, 7), (333, 4, 40), (2, 2, 2)):
        found, wanted = added(*sizes)
        assert_same_bits(read(found), wanted)


def test_either_switch_is_enough_and_each_reads_back_its_own():
    aakaar.use_deterministic_algorithms(True, warn_only=True)
    cudnn.deterministic = False
    assert aakaar.are_deterministic_algorithms_enabled() and not cudnn.deterministic
    assert not uses_atomics(added()[0])
    aakaar.use_deterministic_algorithms(False)
    assert uses_atomics(added()[0])
    cudnn.deterministic = True
    assert cudnn.deterministic and not aakaar.are_deterministic_algorithms_enabled()
    with pytest.raises(TypeError, match="use_deterministic_algorithms: mode must be"):
        aakaar.use_deterministic_algorithms("yes")


def test_work_that_was_built_with_it_on_runs_in_order():
    found, wanted = added()
    cudnn.deterministic = False
    assert_same_bits(read(found), wanted)


@pytest.mark.parametrize("wrap", [lambda f: f, aakaar.jit], ids=["plain", "jit"])
def test_a_plan_from_before_the_switch_is_not_used(wrap):
    index, source = places(200, below=3), noise(200)
    total = wrap(lambda index, source: source.new_zeros(3).index_add(0, index, source))
    wanted = np.zeros(3, np.float32)
    np.add.at(wanted, index, source)
    for cudnn.deterministic in (False, False, False, True, True, True):
        found = read(total(on_gpu(index), on_gpu(source)))
        assert not cudnn.deterministic or found.tobytes() == wanted.tobytes()


def test_a_jitted_function_may_switch_it_for_a_while():
    @aakaar.jit
    def total(index, source):
        cudnn.deterministic = True
        result = source.new_zeros(3).index_add(0, index, source)
        cudnn.deterministic = False
        return result

    cudnn.deterministic = False
    index, source, wanted = places(200, below=3), noise(200), np.zeros(3, np.float32)
    np.add.at(wanted, index, source)
    with pytest.warns(RuntimeWarning, match="switches determinism"):
        found = [read(total(on_gpu(index), on_gpu(source))) for _ in range(4)]
    assert_same_bits(np.stack(found), np.stack([wanted] * 4))


def test_what_cannot_race_keeps_all_its_threads():
    x, index = on_gpu(noise(3, 300)), on_gpu(places(3, 300, below=300))
    for result in (x.argsort(), x.scatter(1, index, 1.0), index.scatter_add(1, index, index)):
        assert "in order" not in aakaar.explain(result).dump("fused")
    assert "row < 300, i0 < 3, in order" in aakaar.explain(x.scatter(1, index, x)).dump("fused")


@pytest.mark.parametrize("length", [3, 8, 130, 1030])
def test_a_rows_sum_has_the_same_bits_however_it_is_compiled(length):
    values = noise(9, length)
    wanted = bits(make(values).sum(1))
    assert_close(make(wanted.view(np.float32)), values.astype(float).sum(1), atol=1e-4)
    with aakaar.options(fuse=False):
        assert_same_bits(bits(make(values).sum(1)), wanted)
    for other in (40, 2000):  # a plan that is built for these gives a row a warp, or a block
        start_cold()
        for shape in ((10, other + 1), (11, other)):
            make(noise(*shape)).sum(1).realize()
        plans = aakaar.stats().plans_built
        assert_same_bits(bits(make(values).sum(1)), wanted)
        assert aakaar.stats().plans_built == plans


def test_a_training_step_has_the_same_bits_in_each_order(monkeypatch):
    def gradients():
        shapes = (11, 2), (4, 2, 3, 3), (5, 36)
        table, filters, weight = leaves = [make(noise(*s), requires_grad=True) for s in shapes]
        image = F.embedding(make(places(3, 6, 6, below=11), "int64"), table).permute(0, 3, 1, 2)
        pooled = F.max_pool2d(F.conv2d(image, filters, padding=1), 3, 2, 1)
        hidden = F.layer_norm(F.adaptive_avg_pool2d(pooled, (9, 1)).flatten(1), (36,))
        F.cross_entropy(F.linear(hidden, weight), make([0, 4, 4], "int64")).backward()
        aakaar.realize(*(x.grad for x in leaves))
        return np.concatenate([bits(x.grad).ravel() for x in leaves])

    wanted = gradients()
    for order in ("forward", "reverse"):
        monkeypatch.setenv("AAKAAR_EMULATOR_ORDER", order)
        assert_same_bits(gradients(), wanted)


@pytest.mark.parametrize("tf32", [False, True])
def test_a_product_has_the_same_bits_with_either_tile(tf32, monkeypatch):
    aakaar.set_tf32(tf32)
    a, b = make(noise(130, 37)), make(noise(37, 129))
    forget_code()
    wanted = bits(a @ b)
    monkeypatch.setattr(gemm, "ENOUGH_TILES", 1)
    forget_code()
    assert_same_bits(bits(a @ b), wanted)
