"""Times the dense benchmark workloads in jitted JAX, with donated buffers, and prints one JSON object for each."""

import itertools
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from timing import arguments, milliseconds_a_step, report, require_progress

Weights = list[tuple[Array, Array]]
RATE, BETA_1, BETA_2, EPSILON = 1e-3, 0.9, 0.999, 1e-7


@dataclass
class Workload:
    widths: list[int]
    x: Array
    y: Array
    loss: Callable[[Weights, Array, Array, Array], Array]


class State(NamedTuple):
    weights: Weights
    momenta: Weights
    velocities: Weights
    steps: Array


def mlp(key: Array) -> Workload:
    def loss(weights: Weights, x: Array, labels: Array, noise: Array) -> Array:
        (hidden_kernel, hidden_bias), (kernel, bias) = weights
        hidden = jax.nn.relu(x @ hidden_kernel + hidden_bias)
        hidden = jnp.where(jax.random.bernoulli(noise, 0.8, hidden.shape), hidden / 0.8, 0)
        return -jnp.take_along_axis(jax.nn.log_softmax(hidden @ kernel + bias), labels[:, None], 1).mean()

    return Workload([784, 128, 10], jax.random.normal(key, (32, 784)), jax.random.randint(key, (32,), 0, 10), loss)


def sigmoid(key: Array) -> Workload:
    def loss(weights: Weights, x: Array, y: Array, _noise: Array) -> Array:
        for kernel, bias in weights:
            x = jax.nn.sigmoid(x @ kernel + bias)
        return jnp.square(x - y).mean()

    return Workload([5, *[256] * 5, 2], jax.random.normal(key, (500, 5)), jax.random.uniform(key, (500, 2)), loss)


WORKLOADS = {"mlp": mlp, "sigmoid": sigmoid}


def train(name: str) -> dict[str, float]:
    key = jax.random.key(0)
    workload = WORKLOADS[name](key)
    glorot = jax.nn.initializers.glorot_uniform()
    shapes = enumerate(itertools.pairwise(workload.widths))
    weights = [(glorot(jax.random.fold_in(key, index), shape), jnp.zeros(shape[1])) for index, shape in shapes]
    before = weights[-1][0].copy()

    def update(state: State, x: Array, y: Array) -> tuple[State, Array]:
        steps = state.steps + 1
        loss, gradients = jax.value_and_grad(workload.loss)(state.weights, x, y, jax.random.fold_in(key, steps))
        rate = RATE * jnp.sqrt(1 - BETA_2**steps) / (1 - BETA_1**steps)
        momenta = jax.tree.map(lambda m, g: m + (g - m) * (1 - BETA_1), state.momenta, gradients)
        velocities = jax.tree.map(lambda v, g: v + (g * g - v) * (1 - BETA_2), state.velocities, gradients)
        moved = jax.tree.map(lambda w, m, v: w - rate * m / (jnp.sqrt(v) + EPSILON), state.weights, momenta, velocities)
        return State(moved, momenta, velocities, steps), loss

    jitted = jax.jit(update, donate_argnums=0)
    momenta, velocities = (jax.tree.map(jnp.zeros_like, weights) for _ in range(2))
    state, loss = State(weights, momenta, velocities, jnp.zeros((), jnp.int32)), jnp.zeros(())

    def step() -> None:
        nonlocal state, loss
        state, loss = jitted(state, workload.x, workload.y)

    start = time.perf_counter()
    step()
    jax.block_until_ready(state)
    figures = {"first_step_s": time.perf_counter() - start}
    figures["ms_per_step"] = milliseconds_a_step(step, lambda: jax.block_until_ready(state))
    require_progress(float(loss), not bool(jnp.array_equal(before, state.weights[-1][0])))
    return figures


def main() -> None:
    parser = arguments(__doc__, WORKLOADS)
    parser.add_argument("--tf32", action="store_true", help="keep JAX's default, which is TF32 on NVIDIA's GPUs")
    args = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax.config.update("jax_platforms", "cuda" if args.device == "gpu" else "cpu")
    if not args.tf32:
        jax.config.update("jax_default_matmul_precision", "highest")
    peer = f"JAX {jax.__version__} jitted" + ", TF32" * args.tf32
    for name in args.workloads:
        report(peer=peer, workload=name, device=args.device, precision="f32", **train(name))


if __name__ == "__main__":
    main()
