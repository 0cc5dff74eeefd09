"""Linear algebra. The engine has no kernels for factorizations, which run on the host."""

from keras_tinsmith.src.ops.linalg.factorizations import cholesky, eig, eigh, lu_factor, qr, svd
from keras_tinsmith.src.ops.linalg.forward_mode import jvp
from keras_tinsmith.src.ops.linalg.measures import det, matrix_rank, norm
from keras_tinsmith.src.ops.linalg.solvers import (
    cholesky_inverse,
    inv,
    lstsq,
    matrix_power,
    pinv,
    solve,
    solve_triangular,
)

__all__ = [
    "cholesky",
    "cholesky_inverse",
    "det",
    "eig",
    "eigh",
    "inv",
    "jvp",
    "lstsq",
    "lu_factor",
    "matrix_power",
    "matrix_rank",
    "norm",
    "pinv",
    "qr",
    "solve",
    "solve_triangular",
    "svd",
]
