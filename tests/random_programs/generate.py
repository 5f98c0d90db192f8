"""Make a random program from a seed."""

import random
import re
from contextlib import suppress

from aakaar.ir import index as ix
from random_programs import effects, movement, pointwise, reductions, sharing
from random_programs.draft import Draft
from random_programs.estimates import Unsuitable
from random_programs.program import Program

STATEMENTS = pointwise.STATEMENTS | reductions.STATEMENTS | movement.STATEMENTS | effects.STATEMENTS
RUNS = 5  # of a program whose sizes vary: enough to make a symbolic plan, and then to reuse it


def ragged(rng: random.Random, large: float) -> int:
    """Mostly small; with probability `large`, enough for blocked sums and for threads."""
    if rng.random() < large:
        return rng.randint(200, 700) if rng.random() < 0.6 else rng.randint(1000, 5000)
    return rng.randint(1, 9) if rng.random() < 0.4 else rng.randint(2, 70)


def generate(seed: int, varying: bool = False, shares: bool = False) -> Program:
    """With `varying`, shapes depend on the program's arguments `n` and `m`.

    With `shares`, it also holds NumPy's arrays and makes copies, so it is only for the CPU.
    """
    rng = random.Random(seed)
    statements = STATEMENTS | sharing.STATEMENTS if shares else STATEMENTS
    if varying:
        width = ragged(rng, 0)
        sizes = [(ragged(rng, 0.1), width if seed % 2 else ragged(rng, 0)) for _ in range(RUNS)]
        draft = Draft(rng, sizes)
        draft.extents = [ix.of(ix.Symbol(name, 1)) for name in "nnm"]
    else:
        draft = Draft(rng, [(ragged(rng, 0.3), ragged(rng, 0.05))])
        draft.extents = list(draft.sizes[0]) * 2
    draft.extents.append(rng.choice([0, 1, 1, 2, 3, 4, 8, 16]))

    # Each program favours some statements, so that rare combinations of them occur.
    weights = [weight * rng.choice([0.3, 1, 1, 3]) for weight in statements.values()]
    length = rng.randint(8, 30) * (1 + shares)
    while len(draft.statements) < length:
        [statement] = rng.choices(list(statements), weights)
        with suppress(Unsuitable):
            (statement if draft.tensors else pointwise.create)(draft)
    for _ in range(3):
        with suppress(Unsuitable):
            effects.backward(draft)
    _read_what_is_left(draft)
    return Program(tuple(draft.statements), tuple(draft.sizes))


def _read_what_is_left(draft: Draft) -> None:
    reads = [(f"{leaf}.grad", gradient.error) for leaf, gradient in draft.gradients.items()]
    reads += [(sharing.seen(array), array.error) for array in draft.arrays]
    text = "\n".join(draft.statements)
    for x in draft.tensors + draft.finished:
        is_used = len(re.findall(rf"\b{x}\b", text)) > 1
        if not is_used or draft.chance(0.3):
            reads.append((x.name, x.error))
        elif x.name not in x.leaves and draft.chance(0.7):
            draft.statements.append(f"del {x}")
    draft.rng.shuffle(reads)
    for expression, error in reads:
        draft.read(expression, error)
