"""The samplers: their distributions beside SciPy's, their ranges, and their gradients."""

import keras_tinsmith  # isort: skip

from collections.abc import Callable
from typing import Any

import numpy as np
import pytest
from keras import ops, random
from scipy import stats

COUNT = 20_000
CONTINUOUS: dict[str, tuple[Callable[..., Any], tuple[float, ...], Any]] = {
    "uniform": (random.uniform, (-2, 3), stats.uniform(-2, 5)),
    "normal": (random.normal, (1, 2), stats.norm(1, 2)),
    "truncated": (random.truncated_normal, (1, 2), stats.truncnorm(-2, 2, 1, 2)),
    "gamma": (random.gamma, (0.7,), stats.gamma(0.7)),
    "beta": (random.beta, (2, 0.5), stats.beta(2, 0.5)),
}


@pytest.mark.parametrize("name", CONTINUOUS)
@pytest.mark.parametrize("given_as", [float, ops.array])
def test_a_sampler_has_its_distribution(name: str, given_as: Callable[[float], Any]) -> None:
    sampler, parameters, distribution = CONTINUOUS[name]
    draws = sampler((COUNT,), *map(given_as, parameters), seed=1).numpy()
    assert stats.kstest(draws, distribution.cdf).pvalue > 1e-3


def test_counts_and_classes_have_their_distributions() -> None:
    shares = stats.binom(4, 0.3).pmf(range(5))
    counts = random.binomial((COUNT,), 4, 0.3, dtype="int32", seed=1)
    classes = random.categorical(np.log(shares)[None], COUNT, seed=1)[0]
    for draws in (counts, classes):
        assert stats.chisquare(np.bincount(draws.numpy()), shares * COUNT).pvalue > 1e-3


@pytest.mark.parametrize(("low", "high"), [(-3, 5), (2**31 - 9, 2**31 - 1), (-(2**31), 2**30), (-(2**31), 2**31 - 8)])
@pytest.mark.parametrize("given_as", [int, ops.array])
def test_integers_are_even_in_their_high_and_low_digits(low: int, high: int, given_as: Callable[[int], Any]) -> None:
    offsets = random.randint((COUNT,), given_as(low), given_as(high), seed=2).numpy().astype("int64") - low
    assert offsets.min() >= 0 and offsets.max() < high - low
    for bins in (offsets * 8 // (high - low), offsets % 8):
        assert stats.chisquare(np.bincount(bins, minlength=8)).pvalue > 1e-3


def test_integers_reach_the_ends_of_their_type() -> None:
    assert set(random.randint((4000,), 0, 256, "uint8", seed=1).tolist()) == set(range(256))
    assert set(random.randint((99,), 2**31 - 2, 2**31, seed=1).tolist()) == {2**31 - 2, 2**31 - 1}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_uniform_draw_is_never_rounded_to_its_upper_end(dtype: str) -> None:
    low = 2.0**20 if dtype == "float32" else 8.0
    draws = ops.cast(random.uniform((COUNT,), low, low + 1, dtype, seed=3), "float32").numpy()
    assert draws.min() == low and draws.max() < low + 1


def test_every_order_is_as_likely() -> None:
    orders = random.shuffle(np.tile([0, 1, 2], (6000, 1)), axis=1, seed=4).numpy()
    found, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(found) == 6 and (np.sort(found) == [0, 1, 2]).all() and stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("given_as", [float, ops.array])
def test_dropout_shares_its_noise_and_passes_the_gradient_of_what_it_keeps(given_as: Callable[[float], Any]) -> None:
    x = ops.ones((4000, 3))
    with keras_tinsmith.GradientTape() as tape:
        tape.watch(x)
        y = random.dropout(x, given_as(0.75), noise_shape=(None, 1), seed=5)
    values = y.numpy()
    assert set(values.flat) == {0, 4} and (values == values[:, :1]).all() and abs(values.mean() - 1) < 0.1
    np.testing.assert_array_equal(tape.gradient(y, x), values)
    assert not random.dropout(x, given_as(1.0), seed=5).numpy().any()


@pytest.mark.parametrize("sampler", [random.normal, random.truncated_normal])
def test_gradients_reach_the_mean_and_the_deviation(sampler: Callable[..., Any]) -> None:
    gradient = ops.grad(lambda given: ops.sum(sampler((9,), given[0], given[1], seed=6)))(ops.array([1.0, 2.0]))
    np.testing.assert_allclose(gradient, [9, sampler((9,), seed=6).numpy().sum()], rtol=1e-5)


@pytest.mark.filterwarnings("error::keras_tinsmith.TinsmithWarning")
def test_a_replayed_step_draws_what_an_eager_one_does() -> None:
    def draws(wrap: Callable[..., Any]) -> list[Any]:
        seeds = random.SeedGenerator(7)
        step = wrap(
            lambda x: (
                random.shuffle(random.dropout(x, 0.5, seed=seeds), seed=seeds) + random.randint((), 0, 99, seed=seeds)
            )
        )
        return [step(ops.arange(16.0)).tolist() for _ in range(5)]

    eager = draws(lambda step: step)
    assert draws(keras_tinsmith.function) == eager and len(set(map(tuple, eager))) == 5
