"""Names: renaming a column, or reordering rows and columns, gives the same result or a stop."""

from contextlib import suppress

import pandas as pd
import pytest

import heartline
from tests.laws import cohorts as c
from tests.processing.records import write_synthea


def new_name(chance):
    return "".join(chance.choices("bcfghjklmqvwxz", k=8))


def reordered(records, chance):
    def reorder(_, rows):
        columns = chance.sample(list(rows[0]), len(rows[0]))
        return [{name: row[name] for name in columns} for row in chance.sample(rows, len(rows))]

    return c.changed(records, reorder)


def renamed(records, table, old, new):
    def rename(row):
        return {new if name == old else name: value for name, value in row.items()}

    return c.changed(records, lambda name, rows: [rename(row) for row in rows] if name == table else rows)


# Records. No order is a reason to stop, so there the result must be the same.


@pytest.fixture(scope="module")
def records():
    """With two values of one moment, between which only the order of the rows could choose."""
    records = c.clinic(40)
    records.observations += [row | {"VALUE": 77.0} for row in records.observations if row["CODE"] == "8867-4"][::5]
    return records


@pytest.fixture(scope="module")
def rows(records, tmp_path_factory):
    return c.inputs_of(write_synthea(records, tmp_path_factory.mktemp("plain")), c.RECORDS_STUDY)


@c.on_each(c.FORMATS, slow=c.SLOW_FORMATS)
def test_the_order_of_records_changes_no_row(records, rows, path, chance, tmp_path):
    found = c.inputs_of(path(reordered(records, chance), tmp_path), c.RECORDS_STUDY)
    pd.testing.assert_frame_equal(found, rows)


@pytest.fixture(scope="module")
def served(of_records, records):
    return c.served_risks(of_records.server, c.synthea_request(records, c.LAST_DAY))


@c.on_each(c.RECORD_REQUESTS)
def test_the_order_of_a_request_changes_no_risk(of_records, records, served, path, chance):
    assert c.served_risks(of_records.server, path(reordered(records, chance), c.LAST_DAY)) == served != {}


COLUMNS = {
    "patients": ["Id", "BIRTHDATE", "DEATHDATE", "GENDER"],
    "conditions": ["PATIENT", "START", "CODE"],
    "observations": ["PATIENT", "DATE", "CODE", "VALUE", "UNITS"],
}
COLUMNS_OF_REQUESTS = COLUMNS | {"patients": ["Id", "BIRTHDATE", "GENDER"]}


@c.on_each({f"{table}.{name}": (table, name) for table, names in COLUMNS.items() for name in names})
def test_a_renamed_column_of_records_gives_the_same_rows_or_a_stop(records, rows, path, chance, tmp_path):
    folder = write_synthea(renamed(records, *path, new_name(chance)), tmp_path)
    with suppress(heartline.InputError):
        pd.testing.assert_frame_equal(c.inputs_of(folder, c.RECORDS_STUDY), rows)


@c.on_each({f"{table}.{name}": (table, name) for table, names in COLUMNS_OF_REQUESTS.items() for name in names})
def test_a_renamed_column_in_a_request_gives_the_same_risks_or_a_stop(of_records, records, served, path, chance):
    answer = c.post(of_records.server, c.synthea_request(renamed(records, *path, new_name(chance)), c.LAST_DAY))
    if answer.status_code != 400:
        assert c.risks_in(answer) == served


def test_columns_that_the_study_names_may_be_called_anything(records, rows, chance, tmp_path):
    names = {table: {name: new_name(chance) for name in columns} for table, columns in COLUMNS.items()}
    for table, columns in names.items():
        for old, new in columns.items():
            records = renamed(records, table, old, new)
    found = c.inputs_of(write_synthea(records, tmp_path), c.RECORDS_STUDY | {"columns": names})
    pd.testing.assert_frame_equal(found, rows)


# Tables. A change takes a table and its study's `[table]`, and gives new ones.


def reorder_rows(table, keys, chance):
    return table.sample(frac=1, random_state=chance.randrange(2**32)), keys


def reorder_columns(table, keys, chance):
    return table[chance.sample(list(table), table.shape[1])], keys


def rename(*columns):
    def change(table, keys, chance):
        names = {name: new_name(chance) for name in columns}
        return table.rename(columns=names), {key: names.get(value, value) for key, value in keys.items()}

    return change


BY_THE_STUDY = ["mrn", "readmitted", "days", "died"]
PLAIN_INPUTS = ["creatinine", "weight", "insulin", "smoker", "hospital"]
NO_INPUTS = ["stay_id", "patient_name", "summary", "admitted"]
SCORING_CHANGES = {
    "order of rows": reorder_rows,
    "order of columns": reorder_columns,
    "names that the study gives": rename(*BY_THE_STUDY),
    "names of numbers and categories": rename(*PLAIN_INPUTS),
    "names of columns that are no inputs": rename(*NO_INPUTS),
    "names of age, sex, race and diagnoses": rename("Age", "gender", "race", "dx1", "dx2"),
}
TRAINING_CHANGES = {
    "order of rows": reorder_rows,
    "order of columns": reorder_columns,
    "names": rename(*BY_THE_STUDY, *PLAIN_INPUTS, *NO_INPUTS),
    "name of race": rename("race"),
}


def risks_by_row(model, table):
    scores = model.score(table.reset_index(drop=True), quiet=True).sort_values("table_row")
    return dict(zip(table.index, scores.risk, strict=True))


def nearly(risks):
    """Training rounds to single precision, so another order of the columns moves a risk's seventh decimal."""
    return pytest.approx(risks, abs=1e-5)


@pytest.fixture(scope="module")
def risks(of_table):
    return risks_by_row(of_table.model, of_table.table)


@c.on_each(TRAINING_CHANGES)
def test_a_changed_table_trains_the_same_model(of_table, risks, path, chance):
    table, keys = path(of_table.table, of_table.study["table"], chance)
    rows = heartline.features(table.reset_index(drop=True), study=of_table.study | {"table": keys}, quiet=True)
    assert risks_by_row(heartline.fit(rows), table) == nearly(risks)


@c.on_one_table
@c.on_each(SCORING_CHANGES)
def test_a_changed_table_gets_the_same_scores_or_a_stop(of_table, risks, path, chance):
    table, _ = path(of_table.table, of_table.study["table"], chance)
    with suppress(heartline.InputError):
        assert risks_by_row(of_table.model, table) == nearly(risks)


@c.on_one_table
@c.on_each(SCORING_CHANGES)
@c.on_each(c.ROW_REQUESTS, name="as_request")
def test_a_changed_request_gets_the_same_risks_or_a_stop(of_table, risks, path, as_request, chance):
    table, _ = path(of_table.table[:20], of_table.study["table"], chance)
    answer = c.post(of_table.server, as_request(table))
    if answer.status_code != 400:
        assert list(c.risks_in(answer).values()) == nearly([risks[row] for row in table.index])
