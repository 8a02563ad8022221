"""Ways to train with TensorFlow: tensorflow_job.py WAY. It knows nothing of ranktape."""

import json
import os
import sys
import time

import numpy as np
import tensorflow as tf

X = np.random.default_rng(0).normal(size=(64, 4)).astype("float32")
Y = X.sum(axis=1, keepdims=True)
CONFIG = json.loads(os.environ.get("TF_CONFIG", "{}"))


def compiled(keras, **options):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.01), "mse", **options)
    return model


def alone():
    """Prints how many times each function was traced."""
    import keras

    model = compiled(keras)
    # Its length is unknown, so Keras begins one batch too many.
    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(16).filter(lambda *_: True)
    model.fit(data, epochs=2, validation_data=(X, Y), verbose=0)
    model.predict(X, verbose=0)
    compiled(keras, steps_per_execution=4).fit(X, Y, batch_size=8, verbose=0)

    weight, optimizer, seen = tf.Variable(1.0), keras.optimizers.SGD(0.01), tf.Variable(0.0)
    traced = []

    @tf.function
    def update():
        traced.append("update")
        with tf.GradientTape() as tape:
            loss = weight * weight
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])

    @tf.function
    def train_step():
        traced.append("train_step")
        update()

    @tf.function
    def test_step():
        traced.append("test_step")
        seen.assign_add(weight)

    for _ in range(5):
        train_step()
        test_step()
    print(traced, f"{float(weight):.4f}")


def mirrored():
    """Keras 2 on two workers. After a line of input, the second gets stuck in a callback."""
    import tf_keras as keras

    with tf.distribute.MultiWorkerMirroredStrategy().scope():
        model = compiled(keras)

    def get_stuck(batch, logs):
        if CONFIG["task"]["index"] == 1:
            time.sleep(600)

    data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8).repeat()
    model.fit(data, steps_per_epoch=8, verbose=0)
    print("trained", flush=True)
    sys.stdin.readline()
    stuck = keras.callbacks.LambdaCallback(on_batch_end=get_stuck)
    model.fit(data, steps_per_epoch=8, verbose=0, callbacks=[stuck])


def served():
    """Asynchronous workers, of which the second reads its input slowly."""
    v1 = tf.compat.v1
    v1.disable_eager_execution()
    cluster, task = tf.train.ClusterSpec(CONFIG["cluster"]), CONFIG["task"]
    server = tf.distribute.Server(cluster, task["type"], task["index"])
    if task["type"] == "ps":
        server.join()
    device = f"/job:worker/task:{task['index']}"
    with v1.device(v1.train.replica_device_setter(worker_device=device, cluster=cluster)):
        x = v1.placeholder(tf.float32, (None, 4))
        loss = tf.reduce_mean((x @ v1.get_variable("w", (4, 1)) - Y) ** 2)
        step = v1.train.get_or_create_global_step()
        train = v1.train.GradientDescentOptimizer(0.01).minimize(loss, step)
    # Each initialises the variables, since one that waits for a chief looks only every 30 s.
    with v1.train.MonitoredTrainingSession(
        server.target,
        checkpoint_dir=None if task["index"] else "saved",
        save_summaries_steps=None,
        config=v1.ConfigProto(device_filters=["/job:ps", device]),
    ) as session:
        for number in range(12 if task["index"] else 100):
            time.sleep(0.1 * task["index"])
            session.run([train, loss] if number % 3 else train, {x: X})
            session.run(loss, {x: X})


def eager():
    """A loop with no tf.function, whose input takes 30 ms a batch in tf.data's own code."""
    import keras
    from tensorflow.python.data.experimental.ops.testing import sleep

    model, optimizer = compiled(keras), keras.optimizers.SGD(0.01)
    for x, y in tf.data.Dataset.from_tensor_slices((X, Y)).batch(8).apply(sleep(30_000)):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x) - y) ** 2)
        weights = model.trainable_weights
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


def coordinated():
    """With `worker` the second worker reads slowly, and with `ps` the server computes."""
    from tensorflow.python.data.experimental.ops.testing import sleep

    resolver, slow = tf.distribute.cluster_resolver.TFConfigClusterResolver(), sys.argv[2]
    if resolver.task_type != "chief":
        tf.distribute.Server(resolver.cluster_spec(), resolver.task_type, resolver.task_id).join()
    strategy = tf.distribute.ParameterServerStrategy(resolver)
    coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
    with strategy.scope():
        weight, square = tf.Variable(tf.zeros((4, 1))), tf.Variable(tf.eye(900))
    optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.01)

    def dataset():
        is_slow = tf.cast(
            tf.distribute.coordinator.experimental_get_current_worker_index(), tf.int64
        )
        data = tf.data.Dataset.from_tensor_slices((X, Y)).batch(8).repeat()
        return data.apply(sleep(20_000 + 80_000 * is_slow)) if slow == "worker" else data

    def update(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((x @ weight - y) ** 2)
        optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])
        if slow == "ps":
            with tf.device("/job:ps/task:0"):
                square.assign(square @ square)
        return loss

    @tf.function
    def train_step(batches):
        return strategy.run(update, next(batches))

    batches = iter(coordinator.create_per_worker_dataset(dataset))
    for _ in range(500):
        coordinator.schedule(train_step, (batches,))
    coordinator.join()


globals()[sys.argv[1]]()
