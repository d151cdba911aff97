"""Contractions, diagonals and factorisations."""

import warnings

import numpy as np

import cutape as tf
from tests.op_table import Op, normal

KINDS = ("float32", "float64", "bfloat16", "int32")
la = tf.linalg


def dominant(*shape):
    """Well conditioned, as is each triangle, and positive definite if one is mirrored."""
    return lambda rng: 0.4 * rng.standard_normal(shape) + 3 * np.eye(*shape[-2:])


def spaced(*shape):
    """With eigenvalues and singular values well apart."""
    steps = np.eye(*shape[-2:]) * np.arange(1, shape[-1] + 1)
    return lambda rng: 0.15 * rng.standard_normal(shape) + steps


def rank_deficient(rank):
    return lambda rng: rng.integers(-2, 3, (3, rank)) @ rng.integers(-2, 3, (rank, 3)) * 1.0


def mirrored(a):
    return np.tril(a) + np.tril(a, -1).mT


def factorising(name, function, reference, inputs, dtypes=KINDS[:2]):
    def quietly(*args):
        with warnings.catch_warnings():  # test_linalg.py checks whether this is rightly given
            warnings.simplefilter("ignore", tf.errors.HostLinalgWarning)
            return function(*args)

    return Op(name, quietly, reference, inputs, dtypes, slack=5)


def einsum(equation, *shapes, dtypes=KINDS[:2]):
    return Op(
        f"einsum {equation}",
        lambda *xs: tf.einsum(equation, *xs),
        lambda *xs: np.einsum(equation, *xs),
        [normal(*shape) for shape in shapes],
        dtypes,
    )


# Libraries differ in the signs of vectors, so rows compare what does not depend on them.


def projections(vectors, count):
    """The projection on each of the first columns, and on the rest together."""
    first, rest = vectors[..., :count], vectors[..., count:]
    each = first[..., :, None, :] * first[..., None, :, :]
    return [each, rest @ (rest.mT if isinstance(rest, np.ndarray) else la.matrix_transpose(rest))]


def of_eigh(values, vectors):
    return [values, projections(vectors, 3)[0]]


def of_svd(s, u, v):
    count = s.shape[-1]
    pairs = u[..., :, None, :count] * v[..., None, :, :count]
    return [s, pairs, *projections(u, count), *projections(v, count)]


def numpy_svd(a, full):
    u, s, vt = np.linalg.svd(a, full)
    return s, u, vt.mT


def of_qr(q, r):
    count = min(r.shape[-2:])
    return [r * r, q[..., :count, None] * r[..., None, :count, :], *projections(q, count)]


SHAPES = [((2, 3, 3), False), ((4, 2), False), ((5, 2), True), ((2, 2, 4), True)]
SYSTEM = [dominant(2, 3, 3), normal(2, 3, 2)]

OPS = [
    einsum("bqhd,bkhd->bhqk", (2, 3, 2, 4), (2, 5, 2, 4), dtypes=KINDS),
    einsum("...i,...i", (3, 1, 4), (2, 4), dtypes=KINDS),
    einsum("i,jk->kij", (3,), (2, 4)),
    einsum("iji->j", (3, 2, 3)),
    einsum("bi,ij,bj->b", (2, 3), (3, 4), (2, 4)),
    Op(
        "tensordot",
        lambda a, b: tf.tensordot(a, b, [[2, 0], [0, 1]]),
        lambda a, b: np.tensordot(a, b, [[2, 0], [0, 1]]),
        [normal(2, 3, 4), normal(4, 2, 5)],
        KINDS[:2],
    ),
    Op("matvec", la.matvec, lambda a, b: b @ a.T, [normal(3, 4), normal(2, 4)], KINDS),
    Op("matrix_transpose", la.matrix_transpose, np.matrix_transpose, [normal(2, 3, 4)], KINDS),
    Op("diag", lambda x: la.diag(x, k=-1), lambda x: np.diag(x, -1), [normal(3)], KINDS),
    Op(
        "diag_part",
        lambda x: la.diag_part(x, k=1),
        lambda x: x.diagonal(1, 1, 2),
        [normal(2, 3, 4)],
        KINDS,
    ),
    Op(
        "set_diag",
        la.set_diag,
        lambda x, d: np.where(np.eye(3, 4), d[..., None], x),
        [normal(2, 3, 4), normal(2, 3)],
        KINDS,
    ),
    Op(
        "band_part",
        lambda x: [la.band_part(x, 1, 0), la.band_part(x, -1, 1), la.band_part(x, 0, -1)],
        lambda x: [np.triu(np.tril(x), -1), np.tril(x, 1), np.triu(x)],
        [normal(2, 3, 4)],
        KINDS,
    ),
    Op("trace", la.trace, np.linalg.trace, [normal(2, 3, 4)], KINDS),
    factorising("inv", la.inv, np.linalg.inv, SYSTEM[:1], KINDS[:3]),
    factorising("solve", la.solve, np.linalg.solve, SYSTEM),
    factorising(
        "solve adjoint",
        lambda a, b: la.solve(a, b, adjoint=True),
        lambda a, b: np.linalg.solve(a.T, b),
        [dominant(3, 3), normal(2, 3, 2)],
    ),
    factorising(
        "triangular_solve",
        lambda a, b: [la.triangular_solve(a, b), la.triangular_solve(a, b, False, True)],
        lambda a, b: [np.linalg.solve(np.tril(a), b), np.linalg.solve(np.triu(a).mT, b)],
        SYSTEM,
    ),
    factorising(
        "triangular_solve upper",
        lambda a, b: la.triangular_solve(a, b, lower=False),
        lambda a, b: np.linalg.solve(np.triu(a), b),
        [dominant(5, 5), normal(5, 2)],
    ),
    factorising(
        "cholesky",
        lambda a: la.cholesky(a + la.matrix_transpose(a)),
        lambda a: np.linalg.cholesky(a + a.mT),
        SYSTEM[:1],
    ),
    factorising(
        "cholesky_solve",
        la.cholesky_solve,
        lambda a, b: np.linalg.solve(np.tril(a) @ np.tril(a).mT, b),
        SYSTEM,
    ),
    factorising("det", la.det, np.linalg.det, [normal(2, 3, 3)]),
    *[
        factorising(
            f"det of rank {rank}",
            lambda a: la.det(a) + 1,
            lambda a: np.linalg.det(a) + 1,
            [rank_deficient(rank)],
        )
        for rank in (1, 2)
    ],
    factorising(
        "slogdet",
        lambda a: [*la.slogdet(-a), la.logdet(a)],
        lambda a: [*np.linalg.slogdet(-a), np.log(np.linalg.det(a))],
        SYSTEM[:1],
    ),
    *[
        factorising(
            f"eigh {shape}",
            lambda a: of_eigh(*la.eigh(a)),
            lambda a: of_eigh(*np.linalg.eigh(mirrored(a))),
            [spaced(*shape)],
        )
        for shape in [(3, 3), (2, 3, 3)]
    ],
    *[
        factorising(
            f"svd {shape} {full}",
            lambda a, full=full: of_svd(*la.svd(a, full)),
            lambda a, full=full: of_svd(*numpy_svd(a, full)),
            [spaced(*shape)],
        )
        for shape, full in SHAPES
    ],
    *[
        factorising(
            f"qr {shape} {full}",
            lambda a, full=full: of_qr(*la.qr(a, full)),
            lambda a, full=full: of_qr(*np.linalg.qr(a, "complete" if full else "reduced")),
            [dominant(*shape)],
        )
        for shape, full in SHAPES
    ],
    factorising(
        "spectral norm",
        lambda a: tf.norm(a, 2, [0, 1]),
        lambda a: np.linalg.norm(a, 2),
        [spaced(3, 2)],
    ),
]
