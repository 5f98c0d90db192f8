"""What the examples share: files from Hugging Face, and the types of command-line arguments."""

import argparse
import json

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import aakaar as torch


def download(repository, name):
    try:
        return hf_hub_download(repository, name)
    except OSError as error:
        raise SystemExit(f"cannot download {name} of {repository}: {error}") from error


def load_json(repository, name="config.json"):
    with open(download(repository, name), encoding="utf-8") as file:
        return json.load(file)


def load_weights(repository):
    return torch.load(download(repository, "model.safetensors"))


def load_tokenizer(repository):
    """A tokenizer that neither pads nor truncates."""
    settings = load_json(repository, "tokenizer.json") | {"padding": None, "truncation": None}
    tokenizer = Tokenizer.from_str(json.dumps(settings))
    # Since tokenizers 1.0, only a compiled tokenizer encodes.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def make_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", type=device, default="cpu", help="cpu (the default) or cuda")
    return parser


def device(name):
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, ValueError, ImportError) as error:
        raise argparse.ArgumentTypeError(str(error)) from error


def positive(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, not {text!r}")
    return int(text)


def utf8(text):
    try:
        return text.encode().decode()
    except UnicodeError:
        raise argparse.ArgumentTypeError(f"{text!r} is not UTF-8 text") from None
