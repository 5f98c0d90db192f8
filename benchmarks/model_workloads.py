"""The examples' models as workloads. PyTorch runs the same source, with its import changed.

A workload's `start(library, model, *inputs)` returns the call to time. Its reference is what that
call gives on PyTorch in float32.
"""

import functools
import importlib
import itertools
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import aakaar
from aakaar.bench.definition import Arrays, Library, Sample, Size, Tensor, Workload

EXAMPLES = Path(__file__).parents[1] / "examples"
PROMPT_TOKENS = 16
_WARM_TOKENS = 8  # so that the token that is checked comes from the plan that is timed
_WARM_STEPS = 2  # so that the loss that is checked depends on updates

Call = Callable[[], Sequence[Tensor]]


def example(library: Library, name: str) -> Any:
    """A module of examples/ in which `aakaar` means `library`. A process uses one library."""
    if str(EXAMPLES) not in sys.path:
        sys.path.append(str(EXAMPLES))
    parts = ("", ".nn", ".utils.data")
    ours = {f"aakaar{part}": importlib.import_module(f"aakaar{part}") for part in parts}
    sys.modules.update(
        {f"aakaar{part}": importlib.import_module(library.__name__ + part) for part in parts}
    )
    try:
        return importlib.import_module(name)
    finally:
        sys.modules.update(ours)


@dataclass(frozen=True, kw_only=True)
class Model(Workload):
    build: Callable[[Library], Any]
    start: Callable[..., Call]
    dtype: str = "float32"
    tolerance: float = 1e-3
    is_per_token: bool = False
    is_training: bool = False

    @property
    def warm_calls(self) -> int:
        return _WARM_TOKENS if self.is_per_token else _WARM_STEPS if self.is_training else 0

    @functools.cached_property
    def bytes_per_token(self) -> int:
        """Every weight but the table of positions, of which a token reads one row."""
        import torch

        weights = self.build(torch).named_parameters()
        count = sum(weight.numel() for name, weight in weights if name != "wpe.weight")
        return count * getattr(torch, self.dtype).itemsize

    def _sample(self, rng: np.random.Generator, size: Size) -> Sample:
        import torch

        torch.manual_seed(0)
        runner = ModelRunner(torch, self, self.build(torch).float())
        state = runner.model.state_dict().values() if self.is_training else ()
        inputs, parameters = self.inputs(rng, *size), [x.numpy().copy() for x in state]
        results = runner.read(runner.bind(Sample(inputs, {}, parameters))())
        return Sample(inputs, {f"output {n}": x for n, x in enumerate(results)}, parameters)


@dataclass(frozen=True)
class ModelRunner:
    library: Library
    workload: Model
    model: Any
    jit: bool = False

    def bind(self, sample: Sample) -> Call:
        library, model = self.library, self.model
        if sample.parameters:
            tensors = map(library.tensor, sample.parameters)
            model.load_state_dict(dict(zip(model.state_dict(), tensors, strict=True)))
        inputs = [library.tensor(array) for array in sample.inputs]
        capture = self.workload.start(library, model, *inputs)
        capture = aakaar.jit(capture) if self.jit else capture

        def call() -> Sequence[Tensor]:
            results = capture()
            if library is aakaar:
                aakaar.realize(*results)
            return results

        for _ in range(self.workload.warm_calls):
            call()
        return call

    def read(self, result: Sequence[Tensor]) -> Arrays:
        return [tensor.detach().float().numpy().copy() for tensor in result]


def _infer(library: Library, model: Any, *inputs: Tensor) -> Call:
    return library.inference_mode()(lambda: [model(*inputs)])


def _prompt(library: Library, model: Any, tokens: Tensor) -> Call:
    return _infer(library, lambda: model.logits(model(tokens)[:, -1]))


def _decode(library: Library, model: Any, tokens: Tensor) -> Call:
    """A call is one token. The text is fixed, so that rounding cannot lead contestants apart."""
    text = tokens[0].tolist()
    caches = [example(library, "decoding").Cache(len(text)) for _ in range(model.depth)]
    positions = itertools.cycle(range(PROMPT_TOKENS, len(text)))

    @library.inference_mode()
    def extend(start: int, end: int) -> Sequence[Tensor]:
        for cache in caches:
            cache.length = start
        logits = model.logits(model(library.tensor([text[start:end]]), caches)[:, -1])
        logits.argmax(-1).item()
        return [logits]

    def call() -> Sequence[Tensor]:
        position = next(positions)
        return extend(position, position + 1)

    extend(0, PROMPT_TOKENS)
    return call


def _train(library: Library, model: Any, loss_of: Callable[[], Tensor]) -> Call:
    optimizer = library.optim.AdamW(model.parameters(), lr=1e-3)

    def step() -> Sequence[Tensor]:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return [loss]

    return step


def _train_digits(library: Library, model: Any, images: Tensor, labels: Tensor) -> Call:
    return _train(
        library, model, lambda: library.nn.functional.cross_entropy(model(images), labels)
    )


def _train_gpt(library: Library, model: Any, windows: Tensor) -> Call:
    loss_on = example(library, "char_gpt").loss_on
    return _train(library, model, lambda: loss_on(model, windows))


def _tokens(rng: np.random.Generator, *size: int) -> Arrays:
    return [rng.integers(1000, 20000, size)]


def _sentences(rng: np.random.Generator, batch: int, length: int) -> Arrays:
    lengths = rng.integers(length * 3 // 4, length + 1, (batch, 1))
    return [*_tokens(rng, batch, length), np.arange(length) < lengths]


def _images(rng: np.random.Generator, *size: int) -> Arrays:
    return [rng.standard_normal(size, np.float32)]


def _pretrained(module: str, *repository: str) -> Callable[[Library], Any]:
    return lambda library: example(library, module).pretrained(*repository)


def _sizes(*sizes: Size) -> Mapping[str, Size]:
    return {str(size): size for size in sizes}


_DISTILGPT2 = _pretrained("gpt2", "distilbert/distilgpt2")
_SMOLLM2 = _pretrained("llama", "HuggingFaceTB/SmolLM2-135M-Instruct")
_PER_TOKEN: dict[str, Any] = {
    "sizes": _sizes((1, PROMPT_TOKENS + 100)),
    "inputs": _tokens,
    "start": _decode,
    "is_per_token": True,
}
_ALPHABET = 65

_MODELS = [
    Model(name="distilgpt2_token", build=_DISTILGPT2, **_PER_TOKEN),
    Model(name="smollm2_token", build=_SMOLLM2, **_PER_TOKEN),
    # Thirty layers that keep 8 bits leave errors of one or two percent, in PyTorch too.
    Model(
        name="smollm2_bf16_token", build=_SMOLLM2, dtype="bfloat16", tolerance=0.05, **_PER_TOKEN
    ),
    Model(
        name="distilgpt2_prompt",
        sizes=_sizes((1, 128)),
        inputs=_tokens,
        build=_DISTILGPT2,
        start=_prompt,
    ),
    Model(
        name="minilm",
        sizes=_sizes((1, 16), (16, 64)),
        inputs=_sentences,
        build=_pretrained("embed"),
        start=_infer,
    ),
    Model(
        name="resnet18",
        sizes=_sizes((1, 3, 224, 224), (8, 3, 224, 224)),
        inputs=_images,
        build=_pretrained("classify"),
        start=_infer,
    ),
    Model(
        name="digits_step",
        sizes=_sizes((64, 1, 8, 8)),
        inputs=lambda rng, *size: [*_images(rng, *size), rng.integers(10, size=size[0])],
        build=lambda library: example(library, "digits").network(),
        start=_train_digits,
        is_training=True,
    ),
    Model(
        name="char_gpt_step",
        sizes=_sizes((16, 64)),
        inputs=lambda rng, batch, length: [rng.integers(_ALPHABET, size=(batch, length + 1))],
        build=lambda library: example(library, "char_gpt").network(_ALPHABET),
        start=_train_gpt,
        is_training=True,
    ),
]
MODELS = {model.name: model for model in _MODELS}
