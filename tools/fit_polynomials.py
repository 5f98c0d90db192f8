"""Derive the coefficients of aakaar's elementary functions, and print them as Python.

Each fit minimizes the worst relative error of the function that the polynomial is a part of.
Those that are evaluated in float64 may instead interpolate in mpmath, which comes with PyTorch.
"""

import math

import mpmath
import numpy as np

POINTS = 2000  # even, so that none falls on the middle of an interval, where some targets are 0/0
ROUNDS = 500


def points(low, high):
    """Chebyshev nodes, which crowd at the ends as the error's extremes do."""
    angles = np.pi * (np.arange(POINTS) + 0.5) / POINTS
    return (low + high) / 2 - (high - low) / 2 * np.cos(angles)


def minimax(basis, wanted):
    """Lawson's iteration: least squares, with ever more emphasis where the error is largest."""
    scale = np.abs(basis).max(axis=0)
    emphasis = np.ones(len(wanted))
    for _ in range(ROUNDS):
        root = np.sqrt(emphasis)
        solution = np.linalg.lstsq(basis / scale * root[:, None], wanted * root)[0] / scale
        emphasis *= np.abs(basis @ solution - wanted)
        emphasis /= emphasis.max()
    return solution


def fit(name, x, wanted, weight, terms, dtype=np.float32):
    """Print P, lowest power first, such that `weight * (P(x) - wanted)` is least at its worst."""
    basis = np.vander(x, terms, increasing=True) * weight[:, None]
    left = wanted * weight
    coefficients = []
    for power in range(terms):  # one at a time, so that the later ones make up for its rounding
        coefficients.append(dtype(minimax(basis[:, power:], left)[0]))
        left = left - basis[:, power] * coefficients[-1]
    print(f"_{name} = ({', '.join(map(str, coefficients))})  # error {np.abs(left).max():.1e}")


def interpolate(name, function, low, high, terms):
    """Print the polynomial, lowest power first, that meets `function` at Chebyshev's nodes."""
    with mpmath.workdps(40):
        coefficients, error = mpmath.chebyfit(function, [low, high], terms, error=True)
    print(f"_{name} = {tuple(map(float, reversed(coefficients)))}  # error {float(error):.1e}")


def scaled_erfc(t):
    """exp(x**2) erfc(x), where t = (x - 3) / (x + 3)."""
    x = 3 * (1 + t) / (1 - t)
    return mpmath.exp(x * x) * mpmath.erfc(x)


def erfinv_over_x(v):
    """Where v = sqrt(4 - log(1 - x**2)) - 3.25."""
    x = mpmath.sqrt(-mpmath.expm1(4 - (v + 3.25) ** 2))
    return mpmath.erfinv(x) / x if x else mpmath.sqrt(mpmath.pi) / 2


def main():
    r = points(-0.3466, 0.3466)  # ln(2) / 2
    fit("EXP", r, np.expm1(r) / r, r / np.exp(r), 5)

    r = points(0, 0.1733)  # ln(2) / 4
    fit("COTH", r**2, (r / np.tanh(r) - 1) / r**2, r**2, 2)

    x = points(0, 4)
    erf, erfc = np.vectorize(math.erf)(x), np.vectorize(math.erfc)(x)
    gap = erfc * (1 + erf)  # 1 - erf**2, which is also d log(erf) / d log(w)
    w = erf / np.sqrt(gap)
    strictness = 1 + 2 * gap  # rounding costs most at small x, which leaves less for the fit
    fit("ERF", x**2, w / x - 1, strictness * gap * x / w, 10)

    r = points(0, 1.59)  # pi / 2, and a margin for a quotient that was rounded the wrong way
    fit("SIN", r**2, (np.sin(r) - r) / r**3, r**3 / np.sin(r), 4)

    s = points(0, 0.1716)  # (sqrt(2) - 1) / (sqrt(2) + 1)
    log = 2 * np.arctanh(s)
    fit("LOG", s**2, (log - 2 * s) / s**3, s**3 / log, 3)
    fit("LOG2", s**2, log / math.log(2) / s, s * math.log(2) / log, 5, np.float64)

    r = points(-0.5, 0.5)
    fit("EXP2", r, np.expm1(r * math.log(2)) / r, r / np.exp2(r), 6, np.float64)

    interpolate("SCALED_ERFC", scaled_erfc, -0.5, 1 / 3, 15)  # x from 1 to 6
    interpolate("ERFC", lambda t: scaled_erfc(t) * 6 / (1 - t), -1, 0.542, 10)  # times x + 3
    interpolate("ERFINV", erfinv_over_x, -1.25, 1.22, 17)  # as far as a float32 below 1 goes


if __name__ == "__main__":
    main()
