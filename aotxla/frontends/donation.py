"""Which result may take each donated argument's place.

JAX pairs them by shape and order alone, which would put a filter's output where its state is.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import replace

from aotxla.frontends.model import Model, array_leaves


def pair_donations(model: Model, donated: Iterable[int]) -> Model:
    """Among leaves of one shape, those whose names end alike are paired first, and the rest in order."""
    entry, signature = model.module.entry, model.signature
    arguments, results = array_leaves(entry.parameters), array_leaves([entry.root])
    argument_names, result_names = signature.argument_names, signature.result_names
    candidates = [
        (-_likeness(argument_names[argument], result_names[result]), argument, result)
        for argument in donated
        for result, shape in enumerate(results)
        if shape == arguments[argument]
    ]
    donors: dict[int, int] = {}
    taken: set[int] = set()
    for _, argument, result in sorted(candidates):
        if result not in donors and argument not in taken:
            donors[result] = argument
            taken.add(argument)
    return replace(model, module=replace(model.module, aliases=tuple(sorted(donors.items()))))


def _likeness(first: str, second: str) -> int:
    pairs = zip(reversed(first.split(".")), reversed(second.split(".")))
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))
