import itertools
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

from heartline.processing.step import process
from heartline.processing.study import load_study
from tests.processing.records import Records, on_measured_quarters, write_synthea


@dataclass
class Built:
    rows: pd.DataFrame
    quality: dict
    folder: Path

    def of(self, patient, *columns):
        """A patient's rows as `{index date: value}`."""
        rows = self.rows[self.rows.patient_id == patient]
        cells = rows[list(columns)].astype(object).where(rows[list(columns)].notna(), None).to_numpy().tolist()
        return {
            str(day): row[0] if len(row) == 1 else tuple(row) for day, row in zip(rows.index_date, cells, strict=True)
        }

    @property
    def code_inputs(self):
        return pd.read_parquet(self.folder / "code_inputs.parquet")

    def set_aside(self, table):
        return self.quality["tables"][table]["set_aside"]


@pytest.fixture(scope="session")
def new_folder(tmp_path_factory):
    root, numbers = tmp_path_factory.mktemp("processing"), itertools.count()

    def make():
        folder = root / str(next(numbers))
        folder.mkdir()
        return folder

    return make


@pytest.fixture(scope="session")
def study_from(new_folder):
    """A study from its text. With `measured=True`, rows are the quarters with a reading, as in the article."""

    def load(text="", code="", measured=False):
        folder = new_folder()
        (folder / "study.toml").write_text(on_measured_quarters(text) if measured else text, encoding="utf-8")
        (folder / "steps.py").write_text(code, encoding="utf-8")
        return load_study(folder / "study.toml")

    return load


@pytest.fixture(scope="session")
def build(new_folder, study_from):
    """Build the table from records or a folder, and check on the way that every row is accounted for.

    On measured quarters only the labelled rows are given back, so that a test can read a rule off the rows it leaves.
    """

    def run(data, study="", code="", measured=False, **options):
        folder = write_synthea(data, new_folder()) if isinstance(data, Records) else data
        out = new_folder()
        quality = process(folder, out, study_from(study, code, measured), for_training=False, **options)
        for account in quality["tables"].values():
            assert account["read"] == account["used"] + account["not_in_study"] + sum(account["set_aside"].values())
        rows = pd.read_parquet(out / "features.parquet")
        return Built(rows[rows.label.notna()].reset_index(drop=True) if measured else rows, quality, out)

    return run


@pytest.fixture(scope="session")
def build_quarters(build):
    """Build the first release's rows, for a test of their own rules or one whose expected rows are those."""
    return partial(build, measured=True)
