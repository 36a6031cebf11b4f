"""What the notebooks share: where runs are kept, a run to start from, and made-up data."""

import os
import runpy
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pandas as pd

import heartline

ROOT = Path(__file__).resolve().parents[1]
# Jupyter starts in this folder, but `make run` keeps its runs in the one above.
os.environ.setdefault("HEARTLINE_HOME", str(ROOT / ".heartline"))


def finished_runs(limit: int) -> list[heartline.Run]:
    """The latest local runs on records that reached the gate, newest first. With none, one is made on the sample."""
    history = heartline.list_runs()
    ids = history.index[history["status"].isin(["succeeded", "refused"]) & (history["kind"] == "training")]
    runs = [heartline.open_run(run_id) for run_id in ids]
    return [run for run in runs if not run.study.table][:limit] or [heartline.run()]


def clinic_export(last_day: str) -> dict[str, pd.DataFrame]:
    """The tables of the tutorial's made-up clinic, as they stood on a day."""
    with TemporaryDirectory() as folder:
        _run_example("tutorial/make_export.py", folder, last_day)
        return {file.stem: pd.read_csv(file, sep=";", decimal=",") for file in Path(folder).iterdir()}


def hospital_stays() -> pd.DataFrame:
    """A made-up table with a row for each hospital stay."""
    with TemporaryDirectory() as folder:
        file = Path(folder) / "stays.csv"
        _run_example("how-to/make_table.py", str(file))
        stays = pd.read_csv(file, na_values="?")
    return stays.assign(discharged=pd.date_range("2019-01-01", periods=len(stays)))


def _run_example(script: str, *arguments: str) -> None:
    with patch.object(sys, "argv", [script, *arguments]):
        runpy.run_path(str(ROOT / "examples" / script))
