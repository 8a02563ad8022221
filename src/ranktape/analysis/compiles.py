"""The report's list of what torch.compile compiled, and why."""

from ranktape.analysis.report import CompileRow
from ranktape.analysis.stored import stored_rows
from ranktape.store.run import Run
from ranktape.util.frames import user_frame, without_folders
from ranktape.util.queries import load_query

_MAX_ROWS = 100


def compile_rows(run: Run, attempt: int) -> list[CompileRow]:
    """In order of time. Where a library's function is compiled, `where` is the call of it."""
    if not stored_rows(run, "from tallied_ranges() select 1 where kind = 'compile' limit 1"):
        return []
    query = load_query("analysis", "compiles", attempt=int(attempt), most=_MAX_ROWS)
    return [
        {
            "ranks": ranks,
            "step": step,
            "seconds": seconds,
            "where": user_frame(frames) or without_folders(frames[-1]),
            "reason": reason,
            "is_recompile": is_recompile,
            "compile_id": compile_id,
        }
        for ranks, step, seconds, frames, reason, is_recompile, compile_id in stored_rows(
            run, query
        )
    ]
