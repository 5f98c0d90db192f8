"""MultiheadAttention and the transformer's layers against PyTorch's."""

import numpy as np
import pytest

import aakaar
from aakaar import nn
from support.reference import assert_close, make, read, sample
from support.twins import assert_agree, layer

on_cpu = pytest.mark.cpu_only
FUTURE = np.triu(np.ones((5, 5), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [3]])


def test_masked_self_attention_matches_pytorch(torch):
    def call(model, x, padding, future):
        return model(x, x, x, padding, False, future)

    assert_agree(
        torch, layer("MultiheadAttention", 6, 2), sample((5, 2, 6)), PADDING, FUTURE, call=call
    )


@on_cpu
@pytest.mark.parametrize(
    ("options", "shapes", "masks", "how"),
    [
        ({"batch_first": True}, [(2, 3, 6), (2, 5, 6), (2, 5, 6)], {}, {}),
        (
            {"kdim": 4, "vdim": 3, "bias": False, "add_bias_kv": True, "add_zero_attn": True},
            [(3, 2, 6), (5, 2, 4), (5, 2, 3)],
            {"attn_mask": sample((4, 3, 5)), "key_padding_mask": sample((2, 5))},
            {"average_attn_weights": False},
        ),
        ({}, [(3, 6), (5, 6), (5, 6)], {"key_padding_mask": PADDING[1]}, {}),
        ({}, [(5, 6)] * 3, {"attn_mask": FUTURE}, {"is_causal": True, "need_weights": False}),
    ],
    ids=["weights", "everything", "unbatched", "causal"],
)
def test_options_match_pytorch(torch, options, shapes, masks, how):
    def call(model, query, key, value, *given):
        return model(query, key, value, **dict(zip(masks, given, strict=True)), **how)

    arrays = [sample(shape, seed=seed) for seed, shape in enumerate(shapes)]
    build = layer("MultiheadAttention", 6, 2, **options)
    assert_agree(torch, build, *arrays, *masks.values(), call=call)


@on_cpu
def test_the_weights_that_are_returned_are_those_that_dropout_left():
    aakaar.manual_seed(0)
    model, x = nn.MultiheadAttention(4, 1, dropout=0.5, bias=False), make(sample((6, 4)))
    result, weights = model(x, x, x)
    assert 0.2 < (read(weights) == 0).mean() < 0.8
    values = read(x) @ read(model.in_proj_weight)[8:].T
    assert_close(result, read(weights) @ values @ read(model.out_proj.weight).T, rtol=1e-5)
    dropped = read(model(x, x, x, need_weights=False)[0])
    result, weights = model.eval()(x, x, x)
    assert read(weights).all() and not np.allclose(dropped, read(result), atol=1e-3)


@on_cpu
def test_starting_weights_have_pytorchs_spread(torch):
    aakaar.manual_seed(0), torch.manual_seed(0)
    ours, theirs = (x.nn.MultiheadAttention(400, 2, add_bias_kv=True) for x in (aakaar, torch))
    for name, expected in theirs.state_dict().items():
        spread = read(ours.state_dict()[name]).std()
        assert spread == pytest.approx(expected.std().item(), rel=0.15), name


@on_cpu
@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"is_causal": True}, RuntimeError, "give the mask"),
        ({"attn_mask": np.zeros((1, 5))}, RuntimeError, r"attn_mask .* \(5, 5\) or \(4, 5, 5\)"),
        ({"attn_mask": np.zeros((5, 5), int)}, TypeError, "bool or floating"),
        ({"key_padding_mask": PADDING.T}, RuntimeError, r"key_padding_mask .* \(2, 5\)"),
        ({"key": np.zeros((5, 2, 4))}, RuntimeError, "features"),
        ({"query": np.zeros((5, 1, 6))}, RuntimeError, "share a batch"),
        ({"query": np.zeros((5, 6))}, RuntimeError, "3 dimensions"),
    ],
)
def test_misuse_is_refused(options, error, words):
    given = dict.fromkeys(["query", "key", "value"], np.zeros((5, 2, 6), "float32")) | options
    with pytest.raises(error, match=words):
        nn.MultiheadAttention(6, 2)(**{k: aakaar.tensor(v) for k, v in given.items()})


@on_cpu
@pytest.mark.filterwarnings("ignore:enable_nested_tensor", "ignore:Support for mismatched")
@pytest.mark.parametrize(
    "options", [{}, {"norm_first": True, "activation": "gelu", "bias": False}], ids=["post", "pre"]
)
@pytest.mark.slow
def test_a_transformer_matches_pytorch(torch, options):
    def call(model, source, target, padding):
        future = model.generate_square_subsequent_mask(3)
        masks = {"src_key_padding_mask": padding, "memory_key_padding_mask": padding}
        return model(source, target, tgt_mask=future, **masks)

    build = layer("Transformer", 6, 2, 2, 1, 7, dropout=0.0, batch_first=True, **options)
    assert_agree(torch, build, sample((2, 5, 6)), sample((2, 3, 6), seed=1), PADDING, call=call)


@on_cpu
def test_a_layer_with_the_batch_first_drops_out_no_transposed_result():
    """That would cost three more kernels in a step."""
    model, strides = nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), []
    model.dropout1.register_forward_pre_hook(lambda _, args: strides.append(args[0].stride()))
    model(aakaar.ones(2, 3, 4))
    assert strides == [(12, 4, 1)]
