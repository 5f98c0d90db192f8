"""Run one scenario with `aakaar.jit` and without, and compare all that it saw."""

import dataclasses
import types
import warnings
from collections.abc import Mapping
from unittest import mock

import numpy as np

import aakaar
from aakaar.replay import jitted
from support.reference import make, read, sample


def given(*shape, seed=0, requires_grad=False):
    return make(sample(shape, seed=seed), requires_grad=requires_grad)


def _snapshot(value):
    if isinstance(value, aakaar.Tensor):
        layout = (type(value), value.dtype, value.shape, value.stride(), value.storage_offset())
        return (*layout, str(value.device), value.requires_grad, value.is_leaf), read(value)
    if dataclasses.is_dataclass(value):
        return type(value).__name__, _snapshot(vars(value))
    if isinstance(value, Mapping):
        return type(value).__name__, [(key, _snapshot(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value).__name__, [_snapshot(item) for item in value]
    return type(value), value


def _seen(scenario, decorator):
    aakaar.manual_seed(7)
    seen = [_snapshot(value) for value in scenario(decorator)]
    return [*seen, _snapshot(aakaar.get_rng_state())]


def _add():
    calls.append(None)  # noqa: F821


class Runs:
    """Counts the calls that ran Python, by a function that jit trusts as one of its own."""

    def __init__(self):
        self._variables = {"__name__": "aakaar.replay.probe", "calls": []}
        self.add = types.FunctionType(_add.__code__.replace(), self._variables)

    def __len__(self):
        return len(self._variables["calls"])


def compare(scenario, warns=None):
    """`scenario(jit)` yields what it sees. Returns how often the jitted code really ran."""
    runs = Runs()

    def counting_jit(function):
        def counted(*args, **kwargs):
            runs.add()
            return function(*args, **kwargs)

        return aakaar.jit(counted)

    expected = _seen(scenario, lambda function: function)
    alone = mock.patch.object(jitted, "_has_company", bool)  # other tests leave threads behind
    with alone, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = _seen(scenario, counting_jit)
    assert len(expected) > 1
    np.testing.assert_equal(found, expected)
    messages = [str(warning.message) for warning in caught]
    if warns is None:
        assert messages == [], messages
    elif warns is not ...:
        assert len(messages) == 1 and warns in messages[0], messages
    return len(runs)


def runs(count, warns=None):
    """Make a test of a scenario, whose jitted code must run `count` times."""

    def decorate(scenario):
        def test():
            found = compare(scenario, warns)
            assert found == count, f"the function ran {found} times"

        test.__name__ = scenario.__name__
        return test

    return decorate
