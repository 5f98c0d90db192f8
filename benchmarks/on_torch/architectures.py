"""Models from transformers' and timm's own classes, with random weights, and their inputs.

model = ARCHITECTURES["bert"].build()
logits = model(*ARCHITECTURES["bert"].example())
model.train()(*ARCHITECTURES["bert"].example(is_training=True)).backward()
"""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from aakaar.bench.definition import Array, Size

Inputs = dict[str, Array]
"""By the model's keyword. The last is `labels`, which only training is given."""

_CLASSES = 1000
_COMMON_TOKENS = (1000, 30000)  # in every vocabulary here, and none of them special
_DECODED_TOKENS = 32
_JITTER = 0.1


class Task(nn.Module):
    """Gives a model's logits, or its loss if labels follow the inputs."""

    def __init__(self, model: nn.Module, keywords: Sequence[str], has_loss: bool) -> None:
        super().__init__()
        self.model, self.keywords, self.has_loss = model, tuple(keywords), has_loss

    def forward(self, *inputs: Tensor) -> Tensor:
        given = dict(zip(self.keywords, inputs, strict=False))
        labels = None if self.has_loss else given.pop("labels", None)
        output = self.model(**given)
        first = output if isinstance(output, Tensor) else output[0]
        return first if labels is None else nn.functional.cross_entropy(first, labels)


@dataclass(frozen=True)
class Architecture:
    name: str
    library: str
    construct: Callable[[ModuleType], nn.Module]
    inputs: Callable[..., Inputs]
    """`inputs(rng, *size)`"""
    inference_size: Size
    training_size: Size
    has_loss: bool = False
    """Whether the model takes labels. If not, its loss is cross-entropy."""

    def build(self) -> Task:
        """In eval mode, with the same weights each time."""
        library = import_library(self.library)
        torch.manual_seed(0)
        keywords = self.inputs(np.random.default_rng(0), *self.inference_size)
        task = Task(self.construct(library), list(keywords), self.has_loss).eval()
        with torch.no_grad():
            _jitter_vectors(task)
            _calibrate_batch_norms(task, self.example(is_training=True)[:-1])
        return task

    def size(self, is_training: bool) -> Size:
        return self.training_size if is_training else self.inference_size

    def example(self, is_training: bool = False, seed: int = 0) -> list[Tensor]:
        *inputs, labels = self.inputs(np.random.default_rng(seed), *self.size(is_training)).values()
        return [torch.tensor(array) for array in ([*inputs, labels] if is_training else inputs)]


@functools.cache
def import_library(name: str) -> ModuleType:
    if name != "torch" and importlib.util.find_spec("torchvision"):
        _import_torchvision()
    return importlib.import_module(name)


@functools.cache
def _import_torchvision() -> None:
    """Both libraries import it. Its CUDA build loads no ops beside a CPU build of PyTorch, and
    then insists on two that no model here uses."""
    try:
        importlib.import_module("torchvision")
    except RuntimeError:
        for op in ("nms", "qnms"):
            torch.library.define(f"torchvision::{op}", "(Tensor a, Tensor b, float c) -> Tensor")
        importlib.import_module("torchvision")


def _jitter_vectors(model: nn.Module) -> None:
    """Biases and the scales of residual branches start at 0, which would hide faults."""
    for parameter in model.parameters():
        if parameter.ndim == 1:
            parameter.add_(torch.randn_like(parameter), alpha=_JITTER)


def _calibrate_batch_norms(model: nn.Module, inputs: Sequence[Tensor]) -> None:
    """Give each the statistics of one batch, so that activations neither vanish nor blow up."""
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, nn.BatchNorm2d)}
    if not momenta:
        return
    for norm in momenta:
        norm.train().momentum = 1.0
    model(*inputs)
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum


def _tokens(rng: Generator, *shape: int) -> Array:
    return rng.integers(*_COMMON_TOKENS, shape)


def _signal(rng: Generator, *shape: int) -> Array:
    return rng.standard_normal(shape, np.float32)


def _prompt(rng: Generator, *shape: int) -> Inputs:
    return {"input_ids": _tokens(rng, *shape), "attention_mask": np.ones(shape, np.int64)}


def _decoded(rng: Generator, batch: int) -> Inputs:
    return {key: _tokens(rng, batch, _DECODED_TOKENS) for key in ("decoder_input_ids", "labels")}


def _text(rng: Generator, *shape: int) -> Inputs:
    return _prompt(rng, *shape) | {"labels": _tokens(rng, *shape)}


def _translation(rng: Generator, batch: int, tokens: int) -> Inputs:
    return _prompt(rng, batch, tokens) | _decoded(rng, batch)


def _spectrogram(rng: Generator, batch: int, bands: int, frames: int) -> Inputs:
    return {"input_features": _signal(rng, batch, bands, frames)} | _decoded(rng, batch)


def _waveform(rng: Generator, batch: int, samples: int) -> Inputs:
    letters = rng.integers(1, 32, (batch, _DECODED_TOKENS))
    return {"input_values": _signal(rng, batch, samples), "labels": letters}


def _images(rng: Generator, batch: int, *image: int, keyword: str = "pixel_values") -> Inputs:
    return {keyword: _signal(rng, batch, *image), "labels": rng.integers(_CLASSES, size=batch)}


def _segmentation(rng: Generator, batch: int, *image: int) -> Inputs:
    classes = rng.integers(150, size=(batch, *image[1:]))
    return {"pixel_values": _signal(rng, batch, *image), "labels": classes}


def _captions(rng: Generator, batch: int, *image: int) -> Inputs:
    images = {"pixel_values": _signal(rng, batch, *image), "labels": np.arange(batch)}
    prompt = _prompt(rng, batch, _DECODED_TOKENS)
    prompt["input_ids"][:, -1] = 49407  # the end of text, at which CLIP pools
    return prompt | images


def _transformers(
    name: str,
    kind: str,
    inputs: Callable[..., Inputs] = _text,
    sizes: tuple[Size, Size] = ((1, 128), (2, 64)),
    has_loss: bool = True,
    **settings: Any,
) -> Architecture:
    """The class `kind`, with its default configuration but for `settings`."""

    def construct(transformers: ModuleType) -> nn.Module:
        model_class = getattr(transformers, kind)
        return model_class(model_class.config_class(use_cache=False, **settings))

    return Architecture(name, "transformers", construct, inputs, *sizes, has_loss)


def _timm(name: str, kind: str, training_batch: int) -> Architecture:
    inputs, sizes = functools.partial(_images, keyword="x"), _image_sizes(1, training_batch)
    return Architecture(name, "timm", lambda timm: timm.create_model(kind), inputs, *sizes)


def _image_sizes(inference_batch: int, training_batch: int) -> tuple[Size, Size]:
    return (inference_batch, 3, 224, 224), (training_batch, 3, 224, 224)


_SMOL_LM2_135M = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
_BART_BASE = {"d_model": 768} | {
    f"{half}_{setting}": value
    for half in ("encoder", "decoder")
    for setting, value in {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}.items()
}
_SAME_WORK_EACH_STEP = {"layerdrop": 0.0, "mask_time_prob": 0.0}

MAIN = (
    _transformers("bert", "BertForMaskedLM"),
    _transformers("gpt2", "GPT2LMHeadModel"),
    _transformers("llama", "LlamaForCausalLM", **_SMOL_LM2_135M),
    _transformers("t5", "T5ForConditionalGeneration", _translation, ((1, 128), (2, 128))),
    _transformers(
        "vit", "ViTForImageClassification", _images, _image_sizes(1, 1), num_labels=_CLASSES
    ),
    _transformers("whisper", "WhisperForConditionalGeneration", _spectrogram, ((1, 80, 3000),) * 2),
    _transformers(
        "wav2vec2", "Wav2Vec2ForCTC", _waveform, ((1, 48000), (1, 32000)), **_SAME_WORK_EACH_STEP
    ),
    _timm("resnet50", "resnet50", training_batch=4),
    _timm("mobilenetv3", "mobilenetv3_large_100", training_batch=8),
    _timm("convnext", "convnext_tiny", training_batch=2),
)
OTHERS = (
    _transformers("distilbert", "DistilBertForMaskedLM"),
    _transformers("roberta", "RobertaForMaskedLM"),
    _transformers("opt", "OPTForCausalLM"),
    _transformers("bart", "BartForConditionalGeneration", _translation, **_BART_BASE),
    _transformers("clip", "CLIPModel", _captions, _image_sizes(2, 2), has_loss=False),
    _transformers(
        "segformer",
        "SegformerForSemanticSegmentation",
        _segmentation,
        ((1, 3, 512, 512), (2, 3, 256, 256)),
        num_labels=150,
    ),
    _timm("swin", "swin_tiny_patch4_window7_224", training_batch=2),
    _timm("densenet", "densenet121", training_batch=4),
    _timm("efficientnet", "efficientnet_b0", training_batch=4),
    _timm("regnet", "regnety_016", training_batch=4),
)
"""These show whether gains on the main ten carry over."""

ARCHITECTURES = {architecture.name: architecture for architecture in (*MAIN, *OTHERS)}
