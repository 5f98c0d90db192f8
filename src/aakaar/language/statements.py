"""Translate Python's statements.

A name stands for one value at a time. Where paths meet, after an `if` and at the top of a loop,
its values are merged. `return`, `break` and `continue` set flags, which are merged like names.
"""

from __future__ import annotations

import ast
import inspect
from collections.abc import Callable, Iterable

from aakaar.ir import ops
from aakaar.ir.dtypes import int64, limits
from aakaar.ir.routine import Compute, Repeat
from aakaar.language.expressions import (
    RANGE,
    Arguments,
    Expressions,
    Locals,
    Meaning,
    Unusable,
    bind,
    number,
    pointer,
    unsupported,
)
from aakaar.language.scopes import Definition, Known
from aakaar.language.writer import Misuse, Type, Typed, literal

SKIPS = "<skips>"  # the rest of the loop's body, or outside a loop, of the function
LEAVES = "<leaves>"  # the loop
RETURNS = "<returns>"
RESULT = "<result>"

_TRUE, _FALSE = literal(True), literal(False)
_UNASSIGNED = Unusable("may have no value here: assign to it on every path, and before any loop")
_MIXED = Unusable("stands for different things on different paths, which only a number can")


def _assigned(statements: Iterable[ast.stmt]) -> list[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    names = (x.id for x in nodes if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
    return list(dict.fromkeys(names))


def _is_none(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and node.value is None


def gives_value(function: ast.FunctionDef) -> bool:
    returns = (node for node in ast.walk(function) if isinstance(node, ast.Return))
    return any(node.value is not None and not _is_none(node.value) for node in returns)


def _is_same(a: object, b: object) -> bool:
    return type(a) is type(b) and a == b


class Translator(Expressions):
    _calls: tuple[ast.FunctionDef, ...] = ()
    _in_loop = False

    def signature(self, definition: Definition) -> inspect.Signature:
        """Its defaults are constants."""
        outer = self.scope, self.locals
        self.scope, self.locals = definition.scope, {}
        args, Parameter = definition.node.args, inspect.Parameter
        if rest := args.vararg or args.kwarg:
            raise self.scope.source.locate(rest).error("* and ** parameters are not supported")
        plain = args.posonlyargs + args.args
        defaults = [None] * (len(plain) - len(args.defaults)) + args.defaults + args.kw_defaults
        parameters: dict[str, inspect.Parameter] = {}
        for node, default in zip(plain + args.kwonlyargs, defaults, strict=True):
            if node.arg in parameters:
                raise self.scope.source.locate(node).error("two parameters have this name")
            kind = Parameter.POSITIONAL_OR_KEYWORD if node in plain else Parameter.KEYWORD_ONLY
            value = Parameter.empty if default is None else self.constant(default)
            parameters[node.arg] = Parameter(node.arg, kind, default=value)
        self.scope, self.locals = outer
        return inspect.Signature(list(parameters.values()))

    def inline(self, definition: Definition, arguments: Arguments) -> Meaning:
        node = definition.node
        if node in self._calls:
            raise Misuse(f"{node.name} calls itself, and recursion is not supported")
        given = bind(node.name, self.signature(definition), arguments)
        outer = self.scope, self.locals, self._calls, self._in_loop
        self.scope, self._calls, self._in_loop = definition.scope, (*self._calls, node), False
        self.locals = dict.fromkeys(_assigned(node.body), _UNASSIGNED)
        self.locals |= given | dict.fromkeys((SKIPS, LEAVES, RETURNS), _FALSE)
        self._block(node.body)
        result = self.look_up(RESULT) if RESULT in self.locals else None
        if result is not None and self._flag(SKIPS).constant is not True:
            where = self.scope.source.locate(node)
            raise where.error(f"{node.name} must return a number on every path, or on none")
        self.scope, self.locals, self._calls, self._in_loop = outer
        return result

    def _flag(self, name: str) -> Typed:
        return number(self.look_up(name))

    def _block(self, statements: list[ast.stmt]) -> None:
        for count, statement in enumerate(statements, 1):
            with self.at(statement):
                self._statement(statement)
                skips, rest = self._flag(SKIPS), statements[count:]
                if skips.constant is not False and rest:
                    self._after_exit(skips, rest)
                    return

    def _after_exit(self, skips: Typed, rest: list[ast.stmt]) -> None:
        def stay() -> None:
            self.locals |= dict.fromkeys((SKIPS, LEAVES, RETURNS), _FALSE)
            self._block(rest)

        if skips.constant is None:
            self._fork(skips, lambda: self.locals.update({SKIPS: _TRUE}), stay)
            return
        before = dict(self.locals)
        with self.w.into([]):  # the rest can never run, but its errors are still reported
            stay()
        self.locals = before

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value=ast.Call() as call):
                self.evaluate(call)
            case ast.Expr(value=value):
                is_function = isinstance(self.evaluate(value), Known | Definition)
                hint = "add () to call it" if is_function else "assign or store its value"
                raise Misuse(f"this does nothing; {hint}")
            case ast.Assign(targets=targets, value=value):
                items = (
                    list(map(self.evaluate, value.elts)) if isinstance(value, ast.Tuple) else None
                )
                whole = self.evaluate(value) if items is None else items
                for target in targets:
                    self._assign(target, whole)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, self.evaluate(value))
            case ast.AugAssign(target=ast.Subscript(value=owner, slice=at), op=op, value=value):
                array, index = pointer(self.evaluate(owner)), self.index(at)
                new = self.operate(op, self.memory.load(array, index), self.number(value))
                self.memory.store(new, array, index)
            case ast.AugAssign(target=target, op=op, value=value):
                self._assign(target, self.operate(op, self.number(target), self.number(value)))
            case ast.If(test=test, body=then, orelse=otherwise):
                self._fork(
                    self.truth(test), lambda: self._block(then), lambda: self._block(otherwise)
                )
            case ast.While(orelse=[_, *_]) | ast.For(orelse=[_, *_]):
                raise Misuse("a loop's `else` is not supported in a kernel")
            case ast.While(test=test):
                self._loop(node, self.truth(test), lambda: None, lambda: self.truth(test))
            case ast.For():
                self._for(node)
            case ast.Break() | ast.Continue():
                if not self._in_loop:
                    raise Misuse("this is outside a loop")
                self.locals |= {SKIPS: _TRUE, LEAVES: literal(isinstance(node, ast.Break))}
            case ast.Return(value=value):
                self._return(value)
            case ast.Assert(test=test, msg=None | ast.Constant(value=str()) as note):
                text = str(note.value) if isinstance(note, ast.Constant) else "an assertion failed"
                message = text.replace("{", "{{").replace("}", "}}")
                self.w.require(self.truth(test), literal(0), AssertionError, message)
            case ast.Assert():
                raise Misuse("an assertion's message must be a plain string")
            case _:
                raise unsupported(node)

    def _assign(self, target: ast.expr, value: Meaning | list[Meaning]) -> None:
        with self.at(target):
            if isinstance(target, ast.Tuple) or isinstance(value, list):
                targets = target.elts if isinstance(target, ast.Tuple) else []
                if not isinstance(value, list) or len(value) != len(targets):
                    raise Misuse("the two sides must list as many items as each other")
                for part, item in zip(targets, value, strict=True):
                    self._assign(part, item)
            elif isinstance(target, ast.Name):
                self.locals[target.id] = value
            elif isinstance(target, ast.Subscript):
                array = pointer(self.evaluate(target.value))
                self.memory.store(number(value), array, self.index(target.slice))
            else:
                raise Misuse("only a name or an element can be assigned to")

    def _return(self, value: ast.expr | None) -> None:
        if value is not None and not _is_none(value):
            self.locals[RESULT] = self.number(value)
        elif gives_value(self._calls[-1]):
            raise Misuse("this function returns a number elsewhere, so it must here too")
        self.locals |= dict.fromkeys((SKIPS, LEAVES, RETURNS), _TRUE)

    def _fork(self, condition: Typed, *arms: Callable[[], None]) -> None:
        before, bodies, ends = self.locals, [], []
        for arm in arms:
            self.locals = dict(before)
            with self.w.into([]) as body:
                arm()
            bodies.append(body)
            ends.append(self.locals)
        self.locals, pairs = {}, {}
        for name in ends[0] | ends[1]:
            a, b = (_as_it_matters(name, *sides) for sides in (ends, ends[::-1]))
            if _is_same(a, b):
                self.locals[name] = a
            elif isinstance(a, Typed) and isinstance(b, Typed):
                pairs[name] = a, b
            else:
                self.locals[name] = _UNASSIGNED if a is _UNASSIGNED or b is _UNASSIGNED else _MIXED
        merged = self.w.join(condition, bodies, list(pairs.values()))
        self.locals.update(zip(pairs, merged, strict=True))

    def _for(self, node: ast.For) -> None:
        w = self.w
        start, stop, step = self._range(node.iter)
        counter, rises = w.copy(start), w.apply(ops.LT, 0, step)
        # A step past the end may wrap, so the test is of the value before it, against this.
        lowest, highest = (w.apply(ops.ADD, limit, step) for limit in limits(int64))
        end = w.select(
            rises, w.apply(ops.MAXIMUM, stop, lowest), w.apply(ops.MINIMUM, stop, highest)
        )
        last = w.apply(ops.SUB, end, step)

        def comes_before(a: Typed, b: Typed) -> Typed:
            return w.select(rises, w.apply(ops.LT, a, b), w.apply(ops.LT, b, a))

        def again() -> Typed:
            return comes_before(w.apply(ops.SUB, counter, step), last)

        def begin() -> None:
            self._assign(node.target, w.copy(counter))
            # Threads that have left the loop count on, which keeps neighbours' counters in step.
            w.emit(Compute(counter.value, ops.ADD, (counter.value, step.value)))

        self._loop(node, comes_before(start, stop), begin, again)

    def _range(self, node: ast.expr) -> list[Typed]:
        with self.at(node):
            if not isinstance(node, ast.Call) or self.evaluate(node.func) != RANGE:
                raise Misuse("a `for` loop can only go over range()")
            given = [self.number(argument) for argument in node.args]
            if node.keywords or not 1 <= len(given) <= 3 or max(x.type for x in given) > Type.INT:
                raise Misuse("range takes one to three integers")
            given = [literal(0), *given] if len(given) == 1 else given
            start, stop, step = self.w.unify([*given, literal(1)][:3], Type.INT)
            self.w.require(self.w.apply(ops.NE, step, 0), step, ValueError, "range's step is zero")
            return [start, stop, step]

    def _loop(
        self,
        node: ast.For | ast.While,
        enters: Typed,
        begin: Callable[[], None],
        again: Callable[[], Typed],
    ) -> None:
        """The body is translated again whenever it raises the type of a name that it carries."""
        w, before, was_in_loop = self.w, self.locals, self._in_loop
        changed = _assigned([node])
        types = {name: x.type for name in changed if isinstance(x := before[name], Typed)}
        lost = {name: _UNASSIGNED if before[name] is _UNASSIGNED else _MIXED for name in changed}
        self._in_loop, start = True, len(w.body)
        while True:
            del w.body[start:]
            first = {n: x if isinstance(x := before.get(n), Typed) else _FALSE for n in types}
            carried = {n: w.copy(w.convert(first[n], types[n])) for n in types}
            more = w.copy(enters)
            with w.into([]) as body:
                self.locals = before | lost | {name: w.copy(x) for name, x in carried.items()}
                self.locals[RETURNS] = _FALSE
                begin()
                self._block(node.body)
                exits = [RETURNS, RESULT] if self._flag(RETURNS).constant is not False else []
                ends = {n: self._carried(n) for n in (*types, *exits) if n in self.locals}
                wider = {name: max(x.type, types.get(name, x.type)) for name, x in ends.items()}
                if wider == types:
                    for name, end in ends.items():
                        w.update(carried[name], end)
                    w.update(more, self.either(self._flag(LEAVES), lambda: _FALSE, again))
                    break
            types = wider
        w.emit(Repeat(more.value, body))
        self._in_loop, self.locals = was_in_loop, before | lost | carried
        self.locals |= dict.fromkeys((SKIPS, LEAVES), self._flag(RETURNS))

    def _carried(self, name: str) -> Typed:
        if not isinstance(value := self.locals[name], Typed):
            raise Misuse(f"{name} is a number before this loop, and must stay one")
        return value


def _as_it_matters(name: str, side: Locals, other: Locals) -> Meaning | Unusable:
    """A name's meaning at the end of one arm. If the arm has left, a missing one is never read."""
    own, others = side.get(name, _UNASSIGNED), other.get(name, _UNASSIGNED)
    if own is _UNASSIGNED and (name == RESULT or side[SKIPS] == _TRUE):
        return literal(0, others.type) if isinstance(others, Typed) else others
    return own
