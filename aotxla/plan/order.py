"""Orders the steps. They keep their order, except that an update waits for the other readers of its array."""

from __future__ import annotations

import heapq
from collections import Counter

from aotxla.hlo.graph import Node
from aotxla.hlo.views import unreshaped
from aotxla.plan.steps import Step


def schedule(steps: list[Step]) -> list[Step]:
    """The last step, which stands for the results, stays last."""
    *work, ending = steps
    if not any(map(_overwritten, work)):
        return steps
    producers = {x: step for step in work for x in (*step.outputs, *step.side_outputs)}
    followers: dict[Step, list[Step]] = {step: [] for step in work}
    unmet: Counter[Step] = Counter()
    readers: Counter[Node] = Counter()
    for step in work:
        readers.update(set(step.needs))
        for producer in {producers[x] for x in step.needs if x in producers}:
            followers[producer].append(step)
            unmet[step] += 1

    ready = [(step.position, step) for step in work if not unmet[step]]
    waiting: list[Step] = []
    order: list[Step] = []
    while ready or waiting:
        if ready:
            step = heapq.heappop(ready)[1]
            if any(readers[x] > 1 for x in _overwritten(step)):
                waiting.append(step)
                continue
        else:  # some reader depends on an update, which will therefore work on a copy
            step = waiting.pop(0)
        order.append(step)
        readers.subtract(set(step.needs))
        unmet.subtract(followers[step])
        freed = [other for other in waiting if all(readers[x] <= 1 for x in _overwritten(other))]
        waiting = [other for other in waiting if other not in freed]
        for other in freed + [other for other in followers[step] if not unmet[other]]:
            heapq.heappush(ready, (other.position, other))
    return [*order, ending]


def _overwritten(step: Step) -> list[Node]:
    if step.node.opcode == "switch":
        return [x for x in step.reads if x.size > 1]
    return [
        x for x in map(unreshaped, step.seeds.values()) if x in step.seed_reads and x.opcode != "constant"
    ]
