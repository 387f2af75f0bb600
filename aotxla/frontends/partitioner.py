"""XLA's own SPMD partitioner, which turns a sharded module into the one that every device runs.

jaxlib offers it only as a part of a whole compile, so the module is taken from that compile's dump.
"""

from __future__ import annotations

import math
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jax.extend.mlir.dialects import sdy
from jaxlib import _hlo, xla_client  # type: ignore[attr-defined]

from aotxla.errors import Error
from aotxla.frontends import stablehlo, xla_formats
from aotxla.frontends.model import array_leaves
from aotxla.hlo import parser
from aotxla.hlo.graph import Module
from aotxla.hlo.limits import MAX_DEVICES
from aotxla.hlo.ops import SIZE_TARGET_PREFIX
from aotxla.hlo.ranks import WHOLE, Placement, Ranks

_PASS = "spmd-partitioning"


def partition(code: bytes, path: str, devices: int = 1) -> Module:
    """`code` is settled StableHLO. What it leaves unsharded follows the rest, as it does in `jax.jit`."""
    if SIZE_TARGET_PREFIX.encode() in code:
        raise Error("a program for MPI cannot have open sizes. Pin each one in dims to a number.")
    with stablehlo.parsed(code) as source:
        ranks = Ranks(
            _count(source, "replicas"), max(devices, _count(source, "partitions"), *_mesh_sizes(source))
        )
        if ranks.count > MAX_DEVICES:
            raise Error(f"the program is for {ranks.count} devices, and the limit is {MAX_DEVICES}")
        if ranks.partitions > 1:
            text, placements = _compile(source, ranks)
        else:
            text, placements = xla_formats.stablehlo_to_text(code), []
    module = parser.parse(text, path)
    if ranks.replicas > 1:  # each has arrays of its own, which are parts of no whole
        return replace(module, ranks=ranks)
    leaves = array_leaves([*module.entry.parameters, module.entry.root])
    return replace(module, ranks=replace(ranks, placements=tuple(placements or [WHOLE] * len(leaves))))


def _count(source: Any, what: str) -> int:
    attributes, key = source.operation.attributes, f"mhlo.num_{what}"
    return int(attributes[key].value) if key in attributes else 1


def _mesh_sizes(source: Any) -> Iterator[int]:
    """JAX does not count the devices of an abstract mesh that only a `shard_map` has."""
    for op in source.body.operations:
        if op.operation.name == "sdy.mesh":
            yield math.prod(sdy.MeshAxisAttr(axis).size for axis in sdy.MeshAttr(op.attributes["mesh"]).axes)


def _compile(source: Any, ranks: Ranks) -> tuple[str, list[Placement]]:
    # A client of our own has no cache that would skip the dump, and to compile it needs only one device.
    client: Any = xla_client.make_cpu_client(asynchronous=False, num_devices=1)
    options = xla_client.CompileOptions()
    options.num_replicas, options.num_partitions = ranks.replicas, ranks.partitions
    build = options.executable_build_options
    build.use_spmd_partitioning = True
    build.use_shardy_partitioner = "sdy." in source.operation.get_asm(large_elements_limit=1)
    build.allow_spmd_sharding_propagation_to_parameters = [True]
    build.allow_spmd_sharding_propagation_to_output = [True]
    with tempfile.TemporaryDirectory(prefix="aotxla-") as folder:
        options.env_option_overrides = [
            ("xla_dump_to", folder),
            ("xla_dump_hlo_pass_re", _PASS),
            ("xla_dump_hlo_as_text", True),
            ("xla_dump_hlo_as_proto", True),
            ("xla_dump_large_constants", True),
            ("xla_backend_optimization_level", 0),  # its machine code is thrown away
        ]
        refusal = None
        try:
            client.compile_and_load(source, xla_client.DeviceList(tuple(client.devices())), options)
        except (
            RuntimeError
        ) as error:  # later stages refuse what they cannot run, such as the user's C functions
            refusal = error
        if not (texts := [*Path(folder).glob(f"*.after_{_PASS}.*.txt")]):
            raise Error(f"XLA cannot partition the program over {ranks.count} devices: {refusal}")
        [proto] = Path(folder).glob(f"*.after_{_PASS}.*.pb")
        return texts[0].read_text("utf-8"), list(map(_placement, _shardings(proto.read_bytes())))


def _shardings(dump: bytes) -> list[Any]:
    """Of the arguments and results, which only the proto keeps. The module is its first field."""
    start = 2 + next(n for n, byte in enumerate(dump[1:11]) if byte < 0x80)
    size = sum((byte & 0x7F) << 7 * n for n, byte in enumerate(dump[1:start]))
    module = _hlo.HloModule.from_serialized_hlo_module_proto(dump[start : start + size])
    output = module.spmd_output_sharding
    is_tuple = output.type == xla_client.OpSharding.Type.TUPLE
    return [*(module.spmd_parameters_shardings or ()), *(output.tuple_shardings if is_tuple else [output])]


def _placement(proto: Any) -> Placement:
    sharding = xla_client.HloSharding.from_proto(proto)
    if convert := getattr(xla_client.HloSharding, "v3_to_v2_sharding", None):  # from axes' names to tiles
        sharding = convert(sharding)
    if sharding.is_replicated():
        return WHOLE
    if not sharding.is_tiled() or sharding.subgroup_types():
        raise Error(f"an argument or result is sharded as {sharding}, which is no division into parts")
    counts = list(sharding.tile_assignment_dimensions())
    copies = counts.pop() if sharding.replicate_on_last_tile_dim() else 1
    parts = np.argsort(sharding.tile_assignment_devices()) // copies
    return Placement(tuple(counts), tuple(parts.tolist()))
