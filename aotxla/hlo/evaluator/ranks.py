"""Evaluates the messages between ranks, with a thread for each rank."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, Queue

import numpy as np

from aotxla.errors import Error
from aotxla.hlo import messages
from aotxla.hlo.evaluator import elementwise
from aotxla.hlo.evaluator.interpreter import evaluate
from aotxla.hlo.evaluator.values import Array, Value, give_up
from aotxla.hlo.graph import Computation, Node

_PATIENCE_SECONDS = 300


class _Rank:
    def __init__(self, number: int, mail: dict[tuple[int, ...], Queue[Array]]) -> None:
        self.number, self._mail = number, mail

    def send(self, target: int, x: Array) -> None:
        self._mail[self.number, target].put(x)

    def receive(self, source: int) -> Array:
        try:
            return self._mail[source, self.number].get(timeout=_PATIENCE_SECONDS)
        except Empty:
            raise Error(f"rank {self.number} waits for rank {source}, which sends nothing") from None


_local = threading.local()


def evaluate_on_ranks(entry: Computation, arguments: Sequence[Sequence[Value]]) -> list[Value]:
    """Takes each rank's arguments, and returns each rank's result. The collectives must be messages."""
    mail = {pair: Queue[Array]() for pair in itertools.product(range(len(arguments)), repeat=2)}

    def run(number: int) -> Value:
        _local.rank = _Rank(number, mail)
        return evaluate(entry, *arguments[number])

    with ThreadPoolExecutor(len(arguments)) as threads:
        return list(threads.map(run, range(len(arguments))))


def received(node: Node, *operands: Array) -> Array:
    if (rank := getattr(_local, "rank", None)) is None:
        give_up(node, "It needs several devices.")
    shape = node.shape.elements[1]
    zeros: Array = np.zeros(shape.dims, shape.type.dtype)
    match node["action"]:
        case messages.Rank():
            return np.asarray(rank.number, np.uint32)
        case messages.StartPermute(pairs):
            for target in (target for source, target in pairs if source == rank.number):
                rank.send(target, operands[0])
            return next((rank.receive(source) for source, target in pairs if target == rank.number), zeros)
        case messages.FinishPermute():
            return operands[1]
    kind, combiner = node["action"].kind, node["action"].combiner
    if not (group := next((group for group in node["action"].groups if rank.number in group), None)):
        return zeros
    for place, target in enumerate(group):
        rank.send(
            target, operands[0][place, ...] if kind in ("all-to-all", "reduce-scatter") else operands[0]
        )
    parts: list[Array] = [rank.receive(source) for source in group]
    if combiner:
        return functools.reduce(lambda *pair: elementwise.compute(combiner, pair, shape.type, {}), parts)
    return parts[0] if kind == "broadcast" else np.stack(parts)
