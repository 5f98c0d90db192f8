"""How each contestant runs a model. As a script, it is a contestant's process."""

import functools
import gc
import statistics
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from importlib.metadata import version
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn

import machine
from aakaar.bench.definition import Size
from on_torch.trials import (
    Forward,
    Trial,
    check_logits,
    check_step,
    check_step_with_dropout,
    infer,
    step,
    step_results,
    without_dropout,
)
from peers import Contestant
from worker import Server, serve

EAGER = Contestant("eager", "eager", "torch", "")
DYNAMO = Contestant("dynamo", "Dynamo alone", "torch", "")
INDUCTOR = Contestant("inductor", "Inductor", "torch", "")
INDUCTOR_FROZEN = Contestant("inductor-frozen", "Inductor frozen", "torch", "")
ONNX = Contestant("onnx", "ONNX Runtime", "onnxruntime", "")
AAKAAR = Contestant("aakaar", "aakaar", "aakaar", "")
AAKAAR_FROZEN = Contestant("aakaar-frozen", "aakaar frozen", "aakaar", "")

CONTESTANTS = {
    contestant.name: contestant
    for contestant in (EAGER, DYNAMO, INDUCTOR, INDUCTOR_FROZEN, ONNX, AAKAAR, AAKAAR_FROZEN)
}

_PROFILED_CALLS = 2


def _compile(contestant: Contestant, model: nn.Module, trial: Trial) -> Forward:
    match contestant.name:
        case EAGER.name:
            return model
        case DYNAMO.name:
            return torch.compile(model, backend="eager")
        case INDUCTOR.name:
            return torch.compile(model)
        case INDUCTOR_FROZEN.name:
            # Dynamo reads this too, before the back end's `options` apply.
            torch._inductor.config.freezing = True
            return torch.compile(model)
        case ONNX.name:
            return _open_session(_export(model, trial))
        case AAKAAR.name:
            return torch.compile(model, backend="aakaar")
        case AAKAAR_FROZEN.name:
            return torch.compile(model, backend="aakaar", options={"freeze": True})
    raise ValueError(f"unknown contestant {contestant.name!r}")


def _export(model: nn.Module, trial: Trial) -> Path:
    """At the size that is timed. It is kept under a checksum of all that it depends on."""
    versions = [version(package) for package in ("torch", "onnxscript", trial.model.library)]
    checksum = zlib.crc32(repr([model, versions, [x.shape for x in trial.inputs]]).encode())
    for weight in model.state_dict().values():
        checksum = zlib.crc32(weight.contiguous().numpy(), checksum)
    path = trial.cache / f"{trial.model.name}-{checksum:08x}.onnx"
    if not path.exists():
        trial.cache.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=trial.cache) as folder:  # so that no file is kept half written
            draft = Path(folder, path.name)
            inputs = tuple(trial.tensors())
            model.requires_grad_(False)  # The exporter fails on a learned bias of attention.
            torch.onnx.export(model, inputs, draft, external_data=False, verbose=False)
            draft.replace(path)
    return path


def _open_session(path: Path) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()  # its default ignores affinity
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]

    def forward(*inputs: Tensor) -> Tensor:
        [logits] = session.run(None, {n: x.numpy() for n, x in zip(names, inputs, strict=True)})
        return torch.from_numpy(logits)

    return forward


class ModelServer(Server):
    """Holds one model at a time, so that a run pays for its imports once."""

    _calls: Sequence[Callable[[], Tensor]] = ()

    def prepare(
        self, workload: str, size: Size, samples: Sequence[Trial], only: str | None = None
    ) -> str:
        model = samples[0].load_model()
        is_training = samples[0].is_training
        call = (self._training if is_training else self._inference)(model, samples)
        self._calls = [functools.partial(call, trial.tensors()) for trial in samples]
        return "plain"

    def release(self) -> None:
        self._calls = ()
        torch.compiler.reset()
        if self._contestant == INDUCTOR_FROZEN:  # Its generated modules hold the packed weights.
            from torch._inductor.codecache import PyCodeCache

            PyCodeCache.cache_clear()
        gc.collect()
        machine.return_freed_memory()

    def take_turn(self, seconds: float) -> tuple[float, float]:
        """A call is so long that one warms up, and one more may fill the turn."""
        calls, times, cpu_start = cycle(self._calls), [], time.process_time()
        next(calls)()
        while not times or sum(times) < seconds:
            start = time.perf_counter()
            next(calls)()
            times.append(time.perf_counter() - start)
        return statistics.median(times), time.process_time() - cpu_start

    def first_call(self, workload: str, size: Size, sample: Trial) -> float:
        model, inputs = sample.load_model(), sample.tensors()
        start = time.perf_counter()
        logits = infer(_compile(self._contestant, model, sample), inputs)
        seconds = time.perf_counter() - start
        check_logits(logits.numpy(), sample)
        return seconds

    def torch_shares(self) -> dict[str, float]:
        """The share of the prepared call's time that each of PyTorch's kernels takes."""
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            start = time.perf_counter()
            for _, call in zip(range(_PROFILED_CALLS), cycle(self._calls)):
                call()
            microseconds = (time.perf_counter() - start) * 1e6
        events = (event for event in profile.key_averages() if _is_kernel(event.key))
        return {event.key: event.self_cpu_time_total / microseconds for event in events}

    def _inference(self, model: nn.Module, trials: Sequence[Trial]) -> Callable[..., Tensor]:
        forward = _compile(self._contestant, model, trials[0])
        for trial in [*trials, trials[0]]:  # The last sees whatever the first two kept.
            check_logits(infer(forward, trial.tensors()).numpy(), trial)
        return functools.partial(infer, forward)

    def _training(self, model: nn.Module, trials: Sequence[Trial]) -> Callable[..., Tensor]:
        with without_dropout(model):
            forward = _compile(self._contestant, model, trials[0])
            for trial in trials:
                check_step(step_results(model, forward, trial.tensors()), trial.expected)
        if expected := trials[0].with_dropout:
            torch.compiler.reset()  # Otherwise Dynamo takes the rates for variables.
            check_step_with_dropout(step_results(model, forward, trials[0].tensors()), expected)
        return functools.partial(step, model, forward)


def _is_kernel(event: str) -> bool:
    """Whether a profiler's event is an op of PyTorch's, other than an allocation or a view."""
    namespace, _, name = event.partition("::")
    if namespace != "aten" or "empty" in name or name in ("_unsafe_view", "resize_", "set_"):
        return False
    op = getattr(torch.ops.aten, name, None)
    return op is None or not any(getattr(op, overload).is_view for overload in op.overloads())


if __name__ == "__main__":
    serve(ModelServer(CONTESTANTS[sys.argv[1]]))
