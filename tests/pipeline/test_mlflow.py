"""`runs export`, into a real MLflow store on this machine."""

import json
import os
import sqlite3
import tarfile
from contextlib import closing

import pandas as pd

import heartline as api
from tests.pipeline.support import GUARD, ROOT, SURNAME, contents


def test_a_run_is_recorded_once_with_no_patient_and_nothing_leaves_the_machine(again, first, monkeypatch):
    # MLflow keeps its telemetry off by itself where it sees a test, so those signs are taken away.
    signs = ("PYTEST", "MLFLOW", "CI", "GITHUB", "DO_NOT_TRACK")
    again.env = {name: value for name, value in again.env.items() if not name.startswith(signs)}
    log, user = again.folder / "network.log", again.folder / "user"
    again.env |= {"PYTHONPATH": os.pathsep.join([str(GUARD), str(ROOT)]), "NETWORK_GUARD_LOG": str(log)}
    again.env |= {"HOME": str(user), "XDG_CONFIG_HOME": str(user)}
    made = again.json("runs", "export", "latest", "--mlflow", "sqlite:///mlflow.db")
    assert (made["experiment"], made["is_new"]) == ("heart-failure-5y", True)
    assert {json.loads(line)["event"] for line in log.read_text().splitlines()} <= {"started", "socket.bind"}
    assert list(user.rglob("telemetry*")) == []

    with closing(sqlite3.connect(again.folder / "mlflow.db")) as store:
        metrics, params, tags = (
            dict(store.execute(f"SELECT key, value FROM {table}")) for table in ("metrics", "params", "tags")
        )
        assert store.execute("SELECT run_uuid, status FROM runs").fetchall() == [(made["mlflow_run"], "FINISHED")]
    assert metrics["auc"] == first.record["metrics"]["auc"]
    assert [metrics["auc_low"], metrics["auc_high"]] == first.record["intervals"]["auc"]
    assert (params["horizon_years"], params["gate.min_auc"], tags["heartline.model_version"]) == ("5", "0.0", "1")

    [folder] = again.folder.glob("mlruns/*/*/artifacts")
    files = contents(folder)
    assert sorted(files) == ["evaluation.json", "model.tar.gz", "report.html", "study.json"]
    assert json.loads(files["study.json"]) == first.record["study"]
    assert files["model.tar.gz"] == (first.out / "model.tar.gz").read_bytes()
    with tarfile.open(folder / "model.tar.gz") as model:
        unpacked = [model.extractfile(member).read() for member in model]
    sent = b"".join([*files.values(), *unpacked, (again.folder / "mlflow.db").read_bytes()])
    patients = pd.read_parquet(first.out / "features.parquet")["patient_id"].unique()
    assert [each for each in (SURNAME, *patients) if each.encode() in sent] == []

    monkeypatch.chdir(again.folder)
    repeated = api.open_run().export("sqlite:///mlflow.db")
    assert (repeated.mlflow_run, repeated.is_new) == (made["mlflow_run"], False)


def test_a_store_that_cannot_be_used_gets_one_message_without_its_password(first):
    words = first.heartline("runs", "export", "--mlflow", "nosuch://me:tr0ub4dor@127.0.0.1:9", status=1).stderr
    assert "MLflow did not take the run" in words and "tr0ub4dor" not in words
