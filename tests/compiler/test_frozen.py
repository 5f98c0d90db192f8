"""What only frozen inputs decide is computed once, and kept with their buffers."""

import numpy as np
import pytest
from engine.harness import counted

from aakaar import ir
from aakaar.compiler import compile
from aakaar.compiler.arguments import as_array, stored
from aakaar.compiler.backends import backend_for
from aakaar.ir import build
from aakaar.ir.dtypes import float16, float32
from aakaar.passes import freezing
from aakaar.rules.products import matmul
from aakaar.rules.writes import CAT
from aakaar.runtime.counters import stats

pytestmark = pytest.mark.skipif("config.getoption('guard')", reason="the sandbox keeps nothing")


def numbers(*shape, seed=0):
    return np.random.default_rng(seed).uniform(1, 2, shape).astype(np.float32)


def compiled(body, *arrays, frozen):
    types = [ir.TensorType(float32, x.shape) for x in arrays]
    return compile(ir.Function.trace(body, types, frozen=frozen))


def buffered(array):
    return stored(array, backend_for(0))


def run(function, inputs):
    [result] = function.run(inputs)
    return as_array(result, function.function.outputs[0].dtype, function.backend)


def kept_bytes(function):
    return sorted(each.nbytes for each in function.plan.prepared)


def normed_layer(x, weight, gain, variance):
    return matmul(x, build.transpose(weight)) * (gain / build.sqrt(variance))


def layer_arrays(columns=32):
    return [numbers(9, 24), numbers(columns, 24), numbers(columns), numbers(columns, seed=1)]


@pytest.mark.parametrize("columns", [32, 21])
def test_frozen_work_is_done_once_and_changes_no_bit(columns):
    arrays = layer_arrays(columns)
    plain, frozen = (compiled(normed_layer, *arrays, frozen=x) for x in ((), (1, 2, 3)))
    assert (kept_bytes(plain), kept_bytes(frozen)) == ([], [4 * columns, 4 * 32 * 24])
    inputs = list(map(buffered, arrays))
    [wanted] = plain(*arrays)
    np.testing.assert_array_equal(run(frozen, inputs), wanted)
    for weight in inputs[1:]:  # which no later call reads
        weight.buffer.array(np.dtype(np.float32), weight.shape)[...] = np.nan
    np.testing.assert_array_equal(run(frozen, inputs), wanted)


def test_what_is_kept_belongs_to_all_of_its_sources_and_goes_with_them():
    arrays = layer_arrays()
    layer, before = compiled(normed_layer, *arrays, frozen=(1, 2, 3)), stats().bytes_in_use
    inputs = list(map(buffered, arrays))
    first = run(layer, inputs).copy()
    for position, factor in ((1, 2), (2, 2), (3, 0.25)):
        others = [*inputs[:position], buffered(arrays[position] * factor), *inputs[position + 1 :]]
        np.testing.assert_array_equal(run(layer, others), 2 * first)
        np.testing.assert_array_equal(run(layer, inputs), first)
    del inputs, others
    assert stats().bytes_in_use == before


def test_plans_share_a_result_only_if_they_make_it_from_the_same_inputs_in_the_same_way():
    arrays = [numbers(8, seed=n) for n in range(3)]
    x, a, b = arrays
    inputs = list(map(buffered, arrays))
    for body in (lambda x, a, b: x * (a - b), lambda x, a, b: x * (b - a)) * 2:
        result = run(compiled(body, *arrays, frozen=(1, 2)), inputs)
        np.testing.assert_array_equal(result, body(x, a, b))


def test_results_that_differ_only_in_a_further_source_are_both_kept():
    arrays = [numbers(8, seed=n) for n in range(4)]
    function = compiled(lambda x, w, a, b: x * (w - a) + x / (w - b), *arrays, frozen=(1, 2, 3))
    inputs = list(map(buffered, arrays))
    wanted = run(function, inputs)
    inputs[1].buffer.array(np.dtype(np.float32), (8,))[:] = np.nan  # which no later call reads
    np.testing.assert_array_equal(run(function, inputs), wanted)


def test_a_call_keeps_what_it_prepares_for_as_long_as_it_is_given_the_same_arrays():
    arrays = layer_arrays()
    layer = compiled(normed_layer, *arrays, frozen=(1, 2, 3))
    [wanted] = layer(*arrays)
    arrays[1] *= 2
    np.testing.assert_array_equal(layer(*arrays)[0], wanted)
    np.testing.assert_array_equal(layer(arrays[0], arrays[1].copy(), *arrays[2:])[0], 2 * wanted)


def test_weights_that_are_joined_are_joined_once():
    def body(x, a, b):
        starts = build.extent(0), build.extent(16)
        return matmul(x, ir.apply(CAT, a, b, *starts, attribute=1))

    arrays = [numbers(9, 24), numbers(24, 16), numbers(24, 16, seed=1)]
    layer, inputs = compiled(body, *arrays, frozen=(1, 2)), list(map(buffered, arrays))
    for _ in range(2):
        with counted() as growth:
            result = run(layer, inputs)
        np.testing.assert_allclose(result, arrays[0] @ np.hstack(arrays[1:]), rtol=1e-5)
    assert growth.kernels_run == 1


def test_weights_that_are_cast_to_halves_are_kept_as_halves():
    def body(x, weight):
        return matmul(build.cast(x, float16), build.cast(weight, float16))

    arrays = [numbers(9, 24), numbers(24, 32)]
    plain, frozen = (compiled(body, *arrays, frozen=x) for x in ((), (1,)))
    assert kept_bytes(frozen) == [2 * 24 * 32]
    np.testing.assert_array_equal(frozen(*arrays), plain(*arrays))


def test_a_cheap_value_that_is_much_larger_than_its_sources_is_not_kept():
    arrays = [numbers(256, 256), numbers(256, 1), numbers(1, 256)]
    outer = compiled(lambda x, a, b: x + build.exp(a) * b, *arrays, frozen=(1, 2))
    assert kept_bytes(outer) == [4 * 256]


def test_a_matrix_past_the_bound_is_read_as_it_lies(monkeypatch):
    monkeypatch.setattr(freezing, "MOST_BYTES", 1000)
    layer = compiled(normed_layer, *layer_arrays(), frozen=(1, 2, 3))
    assert (kept_bytes(layer), len(layer.plan.steps)) == ([4 * 32], 2)


def test_an_input_cannot_be_both_donated_and_frozen():
    function = ir.Function.trace(lambda x: -x, [ir.TensorType(float32, (3,))], (), [0], [0])
    with pytest.raises(ir.InvalidIR, match="both donated and frozen"):
        compile(function)
