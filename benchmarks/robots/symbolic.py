"""The same functions in CasADi, with common terms merged and results made dense."""

from __future__ import annotations

from pathlib import Path

import casadi as ca
import numpy as np

from benchmarks.robots import arm, quadrotor


class CasadiOps:
    """`arm.JaxOps` for SX symbols."""

    def __init__(self) -> None:
        self.sin, self.cos, self.cross = ca.sin, ca.cos, ca.cross
        self.block = self.matrix = ca.blockcat
        self.vector, self.jacrev = ca.vcat, self.jacfwd

    def const(self, array):
        return ca.SX(ca.DM(array))

    def solve(self, matrix, vector):
        return ca.ldl_solve(vector, *ca.ldl(matrix, False))

    def jacfwd(self, fn, argnums=(0,)):
        def jacobians(*args):
            whole = ca.jacobian(ca.cse(fn(*args)), ca.vcat([args[i] for i in argnums]))
            return ca.horzsplit(whole, np.cumsum([0] + [args[i].numel() for i in argnums]).tolist())

        return jacobians


def casadi_function(name: str, args):
    """It takes and returns row-major arrays, as aotxla's does."""
    ops, split = CasadiOps(), ca.vertsplit

    def function(fn):
        symbols = [ca.SX.sym(f"x{i}", a.shape[-1]) for i, a in enumerate(args)]
        values = fn(*symbols)
        row_major = [ca.vec(ca.densify(v.T)) for v in (values if isinstance(values, list) else [values])]
        return ca.Function("stage", symbols, row_major, {"cse": True})

    def fly(x, u):
        return ca.vcat(quadrotor.fly_by_numbers(split(x), split(u)))

    if name == "quadrotor_linearise":
        return function(ops.jacfwd(fly, (0, 1))).map(len(args[0]))
    if name.startswith("quadrotor_rollouts"):
        rollouts, horizon, controls = args[1].shape
        stage = function(lambda x, u: [fly(x, u), quadrotor.cost_by_numbers(split(x), split(u))])
        x, plan = ca.MX.sym("x", stage.size1_in(0)), ca.MX.sym("plan", controls, horizon)
        one = ca.Function("one", [x, plan], [ca.sum2(stage.mapaccum(horizon, {"base": -1})(x, plan)[1])])
        return one.map("all", "serial", rollouts, [0], [])
    return function(arm.functions(ops, len(args[0]))[name][0])


def write_c(function: ca.Function, folder: Path, real: str = "double") -> Path:
    generator = ca.CodeGenerator("peer.c", {"casadi_real": real})
    generator.add(function)
    return Path(generator.generate(f"{folder}/"))
