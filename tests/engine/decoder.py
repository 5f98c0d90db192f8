"""A small GPT with a key-value cache, written once for aakaar and for PyTorch."""

import numpy as np


class Decoder:
    """`cache` is "sliced" (written into, and read up to the position), "joined" or "none"."""

    def __init__(self, library, cache, room, device="cpu", layers=2, heads=2, width=16, words=50):
        self.library, self.F = library, library.nn.functional
        self.cache, self.heads, self.device, self.position = cache, heads, device, 0
        generator = np.random.default_rng(0)

        def drawn(*shape):
            values = generator.standard_normal(shape, np.float32) / np.float32(shape[-1] ** 0.5)
            return library.tensor(values, device=device)

        self.words, self.places = drawn(words, width), drawn(room, width)
        sizes = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
        self.layers = [[(drawn(*size), drawn(size[0])) for size in sizes] for _ in range(layers)]
        self.norm = drawn(width) + 1, drawn(width)
        shape = (1, heads, room if cache == "sliced" else 0, width // heads)
        self.past = [[library.zeros(shape, device=device) for _ in "kv"] for _ in range(layers)]

    def remembered(self, past, which, new):
        start, end = self.position, self.position + new.shape[2]
        if self.cache == "sliced":
            past[which][:, :, start:end] = new
            return past[which][:, :, :end]
        if self.cache == "joined":
            past[which] = new = self.library.cat([past[which], new], 2)
        return new

    def attend(self, q, k, v):
        scores = q @ k.transpose(-2, -1) * q.shape[-1] ** -0.5
        if (length := q.shape[2]) > 1:
            steps = self.library.arange(length, device=self.device)
            scores = scores.masked_fill(steps[:, None] < steps, -np.inf)
        return scores.softmax(-1) @ v

    def logits(self, tokens):
        F, length, width = self.F, len(tokens), self.words.shape[1]
        x = F.embedding(self.library.tensor([tokens], device=self.device), self.words)
        x = x + self.places[self.position : self.position + length]
        for (mix, out, up, down), past in zip(self.layers, self.past, strict=True):
            parts = F.linear(F.layer_norm(x, (width,), *self.norm), *mix).split(width, 2)
            q, k, v = (part.view(1, length, self.heads, -1).transpose(1, 2) for part in parts)
            y = self.attend(q, self.remembered(past, 0, k), self.remembered(past, 1, v))
            x = x + F.linear(y.transpose(1, 2).reshape(1, length, width), *out)
            x = x + F.linear(F.gelu(F.linear(F.layer_norm(x, (width,), *self.norm), *up)), *down)
        self.position += 0 if self.cache == "none" else length
        return F.linear(F.layer_norm(x[:, -1], (width,), *self.norm), self.words)

    def generate(self, prompt, count):
        """Yield the logits for each of `count` tokens. The tokens that are fed back are fixed."""
        tokens, fresh = list(prompt), list(prompt)
        for step in range(count):
            yield self.logits(tokens if self.cache == "none" else fresh).cpu().numpy()
            fresh = [step * 7 % len(self.words)]
            tokens += fresh
