"""Arguments and results: what is traced, what is guarded, and what aliases what."""

import collections
import dataclasses
import json
import math

import numpy as np
import pytest
from engine.harness import counted
from replay.twin_runs import compare, given, runs

import aakaar
from support import reference
from support.reference import assert_close, create, make, read

Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Batch:
    x: aakaar.Tensor
    scale: int


def test_a_replay_runs_one_plan_and_matches_numpy():
    f = aakaar.jit(lambda x, w: (x @ w).tanh().sum(1))
    w = given(4, 5)
    f(given(3, 4), w)
    x = given(3, 4, seed=3)
    with counted() as work:
        result = f(x, w)
    assert (work.plans_built, work.kernels_compiled) == (0, 0) and work.kernels_run > 0
    assert_close(result, np.tanh(read(x).astype(float) @ read(w)).sum(1), atol=1e-5)


@runs(1)
def test_earlier_outputs_are_never_overwritten(jit):
    f = jit(lambda x: x * 2)
    results = [f(given(4, seed=n)) for n in range(4)]
    results.append(f(results[-1]))
    results[1].zero_()
    yield results


@runs(4)
def test_shapes_types_and_strides_are_recorded_apart(jit):
    f = jit(lambda x: x.reshape(-1) * x.stride(0))
    for n in range(2):
        x = given(3, 3, seed=n)
        yield from (f(x), f(x.T), f(x.double()), f(given(2, 3, seed=n)))


@runs(3)
def test_aliasing_among_arguments(jit):
    @jit
    def f(a, b):
        a.add_(1)
        return a * b

    for n in range(2):
        x, y = given(4, seed=n), given(4, seed=n + 5)
        yield from (f(x, y), f(x, x), f(x, x.detach()), x, y)


@runs(1)
def test_slices_at_other_offsets_are_replayed(jit):
    data = given(12, 3)

    @jit
    def f(source, target):
        target[0] += source[1:].sum(0)
        return target[1:], source[2].storage_offset()

    for start in (0, 4, 7, 1):
        tail, offset = f(data[start : start + 3], data[start + 1 : start + 4])
        tail *= 2
        yield tail, offset, data


@runs(2)
def test_a_copy_onto_the_same_place_is_not_assumed_again(jit):
    data = given(6)

    @jit
    def f(a, b):
        a[:] = b

    for start in (0, 3, 2):
        yield f(data[:3], data[start : start + 3]), data


@runs(1)
def test_slices_with_long_steps(jit):
    f, data = jit(lambda x: (x * 2, x[1:])), given(44)
    for start in range(3):
        yield f(data[start : start + 40 : 10])


@runs(1)
def test_outputs_that_alias_inputs_or_each_other(jit):
    @jit
    def f(x):
        y = x * 2
        return x, x.T, y, y[1], y

    for n in range(3):
        x = given(2, 3, seed=n)
        same, turned, y, row, again = f(x)
        turned[0] = 5.0
        row.zero_()
        yield same is x, again is y, x, y


@runs(1)
def test_a_write_spares_what_was_built_from_the_old_value(jit):
    f, x = jit(lambda x: x.mul_(2)), given(4)
    pending = []
    for _ in range(4):
        pending.append(x + 1)
        f(x)
        f(x)
    yield pending, x


@runs(1)
def test_a_constant_that_is_returned_and_changed(jit):
    f = jit(lambda: create(aakaar.tensor, [1.0, 2.0]))
    for _ in range(3):
        yield f().add_(1)


@runs(2)
def test_float_arguments_are_traced(jit):
    @jit
    def f(x, a, *, b, pair):
        assert isinstance(a, float)
        x = x + create(aakaar.tensor, a)
        return (x * (1 - a / 2) + abs(b) ** 2).clamp(min=pair[0]) / -pair[1], a + b

    for a in (0.5, -1.25, 3.0, 0.0, -0.0):
        yield f(given(4), a, b=a + 1, pair=(a - 9, 2.0 + a))


@runs(2)
def test_numpy_floats_are_traced(jit):
    f = jit(lambda x, a: x * a)
    for a in np.linspace(1, 2, 3):
        yield f(given(4), a)


@runs(3)
def test_a_branch_on_a_float_is_guarded(jit):
    f = jit(lambda x, a: x * a if a > 1 else x + a)
    for a in (2.0, 0.5, 3.0, 0.25, math.nan):
        yield f(given(4), a)


@pytest.mark.parametrize(
    "use",
    [math.sqrt, np.sqrt, float, np.float32, lambda a: len(f"{a}"), lambda a: {4.0: 1, 12.5: 2}[a]],
)
def test_a_float_that_leaves_python_arithmetic_is_pinned(use):
    def scenario(jit):
        f = jit(lambda x, a: x * use(a))
        yield from (f(given(4), a) for a in (4.0, 12.5, 4.0, 12.5))

    assert compare(scenario) == 3


@runs(3)
def test_a_float_exponent_keeps_its_special_cases(jit):
    f = jit(lambda x, a: x.abs() ** a)
    yield from (f(given(4), a) for a in (2.0, 2.5, 0.5, 3.5))


@pytest.mark.parametrize(
    "use",
    [
        lambda a: aakaar.tensor([1 - a, a]),
        lambda a: aakaar.tensor(np.where([True, False], np.ones(2, np.float32), a)),
        lambda a: getattr(a, "value", 3),
    ],
)
def test_a_traced_float_is_taken_for_a_float(use):
    def scenario(jit):
        f = jit(use)
        yield from (f(a) for a in (0.5, 0.25, 0.25, 0.75))

    assert compare(scenario) <= 3


@runs(4, warns="reads a tensor's value")
def test_a_call_that_falls_back_meets_only_real_floats(jit):
    f = jit(lambda x, rate: json.dumps({"rate": rate, "sum": x.sum().item()}))
    yield from (f(given(4), 1 / n) for n in range(1, 5))


@runs(3, warns="whose effects are not known")
def test_so_does_one_whose_float_takes_a_new_branch(jit):
    @jit
    def f(x, rate):
        record = {"rate": rate}
        if rate < 0.3:
            return json.dumps(record)
        return x * rate

    yield from (f(given(4), 1 / n) for n in range(1, 5))


def test_an_error_in_traced_arithmetic_is_raised():
    f = aakaar.jit(lambda x, a: x * (1 / a))
    f(given(4), 2.0)
    with pytest.raises(ZeroDivisionError):
        f(given(4), 0.0)


@runs(6)
def test_other_arguments_are_guarded(jit):
    f = jit(lambda x, n=None: x if n is None else x * len(n) if isinstance(n, str) else x * n)
    for _ in range(2):
        yield from (f(make([1, 2], "uint8"), n) for n in (1, 2, True, 1.0, "abc", None))


@runs(3)
def test_trees_of_arguments_and_results(jit):
    @jit
    def f(batch, extra):
        total = batch.x * batch.scale + extra["pair"].first * extra["more"][0]
        return {"batch": Batch(total, 3), "pair": Pair(total + 1, [None, extra["pair"].second])}

    for n, scale in enumerate((2, 2, 3, 2)):
        extra = {"pair": Pair(given(4, seed=n), n / 2), "more": [given(4, seed=n + 1)]}
        result = f(Batch(given(4), scale), extra)
        yield result, extra
        result["pair"].second.append(n)


@runs(1)
def test_max_gives_its_pair(jit):
    f = jit(lambda x: x.max(dim=1))
    for n in range(2):
        result = f(given(2, 3, seed=n))
        yield result, result.values, result.indices


@runs(2)
def test_an_array_is_guarded_by_its_contents(jit):
    f, array = jit(lambda x, a: x + create(aakaar.tensor, a)), np.ones(4)
    yield from (f(given(4), array), f(given(4), array.copy()))
    array[1] = 7
    yield f(given(4), array)


@runs(1)
def test_random_draws_continue_the_stream(jit):
    @jit
    def f(x):
        dropped = aakaar.nn.functional.dropout(x, 0.5)
        return dropped + aakaar.randn_like(x), create(aakaar.randint, 0, 9, (3,))

    for n in range(4):
        yield f(given(8)), create(aakaar.rand, n)
        if n == 1:
            aakaar.manual_seed(2**40 + 3)


@runs(2)
def test_transfers_are_repeated(jit):
    f = jit(
        lambda x, a: ((x * a).to(reference.DEVICE) + aakaar.arange(4).to(reference.DEVICE)).cpu()
    )
    yield from (f(given(4, seed=n).cpu(), n + 0.5) for n in range(3))


def test_many_sizes_share_their_plans():
    f, w = aakaar.jit(lambda x: (x @ w).relu().sum(0)), given(4, 5)
    for rows in range(17, 21):
        read(f(given(rows, 4)))
    inputs = [given(rows, 4) for rows in range(21, 60)]
    with counted() as work:
        results = [read(f(x)) for x in inputs]
    assert work.plans_built <= 3
    for x, result in zip(inputs, results, strict=True):
        np.testing.assert_allclose(result, np.maximum(read(x) @ read(w), 0).sum(0), atol=1e-3)
