"""The index IR: integer expressions for sizes and addresses.

    index    = int | sum of (coefficient * atom * atom ...)
    atom     = symbol                a size known only at run time
             | variable              a loop counter or a loaded position, with its bounds
             | index // size
             | index % size

Constructors simplify, so equal expressions usually compare equal, and whatever is constant is a
plain int. Expressions have no `<`: use `provably_at_most`, or a guarded test from `sizes`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Self, TypeAlias, overload


class Atom(str):
    """A factor that cannot be taken apart. Atoms that print alike are equal.

    It is its own text, so that monomials are hashed, compared and sorted without calling Python.
    """

    __slots__ = ("high", "low", "text", "variables")
    low: Index
    high: Index
    text: str
    variables: frozenset[str]  # empty for a size

    def __new__(cls, text: str, *_: object, **__: object) -> Self:
        return str.__new__(cls, text)


class Symbol(Atom):
    """A positive size. `hint` is its value in the run that is being compiled."""

    __slots__ = ("hint",)

    def __init__(self, text: str, hint: int) -> None:
        self.text, self.variables = text, frozenset()
        self.hint = hint


class Variable(Atom):
    __slots__ = ()

    def __init__(self, text: str, low: Index, high: Index) -> None:
        self.text, self.variables = text, frozenset({text})
        self.low, self.high = low, high


class Division(Atom):
    """The floored quotient of `dividend` by a positive size, or what remains beside `quotient`."""

    __slots__ = ("dividend", "divisions", "divisor", "is_remainder", "quotient")

    def __init__(self, text: str, dividend: Index, divisor: Index, quotient: Index | None) -> None:
        self.text, self.variables = text, variables(dividend)
        self.dividend, self.divisor = dividend, divisor
        self.is_remainder, self.quotient = quotient is not None, quotient
        self.divisions = 1 + count_divisions(dividend) + count_divisions(divisor)
        if self.is_remainder:
            self.low, self.high = 0, divisor - 1
        elif self.variables:
            low, high = bounds(dividend)
            self.low, self.high = low // divisor, high // divisor


Monomial: TypeAlias = tuple[Atom, ...]


class Expression:
    """A polynomial in atoms, with at least one term that is not constant."""

    __slots__ = ("_bounds", "_text", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._bounds: tuple[Index, Index] | None = None
        self._text = ""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Index) -> Index:
        return polynomial(_add_to(self.terms.copy(), other, 1)) if other else self

    def __sub__(self, other: Index) -> Index:
        return polynomial(_add_to(self.terms.copy(), other, -1)) if other else self

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, int):
            return self if other == 1 else polynomial({m: c * other for m, c in self.terms.items()})
        total: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right))
                total[monomial] = total.get(monomial, 0) + a * b
        return polynomial(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __rsub__(self, other: Index) -> Index:
        return -self + other

    def __floordiv__(self, other: Index) -> Index:
        return floor_divide(self, other)

    def __rfloordiv__(self, other: Index) -> Index:
        return floor_divide(other, self)

    def __mod__(self, other: Index) -> Index:
        return remainder(self, other)

    def __rmod__(self, other: Index) -> Index:
        return remainder(other, self)

    def __repr__(self) -> str:
        if not self._text:
            text = ""
            for _, _, names, c in sorted((not m, -abs(c), m, c) for m, c in self.terms.items()):
                factors = names if names and abs(c) == 1 else (str(abs(c)), *names)
                text += (" - " if c < 0 else " + ") + "*".join(factors)
            self._text = text[3:] if text[1] == "+" else "-" + text[3:]
        return self._text


Index: TypeAlias = int | Expression


def _operand(index: Index) -> str:
    return f"({index})" if isinstance(index, Expression) and not as_atom(index) else str(index)


def terms(index: Index) -> dict[Monomial, int]:
    if isinstance(index, Expression):
        return index.terms
    return {(): index} if index else {}


def polynomial(parts: dict[Monomial, int]) -> Index:
    """It keeps `parts`, which must not change afterwards."""
    if 0 in parts.values():
        parts = {monomial: coefficient for monomial, coefficient in parts.items() if coefficient}
    return Expression(parts) if any(parts) else parts.get((), 0)


def _add_to(total: dict[Monomial, int], index: Index, factor: int) -> dict[Monomial, int]:
    for monomial, coefficient in terms(index).items():
        total[monomial] = total.get(monomial, 0) + coefficient * factor
    return total


def of(atom: Atom) -> Expression:
    return Expression({(atom,): 1})


def as_atom(index: Index) -> Atom | None:
    if isinstance(index, Expression) and len(index.terms) == 1:
        [(monomial, coefficient)] = index.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


def variable(name: str, low: Index, high: Index) -> Index:
    """A value in `low..high`, ends included."""
    return low if low == high else of(Variable(name, low, high))


def counter(name: str, extent: Index) -> Index:
    return variable(name, 0, extent - 1)


def atoms(index: Index) -> Iterator[Atom]:
    """Every atom, those inside divisions too."""
    for monomial in terms(index):
        for atom in monomial:
            yield atom
            if isinstance(atom, Division):
                yield from atoms(atom.dividend)
                yield from atoms(atom.divisor)


def count_divisions(index: Index) -> int:
    return sum([x.divisions for monomial in terms(index) for x in monomial if type(x) is Division])


def variables(index: Index) -> frozenset[str]:
    return frozenset().union(*[atom.variables for monomial in terms(index) for atom in monomial])


product: Callable[[Iterable[Index]], Index] = math.prod


def bounds(index: Index) -> tuple[Index, Index]:
    """Sizes that `index` lies between.

    A term may hold one atom that varies, times non-negative sizes.
    """
    if isinstance(index, int):
        return index, index
    if index._bounds is None:
        low: Index = 0
        high: Index = 0
        for monomial, coefficient in index.terms.items():
            scale: Index = coefficient
            ends: list[tuple[Index, Index]] = []
            for atom in monomial:
                if atom.variables:
                    ends.append((atom.low, atom.high) if coefficient > 0 else (atom.high, atom.low))
                else:
                    scale *= of(atom)
            [(least, most)] = ends or [(1, 1)]
            low, high = low + least * scale, high + most * scale
        index._bounds = low, high
    return index._bounds


def provably_at_most(left: Index, right: Index) -> bool:
    """Whether `left <= right` for all values. False may only mean that no proof was found."""
    least = right - bounds(left)[1] if isinstance(right, int) else bounds(right - left)[0]
    if isinstance(least, int):
        return least >= 0
    # Write each symbol as 1 + (something non-negative); then signs of coefficients decide.
    shifted: Index = 0
    for monomial, coefficient in least.terms.items():
        for atom in monomial:
            if isinstance(atom, Division) and not provably_at_most(0, atom.dividend):
                return False
        shifted += coefficient * product(of(a) + int(isinstance(a, Symbol)) for a in monomial)
    return all(coefficient >= 0 for coefficient in terms(shifted).values())


def provably_within(index: Index, extent: Index) -> bool:
    return provably_at_most(0, index) and provably_at_most(index, extent - 1)


def _take_multiples(index: Index, divisor: Index) -> tuple[Index, Index]:
    """Split `index` as `whole * divisor + rest`, term by term."""
    if isinstance(divisor, int) and divisor:
        parts = terms(index).items()
        multiples = {m: c // divisor for m, c in parts if not c % divisor}
        if not multiples:
            return 0, index
        return polynomial(multiples), polynomial({m: c for m, c in parts if c % divisor})
    if len(terms(divisor)) != 1:
        return (1, 0) if index == divisor else (0, index)
    [(factors, scale)] = terms(divisor).items()
    whole, rest = {}, {}
    for monomial, coefficient in terms(index).items():
        left = list(monomial)
        for atom in factors:
            if atom in left:
                left.remove(atom)
        if coefficient % scale == 0 and len(left) + len(factors) == len(monomial):
            whole[tuple(left)] = coefficient // scale
        else:
            rest[monomial] = coefficient
    return polynomial(whole), polynomial(rest)


def exact_quotient(size: Index, divisor: Index) -> Index | None:
    """`size / divisor` if it is whole for all values of the symbols."""
    whole, rest = _take_multiples(size, divisor)
    return whole if rest == 0 else None


def _divide(index: Index, divisor: Index) -> tuple[Index, Index]:
    if isinstance(index, int) and isinstance(divisor, int):
        return divmod(index, divisor)
    whole, rest = _take_multiples(index, divisor)
    if isinstance(divisor, int):
        low, high = bounds(rest)
        if isinstance(low, int) and isinstance(high, int) and low // divisor == high // divisor:
            return whole + low // divisor, rest - low // divisor * divisor
    if rest == 0 or provably_within(rest, divisor):
        return whole, rest
    if isinstance(rest, int) and rest < 0 and provably_at_most(-rest, divisor):
        return whole - 1, rest + divisor  # the last position of a product of sizes
    # (unit*coarse + fine) / (unit*n) is coarse / n, when fine is less than one unit.
    for monomial, coefficient in terms(rest).items():
        scale = math.gcd(coefficient, *terms(divisor).values())
        unit = polynomial({tuple([atom for atom in monomial if not atom.variables]): scale})
        if unit != 1 and (units := exact_quotient(divisor, unit)) is not None:
            coarse, fine = _take_multiples(rest, unit)
            if provably_within(fine, unit):
                quotient, left = _divide(coarse, units)
                return whole + quotient, left * unit + fine
    top, bottom = _operand(rest), _operand(divisor)
    if isinstance(inner := as_atom(rest), Division) and not inner.is_remainder:
        quotient = floor_divide(inner.dividend, inner.divisor * divisor)
    else:
        quotient = of(Division(f"({top} // {bottom})", rest, divisor, None))
    return whole + quotient, of(Division(f"({top} % {bottom})", rest, divisor, quotient))


def floor_divide(index: Index, divisor: Index) -> Index:
    return _divide(index, divisor)[0]


def remainder(index: Index, divisor: Index) -> Index:
    return _divide(index, divisor)[1]


@overload
def ceil_divide(index: int, divisor: int) -> int: ...
@overload
def ceil_divide(index: Index, divisor: Index) -> Index: ...
def ceil_divide(index: Index, divisor: Index) -> Index:
    return (index + divisor - 1) // divisor


@overload
def round_up(index: int, unit: int) -> int: ...
@overload
def round_up(index: Index, unit: Index) -> Index: ...
def round_up(index: Index, unit: Index) -> Index:
    return ceil_divide(index, unit) * unit


def lesser(size: Index, cap: Index) -> Index:
    """`min(size, cap)`, for a size that is not negative and a positive cap."""
    return size + (cap - size) * (2 * size // (size + cap))  # the quotient is 1 from the cap on


def _recombine(index: Index) -> Index:
    """Turn `n * (x // n) + x % n` back into `x`."""
    present = {atom for monomial in terms(index) for atom in monomial}
    for monomial, coefficient in terms(index).items():
        for atom in monomial:
            if type(atom) is not Division or atom.quotient is None or not atom.variables:
                continue
            if all(map(present.isdisjoint, terms(atom.quotient))):
                continue
            scale = polynomial({tuple(a for a in monomial if a is not atom): coefficient})
            candidate = index + scale * (atom.dividend - atom.divisor * atom.quotient - of(atom))
            if count_divisions(candidate) < count_divisions(index) - 1:
                return _recombine(candidate)
    return index


def flatten(position: Sequence[Index], shape: Sequence[Index]) -> Index:
    """The row-major offset of `position`."""
    offset: Index = 0
    for coordinate, extent in zip(position, shape, strict=True):
        offset = offset * extent + coordinate
    return _recombine(offset)


def unflatten(offset: Index, shape: Sequence[Index]) -> tuple[Index, ...]:
    """The position at a row-major `offset`, which is taken to be in range."""
    position: list[Index] = [0] * len(shape)
    axes = [axis for axis, extent in enumerate(shape) if extent != 1]
    for axis in reversed(axes[1:]):
        offset, position[axis] = _divide(offset, shape[axis])
    if axes:
        position[axes[0]] = offset
    return tuple(position)


def substitute(index: Index, values: Mapping[str, Index]) -> Index:
    """Replace variables and symbols by name, all at once."""
    return _substitute(index, values, {})


def _substitute(
    index: Index, values: Mapping[str, Index], divided: dict[object, tuple[Index, Index]]
) -> Index:
    """A reshape nests one division in several others, so `divided` has those that are done."""
    if isinstance(index, int):
        return index
    total: dict[Monomial, int] = {}
    for monomial, coefficient in index.terms.items():
        term: Index = 1
        for atom in monomial:
            if isinstance(atom, Division):
                if (pair := (atom.dividend, atom.divisor)) not in divided:
                    divided[pair] = _divide(*[_substitute(x, values, divided) for x in pair])
                term *= divided[pair][atom.is_remainder]
            else:
                term *= values[atom] if atom in values else of(atom)
        _add_to(total, term, coefficient)
    return _recombine(polynomial(total))


def evaluate(index: Index, values: Mapping[str, int]) -> int:
    if isinstance(index, int):
        return index
    total = 0
    for monomial, term in index.terms.items():
        for atom in monomial:
            if isinstance(atom, Division):
                parts = divmod(evaluate(atom.dividend, values), evaluate(atom.divisor, values))
                term *= parts[atom.is_remainder]
            else:
                term *= values[atom]
        total += term
    return total


def stride(index: Index, name: str) -> Index | None:
    """How far `index` moves when the variable `name` grows by one; None if that is not fixed."""
    step = {}
    for monomial, coefficient in terms(index).items():
        for atom in monomial:
            if name in atom.variables:
                if isinstance(atom, Division):
                    return None
                step[tuple(other for other in monomial if other is not atom)] = coefficient
    return polynomial(step)
