"""The Llama architecture, which SmolLM2 has: RMS norm, rotary positions and grouped heads."""

import aakaar as torch
from aakaar import nn
from aakaar.nn import functional as F
from common import load_json, load_weights
from decoding import attend


def rotate(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Attention(nn.Module):
    def __init__(self, config):
        super().__init__()
        width = config["hidden_size"]
        self.head_width = width // config["num_attention_heads"]
        shared_width = config["num_key_value_heads"] * self.head_width
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, shared_width, bias=False)
        self.v_proj = nn.Linear(width, shared_width, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)

    def forward(self, x, rotation, cache):
        parts = self.q_proj(x), self.k_proj(x), self.v_proj(x)
        q, k, v = (part.unflatten(-1, (-1, self.head_width)).transpose(1, 2) for part in parts)
        return self.o_proj(attend(rotate(q, *rotation), rotate(k, *rotation), v, cache))


class MLP(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, eps = config["hidden_size"], config["rms_norm_eps"]
        self.input_layernorm = nn.RMSNorm(width, eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(width, eps)
        self.mlp = MLP(width, config["intermediate_size"])

    def forward(self, x, rotation, cache):
        x = x + self.self_attn(self.input_layernorm(x), rotation, cache)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.context, self.depth = config["max_position_embeddings"], config["num_hidden_layers"]
        self.theta = config["rope_theta"]
        self.head_width = config["hidden_size"] // config["num_attention_heads"]
        self.embed_tokens = nn.Embedding(config["vocab_size"], config["hidden_size"])
        self.layers = nn.ModuleList(Layer(config) for _ in range(self.depth))
        self.norm = nn.RMSNorm(config["hidden_size"], config["rms_norm_eps"])

    def forward(self, tokens, caches=None):
        x = self.embed_tokens(tokens)
        start = caches[0].length if caches else 0
        # The angles are float32 whatever the weights are: bfloat16 cannot count past 256.
        positions = torch.arange(start, start + tokens.shape[1], device=x.device).float()
        exponents = torch.arange(0, self.head_width, 2, device=x.device) / self.head_width
        angles = torch.outer(positions, 1 / self.theta**exponents)
        rotation = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        for layer, cache in zip(self.layers, caches or [None] * self.depth, strict=True):
            x = layer(x, rotation, cache)
        return self.norm(x)

    def logits(self, hidden):
        return F.linear(hidden, self.embed_tokens.weight)


def pretrained(repository):
    """The model in the type that its weights are stored in."""
    state = {name.removeprefix("model."): x for name, x in load_weights(repository).items()}
    model = Llama(load_json(repository)).to(state["norm.weight"].dtype)
    model.load_state_dict(state)
    return model.eval()
