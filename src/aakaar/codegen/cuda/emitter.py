"""Translate loop IR to CUDA C, statement by statement.

A value with lanes becomes one variable a lane, so rearranging lanes emits nothing. Every parameter
is 8 bytes: the program's own, and then its scratch if it has any.
"""

from __future__ import annotations

from aakaar.codegen.cuda import c_text, horizontal, ptx, ranges
from aakaar.codegen.cuda.c_text import TYPES
from aakaar.codegen.cuda.target import VECTOR_BYTES
from aakaar.ir import dtypes, loops, ops
from aakaar.ir.dtypes import DType
from aakaar.ir.loops import Instruction, Let, Memory, Program, Space, Statement, Value

_ALL_LANES = "0xffffffffu"


def emit(program: Program) -> str:
    definitions = []
    for number, (member, _) in enumerate(program.members):
        function = _function(member, is_member=True)
        definitions.append(f"static __device__ __forceinline__ void body{number}{function}\n")
    if program.members:
        definitions.append(f"{horizontal.parameters(program)}\n\n")
        # Without the qualifier, an array that is indexed at run time is first copied to the stack.
        function = f"(const __grid_constant__ Given given) {{\n{horizontal.dispatch(program)}\n}}\n"
    else:
        function = _function(program, is_member=False)
    bounds = ", ".join(str(n) for n in (program.block_threads, program.resident_blocks) if n)
    head = f'extern "C" __global__ void __launch_bounds__({bounds})'
    code = f"{''.join(definitions)}{head}\nkernel{function}"
    prelude = "".join(f"{text}\n\n" for use, text in c_text.PRELUDE.items() if use in code)
    return f"{prelude}{ptx.prelude(code)}{code}"


def _function(program: Program, is_member: bool) -> str:
    """Its parameters and body. A member of a horizontal kernel runs the one task it is given."""
    parameters = ["int task"] * is_member
    parameters += [c_text.pointer(memory) for memory in program.memories if memory.is_argument]
    parameters += [f"{TYPES[x.dtype]} {x.name}" for x in program.scalars + program.symbols]
    emitter = _Emitter(ranges.narrow_indices(program), is_member)
    if program.scratch_bytes != 0:
        parameters += ["char* scratch", "long long scratch_bytes"]
        emitter.line("scratch += blockIdx.x * scratch_bytes;")
    for memory in program.memories:
        if memory.space is Space.SHARED and memory.start is not None:
            pointer = f"{TYPES[memory.dtype]}*"
            emitter.line(
                f"{pointer} {memory.name} = ({pointer})(dynamic_shared() + {memory.start});"
            )
        elif memory.space is Space.SHARED:
            alignment = max(16, 4 * memory.dtype.itemsize)
            array = f"{TYPES[memory.dtype]} {memory.name}[{memory.size}]"
            emitter.line(f"__shared__ __align__({alignment}) {array};")
    emitter.block(program.body)
    body = "\n".join(emitter.lines)
    return f"({', '.join(parameters)}) {{\n{body}\n}}\n"


def _pack(value: Value) -> tuple[str, int]:
    """The type of one access to a value's lanes, and its items. Halves travel two to an `int`."""
    item = dtypes.int32 if value.dtype is dtypes.int16 else value.dtype
    count = min(value.lanes * value.dtype.itemsize, VECTOR_BYTES) // item.itemsize
    return f"Pack<{TYPES[item]}, {count}>", count


class _Emitter:
    def __init__(self, narrow: set[str], is_member: bool) -> None:
        self.is_member = is_member
        self.narrow = narrow  # the int64 values that are kept in an `int`
        self.lines: list[str] = []
        self.indent = "  "
        self.spelling: dict[str, list[str]] = {}  # of each value's lanes

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    def lanes(self, value: Value) -> list[str]:
        if value.constant is not None:
            return [c_text.literal(value.constant, value.dtype)] * value.lanes
        names = self.spelling.get(value.name, [value.name])
        return [f"(long long){x}" for x in names] if value.name in self.narrow else names

    def narrow_lanes(self, value: Value) -> list[str]:
        if value.constant is not None:
            return [c_text.literal(value.constant, dtypes.int32)] * value.lanes
        return self.spelling.get(value.name, [value.name])

    def saturated_lanes(self, value: Value) -> list[str]:
        """For a test of equality with a narrow index, such as a label's with each position."""
        if self.is_narrow(value):
            return self.narrow_lanes(value)
        return [f"({x} == (int){x} ? (int){x} : 0x7fffffff)" for x in self.lanes(value)]

    def is_narrow(self, value: Value) -> bool:
        return value.name in self.narrow or ranges.is_small(value)

    def type_of(self, value: Value) -> DType:
        return dtypes.int32 if value.name in self.narrow else value.dtype

    def name(self, value: Value) -> str:
        [only] = self.lanes(value)
        return only

    def declare(self, value: Value, expressions: list[str]) -> list[str]:
        name, lanes = value.name, value.lanes
        names = [f"{name}_{n}" for n in range(lanes)] if lanes > 1 else [name]
        pairs = ", ".join(f"{n} = {e}" for n, e in zip(names, expressions, strict=True))
        self.line(f"{TYPES[self.type_of(value)]} {pairs};")
        return names

    def nested(self, head: str, body: list[Statement]) -> None:
        self.line(head + " {")
        self.indent += "  "
        self.block(body)
        self.indent = self.indent[:-2]
        self.line("}")

    def block(self, body: list[Statement]) -> None:
        for statement in body:
            match statement:
                case Let(result):
                    self.spelling[result.name] = self.value(statement)
                case loops.Assign(accumulator, value) if accumulator.name not in self.spelling:
                    self.spelling[accumulator.name] = self.declare(accumulator, self.lanes(value))
                case loops.Assign(accumulator, value):
                    pairs = zip(self.lanes(accumulator), self.lanes(value), strict=True)
                    self.line(" ".join(f"{name} = {lane};" for name, lane in pairs))
                case loops.Store():
                    self.store(statement)
                case loops.Locate(memory, address):
                    pointer = f"({TYPES[memory.dtype]}*){self.name(address)}"
                    self.line(f"{c_text.pointer(memory)} = {pointer};")
                case loops.Loop():
                    self.loop(statement)
                case loops.While(condition, inner):
                    self.nested(f"while ({self.name(condition)})", inner)
                case loops.If(condition, inner):
                    self.nested(f"if ({self.name(condition)})", inner)
                case loops.Barrier(whole_block):
                    self.line("__syncthreads();" if whole_block else "__syncwarp();")
                case loops.Intrinsic(name, accumulators, operands):
                    arguments = (x for each in accumulators + operands for x in self.passed(each))
                    self.line(f"{name}({', '.join(arguments)});")

    def passed(self, operand: Value | loops.Address) -> list[str]:
        if isinstance(operand, Value):
            return self.lanes(operand)
        return [f"{operand.memory.name} + {self.name(operand.offset)}"]

    def loop(self, loop: loops.Loop) -> None:
        i, kind = loop.counter.name, TYPES[self.type_of(loop.counter)]
        if loop.parallel and self.is_member:
            self.line(f"{kind} {i} = task;")
            self.block(loop.body)
            return
        [end] = (self.narrow_lanes if i in self.narrow else self.lanes)(loop.trips)
        first, step = ("blockIdx.x", f"{i} += gridDim.x") if loop.parallel else ("0", f"{i}++")
        if loop.unrolled is not None:
            self.line("#pragma unroll" if loop.unrolled else "#pragma unroll 1")
        self.nested(f"for ({kind} {i} = {first}; {i} < {end}; {step})", loop.body)

    def element(self, memory: Memory, offset: str) -> str:
        if memory.start is None or memory.space is Space.SHARED:
            return f"{memory.name}[{offset}]"
        return f"(({TYPES[memory.dtype]}*)(scratch + {self.name(memory.start)}))[{offset}]"

    def atomic_add(self, place: str, value: Value) -> str:
        kind = "unsigned long long" if value.dtype is dtypes.int64 else TYPES[value.dtype]
        return f"atomicAdd(({kind}*)&{place}, ({kind}){self.name(value)})"

    def store(self, store: loops.Store) -> None:
        value, place = store.value, self.element(store.memory, self.name(store.offset))
        assert store.mask is None
        if store.adds:
            self.line(self.atomic_add(place, value) + ";")
        elif value.lanes == 1:
            self.line(f"{place} = {self.name(value)};")
        else:
            items = self.lanes(value)
            if value.dtype is dtypes.int16:
                items = c_text.paired(items)
            pack, each = _pack(value)
            for number, start in enumerate(range(0, len(items), each)):
                given = ", ".join(items[start : start + each])
                self.line(f"(({pack}*)&{place})[{number}] = {pack}{{{{{given}}}}};")

    def load_packs(self, result: Value, place: str) -> list[str]:
        pack, each = _pack(result)
        items = []
        for number in range(-(-result.lanes * result.dtype.itemsize // VECTOR_BYTES)):
            name = f"{result.name}_{number}"
            self.line(f"{pack} {name} = ((const {pack}*)&{place})[{number}];")
            items += [f"{name}.at[{n}]" for n in range(each)]
        return c_text.parted(items) if result.dtype is dtypes.int16 else items

    def load(self, let: Let) -> list[str]:
        result, (offset, *mask) = let.result, let.operands
        offsets = self.lanes(offset)
        if let.op is Instruction.LOAD and result.lanes > 1:
            if not mask:
                return self.load_packs(result, self.element(let.attribute, offsets[0]))
            offsets = [f"{offsets[0]} + {lane}" for lane in range(result.lanes)]
        elements = [self.element(let.attribute, at) for at in offsets]
        if mask:
            pairs = zip(self.lanes(mask[0]), elements, strict=True)
            elements = [f"{on} ? {x} : 0" for on, x in pairs]
        return self.declare(result, elements)

    def value(self, let: Let) -> list[str]:
        result, op = let.result, let.op
        compares_narrow = op in ops.COMPARISONS and all(map(self.is_narrow, let.operands))
        is_narrow = compares_narrow or result.name in self.narrow
        operands = list(map(self.narrow_lanes if is_narrow else self.lanes, let.operands))
        if (
            op in (ops.EQ, ops.NE)
            and not is_narrow
            and any(x.name in self.narrow for x in let.operands)
        ):
            operands = [self.saturated_lanes(operand) for operand in let.operands]
        together = [lane for operand in operands for lane in operand]
        match op:
            case Instruction.LOAD | Instruction.GATHER:
                return self.load(let)
            case Instruction.FETCH_ADD:
                place = self.element(let.attribute, together[0])
                return self.declare(result, [self.atomic_add(place, let.operands[1])])
            case Instruction.VOTE:
                return self.declare(result, [f"__syncthreads_or({together[0]})"])
            case Instruction.SPLAT:
                return together * result.lanes
            case Instruction.ASSEMBLE:
                return together
            case Instruction.SHUFFLE:
                return [together[pick] for pick in let.attribute]
            case Instruction.LANES:
                return [c_text.literal(lane, self.type_of(result)) for lane in range(result.lanes)]
            case Instruction.BITCAST if result.dtype is dtypes.int16:
                return c_text.parted(together)
            case Instruction.BITCAST if let.operands[0].dtype is dtypes.int16:
                return c_text.paired(together)
            case Instruction.READ:
                return self.declare(result, together)
            case Instruction.THREAD:
                return self.declare(result, ["threadIdx.x"])
            case Instruction.ANY:
                return self.declare(result, [" || ".join(together)])
            case Instruction.EXCHANGE:
                value, lane = together
                return self.declare(result, [f"__shfl_sync({_ALL_LANES}, {value}, (int){lane})"])
        each = list(zip(*operands, strict=True))
        if op is Instruction.CALL:
            return self.declare(result, [f"{let.attribute}({', '.join(x)})" for x in each])
        dtype = dtypes.int32 if is_narrow else let.operands[op is ops.WHERE].dtype
        return self.declare(result, [c_text.expression(op, dtype, result.dtype, x) for x in each])
