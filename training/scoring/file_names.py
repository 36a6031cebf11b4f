"""What a file of scores and its companions are called."""

from pathlib import Path

from heartline.processing.errors import InputError


def score_files(file: Path) -> list[str]:
    """The names of the scores, the patients left unscored, the drift report and the quality report."""
    return [file.name, unscored_file(file).name, f"{file.stem}.drift.json", f"{file.stem}.quality.json"]


def unscored_file(file: Path) -> Path:
    """Where the patients who were not scored are listed, beside the scores in `file`."""
    if file.is_dir() or file.suffix.lower() not in (".csv", ".parquet"):
        raise InputError(f"Cannot write scores to {file}. Name a file that ends in .csv or .parquet.")
    return file.with_suffix(f".unscored{file.suffix}")
