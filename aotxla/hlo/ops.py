"""The op table: what each opcode of HLO text takes. `inference` has the shapes that they give."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from aotxla.hlo.types import Kind

REQUIRED: Any = object()  # in place of an attribute's default

INTEGER: tuple[Kind, ...] = ("signed", "unsigned")
BITS: tuple[Kind, ...] = ("pred", *INTEGER)
FLOAT: tuple[Kind, ...] = ("float",)
INEXACT: tuple[Kind, ...] = ("float", "complex")
REAL: tuple[Kind, ...] = (*INTEGER, "float")
NUMERIC: tuple[Kind, ...] = (*REAL, "complex")
VALUES: tuple[Kind, ...] = ("pred", *NUMERIC)
ARRAYS: tuple[Kind, ...] = (*VALUES, "opaque")
ANYTHING: tuple[Kind, ...] = (*ARRAYS, "token", "tuple")


@dataclass(frozen=True)
class Op:
    arity: int | range
    types: tuple[Kind, ...] = ARRAYS  # that any operand may have
    attributes: Mapping[str, Any] = field(default_factory=dict)  # with their defaults
    ignored: tuple[str, ...] = ()  # attributes that never change a value, besides those of every op
    needs_shape: bool = False  # the operands and attributes do not settle the result's shape
    has_effect: bool = False


def at_least(count: int) -> range:
    return range(count, sys.maxsize)


def _lists(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, ())


def _required(*names: str) -> dict[str, Any]:
    return dict.fromkeys(names, REQUIRED)


def _collective(attributes: Mapping[str, Any], has_global_ids: bool = False) -> Op:
    """`hlo/ranks.py` says what the ids mean, with and without a channel."""
    ids = {"replica_groups": (), "channel_id": None} | (
        {"use_global_device_ids": False} if has_global_ids else {}
    )
    ignored = ("constrain_layout", "use_global_device_ids", "all_reduce_id", "barrier")
    return Op(at_least(1), VALUES, {**ids, **attributes}, ignored, needs_shape=True)


def _transfer(arity: int, *ignored: str) -> Op:
    return Op(arity, ANYTHING, ignored=ignored, needs_shape=True, has_effect=True)


IGNORED_EVERYWHERE = frozenset({
    "backend_config", "control-predecessors", "frontend_attributes", "origin", "parameter_replication",
    "result_accuracy", "sharding", "statistics",
})  # fmt: skip

_DIMENSIONS = _lists("dimensions")
_CALLEE = _required("to_apply")
_DOT = _lists("lhs_contracting_dims", "rhs_contracting_dims", "lhs_batch_dims", "rhs_batch_dims")
_PRECISION = ("operand_precision", "algorithm")
_BATCH_NORM = _required("epsilon", "feature_index")
_GATHER = {
    **_lists("offset_dims", "collapsed_slice_dims", "start_index_map"),
    **_lists("operand_batching_dims", "start_indices_batching_dims"),
    **_required("index_vector_dim", "slice_sizes"),
    "indices_are_sorted": False,
}
_SCATTER = {
    **_lists("update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"),
    **_lists("input_batching_dims", "scatter_indices_batching_dims"),
    **_required("index_vector_dim", "to_apply"),
    "indices_are_sorted": False,
    "unique_indices": False,
}
_CONVOLUTION = {"window": (), "dim_labels": REQUIRED, "feature_group_count": 1, "batch_group_count": 1}
_TRIANGULAR = {"left_side": False, "lower": False, "unit_diagonal": False, "transpose_a": "NO_TRANSPOSE"}
_CUSTOM_CALL = {
    "custom_call_target": REQUIRED,
    "custom_call_has_side_effect": False,
    "backend_config": "",
    "api_version": "API_VERSION_ORIGINAL",
    **_lists("operand_layout_constraints", "output_to_operand_aliasing", "called_computations"),
}
_CUSTOM_CALL_HINTS = (*_CONVOLUTION, "literal", "operand_precision", "padding_type", "schedule")

# The operands of these have the result's dimensions. The exception is a select of two tuples.
_ELEMENTWISE = {
    "abs": Op(1, NUMERIC),
    "acos": Op(1, INEXACT),
    "acosh": Op(1, INEXACT),
    "asin": Op(1, INEXACT),
    "asinh": Op(1, INEXACT),
    "atan": Op(1, INEXACT),
    "atanh": Op(1, INEXACT),
    "cbrt": Op(1, INEXACT),
    "ceil": Op(1, FLOAT),
    "convert": Op(1, VALUES, needs_shape=True),
    "cosh": Op(1, INEXACT),
    "cosine": Op(1, INEXACT),
    "count-leading-zeros": Op(1, INTEGER),
    "digamma": Op(1, FLOAT),
    "erf": Op(1, FLOAT),
    "exp2": Op(1, INEXACT),
    "exponential": Op(1, INEXACT),
    "exponential-minus-one": Op(1, INEXACT),
    "floor": Op(1, FLOAT),
    "imag": Op(1, INEXACT),
    "is-finite": Op(1, FLOAT),
    "lgamma": Op(1, FLOAT),
    "log": Op(1, INEXACT),
    "log-plus-one": Op(1, INEXACT),
    "log2": Op(1, INEXACT),
    "logistic": Op(1, INEXACT),
    "negate": Op(1, NUMERIC),
    "not": Op(1, BITS),
    "popcnt": Op(1, INTEGER),
    "real": Op(1, INEXACT),
    "reduce-precision": Op(1, FLOAT, _required("exponent_bits", "mantissa_bits")),
    "round-nearest-afz": Op(1, FLOAT),
    "round-nearest-even": Op(1, FLOAT),
    "rsqrt": Op(1, INEXACT),
    "sign": Op(1, NUMERIC),
    "sine": Op(1, INEXACT),
    "sinh": Op(1, INEXACT),
    "sqrt": Op(1, INEXACT),
    "tan": Op(1, INEXACT),
    "tanh": Op(1, INEXACT),
    "add": Op(2, VALUES),
    "and": Op(2, BITS),
    "atan2": Op(2, INEXACT),
    "compare": Op(2, VALUES, {"direction": REQUIRED, "type": None}),
    "complex": Op(2, FLOAT),
    "divide": Op(2, NUMERIC),
    "maximum": Op(2, VALUES),
    "minimum": Op(2, VALUES),
    "mulhi": Op(2, INTEGER),
    "multiply": Op(2, VALUES),
    "or": Op(2, BITS),
    "power": Op(2, NUMERIC),
    "remainder": Op(2, REAL),
    "shift-left": Op(2, INTEGER),
    "shift-right-arithmetic": Op(2, INTEGER),
    "shift-right-logical": Op(2, INTEGER),
    "stochastic-convert": Op(2, ("float", "unsigned"), needs_shape=True),
    "subtract": Op(2, NUMERIC),
    "xor": Op(2, BITS),
    "clamp": Op(3, VALUES),
    "fma": Op(3, NUMERIC),
    "select": Op(3, ANYTHING),
}

_COLLECTIVES = {
    "all-gather": _collective(_DIMENSIONS, has_global_ids=True),
    "all-reduce": _collective(_CALLEE, has_global_ids=True),
    "all-to-all": _collective(_DIMENSIONS),
    "collective-broadcast": _collective({}),
    "collective-permute": Op(at_least(1), VALUES, _lists("source_target_pairs") | {"channel_id": None}),
    "collective-reduce": _collective(_CALLEE),
    "ragged-all-to-all": _collective({}),
    "reduce-scatter": _collective(_DIMENSIONS | _CALLEE, has_global_ids=True),
}

OPS: Mapping[str, Op] = {
    **_ELEMENTWISE,
    **_COLLECTIVES,
    # Sources of values
    "constant": Op(0, attributes=_required("value"), needs_shape=True),
    "iota": Op(0, attributes=_required("iota_dimension"), needs_shape=True),
    "parameter": Op(0, attributes=_required("number"), needs_shape=True),
    "partition-id": Op(0),
    "replica-id": Op(0),
    "rng": Op(2, VALUES, _required("distribution"), needs_shape=True, has_effect=True),
    "rng-bit-generator": Op(1, INTEGER, _required("algorithm"), needs_shape=True),
    "rng-get-and-update-state": Op(0, attributes=_required("delta"), needs_shape=True, has_effect=True),
    # Data movement
    "bitcast": Op(1, needs_shape=True),
    "bitcast-convert": Op(1, VALUES, needs_shape=True),
    "broadcast": Op(1, ARRAYS, _DIMENSIONS, needs_shape=True),
    "concatenate": Op(at_least(1), ARRAYS, _required("dimensions")),
    "dynamic-reshape": Op(at_least(1), needs_shape=True),
    "dynamic-slice": Op(at_least(1), ARRAYS, _lists("dynamic_slice_sizes")),
    "dynamic-update-slice": Op(at_least(2)),
    "gather": Op(2, ARRAYS, _GATHER),
    "get-dimension-size": Op(1, ARRAYS, _required("dimensions")),
    "pad": Op(2, ARRAYS, _lists("padding")),
    "reshape": Op(1, ignored=("inferred_dimension",), needs_shape=True),
    "reverse": Op(1, ARRAYS, _DIMENSIONS),
    "scatter": Op(at_least(3), ARRAYS, _SCATTER),
    "set-dimension-size": Op(2, ARRAYS, _required("dimensions")),
    "shuffle": Op(1, ARRAYS, _required("dimensions", "mode", "shifts")),
    "slice": Op(1, ARRAYS, _lists("slice")),
    "transpose": Op(1, ARRAYS, _DIMENSIONS),
    # Contractions and other heavy ops
    "batch-norm-grad": Op(5, FLOAT, _BATCH_NORM),
    "batch-norm-inference": Op(5, FLOAT, _BATCH_NORM),
    "batch-norm-training": Op(3, FLOAT, _BATCH_NORM),
    "cholesky": Op(1, INEXACT, {"lower": False}),
    "convolution": Op(2, VALUES, _CONVOLUTION, (*_PRECISION, "convolution_kind")),
    "dot": Op(2, VALUES, _DOT, _PRECISION),
    "fft": Op(1, INEXACT, _required("fft_type", "fft_length")),
    "ragged-dot": Op(3, VALUES, _DOT | _lists("lhs_ragged_dims", "rhs_group_dims"), _PRECISION),
    "reduce": Op(at_least(2), VALUES, _DIMENSIONS | _CALLEE),
    "reduce-window": Op(at_least(2), VALUES, _lists("window") | _CALLEE),
    "scaled-dot": Op(4, REAL, _DOT, _PRECISION, needs_shape=True),
    "select-and-scatter": Op(3, VALUES, _lists("window") | _required("select", "scatter")),
    "sort": Op(at_least(1), VALUES, _required("dimensions", "to_apply") | {"is_stable": False}),
    "topk": Op(1, ("pred", *REAL), {"k": REQUIRED, "largest": True}, ("is_stable",)),
    "triangular-solve": Op(2, INEXACT, _TRIANGULAR),
    # Tuples, tokens and control flow
    "add-dependency": Op(2, ANYTHING),
    "after-all": Op(at_least(0), ANYTHING),
    "call": Op(at_least(0), ANYTHING, _CALLEE, ("is_composite",)),
    "conditional": Op(at_least(2), ANYTHING, _required("branch_computations")),
    "copy": Op(1, ANYTHING),
    "custom-call": Op(at_least(0), ANYTHING, _CUSTOM_CALL, _CUSTOM_CALL_HINTS, needs_shape=True),
    "domain": Op(1, ANYTHING, ignored=("domain",)),
    "fusion": Op(at_least(0), ANYTHING, _required("calls"), ("kind", "output_to_operand_aliasing")),
    "get-tuple-element": Op(1, ("tuple",), _required("index")),
    "map": Op(at_least(1), VALUES, _DIMENSIONS | _CALLEE),
    "opt-barrier": Op(1, ANYTHING),
    "scan": Op(
        at_least(1),
        ARRAYS,
        _required("dimensions", "num_carries", "to_apply") | {"is_reverse": False},
        ("is_associative",),
    ),
    "tuple": Op(at_least(0), ANYTHING),
    "while": Op(1, ANYTHING, _required("condition", "body")),
    # Transfers to a host or another device, which are read only to be refused by name
    "infeed": _transfer(1, "infeed_config"),
    "outfeed": _transfer(2, "outfeed_config", "outfeed_shape"),
    "recv": _transfer(1, "channel_id", "is_host_transfer"),
    "recv-done": _transfer(1, "channel_id", "is_host_transfer"),
    "send": _transfer(2, "channel_id", "is_host_transfer"),
    "send-done": _transfer(1, "channel_id", "is_host_transfer"),
}

ELEMENTWISE = frozenset(_ELEMENTWISE)
COLLECTIVES = frozenset(_COLLECTIVES)

# These name a Python function by its number in the process that lowered the module.
JIT_TARGET = "aotxla.jit"  # how XLA calls a compiled function
PYTHON_CALLBACK_TARGETS = (
    "xla_buffer_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback",
    "xla_ffi_python_cpu_callback",
)  # fmt: skip
SIZE_TARGET_PREFIX = "aotxla.size."  # of the calls that keep JAX's symbolic sizes
_IDENTITY_TARGETS = (
    "LayoutConstraint", "MoveToDevice", "MoveToHost", "Pin", "SPMDFullToShardShape", "SPMDShardToFullShape",
    "Sharding", "Unpin", "annotate_device_placement",
)  # fmt: skip
_INERT_TARGETS = ("AllocateBuffer", "CreateBuffer", "InspectSharding", "dce_sink", "xla.sdy.ShardingGroup")


def is_identity_target(target: str) -> bool:
    """Whether a custom call only says where or how its operand is stored."""
    return target in _IDENTITY_TARGETS or target.startswith("xla.sdy.")


def is_inert_target(target: str) -> bool:
    """Whether a custom call computes nothing. Any result is fresh memory, for which zeros will do."""
    return target in _INERT_TARGETS
