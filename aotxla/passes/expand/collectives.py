"""Collectives without MPI. The model is then one device, so each either moves nothing or has no meaning."""

from __future__ import annotations

from aotxla.hlo import build
from aotxla.hlo.graph import Node
from aotxla.hlo.ranks import Ranks
from aotxla.passes.rewrite import Rules

RULES = Rules()
REMEDY = "compile it with mpi=True or --mpi, or lower it for one device with vmap in place of shard_map"

_GROUPED = (
    "all-gather",
    "all-reduce",
    "all-to-all",
    "collective-broadcast",
    "collective-reduce",
    "reduce-scatter",
)
_TRANSFERS = ("infeed", "outfeed", "recv", "recv-done", "send", "send-done")


def refusal(node: Node, ranks: Ranks) -> str | None:
    """Why an instruction cannot run on one device, then on a second line the remedy."""
    if node.opcode in _TRANSFERS:
        return (
            f"{node.opcode} exchanges data with a host or another device\n"
            "pass the data as an argument or a result, or through a custom call"
        )
    if _needs_other_devices(node, ranks):
        return f"{node.opcode} is a collective over several devices\n{REMEDY}"
    if {"replica-id": ranks.replicas, "partition-id": ranks.partitions}.get(node.opcode, 1) > 1:
        return f"{node.opcode} tells apart the module's several devices\n{REMEDY}"
    return None


def _needs_other_devices(node: Node, ranks: Ranks) -> bool:
    if node.opcode in _GROUPED:
        if len(ranks.of_ids(node.attributes, ((0,),))[0]) > 1:  # an id stands for all its partitions
            return True
        # With no groups listed, only a change of shape shows that there are others.
        changes_shape = [*node.shape.leaves()] != [leaf for x in node.operands for leaf in x.shape.leaves()]
        return changes_shape or any(len(group) > 1 for group in node["replica_groups"])
    if node.opcode == "collective-permute":
        return any(source != target for source, target in node["source_target_pairs"])
    return node.opcode == "ragged-all-to-all"


@RULES(*_GROUPED)
def keep_operands(node: Node) -> Node:
    return build.tuple_of(node.operands) if node.shape.is_tuple else node.operands[0]


@RULES("collective-permute")
def permute_with_itself(node: Node) -> Node:
    """A device that nothing is sent to gets zeros."""
    is_sent = (0, 0) in node["source_target_pairs"]
    results = [x if is_sent else build.full(x.dims, 0, x.type) for x in node.operands]
    return build.tuple_of(results) if node.shape.is_tuple else results[0]


@RULES("partition-id", "replica-id")
def first_device(node: Node) -> Node:
    return build.constant(0, node.type)
