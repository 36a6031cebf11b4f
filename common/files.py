"""Writing results atomically, and never over a file that Heartline did not make.

A command records each file's digest in a hidden ledger beside its results. It replaces or deletes a file only if the
ledger says that this command made it, nobody has changed it since, and it is none of the command's own inputs. An empty
file, as `mktemp` makes, holds nothing to lose, and may be replaced too.
"""

import errno
import fcntl
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from heartline.common.errors import HeartlineError, InputError
from heartline.common.scratch import scratch_folder, tracked_scratch_folder

LEDGER = ".heartline-files.json"
LEDGER_FORMAT = 1
Ledger = dict[str, dict[str, str]]  # each file's `command` and `sha256`, by its name in the folder


@contextmanager
def whole_files(
    folder: Path, command: str | None = None, inputs: Collection[Path] = (), *, keep_earlier: bool = False
) -> Iterator[Path]:
    """Yield a draft folder, whose files move into `folder` once the block has ended well.

    For a folder that the user named, give the `command` and the files that it reads. The new files then take the
    place of all that the command left there before, unless `keep_earlier`. Without a `command`, the folder must be
    Heartline's own: a draft, a job's output or the local state.
    """
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file. Name a folder for the results.")
    # The draft shares a file system with its destination, so that each move is one rename.
    if command is None:
        with scratch_folder(nearest) as draft:
            yield draft
            _move(draft, folder, _names(draft))
        return
    with _naming_the_disk(folder, nearest), tracked_scratch_folder(nearest) as draft:
        yield draft
        if _names(draft):
            with _one_at_a_time(folder):
                _deliver(draft, folder, command, inputs, keep_earlier)


@contextmanager
def whole_file(file: Path, command: str | None = None, inputs: Collection[Path] = ()) -> Iterator[Path]:
    """Yield a draft path, which becomes `file` once the block has ended well. See `whole_files`."""
    if file.is_dir():
        raise InputError(f"{file} is a folder. Name a file for the result.")
    with whole_files(file.parent, command, inputs, keep_earlier=True) as draft:
        yield draft / file.name


def append_to(file: Path, command: str, text: str) -> None:
    """Add to a log that `command` keeps in a folder of the user's."""
    with whole_files(file.parent, command) as draft, _one_at_a_time(file.parent):
        earlier = file.read_bytes() if _replaceable(file.parent, [file.name], command, ()) else b""
        (draft / file.name).write_bytes(earlier + text.encode())
        _deliver(draft, file.parent, command, (), keep_earlier=True)


def check_replaceable(folder: Path, names: Iterable[str], command: str, inputs: Collection[Path] = ()) -> None:
    """Refuse now, before any long work, what `whole_files` would refuse afterwards."""
    with whole_files(folder, command):
        _replaceable(folder, list(names), command, inputs)


def read_ledger(folder: Path) -> Ledger:
    file = folder / LEDGER
    if not os.path.lexists(file):
        return {}
    try:
        ledger = json.loads(file.read_bytes())
        if ledger["format_version"] > LEDGER_FORMAT:
            raise InputError(f"A later Heartline wrote the results in {folder}. Upgrade, or choose another --out.")
        return {
            name: {"command": entry["command"], "sha256": entry["sha256"]}
            for name, entry in ledger["files"].items()
            if not Path(name).is_absolute() and ".." not in Path(name).parts
        }
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(f"{file} is damaged. Remove it and the results beside it, or choose another --out.") from None


def _deliver(draft: Path, folder: Path, command: str, inputs: Collection[Path], keep_earlier: bool) -> None:
    """Replace the command's earlier results by the draft's files, and update the ledger."""
    names = _names(draft)
    made = {name: {"command": command, "sha256": file_digest(draft / name)} for name in names}
    earlier = _replaceable(folder, names, command, inputs, others_too=not keep_earlier)
    kept = {name: entry for name, entry in read_ledger(folder).items() if (folder / name).exists()}
    ledger = {name: entry for name, entry in kept.items() if name not in earlier} | made
    (draft / LEDGER).write_text(json.dumps({"format_version": LEDGER_FORMAT, "files": ledger}, indent=1), "utf-8")
    for name in names:
        _keep_permissions(folder / name, draft / name)
    # In this order, a kill at any point leaves the files of one run only, and all of them in the ledger.
    for name in earlier:
        (folder / name).unlink()
    _move(draft, folder, [LEDGER, *names])
    for inner in sorted({parent for name in earlier for parent in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # it is not empty
            (folder / inner).rmdir()


def _replaceable(
    folder: Path, names: list[str], command: str, inputs: Collection[Path], others_too: bool = False
) -> set[str]:
    """The files that may be removed: those among `names`, and with `others_too` the command's other earlier results.

    A file among `names` that the command may not replace is an error.
    """
    ledger = read_ledger(folder)
    read = {_identity(file) for file in inputs if file.exists()}

    def objection(name: str) -> str | None:
        file, entry = folder / name, ledger.get(name)
        if file.exists() and _identity(file) in read:
            return "this command reads"
        is_plain = file.is_file() and not file.is_symlink()
        if is_plain and name in names and not file.stat().st_size:
            return None
        if not is_plain or not entry:
            return f"'heartline {command}' did not make"
        if entry["sha256"] != file_digest(file):
            return "has been changed since Heartline wrote it"
        if entry["command"] != command:
            return f"is one of another command's results ('heartline {entry['command']}')"
        return None

    for parent in {parent for name in names for parent in Path(name).parents}:
        if os.path.lexists(folder / parent) and not (folder / parent).is_dir():
            raise InputError(f"{folder / parent} is a file, where a folder of results would go. Choose another --out.")
    in_the_way = {name for name in names if os.path.lexists(folder / name)}
    for name in sorted(in_the_way):
        if why := objection(name):
            raise InputError(
                f"The results would replace {folder / name}, which {why}. Choose another --out, or move it."
            )
    others = {name for name, entry in ledger.items() if entry["command"] == command}
    return in_the_way | {name for name in others - in_the_way if others_too and not objection(name)}


def _move(draft: Path, folder: Path, names: list[str]) -> None:
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _keep_permissions(folder / name, draft / name)
        (draft / name).replace(folder / name)


def _keep_permissions(old: Path, new: Path) -> None:
    if old.is_file():
        with suppress(OSError):  # we are not in that group
            os.chown(new, -1, old.stat().st_gid)
        with suppress(OSError):  # the file system has no modes
            shutil.copymode(old, new)


@contextmanager
def _one_at_a_time(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # the file system has no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def is_full_disk(error: BaseException) -> bool:
    """Whether an error means a full disk. Its message is tested, since each library has its own type for this."""
    return any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))


def full_temporary_disk() -> HeartlineError:
    return HeartlineError(
        f"The disk that holds {tempfile.gettempdir()} is full. Free some space, or point TMPDIR at a larger disk."
    )


@contextmanager
def _naming_the_disk(folder: Path, nearest: Path) -> Iterator[None]:
    """Turn a failure to write into a message that names the user's folder, or the temporary one if that is full."""
    try:
        yield
    except Exception as error:
        temporary, in_draft = Path(tempfile.gettempdir()), f"{os.sep}.draft-" in str(error)
        if is_full_disk(error):
            has_more_room = shutil.disk_usage(nearest).free > shutil.disk_usage(temporary).free
            if not in_draft and (str(temporary / "heartline-") in str(error) or has_more_room):
                raise full_temporary_disk() from None
            raise HeartlineError(
                f"The disk that holds {folder} is full. Free some space, or choose another --out."
            ) from None
        if isinstance(error, OSError) and in_draft:
            raise HeartlineError(f"Cannot write to {folder}: {error.strerror}.") from None
        raise


def _names(draft: Path) -> list[str]:
    return sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())


def file_digest(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _identity(file: Path) -> tuple[int, int]:
    """A file's device and inode, which are the same through any link or spelling of its path."""
    status = file.stat()
    return status.st_dev, status.st_ino
