"""The report's first page, Table 1's inputs, and the study's own subgroups."""

import re
from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from heartline.processing.study.sections import About
from heartline.training.evaluation.same_flags import at_same_flags
from heartline.training.evaluation.subgroups import subgroups
from heartline.training.report import verdict
from heartline.training.report.pages import evaluation_page
from tests.training.test_report import browser as browser


def test_a_rival_flags_as_many_as_the_model_and_ties_go_by_lot():
    label = np.array([1, 1, 0, 1, 0, 0, 1, 0, 1, 0, 0, 1, 1, 0])
    points = np.array([9, 5, 5, 5, 5, 2, 2, 2, 1, 1, 1, 1, np.nan, np.nan])
    flagged = np.array([1, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0])
    predicted = pd.DataFrame({"patient_id": range(14), "label": label, "flagged": flagged, "weight": 1.0})
    points_line, baseline = at_same_flags(predicted.assign(comparator_points=points, baseline_risk=0.5))
    by_lot = np.mean([1 + sum(drawn) for drawn in combinations(label[1:5], 2)])
    expected = {"flagged": 3, "outcomes": 6, "model_found": 3, "found": by_lot}
    assert {key: points_line[key] * 12 / 1000 for key in expected} == pytest.approx(expected)
    assert baseline["found"] == pytest.approx(baseline["flagged"] / 2) and points_line["share_of_rows"] == 12 / 14


def test_the_headline_names_the_rival_that_does_best(run):
    def headline(low, high):
        lead = {"value": (low + high) / 2, "interval": [low, high]}
        return verdict.headline(run.evaluation | {"comparators": [{"name": "lace", "model_lead": lead}]})

    assert headline(0.01, 0.05).startswith("the model passes the gate, and beats lace as well as age and sex alone")
    assert "but is no better than lace" in headline(-0.01, 0.05) and "but is worse than lace" in headline(-0.05, -0.01)


def test_the_first_printed_page_stands_alone(run, browser, tmp_path):
    words = "Calls after <b>discharge</b>. " + "A sentence of a usual length goes here. " * 9
    study = run.study.model_copy(update={"about": About(owner="Cardiology", intended_use=words, action=words)})
    page = browser.new_page(offline=True)
    page.set_content(evaluation_page(run.evaluation, study, run.model, run.quality, run.analysis))
    text = page.inner_text("#verdict")
    for part in ("Cardiology", "<b>discharge</b>", "Verdict", "This model", "pressure", "Read with care"):
        assert part in text
    assert "XGBoost" not in text and "Cardiology" in page.inner_text("#card")
    page.add_style_tag(content="main > :not(#verdict), footer { display: none } #verdict { break-after: auto }")
    for paper in ("A4", "Letter"):
        assert len(re.findall(rb"/Type /Page\b", page.pdf(format=paper))) == 1


def test_an_own_subgroup_is_reported_and_replaces_one_of_its_name(run):
    table = run.rows.merge(run.predictions[["patient_id", "index_date"]])
    predicted = table[["patient_id", "index_date"]].merge(run.predictions)
    table["own_subgroup_age"] = np.where(table.age < 60, "younger", "older")
    found = {each["group"]: each for each in subgroups(table, predicted, 0) if each["by"] == "age"}
    older = predicted[table.age >= 60]
    ratio = (older.weight * older.label).sum() / (older.weight * older.risk).sum()
    assert set(found) == {"younger", "older"}
    assert found["older"]["metrics"]["observed_expected"]["value"] == pytest.approx(ratio)
