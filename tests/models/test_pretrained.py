"""The examples' published models against transformers' own implementations, in float32."""

import re
from itertools import islice

import numpy as np
import pytest
from engine.harness import counted

import aakaar
from support.reference import assert_close, read

pytestmark = [pytest.mark.slow, pytest.mark.cpu_only]
pretrained = pytest.mark.pretrained

DISTILGPT2, SMOLLM2 = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
SENTENCES = ["A cat sits", "The kitten is resting on a mat by the door", "Stocks fell today"]


def assert_near(tensor, expected):
    assert_close(tensor, expected.detach().numpy(), "float32", rtol=0, atol=1e-3)


def assert_same_language_model(torch, example, model, reference, prompt):
    """Equal logits, 20 equal greedy tokens, and nothing built after the fifth of 100."""
    with aakaar.no_grad():
        logits = model.logits(model(aakaar.tensor([prompt])))
    assert_near(logits, reference(torch.tensor([prompt])).logits)
    expected = reference.generate(torch.tensor([prompt]), max_new_tokens=20, do_sample=False)
    stream = example("decoding").generate(model, prompt, 100)
    tokens = list(islice(stream, 5))
    with counted() as work:
        tokens += stream
    assert (work.plans_built, work.kernels_compiled) == (0, 0)
    assert prompt + tokens[:20] == expected[0].tolist()
    return tokens


@pretrained("distilgpt2")
def test_distilgpt2(torch, transformers, example):
    model = example("gpt2").pretrained(DISTILGPT2)
    reference = transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2)
    prompt = [464, 3139, 286, 4881, 318]
    tokens = assert_same_language_model(torch, example, model, reference, prompt)
    assert tokens[:5] == [262, 3139, 286, 262, 4141]


@pretrained("distilgpt2")
def test_distilgpt2_from_the_command_line(example, capsys):
    example("generate").main(["The capital of France is", "--tokens", "5"])
    assert capsys.readouterr().out == " the capital of the French\n"


@pretrained("smollm2")
def test_smollm2(torch, transformers, example):
    model = example("llama").pretrained(SMOLLM2).float()
    reference = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMOLLM2)
    chat = [("system", "You are a helpful assistant."), ("user", "What is gravity?")]
    messages = [{"role": role, "content": content} for role, content in chat]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    text = example("generate").CHAT.format("What is gravity?")
    prompt = example("common").load_tokenizer(SMOLLM2).encode(text).ids
    assert prompt == expected
    assert_same_language_model(torch, example, model, reference, prompt)


@pretrained("smollm2")
def test_smollm2_answers_with_its_weights_in_bfloat16(example):
    with counted() as work:
        model = example("llama").pretrained(SMOLLM2)
        tokenizer = example("common").load_tokenizer(SMOLLM2)
        prompt = tokenizer.encode(example("generate").CHAT.format("What is the capital of France?"))
        tokens = list(example("decoding").generate(model, prompt.ids, 8))
    assert "Paris" in tokenizer.decode(tokens)
    assert {parameter.dtype for parameter in model.parameters()} == {aakaar.bfloat16}
    assert work.bytes_in_use < 2.2 * sum(parameter.numel() for parameter in model.parameters())


@pretrained("minilm")
def test_minilm(torch, transformers, example, capsys):
    embed = example("embed")
    tokenizer = transformers.AutoTokenizer.from_pretrained(embed.REPOSITORY)
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    hidden = transformers.AutoModel.from_pretrained(embed.REPOSITORY)(**batch).last_hidden_state
    means = [
        row[mask.bool()].mean(0) for row, mask in zip(hidden, batch.attention_mask, strict=True)
    ]
    expected = torch.nn.functional.normalize(torch.stack(means))
    assert_near(embed.pretrained()(*embed.tokenize(SENTENCES)), expected)

    embed.main(SENTENCES)
    assert [line[8:] for line in capsys.readouterr().out.splitlines()] == SENTENCES[1:]


def renamed_for_transformers(name):
    for pattern, replacement in [
        (r"^fc", "classifier.1"),
        (r"^(conv|bn)1", r"resnet.embedder.embedder.\1"),
        (r"^layer(\d)", lambda found: f"resnet.encoder.stages.{int(found[1]) - 1}.layers"),
        (r"(conv|bn)(\d)", lambda found: f"layer.{int(found[2]) - 1}.{found[1]}"),
        (r"downsample\.0", "shortcut.conv"),
        (r"downsample\.1", "shortcut.bn"),
        (r"\.conv\.", ".convolution."),
        (r"\.bn\.", ".normalization."),
    ]:
        name = re.sub(pattern, replacement, name)
    return name


@pretrained("resnet18")
def test_resnet18(torch, transformers, example, photo, capsys):
    classify = example("classify")
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    config = transformers.ResNetConfig(layer_type="basic", **sizes)
    reference = transformers.ResNetForImageClassification(config).eval()
    path = example("common").download(classify.REPOSITORY, "model.safetensors")
    state = example("safetensors.torch").load_file(path)
    reference.load_state_dict({renamed_for_transformers(k): v for k, v in state.items()})
    with example("PIL.Image").open(photo) as image:
        pixels = classify.prepare(image)
    expected = reference(torch.tensor(read(pixels))).logits
    with aakaar.no_grad():
        assert_near(classify.pretrained()(pixels), expected)

    classify.main([str(photo)])
    printed = capsys.readouterr().out
    shares = [float(line.partition("%")[0]) for line in printed.splitlines()]
    np.testing.assert_allclose(shares, expected[0].softmax(0).topk(5)[0].detach() * 100, atol=0.1)
    assert "palace" in printed
