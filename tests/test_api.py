"""The Python API: its docstrings' examples, and what they leave out."""

import importlib
import inspect
import os
import pickle
import re
import runpy
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import heartline as api
from heartline.pipeline.api.progress import status_line
from tests.conftest import ROOT
from tests.pipeline.docstrings import CALLABLES, ON_AWS, PUBLIC, run_example

LINEAR = {"training": {"model": "linear"}}


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    """Two halves of the tutorial's clinic as DataFrames, with the usual names and codes."""
    folder = tmp_path_factory.mktemp("export")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["", str(folder)])
        runpy.run_path(str(ROOT / "examples/tutorial/make_export.py"))
    names = {"MRN": "patient_id", "DOB": "birthdate", "DOD": "deathdate", "Onset": "start"}
    tables = {
        file.stem: pd.read_csv(file, sep=";", decimal=",")
        .rename(columns=names)
        .replace({"CARD-07": "I50.9", "BP-SYS": "8480-6"})
        for file in folder.iterdir()
    }
    return [
        {name: table[table.patient_id.str[-1].isin(list(ends))] for name, table in tables.items()}
        for ends in ("01234", "56789")
    ]


@pytest.fixture(scope="module")
def first_run(clinics, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HEARTLINE_HOME", str(tmp_path_factory.mktemp("home")))
        yield api.run(clinics[0], quiet=True)


def test_a_script_that_has_imported_jupyters_kernel_is_not_taken_for_a_notebook(capsys):
    importlib.import_module("ipykernel.ipkernel")
    with status_line() as show:
        show("Reading")
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("name", PUBLIC)
def test_a_docstring_says_what_it_is_and_describes_each_argument(name):
    value = PUBLIC[name]
    text = inspect.cleandoc(value.__doc__ or "")
    assert re.match(r"[A-Z`].*\.$", text.partition("\n")[0])
    if inspect.isfunction(value):
        arguments = [each for each in inspect.signature(value).parameters if each != "self"]
        section = text.partition("Args:\n")[2].partition("\n\n")[0]
        assert re.findall(r"(?m)^    \*{0,2}(\w+): \S", section) == arguments


@pytest.mark.slow  # they are the manual's reference
@pytest.mark.parametrize("name", [name for name in CALLABLES if name not in ON_AWS])  # test_aws_targets.py runs those
def test_the_example(name, first_run, clinics, tmp_path, monkeypatch):
    """Each gets its own copy of the history of one run, so that none depends on another."""
    monkeypatch.setenv("HEARTLINE_HOME", str(shutil.copytree(os.environ["HEARTLINE_HOME"], tmp_path / "home")))
    monkeypatch.chdir(tmp_path)
    # The server would run until Ctrl-C. tests/pipeline/test_scoring.py starts the real one.
    monkeypatch.setattr("heartline.pipeline.api.serving.serve", lambda *_: None)
    run_example(name, records=clinics[0], other_records=clinics[1], examples=ROOT / "examples")


def test_the_manual_names_all_of_it():
    manual = (ROOT / "docs/api.md").read_text()
    assert [name for name in api.__all__ if f"`{name}" not in manual] == []


def test_rows_get_the_risks_that_scoring_gives_however_they_were_taken(first_run, clinics):
    model = api.load_model(first_run.model)
    rows = api.features(clinics[0], quiet=True)
    pd.testing.assert_frame_equal(rows, first_run.features())
    day = rows.index_date.mode()[0]
    some = rows[rows.index_date == day].sample(frac=1, random_state=0).reset_index(drop=True)
    scores = model.score(clinics[0], as_of=day, quiet=True).set_index("patient_id")
    assert len(some) > 100 and model.predict(some).tolist() == pytest.approx(scores.risk[some.patient_id].tolist())
    assert model.predict(model.features(clinics[0])).tolist() == pytest.approx(model.predict(rows).tolist())


def test_rows_without_their_codes_are_refused_and_not_taken_for_patients_without_them(clinics):
    records = dict(clinics[0])
    records["conditions"] = records["conditions"].replace({"E11.9": "LOCAL-DM"})
    rows = api.features(records, quiet=True)
    model = api.fit(rows, {"training": {"model": "linear"}})
    assert any("LOCAL-DM" in name for name in model.inputs)
    for other in (pd.DataFrame(rows.to_dict("list")), api.features(clinics[0], quiet=True)):
        with pytest.raises(api.InputError, match=r"model\.features"):
            model.predict(other)


def test_fit_keeps_the_question_that_made_the_rows(clinics):
    rows = api.features(clinics[0], study={"horizon_days": 700}, quiet=True)
    assert api.fit(rows, {"training": {"model": "linear"}}).study.horizon == "700 days"
    with pytest.raises(api.InputError, match="made with another `horizon_years`"):
        api.fit(rows, {"horizon_years": 3})


@pytest.fixture(scope="module")
def rows(clinics):
    return api.features(clinics[0], study={"horizon_years": 2}, quiet=True)


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda rows: rows.merge(rows[["patient_id"]].drop_duplicates().assign(km=1).pipe(plain)), "with_columns"),
        (lambda rows: rows.join(pd.Series(1.0, rows.index, name="km")), "with_columns"),
        (lambda rows: plain(rows), "with_columns"),
        (lambda rows: pickle.loads(pickle.dumps(rows)), "with_columns"),
        (lambda rows: pd.DataFrame({"x": [1, 2]}), "with_columns"),
        (lambda rows: rows.to_numpy(), "must be a DataFrame"),
        (lambda rows: rows.drop(columns="event"), "needs the column event"),
        (lambda rows: rows.drop(columns="index_date"), "Leave those as they were"),
        (lambda rows: rows.assign(patient_id="x" + rows.patient_id), "Leave those as they were"),
        (lambda rows: rows.assign(label=1 - rows.label), "label has been changed"),
    ],
)
@pytest.mark.parametrize("train", [api.fit, api.cross_validate])
@pytest.mark.parametrize("study", [None, LINEAR])
def test_rows_that_would_give_a_poorer_model_are_refused(rows, changed, message, train, study):
    with pytest.raises(api.InputError, match=message):
        train(changed(rows), study)


def plain(table):
    return pd.DataFrame(table.to_dict("list"))


def test_a_column_of_ones_own_is_learnt_from_beside_the_codes(rows):
    noise = np.random.default_rng(0).normal(size=len(rows))
    own = plain(rows[["patient_id", "index_date"]].astype(str)).assign(marker=noise + 2 * (rows.event == "outcome"))
    joined = api.with_columns(rows, own.sample(frac=1, random_state=0))
    assert joined.marker.tolist() == own.marker.tolist()
    assert api.with_codes(joined, "loinc/8480-6:last").marker.equals(joined.marker)

    before, after = (api.cross_validate(each, LINEAR, folds=2) for each in (rows, joined))
    assert roc_auc_score(after.label, after.risk) > roc_auc_score(before.label, before.risk) + 0.05
    model = api.fit(joined, LINEAR)
    assert model.study.horizon == "2 years" and "marker" in model.inputs
    assert model.predict(joined).equals(api.fit(rows.assign(marker=own.marker), LINEAR).predict(joined))
    with pytest.raises(api.InputError, match="needs a column 'marker'"):
        model.predict(rows)


def test_own_columns_that_cannot_be_matched_are_refused_or_counted(rows, capsys):
    patients = plain(rows[["patient_id"]].drop_duplicates())
    for columns, message in [
        (patients.assign(age=1), "cannot be called age"),
        (patients.assign(comparator_x=1), "cannot be called comparator_x"),
        (pd.concat([patients, patients]).assign(km=1), "several rows for one patient_id"),
        (patients.assign(patient_id="x" + patients.patient_id, km=1), "None of your columns' rows"),
        (pd.DataFrame({"km": [1]}), "a column patient_id"),
    ]:
        with pytest.raises(api.InputError, match=message):
            api.with_columns(rows, columns)
    missing = api.with_columns(rows, patients[1:].assign(km=1)).km.isna()
    assert missing.equals(rows.patient_id == patients.patient_id[0])
    assert f"{missing.sum()} of {len(rows):,} rows have no match" in capsys.readouterr().out
    with pytest.raises(api.InputError, match="No input from a code matches"):
        api.with_codes(rows, "*:no_such_summary")


def test_a_folder_that_is_in_the_way_is_refused_before_the_records_are_read(first_run, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    (tmp_path / "new.tar.gz").write_text("mine")
    model = api.load_model(first_run.model)
    for call, out in ((model.evaluate, tmp_path), (model.recalibrate, tmp_path / "new.tar.gz")):
        with pytest.raises(api.InputError, match="did not make"):
            call(tmp_path / "no records here", out=out)


def test_a_model_that_was_rejected_since_it_was_opened_scores_nobody(first_run, clinics):
    model = api.load_model(first_run.model_version)
    api.load_model(first_run.model_version).reject("Too few sites")
    try:
        with pytest.raises(api.InputError, match="was rejected"):
            model.score(clinics[0])
    finally:
        model.approve("<b>Fine</b>")
    assert "&lt;b&gt;Fine" in api.load_model()._repr_html_() and first_run.id in first_run._repr_html_()


def test_comparing_says_when_the_question_or_the_cohort_differs(first_run, clinics):
    older, sooner = (
        api.run(clinics[0], study=keys | LINEAR, quiet=True) for keys in ({"min_age": 60}, {"horizon_years": 2})
    )
    table = api.compare_runs(first_run, older, quiet=True)
    assert [note[:32] for note in table.attrs["notes"]] == ["The runs' cohorts differ (min_ag"]
    assert table.loc["paired.rows", older.id] == len(older.predictions()) < len(first_run.predictions())
    low, high = map(float, table.loc["paired.auc_interval", older.id].split(" to "))
    own_low, own_high = map(float, table.loc["intervals.auc", older.id].split(" to "))
    assert low < table.loc["paired.auc_difference", older.id] < high and high - low < own_high - own_low

    table = api.compare_runs(first_run, sooner, quiet=True)
    assert "different questions (horizon_years)" in table.attrs["notes"][0] and "paired.rows" not in table.index


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.features(pd.DataFrame()), "a dict of DataFrames"),
        (lambda: api.features({"patients": [1]}), "must be a DataFrame"),
        (lambda: api.features({"../patients": pd.DataFrame()}), "a table's name"),
        (lambda: api.run(study={"horizon_yaers": 3}), "Did you mean 'horizon_years'"),
        (lambda: api.run(study=3), "dict of its keys"),
        (lambda: api.run(stack="other"), "aws=True"),
    ],
)
def test_a_wrong_argument_gets_a_message(call, message):
    with pytest.raises(api.InputError, match=message):
        call()
