"""What the commands that use a trained model share."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heartline.pipeline.commands.screens import print_labelled

if TYPE_CHECKING:
    from heartline.pipeline.api.models import Model

ModelArgument = Annotated[
    str,
    typer.Argument(metavar="MODEL", help="A model.tar.gz, its folder or s3:// address, a version, or approved[:NAME]."),
]
DataEnd = Annotated[
    datetime | None,
    typer.Option(
        formats=["%Y-%m-%d"],
        metavar="YYYY-MM-DD",
        help="The last day that the records cover. Default: found from them.",
    ),
]
Accept = Annotated[
    list[str] | None,
    typer.Option(metavar="ID", help="Take the alarm with this id for a caution. Give it again for each further alarm."),
]
ReadingStudy = Annotated[
    Path | None,
    typer.Option(
        "--study",
        metavar="FILE",
        help="How to read these records (column names, local codes), and the model's Python steps if it has any. "
        "All else comes from the model's own study.",
    ),
]


def print_model(model: "Model", study: Path | None = None) -> None:
    """Say which model this is, what it predicts, and which of the user's settings cannot change that."""
    if model.version:
        print(f"Version {model.version}, {'not yet approved' if model.status == 'pending' else model.status}")
    print(f"Model: risk of {model.study.outcome.name} within {model.study.horizon}")
    for note in model.study_notes(study):
        print_labelled("Note: ", note)
