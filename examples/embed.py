"""Rank sentences by how near their meaning is to a query's, with all-MiniLM-L6-v2."""

import aakaar as torch
from aakaar import nn
from aakaar.nn import functional as F
from common import load_json, load_tokenizer, load_weights, make_parser, utf8

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
# Parts of the checkpoint's names, and what they are called here.
RENAMED = {
    "embeddings.word_embeddings": "words",
    "embeddings.position_embeddings": "positions",
    "embeddings.token_type_embeddings": "segments",
    "embeddings.LayerNorm": "norm",
    "encoder.layer": "layers",
    "attention.self.": "",
    "attention.output.dense": "mix",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "up",
    "output.dense": "down",
    "output.LayerNorm": "output_norm",
}


class Layer(nn.Module):
    def __init__(self, config):
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.heads = config["num_attention_heads"]
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.attention_norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.up, self.down = nn.Linear(width, inner), nn.Linear(inner, width)
        self.output_norm = nn.LayerNorm(width, config["layer_norm_eps"])

    def forward(self, x, mask):
        parts = self.query(x), self.key(x), self.value(x)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=mask[:, None, None])
        x = self.attention_norm(x + self.mix(mixed.transpose(1, 2).flatten(2)))
        return self.output_norm(x + self.down(F.gelu(self.up(x))))


class SentenceEncoder(nn.Module):
    """BERT, then the mean over each sentence's tokens, scaled to length 1."""

    def __init__(self, config):
        super().__init__()
        width, self.context = config["hidden_size"], config["max_position_embeddings"]
        self.words = nn.Embedding(config["vocab_size"], width)
        self.positions = nn.Embedding(self.context, width)
        self.segments = nn.Embedding(config["type_vocab_size"], width)
        self.norm = nn.LayerNorm(width, config["layer_norm_eps"])
        self.layers = nn.ModuleList(Layer(config) for _ in range(config["num_hidden_layers"]))

    def forward(self, tokens, mask):
        x = self.words(tokens) + self.segments.weight[0] + self.positions.weight[: tokens.shape[1]]
        x = self.norm(x)
        for layer in self.layers:
            x = layer(x, mask)
        return F.normalize((x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True), dim=-1)


def pretrained():
    model, state = SentenceEncoder(load_json(REPOSITORY)), {}
    for name, tensor in load_weights(REPOSITORY).items():
        if not name.startswith(("pooler.", "embeddings.position_ids")):
            for theirs, ours in RENAMED.items():
                name = name.replace(theirs, ours)
            state[name] = tensor
    model.load_state_dict(state)
    return model.eval()


def tokenize(sentences, device="cpu"):
    """Tokens padded to one length, and a mask that is false on the padding."""
    tokenizer = load_tokenizer(REPOSITORY)
    rows = [tokenizer.encode(sentence).ids for sentence in sentences]
    longest = max(map(len, rows))
    tokens = torch.tensor([row + [0] * (longest - len(row)) for row in rows], device=device)
    lengths = torch.tensor([len(row) for row in rows], device=device)
    return tokens, torch.arange(longest, device=device) < lengths[:, None]


def main(argv=None):
    parser = make_parser(__doc__)
    parser.add_argument("query", type=utf8)
    parser.add_argument("sentences", nargs="+", type=utf8, metavar="sentence")
    options = parser.parse_args(argv)

    model = pretrained().to(options.device)
    tokens, mask = tokenize([options.query, *options.sentences], options.device)
    if tokens.shape[1] > model.context:
        parser.error(f"a sentence has {tokens.shape[1]} tokens; the model takes {model.context}")
    with torch.no_grad():
        vectors = model(tokens, mask)
    similarities = (vectors[1:] @ vectors[0]).tolist()
    for similarity, sentence in sorted(zip(similarities, options.sentences, strict=True))[::-1]:
        print(f"{similarity:6.3f}  {sentence}")


if __name__ == "__main__":
    main()
