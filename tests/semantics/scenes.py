"""Tensors that alias in many ways, in either library, and a description of their copies."""


def trained(x):
    (x * 3).sum().backward()
    x.tag = ["kept"]
    return x


def with_base(view):
    def scene(t, base):
        return [view(t, base), base]

    return scene


def parameter_subclass(t, base):
    return [type("Scaled", (t.nn.Parameter,), {})(base)]


def tied(t, base):
    weight = t.nn.Parameter(base.t())
    return [weight, weight, weight.detach(), weight.data[1]]


# Each makes a list of tensors from a library and a matrix of 4 by 6.
SCENES = {
    "leaf": lambda t, x: [trained(x.requires_grad_()), x.grad, x.detach()],
    "frozen leaf": lambda t, x: [trained(x.requires_grad_()).requires_grad_(False)],
    "parameter": lambda t, x: [trained(t.nn.Parameter(x)), x],
    "frozen parameter": lambda t, x: [t.nn.Parameter(x, requires_grad=False)],
    "parameter of a slice": with_base(lambda t, x: t.nn.Parameter(x[1:, ::2].t())),
    "parameter subclass": parameter_subclass,
    "tied": tied,
    "twice": lambda t, x: [x, x],
    "slice": with_base(lambda t, x: x[1:, 1::2].t()),
    "element": with_base(lambda t, x: x[2, 3]),
    "expansion": with_base(lambda t, x: x[1].expand(2, 6)),
    "diagonal": with_base(lambda t, x: x.diagonal(1)),
    "windows": with_base(lambda t, x: x.unfold(1, 3, 2)),
    "nothing": with_base(lambda t, x: x[:0]),
    "overlap without the base": lambda t, x: [x[1:3], x[2:, 1], x[3, 2:]],
}


def described(tensors, originals):
    """All that can be seen of them, with what a write to each does to every tensor."""
    facts = [
        (
            *(type(x).__name__, tuple(x.shape), x.stride(), x.storage_offset(), x.tolist()),
            *(x.requires_grad, x.is_leaf, None if x.grad is None else x.grad.tolist(), vars(x)),
            [(x is other, x.grad is other) for other in tensors],
        )
        for x in tensors
    ]
    for number, x in enumerate(tensors):
        if x.numel():
            x.detach()[(-1,) * x.ndim] = 100 + number
        facts.append([other.tolist() for other in (*tensors, *originals)])
    return facts
