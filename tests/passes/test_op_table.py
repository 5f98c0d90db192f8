"""No op in the table is dead: some program puts each one in a graph."""

import re

from engine.harness import given

import aakaar
from aakaar import nn, optim
from aakaar.engine.trace import Trace
from aakaar.ir import ops
from aakaar.ir.ops import COMPOSITES
from aakaar.nn import functional as F
from aakaar.rules.attention import ATTENTION_GRADIENTS
from aakaar.rules.convolution import CONVOLUTION_WEIGHT
from aakaar.rules.loops import DETACH
from aakaar.rules.reductions import SQUARED_DEVIATIONS
from aakaar.rules.registry import expansion
from aakaar.rules.scans import RECURRENCE
from aakaar.rules.searching import COUNT_TRUE
from aakaar.rules.views import STORED
from support.reference import make

UNARY = "neg abs floor ceil round trunc sign sqrt rsqrt exp log log1p tanh erf sin cos relu sigmoid"
BINARY = "add sub mul div fmod remainder floor_divide pow maximum minimum eq ne lt le"
UNARY += " exp2 expm1 log2 logit erfc erfinv tan asin acos sinh cosh asinh acosh atanh"
BINARY += " logaddexp xlogy atan2 hypot"
ALONG_A_DIM = "argsort sum mean var amax amin argmax argmin cumsum softmax log_softmax"
ALONG_A_DIM += " prod cumprod logcumsumexp"


def programs():
    x, y, whole = given(12, 12), given(12, 12, seed=1), given(12, dtype="int32")
    labels = aakaar.arange(12)
    yield from (getattr(aakaar, name)(x) for name in UNARY.split())
    yield from (getattr(aakaar, name)(x, y) for name in BINARY.split())
    yield from (getattr(x, name)(1) for name in ALONG_A_DIM.split())
    yield from (f(x) for f in (F.leaky_relu, F.silu, F.gelu, F.softplus))
    yield from (x.max(1).values, x.min(1).values, x**3, x.clamp(0, 1), x.double(), x.clone())
    yield from (f(x, 1).indices for f in (aakaar.cummax, aakaar.cummin, aakaar.median))
    yield from (x.median(), x.kthvalue(2).indices, aakaar.searchsorted(x, y), aakaar.randperm(2000))
    yield from (aakaar.zeros(1 << 18).argsort(), aakaar.ones(1 << 15).nonzero())
    yield x.abs().multinomial(2, replacement=True)
    yield from (x.lerp(y, 0.25), x.nan_to_num(), x.signbit())
    yield from (~whole, whole & 1, whole | 1, whole ^ 1, aakaar.where(x > 0, x, y))
    yield from (aakaar.full((3,), 2.0), aakaar.arange(3), aakaar.linspace(0, 1, 3))
    yield from (aakaar.rand(3, seed=0), aakaar.randn(3, seed=0), aakaar.cat([x, y]))
    yield from (x.view(-1) + 1, x.t() + 1, x[:1].expand(3, 12) + 1, F.pad(x, (1, 1)), x[labels])
    yield from (x.roll(1, 0), F.pad(x, (1, 1), "reflect"), aakaar.arange(1, 3))
    yield from (F.interpolate(x[None], 5), x.norm(), F.huber_loss(x, y))
    yield from (F.adaptive_avg_pool1d(x, 5), F.adaptive_max_pool1d(x, 5))
    yield from (x @ y, F.linear(x, y), F.cross_entropy(x, labels))
    yield from (F.layer_norm(x, (12,)), F.layer_norm(x, (12,), y[0], y[1]), F.rms_norm(x, (12,)))
    yield from (nn.GRUCell(12, 2)(x), nn.LSTMCell(12, 2)(x)[0], nn.GRU(12, 2)(x)[0])
    target = x.clone()
    target[1:] = 0
    yield target
    yield x.clone().copy_(y)
    aakaar.execute_kernel("vector_relu", x, target := y.clone())
    yield target
    taps = make([[[1, 2]]], requires_grad=True)
    F.conv1d(F.conv_transpose1d(x[:, None], taps), taps).sum().backward()
    yield taps.grad
    yield from (F.conv2d(given(1, 16, 8, 8), given(16, 16, 3, 3), stride=n) for n in (1, 2))
    taps = make([[[1, 2]], [[3, 4]]], requires_grad=True)
    F.conv1d(F.conv1d(given(1, 1, 5), taps), taps, groups=2).square().sum().backward()
    yield taps.grad
    heads = make([[1, 2], [3, 4]], requires_grad=True)
    F.scaled_dot_product_attention(heads, heads, heads).sum().backward()
    yield heads.grad
    leaf = make([1, 2], requires_grad=True)
    (leaf * leaf).sum().backward()
    yield leaf.grad


def ops_of_an_optimizer_step(monkeypatch):
    """A step runs at once, so it cannot be explained."""
    found, walk = set(), Trace.__init__

    def spy(trace, roots):
        walk(trace, roots)
        found.update(node.op.label for node in trace.nodes)

    leaf = make([1, 2], requires_grad=True)
    leaf.sum().backward()
    monkeypatch.setattr(Trace, "__init__", spy)
    optim.SGD([leaf], lr=0.1).step()
    optim.Adam([leaf]).step()
    return found


def test_every_op_is_reachable(monkeypatch):
    found = ops_of_an_optimizer_step(monkeypatch)
    monkeypatch.undo()
    for result in programs():
        report = aakaar.explain(result)
        found.update(re.findall(r"\] = (\w+)", report.dump("graph") + report.dump("optimized")))
    # An extent needs a size symbol, which only a plan for varying sizes has.
    # Autodiff makes gradients of weights and of attention, and a recurrence, which it then expands.
    # Only expansions sum squared deviations. Only a loop's body detaches.
    # Only passes say how a value is stored.
    # The flags of `nonzero` are counted at once.
    # An example is gone by the time that vmap returns.
    # A tuple only carries a rule's results within a pass.
    unseen = (
        ops.EXTENT,
        CONVOLUTION_WEIGHT,
        ATTENTION_GRADIENTS,
        RECURRENCE,
        COUNT_TRUE,
        SQUARED_DEVIATIONS,
        DETACH,
        STORED,
        ops.EXAMPLE,
        ops.TUPLE,
    )
    assert {op.label for op in ops.ALL} - found == {op.label for op in unseen}


def test_every_composite_expands_or_is_left_to_autodiff():
    composites = {op for op in ops.ALL if op.kind in COMPOSITES}
    assert composites ^ set(expansion) == {ops.BACKWARD, ops.TUPLE}
