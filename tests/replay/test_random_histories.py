"""Random functions, called amid random changes to all that they can reach."""

import random
import types

import pytest
from replay.twin_runs import compare, given

import aakaar

# `a` and `b` are arguments that may alias, `f` is a float and `n` an int.
STATEMENTS = """\
t = t * f + b
t = t.T @ s.w
t = t.tanh() if f > 1 else t.sin()
t = t + aakaar.rand_like(t) * n
t = t * s.scale - s.kept[-1]
t = t.flip(0) + G
t = a[1].expand(3, 3) * t
t = b.T
a.mul_(f)
a[n] = b[0].detach() * 2
b[:, 1:] += 1
s.kept[0].copy_(t.detach())
s.kept[-1] = t.detach() * 2
s.kept.reverse()
s.last, s.calls = a[1:], s.calls
s.count += 1
s.rate = f * 2
s.scale = 5 - s.scale
(t * s.w).sum().backward(retain_graph=True)
s.optimizer.step()
s.optimizer.zero_grad()""".splitlines()

CHANGES = """\
s.scale = 5 - s.scale
s.kept.append(new()); del s.kept[0]
s.kept[0] = s.kept[1]
s.kept[1] = a
s.kept[0].add_(1)
s.w.data = new()
s.w.grad = None
s.w.detach().mul_(0.5)
s.optimizer.param_groups[0]["lr"] *= 0.5
G = new()
a = new()
a = pool[1:4]
b = pool[2:5]
b = pool[:3]
b = a
b = new().T
f = 2.5 - f
f *= 0.9
n = 3 - n
aakaar.manual_seed(n)
result.requires_grad and result.is_leaf and result.sum().backward()
result.detach().zero_()""".splitlines()


@pytest.mark.parametrize("seed", range(3))
def test_a_random_history(seed):
    check(seed)


@pytest.mark.cpu_only
@pytest.mark.parametrize("seed", range(3, 40))
def test_more_histories_on_the_interpreter(seed, interpreted):
    with interpreted():
        check(seed)


def check(seed):
    rng = random.Random(seed)
    body = rng.choices(STATEMENTS, k=rng.randint(2, 7))
    source = "\n    ".join(["def function(a, b, f, n):", "t = a + 1", *body, "return t"])
    changes = [rng.choice(CHANGES) if rng.random() < 0.4 else "" for _ in range(12)]
    print(source, *changes, sep="\n")

    def scenario(jit):
        seeds = iter(range(100))

        def new():
            return given(3, 3, seed=next(seeds))

        w = new().requires_grad_()
        optimizer = aakaar.optim.SGD([w], lr=0.01, momentum=0.5)
        s = types.SimpleNamespace(w=w, optimizer=optimizer, kept=[new(), new()], scale=2)
        vars(s).update(last=None, calls=0, count=0, rate=0.5)
        names = {"aakaar": aakaar, "s": s, "new": new, "pool": given(5, 3), "G": new()}
        names |= {"a": new(), "b": new(), "f": 0.5, "n": 1}
        exec(source, names)
        function, results = jit(names["function"]), []
        for change in changes:
            names["result"] = function(*(names[x] for x in "abfn"))
            results.append(names["result"])
            exec(change, names)
            if not change:
                yield names["a"], names["b"], s.kept, s.last, s.count, s.rate, w, w.grad
        yield results, names["pool"], optimizer.state_dict()

    compare(scenario, warns=...)
