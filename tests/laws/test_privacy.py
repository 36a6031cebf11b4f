"""Privacy: a made-up name in any cell, shared by under ten patients, reaches no file, log or message.

Staged files count too. A patient's id is no such cell, since a list of scores must say whom it is about.
"""

import json
import logging
import re
from collections import defaultdict

import pandas as pd
import pytest

import heartline
from heartline.processing.step import process, stage
from tests.laws import cohorts as c
from tests.processing import hospital_formats as formats
from tests.processing.records import FAILURE, write_csv, write_synthea

MARK = "quillfeather"
SHARED_BY, ROWS_OF_EACH = 9, 3  # the rule counts people, so over ten rows hold each name
LENIENT = {"max_set_aside": 1}  # so that the names are carried as far as they can go

# The cells that get a name, by file. In FHIR, dots lead into a resource. What a row lacks is added.
SYNTHEA = {
    "patients": "BIRTHDATE DEATHDATE FIRST LAST ADDRESS FOLLOW_UP_END",
    "conditions": "PATIENT START CODE DESCRIPTION ENCOUNTER",
    "observations": "PATIENT DATE CODE DESCRIPTION VALUE UNITS",
    "encounters": "Id PATIENT START STOP ENCOUNTERCLASS DESCRIPTION REASONCODE REASONDESCRIPTION",
    "medications": "PATIENT START CODE DESCRIPTION INGREDIENT",
}
OMOP = {
    "person": "year_of_birth gender_concept_id person_source_value",
    "condition_occurrence": "person_id condition_start_date condition_concept_id condition_source_value",
    "measurement": "measurement_date value_as_number value_source_value measurement_source_value unit_source_value",
    "visit_occurrence": "visit_start_date visit_end_date visit_concept_id visit_source_value",
    "drug_exposure": "drug_exposure_start_date drug_concept_id drug_source_value sig",
}
FHIR = {
    "Patient": "birthDate deceasedDateTime name.0.family telecom.0.value identifier.0.value",
    "Condition": "subject.reference subject.display onsetDateTime code.text code.coding.0.code code.coding.0.display",
    "Observation": "effectiveDateTime valueString valueQuantity.value valueQuantity.code code.text note.0.text",
    "Encounter": "class.code class.display period.start period.end reasonCode.0.text",
    "MedicationRequest": "authoredOn medicationReference.reference medicationReference.display",
}
MEDS = {"0": "code unit text_value"}
EXPORTS = {
    "Synthea CSV": (formats.write_csv, SYNTHEA),
    "OMOP CSV": (formats.write_omop, OMOP),
    "FHIR NDJSON": (formats.write_fhir, FHIR),
}
SLOW_EXPORTS = {"MEDS": (formats.write_meds, MEDS)}
# A table's columns that get a name in training. The first three are full of names, each of few patients.
TABLE_COLUMNS = ["patient_name", "summary", "clinician", "admitted", "stay_id"]


def name_for(*place):
    """A name of this cell's own, which shows in a failure where it came from."""
    letters = re.sub("[^a-z]", "", "".join(place).lower())
    return f"Zed{letters} {MARK.title()}{letters}"


def put(row, cell, value):
    *way, last = (int(step) if step.isdigit() else step for step in cell.split("."))
    for step, following in zip(way, [*way[1:], last], strict=False):
        row = row[step] if isinstance(step, int) else row.setdefault(step, [{}] if following == 0 else {})
    row[last] = value


def owner(row):
    keys = (row.get(key) for key in ("PATIENT", "person_id", "subject_id", "subject", "Id", "id"))
    return str(next(key for key in keys if key is not None))


def read_rows(file):
    if file.suffix == ".ndjson":
        return [json.loads(line) for line in file.read_text().splitlines()]
    table = pd.read_parquet(file) if file.suffix == ".parquet" else pd.read_csv(file, dtype=str, keep_default_na=False)
    return table.to_dict("records")


def write_rows(rows, file):
    if file.suffix == ".ndjson":
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif file.suffix == ".parquet":
        pd.DataFrame(rows).to_parquet(file)
    else:
        write_csv(rows, file)


def with_names(folder, cells, chance):
    """Write names into an export, no two in one row. The outcome's rows are spared, since a fault there is a stop."""
    cells = {table.lower(): names.split() for table, names in cells.items()}
    for file in sorted(file for file in folder.rglob("*.*") if file.stem.lower() in cells):
        rows, spare = read_rows(file), defaultdict(list)
        for row in chance.sample(rows, len(rows)):
            if row.get("CODE") != FAILURE:
                spare[owner(row)].append(row)
        for cell in cells[file.stem.lower()]:
            for own in chance.sample([own for own in spare.values() if own], SHARED_BY):
                for _ in own[:ROWS_OF_EACH]:
                    put(own.pop(), cell, name_for(file.stem, cell))
        write_rows(rows, file)
    return folder


def text_of(file):
    """Parquet is compressed, so its bytes alone would hide a name."""
    cells = pd.read_parquet(file).to_csv() if file.suffix == ".parquet" else ""
    return cells + file.read_text(encoding="utf-8", errors="ignore")


@pytest.fixture
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("out")


@pytest.fixture
def leaks(out, capfd, caplog):
    """`leaks(*messages)` gives the names in those, in the files in `out`, and in all that was printed or logged."""
    caplog.set_level(logging.INFO)

    def find(*messages):
        texts = {str(file.relative_to(out)): text_of(file) for file in out.rglob("*") if file.is_file()}
        assert texts or messages
        texts |= {"messages": " ".join(map(str, messages)), "screen": " ".join(capfd.readouterr()), "log": caplog.text}
        found = {place: set(re.findall(rf"{MARK}\w*", text.lower())) for place, text in texts.items()}
        return {place: names for place, names in found.items() if names}

    return find


@pytest.fixture
def export(path, chance, tmp_path):
    write, cells = path
    return with_names(write(formats.made_up_hospital(c.SEED, patients=70), tmp_path), cells, chance)


@c.on_each(EXPORTS, slow=SLOW_EXPORTS)
def test_no_name_in_records_is_staged_or_reaches_the_features(export, out, leaks):
    study = heartline.load_study(LENIENT)
    stage(export, out / "staged", study)
    process(export, out / "features", study, for_training=False)
    assert leaks() == {}


@pytest.mark.slow
def test_no_name_in_a_trait_or_a_code_system_is_staged(chance, tmp_path, out, leaks):
    cells = {"patients": "GENDER MARITAL RACE ETHNICITY SITE", "conditions": "SYSTEM"}
    export = with_names(formats.write_csv(formats.made_up_hospital(c.SEED, patients=70), tmp_path), cells, chance)
    stage(export, out / "staged", heartline.load_study(LENIENT))
    process(out / "staged", out / "features", heartline.load_study(LENIENT), for_training=False)
    assert leaks() == {}


@c.on_each({"Synthea CSV": EXPORTS["Synthea CSV"]}, slow={name: EXPORTS[name] for name in ("OMOP CSV", "FHIR NDJSON")})
def test_no_name_in_records_reaches_the_scores(of_records, export, out, leaks):
    of_records.model.score(export, study=LENIENT, out=out / "scores.csv")
    assert leaks() == {}


@c.on_each(EXPORTS)
def test_no_name_in_records_reaches_the_message_of_a_stop(export, leaks):
    with pytest.raises(heartline.InputError) as stop:
        heartline.features(export, study={"max_set_aside": 0})
    assert leaks(stop.value) == {}


@c.on_each(EXPORTS)
def test_no_name_in_a_request_reaches_the_answer(of_records, export, leaks):
    tables = {file.stem.lower(): read_rows(file) for file in export.iterdir()}
    body = {"as_of": "2016-12-31"} | tables
    if "patient" in tables:
        entries = [{"resource": resource} for resources in tables.values() for resource in resources]
        body = {"resourceType": "Bundle", "timestamp": "2016-12-31", "entry": entries}
    answer = c.post(of_records.server, {"json": body})
    assert answer.status_code in (200, 400) and leaks(answer.text) == {}


@pytest.mark.slow
def test_no_name_in_records_reaches_the_model_or_the_report(chance, tmp_path, out, leaks):
    export = with_names(write_synthea(c.clinic(250), tmp_path), SYNTHEA, chance)
    c.run_steps(export, c.RECORDS_STUDY | LENIENT, out)
    assert leaks() == {}


def table_with_names(table, columns, chance):
    patient = pd.factorize(table.mrn)[0]
    table = table.assign(clinician=[name_for("clinician") + str(each // 4) for each in patient])
    for column in columns:
        is_named = table.mrn.isin(chance.sample(sorted(set(table.mrn)), SHARED_BY))
        table[column] = table[column].astype("string").mask(is_named, name_for(column))
    return table


def stage_and_process(file, study, out):
    stage(file, out / "staged", heartline.load_study(study))
    process(file, out / "features", heartline.load_study(study))


@c.on_one_table
@c.on_each({"staging and features": stage_and_process}, slow={"model and report": c.run_steps})
def test_no_name_in_a_table_leaves_it(of_table, path, chance, tmp_path, out, leaks):
    table_with_names(of_table.table, TABLE_COLUMNS, chance).to_csv(tmp_path / "table.csv", index=False)
    path(tmp_path / "table.csv", of_table.study, out)
    assert leaks() == {}


@c.on_each({"label": c.TABLES["table with a label"]}, slow={"time to event": c.TABLES["table with a time to event"]})
def test_no_name_in_any_column_of_a_table_is_staged_or_changes_a_result(path, chance, tmp_path, out, leaks):
    make, study = path
    table = make(400, c.SEED).assign(carer=None).drop(columns="dx2")
    table = table_with_names(table, table.columns.drop("mrn"), chance)
    # Frequent attenders: each name is on more than ten rows.
    pd.concat([table, table.assign(Age="50"), table.assign(Age="51")]).to_csv(tmp_path / "table.csv", index=False)
    study = study | LENIENT | {"table": study["table"] | {"date": "admitted", "site": "hospital", "codes": "dx?"}}
    stage_and_process(tmp_path / "table.csv", study, out)
    assert leaks() == {}
    process(out / "staged", tmp_path / "again", heartline.load_study(study))
    for file in (out / "features").iterdir():
        assert text_of(file) == text_of(tmp_path / "again" / file.name)


@c.on_one_table
def test_no_name_in_any_column_of_a_table_reaches_the_scores(of_table, chance, out, leaks):
    table = table_with_names(of_table.table, of_table.table.columns.drop("mrn"), chance)
    of_table.model.score(table, out=out / "scores.csv")
    assert leaks() == {}


@c.on_one_table
@c.on_each(c.ROW_REQUESTS)
def test_no_name_in_any_column_of_a_row_reaches_the_answer(of_table, path, leaks):
    """A name in place of a number is refused, so those get a request of their own."""
    row = of_table.table[:1]
    numbers = ["Age", "weight", "creatinine"]
    named = (row.assign(**{name: name_for(name) for name in names}) for names in (numbers, row.columns.drop(numbers)))
    assert leaks(*(c.post(of_table.server, path(each)).text for each in named)) == {}
