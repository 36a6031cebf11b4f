"""Private temporary folders. They hold patient data, so the next command removes any that a killed process left."""

import fcntl
import os
import shutil
import signal
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_TEMPORARY, _HIDDEN = "heartline-", ".draft-"
# The process that made the folder locks this file. The kernel releases the lock however that process ends.
_LOCK = "heartline.lock"
_ELSEWHERE = "elsewhere"  # a link to a folder that holds another scratch folder of the same process


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Yield an empty folder, in the system's temporary folder or hidden in `parent`, and remove it afterwards."""
    sweep(parent)
    top = Path(tempfile.mkdtemp(prefix=_HIDDEN if parent else _TEMPORARY, dir=parent)).absolute()
    try:
        with (top / "new").open("w") as lock:
            with suppress(OSError):  # without locks, a sweep cannot lock the folder either, and so leaves it alone
                fcntl.flock(lock, fcntl.LOCK_EX)
            (top / "new").rename(top / _LOCK)
            (top / "files").mkdir()
            yield top / "files"
    finally:
        _remove(top)


@contextmanager
def tracked_scratch_folder(parent: Path) -> Iterator[Path]:
    """A scratch folder in `parent`, with a link from the system's temporary folder so that a sweep finds it."""
    with scratch_folder() as tracker:
        (tracker.parent / _ELSEWHERE).symlink_to(parent.absolute())
        with scratch_folder(parent) as folder:
            yield folder


def sweep(parent: Path | None = None) -> None:
    """Remove this user's scratch folders whose process has died."""
    for top in (parent or Path(tempfile.gettempdir())).glob(f"{_HIDDEN if parent else _TEMPORARY}*"):
        with suppress(OSError):  # it is in use, or is no scratch folder
            if top.is_symlink() or top.stat().st_uid != os.getuid():
                continue
            with (top / _LOCK).open("r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if (top / _ELSEWHERE).is_symlink():
                    sweep((top / _ELSEWHERE).readlink())
                _remove(top)


def unwind_on_signals() -> None:
    """Exit on SIGTERM and SIGHUP by an exception, so that `finally` blocks run. An ignored signal stays ignored."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)


def _unwind(number: int, _: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a terminal and its shell each send one
    sys.exit(128 + number)


def _remove(top: Path) -> None:
    shutil.rmtree(top / "files", ignore_errors=True)  # the lock goes last, so that a sweep can finish the job
    shutil.rmtree(top, ignore_errors=True)
