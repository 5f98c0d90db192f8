"""PyTorch, eager and compiled. Both run a workload's own definition, and the alternatives here."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from aakaar.bench.definition import Expression, Size, Training, Workload
from aakaar.bench.runners import Backend, ExpressionRunner, TrainingRunner
from peers import Idioms
from peers.idioms import FunctionalTrainingRunner, Idiom, coordinates_first, weight_in_out
from suite.runners import runner

TORCH = Backend(
    load=torch.tensor,  # A copy in PyTorch's own aligned memory.
    finish=lambda tensors: None,
    read=lambda tensor: tensor.detach().numpy(),
)
TORCH_CUDA = Backend(
    load=lambda array: torch.tensor(array, device="cuda"),
    finish=TORCH.finish,
    read=lambda tensor: TORCH.read(tensor.cpu()),
    device="cuda",
    synchronize=lambda: torch.cuda.synchronize(),
)

_compile = partial(torch.compile, dynamic=False, fullgraph=True)


def _chain_in_place(x: Tensor, gate: Tensor, residual: Tensor, bias: Tensor) -> list[Tensor]:
    out = torch.ops.aten.gelu_(x + bias)
    return [torch.addcmul(residual, out, gate, out=out)]


def _column_stats_two_pass(x: Tensor) -> list[Tensor]:
    mean = x.mean(dim=0)
    return [mean, (x - mean).square_().mean(dim=0)]


def _n_body_by_coordinate(coordinates: Tensor) -> list[Tensor]:
    x, y, z = ((c[:, None] - c).square_() for c in coordinates)
    return [x.add_(y).add_(z).sqrt_().sum(dim=1)]


def _addmm_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> list[Tensor]:
    return [functional.gelu(torch.addmm(bias, x, weight))]


_ALTERNATIVES = {
    "column_stats": [
        Idiom("var_mean", lambda x: torch.var_mean(x, dim=0, correction=0)[::-1]),
        Idiom("two passes", _column_stats_two_pass),
    ],
    "n_body": [Idiom("by coordinate", _n_body_by_coordinate, coordinates_first)],
    "linear_gelu": [Idiom("weight (in, out)", _addmm_gelu, weight_in_out)],
}
_EAGER_ALTERNATIVES = {
    "elementwise": [Idiom("in place", _chain_in_place)],
    "n_body": [Idiom("cdist", lambda points: [torch.cdist(points, points).sum(dim=1)])],
}


def eager(workload: Workload, size: Size) -> Idioms:
    idioms = {"plain": runner(torch, TORCH, workload, size)}
    for table in (_ALTERNATIVES, _EAGER_ALTERNATIVES):
        for idiom in table.get(workload.name, []):
            idioms[idiom.name] = ExpressionRunner(TORCH, idiom.function, idiom.layout)
    return idioms


def compiled(workload: Workload, size: Size) -> Idioms:
    torch.compiler.reset()  # Or every call would first test the guards of earlier cases.
    match workload:
        case Expression():
            plain = Idiom("plain", lambda *inputs: workload.program(torch, *inputs))
            idioms = [plain, *_ALTERNATIVES.get(workload.name, [])]
            return {i.name: ExpressionRunner(TORCH, _compile(i.function), i.layout) for i in idioms}
        case Training():
            model = _compile(workload.model(torch, *size))
            return {
                "model": TrainingRunner(torch, TORCH, model, workload.learning_rate),
                "whole step": _whole_step(workload, size),
            }
    return {}


def _whole_step(workload: Training, size: Size) -> FunctionalTrainingRunner:
    model = workload.model(torch, *size)
    names = [name for name, _ in model.named_parameters()]

    def loss(parameters: Sequence[Tensor], *inputs: Tensor) -> Tensor:
        named = dict(zip(names, parameters, strict=True))
        value: Tensor = torch.func.functional_call(model, named, inputs)
        return value

    def differentiate(parameters: Sequence[Tensor], *inputs: Tensor) -> tuple[Tensor, list[Tensor]]:
        gradients, value = torch.func.grad_and_value(loss)(parameters, *inputs)
        return value, gradients

    return FunctionalTrainingRunner(TORCH, differentiate, workload.learning_rate, _compile)
