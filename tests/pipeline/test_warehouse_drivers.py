"""The cloud warehouses' own drivers: Redshift's on PostgreSQL, Athena's on moto, and the others' on doubles."""

import re
import select
import socket
import socketserver
import sqlite3
import struct
import threading
from types import SimpleNamespace
from unittest import mock

import pandas as pd
import psycopg
import pytest
import sqlalchemy as sa
from botocore.exceptions import ClientError
from moto.athena.models import QueryResults, athena_backends

from heartline.common.errors import HeartlineError, InputError
from heartline.pipeline.storage import objects
from heartline.pipeline.storage.locations import local_data
from tests.infra.template import ACCOUNT, REGION
from tests.pipeline.support import load_postgres
from tests.pipeline.test_warehouse import SECRET, assert_same_rows

TABLES = {
    "patients": {"id": "p1", "birthdate": "1950-01-01", "deathdate": "2020-01-01", "gender": "F"},
    "conditions": {"start": "2010-01-01", "patient": "p1", "code": "59621000"},
    "observations": {"date": "2011-02-03", "patient": "p1", "code": "8480-6", "value": "120", "units": "mm[Hg]"},
}


def copied(address):
    with local_data(address) as copy:
        return {file.stem: pd.read_parquet(file).to_dict("records")[0] for file in copy.iterdir()}


class AsRedshift(socketserver.BaseRequestHandler):
    """Passes a connection on to PostgreSQL, without the settings that only Redshift knows."""

    def handle(self):
        [length] = struct.unpack("!i", self.request.recv(4, socket.MSG_WAITALL))
        greeting = self.request.recv(length - 4, socket.MSG_WAITALL)
        greeting = re.sub(rb"(client_protocol|driver|driver_discovery|os)_version\0[^\0]*\0", b"", greeting)
        with socket.create_connection(self.server.postgres) as postgres:
            postgres.sendall(struct.pack("!i", len(greeting) + 4) + greeting)
            other = {self.request: postgres, postgres: self.request}
            while message := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                if ready is self.request:
                    self.server.fetches += map(int, re.findall(rb"FETCH FORWARD (\d+)", message))
                else:  # the driver cannot read a version that names its distribution
                    message = re.sub(rb"(?<=server_version\0)[^\0]+", lambda found: b"8".ljust(len(found[0])), message)
                other[ready].sendall(message)


@pytest.fixture
def redshift(postgres):
    url = sa.make_url(postgres)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), AsRedshift) as server:
        server.daemon_threads = True
        server.postgres, server.fetches = (url.host, url.port or 5432), []
        there = url.set(drivername="redshift", host="127.0.0.1", port=server.server_address[1], query={"ssl": "false"})
        server.address = there.render_as_string(hide_password=False)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_redshifts_driver_gives_the_csv_files_rows_a_thousand_at_a_time(redshift, postgres, population, first, project):
    load_postgres(population, postgres)
    project.heartline("features", redshift.address, "--out", "out")
    assert_same_rows(project.folder / "out", first.out)
    assert set(redshift.fetches) == {1000}

    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(
            """ALTER TABLE conditions RENAME TO stored;
            CREATE VIEW conditions AS SELECT * FROM stored WHERE pg_terminate_backend(pg_backend_pid())"""
        )
    assert "connection was lost" in project.heartline("features", redshift.address, "--out", "out", status=1).stderr


def test_athenas_copies_of_the_tables_are_removed(account, moto_server, monkeypatch):
    s3, athena = account("s3"), athena_backends[ACCOUNT][REGION]
    s3.create_bucket(Bucket="staging", CreateBucketConfiguration={"LocationConstraint": REGION})
    objects.put(s3, b"a colleague's", "s3://staging/results/other.csv")
    listed = [SimpleNamespace(name=name, table_type="EXTERNAL_TABLE", partition_keys=[], columns=[]) for name in TABLES]
    for table in listed:
        row = TABLES[table.name]
        table.columns = [SimpleNamespace(name=name, type="string", comment=None) for name in row]
        lines = [{"Data": [{"VarCharValue": cell} for cell in cells]} for cells in (row, row.values())]
        types = [{"Name": name, "Type": "varchar", "Precision": 9, "Scale": 0, "Nullable": "UNKNOWN"} for name in row]
        athena.query_results_queue.append(QueryResults(lines, types))
    monkeypatch.setattr("pyathena.common.BaseCursor.list_table_metadata", lambda *_, **__: listed)  # moto has none
    start = athena.start_query_execution

    def start_and_write(*request, **options):
        query_id = start(*request, **options)
        for ending in (".csv", ".csv.metadata"):
            written.append(f"s3://staging/results/{query_id}{ending}")
            objects.put(s3, b"rows", written[-1])
        return query_id

    written = []
    monkeypatch.setattr(athena, "start_query_execution", start_and_write)
    options = f"s3_staging_dir=s3://staging/results/&endpoint_url={moto_server}&poll_interval=0"
    address = f"awsathena+rest://athena.{REGION}.amazonaws.com/cdm?{options}"
    assert copied(address) == TABLES
    assert (len(written), list(objects.list_objects(s3, "s3://staging/results"))) == (6, ["other.csv"])

    denied = mock.Mock(**{"delete_object.side_effect": ClientError({}, "DeleteObject")})
    monkeypatch.setattr("pyathena.connection.Connection.s3_client", denied)
    with pytest.raises(HeartlineError, match=r"could not be removed: s3://staging/results/.*\.csv"):
        copied(address)


class DatabricksCursor(sqlite3.Cursor):
    """Answers Databricks's SHOW statements from SQLite."""

    def execute(self, statement, *values):
        statement = re.sub("SHOW TABLES.*", "SELECT name AS tableName FROM sqlite_master", statement)
        statement = re.sub("SHOW VIEWS.*", "SELECT '' AS viewName WHERE 0", statement)
        statement = re.sub("SHOW COLUMNS IN `(.*)`", r"SELECT name AS col_name FROM pragma_table_info('\1')", statement)
        return super().execute(statement, *values)


def test_on_databricks_a_void_column_that_is_not_read_does_no_harm(monkeypatch):
    tables = sqlite3.connect(":memory:")
    for name, row in TABLES.items():
        pd.DataFrame([row | {"unused": None}]).to_sql(name, tables, index=False, dtype={"unused": "VOID"})
    connection = SimpleNamespace(cursor=lambda: tables.cursor(DatabricksCursor), close=tables.close)
    monkeypatch.setattr("databricks.sql.connect", lambda **_: connection)
    assert copied(f"databricks://token:{SECRET}@127.0.0.1?http_path=/sql/1&catalog=ehr&schema=cdm") == TABLES


def test_snowflakes_driver_is_given_the_key_pair_and_its_passphrase(monkeypatch):
    connect = mock.Mock(side_effect=ValueError(f"Cannot open the key with {SECRET}"))
    monkeypatch.setattr("snowflake.connector.connect", connect)
    monkeypatch.setenv("HEARTLINE_DB_PASSWORD", SECRET)
    with pytest.raises(InputError, match=r"Cannot open the key with \*\*\*"):
        copied("snowflake://me@account/ehr/cdm?warehouse=small&private_key_file=/keys/me.p8")
    given = connect.call_args.kwargs
    assert (given["authenticator"], given["private_key_file"]) == ("SNOWFLAKE_JWT", "/keys/me.p8")
    assert (given["private_key_file_pwd"], given["schema"], "password" in given) == (SECRET, "cdm", False)
