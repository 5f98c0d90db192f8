"""Layers and losses against PyTorch's: results, gradients and state."""

import numpy as np
import pytest

import aakaar
from aakaar import nn
from aakaar.nn import functional as F
from support.reference import INF, NAN, assert_close, assert_equal, create, make, read, sample

CORNERS = [0, 1, -1, 3, -3, 6, 1e-6, -1e-6, 25, -25, 200, -200]


def compare(torch, device, build, *arrays, dtype="float32", calls=1, rtol=None):
    """`build(nn)` makes the layer. The first array gets a gradient."""
    ours, theirs = (build(x.nn).to(getattr(x, dtype)) for x in (aakaar, torch))
    assert list(ours.state_dict()) == list(theirs.state_dict())
    for seed, parameter in enumerate(theirs.parameters()):
        parameter.data.copy_(torch.tensor(sample(tuple(parameter.shape), seed=seed)))
    ours.to(device).load_state_dict(
        {k: aakaar.tensor(v.numpy()) for k, v in theirs.state_dict().items()}
    )
    rtol = rtol or {"float32": 2e-5, "float64": 1e-11}[dtype]
    kinds = [dtype if a.dtype.kind == "f" else "int64" for a in arrays]
    for call in range(calls):
        if call == 2:
            ours.eval(), theirs.eval()
        xs = [make(a, kind) for a, kind in zip(arrays, kinds, strict=True)]
        ts = [torch.tensor(read(x)) for x in xs]
        if kinds[0] == dtype:
            xs[0].requires_grad_(), ts[0].requires_grad_()
        result, expected = ours(*xs), theirs(*ts)
        weights = sample(tuple(expected.shape), seed=9)
        result.backward(make(weights, dtype))
        expected.backward(torch.tensor(weights).to(expected.dtype))
        pairs = [(result, expected)]
        leaves = zip([xs[0], *ours.parameters()], [ts[0], *theirs.parameters()], strict=True)
        pairs += [(x.grad, t.grad) for x, t in leaves if t.requires_grad]
        pairs += zip(ours.buffers(), theirs.buffers(), strict=True)
        aakaar.realize(*(x for x, _ in pairs))
        for x, t in pairs:
            assert_close(x, t.detach().numpy(), str(t.dtype).removeprefix("torch."), rtol=rtol)
        arrays = (arrays[0] * 2 + 1, *arrays[1:])


def layer(name, *args, **options):
    def build(nn):
        library = aakaar if nn is aakaar.nn else __import__("torch")
        given = {k: library.tensor(v) if isinstance(v, list) else v for k, v in options.items()}
        return getattr(nn, name)(*args, **given)

    return build


def case(name, *args, on, **options):
    return pytest.param(layer(name, *args, **options), on, id=f"{name}{args}{options}")


POINTS = [np.array([CORNERS, sample(12)])]
PAIR = [sample((4, 3)), sample((4, 3), seed=1)]
PROBABILITIES = [np.array([[0, 1, 0], [1, 0.3, 0.9]]), np.array([[0, 1, 1], [0, 0.2, 1]])]
LOGITS = [np.array([[0, 90, -90], [1, -30, 30.0]]), PROBABILITIES[1]]
LABELS = [sample((4, 3)), np.array([2, 0, 1, 2])]
TOKENS = [np.array([[1, 4, 1], [0, 4, 2]])]
SIMPLE = "ReLU6 Mish SELU Hardsigmoid Hardswish LogSigmoid GLU"

ONE_OF_EACH = [
    *(case(name, on=POINTS) for name in SIMPLE.split()),
    case("ELU", 0.5, on=POINTS),
    case("Embedding", 5, 3, padding_idx=-1, on=TOKENS),
    case("RMSNorm", 7, on=[sample((3, 7))]),
    case("GroupNorm", 2, 6, on=[sample((2, 6, 5))]),
    case("L1Loss", on=PAIR),
    case("SmoothL1Loss", beta=2.0, on=PAIR),
    case("BCELoss", reduction="none", on=PROBABILITIES),
    case("BCEWithLogitsLoss", pos_weight=[1.0, 2, 3], weight=[3.0, 1, 2], on=LOGITS),
    case("KLDivLoss", reduction="batchmean", on=[sample((2, 3)), PROBABILITIES[1]]),
]
THE_REST = [
    case("Hardtanh", -3, 1, on=POINTS),
    case("LeakyReLU", 0.3, on=POINTS),
    case("SiLU", on=POINTS),
    case("Softplus", 2.0, 5.0, on=POINTS),
    case("Softmax", 0, on=PAIR[:1]),
    case("LogSoftmax", 1, on=PAIR[:1]),
    case("Flatten", on=[sample((2, 3, 4))]),
    case("Identity", 3, on=PAIR[:1]),
    case("Embedding", 5, 3, on=[np.array(3)]),
    case("Embedding", 5, 3, on=[np.zeros((0, 2), int)]),
    case("RMSNorm", (3, 7), 0.5, False, on=[sample((2, 3, 7))]),
    case("RMSNorm", 7, on=[sample((3, 7)) * 1e-4]),
    case("GroupNorm", 3, 6, 0.5, False, on=[sample((2, 6, 2, 3))]),
    case("GroupNorm", 1, 4, on=[sample((3, 4))]),
    case("MSELoss", reduction="sum", on=PAIR),
    case("SmoothL1Loss", beta=0.0, on=PAIR),
    case("HuberLoss", "none", 1.5, on=PAIR),
    case("BCELoss", weight=[1.0, 2, 3], on=PROBABILITIES),
    case("BCEWithLogitsLoss", reduction="none", on=LOGITS),
    case("KLDivLoss", reduction="sum", log_target=True, on=PAIR),
    case("NLLLoss", weight=[1.0, 2, 3], ignore_index=1, on=LABELS),
    case("CrossEntropyLoss", weight=[1.0, 2, 3], ignore_index=0, label_smoothing=0.2, on=LABELS),
]


@pytest.mark.parametrize(("build", "arrays"), ONE_OF_EACH)
def test_a_layer_matches_pytorch(torch, device, build, arrays):
    compare(torch, device, build, *arrays)


@pytest.mark.cpu_only
@pytest.mark.parametrize(("build", "arrays"), ONE_OF_EACH + THE_REST)
def test_a_layer_matches_pytorch_in_float64(torch, device, build, arrays):
    # PyTorch keeps Hardsigmoid's sixth and BCELoss's 1e-12 as float32.
    compare(torch, device, build, *arrays, dtype="float64", rtol=1e-7)


def test_batch_norm_trains_and_evaluates_like_pytorch(torch, device):
    compare(torch, device, layer("BatchNorm2d", 3), sample((4, 3, 2, 5)), calls=3, rtol=1e-4)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("options", "shape"),
    [
        ({"momentum": None}, (5, 3)),
        ({"affine": False, "momentum": 0.7, "eps": 0.5}, (1, 3, 4)),
        ({"track_running_stats": False}, (5, 3)),
        ({}, (0, 3)),
    ],
    ids=str,
)
def test_batch_norm_options(torch, device, options, shape):
    build = layer("BatchNorm1d", 3, **options)
    compare(torch, device, build, sample(shape), dtype="float64", calls=3)


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    "build", [layer("BatchNorm1d", 6), layer("GroupNorm", 2, 6), layer("RMSNorm", 6), layer("ELU")]
)
def test_half_types_round_once(torch, build):
    a = sample((5, 6), "bfloat16") * 2.0**-4
    expected = build(torch.nn)(torch.tensor(a).float()).detach().numpy()
    result = build(nn).bfloat16()(make(a, "bfloat16"))
    assert_close(result, expected, "bfloat16", rtol=2.0**-8, atol=1e-6)


@pytest.mark.parametrize(
    "p", [2, *(pytest.param(p, marks=pytest.mark.cpu_only) for p in (1, 3, INF))]
)
def test_normalize_matches_pytorch_even_on_a_row_of_zeros(torch, p):
    a, weights = sample((3, 5)) * [[1], [0], [1]], sample((3, 5), seed=1)
    x, t = make(a, requires_grad=True), torch.tensor(a, requires_grad=True)
    result, expected = F.normalize(x, p), torch.nn.functional.normalize(t, p)
    result.backward(make(weights))
    expected.backward(torch.tensor(weights))
    assert_close(result, expected.detach().numpy())
    assert_close(x.grad, t.grad.numpy(), rtol=1e-5)


@pytest.mark.cpu_only
@pytest.mark.parametrize("name", ["ReLU6", "ELU", "Hardswish", "Mish"])
def test_an_activation_in_place_overwrites_its_input_and_keeps_nan(name):
    x = make([-2, 7, NAN])
    expected = read(getattr(nn, name)()(x))
    assert getattr(nn, name)(inplace=True)(x) is x
    assert_equal(x, expected)
    assert np.isnan(expected[2])


@pytest.mark.cpu_only
def test_an_embedding_starts_with_a_zero_padding_row_and_can_wrap_a_table():
    assert (read(nn.Embedding(3, 4, padding_idx=1).weight) == 0).all(1).tolist() == [0, 1, 0]
    table = nn.Embedding.from_pretrained(make([[1, 2], [3, 4]]))
    assert not table.weight.requires_grad
    assert_equal(table(make([1], "int32")), [[3, 4]])


def test_values_out_of_range_are_raised_with_their_line():
    for token in (5, -1):
        with pytest.raises(IndexError, match=f"embedding: index {token} .*test_layers.py"):
            read(create(nn.Embedding, 5, 3)(make([0, token], "int64")))
    with pytest.raises(RuntimeError, match=r"between 0 and 1.*test_layers.py"):
        read(F.binary_cross_entropy(make([0.5, 1.5]), make([0, 1])))


@pytest.mark.cpu_only
@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: nn.Embedding(3, 2, max_norm=1.0), NotImplementedError, "max_norm"),
        (lambda: nn.Embedding(3, 2, sparse=True), NotImplementedError, "sparse"),
        (lambda: nn.Embedding(3, 2, padding_idx=3), ValueError, "padding_idx"),
        (lambda: nn.BatchNorm1d(3)(make([[1, 2, 3]])), ValueError, "more than one value"),
        (lambda: nn.BatchNorm1d(1)(make(np.ones((2, 3)))), RuntimeError, "running_mean"),
        (lambda: nn.BatchNorm2d(3)(make(np.ones((2, 3)))), ValueError, "4 dimensions"),
        (lambda: nn.GroupNorm(4, 6), ValueError, "6 channels"),
        (lambda: F.glu(make([1, 2, 3])), RuntimeError, "halve"),
        (lambda: nn.BCEWithLogitsLoss()(make([[1], [2]]), make([0, 1])), ValueError, "target"),
        (lambda: nn.MSELoss(size_average=False), TypeError, "size_average"),
    ],
)
def test_misuse_is_refused_by_name(call, error, words):
    with pytest.raises(error, match=words):
        call()
