"""The programs that the first release was given. `make_stored.py` and the test both use them."""

import numpy as np

W = (np.arange(20 * 24, dtype=np.float32).reshape(20, 24) % 7 - 3) / 4  # too large for a C initialiser
X = np.arange(20, dtype=np.float32) - 9
STATE = {"count": np.int32(2), "total": np.ones(24, np.float32)}


def step(state, x):
    return {"count": state["count"] + 1, "total": state["total"] + x @ W}, [x.max(), None]


def project(w, x):
    return x @ w


def rows(w):
    return w.sum(1)


step_model = step, (STATE, X)
project_model = project, (W, X)
rows_model = rows, (W,)
