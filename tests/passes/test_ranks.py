"""Collectives as messages, and their overlap with computation. No test here needs MPI."""

import random
import re
import runpy

import numpy as np
import pytest
from c_programs import REPOSITORY

import aotxla
from aotxla import frontends, pipeline
from aotxla.hlo import parser, printer
from aotxla.hlo.evaluator.ranks import evaluate_on_ranks
from aotxla.hlo.graph import Module
from aotxla.hlo.messages import FinishPermute, Rank, StartPermute
from aotxla.options import resolve
from aotxla.passes.pipeline import optimise
from aotxla.plan.planner import plan_entry

OPTIONS = resolve("m", "odd", {}, {"mpi": True})
ADD = "add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT c = add(a, b) }"


def module(root, header=", replica_count=2, num_partitions=2"):
    return f"HloModule m{header}\n{ADD}\nENTRY e {{ x = f32[1] parameter(0) ROOT y = {root} }}"


def stages(text):
    """Each one after a round trip through its dump."""
    found = {}

    def keep(name, entry):
        found[name] = parser.parse(printer.to_text(Module("m", entry)), is_dump=True).entry

    optimise(parser.parse(text), OPTIONS, keep)
    return found


@pytest.mark.parametrize(
    ("root", "expected"),
    [
        ("f32[2] all-gather(x), dimensions={0}", [[0, 2], [1, 3], [0, 2], [1, 3]]),
        ("f32[4] all-gather(x), dimensions={0}, channel_id=1", [[0, 1, 2, 3]] * 4),
        ("f32[1] all-reduce(x), replica_groups={{0},{1}}, channel_id=1, to_apply=add", [[1], [1], [5], [5]]),
        (
            "f32[1] all-reduce(x), replica_groups={{0,3},{1},{2}}, channel_id=1, use_global_device_ids=true,"
            " to_apply=add",
            [[3], [1], [2], [3]],
        ),
        ("collective-permute(x), source_target_pairs={{1,0}}", [[2], [3], [0], [0]]),
        ("collective-permute(x), source_target_pairs={{1,0}}, channel_id=1", [[1], [0], [3], [0]]),
        ("f32[1] collective-broadcast(x), replica_groups={{1,0}}, channel_id=1", [[1], [1], [3], [3]]),
        ("replica-id()", [0, 0, 1, 1]),
        ("partition-id()", [0, 1, 0, 1]),
    ],
)
def test_what_ids_mean_in_replicas_of_partitions(root, expected):
    for entry in stages(printer.to_text(parser.parse(module(root)))).values():
        results = evaluate_on_ranks(entry, [[np.float32([rank])] for rank in range(4)])
        assert [y.tolist() for _, y in results] == expected


@pytest.mark.parametrize(
    "groups",
    [
        "mesh['a'=2,'b'=4] {'a'}",
        "mesh['a'=2,'b'=2,'c'=2] {'c','a'}",
        "mesh['a'=2,'b'=4] {'b':(2)2,'a'}",
        "mesh['a'=8,'b'=1] {'a':(2)2}",
    ],
)
def test_groups_along_axes_are_xlas(groups):
    from jaxlib import _jax, xla_client

    size = len(
        parser.parse(module(f"f32[1] all-reduce(x), replica_groups={groups}, to_apply=add")).entry.root[
            "replica_groups"
        ][0]
    )
    text = f"""HloModule m, replica_count=8
    ENTRY e {{
      id = u32[] replica-id()
      own = u32[1] reshape(id)
      ROOT group = u32[{size}] all-gather(own), dimensions={{0}}, replica_groups={groups}
    }}"""
    proto = xla_client.hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto()
    code = _jax.mlir.xla_computation_to_mlir_module(xla_client.XlaComputation(proto))
    client, options = xla_client.make_cpu_client(num_devices=8), xla_client.CompileOptions()
    options.num_replicas = 8
    executable = client.compile_and_load(code, client.devices(), options)
    [gathered] = executable.execute_sharded([]).disassemble_into_single_device_arrays()
    assert set(parser.parse(text).entry.root["replica_groups"]) == {tuple(x.tolist()) for x in gathered}


@pytest.mark.parametrize("ids", ["0,2,1,3", "[2,2]T(1,0)"])
def test_a_mesh_may_order_its_devices(ids):
    root = f"f32[1] all-reduce(x), replica_groups=mesh['a'=2,'b'=2], device_ids=({ids}) {{'b'}}, to_apply=add"
    assert parser.parse(module(root)).entry.root["replica_groups"] == ((0, 2), (1, 3))


@pytest.mark.parametrize(
    ("root", "cause"),
    [
        ("f32[1] all-reduce(x), replica_groups={{0,2}}, to_apply=add", "names device 2"),
        ("f32[1] all-reduce(x), replica_groups={{0,1},{1}}, to_apply=add", "names a device twice"),
        ("collective-permute(x), source_target_pairs={{0,1},{1,1}}", "names a device twice"),
        ("f32[3] all-gather(x), dimensions={0}", r"gives f32\[2\]"),
        ("f32[2] all-gather(x), dimensions={1}", "wrong dimensions"),
        ("f32[1] reduce-scatter(x), dimensions={0}, to_apply=add", "cannot divide"),
        ("f32[1] all-reduce(x), replica_groups=mesh['a'=2] {'b'}, to_apply=add", "no axis b"),
        ("f32[1] all-reduce(x), replica_groups=mesh['a'=2] {'a','a'}, to_apply=add", "distinct"),
        ("f32[1] collective-broadcast(x, s32[1] constant({0})), has_dynamic_root=true", "dynamic root"),
        ('f32[1] custom-call(x), custom_call_target="Sharding"', "has not been partitioned"),
    ],
)
def test_refusals(root, cause, tmp_path):
    with pytest.raises(aotxla.Error, match=cause):
        aotxla.generate(module(root), output=tmp_path, mpi=True)


@pytest.mark.parametrize(
    "root",
    [
        "replica-id()",
        "partition-id()",
        "f32[1] all-reduce(x), to_apply=add",
        "f32[1] all-reduce(x), replica_groups={{0},{1}}, channel_id=1, to_apply=add",
    ],
)
def test_partitioned_hlo_needs_mpi(root):
    with pytest.raises(aotxla.Error, match="mpi=True or --mpi"):
        aotxla.compile(module(root))


def test_open_sizes_are_refused():
    with pytest.raises(aotxla.Error, match="give batch one value"):
        aotxla.compile(lambda x: x, np.zeros(2), dims={"batch": (1, 4)}, mpi=True)


def random_stencil(rng):
    """Halos that are concatenated, padded or written into place, and then shifted and mixed."""
    lines, dims, name = ["u = f32[40,48] parameter(0)"], [40, 48], "u"

    def add(instruction):
        lines.append(f"v{len(lines)} = {instruction}")
        return f"v{len(lines) - 1}"

    def box(x, starts, sizes):
        return add(f"slice({x}), slice={{{','.join(f'[{a}:{a + n}]' for a, n in zip(starts, sizes))}}}")

    for _ in range(rng.randint(1, 4)):
        d, width, is_low = rng.randrange(2), rng.randint(1, 2), rng.random() < 0.5
        edge = box(name, (0, 0), [width if n == d else size for n, size in enumerate(dims)])
        halo = add(f"collective-permute({edge}), source_target_pairs={{{{0,1}},{{1,0}}}}")
        if rng.random() < 0.3:
            corner = (f"s32[] constant({99 * (n == d and not is_low)})" for n in range(2))
            name = add(f"dynamic-update-slice({name}, {halo}, {', '.join(corner)})")
        else:
            name = add(f"concatenate({', '.join([halo, name][:: 1 if is_low else -1])}), dimensions={{{d}}}")
            dims[d] += width
        if rng.random() < 0.3:
            name, dims = add(f"pad({name}, f32[] constant(3)), padding=1_0x0_1"), [n + 1 for n in dims]
    sizes = [n - 2 for n in dims]
    a, b, c = (box(name, (rng.randrange(3), rng.randrange(3)), sizes) for _ in range(3))
    lines.append(f"ROOT y = subtract(maximum({a}, {b}), {c})")
    return "HloModule m, replica_count=2\nENTRY e {\n" + "\n".join(lines) + "\n}"


def test_interiors_and_borders_make_up_the_whole():
    rng, split = random.Random(0), 0
    arguments = [[np.random.default_rng(rank).normal(size=(40, 48)).astype(np.float32)] for rank in range(2)]
    for _ in range(25):
        found = stages(text := random_stencil(rng))
        split += found["overlapped"].results[1].opcode == "dynamic-update-slice"
        before, after = (evaluate_on_ranks(x, arguments) for x in (found["flat"], [*found.values()][-1]))
        assert all(np.array_equal(a[1], b[1]) for a, b in zip(before, after)), text
    assert split >= 15


def stencil(ranks):
    """With a tile of 256 x 256 on each."""
    import jax

    script = runpy.run_path(str(REPOSITORY / "examples" / "stencil" / "poisson.py"))
    mesh = script["mesh_of"](ranks)
    field = jax.ShapeDtypeStruct([256 * n for n in mesh.axis_sizes], np.float32)
    examples = frontends.Examples((field, field), is_sharded=True)
    return frontends.load_model(script["solver"](mesh), examples, None, None).program()


@pytest.mark.parametrize(("ranks", "halos"), [(2, 2), (4, 4)])
def test_the_interior_runs_while_all_halos_are_under_way(ranks, halos):
    plan = plan_entry(optimise(stencil(ranks).module, OPTIONS), ())
    [body] = [step.callees[1] for step in plan.steps if step.node.opcode == "loop"]
    events = [
        type(step.node["action"]) if step.node.opcode == "effect" else "interior"
        for step in body.steps
        if step.node.opcode == "effect"
        or (step.node.opcode != "dynamic-update-slice" and step.outputs[0].size > 256)
    ]
    assert events == [*[StartPermute] * halos, "interior", *[FinishPermute] * halos]


def test_work_that_depends_only_on_the_rank_leaves_a_loop():
    text = """HloModule m, replica_count=2
    more { x = f32[] parameter(0) ROOT c = compare(x, f32[] constant(9)), direction=LT }
    trip { x = f32[] parameter(0) ROOT y = add(x, exponential(f32[] convert(replica-id()))) }
    ENTRY e { x = f32[] parameter(0) ROOT y = while(x), condition=more, body=trip }"""
    nodes = optimise(parser.parse(text), OPTIONS).nodes
    assert [x["action"] for x in nodes if x.opcode == "effect"] == [Rank()]
    assert "exponential" in [x.opcode for x in nodes]


def test_only_tables_grow_with_the_ranks():
    def apart_from_tables(ranks):
        sources = pipeline.generate(stencil(ranks), OPTIONS)
        assert f"#define ODD_RANKS {ranks}\n" in sources.header and not sources.data
        kernels = [text for file, text in sources.model.items() if "kernels" in file]
        mpi = re.sub(r"\[RANKS\] = \{.*?\n\};", "", sources.model["odd_mpi.c"], flags=re.DOTALL)
        return re.findall(r"WORKSPACE_BYTES.*\n.*", sources.header), kernels, re.sub(r"\d+", "", mpi)

    assert apart_from_tables(4) == apart_from_tables(1024)


def test_a_sharded_program_may_call_the_users_c(tmp_path):
    import jax

    mesh = jax.sharding.AbstractMesh((2,), ("i",), (jax.sharding.AxisType.Auto,))

    @jax.shard_map(mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P(), check_vma=False)
    def total(x):
        return jax.lax.psum(jax.ffi.ffi_call("target", x)(x), "i")

    options = {"output": tmp_path, "name": "total", "custom_calls": {"target": "mine"}}
    header = aotxla.generate(total, np.zeros(6, np.float32), mpi=True, **options).read_text()
    assert "int mine(" in header and "TOTAL_X_DIM0 3\n" in header and "TOTAL_X_WHOLE_DIM0 6\n" in header
