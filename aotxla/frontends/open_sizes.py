"""Makes a StableHLO module with symbolic sizes static at their upper bounds, and keeps what they really are.

jaxlib refines the module as if each size were pinned to its bound. Before that, every size is computed twice:
once for the shapes, which become constants, and once from custom calls that it cannot see through. An op that
takes sizes as operands is then followed by a call that has the real ones. `passes/prepare/bounded_jax.py`
says what those calls mean.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from jax.extend.mlir import ir
from jax.extend.mlir.dialects import stablehlo

from aotxla.hlo.ops import SIZE_TARGET_PREFIX

_HELD = "aotxla.call"  # marks a barrier that stands for a custom call, since refinement finds its type

# For each op, the first operand that only sizes follow.
_FIRST_SIZE_OPERAND = {
    "dynamic_broadcast_in_dim": 1, "dynamic_conv": 2, "dynamic_gather": 2, "dynamic_iota": 0,
    "dynamic_pad": 2, "dynamic_reshape": 1, "real_dynamic_slice": 1,
    "dynamic_approx_top_k": -1, "dynamic_reduce_window": -5, "dynamic_rng_bit_generator": -1,
    "dynamic_top_k": -1,
}  # fmt: skip
_GATHER_ATTRIBUTES = (
    "collapsed_slice_dims", "index_vector_dim", "offset_dims", "operand_batching_dims", "start_index_map",
    "start_indices_batching_dims",
)  # fmt: skip


def keep_sizes(
    functions: Mapping[str, Any], shapes: Mapping[Any, str], bounds: Mapping[str, tuple[int, int]]
) -> None:
    """`shapes` has main's arguments that are sizes, as "batch", or that have them, as "batch, 4"."""
    main = functions["main"]
    _inline_calls(main, functions)
    twins = _Twins()
    for argument, shape in shapes.items():
        config, is_array = {"shape": shape, "bounds": bounds}, argument.type.rank > 0
        with ir.InsertionPoint.at_block_begin(argument.owner):
            if is_array:
                _call("argument", [argument], [], config, is_kept=True)
            else:
                twins.hide(argument, _call("value", [], [argument.type], config))
    for op in list(_walk(main)):
        twins.visit(op)


def release_calls(main: Any) -> None:
    """Turns the barriers into the calls that they stand for, now that they have static types."""
    for op in list(_walk(main)):
        if _HELD in op.attributes:
            name, config = json.loads(op.attributes[_HELD].value)
            with ir.InsertionPoint(op), op.location:
                call = _call(name, list(op.operands), [op.results[0].type], config)
            op.results[0].replace_all_uses_with(call.result)
            op.erase()


def _walk(parent: Any) -> Iterator[Any]:
    for op in [op.operation for region in parent.regions for block in region for op in block]:
        yield from _walk(op)
        yield op


def _inline_calls(parent: Any, functions: Mapping[str, Any]) -> None:
    for op in list(_walk(parent)):
        is_own_composite = op.name == "stablehlo.composite" and not op.attributes["name"].value.startswith(
            "chlo."
        )
        if op.name == "func.call" or is_own_composite:
            original = functions[op.attributes["decomposition" if is_own_composite else "callee"].value]
            _inline_calls(original, functions)
            callee = original.operation.clone(ip=False)
            block = callee.regions[0].blocks[0]
            for parameter, operand in zip(block.arguments, op.operands):
                parameter.replace_all_uses_with(operand)
            *body, end = block
            for inner in body:
                inner.move_before(op)
            for result, value in zip(op.results, end.operands):
                result.replace_all_uses_with(value)
            op.erase()
            callee.erase()


def _call(
    name: str, operands: Sequence[Any], types: Sequence[Any], config: Any, is_kept: bool = False
) -> Any:
    attributes: dict[str, Any] = {
        "call_target_name": ir.StringAttr.get(SIZE_TARGET_PREFIX + name),
        "backend_config": ir.StringAttr.get(json.dumps(config)),
        "has_side_effect": ir.BoolAttr.get(is_kept),
    }
    return ir.Operation.create("stablehlo.custom_call", list(types), list(operands), attributes)


def _hold(name: str, operands: Sequence[Any], config: Any) -> Any:
    attributes: dict[str, Any] = {_HELD: ir.StringAttr.get(json.dumps([name, config]))}
    types = [x.type for x in operands]
    return ir.Operation.create("stablehlo.optimization_barrier", types, list(operands), attributes)


def _attributes(op: Any, name: str) -> dict[str, Any]:
    """Those that the op at the bounds may not keep, since it may be simplified to nothing."""
    if name == "dynamic_iota":
        return {"iota_dimension": op.attributes["iota_dimension"].value}
    if name == "dynamic_broadcast_in_dim":
        return {"broadcast_dimensions": list(op.attributes["broadcast_dimensions"])}
    if name == "dynamic_gather":
        numbers = stablehlo.GatherDimensionNumbers(op.attributes["dimension_numbers"])
        return {key: getattr(numbers, key) for key in _GATHER_ATTRIBUTES}
    return {}


class _Twins:
    """Gives each op that takes sizes a copy of their computation, which refinement may fold."""

    def __init__(self) -> None:
        self._twins: dict[Any, Any] = {}

    def hide(self, size: Any, call: Any) -> None:
        size.replace_all_uses_with(call.result)
        self._twins[call.result] = size

    def visit(self, op: Any) -> None:
        name = op.attributes["call_target_name"].value if op.name == "stablehlo.custom_call" else op.name
        name = name.removeprefix("stablehlo.")
        if name == "get_dimension_size":
            with ir.InsertionPoint.after(op), op.location:
                call = _call("dimension", op.operands, [op.result.type], op.attributes["dimension"].value)
            self.hide(op.result, call)
        elif name == "shape_assertion":
            with ir.InsertionPoint(op), op.location:
                message = re.split(", but found|[.] +Using the", op.attributes["error_message"].value)[0]
                _call("check", op.operands[:1], [], {"messages": message}, is_kept=True)
            self._use_twins(op, range(len(op.operands)))
        elif "indices_of_shape_operands" in op.attributes:
            self._use_twins(op, ir.DenseIntElementsAttr(op.attributes["indices_of_shape_operands"]))
        elif name in _FIRST_SIZE_OPERAND:
            self._follow(op, name)

    def _follow(self, op: Any, name: str) -> None:
        real = list(op.operands)
        for default in ("backend_config", "has_side_effect"):  # with which refinement does not know a call
            if default in op.attributes:
                del op.attributes[default]
        if name == "real_dynamic_slice":  # its start may be data, and only its length decides its shape
            with ir.InsertionPoint(op), op.location:
                real[2] = _length(*real[1:3])
                op.operands[1] = _subtract(real[3], real[3])
                op.operands[2] = real[2]
        self._use_twins(op, range(len(real))[_FIRST_SIZE_OPERAND[name] :])
        for result in op.results:
            uses = [(use.owner, use.operand_number) for use in result.uses]
            with ir.InsertionPoint.after(op), op.location:
                held = _hold(name, [result, *real], _attributes(op, name))
            for user, number in uses:
                user.operands[number] = held.results[0]

    def _use_twins(self, op: Any, numbers: Any) -> None:
        for number in numbers:
            op.operands[number] = self._twin(op.operands[number])

    def _twin(self, value: Any) -> Any:
        if value not in self._twins:
            op = value.owner
            if isinstance(op, ir.Block) or not op.operands:
                return value
            copy = op.operation.clone(ip=ir.InsertionPoint(op))
            self._use_twins(copy.operation, range(len(op.operands)))
            self._twins.update(zip(op.results, copy.results))
        return self._twins[value]


def _subtract(a: Any, b: Any) -> Any:
    return ir.Operation.create("stablehlo.subtract", [a.type], [a, b]).result


def _length(start: Any, limit: Any) -> Any:
    op = limit.owner
    is_sum = not isinstance(op, ir.Block) and op.operation.name == "stablehlo.add" and op.operands[0] == start
    return op.operands[1] if is_sum else _subtract(limit, start)
