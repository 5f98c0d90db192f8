"""Continue a text with distilgpt2, or have SmolLM2 answer it in bfloat16."""

import math

import aakaar as torch
import gpt2
import llama
from common import load_json, load_tokenizer, make_parser, positive, utf8
from decoding import generate

CHAT = (
    "<|im_start|>system\nYou are a helpful assistant.<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
MODELS = {
    "distilgpt2": ("distilbert/distilgpt2", gpt2.pretrained, "{}"),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", llama.pretrained, CHAT),
}


def main(argv=None):
    parser = make_parser(__doc__)
    parser.add_argument("prompt", type=utf8)
    parser.add_argument("--model", choices=MODELS, default="distilgpt2")
    parser.add_argument("--tokens", type=positive, default=100, help="at most (default: 100)")
    parser.add_argument("--temperature", type=float, default=0.0, help="0, the default, is greedy")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    if not options.prompt:
        parser.error("the prompt is empty")
    if not 0 <= options.temperature < math.inf:
        parser.error(f"--temperature must be 0 or more, not {options.temperature}")

    repository, pretrained, template = MODELS[options.model]
    tokenizer, model = load_tokenizer(repository), pretrained(repository).to(options.device)
    prompt = tokenizer.encode(template.format(options.prompt)).ids
    if len(prompt) + options.tokens > model.context:
        parser.error(
            f"{len(prompt)} tokens of prompt and {options.tokens} new ones exceed "
            f"the model's context of {model.context}"
        )

    torch.manual_seed(options.seed)
    stop, unprinted = load_json(repository)["eos_token_id"], []
    for token in generate(model, prompt, options.tokens, options.temperature):
        if token == stop:
            break
        unprinted.append(token)
        text = tokenizer.decode(unprinted)
        if not text.endswith("\N{REPLACEMENT CHARACTER}"):  # a character can span tokens
            print(text, end="", flush=True)
            unprinted.clear()
    print(tokenizer.decode(unprinted))


if __name__ == "__main__":
    main()
