"""A Keras job that traces itself, and waits 30 ms for each batch."""

import time

import numpy as np
import tensorflow as tf
import tf_keras as keras


def batches():
    while True:
        time.sleep(0.03)
        yield np.ones((8, 4), "f"), np.ones((8, 1), "f")


shapes = tf.TensorSpec((8, 4)), tf.TensorSpec((8, 1))
data = tf.data.Dataset.from_generator(batches, output_signature=shapes)
model = keras.Sequential([keras.layers.Dense(1)])
model.compile("sgd", "mse")
model.fit(data, steps_per_epoch=2, verbose=0)
with tf.profiler.experimental.Profile("logs"):
    model.fit(data, steps_per_epoch=10, verbose=0)
