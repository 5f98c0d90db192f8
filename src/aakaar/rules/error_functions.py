"""The complement and the inverse of erf, which are written as those in `elementary` are."""

from __future__ import annotations

import math

from aakaar.ir import ops
from aakaar.ir.build import cast, exp, fma, like, log, sqrt, where
from aakaar.ir.dtypes import float64
from aakaar.ir.graph import Node, constant, elementwise
from aakaar.ir.ops import FLOATS, Kind, Op
from aakaar.rules.elementary import polynomial, signed_as
from aakaar.rules.registry import Gradients, derivative, expansion

ERFC = Op("erfc", Kind.POINTWISE_COMPOSITE, domain=FLOATS)
ERFINV = Op("erfinv", Kind.POINTWISE_COMPOSITE, domain=FLOATS)

# From tools/fit_polynomials.py, lowest power first.
# fmt: off
_ERFC = (1.0740069063179503, -0.8833944605430606, 0.590228417822546, -0.31046663443950046,
         0.11952727615582219, -0.026836443368106346, -0.0012169179716427674, 0.0030775713950630316,
         -0.0004996733486552313, -0.00033402892919747986)
_ERFINV = (2.396715704740739, 1.2512629773272184, -0.06931619901424076, -0.00551868122868143,
           0.03283117771838028, -0.028885317890179497, 0.011043419474962379, 0.0032067529841485706,
           -0.007042776729300434, 0.003944883638665817, 0.0003986283948630144,
           -0.0021395278221823166, 0.0008684163811199007, 0.0004854946979973133,
           -0.0003548025315294847, -4.4477520623332376e-05, 4.850963817808183e-05)
# fmt: on


@expansion(ERFC)
def _erfc(node: Node, x: Node) -> Node:
    """Below float64, a polynomial in (x - 3) / (x + 3), times exp(-x**2) / (x + 3)."""
    if x.dtype is float64:
        return _double_erfc(x)
    size = cast(elementwise(ops.MINIMUM, 10.1, like(ops.ABS, x)), float64)
    inverse = 1 / (size + 3)
    tail = polynomial(fma(inverse, -6, 1), _ERFC) * inverse * exp(-size * size)
    return cast(where(x < 0, 2 - tail, tail), x.dtype)


def _double_erfc(x: Node) -> Node:
    """In the tail, the trapezoid rule on an integral for erfc, with a term for its pole.

    The rule's error is exp(-(pi / step) ** 2).
    """
    far, step = elementwise(ops.MINIMUM, x, 30), 0.5
    square, total = far * far, constant(0, float64)
    for n in range(12, 0, -1):
        total = total + math.exp(-((n * step) ** 2)) / (square + (n * step) ** 2)
    scaled = far * (2 * step / math.pi) * (total + 0.5 / square)
    coarse = like(ops.ROUND, far * 64) * (1 / 64)  # its square is exact
    tail = scaled * exp((coarse - far) * (coarse + far)) * exp(-(coarse * coarse))
    pole = where(far < math.pi / step, 2 / (1 - exp(far * (math.tau / step))), 0)
    return where(x < 0.46, 1 - like(ops.ERF, x), tail + pole)


@derivative(ERFC)
def _erfc_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (-2 / math.sqrt(math.pi) * exp(-(x * x))),)


@expansion(ERFINV)
def _erfinv(node: Node, x: Node) -> Node:
    """Below float64, x times a polynomial in sqrt(4 - log(1 - x**2))."""
    if x.dtype is float64:
        return _double_erfinv(x)
    v = sqrt(4 - cast(log((1 - x) * (1 + x)), float64)) - 3.25
    even, odd = (polynomial(v * v, _ERFINV[n::2]) for n in range(2))  # two chains, side by side
    ratio = fma(v, odd, even)
    return where(like(ops.ABS, x).equals(1), x * math.inf, cast(cast(x, float64) * ratio, x.dtype))


def _double_erfinv(x: Node) -> Node:
    """Winitzki's estimate, good to 0.2%, and then Halley's method, which triples the digits."""
    size, shape = like(ops.ABS, x), 0.147
    gap = log((1 - size) * (1 + size))
    middle = 2 / (math.pi * shape) + gap * 0.5
    root = sqrt(like(ops.ABS, sqrt(middle * middle - gap * (1 / shape)) - middle))
    root = where(size < 0.1, size * (math.sqrt(math.pi) / 2), root)  # where the estimate cancels
    for _ in range(3):
        excess = where(size < 0.5, like(ops.ERF, root) - size, (1 - size) - like(ERFC, root))
        newton = excess * (math.sqrt(math.pi) / 2) * exp(root * root)
        root = root - newton / (1 + root * newton)
    return signed_as(x, where(size.equals(1), math.inf, root))


@derivative(ERFINV)
def _erfinv_vjp(grad: Node, out: Node, x: Node) -> Gradients:
    return (grad * (math.sqrt(math.pi) / 2 * exp(out * out)),)
