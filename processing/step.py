"""The entrance to processing. It forks once, by whether DATA is dated records or one table, and shares all else."""

import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from heartline.common.errors import InputError
from heartline.common.files import whole_files
from heartline.common.findings import as_json, settled
from heartline.processing import records_step
from heartline.processing.features.vocabulary import Term
from heartline.processing.jobs import Builder, Job, ScoringRows
from heartline.processing.sampling import Sample
from heartline.processing.study import Study
from heartline.processing.viewing import viewed


def _builder(study: Study) -> Builder:
    if not study.table:
        return records_step
    from heartline.processing.table import step  # pandas is slow to import

    return step


def process(
    data: Path | str,
    out: Path,
    study: Study,
    *,
    sample: Sample | None = None,
    engine: str | None = None,
    vocabulary: list[Term] | None = None,
    profile: dict[str, Any] | None = None,
    as_meds: bool = False,
    for_training: bool = True,
) -> dict[str, Any]:
    """Write the feature tables, or with `as_meds` a MEDS dataset, and `quality.json`. Gives the latter's content.

    Without an `engine`, Spark is used only if the study has a PySpark step. With Spark, `data` may be a URI. The
    `vocabulary` and the `profile` are a trained model's: without them, they are made from these records.
    """
    engine = check_engine(engine, study)
    with whole_files(out) as draft, viewed(data, study, profile) as views:
        job = Job(views.data, views.study, vocabulary, profile, sample, engine, as_meds)
        quality, findings = _builder(study).write_features(job, draft)
        quality = views.added_to(quality) | as_json(settled([*views.findings, *findings], study.accept))
        if for_training:
            check_trainable(quality, study)
        (draft / "quality.json").write_text(json.dumps(quality, indent=2) + "\n", encoding="utf-8")
    return quality


def check_trainable(quality: dict[str, Any], study: Study) -> None:
    """Refuse a feature table that does not reach the horizon, or in which too few have the outcome."""
    _builder(study).check_trainable(quality, study)


def scoring_rows(
    data: Path,
    study: Study,
    as_of: date | None = None,
    vocabulary: list[Term] | None = None,
    profile: dict[str, Any] | None = None,
    trained_on_labels: bool = False,
    watched: Mapping[str, str] | None = None,
) -> ScoringRows:
    """Each patient's inputs on `as_of`, by default the data's end, or the reason why they have none.

    With a model's `vocabulary` and `profile`, a patient's inputs on a given day depend on no other patient's records.
    The feeds of each kind of record are checked, and those of the `watched` inputs, which are given with their titles.
    """
    engine = check_engine(None, study)
    for_scoring: dict[str, Any] = {"as_of": as_of, "trained_on_labels": trained_on_labels, "watched": watched or {}}
    with viewed(data, study, profile, is_scoring=True) as views:
        job = Job(views.data, views.study, vocabulary, profile, engine=engine, **for_scoring)
        built = _builder(study).scoring_rows(job)
    return replace(built, quality=views.added_to(built.quality), findings=[*built.findings, *views.findings])


def stage(data: Path, out: Path, study: Study) -> None:
    """Write files from which Process builds the same table and counts as from `data`."""
    with whole_files(out) as draft, viewed(data, study) as views:
        _builder(study).stage(views.data, draft, views.study)
        views.stage(draft)


def check_engine(engine: str | None, study: Study) -> str:
    """The engine to use, if it can run the study's steps."""
    if engine not in (None, "duckdb", "spark"):
        raise InputError(f"There is no engine {engine}. Choose duckdb or spark.")
    if study.table and engine == "spark":
        raise InputError("One table is read on one machine. Leave out --engine spark.")
    spark_steps = [step.name for step in study.steps if step.pyspark]
    if spark_steps and engine == "duckdb":
        raise InputError(f"The step '{spark_steps[0]}' is a PySpark function. Add --engine spark.")
    return engine or ("spark" if spark_steps else "duckdb")
