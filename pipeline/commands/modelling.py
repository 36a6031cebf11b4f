"""Commands that judge a trained model, and the analyses of a table."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from heartline.pipeline.commands.options import AwsOption, DataArgument, StackOption
from heartline.pipeline.commands.trained import DataEnd, ModelArgument, ReadingStudy, open_model
from heartline.processing.errors import InputError
from heartline.processing.output.files import check_replaceable, whole_file, whole_files

if TYPE_CHECKING:
    from heartline.processing.study import Study
    from heartline.training.model import RiskModel

app = typer.Typer()

OutFolder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder for the results.")]
FirstDate = Annotated[
    datetime | None,
    typer.Option("--from", formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Use only index dates from this day on."),
]
LastDate = Annotated[
    datetime | None,
    typer.Option("--to", formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="Use only index dates up to this day."),
]


@contextmanager
def _features_for(model: "RiskModel", data: str, study: "Study") -> Iterator[tuple[Path, Path, dict[str, Any]]]:
    """The records, a temporary folder of their feature tables, and quality.json's content."""
    from heartline.pipeline.api.progress import showing_progress
    from heartline.pipeline.storage.locations import local_data
    from heartline.processing.scratch import scratch_folder
    from heartline.processing.step import process

    with showing_progress(), local_data(data, study) as records, scratch_folder() as features:
        yield (
            records,
            features,
            process(records, features, study, vocabulary=model.record.vocabulary, for_training=False),
        )


@app.command(short_help="Test a trained model on other records.")
def evaluate(
    model: ModelArgument,
    data: DataArgument,
    out: OutFolder,
    study: ReadingStudy = None,
    data_end: DataEnd = None,
    first: FirstDate = None,
    last: LastDate = None,
    aws: AwsOption = False,
    stack: StackOption = None,
) -> None:
    """Test a trained model on all labelled rows of other records, and report how far its inputs have drifted.

    Example: heartline evaluate results/model.tar.gz other-hospital/ --out validation
    """
    from heartline.pipeline.commands.screens import print_labelled
    from heartline.processing.sources import fingerprint, source_files
    from heartline.training.evaluation.evaluate import validate
    from heartline.training.report import verdict

    check_replaceable(out, ["evaluation.json", "quality.json", "predictions.parquet", "report.html"], "evaluate")
    loaded, applied = open_model(model, study, data_end, aws, stack)
    start, end = (day.date() if day else None for day in (first, last))
    with (
        _features_for(loaded, data, applied) as (records, features, quality),
        whole_files(out, "evaluate", source_files(records)) as draft,
    ):
        evaluation = validate(loaded, features, draft, data_fingerprint=fingerprint(records), first=start, last=end)

    counts, metrics = evaluation["evaluated"], evaluation["binary_classification_metrics"]
    print(
        f"{counts['rows']:,} rows of {counts['patients']:,} patients, {counts['positive_patients']:,} with the outcome"
    )
    for title, name in verdict.HEADLINE_METRICS:
        print(f"  {title:<22}{verdict.estimate(metrics[name])}")
    print_labelled("", verdict.comparison(metrics["auc_over_baseline"]))
    for each in evaluation["comparators"]:
        print_labelled("", verdict.comparison(each["model_lead"], f"the score {each['name']}"))
    for reason in evaluation["gate"]["refusals"]:
        print(f"Outside the gate's limits: {reason}")
    for caution in (*verdict.cautions(evaluation, quality, None), *quality["warnings"]):
        print_labelled("Note: ", caution)
    print(f"Report: {out / 'report.html'}")


@app.command(short_help="Fit a trained model's level to another site's records.")
def recalibrate(
    model: ModelArgument,
    data: DataArgument,
    out: Annotated[Path, typer.Option("--out", metavar="FILE", help="A .tar.gz file for the new model.")],
    study: ReadingStudy = None,
    data_end: DataEnd = None,
    aws: AwsOption = False,
    stack: StackOption = None,
) -> None:
    """Make a model whose risks are right on average for other records. What each input does stays as it was learnt.

    Example: heartline recalibrate results/model.tar.gz other-hospital/ --out other.tar.gz
    """
    from heartline.pipeline.commands.screens import print_labelled
    from heartline.training import recalibrate as recalibration
    from heartline.training.report import verdict
    from heartline.training.rows import read_features

    if not out.name.endswith(".tar.gz"):
        raise InputError(f"Cannot write a model to {out}. Name a file that ends in .tar.gz.")
    inputs = [Path(model), Path(model, "model.tar.gz")]
    check_replaceable(out.parent, [out.name], "recalibrate", inputs)
    loaded, applied = open_model(model, study, data_end, aws, stack)
    with _features_for(loaded, data, applied) as (_, features, quality):
        rows = read_features(features)
        moved = recalibration.recalibrate(loaded, rows, quality["deaths"])
    with whole_file(out, "recalibrate", inputs) as draft:
        moved.pack(draft)

    counts = moved.record.recalibrated_on or {}
    print("{rows:,} rows of {patients:,} patients, {positive_patients:,} with the outcome".format(**counts))
    print(f"  Mean risk  {loaded.risk(rows).mean():.2%} before, {moved.risk(rows).mean():.2%} now")
    print(f"  Threshold  {loaded.threshold:.2%} before, {moved.threshold:.2%} now")
    if counts["positive_patients"] < verdict.ENOUGH_OUTCOMES:
        print_labelled("Note: ", "So few patients had the outcome that the new level is uncertain.")
    for note in (*[verdict.SURVIVORS] * moved.record.survivors_only, *quality["warnings"]):
        print_labelled("Note: ", note)
    print(f"New model: {out}")


@app.command(short_help="Analyse a labelled table, target leakage included.")
def analyze(
    table: Annotated[Path, typer.Argument(metavar="TABLE", help="A CSV or Parquet file.")],
    label: Annotated[str, typer.Option(metavar="COLUMN", help="The column to predict. It must have two values.")],
    out: OutFolder,
    group: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMN",
            help="The column that names the patient. Default: one named so, such as patient_id or mrn.",
        ),
    ] = None,
) -> None:
    """Summarise a table, and look for target leakage, redundant columns and label bias.

    Example: heartline analyze results/features.parquet --label label --out analysis
    """
    from heartline.pipeline.api.progress import showing_progress
    from heartline.pipeline.commands.screens import print_labelled
    from heartline.processing.analysis.analyze import analyze as analyses
    from heartline.processing.readers.delimited import read_table
    from heartline.training.report.pages import analysis_page

    check_replaceable(out, ["analysis.json", "report.html"], "analyze", [table])
    with showing_progress(), whole_files(out, "analyze", [table]) as draft:
        analysis = analyses(read_table(table), label, group)
        (draft / "analysis.json").write_text(json.dumps(analysis, indent=1, allow_nan=False), encoding="utf-8")
        (draft / "report.html").write_text(analysis_page(analysis), encoding="utf-8")

    about, positive = analysis["table"], analysis["class_balance"]["positive_rows"]
    print(f"{about['rows']:,} rows, {positive:,} of them positive ({about['label']} is {about['positive']})")
    if about["group"]:
        print(f"{about['patients']:,} patients, told apart by {about['group']}")
    else:
        print("No column names the patient. If one can have several rows, run again with --group.")
    for warning in analysis["warnings"]:
        print_labelled(f"  {warning['kind']}: ", warning["message"])
    if not any(warning["kind"] == "leakage" for warning in analysis["warnings"]):
        print("No sign of target leakage.")
    print(f"Report: {out / 'report.html'}")
