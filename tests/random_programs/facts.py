"""How closely a result of a template must match PyTorch's.

Where IEEE arithmetic leaves no choice, it must be equal. Elsewhere the loss to rounding is
measured, on PyTorch, by a twin of the program with other float types. A narrower type's twin is
float64, which stands for the truth. float64's twin is float32: an error is in proportion to the
type's epsilon, so what that loses, scaled down, is what float64 loses.
"""

from enum import Enum, auto
from typing import NamedTuple

from random_programs.estimates import summing

EPSILON_32, EPSILON_64 = 2.0**-23, 2.0**-52
TWINS = dict.fromkeys(["float16", "bfloat16", "float32"], "float64") | {"float64": "float32"}


class Rounds(Enum):
    BY_IEEE = auto()  # equal operands give equal results, and decide the signs of zeros
    IF_LONG = auto()  # in any order or precision, so not at all while the numbers are short
    ONCE = auto()  # a pointwise function, which a half type takes from float32
    OFTEN = auto()


class Measured(NamedTuple):
    """Of a tensor's finite elements, over all the runs."""

    largest: float
    from_twin: float  # the largest distance
    is_short: bool


class Facts(NamedTuple):
    epsilon: float  # of the narrowest float type that it comes from
    scale: float  # the largest magnitude that it, or an operand, holds
    terms: int = 0  # bounds the length of a sum that it comes from
    is_equal: bool = False  # to PyTorch's
    is_exact: bool = False  # equal, short, and never rounded
    has_signs: bool = False  # equal, in the signs of its zeros too
    is_one_rounding: bool = False  # from equal operands, to the half type of `epsilon`

    def tolerance(self, measured: Measured) -> str:
        """The last arguments of `read`."""
        if self.is_equal:
            return "0, signs=True" if self.has_signs else "0"
        scale = max(self.scale, measured.largest)
        if self.is_one_rounding:
            return f"{16 * EPSILON_32 * scale:.2g}, relative={self.epsilon}"
        error, roundings = measured.from_twin, 4 if self.epsilon > EPSILON_32 else 16
        if self.epsilon == EPSILON_64:
            # The twin hides what PyTorch's sums lose, since it keeps their totals in float64.
            error *= EPSILON_64 / EPSILON_32
            roundings = max(roundings, summing(self.terms))
        return f"{8 * error + roundings * self.epsilon * scale:.2g}"


def derived(
    rounds: Rounds, operands: list[Facts], epsilon: float, measured: Measured, terms: int
) -> Facts:
    """The facts of a result. `epsilon` is its own type's, and 0 unless that is a float."""
    narrowest = epsilon and max([epsilon, *(x.epsilon for x in operands)])
    were_equal = all(x.is_equal for x in operands)
    is_exact = measured.is_short and not measured.from_twin and all(x.is_exact for x in operands)
    if rounds is Rounds.IF_LONG:
        # Partial results can be longer than the final one, and a half type would round them.
        is_exact &= max(measured.largest, 1) * narrowest <= 1 / 256
    elif rounds is not Rounds.BY_IEEE:
        is_exact = False
    is_ieee, sums = rounds is Rounds.BY_IEEE, rounds in (Rounds.IF_LONG, Rounds.OFTEN)
    return Facts(
        narrowest,
        scale=max([measured.largest, 1, *(x.scale for x in operands)]),
        terms=max([terms * sums, *(x.terms for x in operands)]),
        is_equal=is_exact or (is_ieee and were_equal),
        is_exact=is_exact,
        has_signs=is_ieee and all(x.has_signs for x in operands),
        is_one_rounding=rounds is Rounds.ONCE and were_equal and narrowest == epsilon > EPSILON_32,
    )
