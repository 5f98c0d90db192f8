"""Translate Python's expressions."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from aakaar import language
from aakaar.ir import dtypes, ops
from aakaar.ir.dtypes import DType
from aakaar.ir.loops import Value
from aakaar.ir.routine import BLOCK_IDS, GRID_SIZES, THREAD_IDS, Array, Compute, Meet
from aakaar.language import scopes
from aakaar.language.operators import BINARY, EXTREMES, OPERATORS, UNARY
from aakaar.language.pointers import Arrays, Pointer
from aakaar.language.scopes import Definition, Global, Known, Scope
from aakaar.language.writer import Misuse, Type, Typed, Writer, literal


class Unusable(NamedTuple):
    """Stands for a local name that has no one meaning here."""

    reason: str


Meaning = Global | Pointer | None
Locals = dict[str, Meaning | Unusable]
Arguments = tuple[list[Meaning], dict[str, Meaning]]

RANGE = Known("builtins.range")
_NAMES_OF_SYNTAX: dict[object, str] = {
    ast.JoinedStr: "a string",
    ast.ListComp: "a comprehension",
    ast.SetComp: "a comprehension",
    ast.DictComp: "a comprehension",
    ast.GeneratorExp: "a generator",
    ast.FunctionDef: "a nested function",
    ast.ClassDef: "a class",
    ast.NamedExpr: "the := operator",
    ast.MatMult: "the @ operator",
    ast.IsNot: "`is not`",
    ast.NotIn: "`not in`",
    ast.ImportFrom: "`import`",
    ast.Delete: "`del`",
    ast.Starred: "unpacking with *",
    **{kind: f"a {kind.__name__.lower()}" for kind in (ast.List, ast.Tuple, ast.Set, ast.Dict)},
    ast.Slice: "a slice",
}
_HINTS: dict[type, str] = {
    Pointer: "; give the offset to load or store",
    **dict.fromkeys((Known, Definition), "; are the () of a call missing?"),
}


def unsupported(node: ast.AST) -> Misuse:
    name = _NAMES_OF_SYNTAX.get(type(node), f"`{type(node).__name__.lower()}`")
    return Misuse(f"{name} is not supported in a kernel")


def _describe(meaning: Meaning) -> str:
    match meaning:
        case Typed():
            return "a number"
        case Pointer():
            return "a pointer"
        case DType():
            return "a dtype"
    return "None" if meaning is None else "a function or a module"


def number(meaning: Meaning) -> Typed:
    if not isinstance(meaning, Typed):
        hint = _HINTS.get(type(meaning), "")
        raise Misuse(f"expected a number, not {_describe(meaning)}{hint}")
    return meaning


def pointer(meaning: Meaning) -> Pointer:
    if not isinstance(meaning, Pointer):
        raise Misuse(f"expected a pointer, not {_describe(meaning)}")
    return meaning


def bind(name: str, signature: inspect.Signature, arguments: Arguments) -> dict[str, Any]:
    try:
        bound = signature.bind(*arguments[0], **arguments[1])
    except TypeError as error:
        raise Misuse(f"{name}({', '.join(signature.parameters)}): {error}") from None
    bound.apply_defaults()
    return bound.arguments


class Expressions:
    """Without a block's shape, the kernel is only being checked, and any size will do."""

    def __init__(self, scope: Scope, arrays: list[Array], block: tuple[int, ...] | None) -> None:
        self.w = w = Writer()
        self.memory = Arrays(w, arrays)
        self.scope, self.block = scope, block
        self.locals: Locals = {}
        self.positions = {
            f"get_{name}_{axis}": value
            for name, values in (
                ("tid", [Typed(x, Type.INT) for x in THREAD_IDS]),
                ("bid", [Typed(x, Type.INT) for x in BLOCK_IDS]),
                ("gdim", [Typed(x, Type.INT) for x in GRID_SIZES]),
                ("bdim", [literal(extent) for extent in block or (1, 1, 1)]),
            )
            for axis, value in zip("xyz", values, strict=True)
        }
        first = w.apply(ops.MUL, self.positions["get_bid_x"], self.positions["get_bdim_x"])
        self.positions["get_global_id"] = w.apply(ops.ADD, first, self.positions["get_tid_x"])

    @contextmanager
    def at(self, node: ast.stmt | ast.expr | ast.arg) -> Iterator[None]:
        """Blame `node` for any misuse inside, and for any failure of the steps written there."""
        outer = getattr(self.w, "location", None)
        self.w.location = here = self.scope.source.locate(node)
        try:
            self.w.spend()
            yield
        except Misuse as misuse:
            raise here.error(str(misuse)) from None
        except RecursionError:
            raise here.error("this is nested too deeply") from None
        self.w.location = outer or here

    def number(self, node: ast.expr) -> Typed:
        meaning = self.evaluate(node)
        with self.at(node):
            return number(meaning)

    def index(self, node: ast.expr) -> Typed:
        if isinstance(node, ast.Tuple):
            with self.at(node):
                raise Misuse("a pointer takes one index, such as row * width + column")
        return self.number(node)

    def truth(self, node: ast.expr) -> Typed:
        return self.w.convert(self.number(node), Type.BOOL)

    def constant(self, node: ast.expr) -> Typed:
        value = self.number(node)
        if value.constant is None:
            raise self.scope.source.locate(node).error("this must be a constant number")
        return value

    def evaluate(self, node: ast.expr) -> Meaning:
        with self.at(node):
            match node:
                case ast.Constant(value=bool() | int() | float() as value):
                    return literal(value)
                case ast.Constant(value=value):
                    kind = "None" if value is None else f"a {type(value).__name__}"
                    raise Misuse(f"{kind} is not supported in a kernel")
                case ast.Name(id=name):
                    return self.look_up(name)
                case ast.Attribute(value=owner, attr=name):
                    if not isinstance(known := self.evaluate(owner), Known):
                        hint = "; len() counts its elements" * isinstance(known, Pointer)
                        raise Misuse(f"{_describe(known)} has no attributes in a kernel{hint}")
                    return scopes.member(known, name)
                case ast.UnaryOp(op=op, operand=operand):
                    return self.operate(op, self.number(operand))
                case ast.BinOp(left=left, op=op, right=right):
                    return self.operate(op, self.number(left), self.number(right))
                case ast.BoolOp(op=op, values=values):
                    return self._shortcut(isinstance(op, ast.And), values)
                case ast.Compare(left=left, ops=ops, comparators=rights):
                    return self._compare(self.number(left), ops, rights)
                case ast.IfExp(test=test, body=then, orelse=otherwise):
                    arms = (functools.partial(self.number, arm) for arm in (then, otherwise))
                    return self.either(self.truth(test), *arms)
                case ast.Subscript(value=owner, slice=index):
                    return self.memory.load(pointer(self.evaluate(owner)), self.index(index))
                case ast.Call():
                    return self._call(node)
            raise unsupported(node)

    def look_up(self, name: str) -> Meaning:
        found = self.locals[name] if name in self.locals else self.scope.find(name)
        if isinstance(found, Unusable):
            raise Misuse(f"{name} {found.reason}")
        return found

    def operate(self, op: ast.AST, *operands: Typed) -> Typed:
        if type(op) not in OPERATORS:
            raise unsupported(op)
        return OPERATORS[type(op)](self.w, *operands)

    def either(self, condition: Typed, *arms: Callable[[], Typed]) -> Typed:
        """Only the chosen arm runs, so the condition can keep a load in bounds."""
        bodies, values = [], []
        for arm in arms:
            with self.w.into([]) as body:
                values.append(arm())
            bodies.append(body)
        return self.w.join(condition, bodies, [(values[0], values[1])])[0]

    def _shortcut(self, is_and: bool, nodes: list[ast.expr]) -> Typed:
        first = self.number(nodes[0])
        if len(nodes) == 1:
            return first
        arms = [lambda: self._shortcut(is_and, nodes[1:]), lambda: first]
        return self.either(self.w.convert(first, Type.BOOL), *arms[:: 1 if is_and else -1])

    def _compare(self, left: Typed, ops: list[ast.cmpop], rights: list[ast.expr]) -> Typed:
        if type(ops[0]) not in OPERATORS:
            raise unsupported(ops[0])
        holds = self.operate(ops[0], left, right := self.number(rights[0]))
        if len(ops) == 1:
            return holds
        return self.either(holds, lambda: self._compare(right, ops[1:], rights[1:]), lambda: holds)

    # Calls

    def inline(self, definition: Definition, arguments: Arguments) -> Meaning:
        raise Misuse("a function cannot be called here")

    def _call(self, node: ast.Call) -> Meaning:
        function = self.evaluate(node.func)
        if function == Known("builtins.float") and (spelled := _spelled_float(node)):
            return spelled
        if any(keyword.arg is None for keyword in node.keywords):
            raise Misuse("unpacking with ** is not supported in a kernel")
        positional = [self.evaluate(argument) for argument in node.args]
        named = {str(keyword.arg): self.evaluate(keyword.value) for keyword in node.keywords}
        if isinstance(function, Definition):
            return self.inline(function, (positional, named))
        if not isinstance(function, Known):
            raise Misuse(f"{_describe(function)} cannot be called")
        return self._call_known(function.path, (positional, named))

    def _call_known(self, path: str, arguments: Arguments) -> Meaning:
        (positional, named), (home, _, name) = arguments, path.rpartition(".")

        def counted(count: int) -> list[Meaning]:
            if named or len(positional) != count:
                raise Misuse(f"{name} takes {count} positional argument{'s' * (count != 1)}")
            return positional

        if path in UNARY or path in BINARY:
            operands = map(number, counted(1 if path in UNARY else 2))
            return (UNARY | BINARY)[path](self.w, *operands)
        if path in EXTREMES:
            operands = map(number, counted(max(len(positional), 2)))
            return functools.reduce(functools.partial(self.w.apply, EXTREMES[path]), operands)
        if path == "builtins.len":
            return pointer(*counted(1)).length
        if home == "language" and name in self.positions:
            counted(0)
            return self.positions[name]
        if home == "math":
            raise Misuse(f"{path} is not supported in a kernel")
        if home != "language" or name == "ptr":
            raise Misuse(f"{path.removeprefix('builtins.')} cannot be called here")
        return self._intrinsic(name, bind(name, inspect.signature(vars(language)[name]), arguments))

    def _intrinsic(self, name: str, given: dict[str, Any]) -> Meaning:
        match name:
            case "barrier":
                self.w.emit(Meet())
                return None
            case "shared":
                return self._shared(number(given["size"]), _dtype(given["dtype"]))
            case "cast":
                return self._cast(number(given["value"]), _dtype(given["dtype"]))
            case "load":
                return self.memory.load(pointer(given["pointer"]), number(given["index"]))
        if isinstance(given["value"], Pointer):
            raise Misuse(f"the value comes first: {name}(value, pointer, index)")
        access = self.memory.store if name == "store" else self.memory.atomic_add
        return access(number(given["value"]), pointer(given["pointer"]), number(given["index"]))

    def _shared(self, size: Typed, dtype: DType) -> Pointer:
        if self.w.depth:
            raise Misuse("shared memory cannot be made in a branch or a loop, or after a return")
        if size.type is not Type.INT or size.constant is None:
            raise Misuse("the size must be an integer made of constants and the block's shape")
        if self.block and size.constant < 0:
            raise Misuse(f"the size, {size.constant}, is negative")
        return self.memory.share(max(int(size.constant), 0), dtype)

    def _cast(self, x: Typed, dtype: DType) -> Typed:
        if Type.of(dtype).dtype is dtype:
            return self.w.convert(x, Type.of(dtype))
        narrow = Value(self.w.fresh(x.type).value.name, dtype)
        self.w.emit(Compute(narrow, ops.CAST, (x.value,)))
        return self.w.compute(ops.CAST, Type.of(dtype), Typed(narrow, Type.of(dtype)))


def _dtype(meaning: Meaning) -> DType:
    plain = {Known("builtins.int"): dtypes.int64, Known("builtins.float"): dtypes.float32}
    plain[Known("builtins.bool")] = dtypes.bool_
    dtype = plain.get(meaning) if isinstance(meaning, Known) else meaning
    if not isinstance(dtype, DType):
        raise Misuse(f"expected a dtype such as ol.float32, not {_describe(meaning)}")
    return dtype


def _spelled_float(call: ast.Call) -> Typed | None:
    """`float("inf")` and the like."""
    match call:
        case ast.Call(args=[ast.Constant(value=str(text))], keywords=[]):
            try:
                return literal(float(text))
            except ValueError:
                raise Misuse(f"{text!r} is not a number") from None
    return None
