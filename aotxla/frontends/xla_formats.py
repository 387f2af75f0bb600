"""jaxlib's conversions to HLO text. They can abort on bad bytes, so files reach them through `isolated`."""

from __future__ import annotations


def stablehlo_to_text(code: bytes) -> str:
    from jaxlib import _jax

    computation = _jax.mlir.mlir_module_to_xla_computation(code, use_tuple_args=False, return_tuple=False)
    return str(computation.as_hlo_text(print_large_constants=True))


def proto_to_text(proto: bytes) -> str:
    from jaxlib import _hlo  # type: ignore[attr-defined]

    options = _hlo.HloPrintOptions()
    options.print_large_constants = True
    return str(_hlo.HloModule.from_serialized_hlo_module_proto(proto).to_string(options))


def refine_shapes(code: bytes) -> bytes:
    """Spreads the static sizes of main's arguments through a StableHLO module."""
    from jaxlib import _jax

    return bytes(
        _jax.mlir.refine_polymorphic_shapes(code, enable_shape_assertions=True, validate_static_shapes=True)
    )
