"""Verify the loop IR: scopes, types and lanes, and the one parallel loop."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence

from aakaar.ir.dtypes import DType, bool_, int64
from aakaar.ir.loops import (
    PREFETCHES,
    Address,
    Assign,
    Barrier,
    If,
    Instruction,
    Intrinsic,
    Let,
    Locate,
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
from aakaar.ir.requirements import require, require_count, require_elementwise, within

_OPERAND_COUNTS = {
    Instruction.LANES: 0,
    Instruction.THREAD: 0,
    Instruction.EXCHANGE: 2,
    Instruction.OFFSET: 2,
    Instruction.SCALE: 2,
    Instruction.SHUFFLE: 2,
    Instruction.QUOTIENT: 2,
    Instruction.MODULUS: 2,
}


def verify_program(program: Program) -> None:
    for member, _ in program.members:
        require(member.block_threads == program.block_threads, "its members' blocks differ")
        verify_program(member)
    if program.members:
        return
    parallel = [s for s in walk(program.body) if isinstance(s, Loop) and s.parallel]
    require(len(parallel) == 1, f"the program has {len(parallel)} parallel loops, not 1")
    at_top = any(statement is parallel[0] for statement in program.body)
    require(at_top, f"the parallel loop over {parallel[0].counter} is not at the top level")
    verifier = _Verifier(program.memories)
    for argument in program.scalars + program.symbols:
        verifier.define(argument)
    verifier.block(program.body)


def _require_type(value: Value, dtype: DType, lanes: int) -> None:
    wanted = value._replace(dtype=dtype, lanes=lanes)
    require(value.type == wanted.type, f"{value} is {value.type}, not {wanted.type}")


def _describe(statement: Statement) -> str:
    match statement:
        case Let(result, op):
            return f"{result} ({op.label})"
        case Store(memory, offset):
            return f"store to {memory.name}[{offset}]"
        case Assign(accumulator):
            return f"assignment to {accumulator}"
        case Locate(memory):
            return f"location of {memory.name}"
        case Loop(counter):
            return f"loop over {counter}"
        case While(condition):
            return f"while {condition}"
        case If(condition):
            return f"if {condition}"
        case Barrier():
            return "barrier"
        case Intrinsic(name):
            return name


class _Verifier:
    def __init__(self, memories: Sequence[Memory]) -> None:
        self.memories = set(memories)
        self.visible: ChainMap[str, Value] = ChainMap()
        self.defined: set[str] = set()
        self.accumulators: set[str] = set()

    def define(self, value: Value) -> None:
        require(value.name not in self.defined, f"{value.name} is defined twice")
        self.defined.add(value.name)
        self.visible[value.name] = value

    def use(self, value: Value, as_accumulator: bool = False) -> None:
        if value.constant is None:
            require(value.name in self.visible, f"{value} is not defined here")
            definition = self.visible[value.name]
            _require_type(value, definition.dtype, definition.lanes)
        if as_accumulator:
            require(value.name in self.accumulators, f"{value} is not an accumulator")
        else:
            require(value.name not in self.accumulators, f"{value} is used without being read")

    def use_as(self, value: Value, dtype: DType, lanes: int) -> None:
        self.use(value)
        _require_type(value, dtype, lanes)

    def block(self, body: list[Statement], *counter: Value) -> None:
        self.visible = self.visible.new_child()
        for value in counter:
            _require_type(value, int64, 1)
            self.define(value)
        for statement in body:
            with within(_describe(statement)):
                self.statement(statement)
        self.visible = self.visible.parents

    def statement(self, statement: Statement) -> None:
        match statement:
            case Let(result, op, operands):
                for operand in operands:
                    self.use(operand, as_accumulator=op is Instruction.READ)
                if isinstance(op, Op):
                    _verify_arithmetic(op, result, operands)
                elif op in (Instruction.LOAD, Instruction.GATHER, *PREFETCHES):
                    self.load(statement)
                elif op is Instruction.FETCH_ADD:
                    require_count(operands, 2)
                    _require_type(result, statement.attribute.dtype, 1)
                    self.statement(Store(statement.attribute, operands[0], operands[1], None))
                else:
                    _verify_instruction(statement, op)
                self.define(result)
            case Store(memory, offset, value, mask):
                self.address(memory, offset, 1)
                require(memory.space is not Space.INPUT, f"{memory.name} is an input")
                self.use_as(value, memory.dtype, value.lanes)
                if mask is not None:
                    self.use_as(mask, bool_, value.lanes)
            case Assign(accumulator, value):
                self.use_as(value, accumulator.dtype, accumulator.lanes)
                if accumulator.name not in self.defined:
                    self.define(accumulator)
                    self.accumulators.add(accumulator.name)
                self.use(accumulator, as_accumulator=True)
            case Locate(memory, address):
                self.use_as(address, int64, 1)
                self.memories.add(memory)
            case Loop(counter, trips, _, body):
                self.use_as(trips, int64, 1)
                self.block(body, counter)
            case While(condition, body):
                self.use(condition, as_accumulator=True)
                _require_type(condition, bool_, 1)
                self.block(body)
            case If(condition, body):
                self.use_as(condition, bool_, 1)
                self.block(body)
            case Intrinsic():
                self.intrinsic(statement)

    def intrinsic(self, intrinsic: Intrinsic) -> None:
        for accumulator in intrinsic.accumulators:
            self.use(accumulator, as_accumulator=True)
        for operand in intrinsic.operands:
            if isinstance(operand, Address):
                self.address(operand.memory, operand.offset, 1)
            else:
                self.use(operand)

    def address(self, memory: Memory, offset: Value, lanes: int) -> None:
        require(memory in self.memories, f"{memory.name} is not one of the program's memories")
        self.use_as(offset, int64, lanes)
        if memory.start is not None:
            self.use_as(memory.start, int64, 1)

    def load(self, let: Let) -> None:
        result, memory = let.result, let.attribute
        require(len(let.operands) in (1, 2), f"has {len(let.operands)} operands, not 1 or 2")
        offset, *masks = let.operands
        self.address(memory, offset, result.lanes if let.op is Instruction.GATHER else 1)
        if let.op not in PREFETCHES:
            _require_type(result, memory.dtype, result.lanes)
        for mask in masks:
            _require_type(mask, bool_, result.lanes)


def _verify_arithmetic(op: Op, result: Value, operands: tuple[Value, ...]) -> None:
    require_elementwise(op, result.dtype, [operand.dtype for operand in operands])
    for operand in operands:
        _require_type(operand, operand.dtype, result.lanes)


def _verify_instruction(let: Let, op: Instruction) -> None:
    result, operands = let.result, let.operands
    if op is Instruction.ASSEMBLE:
        require_count(operands, result.lanes)
    elif op is not Instruction.CALL:
        require_count(operands, _OPERAND_COUNTS.get(op, 1))
    match op:
        case Instruction.CALL:
            for operand in operands:
                _require_type(operand, operands[0].dtype, result.lanes)
        case Instruction.EXCHANGE:
            _require_type(operands[0], result.dtype, 1)
            _require_type(operands[1], int64, 1)
        case (
            Instruction.READ
            | Instruction.OFFSET
            | Instruction.SCALE
            | Instruction.QUOTIENT
            | Instruction.MODULUS
        ):
            for operand in operands:
                _require_type(operand, result.dtype, result.lanes)
        case Instruction.SPLAT | Instruction.ASSEMBLE:
            for operand in operands:
                _require_type(operand, result.dtype, 1)
        case Instruction.SHUFFLE:
            lanes, picks = operands[0].lanes, let.attribute
            for operand in operands:
                _require_type(operand, result.dtype, lanes)
            require_count(picks, result.lanes, "picks")
            require(all(0 <= pick < 2 * lanes for pick in picks), f"{picks} is out of range")
        case Instruction.BITCAST:
            before, after = (x.dtype.itemsize * x.lanes for x in (operands[0], result))
            require(before == after, f"{operands[0].type} and {result.type} differ in size")
        case Instruction.ANY | Instruction.VOTE:
            _require_type(operands[0], bool_, operands[0].lanes)
            _require_type(result, bool_, 1)
