"""An existing Dask cluster, as a pool. Dask itself runs a lost worker's tasks again."""

import asyncio
import logging
import time
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from importlib.metadata import version
from typing import Any

from ranktape.parallel.tasks import OutOfReach, Task
from ranktape.util.errors import RanktapeError

CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 300  # an adaptive cluster starts its workers when tasks come

_POLL_S = 2
_MIN_WIDTH = 8


class Cluster:
    def __init__(self, address: str, say: Callable[[str], None] | None = None) -> None:
        try:
            import distributed
        except ImportError:
            raise RanktapeError(
                "--scheduler needs Dask. Install ranktape's `dask` extra."
            ) from None
        self._distributed, self._address = distributed, address.strip().rstrip("/")
        self._version = version("ranktape")
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # its errors are raised too
        try:
            with ThreadPoolExecutor(1) as beside:  # a notebook's thread has an event loop already
                beside.submit(asyncio.run, self._knock()).result()
            self._client = distributed.Client(
                self._address, timeout=CONNECT_TIMEOUT_S, set_as_default=False, name="ranktape"
            )
        except (OSError, ValueError) as error:
            raise self._unreachable(error) from None
        if not self._count_threads() and say:
            say(f"waiting up to {WORKER_TIMEOUT_S} s for workers to join {self._address}.")

    async def _knock(self) -> None:
        """A client that fails to connect may never return, or leave a traceback at the exit."""
        security = self._distributed.Security().get_connection_args("client")
        if self._address.startswith(("tls://", "wss://")) and not security["ssl_context"]:
            raise ValueError("Dask's configuration has no certificate for TLS")
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_S + 1):
                connecting = self._distributed.comm.connect
                await (await connecting(self._address, CONNECT_TIMEOUT_S, **security)).close()
        except TimeoutError:
            raise OSError("what listens there does not answer as one") from None

    def _unreachable(self, error: BaseException) -> RanktapeError:
        cause = str(error.__cause__ or error).partition("\n")[0].rpartition(">: ")[2].rstrip(".")
        return RanktapeError(
            f"cannot reach a Dask scheduler at {self._address}: {cause or 'it closed'}. "
            "Give the address that `dask scheduler` prints, or leave out --scheduler."
        )

    def _count_threads(self) -> int:
        try:
            threads: int = sum(self._client.nthreads().values())
        except (OSError, RuntimeError, AttributeError) as error:  # the last once it has closed
            raise self._unreachable(error) from None
        self.width = max(2 * threads, _MIN_WIDTH)
        return threads

    def submit(self, function: Callable[[Task], object], task: Task) -> Any:
        import cloudpickle

        # Packed, since a worker whose ranktape is another might fail to unpack it, and not say why.
        packed = cloudpickle.dumps((function, task))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            try:
                return self._client.submit(
                    _checked(self._version),
                    packed,
                    key=f"ranktape-{function.__name__.strip('_')}-{time.time_ns()}{id(self)}",
                )
            except (OSError, RuntimeError) as error:
                raise self._unreachable(error) from None

    def result(self, ticket: Any) -> Any:
        deadline = time.monotonic() + WORKER_TIMEOUT_S
        while True:
            try:
                found_version, made = ticket.result(_POLL_S)
                break
            except TimeoutError:
                if ticket.status == "error":
                    raise
                if self._count_threads():
                    deadline = time.monotonic() + WORKER_TIMEOUT_S
                elif time.monotonic() > deadline:
                    raise RanktapeError(
                        f"the Dask scheduler at {self._address} has no workers. "
                        f"Start some: dask worker {self._address}"
                    ) from None
            except self._distributed.KilledWorker:
                raise OutOfReach("Dask's workers died of it, perhaps for lack of memory") from None
            except CancelledError as error:
                raise self._unreachable(error) from None
        if found_version != self._version:
            has = f"ranktape {found_version}" if found_version else "no ranktape"
            raise RanktapeError(
                f"a worker of {self._address} has {has}. Install {self._version} on all of them."
            )
        return made

    def close(self) -> None:
        self._client.close()


def _checked(wanted: str) -> Callable[[bytes], tuple[str | None, object]]:
    """A closure is sent whole, so it runs even where ranktape is not installed."""

    def run(packed: bytes) -> tuple[str | None, object]:
        import pickle
        from importlib import metadata

        try:
            found = metadata.version("ranktape")
        except metadata.PackageNotFoundError:
            return None, None
        if found != wanted:
            return found, None
        function, task = pickle.loads(packed)
        return found, function(task)

    return run
