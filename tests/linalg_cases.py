"""What the tests of linear algebra share: hard matrices, and many raw calls in one compiled module."""

import re

import numpy as np

import aotxla

DTYPES = {"f32": np.float32, "f64": np.float64, "c64": np.complex64, "c128": np.complex128}
PREFIXES = {"f32": "s", "f64": "d", "c64": "c", "c128": "z"}
COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}


def config(**attributes):
    def spelled(value):
        if isinstance(value, bool):
            return str(value).lower()
        return f"{ord(value)} : ui8" if isinstance(value, str) else f"{value} : i32"

    return "{" + ", ".join(f"{name} = {spelled(value)}" for name, value in attributes.items()) + "}"


class Calls:
    """Collects instructions on given arrays, then compiles and runs them all at once."""

    def __init__(self, type):
        self.type, self.dtype = type, DTYPES[type]
        self.is_complex = type.startswith("c")
        self.lines, self.arguments, self.operands, self.shapes = [], [], {}, {}

    def lapack(self, key, name, operands, results, **attributes):
        name = COMPLEX_NAMES.get(name, name) if self.is_complex else name
        self.custom(key, f"lapack_{PREFIXES[self.type]}{name}_ffi", operands, results, config(**attributes))

    def custom(self, key, target, operands, results, backend_config="{}"):
        attributes = f'custom_call_target="{target}", backend_config={backend_config}'
        self.op(key, "custom-call", operands, results, attributes)

    def op(self, key, opcode, operands, results, attributes):
        """`results` are shapes after the batch. T is the type, R its real and C its complex kin."""
        single = self.type in ("f32", "c64")
        kin = {"T": self.type, "R": "f32" if single else "f64", "C": "c64" if single else "c128"}
        batch = [] if "csr" in attributes else [str(len(operands[0]))]
        shapes = [
            f"{kin.get(type, type)}[{','.join([*batch, dims] if dims else batch)}]"
            for type, dims in re.findall(r"(\w+)\[(.*?)\]", results)
        ]
        shape = shapes[0] if len(shapes) == 1 else f"({', '.join(shapes)})"
        names = ", ".join(map(self._parameter, operands))
        self.lines.append(f"r{len(self.shapes)} = {shape} {opcode}({names}), {attributes}")
        self.operands[key], self.shapes[key] = operands, shape

    def _parameter(self, array):
        name = f"p{len(self.arguments)}"
        type = f"{array.dtype.kind.replace('i', 's')}{8 * array.itemsize}"
        self.lines.append(f"{name} = {type}{list(array.shape)} parameter({len(self.arguments)})")
        self.arguments.append(array)
        return name

    def text(self):
        names = ", ".join(f"r{number}" for number in range(len(self.shapes)))
        root = f"ROOT all = ({', '.join(self.shapes.values())}) tuple({names})"
        return "HloModule linalg\nENTRY main {\n" + "\n".join([*self.lines, root]) + "\n}\n"

    def run(self, **options):
        self.results = dict(zip(self.shapes, aotxla.compile(self.text(), **options)(*self.arguments)))
        return self

    def __getitem__(self, key):
        """For each item of the batch, its operands and then its results."""
        results = self.results[key] if isinstance(self.results[key], tuple) else [self.results[key]]
        return list(zip(*map(widened, [*self.operands[key], *results])))

    def assert_close(self, got, want, scale=1.0):
        """Within the rounding errors of a stable algorithm, on data whose size is `scale`."""
        limits = np.finfo(self.dtype)
        assert np.shape(got) == np.shape(want)
        bound = (
            8 * max(np.shape(got), default=1) * (float(limits.eps) * scale + float(limits.smallest_subnormal))
        )
        assert size(got - want) <= bound

    def assert_unitary(self, q):
        self.assert_close(adjoint(q) @ q, np.eye(q.shape[1]), max(1, q.shape[0] / max(q.shape[1], 1)))


def widened(x):
    return x.astype(np.result_type(x, np.float64)) if x.dtype.kind in "fc" else x


def size(x):
    return np.abs(x).max(initial=0)


def adjoint(a):
    return np.conj(np.swapaxes(a, -1, -2))


def normal(dtype, *shape):
    real, imag = np.random.default_rng(shape).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def hard_matrices(dtype, m, n):
    """Ill-conditioned, rank-deficient, clustered, structured and badly scaled ones."""
    limits, k = np.finfo(dtype), min(m, n)
    eps, least, most = float(limits.eps), float(limits.tiny), float(limits.max)
    a, b, c = widened(normal(dtype, 3, m, n))
    u, _, vt = np.linalg.svd(a, full_matrices=False)
    rows, columns = np.geomspace(1, eps**2, m)[:, None], np.geomspace(1, eps**2, n)
    matrices = [
        *(a, b, c, np.round(a), np.round(b / 2), c * (abs(b) > 1.2)),
        u * np.geomspace(1, eps, k) @ vt,
        u * (1 + eps * np.arange(k)) @ vt,
        u * (np.arange(k) < k // 2) @ vt,
        *(np.zeros((m, n)), np.ones((m, n)), np.eye(m, n), np.eye(m, n, 1), np.eye(m, n) + np.eye(m, n, -1)),
        np.roll(np.eye(m, n), 1, axis=0),
        np.eye(m, n, 1) - np.eye(m, n, -1),
        np.eye(m, n) + 4 * eps * b,
        *(np.triu(a), np.tril(a)),
        *(a * rows, a * columns[::-1], b * rows * columns, b * rows[::-1] * columns[::-1]),
        *(a * (most / (64 * m * n)), a * least / eps**0.5, a * least / 16),
    ]
    return np.stack(matrices).astype(dtype)


def not_finite(dtype, n):
    a = normal(dtype, 3, n, n)
    a[0], a[1, -1, 0], a[2, -1, 0] = np.nan, np.nan, np.inf
    return a


def product_of_reflectors(vectors, tau, skip=0):
    q = np.eye(len(vectors), dtype=vectors.dtype)
    for j, scale in enumerate(tau):
        v = np.concatenate([np.zeros(j + skip), [1], vectors[j + skip + 1 :, j]])
        q = q - scale * np.outer(q @ v, v.conj())
    return q
