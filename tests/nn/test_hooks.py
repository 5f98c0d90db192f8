"""Hooks around a module's forward pass."""

import pytest
from replay.twin_runs import given, runs

import aakaar
from aakaar import nn
from support.reference import create


def _seen_by_hooks(library):
    class Scale(library.nn.Module):
        def forward(self, x, by=2):
            return x * by

    module, seen = Scale(), []
    handles = [
        module.register_forward_pre_hook(lambda _, args: args[0] + 1),
        module.register_forward_pre_hook(lambda _, args: seen.append(args), prepend=True),
        module.register_forward_pre_hook(lambda _, a, k: (a, {"by": 5}), with_kwargs=True),
        module.register_forward_hook(lambda _, args, out: out - args[0]),
        module.register_forward_hook(lambda _, *all: seen.append(all), with_kwargs=True),
    ]
    for handle in handles:
        with handle:
            seen.append(module(3, by=4))
    return [*seen, module(3)]


@pytest.mark.cpu_only
def test_hooks_see_and_replace_what_pytorchs_do(torch):
    assert _seen_by_hooks(aakaar) == _seen_by_hooks(torch)


@runs(4)
def test_jit_follows_hooks_that_come_and_go(jit):
    model, features = nn.Sequential(create(nn.Linear, 3, 3), nn.Tanh()), {}
    forward = jit(aakaar.no_grad()(lambda x: model(x)))

    def keep(module, args, result):
        features["inner"] = result
        return -result

    for n in range(9):
        if n == 2:
            handle = model[0].register_forward_hook(keep)
        if n == 7:
            handle.remove()
        yield forward(given(2, 3, seed=n)), features


def _edited_through_the_dicts(library):
    layer, x, found = library.nn.Identity(), library.ones(()), []

    def add(module, args, result):
        return result + 1

    layer.register_forward_pre_hook(lambda module, args: args[0] * 10)
    handle = layer.register_forward_hook(add)
    layer.register_forward_hook(add)
    saved, layer._forward_hooks = layer._forward_hooks, {}
    found += [len(saved), layer(x).item()]
    layer._forward_hooks = saved
    found.append(layer(x).item())
    handle.remove()
    found.append(layer(x).item())
    layer._forward_pre_hooks.clear()
    layer._forward_hooks["mine"] = lambda module, args, result: -result
    return [*found, layer(x).item(), len(layer._forward_pre_hooks)]


def test_hooks_are_removed_and_put_back_through_pytorchs_dicts(torch):
    assert _edited_through_the_dicts(aakaar) == _edited_through_the_dicts(torch)
