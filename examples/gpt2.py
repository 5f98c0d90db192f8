"""GPT-2, with the parameter names of its published checkpoints."""

import aakaar as torch
from aakaar import nn
from aakaar.nn import functional as F
from common import load_json, load_weights
from decoding import attend


class Attention(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.c_attn = nn.Linear(width, 3 * width)
        self.c_proj = nn.Linear(width, width)

    def forward(self, x, cache):
        parts = self.c_attn(x).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        return self.c_proj(attend(q, k, v, cache))


class MLP(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.c_fc = nn.Linear(width, 4 * width)
        self.c_proj = nn.Linear(4 * width, width)

    def forward(self, x):
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.ln_1, self.attn = nn.LayerNorm(width), Attention(width, heads)
        self.ln_2, self.mlp = nn.LayerNorm(width), MLP(width)

    def forward(self, x, cache):
        x = x + self.attn(self.ln_1(x), cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    def __init__(self, vocabulary, context, width, heads, depth):
        super().__init__()
        self.context, self.depth = context, depth
        self.wte = nn.Embedding(vocabulary, width)
        self.wpe = nn.Embedding(context, width)
        self.h = nn.ModuleList(Block(width, heads) for _ in range(depth))
        self.ln_f = nn.LayerNorm(width)
        for table in (self.wte, self.wpe):
            nn.init.normal_(table.weight, std=0.02)

    def forward(self, tokens, caches=None):
        start = caches[0].length if caches else 0
        positions = torch.arange(start, start + tokens.shape[1], device=tokens.device)
        x = self.wte(tokens) + self.wpe(positions)
        for block, cache in zip(self.h, caches or [None] * self.depth, strict=True):
            x = block(x, cache)
        return self.ln_f(x)

    def logits(self, hidden):
        return F.linear(hidden, self.wte.weight)


def pretrained(repository):
    config = load_json(repository)
    sizes = ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer")
    model = GPT2(*(config[size] for size in sizes))
    state = {}
    for name, tensor in load_weights(repository).items():
        if not name.endswith(".attn.bias"):  # a stored causal mask
            # The checkpoint's linear layers are (in, out).
            is_linear = ".c_" in name and tensor.ndim == 2
            state[name.removeprefix("transformer.")] = tensor.T if is_linear else tensor
    model.load_state_dict(state)
    return model.eval()
