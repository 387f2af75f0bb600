"""The examples that run from C, built with CMake as their users build them."""

import os
import re
import runpy
import sys
import sysconfig

import numpy as np
import pytest
from c_programs import REPOSITORY, run

from aotxla.toolchain import folders

pytestmark = pytest.mark.slow


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)

    def build_example(example, program):
        settings = [f"-Daotxla_DIR={folders.CMAKE}", f"-DPython3_EXECUTABLE={sys.executable}"]
        settings.append("-DCMAKE_C_FLAGS=-Wall -Wextra -Werror")
        run("cmake", "-S", REPOSITORY / "examples" / example, "-B", tmp_path, "-G", "Ninja", *settings)
        run("cmake", "--build", tmp_path)
        return tmp_path / program

    return build_example


def test_embeddings_agree_with_onnx_runtime(build):
    import onnxruntime
    import tokenizers
    from huggingface_hub import hf_hub_download

    sentences = [
        "How do I bake bread?",
        "Knead the dough, let it rise and put it in a hot oven.",
        "The unpronounceable XLA-to-C compiler's 2nd run took 0.35s (really!)",
        "",
    ]
    embed = build("embeddings", "embed")
    ours = np.loadtxt(run(embed, "--vectors", *sentences).splitlines())

    tokenizer = tokenizers.Tokenizer.from_file(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
    ).compile()
    session = onnxruntime.InferenceSession(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    for sentence, embedding in zip(sentences, ours, strict=True):
        ids = np.array([[token for token in tokenizer.encode(sentence).ids if token != 0]])
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = session.run(None, feed)[0][0].mean(axis=0)
        np.testing.assert_allclose(embedding, mean / np.linalg.norm(mean), rtol=0, atol=1e-4)

    similarities = [float(line.split()[0]) for line in run(embed, *sentences[:3]).splitlines()]
    assert similarities[0] == 1 and similarities[1] > similarities[2] + 0.3


@pytest.mark.lengthy
def test_chat(build):
    import tokenizers
    from huggingface_hub import hf_hub_download

    chat = build("chat", "chat")
    path = hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "tokenizer.json")
    tokenizer = tokenizers.Tokenizer.from_file(path).compile()
    for question in ["It's 25.5 km  away,\n\n  isn't it?! (Café XLA-to-C)", ""]:
        turns = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
        assert list(map(int, run(chat, "--tokens", question).split())) == list(tokenizer.encode(turns).ids)
    assert "Paris" in run(chat, "What is the capital of France?")
    # The answer is on the cache's first page, and the question on its third.
    story = "My dog is called Biscuit. " + "It rained all day, and the roads were wet. " * 12
    assert "Biscuit" in run(chat, story + "What is my dog called?")


def test_ode(build):
    output = run(build("ode", "fit"))
    assert "maximum number of solver steps" in output
    assert "The rates are recovered." in output


def test_kalman(build):
    assert "The pole is balanced." in run(build("kalman", "stabilise"))


@pytest.mark.lengthy
def test_mjx_follows_xla(build):
    table = np.loadtxt(run(build("mjx", "hop")).splitlines()[1:-1])
    step, (position, velocity, control) = runpy.run_path(str(REPOSITORY / "examples/mjx/hopper.py"))["model"]
    for row in table[:20]:  # the fall, the landing and the rest before the jump
        np.testing.assert_allclose(row[1:], position, atol=2e-3)
        for _ in range(50):
            position, velocity = step(position, velocity, control).values()


def test_mpc_follows_its_target_round_the_obstacle(build, tmp_path):
    needs = run("sh", "-c", '"$0" 2>&1 > flight.csv', build("mpc", "fly"), cwd=tmp_path)
    flight = np.genfromtxt(tmp_path / "flight.csv", delimiter=",", names=True)
    obstacle = runpy.run_path(str(REPOSITORY / "examples/mpc/drone.py"))["obstacle"]
    path, target = flight["x"] + 1j * flight["height"], flight["target_x"] + 1j * flight["target_height"]
    centre = complex(*obstacle["centre"])
    assert abs(target - centre).min() < obstacle["radius"] < abs(path - centre).min()
    assert np.median(abs(path - target)) < 0.1

    run(sys.executable, REPOSITORY / "examples/mpc/plot.py", "flight.csv", "flight.png", cwd=tmp_path)
    assert (tmp_path / "flight.png").read_bytes().startswith(b"\x89PNG")
    stated = int(re.search(r"at most (\d+) bytes", needs)[1])
    frames = re.findall(r"\t(\d+)\t", "".join(path.read_text() for path in tmp_path.rglob("*.su")))
    assert max(map(int, frames)) < stated < sum(map(int, frames)) + 8192
