"""Evaluates HLO with NumPy: the reference for what every op means, and the folder of constants.

A value is an array, a tuple of values, or None for a token. Results may be views of the operands or of
constants, so nobody may write to them. To add an op, give `interpreter.rule` a function for it.
"""

from aotxla.hlo.evaluator import (  # noqa: F401
    contraction,
    control,
    indexing,
    internal,
    movement,
    random,
    reduction,
    routines,
)
from aotxla.hlo.evaluator.elementwise import evaluate_elementwise
from aotxla.hlo.evaluator.interpreter import evaluate, evaluate_node
from aotxla.hlo.evaluator.values import Unevaluable

__all__ = ["Unevaluable", "evaluate", "evaluate_elementwise", "evaluate_node"]
