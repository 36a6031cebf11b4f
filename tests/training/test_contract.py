"""What every estimator must do, and every stored model of any format."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from heartline.common.errors import InputError
from heartline.processing.study.comparators import Comparator
from heartline.training.estimators.fitting import HazardEstimator
from heartline.training.estimators.user_estimator import UserEstimator
from heartline.training.model import load_model
from heartline.training.recalibrate import recalibrate
from heartline.training.rows import Rows, calendar_years
from heartline.training.train import fit
from tests.training.simulation import feature_table

ROWS = feature_table(300, seed=9)
CLASSIFIERS = b"""
from sklearn.ensemble import RandomForestClassifier
from sklearn.naive_bayes import GaussianNB

def forest():
    return RandomForestClassifier(20, min_samples_leaf=20)

def bayes():
    return GaussianNB()

class Peeks:
    def fit(self, rows):
        rows.table["age"] = 0
        return self

    def risk(self, rows):
        return rows.table["label"]

class Scores(Peeks):
    def risk(self, rows):
        return rows.table["age"]
"""


@pytest.fixture(scope="module", params=["age_and_sex", "linear", "xgboost", "blend", "forest", "bayes"])
def make_estimator(request, study_with):
    if request.param in ("forest", "bayes"):
        comparator = Comparator(estimator=f"mine.py:{request.param}").with_source(CLASSIFIERS, "0" * 64)
        return lambda: UserEstimator("mine", comparator, seed=0)
    return lambda: HazardEstimator(study_with(), request.param)


def test_an_estimator_learns_repeats_itself_and_gives_each_row_a_chance_of_its_own(make_estimator):
    table, new = feature_table(1500), feature_table(1500, seed=9)
    before = table.copy()
    estimator, again = (make_estimator().fit(Rows(table)) for _ in range(2))
    risk = estimator.risk(Rows(new))
    assert table.equals(before) and risk.tolist() == again.risk(Rows(new)).tolist()
    assert 0 <= risk.min() < risk.max() <= 1 and roc_auc_score(new.label, risk) > 0.63
    blind = new.assign(label=1, days=1, event="outcome", patient_id="x", race="y")
    assert estimator.risk(Rows(blind[::-1]))[::-1] == pytest.approx(risk, rel=1e-5)
    assert estimator.risk(Rows(new[:0])).shape == (0,)
    with pytest.raises(InputError, match="needs a column 'age'"):
        estimator.risk(Rows(new.drop(columns="age")))


@pytest.mark.parametrize(("name", "message"), [("Peeks", "KeyError in mine.py, line"), ("Scores", "from 0 to 1")])
def test_a_users_estimator_can_neither_change_the_rows_nor_see_the_outcomes_nor_give_what_is_no_risk(name, message):
    rows = Rows(ROWS.copy())
    fitted = UserEstimator("mine", Comparator(estimator=f"mine.py:{name}").with_source(CLASSIFIERS, "0" * 64), 0).fit(
        rows
    )
    assert rows.table.equals(ROWS)
    with pytest.raises(InputError, match=message):
        fitted.risk(rows)


@pytest.fixture(
    scope="module", params=["labels", "trees", "categorical", "linear", "codes", "recalibrated", "format-1", "format-2"]
)
def model_and_rows(request, bent, with_trees, linear, study_with):
    if request.param.startswith("format"):
        folder = Path(__file__).parent / request.param
        return load_model(folder), pd.read_csv(folder / "rows.csv")
    if request.param == "codes":
        run = request.getfixturevalue("run")
        return run.model, run.model.table(run.features)[::50]
    return {
        "trees": lambda: with_trees,
        "categorical": lambda: fit(bent[0], study_with(one_hot=False, impute="median", scale="min_max")),
        "linear": lambda: linear,
        "labels": lambda: fit(bent[0].drop(columns=["days", "event"]), study_with()),
        "recalibrated": lambda: recalibrate(with_trees, Rows(feature_table(2000)), deaths=1),
    }[request.param](), ROWS


def test_a_rows_risk_is_the_same_to_the_last_bit_alone_or_among_others(model_and_rows):
    model, rows = model_and_rows
    for part in model.parts.values():
        found = part.risk(rows)
        assert 0 < found.min() < found.max() < 1
        assert part.risk(rows[::-1])[::-1].tolist() == found.tolist() == part.risk(rows[rows.columns[::-1]]).tolist()
        assert [part.risk(rows[place : place + 1])[0] for place in range(3)] == found[:3].tolist()
        assert part.risk(rows[:0]).shape == (0,)
    many = rows.iloc[np.arange(20_100) % len(rows)]
    assert model.risk(many).tolist() == np.resize(model.risk(rows), len(many)).tolist()


def test_a_risk_is_the_same_from_single_or_double_precision_or_text(model_and_rows):
    model, rows = model_and_rows
    is_old = bool(model.record.linear.outcome.effects)  # those took listed inputs in double precision
    names = model.code_inputs + ([] if is_old else list(rows[model.inputs].select_dtypes("float")))
    single = rows.astype(dict.fromkeys(names, np.float32))
    text = single.assign(**{name: [str(value) for value in single[name].to_numpy()] for name in names})
    for other in (single, text, text.astype(dict.fromkeys(names, float))):
        assert model.risk(other).tolist() == model.risk(rows).tolist()


def test_inputs_from_codes_give_the_same_risks_from_their_store_as_from_columns(run):
    rows = run.features.take(np.random.default_rng(0).integers(len(run.features), size=3000))
    assert run.model.code_inputs and run.model.risk(rows).tolist() == run.model.risk(run.model.table(rows)).tolist()


def test_odd_values_still_give_a_chance_and_a_missing_column_is_named(model_and_rows):
    model, rows = model_and_rows
    for odd in (rows.assign(systolic=None, bmi=np.nan, sex=None), rows.assign(systolic=1e20, bmi=-1e20, sex="other")):
        assert ((model.risk(odd) > 0) & (model.risk(odd) < 1)).all()
    with pytest.raises(InputError, match="needs a column 'age'"):
        model.risk(rows.drop(columns="age"))


def test_a_stored_model_gives_the_same_risks(model_and_rows, tmp_path):
    model, rows = model_and_rows
    model.pack(tmp_path / "model.tar.gz")
    opened = load_model(tmp_path)
    assert opened.digest == model.digest and opened.parts.keys() == model.parts.keys()
    assert all(opened.parts[name].risk(rows).tolist() == part.risk(rows).tolist() for name, part in model.parts.items())


def test_contributions_add_up_to_the_risk(model_and_rows):
    model, rows = model_and_rows
    predictor, risk = model.record.predictor, model.risk(rows)
    if predictor.death:
        margin = model.parts["blend"].margin(Rows.of(rows))
    else:
        margin = logit(risk) if predictor.scale == "odds" else np.log(-np.log1p(-risk))
        margin = margin - predictor.outcome.trend.values(calendar_years(rows))
    assert np.ptp(margin - model.contributions(rows).sum(axis=1)) < 1e-4
