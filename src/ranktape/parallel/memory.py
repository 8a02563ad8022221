"""How much memory there is, on the machine and under the limits of a container or a Slurm step."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_ASSUMED_BYTES = 8 << 30
_M_ARENA_MAX = -8
_THREAD_STACK_BYTES = 2 << 20


def total_bytes() -> int:
    sizes = [limit for limit, _ in _cgroups()] + list(filter(None, [address_limit_bytes()]))
    with contextlib.suppress(AttributeError, ValueError, OSError):
        sizes.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    return min(sizes, default=_ASSUMED_BYTES)


def free_bytes() -> int:
    """What could be had without a kill. Cached files give way, so they count as free."""
    sizes = [limit - used for limit, used in _cgroups()]
    with contextlib.suppress(OSError):
        sizes.append(_sum_of("MemAvailable:", Path("/proc/meminfo")) << 10)
    return min(sizes, default=_ASSUMED_BYTES)


def address_limit_bytes() -> int | None:
    """What `ulimit -v` allows each process."""
    if sys.platform != "linux":
        return None
    import resource

    limit, _ = resource.getrlimit(resource.RLIMIT_AS)
    return None if limit == resource.RLIM_INFINITY else limit


def address_limit_note() -> str:
    limit = address_limit_bytes()
    return f", with memory limited to {limit >> 20:,} MiB by `ulimit -v`" if limit else ""


def fit_address_limit() -> None:
    """Before the large libraries load. Each reserves addresses by the gigabyte, or by the core."""
    if address_limit_bytes():
        import ctypes

        os.environ.update(
            ARROW_DEFAULT_MEMORY_POOL="system",
            MALLOC_ARENA_MAX="1",
            OMP_NUM_THREADS="1",
            OPENBLAS_NUM_THREADS="1",
        )
        with contextlib.suppress(AttributeError):  # only glibc has these
            libc, attributes = ctypes.CDLL(None), (ctypes.c_int64 * 16)()
            libc.mallopt(_M_ARENA_MAX, 1)
            libc.pthread_attr_init(attributes)
            libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(_THREAD_STACK_BYTES))
            libc.pthread_setattr_default_np(attributes)


def _cgroups() -> Iterator[tuple[int, int]]:
    """The limit and the use of each that holds this process."""
    try:
        lines = Path("/proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for _, controllers, group in (line.split(":", 2) for line in lines):
        if controllers not in ("", "memory"):
            continue
        limit = "memory.limit_in_bytes" if controllers else "memory.max"
        held = "total_rss|total_shmem" if controllers else "anon|shmem"
        for own in (Path(group), *Path(group).parents):
            folder = Path(f"/sys/fs/cgroup/{controllers}{own}")
            with contextlib.suppress(OSError, ValueError):
                yield int((folder / limit).read_text()), _sum_of(held, folder / "memory.stat")


def _sum_of(keys: str, file: Path) -> int:
    return sum(map(int, re.findall(rf"^(?:{keys}) +(\d+)", file.read_text(), re.MULTILINE)))
