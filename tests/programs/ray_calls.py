"""Actors with coroutines and generators, each named for how its last call stands when it ends."""

import asyncio
import sys
import time

import ray


def mark():
    import nvtx

    nvtx.mark("called")


@ray.remote(num_cpus=0, resources={"head": 1})
class Asynchronous:
    async def sleep(self, seconds):
        mark()
        await asyncio.sleep(seconds)


@ray.remote(num_cpus=0, resources={"head": 1})
class Streaming:
    def stream(self, seconds):
        yield mark()
        time.sleep(seconds)

    def exit(self):
        mark()
        ray.actor.exit_actor()


ray.init(sys.argv[1])
returned, waiting, raised = (
    Asynchronous.options(name=name).remote() for name in ("returned", "waiting", "raised")
)
ended, stuck, exited = (
    Streaming.options(name=name).remote() for name in ("ended", "stuck", "exited")
)
waiting.sleep.remote(1000)
ray.get([returned.sleep.remote(0.2), returned.sleep.remote(0.1), waiting.sleep.remote(0)])
list(ended.stream.remote(0))
stream = stuck.stream.remote(1000)
ray.get(next(stream))
ray.wait([raised.sleep.remote("no number"), exited.exit.remote()], num_returns=2)
for actor in (returned, waiting, ended, stuck):
    ray.kill(actor)
