"""A seeded slice of the fuzzer."""

import pytest
from fuzz import plant
from fuzz.cases import Case, compiler_command, evaluated, faults, on_xla


def wrong(seeds, compiler, reference=evaluated):
    found = faults(list(map(Case.generate, seeds)), compiler_command(compiler), reference)
    return {seed: fault for seed, fault in zip(seeds, found) if fault}


def test_random_programs_agree_with_the_evaluator():
    assert wrong(range(80), "cc -O0 -std=c99 -Wall -Wextra -Werror -D_POSIX_C_SOURCE=200809L") == {}


def test_random_programs_agree_with_xla_when_optimised():
    pytest.importorskip("jax")
    assert wrong(range(100, 108), "optimised", on_xla) == {}


@pytest.mark.slow
def test_random_programs_are_clean_under_sanitizers():
    assert wrong(range(200, 260), "sanitized") == {}


@pytest.mark.parametrize("fault", plant.PLANTS, ids=lambda fault: fault.function)
def test_each_planted_fault_still_has_its_place(fault):
    with plant.planted(fault):
        pass
