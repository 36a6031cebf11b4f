import json
import tarfile
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from heartline.processing.analysis.analyze import analyze
from heartline.processing.step import process
from heartline.processing.study import load_study
from heartline.training.evaluation.evaluate import evaluate
from heartline.training.model import load_model
from heartline.training.rows import read_features
from heartline.training.train import fit, train
from tests.training.simulation import QUICK, feature_table, population, write_records

STUDY = """min_history_days = 0
[comparators.pressure]
sql = "CASE WHEN age > 40 THEN systolic END"
[training]
folds = 3
"""


@pytest.fixture(scope="session")
def study_with():
    """The default study with a short search, and the given training settings."""
    default = load_study(None)

    def study(**settings):
        return default.model_copy(update={"training": type(default.training)(**QUICK | settings)})

    return study


@pytest.fixture(scope="session")
def bent():
    """A table whose risk has an interaction that only trees can learn, and the true risks."""
    rows, random = feature_table(5000), np.random.default_rng(5)
    hazard = 0.015 * np.exp(0.03 * (rows.age - 57) + np.where(rows.sex == "M", 2.2, -0.8) * (rows.systolic > 130))
    days = np.ceil(random.exponential(365.25 / hazard))
    found = {
        "days": days.clip(max=1827),
        "label": (days <= 1827) * 1,
        "event": np.where(days <= 1827, "outcome", "none"),
    }
    return rows.assign(**found), 1 - np.exp(-5 * hazard.to_numpy())


@pytest.fixture(scope="session")
def with_trees(bent, study_with):
    return fit(bent[0], study_with())


@pytest.fixture(scope="session")
def linear(study_with):
    return fit(feature_table(2000), study_with(model="linear"))


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Process, Train and Evaluate on simulated records, done once."""
    folder = tmp_path_factory.mktemp("run")
    people = population(2400, seed=1)
    people.loc[0, ["race", "marital", "bmi"]] = "Lone-race", "Lone-status", 143.7
    people.loc[1:400, "ethnicity"] = "<script>alert(1)</script>"
    records = write_records(people, folder / "records")
    (folder / "study.toml").write_text(STUDY)
    study = load_study(folder / "study.toml")
    quality = process(records, folder / "features", study)
    train(folder / "features", folder / "model", study)
    with tarfile.open(folder / "model.tar.gz", "w:gz") as archive:
        archive.add(folder / "model", ".")
    evaluation = evaluate(
        folder / "model.tar.gz", folder / "features", folder / "out", analyze=analyze, data_fingerprint="f00d"
    )
    return SimpleNamespace(
        folder=folder,
        study=study,
        records=records,
        quality=quality,
        evaluation=evaluation,
        analysis=json.loads((folder / "out/analysis.json").read_text()),
        archive=folder / "model.tar.gz",
        model=load_model(folder / "model.tar.gz"),
        features=read_features(folder / "features"),
        rows=pd.read_parquet(folder / "features/features.parquet"),
        predictions=pd.read_parquet(folder / "out/predictions.parquet"),
    )
