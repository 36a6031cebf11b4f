"""Exporting the checked events and the labels as a dataset in MEDS, the Medical Event Data Standard."""

import json
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from pathlib import Path

import pyarrow as pa

from heartline.processing.build import Eligible
from heartline.processing.engine.shard import Shard, Table
from heartline.processing.engine.shards import Shards
from heartline.processing.features.table import splits, with_twins
from heartline.processing.output.parts import GROUP_ROWS, write_parts
from heartline.processing.readers.codings import LOCAL, STANDARD_SYSTEMS, VISIT, Coding, split, system_name
from heartline.processing.readers.meds import BIRTH, DEATH, FOLLOW_UP
from heartline.processing.records.ingest import Survey
from heartline.processing.records.naming import written_name
from heartline.processing.study import Study

MEDS_VERSION = "0.4.1"
_SPLITS = ("train", "tuning", "held_out")  # MEDS-Tab finds each one's events and labels in a folder of that name
# SQL for a patient's split under those names. An eighth of the training patients go to `tuning`.
_SPLIT = """CASE WHEN split = 'test' THEN 'held_out'
    WHEN md5('tuning:' || patient_id) < '2' THEN 'tuning' ELSE 'train' END"""
_PREFIXES = {"icd10": "ICD10CM", "icd9": "ICD9CM"}
# MEDS wants a number. An id that is one stays as it is, and any other becomes the first 60 bits of its MD5.
_SUBJECT = """if(regexp_full_match(patient_id, '0|-?[1-9]\\d{0,17}'), try_cast(patient_id AS BIGINT),
    ('0x' || left(md5(patient_id), 15))::BIGINT) AS subject_id"""
_TRAITS = {"sex": "GENDER", "marital": "MARITAL_STATUS", "race": "RACE", "ethnicity": "ETHNICITY", "site": "SITE"}


def _meds_code(system: str, code: str) -> str:
    name = system_name(system) if system_name(system) in STANDARD_SYSTEMS else system
    return f"{_PREFIXES.get(name, name.upper())}//{code}"


def write_events(shard: Shard, eligible: Shards[Eligible], survey: Survey, study: Study, folder: Path) -> None:
    by_code: dict[str, list[Coding]] = {}
    names = []
    for coding in survey.types.codings:
        if event_type := survey.types.by_coding.get(coding.id):
            # An ICD-9 code is not translated, since a study's lists may treat it and its counterpart differently.
            own = event_type.code if event_type.measurement else written_name(coding.domain, coding.system, coding.code)
            name = _meds_code(*own.split("/", 1)) if own else event_type.domain.upper()
            if coding.answer and event_type.concepts:  # MEDS has no coded answers, so this is written as what it means
                name = _meds_code(*split(coding.answer)[0])
            by_code.setdefault(name, []).append(coding)
            names.append((coding.id, name))
    patients = eligible.gather(lambda state: state.records.patients)
    by_id = eligible.map(
        lambda own, state: (state, splits(own, state.records.patients, state.records.events, study.seed))
    )
    named = shard.make(
        "FROM splits JOIN (SELECT patient, patient_id FROM patients) USING (patient)",
        patients=patients,
        splits=by_id.gather(lambda state: state[1]),
    )
    assigned = shard.make(f"SELECT patient, {_SUBJECT}, {_SPLIT} AS split FROM rows", rows=with_twins(shard, named)[0])
    written: set[str] = set()

    def noted(part: pa.Table) -> pa.Table:
        written.update(part["code"].unique().to_pylist())
        return part.drop_columns("position")

    for name in _SPLITS:
        subjects = shard.arrow(
            """SELECT patient, subject_id, row_number() OVER (ORDER BY subject_id, patient) AS position FROM assigned
            WHERE split = $name""",
            assigned=assigned,
            name=name,
        )
        (folder / "data" / name).mkdir(parents=True)
        parts = eligible.in_order(partial(_data, subjects=subjects, names=names))
        write_parts(map(noted, parts), folder / "data" / name / "0.parquet")
    described = shard.make_from(
        {"code": "VARCHAR", "description": "VARCHAR", "parent_codes": "VARCHAR[]", "domain": "VARCHAR"},
        [
            (
                name,
                max((each.description for each in codings), default="") or None,
                _parents(name, codings),
                min((each.domain for each in codings), default=None),
            )
            for name, codings in ((name, by_code.get(name, [])) for name in written)
        ],
    )
    queries = {
        "metadata/codes": "FROM described ORDER BY code",
        "metadata/subject_splits": "SELECT subject_id, split FROM assigned ORDER BY subject_id",
        "metadata/subject_ids": f"SELECT {_SUBJECT}, patient_id FROM patients ORDER BY subject_id",
    }
    given = {"described": described, "patients": patients, "assigned": assigned}
    for name, query in queries.items():
        _write(shard, query, folder / f"{name}.parquet", **given)
    dataset = {"etl_name": "heartline", "etl_version": version("heartline"), "meds_version": MEDS_VERSION}
    (folder / "metadata" / "dataset.json").write_text(json.dumps(dataset, indent=1), encoding="utf-8")


def _data(shard: Shard, eligible: Eligible, subjects: pa.Table, names: list[tuple[int, str]]) -> Iterator[pa.Table]:
    """A shard's events in MEDS's columns, after `position`: their subject's rank among those of all the shards."""
    records = eligible.records
    traits = "".join(
        f" UNION ALL BY NAME SELECT patient, '{prefix}//' || {name} AS code FROM patients WHERE {name} IS NOT NULL"
        for name, prefix in _TRAITS.items()
    )
    return shard.parts(
        f"""SELECT position, subject_id, time::TIMESTAMP AS time, code, numeric_value, unit, "end"::TIMESTAMP AS "end",
            visit_id
        FROM (
            -- MEDS has one time for a record, so that is when it became known. The outcome's must stay its onset.
            SELECT patient, if(known > known_at(time) AND 'outcome' NOT IN concepts, known, as_written(time)) AS time,
                name AS code, value::FLOAT AS numeric_value,
                if(value IS NULL, NULL, nullif(unit, '')) AS unit, as_written(until) AS "end",
                (visit >> 1)::BIGINT AS visit_id
            FROM events JOIN (SELECT DISTINCT type_id, coding, unit, concepts FROM types) USING (type_id)
                JOIN names USING (coding)
            UNION ALL BY NAME SELECT patient, birth AS time, '{BIRTH}' AS code FROM patients
            UNION ALL BY NAME SELECT patient, death AS time, '{DEATH}' AS code FROM patients WHERE is_possible(death)
            UNION ALL BY NAME SELECT patient, first_day AS time, '{FOLLOW_UP}' AS code, last_day AS "end" FROM periods
            {traits}) JOIN subjects USING (patient)
        ORDER BY position, time NULLS FIRST, code, numeric_value, unit, "end", visit_id""",
        GROUP_ROWS,
        **vars(records),
        subjects=shard.make("FROM subjects SEMI JOIN patients USING (patient)", subjects=subjects, **vars(records)),
        names=shard.make_from({"coding": "UBIGINT", "name": "VARCHAR"}, names),
    )


def _parents(name: str, codings: list[Coding]) -> list[str] | None:
    """The other codes that every record of a code has, such as its ancestors in OMOP."""
    others = [
        {
            _meds_code(system, code)
            for system, code in split(each.synonyms)
            if not each.answer and system not in ("", LOCAL)
        }
        | ({_meds_code(VISIT, each.setting)} if each.setting and each.system != VISIT else set())
        for each in codings
    ]
    return sorted(set.intersection(*others) - {name}) if others else None


def write_labels(shard: Shard, rows: Table, folder: Path) -> None:
    time = "index_time" if "index_time" in shard.columns(rows) else "end_of(index_date)"
    for name in _SPLITS:
        query = f"""SELECT {_SUBJECT}, {time} AS prediction_time, label::BOOLEAN AS boolean_value FROM rows
            WHERE label IS NOT NULL AND {_SPLIT} = '{name}' ORDER BY ALL"""
        _write(shard, query, folder / "labels" / name / "0.parquet", rows=rows)


def _write(shard: Shard, query: str, file: Path, **tables: Table) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with shard.keeping_order():
        shard.write(query, file, **tables)
