"""A primitive needs only its home and a schedule for each target. This file is all three."""

import numpy as np
import pytest

from aakaar.codegen.cpu import frame as cpu
from aakaar.codegen.cpu.target import NAMED
from aakaar.codegen.cuda import frame as cuda
from aakaar.compiler.pipeline import build_plan
from aakaar.compiler.settings import Options
from aakaar.ir import build, ops
from aakaar.ir.dtypes import float32
from aakaar.ir.graph import Node, TensorType
from aakaar.ir.index import product
from aakaar.ir.interpreter import interpret
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, result_types, shape_rule
from aakaar.ir.requirements import InvalidIR, require_type
from aakaar.ir.verify import verify_graph
from aakaar.passes.autodiff import gradients_of
from aakaar.passes.tangents import push_forward
from aakaar.rules.batch import Batch, batching, on_trailing_axes
from aakaar.rules.registry import derivative, expansion
from support.regions import run, traced

# Along the last axis, the sum and the product of each element and the one `attribute` later
PAIRS = Op("pairs", Kind.ANCHOR, int, is_custom_call=True)
BOTH = Op("both", Kind.COMPOSITE, int)  # the same, as a composite
TALLY = Op("tally", Kind.ANCHOR, is_custom_call=True)  # total, x. Adds all of x to a lone number
del ops.ALL[-3:]  # other tests expect every op there to be the package's own


def pairs(x, lag=1):
    return build.results(build.several(PAIRS, x, attribute=lag))


@result_types(PAIRS, BOTH)
def _pair_types(node):
    [x] = node.operands
    return [TensorType(x.dtype, (*x.shape[:-1], x.shape[-1] - node.attribute))] * 2


@shape_rule(PAIRS, TALLY)
def _check(node, *operands):
    require_type("x", operands[-1].dtype, float32)
    return () if node.op is TALLY else None


@reference(PAIRS)
def _pairs_in_numpy(node, x):
    a, b = x[..., : -node.attribute], x[..., node.attribute :]
    return a + b, a * b


@derivative(PAIRS)
def _pairs_vjp(grads, outs, lag, x):
    axis, length = x.rank - 1, x.shape[-1]
    of_sum, of_product = (x or build.zeros_like(outs[0]) for x in grads)
    a, b = (build.shifted(x, axis, start, length - lag) for start in (0, -lag))
    of_a, of_b = of_sum + of_product * b, of_sum + of_product * a
    return (build.shifted(of_a, axis, 0, length) + build.shifted(of_b, axis, lag, length),)


batching(PAIRS)(on_trailing_axes)
convention(TALLY)(lambda node: Convention(aliases={0: 0}))


def _pairs_at(frame, call, item):
    b, [x], [shape, _] = frame.b, frame.operands(), call.result_shapes
    first = item // shape[-1] * call.operand_shapes[0][-1] + item % shape[-1]
    pair = [b.load(x, b.index(first + step)) for step in (0, call.attribute)]
    for memory, op in zip(frame.results(), (ops.ADD, ops.MUL), strict=True):
        b.store(memory, b.index(item), b.apply(op, *pair))


def _tally(frame, call):
    b, (total, x) = frame.b, frame.operands()
    with b.loop(product(call.operand_shapes[1])) as at:
        b.store(total, b.index(0), b.add(b.load(total, b.index(0)), b.load(x, b.index(at))))


@cpu.schedule(PAIRS)
def _pairs_on_a_cpu(frame, call):
    with frame.b.loop(product(call.result_shapes[0]), parallel=True) as item:
        _pairs_at(frame, call, item)


@cuda.schedule(PAIRS)
def _pairs_on_a_gpu(frame, call):
    with frame.items(product(call.result_shapes[0])) as item:
        _pairs_at(frame, call, item)


@cpu.schedule(TALLY)
def _tally_on_a_cpu(frame, call):
    with frame.b.loop(1, parallel=True):
        _tally(frame, call)


@cuda.schedule(TALLY)
def _tally_on_a_gpu(frame, call):
    with frame.items(1):
        _tally(frame, call)


X = np.arange(35, dtype=np.float32).reshape(5, 7) % 11 - 4


def check(body, arrays, *expected):
    for found, wanted in zip(run(traced(body, *arrays), *arrays), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def pulled_back(of_sum, of_product, x):
    a, b = x[:, :-1], x[:, 1:]
    before, after = ((0, 0), (1, 0)), ((0, 0), (0, 1))
    return np.pad(of_sum + of_product * b, after) + np.pad(of_sum + of_product * a, before)


@pytest.mark.each_device
def test_it_runs_on_views_and_its_attribute_and_shapes_are_in_the_key():
    def body(x):
        return *pairs(x), pairs(build.transpose(x) * 2, 2)[1] + 1, pairs(x, 2)[0]

    a, b, doubled = X[:, :-1], X[:, 1:], 2 * X.T
    check(body, [X], a + b, a * b, doubled[:, :-2] * doubled[:, 2:] + 1, X[:, :-2] + X[:, 2:])


@pytest.mark.each_device
def test_its_derivative_gets_a_gradient_or_none_for_each_result():
    def body(x):
        sums, products = pairs(x)
        both = {sums: sums, products * 3: sums}
        return *gradients_of([x], both), *gradients_of([x], {products: sums})

    sums = X[:, :-1] + X[:, 1:]
    check(body, [X], pulled_back(sums, 3 * sums, X), pulled_back(0, sums, X))


@pytest.mark.each_device
@pytest.mark.parametrize("length", [0, 7])
def test_a_result_may_start_as_an_operand_and_an_operand_may_be_empty(length):
    def body(x):
        start = build.reshape(build.shifted(build.shifted(x, 0, 0, 1), 1, 0, 1), ())
        return build.like(TALLY, start, build.narrow(x, 1, build.extent(0), length)), start

    check(body, [X], X[0, 0] + X[:, :length].sum(), X[0, 0])


@pytest.mark.parametrize("op", [PAIRS, BOTH])
def test_tangents_and_batches_have_several_results_too(op, monkeypatch):
    monkeypatch.setitem(expansion, BOTH, lambda node, x: build.tuple_of(pairs(x)))

    def body(x, tangent):
        node = build.several(op, x, attribute=1)
        row = Node(ops.EXAMPLE, float32, x.shape[1:])
        batch, each = Batch(5, {row: x}), build.several(op, row, attribute=1)
        batch.add(each)
        return *build.results(push_forward(node, node, [tangent])), batch.of(build.results(each)[1])

    t = X[::-1].copy()
    (a, b), (da, db) = ((y[:, :-1], y[:, 1:]) for y in (X, t))
    check(body, [X, t], da + db, da * b + a * db, a * b)


def test_the_printer_the_interpreter_and_the_verifier_know_it():
    function = traced(lambda x: pairs(x)[1], X)
    assert "%1: float32[5, 6], float32[5, 6] = pairs %0 ; 1" in str(function)
    np.testing.assert_array_equal(interpret(function, [X], [])[0], X[:, :-1] * X[:, 1:])
    [result] = function.outputs
    for message, output in {
        "not \\(5, 6\\)": result.with_operands(result.operands, (5, 7)),
        "is a tuple, and is returned": result.operands[0],
        "uses a tuple as a value": ~result.operands[0],
    }.items():
        with pytest.raises(InvalidIR, match=message):
            verify_graph(function.returning([output]))


def test_its_group_leads_to_its_node():
    function = traced(lambda x: pairs(x + 1)[1] * 2, X)
    groups = build_plan(function, NAMED["avx2"], Options(verify=True)).groups
    assert [group.call and group.call.op for group in groups] == [None, PAIRS, None]
