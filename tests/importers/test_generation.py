"""`generate()` in transformers, with a cache that grows and with a static one."""

import importlib
import os

import pytest

import aakaar
from support.torch_backend import compiled, torch, watching

pytestmark = pytest.mark.slow

TOKENS = {"vocab_size": 50, "bos_token_id": 1, "eos_token_id": None, "pad_token_id": 0}
MODELS = {
    "GPT2LMHeadModel": {"n_layer": 1, "n_embd": 16, "n_head": 2, "initializer_range": 0.5},
    "LlamaForCausalLM": {
        "num_hidden_layers": 1,
        "hidden_size": 16,
        "intermediate_size": 32,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.5,
    },
    "T5ForConditionalGeneration": {
        "num_layers": 1,
        "d_model": 16,
        "d_kv": 8,
        "num_heads": 2,
        "d_ff": 32,
        "decoder_start_token_id": 0,
    },
}


@pytest.fixture(scope="module")
def transformers():
    find = importlib.import_module if os.environ.get("CI") else pytest.importorskip
    return find("transformers")


# A growing cache has three graphs: the prompt's, the first token's, and one for every length.
@pytest.mark.parametrize(("cache", "plans"), [("dynamic", 3), ("static", 2)])
@pytest.mark.parametrize("name", MODELS)
def test_generation_is_eagers(transformers, name, cache, plans):
    torch.manual_seed(0)
    kind = getattr(transformers, name)
    model = kind(kind.config_class(**MODELS[name], **TOKENS)).eval()
    prompt = torch.randint(2, 50, (2, 9))
    prompt[0, :2] = 0

    def generate():
        return model.generate(
            prompt,
            attention_mask=prompt != 0,
            max_new_tokens=7,
            cache_implementation=cache,
            output_logits=True,
            return_dict_in_generate=True,
        )

    wanted, before = generate(), aakaar.stats().plans_built
    model.forward = compiled(model.forward, dynamic=None)
    found = generate()
    assert torch.equal(found.sequences, wanted.sequences)
    torch.testing.assert_close(found.logits, wanted.logits, rtol=1e-4, atol=1e-4)
    assert aakaar.stats().plans_built - before == plans
    with watching() as left_to_pytorch:
        generate()
    assert "a whole segment" not in left_to_pytorch
