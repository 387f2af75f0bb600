"""Each row of the table of dot instructions: that it is chosen, that it assembles, and what it computes."""

import platform
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import run

import aotxla
from aotxla.hlo.evaluator import evaluate
from aotxla.targets.dots import DOT_INSTRUCTIONS, dot_instructions
from aotxla.targets.flags import c_flags
from aotxla.targets.processors import find_target, find_targets
from tests.plans import nodes, optimised

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")

DEPTH, COLUMNS = 70, 140
rng = np.random.default_rng(0)
ROWS = rng.integers(-128, 128, (67, DEPTH), "i1")
BYTES = rng.integers(-128, 128, (DEPTH, COLUMNS), "i1")
ROWS[0], BYTES[:, 0] = -128, -128  # would saturate an instruction that sums in 16 bits
MAIN = f"""#include <stdio.h>
#include "products.h"
static _Alignas(64) char space[PRODUCTS_WORKSPACE_BYTES(1)];
static int8_t a[{ROWS.size}], b[{BYTES.size}];
static int32_t out[PRODUCTS_RESULT_SIZE];
int main(void) {{
  if (!fread(a, sizeof a, 1, stdin) || !fread(b, sizeof b, 1, stdin)) return 99;
  const int status = products_run(0, space, a, b, out);
  fwrite(out, sizeof out, 1, stdout);
  return status;
}}
"""
MNEMONICS = {
    "avx2": {"pmaddwd", "vpmaddubsw"},
    "avx512": {"vpmaddubsw"},
    "avx2-vnni": {"vpdpbusd", "vpdpwssd"},
    "avx512-bf16": {"vpdpbusd", "vpdpwssd", "vdpbf16ps"},
    "neon-dot": {"sdot", "udot"},
}


def products(a, b):
    """Constant and variable columns, few and many rows, and each mix of signs. The bf16 sums are exact."""
    pairs = [
        (a, BYTES),
        (a[:2], BYTES),
        (a[:30, :64] >> 1, BYTES[:64]),
        (a[:9, :64] >> 2, BYTES[:64]),
        (a[:3], jnp.asarray(BYTES >> 4, jnp.int4)),
        (a.astype("u1"), b),
        (a[:20], b),
        (a[:5].astype("u1"), BYTES.astype("u1")),
        (a[:3].astype("i2") * 3, BYTES),
    ]
    integers = [
        jnp.matmul(
            x, jnp.asarray(y).astype(y.dtype if y.dtype != jnp.int4 else "i1"), preferred_element_type="i4"
        )
        for x, y in pairs
    ]
    halves = ((x.astype("bfloat16"), y.astype("bfloat16")) for x, y in [(a[:4], BYTES), (a[:20], b)])
    floats = [jnp.matmul(x, y, preferred_element_type="f4").astype("i4") for x, y in halves]
    return jnp.concatenate(integers + floats)


def sources(target, folder, function=products):
    aotxla.generate(function, ROWS, BYTES, output=folder, name="products", target=target)
    (folder / "main.c").write_text(MAIN)
    return ["-DAOTXLA_NO_THREADS", "-Wall", "-Wextra", "-Werror", "-I", folder, *folder.glob("*.c"), "-lm"]


def outcome(*command):
    return subprocess.run(command, input=ROWS.tobytes() + BYTES.tobytes(), capture_output=True)


def assert_right(*command, function=products):
    done = outcome(*command)
    assert done.returncode == 0
    np.testing.assert_array_equal(
        np.frombuffer(done.stdout, "i4").reshape(-1, COLUMNS), function(ROWS, BYTES)
    )
    return done.stderr.decode()


def test_every_row_belongs_to_a_target_that_is_tested():
    rows = {
        row
        for name in MNEMONICS
        for x in DOT_INSTRUCTIONS
        for row in dot_instructions(find_target(name), x.sum)
    }
    assert rows == set(DOT_INSTRUCTIONS)
    assert {row.mnemonic for row in rows} == set().union(*MNEMONICS.values())


def test_this_processor(tmp_path):
    run("cc", *c_flags(find_target("native")), *sources("native", tmp_path), "-o", tmp_path / "main")
    assert_right(tmp_path / "main")


@pytest.mark.slow
def test_plain_c_reads_the_same_packed_operands(tmp_path):
    for target in "avx2", "avx512-bf16":
        run("cc", "-DAOTXLA_PLAIN_C", *sources(target, tmp_path / target), "-o", tmp_path / "main")
        assert_right(tmp_path / "main")


def shared(a, b):
    """Constants in each packing: bytes that are offset and not, nibbles, 16 bits and bf16."""
    rows = [a[:3, :64], a[:3].astype("u1"), a[:7] >> 4, a[:2].astype("i2") * 3, a[:2]]
    weights = [BYTES[:64], BYTES, BYTES >> 4, BYTES[::-1].astype("i2") * 3, BYTES.astype("u1")]
    integers = [jnp.matmul(x, y, preferred_element_type="i4") for x, y in zip(rows, weights)]
    floats = jnp.matmul(a[:4].astype("bfloat16"), BYTES.astype("bfloat16"), preferred_element_type="f4")
    return jnp.concatenate([*integers, floats.astype("i4")])


def large_constants(fn, target):
    entry = optimised(fn, ROWS, BYTES, target=target)
    return entry, {x.literal for x in nodes(entry, "constant") if x.size > 2 * COLUMNS}


@pytest.mark.parametrize(
    "variant", [x for x in find_targets("x86-64")[1] if x.packs_like], ids=lambda x: x.name
)
def test_a_variant_with_dot_instructions_reads_the_others_weights(variant):
    (entry, own), (_, theirs) = (large_constants(shared, x) for x in (variant, variant.packs_like))
    assert own == theirs
    factors = {x["factors"] for x in nodes(entry, "matmul")}
    assert factors == {"s8 u8", "u8 s8", "s16 s16", "bf16 bf16" if "bf16" in variant.name else ""}
    np.testing.assert_array_equal(evaluate(entry, ROWS, BYTES)[-1], shared(ROWS, BYTES))


@pytest.mark.parametrize(
    ("types", "added"),
    [("i1 i4", ["avx512-vnni", "avx2-vnni"]), ("bfloat16 f4", ["avx512-bf16"]), ("i4 i4", []), ("f4 f4", [])],
)
def test_only_the_variants_that_have_a_use_are_built(types, added, tmp_path):
    narrow, wide = types.split()
    weights = (BYTES.astype("i4") << 20 * (narrow == "i4")).astype(narrow)
    product = partial(jnp.matmul, preferred_element_type=wide)
    aotxla.generate(
        lambda a: product(a, weights), ROWS[:2].astype(narrow), output=tmp_path, name="p", target="x86-64"
    )
    listed = re.search("Which of (.*) runs", (tmp_path / "p.h").read_text())[1].split(", ")
    assert sorted(listed) == sorted(["avx512", "avx2", "sse2", *added])


@pytest.mark.slow
@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.lengthy)])
def test_a_library_of_variants_runs_its_dot_instructions(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} must be installed")
    main = tmp_path / "main"
    run(compiler, "-O1", *sources("x86-64", tmp_path, shared), "-o", main)
    assert_right(main, function=shared)
    assert {"vpdpbusd", "vpdpwssd"} <= set(run("objdump", "-d", main).split())


def with_models(source):
    """The same kernels, whose dot instructions are calls and need nothing of the processor."""

    def calls(statement):
        operands = {}
        for number, (name, x) in enumerate(
            re.findall(r'(?:\[(\w+)\] )?"[+=&]*[vxm]"\((\w+)\)', statement[0])
        ):
            operands[f"%[{name}]" if name else f"%{number}"] = x
        text = ""
        for mnemonic, listed in re.findall(r"(\w+) \{([^|]*)\|", statement[0]):
            right, left, to = (operands[x] for x in listed.split(", "))
            text += f"model_{mnemonic}(&{to}, &{left}, &{right}, sizeof {to});"
        return text

    source = re.sub(r'__asm__(?: volatile)?\(\s*"(?:%\{vex%\} )?v\w+ \{[^;]*;', calls, source)
    source = re.sub(
        r"(#(?:el)?if) .*(?=\n(?:  model_|XLA_INLINE .*add_products|  if .*UINT32_MAX))", r"\1 1", source
    )
    source = re.sub(r"#if XLA_GNU && .*(?=\n#define XLA_VECTORS)", "#if 1", source)
    declared = "void model_{}(void *, const void *, const void *, __SIZE_TYPE__);\n"
    return "".join(map(declared.format, sorted({*re.findall(r"model_(\w+)", source)}))) + source


@pytest.mark.slow
@pytest.mark.parametrize("target", ["avx512", "avx2-vnni", "avx512-bf16"])
def test_x86_rows_assemble_and_are_right_on_a_model_of_the_instruction(target, tmp_path):
    """QEMU has none of these instructions."""
    if not Path("/usr/include/simde").exists():
        pytest.skip("SIMDe must be installed")
    arguments, main = sources(target, tmp_path), tmp_path / "main"
    run("cc", *c_flags(find_target(target)), "-O1", *arguments, "-o", main)
    assert MNEMONICS[target] <= set(run("objdump", "-d", main).split())
    for file in tmp_path.glob("*kernels*.c"):
        file.write_text(with_models(file.read_text()))
    run(
        "cc",
        *arguments,
        "-w",
        "-fno-strict-aliasing",
        Path(__file__).with_name("modelled_dots.c"),
        "-o",
        main,
    )
    assert MNEMONICS[target] <= set(assert_right(main).split())


@pytest.mark.slow
def test_arms_dot_product_runs_where_the_processor_has_it(tmp_path):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        pytest.skip("aarch64-linux-gnu-gcc and qemu-aarch64 must be installed")
    flags, main = c_flags(find_target("neon-dot")), tmp_path / "main"
    run("aarch64-linux-gnu-gcc", "-static", *flags, *sources("neon-dot", tmp_path), "-o", main)
    assert MNEMONICS["neon-dot"] <= set(run("aarch64-linux-gnu-objdump", "-d", main).split())
    assert_right("qemu-aarch64", "-cpu", "neoverse-n1", main)
    assert outcome("qemu-aarch64", "-cpu", "cortex-a53", main).returncode == 2  # unsupported
