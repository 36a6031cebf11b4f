"""Loss: taking away a page, a site's table or a year of a feed changes nothing that matters, or raises an alarm.

A path takes the sound records, their model and a folder. It loses something, and gives the scores that come of that,
with their alarms. A stop counts as an alarm.
"""

import json
from contextlib import suppress

import pytest

import heartline
from tests.laws import cohorts as c
from tests.processing.records import fhir_resources, write_synthea

FLAGS_THAT_MAY_CHANGE = 0.05  # of the flagged, since some risks always lie right at the threshold


def scoring_without(table, is_lost):
    """Score an export whose table lacks the rows of which `is_lost(row, its patient's row)` holds."""

    def path(records, model, folder):
        patients = {row["Id"]: row for row in records.patients}

        def lose(name, rows):
            return [row for row in rows if name != table or not is_lost(row, patients[c.patient_of(row)])]

        return model.score(write_synthea(c.changed(records, lose), folder), quiet=True)

    return path


def scoring_without_a_fhir_page(records, model, folder):
    resources = [each for own in fhir_resources(records).values() for each in own]
    resources.sort(key=lambda each: each["resourceType"] == "Condition")
    entries = [{"resource": each} for each in resources[:-50]]
    (folder / "a.json").write_text(json.dumps({"resourceType": "Bundle", "total": len(resources), "entry": entries}))
    return model.score(folder, quiet=True)


def in_year(year):
    return lambda row, patient: (row.get("DATE") or row["START"]).startswith(str(year))


def at_one_site(row, patient):
    return patient["SITE"] == "south"


def on_the_last_page(row, patient):
    """Of an export in the order of its patients' ids, of which a page holds about a sixth."""
    return patient["Id"].partition("p")[2] >= "6"


def anywhere(row, patient):
    return True


PATHS = {
    "scoring, the last year of readings": scoring_without("observations", in_year(2021)),
    "scoring, the last year of diagnoses": scoring_without("conditions", in_year(2021)),
    "scoring, an earlier year of readings": scoring_without("observations", in_year(2014)),
    "scoring, an earlier year of diagnoses": scoring_without("conditions", in_year(2020)),
    "scoring, all readings": scoring_without("observations", anywhere),
    "scoring, all diagnoses": scoring_without("conditions", anywhere),
    "scoring, a site's readings": scoring_without("observations", at_one_site),
    "scoring, a site's diagnoses": scoring_without("conditions", at_one_site),
    "scoring, a page of readings": scoring_without("observations", on_the_last_page),
    "scoring, a page of diagnoses": scoring_without("conditions", on_the_last_page),
    "scoring, a page of a FHIR search": scoring_without_a_fhir_page,
    "scoring, a site's patients": scoring_without("patients", at_one_site),
    "scoring, a page of patients": scoring_without("patients", on_the_last_page),
}
BLANK_COLUMNS = {"a number": "creatinine", "a category": "gender"}


def flagged(scores):
    return set(scores.patient_id[scores.flagged == 1])


@pytest.fixture(scope="module")
def records(of_records):
    def with_sites(name, rows):
        if name != "patients":
            return rows
        return [row | {"SITE": ("north", "south")[number % 2]} for number, row in enumerate(rows)]

    return c.changed(of_records.records, with_sites)


@pytest.fixture(scope="module")
def sound(of_records, records, tmp_path_factory):
    return of_records.model.score(write_synthea(records, tmp_path_factory.mktemp("sound")), quiet=True)


@pytest.fixture(scope="module")
def sound_rows(records, tmp_path_factory):
    return heartline.features(write_synthea(records, tmp_path_factory.mktemp("rows")), quiet=True)


def rate(rows):
    return (rows.event == "outcome").sum() / rows.days.sum()


def test_sound_records_raise_no_alarm(sound):
    assert sound.alarms == [] and len(flagged(sound)) >= 10


@c.on_each(PATHS)
def test_a_loss_leaves_the_list_as_it_was_or_raises_an_alarm(of_records, records, sound, path, tmp_path):
    with suppress(heartline.InputError):
        scores = path(records, of_records.model, tmp_path)
        if not scores.alarms:
            assert set(scores.patient_id) <= set(sound.patient_id), "the dead or the ill are on the list"
            assert len(flagged(scores) ^ flagged(sound)) <= FLAGS_THAT_MAY_CHANGE * len(flagged(sound))


@pytest.mark.parametrize(
    ("table", "is_lost"),
    [
        ("conditions", in_year(2016)),
        ("observations", in_year(2018)),
        ("conditions", in_year(2021)),
        ("conditions", at_one_site),
        ("conditions", on_the_last_page),
    ],
)
def test_a_year_lost_from_the_training_records_keeps_the_outcomes_rate_or_raises_an_alarm(
    records, sound_rows, table, is_lost, tmp_path
):
    """And so does a site's table, or a page."""
    patients = {row["Id"]: row for row in records.patients}

    def lose(name, rows):
        return [row for row in rows if name != table or not is_lost(row, patients[c.patient_of(row)])]

    rows = heartline.features(write_synthea(c.changed(records, lose), tmp_path), quiet=True)
    assert sound_rows.attrs["quality"]["alarms"] == []
    assert rows.attrs["quality"]["alarms"] or rate(rows) == pytest.approx(rate(sound_rows), rel=0.05)


@c.on_one_table
@c.on_each(BLANK_COLUMNS, name="column")
def test_a_tables_blank_column_leaves_the_list_as_it_was_or_raises_an_alarm(of_table, column):
    def flagged_rows(scores):
        return set(scores.table_row[scores.flagged == 1])

    sound = of_table.model.score(of_table.table, quiet=True)
    assert sound.alarms == []
    with suppress(heartline.InputError):
        scores = of_table.model.score(of_table.table.assign(**{column: None}), quiet=True)
        changed = flagged_rows(scores) ^ flagged_rows(sound)
        assert scores.alarms or len(changed) <= FLAGS_THAT_MAY_CHANGE * len(flagged_rows(sound))
