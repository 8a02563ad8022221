"""A task of a synchronous job with a chief and a parameter server, which trains until it is ended.

Worker 1 reads its input slowly. Each prints the number of every step that it has finished.
"""

import itertools
import json
import os
import time

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
v1.disable_eager_execution()
config = json.loads(os.environ["TF_CONFIG"])
role, index = config["task"]["type"], config["task"]["index"]
cluster = tf.train.ClusterSpec(config["cluster"])
server = tf.distribute.Server(cluster, role, index)
if role == "ps":
    server.join()


def read_batches():
    while True:
        time.sleep(0.22 if (role, index) == ("worker", 1) else 0.02)
        yield np.ones((64, 32), "float32")


device, is_chief = f"/job:{role}/task:{index}", role == "chief"
with v1.device(v1.train.replica_device_setter(worker_device=device, cluster=cluster)):
    data = tf.data.Dataset.from_generator(read_batches, output_signature=tf.TensorSpec((64, 32)))
    batch = v1.data.make_one_shot_iterator(data).get_next()
    loss = tf.reduce_mean((batch @ v1.get_variable("w", (32, 1))) ** 2)
    optimizer = v1.train.SyncReplicasOptimizer(
        v1.train.GradientDescentOptimizer(0.001), 1 + cluster.num_tasks("worker")
    )
    train = optimizer.minimize(loss, v1.train.get_or_create_global_step())

hooks = [optimizer.make_session_run_hook(is_chief, num_tokens=0)]
with v1.train.MonitoredTrainingSession(server.target, is_chief, hooks=hooks) as session:
    for step in itertools.count():
        session.run(train)
        print(step, flush=True)
