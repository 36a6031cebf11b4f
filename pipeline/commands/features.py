"""The commands `heartline features`, which builds the feature table, and `heartline study`, which prints a study."""

import sys
from enum import StrEnum
from typing import Annotated, Any

import typer

from heartline.common.findings import findings_in
from heartline.pipeline.api.progress import finding_lines
from heartline.pipeline.commands.options import (
    DataArgument,
    Engine,
    EngineOption,
    SampleMethod,
    SampleMethodOption,
    SampleOption,
    StudyOption,
)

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
    model: Annotated[
        str | None,
        typer.Option("--model", metavar="MODEL", help="Write whole rows for this model: a column for each input."),
    ] = None,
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
    from heartline.pipeline.api.arguments import load_study
    from heartline.pipeline.api.feature_files import build_findings, write_features

    trained = None
    if model:
        from heartline.pipeline.api.models import load_model

        trained = load_model(model)
    quality = write_features(
        data,
        out,
        study=study,
        model=trained,
        format=format.value,
        sample=sample,
        sample_by=sample_by.value,
        engine=engine.value,
        feature_group=feature_group,
        stack=stack,
    )
    _summarise(quality)
    for label, words in finding_lines(findings_in(quality) if trained else build_findings(quality, load_study(study))):
        print(label + words, file=sys.stderr)
    tables = "a MEDS dataset" if format is TableFormat.meds else f"features.{format.value}, the inputs from every code"
    if out is not None:
        print(f"Wrote {tables} and quality.json to {out}")
    if feature_group:
        print(f"Put {quality['feature_group_rows']:,} rows in the feature group {feature_group}")
    if quality["alarms"]:
        raise typer.Exit(1)


def _summarise(quality: dict[str, Any]) -> None:
    result = quality["result"]
    sample = f", from a sample of {quality['sample']['size']:,}" if quality["sample"] else ""
    print(
        f"{result['rows']:,} rows of {result['patients']:,} patients, {result['outcome_patients']:,} of whom have the "
        f"outcome{sample}."
    )


@app.command()
def study() -> None:
    """Print the default study, with comments, to start your own from.

    Example: heartline study > study.toml
    """
    from heartline.pipeline.api.arguments import study_text

    print(study_text(), end="")
