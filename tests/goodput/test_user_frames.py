import pytest

from ranktape.util.frames import user_frame

pytestmark = pytest.mark.quick

MAIN = "<module> (/home/a/train.py:9)"
SITE = "/venv/lib/python3.11/site-packages"
TORCH = f"{SITE}/torch"
COMMAND = "<module> (/venv/bin/train:5)"


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (
            [MAIN, "load (/home/a/data.py:3)", f"load ({TORCH}/serialization.py:1)"],
            "load (data.py:3)",
        ),
        ([MAIN, "_find_and_load (<frozen importlib._bootstrap>:1)"], "<module> (train.py:9)"),
        ([MAIN, "Output.__init__ (<string>:4)"], "<module> (train.py:9)"),
        (["<module> (<string>:1)", "work (<string>:4)"], "work (<string>:4)"),
        # Libraries on a PYTHONPATH, and one that lies beside them.
        (
            [MAIN, "f (/libs/transformers/trainer.py:1)", "g (/libs/tqdm/std.py:2)"],
            "<module> (train.py:9)",
        ),
        # A script in a folder with a framework's name.
        (["<module> (/a/lightning/fit.py:2)", "f (/a/lightning/net.py:7)"], "f (net.py:7)"),
        # A framework's checkout inside the project.
        ([MAIN, "f (/home/a/deepspeed/engine.py:1)", "g (/home/a/nets/net.py:2)"], "g (net.py:2)"),
        ([MAIN, f"_worker_loop ({TORCH}/utils/data/_utils/worker.py:1)"], None),
        (["...", "f (/home/a b/my (old)/net.py:7)"], "f (net.py:7)"),
        ([f"main ({TORCH}/distributed/run.py:1)"], None),
        (["<module> (/venv/bin/torchrun:5)"], None),
        ([], None),
        # A job that is installed, and what looks like one.
        ([COMMAND, f"f ({SITE}/lab/fit.py:2)", f"g ({SITE}/labels/io.py:3)"], "f (fit.py:2)"),
        ([f"<module> ({SITE}/fit.py:2)", f"step ({TORCH}/optim/sgd.py:1)"], "<module> (fit.py:2)"),
        ([COMMAND, f"main ({TORCH}/distributed/run.py:1)", f"f ({SITE}/etcd/a.py:1)"], None),
        ([f"<module> ({SITE}/ray/_private/workers/default_worker.py:1)"], None),
        (["run (/usr/lib/python3.11/threading.py:1)", f"f ({SITE}/tqdm/_monitor.py:1)"], None),
    ],
)
def test_the_innermost_frame_that_is_in_no_library(frames, expected):
    assert user_frame(frames) == expected
