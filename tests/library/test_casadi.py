"""`--casadi`, against the same functions written in CasADi's own expressions."""

import casadi
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from c_programs import STRICT, run, run_main
from c_programs import aotxla as command

import aotxla

PENDULUM = """
import jax, jax.numpy as jnp, numpy as np

def step(x, u):
    rate = lambda x: jnp.array([x[1], u - 0.1 * x[1] - jnp.sin(x[0]) * (1 + x[1] ** 2 / 9)])
    return {"next": x + 0.2 * rate(x + 0.1 * rate(x)), "cost": u**2 + (1 + jnp.cos(x[0])) / 4}

model = step, (np.zeros(2), 0.0)
"""
STRICTLY = {"cflags": STRICT[1:], "casadi": True}


def own_step():
    def rate(x):
        return casadi.vertcat(x[1], u - 0.1 * x[1] - casadi.sin(x[0]) * (1 + x[1] ** 2 / 9))

    x, u = casadi.SX.sym("x", 2), casadi.SX.sym("u")
    return casadi.Function(
        "own", [x, u], [u**2 + (1 + casadi.cos(x[0])) / 4, x + 0.2 * rate(x + 0.1 * rate(x))]
    )


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pendulum")
    (folder / "pendulum.py").write_text(PENDULUM)
    with jax.enable_x64(True):
        assert command("compile", folder / "pendulum.py:model", "--name=step", "--casadi", "-o", folder) == 0
    return folder


def swing_up(step, is_mapped, stages=30):
    xs, us = casadi.MX.sym("x", 2, stages + 1), casadi.MX.sym("u", 1, stages)
    if is_mapped:
        costs, nexts = step.map(stages)(xs[:, :-1], us)
    else:
        costs, nexts = map(casadi.hcat, zip(*(step(xs[:, k], us[k]) for k in range(stages))))
    gaps = casadi.veccat(xs[:, 0], nexts - xs[:, 1:], xs[:, -1] - [np.pi, 0])
    problem = {"x": casadi.veccat(xs, us), "f": casadi.sum2(costs), "g": gaps}
    quiet = {"print_time": False, "ipopt": {"print_level": 0, "sb": "yes", "hessian_approximation": "exact"}}
    solver = casadi.nlpsol("solver", "ipopt", problem, quiet)
    limits = np.append(np.full(xs.numel(), np.inf), np.full(stages, 0.9))
    solution = solver(x0=0.1, lbg=0, ubg=0, lbx=-limits, ubx=limits)
    assert solver.stats()["success"]
    return solution["x"].full(), solver.stats()["iter_count"], solver.get_function("nlp_hess_l").nnz_out(0)


@pytest.mark.parametrize("is_mapped", [False, True])
def test_ipopt_takes_the_same_steps_as_with_casadis_own_derivatives(pendulum, is_mapped):
    ours, *our_counts = swing_up(casadi.external("step", str(pendulum / "libstep.so")), is_mapped)
    theirs, *their_counts = swing_up(own_step(), is_mapped)
    np.testing.assert_allclose(ours, theirs, atol=1e-8)
    assert our_counts == their_counts


def test_null_is_zeros_or_unwanted(pendulum):
    main = """#include <stdlib.h>
        #include "check.h"
        #include "step.h"
        int main(void) {
          long long arguments, results, reals;
          CHECK(step_work(&arguments, &results, NULL, &reals) == 0 && arguments == 2 && results == 2);
          double *work = malloc((size_t)(reals + 1) * sizeof(double)), cost, u = 3;
          const double *arg[] = {NULL, &u};
          double *res[] = {&cost, NULL};
          CHECK(step(arg, res, NULL, work + 1, 0) == 0 && cost == 9.5);
          CHECK(step_sparsity_in(0)[0] == 2 && step_sparsity_in(2) == NULL && step_name_out(-1) == NULL);
          free(work);
          return 0;
        }"""
    run_main(main, pendulum, *STRICT, "libstep.a")
    assert aotxla.load(pendulum / "libstep.so")([0, 0], 3)["cost"] == 9.5


def test_acados_reads_it_as_ints(tmp_path):
    """These are the types of the members of acados's `external_function_casadi`."""
    main = """#include <stdlib.h>
        #include <string.h>
        #include "check.h"
        #include "f.h"
        typedef int (*function)(const double **, double **, int *, double *, void *);
        int main(void) {
          function run = (function)(void (*)(void))jac_f;
          int (*work)(int *, int *, int *, int *) = jac_f_work;
          const int *(*sparsity_in)(int) = jac_f_sparsity_in, *(*sparsity_out)(int) = jac_f_sparsity_out;
          int (*n_in)(void) = jac_f_n_in, (*n_out)(void) = jac_f_n_out;

          const int column[] = {2, 1, 0, 2, 0, 1}, diagonal[] = {2, 2, 0, 1, 2, 0, 1};
          CHECK(n_in() == 2 && memcmp(sparsity_in(0), column, sizeof column) == 0);
          CHECK(n_out() == 1 && memcmp(sparsity_out(0), diagonal, sizeof diagonal) == 0);
          int sizes[] = {-1, -1, -1, -1, -1};
          CHECK(work(sizes, sizes + 1, sizes + 2, sizes + 3) == 0);
          CHECK(sizes[0] == 2 && sizes[1] == 1 && sizes[2] == 0 && sizes[4] == -1);
          double *reals = malloc((size_t)sizes[3] * sizeof(double)), x[] = {3, 4}, slopes[2];
          const double *arg[] = {x, NULL};
          double *res[] = {slopes};
          CHECK(run(arg, res, NULL, reals, NULL) == 0 && slopes[0] == 6 && slopes[1] == 8);
          free(reals);
          return 0;
        }"""
    flags = [*STRICT, "-O0", "-Dcasadi_int=int"]
    aotxla.build(jnp.square, np.ones(2, "f4"), output=tmp_path, name="f", casadi=True, cflags=flags[1:])
    run_main(main, tmp_path, *flags, "libf.a")


def derivatives(f):
    """With their patterns, by every route that CasADi has to them."""
    inputs = f.mx_in()
    x, y = casadi.veccat(*inputs), casadi.veccat(*f.call(inputs))
    weights = casadi.DM(np.arange(1.0, y.numel() + 1))
    forward = casadi.jtimes(y, x, casadi.DM.ones(x.numel()))
    hessian, gradient = casadi.hessian(casadi.dot(weights, y**2), x)
    return casadi.Function("all", inputs, [y, casadi.jacobian(y, x), forward, gradient, hessian])


def agree(ours, theirs, arguments, blocks=(0,)):
    for a, b in zip(derivatives(ours)(*arguments), derivatives(theirs)(*arguments), strict=True):
        np.testing.assert_allclose(a.full(), b.full(), rtol=2e-5, atol=1e-5)
    for block in blocks:
        assert ours.jacobian().sparsity_out(block) == theirs.jacobian().sparsity_out(block)


def test_matrices_other_types_and_constants(tmp_path):
    def f(a, scale, v, power):
        return a * a[::-1] * scale, (a @ v)[:1] * power, v[0] > 0

    examples = np.ones((2, 3), "f4"), 0.0, np.ones(3, "f4"), 2
    library = aotxla.build(f, *examples, constants={"scale": 3}, output=tmp_path, name="f", **STRICTLY)
    ours = casadi.external("f", str(library))
    assert ours.name_in() == ["a", "v", "power"]
    a, v, power = casadi.SX.sym("a", 2, 3), casadi.SX.sym("v", 3), casadi.SX.sym("power")
    results = [a * a[::-1, :] * 3, (a @ v)[0] * casadi.floor(power), v[0] > 0]
    theirs = casadi.Function("own", [a, v, power], results)
    arguments = np.arange(6.0).reshape(2, 3), [1, -2, 0.5], 4
    agree(ours, theirs, arguments, blocks=(0, 1, 3, 4))


@pytest.mark.slow
def test_hlo_and_entry_points(tmp_path):
    def chain(x):
        return jax.lax.scan(lambda c, u: (jnp.tanh(c) * u,) * 2, x[0], x[1:])[1]

    with jax.enable_x64(True):
        text = jax.jit(chain).lower(np.zeros(4)).as_text("hlo")
    entries = {"chain": text, "count": (lambda n: n + 1, (1,))}
    library = aotxla.build(entries, output=tmp_path, name="two", **STRICTLY)
    x = casadi.SX.sym("x", 4)
    links = [x[0]]
    for k in range(1, 4):
        links.append(casadi.tanh(links[-1]) * x[k])
    agree(
        casadi.external("two_chain", str(library)),
        casadi.Function("own", [x], [casadi.vcat(links[1:])]),
        [[1, 2, 3, 4]],
    )
    assert casadi.external("two_count", str(library))(6) == 7
    assert "casadi_jacobian" not in run("nm", "-D", library)


@pytest.mark.parametrize(
    "example, options, message",
    [
        (jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f4"), {"dims": {"n": (1, 4)}}, "every size"),
        (1j, {}, "x is c64"),
        (1.0, {"name": "exp"}, "C has a use for that name"),
        (1.0, {"separate_weights": True}, "cannot pass"),
    ],
)
def test_refusals(example, options, message, tmp_path):
    with pytest.raises(aotxla.Error, match=message):
        aotxla.generate(lambda x: x, example, output=tmp_path, casadi=True, **options)
