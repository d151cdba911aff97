"""Linear algebra."""

from cutape._ops.contractions import einsum, matvec, tensordot
from cutape._ops.diagonals import band_part, diag, diag_part, matrix_transpose, set_diag, trace
from cutape._ops.normalization import l2_normalize
from cutape._ops.products import matmul
from cutape._ops.statistics import global_norm, norm

__all__ = [
    "band_part",
    "diag",
    "diag_part",
    "einsum",
    "global_norm",
    "l2_normalize",
    "matmul",
    "matrix_transpose",
    "matvec",
    "norm",
    "set_diag",
    "tensordot",
    "trace",
]
