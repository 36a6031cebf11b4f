"""What a run is asked to do, and how that becomes the pipeline's inputs and parameters, here and on AWS alike."""

import fcntl
import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from heartline.pipeline.job import hyperparameter
from heartline.pipeline.runs.checkpoints import code_digest, digest
from heartline.pipeline.runs.records import RunRecord, now
from heartline.pipeline.runs.results import locked
from heartline.pipeline.runs.state import home, make_private, state_folder
from heartline.pipeline.runs.variant import SAMPLE_METHODS, Variant
from heartline.pipeline.storage.locations import describe_data, is_database, is_s3
from heartline.processing.errors import InputError
from heartline.processing.features.index_file import stage_index
from heartline.processing.sampling import Sample
from heartline.processing.sources import fingerprint, source_files
from heartline.processing.staging import stage
from heartline.processing.step import check_engine
from heartline.processing.study import Study, load_study, write_study

SAMPLE_DATA = Path(__file__).parents[1] / "sample"
_MAX_PARAMETER = 1024  # characters. Train takes a longer value from the study, though the console cannot show it


@dataclass(frozen=True)
class Request:
    study: Study
    data: str
    sample: Sample | None
    engine: str

    @classmethod
    def of(
        cls, data: str | None, study: Path | Study | None, sample: int | None, sample_by: str, engine: str | None
    ) -> Self:
        if engine not in (None, "duckdb", "spark"):
            raise InputError(f"There is no engine {engine}. Choose duckdb or spark.")
        if sample is not None and (sample < 1 or sample_by not in SAMPLE_METHODS):
            raise InputError(f"A sample is 1 patient or more, taken by one of: {', '.join(SAMPLE_METHODS)}.")
        study = study if isinstance(study, Study) else load_study(study)
        data = str(SAMPLE_DATA) if data is None else data
        if not (is_s3(data) or is_database(data)):
            source_files(Path(data))  # a mistyped folder is not worth a run in the history
        describe_data(data)  # nor is a URL that cannot be read
        return cls(study, data, Sample(sample, sample_by) if sample else None, check_engine(engine, study))

    @property
    def variant(self) -> Variant:
        return Variant(spark=self.engine == "spark", sampled=self.sample is not None)

    def new_record(self, run_id: str, where: Literal["local", "docker", "aws"]) -> RunRecord:
        return RunRecord(
            id=run_id,
            where=where,
            started=now(),
            data=describe_data(self.data),
            engine=self.engine,
            sample={"size": self.sample.size, "method": self.sample.method} if self.sample else None,
            study=self.study.model_dump(mode="json"),
            versions={name: version(name) for name in ("heartline", "sagemaker")},
        )

    def write_studies(self, folder: Path) -> None:
        """Process gets only its part of the study, so that a new hyperparameter leaves its input as it was."""
        for name, study in (("study", self.study), ("process-study", self.study.for_processing())):
            (folder / name).mkdir(parents=True)
            write_study(study, folder / name)
        stage_index(self.study, folder / "process-study")

    def parameters(self, inputs_uri: str, data_fingerprint: str) -> dict[str, Any]:
        """The parameters for inputs uploaded to `inputs_uri`: `write_studies`' folders and the staged `data`."""
        sample = {"SampleSize": self.sample.size, "SampleBy": self.sample.method} if self.sample else {}
        training = {key: json.dumps(value) for key, value in self.study.training.model_dump(mode="json").items()}
        return {
            "DataUri": f"{inputs_uri}/data/",
            "DataFingerprint": data_fingerprint,
            "StudyUri": f"{inputs_uri}/study/",
            "ProcessStudyUri": f"{inputs_uri}/process-study/",
            "MinAuc": float(self.study.gate.min_auc),
            "ObservedExpectedFactor": float(self.study.gate.observed_expected_factor),
            **{hyperparameter(key): text for key, text in training.items() if len(text) <= _MAX_PARAMETER},
            **sample,
        }


class Records:
    """A folder of records and its fingerprint, which must still be true of what gets staged."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._seen = self._look()
        self.fingerprint = fingerprint(folder)
        self.checkpoint = digest("read", code_digest(), self.fingerprint)  # what was read, whatever the study

    def stage(self, out: Path, study: Study) -> None:
        out.mkdir(parents=True, exist_ok=True)
        cache = state_folder("checkpoints") / self.checkpoint
        cache.mkdir(mode=0o700, exist_ok=True)
        with locked(home(), fcntl.LOCK_SH):  # keeps pruning away
            stage(self._folder, out, study.for_processing(), cache)
        with suppress(FileNotFoundError):  # a draft of a run beside this one
            make_private(cache)
        if self._look() != self._seen:
            shutil.rmtree(cache)
            raise InputError(
                f"The files in {self._folder} changed while they were read. Run again once they are whole."
            )

    def _look(self) -> list[tuple[Path, int, int]]:
        return [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in source_files(self._folder)]
