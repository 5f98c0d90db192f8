"""Templates, as in `catalog`, at the sizes and layouts that decide which schedule a layer takes."""

import itertools
import random


def _size(rng: random.Random, most: int, least: int = 1) -> str:
    """One that may vary from run to run. Fixed ones are often at the edge of a tile."""
    kind = rng.random()
    if kind < 0.35:
        name, step = rng.choice("nm"), rng.randint(1, max((most - least) // 40, 1))
        return f"{least} + {name} * {step} % {most - least + 1}"
    if kind < 0.7:
        edge = rng.choice([8, 16, 16, 48]) * rng.randint(1, most // 16 + 1) + rng.randint(-1, 1)
        return str(edge if least <= edge <= most else least)
    return str(rng.randint(least, most))


def _operand(rng: random.Random, *shape: str) -> str:
    """Plain, in another layout, or behind a prologue."""
    plain, kind = f"$[{', '.join(shape)}]", rng.random()
    if kind < 0.3 and len(shape) > 1:
        order = rng.sample(range(len(shape)), len(shape))
        back = tuple(map(order.index, range(len(shape))))
        return f"$[{', '.join(shape[axis] for axis in order)}].permute{back}"
    if kind < 0.4:
        step = rng.randint(1, 3)
        return f"$[{', '.join([*shape[:-1], f'({shape[-1]}) * {step} + 1'])}][..., 1::{step}]"
    if kind < 0.5:
        return rng.choice([f"{plain}.relu()", f"({plain} * $[{shape[-1]}])", f"{plain}.flip(-1)"])
    return plain


def matmul(rng: random.Random) -> str:
    most = rng.sample(rng.choice([(70, 70, 70), (300, 150, 40), (2200, 40, 40)]), 3)
    rows, depth, columns = (_size(rng, size) for size in most)
    batch = rng.choice([(), (), (_size(rng, 9),)])
    right = _operand(rng, *rng.choice([(), batch]), depth, columns)
    return f"{_operand(rng, *batch, rows, depth)} @ {right}"


def linear(rng: random.Random) -> str:
    rows = _size(rng, rng.choice([4, 20, 60]))
    depth, columns = (
        _size(rng, most, 40) for most in rng.sample([rng.choice([200, 1300]), 200], 2)
    )
    bias = rng.choice(["None", f"$[{columns}]"])
    return f"F.linear({_operand(rng, rows, depth)}, $[{columns}, {depth}], {bias})"


def winograd(rng: random.Random) -> str:
    inputs, outputs = (_size(rng, rng.choice([40, 40, 150]), 16) for _ in range(2))
    image = _operand(rng, _size(rng, 3), inputs, _size(rng, 17, 4), _size(rng, 17, 4))
    bias, padding = rng.choice(["None", f"$[{outputs}]"]), rng.choice([0, 1, 1, 2, (0, 1)])
    return f"F.conv2d({image}, $[{outputs}, {inputs}, 3, 3], {bias}, padding={padding})"


def convolution(rng: random.Random) -> str:
    rank, groups = rng.choice([1, 2, 2]), rng.choice([1, 1, 1, 2, 5, 16])
    inputs, outputs = (_size(rng, rng.choice([4, 49]) // groups + 1) for _ in range(2))
    taps = ", ".join(str(rng.choice([1, 2, 3, 3, 5])) for _ in range(rank))
    places = (_size(rng, 20 if rank == 2 else 90, 3) for _ in range(rank))
    image = _operand(rng, _size(rng, 3), f"({inputs}) * {groups}", *places)
    name, filters = "conv", f"$[({outputs}) * {groups}, {inputs}, {taps}]"
    if rng.random() < 0.25:
        name, filters = "conv_transpose", f"$[({inputs}) * {groups}, {outputs}, {taps}]"
    bias = rng.choice(["None", f"$[({outputs}) * {groups}]"])
    how = f"stride={rng.choice([1, 1, 2, 3])}, padding={rng.randint(0, 2)}"
    how += f", dilation={rng.choice([1, 1, 2])}, groups={groups}"
    return f"F.{name}{rank}d({image}, {filters}, {bias}, {how})"


def attention(rng: random.Random) -> str:
    queries = _size(rng, rng.choice([3, 60, 300]))
    keys = rng.choice([queries, _size(rng, rng.choice([60, 200]))])
    features, batch, heads = _size(rng, 70), _size(rng, 2), rng.choice([1, 2, 4])
    shared = rng.choice([heads, heads, heads, max(heads // 2, 1)])
    operands = [
        _operand(rng, batch, str(heads), queries, features),
        _operand(rng, batch, str(shared), keys, features),
        _operand(rng, batch, str(shared), keys, rng.choice([features, features, _size(rng, 70)])),
    ]
    mask = f"$[{rng.choice([f'{queries}, {keys}', f'{batch}, 1, 1, {keys}'])}]"
    masks = [f"attn_mask={mask}", f"attn_mask={mask} > -1", f"attn_mask={mask}.detach()"]
    operands.append(rng.choice(["is_causal=True", "is_causal=True", "scale=0.125", *masks]))
    return f"F.scaled_dot_product_attention({', '.join(operands)}, enable_gqa={shared != heads})"


def transposing(rng: random.Random) -> str:
    most = rng.choice([(300, 300), (1100, 20), (5, 70, 70), (3, 20, 20, 40)])
    shape = [_size(rng, size, min(size // 2, 7)) for size in rng.sample(most, len(most))]
    order = tuple(rng.sample(range(len(shape)), len(shape)))
    order = order if order[-1] != len(shape) - 1 else order[::-1]
    turned, other = f"{_operand(rng, *shape)}.permute{order}", [shape[axis] for axis in order]
    return rng.choice([f"{turned}.contiguous()", f"$[{', '.join(other)}] * {turned}"])


def reduction(rng: random.Random) -> str:
    """Long enough to be summed by blocks."""
    most = rng.choice([(70_000,), (9000, 20), (600, 300), (5, 40, 700), (3, 20, 20, 40)])
    x = _operand(rng, *(_size(rng, size) for size in rng.sample(most, len(most))))
    name = rng.choice(["sum", "amax", "argmin", "cumsum", "mean", "var", "softmax", "logsumexp"])
    return f"{x}.{name}({rng.randrange(len(most))})"


def recurrent(rng: random.Random) -> str:
    """Its weights are inputs of the program, and small, or errors would grow at each step."""
    name, gates = rng.choice([("RNN", 1), ("GRU", 3), ("LSTM", 4), ("LSTM", 4)])
    width, hidden, batch = _size(rng, 20), rng.randint(2, 18), _size(rng, 5)
    is_cell, bias, first = (rng.random() < share for share in (0.2, 0.8, 0.5))
    depth, directions = (1 if is_cell else rng.choice([1, 1, 2]) for _ in range(2))
    output = hidden // 2 if name == "LSTM" and not is_cell and rng.random() < 0.3 else hidden
    weights = []
    for level, direction in itertools.product(range(depth), range(directions)):
        shapes = {"weight_ih": output * directions if level else width, "weight_hh": output}
        shapes = {key: f"{gates * hidden}, {columns}" for key, columns in shapes.items()}
        shapes |= dict.fromkeys(["bias_ih", "bias_hh"] * bias, gates * hidden)
        shapes |= dict.fromkeys(["weight_hr"] * (output < hidden), f"{output}, {hidden}")
        suffix = "" if is_cell else f"_l{level}{'_reverse' * direction}"
        weights += [f"{key}{suffix}=$[{shape}] / 4" for key, shape in shapes.items()]

    stack = "" if is_cell else f"{depth * directions}, "
    state = f"$[{stack}{batch}, {output}]"
    state = f"({state}, $[{stack}{batch}, {hidden}])" if name == "LSTM" else state
    if is_cell:
        module, x = f"{name}Cell({width}, {hidden}, {bias})", _operand(rng, batch, width)
        part = f"[{rng.randrange(2)}]" * (name == "LSTM")
    else:
        how = f"bias={bias}, batch_first={first}, bidirectional={directions == 2}"
        how += f", proj_size={output}" * (output < hidden)
        module, length = f"{name}({width}, {hidden}, {depth}, {how})", str(rng.randint(1, 3))
        x = _operand(rng, *((batch, length) if first else (length, batch)), width)
        part = rng.choice(["[0]", "[1][-1]"])
    given = f"dict({', '.join(weights)}), ({x}, {rng.choice([state, None])})"
    return f"t.func.functional_call(t.nn.{module}, {given}){part}"


LAYERS = [matmul, linear, winograd, convolution, attention, transposing, reduction, recurrent]
