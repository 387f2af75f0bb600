"""Derives the constants of the real functions and writes them to templates/elemental/coefficients.j2.

Each approximation minimises the largest relative error of the function that it is part of, by Remez's
exchange algorithm on a fine grid. Run it after changing one; it needs mpmath and takes a few seconds.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mpmath as mp

mp.mp.dps = 60

Real = Any  # mpmath's numbers have no type annotations
Function = Callable[[Real], Real]

GRID_POINTS = 400
MANTISSA_BITS = {"f32": 24, "f64": 53}
TRIGONOMETRIC_LIMIT_BITS = {"f32": 17, "f64": 24}
STIRLING_START = 8  # from here on, lgamma and digamma take their asymptotic forms
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)


@dataclass(frozen=True)
class Fit:
    """P(x) / (1 + x Q(x)) is to approach `target`. An error of e in it is one of e * weight in the result."""

    target: Function
    weight: Function
    low: Real
    high: Real
    terms: int
    denominator_terms: int = 0


def horner(coefficients: list[Real], x: Real) -> Real:
    return mp.polyval(coefficients[::-1], x) if coefficients else 0


def level(fit: Fit, reference: list[tuple[Real, Real, Real]]) -> tuple[list[Real], list[Real]]:
    """The P and Q whose errors at the reference points are equal in size and alternate in sign."""
    denominator: list[Real] = []
    for _ in range(6 if fit.denominator_terms else 1):  # the error term uses the last round's Q
        rows = []
        for i, (x, y, weight) in enumerate(reference):
            row = [x**k for k in range(fit.terms)]
            row += [-y * x ** (k + 1) for k in range(fit.denominator_terms)]
            rows.append([*row, (-1) ** i * (1 + x * horner(denominator, x)) / weight])
        solution = list(mp.lu_solve(rows, [y for _, y, _ in reference]))
        denominator = solution[fit.terms : -1]
    return solution[: fit.terms], denominator


def alternating_peaks(errors: list[Real], count: int) -> list[int]:
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    peaks = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(fit: Fit) -> tuple[list[Real], list[Real], Real]:
    """The best P and Q, and their largest weighted error."""
    # Chebyshev's points leave out the ends and the middle, where the targets are 0 / 0.
    middle, radius = mp.mpf(fit.high + fit.low) / 2, mp.mpf(fit.high - fit.low) / 2
    xs = [middle - radius * mp.cospi(mp.mpf(2 * i + 1) / (2 * GRID_POINTS)) for i in range(GRID_POINTS)]
    grid = [(x, fit.target(x), abs(fit.weight(x))) for x in xs]
    count = fit.terms + fit.denominator_terms + 1
    chosen = [(4 * i + 3) * GRID_POINTS // (4 * count + 1) for i in range(count)]
    for _ in range(40):
        p, q = level(fit, [grid[i] for i in chosen])
        errors = [(horner(p, x) / (1 + x * horner(q, x)) - y) * weight for x, y, weight in grid]
        previous, chosen = chosen, alternating_peaks(errors, count)
        if chosen == previous:
            return p, q, max(map(abs, errors))
    raise ArithmeticError("the exchange does not settle")


def of_root(function: Function) -> Function:
    """An even function of x, as a function of z = x^2."""
    return lambda z: function(mp.sqrt(z))


def odd_fit(function: Function, high: Real, terms: int) -> Fit:
    """function(x) = x + x^3 P(x^2)"""
    target = of_root(lambda x: (function(x) - x) / x**3)
    return Fit(target, of_root(lambda x: x**3 / function(x)), 0, high**2, terms)


def exp_fit(relative_to: Function, terms: int) -> Fit:
    """exp(r) = 1 + r + r^2 P(r)"""
    high = mp.ln2 / 2
    return Fit(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / relative_to(r), -high, high, terms)


def exp2_fit(terms: int) -> Fit:
    """2^r = 1 + r P(r)"""
    return Fit(lambda r: (2**r - 1) / r, lambda r: r / 2**r, -0.5, 0.5, terms)


def even_fit(function: Function, high: Real, terms: int) -> Fit:
    """function(x) = 1 + x^2 P(x^2)"""
    target = of_root(lambda x: (function(x) - 1) / x**2)
    return Fit(target, of_root(lambda x: x**2 / function(x)), 0, high**2, terms)


def log_fit(known_terms: int, terms: int) -> Fit:
    """log((1 + s) / (1 - s)) is the first terms of 2 s + 2 s^3 / 3 + .., plus the next power times P(s^2)."""
    power = 2 * known_terms + 1

    def target(s: Real) -> Real:
        return 2 * (mp.atanh(s) - sum(s**k / k for k in range(1, power, 2))) / s**power

    high = (mp.sqrt(2) - 1) / (mp.sqrt(2) + 1)
    return Fit(of_root(target), of_root(lambda s: s**power / (2 * mp.atanh(s))), 0, high**2, terms)


def erf_fit(high: Real, terms: int, denominator_terms: int) -> Fit:
    """erf(x) = 1 - exp(-x - x P(x) / (1 + x Q(x)))"""

    def target(x: Real) -> Real:
        return -mp.log(mp.erfc(x)) / x - 1

    return Fit(target, lambda x: x * mp.erfc(x) / mp.erf(x), 0, high, terms, denominator_terms)


def relative_fit(function: Function, high: Real, terms: int, denominator_terms: int) -> Fit:
    return Fit(function, lambda x: 1 / function(x), 0, high, terms, denominator_terms)


def lgamma_fit(terms: int, denominator_terms: int) -> Fit:
    """lgamma(x) = (x - 1) (x - 2) P(t) / (1 + t Q(t)), for t = x - 1/2"""

    def target(t: Real) -> Real:
        return mp.loggamma(t + 0.5) / ((t - 0.5) * (t - 1.5))

    return relative_fit(target, STIRLING_START - 0.5, terms, denominator_terms)


def digamma_fit(terms: int, denominator_terms: int) -> Fit:
    """digamma(x) = (x - root) / x * P(x) / (1 + x Q(x))"""
    return relative_fit(
        lambda x: x * mp.digamma(x) / (x - DIGAMMA_ROOT), STIRLING_START, terms, denominator_terms
    )


def stirling_fit(function: Function, leading: Function, power: int, terms: int) -> Fit:
    """function(x) = leading(x) + w^power P(w^2), for w = 1 / x"""
    target = of_root(lambda w: (function(1 / w) - leading(1 / w)) / w**power)
    return Fit(target, of_root(lambda w: w**power / function(1 / w)), 0, STIRLING_START**-2, terms)


def stirling(x: Real) -> Real:
    return (x - 0.5) * mp.log(x) - x + mp.log(2 * mp.pi) / 2


def fits(type: str) -> dict[str, Fit]:
    def pick(single: Any, double: Any) -> Any:
        return single if type == "f32" else double

    quarter_turn = 0.8  # a little over pi / 4: a large argument's quadrant is found inexactly
    return {
        "exp": exp_fit(mp.exp, pick(4, 10)),
        "expm1": exp_fit(mp.expm1, pick(5, 10)),
        "exp2": exp2_fit(pick(5, 11)),
        "sinh": odd_fit(mp.sinh, mp.ln2 / 2, pick(2, 5)),
        "cosh": even_fit(mp.cosh, mp.ln2 / 2, pick(3, 5)),
        "tanh": odd_fit(mp.tanh, mp.ln2 / 4, pick(2, 6)),
        "erf": erf_fit(pick(4, 6), pick(4, 9), pick(3, 7)),
        "log": log_fit(1, pick(3, 7)),
        "sin": odd_fit(mp.sin, quarter_turn, pick(3, 6)),
        "cos": even_fit(mp.cos, quarter_turn, pick(4, 7)),
        "asin": odd_fit(mp.asin, 0.5, pick(5, 12)),
        "atan": odd_fit(mp.atan, 1, pick(8, 19)),
        "lgamma": lgamma_fit(pick(6, 11), pick(5, 11)),
        "lgamma_far": stirling_fit(mp.loggamma, stirling, 1, pick(2, 5)),
        "digamma": digamma_fit(pick(5, 9), pick(5, 9)),
        "digamma_far": stirling_fit(mp.digamma, lambda x: mp.log(x) - 0.5 / x, 2, pick(2, 5)),
        "sinpi": odd_fit(lambda x: mp.sinpi(x) / mp.pi, 0.5, pick(4, 8)),
        # pow needs more digits than its type has: f32 works in f64, and f64 in pairs.
        **pick({}, {"single_pow_log": log_fit(1, 4), "single_pow_exp2": exp2_fit(7)}),
        **pick({}, {"double_pow_log": log_fit(2, 7)}),
    }


def rounded(value: Real, bits: int) -> float:
    with mp.workprec(bits):
        return float(+value)


def pieces(value: Real, widths: list[int]) -> list[float]:
    """Floats of so many bits each, whose sum is `value` to all of those bits together."""
    result: list[float] = []
    for bits in widths:
        result.append(rounded(value - mp.fsum(result), bits))
    return result


def constants(type: str) -> Iterator[tuple[str, Any, str]]:
    """Each name, value and remark."""
    bits, limit_bits = MANTISSA_BITS[type], TRIGONOMETRIC_LIMIT_BITS[type]
    short = 53 - limit_bits  # a product with any number of quadrants is then exact in f64
    yield "trigonometric_limit", 2**limit_bits, ""
    yield "half_pi", pieces(mp.pi / 2, [bits] * 3), "for exact products by FMA"
    yield "half_pi_unfused", pieces(mp.pi / 2, [short] * (1 if type == "f32" else 3) + [53]), "in f64"
    yield "ln2", pieces(mp.ln2, [bits - 12, bits]), "a product of the first with an exponent is exact"
    yield "two_thirds", pieces(mp.mpf(2) / 3, [bits, bits]), ""
    yield "stirling_start", STIRLING_START, ""
    yield "stirling_constant", rounded((mp.log(2 * mp.pi) - 1) / 2, bits), ""
    yield "digamma_root", pieces(DIGAMMA_ROOT, [bits, bits]), ""
    for name, fit in fits(type).items():
        p, q, error = remez(fit)
        yield name, [rounded(c, bits) for c in p], f"relative error {float(error):.1e}"
        if q:
            yield f"{name}_denominator", [1.0, *(rounded(c, bits) for c in q)], ""


def main() -> None:
    lines = ["{# Written by derive_coefficients.py. Polynomials start at their constant term. #}"]
    lines.append("{% set COEFFICIENTS = {")
    for type in MANTISSA_BITS:
        lines.append(f'  "{type}": {{')
        for name, value, remark in constants(type):
            print(type, name, remark)
            lines += textwrap.wrap(
                f'"{name}": {value},', 110, initial_indent=" " * 4, subsequent_indent=" " * 8
            )
        lines.append("  },")
    lines.append("} %}\n")
    (Path(__file__).parents[1] / "templates/elemental/coefficients.j2").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
