"""Checking and converting the API's arguments: records, studies, dates and samples, in each form that callers use."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import date, datetime
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Union

from heartline.common.errors import InputError
from heartline.common.scratch import scratch_folder
from heartline.pipeline.api.options import check_options
from heartline.pipeline.runs.variant import SAMPLE_METHODS
from heartline.pipeline.storage.addresses import refuse_address
from heartline.pipeline.storage.locations import data_location, local_data
from heartline.processing import study as studies
from heartline.processing.sampling import Sample
from heartline.processing.study import Study, stored_study

if TYPE_CHECKING:
    import pandas as pd

    from heartline.training.model import RiskModel

SAMPLE_DATA = Path(__file__).parents[1] / "sample"
Location = str | PathLike[str]
Data = Union[Location, "pd.DataFrame", Mapping[str, "pd.DataFrame"], None]
SampleMethod = Literal["random", "first", "stratified"]
Engine = Literal["duckdb", "spark"] | None
StudyKeys = Location | Mapping[str, Any] | None
Day = date | str | None
Ids = str | Iterable[str]


def as_keys(study: StudyKeys) -> Path | Mapping[str, Any] | None:
    if not isinstance(study, str | PathLike | Mapping | None):
        raise InputError(f"A study is a TOML file's path or a dict of its keys, not a {type(study).__name__}.")
    refuse_address(study, "study file")
    return Path(study) if isinstance(study, str | PathLike) else study


def load_study(study: StudyKeys | Study = None) -> Study:
    """The default study with your changes, checked. Every function that takes a study calls this.

    Args:
        study: A TOML file, or a dict of its keys. None is the default study.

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


def study_of(model: "RiskModel", study: StudyKeys, data_end: Day = None, accept: Ids = ()) -> Study:
    """The model's own study, with the caller's settings for how to read other records."""
    return stored_study(model.study, as_keys(study), as_day(data_end)).accepting(as_ids(accept))


def as_ids(accept: Ids) -> tuple[str, ...]:
    ids = (accept,) if isinstance(accept, str) else tuple(accept)
    if not all(isinstance(each, str) and each.strip() for each in ids):
        raise InputError("An alarm is accepted by its id, such as feed-gap:condition:2016-01.")
    return ids


def as_trained(model: "RiskModel") -> dict[str, Any]:
    """The arguments with which the Process step gives other records the inputs that this model was trained on."""
    return {"vocabulary": model.record.vocabulary, "profile": model.record.profile}


def as_sample(size: int | None, method: str) -> Sample | None:
    check_options({"--sample-by needs --sample N.": size is None and method != "random"})
    if size is None:
        return None
    if size < 1 or method not in SAMPLE_METHODS:
        raise InputError(f"A sample is 1 patient or more, taken by one of: {', '.join(SAMPLE_METHODS)}.")
    return Sample(size, method)


def as_day(day: Day) -> date | None:
    if isinstance(day, datetime):
        return day.date()
    try:
        return day if isinstance(day, date | None) else date.fromisoformat(day)
    except (TypeError, ValueError):
        raise InputError(f"{day!r} is no date. Write it like 2021-12-09.") from None


@contextmanager
def located(data: Data) -> Iterator[str]:
    """Yield the records' path or address. DataFrames are first written to a private, temporary folder."""
    if isinstance(data, str | PathLike | None):
        yield data_location(fspath(SAMPLE_DATA if data is None else data))
        return
    import pandas as pd  # slow to import, and a build from files needs none

    if not isinstance(data, Mapping | pd.DataFrame):
        raise InputError(
            f"Records are a folder, a URL, or a dict of DataFrames by table name, not a {type(data).__name__}. One "
            "table is a file or a DataFrame."
        )
    with scratch_folder() as folder:
        if isinstance(data, pd.DataFrame):
            _for_parquet(data, "DataFrame").to_parquet(folder / "DataFrame.parquet", index=False)
            yield str(folder / "DataFrame.parquet")
            return
        for name, table in data.items():
            if not (isinstance(table, pd.DataFrame) and re.fullmatch(r"[A-Za-z]\w*", str(name))):
                raise InputError(f"The records' entry {name!r} must be a DataFrame under a table's name.")
            _for_parquet(table, name).to_parquet(folder / f"{name}.parquet", index=False)
        yield str(folder)


def _for_parquet(table: "pd.DataFrame", name: str) -> "pd.DataFrame":
    table = table.reset_index(drop=not any(table.index.names), allow_duplicates=True).rename(columns=str)
    if repeated := list(table.columns[table.columns.duplicated()]):
        raise InputError(f"The table {name} has two columns called {repeated[0]}. Remove or rename one.")
    # Parquet wants one type in a column, and a column of values often has both numbers and words.
    return table.astype({column: "string" for column in table if table[column].dtype in (object, "category")})


@contextmanager
def local_folder(data: Data, study: Study) -> Iterator[Path]:
    with located(data) as location, local_data(location, study) as folder:
        yield folder
