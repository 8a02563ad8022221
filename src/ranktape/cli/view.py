"""Show the timeline of all ranks in a browser.

examples:
  ranktape view run.ranktape
  ranktape view --port 8765 rank*.nsys-rep     # then: ssh -L 8765:127.0.0.1:8765 NODE
"""

import argparse
import contextlib
import os
import secrets
import sys
import threading
from functools import partial

from ranktape.app.messages import say, say_caveats
from ranktape.cli.options import add_input_options, add_step_range, count
from ranktape.cli.resources import add_resource_options, workers_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_input_options(parser)
    add_resource_options(parser)
    add_step_range(parser)
    parser.add_argument("--port", type=count, default=0, help="on 127.0.0.1 (default: a free one)")
    parser.add_argument(
        "--allow-host",
        action="append",
        default=[],
        metavar="NAME",
        help="also answer under this host name, as a notebook's proxy needs",
    )
    parser.add_argument("--no-browser", action="store_true", help="only print the link")


def run(options: argparse.Namespace) -> int:
    from ranktape.app.opening import open_for_analysis
    from ranktape.render.progress import ShownProgress
    from ranktape.viewer.server import listen, serve
    from ranktape.viewer.viewing import Viewing

    workers, chosen = workers_from(options), (options.inputs, options.job, options.step_range)
    with listen(options.port) as listener:
        with ShownProgress(sys.stderr) as progress:
            viewing = Viewing(
                lambda shown: open_for_analysis(*chosen, shown, workers), options.inputs, progress
            )
        with contextlib.closing(viewing):
            with viewing.using() as snapshot, snapshot.timeline.lock:
                say_caveats(snapshot.timeline.run)
            port, token = listener.getsockname()[1], secrets.token_hex(16)
            announce = partial(_announce, port, token, not options.no_browser)
            with contextlib.suppress(KeyboardInterrupt):  # the way to end it
                serve(viewing, listener, token, options.allow_host, announce)
    return 0


def _announce(port: int, token: str, opens_browser: bool) -> None:
    link = f"http://127.0.0.1:{port}/{token}/"
    print(link, flush=True)
    say(f"open that link. From afar, first run: ssh -L {port}:127.0.0.1:{port} THIS_HOST")
    if prefix := os.environ.get("JUPYTERHUB_SERVICE_PREFIX"):
        say(f"behind Jupyter's proxy, the path is {prefix}proxy/{port}/{token}/")
    if opens_browser:
        _open_in_browser(link)


def _open_in_browser(link: str) -> None:
    """Not where it would be a text browser that takes over the terminal."""
    import webbrowser

    has_screen = sys.platform != "linux" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if has_screen and sys.stdout.isatty():
        threading.Thread(target=webbrowser.open, args=(link,), daemon=True).start()
