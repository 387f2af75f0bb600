"""Finds everything in a module that cannot be compiled, so that one message lists it all."""

from __future__ import annotations

from aotxla.errors import Error
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.limits import MAX_COMBINER_DEPTH
from aotxla.hlo.ops import JIT_TARGET, PYTHON_CALLBACK_TARGETS
from aotxla.hlo.origin import describe
from aotxla.hlo.ranks import Ranks
from aotxla.passes.expand import collectives, composite, linalg
from aotxla.passes.prepare import custom_calls

_LISTED = 20
_CONTROL_FLOW = ("call", "conditional", "fusion", "scan", "while")
_EXPANDED = frozenset({"TopK", *composite.ELEMENTWISE_TARGETS})  # besides the targets of linear algebra
_SHARD_TARGETS = ("FullToShardShape", "GlobalToLocalShape", "LocalToGlobalShape", "ShardToFullShape")
_ACCELERATOR_TARGETS = ("LuDecomposition", "__cu", "__gpu", "cu", "hip", "tpu_", "triton_")


def refuse_uncompilable(module: Module, bindings: custom_calls.Bindings) -> None:
    messages = [
        describe(node.origin, *refusal.split("\n", 1))
        for computation in module.computations()
        for node in computation.nodes
        if (refusal := _refusal(node, bindings, module.ranks))
    ]
    messages += _nested_combiners(module) + _unlike_calls(module, bindings)
    if len(messages) > _LISTED:
        messages[_LISTED:] = [f"and {len(messages) - _LISTED} more"]
    if messages:
        raise Error("\n".join(messages))


def _nested_combiners(module: Module) -> list[str]:
    depths: dict[Computation, int] = {}
    for computation in module.computations():
        depths[computation] = 0
        for node in computation.nodes:
            for callee in node.callees():
                depth = depths[callee] + (node.opcode not in _CONTROL_FLOW)
                if depth > MAX_COMBINER_DEPTH:
                    cause = f"%{node.name} has combiners inside combiners"
                    remedy = f"the limit is {MAX_COMBINER_DEPTH} levels; write the outer ones as loops"
                    return [describe(node.origin, cause, remedy)]
                depths[computation] = max(depths[computation], depth)
    return []


def _unlike_calls(module: Module, bindings: custom_calls.Bindings) -> list[str]:
    """Calls that mean different things, but would look the same to the C function that they share."""
    messages, first_calls = [], dict[str, Node]()
    for computation in module.computations():
        for node in computation.nodes:
            if node.opcode == "custom-call" and (symbol := bindings.get(node["custom_call_target"])):
                first = first_calls.setdefault(symbol, node)
                own, firsts = custom_calls.untold(node), custom_calls.untold(first)
                if differing := [what for what in own if own[what] != firsts[what]]:
                    cause = f"%{node.name} and %{first.name} call {symbol} with different {differing[0]}"
                    remedy = (
                        "the C function is not told them, so pass what varies as an operand, "
                        "or give each kind of call a target and a function of its own"
                    )
                    messages.append(describe(node.origin, cause, remedy))
    return messages


def _refusal(node: Node, bindings: custom_calls.Bindings, ranks: Ranks) -> str | None:
    if node.opcode != "custom-call":
        return collectives.refusal(node, ranks)
    target = node["custom_call_target"]
    if custom_calls.is_identity(node) or custom_calls.is_inert(node) or custom_calls.action(node, bindings):
        return None
    if target in _EXPANDED or custom_calls.size_call(node) or linalg.handles(target):
        return None
    if target == "shape_assertion" or target.startswith("stablehlo.dynamic_"):
        return f"%{node.name} needs a size that is not known\npin each symbolic size, as in --dim batch=8"
    if target.endswith(_SHARD_TARGETS):
        return (
            f"%{node.name} moves an array between its whole and its shards on several devices\n"
            f"{collectives.REMEDY}"
        )
    if target == JIT_TARGET:
        return (
            f"%{node.name} calls an aotxla.jit function, whose code is not in the module\n"
            "compile the JAX function itself, or its jax.export"
        )
    if target in PYTHON_CALLBACK_TARGETS:
        return (
            f"%{node.name} is a Python callback, and the text does not say which\n"
            "compile the JAX function itself, or write the file with `aotxla export`"
        )
    remedy = f"bind it to a C function with custom_calls={{{target!r}: 'symbol'}} or --custom-call"
    if target.startswith(_ACCELERATOR_TARGETS):
        remedy = f"if the module was lowered for a GPU or TPU, lower it for the CPU; or else {remedy}"
    return f"%{node.name} calls {target!r}, which has no C implementation\n{remedy}"
