"""Read the nesting of format version 1, which is nested JSON, as a table of today's.

    value = null | true | false | integer | string
          | {"float": "0.1"} | {"tensor": name}
          | {"list": [value, ...]} | {"tuple": [value, ...]} | {"dict": [[value, value], ...]}

`json.loads` recurses, and so would refuse some states that were saved from a shallower stack.
"""

from __future__ import annotations

import json
import re
from typing import Any

from aakaar.checkpoint.structure import Entry, Value

# A bracket, a string, or another literal. Each object has one field, so separators say nothing.
_TOKEN = re.compile(r'[\[\]{}]|"(?:[^"\\]|\\.)*+"?|[^\s,:"\[\]{}]+')


def table(text: str) -> dict[str, Any]:
    entries: list[Entry] = []
    unclosed: list[list[Any]] = [[]]
    for token in _TOKEN.findall(text):
        if token in ("[", "{"):
            unclosed.append([])
        elif token in ("]", "}"):
            parts = unclosed.pop()
            unclosed[-1].append(parts if token == "]" else _value(parts, entries))
        else:
            unclosed[-1].append(json.loads(token))
    [[state]] = unclosed
    return {"state": state, "entries": entries}


def _value(field: list[Any], entries: list[Entry]) -> Value:
    match field:
        case ["float", text]:
            return {"float": text}
        case ["tensor", name]:
            entries.append({"kind": "tensor", "names": [name]})
        case ["list" | "tuple" as kind, list(items)]:
            entries.append({"kind": kind, "items": items})
        case ["dict", list(pairs)]:
            keys, items = [key for key, _ in pairs], [item for _, item in pairs]
            entries.append({"kind": "dict", "keys": keys, "items": items})
        case _:
            raise ValueError("a value has an unknown form")
    return {"entry": len(entries) - 1}
