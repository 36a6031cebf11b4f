"""What the laws share: made-up cohorts, and the forms in which they can be handed to Heartline."""

import json
import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import heartline
from benchmarks.simulate import World, simulate
from heartline.processing.analysis.analyze import analyze
from heartline.processing.step import process
from heartline.training.evaluation.evaluate import evaluate
from heartline.training.train import train
from tests.processing import records as r
from tests.table.cohort import LABEL, TIMED, labelled, timed
from tests.training.simulation import QUICK

SEED = 0  # of every cohort and every change to one. The laws must hold with any other
# A sound statistic lies further than this many standard errors from its true value once in 15,000 times.
STANDARD_ERRORS = 4
LAST_DAY = "2021-12-30"  # of the clinic's records

RECORDS_STUDY = {"training": QUICK}
LABEL_STUDY = {"training": QUICK, "table": LABEL}
TIMED_STUDY = {"training": QUICK, "table": TIMED, "horizon_years": 1}
# Each kind of a user's table: the function that makes one from a size and a seed, and its study.
TABLES = {"table with a label": (labelled, LABEL_STUDY), "table with a time to event": (timed, TIMED_STUDY)}


def on_each(paths, slow=None, name="path"):
    """Run a test on each entry of a table of paths, and in the full suite also on each of `slow`."""
    cases = [pytest.param(path, id=title) for title, path in paths.items()]
    cases += [pytest.param(path, id=title, marks=pytest.mark.slow) for title, path in (slow or {}).items()]
    return pytest.mark.parametrize(name, cases)


# For a test of how cells are read, in which the kind of outcome plays no part.
on_one_table = pytest.mark.parametrize("of_table", ["table with a label"], indirect=True)


# Records

SNOMED = {
    "I50.9": r.FAILURE,
    "I10": r.HYPERTENSION,
    "E11.9": r.DIABETES,
    "F17.210": r.SMOKING,
    "I25.10": "53741008",
    "I48.91": "49436004",
}


def clinic(patients, seed=SEED):
    """Ten years of a clinic, from the benchmarks' simulator, in codes that every format can hold."""
    with tempfile.TemporaryDirectory() as folder:
        simulate(World(seed=seed, patients=patients, incidence=0.03), Path(folder))
        people, conditions, readings = (
            pd.read_csv(f"{folder}/records/{name}.csv", dtype=str, keep_default_na=False)
            for name in ("patients", "conditions", "observations")
        )
    people = people.drop(columns="MARITAL")
    conditions = conditions.assign(CODE=conditions.CODE.map(SNOMED))
    readings = readings.assign(DATE=readings.DATE + "T10:15:00Z", VALUE=readings.VALUE.astype(float))
    readings = readings.drop_duplicates(["PATIENT", "DATE", "CODE"])
    return r.Records(*(table.to_dict("records") for table in (people, conditions, readings)))


def changed(records, change):
    """New records, in which each table is `change(its name, its rows)`."""
    return replace(records, **{name: change(name, rows) for name, rows in records.tables().items()})


def patient_of(row):
    return row.get("PATIENT") or row["Id"]


def only(records, patients):
    patients = set(patients)
    return changed(records, lambda _, rows: [row for row in rows if patient_of(row) in patients])


def _known_at_onset(fhir):
    """The FHIR writers record every diagnosis on one late day, which is a fact that no other format is given."""
    return re.sub(r', "recordedDate": "[^"]*"', "", fhir)


def _write_fhir(write, records, folder):
    for file in write(records, folder).iterdir():
        file.write_text(_known_at_onset(file.read_text()))
    return folder


# A format added here is held to Time, Names and Company. The second table has other packings of the same three.
FORMATS = {
    "Synthea CSV": r.write_synthea,
    "OMOP CSV": r.write_omop,
    "FHIR NDJSON": partial(_write_fhir, r.write_ndjson),
}
SLOW_FORMATS = {
    "Synthea Parquet": r.write_parquet,
    "Synthea in parts": r.write_parts,
    "OMOP Parquet": r.write_omop_parquet,
    "FHIR bundles": partial(_write_fhir, r.write_bundles),
}


def inputs_of(data, study):
    """The feature table, with a column for each input from a code."""
    rows = heartline.with_codes(heartline.features(data, study=study, quiet=True), "*")
    rows.attrs = {}
    return rows


def risks_of(scores):
    return dict(zip(scores.patient_id, scores.risk, strict=True))


def run_steps(data, study, out):
    """The pipeline's Process, Train and Evaluate. Gives evaluation.json."""
    study = heartline.load_study(study)
    process(data, out / "features", study)
    train(out / "features", out / "model", study)
    return evaluate(out / "model", out / "features", out / "results", analyze=analyze, data_fingerprint="")


# Requests to the server, as the arguments of its test client's `post`


def synthea_request(records, day):
    return {"json": {"as_of": day} | records.tables()}


def omop_request(records, day):
    return {"json": {"as_of": day} | r.omop_tables(records)}


def fhir_request(records, day):
    entries = [{"resource": each} for resources in r.fhir_resources(records).values() for each in resources]
    bundle = {"resourceType": "Bundle", "timestamp": f"{day}T12:00:00Z", "entry": entries}
    return {"data": _known_at_onset(json.dumps(bundle)), "content_type": "application/fhir+json"}


def json_request(table):
    return {"data": table.to_json(orient="records", date_format="iso"), "content_type": "application/json"}


def json_lines_request(table):
    lines = table.to_json(orient="records", date_format="iso", lines=True)
    return {"data": lines, "content_type": "application/jsonlines"}


def csv_request(table):
    return {"data": table.to_csv(index=False), "content_type": "text/csv"}


RECORD_REQUESTS = {"server, Synthea": synthea_request, "server, OMOP": omop_request, "server, FHIR": fhir_request}
ROW_REQUESTS = {"server, JSON": json_request, "server, JSON Lines": json_lines_request, "server, CSV": csv_request}


def post(server, request):
    return server.post("/invocations", headers={"Accept": "application/json"}, **request)


def risks_in(answer):
    """Each patient's risk by their id, or for a table each row's risk by its position."""
    assert answer.status_code == 200, answer.text
    return {each.get("patient_id", place): each["risk"] for place, each in enumerate(answer.json["predictions"])}


def served_risks(server, request):
    return risks_in(post(server, request))
