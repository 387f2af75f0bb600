"""`--target wasm`: the JavaScript module in node, and the example page in a browser."""

import functools
import http.server
import json
import os
import queue
import re
import runpy
import shutil
import signal
import subprocess
import threading

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import REPOSITORY, generate, lookup_module, run, scale_module
from c_programs import aotxla as command

import aotxla

EXAMPLE = REPOSITORY / "examples" / "web"
W = np.random.default_rng(0).standard_normal((70, 83), np.float32)
X = np.sin(np.arange(5 * 70, dtype=np.float32)).reshape(5, 70)

PREAMBLE = """
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { load } from "./model.mjs";
const x = Float32Array.from({ length: 350 }, (_, n) => Math.sin(n));
const state = { count: 1, flags: [true, false] };
"""

# It shows the example in a frame, and reports the first thing that the example says or throws.
WATCHER = """<iframe src="index.html"></iframe><script>
const page = frames[0], report = (text) => fetch("report", { method: "POST", body: text });
page.onerror = report;
(function watch() {
  const status = page.document.getElementById("status")?.textContent;
  if (!status?.startsWith("Frame")) return setTimeout(watch, 20);
  const corner = page.document.querySelector("canvas").getContext("2d").getImageData(0, 0, 1, 1).data;
  report(`${status} ${corner}`);
})();
</script>"""


def step(state, x):
    jax.debug.print("count {} of {}", state["count"], x[0, :1])
    x = equinox.error_if(x, state["count"] < 0, "the count is negative")
    new = {"count": state["count"] + 1, "flags": ~state["flags"]}
    return new, jnp.tanh(x @ W / 8), (x > 0).any(), None


@pytest.fixture(scope="module", autouse=True)
def clang():
    """Zig would first build its C library, which takes a while."""
    if not all(map(shutil.which, ("node", "clang"))) or not os.path.isdir("/usr/include/wasm32-wasi"):
        pytest.skip("node, and clang with Debian's wasi-libc, must be installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WASM_CC", "clang")
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wasm")
    state = {"count": np.int8(0), "flags": np.zeros(2, bool)}
    assert aotxla.build(step, state, X, name="model", target="wasm", output=folder) == folder / "model.wasm"
    return folder


def node(folder, script):
    (folder / "main.mjs").write_text(PREAMBLE + script)
    return run("node", folder / "main.mjs")


def test_a_model_runs_in_node(folder):
    script = """
const { run } = await load();
const [next, y, any, nothing] = run(state, x);
assert.deepEqual([next, any, nothing], [{ count: 2, flags: Uint8Array.of(0, 1) }, true, null]);
assert.equal(run(next, x.map((value) => -value))[0].count, 3);
assert.ok(y instanceof Float32Array);
assert.deepEqual(run.inputs[2], { name: "x", type: "f32", dims: [5, 70] });
console.log(JSON.stringify([...y]));
"""
    *logged, y = node(folder, script).splitlines()
    assert logged == ["count 1 of [0]", "count 2 of [0]"]
    np.testing.assert_allclose(json.loads(y), np.tanh(X @ W / 8).ravel(), atol=1e-5)


def test_it_uses_vectors_and_asks_nothing_of_wasi(folder):
    script = """
const module = new WebAssembly.Module(readFileSync(new URL("model.wasm", import.meta.url)));
assert.deepEqual(WebAssembly.Module.imports(module).map((i) => i.module), ["aotxla"]);
await load({ wasm: module });
"""
    node(folder, script)
    code = (folder / "model.wasm").read_bytes()[: -W.nbytes]
    assert code.count(b"\xfd\xe6\x01") > 8  # f32x4.mul


def test_wrong_calls_and_failed_checks_throw(folder):
    script = r"""
const { run } = await load({ log() {} });
const refusals = [
  [[state], /takes \(state, x\), but got 1/],
  [[state, x.subarray(1)], /argument x must be Float32Array\(350\), for f32\[5,70\], but has 349 elements/],
  [[state, new Float64Array(350)], /but is Float64Array/],
  [[state, "text"], /but is String/],
  [[{ count: 1 }, x], /argument state.flags .* but is undefined/],
  [[{ ...state, more: 1 }, x], /must have the members count, flags, but has count, flags, more/],
  [[{ ...state, count: 200 }, x], /holds 200/],
  [[{ ...state, count: 0.5 }, x], /holds 0.5/],
  [[{ ...state, flags: Uint8Array.of(0, 2) }, x], /holds 2/],
  [[{ ...state, count: -1 }, x], { status: 16, message: /the count is negative/ }],
];
for (const [values, error] of refusals) assert.throws(() => run(...values), error);
assert.equal(run(state, x)[0].count, 2);
await assert.rejects(load({ weights: new Uint8Array(64) }), /are built in/);
await assert.rejects(load({ wasm: Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0) }), /not the model/);
"""
    node(folder, script)


def test_entry_points_types_and_a_file_of_weights(tmp_path):
    entries = {
        "wide": "ENTRY e { x = s64[2] parameter(0) ROOT y = s64[2] add(x, x) }",
        "square": "ENTRY e { z = c64[] parameter(0) ROOT y = c64[] multiply(z, z) }",
        "half": "ENTRY e { x = bf16[1] parameter(0) ROOT y = f32[1] convert(x) }",
        "draw": "ENTRY e { a = f32[] parameter(0) b = f32[] parameter(1) "
        "ROOT y = f32[4] rng(a, b), distribution=rng_uniform }",
        "lookup": lookup_module(100),
    }
    aotxla.build(entries, name="model", target="wasm", separate_weights=True, output=tmp_path)
    script = """
const model = await load({ seed: 7 }), twin = await load({ seed: 7 });
assert.deepEqual(model.wide([2n ** 60n + 1n, -3]), BigInt64Array.of(2n ** 61n + 2n, -6n));
assert.deepEqual(model.square([1, 2]), Float32Array.of(-3, 4));
assert.deepEqual(model.half(Uint16Array.of(0x3fc0)), Float32Array.of(1.5));
assert.throws(() => model.half([1.5]), /must be Uint16Array/);
assert.deepEqual(model.lookup(4000), Int32Array.of(4100));
const first = model.draw(0, 1);
assert.deepEqual(twin.draw(0, 1), first);
assert.notDeepEqual(model.draw(0, 1), first);
const weights = readFileSync(new URL("model.weights", import.meta.url));
weights[200] ^= 1;
await assert.rejects(load({ weights }), /not whole weights/);
"""
    node(tmp_path, script)


def test_default_sources_build_for_wasi(tmp_path):
    sources = generate(lookup_module(100), tmp_path / "out")
    main = """#include "lookup.h"
static _Alignas(64) char workspace[LOOKUP_WORKSPACE_BYTES(1)];
int main(void) { int32_t i = 4000, y; return lookup_run(0, workspace, &i, &y) || y != 4100; }"""
    (tmp_path / "main.c").write_text(main)
    flags = ["--target=wasm32-wasi", "-DAOTXLA_NO_THREADS", "-Wall", "-Werror", "-Iout"]
    run("clang", *flags, *sources, "main.c", "-lm", "-o", "main.wasm", cwd=tmp_path)
    run("node", REPOSITORY / "examples" / "toolchains" / "wasi.mjs", tmp_path / "main.wasm")


@pytest.mark.parametrize("flag", ["--flush-subnormals", "--profile", "--mpi", "--custom-call=f=g"])
def test_refusals(flag, tmp_path, capsys):
    (tmp_path / "model.hlo").write_text(scale_module(2))
    assert command("compile", tmp_path / "model.hlo", "--target=wasm", "-o", tmp_path / "out", flag) == 1
    assert re.match("error: (WebAssembly|the JavaScript module) ", capsys.readouterr().err)


def test_python_does_not_run_it():
    with pytest.raises(aotxla.Error, match="aotxla compile --target wasm"):
        aotxla.compile(scale_module(2), target="wasm")


def test_a_missing_compiler_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("WASM_CC", "cc" if "clang" not in run("cc", "--version") else "false")
    with pytest.raises(aotxla.Error, match="wasi-libc"):
        aotxla.build(scale_module(2), target="wasm", output=tmp_path)


def browse(folder, page):
    """What the page posts, once Chromium has it from a server of ours. No other name resolves."""
    reports = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            reports.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_error(410)

    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update no-proxy-server" + " no-sandbox" * (os.geteuid() == 0)
    browser = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]
    browser.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/{page}"
        with subprocess.Popen([*browser, address], process_group=0) as process:
            try:
                return reports.get(timeout=300)
            finally:
                os.killpg(process.pid, signal.SIGKILL)
                server.shutdown()


@pytest.mark.slow
def test_the_example_page_in_a_browser(tmp_path):
    if not shutil.which("chromium"):
        pytest.skip("chromium must be installed")
    shutil.copy(EXAMPLE / "index.html", tmp_path)
    (tmp_path / "watcher.html").write_text(WATCHER)
    flags = ["--name=patterns", "--target=wasm", "-o", tmp_path / "out"]
    assert command("compile", f"{EXAMPLE}/patterns.py:model", *flags) == 0
    report = browse(tmp_path, "watcher.html")
    found = re.fullmatch(r"Frame (\d+) took .* is ([\d.]+)\. (.*)", report)
    assert found, report

    example = runpy.run_path(str(EXAMPLE / "patterns.py"))
    frame, u, v = jax.jit(example["frame"]), example["field"] + 1, example["field"].copy()
    v[92:100, 92:100] = 0.5
    result = {"state": {"u": u, "v": v}}
    for _ in range(int(found[1])):
        result = frame(result["state"], 0.037, 0.06)
    np.testing.assert_allclose(float(found[2]), result["mean"], rtol=1e-3)
    np.testing.assert_allclose(json.loads(f"[{found[3]}]"), result["pixels"][0, 0], atol=1)


def test_open_sizes(tmp_path):
    x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 2"), np.float32)
    settings = {"name": "model", "target": "wasm", "dims": {"rows": (1, 9)}, "output": tmp_path}
    aotxla.build(lambda x: (jnp.concatenate([x, -x]), x.sum()), x, **settings)
    script = """
const { run } = await load();
assert.deepEqual(run([1, 2], { rows: 1 }), [Float32Array.of(1, 2, -1, -2), 3]);
assert.deepEqual(run(new Float32Array(18).fill(1), { rows: 9 }).map((y) => y.length ?? y), [36, 18]);
assert.throws(() => run([1, 2]), /takes \\(x, {rows}\\)/);
assert.throws(() => run([1, 2], { rows: 2 }), /must be Float32Array\\(4\\)/);
assert.throws(() => run(new Float32Array(20), { rows: 10 }), /rows must be from 1 to 9, but is 10/);
"""
    node(tmp_path, script)
