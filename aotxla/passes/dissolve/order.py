"""Orders terms so that few are spilled. C compilers allocate registers in the order that they are given."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from aotxla.hlo.internal import Term
from aotxla.targets import cost

Group = Sequence[int]
Needs = Mapping[int, set[int]]


def order(needs: Needs, rows: Mapping[int, Term], bundles: Mapping[int, Group]) -> list[Group]:
    """The terms follow the program, array by array, or else the stores, each with all that it needs."""
    computed = [x for x in needs if rows[x].operands]
    stores = [x for x in computed if rows[x].opcode == "store"]
    orders = (list(_Walk(needs, rows, bundles).of([*first, *needs])) for first in (computed, stores))
    return min(orders, key=lambda groups: _traffic(groups, needs))


def _traffic(groups: Iterable[Group], needs: Needs) -> int:
    """The spills and reloads, if the registers held the live terms that were used last."""
    numbers = [x for group in groups for x in group]
    last_readers = {x: number for number in numbers for x in needs[number]}
    held: OrderedDict[int, None] = OrderedDict()
    reloaded = []
    for number in numbers:
        for x in needs[number]:
            if held.pop(x, True):
                reloaded.append(x)
            if last_readers[x] != number:
                held[x] = None
        if number in last_readers:
            held[number] = None
        while len(held) > cost.LISTING_REGISTERS:
            held.popitem(last=False)
    return len(set(reloaded)) + len(reloaded)


class _Walk:
    def __init__(self, needs: Needs, rows: Mapping[int, Term], bundles: Mapping[int, Group]) -> None:
        self.needs, self.rows, self.bundles = needs, rows, bundles
        self.done: set[int] = set()
        self.readers: dict[int, dict[int, None]] = defaultdict(dict)  # those that are still to come
        for number, operands in needs.items():
            for x in operands:
                self.readers[x][number] = None

    def of(self, goals: Iterable[int]) -> Iterator[Group]:
        for goal in goals:
            pending = [goal]
            while pending:
                group = self.bundles.get(pending[-1], pending[-1:])
                if pending[-1] in self.done:
                    pending.pop()
                elif missing := [x for number in group for x in self.needs[number] if x not in self.done]:
                    pending += sorted(missing, key=lambda x: (bool(self.needs[x]), -x))
                else:
                    yield group
                    self.done.update(group)
                    for number in group:
                        pending += self._freeing(number)

    def _freeing(self, number: int) -> Iterator[int]:
        """What can follow a term at once, and is a store or the last reader of some other."""
        for x in self.needs[number]:
            del self.readers[x][number]
        for x in (*self.needs[number], number):
            is_last = len(self.readers[x]) == 1 and self.rows[x].opcode != "constant"
            for reader in self.readers[x] if is_last or x == number else ():
                is_ready = all(y in self.done or not self.rows[y].operands for y in self.needs[reader])
                if (
                    is_ready
                    and reader not in self.bundles
                    and (is_last or self.rows[reader].opcode == "store")
                ):
                    yield reader
