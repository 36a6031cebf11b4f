"""Lists in a database's table, and who is newly flagged."""

import multiprocessing
import os
import signal
from datetime import date

import pandas as pd
import pytest
import sqlalchemy as sa

import heartline
from heartline.common.errors import HeartlineError, InputError
from heartline.pipeline.storage.databases.connecting import connected
from heartline.pipeline.storage.list_table import COLUMNS, list_table
from heartline.training.scoring.newly_flagged import with_newly_flagged
from tests.pipeline.test_warehouse import SECRET
from tests.pipeline.test_warehouse_drivers import redshift  # noqa: F401

MAY, JUNE = date(2024, 5, 31), date(2024, 6, 30)
AWKWARD = "007'); DROP TABLE lists; -- 100% é"


@pytest.fixture(params=["sqlite", "duckdb", "postgres", "redshift"])
def address(request, tmp_path):
    if request.param in ("sqlite", "duckdb"):
        return f"{request.param}:///{tmp_path / 'lists.db'}"
    server = request.getfixturevalue(request.param)
    return getattr(server, "address", server)


def scores_of(**flags):
    return pd.DataFrame({"patient_id": list(flags), "index_date": MAY, "risk": 1 / 3, "flagged": list(flags.values())})


def write(address, day, scores, question="readmission", name="lists"):
    with list_table(address, name) as table:
        table.replace(question, day, scores)


def run(address, *statements):
    with connected(address, writes=True) as database:
        rows = [database.run(sa.text(statement)) for statement in statements][-1]
        database.commit()
    return sorted(tuple(map(str, row)) for row in rows)


def stored(address):
    return run(address, "SELECT model_name, as_of, patient_id FROM lists")


def test_a_repeat_replaces_only_that_days_list_of_that_question(address):
    write(address, MAY, scores_of(a=1, b=0))
    write(address, JUNE, scores_of(a=1, c=1))
    write(address, JUNE, scores_of(z=1), question="death")
    write(address, JUNE, scores_of(**{AWKWARD: 1}), name="Lists")
    assert stored(address) == [
        ("death", "2024-06-30", "z"),
        ("readmission", "2024-05-31", "a"),
        ("readmission", "2024-05-31", "b"),
        ("readmission", "2024-06-30", AWKWARD),
    ]
    assert run(address, "SELECT DISTINCT risk FROM lists") == [(str(1 / 3),)]
    with list_table(address, "lists") as table:
        assert list(table.flagged_before("readmission", JUNE).patient_id) == ["a"]
        assert list(table.flagged_before("readmission", date(2024, 7, 31)).patient_id) == [AWKWARD]
        assert table.flagged_before("readmission", MAY).empty and table.flagged_before("death", JUNE).empty


def test_tables_and_entries_that_heartline_did_not_make_are_left_alone(address):
    write(address, MAY, scores_of(a=1))
    run(
        address,
        "CREATE TABLE copied AS SELECT * FROM lists",
        "CREATE VIEW viewed AS SELECT * FROM lists",
        'CREATE TABLE "Patients" (patient_id TEXT)',
        "ALTER TABLE lists ADD COLUMN called TEXT",
    )
    for name in ("copied", "viewed", "patients"):
        with pytest.raises(InputError, match=f"did not make the table {name}"):
            write(address, MAY, scores_of(b=1), name=name)
    run(address, "UPDATE lists SET called = 'no answer'")
    with pytest.raises(InputError, match="entries in the column called"):
        write(address, MAY, scores_of(b=1))
    write(address, JUNE, scores_of(b=1))
    assert run(address, "SELECT patient_id, called FROM lists") == [("a", "no answer"), ("b", "None")]
    assert run(address, "SELECT patient_id FROM copied") == [("a",)]


def killed_in_mid_write(address, name):
    """The old list is deleted and the new one is in, but for the commit. It is too large for SQLite's cache."""
    with list_table(address, name) as table:
        table.database.commit = lambda: os.kill(os.getpid(), signal.SIGKILL)
        table.replace("readmission", MAY, scores_of(**{f"{number:04000}": 1 for number in range(1000)}))


@pytest.mark.parametrize("address", ["sqlite", "duckdb", "postgres"], indirect=True)
def test_a_kill_in_mid_write_leaves_the_earlier_list_whole_and_no_new_table(address):
    write(address, MAY, scores_of(a=1))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    for name in ("lists", "other"):
        writer = context.Process(target=killed_in_mid_write, args=(address, name))
        writer.start()
        writer.join()
        assert writer.exitcode == -signal.SIGKILL
    assert stored(address) == [("readmission", "2024-05-31", "a")]
    with connected(address) as database:
        assert database.table_names() == {"lists"}


def test_of_two_writers_at_once_one_fails_and_the_list_is_not_doubled(postgres):
    write(postgres, MAY, scores_of(a=1))
    with pytest.raises(HeartlineError, match="Another program is writing"), list_table(postgres, "lists") as slower:
        write(postgres, JUNE, scores_of(b=1))
        slower.replace("readmission", JUNE, scores_of(c=1))
    assert [patient for *_, patient in stored(postgres)] == ["a", "b"]


@pytest.mark.parametrize(
    ("url", "name", "message"),
    [
        ("duckdb:///notes.csv", "lists", "no DuckDB file"),
        ("sqlite:///:memory:", "lists", "no SQLite file"),
        ("sqlite://", "lists", "no SQLite file"),
        ("sqlite:///lists.db", "ward.lists", "schema=NAME"),
        ("awsathena+rest://athena.invalid/db", "lists", "one transaction"),
    ],
)
def test_a_place_that_would_lose_the_list_is_refused(url, name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.csv").write_text("a\n1\n")
    with pytest.raises(InputError, match=message):
        write(url, MAY, scores_of(a=1), name=name)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["a\n1\n"]


@pytest.mark.parametrize(("at", "expected"), [("years", [0, 0, 1, 0]), ("discharges", [0, 1, 1, 0])])
def test_a_patient_is_new_by_a_new_flag_or_a_new_discharge(at, expected):
    now = scores_of(same=1, again=1, new=1, low=0).assign(index_date=[MAY, JUNE, MAY, MAY])
    marked = with_newly_flagged(now, scores_of(same=1, again=1), heartline.load_study({"index": {"at": at}}))
    assert list(marked.newly_flagged) == expected


def test_the_command_writes_what_a_file_gets_and_holds_back_a_list_with_an_alarm(again, population, postgres):
    url = sa.make_url(postgres).set(password=SECRET).render_as_string(hide_password=False)
    to_table = ("--out", url, "--table", "lists")
    again.heartline("score", 1, population, "--as-of", "2017-12-31", "--out", "before.parquet")
    again.heartline("score", 1, population, "--as-of", "2017-12-31", *to_table)
    again.heartline("score", 1, population, "--previous", "before.parquet", "--out", "now.parquet")
    screen = again.heartline("score", 1, population, *to_table).stdout
    before, now = (pd.read_parquet(again.folder / f"{name}.parquet") for name in ("before", "now"))
    new = set(now.patient_id[now.flagged == 1]) - set(before.patient_id[before.flagged == 1])
    assert set(now.patient_id[now.newly_flagged == 1]) == new and 0 < len(new) < now.flagged.sum()
    assert f"{len(new)} of them are newly flagged" in screen and SECRET not in screen
    assert set(now) <= set(COLUMNS.names)
    query = "SELECT patient_id, risk, newly_flagged FROM lists WHERE as_of > '2017-12-31'"
    in_the_file = now[["patient_id", "risk", "newly_flagged"]].astype(str)
    assert run(postgres, query) == sorted(in_the_file.itertuples(index=False, name=None))

    broken = again.folder / "broken"
    broken.mkdir()
    for file in population.iterdir():
        table = pd.read_csv(file, dtype=str)
        (table[table.DATE < "2020"] if "DATE" in table else table).to_csv(broken / file.name, index=False)
    kept = stored(postgres)
    screen = again.heartline("score", 1, broken, "--data-end", now.index_date[0], *to_table, status=1).stdout
    [held_back] = again.home.glob("lists/lists-*/*/*-held-back/scores.csv")
    assert "was left as it was" in screen and str(held_back) in screen and len(pd.read_csv(held_back))
    assert stored(postgres) == kept

    before.assign(patient_id="0" + before.patient_id).to_csv(again.folder / "changed.csv", index=False)
    screen = again.heartline("score", 1, population, "--previous", "changed.csv", *to_table).stdout
    assert f"lack {before.flagged.sum()} of the patients" in screen and f"that day's list of {len(now)}" in screen

    later = again.heartline(
        "score", 1, population, "--as-of", "2016-12-31", "--previous", "now.parquet", "--out", "x.csv", status=2
    )
    assert "Name an earlier list" in later.stderr
    assert "--table" in again.heartline("score", 1, population, "--out", url, status=2).stderr
