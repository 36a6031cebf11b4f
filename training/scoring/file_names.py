"""The names of a file of scores and of the three files that are written beside it."""

import glob
from pathlib import Path

from heartline.common.errors import InputError

_ENDINGS = (".csv", ".parquet")


def score_files(file: Path) -> list[str]:
    """The names of the scores, the patients left unscored, the drift report and the quality report."""
    unscored, stem = unscored_file(file), _stem_of_reports(file)
    return [file.name, unscored.name, f"{stem}.drift.json", f"{stem}.quality.json"]


def unscored_file(file: Path) -> Path:
    """Where the patients who were not scored are listed, beside the scores in `file`."""
    if file.is_dir() or file.suffix.lower() not in _ENDINGS:
        raise InputError(f"Cannot write scores to {file}. Name a file that ends in .csv or .parquet.")
    return file.with_suffix(f".unscored{file.suffix}")


def _stem_of_reports(file: Path) -> str:
    """s.csv and s.parquet cannot both have s.drift.json. The one that comes second gets s.parquet.drift.json."""

    def has_report(stem: str) -> bool:
        return file.with_name(f"{stem}.drift.json").exists()

    namesakes = [
        other
        for other in file.parent.glob(f"{glob.escape(file.stem)}.*")
        if other.stem == file.stem and other.suffix.lower() in _ENDINGS and other != file
    ]
    is_taken = has_report(file.stem) and not all(has_report(other.name) for other in namesakes)
    return file.name if is_taken or has_report(file.name) else file.stem
