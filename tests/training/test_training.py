import os
import re
from datetime import date

import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter, CoxPHFitter
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from benchmarks.true_risks import expected_auc
from heartline.processing.errors import InputError
from heartline.processing.folds import patient_folds
from heartline.processing.study import load_study
from heartline.processing.study.modelling import Gate, Training
from heartline.training import schemes
from heartline.training.estimators.balancing import balance
from heartline.training.estimators.encoding import Encoder
from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.poisson import fit_poisson
from heartline.training.overlap import overlaps, sketch
from heartline.training.train import fit, train
from tests.training.simulation import feature_table, leaving

BALANCING = ["none", "smote", "undersample", "class_weight"]


@pytest.fixture(scope="module")
def rows():
    return feature_table(3000)


def test_the_printed_study_shows_the_defaults():
    assert (load_study(None).training, load_study(None).gate) == (Training(), Gate())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('balance = "smote"\none_hot = false', "needs one_hot"),
        ("max_depth = [1, 2, 3, 4, 5]\nmin_child_weight = [1, 2, 3, 4, 5]", "over 24 pairs"),
        ("sensitivity = 0.8\nthreshold = 0.1", "not both"),
        ("[validation]\ncut = 2016-12-31", 'goes with by = "time"'),
        ("max_depth = []", "max_depth"),
        ('monotone = {age = "up"}', "increasing"),
    ],
)
def test_impossible_settings_are_refused(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(f"[training]\n{text}")
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / "study.toml")


def test_the_model_repeats_exactly_whatever_the_test_patients_and_cores(
    bent, study_with, tmp_path, monkeypatch, capsys
):
    rows, changed = bent[0], bent[0].copy()
    test = changed.split == "test"
    changed.loc[test, ["label", "event", "days", "age", "bmi"]] = 1, "outcome", 9, 18, 99.0
    study = study_with(impute="mean", scale="standard", balance="smote", max_depth=[1, 2])
    (tmp_path / "quality.json").write_text('{"deaths": 1, "data_end": "2021-12-31", "result": {"outcome_rows": 900}}')
    monkeypatch.setattr(schemes, "HOLD_OUT_FROM", 500)
    files = []
    for cores, table in ((1, rows), (4, changed)):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
        table.to_parquet(tmp_path / "features.parquet")
        train(tmp_path, tmp_path / str(cores), study)
        files.append({file.name: file.read_bytes() for file in (tmp_path / str(cores)).iterdir()})
    assert files[0] == files[1] and "xgboost.json" in files[0]
    assert re.match(r"cv_auroc=0\.8\d+\ncv_log_loss=[\d.]+\ntrees=[1-9]", capsys.readouterr().out)


def test_folds_keep_patients_whole_and_share_out_the_outcomes():
    patients = np.arange(100).repeat(3)
    label = (patients < 10) * 1.0
    fold = patient_folds(patients, label, 5, seed=0)
    assert (pd.Series(fold).groupby(patients).nunique() == 1).all()
    assert np.bincount(fold, label).tolist() == [6] * 5


@pytest.mark.parametrize("method", BALANCING)
def test_trees_add_what_the_linear_model_misses_and_give_risks_after_balancing(bent, study_with, method):
    rows, true = bent
    model = fit(rows, study_with(balance=method))
    risk = model.risk(rows)
    # SMOTE's made-up rows can mislead the trees, and then cross-validation leaves them out.
    assert expected_auc(risk, true) >= expected_auc(model.record.linear.risk(rows), true) + 0.01 * (method != "smote")
    assert risk.mean() == pytest.approx(rows.label.mean(), rel=0.07)
    assert np.polyfit(logit(risk), logit(true), 1)[0] == pytest.approx(1, abs=0.25)


def test_each_step_is_taken_only_where_it_helps(rows, bent, study_with):
    linear = fit(rows, study_with())
    assert linear.booster is None and linear.record.linear != linear.record.age_and_sex
    assert fit(bent[0], study_with(model="linear")).record.candidates == []
    noise = ["systolic", "bmi", "has_diabetes", "kidney"]
    for seed in range(3):
        record = fit(
            rows.assign(**rows[noise].sample(frac=1, random_state=seed).reset_index(drop=True)), study_with()
        ).record
        assert record.predictor == record.age_and_sex and record.layout is None


def test_short_follow_up_counts_for_as_long_as_it_went(study_with):
    rows = feature_table(12000)
    short = leaving(rows, np.where(rows.has_diabetes, 0.05, 0.3))
    assert short.label.mean() > 1.4 * rows.label.mean()
    assert fit(short, study_with()).risk(rows).mean() == pytest.approx(rows.label.mean(), rel=0.07)


@pytest.mark.parametrize("settings", [{}, {"monotone": {"age": "increasing"}}])
def test_death_competes_as_in_aalen_and_johansens_estimate(study_with, settings):
    rows = feature_table(6000)
    death = np.ceil(np.random.default_rng(1).exponential(365.25 / (0.05 * np.exp(0.06 * (rows.age - 57)))))
    first = death < rows.days
    dying = rows.assign(
        days=rows.days.mask(first, death), event=rows.event.mask(first, "death"), label=rows.label.mask(first, 0)
    )
    seen = leaving(dying, 0.15)
    apart = seen.days + np.random.default_rng(2).random(len(seen)) / 2
    cause = seen.event.map({"outcome": 1, "death": 2}).fillna(0)
    theirs = AalenJohansenFitter(calculate_variance=False).fit(apart, cause, 1).cumulative_density_.iloc[-1, 0]
    assert theirs < 0.87 * rows.label.mean()
    assert fit(seen, study_with(**settings)).risk(seen).mean() == pytest.approx(theirs, rel=0.04)


def test_the_hazards_coefficients_are_coxs(rows):
    short, names = leaving(rows, 0.1), ["age", "systolic", "has_diabetes"]
    theirs = CoxPHFitter().fit(short[[*names, "days"]].assign(event=short.event == "outcome"), "days", "event")
    design = (short[names] - short[names].mean()).to_numpy()
    ours = fit_poisson(design, Exposure.of(short, "outcome", 1826.25), np.zeros(3))
    assert ours.coefficients == pytest.approx(theirs.params_.to_numpy(), rel=0.01)
    assert np.diag(ours.covariance) ** 0.5 == pytest.approx(theirs.standard_errors_.to_numpy(), rel=0.01)


@pytest.mark.parametrize("with_days", [False, True])
def test_labels_without_times_give_right_risks_even_for_a_common_outcome(rows, study_with, with_days):
    true = np.where(rows.has_diabetes, 0.9, 0.4)
    label = (np.random.default_rng(0).random(len(rows)) < true) * 1
    labelled = rows.assign(label=label, days=1827, event=np.where(label, "outcome", "none"))
    risk = fit(labelled if with_days else labelled.drop(columns=["days", "event"]), study_with()).risk(rows)
    assert pd.Series(risk).groupby(true).mean().tolist() == pytest.approx([0.4, 0.9], abs=0.03)


def test_risks_follow_the_latest_incidence_and_other_dates_do_no_harm(study_with):
    rows, random = feature_table(8000), np.random.default_rng(3)
    year = random.integers(2005, 2016, len(rows))
    days = np.ceil(random.exponential(365.25 / (0.03 * np.exp(-0.08 * (year - 2015)))))
    found = {
        "days": days.clip(max=1827),
        "label": (days <= 1827) * 1,
        "event": np.where(days <= 1827, "outcome", "none"),
    }
    model = fit(rows.assign(index_date=[date(each, 12, 31) for each in year], **found), study_with())
    latest, first, *others = (
        model.risk(rows.assign(index_date=date(each, 12, 31))).mean() for each in (2015, 2005, 2150, 1960)
    )
    assert [latest, first] == pytest.approx(1 - np.exp(-0.15 * np.exp([0, 0.8])), rel=0.1)
    assert [*others, model.risk(rows.drop(columns="index_date")).mean()] == pytest.approx([latest] * 3, rel=0.025)


@pytest.mark.parametrize("method", BALANCING[1:])
def test_balancing_evens_the_classes_and_keeps_rows_lifelike(rows, method):
    matrix = rows[["age", "bmi", "has_diabetes"]].to_numpy(np.float32)
    weight = 1 + rows.age.to_numpy() / 10
    new, label, new_weight = balance(matrix, rows.label.to_numpy(float), weight, method, seed=0)
    assert np.average(label, weights=new_weight) == pytest.approx(0.5, abs=0.06)
    assert set(new[:, 0]) <= set(rows.age) and set(new[:, 2]) == {0, 1}
    assert np.isnan(new[label == 1, 1]).mean() == pytest.approx(1 / 3, abs=0.06)
    assert np.corrcoef(new[label == 1, 0], new_weight[label == 1])[0, 1] > 0.99


@pytest.mark.parametrize(
    ("impute", "scale", "expected"),
    [
        ("none", "none", [0, 2, 10, np.nan]),
        ("median", "none", [0, 2, 10, 2]),
        ("mean", "min_max", [0, 0.2, 1, 0.35]),
        ("mean", "standard", np.array([-3.5, -1.5, 6.5, 0]) / 14.75**0.5),
    ],
)
def test_imputing_and_scaling(impute, scale, expected):
    table = pd.DataFrame({"x": [0, 2, 10, None], "weight": [1, 2, 1, 1]})
    assert Encoder.fit(table, ["x"], impute, scale, True).matrix(table)[:, 0] == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("one_hot", "expected"), [(True, [[1, 0], [0, 1], [0, 0], [0, 0]]), (False, [[0], [1], [np.nan], [np.nan]])]
)
def test_one_patients_category_counts_as_missing(one_hot, expected):
    table = pd.DataFrame({"x": ["a"] * 11 + ["b"] * 10 + ["rare"] * 12, "patient_id": [*range(21)] + [99] * 12})
    encoder = Encoder.fit(table, ["x"], "none", "none", one_hot)
    np.testing.assert_array_equal(encoder.matrix(pd.DataFrame({"x": ["a", "b", "rare", None]})), expected)


@pytest.mark.parametrize("settings", [{"one_hot": False}, {"balance": "smote", "impute": "median", "scale": "min_max"}])
def test_empty_constant_and_true_or_false_columns_train(rows, study_with, settings):
    odd = rows.assign(no_text=None, no_number=np.nan, same=3.0, yes=(rows.age > 60).where(rows.bmi.notna(), None))
    model = fit(odd, study_with(**settings))
    assert roc_auc_score(odd.label, model.risk(odd)) > 0.72


def test_a_column_that_decides_the_label_gives_sure_risks(rows, study_with):
    leaky = rows.assign(leak=rows.label)
    risk = pd.Series(fit(leaky, study_with()).risk(leaky)).groupby(leaky.label).mean()
    assert risk[0] < 0.01 and risk[1] > 0.9


def test_trees_get_no_credit_for_a_kink_in_the_curve_for_age(rows, study_with):
    chance = np.where(rows.age.between(70, 77), 0.5, 0.05)
    kinked = rows.drop(columns=["days", "event"]).assign(
        label=(np.random.default_rng(0).random(len(rows)) < chance) * 1
    )
    record = fit(kinked, study_with()).record
    ideal = roc_auc_score(kinked.label, chance)
    assert roc_auc_score(kinked.label, record.age_and_sex.risk(kinked)) > ideal - 0.02


def test_a_monotone_constraint_holds_even_against_the_data(bent, with_trees, study_with):
    rows, model = bent[0], fit(bent[0], study_with(monotone={"age": "decreasing"}, max_depth=3))
    assert model.booster
    for place in range(5):
        ages = rows.iloc[[place] * 55].assign(age=range(30, 85))
        assert np.diff(model.risk(ages)).max() <= 0 < np.diff(with_trees.risk(ages)).max()


def test_the_threshold_is_a_stated_risk_or_reaches_the_sensitivity_asked_for(rows, study_with):
    model, new = fit(rows, study_with(sensitivity=0.9)), feature_table(6000, seed=3)
    assert (model.risk(new[new.label == 1]) >= model.threshold).mean() == pytest.approx(0.9, abs=0.04)
    assert fit(rows, study_with(threshold=0.1)).threshold == 0.1


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"monotone": {"agee": "increasing"}}, "monotone.agee"),
        ({}, {"monotone": {"sex": "increasing"}}, "monotone.sex"),
        ({"ratio": np.inf}, {}, "'ratio' holds infinite"),
        ({"day": pd.Timestamp("2020-01-01")}, {}, "'day' holds neither"),
        ({"event": "outcome"}, {}, "0 without"),
    ],
)
def test_what_cannot_be_trained_on_is_named(rows, study_with, change, settings, message):
    with pytest.raises(InputError, match=message):
        fit(rows.assign(**change), study_with(**settings))


def test_shared_patients_are_noticed():
    stored = sketch(pd.Series(range(5000)))
    assert overlaps(stored, pd.Series(range(1000))) and overlaps(stored, pd.Series(range(2500, 9000)))
    assert not any(overlaps(stored, pd.Series(range(start, start + 500))) for start in range(5000, 30000, 500))
    assert not overlaps(stored, pd.Series([]))
