"""Translate loop IR to LLVM IR, statement by statement.

Every kernel is `void kernel(i64* arguments, i64 first_task, i64 end_task, ptr scratch, ptr watch)`.
Accumulators become phi nodes here, so the module needs no optimization pass.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from aakaar.codegen.cpu import llvm_text as text
from aakaar.codegen.cpu.target import CpuTarget
from aakaar.ir import dtypes, loops, ops
from aakaar.ir.dtypes import DType
from aakaar.ir.loops import Instruction, Let, Memory, Program, Space, Statement, Value
from aakaar.ir.ops import Op


def emit(program: Program, target: CpuTarget) -> str:
    emitter = _Emitter(target)
    emitter.arguments(program)
    emitter.block(program.body)
    width = 8 * target.vector_bytes
    lines = [
        f'target triple = "{target.triple}"\n',
        "define void @kernel(ptr %arguments, i64 %first, i64 %end, ptr %scratch, ptr %watch)",
        f'    nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}" {{',
        "entry:",
        *emitter.lines,
        "  ret void",
        "}",
        *emitter.declarations.values(),
    ]
    return "\n".join(lines) + "\n"


class _Emitter:
    def __init__(self, target: CpuTarget) -> None:
        self.target = target
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self.spelling: dict[str, str] = {}  # of each value, and of what each accumulator holds now
        self.literals: dict[Value, str] = {}
        self.assignments: dict[int, list[Value]] = {}  # by a block's id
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
        if value.constant is None:
            return self.spelling[value.name]
        if value not in self.literals:
            self.literals[value] = text.literal(value.constant, value.dtype, value.lanes)
        return self.literals[value]

    def typed(self, value: Value) -> str:
        return f"{text.type_name(value.dtype, value.lanes)} {self.name(value)}"

    def call(self, result: str, function: str, *arguments: tuple[str, str]) -> str:
        if function not in self.declarations:
            types = ", ".join(kind for kind, _ in arguments)
            self.declarations[function] = f"declare {result} @{function}({types})"
        return f"call {result} @{function}({', '.join(map(' '.join, arguments))})"

    def arguments(self, program: Program) -> None:
        passed = [(memory.name, "ptr") for memory in program.memories if memory.is_argument]
        passed += [(value.name, text.type_of(value)) for value in program.scalars + program.symbols]
        for slot, (name, kind) in enumerate(passed):
            address = self.let(f"getelementptr i64, ptr %arguments, i64 {slot}")
            self.do(f"%{name} = load {kind}, ptr {address}")
            self.spelling[name] = f"%{name}"
        for memory in program.memories:  # once, as no pass of LLVM's would merge the repeats
            if memory.start is not None and memory.start.constant is not None:
                start = self.typed(memory.start)
                self.do(f"%{memory.name} = getelementptr i8, ptr %scratch, {start}")

    def block(self, body: list[Statement]) -> None:
        for statement in body:
            match statement:
                case Let():
                    self.spelling[statement.result.name] = self.value(statement)
                case loops.Assign():
                    self.spelling[statement.accumulator.name] = self.name(statement.value)
                case loops.Store():
                    self.store(statement)
                case loops.Locate(memory, address):
                    self.do(f"%{memory.name} = inttoptr {self.typed(address)} to ptr")
                case loops.Loop():
                    self.loop(statement)
                case loops.While():
                    self.repeat(statement)
                case loops.If():
                    self.branch(statement)

    def carried(self, body: list[Statement]) -> dict[Value, str]:
        """The outer accumulators that `body` assigns, with what they hold before it."""
        outer = (acc for acc in self.assigned(body) if acc.name in self.spelling)
        return {acc: self.spelling[acc.name] for acc in outer}

    def assigned(self, body: list[Statement]) -> list[Value]:
        """Found once for each block, since every block round it asks again."""
        if id(body) not in self.assignments:
            found = self.assignments[id(body)] = []
            for statement in body:
                if isinstance(statement, loops.Assign):
                    found.append(statement.accumulator)
                elif isinstance(statement, (loops.Loop, loops.While, loops.If)):
                    found += self.assigned(statement.body)
        return self.assignments[id(body)]

    def merge(self, before: dict[Value, str], skipped_from: str, finished_at: str) -> None:
        for accumulator, old in before.items():
            sources = f"[{old}, %{skipped_from}], [{self.name(accumulator)}, %{finished_at}]"
            self.spelling[accumulator.name] = self.let(f"phi {text.type_of(accumulator)} {sources}")

    def loop(self, loop: loops.Loop) -> None:
        name, entry = loop.counter.name, self.label
        first, end = ("%first", "%end") if loop.parallel else ("0", self.name(loop.trips))
        self.spelling[name] = f"%{name}"
        # No pass of LLVM's would drop a test of constants, which then costs a register.
        may_skip = loop.parallel or (loop.trips.constant or 0) < 1
        if may_skip:
            self.go_on_if(name, self.let(f"icmp slt i64 {first}, {end}"))
        else:
            self.do(f"br label %{name}.body")
        with self.looping(name, loop.body, may_skip) as phis:
            following = self.let(f"add nuw nsw i64 %{name}, 1")
            self.go_on_if(name, self.let(f"icmp ne i64 {following}, {end}"))
            phis.append(f"%{name} = phi i64 [{first}, %{entry}], [{following}, %{self.label}]")

    def repeat(self, loop: loops.While) -> None:
        name = f"while{next(self.numbers)}"
        self.go_on_if(name, self.name(loop.condition))
        with self.looping(name, loop.body, may_skip=True):
            self.go_on_if(name, self.name(loop.condition))

    def go_on_if(self, name: str, condition: str) -> None:
        self.do(f"br i1 {condition}, label %{name}.body, label %{name}.done")

    @contextmanager
    def looping(self, name: str, body: list[Statement], may_skip: bool) -> Iterator[list[str]]:
        """Write a loop's body. The caller ends it, and may add to the phi nodes at its top."""
        entry, before, phis = self.label, self.carried(body), list[str]()
        self.start(f"{name}.body")
        top = len(self.lines)
        self.spelling.update({acc.name: f"%{acc.name}.{name}" for acc in before})
        self.block(body)
        yield phis
        last = self.label
        for acc, old in before.items():
            sources = f"[{old}, %{entry}], [{self.name(acc)}, %{last}]"
            phis.append(f"%{acc.name}.{name} = phi {text.type_of(acc)} {sources}")
        self.lines[top:top] = ["  " + phi for phi in phis]
        self.start(f"{name}.done")
        if may_skip:
            self.merge(before, entry, last)

    def branch(self, branch: loops.If) -> None:
        name, entry, before = f"if{next(self.numbers)}", self.label, self.carried(branch.body)
        self.do(f"br {self.typed(branch.condition)}, label %{name}.then, label %{name}.done")
        self.start(f"{name}.then")
        self.block(branch.body)
        self.do(f"br label %{name}.done")
        last = self.label
        self.start(f"{name}.done")
        self.merge(before, entry, last)

    def poll(self, fuel: str) -> str:
        """The weights keep the call, and the spills round it, out of the loop's way."""
        name, entry = f"poll{next(self.numbers)}", self.label
        is_out = self.let(f"icmp slt i64 {fuel}, 0")
        rarely = '!{!"branch_weights", i32 1, i32 99999}'
        self.do(f"br i1 {is_out}, label %{name}.ask, label %{name}.done, !prof {rarely}")
        self.start(f"{name}.ask")
        stops = self.let(f"call i1 {self.let('load ptr, ptr %watch')}(ptr %watch)")
        self.do(f"br i1 {stops}, label %{name}.stop, label %{name}.done")
        self.start(f"{name}.stop")
        self.do("ret void")
        self.start(f"{name}.done")
        return self.let(f"phi i64 [{fuel}, %{entry}], [{loops.POLL_INTERVAL}, %{name}.ask]")

    def address(self, memory: Memory, offset: Value) -> str:
        base = f"%{memory.name}"
        if memory.start is not None and memory.start.constant is None:
            base = self.let(f"getelementptr i8, ptr %scratch, {self.typed(memory.start)}")
        element = text.type_name(memory.dtype)
        return self.let(f"getelementptr {element}, ptr {base}, {self.typed(offset)}")

    def active(self, lanes: int, mask: Value | None) -> tuple[str, str]:
        """The lanes that exist and are not masked. LLVM wants a vector, even of one lane."""
        kind = f"<{text.padded(lanes)} x i1>"
        real = ", ".join(f"i1 {int(lane < lanes)}" for lane in range(text.padded(lanes)))
        if mask is None:
            return kind, f"<{real}>"
        flags = self.let(f"bitcast {self.typed(mask)} to {kind}")
        if lanes != text.padded(lanes):
            flags = self.let(f"and {kind} {flags}, <{real}>")
        return kind, flags

    def resized(self, vector: str, dtype: DType, before: int, after: int) -> str:
        """The first lanes of `vector`, and then zeros."""
        if before == after:
            return vector
        kind = f"<{before} x {text.type_name(dtype)}>"
        order = text.lane_order([min(lane, before) for lane in range(after)])
        return self.let(f"shufflevector {kind} {vector}, {kind} zeroinitializer, {order}")

    def is_plain(self, lanes: int, mask: Value | None) -> bool:
        return mask is None and (lanes == text.padded(lanes) or not self.target.has_masks)

    def part(self, vector: str, dtype: DType, held: int, lanes: range) -> tuple[str, str]:
        """The type and value of some lanes of a vector that holds `held`."""
        element = text.type_name(dtype)
        if len(lanes) < held:
            kind, order = f"<{held} x {element}>", text.lane_order(lanes)
            vector = self.let(f"shufflevector {kind} {vector}, {kind} poison, {order}")
        return f"<{len(lanes)} x {element}>", vector

    def joined(self, parts: list[str], dtype: DType, width: int, held: int) -> str:
        """Vectors of `width` lanes end to end, and then zeros."""
        while width < held:
            kind, order = f"<{width} x {text.type_name(dtype)}>", text.lane_order(range(2 * width))
            pairs = itertools.zip_longest(parts[::2], parts[1::2], fillvalue="zeroinitializer")
            parts = [self.let(f"shufflevector {kind} {a}, {kind} {b}, {order}") for a, b in pairs]
            width *= 2
        return parts[0]

    def masked_parts(
        self, address: str, value: Value, mask: Value | None
    ) -> Iterator[tuple[range, list[tuple[str, str]]]]:
        """The lanes of each register of a masked access, and its address, alignment and mask.

        If LLVM 22 splits the access itself, for AVX2, a register with no live lane loses its mask.
        """
        held, size = text.padded(value.lanes), value.dtype.itemsize
        width = held if self.target.has_masks else min(held, self.target.vector_bytes // size)
        _, flags = self.active(value.lanes, mask)
        for start in range(0, value.lanes, width):
            lanes, at = range(start, start + width), address
            if start:
                at = self.let(f"getelementptr i8, ptr {address}, i64 {start * size}")
            place = ("ptr", at), ("i32", str(size))
            yield lanes, [*place, self.part(flags, dtypes.bool_, held, lanes)]

    def load(self, let: Let) -> str:
        result, (offset, *masks) = let.result, let.operands
        mask, dtype = masks[0] if masks else None, result.dtype
        lanes, held, element = result.lanes, text.padded(result.lanes), text.type_name(dtype)
        address, align = self.address(let.attribute, offset), dtype.itemsize
        if let.op is Instruction.LOAD and self.is_plain(lanes, mask):
            kind = element if lanes == 1 else f"<{lanes} x {element}>"
            loaded = self.let(f"load {kind}, ptr {address}, align {align}")
            return self.resized(loaded, dtype, lanes, held)

        def read(how: str, width: int, pointer: str, *arguments: tuple[str, str]) -> str:
            kind = f"<{width} x {element}>"
            function = f"llvm.masked.{how}.v{width}{text.suffix(dtype, 1)}.{pointer}"
            return self.let(self.call(kind, function, *arguments, (kind, "zeroinitializer")))

        if let.op is Instruction.GATHER:
            place = (f"<{held} x ptr>", address), ("i32", str(align))
            return read("gather", held, f"v{held}p0", *place, self.active(lanes, mask))
        parts = dict(self.masked_parts(address, result, mask))
        width = len(next(iter(parts)))
        registers = [read("load", width, "p0", *access) for access in parts.values()]
        loaded = self.joined(registers, dtype, width, held)
        return self.let(f"bitcast <{held} x {element}> {loaded} to {text.type_of(result)}")

    def store(self, store: loops.Store) -> None:
        value, address = store.value, self.address(store.memory, store.offset)
        lanes, align, element = value.lanes, value.dtype.itemsize, text.type_name(value.dtype)
        if self.is_plain(lanes, store.mask):
            kind = element if lanes == 1 else f"<{lanes} x {element}>"
            exact = self.resized(self.name(value), value.dtype, text.padded(lanes), lanes)
            self.do(f"store {kind} {exact}, ptr {address}, align {align}")
            return
        for some, access in self.masked_parts(address, value, store.mask):
            function = f"llvm.masked.store.{text.suffix(value.dtype, len(some))}.p0"
            stored = self.part(self.name(value), value.dtype, text.padded(lanes), some)
            self.do(self.call("void", function, stored, *access))

    def fetch_add(self, memory: Memory, offset: Value, value: Value) -> str:
        address, add = self.address(memory, offset), text.binary(ops.ADD, value.dtype)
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
            if let.attribute:
                return self.narrowed(text.binary(op, a.dtype), let.attribute, a, b)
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
            case Instruction.POLL:
                return self.poll(self.name(operands[0]))
            case Instruction.SPLAT:
                kind = text.type_of(result)
                first = self.let(f"insertelement {kind} poison, {self.typed(operands[0])}, i32 0")
                zeros = f"<{text.padded(result.lanes)} x i32> zeroinitializer"
                return self.let(f"shufflevector {kind} {first}, {kind} poison, {zeros}")
            case Instruction.ASSEMBLE:
                return self.assemble(result, [self.name(x) for x in operands])
            case Instruction.LANES:
                element = text.type_name(result.dtype)
                numbers = (f"{element} {n}" for n in range(text.padded(result.lanes)))
                return f"<{', '.join(numbers)}>"
            case Instruction.SHUFFLE:
                return self.shuffle(operands[0], operands[1], let.attribute)
            case Instruction.BITCAST:
                return self.let(f"bitcast {self.typed(operands[0])} to {text.type_of(result)}")
            case Instruction.ANY:
                held = text.padded(operands[0].lanes)
                flags = " ".join(self.active(operands[0].lanes, operands[0]))
                return self.let(f"icmp ne i{held} {self.let(f'bitcast {flags} to i{held}')}, 0")
            case Instruction.PREFETCH | Instruction.PREFETCH_L2:
                address = "ptr", self.address(let.attribute, operands[0])
                read, data = ("i32", "0"), ("i32", "1")
                nearness = "i32", "3" if op is Instruction.PREFETCH else "2"
                self.do(self.call("void", "llvm.prefetch.p0", address, read, nearness, data))
                return "false"
        return self.each_lane(let.attribute, result, operands)

    def narrowed(self, instruction: str, dtype: DType, a: Value, b: Value) -> str:
        """LLVM divides 64 bits lane by lane, which is slow both to compile and to run."""
        kind = text.type_name(dtype, a.lanes)
        assert b.constant is not None
        divisor = text.literal(b.constant, dtype, b.lanes)
        narrow = self.let(f"{instruction} {kind} {self.cast(a, dtype)}, {divisor}")
        return self.let(f"zext {kind} {narrow} to {text.type_of(a)}")

    def arithmetic(self, op: Op, result: Value, operands: tuple[Value, ...]) -> str:
        x, kind, is_float = operands[0], text.type_of(result), result.dtype.is_floating_point
        pairs = [(kind, self.name(operand)) for operand in operands]
        overload = text.suffix(result.dtype, result.lanes)
        match op:
            case ops.CAST:
                return self.cast(x, result.dtype)
            case ops.WHERE:
                return self.let("select " + ", ".join(map(self.typed, operands)))
            case ops.NEG if is_float:
                return self.let(f"fneg {self.typed(x)}")
            case ops.NEG:
                return self.let(f"sub {kind} zeroinitializer, {self.name(x)}")
            case ops.NOT:
                ones = text.literal(dtypes.coerce(-1, x.dtype), x.dtype, x.lanes)
                return self.let(f"xor {self.typed(x)}, {ones}")
            case ops.MAXIMUM | ops.MINIMUM:
                return self.extreme(op, *operands)
            case ops.FMA if not (is_float and self.target.has_fma):
                multiply, add = text.binary(ops.MUL, x.dtype), text.binary(ops.ADD, x.dtype)
                product = self.let(f"{multiply} {self.typed(x)}, {self.name(operands[1])}")
                return self.let(f"{add} {kind} {product}, {self.name(operands[2])}")
            case ops.ABS if not is_float:
                return self.let(self.call(kind, f"llvm.abs.{overload}", *pairs, ("i1", "false")))
        return self.let(self.call(kind, f"llvm.{text.FLOAT_INTRINSICS[op]}.{overload}", *pairs))

    def extreme(self, op: Op, a: Value, b: Value) -> str:
        """The comparison is false on NaN and so picks `b`; only a NaN in `a` needs a test."""
        low, high = (b, a) if op is ops.MAXIMUM else (a, b)
        flags = text.type_name(dtypes.bool_, a.lanes)
        wins = self.let(f"{text.binary(ops.LT, a.dtype)} {self.typed(low)}, {self.name(high)}")
        picked = self.let(f"select {flags} {wins}, {self.typed(a)}, {self.typed(b)}")
        if not a.dtype.is_floating_point:
            return picked
        is_nan = self.let(f"fcmp uno {self.typed(a)}, {self.name(a)}")
        return self.let(f"select {flags} {is_nan}, {self.typed(a)}, {text.type_of(a)} {picked}")

    def cast(self, x: Value, dtype: DType) -> str:
        if dtype is dtypes.bool_:
            return self.let(f"{text.binary(ops.NE, x.dtype)} {self.typed(x)}, zeroinitializer")
        kind = text.type_name(dtype, x.lanes)
        converted = self.let(f"{text.conversion(x.dtype, dtype)} {self.typed(x)} to {kind}")
        if x.dtype.is_floating_point and not dtype.is_floating_point:
            return self.let(f"freeze {kind} {converted}")  # out of range: any value, but one value
        return converted

    def shuffle(self, a: Value, b: Value, picks: tuple[int, ...]) -> str:
        kind = f"<{text.padded(a.lanes)} x {text.type_name(a.dtype)}>"
        gap = text.padded(a.lanes) - a.lanes  # the spare lanes of `a`, which come before `b`
        picks = tuple(pick if pick < a.lanes else pick + gap for pick in picks)
        picks += picks[:1] * (text.padded(len(picks)) - len(picks))
        left, right = (
            self.let(f"bitcast {self.typed(x)} to {kind}") if x.lanes == 1 else self.name(x)
            for x in (a, b)
        )
        picked = self.let(f"shufflevector {kind} {left}, {kind} {right}, {text.lane_order(picks)}")
        if len(picks) > 1:
            return picked
        return self.let(f"extractelement <1 x {text.type_name(a.dtype)}> {picked}, i32 0")

    def assemble(self, result: Value, elements: list[str]) -> str:
        kind, element = text.type_of(result), text.type_name(result.dtype)
        vector = "zeroinitializer"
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
