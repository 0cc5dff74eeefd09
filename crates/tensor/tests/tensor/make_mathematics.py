"""Writes mathematics.txt, which mathematics.rs reads, from NumPy, SciPy, JAX and Keras, in 64 bits.

A case is named `function` or `function, detail`. Its lines are `case:0` and so on for the inputs, `case` for the
result, and `case:d0` and so on for the gradients of the result's sum, weighted by `2 + cos(position)`.
"""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import jax
import jax.numpy as jnp
import jax.scipy.special as jspecial
import keras
import numpy as np
from scipy import special, stats

jax.config.update("jax_enable_x64", True)
INF, NAN = np.inf, np.nan
generator = np.random.default_rng(0)
lines: list[str] = []


def write(name: str, result: Any) -> None:
    array = np.asarray(result)
    dtype = {"f": "f32", "i": "i32", "b": "bool"}[array.dtype.kind]
    elements = " ".join(str(element) for element in array.astype(np.float32).ravel()).replace(".0 ", " ")
    lines.append(f"{name} | {dtype} | {' '.join(map(str, array.shape))} | {elements}\n")


def case(name: str, function: Callable[..., Any], *given: Any, gradients: bool = True) -> None:
    arrays = [np.asarray(x) for x in given]
    inputs = [x.astype(np.float32).astype(np.float64) if x.dtype.kind == "f" else x for x in arrays]
    for index, x in enumerate(inputs):
        write(f"{name}:{index}", x)
    write(name, function(*inputs))

    def weighted(*xs: Any) -> Any:
        y = function(*xs).ravel()
        return (y * (2 + jnp.cos(jnp.arange(y.size)))).sum()

    for index, x in enumerate(inputs):
        if gradients and x.dtype.kind == "f":
            write(f"{name}:d{index}", jax.grad(weighted, index)(*map(jnp.asarray, inputs)))


def values(name: str, function: Callable[..., Any], *given: Any) -> None:
    case(name, function, *given, gradients=False)


def signed(*sizes: float) -> Any:
    return np.array([sign * size for size in sizes for sign in (1.0, -1.0)])


def pairs(first: Any, second: Any) -> Any:
    return np.asarray(first)[:, None], np.asarray(second)


def sample(*shape: int) -> Any:
    return generator.integers(-150, 150, shape) / 64


def functions() -> None:
    edges = signed(0, 1e-30, 1e-4, 0.5, 0.99999994, 1, 1.0000001, 2, 3, 9, 89, 91, 4097, 1e20, 3e38, INF, NAN)
    unit, wide = signed(0, 1e-5, 0.3, 0.42, 0.7, 0.93, 0.9999), signed(0, 1e-5, 0.4, 0.42, 0.99, 1, 2.4, 2.5, 7)
    positive = np.array([1e-20, 0.01, 0.6, 0.9999, 1, 1.0001, 1.9, 2, 2.0001, 3, 3.01, 17, 1e4, 1e30])
    table = {
        "asin": (np.arcsin, jnp.arcsin, unit),
        "acos": (np.arccos, jnp.arccos, unit),
        "atan": (np.arctan, jnp.arctan, np.append(wide, [4e3, 1e15])),
        "sinh": (np.sinh, jnp.sinh, np.append(wide, [80])),
        "cosh": (np.cosh, jnp.cosh, np.append(wide, [80])),
        "asinh": (np.arcsinh, jnp.arcsinh, np.append(wide, [4e3, 5e3, -1e30])),
        "acosh": (np.arccosh, jnp.arccosh, [1.0001, 1.5, 9, 4e3, 5e3, 1e30]),
        "atanh": (np.arctanh, jnp.arctanh, unit),
        "erfc": (special.erfc, jspecial.erfc, np.append(wide, [1.01, 4, 9])),
        "erfinv": (special.erfinv, jspecial.erfinv, np.append(unit, [0.99, 0.999, 0.999999])),
        "lgamma": (special.gammaln, jspecial.gammaln, np.append(positive, [-1e-10, -0.3, -1.1, -7.9, -100.25])),
        # JAX gives this even function a slope of 1 at zero.
        "i0": (special.i0, jspecial.i0, np.append(wide[2:], [9.9, 10.1, -30, 80])),
        "log2": (np.log2, jnp.log2, positive),
        "log10": (np.log10, jnp.log10, positive),
        "relu6": (jax.nn.relu6, jax.nn.relu6, signed(0, 1, 6, 7)),
        "hard_sigmoid": (jax.nn.hard_sigmoid, jax.nn.hard_sigmoid, signed(0, 1, 3, 7)),
        "elu": (lambda x: jax.nn.elu(x, 0.5), lambda x: jax.nn.elu(x, 0.5), np.append(wide, [1e3])),
    }
    # SciPy's own limits at infinity differ between its versions; C's are these.
    limits = {"lgamma": INF, "i0": INF}
    for name, (exact, differentiable, ordinary) in table.items():
        case(name, differentiable, ordinary)
        values(f"{name}, edges", lambda x, f=exact, n=name: np.where(np.isinf(x), limits.get(n, f(x)), f(x)), edges)
    case("squareplus", lambda x: jax.nn.squareplus(x, 3), np.append(wide, [1e3, -1e3, 1e30]))
    values("squareplus, far below", lambda x: 0.75 / -x, [-1e10, -1e30, -INF])
    values("log2, exact", np.log2, 2.0 ** np.arange(-126, 128, 3))
    values("log10, exact", lambda x: np.round(np.log10(x)), 10.0 ** np.arange(-9, 11))
    values("is_inf", np.isinf, edges)
    values("signbit", np.signbit, edges[:-1])
    values("signbit, integers", np.signbit, [-1, 0, 1])
    values("round_to 2", lambda x: np.round(x, 2), signed(0.125, 1.2345, 77.7, 1e7, 3e38, INF, NAN))
    values("round_to -2", lambda x: np.round(x, -2), signed(49, 150, 250, 1234.5, INF))
    values("round_to -2, integers", lambda x: np.round(x, -2), [49, 50, 51, 150, 250, -150, -250, -251, 16777149])

    corners = pairs(*[signed(0, 1e-20, 0.1, 1, 3, 1e20, INF, NAN)] * 2)
    case("atan2", jnp.arctan2, *pairs(signed(0, 1e-3, 1, 7), signed(0.01, 1, 2)))
    case("atan2, on the y axis", jnp.arctan2, [2.0, -2.0], [0.0, 0.0])
    values("atan2, edges", np.arctan2, *corners)
    case("logaddexp", jnp.logaddexp, *pairs(signed(0, 1, 30, 1e4), signed(0, 1, 2)))
    values("logaddexp, edges", np.logaddexp, *corners)
    values("floor_divide", np.floor_divide, *corners)
    values("divide_no_nan", keras.ops.divide_no_nan, *pairs(signed(0, 3), signed(0, 2)))
    shapes = np.array([0.01, 0.5, 1, 2.9, 3.1, 20, 300, 1e4])[:, None]
    points = stats.gamma.ppf([1e-6, 0.02, 0.3, 0.5, 0.7, 0.98], shapes).clip(1e-30)
    values("gammainc", special.gammainc, shapes, points)
    case("gammainc, gradients", jspecial.gammainc, *pairs([0.3, 1, 2.5, 7], [0.1, 1, 4, 9]))
    values("gammainc, edges", special.gammainc, *pairs(*[[-1, 0, 1e-3, 1, 1e6, INF, NAN]] * 2))


def picking() -> None:
    x, n, holes = sample(2, 7, 3), generator.integers(-4, 5, (2, 7, 3)), [[1, -INF, 3, NAN, 5, INF, 0]]
    x[0, 2, 1] = x[0, 5, 1] = x[1, 0, 0] = 0
    case("cumprod", lambda x: jnp.cumprod(x, 1), x)
    values("cumprod, integers", lambda x: np.cumprod(x, 1), n)
    values("cumprod, edges", lambda x: np.cumprod(x, 1), [[2, INF, -1, 0, 3], [1, 2, NAN, 0, 1]])
    plain: Any
    for name, scan, plain in [("cummax", jax.lax.cummax, np.maximum), ("cummin", jax.lax.cummin, np.minimum)]:
        case(name, lambda x, scan=scan: scan(x, 1), generator.permutation(42).reshape(2, 7, 3) / 8)
        for detail, given in [("integers", n), ("bools", n > 0), ("edges", holes), ("empty", np.zeros((2, 0)))]:
            values(f"{name}, {detail}", lambda x, plain=plain: plain.accumulate(x, 1), given)

    at, updates = np.array([[4, 1, 4], [6, 4, 1], [4, 0, 4]]), sample(2, 3, 3, 3) + 1 / 128
    for name, method, plain in [("max", "max", np.maximum), ("min", "min", np.minimum), ("prod", "", np.multiply)]:

        def by_jax(x: Any, at: Any, updates: Any, method: str = method) -> Any:
            if method:
                return getattr(jnp.asarray(x).at[:, at], method)(updates)
            # JAX differentiates a product only where no index repeats.
            for place in np.ndindex(at.shape):
                x = jnp.asarray(x).at[:, at[place]].multiply(updates[:, *place], unique_indices=True)
            return x

        def by_numpy(x: Any, at: Any, updates: Any, plain: Any = plain) -> Any:
            x = x.copy()
            plain.at(x, (slice(None), at), updates)
            return x

        case(f"scatter_{name}", by_jax, x, at, updates)
        values(f"scatter_{name}, integers", by_numpy, n, at, generator.integers(-4, 5, updates.shape))
        values(f"scatter_{name}, edges", by_numpy, holes, [0, 1, 1, 3, 6], [[NAN, 2, -INF, 1, INF]])

    def last_wins(x: Any, at: Any, updates: Any) -> Any:
        for place in np.ndindex(at.shape):
            x = jnp.asarray(x).at[:, at[place]].set(updates[:, *place])
        return x

    case("scatter_set", last_wins, x, at, updates)
    values("scatter_set, bools", last_wins, n > 0, at, updates > 0)
    values("scatter_set, edges", last_wins, holes, [3, 0, 3], [[INF, NAN, 2]])
    values("scatter_set, empty", last_wins, x, np.zeros(0, int), np.zeros((2, 0, 3)))

    row, wanted = [-INF, -1, 0, 0, 0, 2, 2, 5, INF, NAN, NAN], signed(0, 1, 2, 3, 5, INF, NAN).reshape(2, 7)
    for side in ["left", "right"]:
        search = np.vectorize(lambda a, v, side=side: np.searchsorted(a, v, side), signature="(n),(m)->(m)")
        values(f"searchsorted {side}", search, row, wanted)
        values(f"searchsorted {side}, rows", search, np.sort(n.reshape(6, 7)), generator.integers(-5, 6, (6, 9)))
        values(f"searchsorted {side}, of one", search, [1], [0.5, 1, 1.5])
    for start in [0, 2, 4]:
        case(f"slice_at, {start}", lambda x, at: jax.lax.dynamic_slice_in_dim(x, at, 3, 1), x, start)
        update = jax.lax.dynamic_update_slice_in_dim
        case(f"slice_update_at, {start}", lambda x, at, y, f=update: f(x, y, at, 1), x, start, sample(2, 3, 3))
    for method in ["linear", "lower", "higher", "midpoint", "nearest"]:
        fractions = [0, 0.25, 0.4, 0.75, 1]
        values(f"quantile {method}", lambda x, q, m=method: np.quantile(x, q, 1, method=m), x, fractions)
    case("quantile linear, gradients", lambda x, q: jnp.quantile(x, q, 1), sample(2, 6), 0.3)
    values("quantile linear, NaN", lambda x, q: np.quantile(x, q, 1), holes, 0.0)

    case("move_axis", lambda x: jnp.moveaxis(x, 0, -1), x)
    case("repeat", lambda x: jnp.repeat(x, 2, 0), sample(2, 3))
    case("tile", lambda x: jnp.tile(x, (2, 1, 2)), sample(2, 3))
    case("roll", lambda x: jnp.roll(x, -9, 1), x)
    case("tril", lambda x: jnp.tril(x, -1), x)
    case("triu", lambda x: jnp.triu(x, 1), x)
    for offset in [0, 1, -5, 9]:
        case(f"diagonal {offset}", lambda x, k=offset: jnp.diagonal(x, k, 1, 0), x)


def algebra() -> None:
    equations: dict[str, list[tuple[int, ...]]] = {
        "bij,bjk->bik": [(2, 3, 4), (2, 4, 2)],
        "...j,...j": [(2, 1, 3), (4, 3)],
        "ij,jk,kl": [(2, 3), (3, 4), (4, 2)],
        "ii": [(3, 3)],
        "iji,j->i": [(3, 2, 3), (2,)],
        "Ba,->aB": [(2, 3), ()],
    }
    for equation, shapes in equations.items():
        case(f"einsum {equation}", lambda *xs, e=equation: jnp.einsum(e, *xs), *[sample(*shape) for shape in shapes])
    whole = generator.integers(-999, 999, (3, 3))
    values("einsum ij,jk, integers", np.matmul, whole, whole)
    case("einsum ij,jk, mixed", jnp.matmul, whole, sample(3, 2))
    case("tensordot", lambda a, b: jnp.tensordot(a, b, ([2, 0], [0, 1])), sample(2, 3, 4), sample(4, 2, 2))
    case("slogdet", lambda x: jnp.stack(jnp.linalg.slogdet(x)), sample(3, 4, 4))
    values("slogdet, edges", lambda x: np.stack(np.linalg.slogdet(x)), [[[0, 1.0], [1, 0]], [[0, 1], [0, 2]]])
    case("sparsemax", lambda x: keras.ops.sparsemax(x, 1), sample(4, 6) / 2)
    values("sparsemax, large", lambda x: np.array([[0.5, 0, 0.5]]), [[1e9, -INF, 1e9]])
    image = generator.permutation(70).reshape(1, 5, 7, 2) / 8
    windows = [
        (slice(i * 5 // 2, -(-(i + 1) * 5 // 2)), slice(j * 7 // 3, -(-(j + 1) * 7 // 3))) for i, j in np.ndindex(2, 3)
    ]
    for name, reduce in [("average", jnp.mean), ("max", jnp.max)]:

        def pool(x: Any, reduce: Any = reduce) -> Any:
            return jnp.stack([reduce(x[:, *window], (1, 2)) for window in windows], 1).reshape(1, 2, 3, 2)

        case(f"adaptive_{name}_pool", pool, image)

    def ctc(logits: Any, labels: Any, label_lengths: Any, logit_lengths: Any) -> Any:
        return keras.ops.ctc_loss(labels, logits, label_lengths, logit_lengths, 1)

    case("ctc_loss", ctc, sample(4, 6, 4), [[2, 2, 3], [0, 3, -1], [1, 1, 1], [3, 0, 3]], [3, 2, 0, 3], [6, 4, 5, 3])


def fourier() -> None:
    def parts(z: Any) -> Any:
        return jnp.stack([z.real, z.imag])

    # One matrix, a split, a prime, and a split that leaves a prime.
    for length in [1, 7, 72, 67, 134]:
        pair = sample(2, 2 if length < 70 else 1, length)
        case(f"fft, {length}", lambda z: parts(jnp.fft.fft(z[0] + 1j * z[1])), pair, gradients=length < 100)
    case("ifft", lambda z: parts(jnp.fft.ifft(z[0] + 1j * z[1])), sample(2, 66))
    case("fft2", lambda z: parts(jnp.fft.fft2(z[0] + 1j * z[1])), sample(2, 2, 3, 4))
    case("ifft2", lambda z: parts(jnp.fft.ifft2(z[0] + 1j * z[1])), sample(2, 5, 2))
    for n in [None, 1, 5, 12]:
        case(f"rfft {n or 'default'}", lambda x, n=n: parts(jnp.fft.rfft(x, n)), sample(2, 8))
        case(f"irfft {n or 'default'}", lambda z, n=n: jnp.fft.irfft(z[0] + 1j * z[1], n), sample(2, 2, 5))


def distributions() -> None:
    """For distributions.rs: parameters, some points, and the probability of a draw that is at most each."""
    levels = np.array([0.001, 0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.999])
    table = {
        "gamma": (stats.gamma, [[0.1], [0.9], [1], [3.5], [1e6]]),
        "beta": (stats.beta, [[0.1, 1], [0.5, 0.5], [2, 7], [4000, 900]]),
        "binomial": (stats.binom, [[1, 0.3], [19, 0.5], [20, 0.5], [30, 0.9], [1e6, 9e-6], [500, 0.7], [2**24, 0.4]]),
    }
    for name, (distribution, settings) in table.items():
        columns = np.array(settings, np.float32).astype(np.float64).T[..., None]
        points = distribution.ppf(levels, *columns).astype(np.float32)
        write(f"draws: {name} parameters", columns)
        write(f"draws: {name} points", points)
        write(f"draws: {name} levels", distribution.cdf(points, *columns))


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        for topic in [functions, picking, algebra, fourier, distributions]:
            topic()
    Path(__file__).with_name("mathematics.txt").write_text("".join(lines))
