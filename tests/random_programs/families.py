"""The kinds of program that are made from templates. Each function writes one to a `Trial`."""

import random
import re
from contextlib import suppress

from random_programs.catalog import DRAWS, OPS, VIEWS, Template, expanded
from random_programs.estimates import Unsuitable, need
from random_programs.facts import Rounds
from random_programs.layers import LAYERS, linear, matmul, reduction, transposing, winograd
from random_programs.program import Program
from random_programs.trial import FLOATS, Trial, names_in

SMOOTH = [template for template in OPS if not template.jumps]
# Our vmap refuses to reshape in place, and PyTorch's gives a tie's gradient to the first alone.
# It also rolls examples that have no dimensions across the batch.
UNMAPPED = re.compile(r"\.t_|squeeze_|detach_|\.(max|min|median)\(\)|\.roll\(-")
MAPPED = [template for template in OPS if not UNMAPPED.search(template.text)]

# Where PyTorch is no reference: it disagrees with itself, or the manual lists the difference.
_FORWARD = "(jvp|jacfwd|hessian)"
UNSETTLED_DERIVATIVES = [
    r"F\.(pr|s)?elu\(.*(create_graph|func\.(grad|vjp|jvp|jac|hessian))",
    rf"clamp\(m..=v.*{_FORWARD}",
    rf"(batch|layer|instance)_norm.*{_FORWARD}",
    r"(batch|layer|instance)_norm.*create_graph.*create_graph",  # PyTorch's third one is wrong
    rf"v\d+\.unfold.*{_FORWARD}",  # PyTorch gives a tangent the overlaps of its primal
    r"(argwhere|nonzero|unique).*vmap",
]

WRITES = expanded("""
{x}[{0 ~ -1 ~ 1: ~ ..., ::2}] = 1
{x}.select({d}, -1).zero_()
""")

# {f} is a function of {x}, {loss} is a weighted sum of that, and {u} is like its result.
MAPS = expanded("""
t.func.vmap({f}, {0 ~ -1}, {-1 ~ 0})(t.stack([{x}, {y}, {x}], {0 ~ -1}))
t.func.vmap(t.func.vmap({f}), 1)(t.stack([{x}, {y}] * 2).unflatten(0, (2, 2)).flip(0))
""")
TRANSFORMS = expanded("""
t.func.grad({loss})({x})
t.func.grad_and_value({loss})({x})[{0 ~ 1}]
t.func.vjp({f}, {x})[1]({u})[0]
t.func.jvp({f}, ({x},), ({y},))[1]
t.func.jvp({loss}, ({x},), ({y},))[{0 ~ 1}]
t.func.jvp(t.func.grad({loss}), ({x},), ({y},))[1]
t.func.grad(lambda a: (t.func.grad({loss})(a) * {y}).sum())({x})
t.func.grad(lambda a: (t.func.jvp({f}, (a,), ({y},))[1] * {u}).sum())({x})
t.func.vmap(t.func.grad({loss}))(t.stack([{x}, {y}]))
t.func.vmap(lambda a: t.func.jvp({f}, ({x},), (a,))[1])(t.stack([{x}, {y}]))
t.func.grad(lambda a: t.func.vmap({loss})(a).sum())(t.stack([{x}, {y}]))
t.func.{jacrev ~ jacfwd}({f})({x})
t.func.hessian({loss})({x})
""")

# Adam and RMSprop get a large epsilon, or they would jump where a gradient is near zero.
OPTIMIZERS = expanded("""
SGD({groups}, 0.125{ ~ , momentum=0.5 ~ , momentum=0.5, nesterov=True}{options})
SGD({groups}, 0.125, momentum=0.75, dampening=0.25{options})
{Adam ~ AdamW}({groups}, 0.125, (0.5, 0.75), 0.25{ ~ , amsgrad=True}{options})
Adadelta({groups}, 0.5, 0.75, 0.25{options})
RMSprop({groups}, 0.125, 0.75, 0.25{ ~ , momentum=0.5}{ ~ , centered=True}{options})
""")
SCHEDULERS = expanded("""
StepLR(o, {k}, 0.5)
MultiStepLR(o, [1, {k} + 1], 0.5)
ExponentialLR(o, 0.75)
ConstantLR(o, 0.25, {k})
LinearLR(o, 0.25, 0.75, {k})
PolynomialLR(o, {k} + 2, 2)
CosineAnnealingLR(o, {k}, 0.01)
CosineAnnealingWarmRestarts(o, {k}, {1 ~ 2}, 0.01)
LambdaLR(o, lambda epoch: 1 / (epoch + {k}))
OneCycleLR(o, 0.25, 9, anneal_strategy="{cos ~ linear}", cycle_momentum={True ~ False})
ReduceLROnPlateau(o, "{min ~ max}", 0.5, {k} - 1, cooldown={0 ~ 1})
SequentialLR(o, [t.optim.lr_scheduler.LinearLR(o), t.optim.lr_scheduler.StepLR(o, 1, 0.5)], [{k}])
""")
CLIPS = ["None", "None", *expanded("t.nn.utils.clip_grad_{norm ~ value}_(all, 0.5)")]


def _add_ops(trial: Trial, least: int, most: int, templates: list[Template] = OPS) -> None:
    for _ in range(trial.rng.randint(least, most)):
        trial.add_op(trial.rng.choice(templates))


def _has_any(trial: Trial, patterns: list[str]) -> bool:
    return bool(re.search("|".join(patterns), "\n".join(trial.statements), re.S))


def catalog(trial: Trial) -> None:
    _add_ops(trial, 2, 7)


def overwriting(trial: Trial) -> None:
    """Writes into what ops return, which must reach an operand just where PyTorch's do."""
    trial.leaf_share = trial.rng.choice([0, 0, 1])
    for _ in range(trial.rng.randint(1, 2)):
        _add_ops(trial, 1, 2)
        with suppress(Unsuitable):
            need(trial.results)
            operands = names_in(trial.statements[-1])
            trial.execute(trial.fill(trial.rng.choice(WRITES), trial.results[-1]))
            trial.results[:0] = operands
            trial.shown_share = 1


def special(trial: Trial) -> None:
    """NaN, infinities and negative zeros. Chains are short, or NaN would soon be everywhere."""
    trial.special_share, trial.float_share = 0.7, 0.9
    if trial.rng.random() < 0.1:
        _add_layer(trial, [matmul, linear, winograd, transposing, reduction])
    else:
        _add_ops(trial, 1, 4)


def draws(trial: Trial) -> None:
    for _ in range(trial.rng.randint(1, 3)):
        _add_ops(trial, 1, 1, DRAWS)
        _add_ops(trial, 0, 2)


def layers(trial: Trial) -> None:
    _add_layer(trial, LAYERS)
    _add_ops(trial, 0, trial.rng.choice([0, 2]))


def _add_layer(trial: Trial, choices: list) -> None:
    def add() -> str:
        layer = trial.rng.choice(choices)
        dtype = trial.any_dtype() if layer in (transposing, reduction) else trial.rng.choice(FLOATS)
        statement = trial.with_inputs(layer(trial.rng), dtype, special=1)
        need(dtype != "float64" or ".var(" not in statement)  # PyTorch's long ones drift
        is_smooth = re.search("attention|mean|var|softmax|exp|functional_call", statement)
        return trial.bind(statement, Rounds.OFTEN if is_smooth else Rounds.IF_LONG)

    while not trial.attempt(add):
        pass


def _function(trial: Trial, x: str, templates: list[Template]) -> dict[str, str]:
    """Apply an op or two to `x`, and define a function that does the same to its argument."""
    result, body = x, []
    for _ in range(trial.rng.randint(1, 2)):
        before, result = result, trial.apply(trial.rng.choice(templates), result)
        body.append(trial.statements[-1])
        need(before in names_in(body[-1]))
    f, u = next(trial.names), trial.weights(result)
    trial.execute(f"def {f}({x}): {'; '.join(body)}; return {result}")
    trial.facts[f] = trial.facts[result]
    return {"f": f, "u": u, "loss": f"(lambda a: ({f}(a) * {u}).sum())"}


def transforms(trial: Trial) -> None:
    def add(x: str) -> str:
        words, is_map = _function(trial, x, MAPPED), trial.rng.random() < 0.25
        text = trial.rng.choice(MAPS if is_map else TRANSFORMS)
        need(not re.search("jac|hessian", text) or trial.first(x).numel() <= 100)
        statement = trial.fill(text, x, y=trial.like(x), **words)
        result = trial.bind(statement, Rounds.IF_LONG if is_map else Rounds.OFTEN)
        need(not _has_any(trial, UNSETTLED_DERIVATIVES))
        types = [trial.dtype_of(each) for each in (x, words["u"])]
        need(is_map or set(types) <= set(FLOATS))
        need(trial.dtype_of(result) in types)  # PyTorch widens a tangent with no dimensions
        return result

    trial.float_share = 0.8
    _add_ops(trial, 0, 1)
    while not trial.on_any_tensor(add):
        pass


def gradients(trial: Trial) -> None:
    """`autograd.grad` with respect to leaves, intermediates and views, and on from there."""

    def add() -> str:
        *earlier, end = trial.results
        if _has_any(trial, ["create_graph"]):  # which results a gradient uses is up to its formula
            earlier = [x for x in earlier if trial.first(x).is_leaf]
        need(earlier)
        wanted = trial.rng.sample(earlier, min(len(earlier), trial.rng.randint(1, 2)))
        how = trial.rng.choice(["retain_graph", "create_graph"])
        call = f"t.autograd.grad({end}, [{', '.join(wanted)}], {trial.weights(end)}, {how}=True"
        result = trial.bind(f"{call}, materialize_grads=True)[0]", Rounds.OFTEN)
        need(not _has_any(trial, UNSETTLED_DERIVATIVES))
        return result

    def add_siblings(x: str) -> str:
        """Views of one tensor, which may be alike or overlap, and each has its own gradient."""
        views = [trial.apply(trial.rng.choice(VIEWS), x) for _ in range(2)]
        views.append(trial.rng.choice([x, trial.apply(trial.rng.choice(VIEWS), views[0])]))
        trial.results += views
        terms = [f"({view}.square() * {trial.weights(view)}).sum()" for view in views]
        return trial.bind(" + ".join(terms), Rounds.IF_LONG)

    trial.leaf_share = trial.float_share = 1
    while not trial.attempt(trial.add_input):
        pass
    for _ in range(trial.rng.randint(1, 2)):
        _add_ops(trial, 1, 3, trial.rng.choice([OPS, SMOOTH]))
        if trial.rng.random() < 0.4:
            trial.on_any_tensor(add_siblings)
        any(trial.attempt(add) for _ in range(3))
    with suppress(Unsuitable):
        need(trial.rng.random() < 0.3 and not _has_any(trial, ["create_graph"]))
        trial.execute(f"{trial.rng.choice(trial.results)}.retain_grad()")


def training(trial: Trial) -> None:
    rng = trial.rng

    def add(x: str) -> str:
        words = _function(trial, x, SMOOTH)
        groups = rng.choice(["[p, q]", "[dict(params=[p]), dict(params=[q], lr=0.25)]"])
        options = rng.choice(["", ", weight_decay=0.25"]) + rng.choice(["", ", maximize=True"])
        scheduler = rng.choice([*(f"t.optim.lr_scheduler.{each}" for each in SCHEDULERS), "None"])
        arguments = [
            "lambda p, q: ({f}(p) * q).sum() / (q.numel() + 1) ** 0.5, [{x}, {u}]",
            f"lambda p, q: t.optim.{rng.choice(OPTIMIZERS)}",
            f"lambda o: {scheduler}, lambda all: {rng.choice(CLIPS)}, {rng.randint(2, 6)}",
        ]
        text = f"trained(t, {', '.join(arguments)})"
        statement = trial.fill(text, x, groups=groups, options=options, **words)
        return trial.bind(statement, Rounds.OFTEN)

    trial.leaf_share, trial.float_share = 0, 1
    while not trial.on_any_tensor(add):
        pass


WRITERS = {
    write.__name__: write
    for write in (catalog, overwriting, special, draws, layers, transforms, gradients, training)
}


def from_templates(torch, family: str, seed: int, varying: bool = False) -> Program:
    rng = random.Random(seed)

    def size() -> int:
        return rng.randint(1, 9) if rng.random() < 0.4 else rng.randint(2, 50)

    width = size()
    sizes = [(size(), width if rng.random() < 0.4 else size()) for _ in range(4 if varying else 1)]
    trial = Trial(torch, rng, sizes)
    WRITERS[family](trial)
    return trial.finish()
