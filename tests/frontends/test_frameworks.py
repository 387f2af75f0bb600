"""The routes from PyTorch and Keras, and the refusals of what other frameworks save."""

import importlib.util
import os
import re
import sys

import numpy as np
import pytest
from c_programs import REPOSITORY, run

import aotxla

RESOURCES = """
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %scale = stablehlo.constant dense_resource<torch_tensor_3_torch.float32> : tensor<3xf32>
  %keep = stablehlo.constant dense_resource<"the mask"> : tensor<3xi1>
  %scaled = stablehlo.multiply %x, %scale : tensor<3xf32>
  %y = stablehlo.select %keep, %scaled, %x : tensor<3xi1>, tensor<3xf32>
  return %y : tensor<3xf32>
}
"""
BLOBS = """
{-#
  dialect_resources: {
    builtin: {
      torch_tensor_3_torch.float32: "0x04000000000000400000404000008040",
      "the mask": "0x01000000010001"
    }
  }
#-}
"""

# Keras takes its back end when it is first imported, so it has a process of its own.
KERAS = """
import sys
sys.modules["tensorflow"] = None
import keras, numpy as np, aotxla
from keras import layers
keras.utils.set_random_seed(0)
model = keras.Sequential([
    layers.Input((8, 3)), layers.Conv1D(4, 3, activation="relu"), layers.BatchNormalization(),
    layers.Dropout(0.5), layers.GRU(5), layers.Dense(2),
])
x = np.random.default_rng(0).standard_normal((2, 8, 3), np.float32)
np.testing.assert_allclose(aotxla.compile(model, x)(x), model(x), rtol=1e-5, atol=1e-6)
model.save("saved.keras")
try:
    aotxla.compile("saved.keras")
except aotxla.Error as error:
    print(error)
"""


def manual(heading):
    """The code blocks of one section of the page."""
    page = (REPOSITORY / "docs" / "frameworks.md").read_text("utf-8")
    return re.findall(r"(?ms)^```\w+\n(.*?)^```$", page.split(f"\n## {heading}\n")[1].split("\n## ")[0])


def on_keras(backend, script, folder):
    if not importlib.util.find_spec("keras"):
        pytest.skip("keras must be installed")
    return run(sys.executable, "-c", script, cwd=folder, env=os.environ | {"KERAS_BACKEND": backend})


@pytest.fixture
def torch():
    pytest.importorskip("torch_mlir")
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def test_constants_may_be_resources():
    np.testing.assert_array_equal(aotxla.compile(RESOURCES + BLOBS)([1, 1, 1]), [2, 1, 4])


def test_complex_constants_may_be_written_out_or_resources():
    text = """
    func.func @main(%x: tensor<2xcomplex<f32>>) -> tensor<2xcomplex<f32>> {
      %shift = stablehlo.constant dense<[(1.0, 2.0), (3.0, 4.0)]> : tensor<2xcomplex<f32>>
      %scale = stablehlo.constant dense_resource<scale> : tensor<2xcomplex<f32>>
      %scaled = stablehlo.multiply %x, %scale : tensor<2xcomplex<f32>>
      %y = stablehlo.add %scaled, %shift : tensor<2xcomplex<f32>>
      return %y : tensor<2xcomplex<f32>>
    }
    {-#
      dialect_resources: {
        builtin: {
          scale: "0x0400000000000040000000000000000000004040"
        }
      }
    #-}
    """
    np.testing.assert_array_equal(aotxla.compile(text)(np.ones(2, np.complex64)), [3 + 2j, 3 + 7j])


@pytest.mark.slow
def test_a_resource_that_was_left_out_is_refused():
    with pytest.raises(aotxla.Error, match=r"dense_resource<torch_tensor_3_torch\.float32> were left out"):
        aotxla.compile(RESOURCES)


@pytest.mark.parametrize("name", ["model.onnx", "model.pb", "model"])
def test_an_onnx_file_is_named_as_such(name, tmp_path):
    (tmp_path / name).write_bytes(b"\x08\x0a\x12\x07pytorch\x1a\x062.13.0\x3a\x00\x42\x02\x10\x14")
    with pytest.raises(
        aotxla.Error, match=rf"{name}: error: this is an ONNX model.*\n.*PyTorch, Keras or JAX"
    ):
        aotxla.compile(tmp_path / name)


@pytest.mark.slow
def test_an_onnx_object_is_named_as_such():
    onnx = pytest.importorskip("onnx")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], []))
    for source in (model, model.SerializeToString()):
        with pytest.raises(aotxla.Error, match="this is an ONNX model"):
            aotxla.compile(source)


@pytest.mark.slow
def test_keras_on_jax_needs_no_tensorflow(tmp_path):
    assert "this is a saved Keras model" in on_keras("jax", KERAS + manual("Keras")[0], tmp_path)


@pytest.mark.slow
def test_keras_on_another_back_end_is_told_to_use_jax(tmp_path):
    script = (
        "import keras, aotxla, pytest\nwith pytest.raises(aotxla.Error, match='numpy.*\\n.*BACKEND=jax'):"
    )
    on_keras("numpy", script + " aotxla.compile(keras.layers.Dense(2), [[1.0]])", tmp_path)


@pytest.mark.slow
def test_torch_the_manuals_route_to_c(torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, export, command = manual("PyTorch")
    session = {}
    exec(export, session)
    run("sh", "-euc", f"{sys.executable} -m {command}")
    x = session["x"]
    expected = session["module"](x).detach()
    np.testing.assert_allclose(aotxla.load("out/libnet.so")(x), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["transformer", "lstm"])
def test_torch_layers(torch, kind):
    from torch_mlir import fx

    make = {
        "transformer": lambda: torch.nn.TransformerEncoderLayer(16, 2, 32),
        "lstm": lambda: torch.nn.LSTM(16, 8),
    }
    module, x = make[kind]().eval(), torch.randn(3, 2, 16)
    compiled = aotxla.compile(str(fx.export_and_import(module, x, output_type="stablehlo")))
    for actual, expected in zip(
        compiled.call_flat(x), torch.utils._pytree.tree_leaves(module(x)), strict=True
    ):
        np.testing.assert_allclose(actual, expected.detach(), rtol=1e-4, atol=1e-5)


@pytest.mark.slow
def test_torch_objects_and_files_are_named_as_such(torch, tmp_path):
    module, x = torch.nn.Linear(3, 2), torch.ones(3)
    exported = torch.export.export(module, (x,))
    torch.save(module.state_dict(), tmp_path / "saved")
    torch.export.save(exported, tmp_path / "exported.pt2")
    for source in (module, exported, tmp_path / "saved", (tmp_path / "exported.pt2").read_bytes()):
        with pytest.raises(aotxla.Error, match=r"this is a PyTorch .*\n.*torch_mlir"):
            aotxla.compile(source, *[x] * (source is module))
