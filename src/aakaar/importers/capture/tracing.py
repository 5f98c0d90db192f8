"""A short way from Dynamo's graph to an ATen one, for plain inference.

AOTAutograd runs a graph twice on fake tensors, beneath two more layers of tracing, and that is
nearly all of a first call that is not Dynamo's. Most graphs of inference need none of what it is
for. This runs one once, and gives up at anything that it is not sure of: a gradient, a symbolic
size, dropout, an op with no lowering, or a write that another tensor could see.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses import FakeTensor
from torch.amp.autocast_mode import _enter_autocast, _exit_autocast
from torch.utils._python_dispatch import TorchDispatchMode

from aakaar.importers.aten import lowering
from aakaar.importers.capture.decompositions import decompositions

aten = torch.ops.aten

_WITHOUT_TENSORS = (_enter_autocast, _exit_autocast, torch._C._log_api_usage_once)
_HANDED_ON = ("stack_trace", "source_fn_stack", "tensor_dict")  # of a node's `meta`


class _NotPlain(Exception):
    """The graph needs AOTAutograd."""


def trace_inference(module: fx.GraphModule) -> fx.GraphModule | None:
    """The functional ATen graph, or None."""
    inputs = [x.meta.get("example_value") for x in module.graph.find_nodes(op="placeholder")]
    if not inputs or not _is_plain(module.graph):
        return None
    recorder = _Recorder()
    try:
        with inputs[0].fake_mode, enable_python_dispatcher(), recorder:
            _Interpreter(module, recorder).run(*inputs)
    except _NotPlain:
        return None
    finally:
        torch.clear_autocast_cache()  # which would hold fake tensors
    return fx.GraphModule(recorder.constants, recorder.graph)


def _is_plain(graph: fx.Graph) -> bool:
    """Whether it only makes tensors of known sizes, and leaves autograd out of it."""
    if torch._C._are_functorch_transforms_active() or torch.autograd.forward_ad._current_level >= 0:
        return False
    targets = [node.target for node in graph.nodes]
    values = (
        node.meta.get("example_value") if node.op != "get_attr" else None
        for node in graph.nodes
        if node.op != "output" and node.target not in _WITHOUT_TENSORS
    )
    is_balanced = targets.count(_enter_autocast) == targets.count(_exit_autocast)
    return is_balanced and all(map(_is_plain_tensor, values))


def _is_plain_tensor(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain_tensor, value))
    return (
        type(value) is FakeTensor
        and value.layout is torch.strided
        and not value._has_symbolic_sizes_strides
        and not (value.requires_grad and torch.is_grad_enabled())
    )


class _Interpreter(fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: fx.GraphModule, recorder: _Recorder) -> None:
        super().__init__(module)
        self.recorder, self.extra_traceback = recorder, False

    def run(self, *inputs: torch.Tensor) -> None:
        """It may stop inside an autocast block, which must then be left."""
        self._entered: list[Any] = []
        try:
            super().run(*inputs)
        finally:
            for block in reversed(self._entered):
                _exit_autocast(block)

    def run_node(self, node: fx.Node) -> Any:
        recorder = self.recorder
        recorder.meta = {key: node.meta[key] for key in _HANDED_ON if key in node.meta}
        value = super().run_node(node)
        if node.op == "placeholder":
            recorder.bind(value, recorder.graph.placeholder(node.name))
        elif node.op == "output":
            recorder.graph.output(fx.node.map_aggregate(value, recorder.node_of))
        elif node.target is _enter_autocast:
            self._entered.append(value)
        elif node.target is _exit_autocast:
            self._entered.pop()
        return value


class _Recorder(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.graph, self.meta = fx.Graph(), dict[str, Any]()
        self.constants: dict[str, torch.Tensor] = {}
        self._nodes: dict[int, fx.Node] = {}  # each tensor's value now, by its id
        self._aliases: dict[int, list[int]] = {}  # of each in memory that the graph has allocated
        self._kept: list[object] = []  # so that no id is used again

    def node_of(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in self._nodes:
            raise _NotPlain
        return self._nodes[id(value)]

    def bind(self, value: Any, node: fx.Node, base: object = None) -> None:
        """`base` is what it is a view of, if anything."""
        node.meta.update(self.meta, val=value)
        self._kept.append(value)
        if isinstance(value, list | tuple):
            for number, part in enumerate(value):
                item = self.graph.call_function(operator.getitem, (node, number))
                self.bind(part, item, base)
        elif isinstance(value, torch.Tensor):
            self._nodes[id(value)] = node
            aliases = [] if base is None else self._aliases.get(id(base))
            if aliases is not None and node.op == "call_function":
                self._aliases[id(value)] = aliases
                aliases.append(id(value))

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op is torch.ops.prim.device.default:
            return op(*args, **kwargs)
        if op is aten.lift_fresh.default:
            return self._constant(*args)
        if not isinstance(op, torch._ops.OpOverload):
            raise _NotPlain
        if op._can_decompose():
            return self._again(op.decompose, *args, **kwargs)
        if op._schema.is_mutable:
            return self._write(op, *args, **kwargs)
        if op.name() in lowering:
            return self._record(op, args, kwargs)
        if op in decompositions():
            return self._again(decompositions()[op], *args, **kwargs)
        raise _NotPlain

    def _again(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with self:
            result = function(*args, **kwargs)
        if result is NotImplemented:
            raise _NotPlain
        return result

    def _record(self, op: Any, args: Any, kwargs: Any) -> Any:
        node = self.graph.call_function(op, *fx.node.map_aggregate((args, kwargs), self.node_of))
        result = op(*args, **kwargs)
        is_view = op.is_view or op is aten._unsafe_view.default
        self.bind(result, node, args[0] if is_view else None)
        return result

    def _constant(self, tensor: torch.Tensor) -> Any:
        """What `torch.tensor` has made from Python's numbers."""
        if isinstance(tensor, FakeTensor):
            raise _NotPlain
        self.constants[name := f"constant{len(self.constants)}"] = tensor
        self.bind(tensor, self.graph.get_attr(name))
        return self._record(aten.lift_fresh_copy.default, (tensor,), {})

    def _write(self, op: Any, target: Any, /, *args: Any, **kwargs: Any) -> Any:
        """`add_` becomes `add`, in the graph's own memory. No alias may be read afterwards."""
        packet = getattr(aten, op.overloadpacket.__name__.removesuffix("_"), None)
        twin = getattr(packet, op._overloadname, None)
        if op.namespace != "aten" or twin is None or id(target) not in self._aliases:
            raise _NotPlain
        ours, its = ([(x.name, x.type) for x in y._schema.arguments] for y in (op, twin))
        if twin._schema.is_mutable or twin.is_view or ours != its:
            raise _NotPlain
        new = self._again(twin, target, *args, **kwargs)
        if _layout(new) != _layout(target):
            raise _NotPlain
        node = self.node_of(new)
        for alias in self._aliases[id(target)]:
            self._nodes.pop(alias, None)
        self._nodes[id(target)], self._aliases[id(target)] = node, [id(target)]
        return target


def _layout(x: torch.Tensor) -> object:
    moving = [stride for extent, stride in zip(x.shape, x.stride(), strict=True) if extent > 1]
    return x.dtype, x.shape, moving, x.storage_offset()
