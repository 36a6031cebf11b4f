"""The rows that were last built for a model, kept so that explaining a patient need not build them again.

One patient's records cannot be built alone instead: the scoring date, the values that are set aside for a changed unit
and the alarms all come from everyone's.
"""

from dataclasses import replace
from datetime import date
from pathlib import Path

from heartline.common.files import file_digest
from heartline.processing.jobs import ScoringRows
from heartline.processing.output.code_table import CodeTable
from heartline.processing.sources import source_files
from heartline.processing.study import Study
from heartline.training.model import RiskModel
from heartline.training.rows import Rows

# Up to so many bytes, records are known by their content, so DataFrames that are written out afresh are known again.
# Larger ones would take too long to read, and are known by each file's identity and times.
_MOST_BYTES_TO_READ = 1 << 26
_last: tuple[object, ScoringRows, Rows] | None = None


def asked_for(model: RiskModel, data: Path, study: Study, as_of: date | None) -> object:
    """All that a build depends on. A step in Python can read anything, so with one this equals nothing else."""
    if any(step.sql is None for step in study.steps):
        return object()
    question, files = (model.digest, study, as_of), {file: file.stat() for file in source_files(data, study)}
    if sum(facts.st_size for facts in files.values()) <= _MOST_BYTES_TO_READ:
        return question, {file.relative_to(data): file_digest(file) for file in files}
    return question, {file: (it.st_ino, it.st_size, it.st_mtime_ns, it.st_ctime_ns) for file, it in files.items()}


def remember(asked: object, built: ScoringRows, rows: Rows) -> None:
    """Keep this build in place of the one before."""
    global _last
    _last = asked, replace(built, codes=CodeTable(built.codes.vocabulary, [])), rows  # which has them


def recall(asked: object) -> tuple[ScoringRows, Rows] | None:
    last = _last  # another thread may replace it
    return last[1:] if last and last[0] == asked else None
