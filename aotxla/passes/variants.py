"""Which of a library's variants with dot instructions are worth building."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from aotxla.hlo.encoding import Encoding
from aotxla.hlo.graph import Module
from aotxla.hlo.types import BF16, ElementType
from aotxla.options import Options
from aotxla.passes.pipeline import with_products
from aotxla.targets.dots import DOT_INSTRUCTIONS
from aotxla.targets.processors import Target


def useful_variants(modules: Iterable[Module], options: Options) -> tuple[Target, ...]:
    """The best variant has every kind of instruction, so its products show which kinds have a use."""
    if not any(variant.packs_like for variant in options.variants):
        return options.variants
    best = replace(options, target=options.variants[0])
    factors: set[tuple[ElementType, ...]] = set()
    for module in filter(_may_have_narrow_products, modules):
        nodes = Module(module.name, with_products(module, best)).nodes()
        factors |= {Encoding.of(x).factors for x in nodes if x.opcode == "matmul"}
    used = {row.feature for row in DOT_INSTRUCTIONS if row.factors in factors}
    return tuple(x for x in options.variants if not x.packs_like or x.features[-1] in used)


def _may_have_narrow_products(module: Module) -> bool:
    """A quick look, which spares most programs the passes."""
    nodes = module.nodes()
    has_bf16 = any(x.shape.is_array and x.type is BF16 for x in nodes)
    return any(has_bf16 or x.type.is_integer for x in nodes if x.opcode in ("convolution", "dot"))
