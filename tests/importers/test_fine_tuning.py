"""Training loops as users write them, beside eager."""

import copy
import os

import pytest

import aakaar
from support.torch_backend import compiled, torch

nn, functional = torch.nn, torch.nn.functional
pytestmark = pytest.mark.slow


def library(name):
    if os.environ.get("CI"):
        return __import__(name)
    return pytest.importorskip(name, reason=f"needs {name}: pip install {name}")


def losses_of(model, loss_of, batches, rate, accumulated=1):
    optimizer, losses = torch.optim.SGD(model.parameters(), rate), []
    for step, batch in enumerate(batches, 1):
        losses.append(loss_of(batch))
        losses[-1].backward()
        if step % accumulated == 0:
            optimizer.step()
            optimizer.zero_grad()
    return torch.stack(losses).detach()


def test_lora_lowers_the_loss_as_in_eager():
    transformers, peft = library("transformers"), library("peft")
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 50, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    settings = transformers.LlamaConfig(**sizes, **heads, initializer_range=0.2, use_cache=False)
    lora = peft.LoraConfig(r=4, lora_alpha=8, target_modules=["q_proj", "v_proj"])
    model = peft.get_peft_model(transformers.LlamaForCausalLM(settings), lora).train()
    twin, run, batches = copy.deepcopy(model), compiled(model), [torch.randint(50, (2, 9))] * 8
    found = losses_of(model, lambda x: run(input_ids=x, labels=x).loss, batches, 0.1)
    wanted = losses_of(twin, lambda x: twin(input_ids=x, labels=x).loss, batches, 0.1)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())
    assert found[-1] < 0.9 * found[0]


class LanguageModel(nn.Module):
    """Its head is tied to its table. Its dropout is too rare to happen, but is compiled."""

    def __init__(self):
        super().__init__()
        self.table, self.norm, self.mix = nn.Embedding(20, 16), nn.LayerNorm(16), nn.Linear(16, 16)

    def forward(self, tokens):
        x = self.table(tokens)
        heads = self.norm(x).unflatten(2, (2, 8)).transpose(1, 2)
        mixed = functional.scaled_dot_product_attention(heads, heads, heads, None, 1e-12, True)
        x = x + functional.gelu(self.mix(mixed.transpose(1, 2).flatten(2)))
        logits = x @ self.table.weight.t() / 8
        return functional.cross_entropy(logits.flatten(0, 1), tokens.flip(1).flatten())


def test_one_compile_accumulates_gradients_over_batches_of_any_size():
    torch.manual_seed(0)
    model, built = LanguageModel(), aakaar.stats().plans_built
    twin, run = copy.deepcopy(model), compiled(model, dynamic=True)
    batches = [torch.randint(20, size) for size in [(3, 21), (4, 25), (5, 18), (3, 30)]]
    with torch._dynamo.config.patch(error_on_recompile=True):
        found = losses_of(model, run, batches, 0.1, accumulated=2)
    assert aakaar.stats().plans_built == built + 2
    torch.testing.assert_close(found, losses_of(twin, twin, batches, 0.1, accumulated=2))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_bfloat16_autocast_follows_eager_and_keeps_float32_gradients():
    torch.manual_seed(0)
    model, halved = LanguageModel(), torch.autocast("cpu", torch.bfloat16)
    twin, run, batches = copy.deepcopy(model), compiled(model), [torch.randint(20, (2, 6))] * 10
    found = losses_of(model, halved(run), batches, 0.5)
    torch.testing.assert_close(
        found, losses_of(twin, halved(twin), batches, 0.5), rtol=0.02, atol=0
    )
    assert found[-1] < 0.9 * found[0]
