"""A small population, and a folder in which to use the command as a user would."""

import io
import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import boto3
import botocore.loaders
import botocore.session
import pandas as pd
import psutil
import psycopg
import pytest

from heartline.common.files import LEDGER
from heartline.pipeline import cli

ROOT = Path(__file__).parents[2]
GUARD = Path(__file__).with_name("guard")
SURNAME = "Featherstonehaugh"
QUICK = "[training]\nfolds = 2\nmax_trees = 20\nmax_depth = [2]\nmin_child_weight = [2.0]\n"
LINEAR = '[training]\nfolds = 2\nmodel = "linear"\n'
OPEN_GATE = "[gate]\nmin_auc = 0.0\nobserved_expected_factor = 50.0\n"
_MODELS = botocore.loaders.create_loader()


def write_population(sample, folder):
    """Everyone in the sample with the outcome and one in twenty of the rest, with a name that must go nowhere.

    They keep only their blood pressures and BMI, since each further measurement adds to the time of every run.
    """
    tables = {name: pd.read_csv(sample / f"{name}.csv.gz", dtype=str) for name in ("conditions", "observations")}
    tables["observations"] = tables["observations"].query("CODE in ['8480-6', '8462-4', '39156-5']")
    patients = pd.read_csv(sample / "patients.csv.gz", dtype=str).assign(LAST=SURNAME)
    ill = tables["conditions"].query("CODE in ['84114007', '88805009']")["PATIENT"]
    patients = patients[patients["Id"].isin(ill) | (patients.index % 20 == 0)]
    folder.mkdir(exist_ok=True)
    patients.to_csv(folder / "patients.csv", index=False)
    for name, table in tables.items():
        table[table["PATIENT"].isin(patients["Id"])].to_csv(folder / f"{name}.csv", index=False)
    return folder


def load_postgres(folder, url):
    """Each CSV file as a table, with the types that a database would give its columns."""
    types = {"BIRTHDATE": "date", "DEATHDATE": "date", "START": "date", "DATE": "timestamptz", "VALUE": "numeric"}
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(f"ALTER DATABASE {connection.info.dbname} SET timezone = 'UTC'")
        for file in folder.glob("*.csv"):
            text = file.read_text()
            columns = [f"{name} {types.get(name, 'text')}" for name in text.partition("\n")[0].split(",")]
            connection.execute(f"CREATE TABLE {file.stem} ({', '.join(columns)})")
            with connection.cursor().copy(f"COPY {file.stem} FROM STDIN (FORMAT csv, HEADER)") as copy:
                copy.write(text)


def plain_environment():
    """Without the tester's own AWS settings, and with nowhere but loopback to go."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "HEARTLINE_HOME"))}
    return kept | {
        "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "OMP_NUM_THREADS": "1",
    }


def new_session():
    """A boto3 session that has not got to parse the service models again."""
    core = botocore.session.get_session()
    core.register_component("data_loader", _MODELS)
    return boto3.Session(botocore_session=core)


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def call_command(*arguments):
    """Its exit status, standard output and standard error."""
    with (
        mock.patch.object(sys, "argv", ["heartline", *map(str, arguments)]),
        mock.patch.object(cli, "unwind_on_signals"),
        redirect_stdout(io.StringIO()) as stdout,
        redirect_stderr(io.StringIO()) as stderr,
        pytest.raises(SystemExit) as ended,
    ):
        cli.main()
    return ended.value.code, stdout.getvalue(), stderr.getvalue()


class Project:
    def __init__(self, folder, state_from=None):
        self.folder, self.home, self.env = folder, folder / ".heartline", plain_environment()
        folder.mkdir(exist_ok=True)
        (folder / "study.toml").write_text(QUICK + OPEN_GATE)
        if state_from:
            shutil.copytree(state_from.home, self.home)

    def start(self, *arguments, **options):
        command = [sys.executable, "-P", "-m", "heartline", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, cwd=self.folder, env=self.env, text=True, **pipes, **options)

    def heartline(self, *arguments, status=0, apart=False, **options):
        """In this process, which spares the imports, unless the test is about the command's own."""
        if apart or options:
            process = self.start(*arguments, **options)
            (stdout, stderr), ended = process.communicate(), process.returncode
        else:
            with chdir(self.folder), mock.patch.dict(os.environ, self.env or dict(os.environ), clear=True):
                ended, stdout, stderr = call_command(*arguments)
        assert status in (ended, None), stdout + stderr
        assert "Traceback" not in stdout + stderr
        return subprocess.CompletedProcess(arguments, ended, stdout, stderr)

    def run(self, data, *arguments, **options):
        return self.heartline("run", data, "--study", "study.toml", *arguments, **options)

    def json(self, *arguments):
        return json.loads(self.heartline(*arguments, "--json").stdout)

    def reused(self):
        return [step["name"] for step in self.json("runs", "show")["steps"] if step["reused"]]

    def start_until(self, step, data, *arguments, **options):
        """Start a run, and return its process and those beneath it once `step` is under way."""
        earlier = set(self.home.glob("runs/*"))
        process = self.start("run", data, "--study", "study.toml", *arguments, **options)

        def under_way():
            assert process.poll() is None, process.communicate()
            if step == "Stage":
                return len(psutil.Process(process.pid).children()) == 2
            logs = [run / "logs" / f"{step}.log" for run in set(self.home.glob("runs/*")) - earlier]
            return any(log.exists() and "Started" in log.read_text() for log in logs)

        wait_for(under_way)
        return process, psutil.Process(process.pid).children(recursive=True)


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def contents(folder):
    files = [file for file in folder.rglob("*") if file.is_file() and file.name != LEDGER]
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
