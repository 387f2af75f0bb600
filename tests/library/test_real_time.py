"""The real-time contract, on a model with a loop, products, a sort, an FFT and a factorisation."""

import os
import re
import subprocess
import sys

import pytest
from c_programs import REPOSITORY, generate, run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the checks use Linux's own facilities")

SKIPPED = 77
VARIED = """HloModule varied
sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }
less { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = compare(a, b), direction=LT }
more {
  state = (s32[], f32[96,96]) parameter(0)
  i = get-tuple-element(state), index=0
  ROOT test = compare(i, s32[] constant(9)), direction=LT
}
attend {
  state = (s32[], f32[96,96]) parameter(0)
  i = get-tuple-element(state), index=0
  x = get-tuple-element(state), index=1
  scores = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  weights = exponential(sine(scores))
  totals = reduce(weights, f32[] constant(0)), dimensions={1}, to_apply=sum
  spread = f32[96,96] broadcast(totals), dimensions={0}
  ROOT next = tuple(add(i, s32[] constant(1)), add(x, divide(weights, spread)))
}
ENTRY main {
  x = f32[96,96] parameter(0)
  loop = while(tuple(s32[] constant(0), x)), condition=more, body=attend
  attended = get-tuple-element(loop), index=1
  gram = dot(attended, attended), lhs_contracting_dims={1}, rhs_contracting_dims={1}
  rows = s32[96,96] iota(), iota_dimension=0
  columns = s32[96,96] iota(), iota_dimension=1
  diagonal = compare(rows, columns), direction=EQ
  factor = cholesky(add(gram, f32[96,96] convert(diagonal))), lower=true
  spectrum = c64[96,96] fft(c64[96,96] convert(factor)), fft_type=FFT, fft_length={96}
  ROOT y = f32[96,96] sort(abs(spectrum)), dimensions={1}, to_apply=less
}
"""
# None of these allocates, locks or calls the system.
HARMLESS = (
    r"varied_\w+|mem(cpy|move|set)|(sqrt|hypot|sin|cos)f?|__cpu_\w+|__stack_chk_fail|_GLOBAL_OFFSET_TABLE_"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("varied") / "library"
    generate(VARIED, folder, command="compile")
    tests = REPOSITORY / "tests"
    flags = ["-Wall", "-Werror", "-I.", "-I", tests / "c", "-Wl,--wrap=pthread_create,-z,now", "-o", "check"]
    run("cc", *flags, tests / "real_time.c", "libvaried.a", "-lm", "-ldl", "-pthread", cwd=folder)
    run("ar", "x", "libvaried.a", cwd=folder)
    return folder


@pytest.mark.parametrize(
    "promise", re.findall(r"  PROMISE\((\w+)\)", (REPOSITORY / "tests/real_time.c").read_text())
)
def test_promise(promise, folder):
    done = subprocess.run(["./check", promise], cwd=folder, capture_output=True, text=True, timeout=300)
    if done.returncode == SKIPPED:
        pytest.skip("this system cannot set up the check")
    assert done.returncode == 0, done.stderr


def test_only_the_pool_can_allocate_or_lock(folder):
    def others(path):
        symbols = run("nm", "--undefined-only", "--format=just-symbols", path).split()
        return {symbol for symbol in symbols if not re.fullmatch(HARMLESS, symbol)}

    used = {path.name: others(path) for path in folder.glob("*.o")}
    assert "pthread_mutex_lock" in used.pop("varied_pool.o")
    assert used and not any(used.values()), used


def test_there_is_no_global_to_write(folder):
    def writable_bytes(*paths):
        sections = re.findall(r"^(\.t?(?:data|bss)\S*) +(\d+)", run("size", "-A", *paths), re.MULTILINE)
        return sum(int(size) for name, size in sections if not name.startswith(".data.rel.ro"))

    assert writable_bytes(folder / "check") > 0
    assert writable_bytes(*folder.glob("*.o")) == 0


@pytest.mark.slow
def test_sources_depend_on_no_hash_seed_and_no_earlier_compile():
    script = """if True:
        import hashlib, sys
        from fuzz.cases import Case
        for seed in range(16)[:: int(sys.argv[1])]:
            sources = Case.generate(seed).model("model").sources
            print(seed, hashlib.sha256(repr(sources.model).encode()).hexdigest())
    """

    def digests(hash_seed, step):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return sorted(
            run(sys.executable, "-c", script, step, cwd=REPOSITORY / "tests", env=environment).splitlines()
        )

    assert digests("1", 1) == digests("2", -1)
