"""Ways to train with JAX: jax_job.py WAY. It knows nothing of ranktape."""

import functools
import inspect
import pickle
import sys
import time

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np


def loss_of(w, x):
    return jnp.mean((jnp.tanh(x @ w) @ w - 1) ** 2)


def update(w, x):
    """One step."""
    loss, gradient = jax.value_and_grad(loss_of)(w, x)
    return w - 0.01 * gradient, loss


def ahead():
    """The loop dispatches all its steps at once. Prints how long that took, and then the rest."""
    step, w, x = jax.jit(update), jnp.zeros((700, 700)), jnp.ones((700, 700))
    jax.block_until_ready(step(w, x))
    began = time.perf_counter()
    for _ in range(12):
        w, loss = step(w, x)
    dispatched = time.perf_counter()
    loss.block_until_ready()
    print(dispatched - began, time.perf_counter() - dispatched)


def styles():
    """Four ways to call a function that trains, with evaluations between."""
    w, x = jnp.zeros((8, 8)), np.ones((4, 8), "f")
    evaluate, inner = jax.jit(loss_of), jax.jit(jax.grad(loss_of))

    def nested(w, x):
        return w - inner(w, x)

    def donating(w, x):
        return update(w, x)[0]

    def mapped(w, x):
        return update(w, x)[0]

    def precompiled(w, x):
        return update(w, x)[0]

    for call in (
        jax.jit(nested),
        jax.jit(donating, donate_argnums=0),
        jax.jit(precompiled).lower(w, x).compile(),
        lambda w, x: jax.pmap(mapped)(w[None], x[None])[0],
    ):
        for _ in range(3):
            w = call(w, x)
            float(evaluate(w, x))
    print(w.sum())


def behaviour():
    """What a program can see of a jitted function."""
    step = jax.jit(update)
    step.note = 1

    class Model:
        @functools.partial(jax.jit, static_argnums=0)
        def twice(self, x):
            return 2 * x

    w, x = jnp.zeros((8, 8)), jnp.ones((4, 8))
    print(step.__name__, step.__doc__, step.__module__, step.note, inspect.signature(step))
    print(isinstance(step, jax.stages.Wrapped), step.__class__, step.__wrapped__ is update)
    print(Model().twice(3), jax.jit(lambda self: self)(self=1), step.eval_shape(w, x))
    print(jax.make_jaxpr(step)(w, x), "ranktape" in step.lower(w, x).as_text(debug_info=True))
    pickled = cloudpickle.dumps(step)
    print(b"ranktape" in pickled, pickle.loads(pickled)(w, x)[1], step._cache_size())
    print(jax.export.export(step)(w, x).call(w, x)[1], jax.vmap(step, (None, 0))(w, x)[1])


def load_batch(step):
    time.sleep(0.08)
    return np.ones((4 + step // 5, 8), "f")


def recompiling():
    """Its batches grow, and it saves once."""
    import orbax.checkpoint as ocp

    step, w = jax.jit(update), jnp.zeros((8, 8))
    for number in range(20):
        w, loss = step(w, load_batch(number))
        float(loss)
        if number == 12:
            with ocp.StandardCheckpointer() as saver:
                saver.save(sys.argv[2], {"w": w})


def rejitting():
    w, x = jnp.zeros((8, 8)), np.ones((4, 8), "f")
    for number in range(8):
        w, loss = jax.jit(lambda w, x, scale=number: update(w, x * scale))(w, x)
        float(loss)


def failing():
    jax.jit(update)(jnp.zeros((8, 8)), jnp.ones((4, 3)))


def with_grain():
    import grain

    source = grain.MapDataset.range(12).map(lambda _: load_batch(0))
    step, w = jax.jit(update), jnp.zeros((8, 8))
    for x in source.to_iter_dataset(grain.ReadOptions(0, 0)):
        w, _ = step(w, x)
    w.block_until_ready()


globals()[sys.argv[1]]()
