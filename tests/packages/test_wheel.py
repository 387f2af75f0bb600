"""`aotxla wheel`. Each wheel is installed by pip, in an environment that has NumPy and nothing else."""

import ast
import base64
import csv
import hashlib
import importlib.metadata
import json
import platform
import re
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from c_programs import aotxla as command
from c_programs import run, scale_module

import aotxla
from aotxla.packages.platform_tag import platform_tag

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="wheels are for Linux")

SCRIPT = """
import equinox, jax, jax.numpy as jnp, numpy as np
W = np.random.default_rng(0).standard_normal((256, 256), np.float32)

def step(state, x, *, steps):
    jax.debug.print("count {}", state["count"])
    x = equinox.error_if(x, steps < 0, "steps is negative")
    return {"count": state["count"] + steps, "y": x @ W}, [x.max()]

model = jax.jit(step).lower({"count": np.int8(0)}, W, steps=np.int8(0))
"""

PREAMBLE = """
import numpy as np
x = np.random.default_rng(1).standard_normal((256, 256), np.float32)
state = {"count": 1}
"""

WRONG_CALLS = [
    "run(state, x)",
    "run(state, x, 2)",
    "run(state, x[1:], steps=2)",
    "run(state, x.astype(np.float64), steps=2)",
    "run({'total': 1}, x, steps=2)",
    "run(state, x, steps=300)",
    "run(state, x, steps=1.5)",
    "run(state, 'x', steps=2)",
    "run(state, x, steps=2, out=({'count': np.zeros((), np.int8), 'y': x}, [np.zeros((), np.float32)]))",
    "run(state, x, steps=-1)",
]

TYPED = """
import numpy as np
import stepper
state, [largest] = stepper.run({"count": 1}, np.ones((256, 256)), steps=2)
reveal_type(state["y"])
stepper.run(state, largest, steps=2)
state["z"]
stepper.run(state, largest)
"""


def link_distribution(name, python):
    """Stands in for pip's download of it."""
    packages = run(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    distribution = importlib.metadata.distribution(name)
    for top in {file.parts[0] for file in distribution.files} - {".."}:
        Path(packages, top).symlink_to(distribution.locate_file(top))


def environment(folder, *distributions):
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    for name in distributions:
        link_distribution(name, folder / "bin" / "python")
    return folder / "bin" / "python"


def install(python, wheel):
    """With no index, it fails unless the tag fits and all that the wheel requires is there."""
    run(
        sys.executable,
        "-m",
        "pip",
        "--isolated",
        "--python",
        python,
        "install",
        "--no-index",
        "--no-compile",
        wheel,
    )


def write(text, folder, *flags):
    (folder / "model.hlo").write_text(text)
    assert command("wheel", folder / "model.hlo", "-o", folder / "dist", "--target=plain", *flags) == 0
    return next((folder / "dist").iterdir())


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    (folder / "step.py").write_text(SCRIPT)
    flags = ["--name=stepper", "--version=1.2rc1", "-o", folder / "dist"]
    assert command("wheel", f"{folder}/step.py:model", *flags) == 0
    [wheel] = (folder / "dist").iterdir()
    return wheel


@pytest.fixture(scope="module")
def python(wheel):
    python = environment(wheel.parents[1] / "venv", "numpy")
    install(python, wheel)
    return python


@pytest.fixture(scope="module")
def library(python):
    return next(python.parents[1].rglob("libstepper.so"))


def test_it_runs_with_numpy_alone(python):
    script = """
import importlib.util, os, pickle, stepper
assert not any(map(importlib.util.find_spec, ["aotxla", "jax", "cffi", "ml_dtypes"]))
assert pickle.loads(pickle.dumps(stepper.run)) is stepper.run and stepper.__version__ == "1.2rc1"
W = np.random.default_rng(0).standard_normal((256, 256), np.float32)

def check(threads):
    new, [largest] = stepper.run(state, x.T, steps=2)
    assert (new["count"], new["count"].dtype, largest) == (3, np.int8, x.max())
    np.testing.assert_allclose(new["y"], x.T @ W, atol=1e-4)

for threads in (1, 2):
    stepper.configure(threads=threads)
    check(threads)
if os.fork() == 0:
    check(threads)
    os._exit(0)
assert os.wait()[1] == 0
"""
    assert run(python, "-I", "-u", "-c", PREAMBLE + script, timeout=300) == "count 1\n" * 3


def test_it_refuses_as_load_does(python, library):
    script = f"""
messages = []
for call in {WRONG_CALLS}:
    try:
        eval(call)
    except Error as error:
        messages.append(str(error))
"""
    session = {"run": aotxla.load(library), "Error": aotxla.Error}
    exec(PREAMBLE + script, session)
    assert len(session["messages"]) == len(WRONG_CALLS) and "steps is negative" in session["messages"][-1]
    own = f"import json\nfrom stepper import *{PREAMBLE}{script}print(json.dumps(messages))"
    assert json.loads(run(python, "-I", "-c", own).splitlines()[-1]) == session["messages"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64 has variants")
def test_it_chooses_its_variant_at_run_time(python, library):
    script = "import ctypes, sys; f = ctypes.CDLL(sys.argv[1]).stepper_variant; f.restype = ctypes.c_char_p"
    asking = [python, "-S", "-c", f"{script}; print(f().decode())", library]
    flags = Path("/proc/cpuinfo").read_text().split()
    assert run(*asking).strip() == (
        "avx512" if "avx512vl" in flags else "avx2" if "avx2" in flags else "sse2"
    )
    if not shutil.which("qemu-x86_64"):
        pytest.skip("qemu-user must be installed to try an old processor")
    assert run("qemu-x86_64", "-cpu", "Nehalem", *asking).strip() == "sse2"


def test_its_tag_and_its_record(wheel, library):
    newest = max(map(int, re.findall(r"GLIBC_2\.(\d+)", run("objdump", "-p", library))))
    assert wheel.name == f"stepper-1.2rc1-py3-none-manylinux_2_{max(newest, 17)}_{platform.machine()}.whl"
    with zipfile.ZipFile(wheel) as archive:
        *rows, last = csv.reader(archive.read("stepper-1.2rc1.dist-info/RECORD").decode().splitlines())
        assert [row[0] for row in (*rows, last)] == archive.namelist()
        for file, digest, size in rows:
            data = archive.read(file)
            assert base64.urlsafe_b64decode(f"{digest[7:]}=") == hashlib.sha256(data).digest()
            assert int(size) == len(data)


def test_what_it_holds_of_aotxla_imports_only_numpy(wheel):
    """Even inside a function, where running it might not tell."""
    with zipfile.ZipFile(wheel) as archive:
        trees = [ast.parse(archive.read(file)) for file in archive.namelist() if "/_aotxla/" in file]
    nodes = [node for tree in trees for node in ast.walk(tree)]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    assert {module.partition(".")[0] for module in modules} - sys.stdlib_module_names == {"numpy", "stepper"}


@pytest.mark.slow
def test_its_types(python, tmp_path):
    api = pytest.importorskip("mypy.api")
    flags = ["--strict", "--config-file=", f"--cache-dir={tmp_path}", f"--python-executable={python}"]
    revealed, key, argument = (
        line for line in api.run([*flags, "-c", TYPED])[0].splitlines() if re.search("Revealed|error:", line)
    )
    assert re.search(r"ndarray\[tuple\[.*int, .*int\], .*32", revealed)
    assert 'has no key "z"' in key and 'Missing named argument "steps"' in argument


@pytest.mark.slow
def test_entry_points_narrow_types_random_numbers_and_custom_calls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bodies = {
        "narrow": "x = bf16[2] parameter(0) ROOT y = bf16[2] add(x, x)",
        "draw": "a = f32[] constant(0) b = f32[] constant(1) "
        "ROOT y = f32[4] rng(a, b), distribution=rng_uniform",
        "sense": 'ROOT y = s32[] custom-call(), custom_call_target="sensor"',
    }
    for name, body in bodies.items():
        Path(f"{name}.hlo").write_text(f"ENTRY e {{ {body} }}")
    Path("sensor.c").write_text("int read_sensor(int *value) { *value = 42; return 0; }")
    flags = ["wheel", *(f"--entry={name}={name}.hlo" for name in bodies), "--name=Kit", "--target=plain"]
    flags += ["--custom-call=sensor=read_sensor", "-o", "dist"]
    assert command(*flags) == 1 and not Path("dist").exists()
    assert command(*flags, "--link=sensor.c") == 0
    python = environment(tmp_path / "venv", "numpy", "ml_dtypes")
    install(python, next(Path("dist").glob("kit-*.whl")))
    script = """
import Kit
assert Kit.sense() == 42
assert (y := Kit.narrow([1, 2.5])).dtype.name == "bfloat16" and y.tolist() == [2, 5]
draws = [Kit.configure(seed=7) or [Kit.draw().tolist(), Kit.draw().tolist()] for _ in range(2)]
assert draws[0] == draws[1] and draws[0][0] != draws[0][1]
"""
    run(python, "-I", "-c", script)


@pytest.mark.slow
def test_open_sizes(python, tmp_path):
    shape = "jax.ShapeDtypeStruct(jax.export.symbolic_shape('rows, 2'), 'float32')"
    (tmp_path / "twice.py").write_text(
        f"import jax\nmodel = lambda x: jax.numpy.concatenate([x, -x]), ({shape},)"
    )
    flags = ["--name=twice", "--dim=rows=1:9", "--target=plain", "-o", tmp_path]
    assert command("wheel", f"{tmp_path}/twice.py:model", *flags) == 0
    install(python, next(tmp_path.glob("*.whl")))
    script = """
import twice
assert twice.run([[1, 2]]).tolist() == [[1, 2], [-1, -2]] and twice.run([[0, 0]] * 9).shape == (18, 2)
assert "float32[(2 * rows),2]" in twice.run.__doc__
try:
    twice.run([[0, 0]] * 10)
except twice.Error as error:
    print(error)
"""
    assert "rows must be from 1 to 9, but is 10" in run(python, "-I", "-c", script)


def test_a_cross_build_has_the_tag_of_its_machine(tmp_path, monkeypatch):
    if not shutil.which("aarch64-linux-gnu-gcc"):
        pytest.skip("aarch64-linux-gnu-gcc must be installed")
    monkeypatch.setenv("CC", "aarch64-linux-gnu-gcc")
    assert re.fullmatch(
        r"scale-0\.1\.0-py3-none-manylinux_2_\d+_aarch64\.whl", write(scale_module(2), tmp_path).name
    )


def test_a_library_that_needs_another_is_not_for_every_linux(tmp_path):
    (tmp_path / "empty.c").write_text("int nothing;")
    run("cc", "-shared", "empty.c", "-o", "libown.so", cwd=tmp_path)
    run("cc", "-shared", "empty.c", "-Wl,--no-as-needed", "-L.", "-lown", "-o", "user.so", cwd=tmp_path)
    assert platform_tag(tmp_path / "user.so") == f"linux_{platform.machine()}"
    with pytest.raises(aotxla.Error, match="wheels are for Linux"):
        platform_tag(tmp_path / "empty.c")


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--name=json", "cannot name a Python package"),
        ("--name=lambda", "cannot name a Python package"),
        ("--version=1.0-beta", "is not a version"),
        ("--target=wasm", "WebAssembly"),
        ("--mpi", "MPI"),
        ("--profile", "cannot be profiled"),
    ],
)
def test_refusals(flag, message, tmp_path, capsys):
    (tmp_path / "model.hlo").write_text(scale_module(2))
    assert command("wheel", tmp_path / "model.hlo", "-o", tmp_path / "dist", "--target=plain", flag) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "dist").exists()
