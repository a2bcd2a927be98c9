"""Seeded problems, and how far the estimators' decisions lie from those of a generic QP solver on the primal."""

import warnings

import numpy as np
from cvxopt import matrix, solvers
from sklearn.metrics.pairwise import pairwise_kernels

from driftchain.models import SVCCVM, TPMSVM
from tests.models.primal import solve_primal

KERNELS = {
    "linear": {"kernel": "linear"},
    "rbf": {"kernel": "rbf", "gamma": 0.5},
    "poly": {"kernel": "poly", "gamma": 0.5, "degree": 2, "coef0": 1.0},
}
# How each case departs from four steps, two streams, λ = 3 and γ = 2.
CHAIN_CASES = {
    "uneven sub-datasets": {},
    "empty steps and sub-datasets": {"steps": [0, 0, 0, 3, 5]},
    "one step": {"steps": [0]},
    "one stream": {"streams": [0]},
    "duplicate points": {"distinct": 8},
    "λ = 0": {"smoothness": 0},
    "λ = 1e-6": {"smoothness": 1e-6},
    "λ = 1e6": {"smoothness": 1e6},
    "γ = 1e-4": {"relatedness": 1e-4},
    "γ = 1e6": {"relatedness": 1e6},
}
PLANE_CASES = {
    "even classes": {},
    "uneven classes": {"share": 0.15},
    "duplicate points": {"distinct": 20},
    "ν/c = 0.001": {"nu": 0.001},
    "ν/c = 0.97": {"nu": 0.97},
}
# An exact kernel with no room to factor its matrix takes the path that large problems do.
PATHS = {"exact": {}, "small cache": {"cache_size": 0.002}, "every point a landmark": {"landmarks": 1000}}


def explicit_features(X, kernel, **parameters):
    """Rows whose inner products are the kernel, as scikit-learn computes it."""
    values, vectors = np.linalg.eigh(pairwise_kernels(X, metric=kernel, **parameters))
    kept = values > 1e-13 * values.max()
    return vectors[:, kept] * np.sqrt(values[kept])


def points(random, count, distinct):
    """`count` rows to train on, and six more that are only judged."""
    return np.vstack([random.normal(size=(distinct, 3))[np.arange(count) % distinct], random.normal(size=(6, 3))])


def chain_errors(seed, kernel, steps=(0, 1, 1, 1, 2, 3), streams=(0, 0, 0, 1), distinct=24, **coupling):
    """For each path, the largest error at the training points and at others, in any step and stream."""
    random, count = np.random.default_rng(seed), 24
    X = points(random, count, distinct)
    step, stream = random.choice(steps, count), random.choice(streams, count)
    step[:2], stream[:2] = (min(steps), max(steps)), (min(streams), max(streams))
    y = np.where(X[:count, 0] + 0.3 * step * X[:count, 1] + 0.5 * random.normal(size=count) > 0, 1.0, -1.0)
    y[:2] = 1, -1
    coupling = {"smoothness": 3.0, "relatedness": 2.0, "C": float(random.choice([0.1, 5, 100]))} | coupling

    z = np.c_[explicit_features(X, **KERNELS[kernel]), np.ones(len(X))]
    differences = np.diff(np.eye(max(steps) + 1), axis=0)
    link_penalty = (np.eye(max(steps) + 1) + coupling["smoothness"] * differences.T @ differences) / (max(steps) + 1)
    # The QP solver stops short when a small γ makes the whole objective tiny. Scaling it moves no minimum.
    terms = (term / min(coupling["relatedness"], 1) for term in (link_penalty, coupling["C"], coupling["relatedness"]))
    links, offsets = solve_primal(z[:count], y, step, stream, *terms)
    errors = {}
    for path, parameters in PATHS.items():
        model = SVCCVM(**KERNELS[kernel], **coupling, **parameters).fit(X[:count], y, step=step, stream=stream)
        errors[path] = max(
            np.abs(model.decision_function(X, step=t, stream=k) - z @ (links[t] + offsets[t, k])).max()
            for t, k in np.ndindex(offsets.shape[:2])
        )
    return errors


def primal_distances(z, own, others, nu, class_size):
    """g for every row of z, from  min ½|w|² + ν (w·μ + b) + Σ ξ_i/n,  w·φ_i + b ≥ −ξ_i,  ξ ≥ 0.  It is divided by ν."""
    size, count = z.shape[1], len(own)
    hessian = np.diag(np.r_[np.ones(size), np.zeros(1 + count)])
    costs = np.r_[others.mean(axis=0), 1, np.full(count, 1 / (nu * class_size))]
    constraints = -np.block([[own, np.ones((count, 1)), np.eye(count)], [np.zeros((count, size + 1)), np.eye(count)]])
    options = {"show_progress": False, "abstol": 1e-13, "reltol": 1e-13, "feastol": 1e-10}
    found = solvers.qp(*map(matrix, (hessian, costs, constraints, np.zeros(2 * count))), options=options)
    normal, bias = np.array(found["x"])[:size, 0], found["x"][size]
    length = np.linalg.norm(normal)
    return (z @ normal + bias) / length if length > 1e-5 else np.zeros(len(z))


def plane_error(seed, kernel, share=0.5, distinct=60, nu=0.137):
    # ν n is never whole here. If it is, the primal can leave b open.
    random, count = np.random.default_rng(seed), 60
    y = np.arange(count) < share * count
    X = points(random, count, distinct)
    X[:count, 0] += 2.0 * y
    z = explicit_features(X, **KERNELS[kernel])
    positive, negative = (primal_distances(z, z[:count][own], z[:count][~own], nu, own.sum()) for own in (y, ~y))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the classes overlap")
        model = TPMSVM(**KERNELS[kernel], nu=nu).fit(X[:count], y)
    return np.abs(model.decision_function(X) - (positive - negative)).max()
