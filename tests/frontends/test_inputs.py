"""Each kind of file, symbolic sizes and weight files."""

import collections
import contextlib
import json
import os
import sysconfig

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from c_programs import REPOSITORY, run

import aotxla
from aotxla import frontends
from aotxla.frontends import array_files, files
from aotxla.hlo.types import TYPES

X = np.arange(8, dtype=np.float32).reshape(2, 4)
TABLE = np.arange(48, dtype=np.float32).reshape(4, 12)
AFFINE = """HloModule affine
ENTRY main {
  layer.1 = (f32[2], bf16[2]) parameter(0)
  x.2 = f32[2] parameter(1)
  w = f32[2] get-tuple-element(layer.1), index=0
  b = bf16[2] get-tuple-element(layer.1), index=1
  ROOT y = f32[2] add(f32[2] multiply(w, x.2), f32[2] convert(b))
}
"""


def project(rows):
    return rows @ TABLE


def lowered():
    return jax.jit(project).lower(X)


def symbolic():
    def pairs(rows):
        return {"pairs": project(rows).reshape(-1, 24)}

    shape = jax.export.symbolic_shape("2*batch, 4")
    return jax.export.export(jax.jit(pairs), platforms=["cpu"])(jax.ShapeDtypeStruct(shape, jnp.float32))


FILES = {
    "model.hlo": lambda: lowered().as_text("hlo", debug_info=True).encode("utf-8-sig"),
    "model.mlir": lambda: lowered().as_text(debug_info=True).encode("utf-8-sig"),
    "model.mlirbc": lambda: jax.export.export(jax.jit(project))(X).mlir_module_serialized,
    "model.pb": lambda: lowered().compiler_ir("hlo").as_serialized_hlo_module_proto(),
}


@pytest.mark.parametrize("name", FILES)
def test_files(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name]())
    np.testing.assert_array_equal(aotxla.compile(str(tmp_path / name))(X), X @ TABLE)


@pytest.mark.slow
def test_symbolic_sizes(tmp_path):
    exported, rows = symbolic(), np.tile(X, (3, 1))
    expected = (rows @ TABLE).reshape(3, 24)
    (tmp_path / "model.jaxexport").write_bytes(exported.serialize())
    for source in (exported, tmp_path / "model.jaxexport"):
        np.testing.assert_array_equal(aotxla.compile(source, dims={"batch": 3})(rows=rows)["pairs"], expected)
    np.testing.assert_array_equal(aotxla.compile(exported, rows)(rows)["pairs"], expected)
    np.testing.assert_array_equal(aotxla.compile(exported.mlir_module(), dims={"batch": 3})(rows), expected)
    example = jax.ShapeDtypeStruct(exported.in_avals[0].shape, jnp.float32)
    np.testing.assert_array_equal(aotxla.compile(project, example, dims={"batch": 3})(rows), rows @ TABLE)
    with pytest.raises(aotxla.Error, match="the Lowered has symbolic sizes"):
        aotxla.compile(jax.jit(project).lower(example))

    for dims, message in [
        ({}, "--dim batch=8"),
        ({"bach": 3}, "no symbolic dimension bach"),
        ({"batch": 0}, "at least 1"),
    ]:
        with pytest.raises(aotxla.Error, match=message):
            aotxla.compile(exported, dims=dims)
    with pytest.raises(aotxla.Error, match="not exported for these arguments"):
        aotxla.compile(exported, rows[:5])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["model.mlirbc", "model.pb"])
def test_a_damaged_file_is_refused(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name]()[:-40])
    with pytest.raises(aotxla.Error, match=f"{name}: error: this is not valid"):
        aotxla.compile(tmp_path / name)


def test_other_files_are_refused(tmp_path):
    (tmp_path / "image.hlo").write_bytes(b"\x89PNG\r\n\x1a\n")
    (tmp_path / "script.py").write_text("\n1 / 0")
    (tmp_path / "empty.mlir").write_text("\n")
    for name, message in [
        ("empty.mlir", "it is empty"),
        ("image.hlo", "not UTF-8"),
        ("absent.hlo", "No such file"),
        ("script.py", "script.py:model"),
        ("script.py:model", "script.py:2: error: the script raised ZeroDivisionError"),
    ]:
        with pytest.raises(aotxla.Error, match=message):
            frontends.load_program(str(tmp_path / name))


def test_constants_by_number_by_name_and_from_files(tmp_path):
    w, b = X[1, :2], np.array([1, -1], ml_dtypes.bfloat16)
    np.savez(tmp_path / "weights.npz", **{"layer.0": w, "layer.1": b})
    safetensors.numpy.save_file({"layer/0": w, "layer/1": b}, tmp_path / "weights.safetensors")
    for constants in (
        {0: (w, b)},
        {"layer": [w, b]},
        tmp_path / "weights.npz",
        tmp_path / "weights.safetensors",
    ):
        assert aotxla.compile(AFFINE, constants=constants)([1, 2]).tolist() == [5, 9]
    assert aotxla.compile(AFFINE, constants={"x.2": [1, 2]})((w, b)).tolist() == [5, 9]

    (tmp_path / "cut.npz").write_bytes((tmp_path / "weights.npz").read_bytes()[:100])
    for constants, message in [
        ({"y": w}, "constant 'y' names no one argument.*layer.0, layer.1, x"),
        ({2: w}, "a number below 2"),
        ({"x": X}, r"constant x must be float32\[2\]"),
        ({"x": w, 1: w}, "given twice"),
        (tmp_path / "cut.npz", "cannot read the constants"),
    ]:
        with pytest.raises(aotxla.Error, match=message):
            aotxla.compile(AFFINE, constants=constants)


def test_parameters_that_are_written_in_place_get_names():
    f = aotxla.compile("HloModule m ENTRY e { r = f32[2] add(f32[2] parameter(0), f32[2] parameter(1)) }")
    assert f([1, 2], arg1=[3, 4]).tolist() == [4, 6]


SCRIPT = """import numpy as np
table = np.arange(48, dtype=np.float32).reshape(4, 12)
model = (lambda rows: rows @ table), (np.zeros((2, 4), np.float32),)
"""


def test_an_export_names_no_folder(tmp_path):
    script = tmp_path / 'a "folder"' / "script.py"
    script.parent.mkdir()
    script.write_text(SCRIPT)
    text = frontends.export_text(frontends.load_program(f"{script}:model"))
    assert 'source_file="script.py"' in text and "folder" not in text


@pytest.mark.slow
def test_every_kind_of_model_is_a_cmake_source(tmp_path, monkeypatch):
    """CMake runs the command line on each."""
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    for name, content in FILES.items():
        (tmp_path / name).write_bytes(content())
    (tmp_path / "module.before_optimizations.txt").write_bytes(FILES["model.hlo"]())
    (tmp_path / "model.jaxexport").write_bytes(symbolic().serialize())
    (tmp_path / "script.py").write_text(SCRIPT)
    sources = [*FILES, "module.before_optimizations.txt", "script.py:model"]
    sources += ["model.jaxexport DIMS batch=1", "model.jaxexport DIMS batch=1:4"]
    project = [
        "cmake_minimum_required(VERSION 3.20)",
        "project(app C)",
        f'add_subdirectory("{REPOSITORY}" x)',
    ]
    project += [f"aotxla_add_library(m{n} SOURCE {source} SHARED)" for n, source in enumerate(sources)]
    (tmp_path / "CMakeLists.txt").write_text("\n".join(project))
    run("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-G", "Ninja")
    run("cmake", "--build", tmp_path / "build")
    for number in range(len(sources)):
        [result] = aotxla.load(tmp_path / "build" / f"libm{number}.so").call_flat(X)
        np.testing.assert_array_equal(result.reshape(2, 12), X @ TABLE)


NEGATE = """func.func @flip(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = stablehlo.negate %x : tensor<3xf32>
  return %y : tensor<3xf32>
}"""
CALLER = """func.func @outer(%x: tensor<3xf32>) -> tensor<3xf32> {
  %y = call @flip(%x) : (tensor<3xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}"""


@pytest.mark.slow
def test_stablehlo_needs_no_function_called_main():
    text = f"module {{\r  // a comment\r{NEGATE}\r{CALLER}}}"
    assert aotxla.compile(text)([1, 2, 3]).tolist() == [-1, -2, -3]
    with pytest.raises(aotxla.Error, match="any of flip, flop"):
        aotxla.compile(NEGATE + NEGATE.replace("flip", "flop"))


@pytest.mark.parametrize(
    ("opening", "is_stablehlo"),
    [
        ("module {\n  // a comment\n  func.func @main", True),
        ("// RUN: tool\nmodule // the model\n{ sdy.mesh @mesh", True),
        ('module { "func.func"()', True),
        ("builtin.module attributes {", True),
        ("!row = tensor<3xf32>", True),
        ("#loc.1= loc(unknown)", True),
        ("func.func\tprivate @f", True),
        ("module {\n  // a comment\n  x = f32[] parameter(0)", False),
        ("module { ROOT %x = f32[] constant(0)", False),
        ("func.func { x = f32[] parameter(0)", False),
    ],
)
def test_stablehlo_is_told_from_hlo(opening, is_stablehlo):
    assert bool(files._MLIR_TEXT.match(opening)) == is_stablehlo


@pytest.mark.parametrize("newline", ["\r", "\r\n"])
def test_an_export_may_be_edited(newline, tmp_path):
    model = frontends.load_model(lambda rows: {"y": -rows}, frontends.Examples((X,)), None, None)
    text = "\n// Made for the controller.\n" + frontends.export_text(model.program())
    (tmp_path / "model.hlo").write_text(text, "utf-8", newline=newline)
    np.testing.assert_array_equal(aotxla.compile(tmp_path / "model.hlo")(rows=X)["y"], -X)


@pytest.mark.slow
def test_portable_bytecode_takes_symbolic_sizes():
    f = aotxla.compile(symbolic().mlir_module_serialized, dims={"batch": 1})
    np.testing.assert_array_equal(f(X), (X @ TABLE).reshape(1, 24))


@pytest.mark.slow
def test_several_platforms():
    """The others' branches hold custom calls that have no C implementation."""
    a, platforms = np.diag(np.float32([3, 1, 2])), ("cuda", "cpu", "tpu")
    function = jax.jit(lambda a: jnp.linalg.qr(a, mode="r").diagonal() ** 2)
    exported = jax.export.export(function, platforms=platforms)(a)
    for source, dims in [
        (function.trace(a).lower(lowering_platforms=platforms), None),
        (exported, None),
        (exported.mlir_module(), {"_platform_index": 1}),
    ]:
        assert aotxla.compile(source, dims=dims)(a).tolist() == [9, 1, 4]
    with pytest.raises(aotxla.Error, match=r"several platforms.*--dim _platform_index"):
        aotxla.compile(exported.mlir_module_serialized)
    anywhere = jax.export.export(jax.jit(jnp.negative), platforms=platforms)(X)
    np.testing.assert_array_equal(aotxla.compile(anywhere.mlir_module_serialized)(X), -X)


@pytest.mark.slow
def test_a_serialised_export_keeps_its_classes_and_donations(tmp_path):
    state = collections.namedtuple("State", "position velocity")
    jax.export.register_namedtuple_serialization(state, serialized_name="tests.State")
    step = jax.jit(lambda unused, s: state(s.position + s.velocity, -s.velocity), donate_argnums=1)
    data = jax.export.export(step)(X, state(X, X)).serialize()
    f, now = aotxla.compile(data), state(X.copy(), X + 1)
    np.testing.assert_array_equal(f(X, now).velocity, -X - 1)
    f(X, now, out=now)
    np.testing.assert_array_equal(now, [2 * X + 1, -X - 1])

    elsewhere = aotxla.compile(data.replace(b"tests.State", b"other.State"))  # where it is not registered
    np.testing.assert_array_equal(elsewhere(X, (X, X)), [2 * X, -X])


def test_every_type_comes_from_safetensors(tmp_path):
    names = {"F8_E4M3": "f8e4m3fn", "F8_E5M2": "f8e5m2", "F8_E8M0": "f8e8m0fnu", "BF16": "bf16", "I16": "s16"}
    names |= {"BOOL": "pred", "U8": "u8", "F64": "f64"}
    header, data = {}, b""
    for name, type in names.items():
        stored = np.array([1, 4]).astype(TYPES[type].dtype).tobytes()
        header[type] = {"dtype": name, "shape": [2], "data_offsets": [len(data), len(data + stored)]}
        data += stored
    text = json.dumps(header, sort_keys=True).encode()
    (tmp_path / "w.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    parts = (f"f32[2] convert(w.{t})" for t in names.values())
    lines = "".join(f"w.{t} = {t}[2] parameter({n})\n" for n, t in enumerate(names.values()))
    module = f"ENTRY e {{ {lines} y = tuple({', '.join(parts)}) }}".replace("w.", "_")
    results = aotxla.compile(module, constants=tmp_path / "w.safetensors")()
    assert [y.tolist() for y in results] == [[1, 1 if t == "pred" else 4] for t in names.values()]


def test_any_damage_to_an_npz_is_an_error_or_harmless(tmp_path):
    np.savez_compressed(tmp_path / "w.npz", x=X)
    whole = (tmp_path / "w.npz").read_bytes()
    for place in range(len(whole)):
        (tmp_path / "w.npz").write_bytes(whole[:place] + bytes([whole[place] ^ 0x5D]) + whole[place + 1 :])
        with contextlib.suppress(ValueError):
            assert all(np.array_equal(x, X) for x in array_files.read_npz(tmp_path / "w.npz").values())


def test_an_export_for_several_devices_runs_whole():
    mesh, rows = jax.sharding.AbstractMesh((2,), ("rows",)), jax.sharding.PartitionSpec("rows")
    example = jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=jax.sharding.NamedSharding(mesh, rows))
    exported = jax.export.export(jax.jit(project), platforms=["cpu"])(example)
    assert exported.nr_devices == 2
    np.testing.assert_array_equal(aotxla.compile(exported)(X), X @ TABLE)
    by_shard = jax.shard_map(lambda x: x - x.max(), mesh=mesh, in_specs=rows, out_specs=rows)
    with pytest.raises(aotxla.Error, match="shards on several devices"):
        aotxla.compile(jax.export.export(jax.jit(by_shard), platforms=["cpu"])(example))
