"""Linear algebra."""

from cutape._ops.contractions import einsum, matvec, tensordot
from cutape._ops.decompositions import eigh, eigvalsh, qr, svd
from cutape._ops.diagonals import band_part, diag, diag_part, matrix_transpose, set_diag, trace
from cutape._ops.normalization import l2_normalize
from cutape._ops.products import matmul
from cutape._ops.solvers import (
    cholesky,
    cholesky_solve,
    det,
    inv,
    logdet,
    slogdet,
    solve,
    triangular_solve,
)
from cutape._ops.statistics import global_norm, norm

__all__ = [
    "band_part",
    "cholesky",
    "cholesky_solve",
    "det",
    "diag",
    "diag_part",
    "eigh",
    "eigvalsh",
    "einsum",
    "global_norm",
    "inv",
    "l2_normalize",
    "logdet",
    "matmul",
    "matrix_transpose",
    "matvec",
    "norm",
    "qr",
    "set_diag",
    "slogdet",
    "solve",
    "svd",
    "tensordot",
    "trace",
    "triangular_solve",
]
