"""Training on a feature table in memory, with no pipeline."""

import pandas as pd

from heartline.common.errors import InputError
from heartline.pipeline.api.arguments import StudyKeys, load_study
from heartline.pipeline.api.feature_rows import required_link, training_rows
from heartline.pipeline.api.models import Model
from heartline.pipeline.api.progress import showing_progress
from heartline.processing.study import Study
from heartline.training import train
from heartline.training.evaluation import cross_validation

_TRAINING_TABLES = ("training", "validation", "gate")


def fit(rows: pd.DataFrame, study: StudyKeys | Study = None) -> Model:
    """Train on all these rows of a feature table, as the pipeline's Train step does. Nothing is tested or registered.

    The question is that of the study which made the rows, so `study` need only have settings for training.

    Args:
        rows: From `heartline.features`, or some of those rows.
        study: A file or a dict with the settings. By default, those of the rows' own study.

    >>> rows = heartline.features(records, quiet=True)
    >>> heartline.fit(rows, {"training": {"model": "linear"}})
    <Model: heart failure within 5 years>
    """
    with showing_progress():
        model = train.fit(training_rows(rows), _study_for(rows, study))
    if quality := rows.attrs.get("quality"):
        model = train.with_facts(model, quality)
    return Model(model)


def cross_validate(rows: pd.DataFrame, study: StudyKeys | Study = None, folds: int = 5) -> pd.DataFrame:
    """The rows that have a label, each with its `risk` from a model that never saw its patient.

    The estimators of the study's `[comparators]` are fitted on the same folds, and each gives a column.

    Args:
        rows: From `heartline.features`, or some of those rows.
        study: A file or a dict with settings for training and validation. By default, the rows' own study.
        folds: How many times training is repeated, each time without other patients.

    >>> rows = heartline.features(records, quiet=True)
    >>> len(heartline.cross_validate(rows, {"training": {"model": "linear"}}, folds=2)) == int(rows["label"].count())
    True
    """
    prepared = training_rows(rows)
    if prepared.table.index.has_duplicates:
        raise InputError("Some rows are there twice, and would count twice. Keep one of each.")
    with showing_progress():
        predicted = cross_validation.cross_validate(prepared, _study_for(rows, study), folds).predictions
    return predicted.set_axis(rows.index[prepared.table.index.get_indexer(predicted.index)])


def _study_for(rows: pd.DataFrame, study: StudyKeys | Study) -> Study:
    """The study that made the rows, with the given settings for training. Another question is refused."""
    given, of_rows = load_study(study), required_link(rows).study
    asked, made = given.for_processing().model_dump(), of_rows.for_processing().model_dump()
    if asked not in (made, load_study().for_processing().model_dump()):
        key = next(key for key in asked if asked[key] != made[key])
        raise InputError(f"The rows were made with another `{key}`. Make them again with this study.")
    if study is None:
        return of_rows
    comparators = of_rows.comparators | {name: each for name, each in given.comparators.items() if each.estimator}
    return of_rows.model_copy(
        update={key: getattr(given, key) for key in _TRAINING_TABLES} | {"comparators": comparators}
    )
