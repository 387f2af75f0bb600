"""Brings a dot of any element types to those that the matrix multiply has vectors for."""

from __future__ import annotations

import math
from functools import reduce

from aotxla.hlo import build
from aotxla.hlo.encoding import WORD_BITS
from aotxla.hlo.graph import Node
from aotxla.hlo.shapes import Shape
from aotxla.hlo.types import BF16, F16, F32, F64, S8, S16, S32, U8, U32, ElementType
from aotxla.passes.rewrite import Rules, Turn
from aotxla.targets import cost

RULES = Rules()

# The stored types that a register tile widens as it loads them.
_LOADED_AS = {BF16: (F32,), F16: (F32,), S8: (F32, S32), U8: (F32, S32), S16: (F32, S32)}


@RULES("dot", turn=Turn.FIRST)
def widen(node: Node) -> Node | None:
    """Products accumulate in the result's type, or in 32 bits if that is narrower."""
    wide = node.type.compute
    if wide.is_integer and wide.bits < 32:
        wide = S32
    if wide.kind == "float" and any(x.type is F64 for x in node.operands):
        wide = F64
    if all(x.type is wide for x in (node, *node.operands)):
        return None
    # What is stored is converted, which is less than a convolution's windows of it.
    operands = (_viewed(chain, build.convert(stored, wide)) for chain, stored in map(_views, node.operands))
    return build.convert(node.with_operands(operands, Shape(wide, node.dims)), node.type)


@RULES("dot")
def multiply_parts(node: Node) -> Node | None:
    """A large complex product is four real ones."""
    lhs, rhs = node.operands
    depth = math.prod(lhs.dims[d] for d in node["lhs_contracting_dims"])
    batch = math.prod(lhs.dims[d] for d in node["lhs_batch_dims"])
    if (
        node.type.kind != "complex"
        or min(depth, *(x.size // depth // batch for x in node.operands)) < 2 * cost.MATMUL_COLUMNS
    ):
        return None

    def product(lhs_part: str, rhs_part: str) -> Node:
        real = node.type.real
        parts = build.elementwise(lhs_part, lhs, type=real), build.elementwise(rhs_part, rhs, type=real)
        return node.with_operands(parts, Shape(real, node.dims))

    real = build.subtract(product("real", "real"), product("imag", "imag"))
    imag = build.add(product("real", "imag"), product("imag", "real"))
    return build.elementwise("complex", real, imag, type=node.type)


def narrow(x: Node) -> Node:
    """The same elements before they were widened, if a register tile can widen them itself."""
    chain, stored = _views(x)
    if stored.opcode == "convert" and stored.type in _LOADED_AS.get(stored.operands[0].type, ()):
        return _viewed(chain, stored.operands[0])
    return x


def in_words(x: Node, dimension: int, type: ElementType) -> Node:
    """Numbers that a narrow type holds, several to a word along a dimension, for a dot instruction."""
    group, dimension = WORD_BITS // type.bits, dimension % x.rank
    whole = build.bitcast_convert(build.pad_along(x, 0, dimension, 0, -x.dims[dimension] % group), U32)
    if not type.is_integer:  # a bf16 is the upper half of its f32
        whole = build.elementwise("shift-right-logical", whole, WORD_BITS - type.bits)
    lanes = (build.slice_along(whole, dimension, n, whole.dims[dimension], group) for n in range(group))
    bits = (build.and_(lane, (1 << type.bits) - 1) for lane in lanes)
    return reduce(build.or_, (build.elementwise("shift-left", x, n * type.bits) for n, x in enumerate(bits)))


def _views(x: Node) -> tuple[list[Node], Node]:
    chain = []
    while x.opcode in ("reshape", "transpose", "windows"):
        chain.append(x)
        x = x.operands[0]
    return chain, x


def _viewed(chain: list[Node], x: Node) -> Node:
    for view in reversed(chain):
        x = view.with_operands([x], Shape(x.type, view.dims))
    return x
