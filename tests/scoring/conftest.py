import runpy
from types import SimpleNamespace

import pytest

import heartline


@pytest.fixture(scope="session")
def clinic(shared, tmp_path_factory):
    """The made-up clinic's tables, the ways of breaking them, and a model that was trained on them."""
    source = runpy.run_path(str(shared / "faults/feeds/clinic.py"))
    tables, file = source["clinic"](1500), tmp_path_factory.mktemp("clinic") / "model.tar.gz"
    study = {"training": {"model": "linear", "folds": 3}}
    heartline.fit(heartline.features(tables, study=study, quiet=True)).save(file)
    return SimpleNamespace(tables=tables, file=file, faults=source["FAULTS"], rescaled=source["rescaled"])


@pytest.fixture
def model(clinic, tmp_path, monkeypatch):
    monkeypatch.setenv("HEARTLINE_HOME", str(tmp_path / "home"))
    return heartline.load_model(clinic.file)


def write(tables, folder):
    folder.mkdir()
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return folder
