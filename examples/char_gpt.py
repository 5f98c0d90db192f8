"""Train a small GPT on the characters of a text file, then have it write more."""

from pathlib import Path

from tqdm import trange

import aakaar as torch
from aakaar import nn
from aakaar.nn import functional as F
from common import make_parser, positive
from decoding import next_token
from gpt2 import GPT2

CONTEXT, BATCH = 64, 16
SHORTEST = 10 * (CONTEXT + 1)  # so that the held-out tenth has a whole window


def network(vocabulary):
    return GPT2(vocabulary, CONTEXT, width=128, heads=4, depth=4)


def random_windows(data, count=BATCH):
    starts = torch.randint(len(data) - CONTEXT, (count, 1), device=data.device)
    return data[starts + torch.arange(CONTEXT + 1, device=data.device)]


def loss_on(model, windows):
    logits = model.logits(model(windows[:, :-1]))
    return F.cross_entropy(logits.flatten(0, 1), windows[:, 1:].flatten())


def train(model, data, steps):
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in (progress := trange(steps, unit="step")):
        optimizer.zero_grad()
        loss = loss_on(model, random_windows(data))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=loss.item(), refresh=False)


def main(argv=None):
    parser = make_parser(__doc__)
    parser.add_argument("file", type=Path, help="a UTF-8 text file")
    parser.add_argument("--steps", type=positive, default=1000)
    parser.add_argument("--characters", type=positive, default=400, help="how many to write")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(argv)
    try:
        text = options.file.read_text(encoding="utf-8")
    except (OSError, UnicodeDecodeError) as error:
        parser.error(f"cannot read {options.file} as UTF-8 text: {error}")
    if len(text) < SHORTEST:
        parser.error(f"{options.file} has {len(text)} characters; at least {SHORTEST} are needed")

    torch.manual_seed(options.seed)
    alphabet = sorted(set(text))
    codes = {character: code for code, character in enumerate(alphabet)}
    data = torch.tensor([codes[character] for character in text], device=options.device)
    seen, held_out = data[: -(len(data) // 10)], data[-(len(data) // 10) :]

    model = network(len(alphabet)).to(options.device)
    train(model, seen, options.steps)
    with torch.no_grad():
        print(f"held-out loss {loss_on(model, random_windows(held_out, 4 * BATCH)).item():.3f}")

    window = held_out[None, :CONTEXT]
    for _ in range(options.characters):
        token = next_token(model, window, caches=None, temperature=0.8)
        window = torch.cat([window[:, 1:], token], dim=1)
        print(alphabet[token.item()], end="", flush=True)
    print()


if __name__ == "__main__":
    main()
