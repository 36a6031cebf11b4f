import json

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.custom import steps
from heartline.processing.step import scoring_rows
from heartline.processing.study import load_study, stored_study, write_study
from tests.processing import records as r

PANDAS = '[[steps]]\nname = "mine"\non = "quarters"\npandas = "steps.py:mine"\n'


def sql(query, on="quarters"):
    return f'[[steps]]\nname = "mine"\non = "{on}"\nsql = {json.dumps(query)}\n'


@pytest.fixture(scope="module")
def folder(new_folder):
    return r.write_synthea(r.population(), new_folder())


@pytest.fixture(scope="module")
def plain(build, folder):
    return build(folder).rows


@pytest.fixture(scope="module")
def plainly_scored(folder, study_from):
    return scoring_rows(folder, study_from()).rows


def test_sql_and_pandas_derive_and_filter_alike(build, folder, plain, monkeypatch):
    expected = plain[plain.bmi.notna()].reset_index(drop=True)
    by_sql = build(folder, sql("SELECT *, systolic - diastolic AS gap, bmi > 30 AS obese FROM quarters WHERE bmi > 0"))
    monkeypatch.setattr(steps, "ROWS_AT_A_TIME", 100)
    code = "def mine(q):\n    return q.assign(gap=q.systolic - q.diastolic, obese=q.bmi > 30).dropna(subset='bmi')"
    pd.testing.assert_frame_equal(build(folder, PANDAS, code).rows, by_sql.rows)
    pd.testing.assert_frame_equal(by_sql.rows[plain.columns], expected, check_dtype=False)
    assert by_sql.rows.gap.equals(expected.systolic - expected.diastolic)
    assert by_sql.quality["flow"][2]["step"] == "Kept by the step 'mine'"


def test_a_step_on_readings_filters_with_a_count_and_derives_a_quarter_mean(build_quarters):
    records = r.ending().patient("a")
    for day, value in [("01", 60), ("02", 120), ("03", 250)]:
        records.reading("a", f"2015-01-{day}", value)
    built = build_quarters(records, sql("SELECT *, value > 100 AS fast FROM readings WHERE value < 200", "readings"))
    assert built.of("a", "heart_rate", "fast", "fast_last") == {"2015-03-31": (90, 0.5, 0.5)}
    assert built.set_aside("observations") == {"left out by the step 'mine'": 1}


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (sql("SELECT *, lead(bmi) OVER (PARTITION BY patient_id ORDER BY index_date) AS x FROM quarters"), "x changes"),
        (sql("SELECT *, bmi - avg(bmi) OVER () AS x FROM quarters"), "x changes"),
        (sql("SELECT *, count(*) OVER (PARTITION BY index_date) AS x FROM quarters"), "x changes"),
        (sql("SELECT *, random() AS x FROM quarters"), "x changes"),
        (sql("FROM quarters QUALIFY count(*) OVER (PARTITION BY patient_id) > 5"), "keeps other rows"),
        (sql("SELECT *, max(value) OVER (PARTITION BY patient_id) AS x FROM readings", "readings"), "x changes"),
        (sql("SELECT * REPLACE (taken_at - INTERVAL 1 YEAR AS taken_at) FROM readings", "readings"), "only drop rows"),
        (sql("FROM quarters UNION ALL FROM quarters"), "only drop rows"),
        (sql("SELECT *, label AS x FROM quarters"), "is wrong.*label"),
        (sql("SELECT *, 1 AS label FROM quarters"), "cannot call a column 'label'"),
        (sql("SELECT *, index_date AS x FROM quarters"), "never a model input"),
        (sql("SELECT * EXCLUDE (age) FROM quarters"), "must keep the column age"),
        (sql("SELECT *, round(bmi) AS bmi FROM quarters"), "two columns of one name"),
        (sql("SELECT 1; SELECT 2"), "one SELECT"),
        (sql("FROM quarters WHERE false"), "none passes the rule \"Kept by the step 'mine'"),
    ],
)
def test_a_step_that_looks_ahead_or_breaks_the_table_is_refused(build, folder, study, message):
    with pytest.raises(InputError, match=message):
        build(folder, study)


@pytest.mark.parametrize("on", ["readings", "quarters"])
def test_a_steps_columns_may_have_the_names_of_our_own_workings(build, folder, plain, plainly_scored, study_from, on):
    names = ["reason", "rules_passed", "birth", "death", "first_day", "mean0", "outcome_start", "patient_count", "day"]
    study = sql(f"SELECT *, {', '.join(f'7 AS {name}' for name in names)} FROM {on}", on)
    rows = build(folder, study).rows
    pd.testing.assert_frame_equal(rows[plain.columns], plain, check_dtype=False)
    assert (rows[names] == 7).all(axis=None)
    assert len(scoring_rows(folder, study_from(study)).rows) == len(plainly_scored) > 0


def test_sql_touches_no_file(build, folder, tmp_path):
    with pytest.raises(InputError, match="no file or network"):
        build(folder, sql(f"SELECT quarters.*, size FROM quarters, read_text('{folder}/patients.csv')"))
    with pytest.raises(InputError, match="one SELECT"):
        build(folder, sql(f"COPY quarters TO '{tmp_path}/leak.csv'"))
    assert not list(tmp_path.iterdir())


def test_a_failing_step_gives_its_line_and_no_cell(build, folder):
    with pytest.raises(InputError, match=r"^The step 'mine' raised KeyError in steps.py, line 2.$"):
        build(folder, PANDAS, "def mine(q):\n    return {}[q.patient_id[0]]")
    with pytest.raises(InputError, match=r"^The step 'mine' failed on the data with \w+.$"):
        build(folder, sql("SELECT *, ('x' || patient_id)::INT AS x FROM quarters"))


def test_python_steps_travel_to_jobs_but_not_in_a_model(tmp_path):
    (tmp_path / "study.toml").write_text(PANDAS)
    (tmp_path / "steps.py").write_text("raise SystemExit('loading a study must not run me')\n")
    study = load_study(tmp_path / "study.toml")
    write_study(study, tmp_path / "job")
    assert load_study(tmp_path / "job").steps[0].source == study.steps[0].source != b""

    stored = study.model_dump(mode="json")
    assert "SystemExit" not in json.dumps(stored)
    with pytest.raises(InputError, match="Pass the study that has this step"):
        stored_study(stored)
    assert stored_study(stored, tmp_path / "study.toml").steps == study.steps
    (tmp_path / "steps.py").write_text("# changed\n")
    with pytest.raises(InputError, match="not the one that the model was trained with"):
        stored_study(stored, tmp_path / "study.toml")


def test_a_readings_step_cannot_take_a_derived_columns_name_in_any_case(build, folder):
    with pytest.raises(InputError, match="cannot call a column 'BMI_LAST'"):
        build(folder, sql("SELECT *, value AS BMI_LAST FROM readings", "readings"))
