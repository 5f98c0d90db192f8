"""Causal attention over a key-value cache, and the loop that generates one token at a time."""

import aakaar as torch
from aakaar.nn import functional as F


class Cache:
    """One layer's keys and values so far, in tensors that are allocated once and sliced."""

    def __init__(self, capacity):
        self.capacity, self.length = capacity, 0

    def extend(self, keys, values):
        batch, heads, count, width = keys.shape
        if self.length == 0:
            self.keys = keys.new_zeros(batch, heads, self.capacity, width)
            self.values = values.new_zeros(batch, heads, self.capacity, width)
        start, self.length = self.length, self.length + count
        self.keys[:, :, start : self.length] = keys
        self.values[:, :, start : self.length] = values
        return self.keys[:, :, : self.length], self.values[:, :, : self.length]


def attend(queries, keys, values, cache=None):
    """(batch, heads, positions, width) in; (batch, positions, heads * width) out."""
    if cache is not None:
        keys, values = cache.extend(keys, values)
    new, known = queries.shape[2], keys.shape[2]
    if 1 < new < known:
        raise ValueError("after the prompt, a cache takes one token at a time")
    grouped = keys.shape[1] != queries.shape[1]
    mixed = F.scaled_dot_product_attention(
        queries, keys, values, is_causal=new > 1, enable_gqa=grouped
    )
    return mixed.transpose(1, 2).flatten(2)


@torch.no_grad()
def next_token(model, tokens, caches, temperature=0.0):
    logits = model.logits(model(tokens, caches)[:, -1])
    if temperature < 1e-6:  # any lower, and the division could overflow
        return logits.argmax(-1, keepdim=True)
    return torch.multinomial(F.softmax(logits.float() / temperature, dim=-1), 1)


def generate(model, prompt, count, temperature=0.0):
    """Yield the `count` tokens that follow `prompt`. A temperature of 0 takes the likeliest."""
    caches = [Cache(len(prompt) + count) for _ in range(model.depth)]
    tokens = torch.tensor([prompt], device=next(model.parameters()).device)
    for _ in range(count):
        tokens = next_token(model, tokens, caches, temperature)
        yield tokens.item()
