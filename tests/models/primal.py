"""SVC-CVM's primal, handed to a generic QP solver."""

import numpy as np
from cvxopt import matrix, solvers


def solve_primal(z, signs, steps, streams, link_penalty, penalty, relatedness):
    """Links and offsets for ρ = 1. `link_penalty` is the T × T matrix Q of the term ½ Σ Q_st w_s·w_t."""
    n, m = z.shape
    links, offsets = len(link_penalty), len(link_penalty) * (streams.max() + 1)
    size = (links + offsets) * m
    hessian = np.diag(np.r_[np.zeros(links * m), np.full(offsets * m, relatedness), np.full(n, penalty)])
    hessian[: links * m, : links * m] = np.kron(link_penalty, np.eye(m))
    rows = np.zeros((n, links + offsets, m))
    rows[np.arange(n), steps] = rows[np.arange(n), links + steps * (streams.max() + 1) + streams] = signs[:, None] * z
    constraints = -np.hstack([rows.reshape(n, size), np.eye(n)])
    options = {"show_progress": False, "abstol": 1e-12, "reltol": 1e-12, "feastol": 1e-10}
    found = solvers.qp(*map(matrix, (hessian, np.zeros(size + n), constraints, -np.ones(n))), options=options)
    weights = np.array(found["x"])[:size].reshape(-1, m)
    return weights[:links], weights[links:].reshape(links, -1, m)
