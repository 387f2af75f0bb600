"""The smallest case of each fault that the compiler has had. A comment in each file says what it was."""

from pathlib import Path

from fuzz.cases import Case, faults

PATHS = sorted((Path(__file__).parent / "fuzz" / "regressions").glob("*.hlo"))


def test_mended_faults_stay_mended():
    found = faults(list(map(Case.read, PATHS)), ["cc", "-O1", "-Wall", "-Wextra", "-Werror"])
    assert PATHS
    assert {path.name: fault for path, fault in zip(PATHS, found) if fault} == {}
