"""One of two JAX processes that trace themselves. Rank 1 takes 40 ms longer to load a batch."""

import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

rank, address = int(sys.argv[1]), f"127.0.0.1:{sys.argv[2]}"
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(
    address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
)
mesh = Mesh(np.array(jax.devices()), ("data",))


def spread(values, *axes):
    return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec(*axes)), values)


def load():
    time.sleep(0.01 + 0.04 * rank)
    return spread(np.ones((64, 64), "f"), "data")


@jax.jit
def train_step(weights, batch):
    loss, gradient = jax.value_and_grad(lambda it: (jnp.tanh(batch @ it) ** 2).mean())(weights)
    return weights - 0.1 * gradient, loss


weights = spread(np.ones((64, 64), "f"))
for _ in range(2):
    weights, loss = jax.block_until_ready(train_step(weights, load()))
with jax.profiler.trace(f"logs/rank{rank}"):
    for step in range(2, 22):
        with jax.profiler.StepTraceAnnotation("train", step_num=step):
            weights, loss = train_step(weights, load())
            float(loss)
