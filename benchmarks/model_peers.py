"""How each contestant of `models.py` runs a model. As a script, it is a contestant's process."""

import io
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import aakaar
from aakaar.bench.definition import Arrays, Library, Sample, Size
from model_workloads import MODELS, Model, ModelRunner
from peers import CONTESTANTS, FUSED, JIT, Contestant, Idioms
from worker import Server, serve

TORCH = CONTESTANTS["torch"]
ONNX = Contestant("onnx", "ONNX Runtime", "onnxruntime", "")


def _runner(library: Library, workload: Model) -> ModelRunner:
    model = workload.build(library).to(getattr(library, workload.dtype))
    return ModelRunner(library, workload, model)


def _aakaar(workload: Model, size: Size) -> Idioms:
    return {"plain": _runner(aakaar, workload)}


def _jit(workload: Model, size: Size) -> Idioms:
    if workload.is_per_token:  # the loop reads each token, and slices the cache anew
        return {}
    return {"jit": replace(_runner(aakaar, workload), jit=True)}


def _torch(workload: Model, size: Size) -> Idioms:
    import torch

    idioms: Idioms = {"plain": _runner(torch, workload)}
    if len(size) == 4:  # images

        def start(library: Library, model: Any, images: Any, *rest: Any) -> Any:
            model, images = (x.to(memory_format=torch.channels_last) for x in (model, images))
            return workload.start(library, model, images, *rest)

        idioms["channels last"] = _runner(torch, replace(workload, start=start))
    return idioms


@dataclass(frozen=True)
class _Session:
    run: Callable[..., Arrays]

    def bind(self, sample: Sample) -> Callable[[], Arrays]:
        return lambda: self.run(*sample.inputs)

    def read(self, result: Arrays) -> Arrays:
        return result


def _opened(model: str | bytes) -> Callable[..., Arrays]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = aakaar.get_num_threads()  # its default ignores affinity
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    names = [given.name for given in session.get_inputs()]
    return lambda *inputs: session.run(None, dict(zip(names, inputs, strict=True)))


def _published_minilm() -> _Session:
    from huggingface_hub import hf_hub_download

    encode = _opened(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))

    def run(tokens: Any, mask: Any) -> Arrays:
        [hidden] = encode(tokens, mask.astype(np.int64), np.zeros_like(tokens))
        totals = (mask[:, None].astype(np.float32) @ hidden)[:, 0]
        return [totals / np.linalg.norm(totals, axis=1, keepdims=True)]

    return _Session(run)


def _onnx(workload: Model, size: Size) -> Idioms:
    if workload.name not in ("minilm", "resnet18"):
        return {}
    import torch

    inputs = tuple(map(torch.tensor, workload.inputs(np.random.default_rng(0), *size)))
    exported = io.BytesIO()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        torch.onnx.export(workload.build(torch), inputs, exported, dynamo=False)
    idioms: Idioms = {"exported": _Session(_opened(exported.getvalue()))}
    if workload.name == "minilm":
        idioms["published"] = _published_minilm()
    return idioms


IDIOMS = {FUSED: _aakaar, JIT: _jit, TORCH: _torch, ONNX: _onnx}


class _ModelServer(Server):
    def idioms(self, workload: str, size: Size) -> Idioms:
        return IDIOMS[self._contestant](MODELS[workload], size)

    def tolerance(self, workload: str) -> float:
        return MODELS[workload].tolerance


if __name__ == "__main__":
    serve(_ModelServer(next(c for c in IDIOMS if c.name == sys.argv[1])))
