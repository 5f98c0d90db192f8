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
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias, overload


class Atom:
    """A factor that cannot be taken apart. Atoms that print alike are equal."""

    __slots__ = ("high", "low", "text", "variables")
    low: Index
    high: Index
    text: str
    variables: frozenset[str]  # empty for a size

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Atom) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)


class Symbol(Atom):
    """A positive size. `hint` is its value in the run that is being compiled."""

    __slots__ = ("hint",)

    def __init__(self, name: str, hint: int) -> None:
        self.text, self.variables = name, frozenset()
        self.hint = hint


class Variable(Atom):
    __slots__ = ()

    def __init__(self, name: str, low: Index, high: Index) -> None:
        self.text, self.variables = name, frozenset({name})
        self.low, self.high = low, high


class Division(Atom):
    """The floored quotient of `dividend` by a positive size, or what remains of it."""

    __slots__ = ("dividend", "divisor", "is_remainder")

    def __init__(self, dividend: Index, divisor: Index, is_remainder: bool) -> None:
        self.dividend, self.divisor, self.is_remainder = dividend, divisor, is_remainder
        self.text = f"({_operand(dividend)} {'%' if is_remainder else '//'} {_operand(divisor)})"
        self.variables = variables(dividend)
        if is_remainder:
            self.low, self.high = 0, divisor - 1
        elif self.variables:
            self.low, self.high = (floor_divide(end, divisor) for end in bounds(dividend))


Monomial: TypeAlias = tuple[Atom, ...]


class Expression:
    """A polynomial in atoms, with at least one term that is not constant."""

    __slots__ = ("terms",)

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.terms == other.terms

    def __hash__(self) -> int:
        return hash(frozenset(self.terms.items()))

    def __add__(self, other: Index) -> Index:
        if other == 0:
            return self
        total = dict(self.terms)
        for monomial, coefficient in terms(other).items():
            total[monomial] = total.get(monomial, 0) + coefficient
        return polynomial(total)

    def __mul__(self, other: Index) -> Index:
        if isinstance(other, int):
            return self if other == 1 else polynomial({m: c * other for m, c in self.terms.items()})
        total: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=lambda atom: atom.text))
                total[monomial] = total.get(monomial, 0) + a * b
        return polynomial(total)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index) -> Index:
        return self + -other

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
        text = ""
        for names, factor in sorted(
            (([atom.text for atom in m], c) for m, c in self.terms.items()),
            key=lambda term: (not term[0], -abs(term[1]), term[0]),
        ):
            factors = names if names and abs(factor) == 1 else [str(abs(factor)), *names]
            text += (" - " if factor < 0 else " + ") + "*".join(factors)
        return text[3:] if text[1] == "+" else "-" + text[3:]


Index: TypeAlias = int | Expression


def _operand(index: Index) -> str:
    return f"({index})" if isinstance(index, Expression) and not as_atom(index) else str(index)


def terms(index: Index) -> dict[Monomial, int]:
    if isinstance(index, Expression):
        return index.terms
    return {(): index} if index else {}


def polynomial(parts: dict[Monomial, int]) -> Index:
    parts = {monomial: coefficient for monomial, coefficient in parts.items() if coefficient}
    return Expression(parts) if any(parts) else parts.get((), 0)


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


def variables(index: Index) -> frozenset[str]:
    return frozenset().union(*(atom.variables for monomial in terms(index) for atom in monomial))


def product(factors: Iterable[Index]) -> Index:
    total: Index = 1
    for factor in factors:
        total = total * factor
    return total


def bounds(index: Index) -> tuple[Index, Index]:
    """Sizes that `index` lies between.

    A term may hold one atom that varies, times non-negative sizes.
    """
    low: Index = 0
    high: Index = 0
    for monomial, coefficient in terms(index).items():
        scale = polynomial({tuple(a for a in monomial if not a.variables): coefficient})
        least: Index = 1
        most: Index = 1
        if varying := [atom for atom in monomial if atom.variables]:
            [atom] = varying
            least, most = (atom.low, atom.high) if coefficient > 0 else (atom.high, atom.low)
        low, high = low + least * scale, high + most * scale
    return low, high


def provably_at_most(left: Index, right: Index) -> bool:
    """Whether `left <= right` for all values. False may only mean that no proof was found."""
    least = bounds(right - left)[0]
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
        unit = polynomial({tuple(atom for atom in monomial if not atom.variables): scale})
        units = exact_quotient(divisor, unit)
        if unit != 1 and units is not None:
            coarse, fine = _take_multiples(rest, unit)
            if provably_within(fine, unit):
                quotient, left = _divide(coarse, units)
                return whole + quotient, left * unit + fine
    quotient, left = of(Division(rest, divisor, False)), of(Division(rest, divisor, True))
    if isinstance(inner := as_atom(rest), Division) and not inner.is_remainder:
        quotient = floor_divide(inner.dividend, inner.divisor * divisor)
    return whole + quotient, left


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

    def divisions(candidate: Index) -> int:
        return sum(isinstance(atom, Division) for atom in atoms(candidate))

    for monomial, coefficient in terms(index).items():
        for atom in monomial:
            if isinstance(atom, Division) and atom.is_remainder and atom.variables:
                scale = polynomial({tuple(a for a in monomial if a is not atom): coefficient})
                spelled = atom.dividend - atom.divisor * (atom.dividend // atom.divisor)
                candidate = index + scale * (spelled - of(atom))
                if divisions(candidate) < divisions(index) - 1:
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
    if isinstance(index, int):
        return index
    total: Index = 0
    for monomial, coefficient in index.terms.items():
        term: Index = coefficient
        for atom in monomial:
            if isinstance(atom, Division):
                parts = _divide(substitute(atom.dividend, values), substitute(atom.divisor, values))
                term *= parts[atom.is_remainder]
            else:
                term *= values[atom.text] if atom.text in values else of(atom)
        total += term
    return _recombine(total)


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
                term *= values[atom.text]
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
