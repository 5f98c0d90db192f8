import re

import pytest

from aakaar.ir import build, ops
from aakaar.ir import index as ix
from aakaar.ir.combiner import Combiner, adding
from aakaar.ir.dtypes import bool_, float32, float64, int64
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.verify import InvalidIR, verify_graph
from aakaar.rules.activations import RELU
from aakaar.rules.combining import REDUCE, SCAN, Reduction
from aakaar.rules.products import CONTRACT
from support.functions import function_of

X = Node(ops.INPUT, float32, (2, 3), attribute=0)
ZERO = constant(0, int64)


def on_x(op, shape, *rest, attribute=None, dtype=float32):
    return Node(op, dtype, shape, (X, *rest), attribute)


def reduced_by(join, dtype=float32):
    return on_x(REDUCE, (2, 1), attribute=Reduction(Combiner("broken", join, (dtype, 0)), 1))


BROKEN = {
    "(input): has the attribute None, which is no Position": Node(ops.INPUT, float32, ()),
    "(constant): has the shape (-1,)": constant(0, float32, (-1,)),
    "(iota): the result is float32, not int64": Node(ops.IOTA, float32, (2,)),
    "%1 (add): has 1 operands, not 2": on_x(ops.ADD, (2, 3)),
    "an operand is float64, not float32": X + constant(1, float64),
    "(2,) does not broadcast to (2, 3)": X + constant(1, float32, (2,)),
    "(neg): the result has the shape (3, 2)": on_x(ops.NEG, (3, 2)),
    "(lt): the result is float32, not bool": on_x(ops.LT, (2, 3), X),
    "(where): the condition is float32": build.where(X, X, X),
    "exp is not defined on int64": build.exp(ZERO),
    "xor is not defined on float32": elementwise(ops.XOR, X, X),
    "neg is not defined on bool": -constant(1, bool_),
    "reshapes (2, 3) to (5,)": build.reshape(X, (5,)),
    "(reshape): the result is int64": on_x(ops.RESHAPE, (6,), dtype=int64),
    "(0, 0) does not order 2 axes": build.permute(X, (0, 0)),
    "(2, 3) does not broadcast to (4, 3)": build.expand(X, (4, 3)),
    "3 steps of -2 do not fit in 3": build.narrow(X, 1, ZERO, 3, -2),
    "(slice): the start is float32": build.narrow(X, 0, constant(0, float32), 1),
    "(pad): the start has the shape (1,)": build.pad(X, 0, constant(0, int64, (1,)), 4),
    "(pad): the result has the shape (4, 4)": on_x(ops.PAD, (4, 4), ZERO, attribute=0),
    "(3, 1) do not fit in (2, 3)": build.gather(X, 1, constant(0, int64, (3, 1))),
    "the index is float32": build.gather(X, 1, X),
    "(2, 1), not (2, 2)": on_x(REDUCE, (2, 1), attribute=Reduction(adding(float32), 1, 2)),
    "its combiner holds relu": reduced_by(lambda a, b: build.like(RELU, a + b)),
    "a result of its combiner is bool": reduced_by(lambda a, b: a < b),
    "has 2 results of its combiner, not 1": reduced_by(lambda a, b: (a, b)),
    "%2 (xor): xor is not defined": reduced_by(lambda a, b: elementwise(ops.XOR, a, b)),
    "(reduce): an operand is float32, not int64": reduced_by(lambda a, b: a + b, int64),
    "has 2 operands, not 1": on_x(REDUCE, (2, 1), X, attribute=Reduction(adding(float32), 1)),
    "cannot contract (2, 3) with (2, 3)": on_x(CONTRACT, (2, 3), X, attribute=False),
    "axis 2 is out of range": on_x(SCAN, (2, 3), attribute=Reduction(adding(float32), 2)),
    "(check): the condition has the shape ()": on_x(
        ops.CHECK, (2, 3), constant(1, bool_), attribute=0
    ),
    "does not write through a chain of views": build.update(X, X, X),
    "the place has the shape (3, 2)": build.update(
        X, build.place(build.transpose(X)), constant(0, float32)
    ),
    "(2, 3) does not broadcast to (3, 2)": build.update(X, build.transpose(build.place(X)), X),
    "uses a place as a value": X + build.place(X),
    "is a place, and is returned": build.place(X),
}


@pytest.mark.parametrize("message", BROKEN)
def test_refuses(message):
    with pytest.raises(InvalidIR, match=re.escape(message)):
        verify_graph(function_of([BROKEN[message]]))


def test_composites_are_refused_only_in_a_primitive_graph():
    graph = function_of([build.like(RELU, X)])
    verify_graph(graph)
    with pytest.raises(InvalidIR, match=r"%1 \(relu\): is a composite"):
        verify_graph(graph, primitive=True)


def test_unrelated_symbols_are_compared_by_their_hints():
    n, m = (ix.of(ix.Symbol(name, hint)) for name, hint in (("n", 2), ("m", 6)))
    x = Node(ops.INPUT, float32, (n, 3), attribute=0)
    verify_graph(function_of([build.reshape(x, (m,))]))
    with pytest.raises(InvalidIR, match="reshapes"):
        verify_graph(function_of([build.reshape(x, (m, 2))]))
