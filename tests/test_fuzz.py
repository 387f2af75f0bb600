"""A seeded slice of the fuzzer."""

import numpy as np
import pytest
from fuzz import native, plant
from fuzz.cases import Case, compiler_command, evaluated, faults, on_xla

from aotxla.hlo.parser import parse


def wrong(seeds, compiler, reference=evaluated):
    found = faults(list(map(Case.generate, seeds)), compiler_command(compiler), reference)
    return {seed: fault for seed, fault in zip(seeds, found) if fault}


def test_random_programs_agree_with_the_evaluator():
    strict = "-std=c99 -Wall -Wextra -Werror -D_POSIX_C_SOURCE=200809L"
    assert wrong(range(25), f"cc {' '.join(native.VECTORS)} {strict}") == {}


def test_the_slice_has_each_kind_of_math():
    assert {Case.generate(seed).math for seed in range(25)} == {"exact", "fast", "finite"}


def test_finite_math_is_not_for_a_program_with_an_infinity_on_the_way():
    for size, is_finite in ((3, True), (0, False)):
        case = Case(f"""larger {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = maximum(a, b) }}
        ENTRY main {{
          x = f32[{size}] parameter(0)
          least = f32[] constant(-inf)
          most = f32[] reduce(x, least), dimensions={{0}}, to_apply=larger
          ROOT y = sign(most)
        }}""")
        assert case.stays_finite(parse(case.text)) == is_finite


def test_random_programs_agree_with_xla_when_optimised():
    pytest.importorskip("jax")
    assert wrong(range(100, 106), "optimised", on_xla) == {}


@pytest.mark.slow
def test_random_programs_are_clean_under_sanitizers():
    assert wrong(range(200, 230), "sanitized") == {}


@pytest.mark.slow
def test_random_programs_with_open_sizes_agree_with_xla_under_sanitizers():
    pytest.importorskip("jax")
    from fuzz import sizes

    assert sizes.faults(range(8), compiler_command("sanitized")) == {}


def test_a_step_into_a_red_zone_is_reported(tmp_path):
    case = Case("""ENTRY main {
      x = f32[9,9] parameter(0)
      square = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}
      ROOT y = dot(square, square), lhs_contracting_dims={1}, rhs_contracting_dims={0}
    }""")
    model, arguments = case.model("model", red_zones=True), [np.ones((9, 9), np.float32)]
    program = native.build([model], compiler_command("sanitized"), tmp_path)
    native.run(program, 0, model, arguments)
    model.fenced[0].size -= 1
    with pytest.raises(native.Fault, match="use-after-poison"):
        native.run(program, 0, model, arguments)


@pytest.mark.lengthy
@pytest.mark.slow
def test_nine_of_ten_planted_faults_are_caught():
    missed = [fault.mistake for fault in plant.PLANTS if plant.first_catch(fault, 200, ["cc"]) is None]
    assert len(missed) <= 1, missed
