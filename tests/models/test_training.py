"""The examples that train, and their models beside PyTorch's."""

import re

import numpy as np
import pytest

import aakaar
from support.reference import assert_close, make, read

pytestmark = pytest.mark.slow
TEXT = "the quick brown fox jumps over a lazy dog; " * 20


def pytorch_gpt(torch, ours):
    """The same network from PyTorch's stock layers, with the weights of `ours`."""
    names = {
        "attn.c_attn.": "self_attn.in_proj_",
        "attn.c_proj": "self_attn.out_proj",
        "mlp.c_fc": "linear1",
        "mlp.c_proj": "linear2",
        "ln_1": "norm1",
        "ln_2": "norm2",
    }
    nn, (vocabulary, width) = torch.nn, ours.wte.weight.shape
    settings = {"activation": nn.GELU("tanh"), "batch_first": True, "norm_first": True}
    heads = ours.h[0].attn.heads
    blocks = [nn.TransformerEncoderLayer(width, heads, 4 * width, 0, **settings) for _ in ours.h]
    parts = {"wte": nn.Embedding(vocabulary, width), "wpe": nn.Embedding(ours.context, width)}
    model = nn.ModuleDict(parts | {"h": nn.ModuleList(blocks), "ln_f": nn.LayerNorm(width)})
    pattern = "|".join(map(re.escape, names))
    model.load_state_dict(
        {
            re.sub(pattern, lambda found: names[found[0]], name): torch.tensor(read(tensor))
            for name, tensor in ours.state_dict().items()
        }
    )

    def loss_on(windows):
        x = model.wte(windows[:, :-1]) + model.wpe.weight
        for block in model.h:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(ours.context))
        logits = model.ln_f(x) @ model.wte.weight.T
        return nn.functional.cross_entropy(logits.mT, windows[:, 1:])

    return model, loss_on


def losses(library, model, loss_on, batches):
    optimizer, found = library.optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.1), []
    for batch in batches:
        optimizer.zero_grad()
        loss = loss_on(batch)
        loss.backward()
        optimizer.step()
        found.append(loss.item())
    return np.array(found)


def test_twenty_steps_of_a_gpt_follow_pytorchs_losses(torch, example, device):
    aakaar.manual_seed(0)
    ours = example("gpt2").GPT2(vocabulary=29, context=12, width=24, heads=3, depth=2)
    theirs, their_loss = pytorch_gpt(torch, ours)
    codes = np.unique(list(TEXT), return_inverse=True)[1]
    batches = codes[np.random.default_rng(0).integers(100, size=(20, 4, 1)) + np.arange(13)]
    expected = losses(torch, theirs, their_loss, torch.tensor(batches))
    our_loss = example("char_gpt").loss_on
    found = losses(aakaar, ours.to(device), lambda x: our_loss(ours, x), make(batches, "int64"))
    assert expected[-1] < expected[0] - 0.5
    assert_close(make(found), expected, rtol=0, atol=1e-3)


@pytest.mark.cpu_only
def test_the_digits_network_passes_95_percent_on_held_out_rows(example, capsys):
    example("digits").main(["--epochs", "4"])
    assert float(capsys.readouterr().out.partition("%")[0]) > 95


@pytest.mark.cpu_only
def test_the_character_gpt_learns_a_file_and_writes_from_it(example, tmp_path, monkeypatch, capsys):
    char_gpt = example("char_gpt")
    monkeypatch.setattr(char_gpt, "network", lambda size: char_gpt.GPT2(size, 64, 64, 2, depth=1))
    (file := tmp_path / "text").write_text("abç" * 300, encoding="utf-8")
    char_gpt.main([str(file), "--steps", "50", "--characters", "9"])
    loss, written = capsys.readouterr().out.splitlines()
    assert float(loss.split()[-1]) < 0.1
    assert written == "bça" * 3


@pytest.mark.cpu_only
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_the_oscillator_is_fitted_to_its_exact_solution(example, capsys):
    example("oscillator").main([])
    assert float(capsys.readouterr().out.split()[-1]) < 0.02


@pytest.mark.cpu_only
def test_per_sample_gradients_find_most_wrong_labels(example, capsys):
    example("per_sample").main([])
    assert int(capsys.readouterr().out.split()[0]) >= 35
