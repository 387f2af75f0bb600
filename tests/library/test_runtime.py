"""The runtime's own C tests, in the builds that CMake's run of them does not cover."""

import pytest
from c_programs import REPOSITORY, STRICT, run

RUNTIME = REPOSITORY / "runtime_c"


@pytest.mark.parametrize(
    ("part", "flags"),
    [
        ("pool", "-fsanitize=thread -pthread"),
        ("fork_join", "-fsanitize=thread,undefined -fno-sanitize-recover=all -pthread"),
        ("fork_join", "-DAOTXLA_NO_THREADS -U__GCC_ATOMIC_INT_LOCK_FREE"),
    ],
)
def test_runtime(part, flags, tmp_path):
    sources = [REPOSITORY / "tests" / "c" / f"test_{part}.c", *RUNTIME.glob("*.c")]
    run("gcc", *STRICT, "-O1", *flags.split(), "-I", RUNTIME, *sources, "-o", tmp_path / "test", "-lm")
    run(tmp_path / "test", timeout=120)
    assert ("pthread" in run("nm", "-u", tmp_path / "test")) == ("-pthread" in flags)
