"""Builds loops straight from the elemental macros, so that tests can choose the keywords and the C flags."""

import ctypes
import subprocess

import numpy as np

from aotxla.codegen.support import Support
from aotxla.targets.processors import PLAIN

WARNINGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
TUNED = ["-O2", "-march=native", "-fopenmp-simd", "-DAOTXLA_OPENMP_SIMD", "-ffp-contract=fast"]
TUNED += ["-fno-math-errno", "-fno-trapping-math"]
CHECKED = ["-O0", "-DAOTXLA_PLAIN_C", "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover"]

LOOP = """\
{% from "elemental/types.c.j2" import ctype %}
{% from "elemental/ops.c.j2" import local_type %}
void loop{{ number }}(long n, {{ ctype(result) }} *restrict out
    {%- for type in operands %}, const {{ ctype(type) }} *restrict in{{ loop.index0 }}{% endfor %}) {
  XLA_SIMD for (long i = 0; i < n; i++) {
{% for type in operands %}
    const {{ local_type(type) }} {{ "abc"[loop.index0] }} = in{{ loop.index0 }}[i];
    (void){{ "abc"[loop.index0] }};
{% endfor %}
    const {{ local_type(result) }} value = {{ expression }};
    out[i] = value;
  }
}
"""


class Loops:
    """`add` as many loops as are wanted, `build` once, and then call each by the number that `add` gave."""

    def __init__(self):
        self.support = Support(PLAIN)
        self.template = self.support.environment.from_string(LOOP)
        self.texts, self.results = [], []

    def spell(self, macro, *arguments, **keywords):
        return getattr(self.support.macros("elemental/ops.c.j2"), macro)(*arguments, **keywords)

    def add(self, expression, operands, result):
        """The expression names its operands a, b and c."""
        assert "\n" not in expression
        number = len(self.texts)
        self.texts.append(
            self.template.render(number=number, expression=expression, operands=operands, result=result)
        )
        self.results.append(result)
        return number

    def build(self, folder, flags, compiler="cc"):
        """Returns what the compiler said."""
        prelude = self.support.environment.get_template("function/prelude.c.j2").render()
        self.source, library = folder / "loops.c", folder / "loops.so"
        self.source.write_text(
            "\n\n".join([prelude, *(d.text for d in self.support.definitions.values()), *self.texts])
        )
        command = [compiler, *WARNINGS, *flags, "-shared", "-fPIC", self.source, "-o", library, "-lm"]
        run = subprocess.run(command, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        self.library = ctypes.CDLL(str(library))
        return run.stderr

    def __call__(self, number, *arguments):
        out = np.zeros(len(arguments[0]) if arguments else 1, self.results[number].dtype)
        arrays = [out, *map(np.ascontiguousarray, arguments)]
        self.library[f"loop{number}"](
            ctypes.c_long(len(out)), *(ctypes.c_void_p(a.ctypes.data) for a in arrays)
        )
        return out
