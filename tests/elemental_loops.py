"""Builds loops straight from the elemental macros, so that tests can choose the keywords and the C flags."""

import ctypes
import subprocess

import numpy as np

from aotxla.codegen.support import Support
from aotxla.hlo.types import PRED
from aotxla.loops.types import Vector
from aotxla.targets.processors import PLAIN

WARNINGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
TUNED = ["-O2", "-march=native", "-ffp-contract=fast", "-fno-math-errno", "-fno-trapping-math"]
CHECKED = ["-O0", "-DAOTXLA_PLAIN_C", "-fsanitize=undefined,float-cast-overflow", "-fno-sanitize-recover"]
MOST_LANES = 64

LOOP = """\
{% from "elemental/types.c.j2" import ctype %}
{% import "elemental/vector.c.j2" as vector %}
void loop{{ number }}(long n, {{ ctype(result.real.element) }} *restrict out
    {%- for type in operands %}, const {{ ctype(type.real.element) }} *restrict in{{ loop.index0 }}
    {%- endfor %}) {
  for (long i = 0; i < n; i += {{ result.lanes }}) {
{% for type in operands %}
  {% set name, source = "abc"[loop.index0], "in%d + " % loop.index0 %}
  {% if type.kind == "complex" %}
    const {{ ctype(type) }} {{ name }} = {
        {{ vector.load(type.real, source ~ "i") }}, {{ vector.load(type.real, source ~ "n + i") }} };
  {% else %}
    const {{ ctype(type) }} {{ name }} = {{ vector.load(type, source ~ "i") }};
  {% endif %}
    (void){{ name }};
{% endfor %}
    const {{ ctype(result) }} value = {{ expression }};
{% if result.kind == "complex" %}
    {{ vector.store(result.real, "out + i", "value.re") }};
    {{ vector.store(result.real, "out + n + i", "value.im") }};
{% else %}
    {{ vector.store(result, "out + i", "value") }};
{% endif %}
  }
}
"""


class Loops:
    """`add` as many loops as are wanted, `build` once, and then call each by the number that `add` gave."""

    def __init__(self, target=PLAIN, lanes=None):
        self.lanes = lanes
        self.support = Support(target, "test")
        self.template = self.support.environment.from_string(LOOP)
        self.tables, self.texts, self.types = [], [], []

    def widest(self, *types):
        """The types as vectors, of which the widest fills a register; or as they are, if there is none."""
        lanes = self.lanes or self.support.target.vector_bytes // max(type.real.bytes for type in types)
        return [Vector(type, lanes) if lanes else type for type in types]

    def spell(self, macro, *arguments, file="ops", **keywords):
        return getattr(self.support.macros(f"elemental/{file}.c.j2"), macro)(*arguments, **keywords)

    def add(self, expression, operands, result):
        """The expression names its operands a, b and c."""
        assert "\n" not in expression
        number = len(self.texts)
        self.texts.append(
            self.template.render(number=number, expression=expression, operands=operands, result=result)
        )
        self.types.append((operands, result))
        return number

    def add_op(self, macro, type, operands, result, **keywords):
        """Takes scalar types, and makes vectors of them if the target has those. A pred becomes a mask."""
        type, *others = self.widest(type, *operands, result)
        *operands, result = [type.mask if other.element is PRED else other for other in others]
        if "to" in keywords:
            keywords["to"] = result
        return self.add(self.spell(macro, type, *"abc"[: len(operands)], **keywords), operands, result)

    def write(self, folder):
        template = self.support.environment.get_template("function/prelude.c.j2")
        definitions = [definition.text for definition in self.support.definitions.values()]
        source = folder / "loops.c"
        source.write_text("\n\n".join([template.render(), *definitions, *self.tables, *self.texts]))
        return source

    def build(self, folder, flags, compiler="cc"):
        library = folder / f"loops{len(list(folder.iterdir()))}.so"
        command = [compiler, *WARNINGS, *flags, "-shared", "-fPIC", self.write(folder), "-o", library, "-lm"]
        run = subprocess.run(command, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr[:4000]
        self.library = ctypes.CDLL(str(library))

    def __call__(self, number, *arguments):
        """Arrays of any length go in. A mask comes out as it is."""
        operands, result = self.types[number]
        count = len(arguments[0]) if arguments else 1
        padded = -(-count // MOST_LANES) * MOST_LANES
        arrays = [np.zeros((1 + (result.kind == "complex"), padded), result.real.element.dtype)]
        for type, x in zip(operands, arguments):
            x = np.resize(x, padded)
            if x.dtype == bool and type.lanes > 1:
                x = -x.astype(type.element.dtype)
            arrays.append(np.array([x.real, x.imag]) if type.kind == "complex" else x)
        self.library[f"loop{number}"](
            ctypes.c_long(padded), *(ctypes.c_void_p(a.ctypes.data) for a in arrays)
        )
        return arrays[0].T.copy().view(result.element.dtype).ravel()[:count]
