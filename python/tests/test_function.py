"""`keras_tinsmith.function` gives the results of calling the function, whatever state that keeps."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from keras import layers, ops
from numpy.testing import assert_allclose

import keras_tinsmith

pytestmark = pytest.mark.filterwarnings("error::keras_tinsmith.TinsmithWarning")

ROWS = np.random.default_rng(0).normal(size=(24, 3)).astype("float32")


def compare(program):
    """`program` takes the decorator to use."""
    assert_allclose(np.array(program(keras_tinsmith.function)), np.array(program(lambda step: step)), rtol=1e-6)


def test_a_tensor_that_one_kind_of_call_stores_is_read_afresh_by_another():
    def program(wrap):
        cache = {}

        @wrap
        def step(x, stores):
            if stores:
                cache["x"] = x * 2
            return x + cache["x"]

        return [step(ops.array(x), at % 6 == 0) for at, x in enumerate(ROWS)]

    compare(program)


def test_a_carried_tensor_that_is_at_first_always_the_same_is_not_frozen():
    def program(wrap):
        last = ops.zeros(3)

        @wrap
        def difference(x):
            nonlocal last
            result, last = x - last, x
            return result

        return [difference(x) for x in [ops.array(ROWS[0])] * 6 + list(ops.array(ROWS))]

    with pytest.warns(keras_tinsmith.TinsmithWarning, match="what the last one left in `last`"):
        compare(program)


def test_a_tensor_may_be_stored_in_a_closure():
    last = None

    @keras_tinsmith.function
    def step(x):
        nonlocal last
        last = x * 2

    assert_allclose([(step(x), last)[1] for x in ROWS], ROWS * 2)


def test_changes_to_the_lists_and_dictionaries_among_its_arguments_reach_the_caller():
    @keras_tinsmith.function
    def add(x, state):
        state["sum"] = state["sum"] + x
        state["recent"][:] = state["recent"][1], x

    recent = [ROWS[0], ROWS[0]]
    state = {"sum": np.zeros(3, "float32"), "recent": recent}
    for x in ROWS:
        add(x, state=state)
    assert_allclose(state["sum"], ROWS.sum(0), rtol=1e-5)
    assert_allclose(state["recent"], ROWS[-2:])


@pytest.mark.parametrize("calls", [1, 2, 5])
def test_setting_the_seed_again_repeats_the_draws(calls):
    def program(wrap):
        draw = wrap(lambda: keras.random.normal((3,)))
        return [(keras.utils.set_random_seed(3), [draw() for _ in range(calls)])[1] for _ in range(5)]

    compare(program)


class Agent:
    def __init__(self):
        self.gamma, self.memory = 1.0, []

    def direct(self, x):
        return x * self.gamma

    def through_a_method(self, x):
        return self.direct(x)

    def in_a_closure(self, x):
        return (lambda: x * self.gamma)()

    @property
    def discount(self):
        return self.gamma

    def through_a_property(self, x):
        return x * self.discount

    def by_a_computed_name(self, x):
        return x * getattr(self, "".join(["gam", "ma"]))


class Heir(Agent):
    def through_super(self, x):
        return super().direct(x)


AGENT = Heir()


@pytest.mark.parametrize("step", [AGENT.through_a_method, AGENT.in_a_closure, lambda x: AGENT.direct(x)])
def test_an_attribute_that_the_step_does_not_name_may_change_at_every_step(step):
    step = keras_tinsmith.function(step)
    for at, x in enumerate(ROWS):
        AGENT.gamma = 1 + at // 12
        AGENT.memory.append(x)
        assert_allclose(step(x), x * AGENT.gamma)


@pytest.mark.parametrize("method", ["through_a_property", "by_a_computed_name", "through_super"])
def test_an_attribute_that_is_reached_indirectly_is_followed(method):
    step = keras_tinsmith.function(getattr(AGENT, method))
    for at, x in enumerate(ROWS):
        AGENT.gamma = 1 + at // 12
        assert_allclose(step(x), x * AGENT.gamma)


def test_threads_may_share_models():
    models = [keras.Sequential([keras.Input((3,)), layers.Dense(2)]) for _ in range(2)]
    stdout, interval = sys.stdout, sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda at: models[at % 2].predict(ROWS * at, 4, verbose=0), range(16)))
    finally:
        sys.setswitchinterval(interval)
    for at, predicted in enumerate(found):
        assert_allclose(predicted, ROWS * at @ models[at % 2].get_weights()[0], rtol=1e-4, atol=1e-5)
    assert sys.stdout is stdout and gc.isenabled()


@pytest.mark.parametrize(
    "shape",
    [
        lambda x: (1, ops.prod(ops.shape(x))),
        lambda x: ops.stack([1, ops.shape(x)[0] * 3]),
        lambda x: ops.concatenate([ops.convert_to_tensor([1, 1]), ops.expand_dims(ops.shape(x)[0] * 3, -1)]),
    ],
)
def test_a_shape_that_is_computed_with_tensors_is_replayed(shape):
    flatten = keras_tinsmith.function(lambda x: ops.reshape(x, shape(x)))
    for x in ROWS.reshape(6, 4, 3):
        assert flatten(x).numpy().squeeze().tolist() == x.ravel().tolist()
