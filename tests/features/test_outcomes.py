"""Time to event, each kind of outcome, and the population."""

from pathlib import Path

import pandas as pd
import pytest

from heartline.common.errors import InputError
from heartline.processing.features.flow import why_few_outcomes
from tests.features.hospital import PLAIN, hospital
from tests.processing import records as r

EXAMPLES = Path(__file__).parents[2] / "examples" / "studies"
ON_VISITS = f'{PLAIN}horizon_days = 100\nindex.at = "visits"\n'


def visited(*ids, day="2020-01-01"):
    records = hospital()
    for id in ids:
        records.patient(id).visit(id, day)
    return records


def first_rows(built, *columns):
    return {id: next(iter(built.of(id, *columns).values())) for id in built.rows.patient_id}


def test_a_row_counts_until_the_first_of_outcome_death_leaving_and_horizon(build):
    records = (
        visited("well", "last day", "day after")
        .condition("last day", "2020-04-10")
        .condition("day after", "2020-04-11")
    )
    for id, more in {
        "dies": {"died": "2020-01-31"},
        "both": {"died": "2020-01-31"},
        "leaves": {"FOLLOW_UP_END": "2020-01-11"},
    }.items():
        records.patient(id, **more).visit(id, "2020-01-01")
    records.condition("both", "2020-01-31").condition("leaves", "2020-02-01")
    records.patient("late").visit("late", "2021-12-01").patient("late and ill").visit("late and ill", "2021-12-01")
    assert first_rows(build(records.condition("late and ill", "2021-12-11"), ON_VISITS), "event", "days", "label") == {
        "well": ("none", 100, 0),
        "last day": ("outcome", 100, 1),
        "day after": ("none", 100, 0),
        "dies": ("death", 30, 0),
        "both": ("outcome", 30, 1),
        "leaves": ("left", 10, None),
        "late": ("left", 30, None),
        "late and ill": ("outcome", 10, None),
    }


def test_death_as_the_outcome_needs_no_diagnoses(build):
    records = visited("lives").patient("dies", died="2020-02-01").visit("dies", "2020-01-01")
    records.conditions.clear()
    built = build(records, f'{ON_VISITS}outcome.event = "death"')
    assert first_rows(built, "event", "days") == {"dies": ("outcome", 31), "lives": ("none", 100)}


def test_an_admission_with_codes_is_one_for_that_reason_or_with_that_diagnosis(build):
    records = visited("reason", "by id", "by date", "other stay", "other reason", "before")
    for id in ("by id", "by date", "other stay", "other reason"):
        records.stay(id, "2020-02-01", "2020-02-05", number=id)
    records.stay("reason", "2020-02-01", "2020-02-05", reason="I50.9")
    records.condition("by id", "2020-02-20", "I50.1", ENCOUNTER="by id").condition("by date", "2020-02-05", "I50.1")
    records.condition("other stay", "2020-02-02", "I50.1", ENCOUNTER="elsewhere").condition(
        "before", "2019-01-01", "I50.1"
    )
    built = build(records, f'{ON_VISITS}[outcome]\nevent = "admission"\ncodes.icd10 = ["I50*"]')
    expected = dict.fromkeys(["reason", "by id", "by date"], 31) | dict.fromkeys(
        ["other stay", "other reason", "before"], 100
    )
    assert first_rows(built, "days") == expected


def test_a_diagnosis_counts_once_confirmed_and_no_row_waits_on_that(build):
    records = visited("once", "twice", "slowly", "inpatient", "ruled out", "waiting")
    for id in ("once", "twice", "slowly", "inpatient"):
        records.condition(id, "2020-02-01")
    records.condition("twice", "2020-03-02").condition("slowly", "2020-03-03").stay(
        "inpatient", "2020-01-30", "2020-02-02"
    )
    records.condition("ruled out", "2019-12-02").condition("waiting", "2019-12-03")
    built = build(records, f"{ON_VISITS}outcome.confirm_within_days = 30")
    assert first_rows(built, "label") == {"once": 0, "twice": 1, "slowly": 0, "inpatient": 1, "ruled out": 0}
    assert built.quality["outcome_quality"]["confirmed"] == 2


def test_the_population_is_as_of_the_index_date(build):
    records = (
        visited("in", "not yet", "excluded", "excluded later").patient("old", "1930-01-01").visit("old", "2020-01-01")
    )
    for id in ("in", "excluded", "excluded later", "old"):
        records.condition(id, "2020-01-01", r.DIABETES)
    records.condition("not yet", "2020-01-02", r.DIABETES)
    records.condition("excluded", "2019-01-01", r.HYPERTENSION).condition(
        "excluded later", "2020-01-02", r.HYPERTENSION
    )
    built = build(records, f'{ON_VISITS}[population]\nrequire = ["diabetes"]\nexclude = ["hypertension"]\nmax_age = 89')
    assert set(built.rows.patient_id) == {"in", "excluded later"}


def test_too_few_outcomes_names_the_rule_that_lost_most(build):
    records = visited("a", "b", "c", "d").condition("d", "2020-02-01")
    for id in "abc":
        records.condition(id, "2019-01-01")
    assert (
        'hold 4 with it, and the rule that lost most of them, 3, is "Without the outcome so far"'
        in why_few_outcomes(build(records, ON_VISITS).quality)
    )


def test_a_comparator_is_a_column_of_its_own_row(build):
    built = build(visited("a"), f'{ON_VISITS}comparators.mine.sql = "age / 10 + (race IS NULL)::INT"')
    assert built.of("a", "comparator_mine") == {"2020-01-01": 6.9}
    for sql in ("age - avg(age) OVER ()", "label", "(SELECT 1 FROM read_csv('x.csv'))"):
        with pytest.raises(InputError, match=r"comparators\.mine"):
            build(visited("a"), f'{ON_VISITS}comparators.mine.sql = "{sql}"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("horizon_days = 30\nhorizon_years = 1", "not both"),
        ("horizon_days = 30\ngap_days = 30", "shorter than the horizon"),
        ('index.at = "events"', "give it `codes`"),
        ('index.at = "table"', "`file`"),
        ('index.at = "weeks"', "'index.at'"),
        ('population.require = ["gout"]', r"no \[conditions.gout\]"),
        ('outcome = {event = "death", confirm_within_days = 5}', "diagnosis alone"),
    ],
)
def test_a_question_that_makes_no_sense_is_refused(study_from, text, message):
    with pytest.raises(InputError, match=message):
        study_from(text)


def day(column):
    return pd.to_datetime(column.astype(str).str[:10])


def assert_rows(built, expected):
    rows = built.rows.assign(index_date=pd.to_datetime(built.rows.index_date), happened=built.rows.event == "outcome")
    assert set(rows[list(expected.columns)].itertuples(index=False)) == set(expected.itertuples(index=False))
    labelled = rows[rows.label.notna()]
    assert len(labelled) > 10 and (labelled.label == labelled.happened).all()


def test_death_after_each_mimic_admission_equals_pandas(build, shared):
    folder = shared / "data/mimic-demo-meds"
    data = pd.read_parquet(folder / "data")
    admitted = data[data.code.str.startswith("MIMIC_IV_Admission/")]
    expected = pd.DataFrame({"patient_id": admitted.subject_id.astype(str), "index_date": day(admitted.time)})
    deaths = day(data[data.code == "MEDS_DEATH"].set_index("subject_id").time)
    expected["happened"] = (admitted.subject_id.map(deaths) - expected.index_date).dt.days <= 365
    built = build(folder, (EXAMPLES / "death_after_admission.toml").read_text())
    assert built.rows.patient_id.nunique() == 100 and built.rows.label.notna().all()
    assert_rows(built, expected)


@pytest.mark.parametrize(
    ("name", "file", "columns", "inpatient"),
    [
        ("synthea", "encounters.csv", ["PATIENT", "START", "STOP", "ENCOUNTERCLASS"], "inpatient"),
        (
            "omop",
            "VISIT_OCCURRENCE.csv",
            ["person_id", "visit_start_date", "visit_end_date", "visit_concept_id"],
            "9201",
        ),
    ],
)
def test_readmission_equals_pandas(build, shared, name, file, columns, inpatient):
    folder = shared / f"data/{name}-all-tables"
    visits = pd.read_csv(folder / file, dtype=str)[columns].set_axis(["patient_id", "start", "stop", "kind"], axis=1)
    is_long_emergency = visits.kind.isin(["emergency", "9203"]) & ((day(visits.stop) - day(visits.start)).dt.days >= 2)
    stays = visits[(visits.kind == inpatient) | is_long_emergency].assign(
        start=lambda v: day(v.start), index_date=lambda v: day(v.stop)
    )
    pairs = stays[["patient_id", "index_date"]].merge(stays[["patient_id", "start"]])
    pairs["happened"] = (pairs.start - pairs.index_date).dt.days.between(1, 30)
    built = build(folder, (EXAMPLES / "readmission.toml").read_text())
    assert_rows(built, pairs.groupby(["patient_id", "index_date"]).happened.any().reset_index())
