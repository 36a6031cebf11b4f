"""DATA as a database's URL."""

import errno
import json
import os
import shutil
import sqlite3
from contextlib import closing

import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa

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
            assert "the table patients" in denied and "InsufficientPrivilege" in denied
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

    # Redshift gets the cursor in SQL, which PostgreSQL speaks too.
    monkeypatch.setattr(warehouse, "_NEED_A_CURSOR", ["postgresql"])
    with local_data(postgres) as copy:
        assert sorted(len(pd.read_parquet(file)) for file in copy.iterdir()) == sorted(map(len, tables))


def test_omop_in_sqlite_gives_its_csv_files_rows(shared, project):
    folder = shared / "data" / "omop-all-tables"
    # pandas makes floats of ids with gaps, and so do many loaders.
    address = load_sqlite(folder, project.folder / "omop.db", dtype={"concept_code": str})
    for data, out in ((folder, "files"), (address, "database")):
        project.heartline("features", data, "--out", out)
    assert_same_rows(project.folder / "files", project.folder / "database")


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
