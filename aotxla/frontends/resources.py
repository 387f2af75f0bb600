"""MLIR's resources: the blobs at a module's end, where torch-mlir keeps weights. XLA reads none of them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from jax.extend.mlir import ir

from aotxla.errors import Error

# A name, and in hexadecimal the blob's alignment and then its bytes.
_BLOB = re.compile(r'^ +(.+?): "0x\w{8}(\w*)"', re.MULTILINE)


def inline_resources(module: Any) -> None:
    """Gives each constant its own values."""
    constants = []

    def visit(op: Any) -> Any:
        if op.name == "stablehlo.constant" and _is_resource(op):
            constants.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    if not constants:
        return
    blobs = dict(_BLOB.findall(module.operation.get_asm().rpartition("{-#")[2]))
    for op in constants:
        name = str(op.attributes["value"]).removeprefix("dense_resource<").rpartition("> : ")[0]
        if name not in blobs:
            raise Error(f"the values of dense_resource<{name}> were left out. Print the module in full.")
        op.attributes["value"] = _dense(blobs[name], op.result.type)


def _is_resource(constant: Any) -> bool:
    try:
        value = constant.attributes["value"]
    except TypeError:  # MLIR's Python has no class for complex numbers that are written out
        return False
    return not isinstance(value, ir.DenseElementsAttr) and str(value).startswith("dense_resource<")


def _dense(digits: str, type: Any) -> Any:
    if str(type.element_type) == "i1":  # a blob has a byte for each, and MLIR's text may have a bit
        return ir.DenseElementsAttr.get(np.frombuffer(bytes.fromhex(digits), np.bool_).reshape(type.shape))
    return ir.DenseElementsAttr.get(np.frombuffer(bytes.fromhex(digits), np.uint8), type=type)
