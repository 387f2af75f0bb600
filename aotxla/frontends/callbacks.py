"""Turns JAX's Python callbacks, which name objects of this process, into custom calls that need no Python.

aotxla.fail(index)   equinox's `error_if`. The run stops with the status of `messages[index]`.
aotxla.log(x..)      `jax.debug.print`. Its `format` has only numbered fields.
aotxla.spsolve(..)   `jax.experimental.sparse.linalg.spsolve`, for which JAX calls SciPy.
any other target     the name of the Python function, which the user binds to a C function.

The text says nothing of what a callback does, so that is read from the closures that JAX wraps round it.
"""

from __future__ import annotations

import inspect
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from aotxla.errors import Error
from aotxla.frontends.model import function_name
from aotxla.hlo import build
from aotxla.hlo.graph import Computation, Module, Node
from aotxla.hlo.ops import PYTHON_CALLBACK_TARGETS
from aotxla.hlo.origin import Origin, describe
from aotxla.hlo.shapes import Shape, tuple_shape
from aotxla.hlo.types import S32, S64
from aotxla.passes.rewrite import WithEffects, map_nodes

Callback = Callable[..., Any]
# For a model that stays in this process. Given a call, JAX's wrapper and the user's function, it names a
# target that leads back to Python, or None to leave the call to the rules above.
Host = Callable[[Node, Callback, Callback], str | None]

_WRAPPED = ("callback_without_token", "callback", "callback_func")  # where JAX's wrappers keep the next one
# JAX's own callbacks that cannot do without Python, by module: the feature, and the remedy.
_NEED_PYTHON = {
    ("jax._src.checkify", "python_err"): ("checkify.check", "wrap the function in checkify.checkify"),
    ("jax._src.debugger.core", "_breakpoint_callback"): ("jax.debug.breakpoint", "use jax.debug.print"),
}


def make_portable(
    module: Module, callbacks: Sequence[Callback], host: Host | None = None
) -> tuple[Module, tuple[tuple[Callback, str], ...]]:
    """The new module, and the target of each callback that the user must bind."""
    if not callbacks:
        return module, ()
    rewriter = _Rewriter(callbacks, _user_lines(module), host)
    for computation in module.computations():
        rewriter.rewrite(computation)
    return replace(module, entry=rewriter.rewritten[module.entry]), tuple(rewriter.targets)


class _Rewriter:
    def __init__(
        self, callbacks: Sequence[Callback], user_lines: dict[Computation, str], host: Host | None
    ) -> None:
        self.host = host
        self.callbacks = callbacks
        self.user_lines = user_lines
        self.rewritten: dict[Computation, Computation] = {}
        self.targets: list[tuple[Callback, str]] = []

    def rewrite(self, old: Computation) -> None:
        """Its callees are rewritten already."""

        def change(node: Node, new: dict[Node, Node]) -> Node | WithEffects:
            if node.opcode != "custom-call" or node["custom_call_target"] not in PYTHON_CALLBACK_TARGETS:
                return new[node]
            value, effect = self.callback(new[node], self.user_lines[old])
            return WithEffects(value, (effect,) if effect else ())

        changed = map_nodes(old, change, self.rewritten.__getitem__)
        effects = sorted(changed.effects, key=lambda effect: effect.origin.offset if effect.origin else 0)
        self.rewritten[old] = replace(changed, effects=tuple(effects))

    def callback(self, node: Node, caller_line: str) -> tuple[Node, Node | None]:
        """The node's value, and the instruction that must run for its effect."""
        if node.origin and caller_line and not _is_users(node.origin):
            node.origin = replace(node.origin, python_line=caller_line)
        index = int(re.findall(r"index = (\d+)", node["backend_config"])[0])
        *_, wrapper, function = _unwrap(self.callbacks[index])
        match getattr(function, "__module__", None), function_name(function):
            case "jax.experimental.sparse.linalg", "_callback":
                return _spsolve(node), None
            case _ if self.host and (target := self.host(node, self.callbacks[index], function)):
                return _retargeted(node, target)
            case "equinox._errors", "raises":
                messages = [str(message) for message in _closure(function)["msgs"]]
                fail = _effect(node, "aotxla.fail", tuple_shape([]), messages=messages)
                return _zeros(node.shape), fail
            case "equinox._errors", "tpu_msg":  # follows `raises`, so it is never reached
                return _zeros(node.shape), None
            case _, "_format_print_callback":
                log = _effect(node, "aotxla.log", node.shape, format=_format(node, wrapper, function))
                return log, log
            case known if known in _NEED_PYTHON:
                feature, remedy = _NEED_PYTHON[known]
                raise Error(describe(node.origin, f"{feature} needs Python when the model runs", remedy))
        return _retargeted(node, self.target(function))

    def target(self, function: Callback) -> str:
        """The function's name, numbered if another has it."""
        for known, target in self.targets:
            if known == function:
                return target
        taken = {target for _, target in self.targets}
        target = name = function_name(function)
        number = 1
        while target in taken:
            number += 1
            target = f"{name}_{number}"
        self.targets.append((function, target))
        return target


def _retargeted(node: Node, target: str) -> tuple[Node, Node | None]:
    call = node.with_operands(node.operands, custom_call_target=target, backend_config="")
    return call, call if call["custom_call_has_side_effect"] else None


def _effect(node: Node, target: str, shape: Shape, **config: Any) -> Node:
    return node.with_operands(
        node.operands,
        shape,
        custom_call_target=target,
        custom_call_has_side_effect=True,
        backend_config=json.dumps(config),
    )


def _spsolve(node: Node) -> Node:
    """SciPy takes any integers as indices, and promotes the matrix to the type of the right side."""
    values, indices, starts, b = node.operands
    index = S32 if indices.type is starts.type is S32 else S64
    operands = build.convert(values, b.type), build.convert(indices, index), build.convert(starts, index), b
    return node.with_operands(
        operands, custom_call_target="aotxla.spsolve", backend_config="", operand_layout_constraints=()
    )


def _zeros(shape: Shape) -> Node:
    if shape.is_tuple:
        return build.tuple_of(map(_zeros, shape.elements))
    return build.full(shape.dims, 0, shape.type)


def _closure(function: Callback) -> dict[str, Any]:
    return dict(inspect.getclosurevars(function).nonlocals) if inspect.isfunction(function) else {}


def _unwrap(callback: Callback) -> list[Callback]:
    """JAX's wrappers from the outermost in, then the function that they wrap."""
    chain = [callback]
    while str(getattr(chain[-1], "__module__", "")).startswith("jax._src."):
        held = _closure(chain[-1]) or {name: getattr(chain[-1], name, None) for name in _WRAPPED}
        if (inner := next((held[name] for name in _WRAPPED if held.get(name) is not None), None)) is None:
            break
        chain.append(inner)
    return chain


class _Field:
    """Stands for an operand while a format is applied, and leaves a field with its number between NULs."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __format__(self, spec: str) -> str:
        return f"\0{self.number}{':' * bool(spec)}{spec}\0"

    def __repr__(self) -> str:
        return format(self)


def _format(node: Node, wrapper: Callback, printer: Any) -> str:
    """Applies the user's format to all that is known now: keywords, containers and static values."""
    held = _closure(wrapper)
    statics, tree = dict(held["static_args"]), held["in_tree"]
    fields = map(_Field, range(tree.num_leaves))
    args, kwargs = tree.unflatten(
        [statics[i] if i in statics else next(fields) for i in range(tree.num_leaves)]
    )
    template, _, has_fields, *_ = printer.args
    try:
        text = template.format(*args, **kwargs) if has_fields else " ".join(map(str, [template, *args]))
    except (AttributeError, TypeError):
        remedy = "a field cannot index an array or read its attribute: pass that value as an argument"
        raise Error(describe(node.origin, f"cannot compile the format {template!r}", remedy)) from None
    parts = text.replace("{", "{{").replace("}", "}}").split("\0")
    return "".join(f"{{{part}}}" if number % 2 else part for number, part in enumerate(parts))


def _is_users(origin: Origin) -> bool:
    return bool(origin.python_line) and not re.search(r"(site|dist)-packages", origin.python_line)


def _user_lines(module: Module) -> dict[Computation, str]:
    """For each computation, the innermost line of the user's own code on a path of calls to it."""
    lines = {module.entry: ""}
    for computation in reversed(module.computations()):
        for node in computation.nodes:
            for callee in node.callees():
                own = node.origin.python_line if node.origin and _is_users(node.origin) else ""
                lines.setdefault(callee, own or lines[computation])
    return lines
