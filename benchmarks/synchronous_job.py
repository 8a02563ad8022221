"""One task of a synchronous TensorFlow or JAX job, with a fault from some step on.

It knows nothing of ranktape. Each worker prints its steps' times and a hash of its weights.
"""

import argparse
import hashlib
import itertools
import json
import os
import sys
import time

import numpy as np

WIDTH, LAYERS = 128, 4
EXTRA_WIDTH = 256  # of the products that a slow rank makes for nothing

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("way", choices=("keras", "mirrored", "served", "jax", "jax-ahead"))
parser.add_argument("--rank", type=int, default=0, help="JAX's; TensorFlow reads TF_CONFIG")
parser.add_argument("--ranks", type=int, default=2)
parser.add_argument("--coordinator")
parser.add_argument("--rows", type=int, default=2048)
parser.add_argument("--steps", type=int, default=50)
parser.add_argument("--fault", choices=("none", "loader", "compute", "callback"), default="none")
parser.add_argument("--slow-rank", type=int, default=1)
parser.add_argument("--since", type=int, default=0, help="the first step with the fault")
parser.add_argument("--ms", type=float, default=100)
parser.add_argument("--paced", action="store_true", help="each line of input is a number of steps")
options = parser.parse_args()

if task := json.loads(os.environ.get("TF_CONFIG", "{}")).get("task"):
    options.rank = task["index"]
FAULT = options.fault if options.rank == options.slow_rank else "none"
X = np.random.default_rng(options.rank).normal(size=(options.rows, WIDTH)).astype("float32")
WEIGHTS = np.random.default_rng(0).normal(size=(LAYERS, WIDTH, WIDTH)).astype("float32") / 12


def products_in(ms):
    square, times = np.ones((EXTRA_WIDTH,) * 2, "float32"), []
    for _ in range(20):
        began = time.perf_counter()
        square @ square
        times.append(time.perf_counter() - began)
    return int(ms / 1000 / min(times))


PRODUCTS = products_in(options.ms) if FAULT == "compute" else 0


def load_batch(step):
    if FAULT == "loader" and step >= options.since:
        time.sleep(options.ms / 1000)
    return X, np.int32(step)


def slow_callback(step):
    if FAULT == "callback" and step >= options.since:
        time.sleep(options.ms / 1000)
    return np.float32(0)


def tensorflow_loss(tf, weights, x, step):
    zero = 0.0
    if options.fault == "callback":
        zero = tf.reshape(tf.numpy_function(slow_callback, [step], tf.float32), ())
    elif options.fault == "compute":
        count = tf.where(step >= options.since, PRODUCTS, 0)
        square = tf.eye(EXTRA_WIDTH) + 0 * x[0, 0]
        _, square = tf.while_loop(
            lambda n, _: n < count, lambda n, it: (n + 1, it @ it), (0, square)
        )
        zero = square[0, 1]
    x = x + zero
    for layer in weights:
        x = tf.tanh(x @ layer)
    return tf.reduce_mean(x * x)


def tensorflow_data(tf):
    """The same batch each time, since a worker of SyncReplicasOptimizer may lose one."""
    shapes = tf.TensorSpec(X.shape), tf.TensorSpec((), tf.int32)
    return tf.data.Dataset.from_generator(
        lambda: map(load_batch, itertools.count()), output_signature=shapes
    )


def keras():
    import tensorflow as tf
    import tf_keras

    class Model(tf_keras.Model):
        def train_step(self, batch):
            with tf.GradientTape() as tape:
                loss = tensorflow_loss(tf, self.kernels, *batch)
            self.optimizer.minimize(loss, list(self.kernels), tape)
            return {"loss": loss}

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        model = Model()
        model.kernels = [tf.Variable(layer) for layer in WEIGHTS]
        model.compile(tf_keras.optimizers.SGD(0.01))
    data = strategy.distribute_datasets_from_function(lambda _: tensorflow_data(tf))

    def train(steps, ended):
        noting = tf_keras.callbacks.LambdaCallback(on_batch_end=lambda batch, logs: ended())
        model.fit(data, steps_per_epoch=steps, verbose=0, callbacks=[noting])
        return [layer.numpy() for layer in model.kernels]

    return train


def mirrored():
    import tensorflow as tf

    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        weights = [tf.Variable(layer) for layer in WEIGHTS]
        optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.01)
    batches = iter(strategy.distribute_datasets_from_function(lambda _: tensorflow_data(tf)))

    def update(x, step):
        with tf.GradientTape() as tape:
            loss = tensorflow_loss(tf, weights, x, step)
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    @tf.function
    def train_step(batches):
        strategy.run(update, next(batches))

    def train(steps, ended):
        for _ in range(steps):
            train_step(batches)
            ended()
        return [layer.numpy() for layer in weights]

    return train


def served():
    import tensorflow as tf

    v1 = tf.compat.v1
    v1.disable_eager_execution()
    cluster = tf.train.ClusterSpec(json.loads(os.environ["TF_CONFIG"])["cluster"])
    server = tf.distribute.Server(cluster, task["type"], task["index"])
    if task["type"] == "ps":
        server.join()
    device = f"/job:worker/task:{options.rank}"
    with v1.device(v1.train.replica_device_setter(worker_device=device, cluster=cluster)):
        weights = [tf.Variable(layer) for layer in WEIGHTS]
        batch = v1.data.make_one_shot_iterator(tensorflow_data(tf)).get_next()
        loss, step = tensorflow_loss(tf, weights, *batch), v1.train.get_or_create_global_step()
        optimizer = v1.train.SyncReplicasOptimizer(
            v1.train.GradientDescentOptimizer(0.01), options.ranks
        )
        update = optimizer.minimize(loss, step)
    session = v1.train.MonitoredSession(
        v1.train.ChiefSessionCreator(master=server.target)
        if options.rank == 0
        else v1.train.WorkerSessionCreator(master=server.target),
        [optimizer.make_session_run_hook(options.rank == 0, num_tokens=0)],
    )

    def train(steps, ended):
        for _ in range(steps):
            session.run(update)
            ended()
        return session.run(weights)

    return train


def with_jax():
    import jax
    import jax.numpy as jnp
    from jax.sharding import Mesh, NamedSharding, PartitionSpec

    jax.config.update("jax_cpu_collectives_implementation", "gloo")
    jax.distributed.initialize(
        options.coordinator,
        options.ranks,
        options.rank,
        coordinator_bind_address=options.coordinator,
        cluster_detection_method="deactivate",
    )
    mesh, whole, split = Mesh(np.array(jax.devices()), "dp"), PartitionSpec(), PartitionSpec("dp")

    def local_loss(weights, x, step, products):
        zero = 0.0
        if options.fault == "callback":
            zero = jax.pure_callback(slow_callback, jax.ShapeDtypeStruct((), "float32"), step[0])
        elif options.fault == "compute":
            count, square = jnp.where(step >= options.since, products, 0), jnp.eye(EXTRA_WIDTH)
            zero = jax.lax.fori_loop(0, count[0], lambda _, it: it @ it, square + 0 * x[0, 0])[0, 1]
        x = x + zero
        for layer in weights:
            x = jnp.tanh(x @ layer)
        return jax.lax.pmean(jnp.mean(x * x), "dp")

    loss_of = jax.shard_map(local_loss, mesh=mesh, in_specs=(whole, *[split] * 3), out_specs=whole)

    @jax.jit(donate_argnums=0)
    def train_step(weights, *batch):
        loss, gradients = jax.value_and_grad(loss_of)(weights, *batch)
        return weights - 0.01 * gradients, loss

    def placed(array, spec=split):
        return jax.make_array_from_process_local_data(NamedSharding(mesh, spec), np.asarray(array))

    weights, products, numbers = placed(WEIGHTS, whole), placed([PRODUCTS]), itertools.count()
    between_reads = 10 if options.way == "jax-ahead" else 1

    def train(steps, ended):
        nonlocal weights
        for done in range(1, steps + 1):
            x, step = load_batch(next(numbers))
            weights, loss = train_step(weights, placed(x), placed([step]), products)
            if done % between_reads == 0:
                float(loss)
            ended()
        return np.array(weights.addressable_data(0))

    return train


def main():
    train = {"keras": keras, "mirrored": mirrored, "served": served}.get(options.way, with_jax)()
    for steps in map(int, sys.stdin if options.paced else [options.steps]):
        ends = [time.perf_counter()]
        weights = train(steps, lambda ends=ends: ends.append(time.perf_counter()))
        digest = hashlib.sha256(np.asarray(weights).tobytes()).hexdigest()
        print(json.dumps({"seconds": np.diff(ends).tolist(), "weights": digest}), flush=True)
    if options.way == "served":  # the chief's thread waits for gradients that never come
        os._exit(0)


main()
