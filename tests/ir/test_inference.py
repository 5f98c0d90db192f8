"""Shape rules give a node built by hand its type, and refuse one that would read out of bounds."""

import re

import numpy as np
import pytest

from aakaar.compiler import compile
from aakaar.ir import Function, Node, TensorType, build, ops, symbol
from aakaar.ir.combiner import Combiner
from aakaar.ir.dtypes import bool_, float32, float64, int64
from aakaar.ir.graph import constant
from aakaar.ir.inference import apply
from aakaar.ir.primitives import expansion, shape_rule
from aakaar.ir.target import Target
from aakaar.ir.verify import InvalidIR
from aakaar.passes.channels import keep_channels_last
from aakaar.rules.activations import GELU, SIGMOID
from aakaar.rules.attention import ATTENTION, Attention
from aakaar.rules.batch import Batch
from aakaar.rules.convolution import CONVOLVE, CONVOLVE_TRANSPOSED, Convolution
from aakaar.rules.creation import FULL, LINSPACE
from aakaar.rules.normalization import LAYER_NORM, SOFTMAX
from aakaar.rules.products import CONTRACT, LINEAR, MATMUL
from aakaar.rules.reductions import ARGMAX, SUM
from aakaar.rules.sorting import MEDIAN
from aakaar.rules.writes import CAT


def of(*shape, dtype=float32):
    return constant(1, dtype, shape)


N = symbol("n", 5)
X, ONE, ZERO = of(N, 3), of(), constant(0, int64)
IMAGE, FILTERS, PLACES = of(N, 4, 9, 9), of(6, 2, 3, 3), of(N, 6, 5, 5)
STRIDED = Convolution((2, 2), ((1, 1), (1, 1)), (1, 1), 2, False)
GROUPED = Attention(causal=False, masked=False, drops=False, grouped=True, interleaved=True)
QUERY, KEY = of(2, 4, N, 8), of(2, 2, 7, 8)


@pytest.mark.parametrize(
    ("op", "operands", "given", "dtype", "shape"),
    [
        (ops.LT, (X, of(2, 1, 1)), {}, bool_, (2, N, 3)),
        (ops.WHERE, (of(3, dtype=bool_), ONE, X), {}, float32, (N, 3)),
        (ops.CAST, (X,), {"dtype": int64}, int64, (N, 3)),
        (ops.PERMUTE, (X,), {"attribute": (1, 0)}, float32, (3, N)),
        (FULL, (ONE,), {"shape": (N,), "dtype": float64}, float64, (N,)),
        (SOFTMAX, (X,), {"attribute": 1}, float32, (N, 3)),
        (ARGMAX, (X,), {"attribute": (1,)}, int64, (N, 1)),
        (SUM, (X,), {"attribute": (1,), "shape": (N,)}, float32, (N,)),
        (CAT, (X, X, ZERO, build.extent(N)), {"attribute": 0}, float32, (2 * N, 3)),
        (MATMUL, (X, of(2, 3, 4)), {"attribute": False}, float32, (2, N, 4)),
        (LINEAR, (X, of(4, 3), of(4)), {"attribute": False}, float32, (N, 4)),
        (CONVOLVE, (IMAGE, FILTERS), {"attribute": STRIDED}, float32, PLACES.shape),
        (ATTENTION, (QUERY, KEY, KEY, ONE), {"attribute": GROUPED}, float32, (2, N, 4, 8)),
    ],
)
def test_a_node_gets_its_type_from_its_operands(op, operands, given, dtype, shape):
    assert apply(op, *operands, **given).type == TensorType(dtype, shape)


REFUSED = {
    "softmax: has the attribute (1,), which is no Axis": (SOFTMAX, [X], (1,)),
    "has the attribute True, which is no Axis": (SOFTMAX, [X], True),
    "has the attribute 1, which is no Axes": (SUM, [X], 1),
    "has the attribute 1, which is no bool": (GELU, [X], 1),
    "has the attribute (0, 1), which is no Slicing": (ops.SLICE, [X, ZERO], (0, 1)),
    "axis -1 is out of range for rank 2": (SOFTMAX, [X], -1),
    "repeats an axis": (SUM, [X], (1, 1)),
    "has 2 axes, not 1": (ARGMAX, [X], (0, 1)),
    "has 2 operands, not 4": (LAYER_NORM, [X, ONE], (1,)),
    "has 0 operands, not 1": (SOFTMAX, [], 0),
    "sigmoid is not defined on int64": (SIGMOID, [ZERO], None),
    "an operand is float64, not float32": (MATMUL, [X, of(3, 3, dtype=float64)], False),
    "(4,) does not broadcast to (5, 3)": (LAYER_NORM, [X, ONE, of(4), ONE], (1,)),
    "reshape: needs a shape": (ops.RESHAPE, [X], None),
    "cast: needs a dtype": (ops.CAST, [X], None),
    "a piece has the shape (2, 2), not (2, 3)": (CAT, [X, of(2, 2), ZERO, ZERO], 0),
    "a piece starts at 0, not 5": (CAT, [X, X, ZERO, ZERO], 0),
    "matmul is not defined on bool": (MATMUL, [of(2, 2, dtype=bool_)] * 2, False),
    "convolve: is not defined on bool": (CONVOLVE, [of(2, 2, 3, 3, dtype=bool_)] * 2, STRIDED),
    "has a step or groups below 1": (CONVOLVE, [IMAGE, FILTERS], STRIDED._replace(stride=(0, 1))),
    "has no element to point at": (ARGMAX, [of(0)], (0,)),
    "has no element to select": (MEDIAN, [of(0)], 0),
    "takes only nodes": (ops.ADD, [X, 1.0], None),
    "cannot apply a weight of (3, 4)": (LINEAR, [X, of(3, 4)], False),
    "does not convolve (5, 6, 5, 5)": (CONVOLVE, [PLACES, FILTERS], STRIDED),
    "the bias has the shape (4,), not (6,)": (CONVOLVE, [IMAGE, FILTERS, of(4)], STRIDED),
    "does not suit a key of (2, 3, 7, 8)": (ATTENTION, [QUERY, of(2, 3, 7, 8), KEY, ONE], GROUPED),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refuses(message):
    op, operands, attribute = REFUSED[message]
    with pytest.raises(InvalidIR, match=re.escape(message)):
        apply(op, *operands, attribute=attribute, dtype=None if operands else float32)


def test_a_transposed_convolution_has_a_choice_of_sizes():
    def spread(size):
        return apply(CONVOLVE_TRANSPOSED, PLACES, FILTERS, attribute=STRIDED, shape=(N, 4, 9, size))

    assert [spread(size).shape[-1] for size in (9, 10)] == [9, 10]
    for size in (8, 11):
        with pytest.raises(InvalidIR, match="does not convolve"):
            spread(size)


@pytest.mark.parametrize(
    ("message", "body"),
    [
        ("(sum): the result has the shape (3,)", lambda x: Node(SUM, float32, (3,), (x,), (1,))),
        ("the parameter has the shape (9, 3)", lambda x: -x.with_operands((), (9, 3))),
        ("has a step that is not positive", lambda x: build.window(x, 1, 2, 2, -1, 1)),
        ("is float32, not float64", lambda x: apply(LINSPACE, ONE, ONE, shape=(3,), dtype=float32)),
        ("is no tuple of Python ints", lambda x: build.reshape(x, (np.int64(6),))),
        ("only matmul takes", lambda x: apply(CONTRACT, x, of(3, 1), attribute=False)),
        ("must return only nodes", lambda x: None),
        ("it was not given", lambda x: Combiner("leaky", lambda a, b: a + b * x, (float32, 0))),
        ("the parameter is float64", lambda x: -Node(ops.INPUT, float64, (2, 3), (), 0)),
        ("(scalar): has the position 0, of 0", lambda x: x + Node(ops.SCALAR, float32, (), (), 0)),
    ],
)
def test_compile_refuses(message, body):
    with pytest.raises(InvalidIR, match=re.escape(message)):
        compile(Function.trace(body, [(float32, (2, 3))]))


def test_what_is_built_compiles():
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    function = Function.trace(lambda x: apply(SUM, x, attribute=(1,), shape=(N,)), [X.type])
    np.testing.assert_array_equal(compile(function)(x)[0], x.sum(1))


def test_no_view_or_anchor_is_left_to_the_default_rule():
    own = {op for op in ops.ALL if op.kind in (ops.Kind.VIEW, ops.Kind.ANCHOR)}
    assert own <= shape_rule.keys()


def test_a_declared_axis_is_enough_for_vmap_and_for_channels_last(monkeypatch):
    monkeypatch.setattr(ops, "ALL", [])
    new = ops.Op("flipped", ops.Kind.COMPOSITE, ops.Axis)
    monkeypatch.setitem(expansion, new, lambda node, x: build.flip(x, node.attribute))

    row = Node(ops.EXAMPLE, float32, (3,))
    batched = Batch(4, {row: of(4, 3)}).of(apply(new, row, attribute=0))
    assert (batched.op, batched.attribute, batched.shape) == (new, 1, (4, 3))

    flipped = apply(new, apply(CONVOLVE, IMAGE, FILTERS, attribute=STRIDED), attribute=1)
    moved = keep_channels_last(Function([], [], [flipped]), Target())
    assert [(x.attribute, x.shape) for x in moved.nodes if x.op is new] == [(3, (N, 5, 5, 6))]
