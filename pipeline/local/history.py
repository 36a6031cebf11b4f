"""The history of runs on this machine. Each is a folder, which its launcher keeps locked while it is running."""

import fcntl
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from heartline.common.errors import InputError
from heartline.common.files import file_digest
from heartline.pipeline.container import changed_model
from heartline.pipeline.local import registry
from heartline.pipeline.runs.records import ModelStatus, ModelVersion, RunRecord, now
from heartline.pipeline.runs.state import home, locked, remove, state_folder
from heartline.pipeline.storage.addresses import holds_password

_RUN_ID = r"\d{8}-\d{6}-[0-9a-f]{4}"


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "run.json"

    @property
    def results(self) -> Path:
        return self.path / "results"

    @property
    def study(self) -> Path:
        return self.path / "study"

    @property
    def scratch(self) -> Path:
        return self.path / "scratch"

    @property
    def stop_request(self) -> Path:
        return self.path / "stop"

    @property
    def checkpoints(self) -> Path:
        """A folder with an empty file named for each checkpoint that the run used."""
        return self.path / "checkpoints"

    def log(self, step: str) -> Path:
        return self.path / "logs" / f"{step}.log"

    def is_live(self) -> bool:
        try:
            with locked(self.path, fcntl.LOCK_SH | fcntl.LOCK_NB):
                return False
        except BlockingIOError:
            return True

    def read(self) -> RunRecord:
        live = self.is_live()  # asked before reading, or a run that ends in between would look interrupted
        run = RunRecord.parse(self.record.read_bytes(), self.record)
        if run.active and not live:
            run.status = "interrupted"
            run.end_running_steps()
        elif run.active and self.stop_request.exists():
            run.status = "stopping"
        if holds_password(run.data):  # release 0.2 took some addresses for folders, and kept them
            run.data, run.failure = "an address that is not shown", run.failure and "The records could not be read."
        run.results = str(self.results)
        return run


class LocalHistory:
    def run_ids(self) -> Iterator[str]:
        """Newest first. An id starts with the time, and runs of the same second go by when their records were saved."""
        files = [file for file in home().glob("runs/*/run.json") if re.fullmatch(_RUN_ID, file.parent.name)]
        files.sort(key=lambda file: (file.parent.name.rpartition("-")[0], file.stat().st_mtime_ns), reverse=True)
        return (file.parent.name for file in files)

    def run(self, run_id: str) -> RunRecord:
        return run_folder(run_id).read()

    def logs(self, run: RunRecord, step: str) -> Iterator[str]:
        with suppress(FileNotFoundError):
            yield from run_folder(run.id).log(step).read_text(encoding="utf-8", errors="replace").splitlines()

    def results(self, run: RunRecord) -> Path:
        return run_folder(run.id).results

    def stop(self, run: RunRecord) -> None:
        run_folder(run.id).stop_request.touch(0o600)

    def models(self) -> list[ModelVersion]:
        return registry.versions()

    @contextmanager
    def model_file(self, entry: ModelVersion) -> Iterator[Path]:
        if not Path(entry.model).is_file() or file_digest(Path(entry.model)) != entry.sha256:
            raise changed_model(entry.version)
        yield Path(entry.model)

    def evaluation_file(self, entry: ModelVersion, name: str) -> bytes | None:
        # Earlier releases left the predictions with the run alone.
        of_run = run_folder(str(entry.run)).results / name
        return registry.read_file(entry.version, name) or (of_run.read_bytes() if of_run.exists() else None)

    def decide(self, version: int, status: ModelStatus, note: str | None) -> ModelVersion:
        return registry.decide(version, status, note)

    def prune(self, keep: int, older_than_days: float = 0) -> tuple[list[str], int]:
        """Remove old runs, and the checkpoints that only they used. Returns their ids and the bytes freed."""
        cut_off = now() - timedelta(days=older_than_days)
        if not home().is_dir():
            return [], 0
        try:
            with locked(home(), fcntl.LOCK_EX | fcntl.LOCK_NB):  # each live run holds a shared lock
                old = [run.id for run in map(self.run, list(self.run_ids())[keep:]) if run.started <= cut_off]
                kept = set(self.run_ids()) - set(old)
                used = {file.name for run_id in kept for file in run_folder(run_id).checkpoints.glob("*")}
                unwanted = [folder for folder in _own_folders("runs", _RUN_ID) if folder.name not in kept]
                unwanted += [
                    folder for folder in _own_folders("checkpoints", "[0-9a-f]{64}") if folder.name not in used
                ]
                unwanted += [folder for run_id in kept for folder in run_folder(run_id).path.glob("scratch/")]
                unwanted += _own_folders("aws-results", r"\w+")
                freed = sum(file.stat().st_size for folder in unwanted for file in folder.rglob("*") if file.is_file())
                for folder in sorted(unwanted):
                    remove(folder)
        except BlockingIOError:
            raise InputError("A run is under way here. Prune once it has ended.") from None
        return old, freed


def new_run_folder() -> RunFolder:
    """Ids sort by time, and end in something short to type."""
    return RunFolder(state_folder("runs") / f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(2)}")


def _own_folders(kind: str, pattern: str) -> list[Path]:
    """The folders whose names have our form. The user may keep runs and checkpoints of their own in HEARTLINE_HOME."""
    return [folder for folder in home().glob(f"{kind}/*/") if re.fullmatch(rf"\.?{pattern}", folder.name)]


def run_folder(run_id: str) -> RunFolder:
    return RunFolder(home() / "runs" / run_id)
