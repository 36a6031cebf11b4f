"""The codes in some records, and their feature table as a DataFrame."""

from fnmatch import fnmatchcase

import pandas as pd

from heartline.common.errors import InputError
from heartline.pipeline.api.arguments import Data, Engine, SampleMethod, StudyKeys, as_sample, load_study, local_folder
from heartline.pipeline.api.feature_files import build_findings
from heartline.pipeline.api.feature_rows import build_rows, keys_of, required_link
from heartline.pipeline.api.progress import print_findings, print_notes, showing_progress
from heartline.processing.code_list import list_codes
from heartline.processing.columns import KEYS, is_input
from heartline.processing.study import Study
from heartline.processing.viewing import viewed


def codes(data: Data, *words: str, study: StudyKeys | Study = None) -> pd.DataFrame:
    """The codes in the records that have all these words, with their patients and what the study makes of each.

    Args:
        data: A folder of records, an s3:// prefix, a database's URL or a dict of DataFrames by table name.
        *words: Words that a code or its description must have.
        study: A TOML file, or a dict of its keys. None is the default study.

    >>> heartline.codes(records, "8480-6")["code"].tolist()
    ['loinc/8480-6']
    """
    settings = load_study(study)
    with showing_progress(), local_folder(data, settings) as folder, viewed(folder, settings, is_scoring=True) as views:
        return list_codes(views.data, views.study, words)


def features(
    data: Data = None,
    *,
    study: StudyKeys | Study = None,
    sample: int | None = None,
    sample_by: SampleMethod = "random",
    engine: Engine = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """The feature table. `attrs["quality"]` says what became of every record, and its findings are printed.

    Args:
        data: A folder of records, an s3:// prefix, a database's URL or a dict of DataFrames by table name. With
            `[table]`, one file or DataFrame. None is the bundled sample.
        study: A TOML file, or a dict of its keys. None is the default study.
        sample: Take only so many patients.
        sample_by: How to choose them: "random", "first" or "stratified".
        engine: "duckdb" or "spark". By default Spark is used only for a PySpark step.
        quiet: Print no progress and no notes.

    >>> rows = heartline.features(records, study={"horizon_years": 3}, quiet=True)
    >>> list(rows.columns[:8])
    ['patient_id', 'index_date', 'split', 'label', 'weight', 'days', 'event', 'age']
    """
    settings = load_study(study)
    table = build_rows(data, settings, quiet, sample=as_sample(sample, sample_by), engine=engine)
    print_findings(build_findings(table.attrs["quality"], settings), quiet)
    return table


def with_codes(rows: pd.DataFrame, *patterns: str) -> pd.DataFrame:
    """Rows of a feature table, with a column for each input from a code whose name matches a pattern.

    Args:
        rows: Rows from `features`.
        *patterns: Names of inputs, in which * stands for anything.

    >>> rows = heartline.features(records, quiet=True)
    >>> heartline.with_codes(rows, "loinc/8480-6:m*_365d").columns[-3:].tolist()
    ['loinc/8480-6:mean_365d', 'loinc/8480-6:min_365d', 'loinc/8480-6:max_365d']
    """
    link = required_link(rows)
    names = link.codes.names if link.codes else []
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            example = f" Their names are like {names[0]}." if names else ""
            raise InputError(f"No input from a code matches {pattern}.{example}")
    wanted = [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
    table = link.rows(rows).with_codes(wanted).set_axis(rows.index)
    table.attrs = rows.attrs
    return table


def with_columns(rows: pd.DataFrame, columns: pd.DataFrame, *, quiet: bool = False) -> pd.DataFrame:
    """Rows of a feature table with inputs of your own, which `fit`, `cross_validate` and `predict` then use.

    Each value must have been known on its row's index date: nothing here can check that. A row that has no match gets
    missing values.

    Args:
        rows: Rows from `features`.
        columns: `patient_id`, perhaps `index_date`, `index_time` or `table_row`, and the new inputs.
        quiet: Do not print how many rows have no match.

    >>> rows = heartline.features(records, quiet=True)
    >>> distances = rows[["patient_id"]].drop_duplicates().assign(km_to_clinic=12.5)
    >>> heartline.with_columns(rows, distances).columns[-1]
    'km_to_clinic'
    """
    required_link(rows)
    if not isinstance(columns, pd.DataFrame) or "patient_id" not in columns:
        raise InputError("Your columns must be a DataFrame with a column patient_id.")
    keys = [key for key in KEYS if key in columns and key in rows]
    added = columns.drop(columns=keys)
    for name in added.columns:
        if not isinstance(name, str) or name in rows or not is_input(name):
            raise InputError(f"An input of your own cannot be called {name}. Rename it, or leave it out.")
    own_keys, row_keys = keys_of(columns[keys]), keys_of(rows[keys])
    if own_keys.has_duplicates:
        raise InputError(f"Your columns have several rows for one {' and '.join(keys)}. Keep one of them.")
    unmatched = int((~row_keys.isin(own_keys)).sum())
    if unmatched == len(rows):
        raise InputError(f"None of your columns' rows has the {' and '.join(keys)} of a row of the table.")
    if unmatched:
        print_notes(
            [f"{unmatched:,} of {len(rows):,} rows have no match in your columns, and get missing values."], quiet
        )
    table = pd.concat([rows, added.set_axis(own_keys).reindex(row_keys).set_axis(rows.index)], axis=1)
    table.attrs = rows.attrs
    return table
