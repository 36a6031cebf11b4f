"""Each metric that we wrote, beside scikit-learn's or a worked value."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import AalenJohansenFitter, KaplanMeierFitter
from scipy.optimize import brentq
from scipy.special import expit, logit
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from heartline.processing.study.modelling import Gate
from heartline.training.drift import Distribution, stability_index
from heartline.training.evaluation import thresholds as by_threshold
from heartline.training.evaluation.calibration import calibration_curve
from heartline.training.evaluation.gate import judge, refusals
from heartline.training.evaluation.population import cumulative_incidence
from heartline.training.evaluation.sample_size import patients_needed
from heartline.training.evaluation.thresholds import threshold_table
from heartline.training.metrics.bootstrap import with_intervals
from heartline.training.metrics.logistic import fit_logistic, log_loss
from heartline.training.metrics.weighted import Predictions, rates
from tests.training.simulation import feature_table, leaving


def draw(seed, size=400):
    """Risks with many ties, and weights of which some are zero, as in a bootstrap."""
    random = np.random.default_rng(seed)
    risk = expit(random.normal(-1, 1, size)).round(2).clip(0.01, 0.99)
    return risk, (random.random(size) < risk**1.3) * 1.0, random.integers(0, 4, size) * random.uniform(1, 2, size)


@given(st.integers(0, 10**6))
def test_weighted_metrics_equal_scikit_learns(seed):
    risk, label, weight = draw(seed)
    ours, flag, weighted = Predictions(risk, label, weight), risk >= 0.3, {"sample_weight": weight}
    assert ours.auc() == pytest.approx(metrics.roc_auc_score(label, risk, **weighted))
    assert ours.ranking()["au_prc"] == pytest.approx(metrics.average_precision_score(label, risk, **weighted))
    assert ours.accuracy()["brier"] == pytest.approx(metrics.brier_score_loss(label, risk, **weighted))
    assert log_loss(logit(risk), label, weight) == pytest.approx(metrics.log_loss(label, risk, **weighted))
    assert ours.confusion(flag)() == pytest.approx(metrics.confusion_matrix(label, flag, **weighted).ravel())
    assert rates(ours.confusion(flag)()) == pytest.approx(
        {
            "recall": metrics.recall_score(label, flag, **weighted),
            "specificity": metrics.recall_score(label, flag, pos_label=0, **weighted),
            "precision": metrics.precision_score(label, flag, **weighted),
            "f1": metrics.f1_score(label, flag, **weighted),
        }
    )


@given(st.integers(0, 10**6))
def test_calibration_slope_and_intercept_equal_other_solvers(seed):
    risk, label, weight = draw(seed)
    ours = Predictions(risk, label, weight).calibration()
    slope = LogisticRegression(C=1e12, tol=1e-10).fit(logit(risk)[:, None], label, weight).coef_[0, 0]
    intercept = brentq(lambda shift: weight @ (label - expit(logit(risk) + shift)), -5, 5)
    assert ours["calibration_slope"] == pytest.approx(slope, abs=1e-4)
    assert ours["calibration_intercept"] == pytest.approx(intercept, abs=1e-6)


@given(st.integers(0, 10**6))
def test_a_draw_of_patients_equals_weighting_their_rows(seed):
    (risk, label, weight), patient = draw(seed, 2000), np.arange(2000) // 2
    resamples = np.random.default_rng(seed).poisson(1, (1000, 2)).astype(float)
    drawn, weighted = (
        Predictions(risk, label, weight, patient),
        Predictions(risk, label, weight * resamples[patient, 1]),
    )
    for kind, slack in (("ranking", 1e-9), ("accuracy", 1e-9), ("calibration", 0.06)):
        found = {name: values[1] for name, values in getattr(drawn, kind)(resamples).items()}
        assert found == pytest.approx(
            {name: float(value) for name, value in getattr(weighted, kind)().items()}, abs=slack
        )


def test_censoring_weights_are_lifelines_in_each_age_band():
    whole = feature_table(12000).assign(split="train")
    rows = leaving(whole, np.where(whole.age >= 65, 0.03, 0.3))
    ours, known = rows.weight.to_numpy(), rows.label.notna()
    theirs = pd.Series(np.nan, rows.index)
    for _, group in rows.groupby(np.digitize(rows.age, [45, 65])):
        staying = KaplanMeierFitter().fit(group.days, group.event == "left")
        theirs[group.index] = 1 / staying.survival_function_at_times(group.days - 1).to_numpy()
    assert np.isnan(ours[~known]).all() and np.abs(ours / theirs - 1)[known].max() < 0.002

    def figures(table, weight):
        found = Predictions(table.age.to_numpy(float), table.label.to_numpy(), weight)
        return [float(found.auc()), float(found.accuracy()["prevalence"])]

    assert figures(rows[known], ours[known]) == pytest.approx(figures(whole, np.ones(len(whole))), abs=0.012)
    alike = 1 / KaplanMeierFitter().fit(rows.days, rows.event == "left").survival_function_at_times(rows.days - 1)
    assert abs(figures(rows[known], alike.to_numpy()[known])[1] - whole.label.mean()) > 0.012


def test_logistic_regression_equals_scikit_learns():
    risk, label, weight = draw(0)
    columns = np.vstack([risk, np.random.default_rng(1).normal(size=(3, len(risk)))])
    theirs = LogisticRegression(C=np.inf, tol=1e-10).fit(columns.T, label, weight)
    ours = fit_logistic(columns, label, weight)
    assert ours == pytest.approx(np.r_[theirs.intercept_, theirs.coef_[0]], abs=1e-5)


def test_logistic_regression_converges_unless_the_classes_are_separate():
    x = np.linspace(-2, 2, 20000)
    nearly_separate = x + np.random.default_rng(0).logistic(0, 1 / 50, len(x)) > 1
    line = fit_logistic(x[None], nearly_separate * 1.0, np.ones(len(x)))
    assert line == pytest.approx([-50, 50], rel=0.15) and -line[0] / line[1] == pytest.approx(1, abs=0.01)
    assert np.isnan(fit_logistic(x[None], (x > 1) * 1.0, np.ones(len(x)))).all()


def test_worked_values():
    ours = Predictions(np.array([0.8, 0.5, 0.25, 0.1]), np.array([1.0, 0, 1, 0]), np.array([2.0, 1, 1, 4]))
    assert ours.accuracy()["observed_expected"] == pytest.approx(3 / 2.75)
    assert ours.net_benefit(np.array([0.2, 0.9])) == pytest.approx([(3 - 1 * 0.2 / 0.8) / 8, 0])
    assert ours.threshold_for(0.6) == 0.8
    assert stability_index(np.array([0.5, 0.5]), np.array([0.25, 0.75])) == pytest.approx(0.25 * np.log(3))


def test_curves_follow_scikit_learns():
    risk, label, weight = draw(3)
    table = pd.DataFrame({"patient_id": 0, "label": label, "weight": weight + 1, "risk": risk})
    curves = by_threshold.curves(table.assign(baseline_risk=0.2, logistic_risk=risk))
    false, true, _ = metrics.roc_curve(label, risk, sample_weight=weight + 1, drop_intermediate=False)
    assert curves["roc"]["model"] == pytest.approx(np.interp(np.linspace(0, 1, 101), false, true), abs=1e-6)
    assert curves["roc"]["baseline"] == pytest.approx(curves["roc"]["false_positive_rate"])
    precision, recall, _ = metrics.precision_recall_curve(label, risk, sample_weight=weight + 1)
    assert curves["precision_recall"]["model"][49] == pytest.approx(precision[recall >= 0.5][-1], abs=1e-6)
    assert curves["decision"]["everyone"][:10] == pytest.approx(curves["decision"]["baseline"][:10], abs=1e-6)


def test_metrics_with_no_meaning_are_undefined():
    ones, risks = np.ones(4), np.array([0.1, 0.2, 0.7, 0.8])
    assert np.isnan(Predictions(risks, np.zeros(4), ones).auc())
    for risk, label in ((np.full(4, 0.3), [0, 1, 0, 1]), (risks, [0, 0, 1, 1])):
        assert np.isnan(Predictions(risk, np.array(label), ones).calibration()["calibration_slope"])


def test_intervals_count_patients_not_rows():
    values = np.random.default_rng(0).random(400).round()

    def interval(copies):
        patient = np.arange(400).repeat(copies)
        rows = Predictions(np.full(len(patient), 0.5), values[patient], np.ones(len(patient)), patient)
        return with_intervals([rows.accuracy], 400, 0)[0]["prevalence"]["interval"]

    textbook = values.mean() + np.array([-1.96, 1.96]) * values.std() / 20
    assert interval(1) == pytest.approx(textbook, abs=0.006)
    assert interval(10) == pytest.approx(interval(1))


@pytest.mark.parametrize(
    ("auc", "ratio", "expected"),
    [
        (0.6, 3.0, []),
        (0.6, 1 / 3, []),
        (0.59999, 1, ["AUROC is 0.59999, below"]),
        (0.7, 3.01, ["risks are too low"]),
        (0.5, 0.33, ["AUROC is 0.500", "risks are too high"]),
        (None, float("nan"), ["AUROC could not", "Observed/expected could not"]),
        (float("inf"), 1, ["AUROC could not"]),
    ],
)
def test_the_gate(auc, ratio, expected):
    evaluation = {"binary_classification_metrics": {"auc": {"value": auc}, "observed_expected": {"value": ratio}}}
    for reason, words in zip(refusals(evaluation, Gate()), expected, strict=True):
        assert words in reason


@pytest.mark.parametrize(
    ("lead", "ratio", "words"),
    [
        ([-0.05, -0.002], [1.25, 1.9], None),
        (None, [0.5, 0.8], None),
        ([-0.05, -0.003], None, "worse than age and sex"),
        ([0.1, 0.2], [1.26, 1.9], "risks are too low"),
        ([0.1, 0.2], [0.5, 0.79], "risks are too high"),
    ],
)
def test_the_gate_refuses_what_a_whole_interval_shows(lead, ratio, words):
    found = {"auc": {"value": 0.7}, "auc_over_baseline": {"interval": lead}}
    gate = judge(
        {"binary_classification_metrics": found | {"observed_expected": {"value": 1, "interval": ratio}}}, Gate()
    )
    assert [words in reason for reason in gate["refusals"]] == [True] * bool(words)
    # The pipeline's Gate step compares these numbers.
    assert (not words) == (
        gate["lead_at_most"] >= gate["min_lead"]
        and gate["observed_expected_at_least"] <= gate["max_calibration"]
        and gate["observed_expected_at_most"] >= gate["min_calibration"]
    )


@pytest.mark.parametrize(("lowest", "min_auc", "passes"), [(0.5, 0.6, True), (0.49, 0.6, False), (0.3, 0, True)])
def test_the_gate_refuses_an_auroc_that_could_be_chance(lowest, min_auc, passes):
    found = {"auc": {"value": 0.65, "interval": [lowest, 0.8]}, "observed_expected": {"value": 1}}
    gate = judge({"binary_classification_metrics": found}, Gate(min_auc=min_auc))
    assert (not gate["refusals"]) == (gate["auc_at_least"] >= gate["min_auc_at_least"]) == passes


def test_the_loss_of_a_rare_flag_or_test_is_large_drift():
    patients = np.arange(2000)
    flag, test = (patients < 30) * 1.0, np.where(patients < 30, 5.0 + patients, np.nan)
    for values, lost in ((flag, np.zeros(2000)), (test, np.full(2000, np.nan))):
        trained_on = Distribution.fit(values, patients)
        assert trained_on.compare(lost, 2000)["level"] == "large"
        assert trained_on.compare(values[::-1], 2000)["level"] == trained_on.compare(lost[:200], 200)["level"] == "none"


def test_rileys_criteria_give_the_published_example():
    """24 parameters, a prevalence of 0.174 and an R² of 0.288, as the authors' pmsampsize works it out."""
    assert patients_needed(24, 0.174, 0.288) == [623, 662, 221]


def test_cumulative_incidence_equals_lifelines():
    random = np.random.default_rng(0)
    days, cause = random.permutation(3000)[:900] + 1, random.choice(3, 900)
    ours = cumulative_incidence(days, np.array(["left", "outcome", "death"])[cause])
    for number, name in ((1, "outcome"), (2, "death")):
        theirs = AalenJohansenFitter(calculate_variance=False).fit(days, cause, number).cumulative_density_.iloc[:, 0]
        assert ours[name]["share"] == pytest.approx(theirs.asof(np.array(ours[name]["days"], float)).tolist(), abs=1e-4)
        assert min(np.diff([((days <= day) & (cause == number)).sum() for day in ours[name]["days"]])) >= 10


def test_the_calibration_curve_and_the_thresholds_show_risks_that_are_too_high():
    random = np.random.default_rng(0)
    risk = random.uniform(0.02, 0.6, 20000)
    rows = pd.DataFrame(
        {"patient_id": range(20000), "risk": risk, "label": (random.random(20000) < risk / 2) * 1, "weight": 1.0}
    )
    curve = pd.DataFrame(calibration_curve(rows))
    assert curve.observed.to_numpy() == pytest.approx(curve.predicted.to_numpy() / 2, abs=0.015)
    assert (curve.high < curve.predicted).all() and (curve.low < curve.observed).all()
    repeated = pd.DataFrame(calibration_curve(pd.concat([rows] * 4)))  # more rows of the same patients tell no more
    assert (repeated.high - repeated.low).to_numpy() == pytest.approx((curve.high - curve.low).to_numpy(), rel=0.05)
    line = next(line for line in threshold_table(rows) if line["threshold"] == 0.3)
    expected = [(risk >= 0.3).mean(), (rows.label * (risk >= 0.3)).mean(), (rows.label * (risk < 0.3)).mean()]
    assert [line[name] / 1000 for name in ("flagged", "found", "missed")] == pytest.approx(expected)
