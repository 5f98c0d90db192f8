"""Nested tuples, lists and dicts, seen as the sequence of their leaves."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from aakaar.frontend.tensor_class import Extremes, Tensor


def _children(tree: Any) -> list[Any] | None:
    if isinstance(tree, dict):
        return list(tree.values())
    return list(tree) if isinstance(tree, tuple | list | Extremes) else None


def leaves(tree: Any) -> list[Any]:
    children = _children(tree)
    return [tree] if children is None else [leaf for child in children for leaf in leaves(child)]


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers, with `function` applied to each leaf."""
    children = _children(tree)
    if children is None:
        return function(tree)
    new = [mapped(function, child) for child in children]
    if isinstance(tree, dict):
        twin = copy.copy(tree)
        for key, child in zip(tree, new, strict=True):
            twin[key] = child
        return twin
    if isinstance(tree, Extremes) or hasattr(tree, "_fields"):
        are_tensors = all(isinstance(child, Tensor) for child in new)
        return type(tree)(*new) if are_tensors or isinstance(tree, tuple) else tuple(new)
    return new if isinstance(tree, list) else type(tree)(new)


def filled(tree: Any, values: Iterable[Any]) -> Any:
    """The same containers, with other leaves."""
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)


def matched(problem: str, given: Any, tree: Any, may_stop_early: bool = False) -> list[Any]:
    """A leaf of `given` for each of `tree`. One that stops early stands for all beneath it."""
    own, wanted = _children(given), _children(tree)
    if own is None and (wanted is None or may_stop_early):
        return [given] * len(leaves(tree))
    is_alike = isinstance(given, dict) == isinstance(tree, dict)
    if is_alike and isinstance(tree, dict):
        own = [given[key] for key in tree] if given.keys() == tree.keys() else None
    if not is_alike or own is None or wanted is None or len(own) != len(wanted):
        raise ValueError(f"{problem}: found {_sketch(given)} in the place of {_sketch(tree)}")
    pairs = zip(own, wanted, strict=True)
    return [leaf for a, b in pairs for leaf in matched(problem, a, b, may_stop_early)]


def _sketch(tree: Any) -> str:
    if isinstance(tree, dict):
        return f"a dict of {list(tree)}"
    children = _children(tree)
    return f"one {type(tree).__name__}" if children is None else f"{len(children)} item(s)"


def tensors(name: str, what: str, tree: Any) -> list[Tensor]:
    found = leaves(tree)
    for leaf in found:
        if not isinstance(leaf, Tensor):
            raise TypeError(f"{name}: {what} must hold only tensors, not {type(leaf).__name__}")
    return found
