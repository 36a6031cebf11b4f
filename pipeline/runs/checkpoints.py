"""The outputs of finished steps, kept under a digest of everything that went into them."""

import hashlib
import json
import platform
import tempfile
from collections.abc import Callable
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from heartline.pipeline.runs.state import rename_if_absent, state_folder

_CODE_ROOT = Path(__file__).parents[2]
_LIBRARIES = "duckdb pyspark pyarrow pandas numpy scipy scikit-learn xgboost xgboost-cpu matplotlib"


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES.split():
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            continue  # an extra, or the other platform's XGBoost
    return versions


def code_digest() -> str:
    """Changes with any code or template that a job runs, and with any library that shapes its results."""
    files = [_CODE_ROOT / "pipeline" / name for name in ("job.py", "container.py")]
    for package in ("common", "processing", "training"):
        files += sorted((_CODE_ROOT / package).rglob("*"))
    contents = {
        file.relative_to(_CODE_ROOT).as_posix(): hashlib.sha256(file.read_bytes()).hexdigest()
        for file in files
        if file.is_file() and "__pycache__" not in file.parts
    }
    return digest(contents, library_versions())


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def reuse_or_make(key: str, make: Callable[[Path], None], scratch: Path) -> tuple[Path, bool]:
    """The checkpoint's folder, and whether it was there already. If not, `make` fills a draft, which becomes it."""
    folder = state_folder("checkpoints") / key
    if folder.is_dir():
        return folder, True
    draft = Path(tempfile.mkdtemp(dir=scratch))
    make(draft)
    rename_if_absent(draft, folder)  # if another run has made the same meanwhile, we go on with that one
    return folder, False
