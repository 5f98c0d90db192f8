"""Random permutations.

A short one is the order of as many uniform draws. A long one is a Feistel network, so each element
is computed from its position alone, with no sort. The positions lie in a nearly square grid, whose
last row may be short. A round turns each row by an amount that a hash draws for that row, and then
each column likewise. Every turn is a bijection, whatever the length.
"""

from __future__ import annotations

import numpy as np

from aakaar.ir import build, ops
from aakaar.ir.arrays import Array
from aakaar.ir.dtypes import int32, int64
from aakaar.ir.graph import Node, elementwise
from aakaar.ir.ops import Kind, Op
from aakaar.ir.primitives import Convention, convention, reference, shape_rule
from aakaar.ir.requirements import require, require_shape
from aakaar.ir.sizes import Shape, at_most, hint
from aakaar.rules.batch import Batch, batching
from aakaar.rules.registry import expansion
from aakaar.rules.sorting import ARGSORT, Sorting

# Two elements keep their distance only if they share a row in every round. The chance of that falls
# as a power of the grid's side, so a small grid takes more rounds, and a tiny one is not used.
LONGEST_SORTED, LONG = 1 << 10, 1 << 16
ROUNDS, ROUNDS_IF_LONG = 6, 4
MULTIPLIERS = 0x7FEB352D, 0x2C1B3C6D  # odd, and known to mix well round a shift of 15
HASH_SHIFT, HASH_BITS = 15, 24  # as many bits as a float32 holds

# counter, key. Along the last axis. Under `vmap` the counter has the others
RANDPERM = Op("randperm", Kind.COMPOSITE, gives=int64, creates=True)
# A row of random words for each row of the result: one for each turn
FEISTEL = Op("feistel", Kind.ANCHOR, gives=int64, is_custom_call=True)


@shape_rule(RANDPERM)
def _permutation_shape(node: Node, counter: Node, key: Node) -> Shape:
    require(build.given(node), "has no axis to permute")
    require_shape("the counter", counter, node.shape[:-1], int64)
    require_shape("the key", key, (), int64)
    return node.shape


@expansion(RANDPERM)
def _randperm(node: Node, counter: Node, key: Node) -> Node:
    length = node.shape[-1]
    is_short = at_most(length, LONGEST_SORTED)
    counters = build.reshape(counter, (*counter.shape, 1))
    counters += build.iota((length if is_short else 2 * ROUNDS,))
    bits = elementwise(ops.PHILOX, counters, key)
    if is_short:
        draws = elementwise(ops.SHIFT_RIGHT, bits, 64 - 53)  # those of `rand` in float64
        return Node(ARGSORT, int64, node.shape, (draws,), Sorting(node.rank - 1, False))
    words = build.as_matrix(build.cast(bits, int32))
    return build.reshape(Node(FEISTEL, int64, (words.shape[0], length), (words,)), node.shape)


@batching(RANDPERM)
def _batched_permutation(batch: Batch, node: Node, counter: Node, key: Node) -> Node:
    return batch.same_op(node, batch.whole(counter), key)


@shape_rule(FEISTEL)
def _feistel_shape(node: Node, words: Node) -> Shape:
    require(len(build.given(node)) == 2, "gives a matrix")
    require_shape("the words", words, (node.shape[0], 2 * ROUNDS), int32)
    return node.shape


@convention(FEISTEL)
def _feistel_convention(node: Node) -> Convention:
    return Convention(cost=24 * ROUNDS)


def _turned(place: Array, line: Array, word: Array, length: Array) -> Array:
    mixed = (line.astype(np.uint32) ^ word) * np.uint32(MULTIPLIERS[0])
    mixed = (mixed ^ mixed >> HASH_SHIFT) * np.uint32(MULTIPLIERS[1]) >> 32 - HASH_BITS
    amount = mixed.astype(np.float32) * (length.astype(np.float32) * np.float32(2**-HASH_BITS))
    return np.asarray((place + amount.astype(np.int64)) % length)


@reference(FEISTEL)
def _feistel_in_numpy(node: Node, words: Array) -> list[Array]:
    length = hint(node.shape[1])
    width = 1 << length.bit_length() // 2
    height, rest = divmod(length, width)
    row, column = np.divmod(np.arange(length), width)
    rounds = ROUNDS if length < LONG else ROUNDS_IF_LONG
    for across, down in words.view(np.uint32).T.reshape(ROUNDS, 2, -1, 1)[:rounds]:
        column = _turned(column, row, across, np.where(row < height, width, rest))
        row = _turned(row, column, down, height + (column < rest))
    return [row * width + column]
