"""Reading the question's name from a registered file, for versions that were registered without it."""

from pathlib import Path

from heartline.processing.errors import InputError
from heartline.processing.study import migrated


def question_in(file: Path) -> str | None:
    """The name of the question that a model file answers. None if the file is lost or damaged."""
    from heartline.training.model import load_model  # XGBoost is slow to import

    try:
        return migrated(load_model(file).study).question_name
    except InputError:
        return None
