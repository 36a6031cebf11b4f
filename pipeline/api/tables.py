"""Studies, codes, feature tables and their analyses."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd

from heartline.pipeline.api.arguments import Data, Location, StudyKeys, as_keys, local_folder, located
from heartline.pipeline.api.feature_files import write_feature_files
from heartline.pipeline.api.progress import showing_progress
from heartline.pipeline.api.results import Analysis
from heartline.pipeline.runs.training_request import Request
from heartline.processing import study as studies
from heartline.processing.code_list import list_codes
from heartline.processing.columns import KEYS
from heartline.processing.errors import InputError
from heartline.processing.output.code_table import CODES, CodeTable
from heartline.processing.scratch import scratch_folder
from heartline.processing.step import process
from heartline.processing.study import Study
from heartline.training.code_inputs import CodeInputs
from heartline.training.rows import Rows, read_quality

SampleMethod = Literal["random", "first", "stratified"]
Engine = Literal["duckdb", "spark"] | None


def load_study(study: StudyKeys | Study = None) -> Study:
    """The default study with your changes, checked. Every function that takes a study calls this.

    >>> heartline.load_study({"horizon_days": 30}).horizon
    '30 days'
    """
    return study if isinstance(study, Study) else studies.load_study(as_keys(study))


def study_text() -> str:
    """The default study as TOML with comments, as `heartline study` prints it.

    >>> "horizon_years = 5" in heartline.study_text()
    True
    """
    return studies.default_study_text()


def codes(data: Data, *words: str, study: StudyKeys | Study = None) -> pd.DataFrame:
    """The codes in the records that have all these words, with their patients and what the study makes of each.

    >>> heartline.codes(records, "8480-6")["code"].tolist()
    ['loinc/8480-6']
    """
    settings = load_study(study)
    with showing_progress(), local_folder(data, settings) as folder:
        return list_codes(folder, settings, words)


class CodeLink(str):
    """Ties a feature table to its study, and to its inputs from every code, which are too many to be columns.

    It travels in the DataFrame's `attrs`, which pandas copies with the rows and writes to Parquet as text.
    """

    keys: pd.MultiIndex
    codes: CodeInputs
    study: Study

    def __deepcopy__(self, _: Any) -> "CodeLink":
        return self

    def __reduce__(self) -> tuple[type[str], tuple[str]]:
        return str, (str(self),)

    def rows(self, table: pd.DataFrame) -> Rows:
        positions = self.keys.get_indexer(_keys_of(table)) if set(self.keys.names) <= set(table) else np.array([-1])
        if (positions < 0).any():
            raise InputError(
                "The rows' inputs from codes are found by patient_id and index_date. Leave those as they were."
            )
        return Rows(table.set_axis(positions), self.codes)


def _keys_of(table: pd.DataFrame) -> pd.MultiIndex:
    dates = {key: pd.to_datetime(table[key]).dt.as_unit("us") for key in KEYS[1:] if key in table}
    return pd.MultiIndex.from_frame(table[["patient_id"]].astype(str).assign(**dates))


def read_table(folder: Path, study: Study) -> pd.DataFrame:
    table = pd.read_parquet(folder / "features.parquet")
    table.attrs["quality"] = read_quality(folder)
    if (folder / CODES).exists():  # a run of the first release has none
        link = table.attrs["code_inputs"] = CodeLink("see heartline.with_codes")
        link.keys, link.codes, link.study = _keys_of(table), CodeInputs(CodeTable.read(folder)), study
    return table


def link_of(table: pd.DataFrame) -> CodeLink | None:
    link = table.attrs.get("code_inputs")
    return link if isinstance(link, CodeLink) else None


def build_table(data: Data, study: Study, quiet: bool = False, **options: Any) -> pd.DataFrame:
    with showing_progress(quiet), local_folder(data, study) as records, scratch_folder() as folder:
        process(records, folder, study, for_training=False, **options)
        return read_table(folder, study)


def features(
    data: Data = None,
    *,
    study: StudyKeys | Study = None,
    sample: int | None = None,
    sample_by: SampleMethod = "random",
    engine: Engine = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """The feature table. `attrs["quality"]` says what became of every record, and its warnings are printed.

    >>> rows = heartline.features(records, study={"horizon_years": 3}, quiet=True)
    >>> list(rows.columns[:8])
    ['patient_id', 'index_date', 'split', 'label', 'weight', 'days', 'event', 'age']
    """
    request = Request.of(None, load_study(study), sample, sample_by, engine)
    table = build_table(data, request.study, quiet, sample=request.sample, engine=request.engine)
    tell(table.attrs["quality"]["warnings"], quiet)
    return table


def tell(notes: Sequence[str], quiet: bool) -> None:
    for note in () if quiet else notes:
        print(f"Note: {note}")


def with_codes(rows: pd.DataFrame, *patterns: str) -> pd.DataFrame:
    """Rows of a feature table, with a column for each input from a code whose name matches a pattern.

    >>> rows = heartline.features(records, quiet=True)
    >>> heartline.with_codes(rows, "loinc/8480-6:m*_365d").columns[-3:].tolist()
    ['loinc/8480-6:mean_365d', 'loinc/8480-6:min_365d', 'loinc/8480-6:max_365d']
    """
    if not (link := link_of(rows)):
        raise InputError("These rows have lost the link to their inputs from codes. Take them from `features` again.")
    names = [f"{term.code}:{summary}" for term in link.codes.vocabulary for summary in link.codes.summaries]
    wanted = [name for name in names if any(fnmatchcase(name, pattern) for pattern in patterns)]
    table = link.rows(rows).with_codes(wanted).set_axis(rows.index)
    table.attrs = rows.attrs
    return table


def write_features(
    data: Data,
    out: Location | None = None,
    *,
    study: StudyKeys | Study = None,
    format: Literal["parquet", "csv", "meds"] = "parquet",
    sample: int | None = None,
    sample_by: SampleMethod = "random",
    engine: Engine = None,
    feature_group: str | None = None,
    stack: str | None = None,
) -> dict[str, Any]:
    """Write the tables to a folder, an s3:// prefix or a feature group, as `heartline features` does.

    >>> heartline.write_features(records, "dataset", format="meds")["source"]
    'synthea'
    """
    if format not in ("parquet", "csv", "meds"):
        raise InputError(f"There is no format {format}. Choose parquet, csv or meds.")
    with ExitStack() as opened:
        request = Request.of(opened.enter_context(located(data)), load_study(study), sample, sample_by, engine)
        return write_feature_files(
            *(request.data, str(out) if out else None, request.study, format, request.sample, request.engine),
            feature_group=feature_group,
            stack=stack,
        )[0]


def analyze(table: pd.DataFrame | Location, label: str, *, group: str | None = None) -> Analysis:
    """Summarise a labelled table, and look for target leakage, as `heartline analyze` does.

    >>> rows = heartline.features(records, quiet=True)
    >>> heartline.analyze(rows.assign(hint=rows["label"]), "label").leaks
    ['hint']
    """
    from heartline.processing.analysis.analyze import analyze as analyses
    from heartline.processing.readers.delimited import read_table as read_any

    if isinstance(table, Mapping):
        raise InputError("`analyze` takes one table: a DataFrame, or a CSV or Parquet file.")
    with showing_progress():
        return Analysis(analyses(table if isinstance(table, pd.DataFrame) else read_any(Path(table)), label, group))
