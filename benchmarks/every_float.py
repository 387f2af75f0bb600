"""Prints the worst error of each f32 function of one argument over every bit pattern, in ULP.

The reference is the same function in f64, which `benchmarks.accuracy` checks against wider arithmetic. Past
2^24 a sine, cosine or tangent is libm's, and is left to that script's samples.
"""

from __future__ import annotations

import numpy as np

import aotxla
from benchmarks.accuracy import UNARY

_BLOCK = 1 << 23  # one exponent
_LIBM_EXPONENTS = range(127 + 24, 255)

# As in `accuracy.ulp_errors`, a wrong NaN or sign is an infinite error, and infinity is the next float up.
_MODULE = """
larger {{ a = f64[] parameter(0)  b = f64[] parameter(1)  c = maximum(a, b) }}
ENTRY worst {{
  first = u32[] parameter(0)
  counter = u32[{n}] iota(), iota_dimension=0
  x = f32[{n}] bitcast-convert(add(counter, u32[{n}] broadcast(first)))
  beyond = f64[] constant(3.402823669209385e38)
  got = clamp(negate(beyond), f64[{n}] convert({opcode}(x)), beyond)
  exact = clamp(negate(beyond), {opcode}(f64[{n}] convert(x)), beyond)
  size = clamp(f64[] constant(1.1754943508222875e-38), abs(exact), f64[] constant(3.4e38))
  exponent = and(s64[{n}] bitcast-convert(size), s64[{n}] broadcast(s64[] constant(9218868437227405312)))
  places = multiply(abs(subtract(got, exact)), f64[{n}] broadcast(f64[] constant(8388608)))
  error = divide(places, f64[{n}] bitcast-convert(exponent))
  zero = s64[{n}] broadcast(s64[] constant(0))
  signs = xor(s64[{n}] bitcast-convert(got), s64[{n}] bitcast-convert(exact))
  signs_differ = compare(signs, zero), direction=LT
  got_nan = compare(got, got), direction=NE
  exact_nan = compare(exact, exact), direction=NE
  charged = select(or(signs_differ, or(got_nan, exact_nan)), f64[{n}] broadcast(f64[] constant(inf)), error)
  errors = select(and(got_nan, exact_nan), f64[{n}] convert(zero), charged)
  ROOT worst = reduce(errors, f64[] constant(0)), dimensions={{0}}, to_apply=larger
}}"""


def worst_error(opcode: str) -> float:
    worst = aotxla.compile(_MODULE.format(opcode=opcode, n=_BLOCK))
    skipped = _LIBM_EXPONENTS if opcode in ("sine", "cosine", "tan") else ()
    return max(float(worst(np.uint32(n * _BLOCK))) for n in range(512) if n % 256 not in skipped)


if __name__ == "__main__":
    print("| Opcode | f32 ULP |\n| --- | --: |")
    for opcode in UNARY:
        print(f"| {opcode} | {worst_error(opcode):.2f} |", flush=True)
