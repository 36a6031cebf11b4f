"""A model of one table, from a run to its scores and its server."""

import json

import numpy as np
import pandas as pd
import pytest

import heartline
from heartline.common.errors import InputError
from heartline.pipeline.api import registry
from heartline.training.model import load_model
from heartline.training.scoring.serve import create_app
from tests.table.cohort import LABEL, TIMED, labelled, timed

QUICK = {"training": {"max_trees": 30, "folds": 2}}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A run on a table whose column `refund` is only filled in after a readmission."""
    folder, table = tmp_path_factory.mktemp("table"), labelled()
    table["refund"] = np.where((table.readmitted == "<30") & (table.index % 3 == 0), "yes", "no")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEARTLINE_HOME", str(folder / "home"))
        run = heartline.run(
            table, study={"table": LABEL, "accept": ["leak:refund"], **QUICK}, out=folder / "out", quiet=True
        )
        yield run, heartline.load_model(1), folder / "out"


def new_rows(rows=300):
    return labelled(rows, seed=1).assign(refund="no")


def test_a_run_registers_a_model_finds_the_leak_and_speaks_of_the_table(trained):
    run, model, out = trained
    assert (model.name, run.record.status) == ("readmitted", "succeeded")
    assert [note.split()[0] for note in run.record.warnings if "label away" in note] == ["refund"]
    assert "leak:refund" in " ".join(registry.approve(1, None, False, False, None).notes)
    report = (out / "report.html").read_text()
    assert "the column readmitted is &lt;30" in report
    assert not any(
        word in report.lower() for word in ("quillfeather", "smoking", " bmi", "index file", "heart failure")
    )


def test_an_explanation_is_of_the_row_that_was_meant_whatever_the_order_of_the_rows(trained):
    model, table = trained[1], new_rows(12)
    table.loc[[2, 5, 7], "mrn"] = patient = table.mrn[2]
    for rows in (table, table[::-1]):
        own = model.score(rows, quiet=True).query("patient_id == @patient")
        assert [model.explain(rows, patient, table_row=each).risk for each in own.table_row] == own.risk.tolist()
        with pytest.raises(InputError, match=f"are {', '.join(map(str, sorted(own.table_row)))}. Choose one"):
            model.explain(rows, patient)
    with pytest.raises(InputError, match="whole number"):
        model.explain(rows, patient, table_row=str(own.table_row.iloc[0]))


def test_a_row_has_one_risk_in_a_file_alone_and_in_a_request(trained, tmp_path):
    (_, model, out), table = trained, new_rows()
    table.drop(columns="readmitted").to_csv(tmp_path / "new.csv", index=False)
    scores = model.score(tmp_path / "new.csv", quiet=True).sort_values("table_row")
    risks = pytest.approx(scores.risk.tolist())
    assert scores.patient_id.tolist() == table.mrn.tolist()
    assert model.score(table[7:8], quiet=True).risk[0] == pytest.approx(scores.risk.iloc[7])
    assert model.predict(model.features(table)).tolist() == risks

    client, text = create_app(load_model(out / "model.tar.gz")).test_client(), table.to_csv(index=False)
    objects = json.loads(table.to_json(orient="records", date_format="iso"))
    assert [each["risk"] for each in client.post("/invocations", json=objects).json["predictions"]] == risks
    for body in (text, text.partition("\n")[2], model.features(table).to_csv(index=False)):
        assert [*map(float, client.post("/invocations", data=body, content_type="text/csv").text.split())] == risks
    batch = create_app(load_model(out / "model.tar.gz"), in_batch=True).test_client()
    assert batch.post("/invocations", data=text.partition("\n")[0], content_type="text/csv").text == "risk\n"
    assert "trained on one table" in client.post("/invocations", json={"patients": []}).json["error"]
    del objects[1]["creatinine"]
    assert "Row 2: 'creatinine' is absent" in client.post("/invocations", json=objects).json["error"]
    assert "'Age' must be a number" in client.post("/invocations", json=objects[0] | {"Age": "old"}).json["error"]


def test_another_table_tests_the_model_and_must_have_its_columns(trained):
    _, model, _ = trained
    assert model.evaluate(new_rows(), quiet=True).metrics["auc"] > 0.7
    with pytest.raises(InputError, match="lack columns that the model was trained with: creatinine"):
        model.score(new_rows().drop(columns="creatinine"))


@pytest.mark.parametrize(("by", "table", "columns"), [("time", labelled, LABEL), ("site", timed, TIMED)])
def test_validation_by_time_or_site_tests_on_later_rows_or_other_sites(by, table, columns):
    study = {"horizon_days": 200, "table": columns | {"date": "admitted", "site": "hospital"}, "validation": {"by": by}}
    rows = heartline.features(table(), study=study | {"training": {"model": "linear"}}, quiet=True)
    tested = heartline.cross_validate(rows, folds=3)
    assert tested.groupby("label").risk.mean().diff().iloc[-1] > 0.15
    assert (pd.to_datetime(tested.index_date).min().year >= 2019) == (by == "time")
