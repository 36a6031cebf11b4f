"""Recognising what DATA holds."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

from heartline.processing.engine.counts import Counts
from heartline.processing.errors import InputError
from heartline.processing.readers import fhir, meds, omop, staged, synthea
from heartline.processing.readers.codings import ANSWER
from heartline.processing.readers.extract import Source
from heartline.processing.readers.files import File, is_hidden, list_files, members
from heartline.processing.readers.header import Options
from heartline.processing.readers.names import TABLE_ENDING, Folder, folders_with, listed
from heartline.processing.records.codes import CodeBook, Matcher
from heartline.processing.study import Study, load_study
from heartline.processing.study.schema import Concept, Condition

_TABULAR = {"synthea": synthea, "omop": omop}
_TABLES = [table for reader in _TABULAR.values() for table in reader.REQUIRED + reader.OPTIONAL]
# A part of one of these that went unread would leave patients healthy or alive.
_OUTCOME_TABLES = ("conditions", "condition_occurrence", "death")
_RECORDS_ENDING = re.compile(
    r"\.(csv|tsv|txt|tab|psv|dat|parquet|pq|xls[xmb]?|ods|ndjson|jsonl?|xml|hl7|avro|orc|feather|arrow|sas7bdat|xpt|sav|"
    r"dta|rds|db|sqlite|duckdb|sql|zip|7z|rar|tar|tgz|gz|bz2|xz|zst)$",
    re.IGNORECASE,
)
_NO_RECORDS = re.compile(r"(?i)(^|/)(readme|licen[cs]e|changelog|sha256sums|metadata/)")


_HOW_TO_NAME_A_TABLE = """If each row is a prediction to make, save these lines as study.toml with your own \
columns' names, and add --study study.toml:

    [table]
    label = "readmitted"    # or, for a time to an event: days = "time" and event = "died"
    positive = "yes"        # the label's value that is the outcome
    patient = "patient_id"  # if a patient can have several rows

Dated records are a folder of tables, or in Python a dict of DataFrames by table name."""


def _one_table(names: list[str]) -> list[str]:
    """The files of the only table at the top of a folder: one file, or numbered parts. Otherwise none."""
    files = [name for name in names if TABLE_ENDING.search(name) and name.count("/") == name.lower().count(".zip/")]
    return files if len({re.sub(r"^part-.*|\d+", "", name) for name in files}) == 1 else []


def _recognise_any(names: list[str]) -> tuple[str, dict[str, list[str]]]:
    """As `_recognise`, but a table that is no part of any records has the format "table"."""
    try:
        return _recognise(names)
    except InputError:
        if files := _one_table(names):
            return "table", {"table": files}
        raise


def _recognise(names: list[str]) -> tuple[str, dict[str, list[str]]]:
    """The format, and the names of each table's files."""
    if staged.MANIFEST in names:
        return "staged", {"staged": [name for name in names if name in staged.FILES]}
    folders = folders_with(names, ["patients", "person"])
    if len(folders) > 1:
        raise InputError(f"The data holds several exports: {listed(folders)}. Name one of them, unpacked.")
    if folders:
        return _tables_in(Folder(names, folders[0]), names)
    found = (re.match(r"(|.*?/)data/.+\.parquet$", name) for name in names)
    if prefixes := sorted({each[1] for each in found if each}):
        if len(prefixes) > 1 and prefixes[0]:
            raise InputError(f"The data holds several MEDS datasets: {listed(prefixes)}. Name one of them.")
        return "meds", meds.table_files(names, prefixes[0])
    if folders := folders_with(names, _TABLES):
        return _tables_in(Folder(names, folders[0]), names)  # which names the missing table
    if resources := list(filter(fhir.ENDING.search, names)):
        return "fhir", {"resources": resources}
    raise InputError(
        "The data holds no records. Name a folder with patients.csv and conditions.csv, with OMOP's tables, "
        f"with MEDS's folder data/, or with FHIR's .json or .ndjson files.{_what_is_there(names)}"
    )


def _tables_in(folder: Folder, names: list[str]) -> tuple[str, dict[str, list[str]]]:
    def count(format: str) -> tuple[bool, int]:
        tables = _TABULAR[format].REQUIRED + _TABULAR[format].OPTIONAL
        return bool(folder.entries(tables[0])), sum(bool(folder.entries(table)) for table in tables)

    if folder.entries("patients") and folder.entries("person"):
        raise InputError("The data has both a patients table and OMOP's person table. Keep one format in a folder.")
    format = max(_TABULAR, key=count)
    reader = _TABULAR[format]
    files = {table: folder.table_files(table) for table in reader.REQUIRED + reader.OPTIONAL}
    for table in files:
        if table in reader.REQUIRED and not files[table]:
            raise InputError(
                f"The data has no {table} table. Add {table}.csv, {table}.csv.gz, {table}.parquet or a folder "
                f"{table}/ of parts.{_what_is_there(names)}"
            )
        if table in _OUTCOME_TABLES and (alike := folder.lookalikes(table)):
            raise InputError(
                f"{listed(alike)} may hold rows of the {table} table, and outcomes would be missed without them. "
                f"Put all its parts in a folder called {table}, or move the file out of the data."
            )
    return format, files


def _what_is_there(names: list[str]) -> str:
    found = _described(names)
    return f" It has {listed(found, 12)}." if found else ""


def _described(names: Iterable[str]) -> list[str]:
    """The files that look like records. Only tables near the top are named: others may bear a patient's name."""
    named, counted = [], Counter[str]()
    for name in names:
        if (ending := _RECORDS_ENDING.search(name)) and not _NO_RECORDS.search(name):
            folder, _, rest = name.partition("/")
            is_table = TABLE_ENDING.search(name) or not re.search(r"(?i)\.(\w*json\w?|xml|hl7)(\.gz)?$", name)
            if is_table and "/" not in rest and not re.search(r"[0-9a-f]{8}-[0-9a-f]{4}-", name):
                named.append(name)
            else:
                place = f" in {folder}/" if rest and re.fullmatch("[a-z_]+", folder) else ""
                counted[f"{ending[0].lower()} file(s){place}"] += 1
    return named + [f"{count:,} {kind}" for kind, count in counted.items()]


def _is_archive(name: str) -> bool:
    return name.lower().endswith(".zip")


def select_files(names: Iterable[str]) -> list[str]:
    """Those of the relative names that would be read. Any archive could hold records."""
    names = sorted(name for name in names if not is_hidden(name) and not name.endswith("/"))
    archives = list(filter(_is_archive, names))
    try:
        _, tables = _recognise_any(names)
    except InputError:
        if not archives:
            raise
        return list(filter(_RECORDS_ENDING.search, names))
    return sorted({*archives, *(name for parts in tables.values() for name in parts)})


def _find(data: Path | str) -> tuple[str, dict[str, list[File]], list[str]]:
    """The format, each table's files, and the names of all other files."""
    stored = list_files(data)
    by_name = {file.name: file for file in stored}
    archives = [file for file in stored if _is_archive(file.name)]
    if Path(data).is_file() and not archives and not fhir.ENDING.search(stored[0].name):
        return "table", {"table": stored}, []
    if archives:
        with suppress(InputError):
            # Beside a whole export, an archive that is named for no table is taken for a backup.
            _, tables = _recognise(list(by_name))
            read = {name for parts in tables.values() for name in parts}
            archives = [file for file in archives if file.name in read]
    for archive in archives:
        del by_name[archive.name]
        by_name |= {file.name: file for file in members(archive)}
    format, tables = _recognise_any(sorted(by_name))
    files = {table: [by_name.pop(name) for name in parts] for table, parts in tables.items()}
    return format, files, sorted(by_name)


def table_files(data: Path | str) -> list[File]:
    """The files of DATA, for a study with `[table]`."""
    format, tables, _ = _find(data)
    files = [file for parts in tables.values() for file in parts]
    if format != "table" and _one_table([file.name for file in files]) != [file.name for file in files]:
        raise InputError("The study has [table], but DATA holds records in several tables. Name the table's own file.")
    return files


def source_files(data: Path) -> list[Path]:
    _, files, _ = _find(data)
    paths = {Path(file.location) for parts in files.values() for file in parts}
    return sorted(data / path.relative_to(data.absolute()) for path in paths)


def fingerprint(data: Path) -> str:
    """A SHA-256 over the names and bytes of the files that would be read."""
    digest = hashlib.sha256()
    for path in sorted(source_files(data), key=Path.as_posix):
        with path.open("rb") as stream:
            digest.update(path.relative_to(data).as_posix().encode(errors="backslashreplace") + b"\0")
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def open_source(data: Path | str, study: Study, every_code: bool = False) -> Source:
    if study.table:
        raise InputError(
            "This needs dated records, and the study has [table]. 'heartline features' shows a table's inputs."
        )
    format, files, others = _find(data)
    if format == "table":
        if Path(data).is_file():
            raise InputError(
                f"DATA is one table, and the study does not say what its columns are. {_HOW_TO_NAME_A_TABLE}"
            )
        try:
            _recognise([*others, *(file.name for file in files["table"])])
        except InputError as error:
            raise InputError(f"{error} {_HOW_TO_NAME_A_TABLE}") from None
    known = [columns.table for reader in (synthea, omop, meds) for columns in reader.COLUMNS]
    for table in study.columns:
        if table.lower() not in known:
            raise InputError(f"The study has 'columns.{table}', but the tables are: {', '.join(known)}.")
    if format == "staged":
        return staged.open_staged({file.name: file for file in files["staged"]}, staging_digest(study))
    wanted = None if every_code or study.uses_unlisted_codes else Matcher(study).could_match
    questions, answers = _questions_and_answers(study)
    is_question = CodeBook(("", Concept(codes=each)) for each in questions).has
    options = Options(
        study.columns, study.is_from_other_files, wanted, is_question, frozenset(answers), study.has_old_rules
    )
    if format == "fhir":
        source = fhir.open_source(files["resources"], options)
    else:
        source = (meds if format == "meds" else _TABULAR[format]).open_source(files, options)
    source.counts += _unread(others, study)
    return source


def _unread(names: list[str], study: Study) -> Counts:
    counts, index = Counts(), Path(study.index.file or "").name
    for words in _described(name for name in names if index not in name.split("/")):
        counts.add("unread file", words)
    return counts


@cache
def _default_study() -> Study:
    return load_study()


def _questions_and_answers(study: Study) -> tuple[list[dict[str, list[str]]], list[str]]:
    """The default study's are always among them, so that a study which drops one still reads the files alike."""
    conditions = [each for one in (_default_study(), study) for each in (one.outcome, *one.conditions.values())]
    questions = {repr(each.answer_to): each.answer_to for each in conditions if any(each.answer_to.values())}
    lists = [each.codes for each in conditions] + [each.ended_by for each in conditions if isinstance(each, Condition)]
    answers = {words.lower() for codes in lists for words in codes.get(ANSWER, ())}
    return list(questions.values()), sorted(answers)


def staging_digest(study: Study) -> str:
    """Stands for the parts of a study that decide what staging leaves behind."""
    whole = {"columns", "rules_version", "index", "outcome", "measurements", "conditions"}
    inputs = study.inputs
    facts = study.uses_unlisted_codes, study.stays.classes, inputs.all_codes, inputs.exclude, inputs.min_patients
    return hashlib.sha256(f"{study.model_dump_json(include=whole)}{facts}".encode()).hexdigest()
