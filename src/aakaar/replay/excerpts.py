"""Guard only what a call reads of a large container, and weigh the guards that read all of one.

A container is left unguarded while every load of its name is one of `lookups`. The tracer shows
each such load as it is about to run, and the answer is guarded in the container's place. Any other
use of the name guards the whole, before its line runs.
"""

from __future__ import annotations

import types
from collections import Counter, OrderedDict, defaultdict, deque
from typing import TYPE_CHECKING, Any

import numpy as np

from aakaar.nn.module import Module
from aakaar.nn.parameter import Parameter
from aakaar.replay import known, lookups
from aakaar.replay.bytecode import Load, Use
from aakaar.replay.lookups import Lookup, Question, UnknownKey
from aakaar.replay.places import ABSENT
from aakaar.replay.script import Held, TooCostly

if TYPE_CHECKING:
    from aakaar.replay.watch import Watch

# Costs are in the time that it takes to compare one number of a list.
BYTES_PER_UNIT, OBJECT_COST, LOOKUP_COST = 256, 20, 8
FEW_ITEMS = 16  # which are taken to be structure, as an optimizer's state is, and not data
LARGE = 64  # a container that costs more is looked into
CALL_SAVING, NODE_SAVING = 2_000, 200  # what a replay saves in all, and for each op
MOST_COST = 1 << 16  # beyond which a recording stops without waiting to see what it would save

_MAPPINGS = (dict, OrderedDict, defaultdict, Counter)
_SETS = (set, frozenset)
_CONTAINERS = (np.ndarray, list, tuple, deque, *_MAPPINGS, *_SETS)


def cost_of(container: Any, base: Any) -> int:
    """Of guarding it, to judge by its first item. A model's parts are free, as each saves an op."""
    if base in known.BUFFERS:
        return np.asarray(container).nbytes // BYTES_PER_UNIT
    if (count := int(base.__len__(container))) <= FEW_ITEMS:
        return 0
    is_mapping = issubclass(base, known.MAPPINGS)
    key = next(base.__iter__(container), None)
    item = next(iter(base.values(container)), None) if is_mapping else key
    if issubclass(type(item), Parameter | Module) or issubclass(type(key), Parameter):
        return 0
    return count * ((1 if known.is_atom(item) else OBJECT_COST) + is_mapping)


def is_large(value: Any, depth: int = 2) -> bool:
    """Whether it is a container that is costly to guard, or holds one."""
    kind = type(value)
    if kind not in _CONTAINERS:
        return False
    if cost_of(value, kind) > LARGE:
        return True
    items = value.values() if kind in _MAPPINGS else value if kind in (list, tuple) else ()
    return bool(depth) and any(is_large(item, depth - 1) for item in items)


class Excerpts:
    def __init__(self, watch: Watch, weighs: bool) -> None:
        """Without `weighs`, all is guarded whatever that costs."""
        self._watch, self._weighs = watch, weighs
        self.containers: dict[int, Held] = {}  # by id
        self._names: dict[str, set[int]] = defaultdict(set)  # the ids that go by each
        self._keys: dict[str, Any] = {}  # one object for each, by its text
        self._answers: dict[str, Held] = {}  # by the expression that gives each
        self._costs: Counter[str] = Counter()  # by path
        self._total = 0

    def spend(self, cost: int, path: str) -> None:
        self._costs[path] += cost
        self._total += cost
        self._require_below(MOST_COST)

    def require_saving(self, node_count: int) -> None:
        self._require_below(CALL_SAVING + NODE_SAVING * node_count)

    def _require_below(self, limit: int) -> None:
        if self._weighs and self._total > limit:
            raise TooCostly(self._costs.most_common(1)[0][0])

    def add(self, held: Held, name: str) -> None:
        watch = self._watch
        watch.require_type(held)
        watch.names.add_class(type(held.value))
        if type(held.value) is np.ndarray:
            watch.tensors.exposed.add_array(held)
        first = self.containers.setdefault(id(held.value), held)
        if first.register != held.register:
            watch.script.require(f"{held.register} is {first.register}", held.path)
        self._names[name].add(id(held.value))

    def guard_whole(self) -> None:
        for held in list(self.containers.values()):
            self._watch.visit(held)

    def before(self, load: Load, frame: types.FrameType) -> None:
        """An attribute's name counts for every container that has it."""
        is_variable = load.token in lookups.VARIABLES
        found = self._names[load.name]
        if is_variable and found:
            found = found & {id(lookups.variable(frame, load.token, load.name))}
        for key in list(found):
            if key not in self._watch.known:
                self._follow(self.containers[key], load.lookups, frame)

    def _follow(self, held: Held, asked: list[Lookup], frame: types.FrameType) -> None:
        for number, lookup in enumerate(asked):
            if number and (not is_large(held.value) or id(held.value) in self._watch.known):
                break
            if number:
                self.add(held, "")
            try:
                value, expression = self._answer(held, lookup, frame)
            except Exception:  # the key is unknown, or the line is about to raise an error
                break
            if expression is None:
                return
            if expression not in self._answers:
                self.spend(LOOKUP_COST, held.path)
                path = f"a part of {held.path.removeprefix('a part of ')}"
                self._answers[expression] = self._watch.part(value, expression, path)
            held = self._answers[expression]
        self._watch.visit(held)

    def _answer(self, held: Held, lookup: Lookup, frame: types.FrameType) -> tuple[Any, str | None]:
        """What the line will get, and how a replay finds its own, if that depends on the state."""
        (container, register, _), script = held, self._watch.script
        kind, question = type(container), lookup.question
        key: Any = lookups.evaluate(lookup.key, frame) if lookup.key else None
        log, use = self._watch.logs.get(id(container), (None, Use.NONE))
        if question is Question.TYPE:
            return None, None
        if log and use == Use.APPENDED and len(container) > len(log.before):
            return _answer_of_log(held, len(log.before), question, key)
        if question is Question.LENGTH and key is len:
            return len(container), f"len({register})"
        if question is Question.TRUTH and kind is not np.ndarray:
            return bool(container), f"bool({register})"
        if kind is np.ndarray and type(key) is np.ndarray and key.dtype.kind == "i":
            name = script.constant(key.copy())
        elif lookups.is_plain_key(key) and use != Use.TALLIED:
            name = script.constant(self._keys.setdefault(repr(key), key))
        else:
            raise UnknownKey
        if kind in _MAPPINGS and question in (Question.ITEM, Question.GET):
            if question is Question.ITEM and key not in container:  # so a default may be added
                raise UnknownKey
            return container.get(key, ABSENT), f"{register}.get({name}, {script.constant(ABSENT)})"
        if question is Question.ITEM and kind is list and type(key) is slice:
            return _slice(container[key], f"{register}[{name}]")
        if question is Question.ITEM:
            return container[key], f"{register}[{name}]"
        if question is Question.CONTAINS and kind in (*_MAPPINGS, *_SETS):
            return key in container, f"({name} in {register})"
        if question is Question.LAYOUT and kind is np.ndarray:
            return getattr(container, key), f"getattr({register}, {name})"
        raise UnknownKey


def _slice(items: list[Any], expression: str) -> tuple[Any, str]:
    """As a tuple, whose ints are never traced. The line makes its own list, with no stand-ins."""
    return tuple(items), f"(*{expression},)"


def _answer_of_log(log: Held, length: int, question: Question, key: Any) -> tuple[Any, str | None]:
    """For a list that had this length until the call appended to it, as a replay's still has."""
    items, register, _ = log
    if question is Question.LENGTH and key is len:
        return length, f"len({register})"
    if question is Question.TRUTH:
        return None, None
    is_tail = type(key) is slice and key.stop is key.step is None
    start, added = key.start if is_tail else key, len(items) - length
    if (
        question is not Question.ITEM
        or type(start) is not int
        or start >= (0 if is_tail else length)
    ):
        raise UnknownKey
    if -added <= start < 0:
        return None, None
    if is_tail:
        return _slice(items[start:length], f"{register}[{start + added}:]")
    return items[start], f"{register}[{start if start >= 0 else start + added}]"
