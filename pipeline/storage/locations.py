"""Folders, S3 prefixes and databases. boto3 is imported only once an s3:// address turns up."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heartline.processing.errors import InputError
from heartline.processing.output.files import LEDGER, full_temporary_disk, is_full_disk, read_ledger, whole_files
from heartline.processing.scratch import scratch_folder

if TYPE_CHECKING:
    from heartline.processing.study import Study

_FILE_SYSTEMS = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs", "file")  # Spark reads these itself


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def is_database(location: str) -> bool:
    scheme = re.match(r"([a-z][\w+]*)://", location, re.IGNORECASE)
    return bool(scheme and scheme[1].lower() not in _FILE_SYSTEMS)


def describe_data(data: str) -> str:
    """DATA as the history keeps it: a whole path, and never a password."""
    if is_database(data):
        from heartline.pipeline.storage.warehouse import shown

        return shown(data)
    return data if is_s3(data) else str(Path(data).absolute())


def split_uri(uri: str) -> tuple[str, str]:
    bucket, _, key = uri.removeprefix("s3://").partition("/")
    if not bucket:
        raise InputError(f"{uri} names no bucket. Write it as s3://BUCKET/PREFIX.")
    return bucket, key


def as_prefix(uri: str) -> str:
    """End the address with a slash, so that `records` does not also match `records-old`."""
    return uri if uri.endswith("/") else uri + "/"


def list_objects(s3: Any, uri: str) -> dict[str, str]:
    """The ETag of each object under a prefix, by its name below that prefix."""
    from heartline.pipeline.storage.clients import pages

    bucket, prefix = split_uri(as_prefix(uri))
    objects = pages(s3, "list_objects_v2", "Contents", Bucket=bucket, Prefix=prefix)
    return {item["Key"].removeprefix(prefix): item["ETag"] for item in objects if not item["Key"].endswith("/")}


def list_records(s3: Any, uri: str) -> tuple[dict[str, str], list[str]]:
    """The same for only those objects that a reader would open, and the names of the others."""
    from heartline.processing.sources import select_files

    objects = list_objects(s3, uri)
    if not objects:
        raise InputError(f"There is nothing under {as_prefix(uri)}. Name the prefix that holds the records.")
    records = {name: objects[name] for name in select_files(sorted(objects))}
    return records, [name for name in objects if name not in records]


def download_file(s3: Any, uri: str, file: Path) -> datetime:
    """Gives the time at which the object was written."""
    # One plain GET: it cannot mix two versions of an object, and moto is slow at ranged ones.
    bucket, key = split_uri(uri)
    file.parent.mkdir(parents=True, exist_ok=True)
    found = s3.get_object(Bucket=bucket, Key=key)
    with file.open("wb") as target:
        shutil.copyfileobj(found["Body"], target, 2**20)
    return found["LastModified"]


def read(s3: Any, uri: str) -> bytes | None:
    """None once the object is gone: SageMaker's history outlasts what users clear from the bucket."""
    bucket, key = split_uri(uri)
    try:
        return s3.get_object(Bucket=bucket, Key=key)["Body"].read()
    except (s3.exceptions.NoSuchKey, s3.exceptions.NoSuchBucket):
        return None


def read_json(s3: Any, uri: str) -> dict[str, Any] | None:
    return json.loads(content) if (content := read(s3, uri)) else None


def download(s3: Any, uri: str, folder: Path, names: list[str] | None = None) -> None:
    """Copy a prefix, or the named objects below it, into a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in list_objects(s3, uri) if names is None else names:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"An object under {uri} has a name that leads out of its folder. Rename it.")
        download_file(s3, as_prefix(uri) + name, folder / name)


def upload(s3: Any, folder: Path, uri: str, kms_key: str | None = None) -> None:
    bucket, prefix = split_uri(as_prefix(uri))
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        s3.upload_file(str(file), bucket, prefix + file.relative_to(folder).as_posix(), ExtraArgs=_encryption(kms_key))


def put(s3: Any, content: bytes, uri: str, kms_key: str | None = None) -> None:
    bucket, key = split_uri(uri)
    s3.put_object(Bucket=bucket, Key=key, Body=content, **_encryption(kms_key))


def _encryption(kms_key: str | None) -> dict[str, str]:
    return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": kms_key} if kms_key else {}


@contextmanager
def local_data(data: str, study: "Study | None" = None, scratch: Path | None = None) -> Iterator[Path]:
    """Yield a folder of records: `data` itself, or a private, temporary copy of an s3:// prefix or a database.

    The `study` says what a database's columns are called.
    """
    if not (is_s3(data) or is_database(data)):
        yield Path(data)
        return
    with scratch_folder(scratch) as copy:
        try:
            if is_s3(data):
                _copy_prefix(data, copy)
            else:
                from heartline.pipeline.storage.warehouse import copy_tables

                copy_tables(data, copy, study)
        except OSError as error:
            if is_full_disk(error) and not scratch:
                raise full_temporary_disk() from None
            raise
        with _called(copy, describe_data(data).rstrip("/")):
            yield copy


@contextmanager
def _called(copy: Path, original: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(str(error).replace(str(copy), original)) from None


def _copy_prefix(uri: str, copy: Path) -> None:
    from heartline.pipeline.storage.clients import client, plain_errors

    with plain_errors():
        s3 = client("s3")
        records, others = list_records(s3, uri)
        download(s3, uri, copy, list(records))
    stand_in_for(others, copy)


def stand_in_for(unread: list[str], folder: Path) -> None:
    """Empty files let the reader name one that looks like records, as it does in the user's own folder."""
    for name in unread:
        if (folder / name).resolve().is_relative_to(folder.resolve()):
            with suppress(OSError):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).open("x").close()


@contextmanager
def local_file(location: str) -> Iterator[Path]:
    """Yield `location` as a path, or a private, temporary copy of an s3:// object."""
    if not is_s3(location):
        yield Path(location)
        return
    from heartline.pipeline.storage.clients import client, plain_errors

    with scratch_folder() as folder:
        if not split_uri(location)[1]:
            raise InputError(f"{location} names a bucket. Give the file's whole address.")
        copy = folder / "copy"
        with plain_errors():
            download_file(client("s3"), location, copy)
        with _called(copy, location):
            yield copy


@contextmanager
def whole_objects(uri: str, command: str, data: str) -> Iterator[Path]:
    """`whole_files` for an s3:// prefix. Its rule is applied to a copy of the objects that could be affected."""
    from heartline.pipeline.storage.clients import client, plain_errors

    with plain_errors():
        s3, (bucket, prefix) = client("s3"), split_uri(as_prefix(uri))
    with scratch_folder() as copy, _called(copy, uri.rstrip("/")):
        inputs: list[Path] = []
        with whole_files(copy, command, inputs) as draft:
            yield draft
            with plain_errors():
                there = list_objects(s3, uri).keys()
                download(s3, uri, copy, [*there & {LEDGER}])
                made = {file.relative_to(draft).as_posix() for file in draft.rglob("*") if file.is_file()}
                affected = there & {*made, *read_ledger(copy)}
                download(s3, uri, copy, [*affected])
                if as_prefix(data) == as_prefix(uri):
                    inputs += [copy / name for name in list_records(s3, data)[0]]
        with plain_errors():
            for name in sorted(name for name in affected if not (copy / name).exists()):
                s3.delete_object(Bucket=bucket, Key=prefix + name)
            for name in [LEDGER, *sorted(made)]:
                s3.upload_file(str(copy / name), bucket, prefix + name)
