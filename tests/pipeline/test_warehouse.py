"""DATA as a database's URL."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing

import duckdb
import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
from pyarrow import parquet

import heartline
from heartline.pipeline.storage import warehouse
from heartline.pipeline.storage.locations import describe_data, local_data
from tests.pipeline.support import SURNAME, contents, load_postgres

SECRET = "tr0ub4dor"


def assert_same_rows(one, other):
    for name in ("features.parquet", "code_inputs.parquet", "codes.parquet"):
        pd.testing.assert_frame_equal(pd.read_parquet(one / name), pd.read_parquet(other / name), check_exact=True)
    counts = [json.loads((out / "quality.json").read_text())["flow"] for out in (one, other)]
    assert counts[0] == counts[1]


def load_sqlite(folder, file, **options):
    with closing(sqlite3.connect(file)) as connection:
        for table in folder.glob("*.csv"):
            pd.read_csv(table, low_memory=False, **options).to_sql(table.stem, connection, index=False)
    return f"sqlite:///{file}"


def test_postgres_gives_the_csv_files_rows_to_a_user_who_may_not_see_names(postgres, population, first, project):
    load_postgres(population, postgres)
    url = sa.make_url(postgres)
    reader = url.database
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(
            f"""CREATE SCHEMA cdm; CREATE ROLE {reader} LOGIN; GRANT USAGE ON SCHEMA cdm TO {reader};
            ALTER TABLE patients SET SCHEMA cdm;
            CREATE VIEW cdm.conditions AS TABLE conditions;
            CREATE MATERIALIZED VIEW cdm."Observations" AS TABLE observations;
            GRANT SELECT ON cdm.conditions, cdm."Observations" TO {reader}"""
        )
        address = url.set(username=reader, password=SECRET, query={"schema": "cdm"}).render_as_string(False)
        try:
            denied = project.heartline("features", address, "--out", "out", status=1).stderr
            assert "the table patients" in denied and "may not read it" in denied
            allowed = pd.read_csv(population / "patients.csv", nrows=0).columns.drop("LAST")
            connection.execute(f"GRANT SELECT ({', '.join(allowed)}) ON cdm.patients TO {reader}")
            project.heartline("features", address, "--out", "out")
        finally:
            connection.execute(f"DROP OWNED BY {reader}; DROP ROLE {reader}")
    assert_same_rows(project.folder / "out", first.out)


def test_postgres_is_read_through_a_cursor_a_batch_at_a_time(postgres, population, monkeypatch):
    load_postgres(population, postgres)
    monkeypatch.setattr(warehouse, "BATCH_ROWS", 5000)
    fetched, fetch = [], psycopg.ServerCursor.fetchmany
    monkeypatch.setattr(psycopg.ServerCursor, "fetchmany", lambda *given: fetched.append(rows := fetch(*given)) or rows)
    with local_data(postgres) as copy:
        tables = [pd.read_parquet(file) for file in copy.iterdir()]
        assert not copy.parent.stat().st_mode & 0o077
    assert max(map(len, fetched)) <= 5000 < sum(map(len, fetched)) == sum(map(len, tables))
    assert not any(SURNAME in table.to_csv() for table in tables)
    assert not copy.exists()


def test_omop_in_sqlite_gives_its_csv_files_rows(shared, project):
    folder = shared / "data" / "omop-all-tables"
    # pandas makes floats of ids with gaps, and so do many loaders.
    address = load_sqlite(folder, project.folder / "omop.db", dtype={"concept_code": str})
    for data, out in ((folder, "files"), (address, "database")):
        project.heartline("features", data, "--out", out)
    assert_same_rows(project.folder / "files", project.folder / "database")


@pytest.mark.parametrize(("case", "file"), [("duckdb-file", "cdm.duckdb"), ("sqlite-epoch", "cdm.sqlite")])
def test_ohdsis_files_are_read_by_their_url_or_their_path(shared, project, case, file):
    case = shared / "faults" / "hospital" / case
    expected = json.loads((case / "expect.json").read_text())
    copy = shutil.copyfile(case / "records" / file, project.folder / "100% of a=b?.db")
    for data in (expected["data"].format(case=case), copy):
        rows = heartline.features(data, study=case / "study.toml", quiet=True)
        own = rows[rows["patient_id"] == "1"].astype({"index_date": str})
        assert len(rows) == expected["n_rows"]
        assert own[["index_date", "label"]].to_numpy().tolist() == [["2019-03-05", 1], ["2019-03-18", 0]]


def test_duckdb_gives_the_csv_files_rows_and_is_left_as_it_was(population, first, project):
    file = project.folder / "cdm.duckdb"
    with duckdb.connect(file) as connection:
        connection.execute("CREATE SCHEMA cdm")
        for table in population.glob("*.csv"):
            connection.execute(f"CREATE TABLE cdm.cdm.{table.stem} AS FROM read_csv(?, sample_size = -1)", [str(table)])
    before = file.read_bytes()
    project.heartline("features", "duckdb:///cdm.duckdb?schema=cdm", "--out", "out")
    assert_same_rows(project.folder / "out", first.out)
    assert file.read_bytes() == before


@pytest.mark.parametrize(
    ("stored", "read"),
    [
        ([1551744000.0, -907372800.0, None], ["2019-03-05", "1941-04-01", None]),
        ([1551781800, "2019-03-06"], ["2019-03-05 10:30:00", "2019-03-06"]),
        ([0.0, 86400.0], ["1970-01-01", "1970-01-02"]),
        ([20190305, 20190306.0], ["20190305", "20190306"]),
    ],
)
def test_a_sqlite_date_is_seconds_since_1970_only_where_it_can_be_nothing_else(tmp_path, stored, read):
    with closing(sqlite3.connect(tmp_path / "cdm.db")) as connection, connection:
        connection.executescript(
            """CREATE TABLE person (person_id, year_of_birth, gender_concept_id);
            CREATE TABLE concept (concept_id, concept_name, vocabulary_id, concept_code);
            CREATE TABLE death (person_id, death_date)"""
        )
        connection.executemany("INSERT INTO death VALUES (1551744000, ?)", [[each] for each in stored])
    with local_data(f"sqlite:///{tmp_path}/cdm.db") as copy:
        deaths = parquet.read_table(copy / "death.parquet").to_pydict()
    assert (deaths["death_date"], set(deaths["person_id"])) == (read, {"1551744000"})


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("pg_terminate_backend(pg_backend_pid())::text", "connection was lost"),
        ("pg_cancel_backend(pg_backend_pid())::text || pg_sleep(5)::text", "stopped the query"),
        ("last::integer::text", "check its casts"),
    ],
)
def test_a_failure_is_put_down_to_its_own_cause_and_quotes_no_record(postgres, project, cell, message):
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(
            f"""CREATE TABLE people AS SELECT '{SURNAME}' AS last;
            CREATE VIEW patients AS SELECT {cell} AS id, '1950-01-01' AS birthdate, '' AS deathdate, 'F' AS gender
                FROM people;
            CREATE TABLE conditions (start date, patient text, code text);
            CREATE TABLE observations (date date, patient text, code text, value text, units text)"""
        )
    words = project.heartline("features", postgres, "--out", "out", status=1).stderr
    assert message in words and "may not" not in words and SURNAME not in words


def test_a_full_temporary_disk_is_named(population, project, monkeypatch):
    def fill(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("pyarrow.parquet.ParquetWriter.write", fill)
    address = load_sqlite(population, project.folder / "records.db", dtype=str)
    assert "point TMPDIR" in project.heartline("features", address, "--out", "out", status=1).stderr


def test_the_studys_column_names_are_honoured(population, first, project):
    data = shutil.copytree(population, project.folder / "data")
    (data / "patients.csv").write_text((data / "patients.csv").read_text().replace("BIRTHDATE", '"born; on"', 1))
    address = load_sqlite(data, project.folder / "records.db", dtype=str)
    assert "has no column BIRTHDATE" in project.heartline("features", address, "--out", "out", status=2).stderr
    (project.folder / "study.toml").write_text('[columns.patients]\nBIRTHDATE = "born; on"\n')
    project.heartline("features", address, "--study", "study.toml", "--out", "out")
    assert_same_rows(project.folder / "out", first.out)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            f"features postgresql://me:{SECRET}@127.0.0.1:9/ehr --out out",
            "Cannot connect to postgresql://127.0.0.1:9/ehr",
        ),
        (f"features postgresql://127.0.0.1:9/ehr?password={SECRET} --out out", "Cannot connect"),
        (f"features postgresql://me:a@{SECRET}@127.0.0.1:9/ehr --out out", "%40"),
        (f"features postgresql://127.0.0.1:9/ehr?password=a@{SECRET} --out out", "%40"),
        (f"run postgresql://me:{SECRET}/ehr", "cannot be read"),
        (f"features nosuch://me:{SECRET}@127.0.0.1/ehr --out out", "no SQLAlchemy driver for nosuch"),
        (f"score postgresql://me:{SECRET}@127.0.0.1:9/ehr data --out s.csv", "no model"),
        (f"features data postgresql://me:{SECRET}@127.0.0.1:9/ehr --out out", "extra argument"),
        (f"run postgresql://me:{SECRET}@127.0.0.1:9/ehr", "Cannot connect"),
        ("features sqlite:///absent.db --out out", "no SQLite file absent.db"),
        ("features sqlite:///empty.db --out out", "neither a patients table nor"),
    ],
    ids=range(11),
)
def test_a_failure_names_its_cause_and_never_the_password(project, arguments, message):
    (project.folder / "empty.db").touch()
    screen = project.heartline(*arguments.split(), status=2)
    assert message in screen.stderr
    assert SECRET not in screen.stdout + screen.stderr + str(contents(project.folder))
    assert not (project.folder / "absent.db").exists()


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        (f"databricks://token:{SECRET}@host?http_path=/sql/1&catalog=ehr", "databricks://host?catalog=ehr"),
        (f"awsathena+rest://:@host:443/cdm?aws_session_token={SECRET}", "awsathena+rest://host:443/cdm"),
        (f"mssql+pyodbc:///?odbc_connect=PWD%3D{SECRET}", "mssql+pyodbc:///"),
    ],
)
def test_the_history_keeps_where_the_records_are_and_no_more(address, shown):
    assert describe_data(address) == shown


OTHER_TOOLS_ADDRESSES = [
    f"jdbc:postgresql://127.0.0.1:9/ehr?user=me&password={SECRET}",
    f"jdbc:sqlserver://127.0.0.1:9;user=me;password={SECRET}",
    f"jdbc:oracle:thin:me/{SECRET}@127.0.0.1:9:ehr",
    f"host=127.0.0.1 port=9 dbname=ehr password='a {SECRET}'",
    f"Driver={{SQL Server}};Server=127.0.0.1,9;Uid=me;Pwd={SECRET}",
    f" postgresql://me:{SECRET}@127.0.0.1:9/ehr",
    f"'postgresql://me:{SECRET}@127.0.0.1:9/ehr'\n",
    f"DATABASE_URL=postgresql://me:{SECRET}@127.0.0.1:9/ehr",
    f"postgresql:/me:{SECRET}@127.0.0.1:9/ehr",
    f"postgresql://127.0.0.1:9/ehr;password={SECRET}",
    f"postgresql://127.0.0.1:9/ehr password={SECRET}",
    f"postgresql://127.0.0.1:9/ehr?schema=cdm;password={SECRET}",
    f"sqlserver://127.0.0.1;user=me;password={SECRET}",
    f"me:{SECRET}@127.0.0.1:9/ehr",
    f"me/{SECRET}@127.0.0.1:9/ehr",
    f"s3://KEY:a/{SECRET}@bucket/records",
    f'{{"host": "127.0.0.1", "password": "{SECRET}"}}',
]


@pytest.mark.parametrize("address", OTHER_TOOLS_ADDRESSES, ids=range(len(OTHER_TOOLS_ADDRESSES)))
def test_no_address_is_quoted_back_wherever_it_is_given(project, monkeypatch, address):
    for command in ("features ? --out out", "score ? data --out s.csv", "features data ? --out out", "runs show ?"):
        screen = project.heartline(*(address if word == "?" else word for word in command.split()), status=2)
        assert SECRET not in screen.stdout + screen.stderr

    monkeypatch.chdir(project.folder)
    calls = [heartline.features, heartline.codes, heartline.load_model, heartline.load_study, heartline.open_run]
    calls += [heartline.run_scoring, lambda table: heartline.analyze(table, "label")]
    for call in calls:
        with pytest.raises(heartline.InputError) as refusal:
            call(address)
        assert SECRET not in str(refusal.value)
    assert not project.home.exists()


def test_an_address_that_an_earlier_release_kept_as_a_folder_is_not_shown(again):
    [file] = again.home.glob("runs/*/run.json")
    kept = f"/home/jdbc:postgresql:/127.0.0.1/ehr?password={SECRET}"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"data": kept, "failure": f"There is no {kept}."}))
    assert SECRET not in again.heartline("runs", "show").stdout + str(again.json("runs", "list"))
