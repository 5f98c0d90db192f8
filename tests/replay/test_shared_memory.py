"""Tensors that share an array's memory are replayed, and are never stale."""

import numpy as np
import pytest
from replay.twin_runs import compare, given, runs

import aakaar
from aakaar import nn, optim
from aakaar.runtime.buffers import pool

pytestmark = pytest.mark.cpu_only


def _array(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


READS = {
    "whole": lambda data, n: (lambda x: x * x.T.sum(), data),
    "batch": lambda data, n: (lambda x: x * 2, data[n : n + 3]),
    "column": lambda data, n: (lambda x: x[1:] * 2, data[:, n]),
    "rows": lambda data, n: (lambda rows: data[rows] * 2, aakaar.tensor([n, 1])),
    "itself": lambda data, n: (lambda x: x[1], data),
}


@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.parametrize("name", READS)
def test_a_read_sees_the_array_as_it_is_at_the_call(name, has_history):
    def scenario(jit):
        array, scale = _array(4096, 8), given(1, requires_grad=has_history)
        data, results = aakaar.from_numpy(array), []
        function = READS[name](data, 0)[0]
        f = jit(lambda x: (function(x), function(x) * scale))
        for n in range(4):
            results.append(f(READS[name](data, n)[1]))
            array += 1
        yield results

    assert compare(scenario) == 1


@pytest.mark.parametrize("name", ["batch", "rows"])
def test_a_batch_costs_the_batch(name, monkeypatch):
    array = _array(1 << 16, 8)
    data = aakaar.from_numpy(array)
    f = aakaar.jit(READS[name](data, 0)[0], strict=True)
    monkeypatch.setattr(pool, "peak_bytes", before := pool.bytes_in_use)
    for n in range(3):
        f(READS[name](data, n)[1])
    assert pool.peak_bytes - before < array.nbytes // 8


@runs(2)
def test_a_tensor_that_comes_to_be_shared_and_ceases_to_be(jit):
    x, f = given(4).clone(), jit(lambda x: x.mul_(2) + 1)
    yield from (f(x), f(x))
    array = x.numpy()
    for n in range(3):
        array[n] = 7
        yield f(x), array.copy()
    del array
    yield from (f(x), f(x))


@runs(2)
def test_a_step_shows_in_the_array_of_its_parameter(jit):
    array = _array(2, 3)
    w = nn.Parameter(aakaar.from_numpy(array))
    optimizer = optim.Adam([w], lr=0.1)

    @jit
    def step(x, labels):
        optimizer.zero_grad()
        nn.functional.cross_entropy(x @ w.T, labels).backward()
        optimizer.step()
        return w.detach() * 2

    for n in range(5):
        yield step(given(1, 3, seed=n), aakaar.tensor([n % 2])), array.copy()
        array[0] += 1


@pytest.mark.parametrize("other", ["tensor", "array"])
def test_two_ways_to_the_same_memory(other):
    def scenario(jit):
        array, f = _array(4), jit(lambda x, y: x.add_(1) * aakaar.tensor(y[0]))
        for second in (_array(4), _array(4), array, array):
            y = aakaar.from_numpy(second) if other == "tensor" else second
            yield f(aakaar.from_numpy(array), y), array.copy()

    assert compare(scenario, warns="reached in two ways") == 3


@runs(2)
def test_an_array_that_is_wrapped_inside_the_function(jit):
    array = _array(4)
    f = jit(lambda x: x + aakaar.from_numpy(array)[1:3].sum() + aakaar.as_tensor(np.arange(4)))
    yield from (f(given(4)), f(given(4)))
    array[1] = 9
    yield from (f(given(4)), f(given(4)))


@runs(3, warns="over another library's memory")
def test_a_result_that_shares_an_array(jit):
    array = _array(4)
    f = jit(lambda: aakaar.from_numpy(array))
    results = [f() for _ in range(3)]
    array[0] = 5
    yield results


@runs(3)
def test_a_gradient_whose_array_is_held_keeps_its_values(jit):
    w, held = given(64, requires_grad=True), []

    @jit
    def step(x):
        w.grad = None
        (w * x).sum().backward()

    for n in range(5):
        step(given(64, seed=n))
        held += [w.grad.numpy()] if n > 1 else []
    yield held
