"""aotxla inspect, and its page in a browser."""

import json
import os
import re
import shutil
import urllib.parse

import pytest
from c_programs import aotxla, run

MARKUP = "<img src=x onerror=alert(1)>"
SCRIPT = f"""
import jax
import jax.numpy as jnp
import numpy as np

weights = np.random.default_rng(0).standard_normal((256, 256), np.float32)

def model(inputs):
    hidden = inputs["{MARKUP}"] @ weights  # </pre><script>alert(2)</script>
    return jnp.sort(hidden[:, 0]), hidden[::2] * hidden[1::2]

model = model, ({{"{MARKUP}": np.ones((128, 256), np.float32)}},)
"""
PRODUCT_LINE = 9

LOOP = """
step {
  state = (s32[], f32[1000]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[1000] get-tuple-element(state), index=1
  ROOT next = tuple(add(i, s32[] constant(1)), add(multiply(x, x), x))
}
more {
  state = (s32[], f32[1000]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  ROOT less = pred[] compare(i, s32[] constant(50)), direction=LT
}
ENTRY main {
  x = f32[1000] parameter(0)
  ROOT end = while(tuple(s32[] constant(0), x)), condition=more, body=step
}
"""

# The page allows no script, so one in a frame round it takes the measurements.
HARNESS = """<iframe src="page.html" width="1400" height="1200"></iframe><output></output>
<script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  const box = element => element.getBoundingClientRect().toJSON();
  const closed = all("details")[1], wasVisible = closed.querySelector(".c").checkVisibility();
  closed.querySelector("summary").click();
  document.querySelector("output").textContent = encodeURIComponent(JSON.stringify({
    text: page.body.innerText,
    active: all("script, img, link, iframe, [src], [href]").length,
    panes: all("details:first-of-type section").map(pane => ({...box(pane), text: pane.innerText})),
    bars: all(".bar").map(box),
    plot: box(page.querySelector(".plot")),
    boxes: all(".plot div").map(box),
    opens: !wasVisible && closed.querySelector(".c").checkVisibility(),
  }));
};
</script>"""


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.py").write_text(SCRIPT)
    return f"{tmp_path}/net.py:model"


def test_the_report(model, capsys):
    assert aotxla("inspect", model, "--seconds=0.01", "--threads=1") == 0
    report = capsys.readouterr().out
    assert re.search(rf"argument +inputs.{re.escape(MARKUP)} +f32\[128,256\]", report)
    assert re.search(r"Workspace +1\d\d KiB", report) and re.search(r"Stack +[\d.]+ KiB", report)
    assert re.search(r"Weights +256 KiB", report) and re.search(r"FLOPs +16.8 M", report)
    assert re.search(rf"s +[\d.]+% +16.8 M +\d+ +1 +\d+% +\w+_matmul_\w+ +net.py:{PRODUCT_LINE} ", report)
    assert sum(map(float, re.findall(r"s +([\d.]+)%", report))) > 99


SCOPED = """
import jax, jax.numpy as jnp, numpy as np

def model(x):
    with jax.named_scope("outer"), jax.named_scope("squash"):
        y = jax.lax.fori_loop(0, 20, lambda _, y: jnp.tanh(y[::-1]), x + 1)
    with jax.named_scope("running"):
        return jnp.cumsum(y)

model = model, (np.ones(100_000, np.float32),)
"""


def test_a_scalar_kernel_on_one_thread_shows(tmp_path, capsys):
    (tmp_path / "scoped.py").write_text(SCOPED)
    assert aotxla("inspect", f"{tmp_path}/scoped.py:model", "--target=avx2", "--threads=4", "--no-run") == 0
    report = capsys.readouterr().out
    assert re.search(r"100 k +8 +4 +- +\w+ +scoped.py:6 +squash ", report)
    assert re.search(r"100 k +1 +1 +- +\w+ +scoped.py:8 +running ", report)
    assert "2 M" not in report.split("FLOPs/call")[1]  # filling the first state is not the loop's work


def test_kernels_have_the_names_that_the_c_gives_them(model, tmp_path, capsys):
    assert aotxla("generate", model, "--name=net", "-o", tmp_path / "c") == 0
    assert aotxla("inspect", model, "--name=net", "--no-run") == 0
    names = re.findall(r" (net_\w+) ", capsys.readouterr().out)
    text = "".join(path.read_text() for path in tmp_path.glob("c/*.c"))
    assert any("hidden" in name for name in names) and all(f"void {name}(" in text for name in names)


@pytest.mark.parametrize(
    ("target", "rows", "columns", "count"),
    [
        ("avx2", 64, 512, "16.8 M"),
        ("neon", 64, 512, "16.8 M"),
        ("plain", 64, 512, "16.8 M"),
        ("avx2", 64, 1, "32.8 k"),
    ],
)
def test_a_product_of_integers_is_counted(target, rows, columns, count, tmp_path, capsys):
    (tmp_path / "bytes.py").write_text(
        "import jax.numpy as jnp, numpy as np\n"
        f"w = np.random.default_rng(0).integers(-128, 128, (256, {columns}), np.int8)\n"
        f"model = lambda x: jnp.dot(x, w, preferred_element_type='i4'), (np.ones(({rows}, 256), np.int8),)"
    )
    assert aotxla("inspect", f"{tmp_path}/bytes.py:model", "--target", target, "--no-run") == 0
    assert capsys.readouterr().out.count(count) == 2  # in all, and in its kernel


def test_another_target_needs_no_compiler(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    (tmp_path / "loop.hlo").write_text(LOOP)
    page = tmp_path / "page.html"
    assert aotxla("inspect", tmp_path / "loop.hlo", "--target=neon", "--no-run", "--html", page) == 0
    assert re.search(r"FLOPs +100 k\n", capsys.readouterr().out)
    assert "The module names no line." in page.read_text()


@pytest.mark.slow
def test_the_page_in_chromium(model, tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium must be installed")
    assert aotxla("inspect", model, "--seconds=0.01", "--html", tmp_path / "page.html") == 0
    (tmp_path / "harness.html").write_text(HARNESS)
    flags = ["--headless", "--disable-gpu", "--no-first-run", "--allow-file-access-from-files"]
    flags += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # it refuses to start as root otherwise
    document = run("chromium", *flags, "--dump-dom", (tmp_path / "harness.html").as_uri(), timeout=200)
    seen = json.loads(urllib.parse.unquote(re.search("<output>(.*)</output>", document)[1]))

    assert seen["active"] == 0 and MARKUP in seen["text"] and "<script>alert(2)</script>" in seen["text"]
    assert seen["opens"] and max(bar["width"] for bar in seen["bars"]) > 100
    python, hlo, c = seen["panes"]
    assert python["top"] == hlo["top"] == c["top"] and python["left"] < hlo["left"] < c["left"]
    assert "net.py" in python["text"] and "%kernel {" in hlo["text"] and "void jit_model_" in c["text"]
    plot = seen["plot"]
    assert max(box["height"] for box in seen["boxes"]) > plot["height"] / 2
    for box in seen["boxes"]:
        assert plot["left"] <= box["left"] < box["right"] <= plot["right"] + 1
        assert plot["top"] - 1 <= box["top"] < box["bottom"] <= plot["bottom"]
