"""What the commands that use a trained model share."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from heartline.pipeline.commands.applied import applied_study

if TYPE_CHECKING:
    from heartline.processing.study import Study
    from heartline.training.model import RiskModel

ModelArgument = Annotated[
    str,
    typer.Argument(
        metavar="MODEL", help="A model.tar.gz, its folder or s3:// address, a version number, or 'approved'."
    ),
]
DataEnd = Annotated[
    datetime | None,
    typer.Option(
        formats=["%Y-%m-%d"],
        metavar="YYYY-MM-DD",
        help="The last day that the records cover. Default: found from them.",
    ),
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


def open_model(
    location: str, own_study: Path | None, data_end: datetime | None, aws: bool = False, stack: str | None = None
) -> tuple["RiskModel", "Study"]:
    """The model and the study to apply. Says what it predicts, and which of the user's settings cannot change that."""
    from heartline.pipeline.runs.models import fetch_model

    model = fetch_model(location, aws=aws, stack=stack).model
    return model, applied_study(model, own_study, data_end)
