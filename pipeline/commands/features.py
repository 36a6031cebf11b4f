"""`heartline features` and `heartline study`."""

import gc
import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from heartline.pipeline.commands.options import (
    DataArgument,
    Engine,
    EngineOption,
    SampleMethod,
    SampleMethodOption,
    SampleOption,
    StudyOption,
)
from heartline.processing.errors import InputError

app = typer.Typer()


class TableFormat(StrEnum):
    parquet = "parquet"
    csv = "csv"
    meds = "meds"


@app.command()
def features(
    data: DataArgument,
    out: Annotated[str | None, typer.Option(metavar="DIR", help="A folder or an s3:// prefix for the results.")] = None,
    study: StudyOption = None,
    format: Annotated[
        TableFormat, typer.Option("--format", help="Tables, or a MEDS dataset of events and labels.")
    ] = TableFormat.parquet,
    sample: SampleOption = None,
    sample_by: SampleMethodOption = SampleMethod.random,
    engine: EngineOption = Engine.duckdb,
    feature_group: Annotated[
        str | None, typer.Option(metavar="NAME", help="Put the rows in this group of SageMaker's Feature Store.")
    ] = None,
    stack: Annotated[
        str | None, typer.Option(metavar="NAME", help="The stack that a new feature group uses. Default: heartline.")
    ] = None,
) -> None:
    """Build the feature table alone, with no pipeline.

    Example: heartline features exports/2021 --out features
    """
    gc.set_threshold(100_000)  # collecting while the libraries load finds nothing, and takes 3% of the command's time
    from heartline.pipeline.api.feature_files import write_feature_files
    from heartline.pipeline.api.progress import showing_progress
    from heartline.processing.sampling import Sample
    from heartline.processing.study import load_study

    settings = load_study(study)
    chosen = Sample(sample, sample_by.value) if sample else None
    with showing_progress():
        quality, ingested = write_feature_files(
            data, out, settings, format.value, chosen, engine.value, feature_group=feature_group, stack=stack
        )
    _summarise(quality, settings.days_in_horizon)
    gc.freeze()  # nor is there any point in collecting on the way out
    tables = "a MEDS dataset" if format is TableFormat.meds else f"features.{format.value}, the inputs from every code"
    if out is not None:
        print(f"Wrote {tables} and quality.json to {out}")
    if feature_group:
        print(f"Put {ingested:,} rows in the feature group {feature_group}")


def _summarise(quality: dict[str, Any], horizon_days: float) -> None:
    from heartline.processing.features.flow import check_enough_outcomes

    result = quality["result"]
    sample = f", from a sample of {quality['sample']['size']:,}" if quality["sample"] else ""
    print(
        f"{result['rows']:,} rows of {result['patients']:,} patients, {result['outcome_patients']:,} of whom have the "
        f"outcome{sample}."
    )
    for warning in quality["warnings"]:
        print(f"Note: {warning}", file=sys.stderr)
    try:
        check_enough_outcomes(quality, horizon_days)
    except InputError as error:
        print(f"Note: 'heartline run' would stop here. {error}", file=sys.stderr)


@app.command()
def study() -> None:
    """Print the default study, with comments, to start your own from.

    Example: heartline study > study.toml
    """
    from heartline.processing.study import default_study_text

    print(default_study_text(), end="")
