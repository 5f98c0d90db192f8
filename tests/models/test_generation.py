"""Generation with a plain loop and a sliced cache, on small models with random weights."""

from itertools import islice

import pytest
from engine.harness import counted, start_cold

import aakaar
from support.reference import create, read

pytestmark = pytest.mark.slow
PROMPT = [3, 1, 4, 1, 5]
LLAMA = {
    "vocab_size": 50,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "rope_theta": 10000,
}


def assert_steady_after_five_tokens(example, model, device):
    for layer in model.modules():
        if isinstance(layer, aakaar.nn.Linear):  # large enough that the context decides a token
            aakaar.nn.init.normal_(layer.weight, std=0.5)
    start_cold()
    stream = example("decoding").generate(model.to(device), PROMPT, 100)
    tokens = list(islice(stream, 5))
    with counted() as work:
        tokens += stream
    assert (work.plans_built, work.kernels_compiled) == (0, 0)

    with aakaar.no_grad():
        uncached = model.logits(model(create(aakaar.tensor, [PROMPT + tokens[:-1]])))
    assert tokens == read(uncached)[0, len(PROMPT) - 1 :].argmax(-1).tolist()
    assert len(tokens) == 100 and len(set(tokens)) > 3


def test_a_hundred_tokens_of_gpt2_build_nothing_after_the_fifth(example, device):
    aakaar.manual_seed(1)
    assert_steady_after_five_tokens(example, example("gpt2").GPT2(50, 128, 32, 4, 2), device)


@pytest.mark.cpu_only
def test_a_hundred_tokens_of_llama_build_nothing_after_the_fifth(example, device):
    aakaar.manual_seed(1)
    assert_steady_after_five_tokens(example, example("llama").Llama(LLAMA), device)
