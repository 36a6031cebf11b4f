"""Reader for MEDS, the Medical Event Data Standard, in its present schema and in that of version 0.3."""

import re
from dataclasses import replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from heartline.common.errors import InputError
from heartline.common.text import listed
from heartline.processing.readers import codings as kinds
from heartline.processing.readers import omop, omop_meds
from heartline.processing.readers.arrays import repeated
from heartline.processing.readers.codings import (
    DISCHARGE,
    INPATIENT,
    LOCAL,
    Code,
    Coding,
    as_answer,
    joined,
    system_name,
)
from heartline.processing.readers.columns import Columns, Options
from heartline.processing.readers.events import known_answers, read_plain
from heartline.processing.readers.extract import UNDATED, Extract
from heartline.processing.readers.files import File
from heartline.processing.readers.rows import ParsedBlock
from heartline.processing.readers.source import FileNames, Format, Source
from heartline.processing.readers.statuses import (
    INPATIENT_CARE,
    NO_VISIT,
    care_setting,
    diagnosis_statuses,
    plain_class,
)
from heartline.processing.readers.tables import Convert, open_parquet, open_tables

_SUBJECT = {"patient_id": ("subject_id", "patient_id")}
DATA = Columns(
    "data",
    _SUBJECT | {"time": ("time",), "code": ("code",)},
    {"value": ("numeric_value",), "text": ("text_value",), "unit": ("unit",), "until": ("end",)}
    | {"visit": ("visit_id", "hadm_id", "visit_occurrence_id"), "table": ("table_name",)}
    | {"status": ("condition_status", "condition_status_concept_id")},
)
SPLITS = Columns("subject_splits", _SUBJECT | {"split": ("split",)})
BIRTH, DEATH = "MEDS_BIRTH", "MEDS_DEATH"
FOLLOW_UP = "FOLLOW_UP"  # our own code for a period, from `time` to `end`

_FILES = {
    "data": r"data/.+\.parquet",
    "subject_splits": r"metadata/(subject|patient)_splits\.parquet",
    "codes": r"metadata/codes\.parquet",
}
# MEDS leaves all other codes to each dataset. These patterns cover what its usual converters write.
_TRAITS = {
    "sex": "gender|sex",
    "race": "race",
    "ethnicity": "ethnicity",
    "marital": "marital(_status)?",
    "site": "site",
}
_DOMAINS = {
    kinds.PROCEDURE: r"proc|pcs|cpt",
    kinds.CONDITION: r"icd|diagnos|condition",
    kinds.MEDICINE: r"rxnorm|^ndc|^atc|drug|medic",
    kinds.VISIT: r"visit|admission|discharge|encounter",
    kinds.READING: r"loinc|lab(?!el)|reading",
}
_CONCEPTS = omop.PERSON_CONCEPTS | {"sex": omop.SEXES}
_GROUPING_SYSTEMS = ("icd9", "icd10", "rxnorm", "atc")
_CLASSES = {
    INPATIENT: r"(hospital_|mimic_iv_)?admission(/.*)?|visit/+inpatient|" + omop_meds.STAY,
    DISCHARGE: r"(hospital_)?discharge(/.*)?|visit/+discharge",
}


def find_files(names: list[str]) -> FileNames | None:
    """A dataset is recognised by Parquet files in a folder called `data`."""
    found = (re.match(r"(|.*?/)data/.+\.parquet$", name) for name in names)
    folders = sorted({each[1] for each in found if each})
    if not folders:
        return None
    if len(folders) > 1 and folders[0]:
        raise InputError(f"The data holds several MEDS datasets: {listed(folders)}. Name one of them.")
    patterns = {table: re.compile(re.escape(folders[0]) + pattern) for table, pattern in _FILES.items()}
    return {table: list(filter(pattern.fullmatch, names)) for table, pattern in patterns.items()}


def open_source(files: dict[str, list[File]], options: Options) -> Source:
    converters: dict[str, Convert] = {
        DATA.table: partial(_read_data, options),
        SPLITS.table: partial(read_plain, "traits", SPLITS.table),
    }
    return replace(open_tables(FORMAT, files, options, converters), resolve_codings=partial(_resolve, files["codes"]))


FORMAT = Format(
    name="meds",
    description="MEDS's folder data/",
    open=open_source,
    patients=DATA.table,
    diagnoses=DATA.table,
    visits=DATA.table,
    columns=(DATA, SPLITS),
    find_files=find_files,
)


def _read_data(options: Options, rows: ParsedBlock) -> Extract:
    """One table holds births, deaths, traits and events, and only the code tells them apart."""
    extract = Extract(lines=rows.lines)
    extract.counts.add("read", "data", count=len(rows.table))
    rest = rows.table

    def take(pattern: str) -> pa.Table:
        nonlocal rest
        matches = pc.match_substring_regex(rest["code"], pattern, ignore_case=True)
        taken, rest = rest.filter(matches), rest.filter(pc.invert(matches))
        return taken

    extract.add_columns("people", "data", take(f"^{BIRTH}(/|$)").rename_columns({"time": "birth"}))
    deaths = take(f"^{DEATH}(/|$)")
    days = pc.if_else(pc.equal(deaths["time"], ""), UNDATED, deaths["time"])
    extract.add_columns("deaths", "data", deaths.append_column("death", days))
    periods = take(f"^{FOLLOW_UP}$")
    names = {"time": "follow_start"} | ({"until": "follow_end"} if "until" in rest.column_names else {})
    extract.add_columns("periods", "data", periods.rename_columns(names))
    for role, words in _TRAITS.items():
        prefix = rf"^(\w+_)?({words})/+" if role != "site" else f"^{words}/+"
        traits = take(prefix)
        values = pc.replace_substring_regex(traits["code"], f"(?i){prefix}", "")
        values = pc.coalesce(omop_meds.looked_up(values, _CONCEPTS.get(role, {})), values)
        extract.add_columns("traits", "data", traits.append_column(role, values))

    dated = rest.filter(pc.not_equal(rest["time"], ""))
    for key in (("not in study", "data"), ("noted", "data", "static, and so never an input")):
        extract.counts.add(*key, count=len(rest) - len(dated))
    used = dated if options.has_old_rules else omop_meds.in_usual_form(dated)
    for key in (("not in study", "data"), ("noted", "data", omop_meds.UNUSED)):
        extract.counts.add(*key, count=len(dated) - len(used))
    extract.add_columns("events", "data", _as_events(used, options))
    return extract


def _as_events(rows: pa.Table, options: Options) -> pa.Table:
    blank = repeated("", len(rows))
    columns = {"value": blank, "text": blank} | dict(zip(rows.column_names, rows.columns, strict=True))
    # Converters put a result at a limit, such as >60, among the texts, and some put every result there.
    result = r"^[<>]=? ?[\d.]+$" if options.has_old_rules else r"^([<>]=? ?[\d.]+|-?\d{1,6}(\.\d+)?)$"
    is_result = pc.and_(pc.equal(columns["value"], ""), pc.match_substring_regex(columns["text"], result))
    value = pc.if_else(is_result, columns["text"], columns["value"])
    if "status" in columns:
        columns["status"] = diagnosis_statuses(columns["status"])
    domain = pc.if_else(pc.equal(value, ""), kinds.OBSERVATION, kinds.READING)
    answer = known_answers(columns["text"], options)
    if "visit" in columns:
        # A SNOMED CT code does not show its kind. One with a visit and no value is taken for a diagnosis, which is the
        # safe guess: a diagnosis is known only at discharge, and would otherwise leak.
        is_bare = pc.and_(pc.equal(value, ""), pc.is_null(answer))
        is_snomed = pc.match_substring_regex(columns["code"], r"^snomed", ignore_case=True)
        is_diagnosis = pc.and_(pc.and_(is_bare, is_snomed), pc.not_equal(columns["visit"], ""))
        domain = pc.if_else(is_diagnosis, kinds.CONDITION, domain)
    if "domain" in columns:
        domain = pc.coalesce(columns["domain"], domain)
    return pa.table(columns | {"value": value, "domain": domain, "answer": answer})


def _parsed(whole: str) -> Code:
    """`ICD10CM/I50.9`, `ICD10CM//I50.9` and `DIAGNOSIS//ICD//10//I509` are all that system's code."""
    found = re.fullmatch(r"(?i)(?:diagnosis/+)?(icd/+(?:9|10)|[^/]+)/+(.+)", whole)
    return (found[1], found[2]) if found else ("", whole)


def _resolve(files: list[File], codings: list[Coding]) -> list[Coding]:
    metadata: dict[str, dict] = {}
    for file in files:
        with open_parquet(file) as table:
            metadata |= {row.get("code"): row for row in table.read().to_pylist()}
    return [_resolved(coding, metadata.get(coding.code, {})) for coding in codings]


def _visit_status(codes: list[Code], is_admission: bool) -> str:
    """A code such as Visit/OP is a visit of that class, and one such as Admission_Location/HOME is none."""
    if is_admission:
        return INPATIENT_CARE
    classes = [code for system, code in codes if system and not plain_class(system)]
    return care_setting(classes) if classes else NO_VISIT


def _resolved(coding: Coding, metadata: dict) -> Coding:
    """A coding with its system, domain and parents, from its MEDS code and the dataset's `metadata` for it."""
    system, code = _parsed(coding.code)
    wholes = [coding.code, *(metadata.get("parent_codes") or [])]
    classes = [name for name, form in _CLASSES.items() if any(re.fullmatch(form, each.lower()) for each in wholes)]
    # A plain pattern in a study may match a whole code, with one slash or two.
    others = [(LOCAL, spelling) for spelling in (coding.code, f"{system}/{code}", f"{system}//{code}") if system]
    prefix = system_name(system or code)
    domain = next((name for name, form in _DOMAINS.items() if re.search(form, prefix)), coding.domain)
    if coding.domain not in (kinds.OBSERVATION, kinds.READING):  # the row itself has shown it
        domain = coding.domain
    stated = str(metadata.get("domain") or metadata.get("domain_id")).lower()
    if (
        prefix == "snomed"
        and domain != kinds.READING
        and stated in (kinds.CONDITION, kinds.PROCEDURE, kinds.OBSERVATION)
    ):
        domain = stated
    parents = [_parsed(each) for each in wholes[1:]]
    if domain == kinds.VISIT:
        coding = replace(coding, status=_visit_status([(system, code), *parents], INPATIENT in classes))
    return replace(
        coding,
        broader=tuple((*each, "") for each in parents if system_name(each[0]) in _GROUPING_SYSTEMS),
        domain=kinds.READING if coding.domain == kinds.READING and domain == kinds.CONDITION else domain,
        system=system,
        code=code,
        synonyms=joined([*others, *parents, *classes]),
        answer=joined([as_answer(coding.answer)]),
        description=metadata.get("description") or "",
    )
