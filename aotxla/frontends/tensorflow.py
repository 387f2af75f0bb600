"""A TensorFlow function or Keras model, through the HLO that TensorFlow compiles it to."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.calls.signature import ARRAY, Kind, Signature, Tree, container, static
from aotxla.errors import Error
from aotxla.frontends import isolated
from aotxla.frontends.model import Examples, Model, array_leaves, function_name, rewire
from aotxla.frontends.optional import is_instance
from aotxla.hlo import parser


def is_tensorflow(source: Any) -> bool:
    tf = sys.modules.get("tensorflow")
    if tf is None:
        return False
    if is_instance(source, "keras", "Layer"):
        return bool(sys.modules["keras"].backend.backend() == "tensorflow")
    return isinstance(source, tf.types.experimental.Callable | tf.Module)


def from_tensorflow(source: Any, examples: Examples) -> Model:
    tf = importlib.import_module("tensorflow")
    if examples.static or examples.donated:
        raise Error("static and donated arguments are JAX's. To TensorFlow, all but arrays is static.")
    positional = examples.positional_names(getattr(source, "call", source))
    values = examples.by_name(positional)
    arguments = container(Kind.DICT, {name: _tree_of(value) for name, value in values.items()})
    tensors = [_tensor(tf, leaf) for leaf in arguments.flatten(values, "arguments")]
    result = static(None)

    def flat(*leaves: Any) -> list[Any]:
        nonlocal result
        value = examples.apply(source, positional, arguments.unflatten(iter(leaves)))
        result = _tree_of(value)
        return list(result.flatten(value, "result"))

    name = function_name(source)
    try:
        function = tf.function(flat, jit_compile=True)
        captured = _captured_values(function.get_concrete_function(*tensors))
        proto = function.experimental_get_compiler_ir(*tensors)(stage="hlo_serialized")
    except Exception as error:
        raise Error(f"TensorFlow cannot compile {name} to HLO: {type(error).__name__}: {error}") from error
    module = parser.parse(isolated.convert("HloModuleProto", proto, {}, name), f"<{name}>")

    signature = Signature(arguments, positional, result)
    shapes = array_leaves(module.entry.parameters)
    if len(array_leaves([module.entry.root])) != len(signature.result_names):
        raise Error(f"{name} assigns to a tf.Variable, which would be lost. Pass the state in and return it.")
    if len(shapes) != len(tensors) + len(captured):
        raise Error(
            f"TensorFlow fixed a tensor of {name} at its present value, because a shape depends on it. "
            "Pass it as a Python number."
        )
    sources: list[int | Array] = [*range(len(tensors)), *captured]
    return Model(replace(rewire(module, shapes[: len(tensors)], sources), name=name), signature)


def _tensor(tf: Any, example: Any) -> Any:
    if isinstance(example, tf.TensorSpec):
        if not example.shape.is_fully_defined():
            raise Error(f"the example {example} has an unknown size. Give every dimension a number.")
        return tf.zeros(example.shape, example.dtype)
    return tf.convert_to_tensor(example)


def _captured_values(concrete: Any) -> list[Array]:
    """The variables and tensors that the function closes over, in the order of their parameters."""
    variables = {id(variable.handle): variable for variable in concrete.variables}
    return [np.asarray(variables.get(id(tensor), tensor).numpy()) for tensor in concrete.captured_inputs]


def _tree_of(value: Any) -> Tree:
    if isinstance(value, Mapping):
        return container(Kind.DICT, {key: _tree_of(value[key]) for key in sorted(value)})
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return container(Kind.NAMED_TUPLE, dict(zip(value._fields, map(_tree_of, value))), type(value))
    if isinstance(value, tuple | list):
        kind = Kind.TUPLE if isinstance(value, tuple) else Kind.LIST
        return container(kind, dict(enumerate(map(_tree_of, value))))
    return ARRAY if hasattr(value, "shape") and hasattr(value, "dtype") else static(value)
