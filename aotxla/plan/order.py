"""Orders the steps, so that few bytes are live and updates happen in place.

Steps keep the order of the program, with three exceptions. One that only prepares an operand for another, and
saves no memory by it, joins that step's task. A task that frees at least as much memory as it takes runs as
soon as it can. And an update waits for the other readers of its array, unless they wait for it: then it will
work on a copy. Between ranks, a permute starts as soon as it can, and finishes when nothing else is ready.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache

from aotxla.hlo.graph import Node
from aotxla.hlo.messages import StartPermute
from aotxla.hlo.patterns import finishes_permute
from aotxla.hlo.views import unreshaped
from aotxla.plan import lineage
from aotxla.plan.steps import Plan, Step
from aotxla.targets import cost


class _Rank(IntEnum):
    """Of the tasks that are ready, the first of the lowest rank runs."""

    SENDS = -1  # it starts a permute, or leads to one's start
    FREES_MEMORY = 0
    ORDINARY = 1
    MAY_COPY = 2  # the array that it updates is perhaps still to be read, through a reference
    WAITS = 3  # for another rank
    COPIES = 4


# What there is to gain by being an array's last reader: its bytes, or to escape that rank.
_Stake = tuple[Node, _Rank]


@dataclass(eq=False)
class _Task:
    position: int
    surplus: int  # the bytes that it would free now, less those that it takes
    steps: list[Step] = field(default_factory=list)  # from the last
    reads: set[_Stake] = field(default_factory=set)
    stakes: dict[_Stake, int] = field(default_factory=dict)  # with the bytes of each
    obstacles: Counter[_Rank] = field(default_factory=Counter)  # the stakes that others still read
    followers: set[_Task] = field(default_factory=set)
    unmet: int = 0
    urgency: _Rank | None = None  # of a message, whatever it does to memory

    def win(self, stake: _Stake) -> None:
        self.obstacles[stake[1]] -= 1
        self.surplus += self.stakes[stake]

    @property
    def rank(self) -> _Rank:
        least = _Rank.FREES_MEMORY if self.surplus >= 0 else _Rank.ORDINARY
        obstacles = [rank for rank, count in self.obstacles.items() if count]
        if self.urgency is not None and max(obstacles, default=least) <= _Rank.ORDINARY:
            return self.urgency
        return max([least, *obstacles])


def order_steps(plan: Plan) -> None:
    """The last step, which stands for the results, stays last."""
    plan.steps[:-1] = [step for task in _in_order(_Survey(plan).tasks()) for step in reversed(task.steps)]


def _in_order(tasks: list[_Task]) -> list[_Task]:
    readers: dict[_Stake, set[_Task]] = {stake: set() for task in tasks for stake in task.stakes}
    ready: list[tuple[_Rank, int, _Task]] = []

    def offer(task: _Task) -> None:
        if not task.unmet:
            heapq.heappush(ready, (task.rank, task.position, task))

    def review(stake: _Stake) -> None:
        if len(readers[stake]) == 1 and stake in (last := next(iter(readers[stake]))).stakes:
            last.win(stake)
            offer(last)

    for task in tasks:
        task.reads = {stake for stake in (*task.reads, *task.stakes) if stake in readers}
        task.obstacles.update(rank for _, rank in task.stakes)
        for stake in task.reads:
            readers[stake].add(task)
        offer(task)
    for stake in readers:
        review(stake)
    order: dict[_Task, None] = {}
    while ready:
        task = heapq.heappop(ready)[-1]
        if task not in order:  # a task is offered again whenever its rank may have fallen
            order[task] = None
            for stake in task.reads:
                readers[stake].remove(task)
                review(stake)
            for follower in task.followers:
                follower.unmet -= 1
                offer(follower)
    return list(order)


class _Survey:
    """What each step reads, takes and frees."""

    def __init__(self, plan: Plan) -> None:
        *self.steps, self.ending = plan.steps
        self.plan, self.aliases = plan, cache(lineage.aliases)
        self.producers = {x: step for step in self.steps for x in _outputs(step)}
        self.waits = any(finishes_permute(step.node) for step in self.steps)
        self.kept = set(self.arrays_read(self.ending))
        results, interface = [unreshaped(x) for x in plan.computation.results], plan.interface
        self.provided = {x for x, delivery in zip(results, interface.results) if delivery != "reference"}
        self.replaced = {
            results[n]: plan.computation.parameters[p]
            for n, p in (*interface.shared.items(), *interface.aliased.items())
        }
        stakes = (stake for step in self.steps for stake in self.ranks_at_stake(step))
        self.updated = {x for x, rank in stakes if rank > _Rank.ORDINARY}

    def tasks(self) -> list[_Task]:
        tasks: list[_Task] = []
        followers: dict[Step, set[_Task]] = defaultdict(set)
        for step in reversed(self.steps):
            taken = sum(self.bytes(x) for x in _outputs(step) if x not in self.provided)
            if len(followers[step]) == 1 and self.may_be_put_off(step, taken):
                [task] = followers[step]
                task.stakes |= {(x, _Rank.FREES_MEMORY): 0 for x in _outputs(step)}
            else:
                task = _Task(step.position, -max(taken, cost.REUSED_BYTES))
                tasks.append(task)
                task.followers, task.urgency = followers[step], _urgency(step, followers[step])
                for follower in task.followers:
                    follower.unmet += 1
            self.add(task, step)
            for x in step.needs:
                if x in self.producers:
                    followers[self.producers[x]].add(task)
        return tasks

    def add(self, task: _Task, step: Step) -> None:
        task.steps.append(step)
        task.stakes |= dict.fromkeys(self.ranks_at_stake(step), 0)
        task.reads.update((x, _Rank.COPIES) for x in step.needs)
        for x in self.arrays_read(step):
            task.reads.update((x, rank) for rank in (_Rank.FREES_MEMORY, _Rank.ORDINARY, _Rank.MAY_COPY))
            if x not in self.kept and self.bytes(x):
                task.stakes[x, _Rank.FREES_MEMORY] = self.bytes(x)

    def may_be_put_off(self, step: Step, taken: int) -> bool:
        read = set(self.arrays_read(step))
        is_kept = any(x in self.kept for x in _outputs(step))
        # A product's operand may be packed in several pieces, each smaller than what it reads.
        saves_nothing = step.node.opcode == "store" or taken >= sum(map(self.bytes, read))
        # An interior is there to run while a permute is under way, ahead of the updates of its borders.
        if self.waits and not self.updated.isdisjoint(step.outputs):
            return False
        is_large = step.kind == "fusion" and taken >= cost.REUSED_BYTES
        return is_large and saves_nothing and not is_kept and self.updated.isdisjoint(read)

    def bytes(self, node: Node) -> int:
        """Of a temporary."""
        step = self.producers.get(node)
        return (
            node.shape.bytes if step and step.kind != "reference" and node not in self.plan.registers else 0
        )

    def arrays_read(self, step: Step) -> Iterator[Node]:
        return (y for x in step.needs if x not in self.plan.registers for y in self.aliases(x))

    def ranks_at_stake(self, step: Step) -> Iterator[_Stake]:
        # Hurrying a result would keep it from being built where the value that it replaces is.
        yield from ((self.replaced[x], _Rank.ORDINARY) for x in step.outputs if x in self.replaced)
        for x in _overwritten(step):
            yield x, _Rank.COPIES
            yield from ((y, _Rank.MAY_COPY) for y in self.aliases(x) if y.opcode != "constant")


def _urgency(step: Step, followers: set[_Task]) -> _Rank | None:
    if finishes_permute(step.node):
        return _Rank.WAITS
    starts = step.node.opcode == "effect" and isinstance(step.node["action"], StartPermute)
    return _Rank.SENDS if starts or any(task.urgency is _Rank.SENDS for task in followers) else None


def _outputs(step: Step) -> list[Node]:
    return [*step.outputs, *step.side_outputs]


def _overwritten(step: Step) -> list[Node]:
    if step.node.opcode == "switch":
        lineages = (lineage.of_switch(step.node, n) for n in range(len(step.outputs)))
        operands = (unreshaped(step.node.operands[1 + n]) for x in lineages for n in x.overwritten)
        return [x for x in operands if not cost.fits_registers(x)]
    return [
        x for x in map(unreshaped, step.seeds.values()) if x in step.seed_reads and x.opcode != "constant"
    ]
