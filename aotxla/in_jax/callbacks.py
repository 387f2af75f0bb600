"""The Python callbacks of one compiled function. Each is a custom call, bound to a stub that leads here.

They are JAX's own wrappers that run, so a callback is given, checked and reported as under `jax.jit`.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from aotxla.calls.leaves import Array
from aotxla.calls.library import shared_ffi
from aotxla.codegen import templates
from aotxla.frontends.callbacks import Callback
from aotxla.frontends.model import function_name
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape

_numbers = itertools.count(1)
_alive: weakref.WeakValueDictionary[int, Callbacks] = weakref.WeakValueDictionary()


class _Call(NamedTuple):
    wrapper: Callback
    operands: tuple[Shape, ...]  # with any token
    results: tuple[Shape, ...]
    fills_buffers: bool  # it is a `buffer_callback`, which returns nothing

    @property
    def array_count(self) -> int:
        return sum(shape.is_array for shape in (*self.operands, *self.results))


class Callbacks:
    """Functions that differ only in these share a library, so a call names its own by `number`."""

    def __init__(self, bindings: Mapping[Any, str]) -> None:
        self._bindings = bindings
        self.calls: list[_Call] = []
        self.number = 0

    def claim(self, node: Node, wrapper: Callback, function: Callback) -> str | None:
        """The call's new target, unless the user has bound the function to C."""
        if any(key in (function, function_name(function)) for key in self._bindings):
            return None
        if not self.calls:
            self.number = next(_numbers)
            _alive[self.number] = self
        fills_buffers = node["custom_call_target"] == "xla_buffer_python_cpu_callback"
        operands = tuple(operand.shape for operand in node.operands)
        self.calls.append(_Call(wrapper, operands, tuple(node.shape.leaves()), fills_buffers))
        return self.symbols[-1]

    @property
    def symbols(self) -> list[str]:
        return [f"python_callback_{index}" for index in range(len(self.calls))]

    def stubs(self) -> str:
        """The C that defines `symbols`."""
        template = templates.environment().get_template("library/python_callbacks.c.j2")
        return template.render(symbols=self.symbols, counts=[call.array_count for call in self.calls])

    def __call__(self, index: int, addresses: Any) -> None:
        call = self.calls[index]
        remaining = (addresses[i] for i in range(call.array_count))
        operands, results = (
            [_view(next(remaining), shape) if shape.is_array else None for shape in shapes]
            for shapes in (call.operands, call.results)
        )
        if call.fills_buffers:
            _fill(call.wrapper, operands, results)
            return
        values = call.wrapper(*(x if x is None else x.copy() for x in operands))  # it may keep them
        for result, value in zip(results, values):
            if result is not None:
                result[...] = value


def run(number: int, index: int, addresses: Any) -> None:
    _alive[number](index, addresses)


def _view(address: Any, shape: Shape) -> Array:
    return np.frombuffer(shared_ffi().buffer(address, shape.bytes), shape.type.dtype).reshape(shape.dims)


def _fill(wrapper: Callback, operands: Sequence[Any], results: Sequence[Any]) -> None:
    from jax.experimental.buffer_callback import ExecutionStage

    for operand in operands:
        operand.flags.writeable = False
    wrapper(SimpleNamespace(stage=ExecutionStage.EXECUTE), *operands, *results)
