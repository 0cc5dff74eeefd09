"""Prints the tables of coefficients in src/ops/special.rs, lowest power first, and the error of each."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy import special


def fit(name: str, function: Callable[[Any], Any], low: float, high: float, degree: int) -> None:
    series = Chebyshev.interpolate(function, degree, domain=[low, high])
    coefficients = series.convert(kind=Polynomial).coef.astype(np.float32)
    points = np.linspace(low, high, 1002)[1:-1]
    error = np.abs(Polynomial(coefficients)(points) / function(points) - 1).max()
    print(f"const {name}: [f32; {degree + 1}] = [{', '.join(map(str, coefficients))}]; // {error:.0e}")


def erfc_tail(t: Any) -> Any:
    x = 2 / (t + 0.4) - 2
    return special.erfcx(x) / (t + 0.4)


def erfinv_ratio(t: Any) -> Any:
    x = np.sqrt(-np.expm1(4 - (t + 3.25) ** 2))
    return special.erfinv(x) / x


def lgamma_ratio(t: Any) -> Any:
    return special.gammaln(t + 2) / (t * (t + 1))


if __name__ == "__main__":
    fit("ERFC_TAIL", erfc_tail, 2 / 13 - 0.4, 2 / 3 - 0.4, 8)
    fit("ERFINV_RATIO", erfinv_ratio, -1.25, 1.25, 15)
    fit("LGAMMA_RATIO", lgamma_ratio, -1, 1, 13)
