"""DLProf's summary report."""

from importlib.metadata import version

from ranktape.compat.dlprof.profile import Profile
from ranktape.compat.dlprof.sheet import Block
from ranktape.compat.dlprof.wall_time import SHARES, wall_times
from ranktape.util.queries import load_query

_OPS = ("Ops using TC", "Ops eligible for TC but not using", "All other ops")
_KERNELS = ("Kernels using TC", "Memory", "All other kernels")


def summary_report(profile: Profile) -> list[Block]:
    rows = profile.run.sql(load_query("compat.dlprof", "totals"))
    totals = {label: tuple(values) for label, *values in rows}

    def block(title: str, parts: tuple[str, ...], counted: str) -> Block:
        own = {part: totals.get(part, (0, 0, 0)) for part in parts}
        every = {title.capitalize(): tuple(map(sum, zip(*own.values(), strict=True)))}
        return Block(title, every | own, ("GPU Time (ns)", "CPU Time (ns)", counted))

    return [
        _system(profile),
        _shares(profile),
        _iterations(profile),
        block("All Ops", _OPS, "# Ops"),
        block("All Kernels", _KERNELS, "# Kernels"),
    ]


def _system(profile: Profile) -> Block:
    [(gpus, pytorch, has_operators)] = profile.run.sql(load_query("compat.dlprof", "system"))
    framework = f"PyTorch {pytorch}" if pytorch else "PyTorch" if has_operators else None
    return Block(
        "System Config",
        {
            "GPU Count": len(gpus or ()),
            "GPU Name(s)": ", ".join(dict.fromkeys(gpus or ())),
            **dict.fromkeys(("CPU Model", "GPU Driver Version")),
            "Framework": framework,
            **dict.fromkeys(("CUDA Version", "NSys Version")),
            "DLProf Version": f"ranktape {version('ranktape')}",
            "DLProf Build": None,
        },
    )


def _shares(profile: Profile) -> Block:
    times = wall_times(profile)
    percents = (100 * times / max(times.sum(), 1)).tolist()
    [(using_ns, eligible_ns)] = profile.run.sql(
        """select sum(total_gpu_ns) filter (uses_tc), sum(eligible_ns) from dlprof_kernels
           where kind = 'kernel'"""
    )
    return Block(
        "Summary Report",
        {
            "Wall Clock Time (ns)": round(times.sum()),
            "Tensor Core Kernel Utilization %": 100 * (using_ns or 0) / (eligible_ns or 1),
            "GPU Utilization %": percents[0] + percents[1],
            **{
                f"{name} Duration %": percent
                for name, percent in zip(SHARES, percents, strict=True)
            },
        },
    )


def _iterations(profile: Profile) -> Block:
    lengths = profile.iteration_ns
    return Block(
        "Iterations",
        {
            "Total Iterations": profile.total,
            "Aggregated Iterations": profile.last - profile.first + 1,
            "Start Iteration": profile.first,
            "Stop Iteration": profile.last,
            "Average Iteration Time (ns)": float(lengths.mean()) if len(lengths) else 0.0,
            "Iteration Time Standard Deviation": float(lengths.std()) if len(lengths) else 0.0,
        },
    )
