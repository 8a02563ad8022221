import contextlib
import shutil

import pytest
from support.commands import RANKTAPE, ROOT, run, started
from support.runs import codes, recording, rows, tapes, value

import ranktape
from ranktape.store.schema import TABLES

EVENT_TABLES = ("ranges", "kernels", "memops", "collectives", "steps", "metrics", "samples")


def test_every_table_is_in_every_run_with_its_columns(emit):
    run(emit, "mark", "m", env=recording())

    with ranktape.open("run") as opened:
        for table in TABLES:
            assert opened.sql(f"from {table.name}").columns == [c.name for c in table.columns]
        for name in EVENT_TABLES:
            count = opened.sql(f"select rank, pid, name, start_ns, end_ns from {name}").to_arrow()
            assert count.num_rows == (name == "ranges")


def test_results(emit):
    run(emit, "mark", "a", "mark", "b", env=recording())
    result = ranktape.open("run").sql("select name from ranges where name >= ? order by 1", ["a"])

    assert result.fetchall() == list(result) == [("a",), ("b",)]
    assert result.fetchone() == ("a",)
    assert result.to_pylist() == result.to_arrow().to_pylist() == [{"name": "a"}, {"name": "b"}]


def test_queries_never_download_an_extension(emit):
    run(emit, "mark", "m", env=recording())

    assert value("select current_setting('autoinstall_known_extensions')") is False


def test_racing_readers_all_get_every_range_once(emit):
    run(emit, "ranges", 300_000, env=recording())
    command = [*RANKTAPE, "sql", "select count(*) as n from ranges", "run", "--format", "csv"]
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(started(*command)) for _ in range(4)]
        answers = [reader.communicate() for reader in readers]

    assert answers == [("n\n300000\n", "")] * 4
    assert tapes() == []


def test_a_run_that_grows_after_it_was_read(emit):
    for count in (1, 2):
        run(emit, "mark", "m", env=recording())
        assert value("select count(*) from ranges") == count


@pytest.mark.parametrize("form", ["tapes", "tables"])
def test_a_run_of_format_1_opens_whole(form):
    """Both were made by `ranktape profile` of tests/programs/small_model.py, on two ranks."""
    shutil.copytree(ROOT / "tests" / "fixtures" / "format-1" / f"{form}.ranktape", "run.ranktape")

    assert rows("select rank, state from ranks") == [(0, "finished"), (1, "finished")]
    assert rows("select rank, count(*) from steps group by 1 order by 1") == [(0, 3), (1, 3)]
    assert rows("select count(*), count(end_ns) from ranges") == [(1634, 1634)]
    assert rows("select count(*), sum(bytes) from collectives") == [(18, 1488)]
    assert value("select distinct shapes from ranges where name = 'aten::tanh'") == "[[3,7]]"
    assert codes() == set()


def test_fetchone_moves_on(emit):
    run(emit, "mark", "m", env=recording())
    result = ranktape.open("run").sql("from range(2)")

    assert [result.fetchone() for _ in range(3)] == [(0,), (1,), None]
    assert result.fetchall() == [(0,), (1,)]
