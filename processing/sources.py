"""Opening the folder, archive or table that the user names as DATA, with the reader for its format."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from heartline.common.errors import InputError
from heartline.processing.engine.counts import Counts
from heartline.processing.readers import staged
from heartline.processing.readers.codings import ANSWER
from heartline.processing.readers.columns import Options
from heartline.processing.readers.files import File, is_hidden, list_files, members
from heartline.processing.readers.recognition import (
    HOW_TO_VIEW,
    ONE_TABLE,
    RECORDS_ENDING,
    STAGED,
    describe_files,
    only_table,
    recognise,
    recognise_records,
)
from heartline.processing.readers.source import Source, known_formats
from heartline.processing.records.codes import CodeBook, Matcher
from heartline.processing.study import Study
from heartline.processing.study.files import default_study
from heartline.processing.study.sections import Concept, Condition
from heartline.processing.views.raw_files import could_hold
from heartline.processing.views.roles import STAGED_VIEWS, tables_to_fetch

_HOW_TO_NAME_A_TABLE = """If each row is a prediction to make, save these lines as study.toml with your own \
columns' names, and add --study study.toml:

    [table]
    label = "readmitted"    # or, for a time to an event: days = "time" and event = "died"
    positive = "yes"        # the label's value that is the outcome
    negative = "no"         # and those that are none, if it has more than two
    patient = "patient_id"  # if a patient can have several rows

Dated records are a folder of tables, or in Python a dict of DataFrames by table name."""


def _is_archive(name: str) -> bool:
    return name.lower().endswith(".zip")


def _is_whole_export(name: str) -> bool:
    """Whether one file holds records by itself, as a FHIR bundle does."""
    return any(each.find_files and each.find_files([name]) for each in known_formats().values())


@dataclass(frozen=True)
class DataFiles:
    """The name of the data's format, each table's files, and the names of all other files."""

    format: str
    tables: dict[str, list[File]]
    others: list[str]


Data = Path | str | DataFiles


def select_files(names: Iterable[str], study: Study | None = None) -> list[str]:
    """Which of a folder's files would be read, judged by their relative names. Archives are always included."""
    names = sorted(name for name in names if not is_hidden(name) and not name.endswith("/"))
    if study and study.views and STAGED_VIEWS in names:
        return names
    if study and study.views:
        wanted = could_hold(names, tables_to_fetch(study))
        with suppress(InputError):  # the views may give only the index, or the scores
            wanted += select_files(names)
        return sorted(set(wanted))
    archives = list(filter(_is_archive, names))
    try:
        _, tables = recognise(names)
    except InputError:
        if not archives:
            raise
        return list(filter(RECORDS_ENDING.search, names))
    return sorted({*archives, *(name for parts in tables.values() for name in parts)})


def find_files(data: Data) -> DataFiles:
    if isinstance(data, DataFiles):
        return data
    stored = list_files(data)
    by_name = {file.name: file for file in stored}
    archives = [file for file in stored if _is_archive(file.name)]
    if Path(data).is_file() and not archives and not _is_whole_export(stored[0].name):
        return DataFiles(ONE_TABLE, {ONE_TABLE: stored}, [])
    if archives:
        with suppress(InputError):
            # Beside a whole export, an archive that is named for no table is taken for a backup.
            _, tables = recognise_records(list(by_name))
            read = {name for parts in tables.values() for name in parts}
            archives = [file for file in archives if file.name in read]
    for archive in archives:
        del by_name[archive.name]
        by_name |= {file.name: file for file in members(archive)}
    format, tables = recognise(sorted(by_name))
    files = {table: [by_name.pop(name) for name in parts] for table, parts in tables.items()}
    return DataFiles(format, files, sorted(by_name))


def table_files(data: Data) -> list[File]:
    """The files of DATA, for a study with `[table]`."""
    found = find_files(data)
    files = [file for parts in found.tables.values() for file in parts]
    if found.format != ONE_TABLE and only_table([file.name for file in files]) != [file.name for file in files]:
        raise InputError("The study has [table], but DATA holds records in several tables. Name the table's own file.")
    return files


def source_files(data: Path, study: Study) -> list[Path]:
    """The local files that would be read."""
    if study.views:
        stored = {file.name: file for file in list_files(data)}
        files = [stored[name] for name in select_files(stored, study)]
    else:
        files = [file for parts in find_files(data).tables.values() for file in parts]
    return sorted(data / path.relative_to(data.absolute()) for path in {Path(file.location) for file in files})


def fingerprint(data: Path, study: Study) -> str:
    """A SHA-256 over the names and bytes of the files that would be read."""
    digest = hashlib.sha256()
    for path in sorted(source_files(data, study), key=Path.as_posix):
        with path.open("rb") as stream:
            digest.update(path.relative_to(data).as_posix().encode(errors="backslashreplace") + b"\0")
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def open_source(data: Data, study: Study, every_code: bool = False) -> Source:
    """The plan for reading the records in DATA. With `every_code`, rows that the study cannot use are read too."""
    if study.table:
        raise InputError(
            "This needs dated records, and the study has [table]. 'heartline features' shows a table's inputs."
        )
    found = find_files(data)
    format, files, others = found.format, found.tables, found.others
    if format == ONE_TABLE:
        if isinstance(data, DataFiles) or Path(data).is_file():
            raise InputError(
                f"DATA is one table, and the study does not say what its columns are. {_HOW_TO_NAME_A_TABLE} "
                f"{HOW_TO_VIEW}"
            )
        try:
            recognise_records([*others, *(file.name for file in files[ONE_TABLE])])
        except InputError as error:
            raise InputError(f"{error} {_HOW_TO_NAME_A_TABLE}") from None
    known = sorted({table for each in known_formats().values() for table in each.tables})
    for table in study.columns:
        if table.lower() not in (*known, "scores"):
            raise InputError(f"The study has 'columns.{table}', but the tables are: {', '.join(known)}.")
    if format == STAGED:
        return staged.open_staged({file.name: file for file in files[STAGED]}, staging_digest(study))
    wanted = None if every_code or study.uses_unlisted_codes else Matcher(study).could_match
    questions, answers = _questions_and_answers(study)
    is_question = CodeBook(("", Concept(codes=each)) for each in questions).has
    options = Options(
        columns=study.columns,
        accepts_usual_names=study.is_from_other_files,
        wanted=wanted,
        is_question=is_question,
        answers=frozenset(answers),
        has_old_rules=study.has_old_rules,
    )
    source = known_formats()[format].open(files, options)
    source.counts += _unread(others, study)
    return source


def _unread(names: list[str], study: Study) -> Counts:
    """Counts of the files that look like records but belong to no table. The study's index file is expected."""
    counts, index = Counts(), Path(study.index.file or "").name
    for words in describe_files(name for name in names if index not in name.split("/")):
        counts.add("unread file", words)
    return counts


def _questions_and_answers(study: Study) -> tuple[list[dict[str, list[str]]], list[str]]:
    """The codes of questions, such as smoking status, and the answers in words that readers may keep.

    The default study's are always included, so that a study which drops a condition still reads the files alike.
    """
    conditions = [each for one in (default_study(), study) for each in (one.outcome, *one.conditions.values())]
    questions = {repr(each.answer_to): each.answer_to for each in conditions if any(each.answer_to.values())}
    lists = [each.codes for each in conditions] + [each.ended_by for each in conditions if isinstance(each, Condition)]
    answers = {words.lower() for codes in lists for words in codes.get(ANSWER, ())}
    return list(questions.values()), sorted(answers)


def staging_digest(study: Study) -> str:
    """A SHA-256 of the parts of a study that decide which records staging keeps."""
    whole = {"columns", "rules_version", "index", "outcome", "measurements", "conditions"}
    inputs = study.inputs
    facts = study.uses_unlisted_codes, study.stays.classes, inputs.all_codes, inputs.exclude, inputs.min_patients
    scores = study.has_row_sql, sorted(study.comorbidities)
    return hashlib.sha256(f"{study.model_dump_json(include=whole)}{facts}{scores}".encode()).hexdigest()
