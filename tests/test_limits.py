"""A small file cannot make the compiler take much time, memory, stack or C."""

import contextlib
import subprocess
import sys
import tracemalloc

import pytest
from test_parser import mutants

import aotxla
from aotxla.hlo import limits
from aotxla.hlo.parser import parse
from aotxla.options import Options
from aotxla.pipeline import compile_module
from aotxla.targets.processors import AVX2

DEPTH = limits.MAX_CALL_DEPTH - 2
SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }\n"


def chain(first, step, length, last=""):
    """`step(n)` is the instructions that make {y} of {x}."""
    steps = (step(n).format(x=f"x{n}", y=f"x{n + 1}") for n in range(length))
    return SUM + "\n".join(["ENTRY main {", f"x0 = {first}", *steps, last.format(x=f"x{length}"), "}"])


def nested_loops(depth, trips):
    state = "(s32[], f32[40])"
    text = f"""
    more {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0
      ROOT test = compare(i, s32[] constant({trips})), direction=LT }}
    f0 {{ x = f32[40] parameter(0)  ROOT y = sine(x) }}"""
    for n in range(depth):
        text += f"""
        body{n} {{ s = {state} parameter(0)  i = get-tuple-element(s), index=0
          x = get-tuple-element(s), index=1  y = call(x), to_apply=f{n}
          ROOT next = tuple(add(i, s32[] constant(1)), y) }}
        f{n + 1} {{ x = f32[40] parameter(0)
          s = while(tuple(s32[] constant(0), x)), condition=more, body=body{n}
          ROOT y = get-tuple-element(s), index=1 }}"""
    return text


def nested(innermost, level, depth):
    return "\n".join(
        [f"f0 {{ {innermost} }}", *(f"f{n + 1} {{ {level.format(f=f'f{n}')} }}" for n in range(depth))]
    )


def nested_combiners(depth):
    parameters = "a = f32[] parameter(0)  b = f32[] parameter(1) "
    level = "many = f32[4] broadcast(b)  c = reduce(many, a), dimensions={{0}}, to_apply={f}"
    return nested(parameters + "c = subtract(a, b)", parameters + level, depth)


def shuffle(n):
    rows, columns = [(6, 35), (10, 21), (14, 15)][n % 3]
    return f"a{n} = f32[{rows},{columns}] reshape({{x}})  {{y}} = transpose(a{n}), dimensions={{{{1,0}}}}"


def rotate(n):
    return (
        f"a{n} = f32[999] slice({{x}}), slice={{{{[1:1000]}}}} "
        f"b{n} = f32[1] slice({{x}}), slice={{{{[0:1]}}}} "
        f"c{n} = concatenate(a{n}, b{n}), dimensions={{{{0}}}}  {{y}} = add({{x}}, c{n})"
    )


VECTOR = "f32[1000] parameter(0)"
HOSTILE = {
    "a constant doubled by concatenate": chain(
        "f32[2] constant({1, 2})", lambda n: "{y} = concatenate({x}, {x}), dimensions={{0}}", 34
    ),
    "a constant doubled by pad": chain(
        "f32[2] constant({1, 2})", lambda n: "{y} = pad({x}, f32[] constant(0)), padding=0_0_1", 34
    ),
    "arithmetic on a huge iota": chain(
        "f32[150000,150000] iota(), iota_dimension=1",
        lambda n: "{y} = multiply({x}, {x})",
        2,
        "r = reduce({x}, f32[] constant(0)), dimensions={{0,1}}, to_apply=sum",
    ),
    "a huge window": chain(
        "f32[1] constant({1})",
        lambda n: (
            "{y} = reduce-window({x}, f32[] constant(0)), window={{size=99999 pad=99999_99999}}, to_apply=sum"
        ),
        2,
    ),
    "short loops inside each other": nested_loops(DEPTH // 2, 8),
    "single trips inside each other": nested_loops(DEPTH // 2, 1),
    "conditionals inside each other": "same { x = f32[40] parameter(0) }\n"
    + nested(
        "x = f32[40] parameter(0)  y = sine(x)",
        "x = f32[40] parameter(0)  first = f32[1] slice(x), slice={{[0:1]}} "
        "i = s32[] convert(f32[] reshape(first)) "
        "y = conditional(i, x, x), branch_computations={{same, {f}}}",
        DEPTH,
    ),
    "combiners inside each other": nested_combiners(limits.MAX_COMBINER_DEPTH),
    "a chain of reshapes and transposes": chain("f32[210] parameter(0)", shuffle, 100),
    "a chain of reversals": chain(VECTOR, lambda n: "{y} = reverse({x}), dimensions={{0}}", 1500),
    "a chain of arithmetic": chain(VECTOR, lambda n: "{y} = multiply({x}, {x})", 1500),
    "a chain of rotations": chain(VECTOR, rotate, 60),
    "a chain of pads": chain(VECTOR, lambda n: "{y} = pad({x}, f32[] constant(0)), padding=1_-1", 400),
    "a seam in every dimension": chain(
        f"f32[{','.join('2' * 16)}] parameter(0)",
        lambda n: f"a{n} = f32[{','.join('1' if d == n else '2' for d in range(16))}] parameter({n + 1}) "
        f"b{n} = concatenate(a{n}, a{n}), dimensions={{{{{n}}}}}  {{y}} = add({{x}}, b{n})",
        16,
    ),
    "the highest rank": chain(
        f"f32[{','.join('2' * 8 + '1' * (limits.MAX_RANK - 8))}] parameter(0)",
        lambda n: "{y} = reduce-window({x}, f32[] constant(0)), to_apply=sum, "
        "window={{size=2" + "x1" * (limits.MAX_RANK - 1) + "}}",
        1,
    ),
}  # fmt: skip

# The caps are far above what these need, and far below what an exponential takes.
CAPPED = """
import resource, sys
from aotxla.hlo.parser import parse
from aotxla.options import Options
from aotxla.pipeline import compile_module
from aotxla.targets.processors import AVX2
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
compute = compile_module(parse(sys.stdin.read()), Options("model", AVX2))
print(sum(map(len, compute.units.values())) + sum(x.nbytes for x in compute.constants.values()))
"""


@pytest.mark.parametrize("name", HOSTILE)
def test_a_small_file_compiles_to_little_c(name, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    done = subprocess.run([sys.executable, "-c", CAPPED], input=HOSTILE[name], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1500:]
    assert int(done.stdout) < 2_000_000


def test_a_switch_takes_memory_in_proportion_to_its_branches():
    """JAX gives each branch the operands of all."""
    jax = pytest.importorskip("jax")

    def peak(count):
        branches = [lambda x, n=n: x * n for n in range(count)]
        text = jax.jit(lambda k, x: jax.lax.switch(k, branches, x)).lower(0, 1.0).as_text("hlo")
        tracemalloc.start()
        compile_module(parse(text), Options("model", AVX2))
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    peak(2)  # loads the templates
    assert peak(160) < 6 * peak(40)


def test_deeper_combiners_are_refused():
    with pytest.raises(aotxla.Error, match="combiners inside combiners"):
        aotxla.compile(nested_combiners(DEPTH))


@pytest.mark.slow
def test_mutated_text_compiles_or_is_refused():
    compiled = 0
    for text in mutants(seed=1, count=1500):
        with contextlib.suppress(aotxla.Error):
            compile_module(parse(text), Options("model", AVX2))
            compiled += 1
    assert compiled > 20


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.hlo").open("wb") as sparse:
        sparse.truncate(limits.MAX_TEXT_BYTES + 1)
    with pytest.raises(aotxla.Error, match="over 2 GiB"):
        aotxla.compile(tmp_path / "huge.hlo")


def test_calls_that_would_inline_to_too_much_are_refused():
    twice = "x = f32[] parameter(0)  y = call(x), to_apply={f}  z = call(y), to_apply={f}"
    with pytest.raises(aotxla.Error, match="limit is 1,000,000"):
        aotxla.compile(nested("x = f32[] parameter(0)  y = sine(x)", twice, 18))
