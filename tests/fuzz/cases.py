"""A program with the settings that it is compiled under, and the comparison of its C with the evaluator."""

import contextlib
import json
import random
import shlex
import signal
import tempfile
import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path
from unittest import mock

import numpy as np

from aotxla.hlo import build
from aotxla.hlo.evaluator import evaluate, interpreter
from aotxla.hlo.graph import Module
from aotxla.hlo.parser import parse
from aotxla.hlo.patterns import monoids
from aotxla.hlo.printer import to_text
from aotxla.passes.rewrite import map_nodes
from aotxla.targets import cost
from aotxla.targets.flags import c_flags
from aotxla.targets.processors import TARGETS, host_target

from . import native, programs
from .values import random_array

_COMPILE_SECONDS = 15
_SWITCHES = {"exact": (), "fast": ("fast_math",), "finite": ("fast_math", "no_nans", "no_infinities")}
# With these, small arrays take the routes of large ones, and short chains those of long ones.
_SHRUNKEN = {
    "REGISTER_ELEMENTS": [1, 4],
    "SHARED_REGISTER_ELEMENTS": [16],
    "UNROLLED_WORK": [16],
    "UNROLLED_LOOP_TRIPS": [1],
    "UNROLLED_REDUCE_TERMS": [8],
    "FOLDED_ELEMENTS": [16],
    "FUSION_DEPTH": [3],
    "REUSED_BYTES": [1],
    "REDUCE_CHUNK": [16, 32],
    "COLUMN_REDUCE_CHUNK": [4, 16],
    "LONG_DEPTH": [4],
    "SHORT_LOOP_ELEMENTS": [16],
    "FORK_WORK": [1, 500],
    "TILED_MATMUL_ROWS": [2],
    "OVERLAPPED_CHAIN": [2],
    "CHEAP_BODY": [4],
    "PATCH_SHARE": [1],
    "SCATTERED_TERMS": [8],
    "TERMS_PER_PARTIAL_SUM": [1],
    "SCATTERED_PER_PARTIAL_SUM": [1],
    "SWEPT_COLUMNS": [1],
    "INTERIOR_ELEMENTS": [1],
    "STREAMED_TERMS": [3],
    "FUNCTION_STATEMENTS": [30],
    "UNIT_STATEMENTS": [400],
    "INLINED_OPS": [-1000],
    "LISTING_PART": [3, 20],
    "DISSOLVING_MARGIN": [20],
    "LEAST_DISSOLVING_GAIN": [-1000],
}


@dataclass(frozen=True)
class Case:
    text: str
    seed: int = 0  # of the arguments
    target: str = "avx512"
    cache_divisor: int = 1
    thresholds: dict = field(default_factory=dict)
    math: str = "exact"

    @classmethod
    def generate(cls, seed):
        """Fast math may round otherwise, and finite math promises nothing once a value is not finite."""
        [math] = random.Random(f"math {seed}").choices(list(_SWITCHES), [6, 1, 3])
        module = programs.generate(seed, shows_rounding=math == "exact")
        case = cls.with_settings(seed, to_text(module))
        return replace(case, math="fast" if math == "finite" and not case.stays_finite(module) else math)

    @classmethod
    def with_settings(cls, seed, text=""):
        rng = random.Random(f"settings {seed}")
        case = cls(text, seed, rng.choice(list(TARGETS)))
        if rng.random() < 0.3:
            return case
        thresholds = {name: rng.choice(values) for name, values in _SHRUNKEN.items() if rng.random() < 0.6}
        return replace(case, cache_divisor=rng.choice([1, 16, 128]), thresholds=thresholds)

    @classmethod
    def read(cls, path):
        """The settings are a comment on the first line, so the file is also plain HLO."""
        settings, text = path.read_text().split("\n", 1)
        return cls(text, **json.loads(settings.removeprefix("//")))

    def __str__(self):
        settings = {name: value for name, value in vars(self).items() if name != "text"}
        return f"// {json.dumps(settings)}\n{self.text}"

    def arguments(self, module):
        is_extreme = self.seed % 5 == 4
        return [
            random_array(np.random.default_rng([self.seed, x["number"]]), x.shape, is_extreme)
            for x in module.entry.parameters
        ]

    def stays_finite(self, module):
        """A scalar constant is excused, since a maximum starts from an infinity."""
        step, found = interpreter._step, [np.isfinite(x).all() for x in self.arguments(module)]

        def watched(node, operands):
            value = step(node, operands)
            if node.opcode != "constant" or node.dims:
                arrays = value if isinstance(value, tuple) else [value]
                found.extend(np.isfinite(x).all() for x in arrays if isinstance(x, np.ndarray))
            return value

        with mock.patch.object(interpreter, "_step", watched):
            evaluated(self, module)
        return all(found)

    @contextlib.contextmanager
    def settings(self):
        """Gives the target, and changes the thresholds meanwhile."""
        target = TARGETS[self.target]
        l1_bytes, l2_bytes = (size // self.cache_divisor for size in (target.l1_bytes, target.l2_bytes))
        target = replace(target, l1_bytes=l1_bytes, l2_bytes=l2_bytes)
        with mock.patch.multiple(cost, **self.thresholds) if self.thresholds else contextlib.nullcontext():
            yield target

    def model(self, name, red_zones=False, needs_plain_c=True):
        with self.settings() as target:
            return native.generate(
                parse(self.text), name, target, red_zones, _SWITCHES[self.math], needs_plain_c
            )


def compiler_command(text):
    """A C compiler with its flags. Three words stand for cc: vectors, sanitized and optimised."""
    named = {
        "vectors": native.VECTORS,
        "sanitized": native.ADDRESS_SANITIZER,
        "optimised": c_flags(host_target()),
    }
    return ["cc", *named[text]] if text in named else shlex.split(text)


def evaluated(case, module):
    results = evaluate(module.entry, *case.arguments(module))
    return results if isinstance(results, tuple) else (results,)


def _for_xla(computation):
    """XLA no longer selects between tuples, and does not reduce floats of two widths at once."""

    def by_elements(old, new):
        node = new[old]
        if node.opcode == "select" and node.shape.is_tuple:
            test, *choices = node.operands
            return build.tuple_of(build.select(test, a, b) for a, b in zip(*map(build.elements, choices)))
        if node.opcode == "reduce" and len(opcodes := monoids(node["to_apply"])) == 2:
            return build.tuple_of(
                build.reduce([x], [init], node["dimensions"], build.combiner(opcode, x.type))
                for x, init, opcode in zip(node.operands, node.operands[2:], opcodes)
            )
        return node

    return map_nodes(computation, by_elements, _for_xla)


def on_xla(case, module):
    import jax
    from jax.extend import backend
    from jaxlib import _hlo, _jax

    text = to_text(Module(module.name, _for_xla(module.entry)))
    computation = _hlo.XlaComputation(_hlo.hlo_module_from_text(text).as_serialized_hlo_module_proto())
    client = backend.get_backend("cpu")
    stablehlo = _jax.mlir.xla_computation_to_mlir_module(computation)
    executable = client.compile_and_load(stablehlo, client.devices()[:1], _jax.CompileOptions())
    with jax.enable_x64():
        return [np.asarray(x) for x in executable.execute(list(map(jax.device_put, case.arguments(module))))]


@contextlib.contextmanager
def _deadline():
    """It counts this process's own work, so a busy machine does not trip it."""

    def give_up(*_):
        raise TimeoutError("the compiler does not end")

    previous = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _COMPILE_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def faults(cases, compiler, reference=evaluated):
    """For each case, what is wrong with it, or None."""
    found, models = [None] * len(cases), {}
    for number, case in enumerate(cases):
        try:
            with _deadline():
                needs_plain_c = "-DXLA_SLOW_VECTORS" not in compiler or case.seed % 2 == 0
                models[number] = case.model(f"m{number}", "-DSANITIZED" in compiler, needs_plain_c)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            found[number] = (
                f"{type(error).__name__} in {place.name}: {place.filename}:{place.lineno}: {error}"
            )
    if not models:
        return found
    with tempfile.TemporaryDirectory(prefix="aotxla-fuzz-") as folder:
        try:
            program = native.build(list(models.values()), compiler, Path(folder))
        except native.Fault as fault:
            if len(cases) == 1:
                return [str(fault)]
            half = len(cases) // 2
            return faults(cases[:half], compiler, reference) + faults(cases[half:], compiler, reference)
        for position, (number, model) in enumerate(models.items()):
            found[number] = _compare(cases[number], program, position, model, reference)
    return found


def _compare(case, program, position, model, reference):
    expected = reference(case, model.module)
    try:
        runs = native.run(program, position, model, case.arguments(model.module))
    except native.Fault as fault:
        return str(fault)
    for way, results in zip(native.WAYS, runs):
        if difference := native.difference(results, expected):
            return f"a wrong result: {way}, {difference}"
    return None
