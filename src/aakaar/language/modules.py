"""Read the top level of a kernel file: imports, constants and functions. None of it is run."""

from __future__ import annotations

import ast

from aakaar import language
from aakaar.ir.dtypes import DType
from aakaar.language import scopes
from aakaar.language.expressions import Expressions
from aakaar.language.scopes import Definition, Known, Scope
from aakaar.language.source import Source
from aakaar.language.statements import gives_value
from aakaar.language.writer import Misuse, Typed


def kernels_in(source: Source) -> dict[str, Definition]:
    """A function that returns a value, or whose name starts with _, is only there to be called."""
    scope = Scope(source)
    reader = Expressions(scope, [], None)
    for statement in source.statements:
        with reader.at(statement):
            _read(statement, reader)
    return {
        name: found
        for name, found in scope.names.items()
        if isinstance(found, Definition) and name == found.node.name
        if not name.startswith("_") and not gives_value(found.node)
    }


def _read(statement: ast.stmt, reader: Expressions) -> None:
    names = reader.scope.names
    match statement:
        case ast.Expr(value=ast.Constant()) | ast.ImportFrom(module="__future__") | ast.Pass():
            pass
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"), ops=[ast.Eq()]), orelse=[]):
            pass  # the file's own script
        case ast.Import(names=aliases):
            for alias in aliases:
                whole, top = scopes.module(alias.name), alias.name.partition(".")[0]
                names[alias.asname or top] = whole if alias.asname else scopes.module(top)
        case ast.ImportFrom(module=str(module), names=aliases, level=0):
            owner = scopes.module(module)
            if aliases[0].name == "*" and owner == Known("language"):
                aliases = [ast.alias(name) for name in language.__all__]
            names.update((x.asname or x.name, scopes.member(owner, x.name)) for x in aliases)
        case (
            ast.Assign(targets=[ast.Name(id=name)], value=value)
            | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
        ):
            meaning = reader.evaluate(value)
            is_open = isinstance(meaning, Typed) and meaning.constant is None
            if is_open or not isinstance(meaning, Typed | DType | Known):
                raise Misuse("outside a function, only a constant can be given a name")
            names[name] = meaning
        case ast.FunctionDef(name=name, decorator_list=decorators):
            for decorator in decorators:
                with reader.at(decorator):
                    if reader.evaluate(decorator) != Known("kernel"):
                        raise Misuse("the only decorator that a kernel may have is aakaar.kernel")
            names[name] = Definition(statement, reader.scope)
        case _:
            raise Misuse("kernel source is never run, so it holds only imports, constants and defs")
