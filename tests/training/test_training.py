import os
import re
from datetime import date

import numpy as np
import pandas as pd
import pytest
from lifelines import AalenJohansenFitter, CoxPHFitter
from scipy import sparse
from scipy.special import logit
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, roc_auc_score

import heartline
from benchmarks.simulate_table import cohort
from benchmarks.true_risks import expected_auc
from heartline.common.errors import InputError
from heartline.processing.folds import patient_folds
from heartline.processing.study import load_study
from heartline.processing.study.modelling import Gate, Training
from heartline.training.estimators.balancing import Examples, balance
from heartline.training.estimators.columns import Column, read_columns
from heartline.training.estimators.encoding import listed_inputs
from heartline.training.estimators.exposure import Exposure
from heartline.training.estimators.regression import Penalty, Regression
from heartline.training.estimators.trees import Feature
from heartline.training.overlap import overlaps, sketch
from heartline.training.recalibrate import recalibrate
from heartline.training.rows import Rows
from heartline.training.train import fit, train
from tests.training.simulation import feature_table, leaving

BALANCING = ["none", "smote", "oversample", "undersample", "class_weight"]


@pytest.fixture(scope="module")
def rows():
    return feature_table(3000)


def test_the_printed_study_shows_the_defaults():
    assert (load_study(None).training, load_study(None).gate) == (Training(), Gate())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('balance = "smote"\none_hot = false', "needs one_hot"),
        ("max_depth = [1, 2, 3, 4, 5]\nmin_child_weight = [1, 2, 3, 4, 5]", "over 24 combinations"),
        ("xgboost = {objective = 'reg:gamma'}", "objective cannot be set. Choose from n_estimators"),
        ("xgboost = {subsample = [0.5, 2]}", "subsample: input should be less than or equal to 1"),
        ("xgboost = {eta = 0.1, learning_rate = 0.2}", "two of its names"),
        ("flag_share = 0.1\nthreshold = 0.1", "only one of"),
        ("sensitivity = 0.8\nthreshold = 0.1", "only one of"),
        ("[validation]\ncut = 2016-12-31", 'goes with by = "time"'),
        ("max_depth = []", "max_depth"),
        ('monotone = {age = "up"}', "increasing"),
    ],
)
def test_impossible_settings_are_refused(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(f"[training]\n{text}")
    with pytest.raises(InputError, match=message):
        load_study(tmp_path / "study.toml")


def test_the_model_repeats_exactly_on_any_number_of_cores(bent, study_with, tmp_path, monkeypatch, capsys):
    study = study_with(impute="mean", scale="standard", balance="smote", max_depth=[1, 2])
    (tmp_path / "quality.json").write_text("{}")
    bent[0].to_parquet(tmp_path / "features.parquet")
    files = []
    for cores in (1, 4):
        monkeypatch.setattr(os, "cpu_count", lambda cores=cores: cores)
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
    assert expected_auc(risk, true) >= expected_auc(model.parts["linear"].risk(rows), true) + 0.01
    assert risk.mean() == pytest.approx(rows.label.mean(), rel=0.07)
    assert np.polyfit(logit(risk), logit(true), 1)[0] == pytest.approx(1, abs=0.25)


def test_trees_get_the_share_that_they_are_worth_and_useless_inputs_cost_little(with_trees, linear, study_with):
    assert with_trees.record.layout.share >= 0.7 and linear.booster is None and linear.record.candidates == []
    model, (new, true) = fit(cohort("age-only", 2000, 0)[0], study_with()), cohort("age-only", 3000, 1)
    assert expected_auc(model.risk(new), true) > expected_auc(model.parts["age_and_sex"].risk(new), true) - 0.005


def test_the_cross_validated_log_loss_is_that_of_a_row(rows, linear, with_trees):
    assert linear.record.cross_validated["log_loss"] == pytest.approx(log_loss(rows.label, linear.risk(rows)), rel=0.1)
    assert with_trees.record.chosen.log_loss == pytest.approx(with_trees.record.cross_validated["log_loss"], rel=0.1)


def test_the_mean_risk_is_the_rate_at_the_horizon_though_outcomes_come_early(study_with):
    rows = feature_table(2000)
    early = rows.assign(days=rows.days.mask(rows.label == 1, rows.days // 100 + 1), leak=rows.label * rows.has_diabetes)
    model = fit(early, study_with(model="linear"))
    moved = recalibrate(model, Rows(early[:1000]), deaths=1)
    for part in model.parts.values():
        assert part.risk(early).mean() == pytest.approx(early.label.mean(), rel=0.002)
    assert moved.risk(early[:1000]).mean() == pytest.approx(early.label[:1000].mean(), rel=0.002)


def test_a_tables_early_outcomes_and_early_leavers_give_the_true_mean_risk():
    random, size = np.random.default_rng(0), 6000
    outcome, leaves = 365 * (random.exponential(size=size) / 0.35) ** 10, random.exponential(120, size)
    table = pd.DataFrame(
        {"age": random.uniform(40, 90, size), "time": np.ceil(np.minimum(outcome, leaves)), "had": outcome < leaves}
    )
    study = {"horizon_days": 365, "table": {"days": "time", "event": "had"}, "training": {"model": "linear"}}
    rows = heartline.features(table, study=study, quiet=True)
    assert np.mean(heartline.fit(rows, study).predict(rows)) == pytest.approx(1 - np.exp(-0.35), abs=0.015)


def test_many_weak_inputs_add_up(study_with):
    """Each is far too weak to be told from chance by itself."""
    random = np.random.default_rng(0)
    flags = pd.DataFrame((random.random((8000, 300)) < 0.1) * 1).add_prefix("code")
    true = 1 - np.exp(-0.15 * np.exp(flags.to_numpy() @ random.normal(0, 0.15, 300)))
    table = flags.assign(patient_id=range(8000), label=(random.random(8000) < true) * 1)
    found = expected_auc(fit(table[:6000], study_with()).risk(table[6000:]), true[6000:])
    assert found - 0.5 > 0.65 * (expected_auc(true[6000:], true[6000:]) - 0.5)


def test_xgboosts_own_parameters_are_used_and_a_list_is_searched(bent, study_with):
    model = fit(bent[0], study_with(xgboost={"gamma": [1e6, 0], "eta": 0.3, "max_depth": 3, "n_estimators": 15}))
    assert [each.parameters["gamma"] for each in model.record.candidates] == [1e6, 0]
    assert model.record.chosen == model.record.candidates[1] and model.booster.num_boosted_rounds() <= 15
    assert max(tree.count("\t\t\t") for tree in model.booster.get_dump()) > 0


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
    regression = Regression(sparse.csc_array(design.astype(np.float32)), Exposure.of(short, "outcome", 1826.25))
    ours = regression.fit(Penalty(np.zeros(3), np.zeros(3)))
    assert ours.coefficients == pytest.approx(theirs.params_.to_numpy(), rel=0.015)


def test_the_ridge_is_scikit_learns_and_the_lasso_meets_its_conditions(rows):
    design = np.random.default_rng(0).normal(size=(len(rows), 20)).astype(np.float32)
    design[:, :3] += np.outer(rows.label, [0.5, -0.3, 0.2])
    exposure = Exposure.of(rows, "outcome", 1826.25, periods=1)
    regression, time = Regression(sparse.csc_array(design), exposure, tolerance=1e-3), exposure.time[:, 0]
    theirs = PoissonRegressor(alpha=100 / time.sum(), tol=1e-8).fit(design, exposure.event / time, time)
    assert regression.fit(Penalty(np.full(20, 100), np.zeros(20))).coefficients == pytest.approx(theirs.coef_, abs=1e-3)

    lasso = regression.fit(Penalty(np.zeros(20), np.full(20, 30)))
    score, kept = (exposure.event - time * np.exp(lasso.levels + lasso.margin)) @ design, lasso.coefficients != 0
    assert 3 <= kept.sum() < 10 and (np.abs(score[~kept]) < 30.1).all()
    assert score[kept] == pytest.approx(30 * np.sign(lasso.coefficients[kept]), abs=0.1)


def test_the_ridge_on_labels_without_times_is_scikit_learns_logistic_regression(rows):
    design = np.random.default_rng(0).normal(size=(len(rows), 20)).astype(np.float32)
    design[:, :3] += np.outer(rows.label, [0.5, -0.3, 0.2])
    exposure = Exposure.of(rows.drop(columns=["days", "event"]), "outcome", 1826.25)
    ours = Regression(sparse.csc_array(design), exposure, tolerance=1e-3).fit(Penalty(np.full(20, 100), np.zeros(20)))
    theirs = LogisticRegression(C=1 / 100, tol=1e-8).fit(design, rows.label)
    assert [*ours.levels, *ours.coefficients] == pytest.approx([*theirs.intercept_, *theirs.coef_[0]], abs=1e-3)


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
    known = np.nonzero(~np.isnan(matrix))
    examples = Examples(sparse.csr_array((matrix[known], known)), rows.label.to_numpy(bool), weight, 0 * weight)
    balanced, label, new_weight, _ = balance(examples, method, seed=0)
    new, entries = np.full(balanced.shape, np.nan), balanced.tocoo()
    new[entries.row, entries.col] = entries.data
    assert np.average(label, weights=new_weight) == pytest.approx(0.5, abs=0.06)
    assert set(new[:, 0]) <= set(rows.age) and set(new[:, 2]) == {0, 1}
    assert np.isnan(new[label == 1, 1]).mean() == pytest.approx(1 / 3, abs=0.06)
    assert np.corrcoef(new[label == 1, 0], new_weight[label == 1])[0, 1] > 0.98
    assert method == "class_weight" or label.mean() == 0.5


@pytest.mark.parametrize("matrix", [np.eye(12), np.arange(12.0)[:, None] + 1, np.zeros((12, 1))])
def test_smote_takes_only_flags_only_numbers_or_nothing_and_either_class_may_be_rare(matrix):
    for label in (np.arange(12) < 3, np.arange(12) >= 3, np.arange(12) < 6):
        balanced = balance(Examples(sparse.csr_array(matrix), label, np.ones(12), np.zeros(12)), "smote", seed=0)
        assert balanced.label.mean() == 0.5 and set(balanced.matrix.data) <= set(matrix.flat)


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
    table = pd.DataFrame({"x": [0, 2, 10, None]})
    [source], column = listed_inputs(table, np.array([1, 2, 1, 1]), impute, scale), Column(input="x")
    feature = Feature(column=column, fill=source.fill, center=source.center, spread=source.spread)
    assert feature.prepared(*read_columns([column], Rows(table)), 4).dense(4) == pytest.approx(expected, nan_ok=True)


def test_one_patients_category_counts_as_missing():
    table = pd.DataFrame({"x": ["a"] * 11 + ["b"] * 10 + ["rare"] * 12, "patient_id": [*range(21)] + [99] * 12})
    [source] = listed_inputs(table, np.ones(33))
    np.testing.assert_array_equal(source.values(pd.DataFrame({"x": ["a", "b", "rare", None]})), [0, 1, np.nan, np.nan])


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
    baseline = fit(kinked, study_with()).parts["age_and_sex"]
    ideal = roc_auc_score(kinked.label, chance)
    assert roc_auc_score(kinked.label, baseline.risk(kinked)) > ideal - 0.02


def test_a_monotone_constraint_holds_even_against_the_data(bent, with_trees, study_with):
    rows, model = bent[0], fit(bent[0], study_with(monotone={"age": "decreasing"}, max_depth=3))
    assert model.booster.get_score()
    for place in range(5):
        ages = rows.iloc[[place] * 55].assign(age=range(30, 85))
        assert np.diff(model.risk(ages)).max() <= 0 < np.diff(with_trees.risk(ages)).max()


def test_the_threshold_flags_a_share_or_reaches_a_sensitivity_or_is_a_stated_risk(rows, study_with):
    for settings, share in (({}, 0.1), ({"flag_share": 0.3}, 0.3)):
        model = fit(rows, study_with(**settings))
        assert (model.risk(feature_table(6000, seed=3)) >= model.threshold).mean() == pytest.approx(share, abs=0.015)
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
