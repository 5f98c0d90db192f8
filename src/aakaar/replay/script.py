"""The straight-line Python function that a recording becomes. For `lambda x, lr: x * lr`:

    def replay(r0):                                 # the function and its arguments
        try:
            r1 = r0[1]                              # questions, which change nothing
            if not (type(r1) is c0): return c1      # a guard, which says what differs
            r2 = r0[2]
            r3 = c2(r2, c3)                         # arithmetic on a traced scalar
        except Exception:
            return c4
        nodes = c5([r1], [r3], [])                  # actions: run the plan,
        if nodes is None: return None
        return (c6(nodes[0], None),)                # and rebuild the result

Registers are `r`, and every value is a constant `c`, so the text holds nothing of the user's and
is the same for every size. A guard costs a few bytecodes, where a loop over objects would cost a
call each.
"""

from __future__ import annotations

import functools
import itertools
import operator
import re
import threading
import types
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from aakaar.engine.pending import PACKAGE, Pending
from aakaar.frontend.core.traced_scalar import (
    TracedScalar,
    all_pinned,
    any_traced,
    bare,
    itself,
    pinned,
)
from aakaar.ir.dtypes import coerce
from aakaar.replay.known import own_line
from aakaar.runtime.turns import Flight, flights, has_company, wait_for

MOST_LINES, MOST_DERIVED = 200_000, 10_000
FEW_OBJECTS = 6  # so few that comparing each pair is quicker than making a set

_COMPARISONS: dict[Any, str] = {operator.eq: "==", operator.ne: "!=", operator.lt: "<"}
_COMPARISONS |= {operator.le: "<=", operator.gt: ">", operator.ge: ">="}
_ARITHMETIC: dict[Any, str] = {operator.add: "+", operator.sub: "-", operator.mul: "*"}
_ARITHMETIC |= {operator.truediv: "/", operator.floordiv: "//", operator.mod: "%"}
_IDENTITIES: dict[Any, int] = {operator.add: 0, operator.mul: 1}


class Difference(NamedTuple):
    """What a guard has found changed, and the line that first used it."""

    path: str
    line: str
    is_float: bool = False  # that could be traced, and all else is the same


# It gives the result in a plain tuple, or what differs, or None if a check failed. True says that
# it has waited for another thread, which may have changed what the guards saw.
Replay = Callable[[Any], tuple[Any] | Difference | bool | None]


class Unreplayable(Exception):
    """Says, after the word "because", why a call cannot be replayed."""

    is_costly = False

    def __init__(self, reason: str, line: str | None = None, may_pass: bool = False) -> None:
        """What `may_pass`, such as an import, is seldom done twice and so is no cause to warn."""
        self.reason, self.line, self.may_pass = reason, line or own_line(), may_pass


class TooCostly(Unreplayable):
    """The call is quicker undecorated, which is no cause to warn."""

    is_costly = True

    def __init__(self, path: str) -> None:
        super().__init__(f"guarding {path} would cost more than a replay saves", may_pass=True)


class Held(NamedTuple):
    """A value of the call being recorded, where a replay has its own, and its name for the user."""

    value: Any
    register: str
    path: str


def same(a: Any, b: Any) -> bool:
    """Equality that tells 1 from 1.0 and 0.0 from -0.0, and under which NaN is NaN."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if type(a) is tuple:
        return len(a) == len(b) and (all(map(operator.is_, a, b)) or all(map(same, a, b)))
    if isinstance(a, float | np.floating) and a == b != 0:
        return True
    if isinstance(a, float | complex | np.inexact):
        return repr(a) == repr(b)
    return bool(a == b)


def _unchanged_by(function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    """The traced int in `n + 0` or `1 * n`, of which strides and offsets have many. Or None."""
    for traced, other in (operands, operands[::-1]) if function in _IDENTITIES else ():
        if type(other) is type(bare(traced)) is int and other == _IDENTITIES[function]:
            return traced
    return None


@functools.lru_cache(maxsize=16)
def _compiled(text: str) -> types.CodeType:
    module = compile(text, f"{PACKAGE}<jit>", "exec")
    return next(code for code in module.co_consts if isinstance(code, types.CodeType))


class Source(NamedTuple):
    """A script. Compiling it is half the cost of a recording, and waits for another call."""

    text: str
    constants: dict[str, Any]

    def compile(self) -> Replay:
        # A copy of the code, because the interpreter specializes it to one set of globals.
        return types.FunctionType(_compiled(self.text).replace(), self.constants)


class Script:
    def __init__(self) -> None:
        self._thread: int | None = threading.get_ident()
        self.traces_sizes = False
        self._derived: dict[str, TracedScalar] = {}  # by register
        self._equal: dict[str, str] = {}  # what to use for a register, by the guards so far
        self.line = own_line()  # that the guards being written are for
        self.guards_floats = False  # as the last guards do
        self.carriers: list[Pending] = []
        self._questions: list[str] = []
        self.actions: list[str] = []
        self.changed: dict[str, None] = {}  # the registers of the objects that they change
        self.on_failure: list[str] = []  # what takes back the actions that come before the plan
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}  # of the constants, by id
        self._integers: dict[int, int] = {}  # one object for each
        self._differences: dict[Difference, Difference] = {}
        self._asked: dict[str, str] = {}
        self._paths: dict[str, str] = {}  # of the traced scalars, by register
        self._count = itertools.count(1)

    @property
    def is_open(self) -> bool:
        """To another thread, a traced scalar is just a number."""
        return self._thread == threading.get_ident()

    def close(self) -> None:
        """Let go of everything, since a traced scalar that has strayed still refers to this."""
        for scalar in self.carriers:
            scalar.number = bare(scalar.number)
        self.__dict__ = {"_thread": None, "traces_sizes": False, "carriers": []}

    def constant(self, value: Any) -> str:
        if value is None or type(value) is bool:
            return repr(value)
        value = all_pinned(value) if self.traces_sizes and any_traced(value) else value
        value = self._integers.setdefault(value, value) if type(value) is int else value
        if id(value) not in self._names:
            self._names[id(value)] = name = f"c{len(self._constants)}"
            self._constants[name] = value
        return self._names[id(value)]

    def call(self, function: Callable[..., Any], *operands: str) -> str:
        return f"{self.constant(function)}({', '.join(operands)})"

    def _ask(self, line: str) -> None:
        if len(self._questions) > MOST_LINES:
            raise Unreplayable("it can reach too many objects to check them all")
        self._questions.append(line)

    def register(self) -> str:
        return f"r{next(self._count)}"

    def load(self, expression: str) -> str:
        """A register with the value of an expression that changes nothing."""
        if expression not in self._asked:
            self._asked[expression] = register = self.register()
            self._ask(f"{register} = {expression}")
        return self._asked[expression]

    def unpack(self, expression: str, count: int) -> list[str]:
        registers = [self.register() for _ in range(count)]
        if registers:
            self._ask(f"{', '.join(registers)}, = {expression}")
        return registers

    def require(self, condition: str, path: str) -> None:
        if condition not in self._asked:
            self._asked[condition] = ""
            whole = f"({condition})" if " or " in condition or " and " in condition else condition
            self._ask(f"if not {whole}: return {self._difference(path)}")

    def require_no(self, difference: str) -> None:
        """For an expression that itself says what differs."""
        self._ask(f"if difference := {difference}: return difference")

    def take_as_met(self, condition: str) -> None:
        """Another guard is to imply it."""
        self._asked[condition] = ""

    def _difference(self, path: str) -> str:
        difference = Difference(path, self.line, self.guards_floats)
        return self.constant(self._differences.setdefault(difference, difference))

    def require_same(self, expression: str, value: Any, path: str) -> None:
        name = self.constant(value)
        equal = "" if name[0] != "c" else f" or {self.call(same, expression, name)}"
        if type(value) is tuple and all(type(x) in (str, bytes) for x in value):
            equal = f" or {expression} == {name}"
        self.require(f"{expression} is {name}{equal}", path)

    def require_distinct(self, registers: list[str], kind: type, path: str) -> None:
        """That objects, which are known to be of one type, are all different ones."""
        if len(registers) <= FEW_OBJECTS:
            for a, b in itertools.combinations(registers, 2):
                self.require(f"{a} is not {b}", path)
            return
        objects = ", ".join(registers)
        if getattr(kind, "__hash__", None) is not object.__hash__:
            objects = f"*map(id, [{objects}])"
        self.require(f"len({{{objects}}}) == {len(registers)}", path)

    def do(self, statement: str) -> None:
        self.actions.append(statement)

    def fail_if_none(self, register: str) -> None:
        """That is what a launch gives when a check has failed."""
        self.do(f"if {register} is None: {'; '.join([*self.on_failure, 'return None'])}")

    def let(self, expression: str) -> str:
        """An action's result."""
        register = self.register()
        self.do(f"{register} = {expression}")
        return register

    def set_aside_actions(self) -> list[str]:
        actions, self.actions = self.actions, []
        return actions

    # The ledger of traced scalars

    def traced(self, held: Held) -> TracedScalar:
        self._paths[held.register] = held.path
        return TracedScalar(held.value, held.register, self)

    def number(self, value: Any) -> str:
        """An expression for a number or a tuple of them, which may be traced."""
        if type(value) is tuple and any_traced(value):
            return f"({''.join(f'{self.number(item)}, ' for item in value)})"
        if type(value) is not TracedScalar or value._ledger is not self:
            return self.constant(pinned(value))
        register = value._register
        while register in self._equal:
            register = self._equal[register]
        return register

    def _operands(self, operands: tuple[Any, ...]) -> list[str]:
        """A long loop over a traced number is not worth following, and is tied to its value."""
        is_long = len(self._questions) > MOST_LINES // 2 or len(self._derived) > MOST_DERIVED
        return [self.number(pinned(x) if is_long else x) for x in operands]

    def _path_of(self, registers: list[str]) -> str | None:
        """None if they are all constants."""
        return next((self._paths[x] for x in registers if x in self._paths), None)

    def derived(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> Any:
        if function is coerce and type(value) is type(bare(operands[0])) is float:
            return operands[0]
        registers = self._operands(operands)
        if (path := self._path_of(registers)) is None:
            return value
        if type(value) is int and (same_number := _unchanged_by(function, operands)) is not None:
            return same_number
        register = self.load(self._applied(function, registers))
        if function is operator.pow:  # which may give a float of ints, or a complex number
            self.require(f"type({register}) is {self.constant(type(value))}", path)
        if register not in self._derived:
            self._derived[register] = self.traced(Held(value, register, path))
        return self._derived[register]

    def decided(self, function: Callable[..., Any], operands: tuple[Any, ...], value: Any) -> None:
        registers = [self.number(operands[0])] if function is itself else self._operands(operands)
        are_ints = all(type(bare(x)) is int for x in operands)
        is_evident = are_ints and function in _COMPARISONS and registers[0] == registers[1]
        if is_evident or (path := self._path_of(registers)) is None:
            return
        if are_ints and function in (itself, operator.index, int):
            function, registers, value = operator.eq, [*registers, self.constant(value)], True
        if function not in _COMPARISONS:
            return self.require_same(self._applied(function, registers), value, path)
        self.require(f"{'' if value else 'not '}{self._applied(function, registers)}", path)
        if are_ints and (function, value) in ((operator.eq, True), (operator.ne, False)):
            older, newer = sorted(registers, key=lambda x: (not is_constant(x), int(x[1:])))
            self._equal[newer] = older  # so that each layer's arithmetic is that of the last

    def _applied(self, function: Callable[..., Any], registers: list[str]) -> str:
        if symbol := _COMPARISONS.get(function) or _ARITHMETIC.get(function):
            return f" {symbol} ".join(registers)
        return registers[0] if function is itself else self.call(function, *registers)

    def finished(self, context: Callable[[], Any] | None = None) -> Source:
        """The actions run inside `context`, if there is one."""
        self.guards_floats = False
        unknown = self._difference("something that it reads")
        lines = [
            "def replay(r0):",
            "    try:",
            *(f"        {line}" for line in self._questions),
            "    except Exception:",
            f"        return {unknown}",
            "    node = None",  # which the guards use, and which must not count as a holder
            f"    with {self.call(context)}:" if context else "    if True:",
            *(f"        {line}" for line in self._claiming(self.actions)),
        ]
        return Source("\n".join(lines), self._constants)

    def _claiming(self, actions: list[str]) -> list[str]:
        """Other threads run during the plan, and must not change what the actions will."""
        if not self.changed:
            return actions
        flying = self.constant(flights)
        return [
            "flight = None",
            f"if {self.call(has_company)} or {flying}:",
            f"    changed = {listed(self.changed)}",
            f"    if {flying} and {self.call(wait_for, 'changed')}: return True",
            f"    flight = {self.call(Flight, 'changed.copy')}",
            "try:",  # no signal comes between these lines, nor between the last two
            f"    if flight: {flying}[flight] = None; flight.acquired",
            *(f"    {line}" for line in actions),
            "finally:",
            f"    if flight: del {flying}[flight]; flight.released",
        ]


def is_constant(register: str) -> bool:
    return register[0] == "c" and register[1:].isdigit()


def registers_in(lines: Iterable[str]) -> set[str]:
    return set(re.findall(r"\br\d+\b", " ".join(lines)))


def listed(registers: Iterable[str]) -> str:
    return f"[{', '.join(registers)}]"
