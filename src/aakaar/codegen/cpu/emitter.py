"""Translate loop IR to LLVM IR, statement by statement.

Every kernel is `void kernel(i64* arguments, i64 first_task, i64 end_task, ptr scratch)`.
Accumulators become phi nodes here, so the module needs no optimization pass.
"""

from __future__ import annotations

import itertools

from aakaar.codegen.cpu import llvm_text as text
from aakaar.codegen.cpu.target import Target
from aakaar.ir import dtypes
from aakaar.ir.dtypes import DType
from aakaar.ir.loops import (
    Assign,
    If,
    Instruction,
    Let,
    Loop,
    Memory,
    Program,
    Space,
    Statement,
    Store,
    Value,
    While,
    walk,
)
from aakaar.ir.ops import Op


def emit(program: Program, target: Target) -> str:
    emitter = _Emitter(target)
    emitter.arguments(program)
    emitter.block(program.body)
    width = 8 * target.vector_bytes
    return "\n".join(
        [
            f'target triple = "{target.triple}"',
            "",
            "define void @kernel(ptr %arguments, i64 %first, i64 %end, ptr %scratch) nounwind",
            f'    "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" {{',
            "entry:",
            *emitter.lines,
            "  ret void",
            "}",
            *emitter.declarations.values(),
            "",
        ]
    )


class _Emitter:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.spelling: dict[str, str] = {}  # of each value, and of what each accumulator holds now
        self.label = "entry"
        self.numbers = itertools.count()

    def let(self, expression: str) -> str:
        name = f"%t{next(self.numbers)}"
        self.lines.append(f"  {name} = {expression}")
        return name

    def do(self, instruction: str) -> None:
        self.lines.append("  " + instruction)

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def name(self, value: Value) -> str:
        if value.constant is not None:
            return text.literal(value.constant, value.dtype, value.lanes)
        return self.spelling[value.name]

    def typed(self, value: Value) -> str:
        return f"{text.type_of(value)} {self.name(value)}"

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        types = ", ".join(kind for kind, _ in arguments)
        self.declarations[function] = f"declare {result} @{function}({types})"
        return f"call {result} @{function}({', '.join(' '.join(pair) for pair in arguments)})"

    def arguments(self, program: Program) -> None:
        passed = [(memory.name, "ptr") for memory in program.memories if memory.is_argument]
        passed += [(value.name, text.type_of(value)) for value in program.scalars + program.symbols]
        for slot, (name, kind) in enumerate(passed):
            address = self.let(f"getelementptr i64, ptr %arguments, i64 {slot}")
            self.do(f"%{name} = load {kind}, ptr {address}")
            self.spelling[name] = f"%{name}"

    def block(self, body: list[Statement]) -> None:
        for statement in body:
            match statement:
                case Let(result):
                    self.spelling[result.name] = self.value(statement)
                case Assign(accumulator, value):
                    self.spelling[accumulator.name] = self.name(value)
                case Store():
                    self.store(statement)
                case Loop():
                    self.loop(statement)
                case While():
                    self.repeat(statement)
                case If():
                    self.branch(statement)

    def carried(self, body: list[Statement]) -> dict[Value, str]:
        """The outer accumulators that `body` assigns, with what they hold before it."""
        assigned = (s.accumulator for s in walk(body) if isinstance(s, Assign))
        return {acc: self.spelling[acc.name] for acc in assigned if acc.name in self.spelling}

    def merge(self, before: dict[Value, str], skipped_from: str, finished_at: str) -> None:
        for accumulator, old in before.items():
            sources = f"[{old}, %{skipped_from}], [{self.name(accumulator)}, %{finished_at}]"
            self.spelling[accumulator.name] = self.let(f"phi {text.type_of(accumulator)} {sources}")

    def loop(self, loop: Loop) -> None:
        name, entry, before = loop.counter.name, self.label, self.carried(loop.body)
        first, end = ("%first", "%end") if loop.parallel else ("0", self.name(loop.trips))
        enters = self.let(f"icmp slt i64 {first}, {end}")
        self.do(f"br i1 {enters}, label %{name}.body, label %{name}.done")
        self.start(f"{name}.body")
        phis_at = len(self.lines)
        self.spelling[name] = f"%{name}"
        self.spelling.update({acc.name: f"%{acc.name}.{name}" for acc in before})
        self.block(loop.body)
        following = self.let(f"add nuw nsw i64 %{name}, 1")
        more = self.let(f"icmp ne i64 {following}, {end}")
        self.do(f"br i1 {more}, label %{name}.body, label %{name}.done")
        last = self.label
        self.lines[phis_at:phis_at] = [
            f"  %{name} = phi i64 [{first}, %{entry}], [{following}, %{last}]",
            *self.phis(name, before, entry),
        ]
        self.start(f"{name}.done")
        self.merge(before, entry, last)

    def phis(self, name: str, before: dict[Value, str], entry: str) -> list[str]:
        """What a loop's accumulators hold at its top, given that its body has just ended."""
        return [
            f"  %{acc.name}.{name} = phi {text.type_of(acc)} "
            f"[{old}, %{entry}], [{self.name(acc)}, %{self.label}]"
            for acc, old in before.items()
        ]

    def repeat(self, loop: While) -> None:
        name, entry, before = f"while{next(self.numbers)}", self.label, self.carried(loop.body)
        self.do(f"br {self.typed(loop.condition)}, label %{name}.body, label %{name}.done")
        self.start(f"{name}.body")
        phis_at = len(self.lines)
        self.spelling.update({acc.name: f"%{acc.name}.{name}" for acc in before})
        self.block(loop.body)
        self.do(f"br {self.typed(loop.condition)}, label %{name}.body, label %{name}.done")
        last = self.label
        self.lines[phis_at:phis_at] = self.phis(name, before, entry)
        self.start(f"{name}.done")
        self.merge(before, entry, last)

    def branch(self, branch: If) -> None:
        name, entry, before = f"if{next(self.numbers)}", self.label, self.carried(branch.body)
        self.do(f"br {self.typed(branch.condition)}, label %{name}.then, label %{name}.done")
        self.start(f"{name}.then")
        self.block(branch.body)
        self.do(f"br label %{name}.done")
        last = self.label
        self.start(f"{name}.done")
        self.merge(before, entry, last)

    def address(self, memory: Memory, offset: Value) -> str:
        base = f"%{memory.name}"
        if memory.start is not None:
            base = self.let(f"getelementptr i8, ptr %scratch, {self.typed(memory.start)}")
        return self.let(
            f"getelementptr {text.type_name(memory.dtype)}, ptr {base}, {self.typed(offset)}"
        )

    def active(self, lanes: int, mask: Value | None) -> tuple[str, str]:
        """The lanes that exist and are not masked. LLVM wants a vector, even of one lane."""
        kind = f"<{text.whole(lanes)} x i1>"
        real = ", ".join(f"i1 {int(lane < lanes)}" for lane in range(text.whole(lanes)))
        if mask is None:
            return kind, f"<{real}>"
        flags = self.let(f"bitcast {self.typed(mask)} to {kind}")
        return kind, flags if lanes == text.whole(lanes) else self.let(
            f"and {kind} {flags}, <{real}>"
        )

    def resized(self, vector: str, dtype: DType, before: int, after: int) -> str:
        """The first lanes of `vector`, and then zeros."""
        if before == after:
            return vector
        kind = f"<{before} x {text.type_name(dtype)}>"
        order = ", ".join(f"i32 {min(lane, before)}" for lane in range(after))
        return self.let(
            f"shufflevector {kind} {vector}, {kind} zeroinitializer, <{after} x i32> <{order}>"
        )

    def is_plain(self, lanes: int, mask: Value | None) -> bool:
        return mask is None and (lanes == text.whole(lanes) or not self.target.has_masks)

    def load(self, let: Let) -> str:
        result, (offset, *masks) = let.result, let.operands
        mask = masks[0] if masks else None
        lanes, whole, element = result.lanes, text.whole(result.lanes), text.type_name(result.dtype)
        address, align = self.address(let.attribute, offset), result.dtype.itemsize
        if let.op is Instruction.LOAD and self.is_plain(lanes, mask):
            kind = element if lanes == 1 else f"<{lanes} x {element}>"
            loaded = self.let(f"load {kind}, ptr {address}, align {align}")
            return self.resized(loaded, result.dtype, lanes, whole)
        kind, overload = f"<{whole} x {element}>", f"v{whole}{text.suffix(result.dtype, 1)}"
        function, pointer = f"llvm.masked.load.{overload}.p0", "ptr"
        if let.op is Instruction.GATHER:
            function, pointer = f"llvm.masked.gather.{overload}.v{whole}p0", f"<{whole} x ptr>"
        place = (pointer, address), ("i32", str(align))
        arguments = *place, self.active(lanes, mask), (kind, "zeroinitializer")
        loaded = self.let(self.call(kind, function, *arguments))
        return self.let(f"bitcast {kind} {loaded} to {text.type_of(result)}")

    def store(self, store: Store) -> None:
        value, address = store.value, self.address(store.memory, store.offset)
        lanes, align, element = value.lanes, value.dtype.itemsize, text.type_name(value.dtype)
        if self.is_plain(lanes, store.mask):
            kind = element if lanes == 1 else f"<{lanes} x {element}>"
            exact = self.resized(self.name(value), value.dtype, text.whole(lanes), lanes)
            self.do(f"store {kind} {exact}, ptr {address}, align {align}")
            return
        function = f"llvm.masked.store.{text.suffix(value.dtype, lanes)}.p0"
        stored = text.type_of(value), self.name(value)
        place = ("ptr", address), ("i32", str(align))
        self.do(self.call("void", function, stored, *place, self.active(lanes, store.mask)))

    def fetch_add(self, memory: Memory, offset: Value, value: Value) -> str:
        address, add = self.address(memory, offset), text.binary(Op.ADD, value.dtype)
        if memory.space is not Space.SCRATCH:
            return self.let(f"atomicrmw {add} ptr {address}, {self.typed(value)} monotonic")
        kind = text.type_of(value)  # no other thread sees scratch
        old = self.let(f"load {kind}, ptr {address}")
        total = self.let(f"{add} {kind} {old}, {self.name(value)}")
        self.do(f"store {kind} {total}, ptr {address}")
        return old

    def value(self, let: Let) -> str:
        result, op, operands = let.result, let.op, let.operands
        if op in text.BINARY:
            a, b = operands
            return self.let(f"{text.binary(op, a.dtype)} {self.typed(a)}, {self.name(b)}")
        if isinstance(op, Op):
            return self.arithmetic(op, result, operands)
        match op:
            case Instruction.LOAD | Instruction.GATHER:
                return self.load(let)
            case Instruction.FETCH_ADD:
                return self.fetch_add(let.attribute, *operands)
            case Instruction.READ:
                return self.name(operands[0])
            case Instruction.SPLAT:
                kind = text.type_of(result)
                first = self.let(f"insertelement {kind} poison, {self.typed(operands[0])}, i32 0")
                zeros = f"<{text.whole(result.lanes)} x i32> zeroinitializer"
                return self.let(f"shufflevector {kind} {first}, {kind} poison, {zeros}")
            case Instruction.ASSEMBLE:
                return self.assemble(result, [self.name(x) for x in operands])
            case Instruction.LANES:
                element = text.type_name(result.dtype)
                return (
                    "<" + ", ".join(f"{element} {n}" for n in range(text.whole(result.lanes))) + ">"
                )
            case Instruction.SHUFFLE:
                return self.shuffle(operands[0], operands[1], let.attribute)
            case Instruction.BITCAST:
                return self.let(f"bitcast {self.typed(operands[0])} to {text.type_of(result)}")
            case Instruction.ANY:
                whole = text.whole(operands[0].lanes)
                flags = " ".join(self.active(operands[0].lanes, operands[0]))
                return self.let(f"icmp ne i{whole} {self.let(f'bitcast {flags} to i{whole}')}, 0")
            case Instruction.PREFETCH:
                address = "ptr", self.address(let.attribute, operands[0])
                read_data_keep = ("i32", "0"), ("i32", "3"), ("i32", "1")
                self.do(self.call("void", "llvm.prefetch.p0", address, *read_data_keep))
                return "false"
        return self.each_lane(let.attribute, result, operands)

    def arithmetic(self, op: Op, result: Value, operands: tuple[Value, ...]) -> str:
        x, kind, is_float = operands[0], text.type_of(result), result.dtype.is_floating_point
        pairs = [(kind, self.name(operand)) for operand in operands]
        overload = text.suffix(result.dtype, result.lanes)
        match op:
            case Op.CAST:
                return self.cast(x, result.dtype)
            case Op.WHERE:
                return self.let("select " + ", ".join(map(self.typed, operands)))
            case Op.NEG:
                return self.let(
                    f"fneg {self.typed(x)}"
                    if is_float
                    else f"sub {kind} zeroinitializer, {self.name(x)}"
                )
            case Op.NOT:
                ones = text.literal(dtypes.coerce(-1, x.dtype), x.dtype, x.lanes)
                return self.let(f"xor {self.typed(x)}, {ones}")
            case Op.MAXIMUM | Op.MINIMUM:
                return self.extreme(op, *operands)
            case Op.FMA if not (is_float and self.target.has_fma):
                product = self.let(f"{text.binary(Op.MUL, x.dtype)} {self.typed(x)}, {pairs[1][1]}")
                return self.let(f"{text.binary(Op.ADD, x.dtype)} {kind} {product}, {pairs[2][1]}")
            case Op.ABS if not is_float:
                return self.let(self.call(kind, f"llvm.abs.{overload}", *pairs, ("i1", "false")))
        return self.let(self.call(kind, f"llvm.{text.FLOAT_INTRINSICS[op]}.{overload}", *pairs))

    def extreme(self, op: Op, a: Value, b: Value) -> str:
        """The comparison is false on NaN and so picks `b`; only a NaN in `a` needs a test."""
        low, high = (b, a) if op is Op.MAXIMUM else (a, b)
        flags = text.type_name(dtypes.bool_, a.lanes)
        wins = self.let(f"{text.binary(Op.LT, a.dtype)} {self.typed(low)}, {self.name(high)}")
        picked = self.let(f"select {flags} {wins}, {self.typed(a)}, {self.typed(b)}")
        if not a.dtype.is_floating_point:
            return picked
        is_nan = self.let(f"fcmp uno {self.typed(a)}, {self.name(a)}")
        return self.let(f"select {flags} {is_nan}, {self.typed(a)}, {text.type_of(a)} {picked}")

    def cast(self, x: Value, dtype: DType) -> str:
        if dtype is dtypes.bool_:
            return self.let(f"{text.binary(Op.NE, x.dtype)} {self.typed(x)}, zeroinitializer")
        kind = text.type_name(dtype, x.lanes)
        converted = self.let(f"{text.conversion(x.dtype, dtype)} {self.typed(x)} to {kind}")
        if x.dtype.is_floating_point and not dtype.is_floating_point:
            return self.let(f"freeze {kind} {converted}")  # out of range: any value, but one value
        return converted

    def shuffle(self, a: Value, b: Value, picks: tuple[int, ...]) -> str:
        kind, gap = (
            f"<{text.whole(a.lanes)} x {text.type_name(a.dtype)}>",
            text.whole(a.lanes) - a.lanes,
        )
        picks = tuple(pick if pick < a.lanes else pick + gap for pick in picks)
        picks += picks[:1] * (text.whole(len(picks)) - len(picks))
        left, right = (
            self.let(f"bitcast {self.typed(x)} to {kind}") if x.lanes == 1 else self.name(x)
            for x in (a, b)
        )
        order = f"<{len(picks)} x i32> <" + ", ".join(f"i32 {pick}" for pick in picks) + ">"
        picked = self.let(f"shufflevector {kind} {left}, {kind} {right}, {order}")
        if len(picks) > 1:
            return picked
        return self.let(f"extractelement <1 x {text.type_name(a.dtype)}> {picked}, i32 0")

    def assemble(self, result: Value, elements: list[str]) -> str:
        vector, kind, element = (
            "zeroinitializer",
            text.type_of(result),
            text.type_name(result.dtype),
        )
        for lane, value in enumerate(elements):
            vector = self.let(f"insertelement {kind} {vector}, {element} {value}, i32 {lane}")
        return vector

    def each_lane(self, function: str, result: Value, operands: tuple[Value, ...]) -> str:
        element = text.type_name(result.dtype)

        def call(arguments: list[str]) -> str:
            return self.let(self.call(element, function, *((element, x) for x in arguments)))

        if result.lanes == 1:
            return call([self.name(x) for x in operands])
        values = [
            call([self.let(f"extractelement {self.typed(x)}, i32 {lane}") for x in operands])
            for lane in range(result.lanes)
        ]
        return self.assemble(result, values)
