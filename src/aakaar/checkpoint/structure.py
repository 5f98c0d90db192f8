"""The table that describes a state's nesting, in version 2 of the format.

    structure = {"state": value, "entries": [entry, ...]}
    value     = null | true | false | integer | string
              | {"float": "0.1"} | {"int": "0x1f"} | {"entry": number}
    entry     = {"kind": kind, "items": [value, ...], "keys": [value, ...],
                 "class": "module:name", "attributes": {name: value, ...} | "items", ...}

An entry refers only to earlier ones. So nothing recurses, however deep the state is, and an object
that appears twice is one entry. docs/checkpoints.md has the fields of each kind.

Files outlive releases. Never change what a version means: anything new needs a new version.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

VERSION = 2
VERSION_KEY, STRUCTURE_KEY = "aakaar.version", "aakaar.structure"
METADATA = "__metadata__"  # the one name that safetensors does not let a tensor have

# Python hashes a tuple by recursion in C, without a limit, and a shared part each time it occurs.
DEEPEST = 10_000
MOST_HASHED = 100_000_000
TOO_DEEP = f"is nested more than {DEEPEST:,} deep, which is the limit"

Value = None | int | str | dict[str, Any]
Entry = dict[str, Any]


def _references(values: Iterable[Value], count: int) -> list[int]:
    numbers = [value["entry"] for value in values if isinstance(value, dict) and "entry" in value]
    if not all(0 <= number < count for number in numbers):
        raise ValueError("an entry refers to one that is not before it")
    return numbers


def excess(entries: list[Entry]) -> str | None:
    """How the state passes a limit, if it does."""
    depths: list[int] = []
    costs: list[int] = []  # of hashing or comparing each
    hashed = 0
    for count, entry in enumerate(entries):
        kind, attributes = entry["kind"], entry.get("attributes")
        items, keys = (_references(entry.get(field, ()), count) for field in ("items", "keys"))
        named = _references(attributes.values() if isinstance(attributes, dict) else (), count)
        is_container = "items" in entry or attributes is not None
        depths.append(max((depths[n] for n in (*items, *keys, *named)), default=0) + is_container)
        can_be_key = kind in ("tuple", "frozenset")
        cost = len(entry["items"]) + sum(costs[n] for n in items) if can_be_key else 0
        costs.append(min(cost, MOST_HASHED + 1))
        hashed += sum(costs[n] for n in (items if kind in ("set", "frozenset") else keys))
        if depths[-1] > DEEPEST:
            return TOO_DEEP
        if hashed > MOST_HASHED:
            return f"has more than {MOST_HASHED:,} items in its keys, which is the limit"
    return None
