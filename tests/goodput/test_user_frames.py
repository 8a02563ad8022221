import pytest

from ranktape.analysis.frames import user_frame

pytestmark = pytest.mark.quick

MAIN = "<module> (/home/a/train.py:9)"
TORCH = "/venv/lib/python3.11/site-packages/torch"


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
    ],
)
def test_the_innermost_frame_that_is_in_no_library(frames, expected):
    assert user_frame(frames) == expected
