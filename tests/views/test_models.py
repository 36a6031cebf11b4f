"""A model holds its views, so that scoring, evaluation and the server take the raw shape."""

import json

import pandas as pd
import pytest

import heartline
from heartline.common.errors import InputError
from heartline.processing.viewing import viewed
from heartline.training.scoring.serve import create_app
from tests.views.hospital import admissions, recipe

QUICK = {"training": {"model": "linear"}}
DAY = "2021-06-30"
ON_A_TABLE = {
    "table": {"days": "days", "event": "died", "patient": "mrn", "ignore": "sodium"},
    "horizon_days": 365,
    "views": {
        "table": """SELECT mrn, age, sex, ln(creatinine) AS log_creatinine, sodium, months * 30.4375 AS days, died
            FROM raw.cohort WHERE age >= 50"""
    },
    "population": {"where": "sodium >= 130"},
}


@pytest.fixture(scope="module")
def wide():
    return admissions(400)


@pytest.fixture(scope="module")
def model(wide, tmp_path_factory):
    """It is trained on text with day-first dates and decimal commas."""
    file = tmp_path_factory.mktemp("views") / "admissions.csv"
    wide.to_csv(file, index=False, sep=";", decimal=",", date_format="%d/%m/%Y")
    heartline.fit(heartline.features(file, study=recipe("admissions") | QUICK, quiet=True)).save(
        file.with_name("model.tar.gz")
    )
    return heartline.load_model(file.with_name("model.tar.gz"))


def poster(model):
    client = create_app(model.risk_model).test_client()
    return lambda body: client.post("/invocations", json=body)


def as_objects(table):
    return json.loads(table.to_json(orient="records"))


def test_a_request_in_the_raw_shape_gets_the_batchs_risk(model, wide):
    batch, post = model.score(wide, as_of=DAY, quiet=True).set_index("patient_id"), poster(model)
    assert len(batch) > 10
    written = wide.assign(
        **{name: wide[name].dt.strftime("%d/%m/%Y") for name in ("admitted", "discharged", "died_on")}
    )
    for patient in batch.index[:4]:
        answer = post({"as_of": DAY, "Admissions": as_objects(written[written.mrn == patient])}).json
        assert [each["risk"] for each in answer["predictions"]] == [batch.risk[patient]]

    rows = as_objects(written[written.mrn == batch.index[0]])
    assert "views take admissions" in post({"admissions": rows, "labs": rows}).json["error"]
    lacking = post({"admissions": [{key: cell for key, cell in row.items() if key != "sodium"} for row in rows]})
    assert lacking.status_code == 400 and "sodium" in lacking.json["error"]


def test_a_request_without_its_lookup_table_is_refused(wide):
    study = recipe("admissions") | QUICK
    study["views"]["observations"] = """SELECT mrn AS PATIENT, discharged AS DATE, code, value, unit AS UNITS
        FROM raw.labs JOIN raw.tests USING (test)"""
    tests = pd.DataFrame({"test": [7], "code": "2160-0", "unit": "mg/dL"})
    stays = wide[:600].astype(dict.fromkeys(("admitted", "discharged", "died_on"), "str"))
    labs = stays[["mrn", "discharged"]].assign(test=7, value=stays.creatinine)
    tables = {"admissions": stays, "labs": labs, "tests": tests}
    post = poster(heartline.fit(heartline.features(tables, study=study, quiet=True)))
    own = {"as_of": stays.discharged[0], "admissions": as_objects(stays[:1]), "labs": as_objects(labs[:1])}
    assert "lacks tests, without which the rows of labs" in post(own).json["error"]
    whole, unknown = (post(own | {"tests": as_objects(tests.assign(test=test))}).json for test in (7.0, 8))
    assert len(whole["predictions"]) == 1 and "warnings" not in whole and "count for nothing" in unknown["warnings"][0]


def test_values_that_are_written_otherwise_are_mended_or_raise_an_alarm(wide, tmp_path):
    study = recipe("admissions")
    study["views"]["patients"] = study["views"]["patients"].replace(
        "(sex,", "(CASE sex WHEN '1' THEN 'M' WHEN '2' THEN 'F' END,"
    )
    coded = wide[:300].assign(sex=wide.sex.map({"M": 1, "F": 2}))
    settings = heartline.load_study(study)

    def scored(table, profile=None):
        table.to_csv(tmp_path / "admissions.csv", index=False)
        with viewed(tmp_path, settings, profile, is_scoring=True) as views:
            sexes = set(pd.read_parquet(views.data.tables["patients"][0].location).GENDER.dropna())
            return sexes, [each.id for each in views.findings if each.level == "alarm"], views.added_to({"profile": {}})

    profile = scored(coded)[2]["profile"]
    assert scored(coded.astype({"sex": float}), profile)[:2] == ({"M", "F"}, [])
    assert scored(wide[:300], profile)[:2] == (set(), ["view-blanks:patients:GENDER"])


def test_other_records_and_scores_are_judged_through_views(model, wide, tmp_path):
    other = admissions(150, seed=1)
    assert model.evaluate(other, quiet=True).metrics["auc"] > 0.7
    # The scores have a stay's number and a percentage, and their view takes the patient and the day from DATA.
    other["stay"] = range(len(other))
    pd.DataFrame({"stay": other.stay, "percent": 20 * other.creatinine.clip(upper=5)}).to_csv(
        tmp_path / "old.csv", index=False
    )
    study = recipe("admissions")
    study["views"]["scores"] = """SELECT mrn AS patient_id, discharged AS index_date, as_number(percent) / 100 AS risk
        FROM raw.old JOIN raw.admissions ON old.stay::INT = admissions.stay"""
    judged = heartline.evaluate(tmp_path / "old.csv", {"admissions": other}, study=study, quiet=True)
    assert judged.metrics["auc"] > 0.7 and len(judged.predictions) > 0.9 * len(other)


def test_a_tables_view_scores_rows_that_lack_the_outcome(wide):
    cohort = wide.drop_duplicates("mrn")[["mrn", "age", "sex", "creatinine", "sodium"]].reset_index(drop=True)
    months = wide.groupby("mrn", sort=False).size().to_numpy()
    known = cohort.assign(months=30 / months, died=cohort.index % 4 > 0)
    rows = heartline.features(known, study=ON_A_TABLE | QUICK, quiet=True)
    is_wanted = (cohort.age >= 50) & (cohort.sodium >= 130)
    assert rows.patient_id.tolist() == cohort.mrn[is_wanted].tolist() and "sodium" not in rows
    model = heartline.fit(rows)
    scores, post = model.score(cohort, quiet=True), poster(model)
    risks = scores.set_index("patient_id").risk
    assert risks[rows.patient_id].tolist() == model.predict(rows).tolist()
    assert set(scores.unscored.reason) == {"is not in the population by its `where`"}

    some = cohort[is_wanted][:5]
    assert [each["risk"] for each in post(as_objects(some)).json["predictions"]] == risks[some.mrn].tolist()
    answer = post({"cohort": as_objects(cohort[:40].astype(str))}).json
    assert {each["patient_id"]: each["risk"] for each in answer["predictions"]} == risks[
        cohort.mrn[:40][is_wanted]
    ].to_dict()
    outside = cohort[(cohort.age >= 50) & ~is_wanted][:1]
    assert "Row 6 is not in the model's population" in post(as_objects(pd.concat([some, outside]))).json["error"]
    # Bare rows have only their order to match them by, and the view would drop one.
    assert (
        "under each of the keys cohort"
        in post(as_objects(pd.concat([cohort[cohort.age < 50][:1], some]))).json["error"]
    )
    for column, words in {"creatinine": "lack columns .* log_creatinine", "age": "chooses its rows by"}.items():
        with pytest.raises(InputError, match=words):
            model.score(cohort.drop(columns=column), quiet=True)
