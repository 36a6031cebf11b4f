"""The folder that keeps local runs, models and checkpoints. It holds patients' data, so only its owner may read it."""

import errno
import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import BaseModel

from heartline.common.errors import InputError
from heartline.common.files import whole_file


def home() -> Path:
    return Path(os.environ.get("HEARTLINE_HOME") or ".heartline").expanduser().absolute()


def state_folder(name: str) -> Path:
    """One of the home's folders, made if need be."""
    root = home()
    if root.exists() and not root.is_dir():
        raise InputError(f"{root} is a file. Set HEARTLINE_HOME to a folder for Heartline's state.")
    root.mkdir(parents=True, exist_ok=True)
    if not any(root.iterdir()):  # leave the permissions of a folder that holds the user's own files
        root.chmod(0o700)
        (root / ".gitignore").write_text("*\n")
        make_private(root / ".gitignore")
    (root / name).mkdir(mode=0o700, exist_ok=True)
    return root / name


def make_private(top: Path) -> None:
    for path in (top, *top.rglob("*")):
        if not path.is_symlink():  # it may lead to the user's records
            path.chmod(0o700 if path.is_dir() else 0o600)


def save(record: BaseModel, file: Path) -> None:
    with whole_file(file) as draft:
        draft.write_text(record.model_dump_json(indent=2), encoding="utf-8")
        make_private(draft)


def rename_if_absent(draft: Path, folder: Path) -> bool:
    """Turn a finished draft into `folder` in one step. False if another process was first."""
    make_private(draft)
    try:
        draft.rename(folder)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True


def remove(folder: Path) -> None:
    """Rename first, so that a kill halfway leaves nothing that looks whole."""
    if not folder.name.startswith("."):
        folder = folder.rename(folder.with_name(f".{folder.name}"))
    shutil.rmtree(folder)


@contextmanager
def locked(path: Path, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold a lock on a file or folder. The kernel lets go of it however the process ends."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)
