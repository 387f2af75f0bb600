"""jaxlib's conversions to HLO text. They can abort on bad bytes, so files reach them through `isolated`."""

from __future__ import annotations

from typing import Any


def stablehlo_to_text(code: bytes) -> str:
    from jaxlib import _jax

    computation = _jax.mlir.mlir_module_to_xla_computation(code, use_tuple_args=False, return_tuple=False)
    return _complete_text(computation)


def proto_to_text(proto: bytes) -> str:
    from jaxlib import _hlo  # type: ignore[attr-defined]

    return _complete_text(_hlo.XlaComputation(proto))


def refine_shapes(code: bytes) -> bytes:
    """Spreads the static sizes of main's arguments through a StableHLO module."""
    from jaxlib import _jax

    return bytes(
        _jax.mlir.refine_polymorphic_shapes(code, enable_shape_assertions=True, validate_static_shapes=True)
    )


def _complete_text(computation: Any) -> str:
    return str(computation.as_hlo_text(print_large_constants=True))
