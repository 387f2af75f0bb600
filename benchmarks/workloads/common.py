"""What workloads are made of."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax import lax

jax.config.update("jax_enable_x64", True)
F32, F64 = np.float32, np.float64


@dataclass(frozen=True)
class Workload:
    """fn(weights, *args). The weights are known at compile time; the arguments are not."""

    fn: Callable[..., Any]
    args: tuple[Any, ...]
    weights: Any = ()
    flops: float = 0  # of a workload that arithmetic bounds; the others are set against the bandwidth


Builder = Callable[..., Workload]
GROUPS: dict[str, dict[str, Builder]] = {}
ODD_SIZES: dict[str, dict[str, Any]] = {}
rng = np.random.default_rng(0)


def group(name: str, **odd_sizes: Any) -> Callable[[Builder], Builder]:
    """Registers a workload, with other sizes that fit no vector and no tile."""

    def register(builder: Builder) -> Builder:
        GROUPS.setdefault(name, {})[builder.__name__] = builder
        ODD_SIZES[builder.__name__] = odd_sizes
        return builder

    return register


def normal(*shape: int, dtype: Any = F32, scale: float = 1.0) -> np.ndarray:
    return (rng.standard_normal(shape) * scale).astype(dtype)


def dense(n_in: int, n_out: int) -> tuple[np.ndarray, np.ndarray]:
    return normal(n_in, n_out, scale=n_in**-0.5), normal(n_out, scale=0.1)


def affine(layer, x):
    return x @ layer[0] + layer[1]


def layer_norm(gain_bias, x):
    centred = x - x.mean(-1, keepdims=True)
    return centred * lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain_bias[0] + gain_bias[1]


def norm_weights(n: int) -> tuple[np.ndarray, np.ndarray]:
    return 1 + normal(n, scale=0.1), normal(n, scale=0.1)


def conv(x, w, stride: int = 1, groups: int = 1):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(
        x, w, (stride, stride), "SAME", dimension_numbers=numbers, feature_group_count=groups
    )


def filters(size: int, n_in: int, n_out: int) -> tuple[np.ndarray, np.ndarray]:
    return normal(size, size, n_in, n_out, scale=(size * size * n_in) ** -0.5), normal(n_out, scale=0.1)
