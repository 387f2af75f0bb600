"""Processes that load one model map one file."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

import aotxla

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

WEIGHTS = np.random.default_rng(0).standard_normal((600, 512), "f4")
X = np.ones(600, "f4")
WORKER = """
import sys, aotxla
model = aotxla.load(sys.argv[1], weights=sys.argv[2] or None)
print(model([1] * 600)[0], *{line.split()[4] for line in open("/proc/self/maps") if "loaded-v1" in line})
"""


@pytest.mark.parametrize("is_separate", [False, True])
def test_workers_share_a_copy_that_outlives_the_original(is_separate, tmp_path, monkeypatch):
    library = aotxla.build(
        lambda x: x @ WEIGHTS, X, output=tmp_path / "out", name="net", separate_weights=is_separate
    )
    weights = tmp_path / "out/net.weights" if is_separate else None
    monkeypatch.setenv("AOTXLA_CACHE_DIR", str(tmp_path / "cache"))
    model = aotxla.load(library, weights=weights)
    [copy] = (tmp_path / "cache/loaded-v1").iterdir()
    worker = subprocess.run(
        [sys.executable, "-c", WORKER, library, weights or ""], capture_output=True, text=True
    )
    first, inode = worker.stdout.split()
    assert (np.float32(first), int(inode)) == (model(X)[0], copy.stat().st_ino)

    copy.unlink()
    copy.write_bytes(b"damaged")
    again = aotxla.load(library, weights=weights)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("no folder")
    uncached = aotxla.load(library, weights=weights)
    (weights or library).write_bytes(b"overwritten in place")
    for loaded in (model, again, uncached):
        np.testing.assert_allclose(loaded(X), X @ WEIGHTS, atol=1e-3)
