"""Which result may take each donated argument's place.

JAX pairs them by shape and order alone, which would put a filter's output where its state is.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import replace

from aotxla.frontends.model import Model, array_leaves


def pair_donations(model: Model, donated: Iterable[int]) -> Model:
    """Among leaves of one shape, those whose names end alike are paired first, and the rest in order."""
    entry, signature = model.module.entry, model.signature
    arguments, results = array_leaves(entry.parameters), array_leaves([entry.root])
    argument_names = signature.argument_names
    unpaired = {number: argument_names[number].split(".") for number in sorted(donated)}
    free = {number: name.split(".") for number, name in enumerate(signature.result_names)}
    donors: dict[int, int] = {}
    for likeness in range(max(map(len, unpaired.values()), default=-1), -1, -1):
        alike: dict[Hashable, list[int]] = defaultdict(list)
        for result, words in reversed(free.items()):
            alike[results[result], *words[::-1][:likeness]].append(result)
        for argument, words in list(unpaired.items()):
            if len(words) >= likeness and (found := alike[arguments[argument], *words[::-1][:likeness]]):
                donors[found[-1]] = argument
                del free[found.pop()], unpaired[argument]
    return replace(model, module=replace(model.module, aliases=tuple(sorted(donors.items()))))
