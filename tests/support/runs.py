import shutil
from pathlib import Path

import ranktape
from ranktape.record.recorder import find_recorder


def rows(query, run="run", **options):
    with ranktape.open(run, **options) as opened:
        return opened.sql(query).fetchall()


def column(query, run="run", **options):
    return [row[0] for row in rows(query, run, **options)]


def value(query, run="run", **options):
    [only] = column(query, run, **options)
    return only


def codes(run="run", **options):
    return set(column("select code from diagnostics", run, **options))


def counts():
    return dict(rows("select code, count from diagnostics"))


def message(code):
    return value(f"select message from diagnostics where code = '{code}'")


def tapes(run="run"):
    return sorted(Path(f"{run}.ranktape").glob("parts/*/tapes/*.tape"))


def size_on_disk(run="run"):
    return sum(p.stat().st_size for p in Path(f"{run}.ranktape").rglob("*") if p.is_file())


def recording(run="run", recorder=None):
    """The least variables that record NVTX. With no supervisor, tapes stay until they are read."""
    return {
        "RANKTAPE_OUTPUT": str(Path(f"{run}.ranktape").absolute()),
        "NVTX_INJECTION64_PATH": str(recorder or find_recorder()),
    }


def forget_summaries(folder="."):
    """So that the next reading of the runs and cached captures there starts from their events."""
    for summaries in list(Path(folder).glob("**/summaries")):
        shutil.rmtree(summaries)
