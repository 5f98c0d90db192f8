"""Small models written as PyTorch's users write them, habits included.

`test_zoo.py` runs this file twice: as it is, and with aakaar in place of torch in its imports.
"""

import math
from collections import OrderedDict

import torch
import torch.nn as nn
import torch.nn.functional as F


class MaskedGPT(nn.Module):
    """Attention by hand under a stored mask, a tied head, and a loss that ignores -1."""

    def __init__(self, vocabulary=11, width=8, heads=2, context=8):
        super().__init__()
        self.heads = heads
        self.body = nn.ModuleDict(
            {"tokens": nn.Embedding(vocabulary, width), "places": nn.Embedding(context, width)}
        )
        self.gain = nn.Parameter(torch.ones(width))
        self.qkv = nn.Linear(width, 3 * width)
        self.head = nn.Linear(width, vocabulary, bias=False)
        self.body.tokens.weight = self.head.weight
        self.register_buffer("mask", torch.tril(torch.ones(context, context))[None, None])
        self.apply(self.initialize)

    def initialize(self, module):
        if isinstance(module, nn.Linear):
            torch.nn.init.normal_(module.weight, mean=0.0, std=0.02)
            if module.bias is not None:
                module.bias.data.zero_()

    def forward(self, tokens):
        b, t = tokens.size()
        places = torch.arange(0, t, dtype=torch.long, device=tokens.device)
        x = self.body.tokens(tokens) + self.body.places(places)
        parts = self.qkv(F.layer_norm(x, self.gain.shape, self.gain)).split(x.size(2), dim=2)
        q, k, v = (part.view(b, t, self.heads, -1).transpose(1, 2) for part in parts)
        scores = q @ k.transpose(-2, -1) * (1.0 / math.sqrt(k.size(-1)))
        scores = scores.masked_fill(self.mask[:, :, :t, :t] == 0, float("-inf"))
        x = x + (F.softmax(scores, dim=-1) @ v).transpose(1, 2).contiguous().view(b, t, -1)
        logits, targets = self.head(x), tokens.roll(-1, 1)
        targets[:, -1] = -1
        loss = F.cross_entropy(logits.view(-1, logits.size(-1)), targets.view(-1), ignore_index=-1)
        return logits[:, [-1], :], loss


class RotaryExperts(nn.Module):
    """Interleaved rotary positions, repeated key heads, and experts that take routed rows."""

    def __init__(self, width=16, heads=4, groups=2):
        super().__init__()
        self.heads, self.groups, self.size = heads, groups, width // heads
        self.q, self.kv = nn.Linear(width, width), nn.Linear(width, 2 * groups * self.size)
        self.router = nn.Linear(width, 3, bias=False)
        self.experts = nn.ModuleList([nn.Linear(width, width) for _ in range(3)])
        speeds = 1.0 / 10000 ** (torch.arange(0, self.size, 2).float() / self.size)
        self.register_buffer("angles", torch.outer(torch.arange(8), speeds), persistent=False)

    def rotate(self, x):
        angles = self.angles[: x.shape[1]].view(1, -1, 1, self.size // 2)
        even, odd = x.float().reshape(x.shape[:-1] + (-1, 2)).unbind(-1)  # noqa: RUF005
        pair = even * angles.cos() - odd * angles.sin(), even * angles.sin() + odd * angles.cos()
        return torch.stack(pair, dim=-1).flatten(3).type_as(x)

    def forward(self, x):
        b, t, width = x.shape
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        q = self.rotate(self.q(x).view(b, t, self.heads, self.size))
        k, v = self.kv(x).view(b, t, 2, self.groups, self.size).unbind(2)
        k = torch.repeat_interleave(self.rotate(k), repeats=self.heads // self.groups, dim=2)
        v = v[:, :, :, None].expand(-1, -1, -1, self.heads // self.groups, -1).reshape(q.shape)
        mixed = F.scaled_dot_product_attention(
            *(y.transpose(1, 2) for y in (q, k, v)), is_causal=True
        )
        rows = mixed.transpose(1, 2).reshape(-1, width)
        shares, chosen = torch.topk(self.router(rows).softmax(-1), 2, dim=-1)
        result = torch.zeros_like(rows)
        for number, expert in enumerate(self.experts):
            row, rank = torch.where(chosen == number)
            result[row] += shares[row, rank, None] * F.silu(expert(rows[row]))
        return result.view_as(x)


class Encoder(nn.Module):
    """A table of sines filled by slices, stock layers, and padding from the tokens."""

    def __init__(self, width=8):
        super().__init__()
        table, place = torch.zeros(16, 1, width), torch.arange(16).unsqueeze(1)
        speeds = torch.exp(torch.arange(0, width, 2) * (-math.log(10000.0) / width))
        table[:, 0, 0::2], table[:, 0, 1::2] = torch.sin(place * speeds), torch.cos(place * speeds)
        self.register_buffer("table", table, persistent=False)
        self.embedding = nn.Embedding(11, width, padding_idx=0)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(width, 2, 12, 0.0), 1)
        self.tasks = nn.ParameterDict({"b": torch.randn(width), "a": torch.randn(width)})

    def forward(self, tokens):
        x = self.embedding(tokens.t()) * math.sqrt(8) + self.table[: tokens.size(1)]
        x = self.encoder(x, src_key_padding_mask=tokens.eq(0))
        return [x[0] @ vector for vector in self.tasks.values()]


class ViT(nn.Module):
    """A class token, positions resized to the image, einsum, and an additive mask."""

    def __init__(self, width=8):
        super().__init__()
        self.patches = nn.Conv2d(3, width, kernel_size=(2, 2), stride=2)
        self.token = nn.Parameter(torch.zeros(1, 1, width))
        self.places = nn.Parameter(nn.init.trunc_normal_(torch.empty(1, width, 3, 3), std=0.02))
        self.norm, self.qkv = nn.LayerNorm(width, eps=1e-6), nn.Linear(width, 3 * width)

    def forward(self, images):
        x = self.patches(images)
        x = x + F.interpolate(self.places, size=x.shape[-2:], mode="bicubic", align_corners=False)
        x = torch.cat((self.token.expand(len(x), -1, -1), x.flatten(2).transpose(1, 2)), axis=1)
        b, n, width = x.shape
        qkv = self.qkv(self.norm(x)).reshape(b, n, 3, 2, width // 2).permute(2, 0, 3, 1, 4)
        scores = torch.einsum("b h i d, b h j d -> b h i j", qkv[0], qkv[1])
        scores += torch.eye(n, device=x.device) * torch.finfo(x.dtype).min
        return torch.einsum("bhij,bhjd->bihd", scores.softmax(dim=-1), qkv[2])[:, 0].flatten(1)


class UNet(nn.Module):
    """Odd sizes that need padding on the way up, and activations in place."""

    def __init__(self):
        super().__init__()
        first = nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect")
        self.down = nn.Sequential(first, nn.GroupNorm(2, 4), nn.ReLU(inplace=True))
        self.middle = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 6, 3, padding="same"))
        self.up, self.out = nn.ConvTranspose2d(6, 4, 2, stride=2), nn.Conv2d(8, 2, 1)

    def forward(self, images):
        skip = self.down(images)
        x = self.up(self.middle(skip))
        dy, dx = (skip.size()[n] - x.size()[n] for n in (2, 3))
        x = F.pad(x, [dx // 2, dx - dx // 2, dy // 2, dy - dy // 2])
        return self.out(torch.cat([skip, x], dim=1))


class InvertedResidual(nn.Module):
    """MobileNet's block: depthwise convolution, batch norm, squeezing, and `+=`."""

    def __init__(self, channels=3, inner=6):
        super().__init__()
        self.block = nn.Sequential(OrderedDict(widen=nn.Conv2d(channels, inner, 1, bias=False)))
        self.block.add_module("clip", nn.ReLU6(inplace=True))
        self.block.append(nn.Conv2d(inner, inner, 3, 1, 1, groups=inner, bias=False))
        self.block.extend([nn.BatchNorm2d(inner), nn.Hardswish(True)])
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d((1, 1)), nn.Conv2d(inner, inner, 1))
        self.narrow = nn.Conv2d(inner, channels, 1)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                fan_out = module.kernel_size[0] * module.kernel_size[1] * module.out_channels
                module.weight.data.normal_(0, math.sqrt(2.0 / fan_out))

    def forward(self, images):
        x = self.block(images)
        x = self.narrow(x * F.hardsigmoid(self.gate(x)))
        x += images
        return torch.flatten(F.avg_pool2d(x, 2), 1)


class HandWrittenLSTM(nn.Module):
    """Parameters from sizes, a Python loop, and outputs written a step at a time."""

    def __init__(self, inputs=16, hidden=4):
        super().__init__()
        self.weight = nn.Parameter(torch.Tensor(4 * hidden, inputs + hidden))
        self.bias = nn.Parameter(torch.FloatTensor(4 * hidden))
        nn.init.orthogonal_(self.weight)
        fan_in, _ = nn.init._calculate_fan_in_and_fan_out(self.weight)
        self.bias.data.uniform_(-(fan_in**-0.5), fan_in**-0.5)
        self.bias.data[hidden : 2 * hidden].fill_(1)

    def forward(self, x):
        h = c = x.data.new(x.size(0), 4).zero_()
        outputs = x.new_zeros(size=(*x.shape[:2], 4))
        for t in range(x.size(1)):
            gates = torch.addmm(self.bias, torch.cat((x[:, t, :], h), 1), self.weight.t())
            i, f, g, o = gates.chunk(4, 1)
            c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
            outputs[:, t] = h = torch.sigmoid(o) * torch.tanh(c)
        return outputs, c
