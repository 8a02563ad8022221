"""tensorflow_counted.py FOLDER [FAILS_AT]: notes in FOLDER/HOST how many steps it has finished.

The first pod that runs it crashes at FAILS_AT, and the next ends there. Without that it runs on.
"""

import os
import socket
import sys
import time
from pathlib import Path

import keras
import tensorflow as tf

folder, last = Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None
is_first = not any(folder.iterdir())
count = os.open(folder / socket.gethostname(), os.O_WRONLY | os.O_CREAT)
weight, optimizer = tf.Variable(1.0), keras.optimizers.SGD(0.01)


@tf.function
def train_step():
    with tf.GradientTape() as tape:
        loss = weight * weight
    optimizer.apply_gradients([(tape.gradient(loss, weight), weight)])


finished = 0
while finished != last:
    time.sleep(0.02)
    train_step()
    finished += 1
    os.pwrite(count, b"%d" % finished, 0)
if is_first:
    os._exit(3)
