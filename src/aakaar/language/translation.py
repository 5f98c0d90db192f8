"""From a kernel's definition to a routine: once to check it, and then for each kind of launch."""

from __future__ import annotations

import ast
import inspect
from typing import NamedTuple

from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType, Number
from aakaar.ir.routine import Access, Array, Routine, Write, has_barrier
from aakaar.language.expressions import Meaning
from aakaar.language.pointers import Layout, Pointer
from aakaar.language.scopes import Definition
from aakaar.language.statements import Translator, gives_value
from aakaar.language.writer import Site, Type, Typed, pruned

_SCALAR_TYPES = {"int": Type.INT, "float": Type.FLOAT, "bool": Type.BOOL}
_RESERVED = ("grid", "block")


class Slot(NamedTuple):
    """How a tensor reaches a pointer.

    Its scalars are its length and, if it is a view with a rank, the array's length, its offset, and
    each axis's extent and stride.
    """

    array: int
    dtype: DType
    rank: int = 0
    has_thread_each: bool = False  # the launch has exactly one thread for each of its elements


class Translation(NamedTuple):
    routine: Routine
    sites: list[Site]
    stored: frozenset[int]  # arrays. With none, the first is written all the same, to have a result


class Interface(NamedTuple):
    pointers: tuple[str, ...]
    scalars: dict[str, Type]
    defaults: dict[str, Number]
    written: frozenset[int] = frozenset()  # positions among the pointers
    has_barrier: bool = False


def check(definition: Definition) -> Interface:
    """Find every error that does not depend on the launch. Integers suit any use of an element."""
    interface = _declared(definition)
    slots = tuple(Slot(number, dtypes.int64) for number in range(len(interface.pointers)))
    routine, _, stored = translate(definition, interface, slots, None)
    return interface._replace(written=stored, has_barrier=has_barrier(routine.body))


def _annotation(parameter: ast.arg) -> str:
    match parameter.annotation:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name.rpartition(".")[2]
    return ""


def _declared(definition: Definition) -> Interface:
    node, locate = definition.node, definition.scope.source.locate
    if gives_value(node):
        raise locate(node).error("a kernel cannot return a value; store it through a pointer")
    signature = Translator(definition.scope, [], None).signature(definition)
    pointers, scalars, defaults = [], {}, {}
    for parameter in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs):
        name, annotation = parameter.arg, _annotation(parameter)
        default = signature.parameters[name].default
        if name in _RESERVED:
            raise locate(parameter).error(f"{name} is an argument of the launch; use another name")
        if annotation in _SCALAR_TYPES:
            scalars[name] = _SCALAR_TYPES[annotation]
            if default is not inspect.Parameter.empty:
                defaults[name] = default.constant
        elif annotation != "ptr":
            raise locate(parameter).error("annotate this parameter as ol.ptr, int, float or bool")
        elif default is not inspect.Parameter.empty:
            raise locate(parameter).error("a pointer cannot have a default")
        else:
            pointers.append(name)
    if not pointers:
        raise locate(node).error("a kernel needs at least one parameter that is an ol.ptr")
    return Interface(tuple(pointers), scalars, defaults)


def translate(
    definition: Definition,
    interface: Interface,
    slots: tuple[Slot, ...],
    block: tuple[int, ...] | None,
) -> Translation:
    """The routine's scalars are those of each slot, and then the kernel's own."""
    named = list(zip(interface.pointers, slots, strict=True))
    arrays = {slot.array: Array(name, slot.dtype, Access.READ) for name, slot in named[::-1]}
    translator = Translator(definition.scope, [arrays[n] for n in sorted(arrays)], block)
    w, memory = translator.w, translator.memory
    scalars: list[Typed] = []

    def scalar(type: Type = Type.INT) -> Typed:
        scalars.append(w.fresh(type))
        return scalars[-1]

    given: dict[str, Meaning] = {}
    for name, slot in named:
        length, layout = scalar(), None
        if slot.rank:
            layout = Layout(
                scalar(), scalar(), tuple((scalar(), scalar()) for _ in range(slot.rank))
            )
        given[name] = Pointer(name, slot.array, length, layout)
    for name, type in interface.scalars.items():
        given[name] = w.convert(scalar(max(type, Type.INT)), type)
    with translator.at(definition.node):
        translator.inline(definition, ([], given))

    own = translator.positions["get_global_id"].value
    filled = {s.place.array for s in w.body if isinstance(s, Write) and s.place.position == own}
    filled &= {slot.array for slot in slots if slot.has_thread_each} - memory.read
    stored = frozenset(memory.written & arrays.keys())
    for number in stored or {0}:
        access = Access.FILL if number in filled else Access.WRITE
        memory.arrays[number] = memory.arrays[number]._replace(access=access)
    values = tuple(x.value for x in scalars)
    name, shape = definition.node.name, block or (1, 1, 1)
    routine = Routine(name, tuple(memory.arrays), values, shape, pruned(w.body))
    return Translation(routine, w.sites, stored)
